//! `changes`: shows, applies and discards a staged job's change set.

use serde_json::json;

use super::report::{self, OutputFormat};
use super::{CliResult, to_exit_code, with_supervisor};
use crate::api::{Decider, JobId};
use crate::supervisor::{Disposal, Options, RuntimeContext};

#[derive(clap::Subcommand)]
pub(super) enum ChangesCommand {
    /// Print the hash, a summary and the diff
    Show { job: JobId },
    /// Apply the changes to the project atomically
    Apply {
        job: JobId,
        /// The change set hash printed by `changes show`
        #[arg(long)]
        hash: String,
        /// Apply only these files and directories, relative to the project root
        paths: Vec<String>,
    },
    /// Discard the changes
    Discard {
        job: JobId,
        /// Discard only if the change set still has this hash
        #[arg(long)]
        hash: Option<String>,
        /// Discard only these files and directories, relative to the project root
        paths: Vec<String>,
    },
}

pub(super) fn run_changes(options: &Options, command: ChangesCommand, format: OutputFormat) -> CliResult {
    with_supervisor(RuntimeContext::load_context(options)?, async |supervisor| {
        let (job, hash, paths, discards) = match command {
            ChangesCommand::Show { job } => {
                let review = supervisor.review(&job).await?;
                format.print_report(&review, || review.text.trim_end().into())?;
                return Ok(to_exit_code(true));
            }
            ChangesCommand::Apply { job, hash, paths } => (job, Some(hash), paths, false),
            ChangesCommand::Discard { job, hash, paths } => (job, hash, paths, true),
        };
        let disposed = supervisor
            .dispose(&job, Disposal { hash, paths, discards, by: Decider::Human { via: "command".into() } })
            .await?;
        let mut reply =
            if discards { json!({"discarded": true}) } else { json!({"applied": disposed.paths}) };
        if let Some(hash) = &disposed.change_set_hash {
            reply["changeSetHash"] = json!(hash);
        }
        format.print_report(&reply, || {
            let path_lines: String = disposed
                .paths
                .iter()
                .map(|path| format!("\n  {}", report::escape_to_single_line(path)))
                .collect();
            let remainder_note = disposed
                .change_set_hash
                .as_ref()
                .map(|hash| format!("\nThe remaining changes have the hash {hash}."));
            format!(
                "{}:{path_lines}{}",
                if discards { "Discarded" } else { "Applied" },
                remainder_note.unwrap_or_default()
            )
        })?;
        Ok(to_exit_code(true))
    })
}
