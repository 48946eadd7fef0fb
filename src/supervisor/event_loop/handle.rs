//! The sending side of the event loop's queue.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::command::{Command, Reply};
use super::job_table::DescendantReport;
use crate::agent::AgentEventEnvelope;
use crate::api::{ApprovalId, Error, JobId, Result, SessionId};
use crate::gate::JobEvent;
use crate::store::JobCompletion;
use crate::supervisor::async_support::build_shutdown_error;

/// An input of the loop. The queue is unbounded: agents hold backpressure permits, and callers await replies.
pub(super) enum Event {
    Command(Command),
    Agent {
        session_id: SessionId,
        envelope: AgentEventEnvelope,
    },
    /// `result` is the decision that the audit log now contains, or the reason why the approval is invalid.
    ApprovalCommitted {
        job_id: JobId,
        approval_id: ApprovalId,
        result: Result<Box<JobEvent>>,
    },
    /// A write for the job failed, or exceeded a daily budget.
    RecordingFailed {
        job_id: JobId,
        error: Error,
    },
    /// The job's completion task needs the final state of the job's descendants.
    DescendantsCompleted {
        job_id: JobId,
        reply: Reply<Option<DescendantReport>>,
    },
    CompletionStored {
        job_id: JobId,
        completion: Box<JobCompletion>,
    },
}

#[derive(Clone)]
pub(crate) struct EventLoopHandle {
    sender: mpsc::UnboundedSender<Event>,
    /// A counter that increases whenever a job may have changed.
    version: watch::Sender<u64>,
}

impl EventLoopHandle {
    pub(super) fn new(sender: mpsc::UnboundedSender<Event>) -> Self {
        Self { sender, version: watch::Sender::new(0) }
    }

    /// Queues `command`. It has no effect if the loop has exited.
    pub(crate) fn send_command(&self, command: Command) {
        self.send_event(Event::Command(command));
    }

    /// Queues the command that `build_command` returns, and waits for the reply. Fails if the loop has exited.
    pub(crate) async fn call_command<T>(&self, build_command: impl FnOnce(Reply<T>) -> Command) -> Result<T> {
        let (reply, response) = oneshot::channel();
        self.send_command(build_command(reply));
        response.await.map_err(|_| build_shutdown_error())
    }

    /// Returns the callback through which the agent of `session_id` delivers its events.
    pub(crate) fn create_agent_sink(
        &self,
        session_id: SessionId,
    ) -> Arc<dyn Fn(AgentEventEnvelope) + Send + Sync> {
        let handle = self.clone();
        Arc::new(move |envelope| handle.send_event(Event::Agent { session_id: session_id.clone(), envelope }))
    }

    /// Returns a receiver whose value increases whenever a job may have changed.
    pub(crate) fn subscribe_to_changes(&self) -> watch::Receiver<u64> {
        self.version.subscribe()
    }

    /// Waits until no job is running or the event loop has exited.
    pub(crate) async fn wait_until_no_job_runs(&self) {
        let mut changes = self.subscribe_to_changes();
        while self
            .call_command(|reply| Command::ListRunningJobs { reply })
            .await
            .is_ok_and(|ids| !ids.is_empty())
        {
            _ = changes.changed().await;
        }
    }

    pub(crate) async fn wait_for_exit(&self) {
        self.sender.closed().await;
    }

    pub(super) fn send_event(&self, event: Event) {
        _ = self.sender.send(event);
    }

    pub(super) fn get_version(&self) -> u64 {
        *self.version.borrow()
    }

    pub(super) fn increment_version(&self) {
        self.version.send_modify(|version| *version += 1);
    }
}
