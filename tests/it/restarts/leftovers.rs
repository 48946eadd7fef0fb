//! Cleanup of the files that a server leaves when it exits while starting a job, running a job or closing a
//! session.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

fn count_session_directories(scratch: &TestProject) -> usize {
    let parents = [scratch.get_work_directory(), scratch.state.join("stages")];
    parents.iter().map(|parent| fs::read_dir(parent).map_or(0, Iterator::count)).sum()
}

/// Starts a staged job. Once the copy's directory exists, git blocks until the file `resume` is created.
/// Returns the server and the call's ID.
fn begin_blocked_start(scratch: &TestProject) -> (TestClient, u64) {
    scratch.run_git("init -q");
    scratch.write_file("a.txt", "a");
    let search_path = std::env::var("PATH").unwrap();
    let wrapper = scratch.root.join("bin/git");
    fs::create_dir(scratch.root.join("bin")).unwrap();
    let script = format!(
        "#!/bin/sh\nPATH='{search_path}'\n\
         while ls -d '{work}'/*-site >/dev/null 2>&1 && [ ! -e '{root}/resume' ]; do touch '{root}/blocked'; sleep 0.01; done\n\
         exec git \"$@\"\n",
        work = scratch.get_work_directory().display(),
        root = scratch.root.display(),
    );
    fs::write(&wrapper, script).unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    let mut lead = TestClient::from_command(
        scratch.build_command().env("PATH", format!("{}/bin:{search_path}", scratch.root.display())),
    );
    let arguments = json!({"prompt": build_write_action("b.txt").to_string(), "access": "staged", "waitMs": LONG_WAIT_MS});
    let call_id = lead.host.begin_call("copilot_start", arguments).unwrap();
    wait_until("the copy to begin", || scratch.root.join("blocked").exists());
    (lead, call_id)
}

#[test]
fn next_server_removes_copy_of_interrupted_start() {
    for is_killed in [true, false] {
        let scratch = TestProject::new();
        let (lead, _) = begin_blocked_start(&scratch);
        if is_killed {
            lead.terminate_server(Signal::SIGKILL)
        } else {
            drop(lead)
        }
        drop(scratch.connect_client());
        assert_eq!(count_session_directories(&scratch), 0);
    }
}

#[test]
fn next_server_keeps_copy_of_start_in_progress() {
    let scratch = TestProject::new();
    let (mut lead, call_id) = begin_blocked_start(&scratch);
    drop(scratch.connect_client());
    assert_eq!(count_session_directories(&scratch), 2);
    fs::write(scratch.root.join("resume"), "").unwrap();
    let view = lead.host.finish_call(call_id).unwrap().json;
    assert_eq!(lead.wait_for_completion(&view)["result"]["changedFiles"], json!(["b.txt"]));
}

#[test]
fn killed_staged_job_can_be_forgotten_only_if_it_changed_nothing() {
    let scratch = TestProject::new();
    let mut lead = scratch.connect_client();
    let unchanged = lead.start_job_with(build_command_action("true"), json!({"access": "staged"}));
    let changed = lead.start_job_with(
        json!([build_write_action("a.txt"), build_command_action("true")]),
        json!({"access": "staged"}),
    );
    lead.terminate_server(Signal::SIGKILL);
    assert_eq!(scratch.run_cli(&["jobs", "forget", get_job_id(&unchanged)]).stderr, "");
    assert!(scratch.run_cli(&["jobs", "forget", get_job_id(&changed)]).stderr.contains("Apply or discard"));
}

#[test]
fn next_server_finishes_interrupted_close() {
    let scratch = TestProject::new();
    scratch.connect_client().start_job_with(build_echo_action("hello"), json!({"access": "staged"}));
    scratch.execute_sql("UPDATE sessions SET closed = 1");
    assert_eq!(count_session_directories(&scratch), 3);
    drop(scratch.connect_client());
    assert_eq!(count_session_directories(&scratch), 0);
}

#[test]
fn unapplied_changes_survive_while_store_is_moved_aside() {
    let scratch = TestProject::new();
    let view =
        scratch.connect_client().start_job_with(build_write_action("a.txt"), json!({"access": "staged"}));
    let (store, backup) = (scratch.state.join("store.sqlite"), scratch.root.join("backup"));
    fs::rename(&store, &backup).unwrap();
    assert_eq!(scratch.run_cli(&["run", "hello"]).status, 0);
    fs::rename(&backup, &store).unwrap();
    scratch.connect_client().call_expecting_success(
        "apply",
        json!({"jobId": get_job_id(&view), "changeSetHash": view["result"]["changeSetHash"]}),
    );
    assert_eq!(scratch.read_file("a.txt").unwrap(), "new\n");
}

#[test]
fn job_with_unreadable_file_can_be_closed_discarded_and_forgotten() {
    let scratch = TestProject::new();
    let mut lead = scratch.connect_client();
    let script = build_command_action("mkdir d; echo x > d/f; chmod 000 d/f d");
    let view = lead.start_job_with(script, json!({"access": "staged"}));
    lead.approve_request(&view);
    lead.wait_for_completion(&view);
    lead.call_expecting_success("close_session", json!({"sessionId": view["sessionId"]}));
    drop(lead);
    assert_eq!(scratch.run_as_human(&["changes", "discard", get_job_id(&view)]).stderr, "");
    assert_eq!(scratch.run_cli(&["jobs", "forget", get_job_id(&view)]).stderr, "");
    assert_eq!(count_session_directories(&scratch), 0);
}
