//! The error type of staging, and its conversion to the wire error.

use std::io;
use std::path::{Path, PathBuf};

use crate::api::{Code, Error};

/// Each `paths` and `changed_paths` field is a truncated, comma-separated list.
#[derive(Debug, thiserror::Error)]
pub(super) enum StagingError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("Cannot create a staged copy in {}: {source}.{}", copy_root.display(), get_hint(source))]
    CopyFailed { copy_root: PathBuf, source: io::Error },
    #[error("Cannot roll back an interrupted apply in {}: {source}.{}", project.display(), get_hint(source))]
    RecoveryFailed { project: PathBuf, source: io::Error },
    #[error(
        "{source}. Another process holds its lock: a copilot-supervisor that is suspended, or is copying or applying \
         many files. Resume or end that process, or wait for the lock, then try again."
    )]
    LockTimeout { source: io::Error },
    #[error("The session was closed during the staging operation. Retry the operation.")]
    SessionClosed,
    #[error(
        "`{command_line}` (process {process_id}) is still running in the copy. Wait for its exit, or close the \
         session, which retains the changes."
    )]
    CopyInUse { command_line: String, process_id: String },
    #[error(
        "The changes were staged for the project root {}, but the current root is {}. Nothing was written. \
         Set --project-root to the staged project root.",
        recorded_root.display(),
        current_root.display()
    )]
    ProjectRootMismatch { recorded_root: PathBuf, current_root: PathBuf },
    #[error("`paths` contains `{}`, but no change is at or below that path. Changed paths: {changed_paths}.", path.display())]
    UnchangedPath { path: PathBuf, changed_paths: String },
    #[error(
        "`{}` depends on the change to `{}`. Specify that path in `paths` instead. Nothing was written.",
        path.display(),
        ancestor.display()
    )]
    UnselectedAncestor { path: PathBuf, ancestor: PathBuf },
    #[error(
        "There are no changes: they have been applied or discarded, or none were made. Nothing was written."
    )]
    NoChanges,
    #[error(
        "`changeSetHash` does not match the current changes to {changed_paths}. Nothing was written. \
         Read the changes again."
    )]
    HashMismatch { changed_paths: String },
    #[error(
        "Cannot scan the copy: {source}. To discard all changes, pass the hash of the latest scan, {latest_hash}."
    )]
    ScanFailed { latest_hash: String, source: io::Error },
    #[error("{} The project already contains all of the changes.", format_conflict(paths))]
    AlreadyInProject { paths: String },
    #[error(
        "{} Both versions merge cleanly into the change set {merged_hash}: review and apply that change set.",
        format_conflict(paths)
    )]
    MergedConflict { paths: String, merged_hash: String },
    #[error(
        "{} Apply the other files with `paths`, revert the project's edits, or discard.",
        format_conflict(paths)
    )]
    UnmergeableConflict { paths: String },
    #[error("{} changed in the project during the apply. Nothing was written. Apply again.", path.display())]
    ModifiedDuringApply { path: PathBuf },
    #[error("The changes to {paths} do not merge.")]
    PatchConflict { paths: String },
    /// A wire error from a caller's callback, which is passed through unchanged.
    #[error(transparent)]
    Callback(#[from] Error),
}

impl StagingError {
    /// `directory` is the location of the staged data. Only the message of an `Io` error contains it.
    pub(super) fn into_api_error(self, directory: &Path) -> Error {
        let code = match self {
            Self::Callback(error) => return error,
            Self::Io(error) => {
                return Code::StorageError.error(format!(
                    "Cannot access the staged changes in {}: {error}. The project is unchanged.{}",
                    directory.display(),
                    get_hint(&error)
                ));
            }
            Self::CopyFailed { .. } | Self::RecoveryFailed { .. } | Self::LockTimeout { .. } => {
                Code::StorageError
            }
            Self::SessionClosed | Self::CopyInUse { .. } => Code::SessionBusy,
            Self::ProjectRootMismatch { .. }
            | Self::UnchangedPath { .. }
            | Self::UnselectedAncestor { .. } => Code::InvalidArgument,
            Self::NoChanges | Self::HashMismatch { .. } | Self::ScanFailed { .. } => Code::HashMismatch,
            Self::AlreadyInProject { .. }
            | Self::MergedConflict { .. }
            | Self::UnmergeableConflict { .. }
            | Self::ModifiedDuringApply { .. }
            | Self::PatchConflict { .. } => Code::Conflict,
        };
        let mut error = code.error(self.to_string());
        if let Self::ScanFailed { latest_hash: hash, .. } | Self::MergedConflict { merged_hash: hash, .. } =
            self
        {
            error.change_set_hash = Some(hash);
        }
        error
    }
}

fn format_conflict(paths: &str) -> String {
    format!("These files changed in the project after it was staged: {paths}. Nothing was written.")
}

/// Returns a sentence with a leading space, or an empty string if there is no hint for the kind of `error`.
fn get_hint(error: &io::Error) -> &'static str {
    match error.kind() {
        _ if is_out_of_space(error) => " Free disk space, then try again.",
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => " Check the file permissions.",
        io::ErrorKind::TimedOut => " Check that `git status` completes in the project, then try again.",
        _ => "",
    }
}

pub(super) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
    )
}

/// Prefixes the message of `error` with `path`, and preserves its kind.
pub(super) fn add_path_context(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
