//! Selects the new files of the copy that belong to the change set.
//!
//! Files that git ignores are mostly build output, and are excluded. An ignored file is still included if
//! the agent wrote it with an edit, added it with `git add --force`, or moved a project file to its path.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::change_set::{Change, RelativePath};
use super::{Stage, StageState, add_path_context};
use crate::workspace::git::{self, IsolatedGitDirectory};

const EDITED_PATHS_FILE: &str = "edited";

impl Stage {
    /// Records the paths of an allowed edit, so that they are scanned even if git ignores them.
    pub(crate) fn record_edit<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> io::Result<()> {
        let relative_paths = paths.filter_map(|path| path.strip_prefix(&self.layout.workspace).ok());
        File::options()
            .append(true)
            .create(true)
            .open(self.directory.join(EDITED_PATHS_FILE))?
            .write_all(&git::format_path_list(relative_paths))
    }

    /// Returns the new and existing files that the scan considers. Adds to `warnings` if the copy's index is
    /// unreadable.
    pub(super) fn list_candidate_files(&self, warnings: &mut Vec<String>) -> io::Result<Vec<PathBuf>> {
        let mut files = self.list_unignored_files(self.create_git_directory()?, &self.layout.workspace)?;
        for nested in &self.layout.nested_repositories {
            let directory: PathBuf = self.layout.workspace.join(&**nested).components().collect();
            if directory
                .canonicalize()
                .is_ok_and(|resolved_path| resolved_path == directory && resolved_path.is_dir())
            {
                files.extend(
                    self.list_nested_repository_files(&directory)?.iter().map(|file| nested.join(file)),
                );
            }
        }
        match fs::read(self.directory.join(EDITED_PATHS_FILE)) {
            Ok(edited) => files.extend(git::parse_path_list(&edited).map(Into::into)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let is_normalized = |path: &PathBuf| {
            path.components().all(|component| matches!(component, std::path::Component::Normal(_)))
        };
        match self
            .create_git_directory()?
            .with_index(&self.layout.copy_root.join(".git"))
            .and_then(|git_directory| git_directory.list_files(&["--cached"]))
        {
            Ok(indexed) => files.extend(indexed.into_iter().filter(is_normalized)),
            // A failed scan would deny the command with which the agent can repair its repository.
            Err(error) if matches!(error.kind(), io::ErrorKind::Other | io::ErrorKind::PermissionDenied) => {
                warnings.push(format!(
                    "The copy's git index is unreadable, so files that only `git add --force` added are not part of the change: {:?}",
                    error.to_string()
                ));
            }
            Err(error) => return Err(error),
        }
        Ok(files)
    }

    /// Returns a predicate for the paths at or below `layout.dependency_paths`.
    pub(super) fn build_dependency_filter(&self) -> impl Fn(&Path) -> bool {
        let dependency_paths: HashSet<&Path> =
            self.layout.dependency_paths.iter().map(|path| &**path).collect();
        move |path| path.ancestors().any(|ancestor| dependency_paths.contains(ancestor))
    }

    /// Adds the ignored files that have the content of a deleted file. Otherwise an apply would delete
    /// the only copy of a file that was moved to an ignored path.
    pub(super) fn add_moves_to_ignored_paths(
        &self,
        changes: &mut Vec<Change>,
        copied_paths: &HashSet<&Path>,
        state: &StageState,
    ) -> io::Result<()> {
        let copy = self.open_copy()?;
        let content_store = self.get_content_store();
        let new_digests: HashSet<_> =
            changes.iter().filter_map(|change| Some(&change.new.as_ref()?.digest)).collect();
        let deleted_digests: HashSet<_> = changes
            .iter()
            .filter(|change| change.is_deletion())
            .filter_map(|change| Some(&change.old.as_ref()?.digest))
            .filter(|digest| !new_digests.contains(digest))
            .cloned()
            .collect();
        let sizes: HashSet<_> = deleted_digests
            .iter()
            .filter_map(|digest| Some(fs::metadata(content_store.build_path(digest)).ok()?.len()))
            .filter(|size| *size > 0)
            .collect();
        if sizes.is_empty() {
            return Ok(());
        }

        let is_dependency = self.build_dependency_filter();
        let known_paths = list_known_paths(changes, state);
        let mut moved_files = Vec::new();
        for path in self.create_git_directory()?.list_files(&["--others", "--ignored"])? {
            let is_new = !copied_paths.contains(path.as_path())
                && !known_paths.contains(path.as_path())
                && !is_dependency(&path);
            if is_new
                && copy.root.symlink_metadata(&path).is_ok_and(|file| sizes.contains(&file.len()))
                && let Some(new) = copy
                    .read_path_state(&path, None)?
                    .into_version()
                    .filter(|new| deleted_digests.contains(&new.digest))
            {
                moved_files.push(Change { path: RelativePath(path), old: None, new: Some(new) });
            }
        }
        changes.extend(moved_files);
        changes.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(())
    }

    /// Returns the ignored files and directories that were created in the copy and are not in the change
    /// set.
    pub(super) fn list_ignored_files(&self, state: &StageState) -> io::Result<Vec<PathBuf>> {
        if !self.has_copy() {
            return Ok(Vec::new());
        }
        let flags = ["--others", "--ignored", "--directory", "--no-empty-directory"];
        let indexed = self.create_git_directory()?.with_index(&self.layout.copy_root.join(".git"));
        // `state.warnings` already reports an unreadable index.
        let mut ignored_paths = indexed
            .and_then(|git_directory| git_directory.list_files(&flags))
            .or_else(|_| self.create_git_directory()?.list_files(&flags))?;
        let known_paths = list_known_paths(&state.changes, state);
        let is_dependency = self.build_dependency_filter();
        let contains_only_known_paths = |directory: &Path| {
            let mut entries =
                fs::read_dir(self.layout.workspace.join(directory)).into_iter().flatten().flatten();
            git::is_directory_entry(directory)
                && entries.all(|entry| known_paths.contains(directory.join(entry.file_name()).as_path()))
        };
        ignored_paths.retain(|path| {
            !is_dependency(path) && !known_paths.contains(path.as_path()) && !contains_only_known_paths(path)
        });
        Ok(ignored_paths)
    }

    fn create_git_directory(&self) -> io::Result<IsolatedGitDirectory> {
        IsolatedGitDirectory::create_empty(
            &self.layout.copy_root,
            &self.layout.workspace,
            &self.layout.exclude_patterns,
            &self.directory,
        )?
        .with_settings(&self.layout.git_settings)
    }

    /// Returns paths relative to `directory`. The files of a nested repository are included as regular
    /// files.
    fn list_unignored_files(
        &self,
        git_directory: IsolatedGitDirectory,
        directory: &Path,
    ) -> io::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        let untracked = git_directory.list_untracked()?;
        if let Some(directory) = untracked.unreadable_directories.first() {
            return Err(add_path_context(
                &directory.join(directory),
                &io::ErrorKind::PermissionDenied.into(),
            ));
        }
        for path in untracked.paths {
            if git::is_directory_entry(&path) {
                files.extend(
                    self.list_nested_repository_files(&directory.join(&path))?
                        .iter()
                        .map(|file| path.join(file)),
                );
            } else {
                files.push(path);
            }
        }
        Ok(files)
    }

    fn list_nested_repository_files(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        let git_directory = IsolatedGitDirectory::create_empty(
            directory,
            directory,
            &self.layout.exclude_patterns,
            &self.directory,
        )?;
        self.list_unignored_files(git_directory.with_settings(&self.layout.git_settings)?, directory)
    }
}

/// Returns the paths of `changes`, and the paths that an earlier apply or merge has changed.
fn list_known_paths<'a>(changes: &'a [Change], state: &'a StageState) -> HashSet<&'a Path> {
    changes.iter().map(Change::get_path).chain(state.rebased.iter().map(|(path, _)| &**path)).collect()
}
