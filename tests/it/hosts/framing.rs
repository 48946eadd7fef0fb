//! Tests JSON-RPC batches and error response IDs under each MCP version.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{LONG_WAIT_MS, TestProject};

/// An MCP client that sends arbitrary lines, and performs no automatic handshake.
pub struct RawClient {
    server: Child,
    lines: Receiver<String>,
}

impl RawClient {
    pub fn spawn_server(command: &mut Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(server.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { server, lines }
    }

    pub fn send_line(&mut self, line: impl std::fmt::Display) {
        writeln!(self.server.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub fn receive_message(&mut self) -> Value {
        serde_json::from_str(&self.lines.recv_timeout(Duration::from_millis(LONG_WAIT_MS)).unwrap()).unwrap()
    }

    /// Sends `line`, and returns the next line from the server.
    #[track_caller]
    pub fn exchange_message(&mut self, line: impl std::fmt::Display) -> Value {
        self.send_line(line);
        self.receive_message()
    }
}

impl Drop for RawClient {
    fn drop(&mut self) {
        drop(self.server.stdin.take());
        self.server.wait().unwrap();
    }
}

pub fn build_request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn build_notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub fn build_initialize_request(version: &str, capabilities: Value) -> Value {
    let client_info = json!({"name": "test", "version": "1"});
    let params = json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": client_info});
    build_request("init", "initialize", params)
}

pub fn build_stateless_meta(capabilities: Value) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    })
}

fn connect_with_version(project: &TestProject, version: &str) -> RawClient {
    let mut client = RawClient::spawn_server(&mut project.build_command());
    if version == "2026-07-28" {
        let request =
            build_request("init", "server/discover", json!({"_meta": build_stateless_meta(json!({}))}));
        assert!(client.exchange_message(request)["result"].is_object());
    } else {
        let response = client.exchange_message(build_initialize_request(version, json!({})));
        assert_eq!(response["result"]["protocolVersion"], version);
        client.send_line(build_notification("notifications/initialized", json!({})));
    }
    client
}

/// Returns each response of a batch as `ID:ERROR_CODE`, sorted. The code is `null` for a result.
#[track_caller]
pub fn summarize_batch(responses: &Value) -> Vec<String> {
    let responses = responses.as_array().unwrap_or_else(|| panic!("not a batch: {responses}"));
    let mut summaries: Vec<_> = responses
        .iter()
        .map(|response| format!("{}:{}", response["id"], response["error"]["code"]))
        .collect();
    summaries.sort();
    summaries
}

#[test]
fn unreadable_request_id_is_null_or_omitted_by_version() {
    let project = TestProject::new();
    for (version, expected_id) in [
        ("2024-11-05", Some(&Value::Null)),
        ("2025-03-26", Some(&Value::Null)),
        ("2025-06-18", Some(&Value::Null)),
        ("2025-11-25", None),
        ("2026-07-28", None),
    ] {
        let mut client = connect_with_version(&project, version);
        for (line, code) in [
            ("{not json", -32700),
            ("7", -32600),
            ("[]", -32600),
            (r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#, -32600),
            (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, -32600),
        ] {
            let response = client.exchange_message(line);
            assert_eq!(response.get("id"), expected_id, "{version}: {line}");
            assert_eq!(response["error"]["code"], code, "{version}: {line}");
        }
    }
}

#[test]
fn message_with_invalid_method_and_no_id_is_rejected() {
    let project = TestProject::new();
    let mut client = connect_with_version(&project, "2025-11-25");
    client.send_line(r#"{"jsonrpc":"2.0","method":1}"#);
    assert_eq!(client.exchange_message(build_request(1, "ping", json!({})))["error"]["code"], -32600);
}

#[test]
fn batch_gets_one_array_of_responses_under_2025_03_26() {
    let project = TestProject::new();
    let mut client = connect_with_version(&project, "2025-03-26");
    let notification = build_notification("notifications/roots/list_changed", json!({}));
    client.send_line(json!([notification]));
    let responses = client.exchange_message(json!([
        build_request(1, "ping", json!({})),
        notification,
        build_request(2, "tools/call", json!({"name": "copilot_list", "arguments": {"what": "agents"}})),
        build_request(3, "unknown", json!({})),
        build_request(1, "ping", json!({})),
        {"jsonrpc": "1.0", "id": 4, "method": "ping"},
        build_initialize_request("2025-03-26", json!({})),
        5,
    ]));
    let expected = ["\"init\":-32600", "1:-32600", "1:null", "2:null", "3:-32601", "4:-32600", "null:-32600"];
    assert_eq!(summarize_batch(&responses), expected);

    let oversized = Value::from_iter((0..1025).map(|id| build_request(id, "ping", json!({}))));
    assert!(client.exchange_message(oversized)["error"]["message"].as_str().unwrap().contains("1024"));
    assert_eq!(client.exchange_message(build_request(6, "ping", json!({})))["id"], 6);
}

#[test]
fn batch_completes_when_its_pending_request_is_cancelled() {
    let project = TestProject::new();
    let mut client = connect_with_version(&project, "2025-03-26");
    let arguments = json!({"prompt": json!({"action": "hang"}).to_string(), "waitMs": 50_000});
    client.send_line(json!([
        build_request(1, "tools/call", json!({"name": "copilot_start", "arguments": arguments})),
        build_request(2, "ping", json!({})),
    ]));
    assert_eq!(client.exchange_message(build_request(3, "ping", json!({})))["id"], 3);
    let responses =
        client.exchange_message(build_notification("notifications/cancelled", json!({"requestId": 1})));
    assert_eq!(summarize_batch(&responses), ["2:null"]);
}

#[test]
fn batch_is_rejected_under_other_versions() {
    let project = TestProject::new();
    for version in ["2024-11-05", "2025-06-18", "2025-11-25", "2026-07-28"] {
        let response = connect_with_version(&project, version).exchange_message(json!([build_request(
            1,
            "ping",
            json!({})
        )]));
        assert_eq!(response["error"]["code"], -32600, "{version}");
        assert!(response["error"]["message"].as_str().unwrap().contains("2025-03-26"), "{response}");
    }
}
