//! `loop`: repeats one task until it is complete.

use super::report::OutputFormat;
use super::run::JobArgs;
use super::watch::ApprovalArgs;
use super::{CliResult, to_exit_code};
use crate::supervisor::{Options, RuntimeContext, Task};
use crate::text;
use crate::workflow::looping::{self, Loop, LoopStatus};

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "the enum is constructed once per process")]
pub(super) enum LoopCommand {
    /// Start a loop, or resume an incomplete one
    Run {
        /// The name that identifies the loop in later commands
        name: String,
        /// The task, or - to read it from stdin
        #[arg(long, value_name = "TEXT")]
        task: String,
        /// Maximum number of iterations, including those of earlier runs
        #[arg(long, value_name = "N", default_value = "10")]
        max_iterations: u32,
        /// End the loop when this command succeeds
        #[arg(long, value_name = "COMMAND")]
        verify: Option<String>,
        /// Stream the agent's output
        #[arg(long)]
        stream: bool,
        #[command(flatten)]
        job_args: JobArgs,
        #[command(flatten)]
        approval_args: ApprovalArgs,
    },
    /// Stop a loop after its current iteration
    Stop {
        name: String,
        #[command(flatten)]
        format: OutputFormat,
    },
    /// Show a loop's status and iteration count
    Status {
        name: String,
        #[command(flatten)]
        format: OutputFormat,
    },
}

pub(super) fn run_loop_command(options: &Options, command: LoopCommand) -> CliResult {
    let (state, format, is_stopping) = match command {
        LoopCommand::Run { name, task, max_iterations, verify, stream, job_args, approval_args } => {
            let task = super::values::read_prompt(task)?;
            return approval_args.run_with_watcher(options, async |watcher| {
                let supervisor = watcher.supervisor.clone();
                let task = job_args.configure_task(&supervisor, Task::new(task)).await?;
                if !watcher.confirm_verify_commands(verify.iter().cloned().collect()).await? {
                    return Ok(to_exit_code(false));
                }
                let event_sender = watcher.subscribe_to_run(stream);
                watcher
                    .follow_job(
                        Loop { name, task, max_iterations, verify_command: verify }
                            .start_loop(&supervisor, event_sender),
                    )
                    .await
            });
        }
        LoopCommand::Stop { name, format } => {
            (looping::request_loop_stop(&RuntimeContext::load_without_rules(options)?, &name)?, format, true)
        }
        LoopCommand::Status { name, format } => {
            (looping::read_loop_state(&RuntimeContext::load_without_rules(options)?, &name)?, format, false)
        }
    };
    format.print_report(&state, || {
        let stop_note = if is_stopping && state.status == LoopStatus::Running {
            " The loop stops after the current iteration."
        } else {
            ""
        };
        let status = text::get_wire_name(&state.status).replace('_', " ");
        format!(
            "Loop {}: {status}, after {} iterations.{stop_note}\n{}",
            state.name, state.iterations, state.answer
        )
        .trim_end()
        .into()
    })?;
    Ok(to_exit_code(true))
}
