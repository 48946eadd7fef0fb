//! Converts the token counts and costs that an agent reports to increments.

use std::path::Path;
use std::{fs, io, mem};

use crate::agent::profile::UsageScope;
use crate::api::{Cost, Usage};
use crate::os::files;
use crate::text;

const MAX_STORED_TOTAL_COUNT: usize = 64;

/// Counts each token once, although an agent can report it for a model call and again in a prompt response.
pub(super) struct TokenTracker {
    scope: UsageScope,
    /// The counts of the latest prompt response, plus the model calls of later turns that reported no counts.
    baseline: Usage,
    /// The sum of the model calls that were reported in this turn.
    model_call_usage: Usage,
}

impl TokenTracker {
    pub(super) fn new(scope: UsageScope) -> Self {
        Self { scope, baseline: Usage::default(), model_call_usage: Usage::default() }
    }

    pub(super) fn record_model_call(&mut self, usage: Usage) {
        self.model_call_usage = self.model_call_usage.plus(usage);
    }

    pub(super) fn has_model_call_usage(&self) -> bool {
        self.model_call_usage != Usage::default()
    }

    /// Returns the part of `response_usage` that belongs to this turn and that no model call reported.
    pub(super) fn end_turn(&mut self, response_usage: Option<Usage>) -> Option<Usage> {
        let model_call_usage = mem::take(&mut self.model_call_usage);
        let Some(response_usage) = response_usage else {
            // The next cumulative counts include this turn's model calls, which are already counted.
            self.baseline = self.baseline.plus(model_call_usage);
            return None;
        };
        let baseline = mem::replace(&mut self.baseline, response_usage);
        if self.scope == UsageScope::Unspecified && !response_usage.continues(baseline) {
            self.scope = UsageScope::Turn;
        }
        let turn_usage =
            if self.scope == UsageScope::Turn { response_usage } else { response_usage.minus(baseline) };
        Some(turn_usage.minus(model_call_usage))
    }
}

/// Tracks the session's cumulative cost. Persists the totals, which continue after a resume.
pub(super) struct CostTracker<'a> {
    path: &'a Path,
    /// The latest totals, oldest first. The list is empty until this process reports a cost.
    totals: Vec<Cost>,
}

impl<'a> CostTracker<'a> {
    pub(super) fn new(path: &'a Path) -> Self {
        Self { path, totals: Vec::new() }
    }

    /// Returns the increase since the previous total. An I/O error is appended to `notices`.
    pub(super) fn update_total(&mut self, total: Cost, notices: &mut Vec<String>) -> Cost {
        if self.totals.is_empty() {
            self.totals = self.load_totals(notices);
            // An agent that was killed before it saved its latest total resumes from an older total.
            if self.totals.last().is_some_and(|latest| latest.amount > total.amount) {
                self.totals.retain(|stored| stored.amount < total.amount);
            }
        }
        let increase = total.subtract_previous(self.totals.last());
        if self.totals.last() == Some(&total) {
            return increase;
        }
        self.totals.push(total);
        self.totals.drain(..self.totals.len().saturating_sub(MAX_STORED_TOTAL_COUNT));
        if let Err(error) =
            files::write_file_atomically(self.path, text::format_json(&self.totals).as_bytes())
        {
            notices.push(format!(
                "Cannot write {}: {error}. A resumed session may count this cost again.",
                self.path.display()
            ));
        }
        increase
    }

    fn load_totals(&self, notices: &mut Vec<String>) -> Vec<Cost> {
        match fs::read(self.path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Ok(totals) => totals,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                notices.push(format!(
                    "Cannot read {}: {error}. This job's cost may include previous jobs.",
                    self.path.display()
                ));
                Vec::new()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_usage(total_tokens: u64) -> Usage {
        Usage { total_tokens, ..Usage::default() }
    }

    #[test]
    fn token_tracker_counts_model_calls_once_after_a_response_without_usage() {
        let mut tracker = TokenTracker::new(UsageScope::Process);
        tracker.record_model_call(build_usage(100));
        assert_eq!(tracker.end_turn(None), None);
        tracker.record_model_call(build_usage(50));
        assert_eq!(tracker.end_turn(Some(build_usage(157))), Some(build_usage(7)));
    }

    #[test]
    fn cost_tracker_finds_the_baseline_of_a_resumed_process() {
        // The resumed process continues, repeats its total, continues from a stale total, or restarts at zero.
        for (resumed_total, expected_increase) in [(20.0, 4.0), (16.0, 0.0), (9.0, 5.0), (3.0, 3.0)] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("cost.json");
            let mut notices = Vec::new();
            let mut tracker = CostTracker::new(&path);
            for amount in [4.0, 16.0] {
                tracker.update_total(Cost::from_amount(amount, "USD".into()), &mut notices);
            }
            let total = Cost::from_amount(resumed_total, "USD".into());
            let increase = CostTracker::new(&path).update_total(total, &mut notices);
            assert_eq!(increase.amount, expected_increase, "{resumed_total}");
            assert_eq!(notices, Vec::<String>::new());
        }
    }
}
