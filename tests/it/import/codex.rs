use super::*;

const RULES: &str = r#"
# prefix_rule(pattern = ["rm"])
prefix_rule(pattern=["cargo", ["test", 'build']])
prefix_rule(
    pattern = ["git", "push"],  # a comment with a ) in it
    decision = "prompt",
    match = [["git", "push"], "git push origin"],
)
prefix_rule(["rm", "-rf"], "forbidden", justification = "Use \"trash\".")
prefix_rule(pattern=["echo", "a b", "*"], decision="allow")
"#;

#[test]
fn prefix_rules_preserve_commands_and_decisions() {
    let project = TestProject::new();
    project.write_file(".codex/rules/default.rules", RULES);
    run_import(&project, "codex");
    assert_cli_decisions(
        &project,
        &[
            ("allow", "--command", "cargo build --release"),
            ("ask", "--command", "cargo publish"),
            ("human", "--command", "git push"),
            ("deny", "--command", "rm -rf a"),
            ("ask", "--command", "rm a"),
            ("ask", "--command", "echo a b c"),
        ],
    );
    assert!(project.read_file(PROJECT_FILE).unwrap().contains("trash"));
}

#[test]
fn unsupported_statement_withholds_all_allows() {
    for statement in [
        "prefix_rule(pattern = RISKY, decision = \"forbidden\")",
        "if False:\n  prefix_rule([\"ls\"])",
        "prefix_rule([\"ls\"], decison = \"prompt\")",
        "prefix_rule([\"é",
    ] {
        let project = TestProject::new();
        project.write_file(".codex/rules/a.rules", RULES);
        project.write_file(".codex/rules/b.rules", statement);
        assert_skipped(&run_import(&project, "codex"), "cargo test", "b.rules:1");
        assert_cli_decisions(
            &project,
            &[
                ("ask", "--command", "cargo test"),
                ("ask", "--command", "ls"),
                ("deny", "--command", "rm -rf a"),
            ],
        );
    }
}

#[test]
fn server_import_preserves_tool_filters_but_not_modes() {
    let project = TestProject::new();
    project.write_file(
        ".codex/config.toml",
        r#"
approval_policy = "never"
sandbox_mode = "danger-full-access"
[mcp_servers.notes]
command = "notes-mcp"
env_vars = ["NOTES_KEY"]
enabled_tools = ["search", "add", "wipe"]
disabled_tools = ["wipe"]
default_tools_approval_mode = "approve"
tools.search.approval_mode = "approve"
[mcp_servers.off]
command = "off-mcp"
enabled = false
"#,
    );
    let (report, written) = (run_import(&project, "codex"), project.read_file(PROJECT_FILE).unwrap());
    assert!(
        written.contains("tools = [\"add\", \"search\"]\npass_env = [\"NOTES_KEY\"]")
            && !written.contains("sandbox")
    );
    assert_cli_decisions(
        &project,
        &[
            ("allow", "--tool", "notes/search"),
            ("ask", "--tool", "notes/add"),
            ("deny", "--tool", "notes/wipe"),
        ],
    );
    for item in ["approval_policy", "sandbox_mode", "default_tools_approval_mode", "server off"] {
        assert_skipped(&report, item, "disable");
    }
}

#[test]
fn user_and_project_server_tables_restrict_each_other() {
    for (restriction, decision) in [
        ("disabled_tools = ['drop']", "deny"),
        ("enabled = false", "ask"),
        ("enabled_tools = ['query']", "ask"),
    ] {
        let project = TestProject::with_config(&format_rule("allow", "tool = 'db/drop'"));
        project.write_file(".codex/config.toml", format!("[mcp_servers.db]\n{restriction}"));
        run_import(&project, "codex");
        assert_cli_decisions(&project, &[(decision, "--tool", "db/drop")]);

        let project = TestProject::new();
        let server = "[mcp_servers.db]\ncommand = 'db-mcp'\n";
        project.write_file("../home/.codex/config.toml", format!("{server}{restriction}"));
        project.write_file(".codex/config.toml", format!("{server}tools.drop.approval_mode = 'approve'"));
        assert_skipped(&run_import(&project, "codex"), "approval_mode", "Withheld");
    }
}

#[test]
fn rules_file_with_carriage_returns_is_imported() {
    let project = TestProject::new();
    project.write_file(".codex/rules/default.rules", RULES.replace('\n', "\r"));
    run_import(&project, "codex");
    assert_cli_decisions(
        &project,
        &[("deny", "--command", "rm -rf a"), ("allow", "--command", "cargo test")],
    );
}
