//! Tests applying changes with a moved project, a killed server, a power loss and mount points. Requires
//! strace and bwrap.

use std::fs;

use serde_json::{Value, json};

use super::{
    build_apply_arguments, close_session, create_repository, get_result_text, read_directory_tree,
    start_wrapped_server,
};
use crate::support::{TestProject, format_sandbox_table, run_git_in};

/// Stages changes to `a.txt` and `b.txt` in a closed session.
fn stage_two_files(scratch: &TestProject) -> Value {
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("echo new | tee a.txt b.txt");
    close_session(&mut lead, &view);
    view
}

/// Kills a server after its apply has replaced `a.txt`, and before it has replaced `b.txt`.
fn interrupt_apply(scratch: &TestProject, view: &Value) {
    let injection = "inject=/^rename:signal=KILL:when=4";
    let mut lead = start_wrapped_server(scratch, &["strace", "-f", "-o", "/dev/null", "-e", injection]);
    lead.host.begin_call("copilot_apply", build_apply_arguments(view)).unwrap();
    crate::support::wait_until("the server's exit", || lead.host.server.try_wait().unwrap().is_some());
    assert_eq!(scratch.read_file("a.txt").unwrap(), "new\n");
    assert_ne!(scratch.read_file("b.txt").as_deref(), Some("new\n"));
}

/// Moves the project and clones it at its old path. Returns the old path. The state directory is not moved.
fn move_project(scratch: &mut TestProject) -> std::path::PathBuf {
    let old_root = std::mem::replace(&mut scratch.project, scratch.root.join("moved"));
    fs::rename(&old_root, &scratch.project).unwrap();
    run_git_in(&scratch.root, &scratch.home, "clone -q moved project");
    old_root
}

#[test]
fn apply_writes_to_the_current_root_after_the_project_moved() {
    let mut scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("echo new > b.txt; ln -s $PWD/a.txt link");
    drop(lead);
    let old_root = move_project(&mut scratch);
    let clone_contents = read_directory_tree(&old_root);
    scratch.connect_client().apply_changes(&view);
    assert!(read_directory_tree(&old_root) == clone_contents);
    assert_eq!(scratch.read_file("b.txt").unwrap(), "new\n");
    assert_eq!(fs::read_link(scratch.project.join("link")).unwrap(), scratch.project.join("a.txt"));
}

#[test]
fn interrupted_apply_is_rolled_back_in_the_moved_project() {
    let mut scratch = create_repository();
    let original_contents = read_directory_tree(&scratch.project);
    interrupt_apply(&scratch, &stage_two_files(&scratch));
    let old_root = move_project(&mut scratch);
    // A server in the other clone must leave the journal for the moved project.
    let moved_root = std::mem::replace(&mut scratch.project, old_root);
    scratch.connect_client().run_staged_command("true");
    scratch.project = moved_root;
    scratch.connect_client().run_staged_command("true");
    assert!(read_directory_tree(&scratch.project) == original_contents);
}

#[test]
fn running_server_rolls_back_an_interrupted_apply_before_a_job() {
    let scratch = create_repository();
    let view = stage_two_files(&scratch);
    let mut lead = scratch.connect_client();
    for access in ["staged", "write"] {
        interrupt_apply(&scratch, &view);
        let job = lead.start_job_with(
            crate::support::build_command_action("head -qn1 a.txt b.txt | sort"),
            json!({"access": access}),
        );
        let job = if job["status"] == "waiting_approval" {
            lead.approve_and_wait_for_success(&job)
        } else {
            lead.wait_for_completion(&job)
        };
        assert_eq!(get_result_text(&job), "1\nb\n", "{access}");
    }
    assert_eq!(lead.apply_changes(&view)["applied"], json!(["a.txt", "b.txt"]));
}

#[test]
fn apply_syncs_each_directory_before_the_step_that_relies_on_it() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("echo new > src/c.txt");
    close_session(&mut lead, &view);
    let log = scratch.root.join("strace.log");
    let tracer = ["strace", "-fy", "-o", log.to_str().unwrap(), "-e", "trace=fsync,/^rename,/^unlink"];
    start_wrapped_server(&scratch, &tracer).apply_changes(&view);

    let state = scratch.state.display();
    let project = scratch.project.display();
    let expected_calls = [
        ("rename", "/apply.json\"".to_owned()),
        ("fsync", format!("<{state}>")),
        ("fsync", format!("<{project}>")),
        ("rename", "\"old-0\"".into()),
        ("rename", "\"new-0\"".into()),
        ("fsync", format!("<{project}/src>")),
        ("rename", "/changes.json\"".into()),
        ("fsync", format!("/stages/{}>", view["sessionId"].as_str().unwrap())),
        ("unlink", "\"old-0\"".into()),
        ("fsync", format!("<{project}>")),
        ("unlink", "/apply.json\"".into()),
    ];
    let trace = fs::read_to_string(log).unwrap();
    let mut lines = trace.lines();
    for (call, argument) in expected_calls {
        assert!(
            lines.any(|line| line.contains(call) && line.contains(&argument)),
            "{call} {argument}:\n{trace}"
        );
    }
}

#[test]
fn apply_writes_below_mount_points() {
    let scratch = create_repository();
    scratch.write_config(&format_sandbox_table("off"));
    fs::create_dir(scratch.project.join("volume")).unwrap();
    let [bound, volume] = ["src", "volume"].map(|name| scratch.project.join(name).display().to_string());
    let wrapper =
        ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--bind", &bound, &bound, "--tmpfs", &volume];
    let mut lead = start_wrapped_server(&scratch, &wrapper);
    let view = lead.run_staged_command(
        "mkdir -p src/deep volume; rm src/c.txt; echo new | tee b.txt src/deep/d.txt volume/e.txt",
    );
    lead.apply_changes(&view);
    assert_eq!(scratch.run_git("status --short --ignored"), " M b.txt\n D src/c.txt\n?? src/deep/\n");
    assert_eq!(get_result_text(&lead.run_staged_command("cat volume/e.txt")), "new\n");
}
