//! The lifecycle of a permission request: registered, decided, committed, and resolved exactly once.

use std::sync::Arc;
use std::time::Instant;

use super::{Effect, Job, JobOutcome, JobState};
use crate::api::{ApprovalId, ApprovalView, Code, Decider, Decision, Error, Result, limits};
use crate::gate::error::GateError;
use crate::gate::{ApprovalOutcome, JobEvent, PendingRequestId, PolicyDecision, Request};

pub(super) struct PendingApproval {
    id: ApprovalId,
    request_id: PendingRequestId,
    request: Arc<Request>,
    /// `None` once the request is approved and only its commit is outstanding.
    expires_at: Option<Instant>,
    /// The end of the prefix of `raw_json` that the lead has read. `None` if the request was displayed
    /// completely.
    read_offset: Option<u64>,
    /// Whether allowing the request increments `approved_count`.
    is_counted: bool,
    was_elicited: bool,
    /// Set while an approval is being recorded, or waits for an edit lock.
    approved_by: Option<Decider>,
}

/// The capability to send one allow response. Only `Job::resolve_request` creates a grant, and sending the
/// response consumes it.
#[derive(Debug)]
#[must_use]
pub(crate) struct Grant {
    id: ApprovalId,
    request_id: PendingRequestId,
}

/// An approved request that is not yet revalidated and written to the audit log.
#[derive(Debug)]
pub(crate) struct UncommittedApproval {
    pub id: ApprovalId,
    pub request: Arc<Request>,
    pub event: JobEvent,
}

enum Resolution {
    /// The commit has already written the decision to the audit log.
    Allow,
    Deny {
        by: Decider,
        reason: Option<String>,
    },
    /// The request was approved, but its commit failed.
    Reject(Error),
    Expire,
    Void(&'static str),
}

impl Grant {
    pub(crate) fn get_id(&self) -> &ApprovalId {
        &self.id
    }

    pub(crate) fn get_request_id(&self) -> PendingRequestId {
        self.request_id
    }
}

impl Job {
    pub(crate) fn needs_decision(&self) -> bool {
        self.find_next_expiry().is_some()
    }

    /// Iterates over the undecided requests, oldest first.
    pub(crate) fn iter_approval_views(&self, now: Instant) -> impl Iterator<Item = ApprovalView> {
        self.iter_undecided().map(move |approval| self.build_approval_view(approval, now))
    }

    /// Whether the job has an open question, or a request that the lead may approve.
    pub(crate) fn needs_lead(&self) -> bool {
        !self.questions.is_empty() || self.iter_undecided().any(|approval| !approval.request.needs_human)
    }

    /// Whether a request awaits the host's elicitation dialog, and no lead decision is pending.
    pub(crate) fn needs_elicitation(&self) -> bool {
        !self.needs_lead() && self.iter_undecided().any(|approval| !approval.was_elicited)
    }

    pub(crate) fn take_approval_for_elicitation(&mut self, now: Instant) -> Option<ApprovalView> {
        if !self.needs_elicitation() {
            return None;
        }
        let is_next = |approval: &PendingApproval| approval.expires_at.is_some() && !approval.was_elicited;
        let index = self.approvals.iter().position(is_next)?;
        self.approvals[index].was_elicited = true;
        Some(self.build_approval_view(&self.approvals[index], now))
    }

    fn iter_undecided(&self) -> impl Iterator<Item = &PendingApproval> {
        self.approvals.iter().filter(|approval| approval.expires_at.is_some())
    }

    fn build_approval_view(&self, approval: &PendingApproval, now: Instant) -> ApprovalView {
        let expires_in =
            approval.expires_at.and_then(|expires_at| self.compute_remaining_seconds(expires_at, now));
        ApprovalView { expires_in, ..ApprovalView::new(approval.id.clone(), &approval.request) }
    }

    /// Returns `None` if approvals have no timeout.
    pub(super) fn compute_remaining_seconds(&self, expires_at: Instant, now: Instant) -> Option<u64> {
        if self.limits.approval_timeout >= limits::NO_TIMEOUT {
            return None;
        }
        Some(expires_at.saturating_duration_since(now).as_secs())
    }

    pub(crate) fn count_undecided(&self) -> usize {
        self.iter_undecided().count()
    }

    pub(crate) fn find_pending_request(&self, id: &ApprovalId) -> Result<&Arc<Request>> {
        Ok(&self.find_undecided(id)?.request)
    }

    /// Records that the lead received bytes `start..end` of the raw request.
    pub(crate) fn mark_read(&mut self, id: &ApprovalId, start: u64, end: u64) {
        if let Some(approval) = self.approvals.iter_mut().find(|approval| approval.id == *id)
            && let Some(read_offset) = &mut approval.read_offset
            && start <= *read_offset
        {
            *read_offset = end.max(*read_offset);
        }
    }

    pub(super) fn find_next_expiry(&self) -> Option<Instant> {
        self.approvals
            .iter()
            .filter_map(|approval| approval.expires_at)
            .chain(self.questions.iter().map(|question| question.expires_at))
            .min()
    }

    pub(super) fn register_request(
        &mut self,
        id: ApprovalId,
        request_id: PendingRequestId,
        request: Arc<Request>,
        policy_decision: PolicyDecision,
        now: Instant,
    ) {
        let view = ApprovalView::new(id.clone(), &request);
        let read_offset = if view.fits_whole() { None } else { Some(0) };
        self.effects.push(Effect::RecordRequest(view, request.clone()));
        let can_allow_once = request.can_allow_once;
        self.approvals.push(PendingApproval {
            id: id.clone(),
            request_id,
            request,
            expires_at: Some(now + self.limits.approval_timeout),
            read_offset,
            is_counted: true,
            was_elicited: false,
            approved_by: None,
        });
        self.is_last_event_denial = false;
        match policy_decision {
            _ if !matches!(self.state, JobState::Running) => {
                self.resolve_request(&id, Resolution::Void("the job was stopped"))
            }
            PolicyDecision::Deny { rule, reason } => self.resolve_request(
                &id,
                Resolution::Deny { by: Decider::Rule { rule: rule.to_string() }, reason: Some(reason) },
            ),
            PolicyDecision::Allow { rule } if can_allow_once => {
                self.approve_request(&id, Decider::Rule { rule: rule.to_string() }, None)
            }
            PolicyDecision::Allow { .. } | PolicyDecision::Ask => {}
        }
    }

    /// Fails unless `by` may apply `decision` to every request in `ids`.
    pub(crate) fn check_decision(&self, ids: &[ApprovalId], decision: Decision, by: &Decider) -> Result<()> {
        Ok(self.validate_decision(ids, decision, by)?)
    }

    fn validate_decision(
        &self,
        ids: &[ApprovalId],
        decision: Decision,
        by: &Decider,
    ) -> Result<(), GateError> {
        for (index, id) in ids.iter().enumerate() {
            let approval = self.find_undecided(id)?;
            if ids[..index].contains(id) {
                return Err(GateError::DuplicateApproval { id: id.clone() });
            }
            if decision == Decision::Approve {
                approval.check_approvable_by(by)?;
            }
        }
        Ok(())
    }

    pub(super) fn apply_decision(
        &mut self,
        ids: &[ApprovalId],
        decision: Decision,
        by: Decider,
        reason: Option<String>,
        stale_ids: &[ApprovalId],
    ) -> Result<(), GateError> {
        self.validate_decision(ids, decision, &by)?;
        if let Some(first_id) = stale_ids.first() {
            let request = self.find_undecided(first_id)?.request.clone();
            for id in stale_ids {
                self.resolve_request(id, Resolution::Reject(request.build_stale_error()));
            }
            return Err(GateError::StaleRequest { summary: request.format_summary(), is_batch: true });
        }
        for id in ids {
            match decision {
                Decision::Approve => self.approve_request(id, by.clone(), reason.clone()),
                Decision::Deny => {
                    self.resolve_request(id, Resolution::Deny { by: by.clone(), reason: reason.clone() })
                }
            }
        }
        if decision == Decision::Approve {
            self.follow_up_count = 0;
        }
        Ok(())
    }

    pub(super) fn allow_committed(&mut self, id: &ApprovalId) {
        if self.approvals.iter().any(|approval| approval.id == *id && approval.expires_at.is_none()) {
            self.resolve_request(id, Resolution::Allow);
        }
    }

    pub(super) fn reject_uncommitted(&mut self, id: &ApprovalId, error: Error, now: Instant) {
        self.resolve_request(id, Resolution::Reject(error.clone()));
        if error.code != Code::StaleRequest {
            self.begin_stop(JobOutcome::Failed(error), now);
        }
    }

    pub(super) fn withdraw_request(&mut self, request_id: PendingRequestId) {
        if let Some(approval) = self.approvals.iter().find(|approval| approval.request_id == request_id) {
            self.resolve_request(&approval.id.clone(), Resolution::Void("the agent withdrew it"));
        }
    }

    pub(super) fn expire_requests(&mut self, now: Instant) {
        let is_expired =
            |approval: &PendingApproval| approval.expires_at.is_some_and(|expires_at| expires_at <= now);
        let Some(first_expired) = self.approvals.iter().find(|approval| is_expired(approval)) else { return };
        let error = GateError::DecisionTimeout {
            summary: first_expired.request.format_summary(),
            seconds: self.limits.approval_timeout.as_secs(),
        };
        while let Some(approval) = self.approvals.iter().find(|approval| is_expired(approval)) {
            self.resolve_request(&approval.id.clone(), Resolution::Expire);
        }
        self.begin_stop(JobOutcome::Failed(error.into()), now);
    }

    pub(super) fn invalidate_pending(&mut self, reason: &'static str) {
        self.cancel_questions();
        while let Some(approval) = self.approvals.first() {
            self.resolve_request(&approval.id.clone(), Resolution::Void(reason));
        }
    }

    fn find_undecided(&self, id: &ApprovalId) -> Result<&PendingApproval, GateError> {
        match self.approvals.iter().find(|approval| approval.id == *id) {
            Some(PendingApproval { approved_by: Some(by), .. }) => {
                Err(GateError::AlreadyApproved { id: id.clone(), by: by.clone() })
            }
            Some(approval) => Ok(approval),
            None if self.expired_ids.contains(id) => Err(GateError::ApprovalExpired { id: id.clone() }),
            None => Err(GateError::UnknownApproval { id: id.clone() }),
        }
    }

    fn approve_request(&mut self, id: &ApprovalId, by: Decider, reason: Option<String>) {
        let Some(approval) = self.approvals.iter_mut().find(|approval| approval.id == *id) else { return };
        approval.expires_at = None;
        approval.approved_by = Some(by.clone());
        // An implicit request is created by the supervisor, so its approval by a rule is not counted.
        let is_implicit_allow = approval.request.source.is_implicit() && matches!(by, Decider::Rule { .. });
        approval.is_counted = !is_implicit_allow;
        let event =
            JobEvent::build_decision(id.clone(), &approval.request, ApprovalOutcome::Allow, by, reason);
        self.effects.push(Effect::Commit(UncommittedApproval {
            id: id.clone(),
            request: approval.request.clone(),
            event,
        }));
    }

    /// Removes a request and emits its response. As the only removal path, guarantees exactly one response.
    fn resolve_request(&mut self, id: &ApprovalId, resolution: Resolution) {
        let Some(index) = self.approvals.iter().position(|approval| approval.id == *id) else { return };
        let PendingApproval { id, request_id, request, is_counted, .. } = self.approvals.remove(index);
        let (decision, by, reason, error) = match resolution {
            Resolution::Allow => {
                self.approved_count += u32::from(is_counted);
                self.effects.push(Effect::Allow(Grant { id: id.clone(), request_id }));
                return self.effects.push(Effect::Resolved { id, allowed: true, error: None });
            }
            Resolution::Deny { by, reason } => (ApprovalOutcome::Deny, by, reason, None),
            Resolution::Reject(error) if error.code == Code::StaleRequest => {
                let reason = "The file changed while the edit waited. Read it again, then redo the edit.";
                (ApprovalOutcome::Deny, Decider::Supervisor, Some(reason.into()), Some(error))
            }
            Resolution::Reject(error) => {
                (ApprovalOutcome::Deny, Decider::Supervisor, Some(error.message.clone()), Some(error))
            }
            Resolution::Expire => (ApprovalOutcome::Expired, Decider::Supervisor, None, None),
            Resolution::Void(reason) => (
                ApprovalOutcome::Void,
                Decider::Supervisor,
                Some(reason.into()),
                Some(id.build_unknown_error()),
            ),
        };
        match decision {
            ApprovalOutcome::Expired => self.expired_ids.push(id.clone()),
            ApprovalOutcome::Deny => self.record_denial(&request, reason.as_deref()),
            ApprovalOutcome::Allow | ApprovalOutcome::Void => {}
        }
        self.effects.extend([
            Effect::Record(JobEvent::build_decision(id.clone(), &request, decision, by, reason.clone())),
            if decision == ApprovalOutcome::Void {
                Effect::CancelRequest(request_id)
            } else {
                Effect::Deny { ticket: request_id, reason }
            },
            Effect::Resolved { id, allowed: false, error },
        ]);
    }

    fn record_denial(&mut self, request: &Request, reason: Option<&str>) {
        self.denied_count += 1;
        if !request.source.can_deliver_reason() {
            self.is_last_event_denial = true;
            if let Some(reason) = reason
                && self.undelivered_denial_reasons.len() < limits::MAX_PENDING_REQUEST_COUNT
            {
                self.undelivered_denial_reasons.push(format!("- {}: {reason}", request.format_summary()));
            }
        }
    }
}

impl PendingApproval {
    fn check_approvable_by(&self, by: &Decider) -> Result<(), GateError> {
        let id = self.id.clone();
        if self.request.needs_human && !matches!(by, Decider::Human { .. }) {
            return Err(GateError::HumanRequired { id });
        }
        if !self.request.can_allow_once {
            return Err(GateError::OnceNotOffered { id });
        }
        if let Some(offset) = self.read_offset
            && *by == Decider::Lead
            && offset < self.request.raw_json.len() as u64
        {
            return Err(GateError::NotRead { id, offset });
        }
        Ok(())
    }
}
