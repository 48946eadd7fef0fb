//! Tests that a request describes exactly what Copilot will do, and that no other action runs.

use copilot_supervisor::fixture::host::McpHost;
use serde_json::{Value, json};

use super::harness::steps::{
    PATCHING_MODEL, build_bash_call, build_echo_script, build_edit_call, build_parallel_step,
    build_patch_call, build_script, build_sequential_script, build_view_call,
};
use super::harness::{
    LeadActions, RealAgentHarness, assert_completed, get_completed_text, get_only_approval,
};
use crate::support::wait_until;

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn pending_edit_is_stale_after_target_changes() {
    let rig = RealAgentHarness::new();
    rig.write_file("a.txt", "one\n");
    let mut lead = rig.connect_client();
    let job =
        lead.start_job(&build_sequential_script([build_edit_call(rig.project.join("a.txt"), "one", "ONE")]));
    get_only_approval(&job);
    rig.write_file("a.txt", "one\nthe user's line\n");

    let error_reply = lead.approve_request(&job);
    assert_eq!(error_reply["code"], "stale_request", "{error_reply}");
    assert_eq!(get_completed_text(&lead.get_status(&job)), "done");
    assert_eq!(rig.read_file("a.txt"), "one\nthe user's line\n");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn parallel_edits_of_one_file_preserve_approved_changes() {
    let rig = RealAgentHarness::new();
    rig.write_file("a.txt", "one\ntwo\n");
    let path = rig.project.join("a.txt");
    let mut lead = rig.connect_client();
    let mut job = lead.start_job(&build_script([build_parallel_step([
        build_edit_call(&path, "one", "ONE"),
        build_edit_call(&path, "two", "TWO"),
    ])]));
    while job["status"] == "waiting_approval" {
        let reply = lead.approve_request(&job);
        job = if reply["code"] == "stale_request" { lead.get_status(&job) } else { reply };
    }
    assert_completed(&job);
    let applied_count = ["ONE", "TWO"].iter().filter(|word| rig.read_file("a.txt").contains(**word)).count();
    assert!(
        applied_count > 0 && job["result"]["approved"] == applied_count,
        "{job}: {}",
        rig.read_file("a.txt")
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn parallel_requests_are_decided_independently() {
    let rig = RealAgentHarness::new();
    let mut lead = rig.connect_client();
    let job = lead.start_job(&build_script([build_parallel_step(
        ["touch a", "touch b", "touch c"].map(build_bash_call),
    )]));
    assert_eq!(job["approvals"].as_array().map(Vec::len), Some(3), "{job}");

    let job = approve_commands(&mut lead, &job, &["touch a", "touch c"]);
    assert_eq!(get_only_approval(&job)["command"], "touch b");
    wait_until("the approved commands to run", || rig.has_file("a") && rig.has_file("c"));
    let job = lead.deny_request(&job, "Two are enough.");
    assert_eq!((&job["result"]["approved"], &job["result"]["denied"]), (&json!(2), &json!(1)), "{job}");
    assert!(!rig.has_file("b"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn async_command_is_flagged_as_background() {
    let rig = RealAgentHarness::new();
    let mut lead = rig.connect_client();
    let mut background = build_bash_call("true");
    background["args"]["mode"] = "async".into();
    let job = lead.start_job(&build_sequential_script([build_bash_call("true"), background]));
    assert!(get_only_approval(&job)["background"].is_null(), "{job}");

    let job = lead.approve_request(&job);
    let request = get_only_approval(&job);
    assert_eq!((&request["background"], &request["risks"]), (&json!(true), &json!(["background"])), "{job}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn patch_requires_approval_per_file() {
    let mut rig = RealAgentHarness::new();
    rig.set_variable("COPILOT_MODEL", PATCHING_MODEL);
    let mut lead = rig.connect_client();
    let job = lead.start_job(&build_sequential_script([build_patch_call(
        "*** Add File: a.txt\n+a\n*** Add File: b.txt\n+b",
    )]));
    assert_eq!(get_only_approval(&job)["paths"], json!(["a.txt"]));
    let job = lead.approve_request(&job);
    assert_eq!(get_only_approval(&job)["paths"], json!(["b.txt"]));
    let job = lead.deny_request(&job, "One is enough.");
    assert_eq!(job["result"]["changedFiles"], json!(["a.txt"]), "{job}");
    assert!(rig.has_file("a.txt") && !rig.has_file("b.txt"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn move_request_includes_source_path() {
    let mut rig = RealAgentHarness::new();
    rig.set_variable("COPILOT_MODEL", PATCHING_MODEL);
    rig.write_file("old.txt", "one\n");
    let mut lead = rig.connect_client();
    let job = lead.start_job(&build_sequential_script([build_patch_call(
        "*** Update File: old.txt\n*** Move to: new.txt\n@@\n-one\n+two",
    )]));
    let request_json = get_only_approval(&job).to_string();
    assert!(request_json.contains("\"old.txt\"") && request_json.contains("\"new.txt\""), "{request_json}");
    assert_completed(&lead.approve_request(&job));
    assert!(rig.has_file("new.txt") && !rig.has_file("old.txt"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn read_requires_approval_only_outside_workspace() {
    let rig = RealAgentHarness::new();
    rig.write_file("inside.txt", "from inside");
    let mut lead = rig.connect_client();
    let job = lead.start_job(&build_echo_script(build_view_call(rig.project.join("inside.txt"))));
    assert!(get_completed_text(&job).contains("from inside"), "{job}");

    let outside = rig.home.join("outside.txt");
    rig.write_file(&outside, "from outside");
    let job = lead.send_follow_up(&job, &build_echo_script(build_view_call(&outside)));
    assert_eq!(get_only_approval(&job)["paths"], json!([outside]));
    assert!(!rig.model.has_received_text("from outside"));
    assert!(get_completed_text(&lead.approve_request(&job)).contains("from outside"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn cancel_invalidates_request_but_keeps_session() {
    let rig = RealAgentHarness::new();
    let mut lead = rig.connect_client();
    let job = lead.start_job(&build_sequential_script([build_bash_call("touch a")]));
    assert_eq!(
        lead.call_tool_for_json("copilot_cancel", json!({"jobId": job["jobId"]}))["status"],
        "cancelled"
    );
    assert_eq!(lead.approve_request(&job)["code"], "unknown_approval");
    assert_completed(&lead.send_follow_up(&job, &build_script([])));
    assert!(!rig.has_file("a"));
}

fn approve_commands(lead: &mut McpHost, job: &Value, commands: &[&str]) -> Value {
    let requests = job["approvals"].as_array().unwrap().iter();
    let selected_requests =
        requests.filter(|request| commands.iter().any(|command| request["command"] == *command));
    let ids: Vec<_> = selected_requests.map(|request| &request["id"]).collect();
    lead.call_and_wait(
        "copilot_decide",
        json!({"jobId": job["jobId"], "approvalIds": ids, "decision": "approve"}),
    )
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn command_rewritten_by_copilot_keeps_grant_and_background_flag() {
    let rig = RealAgentHarness::new();
    let mut detached = build_bash_call("cd . ; touch b");
    (detached["args"]["mode"], detached["args"]["detach"]) = ("async".into(), true.into());
    let mut lead = rig.connect_client();
    let job = lead.start_job(&build_sequential_script([
        build_bash_call(&format!(" cd '{}/' && cd . && touch a \n", rig.project.display())),
        detached,
    ]));
    let job = lead.approve_request(&job);
    assert_eq!(get_only_approval(&job)["background"], true, "{job}");
    assert_completed(&lead.approve_request(&job));
    assert!(rig.has_file("a"));
}
