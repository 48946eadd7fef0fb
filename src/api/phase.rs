//! The progress of a plan's phases.

use serde::{Deserialize, Serialize};

use super::{Credits, Error, JobId};

/// A snapshot of one phase of a plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct PhaseView {
    /// The phase's ID in the plan.
    pub id: String,
    /// The phase's current status.
    pub status: PhaseStatus,
    /// Number of attempts so far.
    pub attempts: u32,
    /// The path of the file that contains the phase's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The ID of the phase's latest job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<JobId>,
    /// The phase's duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    /// Number of tokens used, if the agent reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// The AI credits used, if the agent reported them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ai_credits: Option<Credits>,
    /// The error, if the phase failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

/// The status of a phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseStatus {
    /// The phase has not started.
    #[default]
    Pending,
    /// The phase is running.
    Running,
    /// The phase succeeded in this run.
    Completed,
    /// The result of a previous run is still valid.
    Reused,
    /// The phase failed.
    Failed,
    /// A dependency failed, or the run stopped before the phase started.
    Skipped,
}

impl PhaseStatus {
    /// Whether the phase has a valid result.
    pub fn has_succeeded(self) -> bool {
        matches!(self, Self::Completed | Self::Reused)
    }
}
