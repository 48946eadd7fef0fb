//! One job as a pure state machine, which maps an input and the current time to effects.
//!
//! This file implements the job's lifecycle, and `requests` the lifecycle of its permission requests.

mod conversation;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use conversation::PendingQuestion;
pub(crate) use conversation::format_steering_prompt;
use requests::PendingApproval;
pub(crate) use requests::{Grant, UncommittedApproval};

use super::error::GateError;
use super::{JobEvent, Limits, PendingRequestId, PolicyDecision, Request};
use crate::api::{
    ApprovalId, ApprovalView, Code, Decider, Decision, Error, JobResult, QuestionId, QuestionView, Result,
    Status, StopReason, limits,
};
use crate::text;

const MAX_UNDELIVERED_PREVIEW_BYTES: usize = 40;

pub(crate) struct Job {
    limits: Limits,
    state: JobState,
    approvals: Vec<PendingApproval>,
    questions: Vec<PendingQuestion>,
    /// The most recently answered questions, each with the error to return for a duplicate answer.
    answered_questions: VecDeque<(QuestionId, GateError)>,
    /// Steering messages for the next prompt.
    undelivered_messages: Vec<String>,
    /// Whether the timer is paused because a descendant job waits for a decision.
    is_timeout_paused: bool,
    expired_ids: Vec<ApprovalId>,
    approved_count: u32,
    denied_count: u32,
    /// The denial reasons for the next follow-up prompt.
    undelivered_denial_reasons: Vec<String>,
    follow_up_count: u32,
    /// Whether the last gate event was a denial, which may end the agent's turn.
    is_last_event_denial: bool,
    remaining_time: Duration,
    /// `None` while the timer is paused.
    timer_started_at: Option<Instant>,
    effects: Vec<Effect>,
}

enum JobState {
    Running,
    /// The outcome is final, regardless of later agent events. The agent is killed at `kill_at`.
    Stopping {
        outcome: JobOutcome,
        kill_at: Instant,
    },
    Ended,
}

#[derive(Debug)]
pub(crate) enum Input {
    Requested {
        id: ApprovalId,
        ticket: PendingRequestId,
        request: Arc<Request>,
        verdict: PolicyDecision,
    },
    /// The agent withdrew its request.
    Withdrawn(PendingRequestId),
    /// `stale` lists the elements of `ids` whose files have changed. Any stale ID fails the whole batch.
    Decide {
        ids: Vec<ApprovalId>,
        decision: Decision,
        by: Decider,
        reason: Option<String>,
        stale: Vec<ApprovalId>,
    },
    /// The result of [`Effect::Commit`].
    Committed(ApprovalId, Result<()>),
    Steer(String, Decider),
    QuestionAsked(QuestionView),
    /// The text is `None` if the agent no longer waits for an answer.
    Answer(QuestionId, Option<String>, Decider),
    SetTimeoutPaused(bool),
    TurnEnded(TurnResult),
    /// Cancels the agent's turn, and keeps its session.
    Stop(JobOutcome),
    /// The agent has exited, or must be killed.
    Abort(Error),
    Tick,
}

#[derive(Debug)]
pub(crate) enum Effect {
    /// Records a request as it is displayed.
    RecordRequest(ApprovalView, Arc<Request>),
    Record(JobEvent),
    /// Revalidates an approved request, and writes its decision to the audit log.
    Commit(UncommittedApproval),
    Allow(Grant),
    Deny {
        ticket: PendingRequestId,
        reason: Option<String>,
    },
    CancelRequest(PendingRequestId),
    /// The request was resolved. `error` is returned to a caller whose approval failed.
    Resolved {
        id: ApprovalId,
        allowed: bool,
        error: Option<Error>,
    },
    /// Delivers a steering message to the agent as soon as possible.
    SendSteeringMessage(String),
    Answer(QuestionId, Option<String>),
    Prompt(String),
    CancelTurn,
    KillAgent,
    End(JobOutcome),
}

/// The stop reason or the error with which a turn ended.
pub(crate) type TurnResult = Result<StopReason>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum JobOutcome {
    Completed { stop_reason: StopReason },
    Cancelled,
    Failed(Error),
}

impl Job {
    /// Creates a job whose prompt has just been sent.
    pub(crate) fn new(limits: Limits, now: Instant) -> Self {
        Self {
            limits,
            state: JobState::Running,
            approvals: Vec::new(),
            questions: Vec::new(),
            answered_questions: VecDeque::new(),
            undelivered_messages: Vec::new(),
            is_timeout_paused: false,
            expired_ids: Vec::new(),
            approved_count: 0,
            denied_count: 0,
            undelivered_denial_reasons: Vec::new(),
            follow_up_count: 0,
            is_last_event_denial: false,
            remaining_time: limits.job_timeout,
            timer_started_at: Some(now),
            effects: Vec::new(),
        }
    }

    /// Returns the effects, and an error if a caller's input is rejected. The effects must be executed in
    /// both cases.
    pub(crate) fn apply_input(&mut self, input: Input, now: Instant) -> (Vec<Effect>, Result<()>) {
        // Deadlines are applied first, so that a late timer cannot admit a decision after expiry.
        self.apply_deadlines(now);
        let mut result = Ok(());
        match input {
            Input::Requested { id, ticket, request, verdict } => {
                self.register_request(id, ticket, request, verdict, now)
            }
            Input::Withdrawn(ticket) => self.withdraw_request(ticket),
            Input::Decide { ids, decision, by, reason, stale } => {
                result = self.apply_decision(&ids, decision, by, reason, &stale)
            }
            Input::Committed(id, Ok(())) => self.allow_committed(&id),
            Input::Committed(id, Err(error)) => self.reject_uncommitted(&id, error, now),
            Input::Steer(text, by) => result = self.send_steering_message(text, by),
            Input::QuestionAsked(question) => self.register_question(question, now),
            Input::Answer(id, text, by) => result = self.resolve_question(&id, text, by),
            Input::SetTimeoutPaused(is_paused) => self.is_timeout_paused = is_paused,
            Input::TurnEnded(turn_result) => self.end_turn(turn_result),
            Input::Stop(outcome) => self.begin_stop(outcome, now),
            Input::Abort(error) => self.abort_job(error),
            Input::Tick => {}
        }
        let is_working = self.is_running() && !self.needs_decision() && !self.is_timeout_paused;
        self.timer_started_at = is_working.then_some(now);
        (std::mem::take(&mut self.effects), result.map_err(Error::from))
    }

    /// Records new activity of the agent, which shows that a previous denial did not end its turn.
    pub(crate) fn record_progress(&mut self) {
        self.is_last_event_denial = false;
    }

    /// Returns when the next [`Input::Tick`] is due.
    pub(crate) fn get_deadline(&self) -> Option<Instant> {
        match self.state {
            JobState::Running => self
                .find_next_expiry()
                .or(self.timer_started_at.map(|started_at| started_at + self.remaining_time)),
            JobState::Stopping { kill_at, .. } => Some(kill_at),
            JobState::Ended => None,
        }
    }

    /// Builds a result with only the decision counts and the undelivered messages.
    pub(crate) fn build_partial_result(&self) -> JobResult {
        JobResult {
            approved: self.approved_count,
            denied: self.denied_count,
            expired: self.expired_ids.len() as u32,
            undelivered: self
                .undelivered_messages
                .iter()
                .map(|message| text::truncate_middle(message, MAX_UNDELIVERED_PREVIEW_BYTES))
                .collect(),
            ..JobResult::default()
        }
    }

    fn apply_deadlines(&mut self, now: Instant) {
        if let Some(started_at) = self.timer_started_at {
            self.remaining_time = self.remaining_time.saturating_sub(now - started_at);
        }
        match &self.state {
            JobState::Stopping { outcome, kill_at } if *kill_at <= now => {
                let outcome = outcome.clone();
                self.effects.push(Effect::KillAgent);
                self.end_job(outcome);
            }
            JobState::Running if self.remaining_time.is_zero() => {
                let error = GateError::JobTimeout { seconds: self.limits.job_timeout.as_secs() };
                self.begin_stop(JobOutcome::Failed(error.into()), now);
            }
            JobState::Running => {
                self.expire_requests(now);
                self.expire_questions(now);
            }
            _ => {}
        }
    }

    fn begin_stop(&mut self, outcome: JobOutcome, now: Instant) {
        if matches!(self.state, JobState::Running) {
            self.state = JobState::Stopping { outcome, kill_at: now + self.limits.cancel_timeout };
            self.effects.push(Effect::CancelTurn);
            self.invalidate_pending("the job was stopped");
        }
    }

    fn abort_job(&mut self, error: Error) {
        let outcome = match &self.state {
            JobState::Ended => return,
            // An `UngatedAction` error takes precedence over the stored `outcome`.
            JobState::Stopping { outcome, .. } if error.code != Code::UngatedAction => outcome.clone(),
            _ => JobOutcome::Failed(error),
        };
        self.end_job(outcome);
        self.effects.insert(self.effects.len() - 1, Effect::KillAgent);
    }

    fn end_turn(&mut self, turn_result: TurnResult) {
        let outcome = match (&self.state, turn_result) {
            (JobState::Ended, _) => return,
            (JobState::Stopping { outcome, .. }, _) => outcome.clone(),
            (JobState::Running, Err(error)) => JobOutcome::Failed(error),
            (JobState::Running, Ok(_))
                if !self.undelivered_messages.is_empty()
                    || (!self.undelivered_denial_reasons.is_empty()
                        && self.follow_up_count < limits::MAX_FOLLOW_UP_COUNT) =>
            {
                return self.send_follow_up();
            }
            (JobState::Running, Ok(reason)) if self.is_last_event_denial && !reason.is_limit() => {
                JobOutcome::Completed { stop_reason: StopReason::Denied }
            }
            (JobState::Running, Ok(StopReason::Cancelled)) => JobOutcome::Cancelled,
            (JobState::Running, Ok(stop_reason)) => JobOutcome::Completed { stop_reason },
        };
        self.end_job(outcome);
    }

    fn send_follow_up(&mut self) {
        self.invalidate_pending("the turn ended");
        self.follow_up_count += 1;
        self.is_last_event_denial = false;
        let mut paragraphs = Vec::new();
        let reasons = std::mem::take(&mut self.undelivered_denial_reasons);
        if !reasons.is_empty() {
            paragraphs.push(format!(
                "Your supervisor denied the following, so it did not happen:\n{}\nContinue the task with that in mind.",
                reasons.join("\n")
            ));
        }
        let messages = std::mem::take(&mut self.undelivered_messages);
        if !messages.is_empty() {
            paragraphs.push(format_steering_prompt(&messages));
        }
        let text = paragraphs.join("\n\n");
        self.effects
            .extend([Effect::Record(JobEvent::FollowUp { text: text.clone() }), Effect::Prompt(text)]);
    }

    fn end_job(&mut self, outcome: JobOutcome) {
        self.invalidate_pending("the job ended");
        self.state = JobState::Ended;
        self.effects.push(Effect::End(outcome));
    }
}

impl JobOutcome {
    pub(crate) fn get_status(&self) -> Status {
        match self {
            Self::Completed { .. } => Status::Completed,
            Self::Cancelled => Status::Cancelled,
            Self::Failed(_) => Status::Failed,
        }
    }

    pub(crate) fn get_stop_reason(&self) -> StopReason {
        match self {
            Self::Completed { stop_reason } => *stop_reason,
            Self::Cancelled => StopReason::Cancelled,
            Self::Failed(_) => StopReason::Error,
        }
    }

    pub(crate) fn get_error(&self) -> Option<Error> {
        if let Self::Failed(error) = self { Some(error.clone()) } else { None }
    }
}
