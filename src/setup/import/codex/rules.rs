//! Converts the calls in a `.rules` file. Like supervisor rules, they match leading words, and the strictest
//! rule applies.

use serde_json::Value;

use super::starlark::{self, StarlarkCall};
use crate::policy::{Rule, RuleAction};
use crate::setup::import::imported_config::{
    ImportOrigin, ImportedConfig, build_command_rule, is_valid_rule,
};
use crate::setup::import::restriction_scope::RestrictionScope;
use crate::setup::import::secrets;

/// Limits the expansion of one pattern, which is the product of its alternatives.
const MAX_COMMAND_COUNT: usize = 1000;

pub(super) fn convert_rules_file(file: &str, text: &str, imported: &mut ImportedConfig) {
    // Normalize line endings, so that a lone carriage return terminates a comment.
    for (line, call) in starlark::parse_calls(&text.replace('\r', "\n")) {
        let location = format!("{file}:{line}");
        let converted = call.and_then(|call| match call.name.as_str() {
            "prefix_rule" => convert_prefix_rule(&location, &call, imported),
            "network_rule" => convert_network_rule(&location, &call, imported),
            // `host_executable` limits a program's absolute paths, which imported allow rules never match.
            "host_executable" => {
                imported.skip_item(&location, &call.name, "The supervisor has no counterpart to this call.");
                Some(())
            }
            _ => None,
        });
        if converted.is_none() {
            let reason = "Only calls with literal strings and lists are supported, and this statement may be a restriction.";
            imported.skip_restriction(
                &ImportOrigin::new(&location, "a statement"),
                RestrictionScope::Everything,
                reason,
            );
        }
    }
}

fn parse_decision(word: &Value) -> Option<RuleAction> {
    match word.as_str()?.trim().to_lowercase().as_str() {
        "allow" => Some(RuleAction::Allow),
        // Codex's `prompt` asks the user, which corresponds to `human`.
        "prompt" => Some(RuleAction::Human),
        "forbidden" | "deny" => Some(RuleAction::Deny),
        _ => None,
    }
}

fn convert_prefix_rule(location: &str, call: &StarlarkCall, imported: &mut ImportedConfig) -> Option<()> {
    let [pattern, decision_value, _, _, justification] =
        call.bind_arguments(["pattern", "decision", "match", "not_match", "justification"])?;
    let (decision, label) = decision_value
        .map_or(Some((RuleAction::Allow, "allow")), |word| parse_decision(word).zip(word.as_str()))?;
    let reason = match justification.and_then(Value::as_str) {
        Some(text) if decision != RuleAction::Allow => Some(secrets::truncate_at_secret(text)),
        _ => None,
    };
    for words in expand_alternatives(pattern?.as_array()?)? {
        let origin = ImportOrigin::new(location, &format!("{label} {}", words.join(" ")));
        match build_command_rule(decision, &words)
            .map(|(rule, count)| (Rule { reason: reason.clone(), ..rule }, count))
        {
            Some((rule, count)) if count == words.len() => imported.rules.push((origin, rule)),
            _ if decision == RuleAction::Allow => imported
                .skipped
                .push(origin.build_note("The command contains non-literal words, or may contain a secret.")),
            Some((rule, _)) => imported.add_broadened_rule(&origin, rule),
            None => imported.skip_restriction(
                &origin,
                RestrictionScope::Commands(String::new()),
                "A rule's `command` must start with a program name.",
            ),
        }
    }
    Some(())
}

fn convert_network_rule(location: &str, call: &StarlarkCall, imported: &mut ImportedConfig) -> Option<()> {
    let [host, _, decision_value, _] =
        call.bind_arguments(["host", "protocol", "decision", "justification"])?;
    let host = host?.as_str()?;
    let decision = parse_decision(decision_value?)?;
    let origin = ImportOrigin::new(location, &format!("network_rule {host}"));
    match decision {
        RuleAction::Allow => {
            imported.skipped.push(origin.build_note("The sandbox does not limit the network."))
        }
        _ => imported.rules.push((
            origin,
            Some(Rule { decision, urls: vec![host.into()], ..Rule::default() }).filter(is_valid_rule)?,
        )),
    }
    Some(())
}

/// Lists the commands that `pattern` matches. A nested list contains the alternatives for one word.
fn expand_alternatives(pattern: &[Value]) -> Option<Vec<Vec<String>>> {
    pattern.iter().try_fold(vec![Vec::new()], |prefixes, word| {
        let alternatives = word.as_array().map_or(std::slice::from_ref(word), Vec::as_slice);
        if !(1..=MAX_COMMAND_COUNT).contains(&(prefixes.len() * alternatives.len())) {
            return None;
        }
        let pairs = prefixes
            .iter()
            .flat_map(|prefix| alternatives.iter().map(move |alternative| (prefix, alternative)));
        pairs
            .map(|(prefix, alternative)| Some([&prefix[..], &[alternative.as_str()?.to_owned()]].concat()))
            .collect()
    })
}
