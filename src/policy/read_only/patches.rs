//! The git commands that print the content of files that they do not name.

use super::{ParsedArguments, parse_read_only_argv};
use crate::gate::Target;
use crate::policy::PolicyContext;
use crate::policy::operations::Operation;

/// Flags that reveal file content. `-S` and `-G` only reveal whether a file contains a string.
const CONTENT_FLAGS: &[&str] = &["p", "u", "U", "S", "G", "patch", "unified", "word-diff", "check"];
const SUMMARY_FLAGS: &[&str] = &[
    "s",
    "no-patch",
    "quiet",
    "raw",
    "stat",
    "numstat",
    "shortstat",
    "summary",
    "compact-summary",
    "name-only",
    "name-status",
];
const MAX_PATH_COUNT: usize = 32;

/// Lists the files and directories of which the command may print any revision.
pub(crate) fn list_git_printed_paths(operation: &Operation, context: &PolicyContext) -> Vec<Target> {
    if operation.argv.first().is_none_or(|program| program != "git") {
        return Vec::new();
    }
    let words = operation.get_normalized_argv();
    let Some(subcommand @ ("diff" | "show" | "log" | "status")) = words.get(1).map(String::as_str) else {
        return Vec::new();
    };
    let resolve_workspace = || context.resolve_targets(&context.workspace, ".");
    let Some(parsed) = parse_read_only_argv(&words) else { return resolve_workspace() };
    let arguments = &words[2..];
    let separator_index = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
    let mut revisions = parsed
        .operand_indexes
        .iter()
        .filter(|index| **index < separator_index)
        .map(|index| &arguments[*index]);
    // Git prints a blob regardless of flags and pathspecs.
    if matches!(subcommand, "diff" | "show") && revisions.any(|revision| is_possible_blob(revision)) {
        return resolve_workspace();
    }
    if !has_content_output(subcommand, &parsed) {
        return Vec::new();
    }
    let paths = arguments.get(separator_index + 1..).unwrap_or_default();
    let is_literal = |path: &String| !path.starts_with(':') && !path.contains(['*', '?', '[', '\\']);
    // The diff of `git status -v` ignores pathspecs.
    let ignores_pathspecs = subcommand == "status" || parsed.has_any_flag(&["follow"]);
    if ignores_pathspecs || !(1..=MAX_PATH_COUNT).contains(&paths.len()) || !paths.iter().all(is_literal) {
        return resolve_workspace();
    }
    let resolve_pathspecs = |directory: &Target| -> Vec<_> {
        paths.iter().flat_map(|path| context.resolve_targets(&directory.resolved_path, path)).collect()
    };
    // A path that no longer exists may have been a directory.
    operation
        .working_directories
        .iter()
        .flat_map(resolve_pathspecs)
        .map(|target| Target { is_directory: !target.resolved_path.is_file(), ..target })
        .collect()
}

fn has_content_output(subcommand: &str, parsed: &ParsedArguments) -> bool {
    match subcommand {
        "status" => parsed.has_any_flag(&["v"]),
        "log" => parsed.has_any_flag(CONTENT_FLAGS),
        _ => parsed.has_any_flag(CONTENT_FLAGS) || !parsed.has_any_flag(SUMMARY_FLAGS),
    }
}

/// Whether `revision` has the form `HEAD:file`, or is a hash, whose object type is unknown.
fn is_possible_blob(revision: &str) -> bool {
    let is_hash = |name: &str| name.len() >= 4 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    revision.contains(':') || revision.split(['^', '.']).any(is_hash)
}
