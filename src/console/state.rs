//! The console's state, and its transitions on events. This module performs no I/O.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crossterm::event::KeyCode;
use ratatui::layout::Rect;

use super::changes::{ChangeSetAction, ChangesScreen};
use super::conversation::{MessageDraft, OpenQuestion};
use super::document::{ScrollableText, TextBlock};
use super::layout::{self, Focus, LayoutInput, Panes};
use super::output::OutputPane;
use super::request::OpenRequest;
use super::wrap;
use crate::api::{
    ApprovalId, ApprovalView, Decision, Error, JobId, JobRow, JobView, QuestionId, QuestionView, Result,
    limits,
};
use crate::supervisor::{JobSummary, Review};

#[derive(Default)]
pub(super) struct Console {
    pub job_summaries: Vec<JobSummary>,
    /// The selection is stored by ID, so that it survives changes to the list.
    pub selected_job_id: Option<JobId>,
    pub request: Option<OpenRequest>,
    /// At most one of `request` and `question` is set, because they share a pane.
    pub question: Option<OpenQuestion>,
    pub output: OutputPane,
    /// When set, this screen is shown instead of the live jobs.
    pub changes: Option<ChangesScreen>,
    pub focus: Focus,
    pub mode: InputMode,
    pub status_message: Option<StatusMessage>,
    /// When set, the caller is not the human, and the console is read-only.
    pub authorization_error: Option<Error>,
    /// When set, the rules that validate an apply could not be loaded.
    pub config_error: Option<Error>,
    pub panes: Panes,
    /// Maps the ID of each pending request and question to its countdown, or to `None` if it never expires.
    countdowns: HashMap<String, Option<Countdown>>,
}

#[derive(Default)]
pub(super) enum InputMode {
    #[default]
    Browsing,
    Help,
    /// Stays open after the request is resolved, so that further typing does not trigger key bindings.
    Reason {
        approval: ApprovalId,
        text: String,
    },
    /// Like `Reason`, this prompt stays open if its question is closed.
    Message(MessageDraft),
    ConfirmingAnswer {
        draft: MessageDraft,
        number: usize,
    },
    ConfirmingCancel(JobId),
    ConfirmingChangeSetAction {
        action: ChangeSetAction,
        file_count: usize,
    },
}

#[derive(Clone)]
pub(super) struct StatusMessage {
    pub text: String,
    pub is_error: bool,
}

pub(super) enum ConsoleEvent {
    Jobs(Vec<JobSummary>),
    Key(KeyCode),
    Paste(String),
    Interrupt,
    FullRequestFetched(ApprovalId, Result<Vec<TextBlock>>),
    Answered(ApprovalId, Result<String>),
    MessageSent(Option<QuestionId>, Result<String>),
    Cancelled(Result<String>),
    ChangesListed(Result<Vec<JobRow>>),
    Reviewed(JobId, Result<Review>),
    ChangeSetResolved(Result<String>),
}

#[derive(Debug, PartialEq)]
pub(super) enum ConsoleEffect {
    Call(SupervisorCall),
    Bell,
    Quit,
}

/// A call to a supervisor. Its result is delivered as a `ConsoleEvent`.
#[derive(Debug, PartialEq)]
pub(super) enum SupervisorCall {
    Decide { job: JobId, approval: ApprovalId, decision: Decision, reason: Option<String> },
    SendMessage(MessageDraft),
    Cancel(JobId),
    FetchFullRequest { job: JobId, approval: ApprovalId },
    ListChanges,
    Review(JobId),
    ResolveChangeSet(ChangeSetAction),
}

#[derive(Clone, Copy)]
struct Countdown {
    reported_seconds: u64,
    deadline: Instant,
}

/// A request or question that a job is waiting on.
#[derive(Clone, Copy)]
enum PendingItem<'a> {
    Request(&'a ApprovalView),
    Question(&'a QuestionView),
}

impl<'a> PendingItem<'a> {
    fn iter_for_job(job: &'a JobView) -> impl Iterator<Item = Self> {
        job.approvals.iter().map(Self::Request).chain(job.questions.iter().map(Self::Question))
    }

    fn get_id(self) -> &'a str {
        match self {
            Self::Request(view) => view.id.as_str(),
            Self::Question(view) => view.id.as_str(),
        }
    }

    fn get_remaining_seconds(self) -> Option<u64> {
        match self {
            Self::Request(view) => view.expires_in,
            Self::Question(view) => view.expires_in,
        }
    }
}

impl InputMode {
    fn is_prompt(&self) -> bool {
        !matches!(self, Self::Browsing | Self::Help)
    }
}

impl Console {
    pub(super) fn new(authorization_error: Option<Error>, config_error: Option<Error>) -> Self {
        Self { authorization_error, config_error, ..Self::default() }
    }

    pub(super) fn handle_event(&mut self, event: ConsoleEvent, now: Instant) -> Vec<ConsoleEffect> {
        match event {
            ConsoleEvent::Jobs(summaries) => return self.set_jobs(summaries, now),
            ConsoleEvent::Key(key) => {
                let was_prompting = self.mode.is_prompt();
                let mut effects = Vec::from_iter(self.handle_key(key, now));
                // The selection does not advance while a prompt is open, so update it now.
                if was_prompting && self.get_open_item_id().is_none() {
                    effects.extend(self.advance_selection(true));
                }
                return effects;
            }
            ConsoleEvent::Interrupt => return vec![ConsoleEffect::Quit],
            ConsoleEvent::Paste(text) => self.handle_paste(&text),
            ConsoleEvent::FullRequestFetched(approval, full_request) => {
                match (self.find_open_request(&approval), full_request) {
                    (Some(request), Ok(full_request)) => request.append_full_request(full_request),
                    (Some(_), Err(error)) => self.show_outcome(Err(error)),
                    (None, _) => {}
                }
            }
            ConsoleEvent::Answered(approval, outcome) => {
                if let Some(request) = self.find_open_request(&approval) {
                    request.is_answered = outcome.is_ok();
                }
                self.show_outcome(outcome);
            }
            ConsoleEvent::MessageSent(question, outcome) => {
                if let Some(question) = self.find_open_question(question.as_ref()) {
                    question.is_answered = outcome.is_ok();
                }
                self.show_outcome(outcome);
            }
            ConsoleEvent::Cancelled(outcome) => self.show_outcome(outcome),
            ConsoleEvent::ChangesListed(Ok(jobs)) => {
                return Vec::from_iter(self.changes.as_mut().and_then(|changes| changes.set_jobs(jobs)));
            }
            ConsoleEvent::ChangesListed(Err(error)) => self.show_outcome(Err(error)),
            ConsoleEvent::Reviewed(job, review) => {
                if let Some(changes) = &mut self.changes
                    && let Err(error) = changes.set_review(&job, review)
                {
                    self.show_outcome(Err(error));
                }
            }
            ConsoleEvent::ChangeSetResolved(outcome) => {
                self.show_outcome(outcome);
                // A failed apply can also alter the change set, because a conflict triggers a merge.
                if self.changes.is_some() {
                    return vec![ConsoleEffect::Call(SupervisorCall::ListChanges)];
                }
            }
        }
        Vec::new()
    }

    /// Computes the layout for the next frame.
    pub(super) fn update_layout(&mut self, screen: Rect) {
        let layout_input = LayoutInput {
            job_count: self
                .changes
                .as_ref()
                .map_or(self.job_summaries.len(), |changes| changes.list_jobs().len()),
            has_changes: self.changes.is_some(),
            has_request: self.get_open_item_id().is_some() && self.focus == Focus::Request,
            status_row_count: self
                .get_status_message()
                .map_or(0, |status| wrap::wrap_text(&status.text, screen.width.into()).len()),
        };
        self.panes = Panes::new(screen, layout_input);
        let size = self.panes.get_request_text_area().as_size();
        if self.changes.is_some() {
            if size.width > 0
                && let Some(review) = self.get_open_review()
            {
                review.document.fit_to_size(size);
            }
            return;
        }
        let job = self.find_selected_index().map(|index| &self.job_summaries[index].view);
        self.output.fit_to_size(job, layout::get_area_below_heading(self.panes.output).as_size());
        if size.width > 0
            && let Some(document) = self.get_open_document()
        {
            document.fit_to_size(size);
        }
    }

    /// Updates the read guards after a frame was drawn. Only drawn content counts as displayed.
    pub(super) fn record_frame(&mut self, now: Instant) {
        let is_on_screen =
            !self.panes.get_request_text_area().is_empty() && !matches!(self.mode, InputMode::Help);
        let is_covered = self.changes.is_some();
        if let Some(request) = &mut self.request {
            request.record_frame(is_on_screen && !is_covered, now);
        }
        if let Some(review) = self.get_open_review() {
            review.read_guard.record_frame(is_on_screen, review.document.count_rows_below() == 0, now);
        }
    }

    /// Returns the earliest time at which a read delay expires or the displayed countdown changes.
    pub(super) fn find_next_redraw_time(&self, now: Instant) -> Option<Instant> {
        if let Some(changes) = &self.changes {
            return changes
                .review
                .as_ref()?
                .read_guard
                .get_ready_time()
                .filter(|ready_time| *ready_time > now);
        }
        let ready_time = self
            .request
            .as_ref()
            .and_then(|request| request.read_guard.get_ready_time())
            .filter(|ready_time| *ready_time > now);
        let remaining_time = self.get_remaining_time(now).filter(|remaining_time| !remaining_time.is_zero());
        let next_countdown_tick = remaining_time
            .map(|remaining_time| now + Duration::from_millis(u64::from(remaining_time.subsec_millis()) + 1));
        ready_time.into_iter().chain(next_countdown_tick).min()
    }

    pub(super) fn get_remaining_time(&self, now: Instant) -> Option<Duration> {
        let countdown = (*self.countdowns.get(self.get_open_item_id()?)?)?;
        Some(countdown.deadline.saturating_duration_since(now))
    }

    pub(super) fn get_status_message(&self) -> Option<StatusMessage> {
        let build_message = |error: &Error| StatusMessage {
            text: format!("Cannot decide here. {}", error.message),
            is_error: true,
        };
        self.status_message.clone().or_else(|| self.authorization_error.as_ref().map(build_message))
    }

    pub(super) fn find_selected_index(&self) -> Option<usize> {
        self.job_summaries
            .iter()
            .position(|summary| Some(&summary.view.job_id) == self.selected_job_id.as_ref())
    }

    pub(super) fn find_selected_job(&self) -> Option<&JobSummary> {
        self.job_summaries.get(self.find_selected_index()?)
    }

    /// Returns the ID of the selected request or question.
    pub(super) fn get_open_item_id(&self) -> Option<&str> {
        let request = self.request.as_ref().map(|open_item| open_item.view.id.as_str());
        request.or(self.question.as_ref().map(|open_item| open_item.view.id.as_str()))
    }

    pub(super) fn get_open_document(&mut self) -> Option<&mut ScrollableText> {
        let request = self.request.as_mut().map(|open_item| &mut open_item.document);
        request.or(self.question.as_mut().map(|open_item| &mut open_item.document))
    }

    /// Returns whether a request or a question is on screen.
    pub(super) fn is_item_visible(&self) -> bool {
        self.get_open_item_id().is_some() && self.focus == Focus::Request && !self.panes.request.is_empty()
    }

    pub(super) fn find_request_index(&self) -> Option<usize> {
        let open_item = self.request.as_ref()?;
        self.job_summaries
            .iter()
            .flat_map(|summary| &summary.view.approvals)
            .position(|view| view.id == open_item.view.id)
    }

    pub(super) fn find_open_request(&mut self, approval: &ApprovalId) -> Option<&mut OpenRequest> {
        self.request.as_mut().filter(|request| request.view.id == *approval)
    }

    /// Selects the job at `index` and its first request or question, if any.
    pub(super) fn select_job(&mut self, index: usize) -> Option<ConsoleEffect> {
        self.select_item(index, 0)
    }

    /// Selects the next or previous request or question across all jobs, wrapping around at the ends.
    pub(super) fn select_adjacent_item(&mut self, is_forward: bool) -> Option<ConsoleEffect> {
        self.focus = Focus::Request;
        let count = self.iter_pending_items().count();
        let step = if is_forward { 1 } else { count.saturating_sub(1) };
        let item_index =
            self.iter_pending_items().position(|(.., item)| Some(item.get_id()) == self.get_open_item_id());
        self.select_nth_item(item_index.map_or(0, |item_index| (item_index + step) % count))
    }

    pub(super) fn show_error(&mut self, message: impl Into<String>) {
        self.status_message = Some(StatusMessage { text: message.into(), is_error: true });
    }

    fn show_outcome(&mut self, outcome: Result<String>) {
        match outcome {
            Ok(text) => self.status_message = Some(StatusMessage { text, is_error: false }),
            Err(error) => self.show_error(error.to_string()),
        }
    }

    /// Yields `(job index, item index within the job, item)` in display order.
    fn iter_pending_items(&self) -> impl Iterator<Item = (usize, usize, PendingItem<'_>)> {
        let jobs = self.job_summaries.iter().enumerate();
        jobs.flat_map(|(job, summary)| {
            PendingItem::iter_for_job(&summary.view)
                .enumerate()
                .map(move |(item_index, item)| (job, item_index, item))
        })
    }

    fn select_nth_item(&mut self, index: usize) -> Option<ConsoleEffect> {
        let (job, item_index, _) = self.iter_pending_items().nth(index)?;
        self.select_item(job, item_index)
    }

    fn select_item(&mut self, job_index: usize, item_index: usize) -> Option<ConsoleEffect> {
        let view = &self.job_summaries.get(job_index)?.view;
        let job = view.job_id.clone();
        let item = PendingItem::iter_for_job(view).nth(item_index);
        if self.selected_job_id.replace(job.clone()).as_ref() != Some(&job) {
            self.output = OutputPane::default();
        }
        let is_open = item.is_some_and(|item| Some(item.get_id()) == self.get_open_item_id());
        if is_open && self.request.as_ref().is_none_or(|open_item| open_item.is_complete) {
            return None;
        }
        self.request = None;
        self.question = None;
        match item {
            Some(PendingItem::Request(view)) => self.request = Some(OpenRequest::new(view.clone())),
            Some(PendingItem::Question(view)) => self.question = Some(OpenQuestion::new(view.clone())),
            None => self.focus = Focus::Request,
        }
        let truncated_request = self.request.as_ref().filter(|request| !request.is_complete)?;
        Some(ConsoleEffect::Call(SupervisorCall::FetchFullRequest {
            job,
            approval: truncated_request.view.id.clone(),
        }))
    }

    fn set_jobs(&mut self, summaries: Vec<JobSummary>, now: Instant) -> Vec<ConsoleEffect> {
        self.job_summaries = summaries;
        let has_new_item = self.update_countdowns(now);
        let removed_request =
            self.request.take_if(|request| !self.countdowns.contains_key(request.view.id.as_str()));
        if let Some(OpenRequest { view, is_answered: false, .. }) = &removed_request {
            self.show_error(format!("Request {} is no longer pending.", view.id));
        }
        let removed_question =
            self.question.take_if(|question| !self.countdowns.contains_key(question.view.id.as_str()));
        if let Some(OpenQuestion { view, is_answered: false, .. }) = &removed_question {
            self.show_error(format!("Question {} is no longer open.", view.id));
        }
        let have_items_changed = has_new_item || removed_request.is_some() || removed_question.is_some();
        let mut effects = Vec::new();
        if has_new_item {
            effects.push(ConsoleEffect::Bell);
        }
        if self.get_open_item_id().is_none() {
            effects.extend(self.advance_selection(have_items_changed));
        }
        effects
    }

    /// Selects an item when none is open. The selection moves to another job only if `have_items_changed`, and
    /// never while the user is typing or reading output.
    fn advance_selection(&mut self, have_items_changed: bool) -> Option<ConsoleEffect> {
        if self.mode.is_prompt() {
            return None;
        }
        let is_reading = self.focus == Focus::Output || self.output.is_paused;
        let should_keep_selection = |index: &usize| {
            PendingItem::iter_for_job(&self.job_summaries[*index].view).next().is_some()
                || !have_items_changed
                || is_reading
        };
        match self.find_selected_index().filter(should_keep_selection) {
            Some(index) => self.select_job(index),
            None if self.countdowns.is_empty() => self.select_job(self.find_selected_index().unwrap_or(0)),
            None => self.select_nth_item(0),
        }
    }

    /// Returns whether any request or question is new.
    fn update_countdowns(&mut self, now: Instant) -> bool {
        let previous_countdowns = std::mem::take(&mut self.countdowns);
        let countdown = |item: PendingItem| {
            let reported_seconds = item.get_remaining_seconds()?;
            // An update from one supervisor includes stale `expires_in` values from other supervisors.
            let previous = previous_countdowns.get(item.get_id()).copied().flatten();
            previous.filter(|previous| previous.reported_seconds == reported_seconds).or(Some(Countdown {
                reported_seconds,
                deadline: now + Duration::from_secs(reported_seconds).min(limits::NO_TIMEOUT),
            }))
        };
        self.countdowns =
            self.iter_pending_items().map(|(.., item)| (item.get_id().into(), countdown(item))).collect();
        self.countdowns.keys().any(|id| !previous_countdowns.contains_key(id))
    }
}
