//! Registration with Claude Code, which passes its entire environment to an MCP server.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Host, ServerRegistration, build_settings_error, read_settings, write_settings};
use crate::api::Result;

/// Claude Code's tool call timeout, which exceeds the server's maximum wait duration for that host.
const TOOL_CALL_TIMEOUT_MS: u32 = 600_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AllowlistEdit {
    /// Reports whether `Add` would change the file, without writing it.
    DryRunAdd,
    Add,
    Remove,
}

fn get_settings_file(home: &Path) -> PathBuf {
    Host::Claude.get_user_directory(home).join("settings.json")
}

pub(super) fn build_server_entry(server: &ServerRegistration) -> Value {
    json!({"type": "stdio", "command": server.program.to_string_lossy(), "args": server.arguments, "timeout": TOOL_CALL_TIMEOUT_MS})
}

/// Returns the MCP server entries and the names of the enabled plugins.
pub(super) fn read_servers_and_plugins(home: &Path) -> Result<(Value, Vec<String>)> {
    /// Deserializes only the MCP servers, because the file's other values can total tens of megabytes.
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct UserConfig {
        mcp_servers: Value,
    }
    let user_config: UserConfig = read_json(&Host::Claude.get_servers_file(home))?;
    let settings = read_object(&get_settings_file(home))?;
    let plugins = settings["enabledPlugins"].as_object().into_iter().flatten();
    let enabled = plugins.filter(|(_, is_enabled)| **is_enabled == true).map(|(name, _)| name.clone());
    Ok((user_config.mcp_servers, enabled.collect()))
}

/// Returns whether the registration changed. Keys that the user added to the entry are preserved.
pub(super) fn register_server(server: &ServerRegistration, existing_entry: Option<Value>) -> Result<bool> {
    let mut updated_entry = existing_entry.clone().unwrap_or(json!({}));
    for (key, value) in build_server_entry(server).as_object().into_iter().flatten() {
        if updated_entry[key].is_null() || key == "command" || (key == "args" && !server.arguments.is_empty())
        {
            updated_entry[key] = value.clone();
        }
    }
    let add_entry = |entry: &Value| {
        Host::Claude.run_command(&["mcp", "add-json", "--scope", "user", &server.name, &entry.to_string()])
    };
    match existing_entry {
        Some(existing_entry) if existing_entry == updated_entry => Ok(false),
        Some(existing_entry) => {
            Host::Claude.run_command(&["mcp", "remove", "--scope", "user", &server.name])?;
            let Err(mut error) = add_entry(&updated_entry) else { return Ok(true) };
            if let Err(restore_error) = add_entry(&existing_entry) {
                error.message +=
                    &format!(" The previous entry could not be restored: {}", restore_error.message);
            }
            Err(error)
        }
        None => add_entry(&updated_entry).map(|()| true),
    }
}

/// Returns whether the list of allowed tools changes.
pub(super) fn edit_allowlist(home: &Path, server: &str, tools: &[&str], edit: AllowlistEdit) -> Result<bool> {
    let path = get_settings_file(home);
    let mut settings = read_object(&path)?;
    let tool_rules: Vec<Value> = tools.iter().map(|tool| format!("mcp__{server}__{tool}").into()).collect();
    let permissions = &settings["permissions"];
    let allowlist = &permissions["allow"];
    if !(permissions.is_null() || permissions.is_object()) || !(allowlist.is_null() || allowlist.is_array()) {
        return Err(build_settings_error(
            &path,
            &"`permissions` must be a JSON object, and `permissions.allow` must be a JSON array",
        ));
    }
    let mut allowed = allowlist.as_array().cloned().unwrap_or_default();
    let previous_count = allowed.len();
    match edit {
        AllowlistEdit::Remove => allowed.retain(|rule| !tool_rules.contains(rule)),
        AllowlistEdit::Add | AllowlistEdit::DryRunAdd => {
            allowed.extend(tool_rules.into_iter().filter(|rule| !allowed.contains(rule)).collect::<Vec<_>>())
        }
    }
    let has_changed = allowed.len() != previous_count;
    if has_changed && edit != AllowlistEdit::DryRunAdd {
        settings["permissions"]["allow"] = allowed.into();
        if settings["permissions"] == json!({"allow": []})
            && let Some(settings) = settings.as_object_mut()
        {
            settings.shift_remove("permissions");
        }
        write_settings(&path, &format!("{settings:#}\n"))?;
    }
    Ok(has_changed)
}

fn read_object(path: &Path) -> Result<Value> {
    read_json::<Map<_, _>>(path).map(Value::Object)
}

fn read_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    match read_settings(path)?.trim_end() {
        "" => Ok(T::default()),
        text => serde_json::from_str(text).map_err(|error| build_settings_error(path, &error)),
    }
}
