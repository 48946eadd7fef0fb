//! Runs a job for a library user, whose approver takes the lead's role.

use super::{concatenate_pages, decide_requests, read_request_page, read_view, send_message, wait_for_job};
use crate::api::{ApprovalView, Code, Decision, JobId, JobView, QuestionView, Result, limits};
use crate::supervisor::caller_identity::VerifiedDecider;
use crate::supervisor::event_loop::VerifiedAnswer;
use crate::supervisor::services::Services;
use crate::supervisor::types::{Message, Reader, Until};

/// Decides the requests that no rule resolves. It has the lead's authority, so it cannot approve a request
/// that needs the human. A closure from a request to a [`Choice`] implements this trait.
pub trait Approver {
    /// Decides one request. If the view is `truncated`, its `input` contains the complete request.
    fn decide(&mut self, request: &ApprovalView) -> impl Future<Output = Choice>;

    /// Answers a question of the agent. `None` leaves the question to the human.
    ///
    /// An answer that violates the question's form makes [`Supervisor::supervise`](crate::Supervisor::supervise)
    /// return `invalid_argument`, and the question stays open.
    fn answer(&mut self, _question: &QuestionView) -> impl Future<Output = Option<String>> {
        async { Some(QuestionView::UNANSWERED.into()) }
    }
}

/// An [`Approver`]'s decision on a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    /// Allows the request once.
    Approve,
    /// Denies the request. The agent receives the reason and continues; if the reason is empty, it may stop.
    Deny(String),
    /// Waits for the human to decide in the console, until the request expires.
    LeaveToHuman,
}

impl<F: FnMut(&ApprovalView) -> Choice> Approver for F {
    async fn decide(&mut self, request: &ApprovalView) -> Choice {
        self(request)
    }
}

pub(crate) async fn supervise_job(
    services: &Services,
    job_id: &JobId,
    mut approver: impl Approver,
) -> Result<JobView> {
    loop {
        let view = wait_until(services, job_id, Until::Needed).await?;
        if view.status.has_ended() {
            return Ok(view);
        }
        if let Some(request) = view.approvals.into_iter().next() {
            resolve_request(services, job_id, request, &mut approver).await?;
        } else if let Some(question) = view.questions.into_iter().next() {
            resolve_question(services, job_id, question, &mut approver).await?;
        }
    }
}

async fn resolve_request(
    services: &Services,
    job_id: &JobId,
    mut request: ApprovalView,
    approver: &mut impl Approver,
) -> Result<()> {
    let approval_id = request.id.clone();
    if !request.fits_whole() {
        let read_page = |offset| read_request_page(services, job_id, &approval_id, offset, Reader::Lead);
        // The read fails if the request has been resolved in the meantime.
        let Ok(raw_json) = concatenate_pages(0, read_page).await else { return Ok(()) };
        request.input = Some(serde_json::from_str(&raw_json).unwrap_or(raw_json.into()));
    }
    let submit_decision = |decision, reason| {
        let approval_ids = vec![approval_id.clone()];
        decide_requests(
            services,
            job_id,
            VerifiedAnswer { approval_ids, decision, decider: VerifiedDecider::LEAD, reason },
        )
    };
    let result = match approver.decide(&request).await {
        Choice::Approve => submit_decision(Decision::Approve, None).await,
        Choice::Deny(reason) => submit_decision(Decision::Deny, Some(reason)).await,
        Choice::LeaveToHuman => Ok(()),
    };
    // Any other error means that the request is already resolved, or needs the human.
    if let Err(error) = result
        && error.code == Code::InvalidArgument
    {
        return Err(error);
    }
    wait_until(services, job_id, Until::Settled(approval_id)).await.map(drop)
}

async fn resolve_question(
    services: &Services,
    job_id: &JobId,
    question: QuestionView,
    approver: &mut impl Approver,
) -> Result<()> {
    if let Some(text) = approver.answer(&question).await {
        let message = Message { text, question: Some(question.id.clone()) };
        if let Err(error) = send_message(services, job_id, message, VerifiedDecider::LEAD).await {
            let open_questions = read_view(services, job_id).await?.questions;
            if open_questions.iter().any(|open_question| open_question.id == question.id) {
                return Err(error);
            }
        }
    }
    wait_until(services, job_id, Until::Answered(question.id)).await.map(drop)
}

async fn wait_until(services: &Services, job_id: &JobId, until: Until) -> Result<JobView> {
    wait_for_job(services, job_id, Reader::Passing, until, limits::NO_TIMEOUT).await
}
