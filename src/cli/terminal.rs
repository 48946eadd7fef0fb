//! Prompts and job summaries on a terminal. Control characters in agent text are escaped.

use std::io::{self, BufRead, IsTerminal, Write};

use nix::sys::termios::{FlushArg, tcflush};
use tokio::sync::oneshot;

use super::CliError;
use crate::api::{Decision, JobId, JobResult, JobView, Part};
use crate::supervisor::{Reader, Supervisor};
use crate::text;

/// Prints a part of a job incrementally: each call resumes at `offset`.
#[derive(Default)]
pub(super) struct JobPartPrinter {
    pub offset: u64,
    is_mid_line: bool,
}

impl JobPartPrinter {
    pub(super) async fn print_unread_text(
        &mut self,
        supervisor: &Supervisor,
        job: &JobId,
        part: Part,
        writer: &mut impl Write,
    ) -> Result<(), CliError> {
        loop {
            let page = supervisor.read(job, part.clone(), self.offset, Reader::Passing).await?;
            if page.omitted_bytes > 0 {
                writeln!(writer, "\n[{} bytes omitted]", page.omitted_bytes)?;
            }
            // Events and requests are JSON, and must remain valid after escaping.
            let escaped_text = if part == Part::Output {
                text::escape_control_chars(&page.text)
            } else {
                text::escape_json_control_chars(&page.text)
            };
            writer.write_all(escaped_text.as_bytes())?;
            self.is_mid_line = page.text.chars().next_back().map_or(self.is_mid_line, |last| last != '\n');
            self.offset = page.next_offset.unwrap_or(page.total_bytes);
            if page.next_offset.is_none() {
                return Ok(writer.flush()?);
            }
        }
    }

    pub(super) fn end_line(&mut self, writer: &mut impl Write) -> io::Result<()> {
        if std::mem::take(&mut self.is_mid_line) { writeln!(writer) } else { Ok(()) }
    }
}

pub(super) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Reads answers from stdin. If a prompt is cancelled, the next prompt reuses its pending read.
#[derive(Default)]
pub(super) struct LinePrompter {
    pending_read: Option<oneshot::Receiver<io::Result<String>>>,
}

impl LinePrompter {
    /// Returns an empty string at end of input.
    pub(super) async fn prompt_for_line(&mut self, prompt: &str) -> io::Result<String> {
        // Discards input typed before the prompt. `tcflush` fails if stdin is not a terminal.
        _ = tcflush(io::stdin(), FlushArg::TCIFLUSH);
        self.pending_read.take_if(|receiver| receiver.try_recv().is_ok());
        write!(io::stderr(), "{prompt}")?;
        let line = self.pending_read.get_or_insert_with(spawn_line_reader).await.map_err(io::Error::other)?;
        self.pending_read = None;
        line
    }

    pub(super) async fn prompt_for_confirmation(&mut self, question: &str) -> io::Result<bool> {
        Ok(["y", "yes"].contains(
            &self.prompt_for_line(&format!("{question} [y/N] ")).await?.trim().to_lowercase().as_str(),
        ))
    }

    /// Repeats the prompt until the answer is valid. End of input is a denial.
    pub(super) async fn prompt_for_decision(&mut self) -> io::Result<(Decision, Option<String>)> {
        loop {
            let line = self
                .prompt_for_line("Allow this once? [y]es, [N]o, or `no REASON` to deny and continue: ")
                .await?;
            let (word, rest) = line.trim().split_once([' ', ',', ':']).unwrap_or((line.trim(), ""));
            match (word.to_lowercase().as_str(), rest.trim()) {
                ("y" | "yes", "") => return Ok((Decision::Approve, None)),
                ("" | "n" | "no", "") => return Ok((Decision::Deny, None)),
                ("" | "n" | "no", reason) => return Ok((Decision::Deny, Some(reason.to_owned()))),
                _ => {}
            }
        }
    }
}

fn spawn_line_reader() -> oneshot::Receiver<io::Result<String>> {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || {
        let mut line = String::new();
        sender.send(io::stdin().lock().read_line(&mut line).map(|_| line))
    });
    receiver
}

pub(super) fn format_job_headline(view: &JobView) -> String {
    let status = text::get_wire_name(&view.status);
    let agent = view.agent.as_deref().unwrap_or_default();
    let details = view
        .result
        .as_ref()
        .map(format_result_summary)
        .or(view.activity.clone())
        .map(|details| format!(": {details}"));
    let line = format!(
        "Job {} {status} ({agent}, session {}){}",
        view.job_id,
        view.session_id,
        details.unwrap_or_default()
    );
    let hash = view.result.as_ref().and_then(|result| result.change_set_hash.as_ref());
    let review_hint = hash.map(|hash| {
        format!(
            "Staged. Review with `changes show {0}`, then `changes apply {0} --hash {hash}`.",
            view.job_id
        )
    });
    text::escape_control_chars(
        &[Some(line), view.blocked.clone(), review_hint].into_iter().flatten().collect::<Vec<_>>().join("\n"),
    )
    .into_owned()
}

fn format_result_summary(result: &JobResult) -> String {
    let mut summary = format!("{} approved, {} denied", result.approved, result.denied);
    if result.expired > 0 {
        summary += &format!(", {} expired", result.expired);
    }
    if let Some(usage) = result.usage {
        summary += &format!("; {} tokens", usage.total_tokens);
        if let Some(credits) = usage.ai_credits {
            summary += &format!(", {credits} AI credits");
        }
    }
    if let Some(cost) = &result.cost {
        summary += &format!("; {cost}");
    }
    if !result.changed_files.is_empty() {
        summary += &format!("; changed {}", result.changed_files.join(", "));
    }
    if result.more_changed_files > 0 {
        summary += &format!(" and {} more", result.more_changed_files);
    }
    if !result.omitted_files.is_empty() {
        summary += &format!("; not in the staged copy: {}", result.omitted_files.join(", "));
    }
    if result.more_omitted_files > 0 {
        summary += &format!(" and {} more", result.more_omitted_files);
    }
    summary
}
