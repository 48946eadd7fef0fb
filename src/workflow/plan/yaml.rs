//! Parses YAML into a tree that keeps line numbers and the source text of each scalar.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::diagnostics::LineDiagnostic;
use crate::api::limits;
use crate::text::describe_hidden_space;

/// Maximum number of YAML nodes. Allows the maximum number of phases, each with 100 dependencies.
const MAX_NODE_COUNT: usize = 200_000;

pub(super) struct YamlNode {
    pub line_number: u64,
    pub value: YamlValue,
}

pub(super) enum YamlValue {
    Empty,
    Text(String),
    List(Vec<YamlNode>),
    Map(Vec<(String, YamlNode)>),
}

/// A value as `serde_saphyr` reports it.
enum RawYamlValue {
    Empty,
    /// A number or a boolean. Its text is taken from the source, because parsing changes `1.10` and `007`.
    TypedScalar,
    Text(String),
    List(Vec<Spanned<RawYamlValue>>),
    Map(Vec<(Spanned<String>, Spanned<RawYamlValue>)>),
}

pub(super) fn parse_document(source: &str) -> Result<YamlNode, LineDiagnostic> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODE_COUNT,
            max_events: 2 * MAX_NODE_COUNT,
            max_depth: 16,
            max_total_scalar_bytes: 2 * limits::MAX_CONFIG_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_str_with_options(source, options) {
        Ok(root) => Ok(YamlNode::from_raw(root, source)),
        Err(error) if error.budget_breach().is_some() => {
            let hint = format!("Use at most {} phases, or fewer aliases.", limits::MAX_PHASE_COUNT);
            let message = format!("the file exceeds the limit on nesting, values or alias expansion. {hint}");
            Err(LineDiagnostic { line_number: 1, message })
        }
        Err(error) => {
            let line_number = error.location().map_or(1, |location| location.line());
            let parsed_text: String = source.split_inclusive('\n').take(line_number as usize).collect();
            let message =
                format!("the file is not valid YAML: {error}.{}", describe_hidden_space(&parsed_text));
            Err(LineDiagnostic { line_number, message })
        }
    }
}

impl YamlNode {
    fn from_raw(Spanned { value, referenced, defined }: Spanned<RawYamlValue>, source: &str) -> Self {
        let find_source_text = || {
            let start = defined.span().byte_offset()?;
            source.get(start as usize..(start + defined.span().byte_len()?) as usize)
        };
        // Errors in a value are reported at the line of its key.
        let convert_entry = |(key, value): (Spanned<String>, _)| {
            (key.value, Self { line_number: key.referenced.line(), ..Self::from_raw(value, source) })
        };
        let value = match value {
            RawYamlValue::Empty => YamlValue::Empty,
            RawYamlValue::TypedScalar => {
                find_source_text().map_or(YamlValue::Empty, |text| YamlValue::Text(text.into()))
            }
            RawYamlValue::Text(text) => YamlValue::Text(text),
            RawYamlValue::List(items) => {
                YamlValue::List(items.into_iter().map(|item| Self::from_raw(item, source)).collect())
            }
            RawYamlValue::Map(entries) => YamlValue::Map(entries.into_iter().map(convert_entry).collect()),
        };
        Self { line_number: referenced.line(), value }
    }
}

impl<'de> Deserialize<'de> for RawYamlValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawYamlVisitor)
    }
}

struct RawYamlVisitor;

impl<'de> Visitor<'de> for RawYamlVisitor {
    type Value = RawYamlValue;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string, a list or a mapping")
    }

    fn visit_unit<E: de::Error>(self) -> Result<RawYamlValue, E> {
        Ok(RawYamlValue::Empty)
    }

    fn visit_none<E: de::Error>(self) -> Result<RawYamlValue, E> {
        Ok(RawYamlValue::Empty)
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<RawYamlValue, E> {
        Ok(RawYamlValue::TypedScalar)
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<RawYamlValue, E> {
        Ok(RawYamlValue::TypedScalar)
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<RawYamlValue, E> {
        Ok(RawYamlValue::TypedScalar)
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<RawYamlValue, E> {
        Ok(RawYamlValue::TypedScalar)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<RawYamlValue, E> {
        Ok(RawYamlValue::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<RawYamlValue, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(RawYamlValue::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<RawYamlValue, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(RawYamlValue::Map)
    }
}
