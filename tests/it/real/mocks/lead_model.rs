//! A mock model for Claude Code or Codex as a host. The test selects each tool call.
//!
//! A host's request blocks until the test supplies the next tool call. The host then makes that call over
//! MCP, and its next request returns the result to the test.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};

use copilot_supervisor::fixture::model::http::{self, HttpListener, HttpResponse};
use copilot_supervisor::fixture::model::script;
use serde_json::{Value, json};

pub use super::dialects::FINAL_MESSAGE;
use super::dialects::{self, ScriptedCall};
use crate::real::harness::{LeadActions, RESPONSE_TIMEOUT};

/// The supervisor's name in a host's configuration.
pub const SERVER_NAME: &str = "copilot";
pub const SHELL_TOOL: &str = "Bash";

/// On drop, the model ends the host's turn with [`LAST_WORDS`].
pub struct LeadModel {
    pub server: &'static str,
    calls: Sender<ScriptedCall>,
    results: Receiver<String>,
    listener: HttpListener,
    call_count: usize,
}

impl LeadModel {
    pub fn start_server() -> Self {
        let (calls, next_calls) = mpsc::channel();
        let (send_result, results) = mpsc::channel();
        let next_calls = Mutex::new(next_calls);
        let listener = HttpListener::start_serving(move |stream| {
            http::serve_request(stream, |request| {
                let Some(build_response) = dialects::find_response_builder(&request.path) else {
                    return HttpResponse::build_not_found();
                };
                // Requests without tools are the host's auxiliary requests, such as title generation.
                let call = request.json["tools"].get(0).and_then(|_| {
                    if let Some(result) = find_latest_tool_result(&request.json) {
                        send_result.send(result).ok()?;
                    }
                    next_calls.lock().unwrap().recv().ok()
                });
                build_response(call)
            })
        });
        Self { server: SERVER_NAME, calls, results, listener: listener.unwrap(), call_count: 0 }
    }

    pub fn get_origin(&self) -> String {
        format!("http://{}", self.listener.get_address())
    }

    /// Runs a command with Claude Code's own shell tool, and returns the tool result.
    pub fn run_shell_command(&mut self, command: &str) -> String {
        self.request_tool_call(SHELL_TOOL, json!({"command": command}))
    }

    fn request_tool_call(&mut self, tool: &str, arguments: Value) -> String {
        self.call_count += 1;
        let id = format!("call_{}", self.call_count);
        let server = (tool != SHELL_TOOL).then_some(self.server);
        self.calls.send(ScriptedCall { id, server, tool: tool.to_owned(), arguments }).unwrap();
        self.results.recv_timeout(RESPONSE_TIMEOUT).expect("the host returns the tool's result")
    }
}

impl LeadActions for LeadModel {
    fn call_tool_for_json(&mut self, tool: &str, arguments: Value) -> Value {
        let result = self.request_tool_call(tool, arguments);
        // Hosts wrap the tool result in additional text.
        let reply = result
            .find('{')
            .and_then(|at| serde_json::Deserializer::from_str(&result[at..]).into_iter().next()?.ok());
        reply.unwrap_or_else(|| panic!("the host showed its model no JSON for {tool}: {result}"))
    }
}

fn find_latest_tool_result(request: &Value) -> Option<String> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let anthropic = items(&request["messages"]).into_iter().flat_map(|message| items(&message["content"]));
    let content =
        anthropic.chain(items(&request["input"])).rev().find_map(|item| match item["type"].as_str()? {
            "tool_result" => Some(item["content"].clone()),
            "function_call_output" => Some(item["output"].clone()),
            _ => None,
        })?;
    Some(script::extract_text(&content))
}
