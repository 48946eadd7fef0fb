//! Tracks the permission requests that await a response, and the grants whose actions have not finished.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::oneshot;

use super::memory_quota::MemoryQuota;
use super::tool_calls::GatedAction;
use crate::api::{ApprovalId, Code, Result, limits};
use crate::gate::{BuiltInRule, Grant, PendingRequestId, PolicyDecision, Request};

/// Maximum number of grants whose actions have not finished. At the limit, the oldest grant is evicted.
const MAX_OPEN_GRANT_COUNT: usize = 4096;

#[derive(Default)]
pub(super) struct RequestTracker {
    pending_requests: HashMap<PendingRequestId, TrackedRequest>,
    /// The quota is charged for the `raw_json` of each pending request.
    quota: MemoryQuota,
    open_grants: VecDeque<OpenGrant>,
    read_grants: Vec<ReadGrant>,
    /// The number of requests since the turn began that exceeded a limit or arrived outside a turn.
    excess_request_count: usize,
    has_allowed_untracked_changes: bool,
    last_pending_id: u64,
}

/// The gate's response to a request that arrived on the session's socket.
#[derive(Debug, PartialEq)]
pub(in crate::agent) enum HookVerdict {
    Allow,
    Deny { reason: String },
}

/// The destination of the response to a request.
pub(in crate::agent) enum Responder {
    Acp {
        message_id: Value,
        /// The ID of the `allow_once` option, if the agent offered one.
        allow_option_id: Option<String>,
        /// The ID of the `reject_once` option, if the agent offered one.
        reject_option_id: Option<String>,
    },
    Hook(oneshot::Sender<HookVerdict>),
}

/// A request to which the policy has been applied.
pub(in crate::agent) struct EvaluatedRequest {
    pub responder: Responder,
    pub call_id: String,
    /// The action that a grant for this request covers.
    pub action: GatedAction,
    pub request: Request,
    pub decision: PolicyDecision,
    pub expects_more_requests: bool,
}

pub(super) struct Registration {
    pub pending_id: PendingRequestId,
    pub request: Arc<Request>,
    /// The policy's decision, or a denial if the request exceeded a limit.
    pub decision: PolicyDecision,
    /// The grant that the hook obtained for the same read, if any.
    pub reusable_grant: Option<Grant>,
}

pub(super) struct FinishedCall<'a> {
    pub call_id: &'a str,
    pub action: GatedAction,
    /// Whether several calls share `call_id`, and the agent did not report which call finished.
    pub is_ambiguous: bool,
    /// Whether no other open call has `call_id`.
    pub is_last_with_id: bool,
}

pub(super) struct GrantMatch {
    /// False if the action ran without a grant.
    pub is_covered: bool,
    /// The approvals whose grants the call consumed.
    pub approval_ids: Vec<ApprovalId>,
}

struct TrackedRequest {
    responder: Responder,
    call_id: String,
    action: GatedAction,
    request: Arc<Request>,
}

struct OpenGrant {
    approval_id: ApprovalId,
    call_id: String,
    action: GatedAction,
}

/// A read outside the workspace that was allowed at the hook. The agent repeats the request through ACP.
struct ReadGrant {
    grant: Grant,
    paths: Vec<PathBuf>,
}

impl RequestTracker {
    /// Drops all grants, because a grant is valid only in the turn in which it was issued.
    pub(super) fn begin_turn(&mut self) {
        self.open_grants.clear();
        self.read_grants.clear();
        self.excess_request_count = 0;
    }

    /// Stores the request until its responder is taken. Fails after too many excess requests.
    pub(super) fn register_request(
        &mut self,
        evaluated: EvaluatedRequest,
        is_in_turn: bool,
    ) -> Result<Registration> {
        let EvaluatedRequest { responder, call_id, action, mut request, mut decision, .. } = evaluated;
        if !is_in_turn || !self.try_reserve_bytes(request.raw_json.len()) {
            request.raw_json = String::new();
            decision = self.record_excess_request()?;
        }
        let read_grant = self.take_read_grant(&request, &responder);
        let reusable_grant = if matches!(decision, PolicyDecision::Deny { .. }) { None } else { read_grant };
        let pending_id = match &reusable_grant {
            Some(grant) => grant.get_request_id(),
            None => self.allocate_id(),
        };
        let request = Arc::new(request);
        self.pending_requests
            .insert(pending_id, TrackedRequest { responder, call_id, action, request: request.clone() });
        Ok(Registration { pending_id, request, decision, reusable_grant })
    }

    /// A `byte_count` of 0 denotes a request that was too large to serialize.
    fn try_reserve_bytes(&mut self, byte_count: usize) -> bool {
        (1..=self.get_remaining_bytes()).contains(&byte_count)
            && self.quota.try_set_usage(self.quota.get_used_bytes() + byte_count)
    }

    /// Increments `excess_request_count`, and returns a denial. Fails if the count exceeds its limit.
    fn record_excess_request(&mut self) -> Result<PolicyDecision> {
        let limit = format!(
            "the limit of {} pending requests or {} MiB in total",
            limits::MAX_PENDING_REQUEST_COUNT,
            limits::MAX_PENDING_BYTES / limits::MIB
        );
        self.excess_request_count += 1;
        if self.excess_request_count > limits::MAX_EXCESS_REQUEST_COUNT {
            return Err(Code::ProtocolError.error(format!(
                "The agent sent more than {} requests outside its turn or beyond {limit}.",
                limits::MAX_EXCESS_REQUEST_COUNT
            )));
        }
        Ok(PolicyDecision::Deny {
            rule: BuiltInRule::PendingLimit.into(),
            reason: format!("The request exceeds {limit}. Send fewer concurrent requests."),
        })
    }

    /// Returns the maximum bytes of the next request, or 0 if `MAX_PENDING_REQUEST_COUNT` is reached.
    pub(super) fn get_remaining_bytes(&self) -> usize {
        if self.pending_requests.len() >= limits::MAX_PENDING_REQUEST_COUNT {
            return 0;
        }
        (limits::MAX_PENDING_BYTES - self.quota.get_used_bytes()).min(self.quota.get_remaining_bytes())
    }

    pub(super) fn take_responder(&mut self, pending_id: PendingRequestId) -> Option<Responder> {
        self.remove_request(pending_id).map(|tracked| tracked.responder)
    }

    /// Records the action that `grant` covers. Returns `None` if its request is no longer pending.
    pub(super) fn consume_grant(&mut self, grant: Grant) -> Option<Responder> {
        let TrackedRequest { responder, call_id, action, request } =
            self.remove_request(grant.get_request_id())?;
        let is_plain_edit = request.is_edit()
            && request.command.is_none()
            && !request.is_opaque
            && request.iter_targets().all(|target| !target.is_directory);
        self.has_allowed_untracked_changes |= !is_plain_edit && !request.is_read_only();
        if let Responder::Acp { .. } = responder {
            self.open_grants.retain_back(MAX_OPEN_GRANT_COUNT);
            self.open_grants.push_back(OpenGrant { approval_id: grant.get_id().clone(), call_id, action });
        } else if request.is_read_only() && !request.targets.iter().all(|target| target.is_in_workspace()) {
            let paths = request.targets.iter().map(|target| target.resolved_path.clone()).collect();
            self.read_grants.push(ReadGrant { grant, paths });
        }
        Some(responder)
    }

    /// Returns whether an allowed action can change files that it does not name, even in a later turn.
    pub(super) fn has_allowed_untracked_changes(&self) -> bool {
        self.has_allowed_untracked_changes
    }

    pub(super) fn has_pending_request(&self, call_id: &str) -> bool {
        self.pending_requests.values().any(|tracked| tracked.call_id == call_id)
    }

    pub(super) fn find_by_message_id(&self, expected_id: &Value) -> Option<PendingRequestId> {
        let (pending_id, _) = self.pending_requests.iter().find(|(_, tracked)| {
            matches!(&tracked.responder, Responder::Acp { message_id, .. } if message_id == expected_id)
        })?;
        Some(*pending_id)
    }

    /// Consumes the grants that cover the call's action. The last open call with a given ID also consumes the
    /// remaining grants of that ID.
    pub(super) fn match_grants(&mut self, call: &FinishedCall<'_>) -> GrantMatch {
        let mut indices = self.find_covering_grants(call.call_id, &call.action);
        if indices.is_none() && call.is_ambiguous {
            indices = self.find_grant_by_kind(call.call_id, &call.action).map(|index| vec![index]);
        }
        let is_covered = indices.is_some();
        let mut indices = indices.unwrap_or_default();
        indices.sort_unstable();
        indices.dedup();

        let mut approval_ids = Vec::new();
        for index in indices.into_iter().rev() {
            approval_ids.extend(self.open_grants.remove(index).map(|grant| grant.approval_id));
        }
        if call.is_last_with_id {
            let remaining_grants = self.open_grants.iter().filter(|grant| grant.call_id == call.call_id);
            approval_ids.extend(remaining_grants.map(|grant| grant.approval_id.clone()));
            self.open_grants.retain(|grant| grant.call_id != call.call_id);
        }
        GrantMatch { is_covered, approval_ids }
    }

    /// Returns indices into `open_grants`, or `None` if the grants do not cover all of `action`.
    fn find_covering_grants(&self, call_id: &str, action: &GatedAction) -> Option<Vec<usize>> {
        match action {
            GatedAction::Exempt => Some(Vec::new()),
            GatedAction::Command(Some(_)) => {
                Some(vec![self.find_grant(call_id, |granted| granted == action)?])
            }
            GatedAction::Edit(paths) if !paths.is_empty() => paths
                .iter()
                .map(|path| self.find_grant(call_id, |granted| granted.contains_path(path)))
                .collect(),
            // Only the call ID links an action that names no command or path to its grant.
            GatedAction::Command(None) | GatedAction::Edit(_) => {
                Some(vec![self.find_grant_by_kind(call_id, action)?])
            }
        }
    }

    /// Finds the oldest grant whose action satisfies `predicate`. A grant of `call_id` has priority.
    fn find_grant(&self, call_id: &str, predicate: impl Fn(&GatedAction) -> bool) -> Option<usize> {
        self.open_grants
            .iter()
            .position(|grant| grant.call_id == call_id && predicate(&grant.action))
            .or_else(|| self.open_grants.iter().position(|grant| predicate(&grant.action)))
    }

    /// Finds the oldest grant of `call_id` whose action is the same variant as `action`.
    fn find_grant_by_kind(&self, call_id: &str, action: &GatedAction) -> Option<usize> {
        self.open_grants.iter().position(|grant| {
            grant.call_id == call_id && mem::discriminant(&grant.action) == mem::discriminant(action)
        })
    }

    fn allocate_id(&mut self) -> PendingRequestId {
        self.last_pending_id += 1;
        PendingRequestId(self.last_pending_id)
    }

    fn remove_request(&mut self, pending_id: PendingRequestId) -> Option<TrackedRequest> {
        let tracked = self.pending_requests.remove(&pending_id)?;
        self.quota.release_bytes(tracked.request.raw_json.len());
        Some(tracked)
    }

    fn take_read_grant(&mut self, request: &Request, responder: &Responder) -> Option<Grant> {
        let is_plain_read = request.is_read_only()
            && request.can_allow_once
            && !request.is_opaque
            && !request.targets.is_empty();
        if !is_plain_read || matches!(responder, Responder::Hook(_)) {
            return None;
        }
        let index = self.read_grants.iter().position(|read_grant| {
            request.targets.iter().all(|target| read_grant.paths.contains(&target.resolved_path))
        })?;
        Some(self.read_grants.remove(index).grant)
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn build_evaluated_request() -> EvaluatedRequest {
        EvaluatedRequest {
            responder: Responder::Acp { message_id: 1.into(), allow_option_id: None, reject_option_id: None },
            call_id: "call".into(),
            action: GatedAction::Exempt,
            request: Request { raw_json: "{}".into(), ..Request::default() },
            decision: PolicyDecision::Ask,
            expects_more_requests: false,
        }
    }

    #[test]
    fn tracker_denies_requests_only_while_it_is_full() {
        let mut tracker = RequestTracker::default();
        let mut pending_ids = Vec::new();
        for _ in 0..limits::MAX_PENDING_REQUEST_COUNT {
            pending_ids.push(tracker.register_request(build_evaluated_request(), true).unwrap().pending_id);
        }
        let excess = tracker.register_request(build_evaluated_request(), true).unwrap();
        assert_matches!(excess.decision, PolicyDecision::Deny { .. });

        tracker.take_responder(excess.pending_id).unwrap();
        tracker.take_responder(pending_ids[0]).unwrap();
        let accepted = tracker.register_request(build_evaluated_request(), true).unwrap();
        assert_eq!(accepted.decision, PolicyDecision::Ask);
    }
}
