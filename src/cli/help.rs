//! Help examples, shell completions, the man page and JSON schemas.

use std::io::{self, Write};

use clap::CommandFactory;

use super::{Cli, CliResult, to_exit_code};

const PROGRAM_NAME: &str = env!("CARGO_PKG_NAME");

/// Each example appears in the help of its subcommand. The first `TOP_LEVEL_EXAMPLE_COUNT` also appear in the
/// top-level help.
const EXAMPLES: &[&str] = &[
    "demo",
    "doctor",
    "install claude",
    r#"run "Add tests for the parser""#,
    r#"run "Add tests for the parser" --access staged --allow "cargo test""#,
    r#"run "Review this" --type reviewer --access read --diff uncommitted"#,
    "agent types",
    r#"agent spawn --type debugger --task "Find out why login fails""#,
    "plan spec.md -f phases.yaml",
    "plan spec.md --template security-audit",
    "exec phases.yaml --dry-run",
    r#"exec phases.yaml --allow "npm test""#,
    "exec phases.yaml --phase review --force",
    r#"swarm run --task "Speed up the importer" --topology mesh --agents optimizer,tester"#,
    r#"loop run green --task "Make the tests pass" --verify "cargo test""#,
    "loop stop green",
    r#"memory store --namespace app --key db --value "PostgreSQL 17""#,
    "memory search --namespace app --query database",
    "approvals list",
    r#"approvals deny a7f3k2mq9x --reason "Use the staging database""#,
    "changes show j7f3k2mq9x",
    "changes apply j7f3k2mq9x --hash HASH src",
    r#"policy check --command "git push origin main""#,
    "policy suggest",
    "wait j7f3k2mq9x",
    "jobs list",
    "jobs show j7f3k2mq9x",
    "usage --by model --since 7d",
    "audit show --decision deny",
    "audit verify",
    "install claude --allow-read-only",
    "install codex -- --toolsets all",
    "install claude --print",
    "install codex --remove",
    "init --all",
    "import claude",
    "import codex --user --write",
    "validate",
    "validate phases.yaml",
    "doctor --json",
    "completions zsh",
    "schema config",
    "man",
];
const TOP_LEVEL_EXAMPLE_COUNT: usize = 4;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum SchemaKind {
    Config,
    Plan,
}

pub(super) fn build_command() -> clap::Command {
    let format_examples = |examples: Vec<&&str>| {
        examples
            .iter()
            .fold("Examples:".to_owned(), |text, example| format!("{text}\n  {PROGRAM_NAME} {example}"))
    };
    let program = super::values::ignore_value_case(Cli::command());
    program.after_help(format_examples(EXAMPLES[..TOP_LEVEL_EXAMPLE_COUNT].iter().collect())).mut_subcommands(
        |command| {
            let examples: Vec<_> = EXAMPLES
                .iter()
                .filter(|example| example.split(' ').next() == Some(command.get_name()))
                .collect();
            if examples.is_empty() { command } else { command.after_help(format_examples(examples)) }
        },
    )
}

pub(super) fn print_completions(shell: clap_complete::Shell) -> CliResult {
    // `clap_complete` panics on a write error, such as a closed pipe, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut build_command(), PROGRAM_NAME, &mut script);
    write_stdout(&script)
}

/// Prints a single man page with one section per subcommand.
pub(super) fn print_man_page() -> CliResult {
    let mut page = Vec::new();
    let program = build_command().disable_help_subcommand(true);
    let man_page = clap_mangen::Man::new(program.clone());
    for section in [
        clap_mangen::Man::render_title,
        clap_mangen::Man::render_name_section,
        clap_mangen::Man::render_synopsis_section,
        clap_mangen::Man::render_description_section,
        clap_mangen::Man::render_options_section,
        clap_mangen::Man::render_extra_section,
    ] {
        section(&man_page, &mut page)?;
    }
    for command in program.get_subcommands() {
        write_man_section(&mut page, command, command.get_name())?;
    }
    write_stdout(&page)
}

/// Writes the sections of `command` and its descendants. `command_path` excludes the program name.
fn write_man_section(page: &mut Vec<u8>, command: &clap::Command, command_path: &str) -> io::Result<()> {
    let help_text = command
        .clone()
        .bin_name(format!("{PROGRAM_NAME} {command_path}"))
        .disable_help_flag(true)
        .disable_help_subcommand(true)
        .render_help()
        .to_string();
    writeln!(page, ".SH \"{}\"\n.nf", command_path.to_uppercase())?;
    for line in help_text.lines() {
        writeln!(page, "\\&{}", line.replace('\\', "\\e").replace('-', "\\-"))?;
    }
    writeln!(page, ".fi")?;
    for subcommand in command.get_subcommands() {
        write_man_section(page, subcommand, &format!("{command_path} {}", subcommand.get_name()))?;
    }
    Ok(())
}

pub(super) fn print_schema(kind: SchemaKind) -> CliResult {
    let schema = match kind {
        SchemaKind::Config => crate::config::build_schema(),
        SchemaKind::Plan => crate::workflow::plan::build_plan_schema(),
    };
    write_stdout(format!("{schema:#}\n").as_bytes())
}

fn write_stdout(bytes: &[u8]) -> CliResult {
    io::stdout().write_all(bytes)?;
    Ok(to_exit_code(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses `line` up to its first shell operator.
    fn assert_command_parses(line: &str, location: &str) {
        let argv = shlex::split(line).unwrap_or_else(|| panic!("{location}: {line}"));
        let arguments =
            argv.into_iter().take_while(|word| !["|", ">", "&&", "&", ";"].contains(&word.as_str()));
        let is_informational = |error: &clap::Error| {
            [clap::error::ErrorKind::DisplayHelp, clap::error::ErrorKind::DisplayVersion]
                .contains(&error.kind())
        };
        if let Err(error) = build_command().try_get_matches_from(arguments)
            && !is_informational(&error)
        {
            panic!("{location}: {line}\n{error}");
        }
    }

    #[test]
    fn parser_accepts_help_examples_and_documented_commands() {
        for example in EXAMPLES {
            assert_command_parses(&format!("{PROGRAM_NAME} {example}"), "--help");
        }
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut command_count = 0;
        for page in std::fs::read_dir(root.join("docs"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .chain([root.join("README.md")])
        {
            let text = std::fs::read_to_string(&page).unwrap().replace("\\\n", " ");
            let blocks = ["```sh\n", "```console\n"]
                .into_iter()
                .flat_map(|start| text.split(start).skip(1))
                .filter_map(|rest| rest.split("```").next());
            for line in blocks
                .flat_map(str::lines)
                .map(|line| line.trim_start_matches("$ "))
                .filter(|line| line.split(' ').next() == Some(PROGRAM_NAME))
            {
                assert_command_parses(line, &page.display().to_string());
                command_count += 1;
            }
        }
        assert!(command_count > 20, "{command_count}");
    }
}
