//! Converts one Claude Code permission rule, `Tool` or `Tool(specifier)`.

use super::commands::{SHELL_METACHARACTERS, convert_command_restriction};
use super::paths;
use crate::api::{Kind, Risk, ToolSpec};
use crate::policy::{Rule, RuleAction};
use crate::setup::import::imported_config::{
    ImportOrigin, ImportedConfig, build_command_rule, build_kind_rule, build_tool_rule, is_valid_rule,
};
use crate::setup::import::restriction_scope::RestrictionScope;

/// An equivalent or narrower rule, or the reason that the conversion failed.
type AllowConversion = Result<Rule, &'static str>;

const BLANKET_ALLOW_REASON: &str = "The rule would disable approvals for an entire tool.";
const INEXPRESSIBLE_REASON: &str = "No supervisor rule can express this permission.";
const UNKNOWN_TOOL_REASON: &str = "Agents have no such tool by default.";
/// Files that tools execute, in addition to hidden files. `*` is supported only as the first character.
const EXECUTABLE_CONFIG_FILES: [&str; 5] =
    ["bunfig.toml", "lefthook.yml", "lefthook.yaml", "pyrightconfig.json", "*-wrapper.properties"];
/// Claude Code's tools that have a counterpart. Their names are matched in any letter case in a restriction.
const KNOWN_TOOLS: &str =
    "Bash Read Grep Glob Edit Write MultiEdit NotebookEdit WebFetch WebSearch Task Agent Skill";
/// The inputs that a `Tool(parameter:value)` restriction can name, besides the command or the path.
const BASH_PARAMETERS: &str = "run_in_background dangerouslyDisableSandbox timeout description";
const FILE_PARAMETERS: &str =
    "offset limit pages replace_all old_string new_string content pattern glob output_mode";

/// Converts the rule `source`. `anchor` is the directory that a leading `/` refers to, or `None` for the
/// project.
pub(super) fn convert_permission(
    source: &str,
    decision: RuleAction,
    anchor: Option<&str>,
    origin: &ImportOrigin,
    imported: &mut ImportedConfig,
) {
    let call = source.strip_suffix(')').and_then(|call| call.split_once('('));
    let (tool, specifier) = call.unwrap_or((source, "*"));
    if decision != RuleAction::Allow {
        return convert_restriction(
            tool,
            Some(specifier.trim()).filter(|text| !["", "*"].contains(text)),
            decision,
            anchor,
            origin,
            imported,
        );
    }
    let rule = match (tool, specifier) {
        ("Bash" | "WebFetch" | "Read" | "Edit", "*") | ("WebFetch", "domain:*") => Err(BLANKET_ALLOW_REASON),
        ("Bash", pattern) => convert_command_allow(pattern),
        ("Read" | "Edit", pattern) if pattern.starts_with('!') => {
            return imported.skip_restriction(
                origin,
                RestrictionScope::from_tool(tool),
                INEXPRESSIBLE_REASON,
            );
        }
        ("Edit", pattern) => convert_edit_allow(pattern, anchor, origin, imported),
        ("Read", pattern) => paths::convert_allow_pattern(pattern, anchor)
            .map(|glob| build_path_rule(decision, Kind::Read, vec![glob]))
            .ok_or(INEXPRESSIBLE_REASON),
        ("Write" | "MultiEdit" | "NotebookEdit" | "Glob" | "Grep", _) => {
            Err("Only `Read` and `Edit` rules allow paths.")
        }
        ("WebFetch", specifier) => build_domain_rule(decision, specifier).ok_or(INEXPRESSIBLE_REASON),
        _ if tool.starts_with("mcp__") => parse_mcp_tool_name(tool)
            .filter(|(_, is_exact)| *is_exact && call.is_none())
            .map(|(name, _)| build_tool_rule(decision, name))
            .ok_or(INEXPRESSIBLE_REASON),
        _ => Err(UNKNOWN_TOOL_REASON),
    };
    match rule.and_then(|rule| Some(rule).filter(is_valid_rule).ok_or(INEXPRESSIBLE_REASON)) {
        Ok(rule) => imported.rules.push((origin.clone(), rule)),
        Err(reason) => imported.skipped.push(origin.build_note(reason)),
    }
}

fn build_path_rule(decision: RuleAction, kind: Kind, paths: Vec<String>) -> Rule {
    Rule { paths, ..build_kind_rule(decision, kind) }
}

/// Converts an `Edit` allow rule. Claude Code always prompts for files that a shell, editor or build tool
/// executes, so these files get an `ask` rule.
fn convert_edit_allow(
    pattern: &str,
    anchor: Option<&str>,
    origin: &ImportOrigin,
    imported: &mut ImportedConfig,
) -> AllowConversion {
    let glob = paths::convert_allow_pattern(pattern, anchor).ok_or(INEXPRESSIBLE_REASON)?;
    let names: Vec<_> = glob.split('/').collect();
    if names.iter().all(|name| ["**", "*", "."].contains(name)) && glob.contains("**") {
        return Err(BLANKET_ALLOW_REASON);
    }
    if names.iter().any(|name| is_executable_config(name)) {
        return Err("Claude Code may prompt for this file regardless of its rules.");
    }
    // A path without a wildcard may be a directory, which covers its descendants.
    let literal_count = names.iter().take_while(|name| !name.contains(['*', '?', '['])).count();
    let prefix: String = names[..literal_count].iter().map(|name| format!("{name}/")).collect();
    let depth = if matches!(names[literal_count..], [last] if last != "**") { "" } else { "**/" };
    let excluded_globs =
        [".*", ".*/**"].iter().chain(&EXECUTABLE_CONFIG_FILES).map(|name| format!("{prefix}{depth}{name}"));
    imported
        .rules
        .push((origin.clone(), build_path_rule(RuleAction::Ask, Kind::Edit, excluded_globs.collect())));
    Ok(build_path_rule(RuleAction::Allow, Kind::Edit, vec![glob]))
}

fn is_executable_config(name: &str) -> bool {
    let name = name.to_lowercase();
    let matches =
        |known: &str| known.strip_prefix('*').map_or(name == known, |suffix| name.ends_with(suffix));
    (name.starts_with('.') && name != "." && name != ".github")
        || EXECUTABLE_CONFIG_FILES.into_iter().any(matches)
}

fn convert_command_allow(pattern: &str) -> AllowConversion {
    let prefix = pattern.strip_suffix(":*").or(pattern.strip_suffix('*'));
    let prefix = prefix.ok_or(if pattern.contains('*') {
        "An allow rule accepts no wildcard, and would allow any further arguments."
    } else {
        "The pattern allows one exact command, but a rule would also allow further arguments."
    })?;
    let words = match shlex::split(prefix) {
        Some(words) if !prefix.contains(SHELL_METACHARACTERS) && !prefix.contains('#') => words,
        _ => return Err("An allow rule accepts only literal words, with no wildcard or operator."),
    };
    if words.first().is_some_and(|program| program == "find") {
        return Err(
            "Claude Code still prompts for `find -delete`. The `read-only` preset allows other uses of `find`.",
        );
    }
    let complete_rule =
        build_command_rule(RuleAction::Allow, &words).filter(|(_, count)| *count == words.len());
    complete_rule
        .map(|(rule, _)| rule)
        .ok_or("The command contains non-literal words, or may contain a secret.")
}

fn convert_restriction(
    tool: &str,
    specifier: Option<&str>,
    decision: RuleAction,
    anchor: Option<&str>,
    origin: &ImportOrigin,
    imported: &mut ImportedConfig,
) {
    let tool = KNOWN_TOOLS.split(' ').find(|known| known.eq_ignore_ascii_case(tool.trim())).unwrap_or(tool);
    let restriction_scope = RestrictionScope::from_tool(tool);
    let (primary_parameters, other_parameters) = match restriction_scope {
        RestrictionScope::Commands(_) => ("command", BASH_PARAMETERS),
        RestrictionScope::Paths | RestrictionScope::Edits => {
            ("file_path notebook_path path", FILE_PARAMETERS)
        }
        _ => ("", ""),
    };
    let mut specifier = specifier;
    if let Some((parameter, value)) = specifier.and_then(|text| text.split_once(':')) {
        let (parameter, value) = (parameter.trim(), value.trim());
        let is_listed_in = |names: &str| names.split_whitespace().any(|name| name == parameter);
        // `Bash(timeout:*)` and `Bash(command:*)` are prefix rules for the programs of those names.
        let is_program_prefix = value == "*" && ["timeout", "command"].contains(&parameter);
        if is_listed_in(primary_parameters) && !is_program_prefix {
            specifier = Some(value);
        } else if is_listed_in(other_parameters) && !is_program_prefix {
            return convert_parameter_restriction(tool, parameter, value, decision, origin, imported);
        }
    }
    let restrict_kind = |kind| Some((build_kind_rule(decision, kind), specifier.is_none()));
    let restrict_tool = |name: &str| Some((build_tool_rule(decision, name.into()), specifier.is_none()));
    let restrict_paths = |kinds: &[Kind], pattern| {
        Some((
            Rule {
                decision,
                kinds: kinds.into(),
                paths: paths::convert_restriction_pattern(pattern, anchor),
                ..Rule::default()
            },
            true,
        ))
    };
    let rule = match (tool, &restriction_scope, specifier) {
        ("Bash", _, Some(pattern)) => {
            return convert_command_restriction(pattern, decision, origin, imported);
        }
        ("Bash", ..) => restrict_kind(Kind::Execute),
        (_, RestrictionScope::Paths | RestrictionScope::Edits, Some(pattern)) if pattern.starts_with('!') => {
            return imported.skipped.push(
                origin.build_note("Rules have no exceptions, so the other restrictions cover this path too."),
            );
        }
        // Claude Code also applies a `Read` restriction to edits, and to commands such as `cat`.
        (_, RestrictionScope::Paths, Some(pattern)) => restrict_paths(&[], pattern),
        (_, RestrictionScope::Edits, Some(pattern)) => restrict_paths(&[Kind::Edit], pattern),
        ("Read", ..) => restrict_kind(Kind::Read),
        ("Grep" | "Glob", ..) => restrict_kind(Kind::Search),
        ("NotebookEdit", ..) => restrict_paths(&[Kind::Edit], "*.ipynb"),
        (_, RestrictionScope::Edits, _) => restrict_kind(Kind::Edit),
        ("WebFetch", ..) => specifier
            .and_then(|domain| build_domain_rule(decision, domain))
            .map(|rule| (rule, true))
            .or(restrict_kind(Kind::Fetch)),
        ("WebSearch", ..) => restrict_tool("web_search"),
        ("Task" | "Agent", ..) => restrict_tool("task"),
        ("Skill", ..) => restrict_tool("skill"),
        ("*", ..) => Some((Rule { decision, ..Rule::default() }, specifier.is_none())),
        (_, RestrictionScope::Tools(_), _) => parse_mcp_tool_name(tool)
            .map(|(name, is_exact)| (build_tool_rule(decision, name), is_exact && specifier.is_none())),
        (_, RestrictionScope::Nothing, _) => {
            return imported.skipped.push(origin.build_note(UNKNOWN_TOOL_REASON));
        }
        _ => None,
    };
    match rule.filter(|(rule, _)| is_valid_rule(rule)) {
        Some((rule, true)) => imported.rules.push((origin.clone(), rule)),
        Some((rule, false)) => imported.add_broadened_rule(origin, rule),
        None => imported.skip_restriction(
            origin,
            if matches!(restriction_scope, RestrictionScope::Edits) {
                RestrictionScope::Paths
            } else {
                restriction_scope
            },
            INEXPRESSIBLE_REASON,
        ),
    }
}

/// Handles `Tool(parameter:value)`, which restricts calls by one input of the tool.
fn convert_parameter_restriction(
    tool: &str,
    parameter: &str,
    value: &str,
    decision: RuleAction,
    origin: &ImportOrigin,
    imported: &mut ImportedConfig,
) {
    let is_true = value == "*" || value.eq_ignore_ascii_case("true");
    match parameter {
        "run_in_background" if is_true => {
            imported.add_broadened_rule(
                origin,
                Rule { risks: vec![Risk::Background], ..build_kind_rule(decision, Kind::Execute) },
            );
        }
        "dangerouslyDisableSandbox" if is_true => {
            imported.skipped.push(origin.build_note("No command can request to run outside the sandbox."));
        }
        _ => imported.skip_restriction(
            origin,
            RestrictionScope::from_tool(tool),
            "Rules cannot match this parameter of a tool.",
        ),
    }
}

fn build_domain_rule(decision: RuleAction, specifier: &str) -> Option<Rule> {
    let host = specifier.strip_prefix("domain:").filter(|host| !host.contains(['/', ':', '@', '#', '\\']))?;
    Some(Rule { urls: vec![host.trim().into()], ..build_kind_rule(decision, Kind::Fetch) })
        .filter(is_valid_rule)
}

/// Returns `SERVER/TOOL` or `SERVER/*`, and whether that matches exactly the same tools as `source`.
fn parse_mcp_tool_name(source: &str) -> Option<(String, bool)> {
    let name = source.strip_prefix("mcp__")?;
    let (server, tool) = name.split_once("__").unwrap_or((name, "*"));
    let is_named = ToolSpec::is_valid_name(tool);
    if !ToolSpec::is_valid_name(server) {
        return None;
    }
    Some((format!("{server}/{}", if is_named { tool } else { "*" }), is_named || tool == "*"))
}
