//! Encodes a model response (a tool call or the final message) in each provider's event stream format.

use std::sync::atomic::{AtomicUsize, Ordering};

use copilot_supervisor::fixture::model::http::HttpResponse;
use serde_json::{Value, json};

pub const FINAL_MESSAGE: &str = "The work is finished.";
/// The token counts of one model call.
pub const INPUT_TOKEN_COUNT: u64 = 1000;
pub const OUTPUT_TOKEN_COUNT: u64 = 10;
static MESSAGE_COUNT: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone)]
pub struct ScriptedCall {
    pub id: String,
    /// The MCP server that the tool belongs to.
    pub server: Option<&'static str>,
    pub tool: String,
    pub arguments: Value,
}

/// Returns the response builder for the provider that serves `path`.
pub fn find_response_builder(path: &str) -> Option<fn(Option<ScriptedCall>) -> HttpResponse> {
    match path {
        "/v1/messages" => Some(build_anthropic_response),
        "/v1/responses" => Some(build_openai_response),
        _ if path.ends_with(":streamGenerateContent") => Some(build_gemini_response),
        _ => None,
    }
}

fn build_event_stream(events: impl IntoIterator<Item = Value>) -> HttpResponse {
    let frame = |event: Value| format!("event: {}\ndata: {event}", event["type"].as_str().unwrap());
    HttpResponse::from_events(events.into_iter().map(frame))
}

fn build_anthropic_response(call: Option<ScriptedCall>) -> HttpResponse {
    let (block, delta, stop_reason) = match call {
        Some(ScriptedCall { id, server, tool, arguments }) => (
            json!({"type": "tool_use", "id": id, "name": server.map_or(tool.clone(), |server| format!("mcp__{server}__{tool}")), "input": {}}),
            json!({"type": "input_json_delta", "partial_json": arguments.to_string()}),
            "tool_use",
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": FINAL_MESSAGE}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": INPUT_TOKEN_COUNT, "output_tokens": OUTPUT_TOKEN_COUNT});
    let message = json!({
        // Claude Code merges messages that share an id.
        "id": format!("msg_{}", MESSAGE_COUNT.fetch_add(1, Ordering::Relaxed)),
        "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage,
    });
    build_event_stream([
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

fn build_openai_response(call: Option<ScriptedCall>) -> HttpResponse {
    let item = match call {
        Some(ScriptedCall { id, tool, arguments: Value::String(input), .. }) => {
            json!({"type": "custom_tool_call", "call_id": id, "name": tool, "input": input})
        }
        Some(ScriptedCall { id, server, tool, arguments }) => json!({
            "type": "function_call", "call_id": id, "namespace": server.map(|server| format!("mcp__{server}")),
            "name": tool, "arguments": arguments.to_string(),
        }),
        None => json!({
            "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": FINAL_MESSAGE}],
        }),
    };
    let usage = json!({
        "input_tokens": INPUT_TOKEN_COUNT, "output_tokens": OUTPUT_TOKEN_COUNT, "total_tokens": INPUT_TOKEN_COUNT + OUTPUT_TOKEN_COUNT,
    });
    build_event_stream([
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "scripted", "usage": usage}}),
    ])
}

fn build_gemini_response(call: Option<ScriptedCall>) -> HttpResponse {
    let part =
        call.map_or(json!({"text": FINAL_MESSAGE}), |ScriptedCall { server, tool, arguments, .. }| {
            let name = server.map_or(tool.clone(), |server| format!("mcp_{server}_{tool}"));
            json!({"functionCall": {"name": name, "args": arguments}})
        });
    let event = json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": INPUT_TOKEN_COUNT, "candidatesTokenCount": OUTPUT_TOKEN_COUNT},
    });
    HttpResponse::from_events([format!("data: {event}")])
}
