//! The connection to one agent process: its lifecycle, its JSON-RPC messages and its turns.
//!
//! All mutable state is behind one lock, so that a state change and its notification are
//! atomic. Only this module and its children can take the lock.

mod conversation;
mod events;
mod permissions;
mod settings;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use agent_client_protocol::v1::schema::{
    CancelNotification, CloseSessionRequest, ContentBlock, PromptRequest, TextContent,
};
use agent_client_protocol::{JsonRpcMessage, JsonRpcRequest};
#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
pub use events::AgentEvent;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use super::approval_mode::ApprovalModeTracker;
use super::bridged_calls::BridgedCallTracker;
use super::elicitation::OpenElicitations;
use super::models::ModelOptions;
use super::pending_requests::RequestTracker;
use super::request_builder::PathResolver;
use super::sandbox_support;
use super::steering_queue::SteeringQueue;
use crate::agent::invocation::{Invocation, ScratchPaths};
use crate::agent::{Agent, LaunchConfig};
use crate::api::limits::MIB;
use crate::api::{Code, Error, JobId, Result};
use crate::gate::PolicyEvaluator;
use crate::os::executable::ExecutableSnapshot;

/// Maximum number of unprocessed events per agent. At the limit, the agent's output is no longer read.
const MAX_IN_FLIGHT_EVENT_COUNT: usize = 16;
const MAX_HANDSHAKE_TEXT_BYTES: usize = MIB;

/// A shared handle to the connection. Two handles are equal if they refer to the same process.
#[derive(Clone)]
pub(crate) struct AgentConnection {
    inner: Arc<ConnectionInner>,
}

pub(crate) type AgentEventSink = Arc<dyn Fn(AgentEventEnvelope) + Send + Sync>;

pub(crate) struct AgentEventEnvelope {
    pub connection: AgentConnection,
    pub event: AgentEvent,
    pub permit: BackpressurePermit,
}

/// The receiver of an event drops this permit after it has processed and persisted the event.
pub(crate) struct BackpressurePermit {
    _permit: OwnedSemaphorePermit,
}

struct ConnectionInner {
    agent: Arc<Agent>,
    path_resolver: PathResolver,
    policy_evaluator: Arc<dyn PolicyEvaluator>,
    /// The effort that was passed on the command line, if any.
    launch_effort: Option<String>,
    scratch_paths: Option<ScratchPaths>,
    overlay_mounts: Vec<(PathBuf, PathBuf)>,
    sandbox_name: Option<&'static str>,
    helper_snapshot: ExecutableSnapshot,
    session_cost_file: PathBuf,
    conversation_id: OnceLock<String>,
    agent_version: OnceLock<String>,
    unsent_bytes: AtomicUsize,
    stop_signal: Notify,
    exit_flag: watch::Sender<bool>,
    event_sink: AgentEventSink,
    event_permits: Arc<Semaphore>,
    state: Mutex<ConnectionState>,
}

#[derive(Default)]
struct ConnectionState {
    phase: ConnectionPhase,
    requests: RequestTracker,
    bridged_calls: BridgedCallTracker,
    steering: SteeringQueue,
    elicitations: OpenElicitations,
    models: ModelOptions,
    approval_mode: ApprovalModeTracker,
    /// The job to which the latest prompt belongs.
    job_id: Option<JobId>,
    /// The text that the agent sent during the handshake.
    handshake_text: String,
    /// Whether the agent advertises `session/close`.
    can_close_session: bool,
    /// The ID of the latest prompt for which `session/cancel` was sent.
    cancelled_turn_id: Option<u64>,
    /// The callers that wait for a response, by request ID.
    response_senders: HashMap<u64, oneshot::Sender<Value>>,
    last_request_id: u64,
    /// `None` once the connection is stopped.
    outbox: Option<mpsc::UnboundedSender<String>>,
    failure: Option<Error>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum ConnectionPhase {
    /// The handshake phase includes the replay of a loaded session's history.
    #[default]
    Handshake,
    Idle,
    /// A turn is running. Contains the request ID of the prompt.
    Turn(u64),
}

impl ConnectionPhase {
    fn is_in_turn(self) -> bool {
        matches!(self, Self::Turn(_))
    }
}

impl AgentConnection {
    /// Returns the connection, and the receiver of the lines to write to the agent's stdin.
    pub(in crate::agent) fn new(
        launch: &LaunchConfig,
        invocation: &Invocation,
        event_sink: AgentEventSink,
    ) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (outbox, outgoing_lines) = mpsc::unbounded_channel();
        let inner = ConnectionInner {
            agent: launch.agent.clone(),
            path_resolver: PathResolver {
                workspace: launch.workspace.clone(),
                home: launch.home_directory.clone(),
            },
            policy_evaluator: launch.policy_evaluator.clone(),
            launch_effort: if launch.agent.needs_effort_at_launch() { launch.effort.clone() } else { None },
            scratch_paths: invocation.scratch_paths.clone(),
            overlay_mounts: invocation.sandbox_requirements.overlay_mounts.clone(),
            sandbox_name: launch.sandbox.as_ref().map(|sandbox| sandbox.get_name()),
            helper_snapshot: ExecutableSnapshot::new(&launch.helper_executable),
            session_cost_file: launch.support_directory.join("cost.json"),
            conversation_id: OnceLock::new(),
            agent_version: OnceLock::new(),
            unsent_bytes: AtomicUsize::new(0),
            stop_signal: Notify::new(),
            exit_flag: watch::Sender::new(false),
            event_sink,
            event_permits: Arc::new(Semaphore::new(MAX_IN_FLIGHT_EVENT_COUNT)),
            state: Mutex::new(ConnectionState { outbox: Some(outbox), ..ConnectionState::default() }),
        };
        (Self { inner: Arc::new(inner) }, outgoing_lines)
    }

    fn lock_state(&self) -> MutexGuard<'_, ConnectionState> {
        self.inner.state.lock().expect("the connection state mutex is not poisoned")
    }
}

/// Accessors for the launch parameters.
impl AgentConnection {
    pub(in crate::agent) fn get_agent(&self) -> &Agent {
        &self.inner.agent
    }

    pub(in crate::agent) fn get_path_resolver(&self) -> &PathResolver {
        &self.inner.path_resolver
    }

    pub(in crate::agent) fn get_policy_evaluator(&self) -> &dyn PolicyEvaluator {
        &*self.inner.policy_evaluator
    }

    /// Returns the file that stores the latest cumulative cost of the session.
    pub(in crate::agent) fn get_session_cost_file(&self) -> &Path {
        &self.inner.session_cost_file
    }

    /// Returns whether the agent may access `path` without permission, because `path` is a scratch file.
    pub(in crate::agent) fn is_scratch_path(&self, path: &Path) -> bool {
        let conversation_id = self.inner.conversation_id.get().map_or("", String::as_str);
        self.inner.scratch_paths.as_ref().is_some_and(|paths| paths.contains_path(path, conversation_id))
    }

    pub(super) fn is_sandboxed(&self) -> bool {
        self.inner.sandbox_name.is_some()
    }

    pub(crate) fn get_sandbox_name(&self) -> &'static str {
        self.inner.sandbox_name.unwrap_or("none")
    }

    /// Performs blocking file I/O; do not call on the event loop.
    pub(crate) fn fill_overlay_directories(&self) -> io::Result<()> {
        sandbox_support::fill_overlay_directories(&self.inner.overlay_mounts)
    }

    /// Fails if the executable that runs the hook was deleted or replaced since the launch.
    pub(super) fn verify_helper_executable(&self) -> Result<()> {
        let outcome = self.inner.helper_snapshot.verify_unchanged();
        outcome.map_err(|error| Code::AgentUnavailable.error(error.to_string()))
    }
}

/// Methods for the handshake and turn lifecycle.
impl AgentConnection {
    /// Returns the ACP session ID, or an empty string before the session is set up.
    pub(crate) fn get_conversation_id(&self) -> String {
        self.inner.conversation_id.get().cloned().unwrap_or_default()
    }

    pub(super) fn find_conversation_id(&self) -> Option<&str> {
        self.inner.conversation_id.get().map(String::as_str)
    }

    /// Stores the ACP session ID. Calls after the first have no effect.
    pub(in crate::agent) fn set_conversation_id(&self, conversation_id: &str) {
        self.inner.conversation_id.get_or_init(|| conversation_id.into());
    }

    /// Returns the version that the agent reported in the handshake.
    pub(crate) fn get_agent_version(&self) -> Option<String> {
        self.inner.agent_version.get().cloned()
    }

    pub(super) fn set_agent_version(&self, version: String) {
        self.inner.agent_version.get_or_init(|| version);
    }

    pub(super) fn set_close_capability(&self, can_close_session: bool) {
        self.lock_state().can_close_session = can_close_session;
    }

    pub(super) fn get_phase(&self) -> ConnectionPhase {
        self.lock_state().phase
    }

    /// Returns the job to which the latest prompt belongs.
    pub(in crate::agent) fn get_job_id(&self) -> Option<JobId> {
        self.lock_state().job_id.clone()
    }

    /// Stores `text` and returns true if the handshake is in progress.
    pub(super) fn capture_handshake_text(&self, text: &str) -> bool {
        let mut state = self.lock_state();
        if state.phase != ConnectionPhase::Handshake {
            return false;
        }
        if state.handshake_text.len() < MAX_HANDSHAKE_TEXT_BYTES {
            state.handshake_text += text;
        }
        true
    }

    pub(super) fn take_handshake_text(&self) -> String {
        std::mem::take(&mut self.lock_state().handshake_text)
    }

    pub(super) fn finish_handshake(&self) {
        let mut state = self.lock_state();
        state.phase = ConnectionPhase::Idle;
        state.handshake_text = String::new();
    }

    /// Begins a turn, which ends with [`AgentEvent::TurnEnded`].
    pub(crate) fn send_prompt(&self, job_id: &JobId, preamble: Option<&str>, text: &str) {
        let request = self.build_prompt_request(preamble.into_iter().chain([text]).map(escape_slash_command));
        let mut state = self.lock_state();
        state.job_id = Some(job_id.clone());
        state.requests.begin_turn();
        state.phase = ConnectionPhase::Turn(self.send_request(&mut state, &request));
    }

    pub(super) fn build_prompt_request(&self, texts: impl IntoIterator<Item = String>) -> PromptRequest {
        let blocks = texts.into_iter().map(|text| ContentBlock::Text(TextContent::new(text)));
        PromptRequest::new(self.get_conversation_id(), blocks.collect())
    }

    /// Ends the current turn and returns true if `request_id` is the ID of its prompt.
    pub(super) fn try_end_turn(&self, request_id: u64) -> bool {
        let mut state = self.lock_state();
        let is_current_turn = state.phase == ConnectionPhase::Turn(request_id);
        if is_current_turn {
            state.phase = ConnectionPhase::Idle;
        }
        is_current_turn
    }

    pub(crate) fn cancel_turn(&self) {
        self.send_cancellation(&mut self.lock_state());
    }

    /// Sends `session/cancel` if a turn is running, at most once per turn.
    fn send_cancellation(&self, state: &mut ConnectionState) {
        let ConnectionPhase::Turn(turn_id) = state.phase else { return };
        if state.cancelled_turn_id == Some(turn_id) {
            return;
        }
        state.cancelled_turn_id = Some(turn_id);
        let notification = CancelNotification::new(self.get_conversation_id());
        self.send_message(state, json!({"method": notification.method(), "params": notification}));
    }
}

/// Methods that shut down the agent.
impl AgentConnection {
    /// Sends `session/close` if the agent supports it, and stops the agent without waiting for the response.
    pub(crate) fn close_session(&self) {
        let mut state = self.lock_state();
        if state.can_close_session {
            self.send_request(&mut state, &CloseSessionRequest::new(self.get_conversation_id()));
        }
        drop(state);
        self.stop_agent();
    }

    /// Begins the termination of the agent's process tree.
    pub(crate) fn stop_agent(&self) {
        self.lock_state().outbox = None;
        self.inner.stop_signal.notify_one();
    }

    /// Stops the agent, and returns the first error with which the connection failed.
    pub(in crate::agent) fn stop_with_error(&self, error: Error) -> Error {
        self.stop_agent();
        let mut state = self.lock_state();
        state.response_senders.clear();
        state.failure.get_or_insert(error).clone()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.lock_state().outbox.is_none()
    }

    pub(crate) fn get_failure(&self) -> Option<Error> {
        self.lock_state().failure.clone()
    }

    /// Waits for the signal from `stop_agent`. Supports only one waiting task.
    pub(super) async fn wait_for_stop_signal(&self) {
        self.inner.stop_signal.notified().await;
    }

    pub(super) fn record_exit(&self) {
        self.inner.exit_flag.send_replace(true);
    }

    pub(crate) fn has_exited(&self) -> bool {
        *self.inner.exit_flag.borrow()
    }

    /// Waits until every process of the agent has exited.
    pub(crate) async fn wait_for_exit(&self) {
        let mut receiver = self.inner.exit_flag.subscribe();
        receiver.wait_for(|has_exited| *has_exited).await.expect("`self` owns the sender");
    }
}

/// Methods that send messages and emit events.
impl AgentConnection {
    /// Sends `request`, and returns the complete JSON-RPC response, which may contain an error.
    pub(super) async fn call_method(&self, request: &(impl JsonRpcRequest + Serialize)) -> Result<Value> {
        let (sender, receiver) = oneshot::channel();
        {
            let mut state = self.lock_state();
            if let Some(failure) = &state.failure {
                return Err(failure.clone());
            }
            let request_id = self.send_request(&mut state, request);
            state.response_senders.insert(request_id, sender);
        }
        receiver.await.map_err(|_| {
            self.stop_with_error(Code::AgentExited.error(format!(
                "The agent process exited before it responded to the request `{}`.",
                request.method()
            )))
        })
    }

    /// Passes `response` to the pending `call_method` call for `request_id`, if any.
    pub(super) fn dispatch_response(&self, request_id: u64, response: Value) {
        if let Some(sender) = self.lock_state().response_senders.remove(&request_id) {
            // The receiver is closed if the caller has timed out.
            _ = sender.send(response);
        }
    }

    pub(super) fn send_error_response(&self, request_id: &Value, error: agent_client_protocol::Error) {
        self.send_message(&self.lock_state(), json!({"id": request_id, "error": error}));
    }

    /// Sends `request` to the agent, and returns its JSON-RPC request ID.
    fn send_request(&self, state: &mut ConnectionState, request: &(impl JsonRpcRequest + Serialize)) -> u64 {
        state.last_request_id += 1;
        let request_id = state.last_request_id;
        self.send_message(state, json!({"id": request_id, "method": request.method(), "params": request}));
        request_id
    }

    fn send_message(&self, state: &ConnectionState, mut message: Value) {
        let Some(outbox) = &state.outbox else { return };
        message["jsonrpc"] = "2.0".into();
        let line = format!("{message}\n");
        self.inner.unsent_bytes.fetch_add(line.len(), Ordering::Relaxed);
        if outbox.send(line).is_err() {
            tracing::debug!("a message was not sent, because the agent's stdin is closed");
        }
    }

    pub(super) fn get_unsent_bytes(&self) -> usize {
        self.inner.unsent_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn record_sent_bytes(&self, byte_count: usize) {
        self.inner.unsent_bytes.fetch_sub(byte_count, Ordering::Relaxed);
    }

    /// Waits while `MAX_IN_FLIGHT_EVENT_COUNT` events are unprocessed.
    pub(in crate::agent) async fn emit_event(&self, event: AgentEvent) {
        let permits = self.inner.event_permits.clone();
        let permit = permits.acquire_owned().await.expect("the semaphore is never closed");
        let permit = BackpressurePermit { _permit: permit };
        (self.inner.event_sink)(AgentEventEnvelope { connection: self.clone(), event, permit });
    }

    /// Emits `event` from a new task, for a synchronous caller. Does nothing outside a Tokio runtime.
    pub(in crate::agent) fn emit_event_in_background(&self, event: AgentEvent) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let connection = self.clone();
            runtime.spawn(async move { connection.emit_event(event).await });
        }
    }
}

impl PartialEq for AgentConnection {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner)
    }
}

/// Adds a prefix if the agent would execute `text` as a slash command, such as `/allow-all`.
fn escape_slash_command(text: &str) -> String {
    let first_visible =
        text.chars().find(|character| character.is_ascii_graphic() || character.is_alphanumeric());
    if first_visible == Some('/') { format!("Task: {text}") } else { text.into() }
}
