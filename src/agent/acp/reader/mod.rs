//! Parses an agent's output in order, on a dedicated thread, and emits it as events.

mod actions;
mod content;
mod turns;
mod usage;

use std::borrow::Cow;
use std::io::Read;

use futures::executor::block_on;
use serde::Deserialize;
use serde_json::Value;
use usage::{CostTracker, TokenTracker};

use super::activity::{self, ReasoningBuffer};
use super::connection::{AgentConnection, AgentEvent, ConnectionPhase};
use super::output_classifier::OutputClassifier;
use super::request_builder::PathResolver;
use super::tool_calls::ToolCallTracker;
use crate::agent::profile::Profile;
use crate::api::limits::MIB;
use crate::api::{Code, Error, Result, limits};
use crate::os::lines::{LineError, LineReader};
use crate::text;

/// Maximum number of ignored lines that do not start like JSON-RPC, such as a banner.
const MAX_NON_JSON_LINE_COUNT: usize = 100;
const MAX_QUOTED_LINE_BYTES: usize = 200;
/// Maximum size of the messages that the agent has not read. One prompt can take 6 MiB.
const MAX_UNSENT_BYTES: usize = 8 * MIB;
/// Maximum size of an ID from the agent. IDs are stored and echoed.
const MAX_ID_BYTES: usize = 4096;

struct AgentOutputReader<'a> {
    connection: &'a AgentConnection,
    profile: &'a dyn Profile,
    path_resolver: &'a PathResolver,
    /// The text that has not been emitted yet. Chunks that arrive together are emitted as one event.
    pending_text: String,
    /// The `messageId` most recently received in a chunk.
    message_id: Option<String>,
    /// Whether the current message is empty or ends with a newline.
    is_at_line_start: bool,
    classifier: OutputClassifier,
    reasoning: ReasoningBuffer,
    tool_calls: ToolCallTracker<'a>,
    /// The turn to which `tool_calls` belongs.
    tool_calls_turn_id: u64,
    tokens: TokenTracker,
    cost: CostTracker<'a>,
    non_json_line_count: usize,
}

/// Blocks until `output` ends, or until the agent violates the protocol.
pub(in crate::agent) fn read_agent_output(output: impl Read, connection: &AgentConnection) {
    let mut lines = LineReader::new(output, limits::MAX_LINE_BYTES, limits::MAX_LINE_VALUE_COUNT);
    let mut reader = AgentOutputReader::new(connection);
    while lines.advance_line() {
        if let Err(error) = reader.handle_line(&mut lines) {
            return reader.emit_event(AgentEvent::ConnectionLost(connection.stop_with_error(error)));
        }
        if !lines.has_buffered_line() {
            reader.flush_text();
        }
    }
    reader.flush_text();
}

impl<'a> AgentOutputReader<'a> {
    fn new(connection: &'a AgentConnection) -> Self {
        let profile = &*connection.get_agent().profile;
        let path_resolver = connection.get_path_resolver();
        Self {
            connection,
            profile,
            path_resolver,
            pending_text: String::new(),
            message_id: None,
            is_at_line_start: true,
            classifier: OutputClassifier::default(),
            reasoning: ReasoningBuffer::default(),
            tool_calls: ToolCallTracker::new(path_resolver, profile),
            tool_calls_turn_id: 0,
            tokens: TokenTracker::new(profile.get_usage_scope()),
            cost: CostTracker::new(connection.get_session_cost_file()),
            non_json_line_count: 0,
        }
    }

    fn handle_line(&mut self, lines: &mut LineReader<impl Read>) -> Result<()> {
        if let Some(chunk) = parse_text_chunk(lines.get_line_bytes()) {
            self.handle_text_chunk(&chunk.content.text, chunk.message_id);
            return Ok(());
        }
        let can_ignore_line = !lines.get_line_bytes().trim_ascii_start().starts_with(b"{")
            && self.non_json_line_count < MAX_NON_JSON_LINE_COUNT;
        match lines.take_json() {
            Ok(message @ Value::Object(_)) => self.handle_message(message, lines.has_buffered_line()),
            Ok(_) | Err(LineError::Malformed(_)) if can_ignore_line => {
                self.non_json_line_count += 1;
                let line = lines.get_line_bytes();
                let excerpt = String::from_utf8_lossy(&line[..line.len().min(MAX_QUOTED_LINE_BYTES)]);
                self.emit_notice(&format!("Ignored a line that is not JSON-RPC: {excerpt}"));
                Ok(())
            }
            Ok(_) => Err(self.build_protocol_error("sent a line that is not a JSON-RPC message")),
            Err(error) => Err(self.build_protocol_error(&format!("sent a line that {error}"))),
        }
    }

    fn handle_message(&mut self, mut message: Value, has_buffered_line: bool) -> Result<()> {
        let mut params = message["params"].take();
        let id = &message["id"];
        if id.as_str().is_some_and(|id| id.len() > MAX_ID_BYTES) || id.is_array() || id.is_object() {
            return Err(self.build_protocol_error(&format!(
                "sent an invalid message `id`; expected a number or a string of at most {MAX_ID_BYTES} bytes"
            )));
        }
        match (message["method"].as_str(), message.get("id")) {
            (Some("session/update"), None) if params["update"].is_object() => {
                self.handle_session_update(params["update"].take())?;
            }
            (Some("session/request_permission"), Some(id)) => {
                self.handle_permission_request(id.clone(), params, has_buffered_line)?;
            }
            (Some("elicitation/create"), Some(id)) => {
                if let Some(event) = self.connection.register_elicitation(id.clone(), &params) {
                    self.emit_event(event);
                }
            }
            (Some("$/cancel_request"), None) => self.handle_cancellation(&params["requestId"]),
            (Some(method), None) => self.handle_vendor_notification(method, &params),
            (Some(_), Some(id)) => {
                self.connection.send_error_response(id, agent_client_protocol::Error::method_not_found());
            }
            (None, _) => self.handle_response(message)?,
        }
        if self.connection.get_unsent_bytes() > MAX_UNSENT_BYTES {
            return Err(self.build_protocol_error(&format!(
                "sends requests without reading the responses, of which more than {} MiB are unsent",
                MAX_UNSENT_BYTES / MIB
            )));
        }
        Ok(())
    }

    fn handle_cancellation(&mut self, request_id: &Value) {
        if let Some(pending_id) = self.connection.cancel_permission_request(request_id) {
            self.emit_event(AgentEvent::RequestWithdrawn(pending_id));
        } else if let Some(question_id) = self.connection.cancel_elicitation(request_id) {
            self.emit_event(AgentEvent::QuestionWithdrawn(question_id));
        }
    }

    fn handle_session_update(&mut self, update: Value) -> Result<()> {
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") => {
                let message_id = update["messageId"].as_str();
                let is_at_line_start = self.is_at_line_start || self.is_new_message(message_id);
                self.handle_text_chunk(
                    &content::render_block(&update["content"], is_at_line_start),
                    message_id,
                );
            }
            Some("tool_call" | "tool_call_update") => self.handle_tool_call(update)?,
            Some("agent_thought_chunk") if self.sync_turn() != ConnectionPhase::Handshake => {
                self.reasoning.append_chunk(&content::render_block(&update["content"], false));
            }
            Some("plan") if self.sync_turn() != ConnectionPhase::Handshake => {
                // An agent reports a call of its to-do tool as a plan, which also ends the current message.
                self.end_message();
                self.emit_event(AgentEvent::from_job_event(activity::build_plan_event(&update)));
            }
            Some("usage_update") => self.handle_usage_update(&update),
            Some("config_option_update" | "current_mode_update") => {
                self.connection.apply_settings(&update)?
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_text_chunk(&mut self, mut chunk: &str, message_id: Option<&str>) {
        if chunk.is_empty() {
            return;
        }
        if self.classifier.try_consume_notice(chunk, self.profile) {
            return self.emit_notice(chunk);
        }
        self.classifier.record_text(chunk);
        if self.is_new_message(message_id) {
            self.end_message();
            self.message_id = None;
        }
        if self.message_id.is_none() {
            self.message_id = message_id.map(|id| text::take_prefix(id, MAX_ID_BYTES).into());
        }
        self.is_at_line_start = chunk.ends_with('\n');
        while !chunk.is_empty() {
            let block = text::take_prefix(chunk, limits::BLOCK_BYTES);
            self.pending_text.push_str(block);
            chunk = &chunk[block.len()..];
            if self.pending_text.len() >= limits::BLOCK_BYTES {
                self.flush_text();
            }
        }
    }

    fn is_new_message(&self, message_id: Option<&str>) -> bool {
        match (message_id, &self.message_id) {
            (Some(id), Some(current_id)) => text::take_prefix(id, MAX_ID_BYTES) != current_id,
            _ => false,
        }
    }

    fn end_message(&mut self) {
        self.is_at_line_start = true;
        if self.connection.get_phase() != ConnectionPhase::Handshake {
            self.emit_event(AgentEvent::MessageEnded);
        }
    }

    /// Returns the phase, and drops the calls of previous turns: a cancelled call never gets a final status.
    fn sync_turn(&mut self) -> ConnectionPhase {
        let phase = self.connection.get_phase();
        if let ConnectionPhase::Turn(turn_id) = phase
            && turn_id != self.tool_calls_turn_id
        {
            self.tool_calls_turn_id = turn_id;
            self.tool_calls = ToolCallTracker::new(self.path_resolver, self.profile);
        }
        phase
    }

    fn emit_notice(&mut self, notice: &str) {
        self.emit_event(AgentEvent::Notice(text::truncate_middle(notice, limits::MAX_ERROR_MESSAGE_BYTES)));
    }

    /// Emits the buffered reasoning and text first, to preserve the order of the output.
    fn emit_event(&mut self, event: AgentEvent) {
        self.flush_reasoning();
        self.flush_text();
        block_on(self.connection.emit_event(event));
    }

    fn flush_reasoning(&mut self) {
        if let Some(event) = self.reasoning.take_event() {
            block_on(self.connection.emit_event(AgentEvent::from_job_event(event)));
        }
    }

    fn flush_text(&mut self) {
        if self.pending_text.is_empty() {
            return;
        }
        self.flush_reasoning();
        let text = std::mem::take(&mut self.pending_text);
        if !self.connection.capture_handshake_text(&text) {
            block_on(self.connection.emit_event(AgentEvent::Text(text)));
        }
    }

    /// `violation` is the predicate of a sentence whose subject is the agent.
    fn build_protocol_error(&self, violation: &str) -> Error {
        let label = self.connection.get_agent().format_label();
        Code::ProtocolError
            .error(format!("{label} {violation}. Check that the agent implements ACP 1 on stdout."))
    }
}

#[derive(Deserialize)]
struct TextChunk<'a> {
    #[serde(rename = "sessionUpdate")]
    kind: &'a str,
    #[serde(rename = "messageId", borrow)]
    message_id: Option<&'a str>,
    #[serde(borrow)]
    content: ChunkContent<'a>,
}

#[derive(Deserialize)]
struct ChunkContent<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
}

/// Parses a text chunk without building a JSON tree. Nearly every line of output is such a chunk.
fn parse_text_chunk(line: &[u8]) -> Option<TextChunk<'_>> {
    #[derive(Deserialize)]
    struct ChunkMessage<'a> {
        method: &'a str,
        id: Option<serde::de::IgnoredAny>,
        #[serde(borrow)]
        params: ChunkParams<'a>,
    }
    #[derive(Deserialize)]
    struct ChunkParams<'a> {
        #[serde(borrow)]
        update: TextChunk<'a>,
    }
    if line.len() > limits::BLOCK_BYTES {
        return None;
    }
    let line = str::from_utf8(line).ok()?;
    let ChunkMessage { method, id, params: ChunkParams { update } } = serde_json::from_str(line).ok()?;
    (method == "session/update" && id.is_none() && update.kind == "agent_message_chunk").then_some(update)
}
