//! Runs the real MCP hosts against the supervisor and the real Copilot CLI.

use serde_json::Value;

use super::harness::{RealAgentHarness, RealHost, find_pinned_program, run_expecting_success};
use super::mocks::lead_model::SERVER_NAME;
use super::scenario::{self, AgentModel};

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn claude_code_completes_main_scenario() {
    let rig = RealAgentHarness::new();
    run_scenario_in_host(&rig, RealHost::start_claude_code(&rig, &[]));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn codex_completes_main_scenario() {
    let rig = RealAgentHarness::new();
    run_scenario_in_host(&rig, RealHost::start_codex(&rig, &[]));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn mcp_inspector_accepts_tool_schemas_in_both_lifecycles() {
    let rig = RealAgentHarness::new();
    rig.write_file("mcp.json", rig.build_server_config());
    for protocol_era in ["legacy", "modern"] {
        let mut inspector = rig.build_command(find_pinned_program("mcp-inspector"));
        inspector.args(["--cli", "--config", "mcp.json", "--server", SERVER_NAME]);
        inspector.args(["--protocol-era", protocol_era, "--method", "tools/list", "--strict"]);
        let listing: Value = serde_json::from_str(&run_expecting_success(&mut inspector)).unwrap();
        let tools = listing["tools"].as_array().unwrap();
        assert!(tools.iter().any(|tool| tool["name"] == "copilot_decide"), "{protocol_era}: {listing}");
    }
}

fn run_scenario_in_host(rig: &RealAgentHarness, mut host: RealHost) {
    scenario::run_scenario(&mut host.lead, &rig.project, &AgentModel::Scripted(&rig.model));
    host.finish_turn();
}
