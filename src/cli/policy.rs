//! `policy`: explains decisions, suggests rules and replays past requests. These commands are read-only.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;

use super::report::{self, OutputFormat};
use super::{CliResult, to_exit_code};
use crate::api::{Error, Kind, Result};
use crate::gate::{RuleOrigin, RuleOrigins};
use crate::policy::suggest::{RuleSuggester, RuleSuggestion};
use crate::policy::{Policy, PolicyExplanation, RuleAction};
use crate::supervisor::{Options, PastRequest, RuntimeContext};
use crate::text;

/// Maximum examples per new decision. Past denials that would be allowed are always listed in full.
const MAX_LISTED_CHANGE_COUNT: usize = 20;

#[derive(clap::Args)]
pub(super) struct PolicyArgs {
    #[command(subcommand)]
    command: PolicyCommand,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(clap::Subcommand)]
enum PolicyCommand {
    /// Show the decision for a request, and the rule that decides each of its operations
    Check {
        #[command(flatten)]
        subject: RequestSubjectArgs,
        /// The requesting agent [default: the default agent]
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
    },
    /// Suggest narrow allow rules for requests that were always approved
    Suggest {
        /// Minimum number of approvals for a suggestion
        #[arg(long, default_value_t = 3, value_name = "COUNT")]
        at_least: u64,
    },
    /// Replay past requests with FILE as the user configuration; exit with 1 if it allows a past denial
    Replay { file: PathBuf },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct RequestSubjectArgs {
    /// Check this shell command
    #[arg(long = "command", value_name = "TEXT", allow_hyphen_values = true)]
    text: Option<String>,
    /// Check an edit of this path, relative to the project root
    #[arg(long, value_name = "PATH")]
    edit: Option<String>,
    /// Check a read of this path, relative to the project root
    #[arg(long, value_name = "PATH")]
    read: Option<String>,
    /// Check a fetch of this URL
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// Check a call to this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ReplayReport {
    requests: u64,
    /// The number of requests that could not be replayed because their content was deleted.
    forgotten: u64,
    unchanged: u64,
    denials_now_allowed: Vec<DecisionChange>,
    /// The changed requests that are not in `denials_now_allowed`, grouped by new decision.
    changed: BTreeMap<RuleAction, DecisionChangeGroup>,
}

#[derive(Default, Serialize)]
struct DecisionChangeGroup {
    count: u64,
    examples: Vec<DecisionChange>,
}

#[derive(Serialize)]
struct DecisionChange {
    #[serde(flatten)]
    past: PastRequest,
    rules: Vec<RuleOrigin>,
}

impl PolicyArgs {
    pub(super) fn needs_existing_store(&self) -> bool {
        !matches!(self.command, PolicyCommand::Check { .. })
    }
}

pub(super) fn run_policy(options: &Options, PolicyArgs { command, format }: PolicyArgs) -> CliResult {
    let context = RuntimeContext::load_context(options)?;
    let snapshot = context.config_reloader.load_snapshot()?;
    if let Some(notice) = snapshot.format_notice() {
        writeln!(io::stderr(), "note: {notice}")?;
    }
    let policy = &snapshot.policy;
    match command {
        PolicyCommand::Check { subject: RequestSubjectArgs { text, edit, read, url, tool }, agent } => {
            let subjects = [
                (Kind::Execute, text),
                (Kind::Edit, edit),
                (Kind::Read, read),
                (Kind::Fetch, url),
                (Kind::Other, tool),
            ];
            let (kind, subject) =
                subjects.into_iter().find_map(|(kind, subject)| Some((kind, subject?))).unwrap_or_default();
            let agent = match agent {
                Some(name) => resolve_agent_name(&context, policy, name)?,
                None => context.default_agent.clone(),
            };
            let explanation = policy.explain_request(&agent, &policy.context.build_request(kind, &subject));
            format.print_report(&explanation, || format_explanation(&explanation))?;
        }
        PolicyCommand::Suggest { at_least } => {
            let mut suggester = RuleSuggester::new(policy);
            context.read_past_requests(&policy.context, |past| {
                if past.by != "rule" {
                    suggester.add_decision(&past.agent, past.request, past.decision == "allow");
                }
            })?;
            let suggestions = suggester.build_suggestions(at_least);
            format.print_report(&json!({"items": suggestions}), || {
                if suggestions.is_empty() {
format!("# No rules to suggest: no risk-free request was approved at least {at_least} times (--at-least) and never denied.")
                } else {
                    suggestions.iter().map(format_suggestion).collect::<Vec<_>>().join("\n")
                }
            })?;
        }
        PolicyCommand::Replay { file } => {
            let replay = replay_requests(&context, &file)?;
            format.print_report(&replay, || format_replay_report(&replay))?;
            return Ok(to_exit_code(replay.denials_now_allowed.is_empty()));
        }
    }
    Ok(to_exit_code(true))
}

/// Rejects an unknown `name`, for which agent-specific rules would silently not apply.
fn resolve_agent_name(context: &RuntimeContext, policy: &Policy, name: String) -> Result<String> {
    let rule_agent_names = policy.rules.iter_rules().flat_map(|rule| rule.agents.clone());
    let known_names: BTreeSet<_> =
        context.list_agents().into_iter().map(|agent| agent.name).chain(rule_agent_names).collect();
    let name = text::normalize_name(&name, &Vec::from_iter(&known_names));
    if known_names.contains(&name) {
        return Ok(name);
    }
    Err(Error::from_unknown_agent(&name, known_names.iter().map(String::as_str)))
}

fn replay_requests(context: &RuntimeContext, file: &Path) -> Result<ReplayReport> {
    let candidate: Policy = context.config_reloader.build_candidate_policy(file)?;
    let mut replay = ReplayReport::default();
    replay.forgotten = context.read_past_requests(&candidate.context, |mut past| {
        let PolicyExplanation { decision, parts, .. } =
            candidate.explain_request(&past.agent, &std::mem::take(&mut past.request));
        let is_unchanged = match (past.by.as_str(), decision) {
            ("rule", RuleAction::Allow | RuleAction::Deny) => past.decision == text::get_wire_name(&decision),
            // The human may also decide a request that was addressed to the lead.
            (by, RuleAction::Ask) => by != "rule",
            (by, RuleAction::Human) => by == "human" || (by == "lead" && past.decision == "deny"),
            _ => false,
        };
        replay.requests += 1;
        replay.unchanged += u64::from(is_unchanged);
        let was_denied = past.decision == "deny";
        let change = DecisionChange {
            past,
            rules: parts
                .into_iter()
                .filter(|part| part.decision == decision)
                .filter_map(|part| part.rule)
                .collect(),
        };
        if decision == RuleAction::Allow && was_denied {
            replay.denials_now_allowed.push(change);
        } else if !is_unchanged {
            let changes = replay.changed.entry(decision).or_default();
            changes.count += 1;
            if changes.examples.len() < MAX_LISTED_CHANGE_COUNT {
                changes.examples.push(change);
            }
        }
    })?;
    Ok(replay)
}

fn format_explanation(PolicyExplanation { decision, risks, parts }: &PolicyExplanation) -> String {
    let mut lines = vec![text::get_wire_name(decision)];
    for part in parts {
        let rule = part.rule.as_ref().map(|rule| format!(" [{rule}]")).unwrap_or_default();
        lines.push(report::escape_to_single_line(&format!(
            "  {:5}  {} `{}` {}{rule}",
            text::get_wire_name(&part.decision),
            text::get_wire_name(&part.kind),
            part.text,
            part.why
        )));
    }
    if !risks.is_empty() {
        let risk_names: Vec<_> = risks.iter().map(text::get_wire_name).collect();
        lines.push(format!("risks: {}", risk_names.join(", ")));
    }
    lines.join("\n")
}

/// Formats a `[[rules]]` table. Values are quoted as JSON, because a JSON string is also a TOML string.
fn format_suggestion(
    RuleSuggestion { kind, command, paths, examples, approved, .. }: &RuleSuggestion,
) -> String {
    let subject = command.as_ref().map_or_else(
        || format!("paths = {}", text::format_json(paths)),
        |command| format!("command = {}", text::format_json(command)),
    );
    format!(
        "# Approved {approved} times, and never denied.\n[[rules]]\ndecision = \"allow\"\nkind = {}\n{subject}\nexamples = {}\n",
        text::format_json(kind),
        text::format_json(examples)
    )
}

fn format_replay_report(replay: &ReplayReport) -> String {
    let format_change = |DecisionChange { past, rules }: &DecisionChange| {
        let reason = past.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        report::escape_to_single_line(&format!(
            "  {} (job {}; {} by {}{reason}) {}",
            past.action,
            past.job_id,
            past.decision,
            past.by,
            RuleOrigins(rules.clone())
        ))
    };
    let mut lines = vec![format!("Past denials that it would allow: {}", replay.denials_now_allowed.len())];
    lines.extend(replay.denials_now_allowed.iter().map(format_change));
    for (decision, DecisionChangeGroup { count, examples }) in &replay.changed {
        let new_outcome = match decision {
            RuleAction::Allow => "allowed without asking",
            RuleAction::Ask => "asked of the lead",
            RuleAction::Human => "asked of the human",
            RuleAction::Deny => "denied",
        };
        lines.push(format!("Would now be {new_outcome}: {count}"));
        lines.extend(examples.iter().map(format_change));
    }
    lines.push(format!(
        "Unchanged: {} of {}. Skipped because their job was forgotten: {}.",
        replay.unchanged, replay.requests, replay.forgotten
    ));
    lines.join("\n")
}
