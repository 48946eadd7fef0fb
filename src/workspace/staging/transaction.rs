//! Writes a set of files to the project atomically, even if the process is killed.
//!
//! The new files are first created in a temporary directory inside the project, so that a full disk fails
//! the apply before anything has changed. The remaining steps are renames: each old file into that
//! directory, and each new file out of it. A journal in the state directory describes the apply. A process
//! that finds a journal rolls its renames back, unless the stage has recorded the apply as committed.
//!
//! A rename cannot cross a mount point, so each affected mount has its own temporary directory. Each step is
//! synced before the next step depends on it, so the apply is also atomic across a power loss.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::MetadataExt;
use serde::{Deserialize, Serialize};

use super::change_set::{Change, RelativePath};
use super::contents::{ConfinedDirectory, PathState};
use super::{STATE_FILE, Stage, StageState, StagingError, add_path_context, load_json, save_json};
use crate::api::ApprovalId;
use crate::os::files;

pub(super) const JOURNAL_FILE: &str = "apply.json";
/// Marker in the root's temporary directory: all new files are created, and the renames can begin.
const READY_MARKER: &str = "ready";

pub(super) struct ApplyTransaction {
    journal_path: PathBuf,
    journal: ApplyJournal,
}

#[derive(Serialize, Deserialize)]
struct ApplyJournal {
    id: String,
    project: PathBuf,
    stage: PathBuf,
    /// The copy's workspace. A directory that a deletion empties stays in the project if it exists there.
    workspace: PathBuf,
    changes: Vec<Change>,
    /// The directories that the apply creates.
    #[serde(rename = "new_folders")]
    new_directories: Vec<RelativePath>,
    /// The mount points above the changed paths, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    mount_points: Vec<RelativePath>,
    /// The project root that symlinks in `changes` refer to, if the project has moved since the copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recorded_project: Option<PathBuf>,
}

impl ApplyTransaction {
    /// Moves the new files into the project. `finish_apply` rolls them back unless the stage has saved this
    /// apply's ID.
    pub(super) fn write_changes(
        state_directory: &Path,
        stage: &Stage,
        changes: &[Change],
    ) -> Result<Self, StagingError> {
        let tree = stage.open_project()?;
        let id = ApprovalId::random().to_string();
        let mut new_directories = Vec::new();
        let mut mount_points = Vec::new();
        for directory in list_ancestors(changes) {
            if !is_directory(&tree, directory) {
                new_directories.push(RelativePath(directory.into()));
            } else if is_mount_point(&tree, directory, &id)? {
                mount_points.push(RelativePath(directory.into()));
            }
        }
        let journal = ApplyJournal {
            id,
            project: stage.project.clone(),
            stage: stage.directory.clone(),
            workspace: stage.layout.workspace.clone(),
            changes: changes.into(),
            new_directories,
            mount_points,
            recorded_project: if stage.project == stage.layout.project {
                None
            } else {
                Some(stage.layout.project.clone())
            },
        };
        let transaction = Self { journal_path: state_directory.join(JOURNAL_FILE), journal };
        save_json(&transaction.journal_path, &transaction.journal)?;
        if let Err(error) = transaction.install_files(&tree, stage) {
            transaction.finish_apply()?;
            return Err(error);
        }
        Ok(transaction)
    }

    /// Loads a journal for recovery. `state_directory` and `project` replace the recorded directories.
    pub(super) fn load_journal(
        journal_path: &Path,
        state_directory: &Path,
        project: &Path,
    ) -> io::Result<Self> {
        let mut journal: ApplyJournal =
            load_json(journal_path).map_err(|error| add_path_context(journal_path, &error))?;
        let recorded_project = std::mem::replace(&mut journal.project, project.into());
        journal.recorded_project.get_or_insert(recorded_project);
        // A stage is two levels below the state directory.
        if let Some(Ok(relative_stage)) =
            journal.stage.ancestors().nth(2).map(|root| journal.stage.strip_prefix(root))
        {
            journal.stage = state_directory.join(relative_stage);
        }
        Ok(Self { journal_path: journal_path.into(), journal })
    }

    pub(super) fn get_id(&self) -> &str {
        &self.journal.id
    }

    fn install_files(&self, tree: &ConfinedDirectory, stage: &Stage) -> Result<(), StagingError> {
        for directory in self.list_temporary_directories() {
            tree.root
                .create_dir(&directory)
                .and_then(|()| tree.root.write(directory.join(".gitignore"), "*"))
                .map_err(|error| add_path_context(&self.journal.project.join(&directory), &error))?;
        }
        for (index, change) in self.enumerate_changes() {
            let Some(new) = &change.new else { continue };
            tree.create_file(&self.build_temporary_path("new", index), new, &stage.get_content_store())
                .and_then(|file| file.map_or(Ok(()), |file| file.sync_all()))
                .map_err(|error| add_path_context(change.get_path(), &error))?;
        }
        self.sync_temporary_directories(tree)?;
        // Once the marker exists, a new file that is missing from the temporary directory has been renamed.
        tree.root.create(self.build_temporary_name().join(READY_MARKER))?;
        self.sync_directory(tree, &self.build_temporary_name())?;
        // Deletions come first, because a directory can replace a file, and a file can replace a directory.
        let (deletions, others): (Vec<_>, Vec<_>) =
            self.enumerate_changes().partition(|(_, change)| change.is_deletion());
        for (index, change) in deletions.into_iter().chain(others) {
            if !self
                .swap_file(tree, index, change)
                .map_err(|error| add_path_context(change.get_path(), &error))?
            {
                return Err(StagingError::ModifiedDuringApply { path: change.get_path().into() });
            }
        }
        Ok(self.sync_renames(tree)?)
    }

    /// Returns `false` if the file was modified after the conflict check, which can be seconds earlier.
    fn swap_file(&self, tree: &ConfinedDirectory, index: usize, change: &Change) -> io::Result<bool> {
        if change.old.is_some() {
            match tree.root.rename(change.get_path(), &tree.root, self.build_temporary_path("old", index)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
                result => result?,
            }
            if tree.read_path_state(&self.build_temporary_path("old", index), None)?.into_version()
                != change.old
            {
                return Ok(false);
            }
        }
        if !change.is_deletion() {
            tree.root.create_dir_all(change.path.parent().unwrap_or(change.get_path()))?;
            remove_empty_tree(tree, change.get_path())?;
            if tree.read_path_state(change.get_path(), None)? != PathState::Absent {
                return Ok(false);
            }
            tree.root.rename(self.build_temporary_path("new", index), &tree.root, change.get_path())?;
        }
        Ok(true)
    }

    pub(super) fn is_committed(&self) -> io::Result<bool> {
        match load_json::<StageState>(&self.journal.stage.join(STATE_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            state => Ok(state?.last_apply_id == self.journal.id),
        }
    }

    /// Cleans up after the apply if the stage has committed it, and otherwise rolls it back.
    pub(super) fn finish_apply(self) -> io::Result<()> {
        let project = &self.journal.project;
        let tree = ConfinedDirectory::open_relocated(
            project,
            self.journal.recorded_project.as_ref().unwrap_or(project),
        )?;
        if has_temporary_directory(project, &self.journal.id) {
            self.finish_in_project(&tree.with_mode_override())?;
        }
        files::remove_path(&self.journal_path)?;
        files::sync_directory(self.journal_path.parent().unwrap_or(&self.journal_path))
    }

    fn finish_in_project(&self, tree: &ConfinedDirectory) -> io::Result<()> {
        if self.is_committed()? {
            for change in self.journal.changes.iter().filter(|change| change.is_deletion()) {
                remove_empty_ancestors(tree, change.get_path(), |directory| {
                    self.journal.workspace.is_empty() || !self.journal.workspace.join(directory).is_dir()
                });
            }
        } else if tree.root.exists(self.build_temporary_name().join(READY_MARKER)) {
            self.roll_back_renames(tree)?;
            self.sync_renames(tree)?;
            tree.root.remove_file(self.build_temporary_name().join(READY_MARKER))?;
            self.sync_directory(tree, &self.build_temporary_name())?;
        }
        // The root's temporary directory identifies the project, so it is removed last.
        for directory in self.list_temporary_directories().rev() {
            if is_directory(tree, &directory) {
                tree.root.remove_dir_all(&directory)?;
                self.sync_directory(tree, directory.parent().unwrap_or(&directory))?;
            }
        }
        Ok(())
    }

    fn sync_renames(&self, tree: &ConfinedDirectory) -> io::Result<()> {
        for directory in list_ancestors(&self.journal.changes) {
            self.sync_directory(tree, directory)?;
        }
        self.sync_temporary_directories(tree)
    }

    fn sync_temporary_directories(&self, tree: &ConfinedDirectory) -> io::Result<()> {
        for directory in self.list_temporary_directories() {
            self.sync_directory(tree, &directory)?;
            self.sync_directory(tree, directory.parent().unwrap_or(&directory))?;
        }
        Ok(())
    }

    /// Syncs `directory` to disk, unless it no longer exists in the project.
    fn sync_directory(&self, tree: &ConfinedDirectory, directory: &Path) -> io::Result<()> {
        if !is_directory(tree, directory) {
            return Ok(());
        }
        files::sync_directory(&self.journal.project.join(directory))
            .map_err(|error| add_path_context(directory, &error))
    }

    /// Reverts the renames idempotently. Preserves any file that the user has written since the apply.
    fn roll_back_renames(&self, tree: &ConfinedDirectory) -> io::Result<()> {
        let has_temporary_file =
            |side, index| tree.root.symlink_metadata(self.build_temporary_path(side, index)).is_ok();
        for (index, change) in self
            .enumerate_changes()
            .filter(|(index, change)| !change.is_deletion() && !has_temporary_file("new", *index))
        {
            if tree.read_path_state(change.get_path(), None)?.into_version() == change.new {
                tree.root.rename(change.get_path(), &tree.root, self.build_temporary_path("new", index))?;
            }
        }
        for RelativePath(directory) in self.journal.new_directories.iter().rev() {
            // A directory may not have been created yet, or may now contain the user's files.
            _ = tree.root.remove_dir(directory);
        }
        for (index, change) in self.enumerate_changes().filter(|(index, _)| has_temporary_file("old", *index))
        {
            if tree.read_path_state(change.get_path(), None)? == PathState::Absent {
                tree.root.create_dir_all(change.path.parent().unwrap_or(change.get_path()))?;
                tree.root.rename(self.build_temporary_path("old", index), &tree.root, change.get_path())?;
            }
        }
        Ok(())
    }

    fn enumerate_changes(&self) -> impl Iterator<Item = (usize, &Change)> {
        self.journal.changes.iter().enumerate()
    }

    fn build_temporary_name(&self) -> PathBuf {
        format_temporary_name(&self.journal.id)
    }

    /// Lists the apply's temporary directories, starting with the directory in the project root.
    fn list_temporary_directories(&self) -> impl DoubleEndedIterator<Item = PathBuf> {
        let mounted =
            self.journal.mount_points.iter().map(|mount_point| mount_point.join(self.build_temporary_name()));
        std::iter::once(self.build_temporary_name()).chain(mounted)
    }

    fn build_temporary_path(&self, side: &str, index: usize) -> PathBuf {
        let parent = self.journal.changes[index].path.parent().unwrap_or(Path::new(""));
        let mount_point =
            self.journal.mount_points.iter().rfind(|mount_point| parent.starts_with(&mount_point.0));
        mount_point
            .map_or(Path::new(""), |path| path)
            .join(self.build_temporary_name())
            .join(format!("{side}-{index}"))
    }
}

fn format_temporary_name(apply_id: &str) -> PathBuf {
    format!(".copilot-supervisor-apply-{apply_id}").into()
}

pub(super) fn has_temporary_directory(project: &Path, apply_id: &str) -> bool {
    project.join(format_temporary_name(apply_id)).is_dir()
}

/// Returns the directories above the paths of `changes`, except the project root.
fn list_ancestors(changes: &[Change]) -> BTreeSet<&Path> {
    let ancestors = changes.iter().flat_map(|change| change.path.ancestors().skip(1));
    ancestors.filter(|directory| !directory.is_empty()).collect()
}

/// Returns whether a rename between `directory` and its parent would fail with `EXDEV`.
fn is_mount_point(tree: &ConfinedDirectory, directory: &Path, apply_id: &str) -> io::Result<bool> {
    if tree.root.metadata(directory)?.dev() != tree.root.metadata(directory.join(".."))?.dev() {
        return Ok(true);
    }
    // A bind mount can have its parent's device. Linux compares the mounts before it looks up the absent name.
    let absent_name = format_temporary_name(apply_id);
    let probe =
        tree.root.rename(directory.join(&absent_name), &tree.root, directory.with_file_name(&absent_name));
    Ok(probe.is_err_and(|error| error.kind() == io::ErrorKind::CrossesDevices))
}

fn is_directory(tree: &ConfinedDirectory, path: &Path) -> bool {
    tree.read_path_state(path, None).is_ok_and(|entry| entry == PathState::Directory)
}

/// Removes `path` if it is a directory. Fails if it contains anything other than directories.
fn remove_empty_tree(tree: &ConfinedDirectory, path: &Path) -> io::Result<()> {
    if !tree.root.symlink_metadata(path).is_ok_and(|entry| entry.is_dir()) {
        return Ok(());
    }
    for entry in tree.root.read_dir(path)? {
        remove_empty_tree(tree, &path.join(entry?.file_name()))?;
    }
    tree.root.remove_dir(path)
}

/// Removes the ancestors of `deleted_path`, up to the first directory that is not empty or that `can_remove`
/// rejects.
pub(super) fn remove_empty_ancestors(
    tree: &ConfinedDirectory,
    deleted_path: &Path,
    can_remove: impl Fn(&Path) -> bool,
) {
    for directory in deleted_path.ancestors().skip(1) {
        if directory.is_empty() || !can_remove(directory) || tree.root.remove_dir(directory).is_err() {
            break;
        }
    }
}
