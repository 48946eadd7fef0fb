//! Recognizes the agent's reports of tool calls that passed the gate at a bridge.
//!
//! Copilot reports a tool with a name such as `create_issue` as an edit, under a title that the model may
//! choose. Only the arguments link that report to the allowed call.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use serde_json::Value;

use super::tool_calls::ToolCallStatus;

/// Maximum number of calls with no reported completion. At the limit, the oldest call is evicted.
const MAX_TRACKED_CALL_COUNT: usize = 4096;

#[derive(Default)]
pub(super) struct BridgedCallTracker {
    hasher: RandomState,
    announced_calls: VecDeque<AnnouncedCall>,
    allowed_argument_hashes: VecDeque<u64>,
}

struct AnnouncedCall {
    id_hash: u64,
    argument_hash: u64,
}

impl BridgedCallTracker {
    pub(super) fn record_allowed_call(&mut self, arguments: &Value) {
        push_to_bounded_queue(&mut self.allowed_argument_hashes, self.hasher.hash_one(arguments));
    }

    /// Must be called for every update of a tool call. Returns true if the update completes an allowed call.
    pub(super) fn match_update(&mut self, call_id: &str, raw_input: &Value, status: ToolCallStatus) -> bool {
        let id_hash = self.hasher.hash_one(call_id);
        if raw_input.is_object() {
            self.announced_calls.retain(|call| call.id_hash != id_hash);
            let argument_hash = self.hasher.hash_one(raw_input);
            push_to_bounded_queue(&mut self.announced_calls, AnnouncedCall { id_hash, argument_hash });
        }
        if status == ToolCallStatus::Started {
            return false;
        }
        let Some(call) = remove_first_match(&mut self.announced_calls, |call| call.id_hash == id_hash) else {
            return false;
        };
        // A failed call may be a denied call that has the same arguments as an allowed call.
        status == ToolCallStatus::Completed
            && remove_first_match(&mut self.allowed_argument_hashes, |hash| *hash == call.argument_hash)
                .is_some()
    }
}

fn push_to_bounded_queue<T>(queue: &mut VecDeque<T>, item: T) {
    queue.retain_back(MAX_TRACKED_CALL_COUNT);
    queue.push_back(item);
}

fn remove_first_match<T>(queue: &mut VecDeque<T>, predicate: impl Fn(&T) -> bool) -> Option<T> {
    queue.remove(queue.iter().position(predicate)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn allowed_call_matches_one_completed_report_with_equal_arguments() {
        let mut tracker = BridgedCallTracker::default();
        tracker.record_allowed_call(&json!({"path": "a", "text": "x"}));
        let mut report_call = |raw_input: &Value, status| {
            tracker.match_update("call", raw_input, ToolCallStatus::Started);
            tracker.match_update("call", &Value::Null, status)
        };
        let equal_arguments = json!({"text": "x", "path": "a"});
        assert!(!report_call(&json!({"path": "b", "text": "x"}), ToolCallStatus::Completed));
        assert!(!report_call(&equal_arguments, ToolCallStatus::Failed));
        assert!(report_call(&equal_arguments, ToolCallStatus::Completed));
        assert!(!report_call(&equal_arguments, ToolCallStatus::Completed));
    }
}
