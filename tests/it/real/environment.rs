//! The environment variables and instructions that Copilot and its commands receive.

mod installation;
mod instructions;

use super::harness::steps::{build_bash_call, build_sequential_script, build_text_script};
use super::harness::{LeadActions, RealAgentHarness, assert_completed};

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn approved_command_receives_no_token_or_host_key() {
    let mut harness = RealAgentHarness::new();
    for name in
        ["GH_TOKEN", "GITHUB_TOKEN", "COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_API_KEY", "ANTHROPIC_API_KEY"]
    {
        harness.set_variable(name, "plum-pudding");
    }
    let seen = read_command_environment(&harness);
    assert!(seen.contains("HOME="), "{seen}");
    assert_eq!(seen.lines().find(|line| line.contains("plum-pudding")), None);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn approved_command_receives_user_home_proxy_and_toolchains() {
    let mut harness = RealAgentHarness::new();
    let toolchains =
        ["CARGO_HOME", "RUSTUP_HOME", "NVM_DIR", "PYENV_ROOT", "VIRTUAL_ENV", "GOPATH", "JAVA_HOME"];
    for name in toolchains {
        harness.set_variable(name, harness.home.join(name));
    }
    let seen = read_command_environment(&harness);
    for name in toolchains.into_iter().chain(["HOME", "HTTPS_PROXY", "NO_PROXY"]) {
        let expected = format!("{name}={}", harness.env[name].display());
        assert!(seen.lines().any(|line| line == expected), "{expected} is not in {seen}");
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn approved_command_finds_programs_on_user_path() {
    let harness = RealAgentHarness::new();
    harness.install_script("users-own-tool", "touch found");
    run_approved_command(&harness, "users-own-tool");
    assert!(harness.has_file("found"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn user_and_project_instructions_reach_model() {
    let harness = RealAgentHarness::new();
    harness.write_file(harness.home.join(".copilot/copilot-instructions.md"), "The user likes short names.");
    harness.write_file("AGENTS.md", "The project likes long tests.");
    assert_completed(&harness.connect_client().start_job(&build_text_script("Noted.")));
    assert!(harness.model.has_received_text("The user likes short names."));
    assert!(harness.model.has_received_text("The project likes long tests."));
}

/// Reads the environment from a file, because Copilot masks secrets in the output that it reports.
fn read_command_environment(harness: &RealAgentHarness) -> String {
    run_approved_command(harness, "env > seen.txt");
    harness.read_file("seen.txt")
}

fn run_approved_command(harness: &RealAgentHarness, command: &str) {
    let mut client = harness.connect_client();
    let job = client.start_job(&build_sequential_script([build_bash_call(command)]));
    assert_completed(&client.approve_request(&job));
}
