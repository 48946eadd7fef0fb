//! An agent connection without a process, for the targets in `fuzz/`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use serde_json::{Value, json};

use super::acp::reader;
use super::invocation::Invocation;
use super::profiles::copilot;
use super::session_socket::server;
use super::session_socket::tool_registry::ToolRegistry;
use super::{AgentCatalog, AgentConnection, AgentEvent, AgentEventEnvelope, Environment, LaunchConfig};
use crate::api::{Access, JobId, limits};
use crate::gate::{PolicyDecision, PolicyEvaluator, Request};
use crate::os::files;

/// A session in its first turn. Every request is denied immediately.
pub struct Session {
    connection: AgentConnection,
    tool_registry: Arc<ToolRegistry>,
    /// The events that the connection has emitted.
    pub updates: mpsc::Receiver<AgentEvent>,
    /// The lines that the connection has sent to the agent.
    pub sent: tokio::sync::mpsc::UnboundedReceiver<String>,
}

struct AlwaysAskEvaluator;

impl PolicyEvaluator for AlwaysAskEvaluator {
    fn evaluate_request(&self, _agent_name: &str, _request: &mut Request) -> PolicyDecision {
        PolicyDecision::Ask
    }
}

impl Session {
    pub fn new(agent_name: &str, workspace: &Path) -> Self {
        let (event_sender, updates) = mpsc::channel();
        let event_sink = move |AgentEventEnvelope { connection, event, .. }| {
            if let AgentEvent::PermissionRequested { pending_id, .. } = event {
                connection.deny_request(pending_id, None);
            }
            // The receiver is closed once the session is dropped.
            _ = event_sender.send(event);
        };
        let environment = Environment::default();
        let catalog = AgentCatalog::new(&BTreeMap::new(), &BTreeMap::new(), &environment, workspace);
        let launch = LaunchConfig {
            agent: catalog.find_agent(agent_name).expect("the agent is built in"),
            workspace: workspace.into(),
            session_directory: workspace.into(),
            support_directory: workspace.into(),
            access: Access::Write,
            denies_commands: false,
            tools: Vec::new(),
            effort: None,
            sandbox: None,
            home_directory: None,
            helper_executable: PathBuf::new(),
            resumed_conversation_id: None,
            handshake_timeout: limits::NO_TIMEOUT,
            policy_evaluator: Arc::new(AlwaysAskEvaluator),
        };
        let invocation = Invocation::new(PathBuf::new(), Vec::new(), environment);
        let (connection, mut sent) = AgentConnection::new(&launch, &invocation, Arc::new(event_sink));
        // Sessions share `workspace`, and must not continue each other's cost.
        files::remove_path(connection.get_session_cost_file()).expect("the workspace is writable");
        connection.set_conversation_id("s");
        let settings = json!({"currentModeId": launch.agent.profile.get_approval_mode()});
        connection.apply_settings(&settings).expect("the handshake accepts any mode");
        connection.send_prompt(&JobId::from("j".to_owned()), None, "");
        sent.try_recv().expect("the prompt was sent");
        Self { connection, tool_registry: Arc::new(launch.build_tool_registry()), updates, sent }
    }

    pub fn read_agent_output(&self, output: impl Read) {
        reader::read_agent_output(output, &self.connection);
    }

    pub fn build_request(&self, fields: &Value) -> (Request, Option<String>) {
        self.connection.get_path_resolver().build_request(fields)
    }

    pub fn serve_socket(&self, listener: tokio::net::UnixListener) -> impl Future<Output = ()> + use<> {
        server::serve_socket(listener, self.connection.clone(), self.tool_registry.clone())
    }
}

pub fn convert_hook_payload(payload: Value) -> Value {
    copilot::hook::convert_to_tool_call(payload)
}
