//! Follows the README from installation to a supervised job, in a temporary home directory.

use std::os::unix::fs::symlink;

use serde_json::Value;

use super::harness::{RealAgentHarness, RealHost, find_pinned_program, run_expecting_success};
use super::mocks::github::format_token;
use super::scenario::{self, AgentModel};
use crate::setup::{find_check, list_check_statuses};
use crate::support::{BINARY, CommandOutput};

/// Puts the binary on `PATH` with no flags or configuration, as `cargo install` does.
fn install_binary(rig: RealAgentHarness) -> RealAgentHarness {
    symlink(BINARY, rig.root.join("bin/copilot-supervisor")).unwrap();
    rig
}

fn run_command_line(rig: &RealAgentHarness, line: &str) -> CommandOutput {
    CommandOutput::from(
        rig.build_command(rig.root.join("bin/copilot-supervisor")).args(line.split(' ')).output().unwrap(),
    )
}

fn run_doctor(rig: &RealAgentHarness) -> Value {
    run_command_line(rig, "doctor --json").parse_json()
}

fn run_scenario_in_host(rig: &RealAgentHarness, mut host: RealHost) {
    scenario::run_scenario(&mut host.lead, &rig.project, &AgentModel::Scripted(&rig.model));
    host.finish_turn();
}

fn assert_install_round_trip(
    host: &str,
    skill: &str,
    settings: (&str, &str),
    start_host: impl Fn(&RealAgentHarness) -> RealHost,
) {
    let rig = install_binary(RealAgentHarness::new());
    let file = rig.home.join(settings.0);
    let skill = rig.home.join(skill).join("skills/supervise/SKILL.md");
    rig.write_file(&file, settings.1);
    let report = run_doctor(&rig);
    assert_eq!(
        list_check_statuses(&report, ["agent", "login", "gate", host]),
        ["ok", "ok", "ok", "warn"],
        "{report}"
    );
    assert!(report["ok"] == true && rig.model.list_requests().is_empty());

    let install = format!("install {host} --allow-read-only --json");
    let output = run_command_line(&rig, &install);
    assert!(output.status == 0 && skill.exists(), "{}", output.stderr);
    let updated_settings = rig.read_file(&file);
    assert!(
        updated_settings.contains(if host == "claude" {
            "mcp__copilot__copilot_status"
        } else {
            "HTTPS_PROXY"
        }),
        "{updated_settings}"
    );
    assert!(
        run_command_line(&rig, &install).parse_json()["changes"][0].is_null()
            && rig.read_file(&file) == updated_settings
    );
    assert_eq!(run_command_line(&rig, &format!("install {host} --remove")).status, 0);
    assert!(rig.read_file(&file).trim() == settings.1.trim() && !skill.exists(), "{}", rig.read_file(&file));
    assert!(
        run_command_line(&rig, &format!("install {host} --remove --json")).parse_json()["changes"][0]
            .is_null()
    );

    rig.write_file(&skill, "My own.");
    assert!(
        run_command_line(&rig, &format!("install {host}")).stdout.contains("has local edits")
            && rig.read_file(&skill) == "My own."
    );
    std::fs::remove_file(skill).unwrap();
    assert_eq!(list_check_statuses(&run_doctor(&rig), [host]), ["ok"]);
    run_scenario_in_host(&rig, start_host(&rig));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn install_registers_server_with_claude_code() {
    let settings =
        "{\n  \"verbose\": false,\n  \"permissions\": {\n    \"allow\": [\n      \"Read\"\n    ]\n  }\n}\n";
    assert_install_round_trip("claude", ".claude", (".claude/settings.json", settings), |rig| {
        RealHost::start_configured_claude_code(rig, "copilot")
    });
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn install_registers_server_with_codex() {
    assert_install_round_trip(
        "codex",
        ".agents",
        (".codex/config.toml", "# Mine.\nhide_agent_reasoning = true\n"),
        RealHost::start_configured_codex,
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn install_preserves_other_server_with_same_name() {
    let rig = install_binary(RealAgentHarness::new());
    run_expecting_success(
        rig.build_command(find_pinned_program("codex")).args(["mcp", "add", "copilot", "--", "other"]),
    );
    for line in ["install codex", "install codex --remove"] {
        assert!(run_command_line(&rig, line).stderr.contains("--name"));
    }
    assert_eq!(run_command_line(&rig, "install codex --name second").status, 0);
}

/// Copies the plugin marketplace as a git clone would contain it, and returns its path.
fn copy_marketplace(rig: &RealAgentHarness) -> String {
    let copy = rig.root.join("clone");
    std::fs::create_dir(&copy).unwrap();
    run_expecting_success(
        rig.build_command("cp")
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .args(["-R", ".claude-plugin", "plugins"])
            .arg(&copy),
    );
    copy.to_str().unwrap().into()
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn plugin_runs_scenario_in_claude_code() {
    let rig = install_binary(RealAgentHarness::new());
    let clone = copy_marketplace(&rig);
    for arguments in [
        &["validate", &clone][..],
        &["marketplace", "add", &clone],
        &["install", "copilot-supervisor@copilot-supervisor"],
    ] {
        run_expecting_success(rig.build_command(find_pinned_program("claude")).arg("plugin").args(arguments));
    }
    assert!(run_command_line(&rig, "install claude").stdout.contains("plugin is installed"));
    run_scenario_in_host(
        &rig,
        RealHost::start_configured_claude_code(&rig, "plugin_copilot-supervisor_copilot"),
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn plugin_runs_scenario_in_codex() {
    let rig = install_binary(RealAgentHarness::new());
    let clone = copy_marketplace(&rig);
    for arguments in [&["marketplace", "add", &clone][..], &["add", "copilot-supervisor@copilot-supervisor"]]
    {
        run_expecting_success(rig.build_command(find_pinned_program("codex")).arg("plugin").args(arguments));
    }
    assert!(run_command_line(&rig, "install codex").stdout.contains("plugin is installed"));
    run_scenario_in_host(&rig, RealHost::start_configured_codex(&rig));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn doctor_checks_login_without_printing_token() {
    let (rig, github) = RealAgentHarness::with_signed_out_account();
    let mut rig = install_binary(rig);
    let report = run_doctor(&rig);
    assert_eq!(list_check_statuses(&report, ["agent", "login", "gate"]), ["ok", "fail", "ok"], "{report}");
    assert!(find_check(&report, "login")["message"].as_str().unwrap().contains("copilot-supervisor login"));
    rig.set_variable("COPILOT_GITHUB_TOKEN", format_token("someone"));
    let output = run_command_line(&rig, "doctor");
    assert!(
        output.status == 0
            && !(output.stdout + &output.stderr).contains(&format_token("someone"))
            && github.list_called_models().is_empty()
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn doctor_fails_for_ungated_agent_and_unsafe_project() {
    let rig = install_binary(RealAgentHarness::new());
    rig.install_script(
        "copilot",
        &format!("exec {} --allow-tool=shell \"$@\"", find_pinned_program("copilot").display()),
    );
    rig.write_file(".env", "TOKEN=1");
    rig.write_file("AGENTS.md", "@.env");
    let report = run_doctor(&rig);
    assert_eq!(
        list_check_statuses(&report, ["agent", "project", "gate"]),
        ["ok", "fail", "fail"],
        "{report}"
    );
    assert!(
        find_check(&report, "gate")["message"].as_str().unwrap().starts_with("A command ran without asking"),
        "{report}"
    );
}
