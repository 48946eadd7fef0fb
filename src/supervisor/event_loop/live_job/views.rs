//! Builds the views of a live job, and tracks what the lead has received.

use std::time::Instant;

use super::{Executor, LiveJob};
use crate::api::{ApprovalId, ApprovalView, JobView, Node, Page, QuestionView, Result, Status};
use crate::supervisor::types::{JobSummary, Reader};

impl LiveJob {
    pub(crate) fn has_pending_request(&self, approval_id: &ApprovalId) -> bool {
        self.state_machine.find_pending_request(approval_id).is_ok()
    }

    /// Returns `false` while a batch of requests is still arriving.
    pub(crate) fn is_awaiting_decision(&self) -> bool {
        self.batch_deadline.is_none() && self.state_machine.needs_decision()
    }

    pub(crate) fn is_awaiting_lead(&self) -> bool {
        self.is_awaiting_decision() && (self.lead_state.has_unseen_request || self.state_machine.needs_lead())
    }

    pub(crate) fn needs_notification(&self) -> bool {
        self.lead_state.needs_notification && self.is_awaiting_decision()
    }

    pub(crate) fn get_output_bytes(&self) -> u64 {
        self.transcript.get_total_bytes()
    }

    pub(crate) fn mark_request_unseen(&mut self) {
        self.lead_state.needs_notification = true;
        self.lead_state.has_unseen_request = true;
    }

    pub(crate) fn mark_notified(&mut self) {
        self.lead_state.needs_notification = false;
    }

    pub(crate) fn mark_requests_seen(&mut self) {
        self.lead_state.needs_notification = false;
        self.lead_state.has_unseen_request = false;
    }

    pub(crate) fn mark_output_delivered(&mut self) {
        self.lead_state.output_offset = self.transcript.get_total_bytes();
        self.lead_state.sandbox_notice = None;
    }

    pub(crate) fn set_lead_offset(&mut self, offset: u64) {
        self.lead_state.output_offset = offset;
    }

    pub(crate) fn take_approval_for_elicitation(&mut self, now: Instant) -> Option<ApprovalView> {
        let approval = self.state_machine.take_approval_for_elicitation(now)?;
        self.mark_requests_seen();
        Some(approval)
    }

    pub(crate) fn read_request(
        &mut self,
        approval_id: &ApprovalId,
        offset: u64,
        reader: Reader,
    ) -> Result<Page> {
        let raw_json = &self.state_machine.find_pending_request(approval_id)?.raw_json;
        let page = Page::new(Page::text_from(raw_json, offset)?, offset, 0, raw_json.len() as u64);
        if reader == Reader::Lead {
            self.state_machine.mark_read(approval_id, offset, offset + page.text.len() as u64);
        }
        Ok(page)
    }

    pub(crate) fn describe_activity(&self, now: Instant) -> String {
        let label =
            if self.state_machine.needs_decision() { "waiting for a decision" } else { &self.activity.label };
        let label = self.resources.context.masker.mask_text(label).replace('\n', " ");
        format!("{label}, for {} s", (now - self.activity.started_at).as_secs())
    }

    /// The view does not contain the requests of the job's descendants.
    pub(crate) fn build_view(&self, reader: Reader, nodes: Vec<Node>, now: Instant) -> JobView {
        let mut view = JobView::new(self.id.clone(), self.session_id.clone(), Status::Running);
        view.agent = Some(self.description.agent_name.clone());
        if let Executor::Agent { sandbox_name, .. } = self.executor {
            view.sandbox = Some(sandbox_name.into());
        }
        view.blocked = self.lead_state.sandbox_notice.clone();
        view.notice = self.config_snapshot.format_notice();
        view.route = self.description.route.as_ref().map(|(_, route_view)| route_view.clone());
        view.nodes = nodes;
        view.phases = self.list_phases();
        view.output_end = self.transcript.get_total_bytes();
        let offset = if reader == Reader::Lead { self.lead_state.output_offset } else { view.output_end };
        let (output, omitted_bytes) = if let Some(completion) = self.get_completion() {
            completion.populate_view(&mut view);
            self.transcript.get_output_before_message(offset)
        } else {
            view.activity = Some(self.describe_activity(now));
            self.transcript.get_output_since(offset)
        };
        view.output = output.into();
        view.omit(offset, omitted_bytes);
        self.append_pending_items(&mut view, now);
        view
    }

    /// Adds the job's requests and questions to `view`, which shows this job or one of its ancestors.
    pub(crate) fn append_pending_items(&self, view: &mut JobView, now: Instant) {
        if !self.state_machine.needs_decision() {
            return;
        }
        let origin = match &self.description.name_in_tree {
            Some(name) if view.job_id != self.id => Some(format!("{name} ({})", self.id)),
            _ => None,
        };
        for approval in self.state_machine.iter_approval_views(now) {
            view.approvals.push(ApprovalView { from: origin.clone(), ..approval });
        }
        for question in self.state_machine.iter_question_views(now) {
            view.questions.push(QuestionView { from: origin.clone(), ..question });
        }
        view.status = if view.approvals.is_empty() { Status::WaitingInput } else { Status::WaitingApproval };
        view.activity = None;
    }

    pub(crate) fn build_summary(
        &self,
        nodes: Vec<Node>,
        max_approval_count: usize,
        now: Instant,
    ) -> JobSummary {
        let mut view = self.build_view(Reader::Passing, nodes, now);
        let (output_tail, _) = self.transcript.get_output_since(0);
        view.output = output_tail.into();
        view.phases.clear();
        view.more_approvals = view.approvals.len().saturating_sub(max_approval_count);
        view.approvals.truncate(max_approval_count);
        JobSummary { task: self.description.task_title.clone(), started: self.description.started_at, view }
    }
}
