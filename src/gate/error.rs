//! The gate's errors, and their conversion to the wire error. Front ends add command-specific hints.

use crate::api::{ApprovalId, Code, Decider, Error, QuestionId};
use crate::gate::Request;
use crate::text;

/// The wire error has no field that distinguishes the budgets, so this prefix identifies a day budget.
const DAY_BUDGET_PREFIX: &str = "Today's budget of ";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum GateError {
    #[error("Approval {id} is not pending in this job.")]
    UnknownApproval { id: ApprovalId },
    #[error("Approval {id} was already approved by {by}.")]
    AlreadyApproved { id: ApprovalId, by: Decider },
    #[error("Approval {id} expired and was denied. Send a follow-up to try again.")]
    ApprovalExpired { id: ApprovalId },
    #[error("Approval {id} is listed twice. List each ID once.")]
    DuplicateApproval { id: ApprovalId },
    #[error(
        "Only the human may approve {id}. Deny it, or ask the human to run `copilot-supervisor console` in a \
         separate terminal."
    )]
    HumanRequired { id: ApprovalId },
    #[error("The agent offers no option to allow {id} once, and \"always\" is never sent. Deny the request.")]
    OnceNotOffered { id: ApprovalId },
    #[error(
        "Approval {id} was truncated. Read the rest of the request from offset {offset} before approving."
    )]
    NotRead { id: ApprovalId, offset: u64 },
    #[error(
        "The target of {summary} changed while the request was pending, so it was denied and the agent was told \
         to read the file again.{}",
        if *.is_batch { " The other requests are still pending." } else { "" }
    )]
    StaleRequest { summary: String, is_batch: bool },
    #[error(
        "No decision on {summary} arrived within {seconds} s, so it was denied. The session accepts a follow-up."
    )]
    DecisionTimeout { summary: String, seconds: u64 },
    #[error(
        "Question {id} is not open in this job: it was answered or has expired. The job's status lists the open questions."
    )]
    UnknownQuestion { id: QuestionId },
    #[error("Question {id} was already answered by {by}: {}", text::format_json(.answer))]
    AlreadyAnswered { id: QuestionId, by: Decider, answer: String },
    #[error("No answer to \"{question}\" arrived within {seconds} s. The session accepts a follow-up.")]
    AnswerTimeout { question: String, seconds: u64 },
    #[error("The job has ended, so the message was not delivered. Start a follow-up job with its sessionId.")]
    JobEnded,
    #[error(
        "The job exceeded its timeout of {seconds} s. Follow up in the same session, with a larger timeoutSeconds."
    )]
    JobTimeout { seconds: u64 },
    #[error("The job used {used} {unit}, which exceeds its budget of {budget}. Split the task, or raise limits.job_{}.", .unit.get_key_suffix())]
    JobBudgetExceeded { used: String, budget: String, unit: BudgetUnit },
    #[error("{}{budget} {unit} is spent. Wait until tomorrow, or raise limits.day_{}.", DAY_BUDGET_PREFIX, .unit.get_key_suffix())]
    DayBudgetExceeded { budget: String, unit: BudgetUnit },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BudgetUnit {
    Tokens,
    Credits,
}

impl BudgetUnit {
    /// Returns the unit suffix of the budget's key in `[limits]`.
    fn get_key_suffix(self) -> &'static str {
        match self {
            Self::Tokens => "tokens",
            Self::Credits => "credits",
        }
    }
}

impl std::fmt::Display for BudgetUnit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Tokens => "tokens",
            Self::Credits => "AI credits",
        })
    }
}

impl From<GateError> for Error {
    fn from(error: GateError) -> Self {
        let code = match error {
            GateError::UnknownApproval { .. } | GateError::AlreadyApproved { .. } => Code::UnknownApproval,
            GateError::ApprovalExpired { .. }
            | GateError::DecisionTimeout { .. }
            | GateError::AnswerTimeout { .. } => Code::ApprovalExpired,
            GateError::DuplicateApproval { .. }
            | GateError::UnknownQuestion { .. }
            | GateError::AlreadyAnswered { .. }
            | GateError::JobEnded => Code::InvalidArgument,
            GateError::HumanRequired { .. } => Code::HumanRequired,
            GateError::OnceNotOffered { .. } => Code::OnceNotOffered,
            GateError::NotRead { .. } => Code::NotRead,
            GateError::StaleRequest { .. } => Code::StaleRequest,
            GateError::JobTimeout { .. } => Code::TimedOut,
            GateError::JobBudgetExceeded { .. } | GateError::DayBudgetExceeded { .. } => Code::BudgetExceeded,
        };
        code.error(error.to_string())
    }
}

impl Error {
    pub(crate) fn build_undelivered_error() -> Self {
        GateError::JobEnded.into()
    }

    /// Whether a day budget caused this error, so that every later job would fail too.
    pub(crate) fn is_day_budget_error(&self) -> bool {
        self.code == Code::BudgetExceeded && self.message.starts_with(DAY_BUDGET_PREFIX)
    }
}

impl ApprovalId {
    pub(crate) fn build_unknown_error(&self) -> Error {
        GateError::UnknownApproval { id: self.clone() }.into()
    }

    pub(crate) fn build_expired_error(&self) -> Error {
        GateError::ApprovalExpired { id: self.clone() }.into()
    }
}

impl Request {
    pub(crate) fn build_stale_error(&self) -> Error {
        GateError::StaleRequest { summary: self.format_summary(), is_batch: false }.into()
    }
}
