//! Steering messages, questions and answers between a running job and its lead.

use std::time::Instant;

use super::{Effect, Job, JobOutcome, JobState};
use crate::api::{Decider, QuestionId, QuestionView, limits};
use crate::gate::JobEvent;
use crate::gate::error::GateError;
use crate::text;

pub(super) struct PendingQuestion {
    view: QuestionView,
    pub expires_at: Instant,
}

impl Job {
    /// Iterates over the open questions, oldest first.
    pub(crate) fn iter_question_views(&self, now: Instant) -> impl Iterator<Item = QuestionView> {
        self.questions.iter().map(move |question| QuestionView {
            expires_in: self.compute_remaining_seconds(question.expires_at, now),
            ..question.view.clone()
        })
    }

    pub(crate) fn has_question(&self, id: &QuestionId) -> bool {
        self.questions.iter().any(|question| question.view.id == *id)
    }

    /// Queues the steering messages that the last turn did not receive, for a follow-up prompt.
    pub(crate) fn requeue_messages(&mut self, messages: Vec<String>) {
        self.undelivered_messages.extend(messages);
    }

    pub(super) fn send_steering_message(&mut self, text: String, by: Decider) -> Result<(), GateError> {
        if !self.is_running() {
            return Err(GateError::JobEnded);
        }
        self.effects.extend([
            Effect::Record(JobEvent::Steer { text: text.clone(), by }),
            Effect::SendSteeringMessage(text),
        ]);
        Ok(())
    }

    pub(super) fn register_question(&mut self, view: QuestionView, now: Instant) {
        self.effects.push(Effect::Record(JobEvent::Question(view.clone())));
        self.questions.push(PendingQuestion { view, expires_at: now + self.limits.approval_timeout });
        if !self.is_running() || self.questions.len() > limits::MAX_PENDING_MESSAGE_COUNT {
            self.remove_question(self.questions.len() - 1, None, Decider::Supervisor);
        }
    }

    pub(super) fn resolve_question(
        &mut self,
        id: &QuestionId,
        text: Option<String>,
        by: Decider,
    ) -> Result<(), GateError> {
        let Some(index) = self.questions.iter().position(|question| question.view.id == *id) else {
            return Err(match self.answered_questions.iter().find(|(answered_id, _)| answered_id == id) {
                Some((_, error)) => error.clone(),
                None => GateError::UnknownQuestion { id: id.clone() },
            });
        };
        self.remove_question(index, text, by);
        Ok(())
    }

    /// Removes a question and emits its answer. As the only removal path, guarantees exactly one answer.
    fn remove_question(&mut self, index: usize, text: Option<String>, by: Decider) {
        let id = self.questions.remove(index).view.id;
        if let Some(text) = &text {
            let answer = text::truncate_middle(text, limits::MAX_ERROR_MESSAGE_BYTES);
            let error = GateError::AlreadyAnswered { id: id.clone(), by: by.clone(), answer };
            self.answered_questions.push_back((id.clone(), error));
            self.answered_questions.retain_back(limits::MAX_PENDING_MESSAGE_COUNT);
        }
        self.effects.extend([
            Effect::Record(JobEvent::Answer { id: id.clone(), text: text.clone(), by }),
            Effect::Answer(id, text),
        ]);
    }

    pub(super) fn expire_questions(&mut self, now: Instant) {
        let Some(expired) = self.questions.iter().find(|question| question.expires_at <= now) else { return };
        let error = GateError::AnswerTimeout {
            question: text::truncate_middle(&expired.view.text, limits::MAX_TITLE_BYTES),
            seconds: self.limits.approval_timeout.as_secs(),
        };
        self.begin_stop(JobOutcome::Failed(error.into()), now);
    }

    pub(super) fn cancel_questions(&mut self) {
        while !self.questions.is_empty() {
            self.remove_question(0, None, Decider::Supervisor);
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self.state, JobState::Running)
    }
}

/// Formats steering messages as a prompt for the agent's model.
pub(crate) fn format_steering_prompt(messages: &[String]) -> String {
    format!(
        "Your supervisor adds the following to your task. Take it into account from now on.\n{}",
        messages.join("\n\n")
    )
}
