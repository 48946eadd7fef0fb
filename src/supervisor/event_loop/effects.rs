//! Applies inputs to a job's state machine, and executes the resulting effects.

use super::EventLoop;
use super::completion::store_completion;
use crate::api::{ApprovalId, JobId, Result};
use crate::config::HookEvent;
use crate::gate::{Effect, Input, JobEvent, JobOutcome};

impl EventLoop {
    /// Applies an input whose sender expects no result. The state machine rejects a late input.
    pub(super) fn apply_input(&mut self, job_id: &JobId, input: Input) {
        _ = self.try_apply_input(job_id, input);
    }

    pub(super) fn try_apply_input(&mut self, job_id: &JobId, input: Input) -> Result<()> {
        let Some(job) = self.jobs.find_job_mut(job_id) else { return Ok(()) };
        let previous_request_count = job.state_machine.count_undecided();
        let needed_decision = job.state_machine.needs_decision();
        let is_pause_update = matches!(input, Input::SetTimeoutPaused(_));
        let question = match &input {
            Input::QuestionAsked(question) => Some(question.clone()),
            _ => None,
        };

        let (effects, result) = job.state_machine.apply_input(input, self.now);
        if job.state_machine.count_undecided() > previous_request_count {
            job.mark_request_unseen();
            job.notify_hooks(HookEvent::OnApproval, "approval", || {
                job.state_machine.iter_approval_views(self.now).last()
            });
        }
        if let Some(question) = question
            && job.state_machine.has_question(&question.id)
        {
            job.mark_request_unseen();
            job.notify_hooks(HookEvent::OnApproval, "question", || &question);
        }

        let affects_parent = is_pause_update || job.state_machine.needs_decision() != needed_decision;
        for effect in effects {
            self.execute_effect(job_id, effect);
        }
        if affects_parent {
            self.update_parent_timeout(job_id);
        }
        self.notify_watchers();
        result
    }

    fn execute_effect(&mut self, job_id: &JobId, mut effect: Effect) {
        let Some(job) = self.jobs.find_job_mut(job_id) else { return };
        if let Some(controller) = job.get_controller_mut() {
            let Some(remaining_effect) = controller.intercept_effect(effect) else { return };
            effect = remaining_effect;
        }
        match (effect, self.sessions.find_connection(&job.session_id)) {
            (Effect::RecordRequest(view, request), _) => job.recorder.record_request(view, request),
            (Effect::Record(event), _) => job.recorder.record_event(&event),
            (Effect::Commit(approval), _) => self.edit_locks.enqueue_approval(job_id.clone(), approval),
            (Effect::Resolved { id, allowed: true, .. }, _) => {
                self.edit_locks.start_lock_timeout(&id, self.now);
                self.pending_decisions.resolve_approval(&id, None);
            }
            (Effect::Resolved { id, error, .. }, _) => {
                self.edit_locks.release_lock(&id);
                self.pending_decisions.resolve_approval(&id, error);
            }
            (Effect::Answer(question_id, answer), _) => job.deliver_answer(&question_id, answer),
            (Effect::CancelTurn, connection) => {
                if let Some(connection) = connection {
                    connection.cancel_turn();
                }
                self.cancel_descendants(job_id);
            }
            (Effect::End(outcome), _) => {
                self.edit_locks.release_job(job_id);
                self.end_job(job_id, &outcome);
                self.cancel_descendants(job_id);
            }
            (Effect::Allow(grant), Some(connection)) => connection.allow_request(grant),
            (Effect::Deny { ticket: pending_id, reason }, Some(connection)) => {
                connection.deny_request(pending_id, reason);
            }
            (Effect::CancelRequest(pending_id), Some(connection)) => {
                connection.invalidate_request(pending_id)
            }
            (Effect::Prompt(text), Some(connection)) => {
                job.end_message();
                self.edit_locks.release_job(job_id);
                connection.send_prompt(job_id, None, &text);
            }
            (Effect::SendSteeringMessage(message), Some(connection)) => connection.queue_message(message),
            (Effect::KillAgent, Some(connection)) => connection.stop_agent(),
            // The remaining effects require an agent connection, which this job lacks.
            (_, None) => {}
        }
    }

    /// Starts the task that stores the job's completion.
    fn end_job(&mut self, job_id: &JobId, outcome: &JobOutcome) {
        let is_in_tree = self.jobs.tree.contains_job(job_id);
        let nodes = self.jobs.tree.list_nodes(job_id);
        self.jobs.tree.reject_new_children(job_id);
        let Some(job) = self.jobs.find_job_mut(job_id) else { return };
        let Some(ended_job) = job.end_execution(outcome, nodes) else { return };
        // The process of a job in a tree ends with that job.
        if is_in_tree && let Some(connection) = &ended_job.connection {
            connection.stop_agent();
        }
        tokio::spawn(store_completion(self.resources.clone(), ended_job));
    }

    fn cancel_descendants(&mut self, job_id: &JobId) {
        let descendant_ids: Vec<_> = self.jobs.tree.iter_descendants(job_id).cloned().collect();
        for descendant_id in &descendant_ids {
            self.apply_input(descendant_id, Input::Stop(JobOutcome::Cancelled));
        }
    }

    /// Pauses the timeout of the parent of `job_id` while any of that parent's descendants needs a decision.
    fn update_parent_timeout(&mut self, job_id: &JobId) {
        let Some(parent_id) = self.jobs.tree.find_parent(job_id).cloned() else { return };
        let is_paused = self.jobs.iter_descendants(&parent_id).any(|job| job.state_machine.needs_decision());
        self.apply_input(&parent_id, Input::SetTimeoutPaused(is_paused));
    }

    /// Starts the commit of each approval that waits for no edit lock.
    pub(super) fn commit_ready_approvals(&mut self) {
        for (job_id, approval) in self.edit_locks.take_ready(self.now) {
            self.jobs.record_allowed_request(&job_id, &approval.request);
            if let Some(job) = self.jobs.find_job_mut(&job_id) {
                job.commit_approval(approval);
            }
        }
    }

    pub(super) fn finish_commit(
        &mut self,
        job_id: &JobId,
        approval_id: ApprovalId,
        result: Result<Box<JobEvent>>,
    ) {
        if let Some(job) = self.jobs.find_job_mut(job_id)
            && let Ok(event) = &result
        {
            job.recorder.append_event(event);
        }
        self.apply_input(job_id, Input::Committed(approval_id, result.map(drop)));
    }
}
