//! Hidden subcommands that run the supervisor's helper processes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use super::{CliResult, report_result};
use crate::agent::subcommands;
use crate::supervisor::Helper;
use crate::{fixture, helper};

#[derive(Parser)]
enum HelperCommand {
    #[command(name = subcommands::REAPER)]
    Reaper { program: OsString, arguments: Vec<OsString> },
    #[cfg(target_os = "linux")]
    Confine { sandbox_policy: String, program: OsString, arguments: Vec<OsString> },
    #[command(name = subcommands::HOOK)]
    CopilotHook { socket_directory: PathBuf, event: String },
    #[command(name = subcommands::BRIDGE)]
    Bridge { socket_directory: PathBuf, server: String },
    #[command(name = subcommands::FIXTURE_AGENT)]
    FixtureAgent(fixture::agent::FaultInjectionOptions),
}

/// Runs the helper entry point if this process was started as a helper; otherwise returns immediately.
///
/// Call this first in `main`. The supervisor re-executes your program for each agent's helper processes, and
/// in such a process this function never returns. It reserves the first arguments `keeper`, `confine`,
/// `copilot-hook`, `bridge` and `fixture-agent`.
pub fn init() -> Helper {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|subcommand| subcommand.to_str().is_some_and(HelperCommand::has_subcommand))
    {
        std::process::exit(i32::from(report_result(run_helper(HelperCommand::parse())) != ExitCode::SUCCESS));
    }
    Helper::from_current_executable()
}

fn run_helper(command: HelperCommand) -> CliResult {
    match command {
        HelperCommand::Reaper { program, arguments } => {
            return Ok(super::to_exit_code(helper::run_reaper(program, arguments)?));
        }
        #[cfg(target_os = "linux")]
        HelperCommand::Confine { sandbox_policy, program, arguments } => {
            helper::run_confined(&sandbox_policy, program, arguments)
        }
        HelperCommand::CopilotHook { socket_directory, event } => helper::run_hook(&socket_directory, &event),
        HelperCommand::Bridge { socket_directory, server } => helper::run_bridge(&socket_directory, server),
        HelperCommand::FixtureAgent(fault_options) => fixture::agent::run_agent(fault_options),
    }?;
    Ok(ExitCode::SUCCESS)
}
