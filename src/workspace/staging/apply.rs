//! Applies or discards a change set, or a subset of its changes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::change_set::{Change, ChangeSet};
use super::contents::{ConfinedDirectory, PathState};
use super::transaction::{self, ApplyTransaction};
use super::{STATE_FILE, Stage, StageState, StagingError, add_path_context, recovery};
use crate::api::{Error, Result};
use crate::os::platform;
use crate::text;

const AGENT_PROCESSES_FILE: &str = "agent-processes";
/// Maximum length of the list of paths in an error message.
pub(super) const MAX_PATH_LIST_BYTES: usize = 600;
const MAX_COMMAND_LINE_BYTES: usize = 100;

impl Stage {
    /// Records the processes that currently run in the copy as agent processes, so that they do not block an
    /// apply.
    pub(crate) fn record_agent_processes(&self) {
        let ids: Vec<String> = platform::list_processes_in_directory(&self.layout.copy_root)
            .iter()
            .map(|process| process.id.to_string())
            .collect();
        if let Err(error) = fs::write(self.directory.join(AGENT_PROCESSES_FILE), ids.join(" ")) {
            tracing::warn!("cannot record the agent's process IDs in {}: {error}", self.directory.display());
        }
    }

    /// Atomically writes the changes at or below `paths` to the project, or all changes if `paths` is empty.
    /// `validate` can reject them, and `record` runs after all checks and before the first write. Returns
    /// the applied changes and the remaining changes.
    pub(crate) fn apply_changes(
        &self,
        hash: &str,
        paths: &[String],
        state_directory: &Path,
        validate: impl FnOnce(&[Change]) -> Result<()>,
        record: impl FnOnce(&[Change]) -> Result<()>,
    ) -> Result<(Vec<Change>, ChangeSet)> {
        self.require_same_root().map_err(|error| error.into_api_error(&self.directory))?;
        let _apply_lock = recovery::acquire_exclusive_apply_lock(state_directory, &self.project)
            .map_err(|error| error.into_api_error(state_directory))?;
        self.run_locked(|| {
            self.require_idle_copy()?;
            let mut state = self.refresh_state()?;
            let selected = self.select_changes(&state, Some(hash), paths)?;
            require_ancestor_changes(
                &state,
                selected.iter().filter(|change| !change.is_deletion()),
                &selected,
            )?;
            validate(&selected)?;
            self.require_stored_contents(&selected)?;
            let project = self.open_project()?;
            let conflicts = find_conflicts(&project, &selected)?;
            if !conflicts.is_empty() {
                return Err(self.build_conflict_error(&project, state, &conflicts)?);
            }
            record(&selected)?;
            let transaction = ApplyTransaction::write_changes(state_directory, self, &selected)?;
            state.rebase_paths(selected.iter().map(|change| (change.path.clone(), change.new.clone())));
            state.last_apply_id = transaction.get_id().into();
            let commit_result = self.commit_resolved_changes(&mut state, &selected);
            transaction.finish_apply()?;
            commit_result?;
            self.record_applied_changes(&selected);
            Ok((selected, self.clean_up_stage(state)))
        })
    }

    /// A descendant or ancestor of the recorded root is in the same project, and does not indicate a move.
    fn require_same_root(&self) -> Result<(), StagingError> {
        let current = &self.project;
        let recorded = &self.layout.project;
        if current == recorded || !(current.starts_with(recorded) || recorded.starts_with(current)) {
            return Ok(());
        }
        Err(StagingError::ProjectRootMismatch {
            recorded_root: recorded.clone(),
            current_root: current.clone(),
        })
    }

    /// Restores the selected files in the copy, so that a follow-up does not report them as changed again.
    /// If that fails and `paths` is empty, removes the copy instead.
    pub(crate) fn discard_changes(
        &self,
        hash: Option<&str>,
        paths: &[String],
    ) -> Result<(Vec<Change>, ChangeSet)> {
        self.run_locked(|| {
            self.require_idle_copy()?;
            match self.revert_changes(hash, paths) {
                Err(StagingError::Io(error)) if paths.is_empty() => {
                    Ok((self.discard_with_copy(hash, error)?, ChangeSet::default()))
                }
                result => result,
            }
        })
    }

    fn revert_changes(
        &self,
        hash: Option<&str>,
        paths: &[String],
    ) -> Result<(Vec<Change>, ChangeSet), StagingError> {
        let mut state = self.refresh_state()?;
        let selected = self.select_changes(&state, hash, paths)?;
        require_ancestor_changes(&state, selected.iter().filter(|change| change.old.is_some()), &selected)?;
        let reverse_change = |change: &Change| Change {
            path: change.path.clone(),
            old: change.new.clone(),
            new: change.old.clone(),
        };
        self.update_copy(&selected.iter().map(reverse_change).collect::<Vec<_>>())?;
        self.commit_resolved_changes(&mut state, &selected)?;
        Ok((selected, self.clean_up_stage(state)))
    }

    /// Returns the remaining changes. The apply or discard is committed, so a failure here is only logged.
    fn clean_up_stage(&self, state: StageState) -> ChangeSet {
        if let Err(error) = self.remove_unused_files(&state) {
            tracing::warn!("cannot remove unused files from {}: {error}", self.directory.display());
        }
        ChangeSet::from_changes(state.changes)
    }

    pub(super) fn update_copy(&self, changes: &[Change]) -> io::Result<()> {
        if !self.has_copy() {
            return Ok(());
        }
        self.retry_with_directory_permissions(0o700, || self.write_to_copy(changes))
    }

    /// Writes `changes` to the copy. The write is idempotent, so it can be retried after a failure.
    fn write_to_copy(&self, changes: &[Change]) -> io::Result<()> {
        let copy = self.open_copy()?;
        let content_store = self.get_content_store();
        for change in changes.iter().filter(|change| change.old.is_some()) {
            match copy.root.symlink_metadata(change.get_path()) {
                Ok(metadata) if !metadata.is_dir() => copy.root.remove_file(change.get_path()),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
                _ => Ok(()),
            }
            .map_err(|error| add_path_context(change.get_path(), &error))?;
            transaction::remove_empty_ancestors(&copy, change.get_path(), |_| change.is_deletion());
        }
        for (path, version) in
            changes.iter().filter_map(|change| Some((change.get_path(), change.new.as_ref()?)))
        {
            // Anything that remains at this path is ignored by git, and is therefore not in the change set.
            match copy.read_path_state(path, None)? {
                PathState::Obstructed(obstructing_path) => copy.root.remove_file(obstructing_path),
                PathState::File(_) => copy.root.remove_file(path),
                PathState::Directory => copy.root.remove_dir_all(path),
                PathState::Absent => Ok(()),
            }
            .and_then(|()| copy.root.create_dir_all(path.parent().unwrap_or(path)))
            .and_then(|()| copy.create_file(path, version, &content_store))
            .map_err(|error| add_path_context(path, &error))?;
        }
        Ok(())
    }

    fn commit_resolved_changes(&self, state: &mut StageState, resolved: &[Change]) -> io::Result<()> {
        let resolved: HashSet<&Path> = resolved.iter().map(Change::get_path).collect();
        state.changes.retain(|change| !resolved.contains(change.get_path()));
        self.save_file(STATE_FILE, state)
    }

    fn require_idle_copy(&self) -> Result<(), StagingError> {
        if !self.has_copy() {
            return Ok(());
        }
        let agent_ids = fs::read_to_string(self.directory.join(AGENT_PROCESSES_FILE)).unwrap_or_default();
        for process in platform::list_processes_in_directory(&self.layout.copy_root) {
            let process_id = process.id.to_string();
            if !agent_ids.split(' ').any(|agent_id| agent_id == process_id) {
                let command_line =
                    text::truncate_middle(process.argv.join(" ").trim(), MAX_COMMAND_LINE_BYTES);
                return Err(StagingError::CopyInUse { command_line, process_id });
            }
        }
        Ok(())
    }

    /// Returns the changes at or below `paths`, or all changes if `paths` is empty. Fails if `hash` is given
    /// and is not the hash of the entire change set.
    fn select_changes(
        &self,
        state: &StageState,
        hash: Option<&str>,
        paths: &[String],
    ) -> Result<Vec<Change>, StagingError> {
        let change_set = ChangeSet::from_changes(state.changes.clone());
        if change_set.changes.is_empty() {
            self.remove_unused_files(state)?;
            return Err(StagingError::NoChanges);
        }
        if hash.is_some_and(|hash| hash.trim() != change_set.hash) {
            return Err(StagingError::HashMismatch {
                changed_paths: format_changed_paths(&change_set.changes),
            });
        }
        let requested_paths: Vec<PathBuf> = paths
            .iter()
            .map(|path| {
                Path::new(path)
                    .trim_prefix(&self.project)
                    .components()
                    .filter(|component| component.as_os_str() != ".")
                    .collect()
            })
            .collect();
        let changed_paths: HashSet<&Path> =
            change_set.changes.iter().flat_map(|change| change.path.ancestors()).collect();
        if let Some(unknown) = requested_paths.iter().find(|path| !changed_paths.contains(path.as_path())) {
            return Err(StagingError::UnchangedPath {
                path: unknown.clone(),
                changed_paths: format_changed_paths(&change_set.changes),
            });
        }
        let requested_set: HashSet<&Path> = requested_paths.iter().map(PathBuf::as_path).collect();
        let selected = change_set.changes.into_iter().filter(|change| {
            requested_set.is_empty()
                || change.path.ancestors().any(|ancestor| requested_set.contains(ancestor))
        });
        Ok(selected.collect())
    }

    fn build_conflict_error(
        &self,
        project: &ConfinedDirectory,
        state: StageState,
        conflicts: &[Change],
    ) -> io::Result<StagingError> {
        let paths = format_changed_paths(conflicts);
        Ok(match self.merge_conflicts(project, state, conflicts)? {
            Some(merged) if merged.changes.is_empty() => StagingError::AlreadyInProject { paths },
            Some(merged) => StagingError::MergedConflict { paths, merged_hash: merged.hash },
            None => StagingError::UnmergeableConflict { paths },
        })
    }
}

impl ChangeSet {
    pub(crate) fn build_no_changes_error() -> Error {
        StagingError::NoChanges.into_api_error(Path::new(""))
    }
}

/// Fails if a file in `written` is below a path whose own change, from or to a file or symlink, is not
/// selected.
fn require_ancestor_changes<'a>(
    state: &StageState,
    written: impl Iterator<Item = &'a Change>,
    selected: &[Change],
) -> Result<(), StagingError> {
    let contains_path = |changes: &[Change], path: &Path| {
        changes.binary_search_by(|change| change.get_path().cmp(path)).is_ok()
    };
    for change in written {
        if let Some(ancestor) = change
            .path
            .ancestors()
            .find(|ancestor| contains_path(&state.changes, ancestor) && !contains_path(selected, ancestor))
        {
            return Err(StagingError::UnselectedAncestor {
                path: change.get_path().into(),
                ancestor: ancestor.into(),
            });
        }
    }
    Ok(())
}

/// Returns the changes whose path in the project differs from its state at staging time. Follows no
/// symlinks.
pub(super) fn find_conflicts(project: &ConfinedDirectory, selected: &[Change]) -> io::Result<Vec<Change>> {
    let deleted_paths: HashSet<&Path> =
        selected.iter().filter(|change| change.is_deletion()).map(Change::get_path).collect();
    let mut conflicts = Vec::new();
    for change in selected {
        let is_unchanged = match project.read_path_state(&change.path, None)? {
            PathState::File(version) => change.old == Some(version),
            PathState::Absent => change.old.is_none(),
            PathState::Obstructed(path) => change.old.is_none() && deleted_paths.contains(path.as_path()),
            PathState::Directory => {
                change.old.is_none() && is_emptied_by_deletions(project, &change.path, &deleted_paths)?
            }
        };
        if !is_unchanged {
            conflicts.push(change.clone());
        }
    }
    Ok(conflicts)
}

fn is_emptied_by_deletions(
    project: &ConfinedDirectory,
    directory: &Path,
    deleted_paths: &HashSet<&Path>,
) -> io::Result<bool> {
    for entry in project.root.read_dir(directory)? {
        let entry = entry?;
        let path = directory.join(entry.file_name());
        if !(deleted_paths.contains(path.as_path())
            || (entry.file_type()?.is_dir() && is_emptied_by_deletions(project, &path, deleted_paths)?))
        {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) fn format_changed_paths(changes: &[Change]) -> String {
    text::truncate_middle(
        &changes.iter().map(|change| change.path.to_string_lossy()).collect::<Vec<_>>().join(", "),
        MAX_PATH_LIST_BYTES,
    )
}
