//! Runs the main scenario on the user's Copilot account, with natural-language prompts.

use std::process::Command;
use std::{env, fs};

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};

use super::scenario::{self, AgentModel};
use crate::support::{BINARY, TestProject};

#[test]
#[ignore = "spends requests of a real account: run scripts/test-account"]
fn main_scenario_passes_with_real_model() {
    // `cargo test -- --ignored` also runs this test, and must not use any credits.
    assert!(env::var_os("COPILOT_SUPERVISOR_USE_MY_ACCOUNT").is_some(), "run scripts/test-account");
    let test_project = TestProject::new();
    // The user's rules could decide a request before the test receives it.
    fs::write(test_project.get_config_path(), "").unwrap();

    let mut server = Command::new(BINARY);
    server.current_dir(&test_project.project).arg("--state-dir").arg(&test_project.state);
    server.arg("--config").arg(test_project.get_config_path());
    scenario::run_scenario(
        &mut McpHost::connect_to_server(&mut server, McpLifecycle::Modern).unwrap(),
        &test_project.project,
        &AgentModel::Real,
    );
}
