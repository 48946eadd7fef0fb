//! Runs Claude Code or Codex headless, with the supervisor as MCP server and the test as model.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{ChildGuard, RealAgentHarness, find_pinned_program};
use crate::real::mocks::lead_model::{FINAL_MESSAGE, LeadModel, SERVER_NAME};
use crate::support::{BINARY, wait_until};

pub struct RealHost {
    pub lead: LeadModel,
    process: ChildGuard,
    transcript: PathBuf,
}

impl RealHost {
    pub fn start_claude_code(harness: &RealAgentHarness, flags: &[&str]) -> Self {
        let lead = LeadModel::start_server();
        harness.write_file("mcp.json", harness.build_server_config());
        let mut claude = harness.build_command(find_pinned_program("claude"));
        claude
            .env("ANTHROPIC_BASE_URL", lead.get_origin())
            .env("ANTHROPIC_API_KEY", "made-up")
            .args(["--print", "Supervise Copilot.", "--strict-mcp-config", "--mcp-config", "mcp.json"])
            .args(["--allowedTools", &format!("mcp__{SERVER_NAME}")]);
        Self::spawn_host(harness, lead, claude.args(flags))
    }

    pub fn start_codex(harness: &RealAgentHarness, flags: &[&str]) -> Self {
        let lead = LeadModel::start_server();
        // Codex passes an MCP server only the environment variables listed in the server's entry.
        let variables = json!(Vec::from_iter(harness.env.keys()));
        let (origin, command, args) =
            (lead.get_origin(), json!(BINARY), json!(harness.build_global_arguments()));
        let config = format!(
            r#"
            model = "scripted"
            model_provider = "scripted"

            [model_providers.scripted]
            name = "scripted"
            base_url = "{origin}/v1"
            wire_api = "responses"

            [mcp_servers.{SERVER_NAME}]
            command = {command}
            args = {args}
            env_vars = {variables}
            required = true
            default_tools_approval_mode = "approve"
            "#
        );
        harness.write_file(harness.home.join(".codex/config.toml"), config);
        Self::spawn_host(
            harness,
            lead,
            harness
                .build_command(find_pinned_program("codex"))
                .arg("exec")
                .args(flags)
                .arg("Supervise Copilot."),
        )
    }

    /// Starts Claude Code with the MCP servers from its configuration files.
    pub fn start_configured_claude_code(harness: &RealAgentHarness, server: &'static str) -> Self {
        let (mut lead, mut claude) =
            (LeadModel::start_server(), harness.build_command(find_pinned_program("claude")));
        lead.server = server;
        claude.env("ANTHROPIC_BASE_URL", lead.get_origin()).env("ANTHROPIC_API_KEY", "made-up");
        Self::spawn_host(
            harness,
            lead,
            claude.args(["--print", "Supervise Copilot.", "--allowedTools", &format!("mcp__{server}")]),
        )
    }

    /// Starts Codex with the MCP servers from its configuration file, and without approval prompts.
    pub fn start_configured_codex(harness: &RealAgentHarness) -> Self {
        let (lead, config) = (LeadModel::start_server(), harness.home.join(".codex/config.toml"));
        let provider = format!(
            "model_providers.scripted = {{ name = 'scripted', base_url = '{}/v1', wire_api = 'responses' }}",
            lead.get_origin()
        );
        harness.write_file(
            &config,
            format!(
                "model = 'scripted'\nmodel_provider = 'scripted'\n{provider}\n{}",
                harness.read_file(&config)
            ),
        );
        Self::spawn_host(
            harness,
            lead,
            harness.build_command(find_pinned_program("codex")).args([
                "exec",
                "--dangerously-bypass-approvals-and-sandbox",
                "Supervise Copilot.",
            ]),
        )
    }

    fn spawn_host(harness: &RealAgentHarness, lead: LeadModel, host: &mut Command) -> Self {
        let transcript = harness.root.join("transcript");
        let log = File::create(&transcript).unwrap();
        let process = ChildGuard(host.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        Self { lead, process, transcript }
    }

    /// Ends the host's turn, and asserts that the host exits successfully.
    pub fn finish_turn(self) {
        let Self { lead, mut process, transcript } = self;
        drop(lead);
        wait_until("the host to exit", || process.0.try_wait().unwrap().is_some());
        let transcript = fs::read_to_string(transcript).unwrap();
        assert!(process.0.wait().unwrap().success() && transcript.contains(FINAL_MESSAGE), "{transcript}");
    }
}

impl RealAgentHarness {
    pub fn build_server_config(&self) -> Value {
        json!({"mcpServers": {SERVER_NAME: {"command": BINARY, "args": self.build_global_arguments()}}})
    }
}
