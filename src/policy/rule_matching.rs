//! Compiles the conditions of one rule, and matches them against an operation.

use std::path::Path;

use super::error::RuleError;
use super::globs::PathGlob;
use super::operations::Operation;
use super::patterns::{WILDCARD, matches_restriction};
use super::urls::UrlPattern;
use super::{PolicyContext, Rule, RuleAction, shell};
use crate::api::{Kind, Risk};
use crate::gate::{Request, Target};

pub(super) struct CompiledRule {
    pub rule: Rule,
    /// The words of each entry in `rule.commands`.
    pub commands: Vec<Vec<String>>,
    paths: Vec<PathGlob>,
    urls: Vec<UrlPattern>,
}

/// The forms of a path that globs are matched against.
pub(super) struct PathForms {
    resolved: String,
    /// The resolved path relative to the workspace. `None` outside the workspace.
    relative: Option<String>,
    lowercase_resolved: String,
    /// Both lowercase forms are relative if the path is in the workspace.
    lowercase_requested: String,
    lowercase_display: String,
    is_directory: bool,
}

impl CompiledRule {
    pub(super) fn new(rule: Rule, home: Option<&Path>) -> Result<Self, RuleError> {
        let is_restriction = rule.decision != RuleAction::Allow;
        let is_unconditional = rule.kinds.is_empty()
            && [&rule.commands, &rule.paths, &rule.tools, &rule.urls]
                .iter()
                .all(|condition| condition.is_empty());
        if !is_restriction && is_unconditional {
            return Err(RuleError::UnconditionalAllow);
        }
        if !rule.commands.is_empty() && rule.kinds.iter().any(|kind| *kind != Kind::Execute) {
            return Err(RuleError::CommandWithOtherKind);
        }
        check_invisible_characters(&rule)?;
        let commands = rule
            .commands
            .iter()
            .map(|command| parse_command_pattern(command, is_restriction))
            .collect::<Result<_, _>>()?;
        let mut paths = Vec::new();
        for path in &rule.paths {
            paths.extend(PathGlob::list_interpretations(path, home, is_restriction)?);
        }
        let urls = rule.urls.iter().map(|url| UrlPattern::new(url)).collect::<Result<_, _>>()?;
        Ok(Self { rule, commands, paths, urls })
    }

    pub(super) fn is_restriction(&self) -> bool {
        self.rule.decision != RuleAction::Allow
    }

    pub(super) fn applies_to_agent(&self, agent: &str) -> bool {
        is_condition_met(&self.rule.agents, |name| name == agent)
    }

    pub(super) fn applies_to_reads(&self) -> bool {
        is_condition_met(&self.rule.kinds, |kind| matches!(kind, Kind::Read | Kind::Search))
    }

    /// Whether this restriction covers `path` or, if `is_recursive`, a possible descendant of `path`.
    pub(super) fn can_cover_path(
        &self,
        path: &PathForms,
        is_recursive: bool,
        context: &PolicyContext,
    ) -> bool {
        if self.rule.risks == [Risk::OutsideWorkspace] && path.relative.is_some() {
            return false;
        }
        self.paths.iter().any(|glob| {
            path.matches_restriction_glob(glob)
                || (is_recursive
                    && path.is_directory
                    && glob.can_match_below(path.get_lowercase_form(glob), &context.workspace))
        })
    }

    /// Whether every condition matches. `paths` are the target of `operation`, or the paths in its arguments.
    pub(super) fn matches_operation(
        &self,
        operation: &Operation,
        paths: &[PathForms],
        agent: &str,
        request: &Request,
    ) -> bool {
        is_condition_met(&self.rule.kinds, |kind| matches_kind(*kind, operation))
            && (self.paths.is_empty() || self.matches_paths(operation, paths))
            && is_condition_met(&self.commands, |command| self.matches_command(command, operation))
            && is_condition_met(&self.rule.risks, |risk| operation.risks.contains(risk))
            && is_condition_met(&self.rule.tools, |tool| self.matches_tool(tool, request))
            && is_condition_met(&self.urls, |pattern| self.matches_url(pattern, operation, request))
            && self.applies_to_agent(agent)
    }

    fn matches_command(&self, command: &[String], operation: &Operation) -> bool {
        if self.is_restriction() {
            matches_restriction(&operation.argv, command)
        } else {
            count_allowed_arguments(operation, command).is_some()
        }
    }

    fn matches_paths(&self, operation: &Operation, paths: &[PathForms]) -> bool {
        if self.is_restriction() {
            return self
                .paths
                .iter()
                .any(|glob| paths.iter().any(|path| path.matches_restriction_glob(glob)));
        }
        // `paths` alone allows neither a program nor a tool whose use of the paths is unknown.
        let is_file_tool =
            operation.kind.changes_files() || matches!(operation.kind, Kind::Read | Kind::Search);
        if paths.is_empty() || (!is_file_tool && self.commands.is_empty() && self.rule.tools.is_empty()) {
            return false;
        }
        let literal_word_count = self
            .commands
            .iter()
            .filter_map(|command| count_allowed_arguments(operation, command))
            .min()
            .unwrap_or(0);
        // An inline script that is not part of the rule can open any path.
        if operation.script_index.is_some_and(|index| index >= literal_word_count) {
            return false;
        }
        // Literal paths in `command` are exempt from the globs, but at least one path must match.
        let literal_path_count =
            operation.argument_indexes.partition_point(|index| index + 1 < literal_word_count);
        paths[literal_path_count.min(paths.len() - 1)..]
            .iter()
            .all(|path| self.paths.iter().any(|glob| path.matches_allow_glob(glob)))
    }

    fn matches_tool(&self, pattern: &str, request: &Request) -> bool {
        let Some(tool) = &request.tool else {
            // The agent chooses the title, so a title can match a restriction but never an allow rule.
            return self.is_restriction() && request.title == pattern;
        };
        tool == pattern
            || (request.source.is_tool_call()
                && pattern.strip_suffix("/*").is_some_and(|server| tool.split('/').next() == Some(server)))
    }

    fn matches_url(&self, pattern: &UrlPattern, operation: &Operation, request: &Request) -> bool {
        if !self.is_restriction() {
            return (operation.kind == Kind::Fetch || !self.rule.tools.is_empty())
                && request.url.as_ref().is_some_and(|url| pattern.matches_url(url, false));
        }
        // `curl` treats `bad.test/x` as a URL, but `cat` treats it as a file path.
        let is_scheme_optional = operation.kind == Kind::Fetch || operation.risks.contains(&Risk::Network);
        request.url.iter().chain(&operation.argv).any(|url| {
            pattern.matches_url(url, true) || (is_scheme_optional && pattern.matches_schemeless_url(url))
        })
    }
}

fn matches_kind(kind: Kind, operation: &Operation) -> bool {
    match kind {
        Kind::Edit => operation.kind.changes_files(),
        Kind::Read => matches!(operation.kind, Kind::Read | Kind::Search),
        _ => kind == operation.kind || (kind == Kind::Delete && operation.is_deletion),
    }
}

/// Counts the leading words of `operation` that an allow rule's `command` covers. `None` if it does not match.
pub(super) fn count_allowed_arguments(operation: &Operation, command: &[String]) -> Option<usize> {
    let word_count = if operation.argv.starts_with(command) {
        command.len()
    } else if operation.get_normalized_argv().starts_with(command) {
        command.len() + operation.git_option_count
    } else {
        return None;
    };
    // The order of a glob's matches depends on the locale.
    if operation.first_glob_index.is_some_and(|index| index < word_count) {
        return None;
    }
    Some(word_count)
}

impl PathForms {
    pub(super) fn list_for_operation(operation: &Operation, context: &PolicyContext) -> Vec<Self> {
        let targets = operation.target.iter().chain(&operation.argument_paths);
        targets.map(|target| Self::from_target(target, context)).collect()
    }

    pub(super) fn from_target(target: &Target, context: &PolicyContext) -> Self {
        let resolved = target.resolved_path.to_string_lossy().into_owned();
        let [requested, display] =
            context.list_path_forms(target).map(|path| path.to_string_lossy().into_owned());
        Self {
            lowercase_resolved: resolved.to_lowercase(),
            lowercase_requested: requested.to_lowercase(),
            lowercase_display: display.to_lowercase(),
            resolved,
            relative: target.is_in_workspace().then_some(display),
            is_directory: target.is_directory,
        }
    }

    /// Matches only the resolved path. A relative glob never matches outside the workspace.
    fn matches_allow_glob(&self, glob: &PathGlob) -> bool {
        if glob.is_absolute() {
            glob.matches_path(&self.resolved)
        } else {
            self.relative.as_ref().is_some_and(|path| glob.matches_path(path))
        }
    }

    /// Matches the resolved or the requested path, case-insensitively.
    fn matches_restriction_glob(&self, glob: &PathGlob) -> bool {
        glob.matches_path(self.get_lowercase_form(glob)) || glob.matches_path(&self.lowercase_requested)
    }

    /// Returns the resolved path, in the absolute or relative form that `glob` has.
    fn get_lowercase_form(&self, glob: &PathGlob) -> &str {
        if glob.is_absolute() { &self.lowercase_resolved } else { &self.lowercase_display }
    }
}

/// Rejects invisible characters in `rule`, which prevent matches and are common in pasted text.
fn check_invisible_characters(rule: &Rule) -> Result<(), RuleError> {
    for (key, values) in [("command", &rule.commands), ("tool", &rule.tools), ("url", &rule.urls)] {
        let mut characters = values.iter().flat_map(|value| value.chars());
        if let Some(character) = characters.find(|character| is_invisible_character(*character)) {
            return Err(RuleError::InvisibleCharacter { key, character });
        }
    }
    let is_padding = |character: char| character.is_whitespace() || is_invisible_character(character);
    for (key, values) in [("paths", &rule.paths), ("tool", &rule.tools)] {
        if let Some(value) = values.iter().find(|value| value.trim_matches(is_padding) != *value) {
            return Err(RuleError::SurroundingWhitespace { key, value: value.clone() });
        }
    }
    Ok(())
}

/// Whether `character` is non-ASCII whitespace or has no width.
pub(crate) fn is_invisible_character(character: char) -> bool {
    (character.is_whitespace() && !character.is_ascii())
        || matches!(character, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}

/// Whether any entry of `condition` satisfies `predicate`. An empty condition is always met.
fn is_condition_met<T>(condition: &[T], predicate: impl FnMut(&T) -> bool) -> bool {
    condition.is_empty() || condition.iter().any(predicate)
}

/// Splits a rule's `command` into words. Only a restriction may contain `*`, and not in its program name.
fn parse_command_pattern(command: &str, is_restriction: bool) -> Result<Vec<String>, RuleError> {
    // A final `*` or `:*` marks a prefix match in Claude Code, but not in a supervisor rule.
    let is_prefix_marker =
        |word: &shell::ShellWord| word.is_glob && (word.text == "*" || word.text.ends_with(":*"));
    let is_supported = |step: &shell::ShellStep| {
        step.ask_reason.is_none()
            && !step.has_prefix
            && step.redirections.is_empty()
            && step.words.first().is_some_and(|program| !program.is_glob)
            && !step.words.last().is_some_and(is_prefix_marker)
            && step.words.iter().all(|word| !word.is_glob || (is_restriction && !word.text.contains('?')))
    };
    let to_pattern = |word: &shell::ShellWord| {
        if word.is_glob { word.text.replace('*', &WILDCARD.to_string()) } else { word.text.clone() }
    };
    match shell::parse_script(command).as_deref() {
        Ok([step]) if is_supported(step) => Ok(step.words.iter().map(to_pattern).collect()),
        _ => Err(RuleError::InvalidCommand { command: command.into() }),
    }
}
