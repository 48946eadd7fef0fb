//! Imports Claude Code's settings, MCP servers and instructions.

mod commands;
mod paths;
mod permissions;
mod sandbox;

use super::ImportScope;
use super::document::SourceTable;
use super::imported_config::{APPROVAL_MODE_REASON, ImportOrigin, ImportedConfig};
use super::isolation::{self, PathEntry};
use super::restriction_scope::RestrictionScope;
use super::servers::ImportedServer;
use crate::api::Result;
use crate::policy::RuleAction;
use crate::setup::Host;

const PERSONAL_SETTING_REASON: &str = "The setting is personal, but the project's configuration is shared.";

/// Returns the configuration of `scope` and, if `scope` is a project, that of the user.
pub(super) fn read_config(scope: ImportScope) -> Result<(ImportedConfig, Option<ImportedConfig>)> {
    let user = scope.to_user_scope();
    let mut user_import = ImportedConfig::default();
    read_settings(user, &["settings.json"], &mut user_import)?;
    let mut personal = SourceTable::read_file(
        user,
        &Host::Claude.get_servers_file(&user.directories.user.home),
        &mut user_import,
    )?;
    read_servers(&mut personal, &[], &mut user_import)?;
    user_import.instructions.push(user.get_host_directory(Host::Claude).join("CLAUDE.md"));
    if scope.is_user {
        return Ok((user_import, None));
    }

    let mut imported = ImportedConfig::default();
    let project = &scope.directories.project;
    let disabled = read_settings(scope, &["settings.json", "settings.local.json"], &mut imported)?;
    imported.record_native_instructions(scope, &project.join("CLAUDE.md"));
    if project.join("CLAUDE.local.md").exists() {
        imported.skip_item("CLAUDE.local.md", "instructions", PERSONAL_SETTING_REASON);
    }
    imported.instructions.push(scope.get_host_directory(Host::Claude).join("CLAUDE.md"));
    read_personal_servers(
        personal.take_table("projects")?.take_table(&project.to_string_lossy())?,
        &mut imported,
    )?;
    read_servers(
        &mut SourceTable::read_file(scope, &project.join(".mcp.json"), &mut imported)?,
        &disabled,
        &mut imported,
    )?;
    Ok((imported, Some(user_import)))
}

/// Reads `mcpServers`. A server's tool list is derived from the previously imported rules.
fn read_servers(file: &mut SourceTable, disabled: &[String], imported: &mut ImportedConfig) -> Result<()> {
    for (name, mut table) in file.take_tables("mcpServers")? {
        if disabled.contains(&name) {
            imported.skip_item(&table.file, &format!("server {name}"), "The server is disabled.");
        } else if let Some(mut server) = ImportedServer::read_server(&name, &mut table, imported)? {
            let permitting_rules =
                imported.rules.iter().filter(|(_, rule)| rule.decision != RuleAction::Deny);
            let named_tools =
                permitting_rules.flat_map(|(_, rule)| &rule.tools).filter_map(|tool| tool.split_once('/'));
            let server_tools =
                named_tools.filter(|(server_name, tool)| *server_name == server.name && *tool != "*");
            server.tools = server_tools.map(|(_, tool)| tool.into()).collect();
            imported.servers.push(server);
            table.skip_remaining_keys(imported);
        }
    }
    Ok(())
}

/// Reads the per-project settings that `claude mcp add` and the `/mcp` screen store.
fn read_personal_servers(mut project_settings: SourceTable, imported: &mut ImportedConfig) -> Result<()> {
    for (name, _) in project_settings.take_tables("mcpServers")? {
        imported.skip_item(&project_settings.file, &format!("server {name}"), PERSONAL_SETTING_REASON);
    }
    for name in project_settings.take_strings("disabledMcpServers")? {
        let origin = ImportOrigin::new(&project_settings.file, &format!("disabledMcpServers {name}"));
        imported.skip_restriction(
            &origin,
            RestrictionScope::from_server(&name),
            "The server is disabled in this project.",
        );
    }
    Ok(())
}

/// Returns the names of the servers that the files disable.
fn read_settings(
    scope: ImportScope,
    file_names: &[&str],
    imported: &mut ImportedConfig,
) -> Result<Vec<String>> {
    let mut disabled_servers = Vec::new();
    let mut sandbox_paths = Vec::new();
    for name in file_names {
        disabled_servers.extend(read_settings_file(scope, name, &mut sandbox_paths, imported)?);
    }
    isolation::convert_paths(&sandbox_paths, scope, imported);
    Ok(disabled_servers)
}

/// Returns the names of the servers that the file disables.
fn read_settings_file(
    scope: ImportScope,
    name: &str,
    sandbox_paths: &mut Vec<PathEntry>,
    imported: &mut ImportedConfig,
) -> Result<Vec<String>> {
    let directory = scope.get_host_directory(Host::Claude);
    let mut settings = SourceTable::read_file(scope, &directory.join(name), imported)?;
    let anchor = if scope.is_user { Some(scope.format_path(&directory)) } else { None };
    let mut permissions = settings.take_table("permissions")?;
    // Claude Code's `ask` prompts the user, which corresponds to `human`.
    for (list, decision) in
        [("deny", RuleAction::Deny), ("ask", RuleAction::Human), ("allow", RuleAction::Allow)]
    {
        for source in permissions.take_strings(list)? {
            let origin = ImportOrigin::new(&settings.file, &format!("{list} {source}"));
            permissions::convert_permission(source.trim(), decision, anchor.as_deref(), &origin, imported);
        }
    }
    permissions.skip_key("defaultMode", APPROVAL_MODE_REASON, imported);
    permissions.skip_remaining_keys(imported);
    imported.read_hooks(&mut settings)?;
    sandbox_paths.extend(sandbox::read_sandbox(
        settings.take_table("sandbox")?,
        anchor.as_deref(),
        imported,
    )?);
    let disabled = settings.take_strings("disabledMcpjsonServers")?;
    settings.skip_remaining_keys(imported);
    Ok(disabled)
}
