//! The reasons why a sandbox is unavailable.

use super::bubblewrap::BubblewrapError;
use crate::api::{self, Code};

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// Contains one error for each back end that `sandbox.mode` allows.
    #[error(
        "No sandbox back end that sandbox.mode allows is available on this system, so no agent is started. {} To run agents unconfined, set sandbox.mode = \"off\".",
        .0.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    )]
    NoUsableBackend(Vec<BackendError>),
}

/// The reason why one back end is unusable on this system.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error(transparent)]
    Bubblewrap(#[from] BubblewrapError),
    #[error("Landlock is unavailable, or older than ABI 2 (Linux 5.19).")]
    LandlockUnsupported,
    #[cfg(target_os = "linux")]
    #[error("Landlock cannot block Windows executables in WSL before ABI 9 (Linux 7.1).")]
    LandlockInsufficientInWsl,
    #[error("/usr/bin/sandbox-exec is missing.")]
    SeatbeltMissing,
}

impl From<SandboxError> for api::Error {
    fn from(error: SandboxError) -> Self {
        Code::AgentUnavailable.error(error.to_string())
    }
}
