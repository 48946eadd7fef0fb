//! Imports Codex's configuration, rules and instructions.

mod profiles;
mod rules;
mod starlark;

use profiles::PermissionProfiles;
use serde_json::Value;

use super::ImportScope;
use super::document::{self, SourceTable};
use super::imported_config::{
    APPROVAL_MODE_REASON, ImportOrigin, ImportedConfig, build_tool_rule, is_valid_rule,
};
use super::restriction_scope::RestrictionScope;
use super::servers::{ImportedServer, normalize_server_name};
use crate::api::{Code, Result, ToolSpec};
use crate::policy::RuleAction;
use crate::setup::Host;

const SANDBOX_REQUIRED_REASON: &str = "An import never disables the sandbox.";
const READ_ONLY_NOTE: &str = "Only a job with `access` set to `read` is read-only.";

/// The approval setting of one tool, or of all tools of a server.
struct ApprovalMode {
    tool: String,
    key: String,
    mode: Option<String>,
}

pub(super) fn read_config(scope: ImportScope) -> Result<ImportedConfig> {
    let mut imported = ImportedConfig::default();
    let directory = scope.get_host_directory(Host::Codex);
    let mut config = SourceTable::read_file(scope, &directory.join("config.toml"), &mut imported)?;
    for (name, table) in config.take_tables("mcp_servers")? {
        convert_server(&name, table, &mut imported)?;
    }
    let has_sandbox_mode = config.list_keys().iter().any(|key| key == "sandbox_mode");
    convert_sandbox_mode(&mut config, &mut imported)?;
    PermissionProfiles::read_profiles(&mut config, &mut imported)?.convert_profiles(
        &read_user_profiles(scope)?,
        has_sandbox_mode,
        scope,
        &mut imported,
    );
    config.skip_key("approval_policy", APPROVAL_MODE_REASON, &mut imported);
    config.skip_key(
        "developer_instructions",
        "Put the text in AGENTS.md, or in a `guidance` file.",
        &mut imported,
    );
    imported.read_hooks(&mut config)?;
    config.skip_remaining_keys(&mut imported);
    let mut hooks = SourceTable::read_file(scope, &directory.join("hooks.json"), &mut imported)?;
    imported.read_hooks(&mut hooks)?;

    let rules = directory.join("rules");
    if rules.is_dir() {
        let listing = rules.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<_> = listing.map_err(|error| {
            Code::InvalidArgument.error(format!("{}: cannot be read: {error}.", scope.format_path(&rules)))
        })?;
        paths.sort();
        for path in paths.iter().filter(|path: &&std::path::PathBuf| {
            path.extension().is_some_and(|extension| extension == "rules")
        }) {
            let text = document::read_source_text(scope, path, &mut imported)?.unwrap_or_default();
            rules::convert_rules_file(&scope.format_path(path), &text, &mut imported);
        }
    }

    let instructions_directory = if scope.is_user { &directory } else { &scope.directories.project };
    match (instructions_directory.join("AGENTS.override.md"), instructions_directory.join("AGENTS.md")) {
        (override_path, _) if override_path.exists() => imported.instructions.push(override_path),
        (_, default_path) if scope.is_user => imported.instructions.push(default_path),
        (_, default_path) => imported.record_native_instructions(scope, &default_path),
    }
    Ok(imported)
}

/// Reads the user's profiles, which a project's file can select or extend. Empty if `scope` is the user's.
fn read_user_profiles(scope: ImportScope) -> Result<PermissionProfiles> {
    if scope.is_user {
        return Ok(PermissionProfiles::default());
    }
    let user = scope.to_user_scope();
    let mut unreported = ImportedConfig::default();
    let mut config = SourceTable::read_file(
        user,
        &user.get_host_directory(Host::Codex).join("config.toml"),
        &mut unreported,
    )?;
    PermissionProfiles::read_profiles(&mut config, &mut unreported)
}

fn convert_sandbox_mode(config: &mut SourceTable, imported: &mut ImportedConfig) -> Result<()> {
    let mode = config.take_keyword("sandbox_mode")?;
    let origin = ImportOrigin::new(&config.file, "sandbox_mode");
    match mode.as_deref() {
        Some("workspace-write") => {
            imported.set_value(origin, "sandbox", "mode", "required");
            let mut table = config.take_table("sandbox_workspace_write")?;
            let origin = ImportOrigin::new(&table.file, &table.qualify_key("writable_roots"));
            let roots = table.take_strings("writable_roots")?;
            // Codex and the supervisor resolve relative paths from different directories.
            if roots.iter().any(|root| !root.starts_with('/') && !root.starts_with("~/")) {
                imported.skipped.push(
                    origin.build_note("Only absolute paths and paths that start with `~/` are imported."),
                );
            } else if !roots.is_empty() {
                imported.set_value(origin, "sandbox", "writable", roots);
            }
            table.skip_remaining_keys(imported);
        }
        Some("read-only") => {
            imported.notes.push(origin.build_note(READ_ONLY_NOTE));
            imported.set_value(origin, "sandbox", "mode", "required");
        }
        Some("danger-full-access") => imported.skipped.push(origin.build_note(SANDBOX_REQUIRED_REASON)),
        Some(_) => {
            return Err(config.build_type_error(
                "sandbox_mode",
                "\"read-only\", \"workspace-write\" or \"danger-full-access\"",
            ));
        }
        None => {}
    }
    Ok(())
}

fn convert_server(name: &str, mut table: SourceTable, imported: &mut ImportedConfig) -> Result<()> {
    let server = ImportedServer::read_server(name, &mut table, imported)?;
    let file = table.file.clone();
    let rule = |key: String, decision, tool: &str| {
        (
            ImportOrigin::new(&file, &key),
            build_tool_rule(decision, format!("{}/{tool}", normalize_server_name(name))),
        )
    };
    let enabled: Option<Vec<String>> = table.take_value("enabled_tools", "a list of strings")?;
    let disabled = table.take_strings("disabled_tools")?;
    let denials =
        disabled.iter().map(|tool| rule(table.qualify_key("disabled_tools"), RuleAction::Deny, tool));
    imported.rules.extend(denials.filter(|(_, rule)| is_valid_rule(rule)));
    // A table without a usable server can still restrict a server that another file defines.
    let Some(mut server) = server else {
        imported.record_unsupported_restriction(
            &ImportOrigin::new(&file, &format!("server {name}")),
            RestrictionScope::from_server(name),
        );
        return Ok(());
    };
    for variable in table.take_value::<Vec<Value>>("env_vars", "a list")?.unwrap_or_default() {
        server.add_passed_variable(
            variable.as_str().or(variable["name"].as_str()).unwrap_or_default(),
            imported,
        );
    }
    let mut named_tools = Vec::new();
    let mut modes = vec![ApprovalMode {
        tool: "*".into(),
        key: table.qualify_key("default_tools_approval_mode"),
        mode: table.take_keyword("default_tools_approval_mode")?,
    }];
    for (tool, mut tool_table) in
        table.take_tables("tools")?.into_iter().filter(|(tool, _)| ToolSpec::is_valid_name(tool))
    {
        modes.push(ApprovalMode {
            tool: tool.clone(),
            key: tool_table.qualify_key("approval_mode"),
            mode: tool_table.take_keyword("approval_mode")?,
        });
        tool_table.skip_remaining_keys(imported);
        named_tools.push(tool);
    }
    let offered = enabled.unwrap_or(named_tools).into_iter().filter(|tool| !disabled.contains(tool));
    let (offered, invalid_tools): (Vec<_>, Vec<_>) = offered.partition(|tool| ToolSpec::is_valid_name(tool));
    for tool in invalid_tools {
        imported.skip_item(&file, &format!("tool {tool}"), "The tool's name is invalid.");
    }
    for ApprovalMode { tool, key, mode } in modes {
        match mode.as_deref() {
            Some("prompt") => imported.rules.push(rule(key, RuleAction::Human, &tool)),
            Some("approve") if offered.contains(&tool) => {
                imported.rules.push(rule(key, RuleAction::Allow, &tool))
            }
            Some(_) => imported.skip_item(&file, &key, APPROVAL_MODE_REASON),
            None => {}
        }
    }
    server.tools.extend(offered);
    imported.servers.push(server);
    table.skip_remaining_keys(imported);
    Ok(())
}
