//! Built-in restrictions that no configured rule can override.

use std::path::{Path, PathBuf};

use super::operations::Operation;
use super::{PolicyContext, RuleAction, RuleMatch};
use crate::api::Kind;
use crate::gate::{BuiltInRule, Target};
use crate::os::files;
use crate::secrets::secret_files;

/// Files and directories, at any depth, that configure the gate of the supervisor, a host or an agent.
pub(crate) const GATE_CONTROL_PATHS: [&[&str]; 9] = [
    &[".github", "hooks"],
    &[".copilot-supervisor", "config.toml"],
    &[".claude"],
    &[".codex"],
    &[".gemini"],
    &[".opencode"],
    &["opencode.json"],
    &["opencode.jsonc"],
    &[".mcp.json"],
];

/// Directories whose `worktrees/NAME` is a checkout that the host created, not a part of its settings.
const WORKTREE_PARENTS: [&str; 3] = [".claude", ".codex", ".gemini"];

impl PolicyContext {
    /// Finds the built-in restriction that the target of `operation` violates.
    pub(super) fn find_boundary_violation(&self, operation: &Operation) -> Option<RuleMatch> {
        let target = operation.target.as_ref()?;
        let deny = |rule, reason: &str| Some(RuleMatch::new(RuleAction::Deny, rule, reason));
        // Any program can access these paths, so a redirection requires approval and is not denied.
        if !operation.is_redirection {
            let contains_denied_directory = || {
                self.denied_directories
                    .iter()
                    .any(|denied| is_within_directory(denied, &target.resolved_path))
            };
            if self.is_in_denied_directory(&target.resolved_path)
                || (operation.kind == Kind::Search && contains_denied_directory())
            {
                return deny(
                    BuiltInRule::DeniedDirectory,
                    "is or contains a directory that is closed to agents.",
                );
            }
            if self.is_secret_file(target) {
                return deny(
                    BuiltInRule::SecretFile,
                    "is a secret file, which agents may not use. Work without it.",
                );
            }
            if operation.kind == Kind::Search
                && let Some(name) = self.find_secret_by_directory(target)
            {
                return deny(
                    BuiltInRule::SecretFile,
                    &format!("contains the secret file {name}. Read its other files by name."),
                );
            }
            if operation.kind.changes_files() && !target.is_in_workspace() {
                return deny(
                    BuiltInRule::OutsideWorkspace,
                    &format!("is outside the workspace, {}. Edit only inside it.", self.workspace.display()),
                );
            }
        }
        if !operation.kind.changes_files() {
            return None;
        }
        if self.is_git_metadata(target) {
            return deny(BuiltInRule::GitDirectory, "belongs to git. Use git's commands instead.");
        }
        if self.is_gate_control(target) {
            let reason = "controls what agents may do, so only the human may change it.";
            return Some(RuleMatch::new(RuleAction::Human, BuiltInRule::GateControl, reason));
        }
        None
    }

    /// Whether the requested or the resolved path of `target` is a secret file.
    pub(super) fn is_secret_file(&self, target: &Target) -> bool {
        !self.allowed_secret_files.contains(&target.resolved_path)
            && self
                .list_path_forms(target)
                .iter()
                .any(|path| secret_files::is_secret(path, target.is_directory))
    }

    /// Finds a file that is secret only because of the name of `directory`, such as `.kube/config`. An agent's
    /// search filter misses the file if the search names the directory by a symlink or with a final `/.`.
    fn find_secret_by_directory(&self, directory: &Target) -> Option<String> {
        for entry in directory.resolved_path.read_dir().ok()?.flatten() {
            let name = entry.file_name();
            let is_directory = entry.file_type().is_ok_and(|file_type| file_type.is_dir());
            if secret_files::is_secret(&directory.display_path.join(&name), is_directory)
                && !secret_files::is_secret(name.as_ref(), is_directory)
                && !self.allowed_secret_files.contains(&entry.path())
            {
                return Some(name.to_string_lossy().into_owned());
            }
        }
        None
    }

    pub(super) fn is_in_denied_directory(&self, path: &Path) -> bool {
        // A staged copy is inside the work directory, which is otherwise denied.
        self.denied_directories.iter().any(|denied| {
            is_within_directory(path, denied)
                && !(self.workspace.starts_with(denied) && path.starts_with(&self.workspace))
        })
    }

    pub(super) fn is_git_metadata(&self, target: &Target) -> bool {
        self.list_path_forms(target).iter().any(|path| contains_components(path, &[".git"]))
    }

    pub(super) fn is_gate_control(&self, target: &Target) -> bool {
        let is_control = |path: &PathBuf| {
            GATE_CONTROL_PATHS.iter().any(|components| contains_components(path, components))
                // Replacing its parent directory with a symlink would redirect a gate control path.
                || path.file_name().is_some_and(|name| GATE_CONTROL_PATHS.iter().any(|components| name.eq_ignore_ascii_case(components[0])))
        };
        let is_in_control = |control: &PathBuf| {
            // The path starts at the last component of `control`, so a control inside a worktree still applies.
            let from_control: PathBuf =
                target.resolved_path.iter().skip(control.iter().count().saturating_sub(1)).collect();
            is_within_directory(&target.resolved_path, control)
                && strip_worktree(&from_control, target.is_directory).is_none()
        };
        self.list_path_forms(target)
            .iter()
            .any(|path| is_control(&remove_worktrees(path, target.is_directory)))
            || self.control_files.iter().any(is_in_control)
    }

    /// Returns the requested and the resolved path. Each is relative if it is inside the workspace.
    pub(super) fn list_path_forms(&self, target: &Target) -> [PathBuf; 2] {
        let requested_path = files::normalize_lexically(&target.requested_path);
        [
            requested_path.strip_prefix(&self.workspace).unwrap_or(&requested_path).into(),
            target.display_path.clone(),
        ]
    }

    /// Resolves the gate controls of `workspace`, including the destinations of symlinked controls.
    pub fn resolve_gate_controls(workspace: &Path) -> impl Iterator<Item = PathBuf> {
        GATE_CONTROL_PATHS
            .iter()
            .filter_map(|components| files::resolve_path(&workspace.join(components.join("/"))).ok())
    }
}

/// Strips a leading host worktree from `path`. A file or symlink in that position is not a worktree.
fn strip_worktree(path: &Path, is_directory: bool) -> Option<&Path> {
    let mut components = path.iter();
    let (parent, container, _name) = (components.next()?, components.next()?, components.next()?);
    let rest = components.as_path();
    let is_worktree = WORKTREE_PARENTS.iter().any(|name| parent == *name) && container == "worktrees";
    (is_worktree && (is_directory || !rest.is_empty())).then_some(rest)
}

/// Removes the three components of each host worktree from `path`.
fn remove_worktrees(path: &Path, is_directory: bool) -> PathBuf {
    let mut result = PathBuf::new();
    let mut components = path.iter();
    loop {
        if let Some(rest) = strip_worktree(components.as_path(), is_directory) {
            components = rest.iter();
        } else if let Some(component) = components.next() {
            result.push(component);
        } else {
            return result;
        }
    }
}

/// Whether `path` is in `directory`. Ignores case, as some file systems do.
fn is_within_directory(path: &Path, directory: &Path) -> bool {
    let mut components = path.iter();
    directory
        .iter()
        .all(|expected| components.next().is_some_and(|component| component.eq_ignore_ascii_case(expected)))
}

fn contains_components(path: &Path, expected: &[&str]) -> bool {
    let components: Vec<_> = path.iter().collect();
    components.windows(expected.len()).any(|window| {
        window.iter().zip(expected).all(|(component, expected)| component.eq_ignore_ascii_case(expected))
    })
}
