//! The jobs in memory, and the queries that span a job and its descendants.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::LoopResources;
use super::command::{PreparedExecutor, PreparedJob};
use super::job_tree::{ChildGuard, JobTree};
use super::live_job::LiveJob;
use super::waiter_list::{WaitRequest, WaitTarget};
use crate::api::{
    ApprovalId, ApprovalView, Code, Error, JobId, JobView, Node, PhaseView, QuestionId, Result, Usage,
};
use crate::gate::Request;
use crate::store::JobCompletion;
use crate::supervisor::types::{JobSummary, Reader, Until};

/// The maximum number of completed jobs cached with their unread output. Older jobs are read from the store.
const MAX_CACHED_COMPLETED_JOB_COUNT: usize = 128;

#[derive(Default)]
pub(super) struct JobTable {
    pub tree: JobTree,
    jobs: HashMap<JobId, LiveJob>,
    /// The jobs whose completion is not published yet, oldest first.
    running_ids: Vec<JobId>,
    /// The completed jobs, in order of completion.
    completed_ids: VecDeque<JobId>,
}

/// The final state of a job's descendants.
pub(super) struct DescendantReport {
    pub nodes: Vec<Node>,
    pub phases: Vec<PhaseView>,
}

impl JobTable {
    pub(super) fn insert_job(
        &mut self,
        resources: Arc<LoopResources>,
        mut prepared: PreparedJob,
        now: Instant,
    ) {
        let job_id = prepared.record.id.clone();
        let is_group = matches!(prepared.executor, PreparedExecutor::Group(_));
        let mut child_tracker = None;
        if let Some(membership) = prepared.membership.clone() {
            let parent_guard = prepared.parent_guard.take();
            child_tracker = Some(self.tree.insert_job(job_id.clone(), membership, parent_guard, is_group));
        }
        self.jobs.insert(job_id.clone(), LiveJob::new(resources, prepared, child_tracker, now));
        self.running_ids.push(job_id);
    }

    /// Returns `false` if the job is unknown, or if `completion` only replaces its earlier completion.
    pub(super) fn complete_job(&mut self, job_id: &JobId, completion: JobCompletion) -> bool {
        let Some(job) = self.jobs.get_mut(job_id) else { return false };
        let cost = completion.result.cost.clone();
        if !job.set_completion(completion) {
            return false;
        }
        if let Some(completion) = job.get_completion() {
            self.tree.complete_job(job_id, completion.status, &completion.result);
        }
        if let Some(cost) = cost
            && let Some(group) = self.find_enclosing_group(job_id)
        {
            group.add_cost(&cost);
        }
        self.running_ids.retain(|id| id != job_id);
        self.completed_ids.push_back(job_id.clone());
        true
    }

    /// If the cache exceeds its limit, evicts the oldest completed job for which `is_pinned` returns `false`.
    pub(super) fn evict_excess_job(&mut self, is_pinned: impl Fn(&JobId) -> bool) {
        if self.completed_ids.len() > MAX_CACHED_COMPLETED_JOB_COUNT
            && let Some(job_id) = self.completed_ids.iter().find(|id| !is_pinned(id)).cloned()
        {
            self.evict_job(&job_id);
        }
    }

    /// Removes `job_id` from memory, unless the job is running.
    pub(super) fn evict_job(&mut self, job_id: &JobId) {
        if let Some(index) = self.completed_ids.iter().position(|id| id == job_id) {
            self.completed_ids.remove(index);
            self.jobs.remove(job_id);
            self.tree.remove_job(job_id);
        }
    }

    pub(super) fn find_job(&self, job_id: &JobId) -> Option<&LiveJob> {
        self.jobs.get(job_id)
    }

    pub(super) fn find_job_mut(&mut self, job_id: &JobId) -> Option<&mut LiveJob> {
        self.jobs.get_mut(job_id)
    }

    pub(super) fn iter_running(&self) -> impl Iterator<Item = &LiveJob> {
        self.running_ids.iter().filter_map(|id| self.jobs.get(id))
    }

    pub(super) fn list_running_ids(&self) -> Vec<JobId> {
        self.running_ids.clone()
    }

    pub(super) fn iter_descendants<'a>(&'a self, job_id: &'a JobId) -> impl Iterator<Item = &'a LiveJob> {
        self.tree.iter_descendants(job_id).filter_map(|id| self.jobs.get(id))
    }

    /// Yields the job, and then its running descendants.
    fn iter_subtree<'a>(&'a self, job_id: &'a JobId) -> impl Iterator<Item = &'a LiveJob> {
        self.jobs.get(job_id).into_iter().chain(self.iter_descendants(job_id))
    }

    fn update_subtree(&mut self, job_id: &JobId, update: impl Fn(&mut LiveJob)) {
        for id in std::iter::chain([job_id], self.tree.iter_descendants(job_id)) {
            if let Some(job) = self.jobs.get_mut(id) {
                update(job);
            }
        }
    }

    /// Returns the root of the job, if the root is a different job and a group.
    fn find_enclosing_group(&mut self, job_id: &JobId) -> Option<&mut LiveJob> {
        let root = self.jobs.get_mut(self.tree.find_root(job_id))?;
        if root.id != *job_id && root.is_group() { Some(root) } else { None }
    }

    pub(super) fn acquire_child_guard(&self, parent_id: &JobId) -> Result<ChildGuard> {
        if self.jobs.get(parent_id).is_some_and(|parent| parent.state_machine.is_running())
            && let Some(guard) = self.tree.acquire_child_guard(parent_id)
        {
            return Ok(guard);
        }
        Err(Code::Interrupted
            .error(format!("Job {parent_id} has been stopped, so it cannot start a child job.")))
    }

    /// Charges `usage` to the job's tree. Returns each job that exceeds its budget, with the error.
    pub(super) fn add_tree_usage(&mut self, job_id: &JobId, usage: Usage) -> Vec<(JobId, Error)> {
        if let Some(group) = self.find_enclosing_group(job_id) {
            group.add_usage(usage);
        }
        self.tree.add_usage(job_id, usage)
    }

    pub(super) fn build_descendant_report(&self, job_id: &JobId) -> Option<DescendantReport> {
        let phases = self.jobs.get(job_id)?.list_phases();
        Some(DescendantReport { nodes: self.tree.list_nodes(job_id), phases })
    }

    /// Returns the job in the subtree of `job_id` that has this pending request, or else `job_id`.
    pub(super) fn find_approval_owner(&self, job_id: &JobId, approval_id: &ApprovalId) -> JobId {
        let owner = self.iter_subtree(job_id).find(|job| job.has_pending_request(approval_id));
        owner.map_or(job_id, |job| &job.id).clone()
    }

    /// Returns the job in the subtree of `job_id` that has this open question, or else `job_id`.
    pub(super) fn find_question_owner(&self, job_id: &JobId, question_id: &QuestionId) -> JobId {
        let owner = self.iter_subtree(job_id).find(|job| job.state_machine.has_question(question_id));
        owner.map_or(job_id, |job| &job.id).clone()
    }

    /// Returns `None` if the job is not in memory.
    pub(super) fn find_request(
        &self,
        job_id: &JobId,
        approval_id: &ApprovalId,
    ) -> Option<Result<Arc<Request>>> {
        let owner = self.jobs.get(&self.find_approval_owner(job_id, approval_id))?;
        Some(owner.state_machine.find_pending_request(approval_id).cloned())
    }

    /// Records an allowed request in every running job, to attribute its file changes to `owner_id`.
    pub(super) fn record_allowed_request(&mut self, owner_id: &JobId, request: &Request) {
        for job_id in &self.running_ids {
            if let Some(baseline) = self.jobs.get_mut(job_id).and_then(LiveJob::get_baseline_mut) {
                baseline.record_allowed_request(request, job_id == owner_id);
            }
        }
    }

    /// Returns `None` while the lead can still decide a request of the subtree.
    pub(super) fn take_approval_for_elicitation(
        &mut self,
        job_id: &JobId,
        now: Instant,
    ) -> Option<ApprovalView> {
        if self.iter_subtree(job_id).any(|job| job.state_machine.needs_lead()) {
            return None;
        }
        let owner_id =
            self.iter_subtree(job_id).find(|job| job.state_machine.needs_elicitation())?.id.clone();
        self.jobs.get_mut(&owner_id)?.take_approval_for_elicitation(now)
    }

    pub(super) fn rewind_for_dialog(&mut self, job_id: &JobId, offset: u64) -> bool {
        let is_dialog_due = self.iter_subtree(job_id).any(|job| job.state_machine.needs_elicitation());
        if is_dialog_due && let Some(job) = self.jobs.get_mut(job_id) {
            job.set_lead_offset(offset);
            return true;
        }
        false
    }

    /// Lists the running jobs, and then the latest `completed_count` completed jobs.
    pub(super) fn list_summaries(
        &self,
        completed_count: usize,
        max_approval_count: usize,
        now: Instant,
    ) -> Vec<JobSummary> {
        let job_ids = self.running_ids.iter().chain(self.completed_ids.iter().rev().take(completed_count));
        let jobs = job_ids.filter_map(|id| self.jobs.get(id));
        jobs.map(|job| job.build_summary(self.tree.list_nodes(&job.id), max_approval_count, now)).collect()
    }
}

impl WaitTarget for JobTable {
    fn list_unnotified_roots(&self) -> Vec<JobId> {
        let unnotified_jobs = self.iter_running().filter(|job| job.needs_notification());
        let mut root_ids: Vec<_> = unnotified_jobs.map(|job| self.find_root(&job.id)).collect();
        root_ids.sort();
        root_ids.dedup();
        root_ids
    }

    fn find_root(&self, job_id: &JobId) -> JobId {
        self.tree.find_root(job_id).clone()
    }

    fn is_wait_satisfied(&self, request: &WaitRequest) -> Option<bool> {
        let job = self.jobs.get(&request.job_id)?;
        let mut subtree = self.iter_subtree(&request.job_id);
        let is_condition_met = match &request.until {
            Until::Ended => false,
            Until::Settled(approval_id) => !subtree.any(|job| job.has_pending_request(approval_id)),
            Until::Answered(question_id) => !subtree.any(|job| job.state_machine.has_question(question_id)),
            Until::Needed if request.reader == Reader::Lead => subtree.any(LiveJob::is_awaiting_lead),
            Until::Needed => subtree.any(LiveJob::is_awaiting_decision),
            Until::NeededOrOutputPast(byte_count) => {
                subtree.any(LiveJob::is_awaiting_decision) || job.get_output_bytes() > *byte_count
            }
        };
        Some(is_condition_met || job.get_completion().is_some())
    }

    fn prepare_view(&mut self, request: &WaitRequest, now: Instant) -> Option<JobView> {
        let job = self.jobs.get_mut(&request.job_id)?;
        if request.reader == Reader::Passing {
            // An observer reads the output from the store, possibly in another process.
            job.recorder.flush_buffers();
        }
        let mut view = job.build_view(request.reader, self.tree.list_nodes(&request.job_id), now);
        for descendant in self.iter_descendants(&request.job_id) {
            descendant.append_pending_items(&mut view, now);
        }
        Some(view)
    }

    fn mark_view_delivered(&mut self, job_id: &JobId, attention_ids: &[JobId]) {
        self.update_subtree(job_id, LiveJob::mark_requests_seen);
        if let Some(job) = self.jobs.get_mut(job_id) {
            job.mark_output_delivered();
        }
        for attention_id in attention_ids {
            self.update_subtree(attention_id, LiveJob::mark_notified);
        }
    }
}
