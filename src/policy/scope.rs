//! The restrictions of a session's `access` and `files`, which apply to every agent and override all rules.

use std::path::{Path, PathBuf};

use super::error::FileScopeError;
use super::globs::PathGlob;
use super::operations::Operation;
use super::{RuleAction, RuleMatch};
use crate::api::{Access, Files, Kind, Result, SessionPermissions, limits};
use crate::gate::{BuiltInRule, Target};
use crate::os::files;
use crate::text;

#[derive(Default)]
#[doc(hidden)]
pub struct SessionScope {
    access: Access,
    denies_commands: bool,
    globs: Option<ScopeGlobs>,
    /// The project's dependency directories, to which a staged copy has symlinks.
    pub dependency_directories: Vec<PathBuf>,
}

struct ScopeGlobs {
    read: Vec<ScopeEntry>,
    write: Vec<ScopeEntry>,
}

struct ScopeEntry {
    /// The entry relative to the project, for messages.
    display_path: String,
    glob: PathGlob,
}

impl SessionScope {
    pub fn new(permissions: &SessionPermissions, project: &Path) -> Result<Self> {
        let globs = permissions.files.as_ref().map(|files| ScopeGlobs::new(files, project)).transpose()?;
        Ok(Self {
            access: permissions.access,
            denies_commands: permissions.denies_commands,
            globs,
            dependency_directories: Vec::new(),
        })
    }

    /// Finds the restriction of this session that denies `operation`.
    pub(super) fn find_violation(&self, operation: &Operation) -> Option<RuleMatch> {
        let deny = |rule, reason: &str| Some(RuleMatch::new(RuleAction::Deny, rule, reason));
        let is_edit = operation.kind.changes_files();
        let is_command = operation.kind == Kind::Execute;
        if self.access == Access::None {
            return deny(
                BuiltInRule::AccessNone,
                "is denied: this task has no tools. Answer from the prompt alone.",
            );
        }
        if self.access == Access::Read && (is_edit || is_command) {
            return deny(
                BuiltInRule::AccessRead,
                "is denied: this task may only read. Say what you would change instead.",
            );
        }
        if self.denies_commands && is_command {
            return deny(
                BuiltInRule::NoCommands,
                "is denied: this task may run no commands. Work with the files alone.",
            );
        }
        let globs = self.globs.as_ref()?;
        let entries = if is_edit { &globs.write } else { &globs.read };
        let is_covered = match &operation.target {
            Some(target) => entries.iter().any(|entry| entry.covers_target(target)),
            None => !is_edit && !matches!(operation.kind, Kind::Read | Kind::Search),
        };
        if is_covered {
            return None;
        }
        let paths: Vec<&str> = entries.iter().map(|entry| entry.display_path.as_str()).collect();
        let path_list = text::truncate_middle(&paths.join(", "), 2 * limits::MAX_TITLE_BYTES);
        let verb = if is_edit { "edit" } else { "read" };
        deny(
            BuiltInRule::FileScope,
            &format!("is not among the files that this task may {verb}: [{path_list}]."),
        )
    }

    /// Finds the built-in rule that allows `operation` if no configured rule matches it.
    pub(super) fn find_default_allow_rule(&self, operation: &Operation) -> Option<BuiltInRule> {
        let target = operation.target.as_ref()?;
        match operation.kind {
            Kind::Read | Kind::Search if target.is_in_workspace() => Some(BuiltInRule::WorkspaceRead),
            Kind::Read | Kind::Search
                if self
                    .dependency_directories
                    .iter()
                    .any(|directory| target.resolved_path.starts_with(directory)) =>
            {
                Some(BuiltInRule::DependencyRead)
            }
            kind if kind.changes_files() && self.access == Access::Staged && target.is_in_workspace() => {
                Some(BuiltInRule::StagedEdit)
            }
            _ => None,
        }
    }
}

impl ScopeGlobs {
    fn new(Files { read, write, root }: &Files, project: &Path) -> Result<Self, FileScopeError> {
        let entry_count = read.len() + write.len();
        if entry_count > limits::MAX_REQUEST_PATH_COUNT {
            return Err(FileScopeError::TooManyEntries { entry_count });
        }
        let requested_root = root.as_deref().unwrap_or(".");
        let resolved_root = match files::resolve_path(&project.join(requested_root)) {
            Ok(path) if path.is_dir() && path.starts_with(project) => path,
            _ => return Err(FileScopeError::InvalidRoot { root: requested_root.into() }),
        };
        let entire_root = [".".to_owned()];
        let write = if entry_count == 0 && root.is_some() { &entire_root[..] } else { write };
        let compile_entry = |entry: &String| ScopeEntry::new(entry, &resolved_root, project);
        Ok(Self {
            read: read.iter().chain(write).map(compile_entry).collect::<Result<_, _>>()?,
            write: write.iter().map(compile_entry).collect::<Result<_, _>>()?,
        })
    }
}

impl ScopeEntry {
    fn new(entry: &str, root: &Path, project: &Path) -> Result<Self, FileScopeError> {
        let path = files::normalize_lexically(&root.join(entry));
        let path_in_root = match path.strip_prefix(root) {
            Ok(path_in_root) if !entry.is_empty() => path_in_root,
            _ => return Err(FileScopeError::OutsideRoot { entry: entry.into() }),
        };
        let to_project_relative = |path: &Path| path.trim_prefix(project).to_string_lossy().into_owned();
        let relative_path = to_project_relative(&path);
        // An existing path is literal, even if it looks like a glob, as `app/[id].tsx` does.
        let pattern = if path.symlink_metadata().is_ok() {
            globset::escape(&relative_path)
        } else {
            let escaped_root = globset::escape(&to_project_relative(root));
            Path::new(&escaped_root).join(path_in_root).to_string_lossy().into_owned()
        };
        Ok(Self {
            display_path: if relative_path.is_empty() { ".".into() } else { relative_path },
            glob: PathGlob::new(if pattern.is_empty() { "." } else { &pattern }, None, false)?,
        })
    }

    fn covers_target(&self, target: &Target) -> bool {
        if !target.is_in_workspace() {
            return false;
        }
        let path = target.display_path.to_string_lossy();
        if target.is_directory {
            // A directory is covered only if an arbitrary descendant is.
            self.glob.matches_path(format!("{path}/\u{1}/\u{1}").trim_start_matches('/'))
        } else {
            self.glob.matches_path(&path)
        }
    }
}
