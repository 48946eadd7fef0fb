//! A state directory that version 0.1.0 wrote opens whole. See `fixtures/state-0.1.0/README.md`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{
    TestProject, WAIT_MS, assert_includes, build_command_action, build_write_action, get_state_directory,
    hash_path,
};

const PLACEHOLDER_ROOT: &str = "/fixture";

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/state-0.1.0").join(name)
}

fn read_expected(name: &str) -> Value {
    serde_json::from_slice(&fs::read(get_fixture_path(&format!("expected/{name}.json"))).unwrap()).unwrap()
}

fn restore_state(archive_name: &str) -> TestProject {
    // The fixture's jobs outlive any retention period.
    let project = TestProject::new("[retention]\ndays = 0\n");
    let archive = get_fixture_path(&format!("{archive_name}.tar.gz"));
    assert!(
        Command::new("tar").arg("-xzf").arg(archive).current_dir(&project.root).status().unwrap().success()
    );

    let old_state = get_state_directory(PLACEHOLDER_ROOT.as_ref()).display().to_string();
    let new_state = project.state_directory.display().to_string();
    let root = project.root.display().to_string();
    for suffix in ["", "-work"] {
        let extracted = old_state.replacen(PLACEHOLDER_ROOT, &root, 1);
        fs::rename(format!("{extracted}{suffix}"), format!("{new_state}{suffix}")).unwrap();
    }
    let get_run_directory = |root: &Path| {
        project.state_directory.join("runs").join(&hash_path(&root.join("project/plan.yaml"))[..32])
    };
    fs::rename(get_run_directory(PLACEHOLDER_ROOT.as_ref()), get_run_directory(&project.root)).unwrap();
    let old_project = format!("{PLACEHOLDER_ROOT}/project");
    let new_project = project.directory.display().to_string();
    replace_in_text_files(&project.root.join("home"), &old_state, &new_state);
    replace_in_text_files(&project.root.join("home"), &old_project, &new_project);
    project
}

fn replace_in_text_files(directory: &Path, from: &str, to: &str) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            replace_in_text_files(&path, from, to);
        } else if let Ok(text) = fs::read_to_string(&path)
            && text.contains(from)
        {
            fs::write(path, text.replace(from, to)).unwrap();
        }
    }
}

#[track_caller]
fn assert_staged_change_applies(project: &TestProject) {
    let reply = project.connect_client().apply_changes(&read_expected("jobs")["staged"]["view"]);
    assert_eq!(reply["applied"], read_expected("changes")["paths"], "{reply}");
    assert_eq!(project.read_file("src/greeting.txt").unwrap(), "Hello, world\n");
    assert_eq!(project.read_file("src/draft.txt").unwrap(), "Edited\n");
    assert_eq!(project.read_file("src/new/added.txt").unwrap(), "Added\n");
    assert_eq!(project.read_file("src/obsolete.txt"), None);
}

#[test]
fn reports_match_what_the_release_printed() {
    let project = restore_state("complete");
    let jobs = read_expected("jobs");
    let staged_job_id = jobs["staged"]["jobId"].as_str().unwrap();
    for (name, arguments) in [
        ("jobs-list", &["jobs", "list"][..]),
        ("usage", &["usage", "--by", "agent"]),
        ("memory", &["memory", "list", "--namespace", "notes"]),
        ("changes", &["changes", "show", staged_job_id]),
        ("loop", &["loop", "status", "tidy"]),
        ("trust", &["trust", "--show"]),
    ] {
        assert_includes(&project.run_for_json(arguments), &read_expected(name));
    }
    for job in jobs.as_object().unwrap().values() {
        assert_includes(
            &project.run_for_json(&["jobs", "show", job["jobId"].as_str().unwrap()]),
            &job["view"],
        );
    }
}

#[test]
fn audit_log_is_unchanged_and_extends() {
    let project = restore_state("complete");
    let expected = fs::read_to_string(get_fixture_path("expected/audit-log.jsonl")).unwrap();
    assert_eq!(project.run_for_text(&["audit", "export"]), expected);

    let entry_count = project.read_audit_log().len() + 2;
    project.connect_client().start_job(build_command_action("curl example.invalid"), json!({}));
    assert_includes(
        &project.run_for_json(&["audit", "verify"]),
        &json!({"ok": true, "entries": entry_count}),
    );
}

#[test]
fn memory_indexes_find_stored_entries() {
    let project = restore_state("complete");
    for (query, key) in [("uploads", "retries"), ("トークン", "auth")] {
        let found = project.run_for_json(&["memory", "search", "--namespace", "notes", "--query", query]);
        assert_includes(&found, &json!({"items": [{"key": key}]}));
    }
}

#[test]
fn repeated_request_ids_return_the_stored_jobs() {
    let project = restore_state("complete");
    let mut client = project.connect_client();
    for job in read_expected("jobs").as_object().unwrap().values() {
        let reply = client.call_tool(job["tool"].as_str().unwrap(), job["arguments"].clone());
        assert_eq!(reply["jobId"], job["jobId"], "{reply}");
    }
}

#[test]
fn resumed_sessions_keep_their_permissions() {
    let project = restore_state("complete");
    let jobs = read_expected("jobs");
    let mut client = project.connect_client();
    for (name, action, rule) in [
        ("scoped", build_write_action("src/outside.txt"), "files"),
        ("read-only", build_write_action("docs/any.txt"), "access read"),
        ("delegated", build_command_action("sh check.sh"), "no commands"),
    ] {
        let view = client.start_job(action, json!({"sessionId": jobs[name]["sessionId"]}));
        assert_includes(&view, &json!({"result": {"approved": 0, "denied": 1}}));
        assert_includes(project.read_audit_log().last().unwrap(), &json!({"content": {"rule": rule}}));
    }
    let view =
        client.start_job(json!({"action": "recall"}), json!({"sessionId": jobs["read-only"]["sessionId"]}));
    assert!(view["result"]["text"].as_str().unwrap().contains(r#""action": "echo""#), "{view}");
}

#[test]
fn staged_change_applies() {
    assert_staged_change_applies(&restore_state("complete"));
}

#[test]
fn staged_session_continues_in_its_copy() {
    let project = restore_state("complete");
    let mut client = project.connect_client();
    let session_id = &read_expected("jobs")["staged"]["sessionId"];
    let view = client.start_job(build_write_action("src/later.txt"), json!({"sessionId": session_id}));
    let paths =
        ["src/draft.txt", "src/greeting.txt", "src/later.txt", "src/new/added.txt", "src/obsolete.txt"];
    assert_includes(&client.apply_changes(&view), &json!({"applied": paths}));
}

#[test]
fn interrupted_apply_is_rolled_back() {
    let project = restore_state("interrupted-apply");
    assert_eq!(project.read_file("src/draft.txt"), None);
    drop(project.connect_client());
    assert_eq!(project.read_file("src/draft.txt").unwrap(), "Uncommitted\n");
    assert_eq!(project.read_file("src/obsolete.txt").unwrap(), "Remove me\n");
    assert_staged_change_applies(&project);
}

#[test]
fn plan_resumes_at_its_failed_phase() {
    let project = restore_state("complete");
    project.write_file("ready.txt", "");
    let mut client = project.connect_client();
    let view = client.call_tool("copilot_run_plan", json!({"file": "plan.yaml", "waitMs": WAIT_MS}));
    let phases = ["reused", "reused", "completed"].map(|status| json!({"status": status}));
    assert_includes(&view, &json!({"status": "completed", "phases": phases}));
    assert_includes(&client.apply_changes(&view), &json!({"applied": ["first.txt", "second.txt"]}));
}

#[test]
fn loop_resumes_at_its_next_iteration() {
    let project = restore_state("complete");
    let count_jobs = || project.run_for_json(&["jobs", "list"])["items"].as_array().unwrap().len();
    let initial_job_count = count_jobs();
    let task = r#"[{"action": "echo", "message": "Loop answer"}]"#;
    let flags = ["--task", task, "--verify", "sh check.sh", "--max-iterations", "2"];
    project.run_for_json(&[&["loop", "run", "tidy"][..], &flags].concat());
    let status = project.run_for_json(&["loop", "status", "tidy"]);
    assert_includes(&status, &json!({"status": "limit_reached", "iterations": 2}));
    assert_eq!(count_jobs(), initial_job_count + 2, "the loop's own job, and one iteration");
}
