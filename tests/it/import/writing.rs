use serde_json::json;

use super::*;

#[test]
fn import_only_previews_without_write_flag() {
    let project = create_project_with_permissions(json!({"allow": ["Bash(ls:*)", "Bash(pwd)"]}));
    let preview = project.run_cli(&["import", "claude"]).stdout;
    assert!(
        ["command = \"ls\"", "Not imported:\n  allow Bash(pwd)", "--write"]
            .iter()
            .all(|fragment| preview.contains(fragment)),
        "{preview}"
    );
    assert_eq!(project.read_file(PROJECT_FILE), None);
    assert!(project.run_cli(&["import", "claude", "--write"]).stdout.contains("trust"));
    assert_cli_decisions(&project, &[("ask", "--command", "ls")]);
}

#[test]
fn import_preserves_existing_settings() {
    let project = create_project_with_permissions(
        json!({"allow": ["mcp__notes__search", "Bash(ls\n[sandbox]:*)"], "deny": ["Bash(rm:*)\n[x]"]}),
    );
    let existing_config = "# Mine\r\n[sandbox]\r\nmode = \"auto\"\r\n[mcp_servers.notes]\r\ncommand = [\"mine\"]\r\ntools = [\"search\"]";
    project.write_file(PROJECT_FILE, existing_config);
    project.write_file(
        ".claude/settings.local.json",
        r#"{"sandbox": {"enabled": true}, "permissions": {"deny": ["Bash(dd:*)"]}}"#,
    );
    project.write_file(".claude/CLAUDE.md", "Be brief.");
    project.write_file(".mcp.json", r#"{"mcpServers": {"notes": {"command": "theirs"}}}"#);
    let report = run_import(&project, "claude");
    assert!(
        project
            .read_file(PROJECT_FILE)
            .unwrap()
            .starts_with(&format!("guidance = \".claude/CLAUDE.md\"\n{existing_config}\n"))
    );
    assert_skipped(&report, "sandbox.enabled", "already sets");
    assert_skipped(&report, "mcp__notes__search", "not imported");
}

#[test]
fn import_writes_nothing_if_source_or_result_is_invalid() {
    for (settings, existing_config, reason) in [
        (
            r#"{"permissions": {"allow": ["Bash(ls:*)"], "deny": "Bash(ls -R:*)"}}"#,
            "",
            "`permissions.deny` must be a list",
        ),
        ("{\n,}", "", "line 2"),
        (r#"{"permissions": {"deny": ["Bash(ls:*)"]}}"#, "rules = []", "resulting configuration is invalid"),
    ] {
        let project = TestProject::new();
        project.write_file(".claude/settings.json", settings);
        project.write_file(PROJECT_FILE, existing_config);
        let output = project.run_cli(&["import", "claude", "--write"]);
        assert!(output.status == 2 && output.stderr.contains(reason), "{}", output.stderr);
        assert_eq!(project.read_file(PROJECT_FILE).unwrap(), existing_config);
    }
}

#[test]
fn user_import_requires_human() {
    let project = create_project_with_permissions(json!({"allow": ["Bash(pwd:*)"]}));
    project.write_file("../home/.codex/rules/default.rules", "prefix_rule([\"ls\"])");
    project.write_file("../home/.codex/AGENTS.md", "Be brief.");
    let mut client = project.connect_client();
    client.start_job(build_echo_action("hello"));
    let output = project.run_cli(&["import", "codex", "--user", "--write"]);
    assert!(output.status == 1 && output.stderr.contains("descends from the MCP host"), "{}", output.stderr);
    assert_eq!(project.run_as_human(&["import", "codex", "--user", "--write"]).status, 0);
    assert_cli_decisions(&project, &[("allow", "--command", "ls")]);
    assert!(project.read_file("../config.toml").unwrap().starts_with("guidance = \"~/.codex/AGENTS.md\""));

    std::os::unix::fs::symlink(&project.root, project.project.join(".copilot-supervisor")).unwrap();
    assert!(project.run_cli(&["import", "claude", "--write"]).stderr.contains("resolves out of the project"));
}

#[test]
fn user_import_runs_from_home_directory() {
    let project = TestProject::new();
    project.write_file("../home/.claude.json", r#"{"mcpServers": {"notes": {"command": "notes-mcp"}}}"#);
    let output =
        project.build_command().current_dir(&project.home).args(["import", "claude", "--user"]).output();
    assert!(CommandOutput::from(output.unwrap()).stdout.contains("# [mcp_servers.notes]"));
}

#[test]
fn syntax_error_names_common_mistake() {
    for (tool, path, content, expected) in [
        ("claude", ".claude/settings.json", "{\n  // Team settings\n}", "Remove the comment"),
        ("claude", ".claude/settings.json", "```json\n{}\n```", "code fence"),
        ("claude", ".mcp.json", "{“mcpServers”: {}}", "typographic quotes"),
        ("codex", ".codex/config.toml", "sandbox_mode\u{a0}= 'read-only'", "no-break"),
    ] {
        let project = TestProject::new();
        project.write_file(path, content);
        let output = project.run_cli(&["import", tool]);
        assert!(output.status == 2 && output.stderr.contains(expected), "{content}: {}", output.stderr);
    }
}
