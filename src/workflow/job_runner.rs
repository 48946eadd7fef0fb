//! Runs the child jobs of a plan, swarm or loop, with retries, and reports the progress of its phases.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use tokio::sync::mpsc;

use super::run::records::RunRecords;
use crate::api::{
    Access, Code, Credits, Error, JobId, JobView, PhaseStatus, PhaseView, Result, SessionId, StopReason,
    limits,
};
use crate::supervisor::{Group, Progress, Reader, RuntimeContext, Supervisor, Task, Until, run_blocking};
use crate::workspace::{Patch, PatchStore};

/// Maximum number of retries of a rate-limited job.
const MAX_BACKOFF_COUNT: u32 = 4;
const BACKOFF_MULTIPLIER: u32 = 3;

/// A progress update for the terminal that follows a run.
pub(crate) enum RunEvent {
    /// The index of a phase, and its new state.
    Phase(usize, PhaseView),
    Notice(String),
    /// The name of a job, and a chunk of its output.
    Text(String, String),
}

/// The destination of [`RunEvent`]s. The default value discards them.
#[derive(Clone, Default)]
pub(crate) struct RunEventSender {
    pub channel: Option<mpsc::UnboundedSender<RunEvent>>,
    /// Whether [`RunEvent::Text`] is sent.
    pub includes_text: bool,
}

pub(super) struct JobRunner {
    pub group: Group,
    patch_store: PatchStore,
    events: RunEventSender,
    phases: Mutex<PhaseTable>,
}

struct PhaseTable {
    views: Vec<PhaseView>,
    /// The start time of each running phase, by index.
    start_times: HashMap<usize, Instant>,
}

/// The result of a successful job, whose session is still open.
pub(super) struct JobOutput {
    pub session_id: SessionId,
    pub answer: String,
    pub patch: Patch,
}

impl JobRunner {
    pub(super) fn new(
        group: Group,
        patch_store: PatchStore,
        events: RunEventSender,
        views: Vec<PhaseView>,
    ) -> Self {
        for (phase_index, view) in views.iter().enumerate() {
            events.send_event(RunEvent::Phase(phase_index, view.clone()));
        }
        let phases = Mutex::new(PhaseTable { views, start_times: HashMap::new() });
        Self { group, patch_store, events, phases }
    }

    pub(super) fn get_context(&self) -> &Arc<RuntimeContext> {
        self.group.supervisor.setup()
    }

    /// Sends `notice` to the terminal, and records it among the group's events.
    pub(super) fn log_notice(&self, notice: String) {
        self.events.send_event(RunEvent::Notice(self.get_context().masker.mask_text(&notice).into_owned()));
        self.group.record_notice(notice);
    }

    pub(super) fn list_phases(&self) -> Vec<PhaseView> {
        self.lock_phases().views.clone()
    }

    /// Applies `update` to a phase, accumulates the phase's running time, and publishes its new state.
    pub(super) fn update_phase(&self, phase_index: usize, update: impl FnOnce(&mut PhaseView)) {
        let PhaseTable { views, start_times } = &mut *self.lock_phases();
        let view = &mut views[phase_index];
        update(view);
        view.error = view.error.take().map(|error| self.get_context().masker.mask_error(error));
        if view.status == PhaseStatus::Running {
            start_times.entry(phase_index).or_insert_with(Instant::now);
        } else if let Some(start_time) = start_times.remove(&phase_index) {
            let total_seconds = view.seconds.unwrap_or(0.0) + start_time.elapsed().as_secs_f64();
            view.seconds = Some((total_seconds * 100.0).round() / 100.0);
        }
        self.group.update_phase(phase_index, view.clone());
        self.events.send_event(RunEvent::Phase(phase_index, view.clone()));
    }

    fn lock_phases(&self) -> MutexGuard<'_, PhaseTable> {
        self.phases.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn merge_patches(&self, mut patches: Vec<Arc<Patch>>) -> Result<Arc<Patch>> {
        patches.retain(|patch| !patch.is_empty());
        if patches.len() < 2 {
            return Ok(patches.pop().unwrap_or_default());
        }
        let patch_store = self.patch_store.clone();
        run_blocking(move || patch_store.merge_patches(patches.iter().map(AsRef::as_ref))).await.map(Arc::new)
    }

    /// Returns the value of `Task::base` that applies `patch` to a job's staged copy. Only the access modes
    /// `staged` and `read` can have a copy.
    pub(super) fn build_base_patch(
        &self,
        patch: &Arc<Patch>,
        access: Access,
    ) -> Option<(PatchStore, Arc<Patch>)> {
        if patch.is_empty() || !matches!(access, Access::Staged | Access::Read) {
            return None;
        }
        Some((self.patch_store.clone(), patch.clone()))
    }

    /// Runs a job to completion, and retries it after a rate limit. `on_session` receives the session of
    /// each attempt.
    pub(super) async fn run_job(
        &self,
        phase_index: usize,
        name: &str,
        task: Task,
        on_session: impl Fn(&SessionId),
    ) -> Result<JobOutput> {
        let supervisor = &self.group.supervisor;
        let mut backoff_delay = self.get_context().limits.backoff_delay;
        let mut backoff_count = 0;
        loop {
            let view = self.run_attempt(phase_index, name, task.clone(), &on_session).await?;
            let Some(error) = find_job_error(&view) else { return self.collect_output(view).await };
            if error.code != Code::RateLimited || backoff_count == MAX_BACKOFF_COUNT {
                // Closing the session retains the staged changes for the user to inspect.
                close_session_or_warn(supervisor, &view.session_id).await;
                return Err(error);
            }
            self.log_notice(format!("{name}: rate limited; retrying in {} s", backoff_delay.as_secs()));
            // The timeout is the expected outcome: only a stop request ends the delay early.
            let delay = tokio::time::timeout(backoff_delay, self.group.wait_until_stopped());
            let ((), _) = tokio::join!(drop_session_or_warn(supervisor, &view.session_id), delay);
            backoff_delay *= BACKOFF_MULTIPLIER;
            backoff_count += 1;
        }
    }

    /// Starts one job, waits for its completion, and adds its usage to the phase.
    async fn run_attempt(
        &self,
        phase_index: usize,
        name: &str,
        task: Task,
        on_session: &impl Fn(&SessionId),
    ) -> Result<JobView> {
        let supervisor = &self.group.supervisor;
        let job_id = self.group.start_child(name, task).await?;
        on_session(
            &supervisor.wait(&job_id, Reader::Passing, Until::Ended, Duration::ZERO).await?.session_id,
        );
        self.update_phase(phase_index, |phase| phase.job_id = Some(job_id.clone()));
        let (view, ()) = tokio::join!(
            supervisor.wait(&job_id, Reader::Passing, Until::Ended, limits::NO_TIMEOUT),
            self.forward_text(&job_id, name)
        );
        let view = view?;
        if let Some(usage) = view.result.as_ref().and_then(|result| result.usage) {
            self.update_phase(phase_index, |phase| {
                phase.tokens = Some(phase.tokens.unwrap_or(0).saturating_add(usage.total_tokens));
                phase.ai_credits = Credits::sum_reported(phase.ai_credits, usage.ai_credits);
            });
        }
        Ok(view)
    }

    async fn collect_output(&self, view: JobView) -> Result<JobOutput> {
        let has_changes = view.result.is_some_and(|result| result.change_set_hash.is_some());
        let patch = if has_changes {
            self.group.store_patch(&view.session_id, self.patch_store.clone()).await?
        } else {
            Patch::default()
        };
        let answer = self.group.supervisor.final_message(&view.job_id).await?;
        Ok(JobOutput { session_id: view.session_id, answer, patch })
    }

    /// Runs a job, returns its final message, and discards its session and changes.
    pub(super) async fn run_for_answer(&self, phase_index: usize, name: &str, task: Task) -> Result<String> {
        let output = self.run_job(phase_index, name, task, |_| {}).await?;
        self.spawn_session_cleanup(output.session_id);
        Ok(output.answer)
    }

    /// Removes a session and its staged copy in the background.
    fn spawn_session_cleanup(&self, session_id: SessionId) {
        let group = self.group.clone();
        tokio::spawn(async move {
            drop_session_or_warn(&group.supervisor, &session_id).await;
            // The task owns the `Group`, which delays the group's completion until this drop.
            drop(group);
        });
    }

    /// Marks sessions as abandoned in the store, and removes them in the background. After this returns,
    /// the caller can drop the IDs: if the process is killed, the next supervisor completes the removal.
    pub(super) async fn discard_sessions(&self, session_ids: Vec<SessionId>) -> Result<()> {
        if session_ids.is_empty() {
            return Ok(());
        }
        self.group.supervisor.abandon_sessions(session_ids.clone()).await?;
        for session_id in session_ids {
            self.spawn_session_cleanup(session_id);
        }
        Ok(())
    }

    /// Discards the sessions that `records` lists for `step_name`, and then clears that list.
    pub(super) async fn clean_up_step_sessions(&self, records: &RunRecords, step_name: &str) -> Result<()> {
        self.discard_sessions(records.read_sessions(step_name)).await?;
        records.clear_sessions(step_name)
    }

    async fn forward_text(&self, job_id: &JobId, name: &str) {
        if !self.events.includes_text {
            return;
        }
        let mut updates = pin!(self.group.supervisor.progress(job_id));
        while let Some(update) = updates.next().await {
            if let Ok(Progress::Text(text)) = update {
                self.events.send_event(RunEvent::Text(name.into(), text));
            }
        }
        self.events.send_event(RunEvent::Text(name.into(), "\n".into()));
    }
}

impl RunEventSender {
    fn send_event(&self, event: RunEvent) {
        if let Some(channel) = &self.channel {
            // A run continues after its terminal drops the receiver.
            _ = channel.send(event);
        }
    }
}

/// Closes a session and keeps its changes. A failure is only logged, because it does not affect the result.
pub(super) async fn close_session_or_warn(supervisor: &Supervisor, session_id: &SessionId) {
    warn_of_cleanup_error(supervisor.close_session(session_id).await, session_id);
}

async fn drop_session_or_warn(supervisor: &Supervisor, session_id: &SessionId) {
    warn_of_cleanup_error(supervisor.drop_session(session_id).await, session_id);
}

fn warn_of_cleanup_error(result: Result<()>, session_id: &SessionId) {
    // A session is unknown if the user or retention has already removed it.
    if let Err(error) = result
        && error.code != Code::UnknownSession
    {
        tracing::warn!("cannot clean up session {session_id}: {error}");
    }
}

/// Returns the job's error. A turn that stopped early also counts as failed, because its task is incomplete.
fn find_job_error(view: &JobView) -> Option<Error> {
    if let Some(error) = &view.error {
        return Some(error.clone());
    }
    let job_id = &view.job_id;
    let stop_reason = &view.result.as_ref()?.stop_reason;
    match StopReason::parse_name(stop_reason) {
        Some(StopReason::EndTurn) => None,
        Some(StopReason::Cancelled) => Some(Code::Interrupted.error(format!("Job {job_id} was cancelled."))),
        Some(StopReason::Denied) => Some(Code::Refused.error(format!(
            "Job {job_id} stopped after a denial. Deny with a reason to let the agent continue."
        ))),
        Some(StopReason::MaxTokens | StopReason::MaxTurnRequests | StopReason::Error) | None => Some(
            Code::ContextExceeded
                .error(format!("Job {job_id} stopped with the reason `{stop_reason}`. Split the task.")),
        ),
    }
}

/// Returns whether every later job would fail with `error` too.
pub(super) fn is_fatal_error(error: &Error) -> bool {
    matches!(error.code, Code::QuotaExceeded | Code::AuthRequired | Code::StorageError)
}
