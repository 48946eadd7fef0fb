//! Tests that `retention.megabytes` covers copies, session directories and the records of runs.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::list_job_ids;
use crate::support::*;

const MIB: u64 = 1 << 20;

fn create_project(file_bytes: u64) -> TestProject {
    let scratch = TestProject::with_config(&format!(
        "[retention]\nmegabytes = 5\n{}",
        format_rule("allow", "command = 'sh'")
    ));
    scratch.run_git("init -q");
    scratch.write_file("large.txt", "x".repeat(file_bytes as usize));
    scratch.run_git("add -A");
    scratch.run_git("commit -qm first");
    scratch
}

fn measure_path(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => {
            fs::read_dir(path).into_iter().flatten().flatten().map(|entry| measure_path(&entry.path())).sum()
        }
        result => result.map_or(0, |metadata| metadata.len()),
    }
}

fn measure_directories(scratch: &TestProject) -> u64 {
    let directories =
        [scratch.get_work_directory(), scratch.state.join("stages"), scratch.state.join("runs")];
    directories.iter().map(|directory| measure_path(directory)).sum()
}

fn run_staged_job(scratch: &TestProject, file: &str) -> Value {
    scratch
        .run_cli(&["run", "--json", "--access", "staged", &build_write_action(file).to_string()])
        .parse_json()
}

#[track_caller]
fn apply_changes(scratch: &TestProject, view: &Value) {
    let hash = view["result"]["changeSetHash"].as_str().unwrap();
    let output = scratch.run_as_human(&["changes", "apply", get_job_id(view), "--hash", hash]);
    assert_eq!(output.status, 0, "{}", output.stderr);
}

#[test]
fn size_limit_removes_applied_copies_and_keeps_their_jobs() {
    for file_bytes in [2 * MIB, 6 * MIB] {
        let scratch = create_project(file_bytes);
        for index in 0..6 {
            apply_changes(&scratch, &run_staged_job(&scratch, &format!("{index}.txt")));
        }
        assert!(measure_directories(&scratch) <= 5 * MIB, "{}", measure_directories(&scratch));
        assert_eq!(list_job_ids(&scratch).len(), 6);
    }
}

#[test]
fn size_limit_neither_counts_nor_removes_unapplied_work() {
    let scratch = create_project(6 * MIB);
    let plain = scratch.run_cli(&["run", "--json", "hello"]).parse_json();
    let staged = ["a.txt", "b.txt"].map(|file| run_staged_job(&scratch, file));
    let mut lead = scratch.connect_client();
    assert_eq!(lead.send_follow_up(&plain, build_echo_action("more"))["status"], "completed");
    assert_eq!(
        lead.send_follow_up(&staged[0], build_write_action("c.txt"))["result"]["changedFiles"],
        json!(["a.txt", "c.txt"])
    );
    apply_changes(&scratch, &staged[1]);
}

#[test]
fn size_limit_removes_applied_copies_under_running_server() {
    let scratch = create_project(6 * MIB);
    let mut lead = scratch.connect_client();
    let mut view = Value::Null;
    for index in 0..3 {
        view = lead.start_job_with(build_write_action(&format!("{index}.txt")), json!({"access": "staged"}));
        lead.call_expecting_success(
            "apply",
            json!({"jobId": get_job_id(&view), "changeSetHash": view["result"]["changeSetHash"]}),
        );
    }
    wait_until("only the latest copy to remain", || measure_directories(&scratch) < 7 * MIB);
    assert_eq!(lead.send_follow_up(&view, build_echo_action("more"))["status"], "completed");
}

#[test]
fn size_limit_closes_oldest_sessions_first() {
    let scratch = create_project(0);
    scratch.write_file("fill.sh", format!("head -c {} /dev/urandom > \"$TMPDIR/file\"", 2 * MIB));
    let views = [(); 4].map(|()| {
        scratch.run_cli(&["run", "--json", &build_command_action("sh fill.sh").to_string()]).parse_json()
    });
    let mut lead = scratch.connect_client();
    let sessions = lead.call_expecting_success("list", json!({"what": "sessions"}));
    let states: Vec<_> =
        sessions["items"].as_array().unwrap().iter().map(|session| &session["state"]).collect();
    assert_eq!(states, ["stopped", "stopped", "closed", "closed"]);
    assert!((4 * MIB..5 * MIB).contains(&measure_directories(&scratch)));
    let follow_up = json!({"prompt": "more", "sessionId": views[0]["sessionId"]});
    assert!(lead.call_expecting_error("start", follow_up, "unknown_session").contains("retention.megabytes"));
}

#[test]
fn size_limit_removes_records_of_applied_runs_only() {
    let scratch = create_project(0);
    let views = ["a", "b"].map(|name| {
        scratch.write_file(&format!("{name}.sh"), format!("head -c {} /dev/urandom > {name}.bin", 6 * MIB));
        let phase =
            json!({"id": name, "description": build_command_action(&format!("sh {name}.sh")).to_string()});
        scratch.write_file(&format!("{name}.yaml"), json!({"phases": [phase]}).to_string());
        scratch.run_cli(&["exec", &format!("{name}.yaml"), "--json"]).parse_json()
    });
    apply_changes(&scratch, &views[1]);
    assert_eq!(fs::read_dir(scratch.state.join("runs")).unwrap().count(), 1);
    assert_eq!(scratch.run_cli(&["exec", "a.yaml", "--json"]).parse_json()["phases"][0]["status"], "reused");
}
