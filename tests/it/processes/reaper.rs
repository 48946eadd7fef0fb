//! Tests that the reaper detects the supervisor's exit, and terminates processes without a subreaper, as on
//! macOS.

use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::{fs, io};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, Pid};
use serde_json::json;

use crate::sandbox::stub_system_call;
use crate::support::{
    BINARY, TestClient, TestProject, assert_failed, build_write_action, format_sandbox_table, is_alive,
    wait_until,
};

/// Waits until the file `name` contains a process ID.
fn read_process_id(project: &TestProject, name: &str) -> i32 {
    wait_until(name, || project.read_file(name).is_some_and(|text| text.ends_with('\n')));
    project.read_file(name).unwrap().trim().parse().unwrap()
}

/// Treats a zombie as exited, because some init processes do not reap orphans.
fn has_exited(process_id: i32) -> bool {
    !is_alive(process_id)
        || fs::read_to_string(format!("/proc/{process_id}/stat")).is_ok_and(|stat| stat.contains(") Z "))
}

#[test]
fn reaper_kills_hung_agent_when_liveness_pipe_closes_and_stdin_stays_open() {
    let project = TestProject::new();
    let (reader, writer) = io::pipe().unwrap();
    let inheritable_reader = unistd::dup(&reader).unwrap();
    let mut reaper = Command::new(BINARY)
        .args(["keeper", "--", "sh", "-c", "trap '' TERM; echo $$ > agent; exec sleep 60"])
        .env("COPILOT_SUPERVISOR_LIVENESS_FD", inheritable_reader.as_raw_fd().to_string())
        .current_dir(&project.project)
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let agent_id = read_process_id(&project, "agent");
    assert!(is_alive(agent_id));
    drop(writer);
    wait_until("the agent's exit", || !is_alive(agent_id));
    assert!(!reaper.wait().unwrap().success());
}

#[test]
fn reaper_kills_orphans_by_process_group_without_subreaper() {
    let project = TestProject::with_config(&format_sandbox_table("off"));
    let mut server = project.build_command();
    // `PR_SET_CHILD_SUBREAPER` then succeeds and has no effect.
    stub_system_call(&mut server, nix::libc::SYS_prctl, 0);
    let mut client = TestClient::from_command(&mut server);
    let scripts = [
        "trap '' TERM; sleep 60 & echo $! > orphan",
        "exec setsid sh -c 'trap \"\" TERM; echo $$ > session-leader; exec sleep 60'",
    ];
    let [orphan, session_leader] = scripts.map(|script| json!({"action": "spawn", "command": script}));
    let job = client.start_job(json!([orphan, session_leader, build_write_action("a")]));
    let process_ids = ["orphan", "session-leader"].map(|name| read_process_id(&project, name));
    assert!(!process_ids.into_iter().any(has_exited));
    // The agent hangs, so the session leader is still its child when the reaper lists descendants.
    kill(Pid::from_raw(project.read_agent_pids()[0]), Signal::SIGSTOP).unwrap();
    client.call_expecting_success("close_session", json!({"sessionId": job["sessionId"]}));
    wait_until("the orphans' exit", || process_ids.into_iter().all(has_exited));
}

#[test]
fn supervisor_kills_agent_when_reaper_is_killed() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let child = json!({"action": "spawn", "command": "echo $$ > child; exec sleep 60"});
    let job = client.start_job(json!([child, build_write_action("a")]));
    let child_id = read_process_id(&project, "child");
    let agent_id = project.read_agent_pids()[0];
    kill(unistd::getsid(Some(Pid::from_raw(agent_id))).unwrap(), Signal::SIGKILL).unwrap();
    assert_failed(&client.wait_for_completion(&job), "agent_exited", "was killed by SIGKILL");
    wait_until("the tree's exit", || has_exited(agent_id) && has_exited(child_id));
}

#[test]
fn reaper_rejects_server_without_liveness_pipe() {
    let output = Command::new(BINARY).args(["keeper", "--", "echo", "started"]).env_clear().output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("COPILOT_SUPERVISOR_LIVENESS_FD"), "{output:?}");
}
