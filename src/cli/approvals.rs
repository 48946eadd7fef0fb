//! `approvals`: lists and decides pending requests, and answers questions, without the console.

use serde_json::{Value, json};

use super::report::{self, OutputFormat};
use super::{CliResult, to_exit_code, with_supervisor};
use crate::api::{ApprovalId, Code, Decision, QuestionId};
use crate::supervisor::{
    HumanAnswer, HumanInterface, JobSummary, Message, Options, RuntimeContext, Supervisor,
};
use crate::text;

#[derive(clap::Args)]
pub(super) struct ApprovalsArgs {
    #[command(subcommand)]
    command: ApprovalsCommand,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(clap::Subcommand)]
enum ApprovalsCommand {
    /// Show every pending request and open question of the project in full
    List,
    /// Approve one request
    Approve { id: ApprovalId },
    /// Deny one request
    Deny {
        id: ApprovalId,
        /// Sent to the agent, which then continues; without a reason the agent may stop
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Answer an agent's question
    Answer {
        id: QuestionId,
        /// Free text, or the exact text of one of the question's choices
        text: String,
    },
}

pub(super) fn run_approvals(
    options: &Options,
    ApprovalsArgs { command, format }: ApprovalsArgs,
) -> CliResult {
    with_supervisor(RuntimeContext::load_without_rules(options)?, async |supervisor| {
        let (approval, decision, reason) = match command {
            ApprovalsCommand::List => {
                let (json_report, descriptions) = list_pending_items(supervisor).await;
                format.print_report(&json_report, || {
                    if descriptions.is_empty() {
                        "No request or question is waiting.".into()
                    } else {
                        descriptions.join("\n\n")
                    }
                })?;
                return Ok(to_exit_code(true));
            }
            ApprovalsCommand::Answer { id, text } => {
                return answer_question(supervisor, id, text, &format).await;
            }
            ApprovalsCommand::Approve { id } => (id, Decision::Approve, None),
            ApprovalsCommand::Deny { id, reason } => (id, Decision::Deny, reason),
        };
        supervisor.require_human()?;
        let owns_id =
            |summary: &JobSummary| summary.view.approvals.iter().any(|pending| pending.id == approval);
        let build_unknown_error = || {
            Code::UnknownApproval.error(format!("Approval {approval} is not pending: it was already decided or has expired. Run `approvals list` to see the pending requests."))
        };
        let Some(summary) = supervisor.live_jobs().await.into_iter().find(owns_id) else {
            return Err(supervisor
                .explain_unknown_approval(vec![approval.clone()], build_unknown_error())
                .await
                .into());
        };
        let job = summary.view.job_id;
        supervisor
            .answer_as_human(HumanAnswer {
                job: job.clone(),
                approval: approval.clone(),
                decision,
                reason,
                via: HumanInterface::Command,
            })
            .await?;
        let verb = if decision == Decision::Approve { "Approved" } else { "Denied" };
        format.print_report(&json!({"jobId": job, "id": approval, "decision": decision}), || {
            format!("{verb} {approval} of job {job}.")
        })?;
        Ok(to_exit_code(true))
    })
}

async fn answer_question(
    supervisor: &Supervisor,
    id: QuestionId,
    text: String,
    format: &OutputFormat,
) -> CliResult {
    supervisor.require_human()?;
    let owns_id = |summary: &JobSummary| summary.view.questions.iter().any(|question| question.id == id);
    let build_unknown_error = || {
        Code::InvalidArgument.error(format!("Question {id} is not open: it was already answered or has expired. Run `approvals list` to see the open questions."))
    };
    let job =
        supervisor.live_jobs().await.into_iter().find(owns_id).ok_or_else(build_unknown_error)?.view.job_id;
    let delivery = supervisor
        .tell_as_human(&job, Message { text, question: Some(id.clone()) }, HumanInterface::Command)
        .await?;
    format.print_report(&json!({"jobId": job, "id": id, "delivery": delivery}), || {
        format!("Answered {id} of job {job}.")
    })?;
    Ok(to_exit_code(true))
}

/// Returns the JSON report and one text description per item. Questions have their own JSON key, so that a
/// script can decide every element of `items`.
async fn list_pending_items(supervisor: &Supervisor) -> (Value, Vec<String>) {
    let mut items = Vec::new();
    let mut questions = Vec::new();
    let mut descriptions = Vec::new();
    for JobSummary { task, view, .. } in supervisor.live_jobs().await {
        let job = format!(
            "\n  job: {} ({})",
            view.job_id,
            report::escape_to_single_line(&text::truncate_middle(&task, 60))
        );
        for approval in &view.approvals {
            let mut item = json!(approval);
            item["jobId"] = json!(view.job_id);
            let mut description = approval.describe() + &job;
            if approval.truncated {
                // The fetch fails if the request was decided after the job list was read.
                let Ok(full_request) = supervisor.whole_request(&view.job_id, &approval.id).await else {
                    continue;
                };
                description += &format!("\n  The summary is truncated. Full request:\n    {full_request}");
                item["raw"] = full_request.into();
            }
            items.push(item);
            descriptions.push(description);
        }
        for question in &view.questions {
            let mut item = json!(question);
            item["jobId"] = json!(view.job_id);
            questions.push(item);
            let expiry = question.expires_in.map(|seconds| format!("\n  expires in: {seconds} s"));
            descriptions.push(question.describe() + &expiry.unwrap_or_default() + &job);
        }
    }
    let mut json_report = json!({"items": items});
    if !questions.is_empty() {
        json_report["questions"] = questions.into();
    }
    (json_report, descriptions)
}
