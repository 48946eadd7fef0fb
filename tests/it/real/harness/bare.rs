//! Runs Copilot without a supervisor, so that a test can confirm that a bypass works unsupervised.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::{Value, json};

use super::{RESPONSE_TIMEOUT, RealAgentHarness, find_pinned_program};

/// An ACP client that rejects every request, so any effect occurred without permission.
pub struct UnsupervisedCopilot {
    process: Child,
    messages: Receiver<Value>,
    session: Value,
}

impl UnsupervisedCopilot {
    pub fn new_session(harness: &RealAgentHarness) -> Self {
        let mut copilot = Self::launch_process(harness);
        let session = copilot.send_request("session/new", json!({"cwd": harness.project, "mcpServers": []}));
        copilot.session = session["sessionId"].clone();
        copilot
    }

    /// Loads the only session in the harness's `COPILOT_HOME`.
    pub fn load_session(harness: &RealAgentHarness) -> Self {
        let mut copilot = Self::launch_process(harness);
        let listed = copilot.send_request("session/list", json!({}));
        assert_eq!(listed["sessions"].as_array().map(Vec::len), Some(1), "{listed}");
        copilot.session = listed["sessions"][0]["sessionId"].clone();
        let params = json!({"sessionId": copilot.session, "cwd": harness.project, "mcpServers": []});
        copilot.send_request("session/load", params);
        copilot
    }

    pub fn send_prompt(&mut self, text: &str) -> &mut Self {
        let params = json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]});
        self.send_request("session/prompt", params);
        self
    }

    fn launch_process(harness: &RealAgentHarness) -> Self {
        let mut command = harness.build_command(find_pinned_program("copilot"));
        let mut process = command.arg("--acp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            lines.flat_map(|line| serde_json::from_str(&line)).try_for_each(|message| sender.send(message))
        });
        let mut copilot = Self { process, messages, session: Value::Null };
        copilot.send_request("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}));
        copilot
    }

    fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.send_message(json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}));
        loop {
            let mut message = self.messages.recv_timeout(RESPONSE_TIMEOUT).expect("Copilot answers");
            if message["method"] == "session/request_permission" {
                let rejection = json!({"outcome": {"outcome": "selected", "optionId": "reject_once"}});
                self.send_message(json!({"jsonrpc": "2.0", "id": message["id"], "result": rejection}));
            } else if message["id"] == method {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].take();
            }
        }
    }

    fn send_message(&mut self, message: Value) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{message}").unwrap();
    }
}

impl Drop for UnsupervisedCopilot {
    /// `wait` closes stdin first, which makes Copilot save the session and exit.
    fn drop(&mut self) {
        _ = self.process.wait();
    }
}
