//! Key bindings, and the conditions under which a key is ignored.

use std::time::Instant;

use crossterm::event::KeyCode::{self, Char};

use super::conversation::MessageDraft;
use super::document::ScrollAction;
use super::layout::Focus;
use super::request::OpenRequest;
use super::state::{Console, ConsoleEffect, InputMode, SupervisorCall};
use crate::api::{ApprovalId, Decision, JobId, limits};
use crate::text;

pub(super) const KEY_HELP: [(&str, &str); 15] = [
    ("↑ ↓", "Previous and next job"),
    ("← →", "Previous and next request or question, across jobs"),
    ("k j", "Scroll a line"),
    ("PgUp PgDn", "Scroll a page; Space also pages down"),
    ("Home End", "Scroll to the start or the end; also g and G"),
    ("Tab", "Switch between the request and the output"),
    ("a", "Approve once, after the end of the request was displayed"),
    ("d", "Deny; the agent may stop"),
    ("r", "Deny with a reason; the agent continues"),
    ("t", "Type an answer to the question, or steer the job"),
    ("1 to 9", "Answer with that choice, after confirmation"),
    ("c", "Cancel the job, after confirmation"),
    ("s", "Staged changes: a applies, d discards, Esc returns"),
    ("?", "This help"),
    ("q Ctrl-C", "Quit; jobs keep running"),
];

impl Console {
    pub(super) fn handle_key(&mut self, key: KeyCode, now: Instant) -> Option<ConsoleEffect> {
        self.status_message = None;
        match std::mem::take(&mut self.mode) {
            InputMode::Browsing => self.handle_browsing_key(key, now),
            InputMode::Help => None,
            InputMode::Reason { approval, text } => self.edit_reason(key, approval, text, now),
            InputMode::Message(draft) => self.edit_message(key, draft),
            InputMode::ConfirmingAnswer { .. }
            | InputMode::ConfirmingCancel(_)
            | InputMode::ConfirmingChangeSetAction { .. }
                if key != Char('y') =>
            {
                None
            }
            InputMode::ConfirmingAnswer { draft, .. } => self.send_message(draft),
            InputMode::ConfirmingCancel(job) => Some(ConsoleEffect::Call(SupervisorCall::Cancel(job))),
            InputMode::ConfirmingChangeSetAction { action, .. } => Some(self.confirm_action(action)),
        }
    }

    pub(super) fn handle_paste(&mut self, pasted: &str) {
        if let InputMode::Reason { text, .. } | InputMode::Message(MessageDraft { text, .. }) = &mut self.mode
        {
            return extend_line(text, pasted);
        }
        // Without bracketed paste, the last pasted character can arrive alone and look like a key press.
        if let Some(request) = &mut self.request {
            request.read_guard.restart_delay();
        }
        if let Some(review) = self.get_open_review() {
            review.read_guard.restart_delay();
        }
        self.mode = InputMode::Browsing;
        self.show_error("Pasted text is ignored.");
    }

    fn handle_browsing_key(&mut self, key: KeyCode, now: Instant) -> Option<ConsoleEffect> {
        match key {
            Char('q') => return Some(ConsoleEffect::Quit),
            Char('?') => self.mode = InputMode::Help,
            Char('s') => return self.open_changes(),
            _ if self.changes.is_some() => return self.handle_changes_key(key, now),
            KeyCode::Up => {
                return self
                    .select_job(self.find_selected_index().map_or(0, |index| index.saturating_sub(1)));
            }
            KeyCode::Down => return self.select_job(self.find_selected_index().map_or(0, |index| index + 1)),
            KeyCode::Left | KeyCode::Right => return self.select_adjacent_item(key == KeyCode::Right),
            KeyCode::Tab if self.focus == Focus::Output => self.focus = Focus::Request,
            KeyCode::Tab if self.get_open_item_id().is_some() => self.focus = Focus::Output,
            // The status line already shows the authorization error.
            Char('a' | 'd' | 'r' | 'c' | 't' | '1'..='9') if self.authorization_error.is_some() => {}
            Char('a') => return self.decide_request(Decision::Approve, None, now),
            Char('d') => return self.decide_request(Decision::Deny, None, now),
            Char('r') => {
                self.mode = InputMode::Reason {
                    approval: self.require_visible_request()?.view.id.clone(),
                    text: String::new(),
                };
            }
            Char('t') => self.begin_message()?,
            Char(digit @ '1'..='9') => self.propose_choice(digit.to_digit(10)? as usize)?,
            Char('c') => self.mode = InputMode::ConfirmingCancel(self.require_running_job()?),
            _ => self.scroll_focused_pane(get_scroll_action(key)?),
        }
        None
    }

    fn scroll_focused_pane(&mut self, scroll: ScrollAction) {
        match (self.focus, self.get_open_document()) {
            (Focus::Request, Some(document)) => document.apply_scroll(scroll),
            _ => self.output.apply_scroll(scroll),
        }
    }

    fn edit_reason(
        &mut self,
        key: KeyCode,
        approval: ApprovalId,
        mut text: String,
        now: Instant,
    ) -> Option<ConsoleEffect> {
        match key {
            KeyCode::Esc => return None,
            KeyCode::Enter if self.find_open_request(&approval).is_none() => {
                self.show_error(format!("Request {approval} is no longer pending. The reason was not sent."));
                return None;
            }
            KeyCode::Enter => {
                let reason = Some(text.trim().to_owned()).filter(|reason| !reason.is_empty());
                if let Some(answer) = self.decide_request(Decision::Deny, reason, now) {
                    return Some(answer);
                }
            }
            _ => edit_line(&mut text, key),
        }
        self.mode = InputMode::Reason { approval, text };
        None
    }

    /// Decides the displayed request. This is the only path from a key to a decision.
    fn decide_request(
        &mut self,
        decision: Decision,
        reason: Option<String>,
        now: Instant,
    ) -> Option<ConsoleEffect> {
        let job = self.selected_job_id.clone()?;
        let request = self.require_visible_request()?;
        let message = if request.is_answered {
            "Your decision is already being sent."
        } else if !request.read_guard.is_ready(now) {
            // Restarting the delay prevents a held key from ever deciding a request.
            request.read_guard.restart_delay();
            "Key ignored: the request was displayed too briefly. Review it, then retry."
        } else if decision == Decision::Approve && !request.is_complete {
            "The full request has not loaded, so it cannot be approved."
        } else if decision == Decision::Approve && !request.read_guard.was_end_shown {
            "Scroll to the end before you approve: Space pages down."
        } else {
            request.is_answered = true;
            return Some(ConsoleEffect::Call(SupervisorCall::Decide {
                job,
                approval: request.view.id.clone(),
                decision,
                reason,
            }));
        };
        self.show_error(message);
        None
    }

    fn require_visible_request(&mut self) -> Option<&mut OpenRequest> {
        if self.request.is_none() || !self.is_item_visible() {
            self.show_error("No request is on screen.");
            return None;
        }
        self.request.as_mut()
    }

    pub(super) fn require_running_job(&mut self) -> Option<JobId> {
        let live_job = self
            .find_selected_job()
            .filter(|summary| !summary.view.status.has_ended() && !self.panes.jobs.is_empty());
        let job = live_job.map(|summary| summary.view.job_id.clone());
        if job.is_none() {
            self.show_error("No running job is selected.");
        }
        job
    }
}

pub(super) fn get_scroll_action(key: KeyCode) -> Option<ScrollAction> {
    Some(match key {
        Char('k') => ScrollAction::Lines(-1),
        Char('j') => ScrollAction::Lines(1),
        KeyCode::PageUp => ScrollAction::Pages(-1),
        KeyCode::PageDown | Char(' ') => ScrollAction::Pages(1),
        KeyCode::Home | Char('g') => ScrollAction::Start,
        KeyCode::End | Char('G') => ScrollAction::End,
        _ => return None,
    })
}

pub(super) fn edit_line(line: &mut String, key: KeyCode) {
    match key {
        KeyCode::Backspace => _ = line.pop(),
        Char(character) => extend_line(line, character.encode_utf8(&mut [0; 4])),
        _ => {}
    }
}

fn extend_line(line: &mut String, addition: &str) {
    let remaining_bytes = limits::MAX_REASON_BYTES.saturating_sub(line.len());
    line.push_str(&text::take_prefix(addition, remaining_bytes).replace(char::is_control, " "));
}
