//! An MCP client that acts as the lead, and counts its calls and the bytes that it reads.

use std::process::{Command, Stdio};

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};
use serde_json::{Value, json};

use super::environment::BenchEnvironment;
use super::workload;
use crate::Result;

pub const WAIT_MS: u64 = 50_000;

pub struct BenchClient {
    pub host: McpHost,
    pub call_count: usize,
    /// Total size of the replies' text, which a host passes to its model.
    pub bytes_read: usize,
}

impl BenchClient {
    pub fn connect_to_fixture(environment: &BenchEnvironment) -> Result<Self> {
        Self::from_command(&mut environment.build_supervisor_command())
    }

    pub fn from_command(server: &mut Command) -> Result<Self> {
        // The server logs every decision to stderr, which would obscure the report.
        let host = McpHost::connect_to_server(server.stderr(Stdio::null()), McpLifecycle::Legacy)?;
        Ok(Self { host, call_count: 0, bytes_read: 0 })
    }

    /// Calls `tool`. Returns `Err` if the reply is a tool error.
    pub fn call_tool(&mut self, tool: &str, arguments: Value) -> Result<Value> {
        let reply = self.host.call_tool(tool, arguments)?;
        self.call_count += 1;
        self.bytes_read += reply.text.len();
        if reply.is_error {
            Err(format!("{tool} was refused: {}", reply.text).into())
        } else {
            Ok(reply.json)
        }
    }

    /// Starts a job in a new session, and waits for its first request or its completion.
    pub fn start_job(&mut self, script: &Value) -> Result<Value> {
        self.start_job_in_session(&Value::Null, script)
    }

    pub fn start_job_in_session(&mut self, session: &Value, script: &Value) -> Result<Value> {
        self.call_tool(
            "copilot_start",
            json!({"prompt": script.to_string(), "sessionId": session, "waitMs": WAIT_MS}),
        )
    }

    pub fn start_without_waiting(&mut self, script: &Value) -> Result<Value> {
        self.call_tool("copilot_start", json!({"prompt": script.to_string()}))
    }

    /// Waits for the job's first request or its completion.
    pub fn wait_for_job(&mut self, view: &Value) -> Result<Value> {
        self.call_tool("copilot_status", json!({"jobId": view["jobId"], "waitMs": WAIT_MS}))
    }

    /// Runs a trivial job to completion, and returns its session ID.
    pub fn open_session(&mut self) -> Result<Value> {
        let mut view = self.start_job(&workload::build_greeting_script())?;
        expect_status(&view, "completed")?;
        Ok(view["sessionId"].take())
    }

    pub fn approve_request(&mut self, view: &Value) -> Result<Value> {
        self.decide_request(view, "approve")
    }

    /// Decides the first request in `view`, and waits for the next request or the job's completion.
    pub fn decide_request(&mut self, view: &Value, decision: &str) -> Result<Value> {
        expect_status(view, "waiting_approval")?;
        let approval = &view["approvals"][0]["id"];
        self.call_tool(
            "copilot_decide",
            json!({"jobId": view["jobId"], "approvalId": approval, "decision": decision}),
        )
    }
}

/// Checks a job's status, so that a failed job is not measured as a fast job.
pub fn expect_status(view: &Value, status: &str) -> Result<()> {
    if view["status"] == status {
        Ok(())
    } else {
        Err(format!("expected a job that is {status}: {view}").into())
    }
}
