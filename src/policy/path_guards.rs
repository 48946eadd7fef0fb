//! Finds the protected paths that an otherwise allowed operation can reach indirectly.
//!
//! A guard is a restriction that has `paths` and no `command`.

use super::operations::Operation;
use super::patterns::is_option;
use super::rule_matching::{CompiledRule, PathForms, count_allowed_arguments};
use super::{PolicyContext, RuleSet, is_file_command, read_only};
use crate::api::{Kind, Risk};
use crate::gate::{Request, Target};
use crate::secrets::secret_files;

impl RuleSet {
    /// Returns the reason that an allowed `operation` still needs approval because of its paths.
    pub(super) fn find_path_ask_reason(
        &self,
        operation: &Operation,
        agent: &str,
        request: &Request,
        context: &PolicyContext,
    ) -> Option<String> {
        let is_command = operation.kind == Kind::Execute;
        if is_command
            && operation.risks.contains(&Risk::OutsideWorkspace)
            && !self.is_allowed_outside_workspace(operation, agent, request, context)
        {
            return Some("names a path outside the workspace.".into());
        }
        if operation.is_program("git") {
            if read_only::is_in_bare_repository(operation, context) {
                return Some(read_only::BARE_REPOSITORY_REASON.into());
            }
            // A rule that includes `-C DIRECTORY` was written for that directory.
            let mut implied_commands =
                self.iter_allowed_commands(operation).filter(|command| !operation.argv.starts_with(command));
            if implied_commands.any(|command| has_relocated_operand(operation, command, context)) {
                return Some("would apply the rule's path to another directory.".into());
            }
        }
        let is_read_only =
            !is_command || matches!(read_only::check_read_only(operation, context), Some(Ok(())));
        let is_protected = |path: &&Target| context.is_gate_control(path) || context.is_git_metadata(path);
        if !is_read_only && let Some(path) = operation.argument_paths.iter().find(is_protected) {
            return Some(format!("names {}, which controls git or a gate.", path.display_path.display()));
        }
        let is_relevant = |guard: &&CompiledRule| {
            (!is_read_only || guard.applies_to_reads()) && guard.applies_to_agent(agent)
        };
        let guards: Vec<&CompiledRule> = self.iter_path_guards().filter(is_relevant).collect();
        if guards.is_empty() {
            return None;
        }
        let guard = find_argument_guard(&guards, operation, is_read_only, context)
            .or_else(|| find_search_guard(&guards, operation, request, context))?;
        Some(format!("may reach paths that {} guards. Narrow it to other paths.", guard.rule.origin))
    }

    /// Whether `cd`, one of `operations`, needs no rule because the other commands have rules.
    pub(super) fn can_imply_cd(
        &self,
        cd: &Operation,
        operations: &[Operation],
        agent: &str,
        context: &PolicyContext,
    ) -> bool {
        let is_guarded = |directory: &Target| {
            // No rule contains U+0001, so that file name represents an arbitrary directory entry.
            let child = Target::new(
                directory.requested_path.join("\u{1}"),
                false,
                directory.resolved_path.join("\u{1}"),
                &context.workspace,
            );
            let path = PathForms::from_target(&child, context);
            context.is_gate_control(&child)
                || context.is_git_metadata(&child)
                || self
                    .iter_path_guards()
                    .any(|guard| guard.applies_to_agent(agent) && guard.can_cover_path(&path, false, context))
        };
        let is_relocated = |operation: &Operation| {
            self.iter_allowed_commands(operation)
                .any(|command| has_relocated_operand(operation, command, context))
        };
        let is_other_command =
            |operation: &Operation| !operation.argv.is_empty() && !operation.is_program("cd");
        operations.iter().any(is_other_command)
            && !cd.argument_paths.iter().any(is_guarded)
            && !operations.iter().any(is_relocated)
    }
}

/// Whether the allow rule's `command` names a path that resolves differently in the directory of `operation`.
/// For example, a rule for `python check.py` would run another script there.
fn has_relocated_operand(operation: &Operation, command: &[String], context: &PolicyContext) -> bool {
    let Some(word_count) = count_allowed_arguments(operation, command) else { return false };
    if operation.working_directories.iter().all(|directory| directory.resolved_path == context.workspace) {
        return false;
    }
    let mut paths = operation.argument_paths.iter().zip(&operation.argument_indexes);
    if paths.any(|(path, index)| index + 1 < word_count && path.resolved_path.is_file()) {
        return true;
    }
    // The relocated operand need not exist yet: a preceding command can create the file.
    command[1..].iter().filter(|word| !is_option(word)).any(|operand| {
        let workspace_path = context.workspace.join(operand);
        is_file_command(&command[0])
            || workspace_path.is_file()
            || (operation.risks.contains(&Risk::Destructive) && operand != "." && workspace_path.is_dir())
    })
}

/// Finds a guard that covers a path that the command derives from its arguments.
fn find_argument_guard<'a>(
    guards: &[&'a CompiledRule],
    operation: &Operation,
    is_read_only: bool,
    context: &PolicyContext,
) -> Option<&'a CompiledRule> {
    if read_only::has_indirect_access_option(&operation.argv) {
        return guards.first().copied();
    }
    let find_guard = |target: &Target, is_recursive: bool| {
        let path = PathForms::from_target(target, context);
        guards.iter().copied().find(|guard| guard.can_cover_path(&path, is_recursive, context))
    };
    let searched_directories = read_only::list_searched_directories(operation);
    for target in &operation.argument_paths {
        // A search opens only existing files, which `find_search_guard` checks.
        let is_only_searched = !operation.is_program("git") && searched_directories.contains(&target);
        if let Some(guard) = find_guard(target, !is_read_only && !is_only_searched) {
            return Some(guard);
        }
    }
    // Git prints files of other revisions, which are not on disk.
    read_only::list_git_printed_paths(operation, context).iter().find_map(|target| find_guard(target, true))
}

/// Finds a guard that covers a file that a recursive search would read.
fn find_search_guard<'a>(
    guards: &[&'a CompiledRule],
    operation: &Operation,
    request: &Request,
    context: &PolicyContext,
) -> Option<&'a CompiledRule> {
    let mut directories = read_only::list_searched_directories(operation);
    let is_search_tool = operation.kind == Kind::Search;
    if is_search_tool {
        directories.extend(&operation.target);
    }
    // If the agent uses the hook, its search tools read secret files as empty.
    let is_skipped = |file: &Target| {
        is_search_tool
            && request.source.should_skip_secret_files()
            && context.list_path_forms(file).iter().all(|path| secret_files::is_secret(path, false))
    };
    for directory in directories {
        let path = PathForms::from_target(directory, context);
        let candidates: Vec<&CompiledRule> =
            guards.iter().copied().filter(|guard| guard.can_cover_path(&path, true, context)).collect();
        let Some(mut reached_guard) = candidates.first().copied() else { continue };
        let is_guarded = |entry: &Target| {
            let path = PathForms::from_target(entry, context);
            let guard = candidates
                .iter()
                .find(|guard| guard.can_cover_path(&path, true, context) && !is_skipped(entry));
            reached_guard = guard.copied().unwrap_or(reached_guard);
            guard.is_some()
        };
        if !directory.is_in_workspace()
            || read_only::searches::can_read_guarded_entry(operation, directory, context, is_guarded)
        {
            return Some(reached_guard);
        }
    }
    None
}
