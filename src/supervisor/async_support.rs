//! Runs work outside the calling task.

use crate::api::{Code, Error, Result};

/// Runs `work`, which may block, on tokio's blocking thread pool.
pub(crate) async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("blocking work does not panic")
}

/// Runs `work` to completion even if the caller drops the future, so that no operation is left incomplete.
pub(super) async fn run_detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.map_err(|_| build_shutdown_error())?
}

pub(super) fn build_shutdown_error() -> Error {
    Code::Interrupted.error("The supervisor is shutting down.")
}
