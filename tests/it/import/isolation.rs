//! Tests the import of denials and writable paths from a host's sandbox settings.

use serde_json::json;

use super::*;

fn write_claude_sandbox(project: &TestProject, sandbox: Value) {
    let allow = ["Bash(cat:*)", "Bash(rm:*)", "Bash(python:*)"];
    project.write_file(
        ".claude/settings.json",
        json!({"permissions": {"allow": allow}, "sandbox": sandbox}).to_string(),
    );
}

#[test]
fn claude_sandbox_denials_become_rules_and_withhold_other_programs() {
    let project = TestProject::new();
    let absolute = format!("/{}/vault/**", project.project.display());
    write_claude_sandbox(
        &project,
        json!({
            "filesystem": {"denyRead": ["./private", "~/notes/", absolute], "denyWrite": ["migrations"]},
            "credentials": {"files": [{"path": "~/token.txt", "mode": "deny"}]},
            "network": {"deniedDomains": ["*.bad.test"]},
        }),
    );
    assert_skipped(&run_import(&project, "claude"), "Bash(python:*)", "Withheld");
    assert_cli_decisions(
        &project,
        &[
            ("deny", "--command", "cat private/a"),
            ("deny", "--command", "cat vault/a"),
            ("deny", "--read", "../home/notes/a"),
            ("deny", "--read", "../home/token.txt"),
            ("deny", "--edit", "migrations/1.sql"),
            ("deny", "--url", "https://a.bad.test"),
            ("ask", "--command", "rm migrations/1.sql"),
            ("ask", "--command", "python a.py"),
            ("allow", "--command", "cat migrations/1.sql"),
        ],
    );
}

#[test]
fn claude_allow_write_becomes_writable_unless_it_overlaps_denial() {
    let project = TestProject::new();
    let allow_write = ["~/.cache/tool/**", "//opt/build", "~/data", "~/*.log", ".git/hooks"];
    write_claude_sandbox(
        &project,
        json!({"filesystem": {"allowWrite": allow_write, "denyWrite": ["~/data/raw"]}}),
    );
    project.write_file(
        ".claude/settings.local.json",
        r#"{"sandbox": {"filesystem": {"allowWrite": ["/srv/out"]}}}"#,
    );
    let report = run_import(&project, "claude");
    let written = project.read_file(PROJECT_FILE).unwrap();
    assert!(written.contains(r#"writable = ["~/.cache/tool", "/opt/build", "/srv/out"]"#), "{written}");
    assert_skipped(&report, "allowWrite ~/data", "overlaps");
    assert_skipped(&report, "*.log", "wildcard");
    assert_skipped(&report, ".git/hooks", "already writable");
}

#[test]
fn denial_of_project_ancestor_applies_outside_workspace() {
    let project = TestProject::new();
    write_claude_sandbox(&project, json!({"filesystem": {"denyRead": ["/"], "allowRead": ["."]}}));
    run_import(&project, "claude");
    assert_cli_decisions(
        &project,
        &[("allow", "--command", "cat a"), ("allow", "--read", "a"), ("deny", "--command", "cat ../a")],
    );
}

#[test]
fn denial_that_sandbox_already_enforces_withholds_nothing() {
    let project = TestProject::new();
    write_claude_sandbox(&project, json!({"filesystem": {"denyRead": ["~/.kube"]}}));
    run_import(&project, "claude");
    assert_cli_decisions(
        &project,
        &[("allow", "--command", "python a.py"), ("deny", "--read", "../home/.kube/cache")],
    );
}

#[test]
fn denial_with_invalid_glob_withholds_all_commands() {
    let project = TestProject::new();
    write_claude_sandbox(&project, json!({"filesystem": {"denyRead": ["../*/private"]}}));
    assert_skipped(&run_import(&project, "claude"), "Bash(cat:*)", "Withheld");
}

const CODEX_RULES: &str = "prefix_rule([['cat', 'python']])";

#[test]
fn codex_profile_denials_become_rules_with_inherited_entries() {
    let project = TestProject::new();
    project.write_file(".codex/rules/default.rules", CODEX_RULES);
    project.write_file(
        "../home/.codex/config.toml",
        "[permissions.base]\nextends = ':workspace'\nfilesystem.':workspace_roots'.private = 'none'",
    );
    project.write_file(
        ".codex/config.toml",
        r#"
default_permissions = "dev"
[permissions.dev]
extends = "base"
network.domains = { "**.bad.test" = "deny", "docs.rs" = "allow" }
[permissions.dev.filesystem]
glob_scan_max_depth = 3
":minimal" = "read"
"~/notes" = "Deny"
"/opt/build" = "write"
":workspace_roots" = { "." = "write", "docs" = "read", "**/*.sqlite" = "deny" }
[permissions.unused.filesystem]
":workspace_roots" = { "src" = "deny" }
"#,
    );
    assert_skipped(&run_import(&project, "codex"), "allow python", "Withheld");
    assert_cli_decisions(
        &project,
        &[
            ("deny", "--command", "cat private/a"),
            ("deny", "--command", "cat data/users.sqlite"),
            ("deny", "--read", "../home/notes/a"),
            ("deny", "--edit", "docs/a.md"),
            ("deny", "--url", "https://bad.test"),
            ("allow", "--command", "cat docs/a.md src/a"),
        ],
    );
    let written = project.read_file(PROJECT_FILE).unwrap();
    assert!(
        written.contains(r#"writable = ["/opt/build"]"#) && written.contains(r#"mode = "required""#),
        "{written}"
    );
}

#[test]
fn undefined_or_cyclic_codex_profile_withholds_all_allows() {
    for profiles in ["", "permissions.dev.extends = 'dev'"] {
        let project = TestProject::new();
        project.write_file(".codex/rules/default.rules", CODEX_RULES);
        project.write_file(".codex/config.toml", format!("default_permissions = 'dev'\n{profiles}"));
        assert_skipped(&run_import(&project, "codex"), "allow cat", "Withheld");
    }
}

#[test]
fn denials_of_all_codex_profiles_are_imported_without_valid_default() {
    for selection in ["", "default_permissions = 'Dev'"] {
        let project = TestProject::new();
        let profile = "permissions.dev.filesystem.':workspace_roots'.private = 'deny'";
        project.write_file(".codex/config.toml", format!("{selection}\n{profile}"));
        run_import(&project, "codex");
        assert_cli_decisions(&project, &[("deny", "--read", "private/a")]);
    }
}

#[test]
fn codex_enumerated_values_match_in_any_letter_case() {
    let project = TestProject::new();
    project.write_file(".codex/rules/default.rules", "prefix_rule(['rm'], decision = 'Forbidden')");
    project.write_file(
        ".codex/config.toml",
        "sandbox_mode = 'Workspace-Write'\n[mcp_servers.db]\ncommand = 'db'\ntools.drop.approval_mode = 'PROMPT'",
    );
    run_import(&project, "codex");
    assert_cli_decisions(&project, &[("deny", "--command", "rm a"), ("human", "--tool", "db/drop")]);
    assert!(project.read_file(PROJECT_FILE).unwrap().contains(r#"mode = "required""#));
}
