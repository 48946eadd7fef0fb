//! Handles a job's lifecycle on the event loop: reservation, start, agent events and completion.

use super::EventLoop;
use super::command::{PreparedExecutor, PreparedJob, ReservedSession};
use super::job_recorder::JobRecorder;
use crate::agent::{AgentConnection, AgentEvent, AgentEventEnvelope};
use crate::api::{Code, Error, JobId, Result, SessionId, StopReason};
use crate::config::HookEvent;
use crate::gate::{Input, JobEvent, JobOutcome};
use crate::store::JobCompletion;
use crate::supervisor::async_support::build_shutdown_error;
use crate::supervisor::types::Reader;

impl EventLoop {
    pub(super) fn reserve_session(
        &mut self,
        session_id: SessionId,
        effort: Option<&str>,
        parent_id: Option<JobId>,
    ) -> Result<ReservedSession> {
        let parent_guard = parent_id.map(|id| self.jobs.acquire_child_guard(&id)).transpose()?;
        if self.is_shutting_down {
            return Err(build_shutdown_error());
        }
        Ok(ReservedSession { reservation: self.sessions.reserve_session(session_id, effort)?, parent_guard })
    }

    pub(super) fn release_session(
        &mut self,
        session_id: &SessionId,
        should_stop_agent: bool,
    ) -> Option<AgentConnection> {
        let connection = self.sessions.find_connection(session_id).cloned();
        if should_stop_agent && let Some(connection) = &connection {
            connection.stop_agent();
        }
        self.sessions.mark_idle(session_id, self.now);
        self.remove_exited_session(session_id);
        self.notify_watchers();
        connection
    }

    pub(super) fn begin_job(&mut self, mut prepared: PreparedJob) -> Result<()> {
        let job_id = prepared.record.id.clone();
        let session_id = &prepared.record.session.id;
        let mut prompt = String::new();
        let mut preamble = None;
        let connection = match &mut prepared.executor {
            PreparedExecutor::Agent(agent) => {
                if !self.sessions.begin_agent_job(session_id, job_id.clone()) {
                    return Err(build_shutdown_error());
                }
                prompt = std::mem::take(&mut agent.prompt);
                preamble = agent.preamble.take();
                Some(agent.connection.clone())
            }
            PreparedExecutor::Group(_) => {
                self.sessions.begin_group_job(session_id.clone(), job_id.clone());
                None
            }
        };
        self.jobs.insert_job(self.resources.clone(), prepared, self.now);
        self.notify_watchers();
        self.resources.cleanup.request_first_pass();

        if let Some(error) = connection.as_ref().and_then(AgentConnection::get_failure) {
            self.apply_input(&job_id, Input::Abort(error));
        } else if self.is_shutting_down {
            self.apply_input(&job_id, Input::Abort(Error::build_interrupted_error()));
        } else if !self.register_with_parent(&job_id) {
            self.apply_input(&job_id, Input::TurnEnded(Ok(StopReason::Cancelled)));
        } else if let Some(connection) = connection {
            connection.send_prompt(&job_id, preamble.as_deref(), &prompt);
        }
        Ok(())
    }

    /// Returns `false` if the job's parent was stopped while the job was starting.
    fn register_with_parent(&mut self, job_id: &JobId) -> bool {
        let Some(node) = self.jobs.tree.register_child(job_id) else { return true };
        self.record_event(&node.parent_job_id, &JobEvent::Child { job_id: node.job_id, name: node.name });
        self.jobs.acquire_child_guard(&node.parent_job_id).is_ok()
    }

    pub(super) fn handle_agent_event(&mut self, session_id: &SessionId, envelope: AgentEventEnvelope) {
        let AgentEventEnvelope { connection, event, permit } = envelope;
        match &event {
            AgentEvent::UngatedAction(_) => connection.stop_agent(),
            AgentEvent::ActionFinished { id, .. } => self.edit_locks.release_lock(id),
            _ => {}
        }
        let job_id = self.sessions.find_latest_job(session_id, &connection);
        if let Some(job) = job_id.and_then(|id| self.jobs.find_job_mut(id)) {
            let job_id = job.id.clone();
            let usage = match &event {
                AgentEvent::UsageReported(report) => report.usage,
                _ => None,
            };
            match job.apply_agent_event(event, &connection, self.now) {
                Some(Input::Abort(error)) if job.has_ended() && error.code == Code::UngatedAction => {
                    job.fail_after_end(error);
                }
                Some(input) => self.apply_input(&job_id, input),
                None => {}
            }
            if let Some(usage) = usage {
                for (exceeding_id, error) in self.jobs.add_tree_usage(&job_id, usage) {
                    self.apply_input(&exceeding_id, Input::Stop(JobOutcome::Failed(error)));
                }
            }
        } else {
            JobRecorder::from_session(self.resources.clone(), session_id).record_violation(event);
        }
        self.notify_watchers();
        self.remove_exited_session(session_id);
        self.resources.store.retain_until_flushed(permit);
    }

    /// Publishes the job's completion. `completion` is already in the store.
    pub(super) fn publish_completion(&mut self, job_id: &JobId, completion: JobCompletion) {
        if !self.jobs.complete_job(job_id, completion) {
            return;
        }
        self.notify_watchers();
        if let Some(job) = self.jobs.find_job(job_id) {
            job.notify_hooks(HookEvent::PostTask, "job", || {
                job.build_view(Reader::Passing, self.jobs.tree.list_nodes(job_id), self.now)
            });
            let session_id = job.session_id.clone();
            self.sessions.mark_idle(&session_id, self.now);
            self.remove_exited_session(&session_id);
        }
        // A live session can still report events for its latest job.
        self.jobs.evict_excess_job(|id| id == job_id || self.sessions.is_latest_job(id));
        if !self.is_shutting_down {
            self.resources.cleanup.request_pass();
        }
    }

    /// Removes a session whose agent has exited. The session can be resumed from the store.
    fn remove_exited_session(&mut self, session_id: &SessionId) {
        if self.sessions.remove_if_exited(session_id).is_some() {
            // The size limit skipped the session while it was live.
            self.resources.cleanup.request_pass();
        }
    }

    pub(super) fn interrupt_all_jobs(&mut self) -> Vec<AgentConnection> {
        self.is_shutting_down = true;
        for job_id in self.jobs.list_running_ids().iter().rev() {
            self.apply_input(job_id, Input::Abort(Error::build_interrupted_error()));
        }
        self.sessions.stop_all_agents()
    }
}
