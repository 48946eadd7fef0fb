//! Checks a rule against its own examples.

use std::path::Path;

use super::error::RuleError;
use super::{Policy, PolicyContext, Rule, RuleAction, RuleSet};
use crate::api::Kind;

/// Evaluates each example with `rule` alone, in a workspace that does not exist on disk.
pub(super) fn check_examples(rule: &Rule, home: Option<&Path>) -> Result<(), RuleError> {
    if rule.examples.is_empty() && rule.not_examples.is_empty() {
        return Ok(());
    }
    let mut rules = RuleSet::default();
    rules.add_rule(rule, home)?;
    let context = PolicyContext {
        workspace: "/dev/null/workspace".into(),
        home: home.map(Into::into),
        ..PolicyContext::default()
    };
    let policy = Policy { context, rules, allows_read_only: false, escalates_to_human: false };
    let kinds_by_condition = [
        (&rule.commands, Kind::Execute),
        (&rule.paths, Kind::Edit),
        (&rule.urls, Kind::Fetch),
        (&rule.tools, Kind::Other),
    ];
    let implied_kind =
        kinds_by_condition.iter().find(|(condition, _)| !condition.is_empty()).map(|(_, kind)| *kind);
    let kind = rule.kinds.first().copied().or(implied_kind).unwrap_or(Kind::Execute);
    let agent = rule.agents.first().map_or("", String::as_str);
    let matches_example = |example: &&String| {
        let mut request = policy.context.build_request(kind, example);
        request.tool = request.tool.or(rule.tools.first().cloned());
        let has_matching_rule = |operation| {
            policy.rules.find_strictest_rule(operation, agent, &request, &policy.context).is_some()
        };
        policy.context.split_request(&request).iter().any(has_matching_rule)
            && (rule.decision != RuleAction::Allow
                || policy.explain_request(agent, &request).decision == RuleAction::Allow)
    };
    if let Some(example) = rule.examples.iter().find(|example| !matches_example(example)) {
        return Err(RuleError::UnmatchedExample { example: example.clone() });
    }
    match rule.not_examples.iter().find(matches_example) {
        Some(example) => Err(RuleError::MatchedNegativeExample { example: example.clone() }),
        None => Ok(()),
    }
}
