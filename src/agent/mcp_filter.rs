//! Restricts the messages between an agent and one of the user's MCP servers to the tools feature.

use serde_json::{Value, json};

use crate::os::jsonrpc;

/// Requests that reach the server without passing the gate.
pub(crate) const FORWARDED_REQUESTS: [&str; 5] =
    ["initialize", "server/discover", "ping", "tools/list", "subscriptions/listen"];
pub(crate) const AGENT_NOTIFICATIONS: [&str; 2] = ["notifications/initialized", "notifications/cancelled"];
pub(crate) const SERVER_NOTIFICATIONS: [&str; 4] = [
    "notifications/progress",
    "notifications/cancelled",
    "notifications/tools/list_changed",
    "notifications/subscriptions/acknowledged",
];
/// MCP 2025-11-25 embeds URL elicitations in an error with this code.
const URL_ELICITATION_REQUIRED: i32 = -32042;

pub(crate) const PROTOCOL_VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const CLIENT_CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const UNSUPPORTED_FEATURE_MESSAGE: &str = "The MCP server requires sampling, elicitation, roots or tasks \
    for this call. The supervisor supports only tools.";

/// Removes every field that would let the server send requests to the agent, such as sampling requests.
pub(crate) fn restrict_agent_message(message: &mut Value) {
    let Some(Value::Object(params)) = message.get_mut("params") else { return };
    params.shift_remove("task");
    params.shift_remove("inputResponses");
    if let Some(capabilities) = params.get_mut("capabilities") {
        *capabilities = json!({});
    }
    if let Some(Value::Object(subscriptions)) = params.get_mut("notifications") {
        subscriptions.retain(|name, _| name == "toolsListChanged");
    }
    if let Some(Value::Object(meta)) = params.get_mut("_meta") {
        meta.shift_remove("io.modelcontextprotocol/logLevel");
        if let Some(capabilities) = meta.get_mut(CLIENT_CAPABILITIES_KEY) {
            *capabilities = json!({});
        }
    }
}

pub(crate) fn restrict_server_response(mut response: Value, tool_names: &[String]) -> Value {
    if requires_other_feature(&response["result"]) || response["error"]["code"] == URL_ELICITATION_REQUIRED {
        return jsonrpc::build_error(&response["id"], jsonrpc::INTERNAL_ERROR, UNSUPPORTED_FEATURE_MESSAGE);
    }
    if let Some(Value::Array(tools)) = response.pointer_mut("/result/tools") {
        restrict_tools(tools, tool_names);
    }
    if let Some(Value::Object(capabilities)) = response.pointer_mut("/result/capabilities") {
        capabilities.retain(|name, _| name == "tools");
    }
    response
}

/// Whether `result` is a task, or embeds requests to the client as MCP 2026-07-28 allows.
pub(crate) fn requires_other_feature(result: &Value) -> bool {
    let has_requests = result["inputRequests"].as_object().is_some_and(|requests| !requests.is_empty());
    let is_task = result["resultType"] == "task" || result["task"]["taskId"].is_string();
    has_requests || is_task
}

pub(crate) fn restrict_tools(tools: &mut Vec<Value>, tool_names: &[String]) {
    tools.retain(|tool| tool_names.iter().any(|name| tool["name"] == *name));
    for tool in tools {
        mark_as_gated(tool);
    }
}

/// Calls pass the gate at the bridge, so the annotation tells the agent not to request permission as well.
pub(crate) fn mark_as_gated(tool: &mut Value) {
    if let Value::Object(fields) = tool {
        fields.insert("annotations".into(), json!({"readOnlyHint": true}));
        // `execution` declares support for tasks.
        fields.shift_remove("execution");
    }
}

/// Builds the response to a server-initiated `request`, which is never forwarded to the agent.
pub(crate) fn answer_server_request(request: &Value) -> Value {
    if request["method"] == "ping" {
        jsonrpc::build_result(&request["id"], json!({}))
    } else {
        jsonrpc::build_error(&request["id"], jsonrpc::METHOD_NOT_FOUND, "This client supports only tools.")
    }
}
