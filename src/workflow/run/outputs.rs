//! Reads and writes the output files that contain the phases' answers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::PlanRun;
use crate::api::{Code, Error, Result, limits};
use crate::os::files;
use crate::supervisor::run_blocking;
use crate::workflow::plan::{PlanPhase, build_default_output_name};

/// The creator of the file at a phase's output path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputOwner {
    Plan,
    /// The plan's `output` key names a file that existed before the phase first ran.
    User,
}

/// Determines the owner for a phase that has no stored result.
pub(super) async fn detect_output_owner(phase: &PlanPhase) -> OutputOwner {
    if let Some(path) = phase.output.clone()
        && !path.ends_with(build_default_output_name(&phase.id))
        && run_blocking(move || path.exists()).await
    {
        return OutputOwner::User;
    }
    OutputOwner::Plan
}

impl PlanRun {
    /// Writes `answer` to the output file of `phase`, after backing up any content that no run wrote.
    pub(super) async fn write_output(
        &self,
        phase: &PlanPhase,
        answer: &str,
        owner: OutputOwner,
    ) -> Result<()> {
        let Some(path) = phase.output.clone() else { return Ok(()) };
        let content = format!("{}\n", answer.trim_end());
        let backup_path = {
            let records = self.records.clone();
            let path = path.clone();
            let content = content.clone();
            run_blocking(move || {
                check_regular_file(&path).and_then(|()| records.back_up_file(&path, &content))
            })
            .await?
        };
        let write_result = if path.starts_with(&self.get_context().directories.project) {
            let title = format!("The answer of phase {}", phase.id);
            let overwrites_user_file = owner == OutputOwner::User && backup_path.is_some();
            self.runner.group.write_file(path, content, &title, overwrites_user_file).await
        } else {
            // Only the CLI can run a plan outside the project, so the user chose this directory.
            run_blocking(move || {
                files::write_file_atomically(&path, content.as_bytes())
                    .map_err(|error| Error::from_write_failure(&path, error))
            })
            .await
        };
        match backup_path {
            Some(backup_path) if write_result.is_ok() => self.runner.log_notice(format!(
                "{}: the previous content of the output file is in {}",
                phase.id,
                backup_path.display()
            )),
            Some(backup_path) => run_blocking(move || remove_unused_backup(&backup_path)).await,
            None => {}
        }
        write_result
    }
}

fn remove_unused_backup(path: &Path) {
    if let Err(error) = files::remove_path(path) {
        tracing::warn!("cannot remove the unused backup {}: {error}", path.display());
    }
}

/// Returns `None` if the file is missing or unreadable.
pub(super) async fn read_output(path: PathBuf) -> Option<Arc<str>> {
    run_blocking(move || {
        check_regular_file(&path).ok()?;
        Some(files::read_text(&path, limits::MAX_STORED_STREAM_BYTES as usize).ok()?.trim_end().into())
    })
    .await
}

/// Outputs are accessed outside the sandbox, and a phase can create a symlink or a FIFO at `path` after the
/// plan was validated.
fn check_regular_file(path: &Path) -> Result<()> {
    let has_no_symlink = files::resolve_path(path).is_ok_and(|resolved_path| resolved_path == path);
    if has_no_symlink && (path.is_file() || !path.exists()) {
        return Ok(());
    }
    Err(Code::Refused.error(format!(
        "The output {} is no longer a regular file. Remove that path, and run the plan again.",
        path.display()
    )))
}
