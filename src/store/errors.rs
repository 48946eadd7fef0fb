//! The store's error type, and its conversion to the wire error with a hint.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;

use super::file;
use crate::api::{Code, Error, JobId, SessionId};

const LOCK_HINT: &str = "Another process holds its lock: probably a suspended copilot-supervisor, or an SQLite client \
                         with an open transaction. Resume or terminate that process, then retry.";
const SPACE_HINT: &str = "Free space on the database's disk, or use another --state-dir.";
const PERMISSION_HINT: &str =
    "Make the state directory and its files writable for this user, or use another --state-dir.";
const CORRUPTION_HINT: &str = "The database is damaged and was not modified. Restore a backup, or move the file and its \
                               -wal and -shm files elsewhere to start with an empty store.";

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("the database file is empty or truncated")]
    Truncated,
    #[error("{} was deleted or replaced while this process had it open", file_name.display())]
    Unlinked { file_name: PathBuf },
    /// Writing a report to its destination failed. The database is not affected.
    #[error(transparent)]
    Output(std::io::Error),
    #[error("{} is not a store of this program, and was not modified. Use another --state-dir.", path.display())]
    ForeignDatabase { path: PathBuf },
    #[error(
        "{} was written by a newer copilot-supervisor (format {version}; this version reads up to {max_version}). \
         Upgrade, or use another --state-dir.",
        path.display()
    )]
    UnsupportedFormat { path: PathBuf, version: usize, max_version: usize },
    #[error("Session {session_id} does not exist. Omit `sessionId` to start a new session.")]
    UnknownSession { session_id: SessionId },
    #[error(
        "Session {session_id} is live in another supervisor. Use that supervisor, or start a new session."
    )]
    SessionLocked { session_id: SessionId },
    #[error(
        "requestId `{request_id}` already started job {job_id} with different arguments. Use a new requestId."
    )]
    RequestIdReused { request_id: String, job_id: JobId },
    #[error("Job {job_id} is still running. Cancel the job first.")]
    JobRunning { job_id: JobId },
    #[error("The session of job {job_id} has staged changes. Apply or discard the changes first.")]
    UnappliedChanges { job_id: JobId },
    #[error("Job {job_id} was already escalated to job {escalation_id}.")]
    AlreadyEscalated { job_id: JobId, escalation_id: JobId },
    #[error("Job {job_id} cannot be rated: the job must be a delegation that has ended.")]
    NotRatable { job_id: JobId },
    /// A wire error from another module, which is passed through unchanged.
    #[error(transparent)]
    Refused(#[from] Error),
}

/// Determines whether an operation is retried, and how its error is reported.
#[derive(PartialEq)]
enum ErrorCategory {
    /// The cause is external, such as a lock or a full disk, so a retry can succeed.
    Transient,
    Corruption,
    /// The store rejected the operation. The error's message is complete.
    Rejection(Code),
}

impl StoreError {
    pub(crate) fn into_api_error(self, state_directory: &Path) -> Error {
        if let Self::Refused(error) = self {
            return error;
        }
        let hint = match self.get_category() {
            ErrorCategory::Rejection(code) => return code.error(self.to_string()),
            ErrorCategory::Corruption => CORRUPTION_HINT,
            ErrorCategory::Transient => {
                self.find_hint().unwrap_or("Fix the error, or use another --state-dir.")
            }
        };
        let path = file::build_database_path(state_directory);
        Code::StorageError.error(format!("Cannot use the store {}: {self}. {hint}", path.display()))
    }

    pub(super) fn is_transient(&self) -> bool {
        self.get_category() == ErrorCategory::Transient
    }

    fn find_hint(&self) -> Option<&'static str> {
        match self {
            Self::Unlinked { .. } => Some("Events and approvals cannot be recorded. Restart the server."),
            Self::Sqlite(error) => error.sqlite_error_code().and_then(find_sqlite_hint),
            Self::Io(error) => find_io_hint(error.kind()),
            _ => None,
        }
    }

    fn get_category(&self) -> ErrorCategory {
        match self {
            Self::Sqlite(error) => match error.sqlite_error_code() {
                // An error without a code means that a stored row or value has an unexpected format.
                None
                | Some(
                    ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::ConstraintViolation,
                ) => ErrorCategory::Corruption,
                Some(_) => ErrorCategory::Transient,
            },
            Self::Truncated | Self::Json(_) => ErrorCategory::Corruption,
            Self::Io(_) | Self::Output(_) | Self::Unlinked { .. } => ErrorCategory::Transient,
            Self::ForeignDatabase { .. } | Self::UnsupportedFormat { .. } => {
                ErrorCategory::Rejection(Code::StorageError)
            }
            Self::UnknownSession { .. } => ErrorCategory::Rejection(Code::UnknownSession),
            Self::SessionLocked { .. } | Self::JobRunning { .. } | Self::UnappliedChanges { .. } => {
                ErrorCategory::Rejection(Code::SessionBusy)
            }
            Self::RequestIdReused { .. } | Self::AlreadyEscalated { .. } | Self::NotRatable { .. } => {
                ErrorCategory::Rejection(Code::InvalidArgument)
            }
            Self::Refused(error) => ErrorCategory::Rejection(error.code),
        }
    }
}

fn find_sqlite_hint(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed => {
            LOCK_HINT
        }
        ErrorCode::DiskFull => SPACE_HINT,
        ErrorCode::PermissionDenied => PERMISSION_HINT,
        // `Database::open_directory` also falls back to a read-only connection on a full disk.
        ErrorCode::ReadOnly => {
            "Check the permissions of the database files, and that the disk is writable and not full."
        }
        ErrorCode::CannotOpen => {
            "Check the permissions of the state directory and its files, and the open file limit."
        }
        // SQLite reports a quota, a file size limit and a full disk under the -shm file with this code.
        ErrorCode::SystemIoFailure => {
            "Check the disk's free space, quota and health, and the file size limit."
        }
        _ => return None,
    })
}

fn find_io_hint(kind: ErrorKind) -> Option<&'static str> {
    Some(match kind {
        ErrorKind::WouldBlock => LOCK_HINT,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => SPACE_HINT,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => PERMISSION_HINT,
        _ => return None,
    })
}
