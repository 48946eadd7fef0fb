//! Tests of the handle that need no agent process. A group job submits the approval requests.

use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::api::{ApprovalId, Code, Decider, Decision, JobId, limits};

fn create_project() -> (TempDir, Options) {
    let directory = tempfile::tempdir().unwrap();
    let project_root = directory.path().join("project");
    std::fs::create_dir(&project_root).unwrap();
    let options = Options {
        project_root: Some(project_root),
        state_dir: Some(directory.path().join("state")),
        config_file: Some("/dev/null".into()),
        fixture: true,
        ..Options::default()
    };
    (directory, options)
}

/// Starts a group that requests approval for writing each of `file_names` in turn.
async fn start_writing_group(supervisor: &Supervisor, file_names: &'static [&str]) -> JobId {
    let task = GroupTask { kind: "plan", title: "Write files".into(), request: None, phases: Vec::new() };
    let work = move |group: Group| async move {
        for name in file_names {
            let path = group.supervisor.setup().directories.project.join(name);
            if let Err(error) = group.write_file(path, "text".into(), name, true).await {
                return (String::new(), Err(error));
            }
        }
        (String::new(), Ok(()))
    };
    supervisor.start_group(task, work).await.unwrap()
}

async fn wait_for_request(supervisor: &Supervisor, job_id: &JobId) -> ApprovalId {
    let view = supervisor.wait(job_id, Reader::Passing, Until::Needed, limits::NO_TIMEOUT).await.unwrap();
    view.approvals[0].id.clone()
}

fn build_approval(approval_id: &ApprovalId, by: Decider) -> Answer {
    Answer { approvals: vec![approval_id.clone()], decision: Decision::Approve, by, reason: None }
}

#[tokio::test]
async fn human_decider_is_rejected_below_a_host_except_from_its_dialog() {
    let (_directory, options) = create_project();
    let supervisor = Supervisor::new(RuntimeContext::load_context(&options).unwrap());
    let job_id = start_writing_group(&supervisor, &["a.txt"]).await;
    let approval_id = wait_for_request(&supervisor, &job_id).await;
    let _host_file = HostPidFile::create_locked(&supervisor.setup().directories.state).unwrap();
    let human = Decider::Human { via: "test".into() };

    let error = supervisor.decide(&job_id, build_approval(&approval_id, human.clone())).await.unwrap_err();
    assert_eq!(error.code, Code::HumanRequired);
    let message = Message { text: "Stop.".into(), question: None };
    assert_eq!(
        supervisor.tell(&job_id, message, human.clone()).await.err().unwrap().code,
        Code::HumanRequired
    );
    supervisor.decide_from_dialog(&job_id, build_approval(&approval_id, human)).await.unwrap();
    supervisor.shut_down().await;
}

#[tokio::test]
async fn late_decision_names_first_decider_when_another_request_expired() {
    let (_directory, options) = create_project();
    let mut context = RuntimeContext::load_context(&options).unwrap();
    context.limits.approval_timeout = Duration::from_secs(2);
    let supervisor = Supervisor::new(context);
    let job_id = start_writing_group(&supervisor, &["a.txt", "b.txt"]).await;
    let approved_id = wait_for_request(&supervisor, &job_id).await;
    supervisor.decide(&job_id, build_approval(&approved_id, Decider::Lead)).await.unwrap();
    let expired_id = wait_for_request(&supervisor, &job_id).await;
    supervisor.wait(&job_id, Reader::Passing, Until::Ended, limits::NO_TIMEOUT).await.unwrap();
    supervisor.shut_down().await;

    let supervisor = Supervisor::new(RuntimeContext::load_context(&options).unwrap());
    let error = supervisor.decide(&job_id, build_approval(&approved_id, Decider::Lead)).await.unwrap_err();
    assert_eq!(error.code, Code::UnknownApproval);
    assert!(error.message.contains("approved by the lead"), "{error}");
    let error = supervisor.decide(&job_id, build_approval(&expired_id, Decider::Lead)).await.unwrap_err();
    assert_eq!(error.code, Code::ApprovalExpired);
    supervisor.shut_down().await;
}

#[test]
fn context_without_rules_has_no_retention_limits() {
    let (_directory, options) = create_project();
    let retention = RuntimeContext::load_without_rules(&options).unwrap().retention;
    assert_eq!(retention.max_age, None);
    assert_eq!(retention.max_bytes, None);
}
