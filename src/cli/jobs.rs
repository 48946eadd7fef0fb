//! `jobs` and `wait`: query the project's jobs across all supervisors.

use std::time::Duration;

use serde_json::json;

use super::report::{self, OutputFormat};
use super::{CliResult, terminal, to_exit_code, with_supervisor};
use crate::api::{ApprovalView, JobId, JobRow, JobView, Part, QuestionView, Status, limits};
use crate::supervisor::{Options, Reader, RuntimeContext, Until};
use crate::text;

#[derive(clap::Args)]
pub(super) struct JobsArgs {
    #[command(subcommand)]
    command: JobsCommand,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(clap::Subcommand)]
enum JobsCommand {
    /// List jobs, newest first
    List {
        /// Maximum number of jobs to list
        #[arg(long, default_value_t = 50, value_name = "COUNT")]
        limit: u32,
    },
    /// Show a job's state and result
    Show {
        job: JobId,
        /// Print the job's complete output or event log instead
        #[arg(long)]
        part: Option<JobPart>,
    },
    /// Permanently delete an ended job's content; the audit log's hash chain stays valid
    Forget { job: JobId },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum JobPart {
    Output,
    Events,
}

#[derive(clap::Args)]
pub(super) struct WaitArgs {
    job: JobId,
    #[command(flatten)]
    format: OutputFormat,
}

pub(super) fn run_jobs(options: &Options, JobsArgs { command, format }: JobsArgs) -> CliResult {
    with_supervisor(RuntimeContext::load_context(options)?, async |supervisor| {
        match command {
            JobsCommand::List { limit } => {
                let rows = supervisor.jobs(None, limit).await?;
                format.print_report(&json!({"items": rows}), || format_job_table(&rows))?;
            }
            JobsCommand::Show { job, part: Some(part) } => {
                let part = match part {
                    JobPart::Output => Part::Output,
                    JobPart::Events => Part::Events,
                };
                terminal::JobPartPrinter::default()
                    .print_unread_text(supervisor, &job, part, &mut std::io::stdout())
                    .await?;
            }
            JobsCommand::Show { job, part: None } => {
                let view = supervisor.wait(&job, Reader::Passing, Until::Ended, Duration::ZERO).await?;
                format.print_report(&view, || format_job_details(&view))?;
            }
            JobsCommand::Forget { job } => {
                let forgotten = supervisor.forget(&job).await?;
                let history_note = forgotten.history_kept_in.as_ref().map(|session| {
                    format!(" The agent's history is retained until session {session} is closed.")
                });
                format.print_report(&forgotten, || {
                    format!("Job {job} is forgotten.{}", history_note.unwrap_or_default())
                })?;
            }
        }
        Ok(to_exit_code(true))
    })
}

pub(super) fn run_wait(options: &Options, WaitArgs { job, format }: WaitArgs) -> CliResult {
    with_supervisor(RuntimeContext::load_context(options)?, async |supervisor| {
        let view = supervisor.wait(&job, Reader::Passing, Until::Needed, limits::NO_TIMEOUT).await?;
        format.print_report(&view, || format_job_details(&view))?;
        Ok(to_exit_code(matches!(
            view.status,
            Status::WaitingApproval | Status::WaitingInput | Status::Completed
        )))
    })
}

fn format_job_table(rows: &[JobRow]) -> String {
    let format_cells = |row: &JobRow| {
        let status = row.code.map_or(text::get_wire_name(&row.status), |code| {
            format!("failed: {}", text::get_wire_name(&code))
        });
        vec![
            row.job_id.to_string(),
            row.session_id.to_string(),
            report::format_local_time(row.started),
            row.agent.clone(),
            status,
            text::truncate_middle(&row.task, 60),
        ]
    };
    if rows.is_empty() {
        "No jobs.".into()
    } else {
        report::format_table(
            &["job", "session", "started", "agent", "status", "task"],
            rows.iter().map(format_cells),
        )
    }
}

fn format_job_details(view: &JobView) -> String {
    let mut lines = vec![terminal::format_job_headline(view)];
    lines.extend(view.error.iter().map(ToString::to_string));
    lines.extend(view.approvals.iter().map(ApprovalView::describe));
    lines.extend(view.questions.iter().map(QuestionView::describe));
    lines.extend(
        view.phases.iter().map(|phase| format!("Phase {}: {}", phase.id, text::get_wire_name(&phase.status))),
    );
    if let Some(result) = &view.result {
        lines.extend(result.findings.iter().map(|finding| {
            let line = finding.line.map(|line| format!(":{line}")).unwrap_or_default();
            format!("- [{}] {}{line}: {}", text::get_wire_name(&finding.severity), finding.file, finding.text)
        }));
        lines.extend(
            result.may_have_run.iter().map(|action| {
                format!("Approved, and may have run: {}", report::escape_to_single_line(action))
            }),
        );
        if !result.text.is_empty() {
            lines.push(format!("\n{}", result.text));
        }
    }
    if view.omitted_bytes > 0 {
        lines.push(format!("[{} more bytes: jobs show {} --part output]", view.omitted_bytes, view.job_id));
    }
    lines.join("\n")
}
