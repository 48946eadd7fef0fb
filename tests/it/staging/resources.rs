//! The disk space, review size and CPU time that staged changes consume.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{
    build_apply_arguments, build_partial_apply_arguments, close_session, commit_all_files, create_repository,
    discard_changes, get_result_text, start_wrapped_server,
};
use crate::support::{
    TestClient, TestProject, build_command_action, format_sandbox_table, get_job_id, merge_json,
};

const MEGABYTE: u64 = 1_000_000;

fn measure_size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| measure_size(&entry.unwrap().path())).sum(),
        Err(_) => path.symlink_metadata().unwrap().len(),
    }
}

/// Returns the clock ticks that the server spends in user mode during `operation`.
fn measure_cpu_ticks(lead: &mut TestClient, operation: impl FnOnce(&mut TestClient)) -> u64 {
    let path = format!("/proc/{}/stat", lead.host.server.id());
    let read_ticks = || {
        let stat = fs::read_to_string(&path).unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(11).unwrap().parse::<u64>().unwrap()
    };
    let start_ticks = read_ticks();
    operation(lead);
    read_ticks() - start_ticks
}

#[test]
fn stage_stores_only_content_that_its_changes_refer_to() {
    let scratch = create_repository();
    scratch.write_file("unchanged.bin", vec![1; 5 * MEGABYTE as usize]);
    scratch.write_file("small.bin", vec![2; MEGABYTE as usize]);
    scratch.write_file("log.bin", vec![3; 5 * MEGABYTE as usize]);
    let stages = scratch.state.join("stages");
    let mut lead = scratch.connect_client();
    let mut view = lead.run_staged_command("echo 1 >> log.bin");
    for _ in 0..2 {
        view = lead.run_follow_up_command(&view, "echo 2 >> log.bin");
    }
    // The size covers the old and new versions of `log.bin`, and the base version of `small.bin`.
    assert_eq!(measure_size(&stages) / MEGABYTE, 11);
    close_session(&mut lead, &view);
    assert_eq!(measure_size(&stages) / MEGABYTE, 10);
    lead.apply_changes(&view);
    assert!(scratch.read_file("log.bin").unwrap().ends_with("\u{3}1\n2\n2\n"));
}

/// Starts a server whose state and work directories share a file system of 12 MB.
fn start_server_on_small_disk(scratch: &TestProject) -> TestClient {
    scratch.write_config(&format_sandbox_table("off"));
    let volume = scratch.state.parent().unwrap().to_str().unwrap();
    fs::create_dir_all(volume).unwrap();
    let wrapper =
        ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--size", "12000000", "--tmpfs", volume];
    start_wrapped_server(scratch, &wrapper)
}

#[test]
fn output_that_fills_the_disk_is_named_and_can_be_closed_and_discarded() {
    let scratch = create_repository();
    let mut lead = start_server_on_small_disk(&scratch);
    for should_close in [false, true, false] {
        // The job can fail, because its events are stored while the disk is full.
        let view = lead.start_staged_job(build_command_action("echo new > b.txt; yes > large.bin"));
        lead.approve_request(&view);
        let view = lead.wait_for_completion(&view);
        assert!(lead.read_changes(&view).contains("M b.txt +1 -1\nA large.bin (no disk space"));
        if should_close {
            close_session(&mut lead, &view);
        }
        discard_changes(&mut lead, &view);
    }
}

#[test]
fn output_larger_than_the_free_space_is_named_and_can_be_closed_and_discarded() {
    let scratch = create_repository();
    let mut lead = start_server_on_small_disk(&scratch);
    let command_line = "echo new > b.txt; head -c 7000000 /dev/zero > large.bin";
    let view = lead.run_staged_command(command_line);
    assert!(lead.read_changes(&view).contains("A large.bin (no disk space"));
    assert!(
        lead.call_expecting_error("apply", build_apply_arguments(&view), "storage_error")
            .contains("large.bin")
    );
    discard_changes(&mut lead, &view);
    assert_eq!(get_result_text(&lead.run_follow_up_command(&view, "ls")), "a.txt\nb.txt\nsrc\n");

    let view = lead.run_follow_up_command(&view, command_line);
    close_session(&mut lead, &view);
    let remainder = lead.call_expecting_success("apply", build_partial_apply_arguments(&view, &["b.txt"]));
    assert_eq!(scratch.read_file("b.txt").unwrap(), "new\n");
    lead.call_expecting_success(
        "apply",
        json!({"jobId": get_job_id(&view), "changeSetHash": remainder["changeSetHash"], "discard": true}),
    );
    assert_eq!(
        get_result_text(&lead.run_staged_command(&format!("{command_line}; wc -c < large.bin"))),
        "7000000\n"
    );
}

#[test]
fn review_shows_every_file_of_a_large_directory_as_moved() {
    const FILE_COUNT: usize = 1500;
    let scratch = create_repository();
    for index in 1..FILE_COUNT {
        // Each pair of files has identical content.
        scratch.write_file(&format!("src/{index}"), format!("{}\n", index / 2));
    }
    commit_all_files(&scratch);
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command("mv src lib");
    let review = lead.read_changes(&view);
    assert_eq!(review.matches(" (now lib/").count(), FILE_COUNT);
    assert_eq!(review.matches(" (same as the deleted src/").count(), FILE_COUNT);
    assert!(review.contains("D src/999 (now lib/999)\n") && !review.contains("@@"));
}

/// Stages `file_count` new files in `out`, `file_count` ignored files, and a deletion.
fn stage_many_files(scratch: &TestProject, file_count: usize) -> (TestClient, Value) {
    scratch.write_file(".gitignore", "build\n");
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command(&format!(
        "mkdir out build; for n in $(seq {file_count}); do : > out/$n; : > build/$n; done; rm b.txt"
    ));
    (lead, view)
}

#[test]
fn scan_after_an_apply_takes_linear_time() {
    let [small_ticks, large_ticks] = [500, 4000].map(|file_count| {
        let scratch = create_repository();
        let (mut lead, view) = stage_many_files(&scratch, file_count);
        lead.call_expecting_success("apply", build_partial_apply_arguments(&view, &["out"]));
        measure_cpu_ticks(&mut lead, |lead| assert!(lead.read_changes(&view).contains("D b.txt")))
    });
    // With 8 times the files, a quadratic cost is 64 times as high. Two ticks allow for the clock's resolution.
    assert!(large_ticks < 16 * (small_ticks + 2), "{small_ticks} and {large_ticks}");
}

#[test]
fn selecting_many_paths_costs_about_as_much_as_selecting_one() {
    const FILE_COUNT: usize = 4000;
    let scratch = create_repository();
    let (mut lead, view) = stage_many_files(&scratch, FILE_COUNT);
    let [one_path_ticks, all_paths_ticks] = [1, FILE_COUNT].map(|path_count| {
        // The unknown last path ends the call after the selection, so that writes do not mask the selection's
        // cost.
        let paths: Vec<_> =
            (1..=path_count).map(|index| format!("out/{index}")).chain(["unknown".into()]).collect();
        let arguments = merge_json(build_apply_arguments(&view), json!({"paths": paths}));
        measure_cpu_ticks(&mut lead, |lead| {
            assert!(lead.call_expecting_error("apply", arguments, "invalid_argument").contains("`unknown`"))
        })
    });
    assert!(all_paths_ticks < 2 * one_path_ticks + 10, "{one_path_ticks} and {all_paths_ticks}");
}
