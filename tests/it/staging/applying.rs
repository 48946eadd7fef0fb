//! Applying and discarding changes, and retaining the changes that are still pending.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use nix::sys::signal::Signal;
use serde_json::json;

use super::{
    build_apply_arguments, build_partial_apply_arguments, create_repository, get_result_text,
    read_directory_tree,
};
use crate::support::{
    build_command_action, build_echo_action, build_write_action, format_rule, get_job_id, merge_json,
    wait_until,
};

#[test]
fn text_binary_deletion_and_mode_changes_are_applied_once() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command(
        "echo new > new.txt; head -c 3000000 /dev/zero > big.bin; rm b.txt; chmod 755 a.txt",
    );
    let changes = lead.read_changes(&view);
    let hash = view["result"]["changeSetHash"].as_str().unwrap();
    for expected_line in [
        hash,
        "M a.txt (mode 644 to 755)",
        "D b.txt",
        "A big.bin (binary or large, 0 to 3000000 bytes)",
        "A new.txt +1 -0",
    ] {
        assert!(changes.contains(expected_line), "{expected_line} in {changes}");
    }
    assert_eq!(lead.apply_changes(&view)["applied"], json!(["a.txt", "b.txt", "big.bin", "new.txt"]));
    assert_eq!(scratch.run_git("status --short"), " M a.txt\n D b.txt\n?? big.bin\n?? new.txt\n");
    assert!(fs::read(scratch.project.join("big.bin")).unwrap() == vec![0; 3_000_000]);
    assert_eq!(fs::metadata(scratch.project.join("a.txt")).unwrap().permissions().mode() & 0o777, 0o755);

    scratch.run_git("checkout -q .");
    scratch.run_git("clean -fq");
    lead.call_expecting_error("apply", build_apply_arguments(&view), "hash_mismatch");
    assert_eq!(scratch.run_git("status --short"), "");
    assert_eq!(scratch.read_audit_log(&["--kind", "apply"]).len(), 1);
}

#[test]
fn unapplied_changes_survive_close_restart_and_retention() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command(
        "echo one > one; git add one; git -c user.name=t -c user.email=t@example.invalid commit -qm one; git log -1 --format=%s; echo two > two",
    );
    assert_eq!(get_result_text(&view), "one\n");
    lead.call_expecting_success("close_session", json!({"sessionId": view["sessionId"]}));
    let [old, _latest] = [(); 2].map(|()| lead.start_job(build_echo_action("other")));
    lead.terminate_server(Signal::SIGKILL);
    scratch.execute_sql("UPDATE jobs SET ended = seq");
    let mut lead = scratch.connect_client();
    wait_until("retention", || lead.call_tool("status", json!({"jobId": get_job_id(&old)})).is_error);
    assert!(scratch.run_cli(&["jobs", "forget", get_job_id(&view)]).stderr.contains("Apply or discard"));
    assert!(lead.call_tool("status", json!({})).text.contains(get_job_id(&view)));
    assert_eq!(lead.apply_changes(&view)["applied"], json!(["one", "two"]));
    assert_eq!(scratch.run_git("status --short"), "?? one\n?? two\n");
    assert!(!lead.call_tool("status", json!({})).text.contains(get_job_id(&view)));
}

#[test]
fn follow_up_after_restart_extends_change_set_and_invalidates_hash() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let first = lead.start_staged_job(build_write_action("one"));
    lead.terminate_server(Signal::SIGKILL);
    let mut lead = scratch.connect_client();
    let second = lead.send_follow_up(&first, build_write_action("two"));
    assert!(
        lead.call_expecting_error("apply", build_apply_arguments(&first), "hash_mismatch")
            .contains("one, two")
    );
    assert_eq!(scratch.run_git("status --short"), "");
    assert_eq!(lead.apply_changes(&second)["applied"], json!(["one", "two"]));
}

#[test]
fn partial_apply_leaves_remainder_for_discard() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.start_staged_job(json!([
        build_write_action("b.txt"),
        build_write_action("src/c.txt"),
        build_write_action("src/d.txt")
    ]));
    lead.call_expecting_error("apply", build_partial_apply_arguments(&view, &[]), "invalid_argument");
    lead.call_expecting_error("apply", build_partial_apply_arguments(&view, &["a.txt"]), "invalid_argument");
    let partial_reply = lead.call_expecting_success("apply", build_partial_apply_arguments(&view, &["src"]));
    assert_eq!(partial_reply["applied"], json!(["src/c.txt", "src/d.txt"]));
    lead.call_expecting_error("apply", build_apply_arguments(&view), "hash_mismatch");
    lead.call_expecting_success(
        "apply",
        json!({"jobId": get_job_id(&view), "changeSetHash": partial_reply["changeSetHash"], "discard": true}),
    );
    let after = lead.run_follow_up_command(&view, "cat b.txt src/d.txt");
    assert!(get_result_text(&after) == "b\nnew\n" && after["result"]["changeSetHash"].is_null(), "{after}");
    assert_eq!(scratch.run_git("status --short"), " M src/c.txt\n?? src/d.txt\n");
}

#[test]
fn apply_reports_conflict_and_offers_clean_merge_after_user_edit() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead
        .run_staged_command("printf 'agent\\n2\\n3\\n4\\n5\\n6\\n7\\n8\\n9\\n' > a.txt; echo new > b.txt");
    scratch.write_file("a.txt", "user\n2\n3\n4\n5\n6\n7\n8\n9\n");
    let conflict = lead.call_tool("apply", build_apply_arguments(&view)).json;
    assert!(conflict["code"] == "conflict" && conflict["changeSetHash"].is_null(), "{conflict}");
    assert!(conflict["error"].as_str().unwrap().contains("a.txt"));

    scratch.write_file("a.txt", "1\n2\n3\n4\n5\n6\n7\n8\nuser\n");
    let before = read_directory_tree(&scratch.project);
    let merge = lead.call_tool("apply", build_apply_arguments(&view)).json;
    assert!(merge["code"] == "conflict" && read_directory_tree(&scratch.project) == before);
    assert!(lead.read_changes(&view).contains(merge["changeSetHash"].as_str().unwrap()));
    lead.call_expecting_success(
        "apply",
        merge_json(build_apply_arguments(&view), json!({"changeSetHash": merge["changeSetHash"]})),
    );
    assert_eq!(scratch.read_file("a.txt").unwrap(), "agent\n2\n3\n4\n5\n6\n7\n8\nuser\n");
    assert_eq!(scratch.read_file("b.txt").unwrap(), "new\n");
}

#[test]
fn apply_does_not_follow_symlink_out_of_project() {
    let scratch = create_repository();
    let outside = scratch.root.join("outside");
    fs::create_dir(&outside).unwrap();
    let mut lead = scratch.connect_client();
    let view = lead.start_staged_job(build_write_action("folder/file"));
    symlink(&outside, scratch.project.join("folder")).unwrap();
    lead.call_expecting_error("apply", build_apply_arguments(&view), "conflict");

    let view = lead.run_staged_command("rm folder; mkdir folder; echo new > folder/file");
    lead.apply_changes(&view);
    assert!(scratch.read_file("folder/file").is_some() && read_directory_tree(&outside).is_empty());
}

#[test]
fn apply_enforces_path_rules_on_files_changed_by_commands() {
    let scratch = create_repository();
    scratch.write_config(
        &(format_rule("deny", "kind = 'edit'\npaths = ['src/**']")
            + &format_rule("human", "kind = 'edit'\npaths = ['b.txt']")),
    );
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("for file in a.txt b.txt src/c.txt; do echo new | dd of=$file; done");
    assert!(
        lead.call_expecting_error("apply", build_apply_arguments(&view), "refused").contains("src/c.txt")
    );
    assert!(
        lead.call_expecting_error(
            "apply",
            build_partial_apply_arguments(&view, &["a.txt", "b.txt"]),
            "human_required"
        )
        .contains("b.txt")
    );
    assert_eq!(scratch.run_git("status --short"), "");

    let hash = view["result"]["changeSetHash"].as_str().unwrap();
    assert!(scratch.run_cli(&["changes", "show", get_job_id(&view)]).stdout.contains(hash));
    let apply = ["changes", "apply", get_job_id(&view), "--hash", hash, "b.txt"];
    assert_ne!(scratch.run_cli(&apply).status, 0, "the lead is not the human");
    assert_eq!(scratch.run_as_human(&apply).status, 0);
    assert_eq!(scratch.run_as_human(&["changes", "discard", get_job_id(&view)]).status, 0);
    assert_eq!(scratch.run_git("status --short"), " M b.txt\n");
    assert!(lead.read_changes(&view).starts_with("No changes."));
}

#[test]
fn apply_is_refused_while_process_runs_in_copy() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.start_staged_job(build_write_action("b.txt"));
    let waiting = lead.send_follow_up(&view, build_command_action("tail -f b.txt > /dev/null 2>&1 &"));
    assert!(
        lead.call_expecting_error("apply", build_apply_arguments(&view), "session_busy")
            .contains(get_job_id(&waiting))
    );
    lead.approve_and_wait_for_success(&waiting);
    lead.call_expecting_error("apply", build_apply_arguments(&view), "session_busy");
    lead.call_expecting_error(
        "apply",
        merge_json(build_apply_arguments(&view), json!({"discard": true})),
        "session_busy",
    );
    lead.call_expecting_success("close_session", json!({"sessionId": view["sessionId"]}));
    lead.apply_changes(&view);
}

#[test]
fn killed_apply_is_rolled_back_and_can_be_repeated() {
    const FILE_COUNT: usize = 600;
    let scratch = create_repository();
    for index in 0..FILE_COUNT {
        scratch.write_file(&format!("many/{index}"), "old\n");
    }
    let before = read_directory_tree(&scratch.project);
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("for file in many/*; do echo new > $file; done; rm a.txt");
    lead.host.begin_call("copilot_apply", build_apply_arguments(&view)).unwrap();
    // Deletions are applied first, so this loop ends when the renames begin.
    while scratch.project.join("a.txt").exists() {
        assert!(lead.host.server.try_wait().unwrap().is_none());
    }
    lead.terminate_server(Signal::SIGKILL);

    let mut lead = scratch.connect_client();
    // The apply may have committed before the server was killed.
    if !lead.read_changes(&view).starts_with("No changes.") {
        assert!(read_directory_tree(&scratch.project) == before);
        lead.apply_changes(&view);
    }
    let after = read_directory_tree(&scratch.project);
    assert_eq!(after.values().filter(|(_, bytes)| bytes == b"new\n").count(), FILE_COUNT);
    assert_eq!(after.len(), before.len() - 1);
}

#[cfg(target_os = "linux")]
#[test]
fn apply_leaves_project_unchanged_when_disk_is_full() {
    use crate::restarts::set_file_size_limit;
    let scratch = create_repository();
    let before = read_directory_tree(&scratch.project);
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("rm a.txt; echo new > b.txt; head -c 9000000 /dev/zero > z.bin");
    set_file_size_limit(&lead, "8000000");
    assert!(
        lead.call_expecting_error("apply", build_apply_arguments(&view), "storage_error").contains("z.bin")
    );
    assert!(read_directory_tree(&scratch.project) == before);
    set_file_size_limit(&lead, "unlimited");
    lead.apply_changes(&view);
}

#[test]
fn apply_does_not_overwrite_concurrent_user_edit() {
    const FILE_COUNT: usize = 400;
    for saved_path in ["b.txt", "z.txt"] {
        let scratch = create_repository();
        let mut lead = scratch.connect_client();
        let view = lead.run_staged_command(&format!(
            "for n in $(seq {FILE_COUNT}); do echo new > a$n; done; echo new | tee b.txt z.txt"
        ));
        lead.host.begin_call("copilot_apply", build_apply_arguments(&view)).unwrap();
        // The journal is written once the targets have been checked.
        while !scratch.state.join("apply.json").exists() && scratch.read_file("z.txt").is_none() {}
        scratch.write_file(saved_path, "the user's\n");
        // This call waits for the apply. The apply may have committed before the user's write.
        let is_committed = lead.read_changes(&view).starts_with("No changes.");
        assert_eq!(scratch.read_file(saved_path).unwrap(), "the user's\n");
        assert_eq!(scratch.read_file("a1").is_some(), is_committed);
    }
}

#[test]
fn partial_apply_is_refused_without_ancestor_change() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead
        .run_staged_command("mv src other; ln -s other src; rm b.txt; mkdir b.txt; echo new > b.txt/inner");
    assert!(
        lead.call_expecting_error(
            "apply",
            build_partial_apply_arguments(&view, &["b.txt/inner"]),
            "invalid_argument"
        )
        .contains("`b.txt`")
    );
    let build_discard_arguments =
        |path| merge_json(build_partial_apply_arguments(&view, &[path]), json!({"discard": true}));
    assert!(
        lead.call_expecting_error("apply", build_discard_arguments("src/c.txt"), "invalid_argument")
            .contains("`src`")
    );
    lead.call_expecting_success("apply", build_discard_arguments("src"));
    assert_eq!(get_result_text(&lead.run_follow_up_command(&view, "test -L src || cat src/c.txt")), "c\n");
}

#[test]
fn symlink_at_control_directory_requires_human_and_secret_file_is_refused() {
    let scratch = create_repository();
    scratch.write_file(".env", "TOKEN=1\n");
    let mut lead = scratch.connect_client();
    let view =
        lead.run_staged_command("ln -s src .copilot-supervisor; ln -s .. src/.github; echo x | dd of=.e'n'v");
    for path in [".copilot-supervisor", "src/.github"] {
        lead.call_expecting_error("apply", build_partial_apply_arguments(&view, &[path]), "human_required");
    }
    lead.call_expecting_error("apply", build_partial_apply_arguments(&view, &[".env"]), "refused");
}

#[test]
fn staging_error_names_lock_when_another_process_holds_it() {
    let assert_lock_timeout = |lock_name: &str, tool: &str| {
        let scratch = create_repository();
        let mut lead = scratch.connect_client();
        let view = lead.start_staged_job(build_write_action("b.txt"));
        let lock_path = scratch.state.join(lock_name.replace("SESSION", view["sessionId"].as_str().unwrap()));
        let lock = fs::File::open(&lock_path).unwrap();
        lock.lock().unwrap();
        let arguments = match tool {
            "start" => json!({"prompt": "x", "access": "staged", "waitMs": 45_000}),
            _ => build_apply_arguments(&view),
        };
        let message = lead.call_expecting_error(tool, arguments, "storage_error");
        assert!(message.contains(lock_path.to_str().unwrap()), "{message}");
        assert!(message.contains("Another process holds its lock"), "{message}");
        lock.unlock().unwrap();
        assert_eq!(lead.apply_changes(&view)["applied"], json!(["b.txt"]));
    };
    // Each case waits for the full timeout, so the cases run concurrently.
    std::thread::scope(|scope| {
        for (lock_name, tool) in
            [("stages/SESSION", "apply"), ("apply.lock", "apply"), ("apply.lock", "start")]
        {
            scope.spawn(move || assert_lock_timeout(lock_name, tool));
        }
    });
}
