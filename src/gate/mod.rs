//! The job state machine, which holds each request until it is allowed once or denied. This module performs no I/O.

mod budget;
mod edit_locks;
mod error;
mod job;
mod job_event;
mod job_limits;
mod policy_decision;
mod request;
mod rule_origin;

pub(crate) use edit_locks::EditLocks;
pub(crate) use job::{
    Effect, Grant, Input, Job, JobOutcome, TurnResult, UncommittedApproval, format_steering_prompt,
};
pub use job_event::{ApprovalOutcome, JobEvent};
pub(crate) use job_limits::Limits;
pub(crate) use policy_decision::PendingRequestId;
pub use policy_decision::PolicyDecision;
pub(crate) use policy_decision::PolicyEvaluator;
pub use request::{Fingerprint, Request, RequestSource, Target};
pub(crate) use rule_origin::{BuiltInRule, RuleOrigin, RuleOrigins};
