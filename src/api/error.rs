//! The wire error: a stable code, and a message with the cause and a recovery hint.

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{JobId, limits};
use crate::text;

/// A result whose error type defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error of a call or of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message} [{}]", text::get_wire_name(code))]
pub struct Error {
    /// The stable identifier for programs to match on.
    pub code: Code,
    /// The cause and a recovery hint. The wording can change between versions.
    pub message: String,
    /// For [`Code::Conflict`], the hash of the merged change set, if any.
    #[serde(rename = "changeSetHash", default, skip_serializing_if = "Option::is_none")]
    pub change_set_hash: Option<String>,
}

/// The category of an [`Error`]. It is serialized in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// A phase's result did not meet its acceptance criteria or pass its verification.
    AcceptanceFailed,
    /// The agent's process exited unexpectedly.
    AgentExited,
    /// The agent or its sandbox could not be started.
    AgentUnavailable,
    /// A request or a question was not answered within the approval timeout.
    ApprovalExpired,
    /// The agent is not signed in.
    AuthRequired,
    /// A budget of tokens or AI credits is exhausted.
    BudgetExceeded,
    /// Staged changes conflict with changes in the project.
    Conflict,
    /// The conversation exceeds the model's context window.
    ContextExceeded,
    /// The given hash does not match the current change set.
    HashMismatch,
    /// Only the human may perform the action.
    HumanRequired,
    /// The supervisor stopped before the job ended.
    Interrupted,
    /// An argument or a configuration file is invalid.
    InvalidArgument,
    /// A count or size limit was reached.
    LimitReached,
    /// The agent does not offer the requested model or effort.
    ModelUnavailable,
    /// A truncated request must be read completely before it is approved.
    NotRead,
    /// The agent offers no option to allow the request only once.
    OnceNotOffered,
    /// The agent violated its protocol.
    ProtocolError,
    /// The model provider returned an error.
    ProviderError,
    /// The account's quota at the provider is exhausted.
    QuotaExceeded,
    /// The provider's rate limit was reached.
    RateLimited,
    /// The model or a hook refused the task.
    Refused,
    /// The agent could not resume the session.
    ResumeFailed,
    /// The session is in use.
    SessionBusy,
    /// A request's target changed while the request was pending.
    StaleRequest,
    /// The store or a file could not be read or written.
    StorageError,
    /// The job or an operation exceeded its timeout.
    TimedOut,
    /// The agent performed an action without a grant.
    UngatedAction,
    /// The approval is not pending.
    UnknownApproval,
    /// The project has no job with the given ID.
    UnknownJob,
    /// The project has no usable session with the given ID.
    UnknownSession,
    /// The project's files could let the agent bypass the gate.
    UnsafeProject,
}

impl Code {
    /// Creates an error with this code. Messages quote untrusted text, so `message` is escaped, and truncated
    /// to fit in any reply.
    pub fn error(self, message: impl AsRef<str>) -> Error {
        let truncate = |message: &str| text::truncate_middle(message, limits::MAX_ERROR_MESSAGE_BYTES);
        Error {
            code: self,
            message: truncate(&text::escape_control_chars(&truncate(message.as_ref()))),
            change_set_hash: None,
        }
    }
}

impl Error {
    pub(crate) fn from_write_failure(path: &Path, cause: io::Error) -> Self {
        let hint = match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                " Free disk space."
            }
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                " Make the parent directory writable."
            }
            _ => "",
        };
        Code::StorageError.error(format!("Cannot write {}: {cause}.{hint}", path.display()))
    }

    pub(crate) fn from_unknown_agent<'a>(name: &str, known_names: impl IntoIterator<Item = &'a str>) -> Self {
        Code::InvalidArgument
            .error(format!("There is no agent `{name}`. {}", text::format_suggestion(name, known_names)))
    }

    pub(crate) fn build_interrupted_error() -> Self {
        Code::Interrupted.error(
            "The supervisor stopped before the job ended, and its pending requests were cancelled. The approved actions are in \
             result.mayHaveRun. Send a follow-up in its session to continue.",
        )
    }
}

impl JobId {
    pub(crate) fn build_unknown_error(&self) -> Error {
        Code::UnknownJob.error(format!("There is no job {self} in this project. "))
    }
}
