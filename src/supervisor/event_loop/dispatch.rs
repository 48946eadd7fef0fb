//! Executes each [`Command`].

use std::collections::BTreeMap;
use std::sync::Arc;

use super::EventLoop;
use super::command::{Command, JobReply, Reply, VerifiedAnswer};
use super::group_controller::GroupRequestResult;
use crate::api::{
    ApprovalId, Code, Decider, Decision, Delivery, Error, JobId, QuestionId, Result, StopReason, limits,
};
use crate::gate::{Input, JobEvent, JobOutcome, PolicyDecision, Request};
use crate::supervisor::types::{Message, Overview};

const MAX_WATCHED_APPROVAL_COUNT: usize = 32;
const MAX_WATCHED_ENDED_JOB_COUNT: usize = 4;

impl EventLoop {
    /// Executes `command`. Ignores a failed reply, which means that the caller dropped its receiver.
    pub(super) fn execute_command(&mut self, command: Command) {
        match command {
            Command::ReserveSession { session_id, effort, parent_id, reply } => {
                _ = reply.send(self.reserve_session(session_id, effort.as_deref(), parent_id));
            }
            Command::AttachAgent { session_id, connection, lock, reply } => {
                self.sessions.attach_agent(&session_id, connection, lock);
                _ = reply.send(());
            }
            Command::ReleaseSession { session_id, should_stop_agent, reply } => {
                _ = reply.send(self.release_session(&session_id, should_stop_agent));
            }
            Command::RemoveIdleSession { session_id, reply } => {
                _ = reply.send(self.sessions.remove_idle_session(&session_id));
            }
            Command::FindSessionJob { session_id, reply } => {
                _ = reply.send(self.sessions.find_running_job(&session_id).cloned());
            }
            Command::CheckCapacity { reply } => _ = reply.send(self.sessions.has_capacity()),

            Command::BeginJob { job, reply } => _ = reply.send(self.begin_job(*job)),
            Command::Wait { request, reply } => self.waiters.add_waiter(request, reply, self.now),
            Command::Decide { job_id, answer, stale_ids, reply } => {
                self.decide_requests(&job_id, answer, &stale_ids, reply);
            }
            Command::Tell { job_id, message, sender, reply } => {
                _ = reply.send(self.deliver_message(&job_id, message, sender.to_decider()));
            }
            Command::CancelJob { job_id } => self.apply_input(&job_id, Input::Stop(JobOutcome::Cancelled)),
            Command::FlushJob { job_id, reply } => {
                if let Some(job) = self.jobs.find_job_mut(&job_id) {
                    job.recorder.flush_buffers();
                }
                _ = reply.send(());
            }
            Command::EvictJob { job_id, reply } => {
                self.jobs.evict_job(&job_id);
                _ = reply.send(());
            }
            Command::ReadRequest { job_id, approval_id, offset, reader, reply } => {
                let owner_id = self.jobs.find_approval_owner(&job_id, &approval_id);
                let owner = self.jobs.find_job_mut(&owner_id);
                _ = reply.send(owner.map(|job| job.read_request(&approval_id, offset, reader)));
            }
            Command::FindRequests { job_id, approval_ids, reply } => {
                _ = reply.send(approval_ids.iter().map(|id| self.jobs.find_request(&job_id, id)).collect());
            }
            Command::TakeForDialog { job_id, reply } => {
                _ = reply.send(self.jobs.take_approval_for_elicitation(&job_id, self.now));
            }
            Command::RewindForDialog { job_id, offset, reply } => {
                _ = reply.send(self.jobs.rewind_for_dialog(&job_id, offset));
            }
            Command::DescribeActivity { job_id, reply } => {
                _ = reply.send(self.jobs.find_job(&job_id).map(|job| job.describe_activity(self.now)));
            }
            Command::CheckCompleted { job_id, reply } => {
                _ = reply.send(self.jobs.find_job(&job_id).is_some_and(|job| job.get_completion().is_some()));
            }
            Command::ListRunningJobs { reply } => _ = reply.send(self.jobs.list_running_ids()),
            Command::BuildOverview { is_for_watcher, reply } => {
                _ = reply.send(self.build_overview(is_for_watcher));
            }

            Command::BeginGroup { job, reply } => {
                let job_id = job.record.id.clone();
                _ = reply.send(self.begin_job(*job).and_then(|()| self.jobs.acquire_child_guard(&job_id)));
            }
            Command::SubmitGroupRequest { job_id, request, decision, reply } => {
                self.submit_group_request(&job_id, request, decision, reply);
            }
            Command::FinishGroupAction { job_id, approval_id, succeeded } => {
                self.edit_locks.release_lock(&approval_id);
                self.record_event(&job_id, &JobEvent::Outcome { id: approval_id, succeeded });
            }
            Command::RecordNotice { job_id, text } => self.record_event(&job_id, &JobEvent::Notice { text }),
            Command::UpdatePhase { job_id, index, phase } => {
                if let Some(job) = self.jobs.find_job_mut(&job_id) {
                    job.update_phase(index, *phase);
                }
            }
            Command::FinishGroup { job_id, message, result, guard } => {
                if let Some(job) = self.jobs.find_job_mut(&job_id) {
                    job.append_text(&message, self.now);
                }
                self.apply_input(&job_id, Input::TurnEnded(result.map(|()| StopReason::EndTurn)));
                drop(guard);
            }

            Command::InterruptAll { reply } => _ = reply.send(self.interrupt_all_jobs()),
            Command::Exit => self.should_exit = true,
        }
    }

    pub(super) fn record_event(&mut self, job_id: &JobId, event: &JobEvent) {
        if let Some(job) = self.jobs.find_job_mut(job_id) {
            job.recorder.record_event(event);
        }
    }

    fn decide_requests(
        &mut self,
        job_id: &JobId,
        answer: VerifiedAnswer,
        stale_ids: &[ApprovalId],
        reply: JobReply<Result<()>>,
    ) {
        if self.jobs.find_job(job_id).is_none() {
            _ = reply.send(None);
            return;
        }
        let result = self.apply_answer(job_id, &answer, stale_ids);
        // An approval reaches the agent only after its commit, which can fail.
        if result.is_ok() && answer.decision == Decision::Approve {
            self.pending_decisions.add_decision(answer.approval_ids, reply);
        } else {
            _ = reply.send(Some(result));
        }
    }

    /// The requests can belong to several jobs of a tree. Every job is checked before any request is decided.
    fn apply_answer(
        &mut self,
        job_id: &JobId,
        answer: &VerifiedAnswer,
        stale_ids: &[ApprovalId],
    ) -> Result<()> {
        let decision = answer.decision;
        let decider = answer.decider.to_decider();
        let mut ids_by_owner = BTreeMap::<JobId, Vec<ApprovalId>>::new();
        for approval_id in &answer.approval_ids {
            let owner_id = self.jobs.find_approval_owner(job_id, approval_id);
            ids_by_owner.entry(owner_id).or_default().push(approval_id.clone());
        }
        for (owner_id, ids) in &ids_by_owner {
            self.apply_input(owner_id, Input::Tick);
            let owner = self.jobs.find_job(owner_id).ok_or_else(|| owner_id.build_unknown_error())?;
            owner.state_machine.check_decision(ids, decision, &decider)?;
        }
        for (owner_id, ids) in ids_by_owner {
            let stale: Vec<_> = stale_ids.iter().filter(|id| ids.contains(id)).cloned().collect();
            // A stale request fails the batch, so only a job with a stale request receives the decision.
            if stale_ids.is_empty() || !stale.is_empty() {
                let reason = answer.reason.clone();
                let input = Input::Decide { ids, decision, by: decider.clone(), reason, stale };
                self.try_apply_input(&owner_id, input)?;
            }
        }
        Ok(())
    }

    fn deliver_message(
        &mut self,
        job_id: &JobId,
        message: Message,
        sender: Decider,
    ) -> Option<Result<Delivery>> {
        self.jobs.find_job(job_id)?;
        Some(match message.question {
            Some(question_id) => self.answer_question(job_id, question_id, message.text, sender),
            None => self.steer_agent(job_id, message.text, sender),
        })
    }

    fn answer_question(
        &mut self,
        job_id: &JobId,
        question_id: QuestionId,
        text: String,
        sender: Decider,
    ) -> Result<Delivery> {
        let owner_id = self.jobs.find_question_owner(job_id, &question_id);
        if let Some(owner) = self.jobs.find_job(&owner_id) {
            owner.validate_answer(&question_id, &text)?;
        }
        self.try_apply_input(&owner_id, Input::Answer(question_id, Some(text), sender))?;
        Ok(Delivery::Answer)
    }

    fn steer_agent(&mut self, job_id: &JobId, text: String, sender: Decider) -> Result<Delivery> {
        let job = self.jobs.find_job(job_id).ok_or_else(|| job_id.build_unknown_error())?;
        // The agent receives no message while it waits for an answer.
        if let Some(question) = job.state_machine.iter_question_views(self.now).next() {
            return Err(Code::InvalidArgument.error(format!(
                "The agent waits for an answer to question {0}. Send the message with questionId \"{0}\".",
                question.id
            )));
        }
        if job.has_ended() {
            return Err(Error::build_undelivered_error());
        }
        let Some(connection) = job.get_connection() else {
            return Err(Code::InvalidArgument.error(format!(
                "Job {job_id} is a group job and has no agent. Steer the jobId of one of its phases."
            )));
        };
        let Some(delivery) = connection.get_delivery_mode() else {
            return Err(Code::LimitReached.error(format!(
                "The agent has {} undelivered messages, which is the limit. Retry later, or cancel the job.",
                limits::MAX_PENDING_MESSAGE_COUNT
            )));
        };
        self.try_apply_input(job_id, Input::Steer(text, sender))?;
        Ok(delivery)
    }

    /// Drops `reply`, which denies the request, if the job is not a group in memory.
    fn submit_group_request(
        &mut self,
        job_id: &JobId,
        request: Arc<Request>,
        decision: PolicyDecision,
        reply: Reply<GroupRequestResult>,
    ) {
        let Some(job) = self.jobs.find_job_mut(job_id) else { return };
        let Some(controller) = job.get_controller_mut() else { return };
        let pending_id = controller.register_request(reply);
        let input =
            Input::Requested { id: ApprovalId::random(), ticket: pending_id, request, verdict: decision };
        self.apply_input(job_id, input);
    }

    fn build_overview(&self, is_for_watcher: bool) -> Overview {
        let summaries = if is_for_watcher {
            self.jobs.list_summaries(MAX_WATCHED_ENDED_JOB_COUNT, MAX_WATCHED_APPROVAL_COUNT, self.now)
        } else {
            self.jobs.list_summaries(0, usize::MAX, self.now)
        };
        Overview { version: self.resources.handle.get_version(), summaries }
    }
}
