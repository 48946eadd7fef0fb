//! Parses one field of an elicitation form, and converts an answer to a value of that field.

use regex_lite::{Regex, RegexBuilder};
use serde_json::{Number, Value};

use crate::agent::acp::questions::format_choice;
use crate::api::limits;

pub(super) const BOOLEAN_CHOICES: [&str; 2] = ["yes", "no"];
/// Maximum compiled size of a `pattern`. Bounds the matching time on the event loop.
const MAX_PATTERN_BYTES: usize = 64 * limits::KIB;

pub(super) struct FormField {
    pub name: String,
    pub is_required: bool,
    pub default: Option<Value>,
    labels: Vec<String>,
    kind: FieldKind,
}

enum FieldKind {
    Boolean,
    Integer(InclusiveBounds),
    Number(InclusiveBounds),
    Text { length: InclusiveBounds, format: Option<String>, pattern: Option<Regex> },
    SingleSelect(Vec<FieldChoice>),
    MultiSelect { choices: Vec<FieldChoice>, count: InclusiveBounds },
}

struct FieldChoice {
    value: Value,
    title: Option<String>,
    description: Option<String>,
}

/// The inclusive minimum and maximum of a numeric value, a string length or an item count.
struct InclusiveBounds {
    min: Option<f64>,
    max: Option<f64>,
}

impl FormField {
    /// Returns `None` for a type that ACP v1 does not define.
    pub(super) fn from_schema(name: &str, schema: &Value, is_required: bool) -> Option<Self> {
        let choices = parse_choices(schema);
        let kind = match parse_type_name(schema)? {
            "boolean" => FieldKind::Boolean,
            "string" | "integer" | "number" if !choices.is_empty() => FieldKind::SingleSelect(choices),
            "integer" => FieldKind::Integer(InclusiveBounds::from_schema(schema, "minimum", "maximum")),
            "number" => FieldKind::Number(InclusiveBounds::from_schema(schema, "minimum", "maximum")),
            "string" => FieldKind::Text {
                length: InclusiveBounds::from_schema(schema, "minLength", "maxLength"),
                format: schema["format"].as_str().map(String::from),
                // A pattern with unsupported syntax, such as a lookahead, is validated only by the agent.
                pattern: schema["pattern"].as_str().and_then(|pattern| {
                    RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build().ok()
                }),
            },
            "array" if schema["items"]["type"].as_str().is_none_or(|kind| kind == "string") => {
                FieldKind::MultiSelect {
                    choices: parse_choices(&schema["items"]),
                    count: InclusiveBounds::from_schema(schema, "minItems", "maxItems"),
                }
            }
            _ => return None,
        };
        let default = schema.get("default").filter(|default| !default.is_null()).cloned();
        Some(Self { name: name.into(), is_required, default, labels: list_labels(schema), kind })
    }

    pub(super) fn has_choices(&self) -> bool {
        matches!(self.kind, FieldKind::Boolean) || !self.get_choices().is_empty()
    }

    pub(super) fn list_choices(&self) -> Vec<String> {
        match self.kind {
            FieldKind::Boolean => BOOLEAN_CHOICES.map(String::from).into(),
            _ => self.get_choices().iter().map(|choice| format_choice(&choice.value)).collect(),
        }
    }

    fn get_choices(&self) -> &[FieldChoice] {
        match &self.kind {
            FieldKind::SingleSelect(choices) | FieldKind::MultiSelect { choices, .. } => choices,
            _ => &[],
        }
    }

    /// Formats a list item for the field, with a nested item for each choice that has a title or description.
    pub(super) fn format_description(&self) -> String {
        let mut line = format!("- {} ({}", self.name, self.format_type());
        if self.is_required {
            line += "; required";
        }
        if let Some(default) = &self.default {
            line += &format!("; default {default}");
        }
        line += ")";
        if !self.labels.is_empty() {
            line += &format!(": {}", self.labels.join(" | "));
        }
        for choice in self.get_choices() {
            let value = format_choice(&choice.value);
            let title = choice.title.as_deref().filter(|title| *title != value);
            let labels: Vec<_> = title.into_iter().chain(choice.description.as_deref()).collect();
            if !labels.is_empty() {
                line += &format!("\n  - {value}: {}", labels.join(" | "));
            }
        }
        line
    }

    /// Formats the field's type and constraints.
    pub(super) fn format_type(&self) -> String {
        let choices = self.list_choices().join(", ");
        match &self.kind {
            FieldKind::Boolean | FieldKind::SingleSelect(_) => format!("one of: {choices}"),
            FieldKind::Integer(bounds) => format!("integer{}", bounds.format_suffix("")),
            FieldKind::Number(bounds) => format!("number{}", bounds.format_suffix("")),
            FieldKind::Text { length, format, pattern } => {
                let mut text =
                    format!("{}{}", format.as_deref().unwrap_or("text"), length.format_suffix(" characters"));
                if let Some(pattern) = pattern {
                    text += &format!(", matching {pattern}");
                }
                text
            }
            FieldKind::MultiSelect { count, .. } if choices.is_empty() => {
                format!("JSON array of strings{}", count.format_suffix(" items"))
            }
            FieldKind::MultiSelect { count, .. } => {
                format!("comma-separated list of: {choices}{}", count.format_suffix(" items"))
            }
        }
    }

    /// Converts a member of a JSON answer. Returns `None` if `value` is invalid for this field.
    pub(super) fn convert_value(&self, value: &Value) -> Option<Value> {
        match (&self.kind, value) {
            (_, Value::String(text)) => self.convert_text(text),
            (FieldKind::Text { .. }, _) => None,
            _ => self.convert_text(&value.to_string()),
        }
    }

    /// Converts a plain-text answer. Returns `None` if `text` is invalid for this field.
    pub(super) fn convert_text(&self, text: &str) -> Option<Value> {
        match &self.kind {
            FieldKind::Boolean => parse_boolean(text).map(Value::Bool),
            FieldKind::Integer(bounds) => {
                let integer: i64 = text.trim().parse().ok()?;
                bounds.contains_number(integer as f64).then(|| integer.into())
            }
            FieldKind::Number(bounds) => {
                let number: Number = text.trim().parse().ok()?;
                bounds.contains_number(number.as_f64()?).then(|| number.into())
            }
            FieldKind::Text { length, format, pattern } => {
                let is_valid = length.contains_number(text.chars().count() as f64)
                    && format.as_deref().is_none_or(|format| has_format(text, format))
                    && pattern.as_ref().is_none_or(|pattern| pattern.is_match(text));
                is_valid.then(|| text.into())
            }
            FieldKind::SingleSelect(choices) => find_choice(choices, text),
            FieldKind::MultiSelect { choices, count } => {
                let values = parse_selection(choices, text)?;
                count.contains_number(values.len() as f64).then(|| values.into())
            }
        }
    }
}

impl InclusiveBounds {
    fn from_schema(schema: &Value, min_key: &str, max_key: &str) -> Self {
        Self { min: schema[min_key].as_f64(), max: schema[max_key].as_f64() }
    }

    fn contains_number(&self, number: f64) -> bool {
        self.min.is_none_or(|min| number >= min) && self.max.is_none_or(|max| number <= max)
    }

    fn format_suffix(&self, unit: &str) -> String {
        match (self.min, self.max) {
            (Some(min), Some(max)) => format!("; {min} to {max}{unit}"),
            (Some(min), None) => format!("; at least {min}{unit}"),
            (None, Some(max)) => format!("; at most {max}{unit}"),
            (None, None) => String::new(),
        }
    }
}

/// Returns the field's type, which defaults to `string`. A forwarded schema can also list `null`.
fn parse_type_name(schema: &Value) -> Option<&str> {
    match &schema["type"] {
        Value::Null => Some("string"),
        Value::Array(names) => names.iter().filter_map(Value::as_str).find(|name| *name != "null"),
        name => name.as_str(),
    }
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "yes" | "y" | "true" => Some(true),
        "no" | "n" | "false" => Some(false),
        _ => None,
    }
}

/// Returns the `title` and the `description` of `schema`, where present.
pub(super) fn list_labels(schema: &Value) -> Vec<String> {
    ["title", "description"].iter().filter_map(|key| schema[key].as_str()).map(String::from).collect()
}

fn parse_choices(schema: &Value) -> Vec<FieldChoice> {
    let list_items = |key: &str| schema[key].as_array().into_iter().flatten();
    let get_text = |value: &Value| value.as_str().map(String::from);
    // `enumNames` is MCP's older form of titles, which an agent may forward from a server.
    let untitled = list_items("enum").enumerate().map(|(index, value)| FieldChoice {
        value: value.clone(),
        title: get_text(&schema["enumNames"][index]),
        description: None,
    });
    let titled = list_items("oneOf").chain(list_items("anyOf")).filter_map(|option| {
        Some(FieldChoice {
            value: option.get("const")?.clone(),
            title: get_text(&option["title"]),
            description: get_text(&option["description"]),
        })
    });
    untitled.chain(titled).collect()
}

/// Finds an exact value match, or else a unique case-insensitive match of a value or title.
fn find_choice(choices: &[FieldChoice], text: &str) -> Option<Value> {
    if let Some(choice) =
        choices.iter().find(|choice| [text, text.trim()].contains(&&*format_choice(&choice.value)))
    {
        return Some(choice.value.clone());
    }
    let lowercase_text = text.trim().to_lowercase();
    let mut matches = choices.iter().filter(|choice| {
        format_choice(&choice.value).to_lowercase() == lowercase_text
            || choice.title.as_ref().is_some_and(|title| title.to_lowercase() == lowercase_text)
    });
    match (matches.next(), matches.next()) {
        (Some(choice), None) => Some(choice.value.clone()),
        _ => None,
    }
}

/// Accepts a JSON array, one choice, or a comma-separated list of choices.
fn parse_selection(choices: &[FieldChoice], text: &str) -> Option<Vec<Value>> {
    let items: Vec<String> = match serde_json::from_str(text) {
        Ok(items) => items,
        Err(_) if choices.is_empty() || find_choice(choices, text).is_some() => vec![text.into()],
        Err(_) => text.split(',').map(String::from).collect(),
    };
    if choices.is_empty() {
        return Some(items.into_iter().map(Value::String).collect());
    }
    let mut values = Vec::new();
    for item in &items {
        let value = find_choice(choices, item)?;
        if !values.contains(&value) {
            values.push(value);
        }
    }
    Some(values)
}

/// An unknown `format` is only an annotation, as in JSON Schema.
fn has_format(text: &str, format: &str) -> bool {
    let has_whitespace = text.contains(char::is_whitespace);
    match format {
        "email" => {
            !has_whitespace
                && text
                    .rsplit_once('@')
                    .is_some_and(|(local, domain)| !local.is_empty() && !domain.is_empty())
        }
        "uri" => !has_whitespace && url::Url::parse(text).is_ok(),
        "date" => text.parse::<jiff::civil::Date>().is_ok_and(|date| date.to_string() == text),
        "date-time" => !has_whitespace && text.parse::<jiff::Timestamp>().is_ok(),
        _ => true,
    }
}
