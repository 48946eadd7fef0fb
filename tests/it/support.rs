//! A temporary project with its own home and state directories, and an MCP client for the real binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle, ToolReply};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_copilot-supervisor");
/// The log is in a build cache, because build caches are writable in the sandbox.
const AGENT_LOG: &str = ".cache/pip/agent.log";
pub const LONG_WAIT_MS: u64 = 30_000;

pub struct TestProject {
    pub root: PathBuf,
    pub project: PathBuf,
    pub home: PathBuf,
    /// The state directory. A non-default value is passed as `--state-dir`.
    pub state: PathBuf,
    _temporary_directory: TempDir,
}

/// Calls tools, and asserts the size limit of every reply.
pub struct TestClient {
    pub host: McpHost,
}

impl TestProject {
    /// The default agent is the fixture, which logs the messages that it receives.
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let [project, home] = ["project", "home"].map(|name| root.join(name));
        let state = get_default_state_directory(&home, &project);
        fs::create_dir(&project).unwrap();
        fs::create_dir_all(home.join(AGENT_LOG).parent().unwrap()).unwrap();
        let test_project = Self { root, project, home, state, _temporary_directory: directory };
        test_project.write_config("");
        test_project
    }

    pub fn with_config(toml: &str) -> Self {
        let test_project = Self::new();
        test_project.write_config(toml);
        test_project
    }

    pub fn write_config(&self, toml: &str) {
        let fixture = self.format_agent_table("fixture", json!({}));
        fs::write(self.get_config_path(), format!("default_agent = \"fixture\"\n{toml}\n{fixture}")).unwrap();
    }

    /// Creates a project whose fixture offers `models`, as in `small,large:low:high`.
    pub fn with_models(models: &str, toml: &str) -> Self {
        let test_project = Self::with_config(toml);
        let config = fs::read_to_string(test_project.get_config_path()).unwrap();
        fs::write(
            test_project.get_config_path(),
            config.replace("\"--log\"", &format!("\"--models\",\"{models}\",\"--log\"")),
        )
        .unwrap();
        test_project
    }

    /// Returns the text blocks that preceded the latest prompt.
    pub fn read_briefing(&self) -> String {
        let log = self.read_agent_log();
        let blocks = log.iter().rev().find_map(|message| message["params"]["prompt"].as_array()).unwrap();
        blocks[..blocks.len() - 1].iter().map(|block| block["text"].as_str().unwrap()).collect()
    }

    /// Formats an `[agents.NAME]` table for the fixture, with scripted responses to methods.
    pub fn format_agent_table(&self, name: &str, responses: Value) -> String {
        let command = json!([
            BINARY,
            "fixture-agent",
            "--log",
            self.home.join(AGENT_LOG),
            "--respond",
            responses.to_string()
        ]);
        format!("[agents.{name}]\ncommand = {command}\n")
    }

    pub fn get_config_path(&self) -> PathBuf {
        self.root.join("config.toml")
    }

    pub fn build_command(&self) -> Command {
        let mut command = Command::new(BINARY);
        command.env_clear().env("HOME", &self.home).env("PATH", std::env::var_os("PATH").unwrap());
        command.env("COPILOT_SUPERVISOR_LOG", "error");
        command.current_dir(&self.project).stdin(Stdio::null());
        command.args(self.build_global_arguments());
        command
    }

    pub fn build_global_arguments(&self) -> Vec<String> {
        let mut arguments = Vec::new();
        if self.state != get_default_state_directory(&self.home, &self.project) {
            arguments.extend(["--state-dir".into(), self.state.display().to_string()]);
        }
        arguments.extend(["--config".into(), self.get_config_path().display().to_string()]);
        arguments
    }

    /// Selects another project root, with its default state directory.
    pub fn set_project(&mut self, project: PathBuf) {
        self.state = get_default_state_directory(&self.home, &project);
        self.project = project;
    }

    /// Returns the directory that contains each session's private files.
    pub fn get_work_directory(&self) -> PathBuf {
        format!("{}-work", self.state.display()).into()
    }

    pub fn run_cli(&self, arguments: &[&str]) -> CommandOutput {
        CommandOutput::from(self.build_command().args(arguments).output().unwrap())
    }

    /// Runs a subcommand as the human would: from a process that does not descend from the tests,
    /// which act as the host.
    pub fn run_as_human(&self, arguments: &[&str]) -> CommandOutput {
        const ORPHANED: &str =
            r#"(while kill -0 $$ 2>/dev/null; do sleep 0.005; done; "$@"; printf '%3d' $?) &"#;
        let mut command = self.build_command();
        command.args(arguments);
        let mut shell = Command::new("sh");
        shell
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(&self.project);
        shell.args(["-c", ORPHANED, "sh", BINARY]).args(command.get_args());
        let mut parent = shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        parent.wait().unwrap();
        let mut output = CommandOutput::from(parent.wait_with_output().unwrap());
        output.status = output.stdout.split_off(output.stdout.len() - 3).trim().parse().unwrap();
        output
    }

    pub fn connect_client(&self) -> TestClient {
        TestClient::from_command(&mut self.build_command())
    }

    pub fn read_audit_log(&self, filter: &[&str]) -> Vec<Value> {
        self.run_cli(&[&["audit", "show", "--json"], filter].concat()).parse_json()["items"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Modifies the store directly, bypassing the supervisor.
    pub fn execute_sql(&self, statement: &str) {
        rusqlite::Connection::open(self.state.join("store.sqlite"))
            .unwrap()
            .execute_batch(statement)
            .unwrap();
    }

    pub fn write_file(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read_file(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.project.join(path)).ok()
    }

    pub fn run_git(&self, arguments: &str) -> String {
        run_git_in(&self.project, &self.home, arguments)
    }

    /// Returns every message that the fixture received, and `{"pid"}` for each fixture process.
    pub fn read_agent_log(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.home.join(AGENT_LOG)).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Returns the responses to the fixture's requests: an option's ID, or `cancelled`.
    pub fn read_permission_responses(&self) -> Vec<String> {
        let answer = |message: &Value| {
            let outcome = &message["result"]["outcome"];
            outcome["optionId"].as_str().or(outcome["outcome"].as_str()).map(String::from)
        };
        self.read_agent_log().iter().filter_map(answer).collect()
    }

    pub fn read_prompts(&self) -> Vec<String> {
        self.read_agent_log()
            .iter()
            .filter_map(|message| Some(message["params"]["prompt"][0]["text"].as_str()?.into()))
            .collect()
    }

    pub fn read_agent_pids(&self) -> Vec<i32> {
        self.read_agent_log().iter().filter_map(|entry| Some(entry["pid"].as_i64()? as i32)).collect()
    }
}

/// Derives the path independently of the product, so that a change of the naming scheme fails the tests.
pub fn get_default_state_directory(home: &Path, project: &Path) -> PathBuf {
    let digest = Sha256::digest(project.as_os_str().as_encoded_bytes());
    let suffix: String = digest[..6].iter().map(|byte| format!("{byte:02x}")).collect();
    let name = project.file_name().unwrap().display();
    home.join(format!(".local/state/copilot-supervisor/projects/{name}-{suffix}"))
}

pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl CommandOutput {
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON: {} {}", self.stdout, self.stderr))
    }
}

impl TestClient {
    pub fn from_command(server: &mut Command) -> Self {
        Self { host: McpHost::connect_to_server(server, McpLifecycle::Legacy).unwrap() }
    }

    #[track_caller]
    pub fn call_tool(&mut self, tool: &str, arguments: Value) -> ToolReply {
        let reply = self.host.call_tool(&format!("copilot_{tool}"), arguments).unwrap();
        assert!(reply.text.len() <= 9000, "a reply of {} bytes", reply.text.len());
        reply
    }

    #[track_caller]
    pub fn call_expecting_success(&mut self, tool: &str, arguments: Value) -> Value {
        let reply = self.call_tool(tool, arguments);
        assert!(!reply.is_error, "{}", reply.text);
        reply.json
    }

    /// Expects a tool error with `code`, and returns the error message.
    #[track_caller]
    pub fn call_expecting_error(&mut self, tool: &str, arguments: Value, code: &str) -> String {
        let reply = self.call_tool(tool, arguments);
        assert!(reply.is_error && reply.json["code"] == code, "expected {code}: {}", reply.text);
        reply.json["error"].as_str().unwrap().into()
    }

    /// Starts a scripted job, and waits for its first request or its completion.
    #[track_caller]
    pub fn start_job(&mut self, script: Value) -> Value {
        self.start_job_with(script, json!({}))
    }

    #[track_caller]
    pub fn start_job_with(&mut self, script: Value, arguments: Value) -> Value {
        self.call_expecting_success(
            "start",
            merge_json(json!({"prompt": script.to_string(), "waitMs": LONG_WAIT_MS}), arguments),
        )
    }

    #[track_caller]
    pub fn send_follow_up(&mut self, view: &Value, script: Value) -> Value {
        self.start_job_with(script, json!({"sessionId": view["sessionId"]}))
    }

    #[track_caller]
    pub fn get_status(&mut self, view: &Value) -> Value {
        self.call_expecting_success("status", json!({"jobId": view["jobId"]}))
    }

    /// Polls the job's status until `predicate` is true.
    #[track_caller]
    pub fn wait_for_status(&mut self, view: &Value, predicate: impl Fn(&Value) -> bool) -> Value {
        let mut latest = Value::Null;
        wait_until("the job's status", || {
            latest = self.call_expecting_success("status", json!({"jobId": view["jobId"], "waitMs": 50}));
            predicate(&latest)
        });
        latest
    }

    #[track_caller]
    pub fn wait_for_completion(&mut self, view: &Value) -> Value {
        self.wait_for_status(view, |view| view["result"].is_object())
    }

    #[track_caller]
    pub fn wait_for_requests(&mut self, view: &Value, count: usize) -> Value {
        self.wait_for_status(view, |view| {
            view["approvals"].as_array().is_some_and(|approvals| approvals.len() == count)
        })
    }

    /// Approves the view's first request.
    #[track_caller]
    pub fn approve_request(&mut self, view: &Value) -> Value {
        self.call_expecting_success("decide", build_decision_arguments(view, "approve"))
    }

    #[track_caller]
    pub fn deny_request(&mut self, view: &Value, reason: Option<&str>) -> Value {
        self.call_expecting_success(
            "decide",
            merge_json(build_decision_arguments(view, "deny"), json!({"reason": reason})),
        )
    }

    /// Reads all pages of the part that `arguments` selects, and concatenates their text.
    #[track_caller]
    pub fn read_all_pages(&mut self, arguments: Value) -> String {
        let (mut text, mut offset) = (String::new(), json!(0));
        while !offset.is_null() {
            let page =
                self.call_expecting_success("read", merge_json(arguments.clone(), json!({"offset": offset})));
            text += page["text"].as_str().unwrap();
            offset = page["nextOffset"].clone();
        }
        text
    }

    #[track_caller]
    pub fn read_events(&mut self, view: &Value) -> Vec<Value> {
        parse_json_lines(&self.read_all_pages(json!({"jobId": view["jobId"], "part": "events"})))
    }

    /// Reads the field `name` of the server's `/proc/PID/status`.
    #[cfg(target_os = "linux")]
    pub fn read_memory_kib(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.host.server.id())).unwrap();
        let figure = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        figure.trim_matches(|character: char| !character.is_ascii_digit()).parse().unwrap()
    }

    /// Sends `signal` to the server, and waits for its exit.
    pub fn terminate_server(mut self, signal: Signal) {
        self.send_signal(signal);
        self.host.server.wait().unwrap();
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.host.server.id().cast_signed()), signal).unwrap();
    }
}

/// Builds the tool arguments for a decision on the first request in the view.
#[track_caller]
pub fn build_decision_arguments(view: &Value, decision: &str) -> Value {
    assert_eq!(view["status"], "waiting_approval", "{view}");
    json!({"jobId": view["jobId"], "approvalId": view["approvals"][0]["id"], "decision": decision})
}

pub fn get_job_id(view: &Value) -> &str {
    view["jobId"].as_str().unwrap()
}

pub fn merge_json(mut base: Value, more: Value) -> Value {
    for (name, value) in more.as_object().unwrap() {
        base[name] = value.clone();
    }
    base
}

pub fn parse_json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn format_rule(decision: &str, conditions: &str) -> String {
    format!("[[rules]]\ndecision = '{decision}'\n{conditions}\n")
}

/// Formats the `[sandbox]` table, to which more keys can be appended.
pub fn format_sandbox_table(mode: &str) -> String {
    format!("[sandbox]\nmode = '{mode}'\n")
}

pub fn build_write_action(file: &str) -> Value {
    json!({"action": "write", "file": file, "content": "new\n"})
}

pub fn build_command_action(command: &str) -> Value {
    json!({"action": "command", "command": command})
}

pub fn build_echo_action(message: &str) -> Value {
    json!({"action": "echo", "message": message})
}

/// Builds a permission request for `tool_call`. The fixture outputs the response without acting.
pub fn build_request_action(tool_call: Value) -> Value {
    let options =
        ["allow_once", "reject_once"].map(|kind| json!({"optionId": kind, "kind": kind, "name": kind}));
    json!({"action": "request", "params": {"toolCall": merge_json(json!({"toolCallId": "c"}), tool_call), "options": options}})
}

pub fn build_update_action(update: Value) -> Value {
    json!({"action": "update", "update": update})
}

#[track_caller]
pub fn assert_failed(view: &Value, code: &str, expected_text: &str) {
    assert!(view["status"] == "failed" && view["error"]["code"] == code, "expected {code}: {view}");
    assert!(
        view["error"]["message"].as_str().unwrap().contains(expected_text),
        "expected {expected_text:?}: {view}"
    );
}

#[track_caller]
pub fn wait_until(description: &str, mut predicate: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_millis(LONG_WAIT_MS);
    while !predicate() {
        assert!(Instant::now() < deadline, "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn is_alive(pid: i32) -> bool {
    kill(Pid::from_raw(pid), None).is_ok()
}

pub fn run_git_in(directory: &Path, home: &Path, arguments: &str) -> String {
    let mut git = Command::new("git");
    git.env_clear().env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap()).current_dir(directory);
    let output = CommandOutput::from(
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"])
            .args(arguments.split(' '))
            .output()
            .unwrap(),
    );
    assert_eq!(output.status, 0, "git {arguments}: {}", output.stderr);
    output.stdout
}

/// Builds a call of a built-in tool. The fixture outputs the result.
pub fn build_tool_action(name: &str, arguments: Value) -> Value {
    json!({"action": "tool", "name": name, "arguments": arguments})
}

pub fn get_result_text(view: &Value) -> &str {
    view["result"]["text"].as_str().unwrap_or_default()
}
