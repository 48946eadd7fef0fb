//! The store's files are removed, locked or unwritable while a server runs.

use std::fs::{self, File};
use std::path::Path;

use serde_json::json;

use crate::support::*;

#[test]
fn approval_is_denied_after_store_is_deleted_or_replaced() {
    let damages: [fn(&Path); 5] = [
        |state| fs::remove_file(state.join("store.sqlite")).unwrap(),
        |state| fs::remove_file(state.join("store.sqlite-wal")).unwrap(),
        |state| fs::write(state.join("store.sqlite"), "").unwrap(),
        |state| fs::remove_dir_all(state).unwrap(),
        |state| {
            fs::copy(state.join("store.sqlite"), state.join("backup")).unwrap();
            fs::rename(state.join("backup"), state.join("store.sqlite")).unwrap();
        },
    ];
    for (index, damage) in damages.into_iter().enumerate() {
        let scratch = TestProject::new();
        let mut lead = scratch.connect_client();
        let view = lead.start_job(build_command_action("touch ran"));
        // Reading events flushes the job's pending writes, so the approval is the first write after the
        // failure.
        lead.read_events(&view);
        damage(&scratch.state);
        let reply = lead.call_tool("decide", build_decision_arguments(&view, "approve"));
        assert!(reply.is_error, "case {index}: {}", reply.text);
        assert_failed(&lead.wait_for_completion(&view), "storage_error", "deleted or replaced");
        assert_eq!(scratch.read_file("ran"), None);
        let message = lead.call_expecting_error("start", json!({"prompt": "more"}), "storage_error");
        assert!(message.contains("Restart the server"), "{message}");
    }
}

#[test]
fn server_with_deleted_store_leaves_new_store_intact() {
    let scratch = TestProject::new();
    let mut old_lead = scratch.connect_client();
    let old_view = old_lead.start_job(build_command_action("touch ran"));
    old_lead.read_events(&old_view);
    fs::remove_file(scratch.state.join("store.sqlite")).unwrap();
    let mut new_lead = scratch.connect_client();
    let new_view = new_lead.start_job(build_command_action("true"));
    new_lead.approve_request(&new_view);

    assert!(old_lead.call_tool("decide", build_decision_arguments(&old_view, "approve")).is_error);
    drop(old_lead);
    assert_eq!(new_lead.send_follow_up(&new_view, build_echo_action("more"))["status"], "completed");
    assert_eq!(scratch.read_audit_log(&["--decision", "allow"]).len(), 1);
    assert_eq!(scratch.run_cli(&["audit", "verify"]).status, 0);
}

fn store_memory(scratch: &TestProject) -> CommandOutput {
    scratch.run_cli(&["memory", "store", "--namespace", "n", "--key", "k", "--value", "v"])
}

#[track_caller]
fn assert_names_cause(output: &CommandOutput, expected: &str) {
    assert_eq!(output.status, 1);
    assert!(output.stderr.contains(expected) && !output.stderr.contains("space"), "{}", output.stderr);
}

#[test]
fn store_error_names_lock_when_another_process_holds_a_transaction() {
    let scratch = TestProject::new();
    store_memory(&scratch);
    let holder = rusqlite::Connection::open(scratch.state.join("store.sqlite")).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_names_cause(&store_memory(&scratch), "Another process holds its lock");
    drop(holder);
    assert_eq!(store_memory(&scratch).status, 0);
}

#[test]
fn store_error_names_lock_when_another_process_holds_a_directory_lock() {
    let scratch = TestProject::new();
    let view = scratch.run_cli(&["run", "--json", "hello"]).parse_json();
    let holder = File::open(&scratch.state).unwrap();
    holder.lock().unwrap();
    let mut forget = scratch.build_command();
    forget.args(["jobs", "forget", get_job_id(&view)]).stderr(std::process::Stdio::piped());
    let mut process = forget.spawn().unwrap();
    wait_until("the lock's timeout", || process.try_wait().unwrap().is_some());
    assert_names_cause(&process.wait_with_output().unwrap().into(), "Another process holds its lock");
}

#[test]
fn store_error_names_cause_when_state_directory_cannot_be_created() {
    let mut scratch = TestProject::new();
    fs::write(scratch.root.join("file"), "").unwrap();
    scratch.state = scratch.root.join("file/state");
    assert_names_cause(&store_memory(&scratch), "Not a directory");
}
