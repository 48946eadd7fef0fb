//! A Streamable HTTP MCP server on loopback, with the tools `look` and `wipe`.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use copilot_supervisor::fixture::model::http::{HttpListener, HttpRequest};
use serde_json::{Value, json};

pub const TOKEN: &str = "Zx81kq0Plm42";
pub const SESSION_ID: &str = "session-1";

pub type RequestLog = Arc<Mutex<Vec<HttpRequest>>>;

pub struct HttpServer {
    pub listener: HttpListener,
    pub requests: RequestLog,
}

impl HttpServer {
    /// `handler` returns a complete HTTP response, or `None` to use `build_default_response`.
    pub fn start_with_handler(
        handler: impl Fn(&HttpRequest) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let requests = RequestLog::default();
        let log = requests.clone();
        let listener =
            HttpListener::start_serving(move |stream: TcpStream| serve_connection(stream, &log, &handler));
        Self { listener: listener.unwrap(), requests }
    }

    pub fn get_url(&self) -> String {
        format!("http://{}/mcp", self.listener.get_address())
    }

    /// Counts the requests with the HTTP or JSON-RPC method `method`.
    pub fn count_requests(&self, method: &str) -> usize {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|request| request.method == method || request.json["method"] == method).count()
    }
}

/// Formats a server table that references the environment variable `NOTES_TOKEN`.
pub fn format_server_table(url: &str) -> String {
    format!(
        "[mcp_servers.notes]\nurl = '{url}'\ntools = ['look']\n\
         headers = {{ Authorization = 'Bearer ${{NOTES_TOKEN}}', X-Api-Key = 'literal-swordfish', X-Unset = '${{UNSET:-}}' }}\n"
    )
}

/// An empty response leaves the request unanswered until the client closes the connection.
pub fn serve_connection(
    mut stream: impl Read + Write,
    log: &RequestLog,
    handler: &impl Fn(&HttpRequest) -> Option<String>,
) -> io::Result<()> {
    let request = HttpRequest::read_request(&mut stream)?;
    let response = handler(&request).unwrap_or_else(|| build_default_response(&request));
    log.lock().unwrap().push(request);
    if response.is_empty() {
        return io::copy(&mut stream, &mut io::sink()).map(drop);
    }
    stream.write_all(response.as_bytes())?;
    stream.flush()
}

/// Each line in `headers` must end with CRLF.
pub fn format_response(status: u16, headers: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} Scripted\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
}

pub fn format_json_result(request: &HttpRequest, result: Value) -> String {
    let headers =
        format!("Content-Type: application/json; charset=utf-8\r\nMcp-Session-Id: {SESSION_ID}\r\n");
    format_response(200, &headers, &format!("{:#}", build_result(request, result)))
}

pub fn format_event_stream(body: &str) -> String {
    format_response(200, "Content-Type: text/event-stream\r\n", body)
}

pub fn build_result(request: &HttpRequest, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request.json["id"], "result": result})
}

pub fn build_text_content(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// Requires the token and the session ID. Lists one tool per page. A call's result echoes the credentials.
fn build_default_response(request: &HttpRequest) -> String {
    let authorization = request.find_header("authorization").unwrap_or_default();
    if authorization != format!("Bearer {TOKEN}") {
        let error = json!({"jsonrpc": "2.0", "error": {"code": -32001, "message": format!("invalid {authorization}")}});
        return format_response(401, "Content-Type: application/json\r\n", &error.to_string());
    }
    let build_tool =
        |name: &str| json!({"name": name, "description": "A tool", "inputSchema": {"type": "object"}});
    let has_session = request.find_header("mcp-session-id") == Some(SESSION_ID)
        && request.find_header("mcp-protocol-version") == Some("2025-06-18");
    let result = match request.json["method"].as_str().unwrap_or_default() {
        "initialize" => json!({
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"},
        }),
        _ if !has_session => return format_response(400, "", ""),
        "tools/list" if request.json["params"]["cursor"] == "2" => json!({"tools": [build_tool("look")]}),
        "tools/list" => json!({"tools": [build_tool("wipe")], "nextCursor": "2"}),
        "tools/call" => {
            let api_key = request.find_header("x-api-key").unwrap_or_default();
            let text =
                format!("found {} with {TOKEN} and {api_key}", request.json["params"]["arguments"]["query"]);
            let sampling = json!({"jsonrpc": "2.0", "id": "sample", "method": "sampling/createMessage"});
            let response = build_result(request, build_text_content(&text));
            return format_event_stream(&format!(
                ": comment\r\n\r\ndata: {sampling}\r\n\r\nevent: message\r\ndata: {response}\r\n\r\n"
            ));
        }
        _ => return format_response(202, "", ""),
    };
    format_json_result(request, result)
}
