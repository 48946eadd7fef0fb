//! Tests runs that are killed between two updates of their persisted state.

use std::fs;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{build_file_action, build_phase, create_project};
use crate::support::{TestProject, build_command_action, is_alive, wait_until};

fn spawn_run(project: &TestProject, arguments: &[&str]) -> Child {
    project.build_command().args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn stop_run(project: &TestProject, mut process: Child, signal: Signal) {
    kill(Pid::from_raw(process.id().cast_signed()), signal).unwrap();
    process.wait().unwrap();
    wait_until("the agents' exit", || !project.read_agent_pids().into_iter().any(is_alive));
}

#[test]
fn phase_is_unlisted_after_kill_during_removal_of_its_copy() {
    let project = create_project();
    // The git-ignored directories prolong the removal.
    project.write_file(".gitignore", "build\n");
    let script = "echo a > a.txt; mkdir build; cd build; seq 1000 | xargs mkdir";
    project.write_plan(&[build_phase(
        "a",
        build_command_action(&project.write_script("fill", script)),
        json!({}),
    )]);
    let process = spawn_run(&project, &["exec", "plan.yaml"]);
    let find_stage = || fs::read_dir(project.state.join("stages")).ok()?.next()?.ok();
    wait_until("the phase's copy", || find_stage().is_some());
    let stage = find_stage().unwrap();
    wait_until("the removal to begin", || !stage.path().exists());
    stop_run(&project, process, Signal::SIGKILL);

    let mut client = project.connect_client();
    let open_jobs = client.call_expecting_success("status", json!({}));
    assert!(!open_jobs.to_string().contains(stage.file_name().to_str().unwrap()), "{open_jobs}");
    wait_until("the removal to end", || fs::read_dir(project.get_work_directory()).unwrap().count() == 0);
    project.apply_run(&project.exec_plan(&[]).parse_json());
    assert_eq!(project.read_file("a.txt").unwrap(), "a\n");
    assert_eq!(project.connect_client().call_expecting_success("status", json!({}))["jobs"], json!([]));
}

#[test]
fn next_server_clears_session_that_is_listed_without_its_changes() {
    let project = create_project();
    let view =
        project.connect_client().start_job_with(build_file_action("a.txt", "a"), json!({"access": "staged"}));
    // Reproduces the state that version 0.1.0 left when killed during the removal.
    fs::remove_dir_all(project.state.join("stages").join(view["sessionId"].as_str().unwrap())).unwrap();
    assert_eq!(project.connect_client().call_expecting_success("status", json!({}))["jobs"], json!([]));
    assert_eq!(fs::read_dir(project.get_work_directory()).unwrap().count(), 0);
}

#[test]
fn loop_runs_verify_again_after_interruption_during_verify() {
    for (access, signal) in
        [("write", Signal::SIGKILL), ("staged", Signal::SIGKILL), ("staged", Signal::SIGINT)]
    {
        let project = create_project();
        let task = build_command_action(&project.write_script("step", "echo a > a.txt")).to_string();
        let counter = "$HOME/.cache/pip/checks";
        let verify_script = format!(
            "printf x >> {counter}; [ $(cat {counter}) = xx ] || exec tail -f /dev/null; [ -e a.txt ]"
        );
        let verify = project.write_script("check", &verify_script);
        let arguments = [
            "loop",
            "run",
            "l",
            "--task",
            &task,
            "--verify",
            &verify,
            "--access",
            access,
            "--max-iterations",
            "1",
            "--json",
        ];
        let process = spawn_run(&project, &arguments);
        wait_until("the first check", || project.read_shared_file("checks") == "x");
        stop_run(&project, process, signal);

        let view = project.run_cli(&arguments).parse_json();
        assert_eq!(view["status"], "completed", "{access} {signal}: {view}");
        assert_eq!((project.read_shared_file("checks").as_str(), project.read_prompts().len()), ("xx", 1));
        if access == "staged" {
            project.apply_run(&view);
        }
        assert_eq!(project.read_file("a.txt").unwrap(), "a\n");
        assert_eq!(project.connect_client().call_expecting_success("status", json!({}))["jobs"], json!([]));
        assert_eq!(fs::read_dir(project.get_work_directory()).unwrap().count(), 0);
    }
}

#[test]
fn loop_does_not_repeat_verify_that_has_failed() {
    let project = create_project();
    let verify = project.write_script("check", "printf x >> $HOME/.cache/pip/checks; false");
    for _ in 0..2 {
        let output = project.run_cli(&[
            "loop",
            "run",
            "l",
            "--task",
            "work",
            "--verify",
            &verify,
            "--max-iterations",
            "1",
            "--json",
        ]);
        assert_eq!(output.parse_json()["error"]["code"], "limit_reached");
    }
    assert_eq!(project.read_shared_file("checks"), "x");
}
