//! Times every subcommand from spawn to exit, at the base project size and at ten times that size.

mod jobs;
mod records;
mod setup;

use crate::Result;
use crate::harness::environment::capture_stdout;
use crate::harness::project::PopulatedProject;
use crate::harness::scaling;
use crate::harness::scaling::CallTimings;
use crate::report::Row;

struct CommandScenario<'a> {
    project: &'a PopulatedProject,
    timings: &'a mut CallTimings,
}

pub fn measure_subcommands() -> Result<Vec<Row>> {
    scaling::measure_scaling("", |project, timings| {
        let mut scenario = CommandScenario { project, timings };
        // These subcommands run first, because they check counts that the other subcommands change.
        scenario.time_history_commands()?;
        scenario.time_memory_commands()?;
        scenario.time_job_commands()?;
        scenario.time_workflow_commands()?;
        scenario.time_approval_commands()?;
        scenario.time_install_commands()?;
        scenario.time_import_commands()?;
        scenario.time_diagnostic_commands()?;
        let manual = scenario.time_command("man", &[], ".TH")?;
        // Each subcommand has a preformatted section in the man page.
        let parse_heading = |section: &str| Some(section.split_once("\"\n.nf")?.0.to_lowercase());
        scenario.timings.check_coverage(&manual.split(".SH \"").filter_map(parse_heading).collect::<Vec<_>>())
    })
}

impl CommandScenario<'_> {
    /// Times the subcommand `name` with `extra_arguments`. Requires success and `expected` in the output.
    fn time_command(&mut self, name: &str, extra_arguments: &[&str], expected: &str) -> Result<String> {
        self.time_command_with_check(name, extra_arguments, |stdout| stdout.contains(expected))
    }

    fn time_command_with_check(
        &mut self,
        name: &str,
        extra_arguments: &[&str],
        is_expected: impl FnOnce(&String) -> bool,
    ) -> Result<String> {
        let arguments: Vec<_> = name.split(' ').chain(extra_arguments.iter().copied()).collect();
        self.timings.time_call(name, || run_for_stdout(self.project, &arguments), is_expected)
    }
}

fn run_for_stdout(project: &PopulatedProject, arguments: &[&str]) -> Result<String> {
    Ok(String::from_utf8(capture_stdout(&mut project.build_command(arguments)?)?)?)
}
