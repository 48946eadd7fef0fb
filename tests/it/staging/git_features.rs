//! Repositories with filters, other index and object formats, partial clones, and git failures.

use std::fs;

use serde_json::json;

use super::{
    build_apply_arguments, close_session, commit_all_files, create_repository, discard_changes,
    get_result_text, set_mode,
};
use crate::support::{
    TestClient, TestProject, build_echo_action, build_write_action, merge_json, run_git_in,
};

const GIT_WITH_IDENTITY: &str = "git -c user.name=t -c user.email=t@example.invalid";
const FILTERED_PATH: &str = "src/my [1].enc";

/// Returns a repository that stores `*.enc` in ROT13, with two revisions of `FILTERED_PATH`.
fn create_filtered_repository() -> TestProject {
    let scratch = create_repository();
    let config = scratch.read_file(".git/config").unwrap();
    scratch.write_file(
        ".git/config",
        config + "[filter \"rot\"]\nclean = tr a-z n-za-m\nsmudge = tr a-z n-za-m\n",
    );
    scratch.write_file(".gitattributes", "*.enc filter=rot\n");
    scratch.write_file("large.enc", "plain\n".repeat(200_000));
    for content in ["first\n", "plain\n"] {
        scratch.write_file(FILTERED_PATH, content);
        commit_all_files(&scratch);
    }
    scratch
}

/// Starts a server whose `git` first runs the shell code `prologue`.
fn start_server_with_git_wrapper(
    scratch: &TestProject,
    prologue: &str,
    variables: &[(&str, &str)],
) -> TestClient {
    let directory = scratch.root.join("bin");
    let search_path = std::env::var("PATH").unwrap();
    fs::create_dir_all(&directory).unwrap();
    let script = format!("#!/bin/sh\n{prologue}\nPATH='{search_path}' exec git \"$@\"\n");
    fs::write(directory.join("git"), script).unwrap();
    set_mode(&directory.join("git"), 0o755);
    let mut server = scratch.build_command();
    server.env("PATH", format!("{}:{search_path}", directory.display())).envs(variables.iter().copied());
    TestClient::from_command(&mut server)
}

#[test]
fn checkout_and_stash_leave_filtered_files_unchanged() {
    let scratch = create_filtered_repository();
    let mut lead = scratch.connect_client();
    for command_line in [
        "git checkout -q -- .".into(),
        format!("echo x > b.txt; {GIT_WITH_IDENTITY} stash -q"),
        "echo x | tee src/*.enc > /dev/null; git reset -q --hard".into(),
    ] {
        let view = lead.run_staged_command(&format!(
            "{command_line}; git status --short; head -qn1 large.enc src/*.enc"
        ));
        assert!(view["result"]["changeSetHash"].is_null(), "{command_line}: {view}");
        assert_eq!(get_result_text(&view), "plain\nplain\n", "{command_line}");
    }
}

#[test]
fn edit_of_filtered_file_is_applied_in_its_working_form() {
    let scratch = create_filtered_repository();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command(&format!(
        "echo more | tee -a src/*.enc > /dev/null; {GIT_WITH_IDENTITY} stash -q; cat src/*.enc; git stash pop -q; git diff | tail -n2"
    ));
    assert_eq!(get_result_text(&view), "plain\n plain\n+more\n");
    lead.apply_changes(&view);
    assert_eq!(scratch.read_file(FILTERED_PATH).unwrap(), "plain\nmore\n");
}

#[test]
fn stored_form_of_another_revision_is_named_and_not_applied() {
    let scratch = create_filtered_repository();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("git checkout -q HEAD~1 -- src; echo new > b.txt");
    assert_eq!(lead.apply_changes(&view)["applied"], json!(["b.txt"]));
    assert!(
        lead.read_changes(&view)
            .contains(&format!("git filter, and so not part of the change: {FILTERED_PATH}"))
    );
}

#[test]
fn forced_addition_is_included_for_every_index_and_object_format() {
    for object_format in ["sha1", "sha256"] {
        let scratch = TestProject::new();
        scratch.run_git(&format!("init -q --object-format={object_format}"));
        scratch.write_file(".gitignore", "*.log\n");
        scratch.write_file("src/c.txt", "c\n");
        commit_all_files(&scratch);
        let mut lead = scratch.connect_client();
        for conversion in [
            "true",
            "git update-index --index-version 4",
            "git update-index --split-index",
            "git sparse-checkout set --sparse-index src",
        ] {
            let view = lead.run_staged_command(&format!(
                "echo d >> src/c.txt; echo f | tee forced.log run.log; git add -f forced.log; {conversion}"
            ));
            assert_eq!(
                view["result"]["changedFiles"],
                json!(["forced.log", "src/c.txt"]),
                "{object_format}: {conversion}"
            );
            let review = lead.read_changes(&view);
            assert!(
                review
                    .contains("M src/c.txt +1 -0\nIgnored by git, and so not part of the change: run.log\n"),
                "{review}"
            );
        }
    }
}

#[test]
fn damaged_index_is_reported_in_the_review() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("echo new > b.txt; cd .gi?; echo damaged | dd of=index");
    assert!(lead.read_changes(&view).contains("M b.txt +1 -1\nThe copy's git index is unreadable"));
}

#[test]
fn scan_does_not_follow_symlinked_index() {
    let scratch = create_repository();
    let outside_path = scratch.root.join("outside");
    fs::write(&outside_path, "A".repeat(100)).unwrap();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("echo new > b.txt; pwd");
    let index_path = std::path::Path::new(get_result_text(&view).trim_end()).join(".git/index");
    fs::remove_file(&index_path).unwrap();
    std::os::unix::fs::symlink(&outside_path, &index_path).unwrap();
    let review = lead.read_changes(&view);
    assert!(review.contains("M b.txt") && review.contains(".git/index is a symlink"), "{review}");
    assert!(!review.contains("41414141"), "{review}");
}

#[test]
fn copy_has_the_settings_that_affect_path_and_content_comparison() {
    let scratch = create_repository();
    let config = scratch.read_file(".git/config").unwrap();
    scratch
        .write_file(".git/config", config + "[core]\nprecomposeUnicode\nprotectHFS = true\npager = false\n");
    scratch.write_file(".git/info/attributes", "b.txt eol=crlf\n");
    let view = scratch.connect_client().run_staged_command(
        "git config --local --get-regexp 'precompose|hfs|pager'; git check-attr eol b.txt",
    );
    assert_eq!(
        get_result_text(&view),
        "core.precomposeunicode true\ncore.protecthfs true\nb.txt: eol: crlf\n"
    );
}

#[test]
fn partial_clone_fetches_missing_blobs_for_diff_and_blame() {
    let origin = create_repository();
    origin.run_git("config uploadpack.allowFilter true");
    origin.write_file("b.txt", "b\nsecond\n");
    commit_all_files(&origin);
    let scratch = TestProject::new();
    run_git_in(
        &scratch.project,
        &scratch.home,
        &format!("clone -q --filter=blob:none file://{} .", origin.project.display()),
    );
    let git_directory = super::read_directory_tree(&scratch.project.join(".git"));
    let mut lead = scratch.connect_client();
    lead.start_job_with(build_echo_action("review"), json!({"diff": "HEAD~1"}));
    assert!(scratch.read_briefing().contains(" b\n+second\n"));
    let view =
        lead.run_staged_command("git blame -s b.txt | cut -d' ' -f2-; git push -q promisor-0 HEAD:pushed");
    assert_eq!(get_result_text(&view), "1) b\n2) second\n");
    assert_eq!(origin.run_git("branch --list pushed"), "");
    assert!(super::read_directory_tree(&scratch.project.join(".git")) == git_directory);
}

#[test]
fn repository_of_another_owner_is_staged_only_with_safe_directory() {
    let scratch = create_repository();
    let prologue = "export GIT_TEST_ASSUME_DIFFERENT_OWNER=1";
    let arguments = json!({"prompt": build_write_action("b.txt").to_string(), "access": "staged"});
    let message = start_server_with_git_wrapper(&scratch, prologue, &[]).call_expecting_error(
        "start",
        arguments,
        "storage_error",
    );
    assert!(message.contains("safe.directory") && !message.contains("space"), "{message}");

    let config = scratch.root.join("gitconfig");
    fs::write(&config, "[safe]\ndirectory = *\n").unwrap();
    let config_variables = [
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("GIT_CONFIG_VALUE_0", scratch.project.to_str().unwrap()),
    ];
    for variables in [&config_variables[..], &[("GIT_CONFIG_GLOBAL", config.to_str().unwrap())]] {
        let mut lead = start_server_with_git_wrapper(&scratch, prologue, variables);
        let view = lead.start_staged_job(build_write_action("b.txt"));
        assert!(lead.read_changes(&view).contains("-b\n+new\n"));
    }
}

#[test]
fn git_timeout_is_reported_as_the_cause() {
    let scratch = create_repository();
    let prologue = "case \"$*\" in *--verify*|*for-each-ref*) exec sleep 60;; esac";
    let [mut diff_lead, mut staging_lead] =
        [(); 2].map(|()| start_server_with_git_wrapper(&scratch, prologue, &[]));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let message = diff_lead.call_expecting_error(
                "start",
                json!({"prompt": "x", "diff": "HEAD"}),
                "invalid_argument",
            );
            assert!(message.contains("`git rev-parse` timed out after 20 s"), "{message}");
        });
        let message = staging_lead.call_expecting_error(
            "start",
            json!({"prompt": "x", "access": "staged"}),
            "storage_error",
        );
        assert!(message.contains("`git for-each-ref` timed out") && !message.contains("space"), "{message}");
    });
}

#[test]
fn close_and_discard_succeed_while_scans_fail() {
    let scratch = create_repository();
    let failure_marker = scratch.root.join("git-fails");
    let prologue = format!("test -e {} && echo broken >&2 && exit 128", failure_marker.display());
    let mut lead = start_server_with_git_wrapper(&scratch, &prologue, &[]);
    let [closed, discarded] = ["a.txt", "b.txt"].map(|path| lead.start_staged_job(build_write_action(path)));
    fs::write(&failure_marker, "").unwrap();
    close_session(&mut lead, &closed);
    lead.call_expecting_error(
        "apply",
        merge_json(build_apply_arguments(&closed), json!({"jobId": discarded["jobId"], "discard": true})),
        "hash_mismatch",
    );
    discard_changes(&mut lead, &discarded);
    fs::remove_file(&failure_marker).unwrap();
    assert!(lead.read_changes(&discarded).starts_with("No changes."));
    assert_eq!(lead.apply_changes(&closed)["applied"], json!(["a.txt"]));
    assert_eq!(fs::read_dir(scratch.state.join("stages")).unwrap().count(), 0);
}
