//! The request headers in which MCP 2026-07-28 mirrors a tool call's name and arguments.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

const ANNOTATION: &str = "x-mcp-header";

/// An argument that `x-mcp-header` annotates.
pub(super) struct MirroredArgument {
    header_name: HeaderName,
    /// The argument's location, as a JSON Pointer.
    pointer: String,
}

/// Returns `None` if an annotation in `input_schema` is invalid. A client must then exclude the tool.
pub(super) fn parse_annotations(input_schema: &Value) -> Option<Vec<MirroredArgument>> {
    let mut arguments: Vec<MirroredArgument> = Vec::new();
    let mut pending = vec![(String::new(), input_schema)];
    while let Some((pointer, schema)) = pending.pop() {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            pending.push((format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")), property));
        }
        let Some(annotation) = schema.get(ANNOTATION) else { continue };
        let suffix = annotation.as_str().filter(|suffix| !suffix.is_empty())?;
        let header_name = HeaderName::try_from(format!("mcp-param-{suffix}")).ok()?;
        let is_primitive = matches!(schema["type"].as_str(), Some("string" | "integer" | "boolean"));
        if !is_primitive || arguments.iter().any(|argument| argument.header_name == header_name) {
            return None;
        }
        arguments.push(MirroredArgument { header_name, pointer });
    }
    // An annotation is valid only on a chain of `properties`.
    (arguments.len() == count_annotations(input_schema)).then_some(arguments)
}

fn count_annotations(schema: &Value) -> usize {
    match schema {
        Value::Array(items) => items.iter().map(count_annotations).sum(),
        Value::Object(members) => {
            usize::from(schema[ANNOTATION].is_string())
                + members.values().map(count_annotations).sum::<usize>()
        }
        _ => 0,
    }
}

pub(super) fn build_call_headers(
    tool_name: &str,
    mirrored: &[MirroredArgument],
    arguments: &Value,
) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("mcp-name", encode_value(tool_name));
    for MirroredArgument { header_name, pointer } in mirrored {
        let value = match arguments.pointer(pointer) {
            Some(Value::String(text)) => encode_value(text),
            Some(value @ (Value::Number(_) | Value::Bool(_))) => encode_value(&value.to_string()),
            _ => continue,
        };
        headers.insert(header_name, value);
    }
    headers
}

fn encode_value(text: &str) -> HeaderValue {
    let is_printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    let looks_encoded = text.starts_with("=?base64?") && text.ends_with("?=");
    let encoded = if is_printable && text.trim() == text && !looks_encoded {
        text.into()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    };
    HeaderValue::try_from(encoded).expect("printable ASCII is a valid header value")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn parse_annotations_rejects_invalid_annotations() {
        let build_property = |kind: &str, name: &str| json!({"type": kind, ANNOTATION: name});
        for properties in [
            json!({"a": build_property("number", "A")}),
            json!({"a": build_property("string", "")}),
            json!({"a": build_property("string", "A B")}),
            json!({"a": build_property("string", "A"), "b": build_property("string", "a")}),
            json!({"a": {"type": "array", "items": build_property("string", "A")}}),
        ] {
            assert!(parse_annotations(&json!({"properties": properties})).is_none(), "{properties}");
        }
    }
}
