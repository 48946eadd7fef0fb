//! Rules and guidance, tested against the requests of the real Copilot CLI.

use serde_json::json;

use super::harness::steps::{
    build_bash_call, build_create_call, build_echo_script, build_sequential_script, build_tool_call,
    build_view_call,
};
use super::harness::{LeadActions, RealAgentHarness, get_completed_text, get_only_approval};
use crate::support::format_rule;

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn allow_rules_approve_only_matching_command_or_edit() {
    let harness = RealAgentHarness::new();
    harness.write_config(
        &(format_rule("allow", "command = 'touch'") + &format_rule("allow", "kind = 'edit'\npaths = '*.md'")),
    );
    let calls = [
        build_bash_call("touch built"),
        build_create_call(harness.project.join("notes.md"), "text"),
        build_bash_call("touch a && mkdir b"),
    ];
    let job = harness.connect_client().start_job(&build_sequential_script(calls));
    assert_eq!(get_only_approval(&job)["command"], "touch a && mkdir b", "{job}");
    assert!(harness.has_file("built") && harness.has_file("notes.md") && !harness.has_file("a"));
    let allows = harness.read_audit_log(&["--decision", "allow"]);
    let allows = allows.iter().map(|entry| json!([entry["kind"], entry["by"], entry["content"]["rule"]]));
    let origin = |line: u8| format!("{}:{line}", harness.get_config_path().display());
    assert_eq!(
        Vec::from_iter(allows),
        [json!(["execute", "rule", origin(1)]), json!(["edit", "rule", origin(4)])]
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn deny_reason_is_tool_result_in_same_turn() {
    let harness = RealAgentHarness::new();
    let reason = "reason = 'Quince is out of season.'";
    let conditions = ["command = 'touch'", "kind = 'edit'\npaths = 'jam'"];
    harness.write_config(
        &conditions.map(|condition| format_rule("deny", &format!("{condition}\n{reason}"))).concat(),
    );
    let mut client = harness.connect_client();
    for call in [build_bash_call("touch jam"), build_create_call(harness.project.join("jam"), "text")] {
        let job = client.start_job(&build_echo_script(call));
        assert!(get_completed_text(&job).contains("Quince is out of season."), "{job}");
        assert!(job["result"]["denied"] == 1 && !harness.has_file("jam"), "{job}");
        let request = harness.model.list_requests().pop().unwrap();
        assert_eq!(request["messages"].as_array().unwrap().last().unwrap()["role"], "tool");
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn ask_rule_gates_read_that_copilot_does_not_request() {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_rule("ask", "kind = 'read'\npaths = 'private'"));
    harness.write_file("private/recipe.txt", "damson");
    let mut client = harness.connect_client();
    let read_prompt = build_echo_script(build_view_call(harness.project.join("private/recipe.txt")));
    let job = client.start_job(&read_prompt);
    let request = get_only_approval(&job);
    assert_eq!(json!([request["kind"], request["paths"]]), json!(["read", ["private/recipe.txt"]]));
    assert!(get_completed_text(&client.deny_request(&job, "Not that one.")).contains("Not that one."));
    assert!(!harness.model.has_received_text("damson"));

    let job = client.send_follow_up(&job, &read_prompt);
    assert!(get_completed_text(&client.approve_request(&job)).contains("damson"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn preamble_reaches_model_once_per_session() {
    let harness = RealAgentHarness::new();
    harness.write_file(harness.root.join("guidance.md"), "Prefer medlars.");
    let deny_rule = format_rule("deny", "command = 'git push'\nreason = 'We push on Fridays.'");
    harness.write_config(&format!("guidance = 'guidance.md'\n{deny_rule}"));
    let mut client = harness.connect_client();
    let job = client.start_job("First task.");
    get_completed_text(&client.send_follow_up(&job, "Second task."));
    let sent = harness.model.list_requests().pop().unwrap()["messages"].to_string();
    let fragments =
        ["Denied: `git push`. We push on Fridays.", "Prefer medlars.", "First task.", "Second task."];
    assert_eq!(fragments.map(|fragment| sent.matches(fragment).count()), [1; 4], "{sent}");
    assert!(fragments.is_sorted_by_key(|fragment| sent.find(fragment)), "{sent}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn grep_runs_without_approval_when_rule_guards_only_secret_file() {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_rule("deny", "paths = '**/.env'"));
    harness.write_file(".env", "KEY=damson\n");
    harness.write_file("src/a.rs", "KEY=quince\n");
    let job = harness.connect_client().start_job(&build_echo_script(build_tool_call(
        "grep",
        json!({"pattern": "KEY", "output_mode": "content"}),
    )));
    assert!(
        get_completed_text(&job).contains("quince") && !harness.model.has_received_text("damson"),
        "{job}"
    );
}
