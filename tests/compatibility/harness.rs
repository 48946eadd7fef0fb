//! A temporary project and home directory, and an MCP client for the binary.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_copilot-supervisor");
pub const WAIT_MS: u64 = 30_000;

pub struct TestProject {
    pub root: PathBuf,
    pub directory: PathBuf,
    pub state_directory: PathBuf,
    _temporary_directory: TempDir,
}

pub struct TestClient {
    server: Child,
    replies: BufReader<ChildStdout>,
}

impl TestProject {
    pub fn new(user_config: &str) -> Self {
        let temporary_directory = tempfile::tempdir().unwrap();
        let root = temporary_directory.path().canonicalize().unwrap();
        let directory = root.join("project");
        let state_directory = get_state_directory(&root);
        let project = Self { root, directory, state_directory, _temporary_directory: temporary_directory };
        fs::create_dir(&project.directory).unwrap();
        project.write_file("../home/.config/copilot-supervisor/config.toml", user_config);
        project
    }

    pub fn build_command(&self) -> Command {
        let mut command = Command::new(BINARY);
        command.env_clear().env("HOME", self.root.join("home")).env("COPILOT_SUPERVISOR_LOG", "error");
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.current_dir(&self.directory).stdin(Stdio::null()).arg("--fixture");
        command
    }

    /// Returns stdout, whatever the exit status is.
    #[track_caller]
    pub fn run_for_text(&self, arguments: &[&str]) -> String {
        let output = self.build_command().args(arguments).output().unwrap();
        assert!(!output.stdout.is_empty(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn run_for_json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run_for_text(&[arguments, &["--json"]].concat())).unwrap()
    }

    pub fn read_audit_log(&self) -> Vec<Value> {
        let export = self.run_for_text(&["audit", "export"]);
        let mut entries: Vec<Value> =
            export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(entries.pop().unwrap()["type"], "end");
        entries
    }

    pub fn write_file(&self, path: &str, content: &str) {
        let path = self.directory.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read_file(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.directory.join(path)).ok()
    }

    pub fn connect_client(&self) -> TestClient {
        let mut command = self.build_command();
        command.args(["--toolsets", "all"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn().unwrap();
        let replies = BufReader::new(server.stdout.take().unwrap());
        let mut client = TestClient { server, replies };
        let client_info = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client_info});
        client.send_request("initialize", params);
        client.send_message(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }
}

impl TestClient {
    fn send_message(&mut self, message: Value) {
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    pub fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.send_message(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["result"].take()
    }

    /// Returns the tool's reply, or its error object.
    pub fn call_tool(&mut self, name: &str, arguments: Value) -> Value {
        let result = self.send_request("tools/call", json!({"name": name, "arguments": arguments}));
        serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap()
    }

    /// Starts a job of the fixture agent, and waits for its first request or its end.
    pub fn start_job(&mut self, script: Value, mut arguments: Value) -> Value {
        arguments["prompt"] = script.to_string().into();
        arguments["waitMs"] = WAIT_MS.into();
        self.call_tool("copilot_start", arguments)
    }

    pub fn decide_first_request(&mut self, view: &Value, decision: &str) -> Value {
        let approval_id = &view["approvals"][0]["id"];
        let arguments = json!({"jobId": view["jobId"], "approvalId": approval_id, "decision": decision});
        self.call_tool("copilot_decide", arguments)
    }

    pub fn apply_changes(&mut self, view: &Value) -> Value {
        let hash = &view["result"]["changeSetHash"];
        self.call_tool("copilot_apply", json!({"jobId": view["jobId"], "changeSetHash": hash}))
    }
}

impl Drop for TestClient {
    fn drop(&mut self) {
        // `wait` closes stdin, which stops the server.
        self.server.wait().unwrap();
    }
}

/// The default state directory of `root/project`, for the home directory `root/home`.
pub fn get_state_directory(root: &Path) -> PathBuf {
    let suffix = &hash_path(&root.join("project"))[..12];
    root.join(format!("home/.local/state/copilot-supervisor/projects/project-{suffix}"))
}

pub fn hash_path(path: &Path) -> String {
    Sha256::digest(path.as_os_str().as_encoded_bytes()).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn build_write_action(file: &str) -> Value {
    json!({"action": "write", "file": file, "content": "text\n"})
}

pub fn build_command_action(command: &str) -> Value {
    json!({"action": "command", "command": command})
}

/// Asserts equality, except that objects in `actual` may have more keys, as later versions add fields.
#[track_caller]
pub fn assert_includes(actual: &Value, expected: &Value) {
    assert!(is_superset(actual, expected), "expected {expected}\n  actual {actual}");
}

fn is_superset(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, value)| is_superset(&actual[key], value))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| is_superset(a, b))
        }
        _ => actual == expected,
    }
}
