//! Tracks the delivery of steering messages and of directory instruction files to the agent's model.

use std::collections::HashMap;
use std::mem;
use std::path::{Path, PathBuf};

use crate::api::limits;
use crate::gate::format_steering_prompt;
use crate::text;

const MAX_INSTRUCTED_DIRECTORY_COUNT: usize = 4096;

#[derive(Default)]
pub(super) struct SteeringQueue {
    queued_messages: Vec<String>,
    /// The messages passed to the hook. Delivery completes at the next model call.
    in_flight_messages: Vec<String>,
    /// Whether an ACP request was denied since the last model call. A denial ends the turn before the next
    /// model call, but leaves the in-flight messages in the conversation.
    has_denial: bool,
    /// The directories whose instruction files were sent, keyed by conversation ID and path.
    /// The value becomes true at the next model call.
    instructed_directories: HashMap<(String, PathBuf), bool>,
}

impl SteeringQueue {
    pub(super) fn is_full(&self) -> bool {
        self.queued_messages.len() >= limits::MAX_PENDING_MESSAGE_COUNT
    }

    pub(super) fn push_message(&mut self, message: String) {
        self.queued_messages.push(message);
    }

    /// Returns the prompt with the queued messages, and marks them as in flight.
    pub(super) fn deliver_messages(&mut self) -> Option<String> {
        if self.queued_messages.is_empty() {
            return None;
        }
        let prompt = format_steering_prompt(&self.queued_messages);
        self.in_flight_messages.append(&mut self.queued_messages);
        Some(prompt)
    }

    pub(super) fn record_denial(&mut self) {
        self.has_denial = true;
    }

    pub(super) fn record_model_call(&mut self) {
        self.in_flight_messages.clear();
        self.has_denial = false;
        for is_delivered in self.instructed_directories.values_mut() {
            *is_delivered = true;
        }
    }

    /// Empties the queue at the end of a turn. An interrupted turn discards the in-flight content,
    /// which must therefore be resent.
    pub(super) fn take_undelivered_messages(&mut self, was_interrupted: bool) -> Vec<String> {
        let mut messages = mem::take(&mut self.in_flight_messages);
        let has_denial = mem::take(&mut self.has_denial);
        if was_interrupted {
            self.instructed_directories.retain(|_, is_delivered| *is_delivered);
        } else if has_denial && !messages.is_empty() {
            messages = vec!["Heed the message that came with your last tool calls.".into()];
        }
        messages.append(&mut self.queued_messages);
        messages
    }

    /// Returns false if `conversation_id` has already received the instruction files of `directory`.
    pub(super) fn mark_directory_instructed(&mut self, conversation_id: &str, directory: &Path) -> bool {
        // The agent's commands can reach the socket, and can send unboundedly many conversation IDs.
        if self.instructed_directories.len() >= MAX_INSTRUCTED_DIRECTORY_COUNT {
            self.instructed_directories.clear();
        }
        let key = (text::take_prefix(conversation_id, limits::MAX_TITLE_BYTES).into(), directory.into());
        let is_new = !self.instructed_directories.contains_key(&key);
        self.instructed_directories.entry(key).or_insert(false);
        is_new
    }

    /// A compaction drops directory instructions from the context, so the next access sends them again.
    pub(super) fn record_compaction(&mut self) {
        self.instructed_directories.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_queue_with_in_flight_message() -> SteeringQueue {
        let mut queue = SteeringQueue::default();
        queue.push_message("first".into());
        assert!(queue.deliver_messages().unwrap().contains("first"));
        queue.push_message("second".into());
        queue
    }

    #[test]
    fn in_flight_message_is_delivered_only_after_a_model_call() {
        let mut queue = build_queue_with_in_flight_message();
        assert_eq!(queue.take_undelivered_messages(false), ["first", "second"]);

        let mut queue = build_queue_with_in_flight_message();
        queue.record_model_call();
        assert_eq!(queue.take_undelivered_messages(false), ["second"]);
    }

    #[test]
    fn directory_instructions_are_resent_after_an_interrupted_turn() {
        let mut queue = SteeringQueue::default();
        assert!(queue.mark_directory_instructed("main", Path::new("delivered")));
        queue.record_model_call();
        assert!(queue.mark_directory_instructed("main", Path::new("in-flight")));
        queue.take_undelivered_messages(true);
        assert!(!queue.mark_directory_instructed("main", Path::new("delivered")));
        assert!(queue.mark_directory_instructed("main", Path::new("in-flight")));
    }
}
