use serde_json::json;

use super::*;
use crate::rules::assert_command_decisions;

#[test]
fn only_prefix_pattern_becomes_allow_rule() {
    let project = create_project_with_permissions(json!({
        "allow": ["Bash(cargo test:*)", "Bash(git *)", "Bash(npm test)", "Bash(make * clean)", "Bash", "Bash(a && b:*)"],
        "ask": ["Bash(git push:*)"],
        "deny": ["Bash(git reset --hard*)", "Bash(sudo:*)", "Bash(STAGE=live deploy:*)"],
        "defaultMode": "bypassPermissions",
    }));
    let report = run_import(&project, "claude");
    assert_cli_decisions(
        &project,
        &[
            ("allow", "--command", "cargo test -p a"),
            ("allow", "--command", "git status"),
            ("human", "--command", "git push"),
            ("deny", "--command", "git reset --hard=x"),
            ("deny", "--command", "sudo ls"),
            ("deny", "--command", "STAGE=live deploy"),
            ("ask", "--command", "npm test -- --update"),
            ("ask", "--command", "make install"),
            ("ask", "--command", "a"),
        ],
    );
    assert_skipped(&report, "npm test", "exact");
    assert_skipped(&report, "make * clean", "wildcard");
    assert_skipped(&report, "defaultMode", "never disables approvals");
    assert!(report["notes"].to_string().contains("Broadened"));
}

#[test]
fn unsupported_restriction_withholds_overlapping_allows() {
    let allow = json!(["Bash(git:*)", "Bash(mkfs.ext4:*)", "WebFetch(domain:docs.rs)"]);
    for (deny, git, fetch) in
        [("Bash(* --force)", "ask", "allow"), ("Bash(mkfs*)", "allow", "allow"), ("Bash(rm", "ask", "ask")]
    {
        let project = create_project_with_permissions(json!({"allow": allow, "deny": [deny]}));
        assert_skipped(&run_import(&project, "claude"), "mkfs.ext4", "Withheld");
        assert_cli_decisions(
            &project,
            &[(git, "--command", "git log"), (fetch, "--url", "https://docs.rs/a")],
        );
    }
}

#[test]
fn pre_tool_hook_withholds_allows_of_its_tool() {
    let project = create_project_with_permissions(json!({"allow": ["Bash(git:*)", "Edit(src/**)"]}));
    project.write_file(
        ".claude/settings.local.json",
        r#"{"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": []}]}}"#,
    );
    assert_skipped(&run_import(&project, "claude"), "Bash(git:*)", "PreToolUse");
    assert_cli_decisions(&project, &[("ask", "--command", "git log"), ("allow", "--edit", "src/a.rs")]);
}

#[test]
fn user_denials_withhold_project_allows() {
    let project = create_project_with_permissions(json!({"allow": ["Bash(git:*)", "Bash(ls:*)"]}));
    project.write_file("../home/.claude/settings.json", r#"{"permissions": {"deny": ["Bash(git push:*)"]}}"#);
    assert_skipped(&run_import(&project, "claude"), "Bash(git:*)", "--user first");
    assert_eq!(project.run_as_human(&["import", "claude", "--user", "--write"]).status, 0);
    run_import(&project, "claude");
    assert_cli_decisions(&project, &[("allow", "--command", "git log"), ("deny", "--command", "git push")]);
}

#[test]
fn paths_convert_to_narrow_allows_and_broad_restrictions() {
    let project = create_project_with_permissions(json!({
        "allow": ["Edit(/src/**)", "Edit(*.{md,sh})", "Write(docs/**)", "Edit(.//tmp/**)", "Edit(.)"],
        "deny": ["Read(private/**)", "Edit(*.lock)", "Read(//etc/shadow)", "WebFetch(domain:bad.test)"],
    }));
    run_import(&project, "claude");
    assert_cli_decisions(
        &project,
        &[
            ("allow", "--edit", "src/a/b.rs"),
            ("ask", "--edit", "vendor/src/b.rs"),
            ("ask", "--edit", "run.sh"),
            ("ask", "--edit", "docs/a.md"),
            ("deny", "--edit", "src/a/Cargo.lock"),
            ("deny", "--read", "a/private/b.txt"),
            ("deny", "--command", "cat private/b.txt"),
            ("deny", "--url", "https://bad.test/"),
        ],
    );
    let written = project.read_file(PROJECT_FILE).unwrap();
    assert!(
        written.contains("decision = \"ask\"\nkind = [\"delete\", \"move\"]\npaths = \"src/**\""),
        "{written}"
    );
    assert!(!written.contains("tmp"));
}

#[test]
fn servers_are_imported_with_named_tools_without_secrets() {
    let project = create_project_with_permissions(json!({"allow": [
        "mcp__my_notes__search", "mcp__web__get", "mcp__bare",
        "Bash(curl -H \"Authorization: Bearer swordfish\":*)", "Bash(API_KEY=swordfish make)",
    ]}));
    let servers = json!({
        "my.notes": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory@2025.4.25"],
                     "env": {"LEVEL": "debug", "NOTES_KEY": "swordfish", "DSN": "pg://a:swordfish@db/x", "*": "swordfish1"}},
        "bare": {"command": "bare-mcp"},
        "web": {"type": "http", "url": "https://example.com/?key=swordfish"},
        "flag": {"command": "db-mcp", "args": ["--api-key", "swordfish"]},
        "address": {"command": "db-mcp", "args": ["postgres://me:swordfish@db/app"]},
        "copilot": {"command": "/bin/copilot-supervisor"},
    });
    project.write_file(".mcp.json", json!({"mcpServers": servers}).to_string());
    let (report, written) = (run_import(&project, "claude"), project.read_file(PROJECT_FILE).unwrap());
    assert!(!format!("{report}{written}").contains("swordfish"), "{report:#}");
    assert!(
        written.contains(
            "tools = [\"search\"]\nenv = { LEVEL = \"debug\" }\npass_env = [\"DSN\", \"NOTES_KEY\"]"
        ),
        "{written}"
    );
    assert!(written.contains("# [mcp_servers.bare]"));
    for (item, reason) in [
        ("server bare", "uncomment"),
        ("server web", "secret"),
        ("server flag", "secret"),
        ("server address", "secret"),
        ("server copilot", "this program"),
    ] {
        assert_skipped(&report, item, reason);
    }
    assert_cli_decisions(&project, &[("allow", "--tool", "my_notes/search"), ("ask", "--tool", "web/get")]);
}

#[test]
fn broad_allow_excludes_actions_that_claude_always_asks_about() {
    let allow =
        ["Edit", "Edit(**)", "Edit(.husky/**)", "Edit(/web/**)", "Bash(find:*)", "Bash(cargo test:*)"];
    let project = create_project_with_permissions(json!({"allow": allow}));
    run_import(&project, "claude");
    for path in ["a.txt", ".husky/pre-commit", "web/.vscode/tasks.json", "web/.envrc2", "web/a/lefthook.yml"]
    {
        assert_cli_decisions(&project, &[("ask", "--edit", path)]);
    }
    assert_cli_decisions(
        &project,
        &[
            ("allow", "--edit", "web/a.js"),
            ("ask", "--command", "find . -delete"),
            ("allow", "--command", "cargo test"),
        ],
    );
}

#[test]
fn executable_config_is_not_allowed_by_name_or_directory() {
    let wrapper = "gradle/wrapper/gradle-wrapper.properties";
    let allow = [wrapper, "Lefthook.yml", "web", "notes.md"].map(|path| format!("Edit({path})"));
    let project = create_project_with_permissions(json!({"allow": allow}));
    let report = run_import(&project, "claude");
    for path in [wrapper, "Lefthook.yml"] {
        assert_skipped(&report, path, "regardless of its rules");
    }
    for path in [wrapper, "web/.husky/pre-commit", "web/a/maven-wrapper.properties"] {
        assert_cli_decisions(&project, &[("ask", "--edit", path)]);
    }
    assert_cli_decisions(&project, &[("allow", "--edit", "web/a/b.js"), ("allow", "--edit", "notes.md")]);
}

#[test]
fn unsupported_project_restriction_suspends_user_allows() {
    let project = create_project_with_permissions(json!({"deny": ["Bash(* --force)"]}));
    project.write_config(
        &[format_rule("allow", "command = 'git push'"), format_rule("allow", "tool = ['db/drop']")].concat(),
    );
    let project_settings =
        json!({"disabledMcpServers": ["db"], "mcpServers": {"notes": {"command": "notes-mcp"}}});
    project.write_file(
        "../home/.claude.json",
        json!({"projects": {project.project.to_str().unwrap(): project_settings}}).to_string(),
    );
    assert_skipped(&run_import(&project, "claude"), "server notes", "personal");
    assert_cli_decisions(&project, &[("ask", "--command", "git push --force"), ("ask", "--tool", "db/drop")]);
}

#[test]
fn labelled_password_is_neither_copied_nor_printed() {
    let commands = ["mysql -u root -pswordfish", "sshpass -p swordfish ssh", "redis-cli -a swordfish"];
    let project = create_project_with_permissions(
        json!({"allow": commands.map(|command| format!("Bash({command}:*)"))}),
    );
    let servers = json!({
        "a": {"command": "a", "args": ["--config", r#"{"user":"me","apiKey":"swordfish"}"#]},
        "b": {"command": "b", "args": ["--header", "X-Api-Key:swordfish"]},
        "c": {"command": "c", "args": ["-u", "root", "-pswordfish"]},
        "d": {"command": "d", "env": {"DB_PW": "swordfish", "BEARER": "swordfish"}},
    });
    project.write_file(".mcp.json", json!({"mcpServers": servers}).to_string());
    let output = format!("{:#}{}", run_import(&project, "claude"), project.read_file(PROJECT_FILE).unwrap());
    assert!(!output.contains("swordfish"), "{output}");
}

#[test]
fn search_is_allowed_unless_it_would_read_guarded_file() {
    let project = create_project_with_permissions(
        json!({"allow": ["Bash(grep:*)", "Bash(rg:*)"], "deny": ["Read(./.env)", "Read(*.sql)"]}),
    );
    for path in [".env", "src/a.rs", "db/a.rs", "db/old/dump.SQL"] {
        project.write_file(path, "");
    }
    run_import(&project, "claude");
    let commands = [
        "grep -rn x src",
        "rg x src",
        "cd src && grep -RnZ x .",
        "cd src && grep -r x",
        "grep -r x --include='*.rs' .",
    ];
    assert_command_decisions(&project, "allow", &commands);
    assert_command_decisions(
        &project,
        "ask",
        &["grep -rn x .", "grep -rn x src db", "rg x", "rg x db", "cd db && grep -RnZ x ."],
    );
}

#[test]
fn wildcard_denial_covers_only_matching_commands() {
    let deny = ["git push * --force", "git * production", "git clean -f*", "cat *.sql", "npm run deploy*"];
    let allow = ["Bash(git:*)", "Bash(cat:*)", "Bash(npm run:*)"];
    let project = create_project_with_permissions(
        json!({"allow": allow, "deny": deny.map(|pattern| format!("Bash({pattern})"))}),
    );
    run_import(&project, "claude");
    assert_command_decisions(
        &project,
        "deny",
        &[
            "git push origin main --force",
            "git push --force origin",
            "git push origin production",
            "git clean -df",
            "cat a db/dump.sql",
            "npm run deploy:eu",
        ],
    );
    let commands = ["git push origin main", "git log", "git clean -n", "cat a", "npm run build"];
    assert_command_decisions(&project, "allow", &commands);
}

#[test]
fn background_parameter_denial_becomes_risk_rule() {
    let deny = ["Bash(run_in_background:true)", "Bash(timeout:*)", "Bash(command:rm *)", "bash(curl:*)"];
    let project = create_project_with_permissions(json!({"allow": ["Bash(make:*)"], "deny": deny}));
    run_import(&project, "claude");
    assert_command_decisions(&project, "deny", &["make &", "timeout 5 make", "rm a", "curl a"]);
    assert_command_decisions(&project, "allow", &["make"]);
    let policy = &crate::rules::load_config_snapshot(&project).policy;
    let mut request = policy.context.build_request(copilot_supervisor::Kind::Execute, "make");
    request.is_background = true;
    assert_eq!(json!(policy.explain_request("fixture", &request).decision), "deny");
}

#[test]
fn unsupported_parameter_denial_withholds_allows_of_its_tool() {
    let project =
        create_project_with_permissions(json!({"allow": ["Bash(make:*)"], "deny": ["Bash(timeout:600000)"]}));
    assert_skipped(&run_import(&project, "claude"), "Bash(make:*)", "Withheld");
}

#[test]
fn user_denial_with_option_withholds_project_allow_with_operand() {
    let project = create_project_with_permissions(json!({"allow": ["Bash(git push origin:*)"]}));
    project.write_file(
        "../home/.claude/settings.json",
        r#"{"permissions": {"deny": ["Bash(git push * --force)"]}}"#,
    );
    assert_skipped(&run_import(&project, "claude"), "git push origin", "--user first");
}

#[test]
fn denial_with_pasted_whitespace_is_imported() {
    let deny = ["Bash(git\u{a0}push:*)", "Bash(rm\u{200b} -rf:*)", "Read( private )"];
    let project = create_project_with_permissions(json!({"deny": deny}));
    run_import(&project, "claude");
    assert_command_decisions(&project, "deny", &["git push", "rm -rf a", "cat private/a"]);
}

#[test]
fn wildcard_denial_matches_inside_quoted_argument() {
    let deny = ["Bash(psql *DROP TABLE*)", "Bash(ssh * rm -rf *)"];
    let project =
        create_project_with_permissions(json!({"allow": ["Bash(psql:*)", "Bash(ssh:*)"], "deny": deny}));
    run_import(&project, "claude");
    assert_command_decisions(&project, "deny", &["psql -c 'DROP TABLE users'", "ssh host 'rm -rf data'"]);
    assert_command_decisions(&project, "allow", &["psql -c 'SELECT 1'", "ssh host 'ls -l'"]);
}
