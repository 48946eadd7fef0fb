//! Tests how the built-in profiles handle a faulty agent program, which the fixture simulates.

mod handshake;

use serde_json::{Value, json};

use crate::support::{
    BINARY, TestProject, assert_failed, build_command_action, build_echo_action, build_update_action,
    merge_json, wait_until,
};

const PACKAGES: [(&str, &str); 4] = [
    ("claude", "@agentclientprotocol/claude-agent-acp"),
    ("codex", "@agentclientprotocol/codex-acp"),
    ("gemini", "@google/gemini-cli"),
    ("opencode", "opencode-ai"),
];

fn create_project_with_mock_agent(agent: &str, version: &str, mode: &str) -> TestProject {
    let project = TestProject::new();
    let responses = json!({
        "initialize": {"result": {"protocolVersion": 1, "agentInfo": {"version": version}}},
        "session/new": {"result": {"sessionId": "s", "modes": {"currentModeId": mode}}},
        "session/set_config_option": {"result": {}},
    });
    project.write_config(&project.format_agent_table(agent, responses));
    project
}

fn start_expecting_unavailable(project: &TestProject, agent: &str) -> String {
    project.connect_client().call_expecting_error(
        "start",
        json!({"prompt": "hi", "agent": agent}),
        "agent_unavailable",
    )
}

fn start_codex_job(project: &TestProject, script: Value) -> Value {
    project.connect_client().start_job_with(script, json!({"agent": "codex"}))
}

#[test]
fn start_reports_install_command_when_agent_is_missing_or_outdated() {
    for (agent, package) in PACKAGES {
        let missing = TestProject::with_config(&format!("[agents.{agent}]\nenv = {{ PATH = \"/nowhere\" }}"));
        for project in [missing, create_project_with_mock_agent(agent, "0.1.0", "default")] {
            assert!(
                start_expecting_unavailable(&project, agent).contains(&format!("npm install -g {package}")),
                "{agent}"
            );
        }
    }
}

#[test]
fn start_fails_when_agent_does_not_confirm_approval_mode() {
    for (agent, _) in PACKAGES {
        let project = create_project_with_mock_agent(agent, "99.0.0", "anything-goes");
        assert!(start_expecting_unavailable(&project, agent).contains("anything-goes"), "{agent}");
        assert!(project.read_prompts().is_empty());
    }
}

#[test]
fn job_fails_when_agent_leaves_approval_mode() {
    let project = create_project_with_mock_agent("codex", "99.0.0", "read-only");
    let switch =
        build_update_action(json!({"sessionUpdate": "current_mode_update", "currentModeId": "agent"}));
    assert_failed(
        &start_codex_job(&project, json!([switch, {"action": "hang"}])),
        "ungated_action",
        "`agent`",
    );
}

#[test]
fn codex_profile_exempts_only_simple_reads_from_permission() {
    let project = create_project_with_mock_agent("codex", "99.0.0", "read-only");
    let build_ungated_action = |line: &str| merge_json(build_command_action(line), json!({"unasked": true}));
    project.write_file("notes.txt", "");
    let view = start_codex_job(&project, build_ungated_action("cat notes.txt"));
    assert_eq!(view["status"], "completed", "{view}");
    assert!(json!(project.connect_client().read_events(&view)).to_string().contains("read `notes.txt`"));
    let view =
        start_codex_job(&project, json!([build_ungated_action("cat notes.txt > copy"), {"action": "hang"}]));
    assert_failed(&view, "ungated_action", "> copy");
}

#[test]
fn per_turn_profiles_record_usage_without_subtracting_previous_turn() {
    for (agent, mode) in
        [("claude", "default"), ("codex", "read-only"), ("gemini", "default"), ("opencode", "supervised")]
    {
        let project = create_project_with_mock_agent(agent, "99.0.0", mode);
        let mut client = project.connect_client();
        // The fixture reports 110 tokens for its first turn, and 220 for its second turn.
        let first = client.start_job_with(build_echo_action("first"), json!({"agent": agent}));
        assert_eq!(
            client.send_follow_up(&first, build_echo_action("second"))["result"]["usage"]["totalTokens"],
            220,
            "{agent}"
        );
    }
}

#[test]
fn hook_sends_no_directory_instructions_to_opencode() {
    let project = create_project_with_mock_agent("opencode", "99.0.0", "supervised");
    project.write_file("package/AGENTS.md", "quince");
    project.write_file("package/file", "");
    project.write_file(
        "payload.json",
        json!({"toolName": "view", "toolArgs": {"path": "package/file"}}).to_string(),
    );
    let line =
        format!(r#"{BINARY} copilot-hook "$TMPDIR/.." preToolUse < payload.json > output; echo $? > status"#);
    let script = json!([{"action": "spawn", "command": line}, {"action": "hang"}]);
    let mut client = project.connect_client();
    client.start_job_with(script, json!({"agent": "opencode", "waitMs": 0}));
    wait_until("the hook's exit", || project.read_file("status").is_some_and(|text| text.ends_with('\n')));
    assert_eq!(project.read_file("status").unwrap(), "0\n");
    assert_eq!(project.read_file("output").unwrap(), "");
}
