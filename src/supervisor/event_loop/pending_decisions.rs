//! The callers whose approvals have not reached the agent yet.

use super::command::JobReply;
use crate::api::{ApprovalId, Error, Result};

#[derive(Default)]
pub(super) struct PendingDecisions {
    decisions: Vec<PendingDecision>,
}

struct PendingDecision {
    remaining_ids: Vec<ApprovalId>,
    allowed_ids: Vec<String>,
    first_error: Option<Error>,
    reply: JobReply<Result<()>>,
}

impl PendingDecisions {
    /// `reply` is sent once each of `approval_ids` is resolved.
    pub(super) fn add_decision(&mut self, approval_ids: Vec<ApprovalId>, reply: JobReply<Result<()>>) {
        self.decisions.push(PendingDecision {
            remaining_ids: approval_ids,
            allowed_ids: Vec::new(),
            first_error: None,
            reply,
        });
    }

    pub(super) fn resolve_approval(&mut self, approval_id: &ApprovalId, error: Option<Error>) {
        let is_waiting = |decision: &PendingDecision| decision.remaining_ids.contains(approval_id);
        let Some(index) = self.decisions.iter().position(is_waiting) else { return };
        let decision = &mut self.decisions[index];
        decision.remaining_ids.retain(|id| id != approval_id);
        match error {
            Some(error) => _ = decision.first_error.get_or_insert(error),
            None => decision.allowed_ids.push(approval_id.to_string()),
        }
        if decision.remaining_ids.is_empty() {
            self.decisions.swap_remove(index).send_reply();
        }
    }
}

impl PendingDecision {
    fn send_reply(self) {
        let result = match self.first_error {
            None => Ok(()),
            Some(error) if self.allowed_ids.is_empty() => Err(error),
            // Two edits of one file pass the batch's check, and the first edit then makes the second stale.
            Some(error) => Err(error.code.error(format!(
                "{} had already been allowed. {}",
                self.allowed_ids.join(", "),
                error.message
            ))),
        };
        _ = self.reply.send(Some(result));
    }
}
