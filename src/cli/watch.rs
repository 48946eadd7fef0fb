//! Follows a job to completion on a terminal, and handles its requests and questions.
//! The agent's output goes to stdout; all other text goes to stderr.

use std::io::{self, Write};

use super::progress_table::ProgressTable;
use super::{CliError, CliResult, listen_for_stop_signal, logging, terminal, to_exit_code, with_supervisor};
use crate::api::{
    ApprovalView, Decider, Decision, JobId, JobView, Kind, Part, QuestionView, Result, Status, limits,
};
use crate::gate::BuiltInRule;
use crate::policy::RuleAction;
use crate::supervisor::{
    Answer, Disposal, Message, Options, Reader, RuntimeContext, Supervisor, Until, require_human,
};
use crate::text;
use crate::workflow::RunEventSender;

// The flags of every command that runs jobs.
#[derive(clap::Args, Clone)]
pub(super) struct ApprovalArgs {
    /// How to handle requests that need a decision [default: prompt on a terminal, otherwise deny]
    #[arg(long, value_name = "ACTION")]
    on_ask: Option<OnAsk>,
    /// Allow commands with this prefix for this run (repeatable)
    #[arg(long, value_name = "COMMAND")]
    allow: Vec<String>,
    /// Print only the final job status, as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnAsk {
    /// Prompt on this terminal
    Prompt,
    /// Wait for a decision from `console` or `approvals`
    Wait,
    /// Deny the request and let the agent continue
    Deny,
}

pub(super) struct JobWatcher {
    pub supervisor: Supervisor,
    on_ask: OnAsk,
    should_print_output: bool,
    output_printer: terminal::JobPartPrinter,
    prompter: terminal::LinePrompter,
    progress_table: ProgressTable,
    /// The `verify` commands that the human allowed at launch.
    approved_verify_commands: Vec<String>,
}

impl ApprovalArgs {
    pub(super) fn run_with_watcher(
        &self,
        options: &Options,
        operation: impl AsyncFnOnce(&mut JobWatcher) -> CliResult,
    ) -> CliResult {
        let mut context = RuntimeContext::load_context(&Options {
            allowed_commands: self.allow.clone(),
            ..options.clone()
        })?;
        let _logging = logging::start_logging(&context, tracing::Level::WARN);
        let on_ask =
            self.on_ask.unwrap_or(if terminal::is_interactive() { OnAsk::Prompt } else { OnAsk::Deny });
        if on_ask == OnAsk::Prompt || !self.allow.is_empty() {
            require_human(&context.directories.state)?;
        }
        if let Some(notice) = context.config_reloader.load_snapshot()?.format_notice() {
            writeln!(io::stderr(), "note: {notice}")?;
        }
        if on_ask != OnAsk::Deny {
            context.limits.approval_timeout = limits::NO_TIMEOUT;
        }
        with_supervisor(context, async |supervisor| {
            operation(&mut JobWatcher {
                supervisor: supervisor.clone(),
                on_ask,
                should_print_output: !self.json,
                output_printer: terminal::JobPartPrinter::default(),
                prompter: terminal::LinePrompter::default(),
                progress_table: ProgressTable::default(),
                approved_verify_commands: Vec::new(),
            })
            .await
        })
    }
}

impl JobWatcher {
    /// Returns the sender for a group's events, and enables the progress table.
    pub(super) fn subscribe_to_run(&mut self, includes_text: bool) -> RunEventSender {
        self.progress_table.subscribe_to_run(includes_text, self.should_print_output)
    }

    /// Prompts once for the `verify` commands that no rule allows. Returns false if the human declines.
    pub(super) async fn confirm_verify_commands(
        &mut self,
        mut commands: Vec<String>,
    ) -> Result<bool, CliError> {
        let policy = &self.supervisor.current_rules().await?.policy;
        let agent = &self.supervisor.setup().default_agent;
        commands.sort();
        commands.dedup();
        commands.retain(|command_line| {
            policy.explain_request(agent, &policy.context.build_request(Kind::Execute, command_line)).decision
                != RuleAction::Allow
        });
        if self.on_ask == OnAsk::Deny {
            for command_line in &commands {
                writeln!(
                    io::stderr(),
                    "warning: there is no terminal prompt to approve `{}`, so its check will fail. Pass the command to --allow.",
                    text::escape_control_chars(command_line)
                )?;
            }
        }
        if commands.is_empty() || self.on_ask != OnAsk::Prompt {
            return Ok(true);
        }
        writeln!(
            io::stderr(),
            "After each attempt, these commands run in the sandbox on code that an agent has changed:"
        )?;
        for command_line in &commands {
            writeln!(
                io::stderr(),
                "    {}",
                text::escape_control_chars(command_line).replace('\n', "\n    ")
            )?;
        }
        self.approved_verify_commands = commands;
        Ok(self.prompter.prompt_for_confirmation("Allow these commands for this run?").await?)
    }

    /// Starts a job and follows it to completion. A stop signal cancels the job.
    pub(super) async fn follow_job(&mut self, start_job: impl Future<Output = Result<JobId>>) -> CliResult {
        let mut stop = std::pin::pin!(listen_for_stop_signal()?);
        let job = tokio::select! {
            job = start_job => job?,
            () = &mut stop => return Ok(to_exit_code(false)),
        };
        let (view, was_signalled) = tokio::select! {
            view = self.wait_for_completion(&job) => (view?, false),
            () = &mut stop => {
                // After SIGHUP the write fails, but the job must still be cancelled.
                if self.progress_table.is_subscribed() {
                    _ = self.progress_table.clear_table().and_then(|()| writeln!(io::stderr(), "\nCancelling. Completed results are retained."));
                }
                (self.supervisor.cancel(&job, Reader::Passing).await?, true)
            }
        };
        self.progress_table.print_final_table()?;
        self.print_output(&job).await?;
        self.output_printer.end_line(&mut io::stdout())?;
        if self.should_print_output {
            writeln!(io::stderr(), "{}", terminal::format_job_headline(&view))?;
        } else {
            writeln!(io::stdout(), "{}", text::format_json(&view))?;
        }
        if view.status == Status::Completed
            && !view.phases.is_empty()
            && self.on_ask == OnAsk::Prompt
            && !was_signalled
        {
            tokio::select! {
                result = self.offer_changes(&view) => result?,
                () = stop => {}
            }
        }
        match view.error {
            Some(error) => Err(error.into()),
            None => Ok(to_exit_code(view.status == Status::Completed)),
        }
    }

    async fn offer_changes(&mut self, view: &JobView) -> Result<(), CliError> {
        if view.result.as_ref().is_none_or(|result| result.change_set_hash.is_none()) {
            return Ok(());
        }
        let review = self.supervisor.review(&view.job_id).await?;
        writeln!(io::stderr(), "\n{}", text::escape_control_chars(review.text.trim_end()))?;
        if self.prompter.prompt_for_confirmation("Apply these changes to the project?").await? {
            let by = Decider::Human { via: "terminal".into() };
            let disposal =
                Disposal { hash: Some(review.change_set_hash), paths: Vec::new(), discards: false, by };
            let file_count = self.supervisor.dispose(&view.job_id, disposal).await?.paths.len();
            writeln!(io::stderr(), "Applied to {}.", text::format_count(file_count, "file"))?;
        }
        Ok(())
    }

    async fn wait_for_completion(&mut self, job: &JobId) -> Result<JobView, CliError> {
        loop {
            let is_streaming = self.should_print_output && !self.progress_table.is_subscribed();
            let until = if is_streaming {
                Until::NeededOrOutputPast(self.output_printer.offset)
            } else {
                Until::Needed
            };
            let view = tokio::select! {
                view = self.supervisor.wait(job, Reader::Passing, until, limits::NO_TIMEOUT) => view?,
                error = self.progress_table.display_progress() => return Err(error.into()),
            };
            if view.status.has_ended() {
                return Ok(view);
            }
            self.progress_table.clear_table()?;
            self.print_output(job).await?;
            if let Some(approval) = view.approvals.into_iter().next() {
                self.output_printer.end_line(&mut io::stdout())?;
                self.handle_request(job, approval).await?;
            } else if let Some(question) = view.questions.into_iter().next() {
                self.output_printer.end_line(&mut io::stdout())?;
                self.handle_question(job, question).await?;
            }
        }
    }

    async fn print_output(&mut self, job: &JobId) -> Result<(), CliError> {
        if self.should_print_output {
            self.output_printer
                .print_unread_text(&self.supervisor, job, Part::Output, &mut io::stdout())
                .await?;
        }
        Ok(())
    }

    async fn handle_question(&mut self, job: &JobId, question: QuestionView) -> Result<(), CliError> {
        writeln!(io::stderr(), "{}", question.describe())?;
        let answered = self.supervisor.wait(
            job,
            Reader::Passing,
            Until::Answered(question.id.clone()),
            limits::NO_TIMEOUT,
        );
        let (text, by) = match self.on_ask {
            OnAsk::Wait => {
                writeln!(io::stderr(), "Waiting for an answer in `copilot-supervisor console`.")?;
                return Ok(answered.await.map(drop)?);
            }
            OnAsk::Deny => (String::new(), Decider::Rule { rule: BuiltInRule::OnAskDeny.to_string() }),
            OnAsk::Prompt => tokio::select! {
                input = self.prompter.prompt_for_line("Your answer: ") => (input?, Decider::Human { via: "terminal".into() }),
                _ = answered => return Ok(writeln!(io::stderr(), "\nThe question was answered elsewhere.")?),
            },
        };
        let text = match text.trim() {
            "" => QuestionView::UNANSWERED.to_owned(),
            answer => answer.to_owned(),
        };
        if let Err(error) = self.supervisor.tell(job, Message { text, question: Some(question.id) }, by).await
        {
            writeln!(io::stderr(), "{error}")?;
        }
        Ok(())
    }

    async fn handle_request(&mut self, job: &JobId, approval: ApprovalView) -> Result<(), CliError> {
        // A request without `from` is the group's `verify` command; an agent's request always has `from`.
        if approval.from.is_none()
            && approval
                .command
                .as_ref()
                .is_some_and(|command_line| self.approved_verify_commands.contains(command_line))
        {
            let approval_id = approval.id.clone();
            let by = Decider::Human { via: "terminal, at launch".into() };
            let answer =
                Answer { approvals: vec![approval.id], decision: Decision::Approve, by, reason: None };
            if let Err(error) = self.supervisor.decide(job, answer).await {
                tracing::warn!("cannot approve the verify command of request {approval_id}: {error}");
            }
            return Ok(());
        }
        writeln!(io::stderr(), "{}", approval.describe())?;
        let resolved = self.supervisor.wait(
            job,
            Reader::Passing,
            Until::Settled(approval.id.clone()),
            limits::NO_TIMEOUT,
        );
        if self.on_ask == OnAsk::Wait {
            writeln!(
                io::stderr(),
                "Waiting for `copilot-supervisor console`, or `approvals approve {}`.",
                approval.id
            )?;
            return Ok(resolved.await.map(drop)?);
        }
        let (decision, by, reason) = if self.on_ask == OnAsk::Deny {
            writeln!(
                io::stderr(),
                "Denied: there is no terminal prompt to approve the request. Run on a terminal to be prompted, or pass --allow for a command."
            )?;
            let reason = if approval.from.is_none() && self.progress_table.is_subscribed() {
                "Nobody was there to approve it."
            } else {
                "Nobody is here to approve edits or commands. Do what you can without them."
            };
            (Decision::Deny, Decider::Rule { rule: BuiltInRule::OnAskDeny.to_string() }, Some(reason.into()))
        } else {
            if approval.truncated {
                writeln!(io::stderr(), "The summary is truncated. Full request:")?;
                let mut request_printer = terminal::JobPartPrinter::default();
                request_printer
                    .print_unread_text(
                        &self.supervisor,
                        job,
                        Part::Approval(approval.id.clone()),
                        &mut io::stderr(),
                    )
                    .await?;
                request_printer.end_line(&mut io::stderr())?;
            }
            let (decision, reason) = tokio::select! {
                answer = self.prompter.prompt_for_decision() => answer?,
                _ = resolved => return Ok(writeln!(io::stderr(), "\nThe request was resolved elsewhere.")?),
            };
            (decision, Decider::Human { via: "terminal".into() }, reason)
        };
        if let Err(error) =
            self.supervisor.decide(job, Answer { approvals: vec![approval.id], decision, by, reason }).await
        {
            writeln!(io::stderr(), "{error}")?;
        }
        Ok(())
    }
}
