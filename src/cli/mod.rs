//! The command-line interface: argument parsing, dispatch, signal handling and exit codes.

mod approvals;
mod audit;
mod changes;
mod console;
mod demo;
mod help;
mod helper;
mod import;
mod install;
mod jobs;
mod logging;
mod login;
mod looping;
mod memory;
mod plans;
mod policy;
mod progress_table;
mod project;
mod report;
mod run;
mod serve;
#[cfg(feature = "otel")]
mod telemetry;
mod terminal;
mod trust;
mod usage;
mod values;
mod watch;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches, Parser, Subcommand};
pub use helper::init;
use tokio::signal::unix::{SignalKind, signal};

use crate::api::{Code, Error};
use crate::config::PROJECT_FILE;
use crate::supervisor::{Directories, Options, RuntimeContext, Supervisor};
use crate::{os, text};

/// Lets one coding assistant delegate work to another, and gates every edit and command.
///
/// With no subcommand, runs the MCP server on stdio.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    server: serve::ServerArgs,
    #[command(flatten)]
    global_args: GlobalArgs,
    #[command(subcommand)]
    command: Option<CliCommand>,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct GlobalArgs {
    /// The project directory [default: the current directory]
    #[arg(long, global = true, value_name = "DIR")]
    project_root: Option<PathBuf>,
    /// A private directory outside the project [default: one per project, in the user's state directory]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Use this file instead of the user's copilot-supervisor/config.toml
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use the built-in deterministic test agent instead of Copilot
    #[arg(long, global = true)]
    fixture: bool,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Supervise a sample bug fix by the built-in test agent, in a temporary directory
    Demo(demo::DemoArgs),
    /// Run one job from the terminal
    Run(run::RunArgs),
    /// Run a job with an agent type, or list the agent types
    #[command(subcommand)]
    Agent(run::AgentCommand),
    /// Generate a plan from a specification or a template
    Plan(plans::PlanArgs),
    /// Run a plan, or resume it
    Exec(plans::ExecArgs),
    /// Run several agents on one task
    #[command(subcommand)]
    Swarm(plans::SwarmCommand),
    /// Repeat a task until it is complete
    #[command(subcommand)]
    Loop(looping::LoopCommand),
    /// Store, search and consolidate memory entries
    Memory(memory::MemoryArgs),
    /// Monitor the project's jobs and decide requests in a full-screen terminal UI
    Console,
    /// List and decide pending requests, and answer questions, as the human
    Approvals(approvals::ApprovalsArgs),
    /// Show, apply and discard a staged job's changes
    Changes {
        #[command(subcommand)]
        command: changes::ChangesCommand,
        #[command(flatten)]
        format: report::OutputFormat,
    },
    /// Convert the rules, servers, settings and memory of Claude Code, Codex or copilot-flow
    Import(import::ImportArgs),
    /// Check a request against the rules, suggest rules, or replay past requests
    Policy(policy::PolicyArgs),
    /// Enable the allow rules and programs in the project's configuration, until the file changes
    Trust(trust::TrustArgs),
    /// Wait until a job needs a decision or ends
    Wait(jobs::WaitArgs),
    /// List, show and forget jobs
    Jobs(jobs::JobsArgs),
    /// Show tokens, AI credits and costs
    Usage(usage::UsageArgs),
    /// Show, export and verify the audit log
    Audit(audit::AuditArgs),
    /// Sign in to Copilot for supervised jobs, if your existing login cannot be used
    Login(login::LoginArgs),
    /// Register the server and its skill with Claude Code or Codex
    Install(install::InstallArgs),
    /// Check the installation, and test the gate on the installed Copilot CLI without using credits
    Doctor(report::OutputFormat),
    /// Create a project's starter files, without overwriting existing ones
    Init {
        #[command(flatten)]
        init_options: crate::setup::init::InitOptions,
        #[command(flatten)]
        format: report::OutputFormat,
    },
    /// Check configuration, plans, agent files and skills
    Validate {
        /// The files to check [default: all such files of the project and the user]
        files: Vec<PathBuf>,
        #[command(flatten)]
        format: report::OutputFormat,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
    /// Print the JSON Schema of the configuration file or the plan file
    Schema { of: help::SchemaKind },
}

impl CliCommand {
    /// Returns whether the command uses the enclosing project when `project_root` is a subdirectory without a
    /// store. Such a command must not create a store there, which would hide the enclosing project's jobs.
    fn should_use_enclosing_project(&self, project_root: &Path) -> bool {
        match self {
            Self::Approvals(_)
            | Self::Audit(_)
            | Self::Changes { .. }
            | Self::Console
            | Self::Jobs(_)
            | Self::Usage(_)
            | Self::Wait(_) => true,
            Self::Loop(command) => !matches!(command, looping::LoopCommand::Run { .. }),
            Self::Doctor(_) => !project_root.join(PROJECT_FILE).exists(),
            Self::Memory(arguments) => arguments.needs_existing_store(),
            Self::Policy(arguments) => arguments.needs_existing_store(),
            _ => false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum CliError {
    #[error(transparent)]
    Supervisor(#[from] Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A command's exit code, or the error that aborted it.
type CliResult = Result<ExitCode, CliError>;

/// Parses the process's arguments and runs the selected subcommand or the MCP server.
pub fn main() -> ExitCode {
    init();
    let mut matches = help::build_command().get_matches();
    if let Err(error) = reject_misplaced_server_flags(&matches) {
        return report_result(Err(error.into()));
    }
    let parsed = Cli::from_arg_matches_mut(&mut matches);
    let Cli { global_args, server, command } = parsed.unwrap_or_else(|error| error.exit());
    let mut options = Options {
        project_root: global_args.project_root,
        state_dir: global_args.state_dir,
        config_file: global_args.config,
        fixture: global_args.fixture,
        ..Options::default()
    };
    if let Some(command) = &command
        && let Ok(directories) = Directories::locate_directories(&options)
        && command.should_use_enclosing_project(&directories.project)
        && let Some(enclosing_options) = directories.find_enclosing_project(&options)
    {
        options = enclosing_options;
    }
    let result = match command {
        None => serve::run_server(&options, &server),
        Some(CliCommand::Demo(arguments)) => demo::run_demo(&arguments),
        Some(CliCommand::Run(arguments)) => run::run_job(&options, arguments),
        Some(CliCommand::Agent(command)) => run::run_agent_command(&options, command),
        Some(CliCommand::Plan(arguments)) => plans::run_plan_authoring(&options, arguments),
        Some(CliCommand::Exec(arguments)) => plans::run_exec(&options, arguments),
        Some(CliCommand::Swarm(command)) => plans::run_swarm(&options, command),
        Some(CliCommand::Loop(command)) => looping::run_loop_command(&options, command),
        Some(CliCommand::Memory(arguments)) => memory::run_memory(&options, arguments),
        Some(CliCommand::Approvals(arguments)) => approvals::run_approvals(&options, arguments),
        Some(CliCommand::Console) => console::run_console_command(&options),
        Some(CliCommand::Import(arguments)) => import::run_import(&options, arguments),
        Some(CliCommand::Policy(arguments)) => policy::run_policy(&options, arguments),
        Some(CliCommand::Trust(arguments)) => trust::run_trust(&options, arguments),
        Some(CliCommand::Changes { command, format }) => changes::run_changes(&options, command, format),
        Some(CliCommand::Wait(arguments)) => jobs::run_wait(&options, arguments),
        Some(CliCommand::Jobs(arguments)) => jobs::run_jobs(&options, arguments),
        Some(CliCommand::Usage(arguments)) => usage::run_usage(&options, arguments),
        Some(CliCommand::Audit(arguments)) => audit::run_audit(&options, arguments),
        Some(CliCommand::Login(arguments)) => login::run_login(&options, arguments),
        Some(CliCommand::Install(arguments)) => install::run_install(&options, arguments),
        Some(CliCommand::Doctor(format)) => project::run_doctor(&options, format),
        Some(CliCommand::Init { init_options, format }) => project::run_init(&options, &init_options, format),
        Some(CliCommand::Validate { files, format }) => project::run_validate(&options, &files, format),
        Some(CliCommand::Completions { shell }) => help::print_completions(shell),
        Some(CliCommand::Man) => help::print_man_page(),
        Some(CliCommand::Schema { of }) => help::print_schema(of),
    };
    report_result(result)
}

/// Rejects server flags that precede a subcommand. They would have no effect, and an ignored
/// `--approver human` would mislead the user.
fn reject_misplaced_server_flags(matches: &ArgMatches) -> Result<(), Error> {
    let Some(command) = matches.subcommand_name() else { return Ok(()) };
    let server = serve::ServerArgs::augment_args(clap::Command::default());
    let is_on_command_line = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
    let Some(id) = server.get_arguments().map(|flag| flag.get_id().as_str()).find(is_on_command_line) else {
        return Ok(());
    };
    let hint = if command == "install" { "Pass the flag at the end, after `--`." } else { "Remove it." };
    let flag = id.replace('_', "-");
    Err(Code::InvalidArgument.error(format!("--{flag} is a flag of the server, not of `{command}`. {hint}")))
}

/// Validates `flags` at installation time, because a host would hide the server's usage error.
fn validate_server_flags(flags: &[String]) -> Result<(), Error> {
    let arguments = [env!("CARGO_PKG_NAME")].into_iter().chain(flags.iter().map(String::as_str));
    match help::build_command()
        .try_get_matches_from(arguments)
        .and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(Cli {
            command: None,
            global_args: GlobalArgs { project_root: None, state_dir: None, config: None, fixture: false },
            ..
        }) => Ok(()),
        // Paths before `--` are made absolute, so that they cannot resolve to a project's file.
        Ok(Cli { command: None, .. }) => Err(Code::InvalidArgument
            .error("Put --config, --state-dir, --project-root and --fixture before the `--`.")),
        _ => Err(Code::InvalidArgument.error(format!(
            "Invalid server flags `{}`. Run `copilot-supervisor --help` to list the valid flags.",
            flags.join(" ")
        ))),
    }
}

fn report_result(result: CliResult) -> ExitCode {
    result.unwrap_or_else(|error| {
        if !matches!(&error, CliError::Io(error) if error.kind() == io::ErrorKind::BrokenPipe) {
            _ = writeln!(io::stderr(), "error: {}", text::escape_control_chars(&error.to_string()));
        }
        let is_usage_error = matches!(error, CliError::Supervisor(Error { code: Code::InvalidArgument, .. }));
        ExitCode::from(if is_usage_error { 2 } else { 1 })
    })
}

/// Runs `operation` on a single-threaded runtime, and does not wait for blocked reads at shutdown.
fn block_on_runtime(operation: impl Future<Output = CliResult>) -> CliResult {
    os::platform::configure_allocator();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        // With SIGXFSZ handled, exceeding the file size limit fails the write instead of killing the process.
        let _file_too_large = signal(SignalKind::from_raw(nix::sys::signal::Signal::SIGXFSZ as i32))?;
        operation.await
    });
    runtime.shutdown_background();
    result
}

fn with_supervisor(
    context: RuntimeContext,
    operation: impl AsyncFnOnce(&Supervisor) -> CliResult,
) -> CliResult {
    block_on_runtime(async {
        let supervisor = Supervisor::new(context);
        let result = operation(&supervisor).await;
        supervisor.shut_down().await;
        result
    })
}

/// Installs the signal handlers immediately. The future resolves on the first SIGINT, SIGTERM or SIGHUP.
fn listen_for_stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

fn to_exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
