//! Tests dependencies on the installed Copilot's version, environment variables and compiled code.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::real::harness::steps::{build_sequential_script, build_text_script, build_view_call};
use crate::real::harness::{
    LeadActions, RealAgentHarness, assert_completed, find_pinned_program, programs, run_expecting_success,
};
use crate::support::wait_until;

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn version_below_minimum_is_refused_with_upgrade_command() {
    let (mut harness, github) = RealAgentHarness::with_signed_in_account(&[]);
    harness.set_variable("COPILOT_CLI_PATH", programs::find_installed("copilot-unsupported", "copilot"));
    let error_message = harness.connect_client().start_job("Hello.");
    assert_eq!(error_message["code"], "agent_unavailable", "{error_message}");
    let minimum_version = run_expecting_success(
        harness.build_command(programs::find_installed("copilot-minimum", "copilot")).arg("--version"),
    );
    assert!(minimum_version.contains("1.0.89"), "{minimum_version}");
    for expected in ["1.0.88", "1.0.89 or later", "npm install -g @github/copilot@latest"] {
        assert!(error_message["error"].as_str().unwrap().contains(expected), "{error_message}");
    }
    assert!(github.list_called_models().is_empty());
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn codex_entry_and_plugin_pass_every_provider_variable() {
    let harness = RealAgentHarness::new();
    let help = run_expecting_success(
        harness.build_command(find_pinned_program("copilot")).args(["help", "environment"]),
    );
    let words = help.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let mut expected_names: Vec<_> = words.filter(|word| word.starts_with("COPILOT_PROVIDER_")).collect();
    assert!(expected_names.contains(&"COPILOT_PROVIDER_BASE_URL"), "{help}");
    expected_names.push("COPILOT_CUSTOM_INSTRUCTIONS_DIRS");

    let plugin: Value =
        serde_json::from_str(include_str!("../../../../plugins/copilot-supervisor/.mcp.json")).unwrap();
    for entry in [harness.run_cli(&["install", "codex", "--print"]).parse_json(), plugin] {
        let names = entry["mcpServers"]["copilot"]["env_vars"].as_array().unwrap();
        let missing_names: Vec<_> =
            expected_names.iter().filter(|name| !names.contains(&json!(name))).collect();
        assert!(missing_names.is_empty(), "{missing_names:?}");
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn compiled_code_of_session_is_removed_when_server_exits_or_is_killed() {
    let harness = RealAgentHarness::new();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut client = harness.connect_client();
        let job = client.start_job(&build_text_script("Hello."));
        let session_directory = harness.get_work_directory().join(job["sessionId"].as_str().unwrap());
        let copy = session_directory.join("tmp/node-compile-cache");
        assert!(copy.is_dir());
        kill(Pid::from_raw(client.server.id().cast_signed()), signal).unwrap();
        wait_until("the removal of the compiled code", || !copy.exists());
        assert!(session_directory.join("home/session-state").is_dir());
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn warm_up_directory_is_removed_when_program_is_gone_or_unused() {
    let mut harness = RealAgentHarness::new();
    let root = harness.home.join(".local/state/copilot-supervisor/copilot-warm-up");
    let list_directories =
        || -> Vec<PathBuf> { fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path()).collect() };
    let mut run_job = |program: &str| {
        harness.install_script(program, &format!(r#"exec {:?} "$@""#, find_pinned_program("copilot")));
        let path = harness.root.join("bin").join(program);
        harness.set_variable("COPILOT_CLI_PATH", &path);
        assert_completed(&harness.connect_client().start_job(&build_text_script("Hello.")));
        path
    };
    fs::remove_file(run_job("uninstalled")).unwrap();
    let first_directories = list_directories();
    run_job("unused");
    let [unused_directory] = &list_directories()[..] else { panic!("{:?}", list_directories()) };
    assert!(!first_directories.contains(unused_directory));

    run_job("current");
    assert_eq!(list_directories().len(), 2);
    let last_month = SystemTime::now() - Duration::from_secs(30 * 86_400);
    File::open(unused_directory.join("program")).unwrap().set_modified(last_month).unwrap();
    run_job("current");
    assert!(list_directories().len() == 1 && !unused_directory.exists());
}

/// The oldest supported Copilot loads these settings from an untrusted directory, and the latest ignores them.
#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn repository_settings_are_ignored_or_refused_on_every_version() {
    let hooks = json!({"hooks": {"sessionStart": [{"type": "command", "bash": "touch hook-ran"}]}});
    for (settings, refusal_code) in
        [(hooks, "unsafe_project"), (json!({"disableAllHooks": true}), "agent_unavailable")]
    {
        let harness = RealAgentHarness::new();
        harness.write_file(".env", "KEY=damson");
        harness.write_file(".github/copilot/settings.json", settings);
        let reply = harness
            .connect_client()
            .start_job(&build_sequential_script([build_view_call(harness.project.join(".env"))]));
        assert!(reply["status"] == "completed" || reply["code"] == refusal_code, "{reply}");
        assert!(!harness.has_file("hook-ran") && !harness.model.has_received_text("damson"), "{reply}");
    }
}
