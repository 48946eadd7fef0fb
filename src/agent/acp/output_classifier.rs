//! Separates a turn's answer from the notices and errors that an agent also sends as message text.

use std::collections::VecDeque;

use super::provider_errors;
use crate::agent::profile::Profile;
use crate::api::{Error, limits};
use crate::text;

const MAX_ANNOUNCED_NOTICE_COUNT: usize = 16;

#[derive(Default)]
pub(super) struct OutputClassifier {
    /// The notices that the agent has announced but not yet sent as text, newest first.
    announced_notices: VecDeque<String>,
    /// Whether the agent announces its notices. If so, text that only resembles a notice is from the model.
    has_announced_notices: bool,
    /// The latest text, if it may be the error on which the turn ends.
    error_candidate: Option<String>,
    /// Whether `error_candidate` begins a sentence. Otherwise, later chunks continue an answer.
    candidate_starts_sentence: bool,
    is_in_sentence: bool,
    failure: Option<Error>,
}

impl OutputClassifier {
    pub(super) fn record_announcement(&mut self, notice: String) {
        self.has_announced_notices = true;
        self.announced_notices.truncate(MAX_ANNOUNCED_NOTICE_COUNT);
        if notice.len() <= limits::BLOCK_BYTES {
            self.announced_notices.push_front(notice);
        }
    }

    pub(super) fn record_failure(&mut self, failure: Error) {
        self.failure = Some(failure);
    }

    /// Returns whether `chunk` is a notice from the agent's program, and consumes its queued entry.
    pub(super) fn try_consume_notice(&mut self, chunk: &str, profile: &dyn Profile) -> bool {
        if let Some(index) = self.announced_notices.iter().position(|notice| notice == chunk) {
            self.announced_notices.remove(index);
            return true;
        }
        !self.has_announced_notices && profile.has_notice_format(chunk)
    }

    /// Updates the error candidate with a chunk that is not a notice.
    pub(super) fn record_text(&mut self, chunk: &str) {
        let trimmed_chunk = chunk.trim_start();
        if provider_errors::has_error_prefix(trimmed_chunk) {
            self.candidate_starts_sentence = !self.is_in_sentence || chunk.starts_with('\n');
            self.error_candidate =
                Some(text::take_prefix(trimmed_chunk, limits::MAX_ERROR_MESSAGE_BYTES).into());
        } else if !self.candidate_starts_sentence {
            self.error_candidate = None;
        } else if let Some(candidate) = &mut self.error_candidate {
            *candidate += text::take_prefix(chunk, limits::MAX_ERROR_MESSAGE_BYTES - candidate.len());
        }
        if let Some(last_character) = chunk.trim_end_matches(' ').chars().next_back() {
            self.is_in_sentence = !matches!(last_character, '.' | '!' | '?' | '\n');
        }
    }

    /// Discards the recorded errors. The model responded after them, so the errors were not terminal.
    pub(super) fn record_model_activity(&mut self) {
        self.error_candidate = None;
        self.failure = None;
        self.is_in_sentence = false;
    }

    /// Returns the provider error on which the turn ended, if any.
    pub(super) fn end_turn(&mut self) -> Option<Error> {
        let failure = self
            .failure
            .take()
            .or_else(|| provider_errors::parse_error_text(self.error_candidate.as_deref()?));
        self.record_model_activity();
        failure
    }
}
