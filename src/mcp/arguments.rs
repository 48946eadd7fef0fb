//! Declares and validates tool arguments. Hosts skip validation, and may send any type as a string.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::api::{
    Access, ApprovalId, Code, Credits, Decision, Family, Files, JobId, MemoryKind, QuestionId, Rating,
    Result, Role, SessionId,
};
use crate::routing::Complexity;
use crate::text;

/// Maximum size of a string that is parsed as JSON. Every valid list or object is smaller.
const MAX_ENCODED_BYTES: usize = 256 << 10;

const FILES_MEMBERS: &[ArgumentSpec] = &[
    ArgumentSpec::new::<Option<Vec<String>>>("read", ""),
    ArgumentSpec::new::<Option<Vec<String>>>("write", ""),
    ArgumentSpec::new::<Option<String>>("root", ""),
];

/// Defines a tool's argument struct and its [`ToolArguments::SPECS`] from one list, to keep both consistent.
/// Each field has `#[argument(NAME)]` or `#[argument(NAME, DESCRIPTION)]`, and its type determines its schema.
macro_rules! define_arguments {
    (struct $name:ident {
        $(#[argument($key:literal $(, $description:expr)?)] $field:ident: $field_type:ty,)*
    }) => {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name {
            $(#[serde(rename = $key)] $field: $field_type,)*
        }

        impl $crate::mcp::arguments::ToolArguments for $name {
            const SPECS: &[$crate::mcp::arguments::ArgumentSpec] = &[
                $($crate::mcp::arguments::ArgumentSpec::new::<$field_type>($key, [$($description,)? ""][0]),)*
            ];
        }
    };
}
pub(super) use define_arguments;

/// The arguments of one tool. [`define_arguments`] implements this trait.
pub(super) trait ToolArguments: DeserializeOwned {
    const SPECS: &[ArgumentSpec];
}

/// A Rust type that a tool argument can have.
pub(super) trait ArgumentValue {
    const TYPE: ArgumentType;
    const IS_REQUIRED: bool = true;
}

pub(super) struct ArgumentSpec {
    pub name: &'static str,
    pub value_type: ArgumentType,
    is_required: bool,
    description: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ArgumentType {
    Text,
    /// A string, or an array of its lines.
    Lines,
    /// A non-negative integer. A value above `max` is clamped, so that it fits the field's type.
    Integer {
        max: u64,
    },
    Boolean,
    List,
    /// A list that selects all items if omitted. An empty list must therefore not be treated as omitted.
    Selection,
    /// The object that restricts a session's files.
    Files,
    Choice(&'static [&'static str]),
}

/// An argument of type [`ArgumentType::Lines`].
#[derive(Deserialize)]
pub(super) struct MultilineText(pub String);

/// An argument of type [`ArgumentType::Selection`].
#[derive(Deserialize)]
pub(super) struct PathSelection(pub Vec<String>);

macro_rules! impl_argument_value {
    ($($($rust_type:ty),+ => $argument_type:expr;)*) => {
        $($(impl ArgumentValue for $rust_type {
            const TYPE: ArgumentType = $argument_type;
        })+)*
    };
}

impl_argument_value! {
    String, ApprovalId, JobId, QuestionId, SessionId => ArgumentType::Text;
    MultilineText => ArgumentType::Lines;
    u8 => ArgumentType::Integer { max: u8::MAX as u64 };
    u32 => ArgumentType::Integer { max: u32::MAX as u64 };
    usize => ArgumentType::Integer { max: usize::MAX as u64 };
    u64, Credits => ArgumentType::Integer { max: u64::MAX };
    bool => ArgumentType::Boolean;
    Vec<String>, Vec<ApprovalId> => ArgumentType::List;
    PathSelection => ArgumentType::Selection;
    Files => ArgumentType::Files;
    Access => ArgumentType::Choice(Access::NAMES);
    Complexity => ArgumentType::Choice(&["small", "normal", "complex"]);
    Decision => ArgumentType::Choice(&["approve", "deny"]);
    Family => ArgumentType::Choice(&["anthropic", "openai"]);
    MemoryKind => ArgumentType::Choice(MemoryKind::NAMES);
    Rating => ArgumentType::Choice(&["useful", "unhelpful", "inconclusive"]);
    Role => ArgumentType::Choice(Role::NAMES);
}

impl<T: ArgumentValue> ArgumentValue for Option<T> {
    const TYPE: ArgumentType = T::TYPE;
    const IS_REQUIRED: bool = false;
}

/// Coerces each argument to its declared type, and removes null and empty arguments.
/// `owner_name` is the tool or object that error messages name.
pub(super) fn validate_arguments(
    specs: &[ArgumentSpec],
    owner_name: &str,
    arguments: Map<String, Value>,
) -> Result<Value> {
    let mut validated = Map::new();
    for (name, value) in arguments {
        let Some(spec) = specs.iter().find(|spec| spec.name == name) else {
            let hint = text::format_suggestion(&name, specs.iter().map(|spec| spec.name));
            return Err(Code::InvalidArgument.error(format!("{owner_name} has no argument `{name}`. {hint}")));
        };
        let is_empty = value == "" || value == json!([]);
        if value.is_null() || (is_empty && spec.value_type != ArgumentType::Selection) {
            continue;
        }
        validated.insert(name, spec.coerce_value(value)?);
    }
    if let Some(spec) = specs.iter().find(|spec| spec.is_required && !validated.contains_key(spec.name)) {
        let expected = spec.value_type.describe_type();
        return Err(
            Code::InvalidArgument.error(format!("{owner_name} requires `{}`: {expected}.", spec.name))
        );
    }
    Ok(validated.into())
}

/// Deserializes the result of [`validate_arguments`].
pub(super) fn parse_arguments<T: ToolArguments>(validated: Value) -> Result<T> {
    serde_json::from_value(validated)
        .map_err(|error| Code::InvalidArgument.error(format!("Invalid arguments: {error}.")))
}

/// Unwraps an argument that only some of a tool's actions require.
pub(super) fn require_argument<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Code::InvalidArgument.error(format!("This call requires `{name}`.")))
}

pub(super) fn build_input_schema(specs: &[ArgumentSpec]) -> Map<String, Value> {
    let properties: Map<_, _> = specs.iter().map(|spec| (spec.name.into(), spec.build_schema())).collect();
    let required: Vec<_> = specs.iter().filter(|spec| spec.is_required).map(|spec| spec.name).collect();
    Map::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
        ("required".into(), required.into()),
        ("additionalProperties".into(), false.into()),
    ])
}

impl ArgumentSpec {
    pub(super) const fn new<T: ArgumentValue>(name: &'static str, description: &'static str) -> Self {
        Self { name, value_type: T::TYPE, is_required: T::IS_REQUIRED, description }
    }

    fn build_schema(&self) -> Value {
        let mut schema = match self.value_type {
            ArgumentType::Text | ArgumentType::Lines => json!({"type": "string"}),
            ArgumentType::Integer { .. } => json!({"type": "integer"}),
            ArgumentType::Boolean => json!({"type": "boolean"}),
            ArgumentType::List | ArgumentType::Selection => {
                json!({"type": "array", "items": {"type": "string"}})
            }
            ArgumentType::Files => {
                let mut schema = build_input_schema(FILES_MEMBERS);
                schema.shift_remove("required");
                schema.into()
            }
            ArgumentType::Choice(choices) => json!({"type": "string", "enum": choices}),
        };
        if !self.description.is_empty() {
            schema["description"] = self.description.into();
        }
        schema
    }

    fn coerce_value(&self, value: Value) -> Result<Value> {
        let decoded = match (self.value_type, value) {
            (ArgumentType::Lines, Value::Array(lines)) if lines.iter().all(Value::is_string) => {
                lines.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n").into()
            }
            (ArgumentType::Text | ArgumentType::Lines | ArgumentType::Choice(_), value) => value,
            (_, Value::String(text)) if text.len() <= MAX_ENCODED_BYTES => {
                serde_json::from_str(&text).unwrap_or(text.into())
            }
            (_, value) => value,
        };
        match (self.value_type, decoded) {
            (ArgumentType::Text | ArgumentType::Lines, value @ Value::String(_))
            | (ArgumentType::Boolean, value @ Value::Bool(_)) => Ok(value),
            (ArgumentType::Integer { max }, Value::Number(number))
                if let Some(number) = number.as_f64()
                    && number >= 0.0
                    && number.fract() == 0.0 =>
            {
                Ok((number as u64).min(max).into())
            }
            (ArgumentType::List | ArgumentType::Selection, Value::Array(items))
                if items.iter().all(Value::is_string) =>
            {
                Ok(items.into())
            }
            (ArgumentType::Files, Value::Object(members)) => {
                validate_arguments(FILES_MEMBERS, "`files`", members)
            }
            (ArgumentType::Choice(choices), Value::String(text))
                if let Some(choice) = choices.iter().find(|choice| choice.eq_ignore_ascii_case(&text)) =>
            {
                Ok(json!(choice))
            }
            _ => {
                let expected = self.value_type.describe_type();
                Err(Code::InvalidArgument.error(format!("`{}` must be {expected}.", self.name)))
            }
        }
    }
}

impl ArgumentType {
    fn describe_type(self) -> String {
        match self {
            Self::Text | Self::Lines => "a non-empty string".into(),
            Self::Integer { .. } => "a non-negative integer".into(),
            Self::Boolean => "true or false".into(),
            Self::List | Self::Selection => "an array of strings".into(),
            Self::Files => "an object with `read`, `write` or `root`".into(),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
        }
    }
}
