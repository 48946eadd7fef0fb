//! Instance and session locks. The kernel releases them when their process exits for any reason.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::{Database, StoreError, file};
use crate::api::SessionId;
use crate::os::files;
use crate::os::locks::{self, LockMode};

const INSTANCES_DIRECTORY: &str = "live";
const SESSION_LOCKS_DIRECTORY: &str = "locks";

/// A locked directory that indicates that a supervisor is alive. Also contains that supervisor's temporary
/// files.
pub(crate) struct InstanceLock {
    directory: tempfile::TempDir,
    _lock: File,
}

/// A lock that is held while a session has a process, so that the session is live in only one supervisor.
pub(crate) struct SessionLock {
    _lock: File,
}

impl InstanceLock {
    pub(crate) fn get_directory(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn get_id(&self) -> String {
        self.get_directory().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Database {
    /// Registers this process as a supervisor until it exits. Creates the database if it does not exist.
    pub(crate) fn register_instance(&mut self) -> Result<&InstanceLock, StoreError> {
        self.ensure_writable()?;
        let instances_directory = self.state_directory.join(INSTANCES_DIRECTORY);
        match &mut self.instance_lock {
            Some(instance_lock) => Ok(instance_lock),
            empty_slot => {
                files::create_private_directory(&instances_directory)?;
                // This lock prevents `remove_dead_instances` from removing the new directory before it is
                // locked.
                let _lock = acquire_lock(&instances_directory)?;
                let directory =
                    tempfile::Builder::new().prefix("o").rand_bytes(12).tempdir_in(instances_directory)?;
                files::create_private_directory(directory.path())?;
                let lock = acquire_lock(directory.path())?;
                Ok(empty_slot.insert(InstanceLock { directory, _lock: lock }))
            }
        }
    }

    pub(crate) fn lock_session(&self, session: &SessionId) -> Result<SessionLock, StoreError> {
        let path = self.build_session_lock_path(session);
        self.open_files.check_identities()?;
        files::create_private_directory(&self.state_directory.join(SESSION_LOCKS_DIRECTORY))?;
        let _lock = acquire_lock(&self.state_directory.join(SESSION_LOCKS_DIRECTORY))?;
        files::create_private_directory(&path)?;
        let lock = File::open(path)?;
        match lock.try_lock() {
            Ok(()) => Ok(SessionLock { _lock: lock }),
            Err(TryLockError::Error(error)) => Err(error.into()),
            Err(TryLockError::WouldBlock) => Err(StoreError::SessionLocked { session_id: session.clone() }),
        }
    }

    pub(super) fn is_session_live(&self, session: &SessionId) -> Result<bool, StoreError> {
        let path = self.build_session_lock_path(session);
        if !path.exists() {
            return Ok(false);
        }
        // `is_locked` briefly takes the session's lock, which must not make a concurrent `lock_session` fail.
        let _lock = acquire_lock(&self.state_directory.join(SESSION_LOCKS_DIRECTORY))?;
        Ok(is_locked(&path)?)
    }

    pub(super) fn build_instance_path(&self, instance_id: &str) -> PathBuf {
        self.state_directory.join(INSTANCES_DIRECTORY).join(instance_id)
    }

    pub(super) fn is_instance_alive(&self, instance_id: &str) -> Result<bool, StoreError> {
        Ok(self.instance_lock.as_ref().is_some_and(|lock| lock.get_id() == instance_id)
            || is_locked(&self.build_instance_path(instance_id))?)
    }

    /// Removes the instance directories of dead supervisors. Returns whether any directory was found.
    pub(crate) fn remove_dead_instances(&self) -> Result<bool, StoreError> {
        let instances_directory = self.state_directory.join(INSTANCES_DIRECTORY);
        let Ok(_lock) = acquire_lock(&instances_directory) else { return Ok(false) };
        let mut has_removed = false;
        for directory in list_instance_directories(&self.state_directory) {
            if !is_locked(&directory)? {
                files::remove_path(&directory)?;
                has_removed = true;
            }
        }
        Ok(has_removed)
    }

    pub(super) fn build_session_lock_path(&self, session: &SessionId) -> PathBuf {
        self.state_directory.join(SESSION_LOCKS_DIRECTORY).join(session.as_str())
    }
}

/// Returns the instance directories of running supervisors, and of dead supervisors that are not cleaned up
/// yet.
pub(crate) fn list_instance_directories(state_directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(state_directory.join(INSTANCES_DIRECTORY))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect()
}

/// Locks `path` exclusively. Fails with `WouldBlock` after `BUSY_TIMEOUT`.
pub(super) fn acquire_lock(path: &Path) -> io::Result<File> {
    locks::acquire_lock(path, LockMode::Exclusive, file::BUSY_TIMEOUT)
}

pub(super) fn is_locked(path: &Path) -> io::Result<bool> {
    match File::open(path).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error),
    }
}
