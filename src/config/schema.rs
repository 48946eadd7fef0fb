//! Generates the JSON Schema of a configuration file from its serde types.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::tables::{ConfigFile, HookCommand, OneOrMany, PositiveInteger};

pub(crate) fn build_schema() -> serde_json::Value {
    let mut schema = schemars::schema_for!(ConfigFile).to_value();
    schema["title"] = "A copilot-supervisor configuration".into();
    schema
}

impl JsonSchema for PositiveInteger {
    fn schema_name() -> Cow<'static, str> {
        "Positive".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": 1})
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMore_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item_schema = generator.subschema_for::<T>();
        json_schema!({"anyOf": [item_schema, {"type": "array", "items": item_schema, "minItems": 1}]})
    }
}

impl JsonSchema for HookCommand {
    fn schema_name() -> Cow<'static, str> {
        "HookCommand".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        OneOrMany::<String>::json_schema(generator)
    }
}
