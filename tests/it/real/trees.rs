//! Tests delegation trees with the real Copilot CLI.

use std::fs;

use serde_json::{Value, json};

use super::harness::steps::{
    build_bash_call, build_echo_script, build_sequential_script, build_text_script, build_tool_call,
};
use super::harness::{LeadActions, RealAgentHarness, get_completed_text, get_only_approval};
use crate::support::wait_until;

fn build_delegation_prompt(task: &str) -> String {
    build_echo_script(build_tool_call("supervisor-delegate_task", json!({"role": "analysis", "task": task})))
}

fn list_node_statuses(job: &Value) -> Vec<&Value> {
    job["nodes"].as_array().into_iter().flatten().map(|node| &node["status"]).collect()
}

/// Returns the command line of each process whose `HOME` is the harness's home directory.
fn list_processes(rig: &RealAgentHarness) -> Vec<String> {
    let home = format!("HOME={}\0", rig.home.display());
    let read_command_line = |entry: fs::DirEntry| {
        let read_file = |name| Some(String::from_utf8_lossy_owned(fs::read(entry.path().join(name)).ok()?));
        if read_file("environ")?.contains(&home) { read_file("cmdline") } else { None }
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(read_command_line).collect()
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn leaf_answer_propagates_through_three_levels() {
    let rig = RealAgentHarness::new();
    let task = build_delegation_prompt(&build_delegation_prompt(&build_text_script("quince")));
    let job =
        rig.connect_named_client("claude-code").call_and_wait("copilot_orchestrate", json!({"task": task}));
    assert!(get_completed_text(&job).contains("quince"), "{job}");
    assert_eq!(list_node_statuses(&job), ["completed"; 2]);
    let tool_counts =
        rig.model.list_requests().into_iter().map(|request| request["tools"].as_array().map_or(0, Vec::len));
    assert_eq!(Vec::from_iter(tool_counts), [1, 1, 0, 1, 1]);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn cancelling_root_terminates_all_descendant_processes() {
    let rig = RealAgentHarness::new();
    let mut lead = rig.connect_named_client("claude-code");
    let task =
        build_delegation_prompt(&build_delegation_prompt(&build_sequential_script([build_bash_call(
            "setsid sleep 301 & sleep 302",
        )])));
    let job = lead.call_and_wait("copilot_orchestrate", json!({"task": task, "access": "write"}));
    let approval = &get_only_approval(&job)["id"];
    lead.call_tool_for_json(
        "copilot_decide",
        json!({"jobId": job["jobId"], "approvalId": approval, "decision": "approve", "waitMs": 0}),
    );
    wait_until("the leaf's command", || {
        list_processes(&rig).iter().filter(|line| line.starts_with("sleep")).count() == 2
    });

    let job = lead.call_tool_for_json("copilot_cancel", json!({"jobId": job["jobId"]}));
    assert_eq!([vec![&job["status"]], list_node_statuses(&job)].concat(), ["cancelled"; 3], "{job}");
    let remaining_processes = list_processes(&rig);
    assert!(
        matches!(&remaining_processes[..], [server] if server.contains("--toolsets")),
        "{remaining_processes:?}"
    );
}
