//! Evaluates the tool calls that the hook submits before they run.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::socket_client::SocketClient;
use super::tool_registry::ToolRegistry;
use crate::agent::acp::connection::{AgentConnection, AgentEvent};
use crate::agent::acp::pending_requests::HookVerdict;
use crate::agent::profile::{DirectoryInstructions, InstructionContext};
use crate::gate::{PolicyDecision, Request, RequestSource};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HookResponse {
    /// The hook blocks the call. Contains the reason that is sent to the model.
    Denied(String),
    /// The hook does not block the call. The value is additional context for the model.
    Passed(Option<String>),
}

pub(super) async fn handle_hook_request(
    client: &mut SocketClient,
    fields: Value,
    conversation_id: &str,
) -> io::Result<HookResponse> {
    let fields = Arc::new(fields);
    let evaluation = spawn_blocking({
        let connection = client.connection.clone();
        let tool_registry = client.tool_registry.clone();
        let fields = fields.clone();
        move || evaluate_hook_call(&connection, &tool_registry, &fields)
    });
    if let Some((request, decision)) = evaluation.await? {
        match client.submit_request(request, decision).await? {
            HookVerdict::Allow => {}
            HookVerdict::Deny { reason } => return Ok(HookResponse::Denied(reason)),
        }
    }
    let instructions = spawn_blocking({
        let connection = client.connection.clone();
        let conversation_id = conversation_id.to_owned();
        move || take_directory_instructions(&connection, &fields, &conversation_id)
    });
    let paragraphs =
        instructions.await?.into_iter().chain(client.connection.deliver_messages(conversation_id));
    Ok(HookResponse::Passed(paragraphs.reduce(|first, second| format!("{first}\n\n{second}"))))
}

/// Returns the request to gate at the hook: a denied call, or a call for which the
/// agent sends no ACP request, such as reads. Any other call is gated by its more detailed ACP request.
fn evaluate_hook_call(
    connection: &AgentConnection,
    tool_registry: &ToolRegistry,
    fields: &Value,
) -> Option<(Request, PolicyDecision)> {
    let (mut request, mut error) = connection.get_path_resolver().build_request(fields);
    let tool_name = request.tool.clone().unwrap_or_default();
    if tool_registry.iter_joined_names().any(|bridged_name| bridged_name == tool_name) {
        return None;
    }
    if !request.targets.is_empty() && error.is_none() {
        request.targets.retain(|target| !connection.is_scratch_path(&target.resolved_path));
        if request.targets.is_empty() {
            return None;
        }
    }
    request.source = RequestSource::Hook;
    request.can_allow_once = true;
    request.raw_json = fields.to_string();

    let agent = connection.get_agent();
    let is_gated_by_hook = agent.profile.is_gated_by_hook(&tool_name);
    // The hook also receives calls of tools that were never offered. These calls are always denied.
    if error.is_none() && is_gated_by_hook && !agent.optional_tools.contains(&tool_name) {
        error = Some(format!("The tool `{tool_name}` is not enabled."));
    }
    let decision = connection.evaluate_request(&mut request, error);
    let needs_gate =
        request.is_read_only() || is_gated_by_hook || matches!(decision, PolicyDecision::Deny { .. });
    needs_gate.then_some((request, decision))
}

/// Performs blocking file I/O.
fn take_directory_instructions(
    connection: &AgentConnection,
    fields: &Value,
    conversation_id: &str,
) -> Option<String> {
    let agent = connection.get_agent();
    let context = InstructionContext {
        workspace: &connection.get_path_resolver().workspace,
        agent_name: &agent.name,
        policy_evaluator: connection.get_policy_evaluator(),
        mark_directory_instructed: &|directory| {
            connection.mark_directory_instructed(conversation_id, directory)
        },
    };
    let DirectoryInstructions { text, notices } = agent.profile.take_directory_instructions(fields, &context);
    for notice in notices {
        connection.emit_event_in_background(AgentEvent::Notice(notice));
    }
    text
}
