//! The views that callers receive. Their JSON form, which omits default values, is the format of replies.

use serde::{Deserialize, Serialize};

use super::{
    ApprovalId, ContextUsage, Cost, Credits, Error, Finding, JobId, Kind, PhaseView, QuestionId, Risk,
    RouteView, SessionId, Usage, limits,
};
use crate::text;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A snapshot of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobView {
    /// The job's ID.
    pub job_id: JobId,
    /// The ID of the job's session.
    pub session_id: SessionId,
    /// The job's current status.
    pub status: Status,
    /// The name of the agent that runs the job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    /// The name of the sandbox back end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandbox: Option<String>,
    /// For a delegation, the selected model and the routing reason.
    #[serde(default, skip_serializing_if = "is_default")]
    pub route: Option<RouteView>,
    /// The delivery timing of a steering message. Set only in the reply to that message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delivery: Option<Delivery>,
    /// The sandbox restriction that may have made a command fail, and the setting that removes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocked: Option<String>,
    /// A message that the lead should forward to the human.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notice: Option<String>,
    /// The agent's text since this reader's previous view.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: String,
    /// Number of bytes omitted from the start of `output` and the end of `result.text`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted_bytes: u64,
    /// The offset of the first omitted byte in the job's output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted_at: Option<u64>,
    /// A short description of the agent's current activity.
    #[serde(default, skip_serializing_if = "is_default")]
    pub activity: Option<String>,
    /// The longest wait that the host's call timeout allows, in milliseconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suggested_wait_ms: Option<u64>,
    /// The requests that wait for a decision, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvals: Vec<ApprovalView>,
    /// Number of pending requests omitted from `approvals`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_approvals: usize,
    /// The questions that wait for an answer, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub questions: Vec<QuestionView>,
    /// Number of open questions omitted from `questions`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_questions: usize,
    /// For the root of a delegation tree, its descendant jobs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Vec<Node>,
    /// Number of jobs omitted from `nodes`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_nodes: usize,
    /// For a plan, its phases in file order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phases: Vec<PhaseView>,
    /// Number of phases omitted from `phases`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_phases: usize,
    /// Other jobs that started waiting for a decision since the previous view.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attention: Vec<JobId>,
    /// The result, once the job has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<JobResult>,
    /// The error, if the job failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Error>,
    /// The offset in the job's output at which `output` ends.
    #[serde(skip)]
    pub output_end: u64,
}

/// The status of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The agent is working.
    Running,
    /// A request waits for a decision.
    WaitingApproval,
    /// A question waits for an answer.
    WaitingInput,
    /// The turn ended normally. This does not mean that the task succeeded.
    Completed,
    /// The job was cancelled.
    Cancelled,
    /// The job ended with an error.
    Failed,
}

/// A permission request, as it is displayed for a decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ApprovalView {
    /// The ID to use in a decision.
    pub id: ApprovalId,
    /// In an ancestor job's view, the name of the job that made the request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<String>,
    /// The kind of action, as the agent reports it.
    pub kind: Kind,
    /// The agent's description of the action, which is not verified.
    #[serde(default, skip_serializing_if = "is_default")]
    pub title: String,
    /// The tool's name, unless the request is an edit or a command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// The shell command to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<String>,
    /// Whether the command runs in the background.
    #[serde(default, skip_serializing_if = "is_default")]
    pub background: bool,
    /// The accessed paths. Paths inside the workspace are relative.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// The source path of a move.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// Whether the request deletes a file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletes: bool,
    /// Whether the diff shows a new file although the file exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overwrites: bool,
    /// The unified diff of an edit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub diff: Option<String>,
    /// The tool's input. A truncated input is a string with the prefix of its JSON.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input: Option<serde_json::Value>,
    /// The risks that the policy detected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub risks: Vec<Risk>,
    /// The required decider, if the lead may not approve the request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Option<Needs>,
    /// The reason that the policy requires a decision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub why: Option<String>,
    /// For a command in a staged copy, the files changed so far, which the command may execute.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed_files: Vec<String>,
    /// Number of files omitted from `changed_files`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_changed_files: usize,
    /// Whether a field is truncated. The lead must then read the complete request before approving it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub truncated: bool,
    /// Seconds until the request expires. `None` if it has no timeout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_in: Option<u64>,
}

/// A question from an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QuestionView {
    /// The ID to use in an answer.
    pub id: QuestionId,
    /// In an ancestor job's view, the name of the job that asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<String>,
    /// The text of the question.
    pub text: String,
    /// The suggested answers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub choices: Vec<String>,
    /// Seconds until the question expires. `None` if it has no timeout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_in: Option<u64>,
}

/// The delivery timing of a steering message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// The message arrives before the model's next step in the running turn.
    InTurn,
    /// The message arrives as a follow-up prompt in the same job, after the turn ends.
    AfterTurn,
    /// The message is the answer to the agent's question.
    Answer,
}

/// A descendant job in a delegation tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Node {
    /// The job's ID.
    pub job_id: JobId,
    /// The ID of the job that started this job.
    pub parent_job_id: JobId,
    /// The job's name in the tree.
    pub name: String,
    /// The job's current status.
    pub status: Status,
    /// The job's model, if known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// Number of tokens used, if the agent reported it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tokens: Option<u64>,
    /// The AI credits used, if the agent reported them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ai_credits: Option<Credits>,
}

/// A model that a session offers.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelRow {
    pub id: String,
    /// The relative price in AI credits: `low`, `medium`, `high` or `very_high`.
    #[serde(skip_serializing_if = "is_default")]
    pub price_category: Option<String>,
    /// On a legacy Copilot plan, the premium requests that one prompt costs, such as `1x`.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<String>,
    /// Whether the account's policy forbids the model.
    #[serde(skip_serializing_if = "is_default")]
    pub disabled: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub default: bool,
}

/// The result of an ended job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct JobResult {
    /// The agent's final message.
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    /// For a review, the findings that were extracted from `text`.
    #[serde(skip_serializing_if = "is_default")]
    pub findings: Vec<Finding>,
    /// Previews of the steering messages that the agent did not receive before the job ended.
    #[serde(skip_serializing_if = "is_default")]
    pub undelivered: Vec<String>,
    /// The reason that the last turn ended, such as `end_turn` or `denied`.
    #[serde(skip_serializing_if = "is_default")]
    pub stop_reason: String,
    /// Number of approved requests.
    pub approved: u32,
    /// Number of denied requests.
    pub denied: u32,
    /// Number of requests that expired without a decision.
    pub expired: u32,
    /// The files that the job changed.
    #[serde(skip_serializing_if = "is_default")]
    pub changed_files: Vec<String>,
    /// Number of changed files that are listed only in the job's events.
    #[serde(skip_serializing_if = "is_default")]
    pub more_changed_files: usize,
    /// For a staged job, the hash of all of its session's changes when the job ended.
    #[serde(skip_serializing_if = "is_default")]
    pub change_set_hash: Option<String>,
    /// Project files that are missing from a staged job's copy because they may be secret or cannot be read.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted_files: Vec<String>,
    /// Number of omitted files that are listed only in the review of the changes.
    #[serde(skip_serializing_if = "is_default")]
    pub more_omitted_files: usize,
    /// For an interrupted job, the approved actions, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub may_have_run: Vec<String>,
    /// Number of older approved actions that are listed only in the audit log.
    #[serde(skip_serializing_if = "is_default")]
    pub more_may_have_run: usize,
    /// The tokens and AI credits used, if the agent reported them.
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// The monetary cost, if the agent reported it.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<Cost>,
    /// The agent's latest report of its context window.
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<ContextUsage>,
    /// The job's model, if known.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
}

/// The decider that a request requires.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Needs {
    /// Only the human may approve the request.
    Human,
}

impl Status {
    /// Whether the status is final.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled | Self::Failed)
    }
}

impl JobView {
    /// Creates a view with default values in all fields except the IDs and `status`.
    pub fn new(job_id: JobId, session_id: SessionId, status: Status) -> Self {
        Self {
            job_id,
            session_id,
            status,
            agent: None,
            sandbox: None,
            route: None,
            delivery: None,
            blocked: None,
            notice: None,
            output: String::new(),
            omitted_bytes: 0,
            omitted_at: None,
            activity: None,
            suggested_wait_ms: None,
            approvals: Vec::new(),
            more_approvals: 0,
            questions: Vec::new(),
            more_questions: 0,
            nodes: Vec::new(),
            more_nodes: 0,
            phases: Vec::new(),
            more_phases: 0,
            attention: Vec::new(),
            result: None,
            error: None,
            output_end: 0,
        }
    }

    /// Records that `byte_count` bytes at `offset` in the job's output are omitted from this view.
    pub fn omit(&mut self, offset: u64, byte_count: u64) {
        if byte_count > 0 {
            self.omitted_bytes += byte_count;
            self.omitted_at =
                Some(self.omitted_at.map_or(offset, |previous_offset| previous_offset.min(offset)));
        }
    }
}

impl ApprovalView {
    /// Whether one reply can show the complete request.
    pub fn fits_whole(&self) -> bool {
        // `expires_in` is excluded, so that the result does not change over time.
        !self.truncated
            && text::format_json(&Self { expires_in: None, ..self.clone() }).len()
                <= limits::MAX_INLINE_APPROVAL_BYTES
    }
}
