//! The directory of a plan or loop, which both its run and retention access.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::api::{Code, Result, SessionId};
use crate::os::files;

/// The record name under which a run lists its group's session.
pub(crate) const GROUP_SESSIONS_RECORD: &str = "/groups";

pub(crate) fn build_record_path(run_directory: &Path, name: &str, extension: &str) -> PathBuf {
    run_directory.join(format!("{}.{extension}", &files::compute_sha256_hex(name)[..32]))
}

/// Reads the sessions that are listed under `name`, oldest first.
pub(crate) fn read_recorded_sessions(run_directory: &Path, name: &str) -> Vec<SessionId> {
    let path = build_record_path(run_directory, name, "sessions");
    fs::read_to_string(path).unwrap_or_default().lines().filter_map(SessionId::parse_id).collect()
}

pub(super) fn is_older_than(directory: &Path, max_age: Option<Duration>) -> bool {
    let Some(max_age) = max_age else { return false };
    let modified_at = fs::metadata(directory).and_then(|metadata| metadata.modified());
    modified_at.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > max_age))
}

/// Removes `directory`, unless an active run holds its lock.
pub(super) fn remove_run_if_unlocked(directory: &Path) -> Result<()> {
    let result = File::open(directory)
        .and_then(|lock| if lock.try_lock().is_ok() { files::remove_path(directory) } else { Ok(()) });
    match result {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Code::StorageError.error(format!("Cannot remove {}: {error}.", directory.display())))
        }
        _ => Ok(()),
    }
}
