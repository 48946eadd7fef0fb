//! Registration with Codex, which passes an MCP server only the environment variables listed in its entry.
//!
//! The entry is not marked `required`: the server rejects the home directory as a project root, so Codex could
//! no longer start there.

use std::path::Path;

use serde_json::{Value, json};
use toml_edit::{Array, DocumentMut};

use super::{Host, ServerRegistration, build_settings_error, read_settings, write_settings};
use crate::api::Result;

/// Codex's tool call timeout, which exceeds the server's maximum wait duration for that host.
const TOOL_CALL_TIMEOUT_SECONDS: i64 = 600;
const VARIABLES_PER_LINE: usize = 5;

pub(super) fn build_server_entry(server: &ServerRegistration) -> Value {
    json!({"command": server.program.to_string_lossy(), "args": server.arguments, "env_vars": server.environment_variables, "tool_timeout_sec": TOOL_CALL_TIMEOUT_SECONDS})
}

/// Returns the MCP server entries and the names of the enabled plugins.
pub(super) fn read_servers_and_plugins(home: &Path) -> Result<(Value, Vec<String>)> {
    let path = Host::Codex.get_servers_file(home);
    let config: Value = toml::from_str(&read_settings(&path)?)
        .map_err(|error| build_settings_error(&path, &error.message()))?;
    let plugins = config["plugins"].as_object().into_iter().flatten();
    let enabled = plugins.filter(|(_, plugin)| plugin["enabled"] != false).map(|(name, _)| name.clone());
    Ok((config["mcp_servers"].clone(), enabled.collect()))
}

/// Returns whether the registration changed. `codex mcp add` only creates the entry: it has no flag for
/// `env_vars` or the timeout, and would drop keys that the user added to an existing entry.
pub(super) fn register_server(
    home: &Path,
    server: &ServerRegistration,
    existing_entry: Option<Value>,
) -> Result<bool> {
    let program = server.program.to_string_lossy();
    if existing_entry.is_none() {
        Host::Codex.run_command(&["mcp", "add", &server.name, "--", &program])?;
    }
    let path = Host::Codex.get_servers_file(home);
    let existing_values = existing_entry.clone().unwrap_or_default();
    let mut document: DocumentMut =
        read_settings(&path)?.parse().map_err(|error| build_settings_error(&path, &error))?;
    let original_text = document.to_string();
    let entry = &mut document["mcp_servers"][&server.name];
    if existing_values["command"] != *program {
        entry["command"] = toml_edit::value(&*program);
    }
    if !server.arguments.is_empty() && existing_values["args"] != json!(server.arguments) {
        entry["args"] = toml_edit::value(Array::from_iter(&server.arguments));
    }
    if existing_values["tool_timeout_sec"].is_null() {
        entry["tool_timeout_sec"] = toml_edit::value(TOOL_CALL_TIMEOUT_SECONDS);
    }
    let missing_variables = server.environment_variables.iter().filter(|name| {
        !existing_values["env_vars"].as_array().is_some_and(|names| names.contains(&json!(name)))
    });
    if let Some(names) = entry["env_vars"].or_insert(toml_edit::value(Array::new())).as_array_mut() {
        for (index, name) in missing_variables.enumerate() {
            names.push_formatted(
                toml_edit::Value::from(name)
                    .decorated(if index % VARIABLES_PER_LINE == 0 { "\n  " } else { " " }, ""),
            );
        }
    }
    let updated_text = document.to_string();
    if updated_text != original_text {
        write_settings(&path, &updated_text)?;
    }
    Ok(existing_entry.is_none() || updated_text != original_text)
}
