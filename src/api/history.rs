//! Rows of the lists of jobs, sessions and usage.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Code, ContextUsage, Cost, Credits, JobId, SessionId, Status, Usage};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRow {
    /// The row's key for paging.
    #[serde(skip)]
    pub cursor: u64,
    pub job_id: JobId,
    pub session_id: SessionId,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    pub agent: String,
    pub started: Timestamp,
    pub task: String,
    /// The suggested next action, for a lead whose context no longer contains the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionRow {
    #[serde(skip)]
    pub cursor: u64,
    pub session_id: SessionId,
    pub state: SessionState,
    pub agent: String,
    pub started: Timestamp,
    pub jobs: u64,
    /// The task of the session's latest job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    /// The session has a running agent process.
    Live,
    /// The agent process has exited. A follow-up resumes the session.
    Stopped,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UsageKey {
    Day,
    Agent,
    Model,
    Job,
}

/// The usage of a group of jobs. A value that no job reported is `null` or absent, never 0.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageRow {
    /// The values of the grouping keys.
    #[serde(flatten)]
    pub group: serde_json::Map<String, serde_json::Value>,
    pub jobs: u64,
    /// Number of jobs whose tokens are missing from the sums.
    pub unknown_jobs: u64,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub total_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ai_credits: Option<Credits>,
    /// `None` if no cost was reported, or if the costs differ in currency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// On a legacy Copilot plan, each prompt counts as its model's multiplier.
    pub premium_requests: Option<f64>,
    /// The premium request multiplier, if it is equal for all jobs in the group.
    pub multiplier: Option<f64>,
}

/// The usage that an agent reported for one model call, or for the remainder of a turn.
#[derive(Clone, Debug, Default)]
pub(crate) struct UsageReport {
    pub model: Option<String>,
    pub usage: Option<Usage>,
    /// The cost since the previous report, not the session's cumulative cost.
    pub cost: Option<Cost>,
    pub context: Option<ContextUsage>,
    /// The model's multiplier of premium requests, on a legacy Copilot plan.
    pub multiplier: Option<f64>,
    /// Whether the call answered a prompt and not a tool result, and therefore counts as a premium request.
    pub is_prompted: bool,
}

/// The reply to a job deletion request.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ForgetResult {
    pub job_id: JobId,
    pub forgotten: bool,
    /// Set if the session has other jobs. The agent's history then remains until the session is closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_kept_in: Option<SessionId>,
}
