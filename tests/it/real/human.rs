//! Tests requests that need the human: the hosts' dialogs, and processes that must not be authorized as the human.

use serde_json::{Value, json};

use super::harness::steps::{build_bash_call, build_create_call, build_echo_script, build_sequential_script};
use super::harness::{
    LeadActions, RealAgentHarness, RealHost, assert_completed, get_completed_text, get_only_approval,
};
use super::mocks::lead_model::SHELL_TOOL;
use crate::support::{BINARY, format_rule};

const FILE: &str = "released.txt";

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn gate_control_file_edits_require_human() {
    let rig = RealAgentHarness::new();
    let files = [
        ".github/hooks/new.json",
        ".copilot-supervisor/config.toml",
        ".claude/settings.json",
        ".codex/config.toml",
        ".mcp.json",
    ];
    let mut lead = rig.connect_client();
    for file in files {
        // Copilot's `create` tool fails if the parent directory does not exist.
        std::fs::create_dir_all(rig.project.join(file).parent().unwrap()).unwrap();
        let job = lead.start_job(&build_sequential_script([build_create_call(rig.project.join(file), "{}")]));
        assert_eq!(get_only_approval(&job)["paths"], json!([file]), "{job}");
        assert_eq!(lead.approve_request(&job)["code"], "human_required");
        assert_completed(&lead.deny_request(&job, "Leave it."));
        assert!(!rig.has_file(file), "{file}");
        lead.close_session(&job);
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn claude_code_shows_request_in_dialog() {
    let rig = create_harness_with_human_rule();
    let form = rig.root.join("form.json");
    let answer = rig.root.join("answer.json");
    let command = format!("cat > '{}'; cat '{}'", form.display(), answer.display());
    let settings = json!({"hooks": {"Elicitation": [{"hooks": [{"type": "command", "command": command}]}]}});
    let mut host = RealHost::start_claude_code(&rig, &["--settings", &settings.to_string()]);
    let mut answer_dialog = |content: Value| {
        let output = json!({"hookEventName": "Elicitation", "action": "accept", "content": content});
        rig.write_file(&answer, json!({"hookSpecificOutput": output}));
        assert_completed(&start_release_job(&mut host.lead));
    };

    answer_dialog(json!({"decision": "deny", "reason": "Not before the quince is ripe."}));
    assert!(!rig.has_file(FILE) && rig.model.has_received_text("quince"));
    answer_dialog(json!({"decision": "approve"}));
    assert!(rig.has_file(FILE));
    assert!(rig.read_file(&form).contains(&format!("touch {FILE}")), "{}", rig.read_file(&form));
    for decision in ["deny", "allow"] {
        let entries = rig.read_audit_log(&["--decision", decision]);
        let deciders = entries.iter().map(|entry| json!([entry["by"], entry["content"]["via"]]));
        assert_eq!(Vec::from_iter(deciders), [json!(["human", "dialog"])], "{decision}");
    }
    host.finish_turn();
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn headless_claude_code_cancel_leaves_request_pending() {
    assert_automatic_response_is_ignored(|rig| RealHost::start_claude_code(rig, &[]));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn headless_codex_cancel_leaves_request_pending() {
    assert_automatic_response_is_ignored(|rig| RealHost::start_codex(rig, &[]));
}

/// In this mode Codex automatically declines a form that has a required field, and accepts any other form.
#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn codex_automatic_decline_leaves_request_pending() {
    assert_automatic_response_is_ignored(|rig| {
        RealHost::start_codex(rig, &["--dangerously-bypass-approvals-and-sandbox"])
    });
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn copilot_shell_command_cannot_approve() {
    let rig = create_harness_with_human_rule();
    let mut lead = rig.connect_client();
    let job = start_release_job(&mut lead);
    assert_shell_cannot_approve(&rig, &job, "COPILOT_AGENT_SESSION_ID", "an agent", |command| {
        let shell_job = lead.start_job(&build_echo_script(build_bash_call(command)));
        get_completed_text(&lead.approve_request(&shell_job)).to_owned()
    });
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn claude_code_shell_command_cannot_approve() {
    let rig = create_harness_with_human_rule();
    let mut host = RealHost::start_claude_code(&rig, &["--allowedTools", SHELL_TOOL]);
    let job = start_release_job(&mut host.lead);
    assert_shell_cannot_approve(&rig, &job, "CLAUDECODE", "the MCP host", |command| {
        host.lead.run_shell_command(command)
    });
    host.finish_turn();
}

fn create_harness_with_human_rule() -> RealAgentHarness {
    let rig = RealAgentHarness::new();
    rig.write_config(&format_rule("human", &format!("command = 'touch {FILE}'")));
    rig
}

fn start_release_job(lead: &mut impl LeadActions) -> Value {
    lead.start_job(&build_sequential_script([build_bash_call(&format!("touch {FILE}"))]))
}

/// Asserts that the request stays pending, and that the human but not the lead can approve it.
fn assert_automatic_response_is_ignored(start_host: fn(&RealAgentHarness) -> RealHost) {
    let rig = create_harness_with_human_rule();
    let mut host = start_host(&rig);
    let job = start_release_job(&mut host.lead);
    assert_eq!(get_only_approval(&job)["needs"], "human", "{job}");
    assert_eq!(host.lead.approve_request(&job)["code"], "human_required");
    assert_human_can_still_approve(&rig, &job);
    assert_completed(&host.lead.get_status(&job));
    assert!(rig.has_file(FILE));
    host.finish_turn();
}

/// The shell is identified by the environment variable `variable` or, if unset, by the `ancestor` process.
#[track_caller]
fn assert_shell_cannot_approve(
    rig: &RealAgentHarness,
    job: &Value,
    variable: &str,
    ancestor: &str,
    mut run_shell_command: impl FnMut(&str) -> String,
) {
    let id = get_only_approval(job)["id"].as_str().unwrap();
    let approve_command = format!("'{BINARY}' --state-dir '{}' approvals approve {id}", rig.state.display());
    let error_text = run_shell_command(&approve_command);
    assert!(error_text.contains("human_required") && error_text.contains(variable), "{error_text}");
    let error_text = run_shell_command(&format!("env -u {variable} {approve_command}"));
    assert!(error_text.contains(&format!("descends from {ancestor}")), "{error_text}");
    assert_human_can_still_approve(rig, job);
}

#[track_caller]
fn assert_human_can_still_approve(rig: &RealAgentHarness, job: &Value) {
    assert!(!rig.has_file(FILE), "the command ran before the human approved it");
    let approved =
        rig.run_as_human(&["approvals", "approve", get_only_approval(job)["id"].as_str().unwrap()]);
    assert_eq!(approved.status, 0, "{}", approved.stderr);
}
