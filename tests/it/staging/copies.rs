//! Tests the contents of the staged copy, and change detection.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::{commit_all_files, create_repository, get_result_text, read_directory_tree};
use crate::support::{TestClient, TestProject, build_command_action, build_write_action, run_git_in};

#[test]
fn copy_contains_uncommitted_work_without_modifying_repository() {
    let scratch = create_repository();
    scratch.write_file("b.txt", "stashed\n");
    scratch.run_git("stash -q");
    scratch.run_git("checkout -q -b feature");
    scratch.write_file("committed.txt", "committed\n");
    commit_all_files(&scratch);
    scratch.write_file("b.txt", "modified\n");
    scratch.write_file("untracked.txt", "untracked\n");
    let marker_path = scratch.root.join("hook-ran");
    for hook in ["post-checkout", "post-index-change", "reference-transaction", "pre-commit"] {
        let path = scratch.project.join(".git/hooks").join(hook);
        fs::write(&path, format!("#!/bin/sh\ntouch {}\n", marker_path.display())).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let before = read_directory_tree(&scratch.project.join(".git"));

    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command(
        "cat committed.txt b.txt untracked.txt; git branch --show-current; git status --short; echo own >> b.txt",
    );
    assert_eq!(
        get_result_text(&view),
        "committed\nmodified\nuntracked\nfeature\n M b.txt\n?? untracked.txt\n"
    );
    assert_eq!(view["result"]["changedFiles"], json!(["b.txt"]));
    assert!(lead.read_changes(&view).ends_with("@@ -1 +1,2 @@\n modified\n+own\n"));
    assert_eq!(scratch.read_file("b.txt").unwrap(), "modified\n");
    lead.apply_changes(&view);
    assert_eq!(scratch.read_file("b.txt").unwrap(), "modified\nown\n");
    assert!(read_directory_tree(&scratch.project.join(".git")) == before && !marker_path.exists());
}

#[test]
fn edit_of_project_path_is_denied_with_path_of_copy() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("pwd");
    let denied =
        lead.send_follow_up(&view, build_write_action(scratch.project.join("b.txt").to_str().unwrap()));
    lead.wait_for_completion(&denied);
    assert_eq!(scratch.read_file("b.txt").unwrap(), "b\n");
    assert!(
        scratch.read_prompts().last().unwrap().contains(get_result_text(&view).trim()),
        "{:?}",
        scratch.read_prompts()
    );
}

#[test]
fn omitted_files_and_dependencies_are_not_changes() {
    let scratch = create_repository();
    scratch.write_config("[staging]\ninclude = ['.env.local']");
    scratch.write_file(".gitignore", "node_modules\n.env.local\n");
    scratch.write_file(".env", "TOKEN=1\n");
    scratch.write_file(".github/hooks/run.json", "{}");
    commit_all_files(&scratch);
    scratch.write_file(".env.local", "wanted\n");
    scratch.write_file("node_modules/left/index.js", "module\n");
    let before = read_directory_tree(&scratch.project);
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command(
        "cat .e?v .github/hooks/* .e?v.local node_modules/left/index.js; git status --short
         echo x >> node_modules/left/index.js; echo x > node_modules/new.js; echo x | tee .e?v.local > /dev/null",
    );
    assert_eq!(get_result_text(&view), "wanted\nmodule\n");
    assert!(lead.read_changes(&view).starts_with("No changes.") && view["result"]["changeSetHash"].is_null());
    assert!(read_directory_tree(&scratch.project) == before);
}

#[test]
fn submodule_is_copied_or_reported_and_never_deleted() {
    let scratch = create_repository();
    let library = create_repository();
    for name in ["present", "absent"] {
        let source = library.project.display();
        scratch.run_git(&format!("-c protocol.file.allow=always submodule add -q {source} {name}"));
    }
    commit_all_files(&scratch);
    scratch.run_git("submodule deinit -q absent");
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("cat present/b.txt; git status --short; echo new > b.txt");
    assert_eq!((get_result_text(&view), &view["result"]["changedFiles"]), ("b\n", &json!(["b.txt"])));
    assert!(lead.read_changes(&view).contains("Not in the copy: the submodule absent"));
}

#[test]
fn staging_supports_subdirectory_worktree_empty_and_missing_repository() {
    let create_subdirectory_project = || {
        let mut scratch = create_repository();
        scratch.project.push("src");
        scratch
    };
    let create_worktree_project = || {
        let mut scratch = create_repository();
        scratch.run_git("worktree add -q ../linked");
        scratch.set_project(scratch.root.join("linked/src"));
        scratch
    };
    let create_plain_project = || {
        let scratch = TestProject::new();
        scratch.write_file("c.txt", "c\n");
        scratch
    };
    let no_commit = create_plain_project();
    run_git_in(&no_commit.project, &no_commit.home, "init -q");
    for scratch in
        [create_subdirectory_project(), create_worktree_project(), no_commit, create_plain_project()]
    {
        let mut lead = scratch.connect_client();
        let view = lead
            .run_staged_command("ls; git status --short | grep -v c.txt; echo d >> c.txt; echo n > n.txt");
        assert_eq!(get_result_text(&view), "c.txt\n");
        assert_eq!(lead.apply_changes(&view)["applied"], json!(["c.txt", "n.txt"]));
        assert_eq!(
            [scratch.read_file("c.txt").unwrap(), scratch.read_file("n.txt").unwrap()],
            ["c\nd\n", "n\n"]
        );
    }
}

#[test]
fn command_request_lists_edits_that_needed_no_approval() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.start_staged_job(json!([
        build_write_action("b.txt"),
        build_write_action("test.sh"),
        build_command_action("sh test.sh")
    ]));
    assert_eq!(view["approvals"][0]["changedFiles"], json!(["b.txt", "test.sh"]), "{view}");
}

#[test]
fn concurrent_staged_jobs_all_apply() {
    let scratch = create_repository();
    let mut lead: TestClient = scratch.connect_client();
    let files = ["a.txt", "b.txt", "src/c.txt", "src/d.txt"];
    let waiting = files
        .map(|file| lead.start_staged_job(json!([build_write_action(file), build_command_action("true")])));
    for view in waiting.map(|view| lead.approve_and_wait_for_success(&view)) {
        lead.apply_changes(&view);
    }
    assert_eq!(files.map(|file| scratch.read_file(file).unwrap()), ["new\n"; 4]);
}

#[test]
fn ignored_file_is_included_only_if_edited_force_added_or_moved() {
    let scratch = create_repository();
    scratch.write_file(".gitignore", "*.log\nbuild/\n");
    scratch.write_file("deps/old.log", "");
    commit_all_files(&scratch);
    let mut lead = scratch.connect_client();
    let command_line = "mkdir -p build deps; mv b.txt build/; echo f > forced.log; git add -f forced.log; echo r > run.log; echo d > deps/d.c";
    let view =
        lead.start_staged_job(json!([build_write_action("edited.log"), build_command_action(command_line)]));
    let view = lead.approve_and_wait_for_success(&view);
    assert!(
        lead.read_changes(&view).contains("not part of the change: run.log\n"),
        "{}",
        lead.read_changes(&view)
    );
    assert_eq!(
        lead.apply_changes(&view)["applied"],
        json!(["b.txt", "build/b.txt", "deps/d.c", "edited.log", "forced.log"])
    );
    assert!(lead.read_changes(&view).starts_with("No changes."));
}

#[test]
fn symlinks_and_editable_installs_point_into_copy() {
    for mode in ["auto", "off"] {
        let scratch = create_repository();
        scratch.write_config(&crate::support::format_sandbox_table(mode));
        scratch.write_file(".gitignore", ".venv\nnode_modules\n");
        let project = scratch.project.display();
        let packages = ".venv/lib/python3/site-packages";
        scratch.write_file(".venv/pyvenv.cfg", "");
        scratch.write_file(&format!("{packages}/editable.pth"), format!("{project}/src\n"));
        scratch.write_file("node_modules/.npmrc", "token");
        symlink(scratch.project.join("src"), scratch.project.join("node_modules/own")).unwrap();
        symlink(scratch.project.join("b.txt"), scratch.project.join("link")).unwrap();
        let mut lead = scratch.connect_client();
        let view = lead.run_staged_command(&format!(
            "echo new > src/c.txt; cat $(cat {packages}/*.pth)/c.txt node_modules/own/c.txt node_modules/.n*
             echo through > link; ln -s $PWD/a.txt made"
        ));
        assert_eq!(
            (get_result_text(&view), scratch.read_file("b.txt").unwrap().as_str()),
            ("new\nnew\n", "b\n")
        );
        assert_eq!(lead.apply_changes(&view)["applied"], json!(["b.txt", "made", "src/c.txt"]));
        assert_eq!(fs::read_link(scratch.project.join("made")).unwrap(), scratch.project.join("a.txt"));
    }
}

#[test]
fn copy_of_subdirectory_project_includes_ancestor_packages() {
    let mut scratch = create_repository();
    scratch.write_file("node_modules/left/index.js", "module\n");
    scratch.project.push("src");
    assert_eq!(
        get_result_text(&scratch.connect_client().run_staged_command("cat ../node_modules/left/index.js")),
        "module\n"
    );
}

#[test]
fn pruned_blob_causes_conflict_only_for_its_path() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.start_staged_job(build_command_action("echo more | tee -a a.txt b.txt"));
    scratch.write_file("b.txt", "the user's\n");
    fs::remove_dir_all(scratch.project.join(".git")).unwrap();
    scratch.run_git("init -q");
    let view = lead.approve_and_wait_for_success(&view);
    assert!(
        lead.call_expecting_error("apply", super::build_apply_arguments(&view), "conflict").contains("b.txt")
    );
    lead.call_expecting_success("apply", super::build_partial_apply_arguments(&view, &["a.txt"]));
    assert!(scratch.read_file("a.txt").unwrap().ends_with("9\nmore\n"));
}

#[test]
fn review_shows_content_with_control_bytes() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command(r"printf 'rm x #\001\n' > a.sh; printf 'one\rtwo\n' > b.txt");
    let review = lead.read_changes(&view);
    assert!(
        review.contains("+rm x #\u{1}\n") && review.ends_with("@@ -1 +1 @@\n-b\n+one\rtwo\n"),
        "{review:?}"
    );
}
