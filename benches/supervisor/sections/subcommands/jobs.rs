//! Times the subcommands that run jobs or operate on an existing job.

use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{CommandScenario, run_for_stdout};
use crate::Result;
use crate::harness::background::BackgroundProcess;
use crate::harness::project::{EDIT_MARKER, PopulatedProject};
use crate::harness::scaling::poll_until;

impl CommandScenario<'_> {
    pub(super) fn time_job_commands(&mut self) -> Result<()> {
        let project = self.project;
        let output = self.project.build_expected_output();
        self.time_command("demo", &["--json"], "\"held\":true}\n")?;
        self.time_command("run", &[&project.build_prompt([])], &output)?;
        self.time_command("agent spawn", &["--type", "role0", "--task", &project.build_prompt([])], &output)?;
        self.time_command("agent types", &[], &format!("Role {}", project.size.choice_count - 1))?;

        let [applied_prompt, discarded_prompt] =
            [EDIT_MARKER, "// Dropped.\n"].map(|marker| project.build_edit_prompt(marker));
        let view: Value = self
            .time_command("run --access staged", &["--json", &applied_prompt], "changeSetHash")?
            .parse()?;
        let job = get_string(&view["jobId"]);
        let hash = get_string(&view["result"]["changeSetHash"]);
        self.time_command("jobs show", &[job], hash)?;
        self.time_command("jobs show --part output", &[job], &output)?;
        self.time_command_with_check("changes show", &[job], |review| project.contains_all_edits(review))?;
        self.time_command_with_check("changes apply", &[job, "--hash", hash], |_| project.has_edits())?;
        let view: Value =
            run_for_stdout(project, &["run", "--access", "staged", "--json", &discarded_prompt])?.parse()?;
        self.time_command_with_check("changes discard", &[get_string(&view["jobId"])], |listed| {
            listed.lines().count() == 1 + project.size.changed_file_count
        })
        .map(drop)
    }

    pub(super) fn time_workflow_commands(&mut self) -> Result<()> {
        let project = self.project;
        let step_count = self.project.size.step_count;
        // The fixture agent echoes the specification, so the specification must be a valid plan.
        self.time_command("plan", &["plan.yaml", "--file", "written.yaml", "--json"], "Wrote")?;
        self.time_command("plan --template feature", &["plan.yaml"], "Wrote")?;
        self.time_command("exec --dry-run", &["plan.yaml"], &format!("Wave {step_count}\n"))?;
        self.time_command("exec", &["plan.yaml", "--json"], &format!("Phases: {step_count} completed."))?;
        let swarm = ["--topology", "mesh", "--task", &project.build_text(), "--json"];
        self.time_command("swarm run", &swarm, "\"status\":\"completed\"")?;

        // Each iteration adds a line, and the last creates the file that ends the loop.
        let script = format!(
            "echo >> rounds.txt; if [ $(wc -l < rounds.txt) = {step_count} ]; then \
             mkdir -p .copilot-supervisor/loops; touch .copilot-supervisor/loops/rounds.complete; fi"
        );
        project.write_file("round.sh", &script)?;
        let round = json!({"action": "command", "command": "sh round.sh"}).to_string();
        let flags = [
            "rounds",
            "--task",
            &round,
            "--allow",
            "sh round.sh",
            "--max-iterations",
            &step_count.to_string(),
            "--json",
        ];
        self.time_command("loop run", &flags, "\"status\":\"completed\"")?;
        self.time_command("loop status", &["rounds"], &format!("completed, after {step_count} iterations"))
            .map(drop)
    }

    /// Uses a loop's job, because this process would be the host of an MCP server, and could not approve.
    pub(super) fn time_approval_commands(&mut self) -> Result<()> {
        let project = self.project;
        let request_count = self.project.size.request_count;
        let question = json!({"action": "tool", "name": "ask", "arguments": {"question": "Which?"}});
        let task = project.build_prompt([
            json!({"action": "together", "scripts": [project.build_parallel_requests(), question]}),
        ]);
        let mut command =
            project.build_command(&["loop", "run", "waiting", "--on-ask", "wait", "--task", &task])?;
        let _loop = BackgroundProcess(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        let pending: Value = poll_until(
            || Ok(run_for_stdout(project, &["approvals", "list", "--json"])?.parse()?),
            |pending: &Value| {
                pending["items"][request_count - 1].is_object() && pending["questions"].is_array()
            },
        )?;
        let [first, second, last] =
            [0, 1, request_count - 1].map(|index| get_string(&pending["items"][index]["id"]));
        self.time_command("approvals list", &[], last)?;
        self.time_command("wait", &[get_string(&pending["items"][0]["jobId"])], last)?;
        self.timings.time_call(
            "console",
            || read_console_until_request(project),
            |screen| screen.contains(first),
        )?;
        self.time_command("approvals approve", &[first], "Approved")?;
        self.time_command("approvals deny", &[second, "--reason", &project.build_message()], "Denied")?;
        self.time_command(
            "approvals answer",
            &[get_string(&pending["questions"][0]["id"]), &project.build_message()],
            "Answered",
        )?;
        self.time_command("loop stop", &["waiting"], "The loop stops after the current iteration.").map(drop)
    }
}

/// Returns the console's output up to the first pending command.
fn read_console_until_request(project: &PopulatedProject) -> Result<String> {
    let (_console, mut screen) = BackgroundProcess::spawn_on_terminal(project.build_command(&["console"])?)?;
    let mut screen_text = String::new();
    let mut buffer = [0; 4096];
    while !screen_text.contains("case_0") {
        match screen.read(&mut buffer)? {
            0 => break,
            length => screen_text += &String::from_utf8_lossy(&buffer[..length]),
        }
    }
    Ok(screen_text)
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
