//! Converts an ACP `elicitation/create` request to a question, and tracks it until it is answered.

mod field;
mod form;

use form::ElicitationForm;
use serde_json::Value;

use super::questions;
use crate::api::{QuestionId, QuestionView, limits};
use crate::text;

/// The pending elicitations. An entry is removed when taken, so it receives exactly one response.
#[derive(Default)]
pub(super) struct OpenElicitations {
    elicitations: Vec<OpenElicitation>,
}

struct OpenElicitation {
    question_id: QuestionId,
    message_id: Value,
}

impl OpenElicitations {
    pub(super) fn add_elicitation(&mut self, question_id: QuestionId, message_id: Value) {
        self.elicitations.push(OpenElicitation { question_id, message_id });
    }

    pub(super) fn take_message_id(&mut self, question_id: &QuestionId) -> Option<Value> {
        let index = self.elicitations.iter().position(|open| open.question_id == *question_id)?;
        Some(self.elicitations.swap_remove(index).message_id)
    }

    pub(super) fn take_question_id(&mut self, message_id: &Value) -> Option<QuestionId> {
        let index = self.elicitations.iter().position(|open| open.message_id == *message_id)?;
        Some(self.elicitations.swap_remove(index).question_id)
    }
}

/// Returns `None` unless `params` describe a form that can be displayed as a question.
pub(super) fn parse_request(params: &Value) -> Option<(QuestionView, ElicitationForm)> {
    if !params["mode"].is_null() && params["mode"] != "form" {
        return None;
    }
    let form = ElicitationForm::from_schema(&params["requestedSchema"])?;
    let message = params["message"].as_str().unwrap_or_default();
    let description = form.format_description(message);
    // A form with long descriptions is truncated rather than declined.
    let question = [description.len(), limits::MAX_QUESTION_BYTES / 2].into_iter().find_map(|max_bytes| {
        let question_text = format!("{message}\n{}", text::truncate_middle(&description, max_bytes));
        questions::build_question(&question_text, form.list_choices())
    })?;
    Some((question, form))
}
