//! The protocol and the client of the control socket, through which the supervisors and terminal commands of a
//! project reach each other's live jobs.
//!
//! A supervisor that runs jobs listens on a Unix socket in the state directory, which only the user can
//! access. A connection carries one JSON line in each direction. There is no daemon.

mod discovery;
mod overview;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) use discovery::notify_watchers;
pub(super) use overview::{list_live_jobs, watch_jobs};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use super::types::{Message, Until};
use crate::api::{ApprovalId, Decision, JobId, Result, limits};
use crate::os::{json_lines, platform};

const SOCKET_NAME: &str = "socket";
/// The maximum size of a response, sufficient for all pending requests of a job.
const MAX_RESPONSE_BYTES: u64 = 8 * limits::MAX_PENDING_BYTES as u64;
/// The timeout for receiving a peer's message, in addition to any requested wait.
pub(super) const MESSAGE_TIMEOUT: Duration = Duration::from_secs(2);

/// A control socket request. The serialized names must stay compatible with other supervisor versions.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ControlRequest {
    Wait {
        job: JobId,
        until: Until,
        #[serde(rename = "patience")]
        timeout: Duration,
    },
    /// With `after`, the response waits until the overview's version differs from `after`.
    Overview {
        after: Option<u64>,
    },
    Request {
        job: JobId,
        approval: ApprovalId,
    },
    Decide(HumanAnswer),
    Tell {
        job: JobId,
        message: Message,
        via: HumanInterface,
    },
    Cancel {
        job: JobId,
    },
    Forget {
        job: JobId,
        reason: ForgetReason,
    },
}

/// The human's decision on one request.
#[derive(Clone, Serialize, Deserialize)]
pub struct HumanAnswer {
    /// The job that has the request, or one of its ancestors.
    pub job: JobId,
    /// The ID of the request.
    pub approval: ApprovalId,
    /// Whether the request is approved or denied.
    pub decision: Decision,
    /// The explanation of a denial.
    pub reason: Option<String>,
    /// The interface that the audit log records.
    pub via: HumanInterface,
}

/// The interfaces through which the human reaches a supervisor from another process.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HumanInterface {
    /// The full-screen console.
    Console,
    /// The commands `approvals approve`, `approvals deny` and `approvals answer`.
    Command,
}

/// The reason for deleting a job, as the audit log records it.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ForgetReason {
    Asked,
    Retention,
}

pub(super) fn get_socket_path(instance_directory: &Path) -> PathBuf {
    instance_directory.join(SOCKET_NAME)
}

/// Sends `request` to the supervisor that owns `instance_directory`. An I/O error means that it did not respond.
pub(super) async fn send_request<T: DeserializeOwned>(
    instance_directory: &Path,
    request: &ControlRequest,
    timeout: Duration,
) -> io::Result<Result<T>> {
    let socket = platform::with_socket_address(&get_socket_path(instance_directory), |address| {
        std::os::unix::net::UnixStream::connect(address)
    })?;
    socket.set_nonblocking(true)?;
    let mut socket = UnixStream::from_std(socket)?;
    json_lines::write_message_async(&mut socket, request).await?;
    let response = json_lines::read_message_async(&mut socket, MAX_RESPONSE_BYTES);
    tokio::time::timeout(timeout.min(limits::NO_TIMEOUT) + MESSAGE_TIMEOUT, response).await?
}
