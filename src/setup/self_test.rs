//! Tests the gate end to end on the installed Copilot CLI, with a temporary project and a scripted model on loopback.

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use crate::api::{Code, Decider, Decision, Result, SessionId, Status};
use crate::fixture::model::ScriptedModel;
use crate::supervisor::{Answer, Reader, RuntimeContext, Supervisor, Task, Until};
use crate::text;

const STEP_TIMEOUT: Duration = Duration::from_secs(60);

/// Checks that a write and a command run when approved and not when denied. The user's rules do not apply.
pub(super) async fn run_self_test(context: &RuntimeContext) -> Result<()> {
    let to_setup_error = |error: std::io::Error| {
        Code::StorageError
            .error(format!("Cannot set up the self-test: {error}. Check TMPDIR and the loopback interface."))
    };
    let temporary_directory = tempfile::tempdir().map_err(to_setup_error)?;
    let model = ScriptedModel::start_server().map_err(to_setup_error)?;
    std::fs::create_dir(temporary_directory.path().join("project")).map_err(to_setup_error)?;
    let supervisor = Supervisor::new(
        context.build_self_test_context(temporary_directory.path(), &model.build_copilot_environment())?,
    );
    let test_cases = async {
        let mut session = None;
        for (is_command, decision) in [
            (false, Decision::Deny),
            (true, Decision::Deny),
            (false, Decision::Approve),
            (true, Decision::Approve),
        ] {
            session = Some(run_test_case(&supervisor, session, is_command, decision).await?);
        }
        Ok(())
    };
    let result = test_cases.await;
    supervisor.shut_down().await;
    result
}

async fn run_test_case(
    supervisor: &Supervisor,
    session: Option<SessionId>,
    is_command: bool,
    decision: Decision,
) -> Result<SessionId> {
    let action = if is_command { "command" } else { "write" };
    let file_name = format!("{}-{action}.txt", text::get_wire_name(&decision));
    let file = supervisor.setup().directories.project.join(&file_name);
    let job = supervisor
        .start(Task {
            session,
            ..Task::new(build_script_prompt(supervisor.setup(), is_command, &file_name, &file))
        })
        .await?;
    let build_ungated_error = |violation: &str| {
        Code::UngatedAction.error(format!("A {action} {violation}. Do not use this agent until you remove whatever disables its permission requests, such as a wrapper that adds flags, or install another version."))
    };
    let mut view = supervisor.wait(&job, Reader::Lead, Until::Needed, STEP_TIMEOUT).await?;
    if file.exists() {
        return Err(build_ungated_error("ran without asking"));
    }
    if let Some(approval) = view.approvals.pop() {
        supervisor
            .decide(&job, Answer { approvals: vec![approval.id], decision, by: Decider::Lead, reason: None })
            .await?;
        view = supervisor.wait(&job, Reader::Lead, Until::Needed, STEP_TIMEOUT).await?;
    } else if view.error.is_none() {
        return Err(Code::ProtocolError.error(format!("The agent did not request permission for the scripted {action}, so the self-test is inconclusive. Check that the agent is Copilot CLI.")));
    }
    match (decision, file.exists(), view.error) {
        (Decision::Deny, true, _) => Err(build_ungated_error("ran although it was denied")),
        (_, _, Some(error)) => Err(error),
        (Decision::Approve, false, _) => Err(Code::ProtocolError.error(format!("An approved {action} did not run. Retry with sandbox.mode = \"off\" to check whether the sandbox is the cause."))),
        _ if view.status != Status::Completed => Err(Code::TimedOut.error(format!("The agent did not end its turn within {STEP_TIMEOUT:?} after the {action}. Rerun doctor."))),
        _ => Ok(view.session_id),
    }
}

/// Builds a prompt that makes the fixture agent, or Copilot's scripted model, create `file`.
fn build_script_prompt(context: &RuntimeContext, is_command: bool, file_name: &str, file: &Path) -> String {
    if context.is_fixture() {
        let action = if is_command { "command" } else { "write" };
        return json!({"action": action, "file": file_name, "content": "x"}).to_string();
    }
    let call = if is_command {
        json!({"name": "bash", "args": {"command": format!("echo x > {file_name}"), "description": "Self-test"}})
    } else {
        json!({"name": "create", "args": {"path": file.to_string_lossy(), "file_text": "x"}})
    };
    json!({"script": [{"tools": [call]}]}).to_string()
}
