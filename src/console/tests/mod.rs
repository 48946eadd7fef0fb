//! Drives the console like the terminal loop, with a simulated clock and screen.

mod changes;
mod conversation;
mod safety;
mod screens;

use std::time::{Duration, Instant};

use crossterm::event::KeyCode;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use serde_json::{Value, json};

use super::draw::draw_console;
use super::read_guard::READ_DELAY;
use super::state::{Console, ConsoleEffect, ConsoleEvent};
use crate::supervisor::JobSummary;

struct ConsoleHarness {
    console: Console,
    terminal: Terminal<TestBackend>,
    now: Instant,
}

impl ConsoleHarness {
    fn new(width: u16, height: u16) -> Self {
        let terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        Self { console: Console::default(), terminal, now: Instant::now() }
    }

    /// Creates an 80x24 console whose first request has been displayed for `READ_DELAY`.
    fn with_jobs(jobs: Vec<JobSummary>) -> Self {
        let mut harness = Self::new(80, 24);
        harness.send_event(ConsoleEvent::Jobs(jobs));
        harness.advance_time(READ_DELAY);
        harness
    }

    fn send_event(&mut self, event: ConsoleEvent) -> Vec<ConsoleEffect> {
        let effects = self.console.handle_event(event, self.now);
        self.advance_time(Duration::ZERO);
        effects
    }

    fn press_key(&mut self, key: KeyCode) -> Vec<ConsoleEffect> {
        self.send_event(ConsoleEvent::Key(key))
    }

    fn type_text(&mut self, keys: &str) -> Vec<ConsoleEffect> {
        keys.chars().flat_map(|key| self.press_key(KeyCode::Char(key))).collect()
    }

    fn advance_time(&mut self, duration: Duration) {
        self.now += duration;
        let frame = |frame: &mut ratatui::Frame| {
            self.console.update_layout(frame.area());
            draw_console(&self.console, frame.buffer_mut(), self.now);
        };
        self.terminal.draw(frame).unwrap();
        self.console.record_frame(self.now);
    }

    fn resize_screen(&mut self, width: u16, height: u16) {
        self.terminal.backend_mut().resize(width, height);
        self.advance_time(Duration::ZERO);
    }

    fn get_screen_text(&self) -> String {
        self.terminal.backend().to_string()
    }

    #[track_caller]
    fn assert_shows(&self, text: &str) {
        assert!(self.get_screen_text().contains(text), "no {text:?} on\n{}", self.get_screen_text());
    }
}

fn build_job(id: &str, requests: &[Value]) -> JobSummary {
    let status = if requests.is_empty() { "running" } else { "waiting_approval" };
    let view =
        json!({"jobId": id, "sessionId": "s", "status": status, "agent": "copilot", "approvals": requests});
    serde_json::from_value(json!({"task": "A task", "started": "2026-01-01T00:00:00Z", "view": view}))
        .unwrap()
}

fn build_command_request(id: &str, command: &str) -> Value {
    json!({"id": id, "kind": "execute", "command": command})
}
