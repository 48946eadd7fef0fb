//! `install`: registers the MCP server and the skill with a host, or removes them.

use std::io::{self, Write};

use serde_json::json;

use super::report::OutputFormat;
use super::{CliError, CliResult, terminal, to_exit_code};
use crate::api::{Code, ToolSpec};
use crate::mcp::Toolsets;
use crate::setup::Host;
use crate::setup::install::{DEFAULT_SERVER_NAME, Installation, ServerRegistration, find_executable_path};
use crate::supervisor::{Directories, Options, RuntimeContext, UserDirectories, require_human};

#[derive(clap::Args)]
pub(super) struct InstallArgs {
    /// The host to register the server with
    host: Host,
    /// Print JSON for `claude --mcp-config` without changing any file
    #[arg(long, conflicts_with_all = ["remove", "allow_read_only"])]
    print: bool,
    /// Remove the server, the skill and the tool allowlist
    #[arg(long, conflicts_with = "allow_read_only")]
    remove: bool,
    /// Let the host run the read-only tools without a prompt [default: ask on a terminal]
    #[arg(long)]
    allow_read_only: bool,
    /// The server's name in the host
    #[arg(long, default_value = DEFAULT_SERVER_NAME)]
    name: String,
    #[command(flatten)]
    format: OutputFormat,
    /// Flags for the server, as in `-- --toolsets all`
    #[arg(last = true, value_name = "SERVER_FLAGS")]
    flags: Vec<String>,
}

pub(super) fn run_install(
    options: &Options,
    InstallArgs { host, print, remove, allow_read_only, name, format, flags }: InstallArgs,
) -> CliResult {
    if !ToolSpec::is_valid_name(&name) || name.starts_with('-') || name.contains('.') {
        return Err(Code::InvalidArgument
            .error(format!(
                "Invalid --name `{name}`: use only letters, digits, `_` and `-`, and do not start with `-`."
            ))
            .into());
    }
    super::validate_server_flags(&flags)?;
    let user = UserDirectories::locate_directories(options)?;
    let tools = Toolsets::All.list_read_only_names();
    let build_registration = || -> Result<_, CliError> {
        Ok(ServerRegistration {
            name: name.clone(),
            program: find_executable_path()?,
            arguments: [build_global_flags(options)?, flags.clone()].concat(),
            environment_variables: RuntimeContext::list_variable_names(options)?,
        })
    };
    if print {
        writeln!(io::stdout(), "{:#}", build_registration()?.build_mcp_config(host))?;
        return Ok(to_exit_code(true));
    }
    let mut installation = Installation::read_host_config(host, &user.home)?;
    if remove {
        installation.remove_server(&name, &tools)?;
    } else {
        if !flags.is_empty() && installation.is_provided_by_plugin(&name)? {
            return Err(Code::InvalidArgument
.error("The server is provided by the plugin, which accepts no flags. Remove the plugin and rerun this command.")
                .into());
        }
        let human_check = require_human(
            &Directories::locate_directories(options).map_or(user.state, |directories| directories.state),
        );
        if allow_read_only {
            human_check.clone()?;
        }
        installation.add_server(&build_registration()?)?;
        if installation.is_allowlist_incomplete(&name, &tools)? {
            if allow_read_only || (human_check.is_ok() && confirm_tool_allowlist(&tools)?) {
                installation.allow_tools(&name, &tools)?;
            } else {
                installation.notes.push("The host will prompt for each status call. Rerun with --allow-read-only to avoid these prompts.".into());
            }
        }
    }
    let Installation { changes, notes, .. } = installation;
    let summary = if changes.is_empty() {
        "Nothing was changed.".into()
    } else {
        format!("Restart {} for the changes to take effect.", host.get_program_name())
    };
    format.print_report(&json!({"changes": changes, "notes": notes}), || {
        [changes.clone(), notes.clone(), vec![summary]].concat().join("\n")
    })?;
    Ok(to_exit_code(true))
}

fn confirm_tool_allowlist(tools: &[&str]) -> io::Result<bool> {
    let question =
        format!("Allow the host to call the read-only tools {} without asking you?", tools.join(", "));
    Ok(terminal::is_interactive()
        && futures::executor::block_on(terminal::LinePrompter::default().prompt_for_confirmation(&question))?)
}

/// Rebuilds the global flags of this invocation, with absolute paths, for the registered server.
fn build_global_flags(options: &Options) -> io::Result<Vec<String>> {
    let mut flags = Vec::new();
    if options.fixture {
        flags.push("--fixture".to_owned());
    }
    for (flag, path) in [
        ("--project-root", &options.project_root),
        ("--state-dir", &options.state_dir),
        ("--config", &options.config_file),
    ] {
        if let Some(path) = path {
            flags.extend([flag.into(), std::path::absolute(path)?.to_string_lossy().into_owned()]);
        }
    }
    Ok(flags)
}
