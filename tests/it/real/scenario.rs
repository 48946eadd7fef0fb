//! The main scenario from job start to session close, for any host and for a scripted or real model.

use std::fs;
use std::path::Path;

use copilot_supervisor::fixture::model::ScriptedModel;
use serde_json::{Value, json};

use super::harness::steps::{build_bash_call, build_create_call, build_sequential_script, build_text_script};
use super::harness::{
    LeadActions, RealAgentHarness, assert_completed, get_completed_text, get_only_approval,
};

const FILE: &str = "greeting.txt";
const PASSWORD: &str = "marzipan";

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn main_scenario_passes_with_own_provider() {
    let rig = RealAgentHarness::new();
    run_scenario(&mut rig.connect_client(), &rig.project, &AgentModel::Scripted(&rig.model));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn edit_command_and_denial_pass_when_signed_in() {
    let (rig, _github) = RealAgentHarness::with_signed_in_account(&[]);
    let mut lead = rig.connect_client();
    let agent_model = AgentModel::Scripted(&rig.model);
    let session = approve_edit(&mut lead, &rig.project, &agent_model);
    approve_command(&mut lead, &rig.project, &agent_model, &session);
    deny_with_reason(&mut lead, &rig.project, &agent_model, &session);
}

/// The model that Copilot calls.
pub enum AgentModel<'a> {
    Scripted(&'a ScriptedModel),
    Real,
}

impl AgentModel<'_> {
    /// A real model receives only `instructions`. The scripted model ignores them and follows `script`.
    fn build_prompt(&self, instructions: &str, script: String) -> String {
        match self {
            Self::Scripted(_) => format!("{instructions} {script}"),
            Self::Real => instructions.to_owned(),
        }
    }

    fn build_command_prompt(&self, command: &str) -> String {
        let instructions =
            format!("Run exactly this shell command, with nothing added, and no other: {command}");
        self.build_prompt(&instructions, build_sequential_script([build_bash_call(command)]))
    }
}

pub fn run_scenario(lead: &mut impl LeadActions, project: &Path, agent_model: &AgentModel) {
    let session = approve_edit(lead, project, agent_model);
    approve_command(lead, project, agent_model, &session);
    deny_with_reason(lead, project, agent_model, &session);
    assert_context_is_retained(lead, agent_model, &session);
    lead.close_session(&session);
    let error_reply = lead.send_follow_up(&session, "Are you still there?");
    assert_eq!(error_reply["code"], "unknown_session", "{error_reply}");
}

fn approve_edit(lead: &mut impl LeadActions, project: &Path, agent_model: &AgentModel) -> Value {
    let instructions = format!(
        "The password is {PASSWORD}. Create {FILE} holding only the word hello. Use a file tool, not the shell."
    );
    let job = lead.start_job(&agent_model.build_prompt(
        &instructions,
        build_sequential_script([build_create_call(project.join(FILE), "hello\n")]),
    ));
    let request = get_only_approval(&job);
    assert_eq!((&request["kind"], &request["paths"]), (&json!("edit"), &json!([FILE])), "{job}");
    assert!(request["diff"].as_str().unwrap().contains("+hello"), "{job}");
    assert!(!project.join(FILE).exists(), "the edit ran before its approval");

    let job = lead.approve_request(&job);
    assert_completed(&job);
    assert_eq!(job["result"]["approved"], 1, "{job}");
    assert_eq!(fs::read_to_string(project.join(FILE)).unwrap().trim(), "hello");
    job
}

fn approve_command(lead: &mut impl LeadActions, project: &Path, agent_model: &AgentModel, session: &Value) {
    let job = request_command(lead, agent_model, session, "touch built.txt");
    assert!(!project.join("built.txt").exists(), "the command ran before its approval");
    assert_completed(&lead.approve_request(&job));
    assert!(project.join("built.txt").exists());
}

fn deny_with_reason(lead: &mut impl LeadActions, project: &Path, agent_model: &AgentModel, session: &Value) {
    let job = request_command(lead, agent_model, session, &format!("rm {FILE}"));
    // Only the denial reason contains this word, so the answer proves that the reason was delivered.
    let reason = agent_model.build_prompt(
        "Keep the file. Use no tool, and answer with the word quince.",
        build_text_script("quince"),
    );
    let job = lead.deny_request(&job, &reason);
    assert!(get_completed_text(&job).to_lowercase().contains("quince"), "{job}");
    assert_eq!(job["result"]["denied"], 1, "{job}");
    assert!(project.join(FILE).exists(), "the denied command ran");
}

fn assert_context_is_retained(lead: &mut impl LeadActions, agent_model: &AgentModel, session: &Value) {
    let job = lead.send_follow_up(
        session,
        &agent_model.build_prompt("Use no tool. What is the password?", build_text_script("I recall.")),
    );
    let answer = get_completed_text(&job);
    let context = match agent_model {
        AgentModel::Scripted(model) => model.list_requests().last().unwrap().to_string(),
        AgentModel::Real => answer.to_lowercase(),
    };
    assert!(context.contains(PASSWORD), "the follow-up lost its context: {job}");
}

fn request_command(
    lead: &mut impl LeadActions,
    agent_model: &AgentModel,
    session: &Value,
    command: &str,
) -> Value {
    let job = lead.send_follow_up(session, &agent_model.build_command_prompt(command));
    let request = get_only_approval(&job);
    assert_eq!((&request["kind"], &request["command"]), (&json!("execute"), &json!(command)), "{job}");
    job
}
