//! The MCP server that an agent starts for the built-in tools, or as a proxy for one of the user's servers.
//!
//! The bridge runs inside the agent's sandbox and makes no decision: it submits each call to the session
//! socket. The bridge exposes only the configured tools of an upstream server, and no other capability.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use serde_json::{Value, json};

use crate::agent::{self, BridgeConfig, SessionSocketRequest, ToolCallResponse, mcp_filter};
use crate::os::json_lines;
use crate::os::jsonrpc::{self, Framing, MessageKind};
use crate::os::lines::LineReader;

const MCP_VERSION: &str = "2025-06-18";
/// Disables the line size limit: the bridge is sandboxed, and the agent and server enforce limits.
const NO_LIMIT: usize = usize::MAX / 2;

#[derive(Default)]
struct BridgeServer {
    session_directory: PathBuf,
    server_name: String,
    built_in_tools: Vec<Value>,
    /// The queue for the stdio server's input, so that writing to that server never blocks reading from it.
    upstream: Option<mpsc::Sender<Value>>,
    framing: Mutex<Framing>,
    /// The sockets of the calls that await a decision, by request ID. Closing a socket withdraws its call.
    pending_calls: Mutex<HashMap<String, UnixStream>>,
}

/// Serves until stdin closes or the upstream server exits.
pub(crate) fn run_bridge(session_directory: &Path, server_name: String) -> io::Result<()> {
    let config = agent::receive_response(agent::send_request(
        session_directory,
        &SessionSocketRequest::Offer { server: server_name.clone() },
    )?)?;
    let bridge =
        BridgeServer { session_directory: session_directory.into(), server_name, ..BridgeServer::default() };
    match config {
        BridgeConfig::Own(mut built_in_tools) => {
            for tool in &mut built_in_tools {
                mcp_filter::mark_as_gated(tool);
            }
            Arc::new(BridgeServer { built_in_tools, ..bridge }).relay_agent_messages()
        }
        BridgeConfig::Upstream { command, environment, folder: working_directory, tools } => {
            let mut child = Command::new(&command[0])
                .args(&command[1..])
                .env_clear()
                .envs(environment)
                .envs(std::env::vars_os().filter(|(name, _)| name == "TMPDIR"))
                .current_dir(working_directory)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .map_err(|error| io::Error::other(format!("{}: {error}", command[0])))?;
            let input = child.stdin.take().expect("stdin is piped");
            let output = child.stdout.take().expect("stdout is piped");
            let (sender, queue) = mpsc::channel();
            let writer = thread::spawn(move || write_to_server(input, queue));
            let bridge = Arc::new(BridgeServer { upstream: Some(sender), ..bridge });
            let reader = bridge.clone();
            thread::spawn(move || {
                if let Err(error) = reader.relay_server_messages(output, &tools) {
                    eprintln!("Cannot relay the output of MCP server `{}`: {error}", reader.server_name);
                }
                std::process::exit(child.wait().ok().and_then(|status| status.code()).unwrap_or(1));
            });
            bridge.relay_agent_messages()?;
            bridge.forward_to_server(END_OF_INPUT)?;
            writer.join().expect("the writer does not panic")
        }
    }
}

/// Sentinel that terminates `write_to_server` after the queued messages are written.
const END_OF_INPUT: Value = Value::Null;

fn write_to_server(mut input: ChildStdin, queue: mpsc::Receiver<Value>) -> io::Result<()> {
    for message in queue.iter().take_while(|message| *message != END_OF_INPUT) {
        json_lines::write_message(&mut input, &message)?;
    }
    Ok(())
}

impl BridgeServer {
    fn relay_agent_messages(self: &Arc<Self>) -> io::Result<()> {
        let mut lines = LineReader::new(io::stdin().lock(), NO_LIMIT, NO_LIMIT);
        while lines.try_advance_line()? {
            let decoded = match lines.take_json() {
                Ok(line) => self.lock_framing().decode_line(line),
                Err(error) => {
                    let message = format!("The line {error}.");
                    send_to_agent(&self.lock_framing().build_rejection(
                        &Value::Null,
                        jsonrpc::PARSE_ERROR,
                        &message,
                    ))?;
                    continue;
                }
            };
            for reply in &decoded.replies {
                send_to_agent(reply)?;
            }
            for mut message in decoded.messages {
                mcp_filter::restrict_agent_message(&mut message);
                match jsonrpc::classify_message(&message) {
                    MessageKind::Request => self.handle_request(message)?,
                    MessageKind::Notification => self.handle_notification(message)?,
                    // No request is ever sent to the agent.
                    MessageKind::Response | MessageKind::Invalid => {}
                }
            }
        }
        Ok(())
    }

    fn relay_server_messages(&self, output: impl Read, tool_names: &[String]) -> io::Result<()> {
        let mut lines = LineReader::new(output, NO_LIMIT, NO_LIMIT);
        while lines.try_advance_line()? {
            // Some servers print a banner or log lines to stdout.
            let Ok(line) = lines.take_json() else { continue };
            for message in jsonrpc::split_batch(line) {
                let method = message["method"].as_str().unwrap_or_default();
                match jsonrpc::classify_message(&message) {
                    MessageKind::Request => {
                        self.forward_to_server(mcp_filter::answer_server_request(&message))?
                    }
                    MessageKind::Notification if mcp_filter::SERVER_NOTIFICATIONS.contains(&method) => {
                        send_to_agent(&message)?;
                    }
                    MessageKind::Response => {
                        if let Some(version) = message["result"]["protocolVersion"].as_str() {
                            self.lock_framing().set_version(version);
                        }
                        self.send_response(mcp_filter::restrict_server_response(message, tool_names))?;
                    }
                    MessageKind::Notification | MessageKind::Invalid => {}
                }
            }
        }
        Ok(())
    }

    fn handle_notification(&self, notification: Value) -> io::Result<()> {
        let method = notification["method"].as_str().unwrap_or_default();
        if method == "notifications/cancelled"
            && let Some(socket) =
                self.lock_pending_calls().remove(&notification["params"]["requestId"].to_string())
        {
            // `shutdown` fails only if the supervisor has already closed the connection.
            _ = socket.shutdown(Shutdown::Both);
        }
        if mcp_filter::AGENT_NOTIFICATIONS.contains(&method) {
            self.forward_to_server(notification)?;
        }
        Ok(())
    }

    fn handle_request(self: &Arc<Self>, request: Value) -> io::Result<()> {
        let id = &request["id"];
        let result = match request["method"].as_str().unwrap_or_default() {
            "tools/call" => return self.handle_tool_call(request),
            method if self.upstream.is_some() && mcp_filter::FORWARDED_REQUESTS.contains(&method) => {
                return self.forward_to_server(request);
            }
            "initialize" => {
                self.lock_framing().set_version(MCP_VERSION);
                json!({
                    "protocolVersion": MCP_VERSION,
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": self.server_name, "version": env!("CARGO_PKG_VERSION")},
                })
            }
            "ping" => json!({}),
            "tools/list" => json!({"tools": self.built_in_tools}),
            _ => {
                return self.send_response(jsonrpc::build_error(
                    id,
                    jsonrpc::METHOD_NOT_FOUND,
                    "Method not found",
                ));
            }
        };
        self.send_response(jsonrpc::build_result(id, result))
    }

    fn handle_tool_call(self: &Arc<Self>, message: Value) -> io::Result<()> {
        let params = &message["params"];
        let request_key = message["id"].to_string();
        let tool = params["name"].as_str().unwrap_or_default().into();
        let arguments = params["arguments"].clone();
        let connection = agent::send_request(
            &self.session_directory,
            &SessionSocketRequest::Call { server: self.server_name.clone(), tool, arguments },
        );
        if let Ok(socket) = &connection {
            self.lock_pending_calls().insert(request_key.clone(), socket.try_clone()?);
        }
        let bridge = self.clone();
        thread::spawn(move || {
            let was_sent = connection.is_ok();
            let response = connection.and_then(agent::receive_response);
            // A cancelled request gets no response.
            if was_sent && bridge.lock_pending_calls().remove(&request_key).is_none() {
                return Ok(());
            }
            let mut result = match response {
                Ok(ToolCallResponse::Allowed) => return bridge.forward_to_server(message),
                Ok(ToolCallResponse::Forwarded(result)) => result,
                Ok(ToolCallResponse::Done(text)) => build_text_result(&text, false),
                Ok(ToolCallResponse::Failed(text)) => build_text_result(&text, true),
                Err(_) => build_text_result(
                    "The call was not made: the request exceeds the size limit, or the job has stopped.",
                    true,
                ),
            };
            if message["params"]["_meta"][mcp_filter::PROTOCOL_VERSION_KEY].is_string() {
                result["resultType"] = "complete".into();
            }
            bridge.send_response(jsonrpc::build_result(&message["id"], result))
        });
        Ok(())
    }

    /// Forwards the parsed `message` and not the original bytes, which the server could parse differently.
    fn forward_to_server(&self, message: Value) -> io::Result<()> {
        match &self.upstream {
            Some(queue) => queue.send(message).map_err(|_| io::ErrorKind::BrokenPipe.into()),
            None => Ok(()),
        }
    }

    fn send_response(&self, response: Value) -> io::Result<()> {
        let line = self.lock_framing().encode_response(response);
        match line {
            Some(line) => send_to_agent(&line),
            None => Ok(()),
        }
    }

    fn lock_framing(&self) -> MutexGuard<'_, Framing> {
        self.framing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_pending_calls(&self) -> MutexGuard<'_, HashMap<String, UnixStream>> {
        self.pending_calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn build_text_result(text: &str, is_error: bool) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": is_error})
}

fn send_to_agent(message: &Value) -> io::Result<()> {
    json_lines::write_message(io::stdout(), message)
}
