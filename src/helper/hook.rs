//! The program that Copilot runs before every tool call, reads included, and before it ends a turn.
//! The opencode plugin runs it for reads.
//!
//! Copilot continues when a hook times out, and skips its own permission request when a hook prints
//! `allow`. This program therefore prints a denial, additional context or nothing. It exits with an
//! error, which denies the call, before Copilot's timeout expires.

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::agent::profiles::copilot::hook::{AGENT_STOP_EVENT, RESPONSE_TIMEOUT, convert_to_tool_call};
use crate::agent::{self, HookResponse, SessionSocketRequest};
use crate::os::json_lines;

/// Reads the payload of `event` from stdin, and prints the response of the supervisor that serves `session_directory`.
pub(crate) fn run_hook(session_directory: &Path, event: &str) -> io::Result<()> {
    let payload: Value = serde_json::from_reader(io::stdin().lock())?;
    let conversation = payload["sessionId"].as_str().unwrap_or_default().into();
    let output = if event == AGENT_STOP_EVENT {
        let steering_text: Option<String> =
            call_supervisor(session_directory, &SessionSocketRequest::Stopping { conversation })?;
        steering_text.map(|text| json!({"decision": "block", "reason": text}))
    } else {
        let request = SessionSocketRequest::Screen { fields: convert_to_tool_call(payload), conversation };
        match call_supervisor(session_directory, &request)? {
            HookResponse::Denied(reason) => {
                Some(json!({"permissionDecision": "deny", "permissionDecisionReason": reason}))
            }
            HookResponse::Passed(context) => context.map(|text| json!({"additionalContext": text})),
        }
    };
    match output {
        Some(output) => json_lines::write_message(io::stdout(), &output),
        None => Ok(()),
    }
}

fn call_supervisor<T: DeserializeOwned>(
    session_directory: &Path,
    request: &SessionSocketRequest,
) -> io::Result<T> {
    let socket = agent::send_request(session_directory, request)?;
    socket.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
    agent::receive_response(socket)
}
