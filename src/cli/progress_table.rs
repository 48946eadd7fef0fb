//! Shows a group's progress on stderr: a redrawn table on a terminal, and plain lines otherwise.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crossterm::cursor::MoveToPreviousLine;
use crossterm::terminal::{Clear, ClearType, DisableLineWrap, EnableLineWrap};
use tokio::sync::mpsc;

use super::report;
use crate::api::{PhaseStatus, PhaseView};
use crate::text;
use crate::workflow::{RunEvent, RunEventSender};

/// Interval at which the elapsed time of running phases is redrawn.
const REDRAW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ProgressTable {
    event_receiver: Option<mpsc::UnboundedReceiver<RunEvent>>,
    /// Each phase with the time of its last status change.
    phases: Vec<(PhaseView, Instant)>,
    is_terminal: bool,
    drawn_row_count: u16,
    is_text_on_stdout: bool,
    /// The output of each job since its last newline.
    partial_lines: HashMap<String, String>,
}

impl ProgressTable {
    pub(super) fn subscribe_to_run(
        &mut self,
        includes_text: bool,
        is_text_on_stdout: bool,
    ) -> RunEventSender {
        let (sender, receiver) = mpsc::unbounded_channel();
        let is_terminal =
            io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        *self = Self { event_receiver: Some(receiver), is_terminal, is_text_on_stdout, ..Self::default() };
        RunEventSender { channel: Some(sender), includes_text }
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.event_receiver.is_some()
    }

    /// Handles events and redraws the table. Returns only if a write fails.
    pub(super) async fn display_progress(&mut self) -> io::Error {
        loop {
            let Some(receiver) = &mut self.event_receiver else { return std::future::pending().await };
            let timeout = if self.is_terminal { REDRAW_INTERVAL } else { crate::api::limits::NO_TIMEOUT };
            let result = match tokio::time::timeout(timeout, receiver.recv()).await {
                Ok(None) => return std::future::pending().await,
                Ok(Some(event)) => self.handle_event(event).and_then(|()| self.drain_events()),
                Err(_) => Ok(()),
            };
            if let Err(error) = result.and_then(|()| self.draw_table()) {
                return error;
            }
        }
    }

    /// Erases the table, so that other output can be printed.
    pub(super) fn clear_table(&mut self) -> io::Result<()> {
        self.drain_events().and_then(|()| self.erase_rows())
    }

    pub(super) fn print_final_table(&mut self) -> io::Result<()> {
        self.clear_table()?;
        if self.phases.is_empty() {
            return Ok(());
        }
        writeln!(io::stderr(), "\n{}\n", format_phase_table(self.phases.iter()))
    }

    fn drain_events(&mut self) -> io::Result<()> {
        while let Some(event) = self.event_receiver.as_mut().and_then(|receiver| receiver.try_recv().ok()) {
            self.handle_event(event)?;
        }
        Ok(())
    }

    fn handle_event(&mut self, event: RunEvent) -> io::Result<()> {
        match event {
            RunEvent::Notice(line) => self.print_line(&line),
            RunEvent::Text(name, chunk) => {
                let buffer = self.partial_lines.entry(name.clone()).or_default();
                *buffer += &chunk;
                let complete_lines: String = buffer
                    .drain(..chunk.rfind('\n').map_or(0, |offset| buffer.len() - chunk.len() + offset + 1))
                    .collect();
                let lines: String = complete_lines
                    .lines()
                    .filter(|line| !line.is_empty())
                    .map(|line| format!("[{name}] {}\n", text::escape_control_chars(line)))
                    .collect();
                self.erase_rows()?;
                if self.is_text_on_stdout {
                    io::stdout().write_all(lines.as_bytes())
                } else {
                    io::stderr().write_all(lines.as_bytes())
                }
            }
            RunEvent::Phase(index, phase) => {
                let Some((stored_phase, status_change_time)) = self.phases.get_mut(index) else {
                    self.phases.push((phase, Instant::now()));
                    return Ok(());
                };
                let previous_status = std::mem::replace(stored_phase, phase.clone()).status;
                if previous_status == phase.status {
                    return Ok(());
                }
                *status_change_time = Instant::now();
                let error_suffix = phase.error.as_ref().map(|error| format!(": {error}"));
                if self.is_terminal && error_suffix.is_none() {
                    Ok(())
                } else {
                    self.print_line(&format!(
                        "{}: {}{}",
                        phase.id,
                        text::get_wire_name(&phase.status),
                        error_suffix.unwrap_or_default()
                    ))
                }
            }
        }
    }

    fn print_line(&mut self, line: &str) -> io::Result<()> {
        self.erase_rows()?;
        writeln!(io::stderr(), "{}", text::escape_control_chars(line).replace('\n', "\n    "))
    }

    /// Draws the phases that fit the terminal height, in priority order: running, failed, pending.
    fn draw_table(&mut self) -> io::Result<()> {
        if !self.is_terminal {
            return Ok(());
        }
        let max_row_count = crossterm::terminal::size()
            .map_or(24, |(_, row_count)| usize::from(row_count))
            .saturating_sub(4)
            .max(1);
        let mut visible_phases: Vec<_> = self.phases.iter().enumerate().collect();
        visible_phases.sort_by_key(|(_, (phase, _))| {
            [PhaseStatus::Running, PhaseStatus::Failed, PhaseStatus::Pending]
                .iter()
                .position(|status| *status == phase.status)
                .unwrap_or(3)
        });
        visible_phases.truncate(max_row_count);
        visible_phases.sort_by_key(|(index, _)| *index);
        let succeeded_count = self.phases.iter().filter(|(phase, _)| phase.status.has_succeeded()).count();
        let text = format!(
            "{}\n{succeeded_count} of {} done. Ctrl-C cancels.\n",
            format_phase_table(visible_phases.into_iter().map(|(_, row)| row)),
            self.phases.len()
        );
        self.erase_rows()?;
        self.drawn_row_count = text.lines().count() as u16;
        crossterm::execute!(io::stderr(), DisableLineWrap, crossterm::style::Print(text), EnableLineWrap)
    }

    fn erase_rows(&mut self) -> io::Result<()> {
        match std::mem::take(&mut self.drawn_row_count) {
            0 => Ok(()),
            row_count => {
                write!(io::stderr(), "{}{}", MoveToPreviousLine(row_count), Clear(ClearType::FromCursorDown))
            }
        }
    }
}

fn format_phase_table<'a>(phases: impl Iterator<Item = &'a (PhaseView, Instant)>) -> String {
    let format_cells = |(phase, status_change_time): &(PhaseView, Instant)| {
        let elapsed_time = (phase.status == PhaseStatus::Running)
            .then(|| format!("{} s", status_change_time.elapsed().as_secs()));
        let optional_cells = [
            (phase.attempts > 0).then(|| phase.attempts.to_string()),
            elapsed_time.or(phase.seconds.map(|seconds| format!("{seconds:.1} s"))),
            phase.tokens.map(|tokens| match phase.ai_credits {
                Some(credits) => format!("{tokens} ({:.2} credits)", f64::from(credits)),
                None => tokens.to_string(),
            }),
            phase.output.clone(),
        ];
        [phase.id.clone(), text::get_wire_name(&phase.status)]
            .into_iter()
            .chain(optional_cells.map(Option::unwrap_or_default))
            .collect()
    };
    report::format_table(
        &["phase", "state", "attempts", "time", "tokens", "output"],
        phases.map(format_cells),
    )
}
