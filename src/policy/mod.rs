//! Evaluates requests. A request that cannot be fully parsed requires approval or is denied.
//!
//! A request is split into operations. Each operation gets the strictest action that applies to it, and the
//! request gets the strictest action of its operations.

mod boundaries;
mod commands;
mod error;
mod examples;
mod expansion;
mod globs;
mod guidance;
mod operations;
mod path_guards;
mod patterns;
mod prefixes;
mod read_only;
mod risks;
mod rule;
mod rule_matching;
mod rule_set;
mod scope;
mod shell;
pub(crate) mod suggest;
mod text_arguments;
mod urls;
mod wrappers;

use std::path::{Path, PathBuf};

pub(crate) use boundaries::GATE_CONTROL_PATHS;
use operations::Operation;
pub(crate) use rule::Preset;
pub use rule::{Rule, RuleAction};
pub(crate) use rule_matching::is_invisible_character;
pub use rule_set::RuleSet;
pub use scope::SessionScope;
use serde::Serialize;

use crate::api::{Kind, Risk, limits};
use crate::gate::{BuiltInRule, PolicyDecision, Request, RuleOrigin, RuleOrigins};
use crate::text;

const ALLOWED_REASON: &str = "is allowed.";
const MAX_OPERATION_TEXT_BYTES: usize = 120;
const MAX_REASON_COUNT: usize = 3;

/// The rules of one configuration, and the context in which they are evaluated.
#[doc(hidden)]
pub struct Policy {
    pub context: PolicyContext,
    pub rules: RuleSet,
    /// Whether the `read-only` preset is enabled.
    pub allows_read_only: bool,
    /// Whether requests that the lead would decide are escalated to the user.
    pub escalates_to_human: bool,
}

/// The paths against which requests are evaluated. All of them are resolved.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct PolicyContext {
    pub workspace: PathBuf,
    pub home: Option<PathBuf>,
    /// Directories that no file tool may access: the supervisor's state and the agents' credentials.
    pub denied_directories: Vec<PathBuf>,
    /// Files that control this gate regardless of their location, such as the active configuration.
    pub control_files: Vec<PathBuf>,
    /// Secret files that the configuration makes accessible.
    pub allowed_secret_files: Vec<PathBuf>,
}

impl PolicyContext {
    /// Returns the context for `workspace`, which is a copy of this context's workspace.
    pub fn with_workspace(&self, workspace: &Path) -> Self {
        let add_copied_paths = |paths: &[PathBuf]| {
            let mut all_paths = paths.to_vec();
            if workspace != self.workspace {
                let relative_paths = paths.iter().filter_map(|path| path.strip_prefix(&self.workspace).ok());
                all_paths.extend(relative_paths.map(|path| workspace.join(path)));
            }
            all_paths
        };
        Self {
            workspace: workspace.into(),
            control_files: add_copied_paths(&self.control_files),
            allowed_secret_files: add_copied_paths(&self.allowed_secret_files),
            ..self.clone()
        }
    }
}

/// Whether every command that starts with `words` opens only the paths in its arguments, or paths that
/// the gate derives from them. Rules on paths cannot limit any other command.
pub(crate) fn is_limited_by_path_rules(words: &[&str]) -> bool {
    read_only::is_listed_command(words) || words.first().is_some_and(|program| is_file_command(program))
}

/// Whether `program` modifies files, and all its operands are paths.
fn is_file_command(program: &str) -> bool {
    matches!(program, "mkdir" | "rmdir" | "touch" | "rm" | "mv" | "cp")
}

/// The decision for a request and for each of its operations.
#[derive(Debug, Serialize)]
pub struct PolicyExplanation {
    pub decision: RuleAction,
    pub risks: Vec<Risk>,
    pub parts: Vec<OperationDecision>,
}

#[derive(Debug, Serialize)]
pub struct OperationDecision {
    pub kind: Kind,
    pub text: String,
    pub decision: RuleAction,
    /// The deciding rule. `None` if no rule matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<RuleOrigin>,
    /// The reason for the decision, phrased to follow `text` in a sentence.
    pub why: String,
}

/// A configured or built-in rule that applies to an operation.
struct RuleMatch {
    action: RuleAction,
    origin: RuleOrigin,
    /// The reason for the match, phrased to follow the operation's text in a sentence.
    reason: String,
}

impl RuleMatch {
    fn new(action: RuleAction, rule: BuiltInRule, reason: impl Into<String>) -> Self {
        Self { action, origin: rule.into(), reason: reason.into() }
    }

    fn from_rule(rule: &Rule) -> Self {
        let reason = match (rule.decision, &rule.reason) {
            (RuleAction::Allow, _) => ALLOWED_REASON.into(),
            (RuleAction::Ask, None) => "needs approval.".into(),
            (RuleAction::Ask, Some(reason)) => format!("needs approval: {reason}"),
            (RuleAction::Human, None) => "needs the human.".into(),
            (RuleAction::Human, Some(reason)) => format!("needs the human: {reason}"),
            (RuleAction::Deny, None) => "is denied: a rule forbids it. Work without it.".into(),
            (RuleAction::Deny, Some(reason)) => format!("is denied: {reason}"),
        };
        Self { action: rule.decision, origin: RuleOrigin::Config(rule.origin.clone()), reason }
    }
}

impl Policy {
    /// Decides `request`, and sets its `risks`, `needs_human` and `ask_reason`.
    pub fn evaluate_request(
        &self,
        context: &PolicyContext,
        scope: &SessionScope,
        agent: &str,
        request: &mut Request,
    ) -> PolicyDecision {
        let PolicyExplanation { decision, risks, parts } =
            self.explain_request_in_scope(context, scope, agent, request);
        request.risks = risks;
        request.needs_human = decision == RuleAction::Human;
        let iter_deciding_operations = || parts.iter().filter(|operation| operation.decision == decision);
        let mut rules: Vec<RuleOrigin> =
            iter_deciding_operations().filter_map(|operation| operation.rule.clone()).collect();
        rules.dedup();
        let rule = RuleOrigins(rules);
        let format_reason = |operation: &OperationDecision| {
            format!(
                "`{}` {}",
                text::truncate_middle(&operation.text, MAX_OPERATION_TEXT_BYTES),
                operation.why
            )
        };
        let reason = text::truncate_middle(
            &iter_deciding_operations()
                .take(MAX_REASON_COUNT)
                .map(format_reason)
                .collect::<Vec<_>>()
                .join(" "),
            limits::MAX_ERROR_MESSAGE_BYTES,
        );
        match decision {
            RuleAction::Allow => PolicyDecision::Allow { rule },
            RuleAction::Deny => PolicyDecision::Deny { rule, reason },
            RuleAction::Ask | RuleAction::Human => {
                // If no rule matched, the reason would only add tokens to the lead's context.
                let has_matching_rule = parts.iter().any(|operation| operation.rule.is_some());
                request.ask_reason = if has_matching_rule { Some(reason) } else { None };
                PolicyDecision::Ask
            }
        }
    }

    /// Explains `request` for a session with write access to the whole project.
    pub fn explain_request(&self, agent: &str, request: &Request) -> PolicyExplanation {
        self.explain_request_in_scope(&self.context, &SessionScope::default(), agent, request)
    }

    pub fn explain_request_in_scope(
        &self,
        context: &PolicyContext,
        scope: &SessionScope,
        agent: &str,
        request: &Request,
    ) -> PolicyExplanation {
        let operations = context.split_request(request);
        let mut risks: Vec<Risk> =
            operations.iter().flat_map(|operation| operation.risks.iter().copied()).collect();
        risks.sort();
        risks.dedup();
        let mut outcomes = Vec::new();
        for operation in &operations {
            let Some(mut outcome) = self.evaluate_operation(operation, context, scope, agent, request) else {
                continue;
            };
            let is_unmatched_cd =
                operation.is_program("cd") && outcome.rule.is_none() && operation.ask_reason.is_none();
            if is_unmatched_cd && self.rules.can_imply_cd(operation, &operations, agent, context) {
                outcome.decision = RuleAction::Allow;
                outcome.why = "stays in the workspace.".into();
            }
            outcomes.push(outcome);
        }
        PolicyExplanation {
            decision: outcomes.iter().map(|outcome| outcome.decision).max().unwrap_or_default(),
            risks,
            parts: outcomes,
        }
    }

    /// Decides one operation. Returns `None` for a nested operation that no restriction matches.
    fn evaluate_operation(
        &self,
        operation: &Operation,
        context: &PolicyContext,
        scope: &SessionScope,
        agent: &str,
        request: &Request,
    ) -> Option<OperationDecision> {
        let configured_match =
            self.rules.find_strictest_rule(operation, agent, request, context).map(RuleMatch::from_rule);
        let mut default_rule = None;
        let mut preset_ask_reason = None;
        if configured_match.is_none() {
            if operation.kind != Kind::Execute || !self.allows_read_only {
                default_rule = scope.find_default_allow_rule(operation);
            } else if let Some(result) = read_only::check_read_only(operation, context) {
                default_rule = Some(BuiltInRule::ReadOnlyPreset);
                preset_ask_reason = result.err();
            }
        }
        // The last of equally strict matches takes precedence.
        let matches = [
            default_rule.map(|rule| RuleMatch::new(RuleAction::Allow, rule, ALLOWED_REASON)),
            configured_match,
            scope.find_violation(operation),
            context.find_boundary_violation(operation),
        ];
        let strictest_match = matches.into_iter().flatten().max_by_key(|rule_match| rule_match.action);
        if operation.is_nested
            && strictest_match.as_ref().is_none_or(|rule_match| rule_match.action == RuleAction::Allow)
        {
            return None;
        }

        let mut outcome = OperationDecision {
            kind: operation.kind,
            text: operation.text.clone(),
            decision: RuleAction::Ask,
            rule: None,
            why: operation.ask_reason.clone().unwrap_or_else(|| "matches no rule.".into()),
        };
        if let Some(RuleMatch { action, origin, reason }) = strictest_match {
            outcome.rule = Some(origin);
            if action == RuleAction::Allow
                && let Some(ask_reason) = operation
                    .ask_reason
                    .clone()
                    .or(preset_ask_reason)
                    .or_else(|| self.rules.find_path_ask_reason(operation, agent, request, context))
            {
                outcome.why = ask_reason;
            } else {
                outcome.decision = action;
                outcome.why = reason;
            }
        }
        if outcome.decision == RuleAction::Ask && self.escalates_to_human {
            outcome.decision = RuleAction::Human;
        }
        Some(outcome)
    }
}
