//! Starts each compared server, and drives a job through that server's tools.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::Result;
use crate::harness::client::BenchClient;
use crate::harness::environment::{BINARY, BenchEnvironment};
use crate::harness::installed::{OfflineProxy, find_tool, install_stub};

/// agent-crossbar has no blocking call, so it must be polled.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const POLL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Server {
    Supervisor,
    Acpx,
    Crossbar,
    Rutherford,
}

/// A running server, with its one job.
pub struct ServerDriver<'a> {
    pub client: BenchClient,
    server: Server,
    environment: &'a BenchEnvironment,
    /// The server's latest tool result for the job.
    view: Value,
}

impl Server {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Supervisor => "copilot-supervisor",
            Self::Acpx => "acpx",
            Self::Crossbar => "agent-crossbar",
            Self::Rutherford => "Rutherford",
        }
    }

    /// Installs the fixture agent under the program names that the peers launch.
    pub fn install_agent_stubs(environment: &BenchEnvironment) -> Result<()> {
        let agent = format!("exec {} fixture-agent --models fake/model", shlex::try_quote(BINARY)?);
        // The peers run these probes before they launch the agent.
        let stub_script = format!(
            "case \"$*\" in\n--version) echo 1.18.0 ;;\nauth*) echo 0 credentials ;;\n\
             models*) printf 'fake/model\\n{{}}\\n' ;;\n\
             *--help) echo '--acp start ACP (Agent Client Protocol) server' ;;\n*) {agent} ;;\nesac"
        );
        install_stub(environment, "copilot", &stub_script)?;
        install_stub(environment, "opencode", &stub_script)?;
        // Rutherford would otherwise look for model servers on local ports.
        let directory = environment.get_home_directory().join(".config/rutherford");
        fs::create_dir_all(&directory)?;
        Ok(fs::write(
            directory.join("config.toml"),
            "auto_detect_local_models = false\nenabled_agents = ['copilot']\n",
        )?)
    }

    pub fn build_command(self, environment: &BenchEnvironment, offline: &OfflineProxy) -> Result<Command> {
        let mut command = match self {
            Self::Supervisor => environment.build_supervisor_command(),
            Self::Acpx => environment.build_command("node"),
            Self::Crossbar => environment.build_command(find_tool("peers/crossbar/bin/agents-mcp")?),
            Self::Rutherford => {
                environment.build_command(find_tool("peers/rutherford/bin/rutherford-mcp-server")?)
            }
        };
        match self {
            Self::Supervisor => &mut command,
            Self::Acpx => {
                command.arg(find_tool("peers/acpx/acpx-server.mjs")?).arg(environment.get_state_directory())
            }
            Self::Crossbar => command.env("AGENT_CROSSBAR_STATE_DIR", environment.get_state_directory()),
            Self::Rutherford => command.env("FASTMCP_CHECK_FOR_UPDATES", "off"),
        };
        // The fixture agent writes a file to `TMPDIR`.
        command.env("TMPDIR", environment.get_home_directory());
        offline.isolate_command(command, environment)
    }
}

impl<'a> ServerDriver<'a> {
    /// Returns after the server has answered `tools/list`.
    pub fn connect_to_server(
        server: Server,
        environment: &'a BenchEnvironment,
        command: &mut Command,
    ) -> Result<Self> {
        let mut client = BenchClient::from_command(command)?;
        client.host.send_request("tools/list", json!({}))?;
        Ok(Self { client, server, environment, view: Value::Null })
    }

    /// Starts a job in a new session, and waits for its first request or its completion.
    pub fn start_job(&mut self, script: &Value) -> Result<()> {
        let prompt = script.to_string();
        let project = self.environment.get_project_directory();
        self.view = match self.server {
            Server::Supervisor => self.client.start_job(script)?,
            Server::Acpx => self.client.call_tool("start", json!({"prompt": prompt}))?,
            Server::Crossbar => {
                let task = json!({"profile": "opencode", "model": "fake/model", "task": "ask", "prompt": prompt, "cwd": project});
                self.view = self.client.call_tool("agent_start", task)?;
                self.poll_job()?
            }
            Server::Rutherford => {
                let task = json!({"cli": "copilot", "prompt": prompt, "working_dir": project});
                let reply = self
                    .client
                    .host
                    .send_request("tools/call", json!({"name": "delegate", "arguments": task}))?;
                // Rutherford's reply is not JSON.
                let text = reply["content"][0]["text"].as_str().unwrap_or_default();
                json!({"status": if text.lines().any(|line| line == "ok: true") { "completed" } else { text }})
            }
        };
        Ok(())
    }

    /// Approves the pending request, and waits for the next request or the job's completion.
    pub fn approve_request(&mut self) -> Result<()> {
        self.expect_any_status(&["waiting_approval", "awaiting_input"])?;
        self.view = match self.server {
            Server::Supervisor => self.client.approve_request(&self.view)?,
            Server::Acpx => self.client.call_tool("approve", json!({}))?,
            Server::Crossbar => {
                let answer =
                    json!({"request_id": self.view["pending_request"]["request_id"], "decision": "allow"});
                self.client.call_tool(
                    "job_send",
                    json!({"job_id": self.view["job_id"], "text": answer.to_string()}),
                )?;
                self.poll_job()?
            }
            Server::Rutherford => return Err("Rutherford has no gate".into()),
        };
        Ok(())
    }

    pub fn expect_completed(&self) -> Result<()> {
        self.expect_any_status(&["completed", "succeeded"])
    }

    fn expect_any_status(&self, statuses: &[&str]) -> Result<()> {
        if statuses.iter().any(|status| self.view["status"] == *status) {
            return Ok(());
        }
        Err(format!("expected {}'s job to be {}: {}", self.server.get_name(), statuses[0], self.view).into())
    }

    /// Only the last poll is counted as a call, which assumes a lead with ideal timing.
    fn poll_job(&mut self) -> Result<Value> {
        let arguments =
            json!({"job_id": self.view["job_id"], "since_seq": self.view["last_seq"].as_u64().unwrap_or(0)});
        let counts = (self.client.call_count, self.client.bytes_read);
        let deadline = Instant::now() + POLL_TIMEOUT;
        while Instant::now() < deadline {
            (self.client.call_count, self.client.bytes_read) = counts;
            let view = self.client.call_tool("job_tail", arguments.clone())?;
            let request = &view["pending_request"]["request_id"];
            let is_new_request =
                request.is_string() && *request != self.view["pending_request"]["request_id"];
            let has_ended = ["succeeded", "failed"].iter().any(|status| view["status"] == *status);
            if has_ended || (is_new_request && view["status"] == "awaiting_input") {
                return Ok(view);
            }
            thread::sleep(POLL_INTERVAL);
        }
        Err("agent-crossbar's job neither asked nor ended".into())
    }
}
