//! The baseline: an agent with a minimal ACP client and no supervisor.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use memchr::memmem::Finder;
use serde_json::{Value, json};

use super::environment::BenchEnvironment;
use crate::Result;

pub struct BareAgent {
    process: Child,
    output: BufReader<ChildStdout>,
    session: Value,
    /// Number of notifications received. They are counted without being parsed.
    pub update_count: usize,
}

impl BareAgent {
    /// Starts the agent and opens a session.
    pub fn spawn_fixture(environment: &BenchEnvironment) -> Result<Self> {
        Self::from_command(&mut environment.build_agent_command(), environment)
    }

    pub fn from_command(program: &mut Command, environment: &BenchEnvironment) -> Result<Self> {
        let mut process = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::with_capacity(64 << 10, process.stdout.take().expect("stdout is piped"));
        let mut agent = Self { process, output, session: Value::Null, update_count: 0 };
        agent.send_request("initialize", json!({"protocolVersion": 1}))?;
        let mut opened = agent.send_request(
            "session/new",
            json!({"cwd": environment.get_project_directory(), "mcpServers": []}),
        )?;
        agent.session = opened["result"]["sessionId"].take();
        Ok(agent)
    }

    /// Returns the turn's first request, or the `session/prompt` response.
    pub fn send_prompt(&mut self, script: &Value) -> Result<Value> {
        let prompt = json!([{"type": "text", "text": script.to_string()}]);
        self.send_request("session/prompt", json!({"sessionId": self.session, "prompt": prompt}))
    }

    /// Returns the turn's next request, or the `session/prompt` response.
    pub fn allow_request(&mut self, request: &Value) -> Result<Value> {
        if request["method"] != "session/request_permission" {
            return Err(format!("expected a permission request: {request}").into());
        }
        let outcome = json!({"outcome": "selected", "optionId": "allow_once"});
        self.exchange_message(json!({"jsonrpc": "2.0", "id": request["id"], "result": {"outcome": outcome}}))
    }

    /// At most one request is pending at a time, so all requests use the same ID.
    fn send_request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.exchange_message(json!({"jsonrpc": "2.0", "id": 0, "method": method, "params": params}))
    }

    /// Sends `message`, and returns the next received message that has an ID.
    fn exchange_message(&mut self, message: Value) -> Result<Value> {
        self.process.stdin.as_mut().expect("stdin is piped").write_all(format!("{message}\n").as_bytes())?;
        let id_key = Finder::new(br#""id":"#);
        let mut line = Vec::new();
        while self.output.read_until(b'\n', &mut line)? > 0 {
            if id_key.find(&line).is_some() {
                let message: Value = serde_json::from_slice(&line)?;
                if message.get("id").is_some() {
                    return Ok(message);
                }
            }
            self.update_count += 1;
            line.clear();
        }
        Err("the agent stopped".into())
    }
}

impl Drop for BareAgent {
    /// `wait` closes the agent's stdin, so the agent exits.
    fn drop(&mut self) {
        _ = self.process.wait();
    }
}
