//! The staged changes screen: its job list, the review of one job, and its key handling.

use std::time::Instant;

use crossterm::event::KeyCode::{self, Char};

use super::document::{ScrollableText, TextBlock, TextStyle};
use super::keys::get_scroll_action;
use super::read_guard::ReadGuard;
use super::state::{Console, ConsoleEffect, InputMode, SupervisorCall};
use crate::api::{JobId, JobRow, Result, SessionId};
use crate::supervisor::Review;

#[derive(Default)]
pub(super) struct ChangesScreen {
    /// `None` until the first list is received.
    pub jobs: Option<Vec<JobRow>>,
    /// The selected session. The list represents each session's change set by the latest job.
    session: Option<SessionId>,
    /// The review is never refreshed in place, so a key always acts on the text that was displayed.
    pub review: Option<OpenReview>,
}

pub(super) struct OpenReview {
    /// The change set hash, or an empty string if there are no changes.
    pub hash: String,
    file_count: usize,
    pub document: ScrollableText,
    pub read_guard: ReadGuard,
}

/// A request to apply or discard exactly the displayed change set.
#[derive(Debug, PartialEq)]
pub(super) struct ChangeSetAction {
    pub job: JobId,
    pub hash: String,
    pub is_discard: bool,
}

impl ChangesScreen {
    pub(super) fn list_jobs(&self) -> &[JobRow] {
        self.jobs.as_deref().unwrap_or_default()
    }

    pub(super) fn find_selected_index(&self) -> Option<usize> {
        self.list_jobs().iter().position(|row| Some(&row.session_id) == self.session.as_ref())
    }

    pub(super) fn find_selected_job(&self) -> Option<&JobId> {
        Some(&self.list_jobs()[self.find_selected_index()?].job_id)
    }

    pub(super) fn set_jobs(&mut self, jobs: Vec<JobRow>) -> Option<ConsoleEffect> {
        self.jobs = Some(jobs);
        self.review = None;
        self.select_job(self.find_selected_index().unwrap_or(0))
    }

    /// Ignores `review` if another job is selected or a review is already open.
    pub(super) fn set_review(&mut self, job: &JobId, review: Result<Review>) -> Result<()> {
        if self.find_selected_job() == Some(job) && self.review.is_none() {
            let Review { change_set_hash: hash, paths, text } = review?;
            let document = ScrollableText::new(vec![TextBlock::new("", text, TextStyle::Diff)]);
            self.review = Some(OpenReview {
                hash,
                file_count: paths.len(),
                document,
                read_guard: ReadGuard::default(),
            });
        }
        Ok(())
    }

    fn select_job(&mut self, index: usize) -> Option<ConsoleEffect> {
        let JobRow { job_id, session_id, .. } = self.list_jobs().get(index)?.clone();
        self.session = Some(session_id);
        self.review = None;
        Some(ConsoleEffect::Call(SupervisorCall::Review(job_id)))
    }
}

impl Console {
    pub(super) fn open_changes(&mut self) -> Option<ConsoleEffect> {
        if let Some(error) = &self.config_error {
            self.show_error(format!(
                "Staged changes need a valid configuration. Fix the error and restart: {}",
                error.message
            ));
            return None;
        }
        let session = self.find_selected_job().map(|summary| summary.view.session_id.clone());
        self.changes.get_or_insert(ChangesScreen { session, ..ChangesScreen::default() }).review = None;
        Some(ConsoleEffect::Call(SupervisorCall::ListChanges))
    }

    pub(super) fn get_open_review(&mut self) -> Option<&mut OpenReview> {
        self.changes.as_mut()?.review.as_mut()
    }

    pub(super) fn handle_changes_key(&mut self, key: KeyCode, now: Instant) -> Option<ConsoleEffect> {
        let changes = self.changes.as_mut()?;
        match key {
            KeyCode::Esc => self.changes = None,
            KeyCode::Up => return changes.select_job(changes.find_selected_index()?.checked_sub(1)?),
            KeyCode::Down => return changes.select_job(changes.find_selected_index()? + 1),
            // The status line already shows the authorization error.
            Char('a' | 'd') if self.authorization_error.is_some() => {}
            Char('a' | 'd') => {
                if let Err(message) = self.propose_action(key == Char('d'), now) {
                    self.show_error(message);
                }
            }
            _ => changes.review.as_mut()?.document.apply_scroll(get_scroll_action(key)?),
        }
        None
    }

    /// Opens the confirmation prompt. This is the only path from a key to an apply or discard.
    fn propose_action(&mut self, is_discard: bool, now: Instant) -> Result<(), &'static str> {
        let job = self.changes.as_ref().and_then(ChangesScreen::find_selected_job).cloned();
        let is_pane_visible = !self.panes.request.is_empty();
        let review = self.get_open_review().filter(|review| is_pane_visible && !review.hash.is_empty());
        let (job, review) = job.zip(review).ok_or("No changes are on screen.")?;
        if !review.read_guard.is_ready(now) {
            review.read_guard.restart_delay();
            return Err("Key ignored during the read delay. Review the changes, then retry.");
        }
        if !is_discard && !review.read_guard.was_end_shown {
            return Err("Scroll to the end before you apply: Space pages down.");
        }
        let action = ChangeSetAction { job, hash: review.hash.clone(), is_discard };
        self.mode = InputMode::ConfirmingChangeSetAction { action, file_count: review.file_count };
        Ok(())
    }

    /// Closes the review, so that the action cannot be sent twice.
    pub(super) fn confirm_action(&mut self, action: ChangeSetAction) -> ConsoleEffect {
        if let Some(changes) = &mut self.changes {
            changes.review = None;
        }
        ConsoleEffect::Call(SupervisorCall::ResolveChangeSet(action))
    }
}
