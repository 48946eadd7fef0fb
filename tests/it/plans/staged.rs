//! The staged copies of a plan's phases, and the merged change set.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{build_dependencies, build_file_action, build_phase, create_project, format_phase_states};
use crate::support::{build_command_action, build_echo_action, build_request_action, wait_until};

#[test]
fn dependent_phase_starts_from_merged_changes() {
    let project = create_project();
    project.write_file("shared.txt", "1\n2\n3\n4\n5\n");
    let modify_action = build_command_action(
        &project.write_script("look", "cat shared.txt new.txt; rm new.txt; echo 6 >> shared.txt"),
    );
    let print_action = build_command_action(&project.write_script("peek", "cat shared.txt"));
    let read = build_request_action(json!({"kind": "read", "locations": [{"path": "new.txt"}]}));
    project.write_plan(&[
        build_phase("top", json!([build_file_action("shared.txt", "one\n2\n3\n4\n5\n"), build_file_action("new.txt", "new\n"), build_file_action("kept.txt", "kept\n")]), json!({})),
        build_phase("bottom", build_file_action("shared.txt", "1\n2\n3\n4\nfive\n"), json!({})),
        build_phase("both", modify_action, json!({"dependsOn": ["top", "bottom"], "verify": project.write_script("check", "touch built; grep -q 6 shared.txt")})),
        build_phase("one", print_action, build_dependencies(&["bottom"])),
        build_phase("reader", json!([read, build_file_action("no.txt", "no")]), json!({"dependsOn": "top", "access": "read"})),
    ]);
    let view = project.exec_plan(&["--max-parallel", "1"]).parse_json();
    assert_eq!(view["result"]["changedFiles"], json!(["kept.txt", "shared.txt"]), "{view}");
    assert_eq!(
        ["both", "one"].map(|id| project.read_file(&format!("phase-{id}.md")).unwrap()),
        ["one\n2\n3\n4\nfive\nnew\n", "1\n2\n3\n4\nfive\n"]
    );
    assert_eq!(project.read_file("shared.txt").unwrap(), "1\n2\n3\n4\n5\n");
    assert!(
        project.run_cli(&["changes", "show", view["jobId"].as_str().unwrap()]).stdout.contains("+five\n+6\n")
    );
    project.apply_run(&view);
    assert_eq!(project.read_file("shared.txt").unwrap(), "one\n2\n3\n4\nfive\n6\n");

    // Applied changes are not listed as pending again, even if the file has changed since.
    project.write_file("shared.txt", "rewritten\n");
    let rerun_view = project.exec_plan(&[]).parse_json();
    assert!(
        !format_phase_states(&rerun_view).contains("completed")
            && rerun_view["status"] == "completed"
            && rerun_view["result"]["changeSetHash"].is_null(),
        "{rerun_view}"
    );
}

#[test]
fn merge_conflict_fails_phase_and_keeps_its_changes() {
    let project = create_project();
    let build_phases = |extra_fields| {
        [
            build_phase("a", build_file_action("same.txt", "a\n"), json!({})),
            build_phase("b", build_file_action("same.txt", "b\n"), extra_fields),
        ]
    };
    project.write_plan(&build_phases(json!({})));
    let view = project.exec_plan(&["--max-parallel", "1"]).parse_json();
    assert_eq!(format_phase_states(&view), "a completed 1, b failed 1");
    crate::support::assert_failed(
        &view,
        "conflict",
        "same.txt do not merge. They conflict with the changes of `a`",
    );
    assert!(
        project
            .run_cli(&["changes", "show", view["phases"][1]["jobId"].as_str().unwrap()])
            .stdout
            .contains("+b")
    );

    project.write_plan(&build_phases(build_dependencies(&["a"])));
    project.apply_run(&project.exec_plan(&[]).parse_json());
    assert_eq!(
        (
            project.read_file("same.txt").unwrap().as_str(),
            &project.connect_client().call_expecting_success("status", json!({}))["jobs"]
        ),
        ("b\n", &json!([]))
    );
}

#[test]
fn retry_keeps_previous_changes_and_verify_is_sandboxed() {
    let project = create_project();
    let add = build_command_action(&project.write_script("add", "echo x >> count.txt"));
    let check = project.write_script(
        "check",
        &format!("touch {}/escaped; [ $(wc -l < count.txt) = 2 ]", project.project.display()),
    );
    project.write_plan(&[build_phase("a", add, json!({"verify": check}))]);
    let view = project.exec_plan(&[]).parse_json();
    project.apply_run(&view);
    assert_eq!(
        (format_phase_states(&view).as_str(), project.read_file("count.txt").unwrap().as_str()),
        ("a completed 2", "x\nx\n")
    );
    assert!(project.read_file("escaped").is_none());
    let outcomes = project.read_audit_log(&["--job", view["jobId"].as_str().unwrap(), "--decision", "allow"]);
    assert_eq!(outcomes.len(), 3, "two checks and the output: {outcomes:?}");
}

#[test]
fn run_access_limits_phase_access() {
    let project = create_project();
    project.write_plan(&[build_phase(
        "a",
        json!([build_echo_action("hi"), build_file_action("a.txt", "a")]),
        json!({"access": "write"}),
    )]);
    assert!(project.exec_plan(&["--access", "staged"]).parse_json()["result"]["changeSetHash"].is_string());
    assert!(
        project.exec_plan(&["--access", "read"]).parse_json()["result"]["changeSetHash"].is_null()
            && project.read_file("a.txt").is_none()
    );
}

#[test]
fn applying_one_phase_keeps_later_change_to_same_file() {
    let project = create_project();
    project.write_plan(&[
        build_phase("a", build_file_action("same.txt", "a\n"), json!({})),
        build_phase("b", build_file_action("same.txt", "b\n"), build_dependencies(&["a"])),
    ]);
    project.exec_plan(&[]);
    project.apply_run(&project.exec_plan(&["--phase", "a"]).parse_json());
    let view = project.exec_plan(&[]).parse_json();
    assert_eq!(format_phase_states(&view), "a reused 0, b reused 0");
    project.apply_run(&view);
    assert_eq!(project.read_file("same.txt").unwrap(), "b\n");
}

#[test]
fn retention_removes_old_idle_run_records_and_keeps_changes() {
    let project = create_project();
    let runs = project.state.join("runs");
    project.write_plan(&[build_phase("a", build_file_action("a.txt", "a"), json!({}))]);
    let view = project.exec_plan(&[]).parse_json();
    let old = fs::read_dir(&runs).unwrap().next().unwrap().unwrap().path();
    let busy = runs.join("busy");
    let recent = runs.join("recent");
    for directory in [&busy, &recent] {
        fs::create_dir(directory).unwrap();
    }
    let locks = [&old, &busy].map(|directory| File::open(directory).unwrap());
    for lock in &locks {
        lock.set_modified(SystemTime::now() - Duration::from_secs(91 * 86_400)).unwrap();
    }
    locks[1].lock().unwrap();

    let _server = project.connect_client();
    wait_until("the old run to go", || !old.exists());
    project.apply_run(&view);
    assert!(busy.exists() && recent.exists() && project.read_file("a.txt").is_some());
}

#[test]
fn run_replaces_every_previous_change_set_that_it_contains() {
    let project = create_project();
    project.write_plan(&["a", "b"].map(|id| build_phase(id, build_file_action(id, id), json!({}))));
    let count_open_jobs = || {
        project.connect_client().call_expecting_success("status", json!({}))["jobs"].as_array().unwrap().len()
    };
    project.exec_plan(&[]);
    project.exec_plan(&["--phase", "a"]);
    assert_eq!(count_open_jobs(), 2);
    let view = project.exec_plan(&[]).parse_json();
    assert_eq!(count_open_jobs(), 1);
    project.apply_run(&view);
    assert_eq!(count_open_jobs(), 0);
}
