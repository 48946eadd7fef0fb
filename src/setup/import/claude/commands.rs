//! Converts the pattern of a `Bash(...)` restriction, in which `*` matches any text, including spaces.

use crate::policy::{Rule, RuleAction, is_invisible_character};
use crate::setup::import::imported_config::{
    ImportOrigin, ImportedConfig, build_command_rule, is_valid_rule,
};
use crate::setup::import::restriction_scope::RestrictionScope;
use crate::setup::import::secrets;

/// Characters that end the literal words of a command.
pub(super) const SHELL_METACHARACTERS: [char; 10] = ['*', '|', '&', ';', '<', '>', '$', '`', '(', '\n'];

pub(super) fn convert_command_restriction(
    pattern: &str,
    decision: RuleAction,
    origin: &ImportOrigin,
    imported: &mut ImportedConfig,
) {
    // A pattern that was copied from a web page can contain no-break or zero-width spaces.
    let pattern = pattern
        .replace(|character: char| is_invisible_character(character) && character.is_whitespace(), " ")
        .replace(is_invisible_character, "");
    let pattern = pattern.as_str();
    let prefix = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *"));
    let text = prefix.unwrap_or(pattern).trim_start();
    if let Some(rule) = build_wildcard_rule(text, decision) {
        return imported.add_broadened_rule(origin, rule);
    }
    let (literal_prefix, rest) = text.split_at(text.find(SHELL_METACHARACTERS).unwrap_or(text.len()));
    let extract_program = || {
        literal_prefix
            .split(['"', '\'', '\\'])
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .take(1)
            .map(String::from)
            .collect()
    };
    let (mut words, is_split) =
        shlex::split(literal_prefix).map_or_else(|| (extract_program(), false), |words| (words, true));
    // Restrictions match the program regardless of leading assignments.
    let assignment_count = words.iter().take_while(|word| word.contains('=')).count();
    words.drain(..assignment_count);
    let is_exact = prefix.is_some() && rest.is_empty() && is_split && assignment_count == 0;
    // In `--force*`, the last word is only a prefix.
    let ends_within_word = !rest.is_empty() && !literal_prefix.ends_with(' ');
    if ends_within_word && words.len() > 1 {
        words.pop();
    } else if ends_within_word && let Some((rule, _)) = build_command_rule(decision, &words) {
        imported.rules.push((origin.clone(), rule));
        return imported.skip_restriction(
            origin,
            RestrictionScope::Commands(words.join(" ")),
            "The restriction is imported for that program, but not for longer program names.",
        );
    }
    match build_command_rule(decision, &words) {
        Some((rule, count)) if is_exact && count == words.len() => {
            imported.rules.push((origin.clone(), rule));
        }
        Some((rule, _)) => imported.add_broadened_rule(origin, rule),
        None => imported.skip_restriction(
            origin,
            RestrictionScope::Commands(String::new()),
            "A rule's `command` must start with a program name.",
        ),
    }
}

/// Builds the narrowest rule that covers `pattern`. Returns `None` unless `pattern` is one command without
/// quotes, and has wildcards in its arguments.
fn build_wildcard_rule(pattern: &str, decision: RuleAction) -> Option<Rule> {
    let words: Vec<&str> = pattern.split_whitespace().collect();
    let has_other_syntax = pattern.contains(|character| {
        character != '*' && (SHELL_METACHARACTERS.contains(&character) || "\"'\\#".contains(character))
    });
    let (program, arguments) = words.split_first()?;
    if !pattern.contains('*')
        || has_other_syntax
        || program.contains('=')
        || secrets::find_secret_index(&words).is_some()
    {
        return None;
    }
    let mut rule_words = vec![*program];
    let mut follows_wildcard = false;
    for argument in arguments {
        follows_wildcard |= argument.starts_with('*');
        if *argument == "*" {
            continue;
        }
        // A rule's options match at any position, so only operands need a leading wildcard.
        if follows_wildcard && !argument.starts_with('-') {
            rule_words.push("*");
            follows_wildcard = false;
        }
        // The text after an inner wildcard can be in a later argument, so the rule ends there.
        let start_index = argument.len() - argument.trim_start_matches('*').len();
        if let Some(offset) = argument[start_index..].find('*') {
            rule_words.push(&argument[..=start_index + offset]);
            if !argument[start_index + offset..].trim_start_matches('*').is_empty() {
                break;
            }
            follows_wildcard = true;
        } else {
            rule_words.push(argument);
        }
    }
    Some(Rule { decision, commands: vec![rule_words.join(" ")], ..Rule::default() }).filter(is_valid_rule)
}
