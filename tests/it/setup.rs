//! Tests `doctor`, `init`, `validate`, the help output, and the parts of `install` that need no host.

use std::fs;
use std::process::{Command, Stdio};

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};
use serde_json::{Value, json};

use crate::support::{BINARY, CommandOutput, TestProject};

/// Returns the status of each check in `names`.
pub fn list_check_statuses<const N: usize>(report: &Value, names: [&str; N]) -> [String; N] {
    names.map(|name| find_check(report, name)["status"].as_str().unwrap().to_owned())
}

pub fn find_check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == name)
        .unwrap_or_else(|| panic!("no {name}: {report}"))
}

#[test]
fn doctor_passes_on_fixture_without_side_effects() {
    let test_project = TestProject::new();
    let output = test_project.run_cli(&["doctor", "--fixture", "--json"]);
    assert_eq!(
        (
            output.status,
            list_check_statuses(
                &output.parse_json(),
                ["configuration", "store", "agent", "login", "project", "gate"]
            )
        ),
        (0, ["ok"; 6].map(String::from))
    );
    assert!(
        find_check(&output.parse_json(), "gate")["message"]
            .as_str()
            .unwrap()
            .contains("TEST_FIXTURE_NOT_COPILOT")
    );
    assert!(
        test_project.run_cli(&["jobs", "list", "--json"]).parse_json()["items"] == json!([])
            && fs::read_dir(&test_project.project).unwrap().count() == 0
    );
    let output = CommandOutput::from(
        test_project
            .build_command()
            .current_dir(&test_project.home)
            .args(["doctor", "--fixture"])
            .output()
            .unwrap(),
    );
    assert!(output.status == 0 && output.stdout.contains("cannot be a project root"), "{}", output.stdout);
}

#[test]
fn doctor_reports_failed_check_with_hint() {
    let test_project = TestProject::new();
    let signed_out = test_project
        .format_agent_table("mine", json!({"session/new": {"error": {"code": -32000, "message": "no"}}}));
    for (config, name, expected) in [
        (
            "[agents.copilot]\ncommand = ['no-such-copilot']".to_owned(),
            "agent",
            "npm install -g @github/copilot",
        ),
        (format!("default_agent = 'mine'\n{signed_out}"), "login", "not signed in"),
        ("[limits]\nsesions = 1".into(), "configuration", "config.toml:2"),
    ] {
        fs::write(test_project.get_config_path(), config).unwrap();
        let output = test_project.run_cli(&["doctor", "--json"]);
        let check = find_check(&output.parse_json(), name).clone();
        assert!(
            output.status == 1
                && check["status"] == "fail"
                && check["message"].as_str().unwrap().contains(expected),
            "{check}"
        );
    }
    test_project.write_config("");
    fs::write(test_project.state.join("store.sqlite"), [7; 8192]).unwrap();
    assert_eq!(
        list_check_statuses(
            &test_project.run_cli(&["doctor", "--fixture", "--json"]).parse_json(),
            ["store", "agent"]
        ),
        ["fail", "skipped"]
    );
}

#[test]
fn init_writes_valid_files_without_overwriting() {
    let test_project = TestProject::new();
    test_project.write_file("AGENTS.md", "Mine.");
    assert_eq!(
        test_project.run_cli(&["init", "--json"]).parse_json()["written"].as_array().unwrap().len(),
        3
    );
    let report = test_project.run_cli(&["init", "--all", "--json"]).parse_json();
    assert_eq!([&report["written"], &report["kept"]].map(|list| list.as_array().unwrap().len()), [16, 4]);
    assert_eq!(test_project.read_file("AGENTS.md").unwrap(), "Mine.");
    let report = test_project.run_cli(&["validate", "--json"]).parse_json();
    assert!(
        report["ok"] == true
            && report["files"].as_array().unwrap().len() == 18
            && !report.to_string().contains("warnings"),
        "{report}"
    );

    // Every commented-out setting must be valid when it is uncommented.
    let config = test_project.read_file(".copilot-supervisor/config.toml").unwrap();
    let lines =
        config.lines().filter(|line| !line.starts_with("# ")).map(|line| line.trim_start_matches('#'));
    test_project.write_file(".copilot-supervisor/config.toml", lines.collect::<Vec<_>>().join("\n"));
    assert_eq!(
        test_project.run_cli(&["policy", "check", "--edit", "migrations/1.sql", "--json"]).parse_json()["decision"],
        "deny"
    );

    let symlinked_project = TestProject::new();
    std::os::unix::fs::symlink(&symlinked_project.home, symlinked_project.project.join(".github")).unwrap();
    assert!(
        symlinked_project.run_cli(&["init"]).stderr.contains("outside the project")
            && !symlinked_project.home.join("memory-identity.md").exists()
    );
}

#[test]
fn validate_reports_each_invalid_file_with_line_number() {
    let test_project = TestProject::new();
    test_project.write_file(".copilot-supervisor/config.toml", "\n[sandbox]\nmode = 'of'");
    test_project.write_file("plans/a.yml", "phases:\n  - id: a\n    description: A\n    dependsOn: b");
    test_project.write_file("other.yaml", "not: a plan");
    test_project.write_file(".github/agents/bad.md", "---\nname: a\ndescription: a: b\n---\nText");
    test_project.write_file(".github/agents/empty.md", "---\nname: a\n---\n");
    test_project.write_file(".github/agents/good.md", "\u{feff}---\r\ntools: [bash]\r\n---\r\nText");
    test_project.write_file(".claude/skills/s/SKILL.md", "# No front matter");
    let output = test_project.run_cli(&["validate"]);
    for expected in [
        "config.toml:3",
        "plans/a.yml:4",
        "bad.md:3",
        "empty.md has no prompt",
        "ok       .github/agents/good.md",
        "`tools` is ignored",
        "SKILL.md:1",
    ] {
        assert!(output.stdout.contains(expected), "{expected}: {}", output.stdout);
    }
    assert!(output.status == 2 && !output.stdout.contains("other.yaml"));
}

#[test]
fn validate_checks_user_config_from_home_directory() {
    let test_project = TestProject::new();
    let run_in_home = |arguments: &[&str]| {
        CommandOutput::from(
            test_project.build_command().current_dir(&test_project.home).args(arguments).output().unwrap(),
        )
    };
    let report = run_in_home(&["validate", "--json"]).parse_json();
    assert_eq!(
        report,
        json!({"ok": true, "files": [{"file": test_project.get_config_path(), "kind": "configuration"}]})
    );
    let plan = run_in_home(&["validate", "phases.yaml"]);
    assert!(plan.status == 2 && plan.stderr.contains("--project-root"), "{}", plan.stderr);
    test_project.write_config("[limit]");
    let output = run_in_home(&["validate"]);
    assert!(output.status == 2 && output.stdout.contains("config.toml:2: unknown key"), "{}", output.stdout);
}

#[test]
fn install_reports_current_and_previous_server_flags() {
    let test_project = TestProject::new();
    let file = "../home/.codex/config.toml";
    test_project.write_file(
        file,
        format!("[mcp_servers.copilot]\ncommand = '{BINARY}'\nargs = ['--approver', 'human']"),
    );
    let install_and_get_notes = |flags: &[&str]| {
        let mut install = Command::new(BINARY);
        install.env_clear().env("HOME", &test_project.home).args(["install", "codex", "--json"]).args(flags);
        CommandOutput::from(install.current_dir(&test_project.project).output().unwrap()).parse_json()["notes"]
            .take()
    };
    assert_eq!(install_and_get_notes(&[]), json!(["Server flags: `--approver human`."]));
    assert_eq!(
        install_and_get_notes(&["--", "--toolsets", "all"]),
        json!(["Server flags: `--toolsets all` (previously `--approver human`)."])
    );
    assert!(test_project.read_file(file).unwrap().contains(r#"args = ["--toolsets", "all"]"#));
}

#[test]
fn install_print_matches_plugin_without_writing_files() {
    let mut test_project = TestProject::new();
    test_project.state = test_project.root.join("state");
    let printed =
        test_project.run_cli(&["install", "claude", "--print", "--", "--toolsets", "all"]).parse_json();
    let arguments = json!([
        "--state-dir",
        test_project.state,
        "--config",
        test_project.get_config_path(),
        "--toolsets",
        "all"
    ]);
    assert_eq!(
        [&printed["mcpServers"]["copilot"]["command"], &printed["mcpServers"]["copilot"]["args"]],
        [&json!(BINARY), &arguments]
    );
    assert_eq!(test_project.run_cli(&["install", "claude", "--print", "--", "--toolset"]).status, 2);
    assert!(
        test_project
            .run_cli(&["install", "claude", "--print", "--", "--config", "a.toml"])
            .stderr
            .contains("before")
    );
    assert!(!test_project.home.join(".claude").exists() && !test_project.state.exists());

    let list_variables = || {
        test_project.run_cli(&["install", "codex", "--print"]).parse_json()["mcpServers"]["copilot"]["env_vars"]
            .take()
    };
    let plugin: Value =
        serde_json::from_str(include_str!("../../plugins/copilot-supervisor/.mcp.json")).unwrap();
    assert_eq!(
        plugin["mcpServers"]["copilot"]["env_vars"],
        list_variables(),
        "`install codex --print` gives the list for .mcp.json"
    );
    test_project.write_config("[agents.copilot]\npass_env = ['MY_KEY']");
    assert!(
        ["MY_KEY", "HTTPS_PROXY", "NODE_EXTRA_CA_CERTS", "GH_TOKEN"]
            .iter()
            .all(|name| list_variables().as_array().unwrap().contains(&json!(name)))
    );
    let manifest: Value =
        serde_json::from_str(include_str!("../../plugins/copilot-supervisor/.claude-plugin/plugin.json"))
            .unwrap();
    assert_eq!(manifest["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn server_offers_skill_as_mcp_prompt() {
    let test_project = TestProject::new();
    for lifecycle in [McpLifecycle::Legacy, McpLifecycle::Modern] {
        let mut host = McpHost::connect_to_server(&mut test_project.build_command(), lifecycle).unwrap();
        assert_eq!(host.send_request("prompts/list", json!({})).unwrap()["prompts"][0]["name"], "supervise");
        let prompt = host
            .send_request("prompts/get", json!({"name": "supervise", "arguments": {"task": "Add tests"}}))
            .unwrap();
        let text = prompt["messages"][0]["content"]["text"].as_str().unwrap();
        assert!(text.starts_with("# Supervising") && text.ends_with("Add tests"));
    }
}

#[test]
fn help_commands_print_without_error_on_closed_pipe() {
    let test_project = TestProject::new();
    for (arguments, expected) in [
        (&["exec", "--help"][..], "Examples:\n  copilot-supervisor exec"),
        (&["completions", "bash"], "--max-parallel"),
        (&["man"], ".SH \"MEMORY SEARCH\""),
        (&["agent", "types"], "coder"),
    ] {
        let printed = test_project.run_cli(arguments).stdout;
        assert!(
            printed.contains(expected) && !printed.contains("keeper") && !printed.contains('\u{1b}'),
            "{arguments:?}"
        );
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let closed = test_project
            .build_command()
            .args(arguments)
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&closed.stderr), "", "{arguments:?}");
    }
    let committed_schemas =
        [include_str!("../../schemas/config.json"), include_str!("../../schemas/plan.json")];
    assert!(
        ["config", "plan"].map(|schema_name| test_project.run_cli(&["schema", schema_name]).stdout)
            == committed_schemas,
        "`schema config` and `schema plan` give the files in schemas/"
    );
}

#[test]
fn install_allowlists_plugin_tools_by_prefixed_name() {
    let test_project = TestProject::new();
    let settings = "../home/.claude/settings.json";
    test_project
        .write_file(settings, r#"{"enabledPlugins": {"copilot-supervisor@copilot-supervisor": true}}"#);
    assert_eq!(test_project.run_as_human(&["install", "claude", "--allow-read-only"]).status, 0);
    assert!(
        test_project
            .read_file(settings)
            .unwrap()
            .contains("mcp__plugin_copilot-supervisor_copilot__copilot_status")
    );
    assert!(
        test_project.run_cli(&["install", "claude", "--", "--approver", "human"]).stderr.contains("no flags")
    );
    assert_eq!(test_project.run_cli(&["install", "claude", "--remove"]).status, 0);
    assert!(!test_project.read_file(settings).unwrap().contains("mcp__"));
}
