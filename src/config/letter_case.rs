//! Accepts a configuration file's enumerated values in any letter case.

use toml::de::{DeTable, DeValue};

use crate::text;

/// The keys whose values come from a fixed, lowercase set. `*` matches any key, and arrays are transparent.
const ENUMERATED_KEYS: &[&[&str]] = &[
    &["presets"],
    &["rules", "decision"],
    &["rules", "kind"],
    &["rules", "risk"],
    &["sandbox", "mode"],
    &["agents", "*", "tools"],
    &["agents", "*", "provider", "type"],
    &["agents", "*", "provider", "wire_api"],
];

const AGENT_NAME_KEYS: &[&[&str]] =
    &[&["default_agent"], &["routing", "agent"], &["rules", "agent"], &["agents", "*", "profile"]];

/// Rewrites values in place, which keeps their spans for error messages.
pub(super) fn normalize_values(document: &mut DeTable<'_>, known_agents: &[&str]) {
    for key_path in ENUMERATED_KEYS {
        rewrite_table(document, key_path, &str::to_ascii_lowercase);
    }
    let mut agent_names: Vec<String> = known_agents.iter().map(|name| name.to_string()).collect();
    if let Some(agents) = document.get("agents").and_then(|agents| agents.get_ref().as_table()) {
        agent_names.extend(agents.keys().map(|name| name.get_ref().to_string()));
    }
    for key_path in AGENT_NAME_KEYS {
        rewrite_table(document, key_path, &|name| text::normalize_name(name, &agent_names));
    }
}

fn rewrite_table(table: &mut DeTable<'_>, key_path: &[&str], rewrite: &dyn Fn(&str) -> String) {
    let Some((expected_key, remaining_keys)) = key_path.split_first() else { return };
    for (key, value) in table.iter_mut() {
        if *expected_key == "*" || key.get_ref() == expected_key {
            rewrite_value(value.get_mut(), remaining_keys, rewrite);
        }
    }
}

fn rewrite_value(value: &mut DeValue<'_>, key_path: &[&str], rewrite: &dyn Fn(&str) -> String) {
    match value {
        DeValue::String(text) if key_path.is_empty() => *text = rewrite(text).into(),
        DeValue::Table(table) => rewrite_table(table, key_path, rewrite),
        DeValue::Array(items) => {
            for item in items.iter_mut() {
                rewrite_value(item.get_mut(), key_path, rewrite);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn collect_enumerated_keys(schema: &Value, node: &Value, key_path: &[&str], key_paths: &mut Vec<String>) {
        if let Some(reference) = node["$ref"].as_str() {
            return collect_enumerated_keys(
                schema,
                schema.pointer(&reference[1..]).unwrap(),
                key_path,
                key_paths,
            );
        }
        if node.get("enum").or(node.get("const")).is_some() {
            key_paths.push(key_path.join("."));
        }
        let alternatives = ["anyOf", "oneOf"].into_iter().filter_map(|key| node[key].as_array()).flatten();
        for child in alternatives.chain(node.get("items")) {
            collect_enumerated_keys(schema, child, key_path, key_paths);
        }
        for (key, child) in node["properties"].as_object().into_iter().flatten() {
            collect_enumerated_keys(schema, child, &[key_path, &[key]].concat(), key_paths);
        }
        if let Some(child) = node.get("additionalProperties") {
            collect_enumerated_keys(schema, child, &[key_path, &["*"]].concat(), key_paths);
        }
    }

    #[test]
    fn key_table_covers_every_enum_in_the_schema() {
        let schema = serde_json::to_value(crate::config::build_schema()).unwrap();
        let mut key_paths = Vec::new();
        collect_enumerated_keys(&schema, &schema, &[], &mut key_paths);
        assert!(key_paths.iter().any(|key| key == "rules.decision"));
        for key in key_paths {
            assert!(ENUMERATED_KEYS.iter().any(|key_path| key_path.join(".") == key), "{key}");
        }
    }
}
