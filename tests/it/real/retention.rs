//! Tests that `retention.megabytes` covers the directories of real Copilot sessions.

use std::process::Command;

use serde_json::json;

use super::harness::steps::{build_create_call, build_sequential_script};
use super::harness::{LeadActions, RealAgentHarness, assert_completed, run_expecting_success};

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn size_limit_covers_applied_copies_and_copilot_session_directories() {
    let rig = RealAgentHarness::new();
    rig.write_config("[retention]\nmegabytes = 5");
    rig.write_file("large.txt", "x".repeat(1 << 20));
    for index in 0..6 {
        let mut lead = rig.connect_client();
        let prompt = build_sequential_script([build_create_call(format!("{index}.txt"), "new\n")]);
        let job = lead.call_and_wait("copilot_start", json!({"prompt": prompt, "access": "staged"}));
        assert_completed(&job);
        let changes = json!({"jobId": job["jobId"], "changeSetHash": job["result"]["changeSetHash"]});
        lead.call_tool_for_json("copilot_apply", changes);
    }
    let output = run_expecting_success(
        Command::new("du").arg("-sk").arg(rig.get_work_directory()).arg(rig.state.join("stages")),
    );
    let used_kib: u64 =
        output.lines().map(|line| line.split('\t').next().unwrap().parse::<u64>().unwrap()).sum();
    assert!(used_kib <= 5 << 10, "{output}");
}
