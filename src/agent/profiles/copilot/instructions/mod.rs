//! Delivers instruction files to Copilot's model, and checks that they import no secret.
//!
//! Copilot reads the project's files itself, through symlinks and `@path` imports, before any hook runs.

mod imports;
pub(super) mod nested;
pub(super) mod user;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::project;
use crate::agent::LaunchConfig;
use crate::agent::acp::request_builder::PathResolver;
use crate::api::{Code, Error, Result, limits};
use crate::gate::{BuiltInRule, PolicyDecision, PolicyEvaluator, RuleOrigins};
use crate::os::files;

/// The instruction files of a directory. Copilot matches the names case-insensitively.
const FILE_NAMES: [(&str, &[&str]); 3] = [
    ("", &["AGENTS.md", "CLAUDE.md", "GEMINI.md"]),
    (".github", &["copilot-instructions.md"]),
    (".claude", &["CLAUDE.md"]),
];
const CLAUDE_RULES_DIRECTORY: &str = ".claude/rules";
/// The directories that Copilot searches recursively for instructions.
const RULE_DIRECTORIES: [&str; 2] = [".github/instructions", CLAUDE_RULES_DIRECTORY];
/// Directories with third-party content, which are not searched for instructions.
const SKIPPED_DIRECTORIES: [&str; 2] = [".git", "node_modules"];
const MAX_CHECKED_FILE_COUNT: usize = 10_000;
const MAX_FILE_BYTES: u64 = limits::MAX_CONFIG_BYTES as u64;

/// Fails if an instruction file of the project is, or imports, a file that the agent may not read.
pub(super) fn reject_secret_imports(launch: &LaunchConfig) -> Result<()> {
    let mut roots = Vec::new();
    for directory in project::iter_project_ancestors(&launch.workspace) {
        roots.extend(list_instruction_files(directory));
        for name in RULE_DIRECTORIES {
            roots.extend(walk_files(&directory.join(name), &[]).take(MAX_CHECKED_FILE_COUNT + 1));
        }
    }
    check_with_imports(launch, roots, |_| false)
}

/// A read of an instruction file that the policy denies.
struct DeniedRead<'a> {
    path: &'a Path,
    rule: &'a RuleOrigins,
    is_import: bool,
}

/// Fails if the policy denies a read of one of `roots` or their imports, unless `is_exempt` accepts that read.
fn check_with_imports(
    launch: &LaunchConfig,
    roots: Vec<PathBuf>,
    is_exempt: impl Fn(&DeniedRead<'_>) -> bool,
) -> Result<()> {
    let mut pending: Vec<(PathBuf, Option<PathBuf>)> = roots.into_iter().map(|path| (path, None)).collect();
    let mut visited = HashSet::new();
    while let Some((path, importer)) = pending.pop() {
        // Imports are relative to the directory of a symlink too, so the key includes that directory.
        let directory = path.parent().and_then(|directory| files::resolve_path(directory).ok());
        if !visited.insert((directory, path.file_name().map(ToOwned::to_owned))) {
            continue;
        }
        let build_error =
            |reason: &str| build_import_error(launch, importer.as_ref().unwrap_or(&path), reason);
        if visited.len() > MAX_CHECKED_FILE_COUNT {
            return Err(build_error(&format!(
                "The number of files to check exceeds the limit of {MAX_CHECKED_FILE_COUNT}."
            )));
        }
        if path.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) {
            return Err(build_error(&format!(
                "The file size exceeds the import check's limit of {} MiB.",
                MAX_FILE_BYTES >> 20
            )));
        }
        if let PolicyDecision::Deny { rule, reason } =
            evaluate_read(&*launch.policy_evaluator, &launch.agent.name, &launch.workspace, &path)
            && !is_exempt(&DeniedRead { path: &path, rule: &rule, is_import: importer.is_some() })
        {
            if rule == BuiltInRule::FileScope.into() {
                return Err(Code::UnsafeProject.error(format!(
                    "Copilot sends its model the project's instruction files and their imports. {reason} Add the file to `files.read`."
                )));
            }
            return Err(build_error(&reason));
        }
        // Copilot runs as the same user, so it cannot import from an unreadable file either.
        if let Ok(text) = File::open(&path).and_then(read_lossy) {
            pending.extend(
                imports::list_imports(&path, &text).into_iter().map(|import| (import, Some(path.clone()))),
            );
        }
    }
    Ok(())
}

fn build_import_error(launch: &LaunchConfig, file: &Path, reason: &str) -> Error {
    let file = file.strip_prefix(&launch.workspace).unwrap_or(file).display();
    Code::UnsafeProject.error(format!(
        "Copilot would send its model the file that {file} links to or names with `@`. {reason} \
         Remove the symlink, or put the name in backticks."
    ))
}

fn evaluate_read(
    evaluator: &dyn PolicyEvaluator,
    agent_name: &str,
    workspace: &Path,
    path: &Path,
) -> PolicyDecision {
    let path_resolver = PathResolver { workspace: workspace.into(), home: None };
    let (mut request, error) = path_resolver
        .build_request(&json!({"kind": "read", "locations": [{"path": path.to_string_lossy()}]}));
    evaluator.evaluate_request(agent_name, &mut request).deny_on_error(error)
}

fn read_lossy(file: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy_owned(bytes))
}

/// Lists the files of `FILE_NAMES` that `directory` has, sorted.
fn list_instruction_files(directory: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (subdirectory, names) in FILE_NAMES {
        // Also try the exact file names, because a directory can be traversable but not listable.
        let parent = directory.join(subdirectory);
        paths.extend(names.iter().map(|name| parent.join(name)));
        for entry in fs::read_dir(&parent).into_iter().flatten().flatten() {
            if names.iter().any(|name| entry.file_name().eq_ignore_ascii_case(name)) {
                paths.push(entry.path());
            }
        }
    }
    paths.sort();
    paths.dedup();
    paths.retain(|path| path.is_file());
    paths
}

/// Iterates over the regular files below `root`, through symlinks, except in directories named in `skipped_names`.
fn walk_files(root: &Path, skipped_names: &'static [&'static str]) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = ignore::WalkBuilder::new(root)
        .standard_filters(false)
        .follow_links(true)
        .filter_entry(move |entry| !skipped_names.iter().any(|name| entry.file_name() == *name))
        .build()
        .flatten();
    entries
        .filter(|entry| entry.depth() > 0 && entry.file_type().is_some_and(|file_type| file_type.is_file()))
        .map(ignore::DirEntry::into_path)
}
