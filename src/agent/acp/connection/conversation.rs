//! Exchanges steering messages, directory instructions and elicitations with the agent during a turn.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{AgentConnection, AgentEvent, ConnectionState};
use crate::agent::acp::elicitation;
use crate::agent::acp::questions::AnswerCallback;
use crate::api::{Delivery, QuestionId};

impl AgentConnection {
    /// Returns the delivery mode of the next steering message, or `None` if the queue is full.
    pub(crate) fn get_delivery_mode(&self) -> Option<Delivery> {
        if self.lock_state().steering.is_full() {
            return None;
        }
        Some(if self.get_agent().profile.has_hook() { Delivery::InTurn } else { Delivery::AfterTurn })
    }

    pub(crate) fn queue_message(&self, message: String) {
        self.lock_state().steering.push_message(message);
    }

    /// Empties the steering queue at the end of a turn.
    pub(crate) fn take_undelivered_messages(&self, was_interrupted: bool) -> Vec<String> {
        self.lock_state().steering.take_undelivered_messages(was_interrupted)
    }

    /// Returns a prompt with the queued messages, or `None` if `conversation_id` belongs to a sub-agent.
    pub(in crate::agent) fn deliver_messages(&self, conversation_id: &str) -> Option<String> {
        let mut state = self.lock_state();
        if !state.phase.is_in_turn() || self.get_conversation_id() != conversation_id {
            return None;
        }
        state.steering.deliver_messages()
    }

    /// Returns false if `conversation_id` has already received the instruction files of `directory`.
    pub(in crate::agent) fn mark_directory_instructed(
        &self,
        conversation_id: &str,
        directory: &Path,
    ) -> bool {
        self.lock_state().steering.mark_directory_instructed(conversation_id, directory)
    }

    pub(in crate::agent::acp) fn record_model_call(&self) {
        self.lock_state().steering.record_model_call();
    }

    pub(in crate::agent::acp) fn record_compaction(&self) {
        self.lock_state().steering.record_compaction();
    }

    /// Returns the event to emit. Declines the request unless it arrives in a turn and is a displayable form.
    pub(in crate::agent::acp) fn register_elicitation(
        &self,
        message_id: Value,
        params: &Value,
    ) -> Option<AgentEvent> {
        let parsed = elicitation::parse_request(params);
        let mut state = self.lock_state();
        let (question, form) = match parsed {
            Some(parsed) if state.phase.is_in_turn() => parsed,
            _ => {
                self.send_message(&state, json!({"id": message_id, "result": {"action": "decline"}}));
                return None;
            }
        };
        state.elicitations.add_elicitation(question.id.clone(), message_id);
        drop(state);

        let connection = self.clone();
        let question_id = question.id.clone();
        let form = Arc::new(form);
        let validator_form = form.clone();
        let callback = AnswerCallback::new(move |answer| {
            let result = answer.and_then(|answer| form.build_result(&answer).ok());
            let mut state = connection.lock_state();
            if let Some(message_id) = state.elicitations.take_message_id(&question_id) {
                connection.send_elicitation_response(&state, &message_id, result);
            }
        })
        .with_validator(move |answer| validator_form.build_result(answer).map(drop));
        Some(AgentEvent::QuestionAsked(question, callback))
    }

    /// Handles `$/cancel_request`. Returns the question to withdraw, or `None` if `message_id` is not open.
    pub(in crate::agent::acp) fn cancel_elicitation(&self, message_id: &Value) -> Option<QuestionId> {
        let mut state = self.lock_state();
        let question_id = state.elicitations.take_question_id(message_id)?;
        self.send_elicitation_response(&state, message_id, None);
        Some(question_id)
    }

    /// Sends the action `cancel` if `result` is `None`.
    fn send_elicitation_response(&self, state: &ConnectionState, message_id: &Value, result: Option<Value>) {
        let result = result.unwrap_or_else(|| json!({"action": "cancel"}));
        self.send_message(state, json!({"id": message_id, "result": result}));
    }
}
