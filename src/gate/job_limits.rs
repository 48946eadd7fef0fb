//! The configurable limits of jobs and sessions.

use std::time::Duration;

use crate::api::Credits;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Maximum time that a request waits for a decision.
    pub approval_timeout: Duration,
    /// Maximum working time of a job. The timer pauses while a request waits.
    pub job_timeout: Duration,
    pub handshake_timeout: Duration,
    pub cancel_timeout: Duration,
    pub idle_timeout: Duration,
    /// The delay before a phase's first retry after a rate limit.
    pub backoff_delay: Duration,
    /// Maximum number of running agent processes.
    pub max_session_count: usize,
    pub job_tokens: Option<u64>,
    /// The token budget of all the project's jobs, in a local day.
    pub day_tokens: Option<u64>,
    pub job_credits: Option<Credits>,
    /// The budget in AI credits of all the project's jobs, in a local day.
    pub day_credits: Option<Credits>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            approval_timeout: Duration::from_secs(600),
            job_timeout: Duration::from_secs(1800),
            handshake_timeout: Duration::from_secs(10),
            cancel_timeout: Duration::from_secs(3),
            idle_timeout: Duration::from_secs(900),
            backoff_delay: Duration::from_secs(10),
            max_session_count: 8,
            job_tokens: None,
            day_tokens: None,
            job_credits: None,
            day_credits: None,
        }
    }
}

impl Limits {
    pub fn merge_strictest(self, other: Self) -> Self {
        Self {
            approval_timeout: self.approval_timeout.min(other.approval_timeout),
            job_timeout: self.job_timeout.min(other.job_timeout),
            handshake_timeout: self.handshake_timeout.min(other.handshake_timeout),
            cancel_timeout: self.cancel_timeout.min(other.cancel_timeout),
            idle_timeout: self.idle_timeout.min(other.idle_timeout),
            backoff_delay: self.backoff_delay.max(other.backoff_delay),
            max_session_count: self.max_session_count.min(other.max_session_count),
            job_tokens: select_lower_budget(self.job_tokens, other.job_tokens),
            day_tokens: select_lower_budget(self.day_tokens, other.day_tokens),
            job_credits: select_lower_budget(self.job_credits, other.job_credits),
            day_credits: select_lower_budget(self.day_credits, other.day_credits),
        }
    }
}

/// Returns the lower of `first` and `second`, where `None` means unlimited.
fn select_lower_budget<T: Ord>(first: Option<T>, second: Option<T>) -> Option<T> {
    first.into_iter().chain(second).min()
}
