//! The supported hosts, and the locations of their user-level files.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::api::{Code, Result, limits};
use crate::os::files;
use crate::os::process::{ProcessOptions, run_process_blocking};
use crate::text;

/// The limit is high because Claude Code stores its history in the same file as its MCP servers.
pub(super) const MAX_SETTINGS_FILE_BYTES: usize = 64 * limits::MIB;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
const CLAUDE_CONFIG_VARIABLE: &str = "CLAUDE_CONFIG_DIR";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Host {
    Claude,
    Codex,
}

impl Host {
    pub(super) const ALL: [Self; 2] = [Self::Claude, Self::Codex];

    pub(crate) fn get_program_name(self) -> &'static str {
        if self == Self::Claude { "claude" } else { "codex" }
    }

    /// Returns the name of the host's configuration directory in a home or project directory.
    pub(super) fn get_directory_name(self) -> &'static str {
        if self == Self::Claude { ".claude" } else { ".codex" }
    }

    pub(super) fn get_user_directory(self, home: &Path) -> PathBuf {
        let variable = if self == Self::Claude { CLAUDE_CONFIG_VARIABLE } else { "CODEX_HOME" };
        read_directory_variable(variable).unwrap_or_else(|| home.join(self.get_directory_name()))
    }

    /// Returns the file that lists the user's MCP servers. Claude Code's is in `home` unless `CLAUDE_CONFIG_DIR` is set.
    pub(super) fn get_servers_file(self, home: &Path) -> PathBuf {
        match self {
            Self::Claude => read_directory_variable(CLAUDE_CONFIG_VARIABLE)
                .unwrap_or_else(|| home.into())
                .join(".claude.json"),
            Self::Codex => self.get_user_directory(home).join("config.toml"),
        }
    }

    pub(super) fn run_command(self, arguments: &[&str]) -> Result<()> {
        let name = self.get_program_name();
        let package = if self == Self::Claude { "@anthropic-ai/claude-code" } else { "@openai/codex" };
        let build_missing_error = || {
            Code::AgentUnavailable.error(format!(
                "`{name}` is not on PATH. Install it with `npm install -g {package}`, or use --print."
            ))
        };
        let build_command_error = |reason: &str| {
            let command = arguments[..2].join(" ");
            let reason = text::truncate_middle(reason.trim(), 600);
            Code::AgentUnavailable.error(format!("`{name} {command}` failed: {reason}"))
        };
        let mut command = Command::new(files::find_on_path(name).ok_or_else(build_missing_error)?);
        command.args(arguments).stdin(Stdio::null());
        let output = run_process_blocking(&mut command, ProcessOptions::with_timeout(COMMAND_TIMEOUT))
            .map_err(|error| build_command_error(&error.to_string()))?;
        if output.status.success() {
            Ok(())
        } else {
            Err(build_command_error(&String::from_utf8_lossy(&[output.stderr, output.stdout].concat())))
        }
    }
}

fn read_directory_variable(variable: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(variable)?).ok()
}
