//! Tests each documented limit just below and far above its value, with memory and CPU time capped.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::floods::{CHUNK_END, CHUNK_START, build_raw_output_step, build_request_flood_step};
use crate::support::*;

const MIB: usize = 1 << 20;
/// Maximum resident memory of the server.
const MAX_PEAK_BYTES: usize = 200 * MIB;
/// An input size above `MAX_PEAK_BYTES`, so a server that buffers the complete input fails.
const OVERSIZED_INPUT_BYTES: usize = 256 * MIB;

/// The kernel terminates the program if it exceeds a resource limit. Thread stacks count as data, and the
/// fixture, which inherits the limits, builds its lines in memory.
fn build_capped_command(project: &TestProject, data_bytes: usize) -> Command {
    let program = project.build_command();
    let mut command = Command::new("prlimit");
    command.env_clear().envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(["--cpu=60", &format!("--data={data_bytes}"), BINARY]).args(program.get_args());
    command.current_dir(&project.project);
    command
}

fn run_capped_cli(project: &TestProject, arguments: &[&str]) -> CommandOutput {
    CommandOutput::from(build_capped_command(project, MAX_PEAK_BYTES).args(arguments).output().unwrap())
}

/// Runs `test`, then asserts that the server responds and that its memory stayed below `MAX_PEAK_BYTES`.
fn run_with_capped_server(test: impl FnOnce(&TestProject, &mut TestClient)) {
    let project = TestProject::new();
    let mut lead = TestClient::from_command(&mut build_capped_command(&project, 8 * OVERSIZED_INPUT_BYTES));
    test(&project, &mut lead);
    assert_eq!(get_result_text(&lead.start_job(build_echo_action("alive"))), "alive");
    let peak_bytes = lead.read_memory_kib("VmHWM") << 10;
    assert!(peak_bytes < MAX_PEAK_BYTES, "a peak of {} MiB", peak_bytes / MIB);
}

fn count_pending_requests(view: &Value) -> u64 {
    view["approvals"].as_array().map_or(0, Vec::len) as u64 + view["moreApprovals"].as_u64().unwrap_or(0)
}

#[test]
fn prompt_size_is_limited() {
    run_with_capped_server(|_, lead| {
        let view =
            lead.call_expecting_success("start", json!({"prompt": "x".repeat(MIB), "waitMs": LONG_WAIT_MS}));
        assert_eq!(lead.wait_for_completion(&view)["status"], "completed");
        let error =
            lead.call_expecting_error("start", json!({"prompt": "x".repeat(15 * MIB)}), "invalid_argument");
        assert!(error.contains("1 MiB"), "{error}");

        let block = vec![b'x'; MIB];
        lead.host
            .send_bytes(br#"{"jsonrpc":"2.0","id":99,"method":"tools/call","params":{"name":""#)
            .unwrap();
        for _ in 0..OVERSIZED_INPUT_BYTES / MIB {
            lead.host.send_bytes(&block).unwrap();
        }
        lead.host.send_bytes(b"\"}}\n").unwrap();
        let error = lead.host.receive_message(|message| message["error"].is_object()).unwrap();
        assert!(error.to_string().contains("16 MiB"), "{error}");
    });
}

#[test]
fn agent_line_size_is_limited() {
    run_with_capped_server(|_, lead| {
        let max_text_bytes = 16 * MIB - CHUNK_START.len() - CHUNK_END.len();
        let view = lead.start_job(build_raw_output_step(CHUNK_START, "x", max_text_bytes, CHUNK_END, 1));
        assert_eq!(lead.wait_for_completion(&view)["status"], "completed");
        assert_eq!(
            lead.call_expecting_success("read", json!({"jobId": get_job_id(&view), "part": "output"}))["totalBytes"],
            max_text_bytes
        );
        let view = lead.start_job(build_raw_output_step("", "x", MIB, "", OVERSIZED_INPUT_BYTES / MIB));
        assert_failed(&lead.wait_for_completion(&view), "protocol_error", "16 MiB");
    });
}

#[test]
fn pending_request_count_is_limited() {
    run_with_capped_server(|project, lead| {
        let view = lead.start_job(json!([build_request_flood_step(1, 256), {"action": "hang"}]));
        lead.wait_for_status(&view, |view| count_pending_requests(view) == 256);
        assert!(project.read_permission_responses().is_empty());
        let view = lead.start_job(json!([build_request_flood_step(1, 1_000_000), {"action": "hang"}]));
        assert_failed(&lead.wait_for_completion(&view), "protocol_error", "256 pending requests");
    });
}

#[test]
fn pending_request_bytes_are_limited() {
    run_with_capped_server(|project, lead| {
        let view = lead.start_job(json!([build_request_flood_step(2 * MIB, 15), {"action": "hang"}]));
        lead.wait_for_status(&view, |view| count_pending_requests(view) == 15);
        assert!(project.read_permission_responses().is_empty());
        lead.call_expecting_success("cancel", json!({"jobId": get_job_id(&view)}));

        let count = 48;
        let view = lead.start_job(json!([build_request_flood_step(2 * MIB, count), {"action": "hang"}]));
        let count_denials =
            || project.read_permission_responses().iter().filter(|answer| *answer == "no").count();
        for expected_count in 1..=count - 15 {
            wait_until("the excess requests to be denied", || count_denials() >= expected_count);
        }
        assert_eq!(count_pending_requests(&lead.get_status(&view)), 15);
        assert!(lead.read_events(&view).iter().any(|event| event["reason"].to_string().contains("32 MiB")));
    });
}

#[test]
fn stored_output_size_is_limited() {
    run_with_capped_server(|project, lead| {
        let mut read_middle_page = |mebibytes| {
            let view = lead.start_job(build_raw_output_step(CHUNK_START, "x", MIB, CHUNK_END, mebibytes));
            lead.wait_for_completion(&view);
            lead.call_expecting_success(
                "read",
                json!({"jobId": get_job_id(&view), "part": "output", "offset": 33 * MIB}),
            )
        };
        assert!(read_middle_page(63)["omittedBytes"].is_null());
        assert!(read_middle_page(OVERSIZED_INPUT_BYTES / MIB)["omittedBytes"].as_u64().unwrap() > 190 << 20);
        let stored_bytes = fs::metadata(project.state.join("store.sqlite")).unwrap().len() as usize;
        assert!(stored_bytes < 150 * MIB, "{} MiB for two jobs", stored_bytes / MIB);
    });
}

#[test]
fn config_and_plan_file_sizes_are_limited() {
    let project = TestProject::new();
    project.write_file("plan.yaml", "version: 1\nphases:\n  - {id: a, description: work}\n");
    for file in [project.project.join("plan.yaml"), project.get_config_path()] {
        let text = fs::read_to_string(&file).unwrap();
        fs::write(&file, format!("{text}#{}", "x".repeat(4 * MIB - text.len() - 1))).unwrap();
        let output = run_capped_cli(&project, &["exec", "plan.yaml", "--dry-run"]);
        assert_eq!(output.status, 0, "{}", output.stderr);
        fs::File::options()
            .write(true)
            .open(&file)
            .unwrap()
            .set_len(16 * OVERSIZED_INPUT_BYTES as u64)
            .unwrap();
        let output = run_capped_cli(&project, &["exec", "plan.yaml", "--dry-run"]);
        assert!(output.status != 0 && output.stderr.contains("4 MiB"), "{}", output.stderr);
        fs::write(&file, text).unwrap();
    }
}

#[test]
fn plan_phase_count_is_limited() {
    let project = TestProject::new();
    let run_dry_run = |count| {
        let phases: String =
            (0..count).map(|index| format!("  - {{id: p{index}, description: work}}\n")).collect();
        project.write_file("plan.yaml", format!("version: 1\nphases:\n{phases}"));
        run_capped_cli(&project, &["exec", "plan.yaml", "--dry-run"])
    };
    assert_eq!(run_dry_run(1000).status, 0);
    let output = run_dry_run(100_000);
    assert!(output.status != 0 && output.stderr.contains("1000"), "{}", output.stderr);
}

#[test]
fn command_beyond_size_or_depth_limit_is_not_auto_approved() {
    let project = TestProject::with_config(
        &[format_rule("allow", "command = 'echo'"), format_rule("deny", "command = 'rm'")].concat(),
    );
    let mut lead = TestClient::from_command(&mut build_capped_command(&project, 8 * OVERSIZED_INPUT_BYTES));
    let mut get_decision = |line: String| {
        let view = lead.start_job(json!({"action": "command", "command": line, "pretend": true}));
        lead.call_expecting_success("close_session", json!({"sessionId": view["sessionId"]}));
        match view["result"]["approved"].as_u64() {
            _ if view["status"] == "waiting_approval" => "ask",
            Some(1) => "allow",
            _ => "deny",
        }
    };
    let build_long_command = |bytes: usize| format!("echo {}", "x".repeat(bytes - 5));
    assert_eq!([64 << 10, 1000 << 10].map(build_long_command).map(&mut get_decision), ["allow", "ask"]);
    let build_nested_command = |depth: usize| format!("{}rm a{}", "( ".repeat(depth), " )".repeat(depth));
    assert_eq!(get_decision(build_nested_command(31)), "deny");
    assert_ne!(get_decision(build_nested_command(200_000)), "allow");
    assert!(lead.read_memory_kib("VmHWM") << 10 < MAX_PEAK_BYTES);
}
