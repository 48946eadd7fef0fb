//! The `access`, `files` and `diff` arguments of the `start` tool.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{build_apply_arguments, build_partial_apply_arguments, commit_all_files, create_repository};
use crate::support::{
    TestProject, build_command_action, build_echo_action, build_request_action, build_write_action,
    get_job_id,
};

fn build_read_action(scratch: &TestProject, file: &str) -> Value {
    build_request_action(json!({"kind": "read", "locations": [{"path": scratch.project.join(file)}]}))
}

#[test]
fn access_and_files_are_enforced_without_approval() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let file_scope = json!({"files": {"read": ["b.txt"], "write": ["src"]}});
    for (permissions, action, expected_response) in [
        (json!({"access": "read"}), build_read_action(&scratch, "a.txt"), "allow_once"),
        (json!({"access": "read"}), build_write_action("a.txt"), "reject_once"),
        (json!({"access": "read"}), build_command_action("true"), "reject_once"),
        (json!({"access": "none"}), build_read_action(&scratch, "a.txt"), "reject_once"),
        (json!({"access": "none"}), build_write_action("a.txt"), "reject_once"),
        (file_scope.clone(), build_read_action(&scratch, "b.txt"), "allow_once"),
        (file_scope.clone(), build_read_action(&scratch, "src/c.txt"), "allow_once"),
        (file_scope.clone(), build_read_action(&scratch, "a.txt"), "reject_once"),
        (file_scope, build_write_action("b.txt"), "reject_once"),
    ] {
        let response_index = scratch.read_permission_responses().len();
        let view = lead.start_job_with(action.clone(), permissions.clone());
        assert_eq!(view["status"], "completed", "{permissions} {action}: {view}");
        assert_eq!(
            scratch.read_permission_responses()[response_index],
            expected_response,
            "{permissions} {action}"
        );
    }
    assert_eq!(scratch.run_git("status --short"), "");
}

#[test]
fn apply_is_limited_to_file_scope() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let permissions = json!({"access": "staged", "files": {"root": "src", "write": ["*.txt"]}});
    let view = lead.start_job_with(
        build_command_action("for file in a.txt src/c.txt; do echo new | dd of=$file; done"),
        permissions,
    );
    let view = lead.approve_and_wait_for_success(&view);
    assert!(lead.call_expecting_error("apply", build_apply_arguments(&view), "refused").contains("a.txt"));
    lead.call_expecting_success("apply", build_partial_apply_arguments(&view, &["src"]));
    assert_eq!(scratch.run_git("status --short"), " M src/c.txt\n");
}

#[test]
fn start_rejects_invalid_or_changed_permissions() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.start_job_with(build_echo_action("hi"), json!({"access": "read"}));
    for arguments in [
        json!({"prompt": "hi", "access": "all"}),
        json!({"prompt": "hi", "files": {"root": ".."}}),
        json!({"prompt": "hi", "files": {"write": ["../x"]}}),
        json!({"prompt": "hi", "files": {"wrote": ["x"]}}),
        json!({"prompt": "hi", "diff": "--output=x"}),
        json!({"prompt": "hi", "diff": "uncommitted"}),
        json!({"prompt": "hi", "sessionId": view["sessionId"], "access": "write"}),
        json!({"prompt": "hi", "sessionId": view["sessionId"], "files": {"read": ["a.txt"]}}),
    ] {
        lead.call_expecting_error("start", arguments, "invalid_argument");
    }
    lead.call_expecting_error(
        "apply",
        json!({"jobId": get_job_id(&view), "changeSetHash": "0"}),
        "invalid_argument",
    );
    assert_eq!(lead.send_follow_up(&view, build_write_action("a.txt"))["result"]["denied"], 1);
}

#[test]
fn attached_diff_excludes_secret_files() {
    let scratch = create_repository();
    scratch.write_file("b.txt", "committed\n");
    commit_all_files(&scratch);
    scratch.write_file("new.txt", "untracked\n");
    scratch.write_file(".env", "hidden\n");
    let mut lead = scratch.connect_client();
    let staged = lead.start_staged_job(build_write_action("a.txt"));
    let markers = ["+committed", "+untracked", "+new\n", "hidden"];
    for (diff, expected) in [
        ("uncommitted", [false, true, false, false]),
        ("HEAD~1", [true, true, false, false]),
        ("HEAD~1..HEAD", [true, false, false, false]),
        (get_job_id(&staged), [false, false, true, false]),
    ] {
        lead.call_expecting_success(
            "start",
            json!({"prompt": "Review it.", "access": "none", "diff": diff, "waitMs": 30_000}),
        );
        let prompt = scratch.read_briefing();
        assert_eq!(markers.map(|marker| prompt.contains(marker)), expected, "{prompt}");
    }
    assert_eq!(scratch.run_git("status --short"), "?? .env\n?? new.txt\n");
}

#[test]
fn attached_diff_excludes_filtered_files_without_running_filter() {
    let scratch = create_repository();
    scratch.write_file(".gitattributes", "b.txt filter=crypt\n");
    scratch.run_git("config core.filemode false");
    commit_all_files(&scratch);
    let marker_path = scratch.root.join("filter-ran");
    std::fs::write(
        scratch.home.join(".gitconfig"),
        format!("[filter \"crypt\"]\nclean = touch {}\n", marker_path.display()),
    )
    .unwrap();
    scratch.write_file("b.txt", "plaintext\n");
    scratch.write_file("src/c.txt", "shown\n");
    std::fs::set_permissions(scratch.project.join("a.txt"), PermissionsExt::from_mode(0o755)).unwrap();
    scratch.connect_client().call_expecting_success(
        "start",
        json!({"prompt": "Review it.", "diff": "uncommitted", "waitMs": 30_000}),
    );
    let prompt = scratch.read_briefing();
    assert_eq!(
        ["+shown", "plaintext", "a.txt"].map(|text| prompt.contains(text)),
        [true, false, false],
        "{prompt}"
    );
    assert!(!marker_path.exists());
}
