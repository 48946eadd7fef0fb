//! The bridge exposes only the tools of a stdio server. These tests replace the agent as the bridge's client.

use std::process::Command;

use serde_json::{Value, json};

use crate::hosts::framing::*;
use crate::support::{TestClient, TestProject, format_rule, parse_json_lines, wait_until};

/// This script records its input, and prints `replies.jsonl` after the first line.
const SERVER_SCRIPT: &str =
    r#"read -r line; printf '%s\n' "$line" >received.jsonl; cat replies.jsonl; cat >>received.jsonl"#;

struct BridgeHarness {
    client: RawClient,
    _lead: TestClient,
    project: TestProject,
}

impl BridgeHarness {
    fn start_with_replies(server_replies: &[Value]) -> Self {
        let command = json!(["sh", "-c", SERVER_SCRIPT]);
        let server = format!("[mcp_servers.notes]\ncommand = {command}\ntools = ['look', 'wipe']\n");
        let rules = format_rule("allow", "tool = 'notes/look'") + &format_rule("deny", "tool = 'notes/wipe'");
        let project = TestProject::with_config(&(rules + &server));
        project.write_file(
            "replies.jsonl",
            String::from_iter(server_replies.iter().map(|reply| format!("{reply}\n"))),
        );
        let mut lead = project.connect_client();
        lead.start_job_with(json!({"action": "hang"}), json!({"waitMs": 0}));
        wait_until("the prompt", || !project.read_prompts().is_empty());
        let log = project.read_agent_log();
        let servers = log.iter().find_map(|message| message["params"]["mcpServers"].as_array()).unwrap();
        let bridge = servers.iter().find(|server| server["name"] == "notes").unwrap();
        let arguments = bridge["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
        let client = RawClient::spawn_server(
            Command::new(bridge["command"].as_str().unwrap()).env_clear().args(arguments),
        );
        Self { client, _lead: lead, project }
    }

    /// Waits until the server receives a message with the ID `id`, and returns all received messages.
    fn wait_for_server_input(&self, id: &str) -> Vec<Value> {
        let read_input = || self.project.read_file("received.jsonl").unwrap_or_default();
        wait_until("the server's input", || {
            let input = read_input();
            input.contains(&format!("\"id\":\"{id}\"")) && input.ends_with('\n')
        });
        parse_json_lines(&read_input())
    }
}

fn build_result(id: &str, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

fn build_capabilities() -> Value {
    json!({"sampling": {}, "elicitation": {}, "roots": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}})
}

#[test]
fn server_is_offered_no_client_capability_in_any_version() {
    let mut harness = BridgeHarness::start_with_replies(&[]);
    let meta = build_stateless_meta(build_capabilities());
    let subscriptions = json!({"toolsListChanged": true, "resourceSubscriptions": ["file:///a"]});
    for message in [
        build_request("discover", "server/discover", json!({"_meta": meta})),
        build_initialize_request("2025-11-25", build_capabilities()),
        build_request("list", "tools/list", json!({"_meta": meta})),
        build_request(
            "listen",
            "subscriptions/listen",
            json!({"_meta": meta, "notifications": subscriptions}),
        ),
        build_notification("notifications/roots/list_changed", json!({})),
        build_result("unsolicited", json!({"roots": []})),
        build_request(
            "call",
            "tools/call",
            json!({"name": "look", "_meta": meta, "task": {}, "inputResponses": {"a": {"roots": []}}}),
        ),
    ] {
        harness.client.send_line(message);
    }
    let input = harness.wait_for_server_input("call");
    let text = json!(input).to_string();
    for feature in ["sampling", "elicitation", "roots", "task", "inputResponses", "resource"] {
        assert!(!text.contains(feature), "{feature}: {text}");
    }
    assert_eq!(
        Vec::from_iter(input.iter().map(|message| &message["id"])),
        ["discover", "init", "list", "listen", "call"]
    );
    assert_eq!(input[4]["params"]["_meta"], build_stateless_meta(json!({})));
}

#[test]
fn server_requests_and_other_features_do_not_reach_the_agent() {
    let sampling = json!({"method": "sampling/createMessage", "params": {}});
    let progress = build_notification("notifications/progress", json!({"progressToken": 1, "progress": 1}));
    let mut harness = BridgeHarness::start_with_replies(&[
        build_request("sample", "sampling/createMessage", json!({})),
        json!([
            build_request("elicit", "elicitation/create", json!({})),
            build_request("roots", "roots/list", json!({}))
        ]),
        build_request("ping", "ping", json!({})),
        build_notification("notifications/resources/list_changed", json!({})),
        build_notification("notifications/message", json!({"level": "info", "data": "text"})),
        progress.clone(),
        build_result("embedded", json!({"resultType": "input_required", "inputRequests": {"a": sampling}})),
        build_result("task", json!({"resultType": "task", "taskId": "1"})),
        json!({"jsonrpc": "2.0", "id": "url", "error": {"code": -32042, "message": "", "data": {"elicitations": []}}}),
    ]);
    assert_eq!(harness.client.exchange_message(build_request("first", "ping", json!({}))), progress);
    for id in ["embedded", "task", "url"] {
        let response = harness.client.receive_message();
        assert_eq!(response["id"], id);
        assert!(response["error"]["message"].as_str().unwrap().contains("only tools"), "{response}");
    }
    let responses = json!(harness.wait_for_server_input("ping")[1..]);
    assert_eq!(
        summarize_batch(&responses),
        ["\"elicit\":-32601", "\"ping\":null", "\"roots\":-32601", "\"sample\":-32601"]
    );
}

#[test]
fn denial_has_a_result_type_under_2026_07_28() {
    let mut harness = BridgeHarness::start_with_replies(&[]);
    let params = json!({"name": "wipe", "_meta": build_stateless_meta(json!({}))});
    let result = harness.client.exchange_message(build_request(1, "tools/call", params))["result"].take();
    assert_eq!([&result["resultType"], &result["isError"]], [&json!("complete"), &json!(true)]);
}

#[test]
fn bridge_gates_batched_calls_and_reports_parse_errors() {
    let initialize_result =
        json!({"protocolVersion": "2025-03-26", "capabilities": {"tools": {}, "prompts": {}}});
    let mut harness = BridgeHarness::start_with_replies(&[build_result("init", initialize_result)]);
    let response = harness.client.exchange_message(build_initialize_request("2025-03-26", json!({})));
    assert_eq!(response["result"]["capabilities"], json!({"tools": {}}));
    let responses = harness.client.exchange_message(json!([
        build_request(1, "tools/call", json!({"name": "wipe"})),
        build_request(2, "prompts/list", json!({})),
    ]));
    assert_eq!(summarize_batch(&responses), ["1:null", "2:-32601"]);
    assert!(responses.to_string().contains("denied"), "{responses}");
    assert_eq!(harness.client.exchange_message("{not json")["error"]["code"], -32700);
    assert_eq!(harness.wait_for_server_input("init").len(), 1);
}
