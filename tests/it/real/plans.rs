//! Tests plans and the memory tools with the real Copilot CLI.

use serde_json::{Value, json};

use super::harness::steps::{
    build_bash_call, build_create_call, build_echo_script, build_edit_call, build_sequential_script,
    build_tool_call,
};
use super::harness::{
    LeadActions, RealAgentHarness, assert_completed, get_completed_text, get_only_approval,
};

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn parallel_staged_phases_merge_into_one_change_set() {
    let rig = RealAgentHarness::new();
    rig.write_file("shared.txt", "1\n2\n3\n4\n5\n");
    // The model runs the first script in a prompt, here the agent type's script, which returns the verdict.
    let grep_call =
        build_tool_call("grep", json!({"pattern": "PASS|FAIL", "glob": "verdict", "output_mode": "content"}));
    rig.write_file(".github/agents/reviewer.md", build_echo_script(grep_call));
    let improve_command =
        "if [ -e verdict ]; then echo PASS; else echo FAIL: no quince; fi > next; mv next verdict";
    let verify_command = "grep -q one shared.txt && grep -q five shared.txt && test -e last.txt";
    let phases = json!([
        {"id": "top", "description": build_sequential_script([build_edit_call("shared.txt", "1", "one"), build_bash_call(improve_command)]), "acceptanceCriteria": "It is good."},
        {"id": "bottom", "description": build_sequential_script([build_edit_call("shared.txt", "5", "five")])},
        {"id": "last", "description": build_sequential_script([build_create_call("last.txt", "last\n")]), "dependsOn": ["top", "bottom"], "verify": verify_command},
    ]);
    rig.write_file("plan.yaml", json!({"phases": phases}));
    let mut lead = rig.connect_named_client("claude-code");

    let mut job = lead.call_and_wait("copilot_run_plan", json!({"file": "plan.yaml"}));
    assert_ne!(job["phases"][1]["status"], "pending", "{job}");
    for command in [improve_command, improve_command, verify_command] {
        assert_eq!(get_only_approval(&job)["command"], command, "{job}");
        job = lead.approve_request(&job);
    }
    assert_completed(&job);
    let attempts = job["phases"].as_array().unwrap().iter().map(|phase| &phase["attempts"]);
    assert_eq!(Vec::from_iter(attempts), [2, 1, 1], "{job}");
    let contains_rejection_reason = |request: &Value| {
        let messages = request["messages"].to_string();
        messages.contains("was not accepted") && messages.contains("verdict:FAIL: no quince")
    };
    assert!(rig.model.list_requests().iter().any(contains_rejection_reason), "{:?}", lead.read_events(&job));
    assert!(
        rig.read_file("shared.txt").starts_with('1')
            && !rig.has_file("last.txt")
            && rig.has_file("phase-last.md")
    );

    let apply_arguments = json!({"jobId": job["jobId"], "changeSetHash": job["result"]["changeSetHash"]});
    assert_eq!(
        lead.call_tool_for_json("copilot_apply", apply_arguments)["applied"],
        json!(["last.txt", "shared.txt", "verdict"])
    );
    assert_eq!(["shared.txt", "verdict"].map(|file| rig.read_file(file)), ["one\n2\n3\n4\nfive\n", "PASS\n"]);
    assert_eq!(lead.call_tool_for_json("copilot_status", json!({}))["jobs"], json!([]));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn memory_tools_require_approval() {
    let rig = RealAgentHarness::new();
    let mut lead = rig.connect_named_client("claude-code");
    let store_arguments = json!({"key": "fruit", "value": "It is a quince."});
    let mut call_memory_tool = |name: &str, input: &Value, should_approve: bool| {
        let prompt = build_echo_script(build_tool_call(&format!("supervisor-{name}"), input.clone()));
        let job = lead.call_and_wait("copilot_start", json!({"prompt": prompt, "memoryNamespace": "n"}));
        let request = get_only_approval(&job);
        assert_eq!(json!([request["tool"], request["input"]]), json!([format!("supervisor/{name}"), input]));
        get_completed_text(&if should_approve {
            lead.approve_request(&job)
        } else {
            lead.deny_request(&job, "Not now.")
        })
        .to_owned()
    };
    assert!(
        call_memory_tool("memory_store", &json!({"key": "fruit denied", "value": "It is a medlar."}), false)
            .contains("Not now.")
    );
    assert_eq!(call_memory_tool("memory_store", &store_arguments, true), "Stored.");
    let search_result = call_memory_tool("memory_search", &json!({"query": "fruit"}), true);
    assert!(
        search_result.contains("- fruit: It is a quince.") && !search_result.contains("medlar"),
        "{search_result}"
    );
}
