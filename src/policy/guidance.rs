//! Builds the preamble that lists restrictions, so that an agent does not attempt denied actions.

use super::{Policy, Rule, RuleAction};
use crate::api::limits;
use crate::text;

/// Maximum size of the preamble's rule summary. An omitted rule still reports its reason on a match.
const MAX_RULE_SUMMARY_BYTES: usize = 4 * limits::KIB;

impl Policy {
    /// Builds the text that precedes a session's first prompt. `user_guidance` is the guidance file's content.
    pub fn build_preamble(&self, agent: &str, user_guidance: &str) -> Option<String> {
        let is_listed = |rule: &&Rule| {
            rule.decision >= RuleAction::Human
                && (rule.agents.is_empty() || rule.agents.iter().any(|name| name == agent))
        };
        let mut rules = String::new();
        for line in self.rules.iter_rules().filter(is_listed).map(format_rule_line) {
            if rules.len() + line.len() <= MAX_RULE_SUMMARY_BYTES && !rules.contains(&line) {
                rules += &line;
            }
        }
        if !rules.is_empty() {
            rules.insert_str(0, "Your supervisor enforces these rules. Do not try to work around them.\n");
        }
        let sections: Vec<&str> = [rules.as_str(), user_guidance]
            .into_iter()
            .map(str::trim)
            .filter(|section| !section.is_empty())
            .collect();
        if sections.is_empty() {
            return None;
        }
        Some(format!("{}\n\nThe task follows.\n\n", sections.join("\n\n")))
    }
}

fn format_rule_line(rule: &Rule) -> String {
    let subject = rule.format_subject();
    let action_label = if rule.decision == RuleAction::Deny { "Denied" } else { "Needs a human's approval" };
    let line = format!("- {action_label}: {subject}. {}", rule.reason.as_deref().unwrap_or_default());
    text::truncate_middle(&line.split_whitespace().collect::<Vec<_>>().join(" "), 2 * limits::MAX_TITLE_BYTES)
        + "\n"
}
