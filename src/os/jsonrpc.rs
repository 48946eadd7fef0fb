//! Server-side JSON-RPC framing for MCP: batches and error IDs, which depend on the protocol version.

use serde_json::{Value, json};

pub(crate) const PARSE_ERROR: i32 = -32700;
pub(crate) const INVALID_REQUEST: i32 = -32600;
pub(crate) const METHOD_NOT_FOUND: i32 = -32601;
pub(crate) const INTERNAL_ERROR: i32 = -32603;

/// The only MCP version that supports batches.
const BATCH_VERSION: &str = "2025-03-26";
/// These versions follow JSON-RPC 2.0, where an unreadable request ID is `null`. Later versions omit the ID.
const NULL_ID_VERSIONS: [&str; 3] = ["2024-11-05", BATCH_VERSION, "2025-06-18"];
/// Maximum number of messages in all incomplete batches, whose responses are buffered.
const MAX_BATCHED_MESSAGE_COUNT: usize = 1024;

#[derive(Default)]
#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
pub struct Framing {
    /// The negotiated MCP version. It is empty before `initialize`, and for a client without a handshake.
    version: String,
    batches: Vec<Batch>,
}

#[derive(Default)]
struct Batch {
    pending_ids: Vec<Value>,
    responses: Vec<Value>,
}

/// The result of decoding one line.
#[derive(Default)]
pub(crate) struct DecodedLine {
    /// Requests, notifications and responses to handle.
    pub messages: Vec<Value>,
    /// Lines to write to the client.
    pub replies: Vec<Value>,
}

#[derive(PartialEq)]
pub(crate) enum MessageKind {
    Request,
    Notification,
    Response,
    Invalid,
}

pub(crate) fn classify_message(message: &Value) -> MessageKind {
    match (message.get("method"), message.get("id")) {
        (Some(Value::String(_)), None) => MessageKind::Notification,
        (Some(Value::String(_)), Some(id)) if is_valid_id(id) => MessageKind::Request,
        (None, _) if message.get("result").or(message.get("error")).is_some() => MessageKind::Response,
        _ => MessageKind::Invalid,
    }
}

/// Returns the elements of a batch, or `line` itself.
pub(crate) fn split_batch(line: Value) -> Vec<Value> {
    match line {
        Value::Array(messages) => messages,
        message => vec![message],
    }
}

pub(crate) fn build_result(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

pub(crate) fn build_error(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

fn is_valid_id(id: &Value) -> bool {
    id.is_string() || id.is_i64()
}

impl Framing {
    pub(crate) fn set_version(&mut self, version: &str) {
        self.version = version.into();
    }

    /// Builds the error response for input that cannot be handled. `id` may be any value.
    pub(crate) fn build_rejection(&self, id: &Value, code: i32, message: &str) -> Value {
        let mut response = json!({"jsonrpc": "2.0"});
        if is_valid_id(id) {
            response["id"] = id.clone();
        } else if NULL_ID_VERSIONS.contains(&self.version.as_str()) {
            response["id"] = Value::Null;
        }
        response["error"] = json!({"code": code, "message": message, "data": {"code": "invalid_argument"}});
        response
    }

    /// Decodes `line`. The caller must pass the response to each decoded request to `encode_response`.
    pub(crate) fn decode_line(&mut self, line: Value) -> DecodedLine {
        let mut decoded = DecodedLine::default();
        match line {
            Value::Array(messages) => match self.find_batch_error(messages.len()) {
                Some(error) => {
                    decoded.replies.push(self.build_rejection(&Value::Null, INVALID_REQUEST, &error));
                }
                None => decoded.messages = self.open_batch(messages),
            },
            message if classify_message(&message) == MessageKind::Invalid => {
                decoded.replies.push(self.reject_invalid_request(&message["id"]));
            }
            message => decoded.messages.push(message),
        }
        // A cancelled request gets no response, so its batch must not wait for that ID.
        for message in &decoded.messages {
            if message["method"] == "notifications/cancelled" {
                self.remove_pending_id(&message["params"]["requestId"]);
            }
        }
        decoded.replies.extend(std::iter::from_fn(|| self.take_complete_batch()));
        decoded
    }

    pub(crate) fn reject_invalid_request(&self, id: &Value) -> Value {
        self.build_rejection(id, INVALID_REQUEST, "The message is not a valid MCP request.")
    }

    pub(crate) fn has_open_batch(&self) -> bool {
        !self.batches.is_empty()
    }

    /// Returns the line to write, or `None` while `response` waits for the rest of its batch.
    pub(crate) fn encode_response(&mut self, response: Value) -> Option<Value> {
        let Some(batch) = self.remove_pending_id(&response["id"]) else { return Some(response) };
        batch.responses.push(response);
        self.take_complete_batch()
    }

    fn find_batch_error(&self, message_count: usize) -> Option<String> {
        let buffered_count: usize =
            self.batches.iter().map(|batch| batch.pending_ids.len() + batch.responses.len()).sum();
        if self.version != BATCH_VERSION {
            Some(format!("Batches are supported only in MCP {BATCH_VERSION}. Send one message per line."))
        } else if message_count == 0 {
            Some("A batch must contain at least one message.".into())
        } else if buffered_count + message_count > MAX_BATCHED_MESSAGE_COUNT {
            Some(format!(
                "Incomplete batches may contain at most {MAX_BATCHED_MESSAGE_COUNT} messages; received {}.",
                buffered_count + message_count
            ))
        } else {
            None
        }
    }

    /// Registers a batch for `messages`, and returns its valid messages.
    fn open_batch(&mut self, messages: Vec<Value>) -> Vec<Value> {
        let mut batch = Batch::default();
        let mut valid_messages = Vec::new();
        for message in messages {
            let id = &message["id"];
            let is_pending = |batch: &Batch| batch.pending_ids.contains(id);
            match classify_message(&message) {
                MessageKind::Invalid => batch.responses.push(self.reject_invalid_request(id)),
                MessageKind::Request if message["method"] == "initialize" => {
                    let error = "`initialize` must not be part of a batch.";
                    batch.responses.push(self.build_rejection(id, INVALID_REQUEST, error));
                }
                MessageKind::Request if is_pending(&batch) || self.batches.iter().any(is_pending) => {
                    let error = "The request ID is already in use.";
                    batch.responses.push(self.build_rejection(id, INVALID_REQUEST, error));
                }
                MessageKind::Request => {
                    batch.pending_ids.push(id.clone());
                    valid_messages.push(message);
                }
                MessageKind::Notification | MessageKind::Response => valid_messages.push(message),
            }
        }
        self.batches.push(batch);
        valid_messages
    }

    /// Removes `id` from its batch's `pending_ids`, and returns that batch.
    fn remove_pending_id(&mut self, id: &Value) -> Option<&mut Batch> {
        let batch = self.batches.iter_mut().find(|batch| batch.pending_ids.contains(id))?;
        batch.pending_ids.retain(|pending_id| pending_id != id);
        Some(batch)
    }

    fn take_complete_batch(&mut self) -> Option<Value> {
        // JSON-RPC forbids an empty array as a response.
        self.batches.retain(|batch| !batch.pending_ids.is_empty() || !batch.responses.is_empty());
        let index = self.batches.iter().position(|batch| batch.pending_ids.is_empty())?;
        Some(self.batches.remove(index).responses.into())
    }
}
