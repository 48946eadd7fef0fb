//! Agents that exit, hang or orphan child processes. Every job must terminate, and no process may remain.

#[cfg(target_os = "linux")]
mod reaper;
pub mod upgrade;

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::*;

/// Starts a job whose children resist termination. Returns the job, and the child and agent PIDs.
fn start_job_with_children(
    project: &TestProject,
    client: &mut TestClient,
    final_action: Value,
) -> (Value, Vec<i32>) {
    let build_spawn_action = |script: &str| json!({"action": "spawn", "command": script});
    let daemon_child = build_spawn_action(
        "perl -MPOSIX -e 'fork and exit; setsid; open F, \">>pids\"; print F \"$$\\n\"; close F; sleep 600'",
    );
    let signal_ignoring_child = build_spawn_action("trap '' TERM HUP INT; echo $$ >> pids; exec sleep 600");
    let job = client.start_job(json!([daemon_child, signal_ignoring_child, final_action]));
    let read_child_ids = || {
        project
            .read_file("pids")
            .unwrap_or_default()
            .lines()
            .map(|pid| pid.parse().unwrap())
            .collect::<Vec<i32>>()
    };
    wait_until("the children", || read_child_ids().len() == 2);
    let process_ids: Vec<_> = read_child_ids().into_iter().chain(project.read_agent_pids().pop()).collect();
    assert!(process_ids.iter().copied().all(is_alive));
    (job, process_ids)
}

#[test]
fn server_exit_terminates_process_tree_for_every_signal() {
    for signal in
        [None, Some(Signal::SIGTERM), Some(Signal::SIGINT), Some(Signal::SIGHUP), Some(Signal::SIGKILL)]
    {
        let project = TestProject::new();
        let mut client = project.connect_client();
        let (_, process_ids) = start_job_with_children(&project, &mut client, build_write_action("a"));
        match signal {
            Some(signal) => client.send_signal(signal),
            None => client.host.close_stdin(),
        }
        wait_until("the server's end", || client.host.server.try_wait().unwrap().is_some());
        wait_until("the end of the tree", || !process_ids.iter().copied().any(is_alive));
        assert!(
            project.read_permission_responses().iter().all(|response| response == "cancelled"),
            "{signal:?}"
        );
        assert_eq!(project.read_file("a"), None);
    }
}

#[test]
fn job_fails_when_agent_is_killed_while_child_holds_stdout() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let (job, process_ids) = start_job_with_children(&project, &mut client, build_write_action("a"));
    kill(Pid::from_raw(project.read_agent_pids()[0]), Signal::SIGKILL).unwrap();
    assert_failed(&client.wait_for_completion(&job), "agent_exited", "SIGKILL");
    assert!(!process_ids.into_iter().any(is_alive));
    client.call_expecting_error("decide", build_decision_arguments(&job, "approve"), "unknown_approval");
    assert_eq!(client.start_job(build_echo_action("new"))["status"], "completed");
    assert_failed(
        &client.send_follow_up(&job, json!({"action": "exit", "status": 3})),
        "agent_exited",
        "status 3",
    );
}

#[test]
fn cancel_kills_agent_after_grace_period() {
    let project = TestProject::with_config("[limits]\ncancel_grace_seconds = 1");
    let mut client = project.connect_client();
    let (job, process_ids) = start_job_with_children(
        &project,
        &mut client,
        json!({"action": "parallel", "actions": [build_command_action("sleep 600")]}),
    );
    client.call_expecting_success(
        "decide",
        merge_json(build_decision_arguments(&job, "approve"), json!({"waitMs": 0})),
    );
    let start_time = Instant::now();
    assert_eq!(
        client.call_expecting_success("cancel", json!({"jobId": job["jobId"]}))["status"],
        "cancelled"
    );
    assert!(start_time.elapsed() >= Duration::from_secs(1), "it was given no grace");
    assert!(!process_ids.into_iter().any(is_alive));
}

#[test]
fn close_session_terminates_only_its_own_process_tree() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let other_job = client.start_job(build_write_action("b"));
    let (job, process_ids) = start_job_with_children(&project, &mut client, build_write_action("a"));
    let session = json!({"sessionId": job["sessionId"]});
    assert_eq!(
        client.call_expecting_success("close_session", session.clone()),
        merge_json(session.clone(), json!({"closed": true}))
    );
    assert!(!process_ids.into_iter().any(is_alive));
    assert_eq!(client.get_status(&job)["status"], "cancelled");
    client.call_expecting_error("start", merge_json(session, json!({"prompt": "more"})), "unknown_session");
    assert_eq!(client.approve_request(&other_job)["status"], "completed");
}

#[test]
fn session_resumes_after_idle_timeout() {
    let project = TestProject::with_config("[limits]\nidle_seconds = 1");
    let mut client = project.connect_client();
    let job = client.start_job(build_echo_action("remember me"));
    wait_until("the idle stop", || !is_alive(project.read_agent_pids()[0]));
    let resumed = client.send_follow_up(&job, json!({"action": "recall"}));
    assert!(resumed["result"]["text"].as_str().unwrap().contains("remember me"));
    assert_eq!(project.read_agent_pids().len(), 2);
}

#[test]
fn start_evicts_idle_agent_at_session_limit() {
    let project = TestProject::with_config("[limits]\nsessions = 2");
    let mut client = project.connect_client();
    client.start_job(build_echo_action("idle"));
    let busy_jobs = [client.start_job(build_write_action("a")), client.start_job(build_write_action("b"))];
    assert_eq!(project.read_agent_pids().into_iter().map(is_alive).collect::<Vec<_>>(), [false, true, true]);
    assert!(
        client
            .call_expecting_error("start", json!({"prompt": "third"}), "limit_reached")
            .contains("limits.sessions")
    );
    client.call_expecting_error(
        "start",
        json!({"prompt": "more", "sessionId": busy_jobs[0]["sessionId"]}),
        "session_busy",
    );
}

#[test]
fn failed_handshake_reports_cause_without_leaking_processes() {
    let project = TestProject::new();
    let agents = [
        ("mute", json!({"initialize": null}), "agent_unavailable", "fixture-agent"),
        ("future", json!({"initialize": {"result": {"protocolVersion": 2}}}), "agent_unavailable", "ACP 2"),
        (
            "signed_out",
            json!({"session/new": {"error": {"code": -32000, "message": "no"}}}),
            "auth_required",
            "Sign in",
        ),
        (
            "copilot",
            json!({"initialize": {"result": {"protocolVersion": 1, "agentInfo": {"version": "1.0.59"}}}}),
            "agent_unavailable",
            "npm install -g",
        ),
    ];
    let tables: String = agents
        .iter()
        .map(|(name, responses, ..)| project.format_agent_table(name, responses.clone()))
        .collect();
    project.write_config(&format!("[limits]\nhandshake_seconds = 2\n{tables}[agents.failing]\ncommand = ['sh', '-c', 'echo no model >&2; exit 1']"));
    let mut client = project.connect_client();
    for (name, _, code, expected_text) in agents.iter().chain(&agents[2..3]) {
        let message = client.call_expecting_error("start", json!({"prompt": "hi", "agent": name}), code);
        assert!(message.contains(expected_text), "{message}");
    }
    // The sixth process is Copilot's warm-up process.
    assert_eq!(project.read_agent_pids().into_iter().map(is_alive).collect::<Vec<_>>(), [false; 6]);
    assert!(
        client
            .call_expecting_error("start", json!({"prompt": "hi", "agent": "failing"}), "agent_unavailable")
            .contains("no model")
    );
    assert!(
        client
            .call_expecting_error("start", json!({"prompt": "hi", "agent": "nobody"}), "invalid_argument")
            .contains("copilot, failing")
    );
    assert_eq!(std::fs::read_dir(project.get_work_directory()).unwrap().count(), 0);
}

#[test]
fn stderr_tail_omits_partial_secret_when_truncated() {
    let secret = "Zq8/Xw3/Vu5/Ts7/Rp9/Nm2/Lk4/Jh6";
    let agent = |lines: usize| {
        let script = format!("for n in $(seq {lines}); do echo \"$MY_TOKEN\"; done >&2; echo no model >&2");
        format!(
            "[agents.a{lines}]\ncommand = {}\nenv = {{ MY_TOKEN = '{secret}' }}\n",
            json!(["sh", "-c", script])
        )
    };
    let project = TestProject::with_config(&[30, 300].map(agent).concat());
    let mut client = project.connect_client();
    for name in ["a30", "a300"] {
        let message =
            client.call_expecting_error("start", json!({"prompt": "hi", "agent": name}), "agent_unavailable");
        assert!(message.contains("no model"), "{message}");
        assert!(!message.contains(&secret[..7]) && !message.contains(&secret[24..]), "{message}");
    }
}

#[test]
fn copilot_start_fails_when_instruction_file_exceeds_size_limit() {
    let project = TestProject::new();
    project.write_config(&project.format_agent_table("copilot", json!({})));
    project.write_file(".env", "KEY=1");
    project.write_file("AGENTS.md", format!("{}@.env", "word ".repeat(1 << 20)));
    let message = project.connect_client().call_expecting_error(
        "start",
        json!({"prompt": "hi", "agent": "copilot"}),
        "unsafe_project",
    );
    assert!(message.contains("AGENTS.md") && message.contains("limit of 4 MiB"), "{message}");
}

#[test]
fn start_reports_install_command_when_copilot_is_missing() {
    let project = TestProject::new();
    project.write_file("copilot", "#!/bin/sh\ntouch ran");
    std::fs::set_permissions(
        project.project.join("copilot"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let mut client = TestClient::from_command(project.build_command().env("PATH", ".:"));
    let message = client.call_expecting_error(
        "start",
        json!({"prompt": "hi", "agent": "copilot"}),
        "agent_unavailable",
    );
    assert!(message.contains("npm install -g @github/copilot"), "{message}");
    assert_eq!(project.read_file("ran"), None);
}

#[test]
fn follow_up_fails_when_session_cannot_be_loaded() {
    let project = TestProject::new();
    project.write_config(&project.format_agent_table(
        "forgetful",
        json!({"session/load": {"error": {"code": -32002, "message": "gone"}}}),
    ));
    let mut client = project.connect_client();
    let job = client.start_job_with(json!({"action": "exit", "status": 0}), json!({"agent": "forgetful"}));
    client.call_expecting_error(
        "start",
        json!({"prompt": "go on", "sessionId": job["sessionId"]}),
        "resume_failed",
    );
    assert_eq!(project.read_prompts().len(), 1);
}

#[test]
fn agent_receives_only_default_and_configured_variables() {
    let project = TestProject::new();
    project.write_config(
        &(project.format_agent_table("mine", json!({})) + "env = { SET = 'here' }\npass_env = ['PASSED']"),
    );
    let host = [
        ("ANTHROPIC_API_KEY", "k"),
        ("GH_TOKEN", "t"),
        ("PASSED", "on"),
        ("https_proxy", "p"),
        ("CARGO_HOME", "c"),
    ];
    let mut client = TestClient::from_command(project.build_command().envs(host));
    let job = client.start_job_with(
        build_command_action("echo $ANTHROPIC_API_KEY/$GH_TOKEN/$PASSED/$SET/$https_proxy/$CARGO_HOME"),
        json!({"agent": "mine"}),
    );
    assert_eq!(client.approve_request(&job)["result"]["text"], "//on/here/p/c\n");
}
