//! Registers and unregisters the MCP server and the skill with a host.

mod claude;
mod codex;
mod skill_file;

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::{Host, PROGRAM_NAME, host};
use crate::api::{Code, Error, Result};
use crate::os::files;

pub(crate) const DEFAULT_SERVER_NAME: &str = "copilot";

/// Describes how a host starts the server.
pub(crate) struct ServerRegistration {
    pub name: String,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// The names of all environment variables that the server may need.
    pub environment_variables: Vec<String>,
}

/// The user-level configuration of one host.
pub(crate) struct Installation {
    host: Host,
    home: PathBuf,
    /// The host's MCP server entries by name, as read before any change.
    servers: Map<String, Value>,
    pub(super) has_plugin: bool,
    /// One sentence for each change that was made.
    pub changes: Vec<String>,
    pub notes: Vec<String>,
}

impl ServerRegistration {
    /// Builds the JSON for a host flag that loads servers for one session, such as `claude --mcp-config`.
    pub(crate) fn build_mcp_config(&self, host: Host) -> Value {
        let entry = if host == Host::Claude {
            claude::build_server_entry(self)
        } else {
            codex::build_server_entry(self)
        };
        json!({"mcpServers": {&self.name: entry}})
    }
}

/// Prefers the `PATH` entry that resolves to this executable, because a package manager's symlink survives upgrades.
pub(crate) fn find_executable_path() -> io::Result<PathBuf> {
    let current_executable = std::env::current_exe()?.canonicalize()?;
    Ok(files::find_on_path(PROGRAM_NAME)
        .filter(|path| path.canonicalize().is_ok_and(|resolved_path| resolved_path == current_executable))
        .unwrap_or(current_executable))
}

impl Installation {
    pub(crate) fn read_host_config(host: Host, home: &Path) -> Result<Self> {
        let (servers, plugins) = match host {
            Host::Claude => claude::read_servers_and_plugins(home)?,
            Host::Codex => codex::read_servers_and_plugins(home)?,
        };
        Ok(Self {
            host,
            home: home.into(),
            servers: servers.as_object().cloned().unwrap_or_default(),
            has_plugin: plugins.iter().any(|name| name.split('@').next() == Some(PROGRAM_NAME)),
            changes: Vec::new(),
            notes: Vec::new(),
        })
    }

    /// Returns the program of each entry that starts this server.
    pub(super) fn list_registered_programs(&self) -> impl Iterator<Item = &str> {
        self.servers
            .values()
            .filter(|entry| is_supervisor_entry(entry))
            .filter_map(|entry| entry["command"].as_str())
    }

    /// Returns whether the plugin provides the server, and no entry named `name` exists.
    pub(crate) fn is_provided_by_plugin(&self, name: &str) -> Result<bool> {
        Ok(self.find_supervisor_entry(name)?.is_none() && self.has_plugin)
    }

    pub(crate) fn add_server(&mut self, server: &ServerRegistration) -> Result<()> {
        if self.is_provided_by_plugin(&server.name)? {
            self.notes.push("The plugin is installed, and already provides the server and the skill.".into());
            if !server.arguments.is_empty() {
                self.notes.push(format!(
                    "The plugin's server does not receive {}.",
                    format_flags(&server.arguments)
                ));
            }
            return Ok(());
        }
        let existing_entry = self.find_supervisor_entry(&server.name)?;
        let previous_flags: Vec<String> = existing_entry
            .as_ref()
            .and_then(|entry| serde_json::from_value(entry["args"].clone()).ok())
            .unwrap_or_default();
        let has_changed = match self.host {
            Host::Claude => claude::register_server(server, existing_entry)?,
            Host::Codex => codex::register_server(&self.home, server, existing_entry)?,
        };
        if has_changed {
            self.changes.push(format!(
                "Registered the server `{}` with {}.",
                server.name,
                self.host.get_program_name()
            ));
        }
        self.report_flags(&previous_flags, &server.arguments);
        skill_file::install_skill(self)
    }

    /// Reports the active flags. New flags replace all previous flags, which could drop `--approver human`.
    fn report_flags(&mut self, previous_flags: &[String], new_flags: &[String]) {
        let note = match (previous_flags, new_flags) {
            ([], []) => return,
            (flags, []) | ([], flags) => format!("Server flags: {}.", format_flags(flags)),
            _ if previous_flags == new_flags => format!("Server flags: {}.", format_flags(new_flags)),
            _ => format!(
                "Server flags: {} (previously {}).",
                format_flags(new_flags),
                format_flags(previous_flags)
            ),
        };
        self.notes.push(note);
    }

    pub(crate) fn is_allowlist_incomplete(&self, name: &str, tools: &[&str]) -> Result<bool> {
        self.edit_allowlist(name, tools, claude::AllowlistEdit::DryRunAdd)
    }

    pub(crate) fn allow_tools(&mut self, name: &str, tools: &[&str]) -> Result<()> {
        if self.edit_allowlist(name, tools, claude::AllowlistEdit::Add)? {
            self.changes.push(format!("Allowed {} to run without a prompt.", tools.join(", ")));
        }
        Ok(())
    }

    pub(crate) fn remove_server(&mut self, name: &str, tools: &[&str]) -> Result<()> {
        if self.edit_allowlist(name, tools, claude::AllowlistEdit::Remove)? {
            self.changes.push("Removed the read-only tools from the allowlist.".into());
        }
        if self.find_supervisor_entry(name)?.is_some() {
            let scope: &[&str] = if self.host == Host::Claude { &["--scope", "user"] } else { &[] };
            self.host.run_command(&[&["mcp", "remove"], scope, &[name]].concat())?;
            self.servers.remove(name);
            self.changes.push(format!("Removed the server `{name}` from {}.", self.host.get_program_name()));
        }
        if self.list_registered_programs().next().is_none() { skill_file::remove_skill(self) } else { Ok(()) }
    }

    fn edit_allowlist(&self, name: &str, tools: &[&str], edit: claude::AllowlistEdit) -> Result<bool> {
        // Codex already runs read-only tools without a prompt.
        if self.host != Host::Claude {
            return Ok(false);
        }
        // Claude Code prefixes the name of a plugin's server.
        let server = if self.is_provided_by_plugin(name)? {
            format!("plugin_{PROGRAM_NAME}_{DEFAULT_SERVER_NAME}")
        } else {
            name.into()
        };
        claude::edit_allowlist(&self.home, &server, tools, edit)
    }

    /// Fails if the entry named `name` starts another program, which prevents modifying that entry.
    fn find_supervisor_entry(&self, name: &str) -> Result<Option<Value>> {
        match self.servers.get(name) {
            Some(entry) if !is_supervisor_entry(entry) => Err(Code::InvalidArgument.error(format!(
                "{} already has a different MCP server named `{name}`. Specify another name with --name.",
                self.host.get_program_name()
            ))),
            entry => Ok(entry.cloned()),
        }
    }
}

fn is_supervisor_entry(entry: &Value) -> bool {
    let current_executable = std::env::current_exe().ok();
    entry["command"].as_str().map(Path::new).is_some_and(|program| {
        program.ends_with(PROGRAM_NAME) || Some(program) == current_executable.as_deref()
    })
}

fn format_flags(flags: &[String]) -> String {
    format!("`{}`", shlex::try_join(flags.iter().map(String::as_str)).unwrap_or_default())
}

/// Returns an empty string if `path` does not exist.
fn read_settings(path: &Path) -> Result<String> {
    match files::read_text(path, host::MAX_SETTINGS_FILE_BYTES) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(build_settings_error(path, &error)),
        text => Ok(text.unwrap_or_default()),
    }
}

/// Writes to the resolved path, so that a symlinked settings file remains a symlink.
fn write_settings(path: &Path, text: &str) -> Result<()> {
    files::resolve_path(path)
        .and_then(|resolved_path| files::write_file_atomically(&resolved_path, text.as_bytes()))
        .map_err(|error| Error::from_write_failure(path, error))
}

fn build_settings_error(path: &Path, error: &dyn std::fmt::Display) -> Error {
    Code::InvalidArgument.error(format!(
        "{} cannot be read: {error}. The file was not modified. Fix the error and rerun this command.",
        path.display()
    ))
}
