//! The keys of a plan file. One table validates a file, describes the format to a model, and generates
//! the JSON Schema.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::PlanDiagnostics;
use super::yaml::{YamlNode, YamlValue};
use crate::text;

pub(super) struct PlanKey {
    name: &'static str,
    value_type: ValueType,
    description: &'static str,
}

#[derive(Clone, Copy)]
enum ValueType {
    Text,
    /// A string, or a list of its lines.
    Lines,
    /// A list of strings, or a single string.
    List,
    Count,
    Choice(&'static [&'static str]),
    Phases,
}

impl PlanKey {
    const fn new(name: &'static str, value_type: ValueType, description: &'static str) -> Self {
        Self { name, value_type, description }
    }
}

pub(super) const PLAN_KEYS: &[PlanKey] = &[
    PlanKey::new("version", ValueType::Choice(&["1", "1.0"]), "The format's version."),
    PlanKey::new("spec", ValueType::Text, "A file whose text goes into every prompt."),
    PlanKey::new("phases", ValueType::Phases, "Each starts as soon as its own dependencies have ended."),
];

pub(super) const PHASE_KEYS: &[PlanKey] = &[
    PlanKey::new("id", ValueType::Text, "The phase's name. Required."),
    PlanKey::new("description", ValueType::Lines, "Its whole task. Required."),
    PlanKey::new("dependsOn", ValueType::List, "Ids of phases whose answers and changes it needs."),
    PlanKey::new("agentType", ValueType::Text, "The role that its agent takes; analyst by default."),
    PlanKey::new(
        "access",
        ValueType::Choice(&["staged", "write", "read", "none"]),
        "staged by default: it works in a private copy.",
    ),
    PlanKey::new("acceptanceCriteria", ValueType::Lines, "What a reviewer checks the result against."),
    PlanKey::new("verify", ValueType::Text, "A command that must exit with 0 in the phase's workspace."),
    PlanKey::new(
        "maxAcceptanceRetries",
        ValueType::Count,
        "Further attempts after a failed check; 2 by default.",
    ),
    PlanKey::new(
        "retriggerPhaseOnFailure",
        ValueType::Text,
        "An earlier phase to run again when the attempts are used up.",
    ),
    PlanKey::new("maxRetriggerCycles", ValueType::Count, "How often that may happen; 1 by default."),
    PlanKey::new(
        "output",
        ValueType::Text,
        "Its answer's file, in the plan's directory; phase-ID.md by default.",
    ),
    PlanKey::new("agent", ValueType::Text, "The ACP agent that runs it."),
    PlanKey::new("model", ValueType::Text, "A model's id, or a tier: fast, standard or frontier."),
    PlanKey::new("timeoutMs", ValueType::Count, "Working time of each of its jobs."),
    PlanKey::new("type", ValueType::Text, "swarm for several agents; anything else is one."),
    PlanKey::new(
        "topology",
        ValueType::Choice(&["hierarchical", "sequential", "mesh"]),
        "Of a swarm; hierarchical by default.",
    ),
    PlanKey::new(
        "agents",
        ValueType::List,
        "A swarm's agent types; researcher, coder and reviewer by default.",
    ),
    PlanKey::new("subTasks", ValueType::List, "One task for each of a swarm's agents."),
    PlanKey::new("agentName", ValueType::Text, "A custom agent, whose prompt replaces that of the type."),
    PlanKey::new("agentDirectories", ValueType::List, "Agent directories, besides .github/agents."),
    PlanKey::new("skillDirectories", ValueType::List, "Directories of SKILL.md files for the prompt."),
    PlanKey::new("contextTags", ValueType::List, "Only memories with one of these tags go into the prompt."),
];

/// A YAML mapping whose values have been validated against the types of their keys.
pub(super) struct PlanFields {
    pub line_number: u64,
    values: HashMap<&'static str, FieldValue>,
    pub phases: Vec<YamlNode>,
}

struct FieldValue {
    line_number: u64,
    items: Vec<String>,
}

impl PlanFields {
    pub(super) fn from_node(node: YamlNode, keys: &[PlanKey], diagnostics: &mut PlanDiagnostics) -> Self {
        let mut fields = Self { line_number: node.line_number, values: HashMap::new(), phases: Vec::new() };
        let YamlValue::Map(entries) = node.value else { return fields };
        for (name, YamlNode { line_number, value }) in entries {
            let Some(key) = keys.iter().find(|key| key.name == name) else {
                let hint = text::format_suggestion(&name, keys.iter().map(|key| key.name));
                diagnostics
                    .add_warning(line_number, format!("the key `{name}` is unknown, and is ignored. {hint}"));
                continue;
            };
            match (key.value_type, value) {
                (_, YamlValue::Empty) => {}
                (ValueType::Phases, YamlValue::List(phases)) => fields.phases = phases,
                (value_type, value) => {
                    if let Some(items) = value_type.parse_value(value) {
                        fields.values.insert(key.name, FieldValue { line_number, items });
                    } else {
                        let expected = value_type.describe_expected_value();
                        diagnostics.add_error(line_number, format!("`{name}` must be {expected}."));
                    }
                }
            }
        }
        fields
    }

    pub(super) fn get_line_numbers(&self) -> HashMap<&'static str, u64> {
        self.values.iter().map(|(name, value)| (*name, value.line_number)).collect()
    }

    pub(super) fn take_list(&mut self, name: &str) -> Vec<String> {
        self.values.remove(name).map_or_default(|value| value.items)
    }

    /// Returns `None` if the value is absent or blank.
    pub(super) fn take_text(&mut self, name: &str) -> Option<String> {
        let text = self.take_list(name).join("\n").trim().to_owned();
        if text.is_empty() { None } else { Some(text) }
    }

    pub(super) fn take_count(&mut self, name: &str) -> Option<u32> {
        self.take_text(name)?.parse().ok()
    }

    pub(super) fn take_choice<T: serde::de::DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        serde_json::from_value(self.take_text(name)?.into()).ok()
    }
}

impl ValueType {
    /// Returns the normalized items of `value`, or `None` if `value` does not have this type.
    fn parse_value(self, value: YamlValue) -> Option<Vec<String>> {
        match (self, value) {
            (Self::Text | Self::Lines | Self::List, YamlValue::Text(text)) => Some(vec![text]),
            (Self::Count, YamlValue::Text(text)) => {
                let count: u32 = text.trim().replace('_', "").parse().ok()?;
                Some(vec![count.to_string()])
            }
            (Self::Choice(choices), YamlValue::Text(text)) => {
                let choice = text.trim().to_lowercase();
                if choices.contains(&choice.as_str()) { Some(vec![choice]) } else { None }
            }
            (Self::Lines | Self::List, YamlValue::List(items)) => items
                .into_iter()
                .map(
                    |item| {
                        if let YamlValue::Text(text) = item.value { Some(text.trim().into()) } else { None }
                    },
                )
                .collect(),
            _ => None,
        }
    }

    fn describe_expected_value(self) -> String {
        match self {
            Self::Text | Self::Lines => {
                "a string. Quote a value that contains a colon or starts with a bracket".into()
            }
            Self::List => "a list of strings, as in [a, b]".into(),
            Self::Count => "a non-negative integer".into(),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
            Self::Phases => "a list, with `- ` before each phase".into(),
        }
    }

    fn build_schema(self) -> Value {
        let scalar = json!({"type": ["string", "number"]});
        match self {
            Self::Text => scalar,
            Self::Lines | Self::List => json!({"anyOf": [scalar, {"type": "array", "items": scalar}]}),
            Self::Count => json!({"type": "integer", "minimum": 0}),
            Self::Choice(choices) => {
                let numbers = choices.iter().filter_map(|choice| choice.parse::<u32>().ok()).map(Value::from);
                json!({"enum": choices.iter().copied().map(Value::from).chain(numbers).collect::<Vec<_>>()})
            }
            Self::Phases => {
                json!({"type": "array", "minItems": 1, "items": build_object_schema(PHASE_KEYS, &["id", "description"])})
            }
        }
    }
}

fn build_object_schema(keys: &[PlanKey], required_keys: &[&str]) -> Value {
    let mut properties = serde_json::Map::new();
    for key in keys {
        let mut schema = key.value_type.build_schema();
        schema["description"] = key.description.into();
        properties.insert(key.name.into(), schema);
    }
    json!({"type": "object", "required": required_keys, "properties": properties})
}

pub(crate) fn build_plan_schema() -> Value {
    let mut schema = build_object_schema(PLAN_KEYS, &["phases"]);
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "A copilot-supervisor plan".into();
    schema
}

/// Lists the keys of a phase with their descriptions, one per line.
pub(crate) fn describe_phase_keys() -> String {
    PHASE_KEYS.iter().map(|key| format!("- {}: {}\n", key.name, key.description)).collect()
}
