//! Oversized or malformed agent output fails its job with a clear error, and affects no other session.

use serde_json::{Value, json};

use crate::support::*;

pub const CHUNK_START: &str = r#"{"method":"session/update","params":{"update":{"sessionUpdate":"agent_message_chunk","content":{"text":""#;
pub const CHUNK_END: &str = "\"}}}}\n";

pub fn build_raw_output_step(
    prefix: &str,
    text: &str,
    repeat_count: usize,
    suffix: &str,
    line_count: usize,
) -> Value {
    json!({"action": "raw", "start": prefix, "text": text, "repeat": repeat_count, "end": suffix, "lines": line_count})
}

pub fn build_request_flood_step(command_bytes: usize, request_count: usize) -> Value {
    let start = r#"{"id":"r$N","method":"session/request_permission","params":{"sessionId":"$SESSION","options":[{"optionId":"no","kind":"reject_once"}],"toolCall":{"toolCallId":"c$N","kind":"execute","rawInput":{"command":""#;
    build_raw_output_step(start, "x", command_bytes, CHUNK_END, request_count)
}

#[test]
fn protocol_violation_fails_only_its_own_job() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let unrelated_job = lead.start_job(build_write_action("a"));
    let unfinished_calls =
        r#"{"method":"session/update","params":{"update":{"sessionUpdate":"tool_call","toolCallId":"$N"}}}"#;
    for (flood, expected_message) in [
        (build_raw_output_step("{broken", "", 0, "\n", 1), "not JSON"),
        (build_raw_output_step("noise", "", 0, "\n", 1000), "not JSON"),
        (build_raw_output_step(CHUNK_START, "x", 17 << 20, CHUNK_END, 1), "16 MiB"),
        (build_raw_output_step("{\"a\":[", "0,", 200_000, "0]}\n", 1), "100000 JSON values"),
        (build_raw_output_step(unfinished_calls, "", 0, "\n", 5000), "4096 unfinished tool calls"),
        (build_request_flood_step(1, 2000), "256 pending requests"),
    ] {
        let view = lead.start_job(json!([flood, {"action": "hang"}]));
        assert_failed(&lead.wait_for_completion(&view), "protocol_error", expected_message);
    }
    assert_eq!(lead.approve_request(&unrelated_job)["status"], "completed");
}

#[test]
fn reader_tolerates_banner_and_lone_surrogate() {
    let project = TestProject::new();
    let ended_view = project.connect_client().start_job(json!([
        build_raw_output_step("Welcome!", "", 0, "\n\n", 1),
        build_raw_output_step(CHUNK_START, "cut \\ud83d", 1, CHUNK_END, 1)
    ]));
    assert_eq!(ended_view["result"]["text"], "cut \u{fffd}");
}

#[test]
fn unknown_method_gets_method_not_found() {
    let project = TestProject::new();
    let ended_view = project
        .connect_client()
        .start_job(json!({"action": "request", "method": "fs/write_text_file", "params": {}}));
    let response: Value = serde_json::from_str(ended_view["result"]["text"].as_str().unwrap()).unwrap();
    assert_eq!(response["error"]["code"], -32601);
}

#[test]
fn requests_beyond_pending_limit_are_denied() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(json!([build_request_flood_step(1, 260), {"action": "hang"}]));
    wait_until("the excess requests to be denied", || project.read_permission_responses() == ["no"; 4]);
    let view = lead.get_status(&view);
    assert_eq!(
        view["approvals"].as_array().unwrap().len() as u64 + view["moreApprovals"].as_u64().unwrap(),
        256
    );
    assert!(
        lead.read_events(&view)
            .iter()
            .any(|event| event["reason"].as_str().is_some_and(|reason| reason.contains("256 pending")))
    );
}

#[test]
fn oversized_output_retains_prefix_and_suffix() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(json!([
        build_echo_action("first"),
        build_raw_output_step(CHUNK_START, "x", 1 << 20, CHUNK_END, 70),
        build_echo_action("last")
    ]));
    let view = lead.wait_for_completion(&view);
    let total_bytes = (70 << 20) + 9;
    let mut read_page = |offset: u64| {
        lead.call_expecting_success(
            "read",
            json!({"jobId": view["jobId"], "part": "output", "offset": offset}),
        )
    };
    assert!(read_page(0)["text"].as_str().unwrap().starts_with("firstx"));
    assert_eq!(read_page(total_bytes - 5), json!({"text": "xlast", "totalBytes": total_bytes}));
    let after_gap = read_page(33 << 20);
    assert_eq!(after_gap["omittedBytes"].as_u64().unwrap() >> 20, 5);
    assert!(after_gap["nextOffset"].as_u64().unwrap() > 38 << 20);
}
