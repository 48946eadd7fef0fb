//! Decides pending requests, and reports the earlier decision if a request is already resolved.

use serde_json::Value;

use super::build_remote_job_error;
use crate::api::{ApprovalId, Code, Decision, Error, JobId, Result, limits};
use crate::store::AuditLogFilter;
use crate::supervisor::async_support::run_blocking;
use crate::supervisor::event_loop::{Command, VerifiedAnswer};
use crate::supervisor::services::Services;
use crate::text;

/// The number of the audit log's latest decisions that are searched.
const MAX_SEARCHED_DECISION_COUNT: u32 = 1000;

struct PastDecision {
    description: String,
    has_expired: bool,
}

/// Returns once the agent has received the decision.
pub(crate) async fn decide_requests(
    services: &Services,
    job_id: &JobId,
    mut answer: VerifiedAnswer,
) -> Result<()> {
    answer.reason.take_if(|reason| reason.trim().is_empty());
    validate_answer(&answer)?;
    let approval_ids = answer.approval_ids.clone();
    let mut stale_ids = Vec::new();
    if approval_ids.len() > 1 && answer.decision == Decision::Approve {
        stale_ids = list_stale_approvals(services, job_id, approval_ids.clone()).await?;
    }
    let build_command = |reply| Command::Decide { job_id: job_id.clone(), answer, stale_ids, reply };
    let result = services.event_loop.call_command(build_command).await?;
    explain_request_result(services, job_id, approval_ids, result).await
}

fn validate_answer(answer: &VerifiedAnswer) -> Result<()> {
    let approval_count = answer.approval_ids.len();
    if !(1..=limits::MAX_PENDING_REQUEST_COUNT).contains(&approval_count) {
        return Err(Code::InvalidArgument.error(format!(
            "A decision must name 1 to {} approvals; received {approval_count}.",
            limits::MAX_PENDING_REQUEST_COUNT
        )));
    }
    let reason_bytes = answer.reason.as_ref().map_or(0, String::len);
    if reason_bytes > limits::MAX_REASON_BYTES {
        return Err(Code::InvalidArgument.error(format!(
            "`reason` exceeds the limit of {} bytes; received {reason_bytes} bytes.",
            limits::MAX_REASON_BYTES
        )));
    }
    Ok(())
}

/// Lists the pending requests whose files have changed since the request was submitted.
async fn list_stale_approvals(
    services: &Services,
    job_id: &JobId,
    approval_ids: Vec<ApprovalId>,
) -> Result<Vec<ApprovalId>> {
    let build_command =
        |reply| Command::FindRequests { job_id: job_id.clone(), approval_ids: approval_ids.clone(), reply };
    let requests = services.event_loop.call_command(build_command).await?.unwrap_or_default();
    let list_stale_ids = move || {
        let mut stale_ids = Vec::new();
        for (approval_id, request) in approval_ids.into_iter().zip(requests) {
            if request.is_ok_and(|request| !request.is_current()) {
                stale_ids.push(approval_id);
            }
        }
        stale_ids
    };
    Ok(run_blocking(list_stale_ids).await)
}

/// Converts the event loop's reply about `approval_ids` into the caller's result.
/// `result` is `None` if the job is not in memory.
pub(super) async fn explain_request_result<T>(
    services: &Services,
    job_id: &JobId,
    approval_ids: Vec<ApprovalId>,
    result: Option<Result<T>>,
) -> Result<T> {
    match result {
        Some(Ok(value)) => Ok(value),
        Some(Err(error)) => Err(explain_unknown_approval(services, approval_ids, error).await),
        None => {
            let Some(completion) = services.load_job(job_id).await?.completion else {
                return Err(build_remote_job_error(job_id));
            };
            let first_id = approval_ids[0].clone();
            let decisions = list_past_decisions(services, approval_ids).await;
            // The result only counts the expired requests, so it is the fallback if the audit log has no entry.
            let has_expired =
                completion.result.expired > 0 && decisions.iter().all(|decision| decision.has_expired);
            if has_expired {
                return Err(first_id.build_expired_error());
            }
            Err(build_already_decided_error(&decisions).unwrap_or_else(|| first_id.build_unknown_error()))
        }
    }
}

/// Replaces an `unknown_approval` error with an error that names the decider and outcome of `approval_ids`.
/// Other errors are unchanged.
pub(crate) async fn explain_unknown_approval(
    services: &Services,
    approval_ids: Vec<ApprovalId>,
    error: Error,
) -> Error {
    if error.code != Code::UnknownApproval {
        return error;
    }
    build_already_decided_error(&list_past_decisions(services, approval_ids).await).unwrap_or(error)
}

fn build_already_decided_error(decisions: &[PastDecision]) -> Option<Error> {
    if decisions.is_empty() {
        return None;
    }
    let descriptions: Vec<_> = decisions.iter().map(|decision| decision.description.as_str()).collect();
    Some(Code::UnknownApproval.error(descriptions.join(" ")))
}

/// Returns an empty list if the audit log cannot be read, because the caller already has an error to report.
async fn list_past_decisions(services: &Services, approval_ids: Vec<ApprovalId>) -> Vec<PastDecision> {
    let filter = AuditLogFilter {
        kind: Some("decision".into()),
        last: Some(MAX_SEARCHED_DECISION_COUNT),
        ..AuditLogFilter::default()
    };
    let search = services.store.run_operation(move |database| {
        let mut decisions = Vec::new();
        database.visit_audit_entries(&filter, |entry| {
            if let Some(id) = approval_ids.iter().find(|id| entry.approval.as_deref() == Some(id.as_str())) {
                decisions.push(parse_decision(id, &serde_json::to_value(entry)?));
            }
            Ok(())
        })?;
        Ok(decisions)
    });
    search.await.unwrap_or_default()
}

fn parse_decision(approval_id: &ApprovalId, entry: &Value) -> PastDecision {
    let outcome = match entry["decision"].as_str() {
        Some("allow") => "approved",
        Some("deny") => "denied",
        Some("expired") => "denied on expiry",
        _ => "voided",
    };
    let decider = entry["by"].as_str().unwrap_or_default();
    let content = &entry["content"];
    let mut description = format!("Approval {approval_id} was already {outcome} by the {decider}");
    if let Some(source) = content["via"].as_str().or(content["rule"].as_str()) {
        description += &format!(" ({source})");
    }
    if let Some(reason) = content["reason"].as_str() {
        description += &format!(", with the reason {}", text::format_json(&reason));
    }
    PastDecision { description: description + ".", has_expired: entry["decision"] == "expired" }
}
