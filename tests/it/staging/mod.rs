//! Tests staged jobs: creating the copy, reviewing changes and applying changes.

mod applying;
mod copies;
#[cfg(target_os = "linux")]
mod durability;
mod git_features;
mod omissions;
mod permissions;
mod random_changes;
#[cfg(target_os = "linux")]
mod resources;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{
    TestClient, TestProject, build_command_action, get_job_id, get_result_text, merge_json,
};

/// Returns a repository with one commit, which contains `a.txt`, `b.txt` and `src/c.txt`.
fn create_repository() -> TestProject {
    let scratch = TestProject::new();
    scratch.run_git("init -q -b main");
    scratch.write_file("a.txt", "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
    scratch.write_file("b.txt", "b\n");
    scratch.write_file("src/c.txt", "c\n");
    commit_all_files(&scratch);
    scratch
}

fn commit_all_files(scratch: &TestProject) {
    scratch.run_git("add -A");
    scratch.run_git("commit -q -m work");
}

impl TestClient {
    #[track_caller]
    fn start_staged_job(&mut self, script: Value) -> Value {
        self.start_job_with(script, json!({"access": "staged"}))
    }

    /// Runs a shell command in a new copy, and waits for the job to complete.
    #[track_caller]
    fn run_staged_command(&mut self, command_line: &str) -> Value {
        let view = self.start_staged_job(build_command_action(command_line));
        self.approve_and_wait_for_success(&view)
    }

    #[track_caller]
    fn run_follow_up_command(&mut self, view: &Value, command_line: &str) -> Value {
        let view = self.send_follow_up(view, build_command_action(command_line));
        self.approve_and_wait_for_success(&view)
    }

    #[track_caller]
    fn approve_and_wait_for_success(&mut self, view: &Value) -> Value {
        self.approve_request(view);
        let view = self.wait_for_completion(view);
        assert_eq!(view["status"], "completed", "{view}");
        view
    }

    #[track_caller]
    fn read_changes(&mut self, view: &Value) -> String {
        self.read_all_pages(json!({"jobId": get_job_id(view), "part": "changes"}))
    }

    #[track_caller]
    fn apply_changes(&mut self, view: &Value) -> Value {
        self.call_expecting_success("apply", build_apply_arguments(view))
    }
}

/// Starts a server through `wrapper`, a command that runs its remaining arguments.
#[cfg(target_os = "linux")]
fn start_wrapped_server(scratch: &TestProject, wrapper: &[&str]) -> TestClient {
    let server = scratch.build_command();
    let mut wrapped = std::process::Command::new(wrapper[0]);
    wrapped.args(&wrapper[1..]).arg(server.get_program()).args(server.get_args());
    wrapped.env_clear().envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
    TestClient::from_command(wrapped.current_dir(&scratch.project))
}

fn close_session(lead: &mut TestClient, view: &Value) {
    lead.call_expecting_success("close_session", json!({"sessionId": view["sessionId"]}));
}

fn discard_changes(lead: &mut TestClient, view: &Value) {
    lead.call_expecting_success("apply", merge_json(build_apply_arguments(view), json!({"discard": true})));
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn build_apply_arguments(view: &Value) -> Value {
    json!({"jobId": get_job_id(view), "changeSetHash": view["result"]["changeSetHash"]})
}

fn build_partial_apply_arguments(view: &Value, paths: &[&str]) -> Value {
    merge_json(build_apply_arguments(view), json!({"paths": paths}))
}

/// Returns the mode and content of every file and symlink below `directory`, except those in `.git`.
fn read_directory_tree(directory: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut files = BTreeMap::new();
    for entry in
        fs::read_dir(directory).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != ".git")
    {
        let name = PathBuf::from(entry.file_name());
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            files.extend(
                read_directory_tree(&entry.path()).into_iter().map(|(path, file)| (name.join(path), file)),
            );
        } else {
            let target = fs::read_link(entry.path()).map(|target| target.into_os_string().into_vec());
            let bytes = target.or_else(|_| fs::read(entry.path())).unwrap();
            files.insert(name, (metadata.permissions().mode(), bytes));
        }
    }
    files
}
