//! Runs the MCP server, which is the default when no subcommand is given.

use std::process::ExitCode;

use super::{CliResult, block_on_runtime, listen_for_stop_signal, logging};
use crate::api::Family;
use crate::mcp;
use crate::supervisor::{HostPidFile, Options, RuntimeContext, Supervisor};

#[derive(clap::Args)]
#[group(id = "server")]
pub(super) struct ServerArgs {
    /// Who decides the requests that no rule allows or denies
    #[arg(long, default_value = "lead")]
    approver: ApproverRole,
    /// The set of MCP tools to offer
    #[arg(long, default_value = "core")]
    toolsets: mcp::Toolsets,
    /// The lead's model family, which reviews are routed away from [default: inferred from the host]
    #[arg(long, env = "COPILOT_COUNTERPART_LEAD_FAMILY", value_parser = ["anthropic", "openai", ""], hide_possible_values = true, value_name = "anthropic|openai")]
    lead_family: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ApproverRole {
    Lead,
    Human,
}

pub(super) fn run_server(options: &Options, arguments: &ServerArgs) -> CliResult {
    let context = RuntimeContext::load_context(&Options {
        asks_human: arguments.approver == ApproverRole::Human,
        ..options.clone()
    })?;
    let _logging = logging::start_logging(&context, tracing::Level::INFO);
    let _host_pid_file = match HostPidFile::create_locked(&context.directories.state) {
        Ok(pid_file) => Some(pid_file),
        Err(error) => {
            tracing::warn!(
                "cannot write the host's PID file in {}: {error}",
                context.directories.state.display()
            );
            None
        }
    };
    block_on_runtime(async {
        let stop = listen_for_stop_signal()?;
        let supervisor = Supervisor::new(context);
        supervisor.tidy_up();
        mcp::serve_stdio(
            supervisor,
            arguments.toolsets,
            arguments.lead_family.as_deref().map(Family::of).unwrap_or_default(),
            stop,
        )
        .await;
        Ok(ExitCode::SUCCESS)
    })
}
