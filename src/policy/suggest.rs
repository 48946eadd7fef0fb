//! Suggests narrow allow rules for requests that were always approved.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::operations::Operation;
use super::{Policy, Rule, RuleAction, RuleSet};
use crate::api::Kind;
use crate::gate::Request;

/// Programs that run arbitrary code from their arguments. A rule for an interpreter must include the script.
const INTERPRETERS: &str = "python python3 node deno bun ruby perl php lua awk gawk sed sh bash zsh npx uvx";
/// Subcommands that are followed by the name of a script or program to run.
const RUNNER_SUBCOMMANDS: [&str; 4] = ["run", "exec", "x", "-m"];

#[derive(Debug, Serialize)]
pub struct RuleSuggestion {
    pub decision: RuleAction,
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    pub examples: Vec<String>,
    /// The number of approved requests with an operation that the rule matches.
    pub approved: u64,
}

/// Aggregates past approval decisions incrementally.
#[doc(hidden)]
pub struct RuleSuggester<'a> {
    policy: &'a Policy,
    groups: BTreeMap<SuggestionKey, ApprovalGroup>,
    denied_requests: Vec<(String, Request)>,
}

/// Identifies the operations that one rule could cover.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum SuggestionKey {
    Glob(String),
    /// The program and its subcommand.
    Command(Vec<String>),
}

struct ApprovalGroup {
    /// The leading words that all commands of the group share. Empty for a glob.
    common_prefix: Vec<String>,
    example: String,
    approval_count: u64,
}

impl<'a> RuleSuggester<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self { policy, groups: BTreeMap::new(), denied_requests: Vec::new() }
    }

    pub fn add_decision(&mut self, agent: &str, request: Request, was_approved: bool) {
        if !was_approved {
            return self.denied_requests.push((agent.into(), Request { diff: None, ..request }));
        }
        let mut operations = self.policy.context.split_request(&request);
        let explanation = self.policy.explain_request(agent, &request);
        // A nested operation appears in the explanation only if a restriction matches it.
        operations.retain(|operation| !operation.is_nested);
        if operations
            .iter()
            .any(|operation| operation.ask_reason.is_some() || operation.first_glob_index.is_some())
            || !explanation.risks.is_empty()
            || operations.len() != explanation.parts.len()
        {
            return;
        }
        let mut counted_keys = Vec::new();
        for (operation, outcome) in operations.iter().zip(explanation.parts) {
            if outcome.rule.is_some() || outcome.decision == RuleAction::Allow {
                continue;
            }
            let Some((key, example)) = classify_operation(operation) else { continue };
            let words = &operation.argv;
            let group = self.groups.entry(key.clone()).or_insert(ApprovalGroup {
                common_prefix: words.clone(),
                example,
                approval_count: 0,
            });
            group.common_prefix.truncate(
                group.common_prefix.iter().zip(words).take_while(|(common, other)| common == other).count(),
            );
            group.approval_count += u64::from(!counted_keys.contains(&key));
            counted_keys.push(key);
        }
    }

    /// Suggests the rules that cover at least `min_approval_count` approvals and no operation of a denied
    /// request.
    pub fn build_suggestions(self, min_approval_count: u64) -> Vec<RuleSuggestion> {
        let context = &self.policy.context;
        let denied: Vec<_> = self
            .denied_requests
            .iter()
            .map(|(agent, request)| (agent, request, context.split_request(request)))
            .collect();
        let mut suggestions = Vec::new();
        for (key, ApprovalGroup { common_prefix, example, approval_count }) in self.groups {
            if approval_count < min_approval_count {
                continue;
            }
            let (kind, command, paths) = match key {
                SuggestionKey::Command(_) => {
                    (Kind::Execute, Some(join_shell_words(&common_prefix)), Vec::new())
                }
                SuggestionKey::Glob(glob) => (Kind::Edit, None, vec![glob]),
            };
            let examples = vec![example];
            let rule = Rule {
                decision: RuleAction::Allow,
                kinds: vec![kind],
                commands: Vec::from_iter(command.clone()),
                paths: paths.clone(),
                examples: examples.clone(),
                ..Rule::default()
            };
            let Ok(rules) = RuleSet::compile_rules(vec![rule], None) else { continue };
            if !denied.iter().any(|(agent, request, operations)| {
                operations
                    .iter()
                    .any(|operation| rules.find_strictest_rule(operation, agent, request, context).is_some())
            }) {
                suggestions.push(RuleSuggestion {
                    decision: RuleAction::Allow,
                    kind,
                    command,
                    paths,
                    examples,
                    approved: approval_count,
                });
            }
        }
        suggestions.sort_by_key(|suggestion| std::cmp::Reverse(suggestion.approved));
        suggestions
    }
}

/// Returns the group of `operation`, and an example for the group's rule.
fn classify_operation(operation: &Operation) -> Option<(SuggestionKey, String)> {
    if operation.kind == Kind::Edit
        && let Some(target) = &operation.target
    {
        let path = target.display_path.to_str()?;
        let escape_path = |path: &Path| globset::escape(&path.to_string_lossy());
        let glob = match (
            target.display_path.parent().filter(|directory| *directory != Path::new("")),
            target.display_path.extension(),
        ) {
            (Some(directory), Some(extension)) => {
                format!("{}/*.{}", escape_path(directory), escape_path(extension.as_ref()))
            }
            _ => escape_path(&target.display_path),
        };
        return Some((SuggestionKey::Glob(glob), path.into()));
    }
    let (program, arguments) = operation.argv.split_first()?;
    let is_interpreter = INTERPRETERS.split(' ').any(|name| name == program);
    let word_count = match arguments {
        [runner, name, ..] if RUNNER_SUBCOMMANDS.contains(&runner.as_str()) && !name.starts_with('-') => 3,
        [first, ..] if !first.starts_with('-') && !RUNNER_SUBCOMMANDS.contains(&first.as_str()) => 2,
        [] if program != "git"
            && !is_interpreter
            && !["npm", "cargo", "docker", "make", "go"].contains(&program.as_str()) =>
        {
            1
        }
        // A shorter command prefix would match many unapproved commands.
        [] => return None,
        _ if is_interpreter => return None,
        _ => operation.argv.len(),
    };
    Some((SuggestionKey::Command(operation.argv[..word_count].to_vec()), join_shell_words(&operation.argv)))
}

fn join_shell_words(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
