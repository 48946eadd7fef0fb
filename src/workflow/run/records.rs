//! The files that a plan or a loop stores in the state directory, so that a later run can resume it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api::{Code, Error, Result, SessionId};
use crate::os::files;
use crate::supervisor::{Group, RuntimeContext};
use crate::workflow::job_runner::close_session_or_warn;
use crate::workspace::{Patch, PatchStore};

/// The stored result of a successful step.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StepRecord {
    /// The result is reused only for inputs with this digest.
    #[serde(rename = "inputs")]
    pub input_digest: String,
    /// The stored answer is empty if the phase's output file contains it.
    pub answer: Arc<str>,
    pub patch: Arc<Patch>,
    /// The hash of the original patch. Removing applied paths from `patch` does not change the hash.
    pub patch_hash: String,
    /// The sessions of the step's attempts, whose changes are in `patch`.
    #[serde(default)]
    pub sessions: Vec<SessionId>,
}

/// The record directory of one plan or loop, locked for one run. Its methods perform blocking file I/O.
pub(crate) struct RunRecords {
    directory: PathBuf,
    _lock: File,
}

impl RunRecords {
    pub(crate) fn build_directory_path(context: &RuntimeContext, key: &[u8]) -> PathBuf {
        context.directories.get_runs_directory().join(&files::compute_sha256_hex(key)[..32])
    }

    pub(crate) fn is_in_use(directory: &Path) -> bool {
        File::open(directory).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Creates and locks the directory of `key`. `description` identifies the plan or loop in an error.
    pub(crate) fn open_exclusive(context: &RuntimeContext, key: &[u8], description: &str) -> Result<Self> {
        let directory = Self::build_directory_path(context, key);
        let lock = files::create_private_directory(&context.directories.state)
            .and_then(|()| files::create_private_directory(&directory))
            .and_then(|()| File::open(&directory))
            .map_err(|error| Error::from_write_failure(&directory, error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { directory, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Code::SessionBusy
                .error(format!("{description} is already running. Wait for that run, or cancel its job."))),
            Err(TryLockError::Error(error)) => {
                Err(Code::StorageError.error(format!("Cannot lock {}: {error}.", directory.display())))
            }
        }
    }

    pub(crate) fn get_patch_store(&self) -> PatchStore {
        PatchStore(self.directory.clone())
    }

    /// Clears the log of applied patches. Call after removing the applied changes from the stored patches.
    pub(crate) fn clear_applied_log(&self) {
        if let Err(error) = self.get_patch_store().clear_applied_log() {
            tracing::warn!(
                "cannot clear the log of applied patches in {}: {error}",
                self.directory.display()
            );
        }
    }

    /// Returns `None` for a missing or invalid record, so that its work is repeated.
    pub(crate) fn load_record<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        Self::load_record_in(&self.directory, name)
    }

    /// Loads a record without the lock on `directory`.
    pub(crate) fn load_record_in<T: DeserializeOwned>(directory: &Path, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(Self::build_path_in(directory, name, "json")).ok()?).ok()
    }

    pub(crate) fn save_record(&self, name: &str, record: &impl Serialize) -> Result<()> {
        serde_json::to_vec(record)
            .map_err(io::Error::from)
            .and_then(|bytes| files::write_file_atomically(&self.build_path(name, "json"), &bytes))
            .map_err(|error| Error::from_write_failure(&self.directory, error))
    }

    /// Adds a session to the list of `step_name`, so that a later run can remove the session after a crash.
    pub(crate) fn record_session(&self, step_name: &str, session_id: &SessionId) {
        let path = self.build_path(step_name, "sessions");
        let file = File::options().append(true).create(true).open(&path);
        if let Err(error) = file.and_then(|mut file| file.write_all(format!("{session_id}\n").as_bytes())) {
            tracing::warn!("cannot record session {session_id} in {}: {error}", path.display());
        }
    }

    pub(crate) fn read_sessions(&self, step_name: &str) -> Vec<SessionId> {
        Group::read_recorded_sessions(&self.directory, step_name)
    }

    pub(crate) fn clear_sessions(&self, step_name: &str) -> Result<()> {
        let path = self.build_path(step_name, "sessions");
        files::remove_path(&path).map_err(|error| Error::from_write_failure(&path, error))
    }

    /// Closes the group sessions of previous runs, and records the session of `group`. Otherwise a killed
    /// run would stay listed as an open job.
    pub(crate) async fn close_previous_runs(&self, group: &Group) {
        for session_id in self.read_sessions(Group::OWN_SESSIONS) {
            close_session_or_warn(&group.supervisor, &session_id).await;
        }
        if let Err(error) = self.clear_sessions(Group::OWN_SESSIONS) {
            tracing::warn!(
                "cannot clear the session list of previous runs in {}: {error}",
                self.directory.display()
            );
        }
        self.record_session(Group::OWN_SESSIONS, &group.session_id);
    }

    /// Copies `path` to `PATH.N.bak` before `new_content` replaces it, and returns the backup's path.
    /// Returns `None` if the file does not exist, or if a run wrote its current content.
    pub(crate) fn back_up_file(&self, path: &Path, new_content: &str) -> Result<Option<PathBuf>> {
        let build_marker_path =
            |content: &[u8]| self.build_path(&files::compute_sha256_hex(content), "written");
        let build_error = |error| Error::from_write_failure(path, error);
        File::create(build_marker_path(new_content.as_bytes())).map_err(build_error)?;
        let Ok(current_content) = fs::read(path) else { return Ok(None) };
        if build_marker_path(&current_content).exists() {
            return Ok(None);
        }
        let backup_path = (1..)
            .map(|number| path.with_added_extension(format!("{number}.bak")))
            .find(|candidate| candidate.symlink_metadata().is_err());
        if let Some(backup_path) = &backup_path {
            File::create_new(backup_path)
                .and_then(|mut file| file.write_all(&current_content))
                .map_err(build_error)?;
        }
        Ok(backup_path)
    }

    /// Removes the record directory. A failure is only logged, because retention removes it later.
    pub(crate) fn remove_directory(&self) {
        if let Err(error) = files::remove_path(&self.directory) {
            tracing::warn!("cannot remove {}: {error}", self.directory.display());
        }
    }

    pub(crate) fn build_path_in(directory: &Path, name: &str, extension: &str) -> PathBuf {
        Group::build_record_path(directory, name, extension)
    }

    pub(crate) fn build_path(&self, name: &str, extension: &str) -> PathBuf {
        Self::build_path_in(&self.directory, name, extension)
    }
}
