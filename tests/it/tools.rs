//! Tests exposing the user's MCP servers as agent tools.

mod bridge;
pub mod http;
pub mod http_server;

use serde_json::{Value, json};

use crate::support::{TestClient, TestProject, format_rule, get_result_text};

pub fn format_notes_server_config() -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/mcp-server.sh");
    format!(
        "[mcp_servers.notes]\ncommand = ['sh', '{script}']\ntools = ['look', 'create_file']\npass_env = ['NOTES_KEY']\n"
    )
}

fn build_notes_call(name: Option<&str>, arguments: Value) -> Value {
    json!({"action": "tool", "server": "notes", "name": name, "arguments": arguments})
}

#[test]
fn stdio_server_calls_are_gated_by_server_and_tool_name() {
    let project = TestProject::with_config(&format_notes_server_config());
    let mut lead = TestClient::from_command(project.build_command().env("NOTES_KEY", "Zx81kq0Plm42"));
    assert_eq!(get_result_text(&lead.start_job(build_notes_call(None, json!({})))), "look create_file");
    assert_eq!(
        get_result_text(&lead.start_job(build_notes_call(Some("wipe"), json!({})))),
        "There is no such tool."
    );
    assert!(
        get_result_text(&lead.start_job(build_notes_call(Some("look"), json!({"path": ".env"}))))
            .contains("secret file")
    );
    assert!(
        get_result_text(&lead.start_job_with(build_notes_call(None, json!({})), json!({"access": "none"})))
            .contains("no server")
    );

    let view = lead.start_job(build_notes_call(Some("look"), json!({"query": "a"})));
    assert_eq!(
        json!([view["approvals"][0]["tool"], view["approvals"][0]["input"]]),
        json!(["notes/look", {"query": "a"}])
    );
    assert!(get_result_text(&lead.deny_request(&view, Some("Not now."))).ends_with("Not now."));
    let view = lead.send_follow_up(&view, build_notes_call(Some("look"), json!({})));
    lead.call_expecting_success("cancel", json!({"jobId": view["jobId"]}));
    assert!(project.read_file("calls.log").is_none());

    let view = lead.send_follow_up(&view, build_notes_call(Some("look"), json!({"query": "b"})));
    let view = lead.approve_request(&view);
    assert!(
        get_result_text(&view).starts_with("called with key ") && !get_result_text(&view).contains("Zx81"),
        "{view}"
    );
    assert_eq!(project.read_file("calls.log").unwrap().lines().count(), 1);
}

#[test]
fn rules_match_single_tool_or_entire_server() {
    let rules = format_rule("allow", "tool = 'notes/*'") + &format_rule("deny", "tool = 'notes/create_file'");
    let project = TestProject::with_config(&(rules + &format_notes_server_config()));
    let result = project
        .connect_client()
        .start_job(json!(["look", "create_file"].map(|name| build_notes_call(Some(name), json!({})))))["result"]
        .take();
    assert_eq!([&result["approved"], &result["denied"]], [1, 1]);
    assert!(!project.read_file("calls.log").unwrap().contains("create_file"));
}

#[test]
fn agent_and_server_tables_require_valid_and_trusted_config() {
    for (toml, expected_message) in [
        ("[mcp_servers.notes]\ncommand = ['x']", "list of its tools"),
        ("[mcp_servers.notes]\ncommand = ['x']\ntools = ['*']", "exact name"),
        ("[mcp_servers.supervisor]\ncommand = ['x']\ntools = ['a']", "is reserved"),
        ("[agents.copilot]\ntools = ['web_fetsh']", "`web_fetch`?"),
        ("[agents.mine]\ncommand = ['x']\ntools = ['task']", "require the Copilot profile"),
        ("[agents.mine]\ncommand = ['x']\nauth_method = ''", "`auth_method`"),
        ("[agents.claude]\napproval_mode = 'auto'", "selects the mode"),
        ("[agents.mine]\nprofile = 'other'", "built-in"),
        ("[routing.routes]\nreveiw = { models = ['a'], effort = 'high' }", "`review`?"),
    ] {
        let output = TestProject::with_config(toml).run_cli(&["run", "hi"]);
        assert!(
            output.status == 2
                && output.stderr.contains("config.toml:")
                && output.stderr.contains(expected_message),
            "{toml}: {}",
            output.stderr
        );
    }
    let project = TestProject::new();
    project.write_file(".copilot-supervisor/config.toml", format_notes_server_config());
    assert!(
        get_result_text(&project.connect_client().start_job(build_notes_call(None, json!({}))))
            .contains("no server")
    );
    assert!(project.run_as_human(&["trust"]).stdout.contains("MCP server notes"));
}
