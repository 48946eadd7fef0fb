//! Gates and executes the tool calls that arrive from a bridge.

use std::io;
use std::mem::DropGuard;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::socket_client::SocketClient;
use super::tool_registry::ToolHandler;
use crate::agent::acp::connection::{AgentConnection, AgentEvent};
use crate::agent::acp::pending_requests::HookVerdict;
use crate::agent::acp::questions::{self, AnswerCallback};
use crate::agent::acp::request_builder;
use crate::api::limits;
use crate::gate::{BuiltInRule, PolicyDecision, Request, RequestSource};
use crate::text;

#[derive(Serialize, Deserialize)]
pub(crate) enum ToolCallResponse {
    /// The bridge may forward the call to its stdio server, once.
    Allowed,
    /// Contains the result from an HTTP server, to which the supervisor forwarded the call.
    Forwarded(Value),
    /// Contains the output of a tool that the supervisor executed.
    Done(String),
    /// Contains the error message for the model.
    Failed(String),
}

pub(super) async fn handle_tool_call(
    client: &mut SocketClient,
    server_name: &str,
    tool_name: &str,
    arguments: Value,
) -> io::Result<ToolCallResponse> {
    let tool_registry = client.tool_registry.clone();
    let Some(handler) = tool_registry.find_handler(server_name, tool_name) else {
        return Ok(ToolCallResponse::Failed("There is no such tool.".into()));
    };
    let needs_approval = match handler {
        ToolHandler::Ask => return Ok(handle_ask_call(client, &arguments).await),
        ToolHandler::Supplied(tool) => tool.needs_approval(),
        ToolHandler::HttpServer(_) | ToolHandler::StdioServer => true,
    };

    let connection = client.connection.clone();
    let qualified_name = format!("{server_name}/{tool_name}");
    let evaluation = move || (evaluate_tool_call(&connection, qualified_name, &arguments), arguments);
    let ((request, mut decision), arguments) = tokio::task::spawn_blocking(evaluation).await?;
    if decision == PolicyDecision::Ask && request.ask_reason.is_none() && !needs_approval {
        decision = PolicyDecision::Allow { rule: BuiltInRule::SuppliedTool.into() };
    }
    let job_id = client.connection.get_job_id();
    match client.submit_request(request, decision).await? {
        HookVerdict::Allow => client.connection.record_bridged_call(&arguments),
        HookVerdict::Deny { reason } => {
            return Ok(ToolCallResponse::Failed(format!("Your supervisor denied this call. {reason}")));
        }
    }

    Ok(match (handler, job_id) {
        (ToolHandler::StdioServer, _) => ToolCallResponse::Allowed,
        (ToolHandler::HttpServer(http_client), _) => {
            match http_client.call_tool(tool_name, arguments).await {
                Ok(result) => ToolCallResponse::Forwarded(result),
                Err(cause) => ToolCallResponse::Failed(format!(
                    "The call to the MCP server `{server_name}` failed: {cause}."
                )),
            }
        }
        (ToolHandler::Supplied(tool), Some(job_id)) => match tool.call(job_id, arguments).await {
            Ok(output) => ToolCallResponse::Done(output),
            Err(error) => ToolCallResponse::Failed(error.to_string()),
        },
        (ToolHandler::Supplied(_), None) | (ToolHandler::Ask, _) => {
            ToolCallResponse::Failed("No task is running.".into())
        }
    })
}

/// The request shows all of `arguments`. Paths and a URL are inferred from them, so that deny rules apply.
/// Performs blocking file I/O.
fn evaluate_tool_call(
    connection: &AgentConnection,
    qualified_name: String,
    arguments: &Value,
) -> (Request, PolicyDecision) {
    let fields = json!({"name": qualified_name, "rawInput": arguments});
    let locations: Vec<_> =
        request_builder::list_paths(&fields).iter().map(|path| json!({"path": path})).collect();
    let (path_request, error) =
        connection.get_path_resolver().build_request(&json!({"locations": locations}));
    let input = text::format_bounded_json(arguments, limits::MAX_DESCRIPTION_BYTES);
    let mut request = Request {
        source: RequestSource::Tool,
        tool: Some(qualified_name),
        targets: path_request.targets,
        url: arguments["url"]
            .as_str()
            .map(|url| text::take_prefix(url, limits::MAX_DESCRIPTION_BYTES).into()),
        is_truncated: input.is_err(),
        input: Some(input.unwrap_or_else(|prefix| prefix)),
        can_allow_once: true,
        raw_json: fields.to_string(),
        ..Request::default()
    };
    let decision = connection.evaluate_request(&mut request, error);
    (request, decision)
}

/// Waits for the answer. Dropping the future withdraws the question.
async fn handle_ask_call(client: &mut SocketClient, arguments: &Value) -> ToolCallResponse {
    let question_text = arguments["question"].as_str().unwrap_or_default();
    let choices =
        arguments["choices"].as_array().into_iter().flatten().map(questions::format_choice).collect();
    let Some(question) = questions::build_question(question_text, choices) else {
        return ToolCallResponse::Failed(format!(
            "`question` is required; with `choices`, at most {} bytes.",
            limits::MAX_QUESTION_BYTES
        ));
    };
    let question_id = question.id.clone();
    let withdrawal_guard = DropGuard::new(client.connection.clone(), move |connection| {
        connection.emit_event_in_background(AgentEvent::QuestionWithdrawn(question_id));
    });
    let (sender, receiver) = oneshot::channel();
    // The receiver is closed if the client has disconnected, and the answer is then not needed.
    let callback = AnswerCallback::new(|answer| _ = sender.send(answer));
    client.connection.emit_event(AgentEvent::QuestionAsked(question, callback)).await;
    client.release_read_permit();
    let answer = receiver.await;
    DropGuard::dismiss(withdrawal_guard);
    match answer {
        Ok(Some(answer)) => ToolCallResponse::Done(answer),
        Ok(None) | Err(_) => ToolCallResponse::Failed("Nobody answered.".into()),
    }
}
