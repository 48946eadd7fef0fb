//! Serves the control socket. `ipc` defines its protocol.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

use super::async_support::run_blocking;
use super::caller_identity::{HumanAuthority, VerifiedDecider};
use super::event_loop::{Command, VerifiedAnswer, WaitRequest};
use super::ipc::{self, ControlRequest, HumanAnswer, HumanInterface};
use super::services::Services;
use super::types::{Overview, Reader};
use super::{jobs, retention};
use crate::api::{ApprovalId, Code, Decider, JobId, Result};
use crate::os::{json_lines, platform, sockets};
use crate::text;

const MAX_REQUEST_BYTES: u64 = 256 << 10;

/// Returns this supervisor's instance directory. The first call creates it, and starts to listen there.
pub(super) async fn register_instance(services: &Services) -> Result<PathBuf> {
    let register = async || {
        let directory = services
            .store
            .run_operation(|database| Ok(database.register_instance()?.get_directory().to_owned()))
            .await?;
        let listener = bind_socket(&directory).map_err(|error| {
            Code::StorageError.error(format!(
                "Cannot listen in {}: {error}. Choose another --state-dir.",
                directory.display()
            ))
        })?;
        ipc::notify_watchers(&services.context.directories.state);
        tokio::spawn(accept_connections(services.clone(), listener));
        Ok(directory)
    };
    services.instance_directory.get_or_try_init(register).await.cloned()
}

fn bind_socket(instance_directory: &Path) -> io::Result<UnixListener> {
    platform::with_socket_address(&ipc::get_socket_path(instance_directory), |address| {
        let listener = UnixListener::bind(address)?;
        fs::set_permissions(address, Permissions::from_mode(0o600))?;
        Ok(listener)
    })
}

async fn accept_connections(services: Services, listener: UnixListener) {
    let accept_loop = async {
        loop {
            let socket = sockets::accept_connection(&listener).await;
            tokio::spawn(serve_connection(services.clone(), socket));
        }
    };
    tokio::select! {
        () = accept_loop => {}
        () = services.event_loop.wait_for_exit() => {}
    }
}

async fn serve_connection(services: Services, mut socket: UnixStream) -> io::Result<()> {
    let read_request = json_lines::read_message_async(&mut socket, MAX_REQUEST_BYTES);
    let request = tokio::time::timeout(ipc::MESSAGE_TIMEOUT, read_request).await??;
    // No process has the ID 0, so a peer without an ID is not authorized as the human.
    let peer_id = Pid::from_raw(socket.peer_cred()?.pid().unwrap_or(0));
    // A client that times out deletes the job from the store itself, and the job must still be evicted here.
    let should_outlive_client = matches!(request, ControlRequest::Forget { .. });
    let response = tokio::select! {
        response = handle_request(&services, request, peer_id) => response,
        _ = socket.read_u8(), if !should_outlive_client => return Ok(()),
    };
    json_lines::write_message_async(&mut socket, &response).await
}

async fn handle_request(services: &Services, request: ControlRequest, peer_id: Pid) -> Result<Value> {
    Ok(match request {
        ControlRequest::Wait { job, until, timeout } => {
            let request = WaitRequest { job_id: job, reader: Reader::Passing, until, timeout };
            json!(jobs::wait_for_local_job(services, request).await?)
        }
        ControlRequest::Overview { after } => json!(wait_for_overview(services, after).await?),
        ControlRequest::Request { job, approval } => json!(read_raw_request(services, job, approval).await?),
        ControlRequest::Decide(HumanAnswer { job, approval, decision, reason, via }) => {
            let decider = build_human_decider(via, authorize_peer(services, peer_id).await?);
            let answer = VerifiedAnswer { approval_ids: vec![approval], decision, decider, reason };
            jobs::decide_requests(services, &job, answer).await?;
            Value::Null
        }
        ControlRequest::Tell { job, message, via } => {
            let sender = build_human_decider(via, authorize_peer(services, peer_id).await?);
            json!(jobs::send_message(services, &job, message, sender).await?)
        }
        ControlRequest::Cancel { job } => {
            cancel_as_human(services, &job, authorize_peer(services, peer_id).await?).await?;
            Value::Null
        }
        ControlRequest::Forget { job, reason } => {
            json!(retention::forget_local_job(services, job, reason).await?)
        }
    })
}

async fn authorize_peer(services: &Services, peer_id: Pid) -> Result<HumanAuthority> {
    let state_directory = services.context.directories.state.clone();
    run_blocking(move || HumanAuthority::verify_process(&state_directory, peer_id)).await
}

fn build_human_decider(interface: HumanInterface, authority: HumanAuthority) -> VerifiedDecider {
    VerifiedDecider::with_authority(Decider::Human { via: text::get_wire_name(&interface) }, authority)
}

async fn cancel_as_human(services: &Services, job_id: &JobId, _authority: HumanAuthority) -> Result<()> {
    jobs::cancel_job(services, job_id, Reader::Passing).await.map(drop)
}

/// Waits until the version differs from `known_version`. Returns immediately if `known_version` is `None`.
async fn wait_for_overview(services: &Services, known_version: Option<u64>) -> Result<Overview> {
    _ = services.event_loop.subscribe_to_changes().wait_for(|version| Some(*version) != known_version).await;
    let is_for_watcher = known_version.is_some();
    services.event_loop.call_command(|reply| Command::BuildOverview { is_for_watcher, reply }).await
}

async fn read_raw_request(services: &Services, job_id: JobId, approval_id: ApprovalId) -> Result<String> {
    let build_command =
        |reply| Command::FindRequests { job_id: job_id.clone(), approval_ids: vec![approval_id], reply };
    let requests = services.event_loop.call_command(build_command).await?;
    let request = requests.into_iter().flatten().next().ok_or_else(|| job_id.build_unknown_error())??;
    Ok(request.raw_json.clone())
}
