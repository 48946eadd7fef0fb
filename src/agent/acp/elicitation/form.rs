//! Formats an elicitation form, and assigns an answer to its fields.

use serde_json::{Map, Value, json};

use super::field::{self, FormField};
use crate::api::QuestionView;

/// The answer that declines a form, unless it is a valid value of one of the form's fields.
const DECLINE_ANSWER: &str = "decline";
/// Maximum number of form fields. A larger form would exceed `limits::MAX_QUESTION_BYTES`.
const MAX_FIELD_COUNT: usize = 128;

pub(in crate::agent::acp) struct ElicitationForm {
    labels: Vec<String>,
    /// If there are no fields, the form asks for a confirmation.
    fields: Vec<FormField>,
}

impl ElicitationForm {
    /// Returns `None` if there are too many fields, or if a required field has an unknown type.
    pub(super) fn from_schema(schema: &Value) -> Option<Self> {
        let mut fields = Vec::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let is_required =
                schema["required"].as_array().is_some_and(|names| names.iter().any(|other| other == name));
            match FormField::from_schema(name, property, is_required) {
                Some(_) if fields.len() == MAX_FIELD_COUNT => return None,
                Some(field) => fields.push(field),
                None if is_required => return None,
                None => {}
            }
        }
        Some(Self { labels: field::list_labels(schema), fields })
    }

    /// Returns the choices of the only field that has choices, or `BOOLEAN_CHOICES` if there are no fields.
    pub(super) fn list_choices(&self) -> Vec<String> {
        if self.fields.is_empty() {
            return field::BOOLEAN_CHOICES.map(String::from).into();
        }
        let mut lists = self.fields.iter().map(FormField::list_choices).filter(|choices| !choices.is_empty());
        match (lists.next(), lists.next()) {
            (Some(choices), None) => choices,
            _ => Vec::new(),
        }
    }

    /// Formats the lines that follow `message`: titles, descriptions, types and constraints.
    pub(super) fn format_description(&self, message: &str) -> String {
        let mut lines: Vec<_> = self.labels.iter().filter(|label| *label != message).cloned().collect();
        if self.fields.len() > 1 {
            lines.push("To fill several fields, answer with a JSON object of them:".into());
        }
        lines.extend(self.fields.iter().map(FormField::format_description));
        lines.join("\n")
    }

    /// Returns the `result` of the response, or the reason why `answer` is invalid.
    pub(crate) fn build_result(&self, answer: &str) -> Result<Value, String> {
        let build_decline_result = || Ok(json!({"action": "decline"}));
        if answer == QuestionView::UNANSWERED {
            return build_decline_result();
        }
        let content = if self.fields.is_empty() {
            match field::parse_boolean(answer) {
                Some(true) => Ok(Map::new()),
                Some(false) => return build_decline_result(),
                None => Err("expected one of: yes, no".into()),
            }
        } else {
            self.build_content(answer)
        };
        match content {
            Ok(content) => Ok(json!({"action": "accept", "content": content})),
            Err(_) if answer.trim().eq_ignore_ascii_case(DECLINE_ANSWER) => build_decline_result(),
            Err(reason) => Err(format!("{reason}. To decline the form, answer `{DECLINE_ANSWER}`")),
        }
    }

    fn build_content(&self, answer: &str) -> Result<Map<String, Value>, String> {
        let content = match serde_json::from_str(answer) {
            // In a single-field form, a JSON object can also be the field's literal text value.
            Ok(Value::Object(values))
                if self.fields.len() > 1 || values.keys().all(|name| self.fields[0].name == *name) =>
            {
                self.convert_object(values)?
            }
            _ => self.convert_text(answer)?,
        };
        let is_missing = |field: &&FormField| field.is_required && !content.contains_key(&field.name);
        let missing_fields: Vec<_> = self.fields.iter().filter(is_missing).collect();
        if missing_fields.is_empty() {
            return Ok(content);
        }
        Err(format!(
            "expected a JSON object with all required fields; missing {}",
            format_expectations(missing_fields)
        ))
    }

    fn convert_object(&self, mut values: Map<String, Value>) -> Result<Map<String, Value>, String> {
        let mut content = Map::new();
        for field in &self.fields {
            match values.remove(&field.name) {
                Some(Value::Null) | None => {
                    if field.is_required
                        && let Some(default) = &field.default
                    {
                        content.insert(field.name.clone(), default.clone());
                    }
                }
                Some(value) => {
                    let format_error = || format!("received {value} for {}", format_expectations([field]));
                    content.insert(field.name.clone(), field.convert_value(&value).ok_or_else(format_error)?);
                }
            }
        }
        match values.keys().next() {
            Some(name) => {
                Err(format!("unknown field `{name}`; expected {}", format_expectations(&self.fields)))
            }
            None => Ok(content),
        }
    }

    /// Fills one field. A field that offers `answer` as a choice has priority, then a required field.
    fn convert_text(&self, answer: &str) -> Result<Map<String, Value>, String> {
        let mut candidates: Vec<_> =
            self.fields.iter().filter_map(|field| Some((field, field.convert_text(answer)?))).collect();
        let get_priority = |field: &FormField| (field.has_choices(), field.is_required);
        let max_priority = candidates.iter().map(|(field, _)| get_priority(field)).max();
        candidates.retain(|(field, _)| Some(get_priority(field)) == max_priority);
        match &candidates[..] {
            [(field, value)] => Ok(Map::from_iter([(field.name.clone(), value.clone())])),
            [] => Err(format!("expected {}", format_expectations(&self.fields))),
            _ => Err(format!(
                "the answer matches several fields; expected a JSON object keyed by field name: {}",
                format_expectations(candidates.iter().map(|(field, _)| *field))
            )),
        }
    }
}

fn format_expectations<'a>(fields: impl IntoIterator<Item = &'a FormField>) -> String {
    let format_field = |field: &FormField| format!("`{}` ({})", field.name, field.format_type());
    fields.into_iter().map(format_field).collect::<Vec<_>>().join(", ")
}
