//! The questions that an agent asks through the `ask` tool or through ACP's elicitation.

use std::fmt;

use serde_json::Value;

use crate::api::{QuestionId, QuestionView, limits};
use crate::text;

type AnswerValidator = Box<dyn Fn(&str) -> Result<(), String> + Send>;

/// Receives the answer to one question. Dropping the callback delivers `None` (unanswered).
pub(crate) struct AnswerCallback {
    callback: Option<Box<dyn FnOnce(Option<String>) + Send>>,
    /// `None` if any text is a valid answer.
    validator: Option<AnswerValidator>,
}

impl AnswerCallback {
    pub(in crate::agent) fn new(callback: impl FnOnce(Option<String>) + Send + 'static) -> Self {
        Self { callback: Some(Box::new(callback)), validator: None }
    }

    pub(super) fn with_validator(
        mut self,
        validator: impl Fn(&str) -> Result<(), String> + Send + 'static,
    ) -> Self {
        self.validator = Some(Box::new(validator));
        self
    }

    /// Returns the reason if `answer` is not valid for the question.
    pub(crate) fn validate_answer(&self, answer: &str) -> Result<(), String> {
        self.validator.as_ref().map_or(Ok(()), |validator| validator(answer))
    }

    pub(crate) fn deliver_answer(mut self, answer: Option<String>) {
        if let Some(callback) = self.callback.take() {
            callback(answer);
        }
    }
}

impl Drop for AnswerCallback {
    fn drop(&mut self) {
        if let Some(callback) = self.callback.take() {
            callback(None);
        }
    }
}

impl fmt::Debug for AnswerCallback {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("AnswerCallback")
    }
}

/// Returns `None` if `question_text` is blank, or if the question exceeds `limits::MAX_QUESTION_BYTES`.
pub(in crate::agent) fn build_question(question_text: &str, choices: Vec<String>) -> Option<QuestionView> {
    let question = QuestionView {
        id: QuestionId::random(),
        from: None,
        text: question_text.trim().into(),
        choices,
        expires_in: None,
    };
    // The bounded serialization comes first, so that an oversized question is not serialized completely.
    let is_valid = !question.text.is_empty()
        && text::format_bounded_json(&question, limits::MAX_QUESTION_BYTES).is_ok()
        && text::format_json(&question).len() <= limits::MAX_QUESTION_BYTES;
    is_valid.then_some(question)
}

/// Formats a string without quotes, and any other value as JSON.
pub(in crate::agent) fn format_choice(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
