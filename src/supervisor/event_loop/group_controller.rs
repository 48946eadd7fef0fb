//! Controls a group from the event loop. Replaces the agent connection that other jobs have.

use std::collections::HashMap;

use tokio::sync::{oneshot, watch};

use crate::api::{ApprovalId, PhaseView};
use crate::gate::{Effect, PendingRequestId};

/// The gate's decision on a request that the group submitted.
pub(crate) enum GroupRequestResult {
    Allowed(ApprovalId),
    Denied { reason: Option<String> },
}

pub(crate) struct GroupController {
    pub(super) phases: Vec<PhaseView>,
    stop_signal: watch::Sender<bool>,
    pending_replies: HashMap<PendingRequestId, oneshot::Sender<GroupRequestResult>>,
    request_count: u64,
}

impl GroupController {
    /// `stop_signal` becomes `true` when the group is cancelled or ends.
    pub(crate) fn new(phases: Vec<PhaseView>, stop_signal: watch::Sender<bool>) -> Self {
        Self { phases, stop_signal, pending_replies: HashMap::new(), request_count: 0 }
    }

    pub(super) fn register_request(
        &mut self,
        reply: oneshot::Sender<GroupRequestResult>,
    ) -> PendingRequestId {
        self.request_count += 1;
        let pending_id = PendingRequestId(self.request_count);
        self.pending_replies.insert(pending_id, reply);
        pending_id
    }

    /// Returns `effect` if the event loop must also execute the effect.
    pub(super) fn intercept_effect(&mut self, effect: Effect) -> Option<Effect> {
        let (pending_id, result) = match effect {
            Effect::Allow(grant) => {
                (grant.get_request_id(), GroupRequestResult::Allowed(grant.get_id().clone()))
            }
            Effect::Deny { ticket: pending_id, reason } => {
                (pending_id, GroupRequestResult::Denied { reason })
            }
            Effect::CancelRequest(pending_id) => (pending_id, GroupRequestResult::Denied { reason: None }),
            Effect::CancelTurn | Effect::End(_) => {
                self.stop_signal.send_replace(true);
                return Some(effect);
            }
            _ => return Some(effect),
        };
        if let Some(reply) = self.pending_replies.remove(&pending_id) {
            _ = reply.send(result);
        }
        None
    }
}
