//! Merges the user's later edits into a change set, which must then be reviewed again.

use std::io;

use super::change_set::{Change, ChangeSet, FileVersion};
use super::contents::{ConfinedDirectory, ContentStore, PathState};
use super::{STATE_FILE, Stage, StageState};
use crate::workspace::git;

impl Stage {
    /// Rebases the change set onto the current project, and returns it. Returns `None` and changes nothing
    /// unless every conflict merges cleanly.
    pub(super) fn merge_conflicts(
        &self,
        project: &ConfinedDirectory,
        mut state: StageState,
        conflicts: &[Change],
    ) -> io::Result<Option<ChangeSet>> {
        let mut merged_changes = Vec::new();
        let mut copy_changes = Vec::new();
        for change @ Change { path, new, .. } in conflicts {
            let Some(Change { old: theirs, new: merged_version, .. }) =
                self.get_content_store().merge_with_directory(project, change)?
            else {
                return Ok(None);
            };
            if merged_version != *new {
                copy_changes.push(Change {
                    path: path.clone(),
                    old: new.clone(),
                    new: merged_version.clone(),
                });
            }
            merged_changes.push(Change { path: path.clone(), old: theirs, new: merged_version });
        }
        // The copy is updated first. After a crash at this point the merge is repeated, and no user edit is
        // reverted.
        self.update_copy(&copy_changes)?;
        state.rebase_paths(merged_changes.iter().map(|change| (change.path.clone(), change.old.clone())));
        for change in merged_changes {
            if let Ok(index) = state.changes.binary_search_by(|other| other.path.cmp(&change.path)) {
                state.changes[index] = change;
            }
        }
        state.changes.retain(|change| change.old != change.new);
        self.save_file(STATE_FILE, &state)?;
        Ok(Some(ChangeSet::from_changes(state.changes)))
    }
}

impl ContentStore {
    /// Rebases `change` onto the current content of `tree`. Returns `None` on a merge conflict.
    pub(super) fn merge_with_directory(
        &self,
        tree: &ConfinedDirectory,
        change: &Change,
    ) -> io::Result<Option<Change>> {
        match tree.read_path_state(&change.path, Some(self))? {
            PathState::File(version) => self.merge_with_version(Some(version), change),
            PathState::Absent => self.merge_with_version(None, change),
            PathState::Directory | PathState::Obstructed(_) => Ok(None),
        }
    }

    pub(super) fn merge_with_version(
        &self,
        theirs: Option<FileVersion>,
        Change { path, old, new }: &Change,
    ) -> io::Result<Option<Change>> {
        let merged_version = match (old, new, &theirs) {
            _ if theirs == *new || theirs == *old => Some(new.clone()),
            (Some(old), Some(ours), Some(theirs)) => self.merge_file(old, ours, theirs)?.map(Some),
            _ => None,
        };
        Ok(merged_version.map(|new| Change { path: path.clone(), old: theirs, new }))
    }

    fn merge_file(
        &self,
        old: &FileVersion,
        ours: &FileVersion,
        theirs: &FileVersion,
    ) -> io::Result<Option<FileVersion>> {
        if [old, ours, theirs].iter().any(|version| version.is_symlink()) {
            return Ok(None);
        }
        let Some(&mode) = merge_trivially(&old.mode, &ours.mode, &theirs.mode) else { return Ok(None) };
        if let Some(digest) = merge_trivially(&old.digest, &ours.digest, &theirs.digest) {
            return Ok(Some(FileVersion { mode, digest: digest.clone() }));
        }
        let output = git::run_command(git::build_command(&self.directory)?.args([
            "merge-file",
            "--stdout",
            "--quiet",
            &ours.digest,
            &old.digest,
            &theirs.digest,
        ]))?;
        if !output.status.success() {
            return Ok(None);
        }
        Ok(Some(FileVersion { mode, digest: self.store_content(&mut output.stdout.as_slice())? }))
    }
}

/// Returns the result of a three-way merge if at most one side changed, or if both made the same change.
fn merge_trivially<'a, T: PartialEq>(old: &'a T, ours: &'a T, theirs: &'a T) -> Option<&'a T> {
    if ours == old || ours == theirs {
        Some(theirs)
    } else if theirs == old {
        Some(ours)
    } else {
        None
    }
}
