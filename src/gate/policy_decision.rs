//! The interface between the policy and the gate.

use super::{BuiltInRule, Request, RuleOrigins};

/// Identifies an unanswered request on an agent connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PendingRequestId(pub u64);

/// The result of evaluating a request against the policy.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
#[doc(hidden)]
pub enum PolicyDecision {
    Allow { rule: RuleOrigins },
    Ask,
    Deny { rule: RuleOrigins, reason: String },
}

impl PolicyDecision {
    /// Returns a denial if `error` prevented the evaluation of the request, and otherwise `self`.
    pub fn deny_on_error(self, error: Option<String>) -> Self {
        error.map_or(self, |reason| Self::Deny { rule: BuiltInRule::Unchecked.into(), reason })
    }
}

/// Evaluates requests against the policy. Performs blocking file I/O; do not call on the event loop.
pub(crate) trait PolicyEvaluator: Send + Sync {
    /// Returns the decision, and sets `request.risks`.
    fn evaluate_request(&self, agent: &str, request: &mut Request) -> PolicyDecision;
}
