//! Compares staging with `git worktree add`, and review and apply with `git status`.

use std::fs;
use std::io::{BufWriter, Seek, Write};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::{BenchEnvironment, DISK_TEMP_DIRECTORY, run_to_success};
use crate::harness::workload;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

const FILES_PER_DIRECTORY: usize = 50;
/// Each file has about 2 KB.
const LINES_PER_FILE: usize = 60;
const EDIT_COUNT: usize = 20;

pub fn measure_small_repository() -> Result<Vec<Row>> {
    measure_staging(5_000, 11)
}

pub fn measure_large_repository() -> Result<Vec<Row>> {
    measure_staging(50_000, 5)
}

fn measure_staging(file_count: usize, run_count: usize) -> Result<Vec<Row>> {
    let environment = create_repository(file_count)?;
    let [worktree, status, start, read, apply] = Samples::collect_interleaved(run_count, |run| {
        // Both operations leave pending disk writes, so their order alternates.
        let first_worktree_time = if run % 2 == 0 { Some(time_worktree_add(&environment)?) } else { None };
        let [start, read, apply] = time_staged_job(&environment, file_count, run)?;
        let worktree = first_worktree_time.map_or_else(|| time_worktree_add(&environment), Ok)?;
        let (status, ()) = measure_duration(|| run_git(&environment, "status --porcelain"))?;
        run_git(&environment, "checkout -- .")?;
        Ok([worktree, status, start, read, apply])
    })?;
    let build_row = |label: &str, samples| {
        Row::from_durations(format!("{label} {EDIT_COUNT} edits in {file_count} files"), samples)
            .with_baseline(&status)
            .with_note("against `git status`")
    };
    Ok(vec![
        Row::from_durations(format!("Staged start, {file_count} files"), &start)
            .with_max_ratio(1.5, &worktree)
            .with_note("against `git worktree add`"),
        build_row("Read", &read),
        build_row("Apply", &apply),
    ])
}

/// Returns the durations of the start, of reading the changes, and of the apply.
fn time_staged_job(environment: &BenchEnvironment, file_count: usize, run: usize) -> Result<[f64; 3]> {
    let list_edited_indexes = || (0..EDIT_COUNT).map(|edit| edit * file_count / EDIT_COUNT);
    let marker = format!("// Edited in run {run}.\n");
    let edit = |index| json!({"action": "write", "file": build_file_path(index), "content": build_file_content(index) + &marker});
    let prompt = list_edited_indexes().map(edit).collect::<Value>().to_string();
    let mut client = BenchClient::connect_to_fixture(environment)?;
    let (start, view) = measure_duration(|| {
        client.call_tool("copilot_start", json!({"prompt": prompt, "access": "staged"}))
    })?;
    let ended = client.wait_for_job(&view)?;
    expect_status(&ended, "completed")?;

    let job = &view["jobId"];
    let hash = &ended["result"]["changeSetHash"];
    let (read, page) =
        measure_duration(|| client.call_tool("copilot_read", json!({"jobId": job, "part": "changes"})))?;
    let (apply, _) =
        measure_duration(|| client.call_tool("copilot_apply", json!({"jobId": job, "changeSetHash": hash})))?;
    let is_applied = |index| {
        fs::read_to_string(environment.get_project_directory().join(build_file_path(index)))
            .is_ok_and(|text| text.ends_with(&marker))
    };
    if page["text"].as_str().unwrap_or_default().matches(&marker).count() != EDIT_COUNT
        || !list_edited_indexes().all(is_applied)
    {
        return Err(format!("expected {EDIT_COUNT} edits, shown and applied: {page}").into());
    }
    client.call_tool("copilot_close_session", json!({"sessionId": view["sessionId"]}))?;
    Ok([start, read, apply])
}

/// Creates the worktree on the same disk as the staged copy.
fn time_worktree_add(environment: &BenchEnvironment) -> Result<f64> {
    let directory = TempDir::new_in(DISK_TEMP_DIRECTORY)?;
    let mut command = environment.build_command("git");
    let (time, ()) = measure_duration(|| {
        run_to_success(command.args(["worktree", "add", "--detach"]).arg(directory.path()))
    })?;
    directory.close()?;
    run_git(environment, "worktree prune")?;
    Ok(time)
}

/// Creates a repository whose objects are packed, as in a fresh clone.
fn create_repository(file_count: usize) -> Result<BenchEnvironment> {
    let environment = BenchEnvironment::new()?;
    let mut stream = BufWriter::new(tempfile::tempfile()?);
    writeln!(stream, "commit refs/heads/main\ncommitter bench <bench@example.invalid> 0 +0000\ndata 0")?;
    for index in 0..file_count {
        let text = build_file_content(index);
        writeln!(stream, "M 100644 inline {}\ndata {}\n{text}", build_file_path(index), text.len())?;
    }
    let mut stream = stream.into_inner()?;
    stream.rewind()?;
    run_git(&environment, "init --initial-branch main")?;
    run_to_success(environment.build_command("git").args(["fast-import", "--depth=0"]).stdin(stream))?;
    run_git(&environment, "reset --hard")?;
    Ok(environment)
}

fn run_git(environment: &BenchEnvironment, arguments: &str) -> Result<()> {
    run_to_success(environment.build_command("git").args(arguments.split(' ')))
}

fn build_file_path(index: usize) -> String {
    format!("module{}/file{index}.rs", index / FILES_PER_DIRECTORY)
}

fn build_file_content(index: usize) -> String {
    workload::generate_code(index, LINES_PER_FILE)
}
