//! Exchanges JSON-RPC lines on stdin and stdout, with bounded memory and an error response for each invalid
//! line.
//!
//! Each direction has a thread, because hosts provide either sockets or pipes, and blocking I/O works with
//! both.

use std::io::{self, BufReader, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};

use rmcp::RoleServer;
use rmcp::model::{ClientRequest, JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::api::limits;
use crate::os::jsonrpc::{self, DecodedLine, Framing, MessageKind};
use crate::os::lines::{LineError, LineReader};

const MAX_QUEUED_REPLY_COUNT: usize = 64;

pub(super) struct StdioTransport {
    incoming: mpsc::Receiver<RxJsonRpcMessage<RoleServer>>,
    outgoing: mpsc::Sender<String>,
    framing: Arc<Mutex<Framing>>,
    /// This sender is dropped after the SDK has received the last message.
    input_open: Option<oneshot::Sender<()>>,
}

impl StdioTransport {
    /// Returns the transport, a receiver that completes at the end of input, and a receiver that completes
    /// after all output is written.
    pub(super) fn spawn_threads() -> (Self, oneshot::Receiver<()>, oneshot::Receiver<()>) {
        let (message_sender, incoming) = mpsc::channel(1);
        let (outgoing, mut line_receiver) = mpsc::channel::<String>(MAX_QUEUED_REPLY_COUNT);
        let (input_open, input_ended) = oneshot::channel();
        let (output_open, output_written) = oneshot::channel::<()>();
        let error_sender = outgoing.clone();
        let framing = Arc::<Mutex<Framing>>::default();
        let reader_framing = framing.clone();
        std::thread::spawn(move || {
            read_messages(io::stdin().lock(), &reader_framing, &message_sender, &error_sender)
        });
        std::thread::spawn(move || {
            let mut stdout = io::stdout().lock();
            while let Some(line) = line_receiver.blocking_recv()
                && stdout.write_all(line.as_bytes()).is_ok()
            {}
            drop(output_open);
        });
        (Self { incoming, outgoing, framing, input_open: Some(input_open) }, input_ended, output_written)
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outgoing = self.outgoing.clone();
        let line = encode_message(&message, &self.framing);
        async move {
            let Some(line) = line? else { return Ok(()) };
            outgoing.send(line + "\n").await.map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        // Input is not read while the reply queue is full, which applies backpressure to the host.
        let can_reply = self.outgoing.reserve().await.is_ok();
        let message = if can_reply { self.incoming.recv().await } else { None };
        if message.is_none() {
            self.input_open = None;
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns `None` while `message` waits for the rest of its batch.
fn encode_message(
    message: &TxJsonRpcMessage<RoleServer>,
    framing: &Mutex<Framing>,
) -> io::Result<Option<String>> {
    let is_response = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
    let line = serde_json::to_string(message)?;
    let mut framing = lock_framing(framing);
    if is_response && framing.has_open_batch() {
        return Ok(framing.encode_response(serde_json::from_str(&line)?).map(|line| line.to_string()));
    }
    Ok(Some(line))
}

#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
pub fn read_messages(
    input: impl Read,
    framing: &Mutex<Framing>,
    message_sender: &mpsc::Sender<RxJsonRpcMessage<RoleServer>>,
    error_sender: &mpsc::Sender<String>,
) {
    let mut lines = LineReader::new(input, limits::MAX_LINE_BYTES, limits::MAX_LINE_VALUE_COUNT);
    while lines.advance_line() {
        let DecodedLine { messages, mut replies } = match lines.take_json() {
            Ok(line) => lock_framing(framing).decode_line(line),
            Err(error) => {
                let id = lines.discard_line(find_request_id);
                let code = match error {
                    LineError::Malformed(_) => jsonrpc::PARSE_ERROR,
                    _ => jsonrpc::INVALID_REQUEST,
                };
                let reply = lock_framing(framing).build_rejection(&id, code, &format!("The line {error}."));
                DecodedLine { messages: Vec::new(), replies: vec![reply] }
            }
        };
        for message in messages {
            match RxJsonRpcMessage::<RoleServer>::deserialize(&message) {
                Ok(parsed) => {
                    drop(message);
                    record_version(&parsed, framing);
                    if message_sender.blocking_send(parsed).is_err() {
                        return;
                    }
                }
                Err(_) if jsonrpc::classify_message(&message) == MessageKind::Request => {
                    let mut framing = lock_framing(framing);
                    let response = framing.reject_invalid_request(&message["id"]);
                    replies.extend(framing.encode_response(response));
                }
                // JSON-RPC never answers a notification or a response.
                Err(_) => {}
            }
        }
        for reply in replies {
            if error_sender.blocking_send(format!("{reply}\n")).is_err() {
                return;
            }
        }
    }
}

/// Takes the version from the request, because the host's next line may precede the response. The SDK
/// accepts every version that `Framing` distinguishes, and answers an unknown version with a later version.
fn record_version(message: &RxJsonRpcMessage<RoleServer>, framing: &Mutex<Framing>) {
    if let JsonRpcMessage::Request(request) = message
        && let ClientRequest::InitializeRequest(initialize) = &request.request
    {
        lock_framing(framing).set_version(initialize.params.protocol_version.as_str());
    }
}

/// Returns `null` unless `line` is a request. The ID of a response belongs to the server's own sequence.
fn find_request_id(line: &mut dyn Read) -> Value {
    #[derive(Deserialize)]
    struct Request {
        id: RequestId,
        #[serde(rename = "method")]
        _method: IgnoredAny,
    }
    serde_json::from_reader(BufReader::new(line)).map_or(Value::Null, |request: Request| json!(request.id))
}

fn lock_framing(framing: &Mutex<Framing>) -> MutexGuard<'_, Framing> {
    framing.lock().expect("the mutex is not poisoned")
}
