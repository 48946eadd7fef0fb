//! The arguments and results that the handle, the event loop and the control socket share.

use serde::{Deserialize, Serialize};

use crate::api::{ApprovalId, Decider, Decision, JobView, QuestionId};

/// A decision on one or more pending requests of a job. The decision is atomic.
pub struct Answer {
    /// The IDs of the requests.
    pub approvals: Vec<ApprovalId>,
    /// Whether the requests are approved or denied.
    pub decision: Decision,
    /// The decider that the audit log records.
    pub by: Decider,
    /// The explanation of a denial. The agent receives it and continues.
    pub reason: Option<String>,
}

/// A message for the agent of a running job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    /// The text that the agent receives.
    pub text: String,
    /// The question that `text` answers, or `None` for a steering message.
    pub question: Option<QuestionId>,
}

/// The recipient of a view or a page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    /// The lead receives each output chunk once, and is notified of other jobs that need a decision.
    Lead,
    /// An observer changes no state, and reads paginated output.
    Passing,
}

/// The condition that ends a wait. The job's completion ends every wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Until {
    /// The job has ended.
    Ended,
    /// The job needs a decision or, for the lead, another job has a new request. A request that only
    /// the human can approve ends the lead's wait once.
    Needed,
    /// The job needs a decision, or its output exceeds this number of bytes.
    NeededOrOutputPast(u64),
    /// This request is no longer pending.
    Settled(ApprovalId),
    /// This question is no longer open.
    Answered(QuestionId),
}

/// A job as the console displays it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSummary {
    /// The masked and truncated prompt.
    pub task: String,
    /// The start time of the job.
    pub started: jiff::Timestamp,
    /// The state of the job. Its `output` is the tail of the complete output.
    pub view: JobView,
}

/// The jobs of one supervisor.
#[derive(Serialize, Deserialize)]
pub(super) struct Overview {
    /// A counter that increases whenever a job may have changed.
    pub version: u64,
    #[serde(rename = "cards")]
    pub summaries: Vec<JobSummary>,
}
