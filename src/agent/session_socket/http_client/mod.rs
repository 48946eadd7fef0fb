//! An MCP client for one HTTP server and one agent process: version negotiation, tool listing and calls.

mod mirrored_headers;
mod transport;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::mirrored_headers::MirroredArgument;
use self::transport::{HttpError, HttpTransport};
use crate::agent::mcp_filter;
use crate::agent::mcp_server::Endpoint;
use crate::api::limits;
use crate::text;

/// The MCP protocol versions that use the `initialize` handshake, newest first.
const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const STATELESS_VERSION: &str = "2026-07-28";
const MAX_PAGE_COUNT: usize = 100;
/// Maximum number of requests for one call that the server continues with `requestState`.
const MAX_ROUND_COUNT: usize = 10;
const CANCELLATION_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ERROR_BYTES: usize = limits::KIB;

pub(super) struct HttpClient {
    endpoint: Endpoint,
    /// Locked while an expired session is replaced, so that concurrent calls share the new session.
    transport: Mutex<HttpTransport>,
    last_request_id: AtomicU64,
    tools: Vec<RemoteTool>,
}

struct RemoteTool {
    definition: Value,
    mirrored_arguments: Vec<MirroredArgument>,
}

impl HttpClient {
    /// Opens a session, and loads the definitions of `tool_names`. The error contains no secret.
    pub(super) async fn connect_to_endpoint(
        endpoint: Endpoint,
        tool_names: &[String],
    ) -> Result<Self, String> {
        let (url, headers) = (endpoint.url.clone(), endpoint.headers.clone());
        let transport = tokio::task::spawn_blocking(|| HttpTransport::new(url, headers)).await;
        let transport = transport.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
        let mut client = Self {
            endpoint,
            transport: transport.into(),
            last_request_id: AtomicU64::new(0),
            tools: Vec::new(),
        };
        client.negotiate_version().await.map_err(|error| client.format_error(&error))?;
        client.tools = client.load_tools(tool_names).await.map_err(|error| client.format_error(&error))?;
        Ok(client)
    }

    pub(super) fn list_tools(&self) -> Vec<Value> {
        self.tools.iter().map(|tool| tool.definition.clone()).collect()
    }

    /// Neither the result nor the error contains a secret. Dropping the future cancels the call.
    pub(super) async fn call_tool(&self, name: &str, arguments: Value) -> Result<Value, String> {
        let Some(tool) = self.tools.iter().find(|tool| tool.definition["name"] == name) else {
            return Err(format!("the server does not offer the tool `{name}`"));
        };
        let mut headers = HeaderMap::new();
        if is_stateless(&*self.transport.lock().await) {
            headers = mirrored_headers::build_call_headers(name, &tool.mirrored_arguments, &arguments);
        }
        let mut params =
            json!({"name": name, "arguments": if arguments.is_null() { json!({}) } else { arguments }});
        for _ in 0..MAX_ROUND_COUNT {
            let result = self.call_method("tools/call", &params, &headers).await;
            let mut result = result.map_err(|error| self.format_error(&error))?;
            if mcp_filter::requires_other_feature(&result) {
                return Err(mcp_filter::UNSUPPORTED_FEATURE_MESSAGE.trim_end_matches('.').into());
            }
            if result["resultType"] == "input_required" {
                params["requestState"] = result["requestState"].take();
                continue;
            }
            // The bridge's protocol version allows only an object as structured content.
            let has_object = result["structuredContent"].is_object();
            retain_fields(&mut result, |name| {
                ["content", "isError"].contains(&name) || (name == "structuredContent" && has_object)
            });
            self.endpoint.redact_json(&mut result);
            return Ok(result);
        }
        Err(format!("the server returned no result in {MAX_ROUND_COUNT} requests"))
    }

    pub(super) async fn close_session(&self) {
        if let Err(error) = self.transport.lock().await.terminate_session().await {
            tracing::debug!("cannot terminate an MCP session: {}", self.format_error(&error));
        }
    }

    fn format_error(&self, error: &HttpError) -> String {
        let mut message = error.to_string();
        self.endpoint.redact_text(&mut message);
        text::truncate_middle(message.trim_end_matches('.'), MAX_ERROR_BYTES)
    }

    /// Tries `initialize` first, because every server that has the handshake accepts it as the first request.
    async fn negotiate_version(&self) -> Result<(), HttpError> {
        let mut transport = self.transport.lock().await;
        let rejection = match self.initialize(&transport).await {
            Ok(session) => {
                *transport = session;
                return Ok(());
            }
            Err(rejection @ HttpError::Rejected(_)) => rejection,
            Err(error) => return Err(error),
        };
        transport.protocol_version = Some(STATELESS_VERSION);
        let result =
            self.send_request(&mut transport, "server/discover", &json!({}), &HeaderMap::new()).await;
        let versions = result.as_ref().ok().and_then(|result| result["supportedVersions"].as_array());
        if versions.is_some_and(|versions| versions.contains(&STATELESS_VERSION.into())) {
            Ok(())
        } else {
            Err(rejection)
        }
    }

    /// Returns a transport for a new session.
    async fn initialize(&self, previous: &HttpTransport) -> Result<HttpTransport, HttpError> {
        let mut transport = previous.clone();
        transport.protocol_version = None;
        transport.session_id = None;
        let params = json!({"protocolVersion": HANDSHAKE_VERSIONS[0], "capabilities": {}, "clientInfo": build_client_info()});
        let result = self.send_request(&mut transport, "initialize", &params, &HeaderMap::new()).await?;
        let version = &result["protocolVersion"];
        transport.protocol_version = HANDSHAKE_VERSIONS.into_iter().find(|known| version == known);
        if transport.protocol_version.is_none() {
            return Err(HttpError::Rejected(format!(
                "the server selected MCP version {version}; expected one of {}",
                HANDSHAKE_VERSIONS.join(", ")
            )));
        }
        transport.send_message(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
        Ok(transport)
    }

    async fn load_tools(&self, tool_names: &[String]) -> Result<Vec<RemoteTool>, HttpError> {
        let is_stateless = is_stateless(&*self.transport.lock().await);
        let mut tools: Vec<RemoteTool> = Vec::new();
        let mut params = json!({});
        for _ in 0..MAX_PAGE_COUNT {
            let mut page = self.call_method("tools/list", &params, &HeaderMap::new()).await?;
            let Value::Array(mut definitions) = page["tools"].take() else {
                return Err(HttpError::Failed("the result of tools/list has no `tools` array".into()));
            };
            mcp_filter::restrict_tools(&mut definitions, tool_names);
            for mut definition in definitions {
                let is_duplicate = tools.iter().any(|tool| tool.definition["name"] == definition["name"]);
                let mirrored_arguments = if is_stateless {
                    mirrored_headers::parse_annotations(&definition["inputSchema"])
                } else {
                    Some(Vec::new())
                };
                let Some(mirrored_arguments) = mirrored_arguments else {
                    tracing::warn!("MCP tool {} is excluded: invalid x-mcp-header", definition["name"]);
                    continue;
                };
                let has_object_output = definition["outputSchema"]["type"] == "object";
                retain_fields(&mut definition, |name| name != "outputSchema" || has_object_output);
                self.endpoint.redact_json(&mut definition);
                if !is_duplicate {
                    tools.push(RemoteTool { definition, mirrored_arguments });
                }
            }
            if page["nextCursor"].as_str().is_none_or(str::is_empty) {
                return Ok(tools);
            }
            params["cursor"] = page["nextCursor"].take();
        }
        Err(HttpError::Failed(format!("the tool list exceeds the limit of {MAX_PAGE_COUNT} pages")))
    }

    /// Sends a request. If the session has expired, retries the unprocessed request in a new session.
    async fn call_method(
        &self,
        method: &'static str,
        params: &Value,
        headers: &HeaderMap,
    ) -> Result<Value, HttpError> {
        let mut transport = self.transport.lock().await.clone();
        let result = self.send_request(&mut transport, method, params, headers).await;
        if !matches!(result, Err(HttpError::SessionExpired)) {
            return result;
        }
        let mut current = self.transport.lock().await;
        if current.session_id == transport.session_id {
            *current = self.initialize(&transport).await?;
        }
        transport = current.clone();
        drop(current);
        self.send_request(&mut transport, method, params, headers).await
    }

    async fn send_request(
        &self,
        transport: &mut HttpTransport,
        method: &'static str,
        params: &Value,
        headers: &HeaderMap,
    ) -> Result<Value, HttpError> {
        let request_id = self.last_request_id.fetch_add(1, Ordering::Relaxed) + 1;
        let mut request = json!({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params});
        let mut headers = headers.clone();
        let mut guard = CancellationGuard { transport: None, request_id };
        if is_stateless(transport) {
            headers.insert("mcp-method", HeaderValue::from_static(method));
            request["params"]["_meta"] = json!({
                mcp_filter::PROTOCOL_VERSION_KEY: STATELESS_VERSION,
                mcp_filter::CLIENT_CAPABILITIES_KEY: {},
                "io.modelcontextprotocol/clientInfo": build_client_info(),
            });
        } else if method == "tools/call" {
            guard.transport = Some(transport.clone());
        }
        let result = transport.send_request(&request, headers).await;
        guard.transport = None;
        result
    }
}

/// Cancels a request when dropped. Before MCP 2026-07-28, a disconnect does not cancel the request.
struct CancellationGuard {
    /// `None` if no notification is needed.
    transport: Option<HttpTransport>,
    request_id: u64,
}

impl Drop for CancellationGuard {
    fn drop(&mut self) {
        let Some(transport) = self.transport.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let notification = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": self.request_id}});
        runtime.spawn(async move {
            let outcome =
                tokio::time::timeout(CANCELLATION_TIMEOUT, transport.send_message(&notification)).await;
            if !matches!(outcome, Ok(Ok(()))) {
                tracing::warn!(
                    "an MCP server did not accept the cancellation of request {}; the call may continue",
                    notification["params"]["requestId"]
                );
            }
        });
    }
}

fn is_stateless(transport: &HttpTransport) -> bool {
    transport.protocol_version == Some(STATELESS_VERSION)
}

fn build_client_info() -> Value {
    json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")})
}

fn retain_fields(object: &mut Value, should_retain: impl Fn(&str) -> bool) {
    if let Value::Object(fields) = object {
        fields.retain(|name, _| should_retain(name));
    }
}
