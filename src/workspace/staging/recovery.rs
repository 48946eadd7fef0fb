//! Serializes the applies of a project, and resolves the journals of interrupted applies.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::StagingError;
use super::transaction::{self, ApplyTransaction, JOURNAL_FILE};
use crate::api::Result;
use crate::os::files;
use crate::os::locks::LockMode;

/// The directory that is locked. Also contains, named by ID, the journals of interrupted applies
/// whose files are not in the current project root, as after the project was moved.
const APPLY_LOCK_DIRECTORY: &str = "apply.lock";

/// Completes or rolls back each interrupted apply in `project`, and waits for any apply in progress.
pub(crate) fn recover_interrupted_apply(state_directory: &Path, project: &Path) -> Result<()> {
    let recover = || {
        if has_journals(state_directory, project)? {
            acquire_exclusive_apply_lock(state_directory, project)?;
        }
        Ok::<_, StagingError>(())
    };
    recover().map_err(|error| error.into_api_error(state_directory))
}

/// Returns a shared lock. While it is held, `project` contains no partial apply.
pub(crate) fn acquire_shared_apply_lock(state_directory: &Path, project: &Path) -> Result<File> {
    let acquire = || loop {
        let lock = acquire_apply_lock(state_directory, LockMode::Shared)?;
        if !has_journals(state_directory, project)? {
            return Ok::<_, StagingError>(lock);
        }
        drop(lock);
        acquire_exclusive_apply_lock(state_directory, project)?;
    };
    acquire().map_err(|error| error.into_api_error(state_directory))
}

/// Returns an exclusive lock, which permits one apply, after resolving any interrupted apply.
pub(super) fn acquire_exclusive_apply_lock(
    state_directory: &Path,
    project: &Path,
) -> Result<File, StagingError> {
    let lock = acquire_apply_lock(state_directory, LockMode::Exclusive)?;
    resolve_journals(state_directory, project).map_err(|error| build_recovery_error(project, error))?;
    Ok(lock)
}

fn resolve_journals(state_directory: &Path, project: &Path) -> io::Result<()> {
    for journal in list_journals(state_directory, project)? {
        let transaction = ApplyTransaction::load_journal(&journal, state_directory, project)?;
        if transaction::has_temporary_directory(project, transaction.get_id())
            || transaction.is_committed()?
        {
            transaction.finish_apply()?;
        } else {
            fs::rename(&journal, state_directory.join(APPLY_LOCK_DIRECTORY).join(transaction.get_id()))?;
        }
    }
    Ok(())
}

fn has_journals(state_directory: &Path, project: &Path) -> Result<bool, StagingError> {
    let journals =
        list_journals(state_directory, project).map_err(|error| build_recovery_error(project, error))?;
    Ok(!journals.is_empty())
}

fn acquire_apply_lock(state_directory: &Path, mode: LockMode) -> Result<File, StagingError> {
    let path = state_directory.join(APPLY_LOCK_DIRECTORY);
    files::create_private_directory(&path)?;
    super::acquire_lock(&path, mode)
}

fn list_journals(state_directory: &Path, project: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(state_directory.join(APPLY_LOCK_DIRECTORY)) {
        Ok(entries) => entries.collect::<io::Result<Vec<_>>>()?,
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Vec::new()
        }
        Err(error) => return Err(error),
    };
    let deferred = entries
        .iter()
        .filter(|entry| transaction::has_temporary_directory(project, &entry.file_name().to_string_lossy()));
    let current = Some(state_directory.join(JOURNAL_FILE)).filter(|journal| journal.exists());
    Ok(current.into_iter().chain(deferred.map(fs::DirEntry::path)).collect())
}

fn build_recovery_error(project: &Path, source: io::Error) -> StagingError {
    StagingError::RecoveryFailed { project: project.into(), source }
}
