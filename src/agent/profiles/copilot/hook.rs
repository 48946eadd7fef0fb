//! Installs the supervisor's hook as a Copilot plugin, and converts the hook's payloads to ACP tool calls.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use serde_json::{Value, json};

use crate::agent::acp::request_builder;
use crate::agent::{LaunchConfig, subcommands};
use crate::api::limits;

pub(crate) const PRE_TOOL_USE_EVENT: &str = "preToolUse";
pub(crate) const AGENT_STOP_EVENT: &str = "agentStop";
pub(super) const EVENTS: [&str; 2] = [PRE_TOOL_USE_EVENT, AGENT_STOP_EVENT];
const COPILOT_HOOK_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);
/// The hook's response timeout. Must be below `COPILOT_HOOK_TIMEOUT`, after which Copilot runs the call.
pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(6 * 86_400);

/// Formats the line with which `/env` lists the hook for `event`.
pub(super) fn format_inventory_line(event: &str) -> String {
    format!("{event}: 1 hook (sources: `gate`)")
}

pub(super) fn install_plugin(plugin_directory: &Path, launch: &LaunchConfig) -> io::Result<()> {
    let mut hooks = json!({});
    for event in EVENTS {
        let argv = [
            "exec",
            &launch.helper_executable.to_string_lossy(),
            subcommands::HOOK,
            &launch.session_directory.to_string_lossy(),
            event,
        ];
        let command = shlex::try_join(argv).map_err(io::Error::other)?;
        hooks[event] =
            json!([{"type": "command", "bash": command, "timeoutSec": COPILOT_HOOK_TIMEOUT.as_secs()}]);
    }
    fs::write(
        plugin_directory.join("plugin.json"),
        json!({"name": "gate", "hooks": "hooks.json"}).to_string(),
    )?;
    fs::write(plugin_directory.join("hooks.json"), json!({"version": 1, "hooks": hooks}).to_string())
}

/// Converts a `preToolUse` payload to the fields of an ACP tool call, without the contents of files.
pub(crate) fn convert_to_tool_call(payload: Value) -> Value {
    let tool = payload["toolName"].as_str().unwrap_or_default();
    let parsed_arguments = payload["toolArgs"].as_str().and_then(|text| serde_json::from_str(text).ok());
    let arguments = parsed_arguments.as_ref().unwrap_or(&payload["toolArgs"]);
    let raw_call = json!({"rawInput": arguments});
    let pattern_input = arguments["pattern"].as_str().map(|pattern| json!({"pattern": pattern}));
    let (kind, input) = match tool {
        "view" | "glob" => ("read", pattern_input),
        "grep" | "rg" => ("search", pattern_input),
        "create" | "edit" | "apply_patch" => ("edit", None),
        "bash" => {
            // A longer command is still evaluated when Copilot requests permission.
            let command = request_builder::parse_command(&raw_call)
                .filter(|command| command.len() < limits::BLOCK_BYTES / 2);
            ("execute", command.map(|command| json!({"command": command})))
        }
        // The arguments are nested so that no argument is parsed as a command or a URL.
        _ if super::HOOK_GATED_TOOLS.contains(&tool) => ("other", Some(json!({"arguments": arguments}))),
        _ => ("other", None),
    };
    let mut paths = request_builder::list_paths(&raw_call);
    if matches!(tool, "glob" | "grep" | "rg") {
        let directory = Path::new(payload["cwd"].as_str().unwrap_or_default());
        paths = paths.iter().flat_map(|path| split_search_path(path, directory)).map(Into::into).collect();
    }
    if paths.is_empty() && matches!(kind, "read" | "search") {
        paths.push(".".into());
    }
    let locations: Vec<_> = paths.iter().map(|path| json!({"path": path})).collect();
    json!({"kind": kind, "title": tool, "name": tool, "locations": locations, "rawInput": input})
}

/// Copilot treats a `path` that does not exist as a whitespace-separated list of paths.
fn split_search_path<'a>(path: &'a str, directory: &Path) -> Vec<&'a str> {
    let is_existing_path = |path: &str| directory.join(path).exists();
    let parts: Vec<_> = path.split_whitespace().collect();
    if !is_existing_path(path) && parts.iter().any(|part| is_existing_path(part)) {
        parts
    } else {
        vec![path]
    }
}
