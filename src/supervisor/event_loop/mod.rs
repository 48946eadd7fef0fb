//! The task that owns all live state. Other modules access the state only through a [`Command`].
//!
//! The loop never waits for the disk or a peer. It delegates I/O, and receives the result as an event.

mod command;
mod completion;
mod dispatch;
mod effects;
mod group_controller;
mod handle;
mod job_recorder;
mod job_table;
mod job_tree;
mod lifecycle;
mod live_job;
mod pending_decisions;
mod session_pool;
mod spans;
mod transcript;
mod waiter_list;

use std::sync::Arc;
use std::time::Instant;

pub(super) use command::{
    Command, PreparedAgent, PreparedExecutor, PreparedJob, ReservedSession, VerifiedAnswer,
};
pub(super) use group_controller::{GroupController, GroupRequestResult};
use handle::Event;
pub(super) use handle::EventLoopHandle;
use job_table::JobTable;
pub(super) use job_tree::ChildGuard;
use live_job::LiveJob;
use pending_decisions::PendingDecisions;
pub(super) use session_pool::Reservation;
use session_pool::SessionPool;
use tokio::sync::mpsc;
pub(super) use waiter_list::WaitRequest;
use waiter_list::WaiterList;

use super::cleanup_scheduler::CleanupScheduler;
use super::context::RuntimeContext;
use super::hooks::HookNotifier;
use crate::api::limits;
use crate::gate::{EditLocks, Input, JobOutcome};
use crate::store::Store;

/// The resources that the loop, its job recorders and its completion tasks use.
struct LoopResources {
    context: Arc<RuntimeContext>,
    store: Store,
    hooks: HookNotifier,
    cleanup: CleanupScheduler,
    handle: EventLoopHandle,
}

struct EventLoop {
    resources: Arc<LoopResources>,
    /// The time at which the current event was received.
    now: Instant,
    sessions: SessionPool,
    jobs: JobTable,
    edit_locks: EditLocks,
    waiters: WaiterList,
    pending_decisions: PendingDecisions,
    /// Whether shutdown has begun, so that new jobs are rejected.
    is_shutting_down: bool,
    /// Whether the loop exits as soon as no job is running.
    should_exit: bool,
}

/// Starts the loop on the current tokio runtime. It runs until [`Command::Exit`].
pub(super) fn spawn_event_loop(
    context: Arc<RuntimeContext>,
    store: Store,
    hooks: HookNotifier,
    cleanup: CleanupScheduler,
) -> EventLoopHandle {
    let (sender, receiver) = mpsc::unbounded_channel();
    let handle = EventLoopHandle::new(sender);
    let event_loop = EventLoop {
        sessions: SessionPool::new(context.limits.max_session_count, context.limits.idle_timeout),
        resources: Arc::new(LoopResources { context, store, hooks, cleanup, handle: handle.clone() }),
        now: Instant::now(),
        jobs: JobTable::default(),
        edit_locks: EditLocks::default(),
        waiters: WaiterList::default(),
        pending_decisions: PendingDecisions::default(),
        is_shutting_down: false,
        should_exit: false,
    };
    tokio::spawn(event_loop.process_events(receiver));
    handle
}

impl EventLoop {
    async fn process_events(mut self, mut receiver: mpsc::UnboundedReceiver<Event>) {
        while !self.should_exit || self.jobs.iter_running().next().is_some() {
            let deadline = self.find_next_deadline().unwrap_or(self.now + limits::NO_TIMEOUT);
            let received = tokio::time::timeout_at(deadline.into(), receiver.recv()).await;
            self.now = Instant::now();
            if self.now >= deadline {
                self.apply_deadlines();
            }
            if let Ok(Some(event)) = received {
                self.handle_event(event);
            }
            self.commit_ready_approvals();
            self.waiters.wake_ready(&mut self.jobs, self.now);
        }
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Command(command) => self.execute_command(command),
            Event::Agent { session_id, envelope } => self.handle_agent_event(&session_id, envelope),
            Event::ApprovalCommitted { job_id, approval_id, result } => {
                self.finish_commit(&job_id, approval_id, result);
            }
            Event::RecordingFailed { job_id, error } => {
                self.apply_input(&job_id, Input::Stop(JobOutcome::Failed(error)));
            }
            Event::DescendantsCompleted { job_id, reply } => {
                _ = reply.send(self.jobs.build_descendant_report(&job_id));
            }
            Event::CompletionStored { job_id, completion } => self.publish_completion(&job_id, *completion),
        }
    }

    fn find_next_deadline(&self) -> Option<Instant> {
        let job_deadlines = self.jobs.iter_running().filter_map(LiveJob::get_deadline);
        job_deadlines
            .chain(self.sessions.find_idle_deadline())
            .chain(self.waiters.find_deadline())
            .chain(self.edit_locks.get_deadline())
            .min()
    }

    fn apply_deadlines(&mut self) {
        let is_due = |job: &&LiveJob| job.get_deadline().is_some_and(|deadline| deadline <= self.now);
        let due_ids: Vec<_> = self.jobs.iter_running().filter(is_due).map(|job| job.id.clone()).collect();
        for job_id in due_ids {
            if let Some(job) = self.jobs.find_job_mut(&job_id) {
                job.apply_deadlines(self.now);
            }
            self.apply_input(&job_id, Input::Tick);
        }
        self.sessions.stop_expired_agents(self.now);
    }

    fn notify_watchers(&self) {
        self.resources.handle.increment_version();
    }
}
