//! `import`: previews the conversion of another tool's configuration, and writes it after confirmation.

use std::io::{self, Write};

use serde_json::json;

use super::report::{OutputFormat, escape_to_single_line};
use super::terminal::{self, LinePrompter};
use super::{CliResult, to_exit_code, with_supervisor};
use crate::setup::create_fallback_project;
use crate::setup::import::{ImportNote, ImportPlan, ImportSource};
use crate::supervisor::{Options, RuntimeContext};

#[derive(clap::Args)]
pub(super) struct ImportArgs {
    /// The tool whose configuration to import
    tool: ImportSource,
    /// Import the user-level files into the user configuration, instead of the project's files
    #[arg(long)]
    user: bool,
    /// Write without confirmation
    #[arg(long)]
    write: bool,
    #[command(flatten)]
    format: OutputFormat,
}

pub(super) fn run_import(
    options: &Options,
    ImportArgs { tool, user, write, format }: ImportArgs,
) -> CliResult {
    let mut options = options.clone();
    // A user-level import must also work outside a project.
    let _fallback_project = if user { create_fallback_project(&mut options)? } else { None };
    with_supervisor(RuntimeContext::load_context(&options)?, async |supervisor| {
        let import = ImportPlan::prepare_import(supervisor, tool, user).await?;
        if !format.json {
            format.print_report(&(), || format_preview(&import))?;
        }
        let can_prompt = !format.json && terminal::is_interactive();
        let is_written = !import.is_empty()
            && (write
                || (can_prompt && LinePrompter::default().prompt_for_confirmation("Write this?").await?));
        if is_written {
            import.write_changes(supervisor).await?;
        }
        if format.json {
            let mut report = json!(import);
            report["written"] = is_written.into();
            format.print_report(&report, String::new)?;
        } else {
            writeln!(io::stdout(), "{}", describe_outcome(&import, is_written))?;
        }
        Ok(to_exit_code(true))
    })
}

fn format_preview(import: &ImportPlan) -> String {
    let mut sections = vec![match &import.read[..] {
        [] => "Found no configuration files to import.".into(),
        files => format!("Read {}.", escape_to_single_line(&files.join(", "))),
    }];
    if !import.added.is_empty() {
        sections.push(format!("To add to {}:\n\n{}", import.target.display(), import.added.trim()));
    }
    let format_notes = |notes: &[ImportNote]| -> Vec<String> {
        notes.iter().map(|ImportNote { file, item, why }| format!("{item} ({file}): {why}")).collect()
    };
    let memories =
        import.memories.iter().map(|(namespace, count)| format!("{count} in {namespace}")).collect();
    for (heading, lines) in [
        ("Memory entries to add", memories),
        ("Notes", format_notes(&import.notes)),
        ("Not imported", format_notes(&import.left_out)),
    ] {
        if !lines.is_empty() {
            let indented_lines: String =
                lines.iter().map(|line| format!("\n  {}", escape_to_single_line(line))).collect();
            sections.push(format!("{heading}:{indented_lines}"));
        }
    }
    sections.join("\n\n") + "\n"
}

fn describe_outcome(import: &ImportPlan, is_written: bool) -> &'static str {
    match (import.is_empty(), is_written, import.needs_trust) {
        (true, ..) => "There is nothing to add.",
        (_, false, _) => "Nothing was written. Add --write to write the changes.",
        (_, _, true) => "Written. Only the restrictions apply until you run `copilot-supervisor trust`.",
        _ => "Written.",
    }
}
