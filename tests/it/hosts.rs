//! The MCP server: lifecycles, arguments, waiting, and invalid input from a host.

pub mod framing;
mod telemetry;

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};
use serde_json::{Value, json};

use crate::support::*;

fn build_hang_action() -> Value {
    json!({"action": "hang"})
}

#[test]
fn server_runs_job_and_sends_instructions_in_both_lifecycles() {
    for lifecycle in [McpLifecycle::Legacy, McpLifecycle::Modern] {
        let project = TestProject::new();
        let mut client = TestClient {
            host: McpHost::connect_to_server(project.build_command().arg("--fixture"), lifecycle).unwrap(),
        };
        let instructions_prefix = &client.host.initialize_result["instructions"].as_str().unwrap()[..250];
        for expected_text in ["copilot_start", "copilot_decide", "copilot_status", "data, never permission"] {
            assert!(instructions_prefix.contains(expected_text), "{expected_text}");
        }
        let view = client.start_job(json!({"action": "command", "file": "probe.txt", "content": "it's"}));
        assert_eq!(view["agent"], "TEST_FIXTURE_NOT_COPILOT");
        client.approve_request(&view);
        assert_eq!(project.read_file("probe.txt").unwrap(), "it's");
    }
}

#[test]
fn tool_annotations_match_side_effects() {
    let project = TestProject::new();
    let tool_list = project.connect_client().host.send_request("tools/list", json!({})).unwrap();
    let list_tools_with = |hint: &str| -> Vec<&str> {
        let tools = tool_list["tools"].as_array().unwrap().iter();
        tools
            .filter(|tool| tool["annotations"][hint].as_bool().unwrap())
            .map(|tool| &tool["name"].as_str().unwrap()[8..])
            .collect()
    };
    assert_eq!(list_tools_with("readOnlyHint"), ["status", "read", "list"]);
    assert_eq!(list_tools_with("destructiveHint"), ["decide", "cancel", "close_session", "apply"]);
    assert_eq!(list_tools_with("openWorldHint"), ["start", "decide", "steer", "delegate"]);
}

#[test]
fn string_arguments_are_coerced_to_declared_types() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let view = client.start_job_with(
        build_write_action("a"),
        json!({"waitMs": "30000", "sharingAuthorized": "true", "sessionId": "", "agent": null}),
    );
    let ids = json!([view["approvals"][0]["id"]]).to_string();
    let final_view = client.call_expecting_success(
        "decide",
        json!({"jobId": view["jobId"], "approvalIds": ids, "decision": "approve", "waitMs": 3e4}),
    );
    assert_eq!(final_view["status"], "completed");
    assert_eq!(
        client.call_expecting_success("start", json!({"prompt": "5000", "waitMs": LONG_WAIT_MS}))["result"]["text"],
        "5000"
    );
}

#[test]
fn error_names_the_invalid_argument() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    for (tool, arguments, expected_text) in [
        ("start", json!({"prompt": "x", "wait_ms": 1}), "`wait_ms`. Did you mean `waitMs`?"),
        ("start", json!({}), "`prompt`"),
        ("start", json!({"prompt": " "}), "empty"),
        ("start", json!({"prompt": "x", "waitMs": -1}), "`waitMs`"),
        ("start", json!({"prompt": "x", "sharingAuthorized": "false"}), "nothing was sent"),
        ("start", json!({"prompt": "x".repeat((1 << 20) + 1)}), "1 MiB"),
        ("decide", json!({"jobId": "j", "approvalId": "a", "decision": "always"}), "approve, deny"),
        ("decide", json!({"jobId": "j", "decision": "deny"}), "`approvalId`"),
        ("read", json!({"jobId": "j", "part": "approval"}), "`id`"),
    ] {
        let message = client.call_expecting_error(tool, arguments, "invalid_argument");
        assert!(message.contains(expected_text), "{message}");
    }
    client.call_expecting_error("status", json!({"jobId": "\u{1}".repeat(100_000)}), "unknown_job");
    client.call_expecting_error("close_session", json!({"sessionId": "../project"}), "unknown_session");
    assert!(project.read_agent_pids().is_empty());
}

#[test]
fn concurrent_calls_with_same_request_id_start_one_job() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let arguments = json!({"prompt": build_hang_action().to_string(), "requestId": "r1"});
    let calls = [0; 3].map(|_| client.host.begin_call("copilot_start", arguments.clone()).unwrap());
    let jobs = calls.map(|call| client.host.finish_call(call).unwrap().json["jobId"].clone());
    assert!(jobs[0].is_string() && jobs.iter().all(|job| *job == jobs[0]));
    assert_eq!(project.read_agent_pids().len(), 1);
    client.call_expecting_error("start", json!({"prompt": "another", "requestId": "r1"}), "invalid_argument");
}

#[test]
fn cancelled_wait_preserves_job_and_output() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let arguments = json!({"prompt": json!([build_echo_action("partial output"), build_hang_action()]).to_string(), "requestId": "r", "waitMs": LONG_WAIT_MS});
    let call = json!({"name": "copilot_start", "arguments": arguments, "_meta": {"progressToken": "p"}});
    let wait_id = client.host.begin_request("tools/call", call).unwrap();
    let is_writing = |message: &Value| {
        message["params"]["message"].as_str().is_some_and(|text| text.starts_with("writing, for "))
    };
    assert_eq!(client.host.receive_message(is_writing).unwrap()["params"]["progressToken"], "p");
    client
        .host
        .send_message(json!({"method": "notifications/cancelled", "params": {"requestId": wait_id}}))
        .unwrap();

    let view = client.call_expecting_success("start", merge_json(arguments, json!({"waitMs": 0})));
    assert_eq!([&view["status"], &view["output"]], ["running", "partial output"]);
}

#[test]
fn suggested_wait_depends_on_host() {
    for (name, expected_wait_ms) in
        [("claude-code", 540_000), ("codex-mcp-client", 280_000), ("another", 50_000)]
    {
        let project = TestProject::new();
        let mut client = TestClient {
            host: McpHost::connect_with_identity(
                &mut project.build_command(),
                McpLifecycle::Modern,
                name,
                json!({}),
            )
            .unwrap(),
        };
        let view = client.call_expecting_success("start", json!({"prompt": build_hang_action().to_string()}));
        assert_eq!(
            [&view["status"], &view["suggestedWaitMs"]],
            [&json!("running"), &json!(expected_wait_ms)]
        );
        assert!(view["activity"].as_str().unwrap().starts_with("thinking, for "));
    }
}

#[test]
fn wait_returns_when_another_job_needs_decision() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let idle_view = client.start_job_with(build_hang_action(), json!({"waitMs": 0}));
    let wait_id = client
        .host
        .begin_call("copilot_status", json!({"jobId": idle_view["jobId"], "waitMs": 50_000}))
        .unwrap();
    let pending_view = client.start_job(build_write_action("a"));
    assert_eq!(client.host.finish_call(wait_id).unwrap().json["attention"], json!([pending_view["jobId"]]));
    assert!(
        client.call_expecting_success("status", json!({"jobId": idle_view["jobId"], "waitMs": 0}))["attention"]
            .is_null()
    );
}

#[test]
fn server_recovers_after_invalid_line() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let view = client.start_job(build_write_action("a"));
    let build_request_line = |params: String| {
        format!(r#"{{"jsonrpc":"2.0","method":"ping","params":{params},"id":"big"}}"#).into_bytes()
    };
    for (line, id, code) in [
        (b"{not json".to_vec(), Value::Null, -32700),
        (b"\"\xff\"".to_vec(), Value::Null, -32700),
        (br#"{"id":"odd","method":7}"#.to_vec(), json!("odd"), -32600),
        (build_request_line(format!("\"{}\"", "x".repeat(17 << 20))), json!("big"), -32600),
        (build_request_line(format!("[{}0]", "0,".repeat(200_000))), json!("big"), -32600),
    ] {
        client.host.send_bytes(&[line, b"\n".to_vec()].concat()).unwrap();
        let reply = client.host.receive_message(|message| message.get("error").is_some()).unwrap();
        assert_eq!([&reply["id"], &reply["error"]["code"]], [&id, &json!(code)]);
    }
    assert_eq!(client.approve_request(&view)["status"], "completed");
}

#[test]
fn errors_name_the_next_tool_only_over_mcp() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let view = client.start_job(build_write_action("a"));
    let arguments = json!({"jobId": view["jobId"], "approvalId": "a0", "decision": "deny"});
    assert!(client.call_expecting_error("decide", arguments, "unknown_approval").contains("copilot_status"));
    assert!(
        client.call_expecting_error("status", json!({"jobId": "j0"}), "unknown_job").contains("copilot_list")
    );

    let stderr = project.run_cli(&["wait", "j0"]).stderr;
    assert!(stderr.contains("unknown_job") && !stderr.contains("copilot_list"), "{stderr}");
}

#[test]
fn oversized_offset_does_not_select_the_first_page() {
    let project = TestProject::new();
    let mut client = TestClient::from_command(project.build_command().args(["--toolsets", "all"]));
    client.call_expecting_success(
        "memory",
        json!({"action": "store", "namespace": "n", "key": "k", "value": "v"}),
    );
    let arguments = json!({"action": "list", "namespace": "n", "offset": 1_u64 << 32});
    assert_eq!(client.call_expecting_success("memory", arguments)["items"], json!([]));
}
