//! The events that a connection emits to the supervisor.

use std::sync::Arc;

use crate::agent::acp::questions::AnswerCallback;
use crate::api::{ApprovalId, Error, QuestionId, QuestionView, UsageReport};
use crate::gate::{JobEvent, PendingRequestId, PolicyDecision, Request, TurnResult};

#[derive(Debug)]
#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
pub enum AgentEvent {
    Text(String),
    /// The next text starts a new message.
    MessageEnded,
    Notice(String),
    /// An event that is only recorded, and does not change the job's state.
    JobEventOccurred(Box<JobEvent>),
    QuestionAsked(QuestionView, AnswerCallback),
    QuestionWithdrawn(QuestionId),
    PermissionRequested {
        pending_id: PendingRequestId,
        request: Arc<Request>,
        decision: PolicyDecision,
        /// Whether another request is likely to follow immediately.
        expects_more_requests: bool,
    },
    RequestWithdrawn(PendingRequestId),
    /// The request arrived outside any turn, and has already been denied.
    RequestOutsideTurn(Arc<Request>),
    /// The action that the approval `id` allowed has finished.
    ActionFinished {
        id: ApprovalId,
        succeeded: bool,
    },
    /// The summary of an action that ran without a grant.
    UngatedAction(String),
    /// A line of a tool's output that resembles a denial by the sandbox.
    SandboxDenial(String),
    UsageReported(UsageReport),
    TurnEnded(TurnResult),
    /// The connection is unusable, and its process is exiting or has exited.
    ConnectionLost(Error),
}

impl AgentEvent {
    pub(crate) fn from_job_event(event: JobEvent) -> Self {
        Self::JobEventOccurred(Box::new(event))
    }
}
