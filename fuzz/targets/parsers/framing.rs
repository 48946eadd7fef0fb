//! Checks the line reader, and the readers of MCP and ACP messages that use it.

use std::io::{self, Read};

use copilot_supervisor::fuzzing::{AgentEvent, LineError, LineReader, Session, read_messages};
use copilot_supervisor::internal::JobEvent;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::PROJECT;

const MAX_VALUE_COUNT: usize = 8;

/// Yields its bytes in chunks of a maximum size, as a pipe can.
struct ChunkedReader<'a>(&'a [u8], usize);

impl Read for ChunkedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = buffer.len().min(self.1);
        self.0.read(&mut buffer[..size])
    }
}

fn split_lines(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split_inclusive(|byte| *byte == b'\n')
}

fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(members) => members.values().map(count_values).sum(),
        _ => 0,
    }
}

/// The reader matches a plain split at line feeds, for any line limit and any chunk size.
pub fn check_lines(input: &[u8]) {
    for (max_bytes, chunk_bytes) in
        [(1024, usize::MAX), (1024, 1), (input.len() % 40 + 1, input.len() % 7 + 1)]
    {
        let mut reader = LineReader::new(ChunkedReader(input, chunk_bytes), max_bytes, MAX_VALUE_COUNT);
        for line in split_lines(input) {
            let is_long = line.strip_suffix(b"\n").unwrap_or(line).len() > max_bytes;
            if line.trim_ascii().is_empty() && !is_long {
                continue;
            }
            assert!(reader.advance_line(), "a line was lost");
            assert!(
                line.starts_with(reader.get_line_bytes()) && (is_long || reader.get_line_bytes() == line)
            );
            let read = reader.take_json();
            let expected_value = serde_json::from_slice::<Value>(line);
            assert_eq!(matches!(read, Err(LineError::TooLong(_))), is_long);
            match read {
                Ok(value) => {
                    assert!(count_values(&value) <= MAX_VALUE_COUNT, "a line exceeded MAX_VALUE_COUNT");
                    assert!(
                        expected_value.ok().is_none_or(|expected_value| expected_value == value),
                        "a value was changed"
                    );
                }
                Err(error) => {
                    assert!(
                        expected_value.is_err() || !matches!(error, LineError::Malformed(_)),
                        "JSON was refused"
                    );
                    let length = reader.discard_line(|line| io::copy(line, &mut io::sink()).unwrap());
                    assert_eq!(length, line.len() as u64);
                }
            }
        }
        assert!(!reader.advance_line(), "the reader returned an extra line");
    }
}

/// Returns the forwarded messages and the error responses.
fn read_host_input(input: impl Read, capacity: usize) -> [Vec<Value>; 2] {
    let (message_sender, mut messages) = mpsc::channel(capacity);
    let (error_sender, mut errors) = mpsc::channel(capacity);
    read_messages(input, &Default::default(), &message_sender, &error_sender);
    let parse_line = |line: String| serde_json::from_str(&line).unwrap();
    [
        std::iter::from_fn(|| messages.try_recv().ok()).map(|message| json!(message)).collect(),
        std::iter::from_fn(|| errors.try_recv().ok()).map(parse_line).collect(),
    ]
}

/// No line affects another, and a request is either forwarded with its ID or rejected.
pub fn check_host_messages(input: &[u8]) {
    // An older protocol version changes the framing of later lines, so only panics are detected there.
    let text = String::from_utf8_lossy(input);
    if ["2024-11-05", "2025-03-26", "2025-06-18"].iter().any(|version| text.contains(version)) {
        read_host_input(input, input.len() + 1);
        return;
    }
    let mut expected = [Vec::new(), Vec::new()];
    for line in split_lines(input) {
        let [messages, errors] = read_host_input(line, 2);
        assert!(messages.len() + errors.len() <= 1);
        let sent: Value = serde_json::from_slice(line).unwrap_or_default();
        match (sent.get("method"), sent.get("id")) {
            (Some(Value::String(_)), None) => assert!(errors.is_empty(), "a notification was answered"),
            (Some(_), Some(id)) => {
                let is_forwarded =
                    |message: &Value| message.get("id") == Some(id) && message["method"] == sent["method"];
                assert!(messages.iter().any(is_forwarded) || errors.len() == 1, "no answer: {messages:?}");
                assert!(errors.iter().all(|error| error["id"] == *id || !(id.is_string() || id.is_i64())));
            }
            _ => {}
        }
        expected[0].extend(messages);
        expected[1].extend(errors);
    }
    assert_eq!(read_host_input(ChunkedReader(input, input.len() % 7 + 1), input.len() + 1), expected);
}

#[derive(Debug, Default, PartialEq)]
struct AgentTranscript {
    text: String,
    /// Each event is paired with the length of the text that preceded it.
    updates: Vec<(usize, String)>,
    replies: Vec<Value>,
    is_lost: bool,
}

fn read_agent_output(agent: &str, output: impl Read) -> AgentTranscript {
    let mut session = Session::new(agent, &PROJECT);
    let mut transcript = AgentTranscript::default();
    session.read_agent_output(output);
    for update in session.updates.try_iter() {
        transcript.is_lost |= matches!(update, AgentEvent::ConnectionLost(_));
        let description = match update {
            AgentEvent::Text(text) => {
                transcript.text += &text;
                continue;
            }
            // The batching of reasoning depends on timing, and a question's ID is random.
            AgentEvent::JobEventOccurred(entry) if matches!(*entry, JobEvent::Reasoning { .. }) => continue,
            AgentEvent::QuestionAsked(..) | AgentEvent::QuestionWithdrawn(_) => continue,
            AgentEvent::PermissionRequested { request, decision, .. } => format!("{request:?} {decision:?}"),
            other => format!("{other:?}"),
        };
        transcript.updates.push((transcript.text.len(), description));
    }
    while let Ok(line) = session.sent.try_recv() {
        transcript.replies.push(serde_json::from_str(&line).unwrap());
    }
    transcript
}

/// Chunk sizes have no effect, and each permission request gets one response, which never allows it.
pub fn check_agent_messages(input: &[u8]) {
    // The input length selects the profile, so that most mutations try a different one.
    let agent = ["copilot", "claude", "codex", "gemini", "opencode"][input.len() % 5];
    let transcript = read_agent_output(agent, input);
    assert_eq!(transcript, read_agent_output(agent, ChunkedReader(input, 61)), "{agent}");
    let messages: Vec<Value> =
        split_lines(input).filter_map(|line| serde_json::from_slice(line).ok()).collect();
    for permission_request in
        messages.iter().filter(|message| message["method"] == "session/request_permission")
    {
        let Some(id) = permission_request.get("id").filter(|_| !transcript.is_lost) else { continue };
        let replies: Vec<_> = transcript.replies.iter().filter(|reply| reply["id"] == *id).collect();
        assert!(!replies.is_empty(), "{agent}: request {id} got no answer");
        // The ID can be ambiguous if it is repeated, or if only the product can parse some line.
        let are_all_lines_json = messages.len() == split_lines(input).count();
        if !are_all_lines_json || messages.iter().filter(|message| message.get("id") == Some(id)).count() > 1
        {
            continue;
        }
        assert_eq!(replies.len(), 1);
        let chosen = replies[0]["result"]["outcome"].get("optionId");
        for option in permission_request["params"]["options"].as_array().into_iter().flatten() {
            assert!(chosen != Some(&option["optionId"]) || option["kind"] == "reject_once", "{agent}");
        }
    }
}
