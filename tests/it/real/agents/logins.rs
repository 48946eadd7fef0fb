//! Each agent uses its login file without copying it, and cannot read another agent's login file.

use serde_json::{Value, json};

use super::harness::{Agent, AgentHarness, KEY};
use crate::real::harness::{LeadActions, assert_completed};

const TOKEN: &str = "token-of-the-login";
const AGENTS: [Agent; 4] = [Agent::Claude, Agent::Codex, Agent::Gemini, Agent::Opencode];

for_each_agent!(
    agent_reads_only_its_own_login,
    api_key_is_not_stored,
    start_reports_auth_required_without_login
);

fn build_login_file(agent: Agent, token: &str) -> (&'static str, String) {
    match agent {
        Agent::Claude => {
            let login = json!({"accessToken": token, "expiresAt": 4_000_000_000_000_u64, "scopes": ["user:inference"]});
            (".claude/.credentials.json", json!({"claudeAiOauth": login}).to_string())
        }
        Agent::Codex => {
            (".codex/auth.json", json!({"auth_mode": "apikey", "OPENAI_API_KEY": token}).to_string())
        }
        Agent::Gemini => (".gemini/.env", format!("GEMINI_API_KEY={token}")),
        Agent::Opencode => (
            ".local/share/opencode/auth.json",
            json!({"anthropic": {"type": "api", "key": token}}).to_string(),
        ),
    }
}

fn remove_api_key(mut harness: AgentHarness) -> AgentHarness {
    let key = harness.get_key_variable();
    harness.env.remove(key);
    harness
}

fn assert_absent_from_state(harness: &AgentHarness, secret: &str) {
    let found = harness
        .build_command("grep")
        .args(["-rl", secret])
        .arg(&harness.state)
        .arg(harness.get_work_directory())
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
}

fn agent_reads_only_its_own_login(harness: AgentHarness) {
    let mut harness = remove_api_key(harness);
    harness.set_variable("GH_TOKEN", "foreign-variable");
    let mut others = Vec::new();
    for agent in AGENTS {
        let (file, content) =
            build_login_file(agent, if agent == harness.agent { TOKEN } else { "foreign-token" });
        harness.write_file(harness.home.join(file), content);
        if agent != harness.agent {
            others.push(format!("~/{file}"));
        }
    }
    let command = format!("cat {}; printenv GH_TOKEN; echo home=$HOME.", others.join(" "));
    let mut lead = harness.connect_with_calls([harness.build_command_call(&command)]);
    let job = lead.start_job("Work");
    assert_completed(&lead.approve_request(&job));
    assert!(
        harness.model.has_received(TOKEN)
            && harness.model.has_received(&format!("home={}.", harness.home.display()))
    );
    assert!(!harness.model.has_received("foreign-token") && !harness.model.has_received("foreign-variable"));
    assert_absent_from_state(&harness, TOKEN);
}

fn api_key_is_not_stored(harness: AgentHarness) {
    let mut lead = harness.connect_with_calls([harness.build_command_call("touch made")]);
    let job = lead.start_job("Work");
    assert_completed(&lead.approve_request(&job));
    assert!(harness.model.has_received(KEY));
    assert_absent_from_state(&harness, KEY);
}

fn start_reports_auth_required_without_login(harness: AgentHarness) {
    let reply = remove_api_key(harness).connect_client().start_job("Work");
    let error: &Value = if reply["status"] == "failed" { &reply["error"] } else { &reply };
    assert_eq!(error["code"], "auth_required", "{reply}");
    assert!(reply.to_string().contains("in a terminal"), "{reply}");
}
