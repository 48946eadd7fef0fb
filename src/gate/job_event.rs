//! The events of a job. The serialized names are stored, and hashed into the audit log.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::Request;
use crate::api::{
    ApprovalId, ApprovalView, Decider, Error, JobId, Kind, PhaseView, QuestionId, QuestionView, Status,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[doc(hidden)]
pub enum JobEvent {
    /// A permission request, as it was displayed.
    Request(ApprovalView),
    Decision {
        id: ApprovalId,
        kind: Kind,
        #[serde(skip_serializing_if = "String::is_empty")]
        action: String,
        decision: ApprovalOutcome,
        #[serde(flatten)]
        by: Decider,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// The agent reported the completion of an allowed action.
    Outcome {
        id: ApprovalId,
        succeeded: bool,
    },
    /// Staged changes are about to be written to the project. `paths` lists the first of `count` paths.
    #[serde(rename_all = "camelCase")]
    Apply {
        id: ApprovalId,
        #[serde(flatten)]
        by: Decider,
        change_set_hash: String,
        paths: Vec<String>,
        count: usize,
    },
    Discard {
        #[serde(flatten)]
        by: Decider,
        paths: Vec<String>,
        count: usize,
    },
    /// An action ran without a grant.
    Ungated {
        action: String,
    },
    Tool {
        title: String,
        status: String,
        #[serde(rename = "exitCode", skip_serializing_if = "Option::is_none")]
        exit_code: Option<i64>,
        /// The agent's sub-agent that made the call.
        #[serde(rename = "subAgent", skip_serializing_if = "Option::is_none")]
        sub_agent: Option<String>,
    },
    /// The agent's list of steps, as in `completed: Read the code`.
    Plan {
        steps: Vec<String>,
    },
    Reasoning {
        text: String,
    },
    Steer {
        text: String,
        #[serde(flatten)]
        by: Decider,
    },
    Question(QuestionView),
    /// `text` is `None` if the question ended without an answer.
    Answer {
        id: QuestionId,
        #[serde(skip_serializing_if = "Option::is_none")]
        text: Option<String>,
        #[serde(flatten)]
        by: Decider,
    },
    Phase(PhaseView),
    /// A child job was started.
    Child {
        #[serde(rename = "jobId")]
        job_id: JobId,
        name: String,
    },
    /// A message from the agent's program, not from its model.
    Notice {
        text: String,
    },
    /// A prompt in which the supervisor delivered steering messages or denial reasons.
    FollowUp {
        text: String,
    },
    Changed {
        paths: Vec<String>,
    },
    /// The content of the job's previous audit log entries was erased.
    Forget {
        erased: usize,
        reason: String,
    },
    End {
        status: Status,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<Error>,
    },
}

/// The outcome of a permission request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalOutcome {
    Allow,
    Deny,
    Expired,
    /// The request's turn, job or agent ended before a decision.
    Void,
}

impl JobEvent {
    pub fn build_decision(
        id: ApprovalId,
        request: &Request,
        decision: ApprovalOutcome,
        by: Decider,
        reason: Option<String>,
    ) -> Self {
        Self::Decision { id, kind: request.kind, action: request.format_summary(), decision, by, reason }
    }

    /// Whether the event is written to the audit log, in addition to the job's events.
    pub fn is_audited(&self) -> bool {
        matches!(self, Self::Request(_) | Self::Decision { .. } | Self::Outcome { .. } | Self::Ungated { .. })
    }

    /// Formats the serialized event `content` as one line of a job's events.
    pub fn format_event_line(mut content: Value, time: Timestamp) -> String {
        content["time"] = format!("{time:.3}").into();
        format!("{content}\n")
    }
}
