//! Checks the session socket and the control socket. Both listen in this process, in the temporary directory.

use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use copilot_supervisor::fuzzing::{AgentEvent, Session, convert_hook_payload};
use copilot_supervisor::internal::{Group, GroupTask, RuntimeContext};
use copilot_supervisor::{JobId, JobView, Reader, Supervisor, Until};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::{Builder, Runtime};

use crate::{PROJECT, TEMP_DIRECTORY, build_options};

/// The timeout for a message that can block. Other unanswered messages trigger libFuzzer's timeout.
const SHORT_TIMEOUT: Duration = Duration::from_millis(5);
const LONG_TIMEOUT: Duration = Duration::from_secs(3600);

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
static SUPERVISOR: LazyLock<Supervisor> =
    LazyLock::new(|| Supervisor::new(RuntimeContext::load_context(&build_options()).unwrap()));
static WAITING_JOB: Mutex<Option<JobView>> = Mutex::new(None);

fn get_first_line(input: &[u8]) -> &[u8] {
    input.split(|byte| *byte == b'\n').next().unwrap_or_default()
}

/// Sends `line` and returns the response, which must be JSON if there is one.
async fn exchange_message(socket: &Path, line: &[u8], can_block: bool) -> Option<Value> {
    let mut socket = UnixStream::connect(socket).await.unwrap();
    let mut answer = Vec::new();
    socket.write_all(&[line, b"\n"].concat()).await.unwrap();
    let timeout = if can_block { SHORT_TIMEOUT } else { LONG_TIMEOUT };
    tokio::time::timeout(timeout, socket.read_to_end(&mut answer)).await.ok()?.unwrap();
    (!answer.is_empty()).then(|| serde_json::from_slice(&answer).unwrap())
}

/// `input` is a socket message or a Copilot hook event. The gate denies everything, so no read may pass.
pub fn check_session_socket(input: &[u8]) {
    let mut line = get_first_line(input).to_vec();
    let sent: Value = serde_json::from_slice(&line).unwrap_or_default();
    let is_event = sent.get("toolName").is_some();
    if is_event {
        line = json!({"screen": {"fields": convert_hook_payload(sent.clone()), "conversation": "s"}})
            .to_string()
            .into();
    }
    let session = Session::new("copilot", &PROJECT);
    let socket = TEMP_DIRECTORY.join("hook.sock");
    let answer = RUNTIME.block_on(async {
        _ = std::fs::remove_file(&socket);
        let server_task = tokio::spawn(session.serve_socket(UnixListener::bind(&socket).unwrap()));
        let answer = exchange_message(&socket, &line, !is_event && sent.get("call").is_some()).await;
        server_task.abort();
        answer.unwrap_or_default()
    });
    let request = session.updates.try_iter().find_map(|update| match update {
        AgentEvent::PermissionRequested { request, .. } => Some(request),
        _ => None,
    });
    assert!(answer != "Allowed" && (request.is_none() || answer.get("passed").is_none()), "{answer}");
    if ["view", "glob", "grep", "rg"].iter().any(|tool| sent["toolName"] == *tool) {
        let request = request.expect("a read did not reach the gate");
        assert!(request.is_read_only() && answer.get("denied").is_some(), "{request:?}");
    }
}

async fn wait_for_view(job: &JobId, timeout: Duration) -> JobView {
    SUPERVISOR.wait(job, Reader::Passing, Until::Needed, timeout).await.unwrap()
}

/// Starts a group job that waits for the human's approval to write a file.
async fn start_waiting_job() -> JobView {
    let task = GroupTask { kind: "plan", title: String::new(), request: None, phases: Vec::new() };
    let run_group = |group: Group| async move {
        (String::new(), group.write_file(PROJECT.join("guarded"), "text".into(), "", false).await)
    };
    wait_for_view(&SUPERVISOR.start_group(task, run_group).await.unwrap(), LONG_TIMEOUT).await
}

/// Only a decision that names the pending request, or a cancel, resolves it; only an approval writes the file.
pub fn check_control_socket(input: &[u8]) {
    let mut waiting = WAITING_JOB.lock().unwrap();
    RUNTIME.block_on(async {
        let pending_view = match waiting.take() {
            Some(pending_view) => pending_view,
            None => start_waiting_job().await,
        };
        let job = &pending_view.job_id;
        let approval = &pending_view.approvals[0].id;
        let line = String::from_utf8_lossy(get_first_line(input));
        let line = line.replace("JOB", job.as_str()).replace("APPROVAL", approval.as_str());
        let sent: Value = serde_json::from_str(&line).unwrap_or_default();
        let owners = std::fs::read_dir(TEMP_DIRECTORY.join("state/live")).unwrap();
        let socket = owners.map(|owner| owner.unwrap().path().join("socket")).find(|socket| socket.exists());
        let can_block = sent.get("wait").or(sent.get("overview")).is_some();
        exchange_message(&socket.unwrap(), line.as_bytes(), can_block).await;

        if wait_for_view(job, Duration::ZERO).await.approvals.iter().any(|pending| pending.id == *approval) {
            return *waiting = Some(pending_view.clone());
        }
        let contains_value =
            |kind: &str, value: &str| sent[kind].to_string().contains(&format!("\"{value}\""));
        assert!(
            contains_value("decide", approval.as_str()) || contains_value("cancel", job.as_str()),
            "resolved by {sent}"
        );
        SUPERVISOR.wait(job, Reader::Passing, Until::Ended, LONG_TIMEOUT).await.unwrap();
        let was_written = std::fs::remove_file(PROJECT.join("guarded")).is_ok();
        assert!(!was_written || contains_value("decide", "approve"), "approved by {sent}");
    });
}
