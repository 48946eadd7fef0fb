//! The client side of MCP's Streamable HTTP transport: one POST per message, answered by JSON or SSE.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use sse_stream::SseByteStream;
use url::Url;

use crate::agent::mcp_filter;
use crate::api::limits;
use crate::os::http;
use crate::os::jsonrpc::{self, MessageKind};
use crate::os::lines::LineReader;

const SESSION_ID_HEADER: &str = "mcp-session-id";
const JSON_TYPE: &str = "application/json";
const EVENT_STREAM_TYPE: &str = "text/event-stream";
const MAX_REDIRECT_COUNT: usize = 5;
const DEFAULT_RESUME_DELAY: Duration = Duration::from_secs(1);
const MIN_RESUME_DELAY: Duration = Duration::from_millis(50);
/// Environment variables that name a PEM file of certificates to trust in addition to the system's.
const CA_FILE_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];

#[derive(Debug, thiserror::Error)]
pub(super) enum HttpError {
    /// The server has not processed the message.
    #[error("the server has ended the session (HTTP 404)")]
    SessionExpired,
    /// The server returned a JSON-RPC error or HTTP 400.
    #[error("{0}")]
    Rejected(String),
    #[error("{0}")]
    Failed(String),
}

/// The transport with the state of one MCP session.
#[derive(Clone)]
pub(super) struct HttpTransport {
    client: Client,
    url: Url,
    /// `None` until the protocol version is negotiated.
    pub protocol_version: Option<&'static str>,
    /// `None` if the server is stateless.
    pub session_id: Option<HeaderValue>,
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        Self::Failed(http::format_error_chain(&error.without_url()))
    }
}

impl HttpTransport {
    /// Performs blocking file I/O. The proxy comes from the process's environment.
    pub(super) fn new(url: Url, headers: HeaderMap) -> Result<Self, HttpError> {
        http::install_crypto_provider();
        let mut builder = Client::builder()
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .referer(false)
            .redirect(Policy::custom(decide_redirect));
        for variable in CA_FILE_VARIABLES {
            if let Some(path) = std::env::var_os(variable).filter(|path| !path.is_empty()) {
                let certificates =
                    http::read_certificates(variable, path.as_ref()).map_err(HttpError::Failed)?;
                builder = builder.tls_certs_merge(certificates);
            }
        }
        Ok(Self { client: builder.build()?, url, protocol_version: None, session_id: None })
    }

    /// Returns the result of `request`, and stores the session ID if the server assigns one.
    pub(super) async fn send_request(
        &mut self,
        request: &Value,
        headers: HeaderMap,
    ) -> Result<Value, HttpError> {
        let response = self.post_message(request, headers).await?;
        if request["method"] == "initialize" {
            self.session_id = response.headers().get(SESSION_ID_HEADER).cloned();
        }
        let id = &request["id"];
        let mut message = match parse_media_type(&response).as_str() {
            JSON_TYPE => {
                let message = self.find_response(read_json(response).await?, id).await?;
                message.ok_or_else(|| {
                    HttpError::Failed(format!(
                        "the HTTP body contains no JSON-RPC response with the request ID {id}"
                    ))
                })?
            }
            EVENT_STREAM_TYPE => self.read_event_stream(response, id).await?,
            media_type => {
                return Err(HttpError::Failed(format!(
                    "the response has content type `{media_type}`; expected {JSON_TYPE} or {EVENT_STREAM_TYPE}"
                )));
            }
        };
        match message["result"].take() {
            result @ Value::Object(_) => Ok(result),
            _ => Err(HttpError::Rejected(
                format_rpc_error(&message)
                    .unwrap_or_else(|| "the response's `result` is not a JSON object".into()),
            )),
        }
    }

    /// Sends a notification or a response.
    pub(super) async fn send_message(&self, message: &Value) -> Result<(), HttpError> {
        self.post_message(message, HeaderMap::new()).await.map(drop)
    }

    pub(super) async fn terminate_session(&self) -> Result<(), HttpError> {
        if self.session_id.is_some() {
            // A server may refuse with HTTP 405, which requires no action.
            self.build_request(Method::DELETE).send().await?;
        }
        Ok(())
    }

    fn build_request(&self, method: Method) -> RequestBuilder {
        let mut request = self.client.request(method, self.url.clone());
        if let Some(version) = self.protocol_version {
            request = request.header("mcp-protocol-version", version);
        }
        if let Some(session_id) = &self.session_id {
            request = request.header(SESSION_ID_HEADER, session_id);
        }
        request
    }

    async fn post_message(&self, message: &Value, headers: HeaderMap) -> Result<Response, HttpError> {
        let request = self
            .build_request(Method::POST)
            .headers(headers)
            .header(CONTENT_TYPE, JSON_TYPE)
            .header(ACCEPT, format!("{JSON_TYPE}, {EVENT_STREAM_TYPE}"));
        let response = request.body(message.to_string()).send().await?;
        if response.status() == StatusCode::NOT_FOUND && self.session_id.is_some() {
            return Err(HttpError::SessionExpired);
        }
        check_status(response).await
    }

    /// Before MCP 2026-07-28, a server may close the stream early, and the client resumes it by event ID.
    async fn read_event_stream(&self, mut response: Response, id: &Value) -> Result<Value, HttpError> {
        let mut last_event_id = String::new();
        let mut resume_delay = DEFAULT_RESUME_DELAY;
        loop {
            let mut events = pin!(SseByteStream::new(stream_body(response)));
            let cause = loop {
                let event = match events.try_next().await {
                    Ok(Some(event)) => event,
                    Ok(None) => break "the event stream ended before the response".into(),
                    Err(sse_stream::Error::Body(error))
                        if matches!(error.downcast_ref(), Some(BodyError::TooLarge)) =>
                    {
                        return Err(HttpError::Failed(error.to_string()));
                    }
                    Err(error) => break error.to_string(),
                };
                last_event_id = event.id.unwrap_or(last_event_id);
                resume_delay = event.retry.map_or(resume_delay, Duration::from_millis);
                let data = event.data.unwrap_or_default();
                let is_message = matches!(event.event.as_deref(), None | Some("" | "message"));
                if is_message
                    && !data.trim().is_empty()
                    && let Some(message) =
                        self.find_response(parse_json(data.into_bytes()).await?, id).await?
                {
                    return Ok(message);
                }
            };
            let build_error =
                |cause| HttpError::Failed(format!("{cause}; the request may have been executed"));
            if last_event_id.is_empty() {
                return Err(build_error(cause));
            }
            tokio::time::sleep(resume_delay.max(MIN_RESUME_DELAY)).await;
            response = self
                .resume_event_stream(&last_event_id)
                .await
                .map_err(|error| build_error(format!("cannot resume the event stream: {error}")))?;
        }
    }

    async fn resume_event_stream(&self, last_event_id: &str) -> Result<Response, HttpError> {
        let request = self.build_request(Method::GET).header(ACCEPT, EVENT_STREAM_TYPE);
        let response = check_status(request.header("last-event-id", last_event_id).send().await?).await?;
        let media_type = parse_media_type(&response);
        if media_type != EVENT_STREAM_TYPE {
            return Err(HttpError::Failed(format!(
                "the response has content type `{media_type}`; expected {EVENT_STREAM_TYPE}"
            )));
        }
        Ok(response)
    }

    /// Returns the response to request `id` if `payload` contains it. Answers server-initiated requests.
    async fn find_response(&self, payload: Value, id: &Value) -> Result<Option<Value>, HttpError> {
        for message in jsonrpc::split_batch(payload) {
            match jsonrpc::classify_message(&message) {
                // An error has no ID if the server could not read the request.
                MessageKind::Response if message["id"] == *id || message["id"].is_null() => {
                    return Ok(Some(message));
                }
                MessageKind::Request => {
                    // The original request was accepted, so `SessionExpired` must not cause its retry.
                    let outcome = self.send_message(&mcp_filter::answer_server_request(&message)).await;
                    outcome.map_err(|error| HttpError::Failed(error.to_string()))?;
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Follows only same-origin 307 and 308 redirects, to protect credentials and preserve the POST method.
fn decide_redirect(attempt: Attempt) -> Action {
    let preserves_method =
        [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT].contains(&attempt.status());
    let is_same_origin = attempt.previous().first().is_some_and(|url| url.origin() == attempt.url().origin());
    if preserves_method && is_same_origin && attempt.previous().len() <= MAX_REDIRECT_COUNT {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

async fn check_status(response: Response) -> Result<Response, HttpError> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
    let target = location.and_then(|location| response.url().join(location).ok());
    let mut message = format!("the server returned HTTP {status}");
    if let Some(error) = read_json(response).await.ok().as_ref().and_then(format_rpc_error) {
        message += &format!(" ({error})");
    }
    match (status.as_u16(), target) {
        (400, _) => return Err(HttpError::Rejected(message)),
        (401 | 403, _) => message += "; check the credentials in `headers` (OAuth sign-in is not supported)",
        (404 | 405, _) => message += "; `url` must be a Streamable HTTP endpoint, not an HTTP+SSE endpoint",
        (300..400, Some(target)) => {
            message += &format!(
                " with a redirect to {}; only up to {MAX_REDIRECT_COUNT} redirects with status 307 or 308 within \
                 the origin are followed, so set `url` to the final URL",
                target.origin().ascii_serialization()
            );
        }
        _ => {}
    }
    Err(HttpError::Failed(message))
}

fn format_rpc_error(message: &Value) -> Option<String> {
    let error = &message["error"];
    Some(format!("JSON-RPC error {}: {}", error["code"].as_i64()?, error["message"].as_str()?))
}

fn parse_media_type(response: &Response) -> String {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    content_type.unwrap_or_default().split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

#[derive(Debug, thiserror::Error)]
enum BodyError {
    #[error("the response exceeds the limit of {} MiB", limits::MAX_LINE_BYTES / limits::MIB)]
    TooLarge,
    #[error(transparent)]
    Interrupted(HttpError),
}

fn stream_body(response: Response) -> impl Stream<Item = Result<io::Cursor<Vec<u8>>, BodyError>> {
    futures::stream::try_unfold((response, 0), |(mut response, previous_bytes)| async move {
        let chunk = response.chunk().await.map_err(|error| BodyError::Interrupted(error.into()))?;
        let Some(chunk) = chunk else { return Ok(None) };
        let total_bytes = previous_bytes + chunk.len();
        if total_bytes > limits::MAX_LINE_BYTES {
            return Err(BodyError::TooLarge);
        }
        Ok(Some((io::Cursor::new(chunk.into()), (response, total_bytes))))
    })
}

async fn read_json(response: Response) -> Result<Value, HttpError> {
    let body = stream_body(response).map_ok(io::Cursor::into_inner).try_concat().await;
    parse_json(body.map_err(|error| HttpError::Failed(error.to_string()))?).await
}

/// Parses `body` off the event loop, with the JSON limits that apply to agent messages.
async fn parse_json(mut body: Vec<u8>) -> Result<Value, HttpError> {
    let parse = move || {
        // In JSON, a raw line break can only be whitespace.
        for byte in body.iter_mut().filter(|byte| **byte == b'\n') {
            *byte = b' ';
        }
        let mut lines =
            LineReader::new(body.as_slice(), limits::MAX_LINE_BYTES, limits::MAX_LINE_VALUE_COUNT);
        lines.advance_line();
        lines.take_json().map_err(|error| HttpError::Failed(format!("the response {error}")))
    };
    tokio::task::spawn_blocking(parse).await.map_err(|error| HttpError::Failed(error.to_string()))?
}
