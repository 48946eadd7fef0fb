//! A mock model for Claude Code, Codex, Gemini CLI or opencode as an agent. Returns the scripted
//! tool calls, one per response, and then ends the turn.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use copilot_supervisor::fixture::model::http::{self, HttpListener, HttpRequest, HttpResponse};
use serde_json::Value;

use super::dialects::{self, ScriptedCall};

pub struct AgentModel {
    state: Arc<Mutex<AgentModelState>>,
    listener: HttpListener,
}

#[derive(Default)]
struct AgentModelState {
    planned: VecDeque<ScriptedCall>,
    requests: Vec<HttpRequest>,
}

impl AgentModel {
    pub fn start_server() -> Self {
        let state = Arc::<Mutex<AgentModelState>>::default();
        let shared = state.clone();
        let listener = HttpListener::start_serving(move |stream| {
            http::serve_request(stream, |request| {
                let build_response =
                    dialects::find_response_builder(&request.path).filter(|_| request.method == "POST");
                let Some(build_response) = build_response else { return HttpResponse::build_not_found() };
                let mut state = shared.lock().unwrap();
                // Other requests are the agent's auxiliary requests, such as titling the conversation.
                let has_tools = !list_request_tools(&request).is_empty()
                    || request.json["input"].to_string().contains("\"additional_tools\"");
                let is_work = has_tools && request.json["text"]["format"].is_null();
                let call = if is_work { state.planned.pop_front() } else { None };
                let id = format!("call_{}", state.requests.len());
                state.requests.push(request);
                build_response(call.map(|call| ScriptedCall { id, ..call }))
            })
        });
        Self { state, listener: listener.unwrap() }
    }

    pub fn get_origin(&self) -> String {
        format!("http://{}", self.listener.get_address())
    }

    /// Replaces the scripted calls, and clears the recorded requests.
    pub fn script_calls(&self, calls: impl IntoIterator<Item = ScriptedCall>) {
        *self.state.lock().unwrap() =
            AgentModelState { planned: calls.into_iter().collect(), requests: Vec::new() };
    }

    /// Whether `text` was in the URL, headers or body of any request.
    pub fn has_received(&self, text: &str) -> bool {
        self.state.lock().unwrap().requests.iter().any(|request| format!("{request:?}").contains(text))
    }

    pub fn list_offered_tools(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.iter().flat_map(list_request_tools).collect()
    }
}

fn list_request_tools(request: &HttpRequest) -> Vec<String> {
    let listed = request.json["tools"].as_array().into_iter().flatten();
    let tools = listed.flat_map(|tool| {
        tool["functionDeclarations"].as_array().map_or(std::slice::from_ref(tool), Vec::as_slice)
    });
    tools.filter_map(|tool: &Value| tool["name"].as_str().or(tool["type"].as_str())).map(Into::into).collect()
}
