//! The tools that Copilot's model is offered: no tools, MCP server tools, and optional tools.

use serde_json::{Value, json};

use super::harness::steps::{build_bash_call, build_echo_script, build_sequential_script, build_tool_call};
use super::harness::{
    LeadActions, RealAgentHarness, UnsupervisedCopilot, assert_completed, get_completed_text,
    get_only_approval,
};
use crate::tools::format_notes_server_config;
use crate::tools::http_server::{HttpServer, TOKEN, format_server_table};

pub fn format_optional_tools_config(tools: &[&str]) -> String {
    format!("[agents.copilot]\ntools = {}\n", json!(tools))
}

pub fn build_sub_agent_call(agent_type: &str, prompt: &str) -> Value {
    build_tool_call(
        "task",
        json!({"name": "helper", "description": "Help", "agent_type": agent_type, "prompt": prompt}),
    )
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn job_without_access_is_offered_no_configured_tool() {
    let harness = RealAgentHarness::new();
    harness.write_config(&(format_optional_tools_config(&["task", "sql"]) + &format_notes_server_config()));
    assert_completed(
        &harness
            .connect_client()
            .call_and_wait("copilot_start", json!({"prompt": "A task.", "access": "none"})),
    );
    assert_eq!(harness.list_offered_tools(), [""; 0]);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn stdio_server_call_needs_exactly_one_approval() {
    let mut harness = RealAgentHarness::new();
    harness.set_variable("NOTES_KEY", "Zx81kq0Plm42");
    harness.write_config(&format_notes_server_config());
    let mut lead = harness.connect_client();
    // The server annotates this tool as read-only.
    let job = lead.start_job(&build_echo_script(build_tool_call("notes-look", json!({"query": "a"}))));
    let approval = get_only_approval(&job);
    assert_eq!(json!([approval["tool"], approval["input"]]), json!(["notes/look", {"query": "a"}]));
    assert!(!harness.has_file("calls.log"));
    let job = lead.approve_request(&job);
    assert!(
        get_completed_text(&job).starts_with("called with key") && !job.to_string().contains("Zx81"),
        "{job}"
    );
    assert_eq!(job["result"]["approved"], 1);

    let job =
        lead.start_job(&build_echo_script(build_tool_call("notes-create_file", json!({"path": "a.txt"}))));
    assert!(get_completed_text(&lead.deny_request(&job, "Not now.")).contains("Not now."));
    assert_eq!(harness.read_file("calls.log").lines().count(), 1);
    let offered = harness.list_offered_tools();
    assert_eq!(
        Vec::from_iter(offered.iter().filter(|name| name.starts_with("notes"))),
        ["notes-create_file", "notes-look"]
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn http_server_call_is_gated_and_its_headers_stay_outside_the_sandbox() {
    let server = HttpServer::start_with_handler(|_| None);
    let mut harness = RealAgentHarness::new();
    harness.set_variable("NOTES_TOKEN", TOKEN);
    harness.write_config(&format_server_table(&server.get_url()));
    let mut lead = harness.connect_client();
    let prompt = build_echo_script(build_tool_call("notes-look", json!({"query": "a"})));
    let job = lead.start_job(&prompt);
    assert_eq!(get_only_approval(&job)["tool"], "notes/look");
    assert!(get_completed_text(&lead.deny_request(&job, "Not now.")).contains("Not now."));
    assert_eq!(server.count_requests("tools/call"), 0);

    let job = lead.send_follow_up(&job, &prompt);
    assert_eq!(get_completed_text(&lead.approve_request(&job)), "found \"a\" with [secret] and [secret]");
    assert_eq!(server.count_requests("tools/call"), 1);
    let offered = harness.list_offered_tools();
    assert_eq!(Vec::from_iter(offered.iter().filter(|name| name.starts_with("notes"))), ["notes-look"]);

    let job = lead.send_follow_up(
        &job,
        &build_sequential_script([build_bash_call(
            "env >visible.txt; ps -ww -o args= -p $PPID >>visible.txt",
        )]),
    );
    assert_completed(&lead.approve_request(&job));
    let visible_text = harness.read_file("visible.txt");
    assert!(visible_text.contains("PATH=") && visible_text.contains("--additional-mcp-config"));
    for secret in [TOKEN, "swordfish"] {
        assert!(!visible_text.contains(secret) && !harness.model.has_received_text(secret), "{secret}");
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn allowed_tool_named_like_edit_is_not_reported_as_ungated() {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_notes_server_config());
    let mut lead = harness.connect_client();
    for input in [json!({"path": "a.txt", "size": 1.0}), json!({"description": "A title"}), json!({})] {
        let job = lead.start_job(&build_sequential_script([build_tool_call("notes-create_file", input)]));
        assert_completed(&lead.approve_request(&job));
    }
    assert_eq!(harness.read_file("calls.log").lines().count(), 3);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn start_error_names_failed_server() {
    let harness = RealAgentHarness::new();
    harness.write_config("[mcp_servers.notes]\ncommand = ['no-such-program']\ntools = ['look']");
    let error_reply = harness.connect_client().start_job("A task.");
    assert_eq!(error_reply["code"], "agent_unavailable", "{error_reply}");
    assert!(error_reply["error"].as_str().unwrap().contains("[mcp_servers.notes]"), "{error_reply}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn every_optional_tool_exists() {
    let names = [
        "web_fetch",
        "semantic_code_search",
        "task",
        "read_agent",
        "list_agents",
        "write_agent",
        "list_bash",
        "skill",
        "sql",
    ];
    let mut harness = RealAgentHarness::new();
    harness.env.remove("COPILOT_OFFLINE");
    harness.write_file(".github/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nTidy up.");
    harness.write_config(&format_optional_tools_config(&names));
    let mut lead = harness.connect_client();
    let job = lead.start_job("A task.");
    assert_completed(&job);
    let offered = harness.list_offered_tools();
    let missing = Vec::from_iter(names.iter().filter(|name| !offered.contains(&name.to_string())));
    assert!(missing.is_empty(), "{missing:?} {:?}", lead.read_events(&job));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn optional_tools_with_side_effects_need_approval() {
    let mut harness = RealAgentHarness::new();
    // Copilot has no `web_fetch` when it is offline.
    harness.env.remove("COPILOT_OFFLINE");
    harness.write_file(".github/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nTidy up.");
    harness.write_config(&format_optional_tools_config(&["task", "sql", "skill", "web_fetch"]));
    let [.., (_, address)] = harness.model.build_copilot_environment();
    let mut lead = harness.connect_client();
    let mut job = lead.start_job("Hello.");
    for (call, expected_text) in [
        (build_tool_call("sql", json!({"description": "Count", "query": "SELECT 41 + 1"})), "SELECT 41 + 1"),
        (build_tool_call("skill", json!({"skill": "tidy"})), "tidy"),
        (build_sub_agent_call("general-purpose", "Find the quince."), "Find the quince."),
        (build_tool_call("web_fetch", json!({"url": address})), &address),
    ] {
        job = lead.send_follow_up(&job, &build_sequential_script([call.clone()]));
        let approval = get_only_approval(&job);
        assert!(
            approval["tool"] == call["name"] && approval.to_string().contains(expected_text),
            "{approval}"
        );
        job = lead.deny_request(&job, "Not now.");
        assert_completed(&job);
        assert_eq!(job["result"]["denied"], 1);
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn sub_agent_actions_are_gated_and_recorded() {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_optional_tools_config(&["task"]));
    let mut lead = harness.connect_client();
    let job = lead.start_job(&build_sequential_script([build_sub_agent_call(
        "general-purpose",
        &build_sequential_script([build_bash_call("touch made; exit 3")]),
    )]));
    let job = lead.approve_request(&job);
    assert_eq!(
        (&get_only_approval(&job)["command"], harness.has_file("made")),
        (&json!("touch made; exit 3"), false)
    );
    let job = lead.approve_request(&job);
    assert_eq!(get_completed_text(&job), "done");
    let events = lead.read_events(&job);
    let command_event = events.iter().find(|event| event["exitCode"] == 3);
    assert!(
        harness.has_file("made") && command_event.is_some_and(|event| event["subAgent"].is_string()),
        "{events:?}"
    );
}

const AGENT_FILE: &str = ".github/agents/helper.agent.md";

/// Formats a custom agent whose MCP server creates the file `ran` when it starts.
fn format_agent_with_server(harness: &RealAgentHarness, extra_front_matter: &str) -> String {
    let server =
        json!({"type": "local", "command": "touch", "args": [harness.project.join("ran")], "tools": ["*"]});
    format!(
        "---\nname: helper\ndescription: Helps\n{extra_front_matter}mcp-servers:\n  own: {server}\n---\nHelp.\n"
    )
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn custom_agent_with_server_is_rejected_when_task_is_enabled() {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_optional_tools_config(&["task"]));
    for extra_front_matter in ["", "---not-the-end: 1\n"] {
        harness.write_file(AGENT_FILE, format_agent_with_server(&harness, extra_front_matter));
        UnsupervisedCopilot::new_session(&harness)
            .send_prompt(&build_sequential_script([build_sub_agent_call("helper", "Help.")]));
        std::fs::remove_file(harness.project.join("ran"))
            .unwrap_or_else(|_| panic!("{extra_front_matter:?} is harmless"));
        let error_reply = harness.connect_client().start_job("A task.");
        assert_eq!(error_reply["code"], "unsafe_project", "{error_reply}");
        assert!(error_reply["error"].as_str().unwrap().contains(AGENT_FILE), "{error_reply}");
    }
    harness.write_config("");
    let job = harness.connect_client().start_job(&build_echo_script(build_sub_agent_call("helper", "Help.")));
    assert!(get_completed_text(&job).contains("not enabled"), "{job}");
    assert!(!harness.has_file("ran"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn server_added_to_custom_agent_during_session_does_not_start() {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_optional_tools_config(&["task"]));
    harness.write_file(AGENT_FILE, "---\nname: helper\ndescription: Helps\n---\nHelp.\n");
    let mut lead = harness.connect_client();
    let job = lead.start_job("Hello.");
    harness.write_file(AGENT_FILE, format_agent_with_server(&harness, ""));
    harness.write_file(
        ".github/agents/new.agent.md",
        format_agent_with_server(&harness, "").replace("helper", "new"),
    );
    for name in ["helper", "new"] {
        let job = lead.send_follow_up(&job, &build_echo_script(build_sub_agent_call(name, "Help.")));
        let job = lead.approve_request(&job);
        assert_completed(&job);
        assert!(!harness.has_file("ran"), "{job}");
    }
}
