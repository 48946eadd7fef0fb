//! Frees the disk space of a stage without losing changes that are neither applied nor discarded.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use super::change_set::{Change, ChangeSet};
use super::{
    ContentSource, MANIFEST_FILE, Manifest, STATE_FILE, Stage, StageState, StagingError, add_path_context,
    load_json,
};
use crate::api::Result;
use crate::os::files;

/// Marks that the removal of the copy has begun, so that a scan does not report missing files as deletions.
const CLOSED_MARKER: &str = "closed";

impl Stage {
    /// Removes the copy, and returns whether changes remain. If the changes cannot be stored, moves the
    /// copy out of the session's directory instead, where it stays until they are applied or discarded.
    pub(crate) fn close_copy(&self) -> Result<bool> {
        self.run_locked(|| {
            let state = match self.store_changes_durably() {
                Ok(state) => state,
                Err(error) => {
                    tracing::warn!(
                        "the staged copy is retained because its changes cannot be stored in {}: {error}",
                        self.directory.display()
                    );
                    self.retain_copy()?;
                    return Ok(true);
                }
            };
            self.remove_copy()?;
            self.remove_unused_files(&state)?;
            Ok(!state.changes.is_empty())
        })
    }

    fn store_changes_durably(&self) -> io::Result<StageState> {
        let state = self.refresh_state()?;
        if self.has_copy() && !state.changes.is_empty() {
            self.require_stored_contents(&state.changes)?;
            self.get_content_store().sync_contents(list_digests(&state.changes))?;
        }
        Ok(state)
    }

    /// Fails if the disk had no space for the new content of any of `changes`.
    pub(super) fn require_stored_contents(&self, changes: &[Change]) -> io::Result<()> {
        let unstored: Vec<_> = changes.iter().filter(|change| !self.is_stored(change)).cloned().collect();
        if unstored.is_empty() {
            return Ok(());
        }
        let message =
            format!("no disk space for the new content of {}", super::apply::format_changed_paths(&unstored));
        Err(io::Error::new(io::ErrorKind::StorageFull, message))
    }

    pub(super) fn is_stored(&self, change: &Change) -> bool {
        change.new.as_ref().is_none_or(|new| self.get_content_store().build_path(&new.digest).exists())
    }

    pub(super) fn has_copy(&self) -> bool {
        !self.directory.join(CLOSED_MARKER).exists()
            && match self.layout.workspace.symlink_metadata() {
                Ok(metadata) => metadata.is_dir(),
                // A scan restores the permissions of the directories above the workspace.
                Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
            }
    }

    /// Lists the paths for a retained copy. The second applies if the state directory is on another mount.
    fn list_retention_paths(&self) -> impl Iterator<Item = PathBuf> {
        let sibling = self.layout.copy_root.parent().map(|parent| parent.with_added_extension("retained"));
        std::iter::once(self.directory.join("copy")).chain(sibling)
    }

    /// Returns the path to which `close_copy` has moved the copy, unless `self` already refers to it.
    pub(super) fn find_moved_copy(&self) -> Option<PathBuf> {
        if self.is_retained() { None } else { self.list_retention_paths().find(|path| path.is_dir()) }
    }

    pub(super) fn is_retained(&self) -> bool {
        self.original_workspace.is_some()
    }

    fn retain_copy(&self) -> io::Result<()> {
        if self.is_retained() || !self.has_copy() {
            return Ok(());
        }
        // Moving a directory requires write permission on it.
        files::add_directory_permissions(&self.layout.copy_root, 0o700)?;
        let mut result = Ok(());
        for path in self.list_retention_paths() {
            result = fs::rename(&self.layout.copy_root, &path);
            if result.is_ok() {
                return files::sync_directory(path.parent().unwrap_or(&path));
            }
        }
        result
    }

    fn remove_copy(&self) -> io::Result<()> {
        File::create(self.directory.join(CLOSED_MARKER))?;
        files::sync_directory(&self.directory)?;
        files::remove_path(&self.layout.copy_root)
            .map_err(|error| add_path_context(&self.layout.copy_root, &error))
    }

    fn remove_stage(&self) -> io::Result<()> {
        self.remove_copy()?;
        files::remove_path(&self.directory)
    }

    /// Removes unreferenced contents, or the entire stage if it has no changes and no session.
    pub(super) fn remove_unused_files(&self, state: &StageState) -> io::Result<()> {
        if state.changes.is_empty() && (self.is_retained() || !self.has_copy()) {
            return self.remove_stage();
        }
        if self.has_copy() {
            self.remove_unused_contents(state, &load_json(&self.directory.join(MANIFEST_FILE))?)?;
            return self.adjust_reserve();
        }
        self.release_reserve()?;
        files::remove_path(&self.directory.join(MANIFEST_FILE))?;
        self.get_content_store().retain_contents(&list_digests(&state.changes))
    }

    /// While the copy exists, any of its files can still change, so each file's base content is also
    /// retained.
    pub(super) fn remove_unused_contents(&self, state: &StageState, manifest: &Manifest) -> io::Result<()> {
        let mut digests = list_digests(&state.changes);
        digests.extend(state.rebased.iter().filter_map(|(_, base)| Some(base.as_ref()?.digest.as_str())));
        for (_, entry) in manifest {
            if let ContentSource::Stored(digest) = &entry.source {
                digests.insert(digest);
            }
        }
        self.get_content_store().retain_contents(&digests)
    }

    /// Discards all changes by removing the stage, after `cause` prevented a scan or a file restore.
    /// `hash`, if given, must match the changes of the latest successful scan.
    pub(super) fn discard_with_copy(
        &self,
        hash: Option<&str>,
        cause: io::Error,
    ) -> Result<Vec<Change>, StagingError> {
        // A corrupt state file must not prevent the discard.
        let recorded = ChangeSet::from_changes(
            load_json::<StageState>(&self.directory.join(STATE_FILE)).unwrap_or_default().changes,
        );
        if !recorded.changes.is_empty() && hash.is_some_and(|hash| hash.trim() != recorded.hash) {
            return Err(StagingError::ScanFailed { latest_hash: recorded.hash, source: cause });
        }
        tracing::warn!(
            "the stage {} is removed because its files cannot be restored: {cause}",
            self.directory.display()
        );
        self.remove_stage()?;
        Ok(recorded.changes)
    }
}

pub(super) fn list_digests(changes: &[Change]) -> HashSet<&str> {
    let contents = changes.iter().flat_map(|change| [&change.old, &change.new]).flatten();
    contents.map(|content| content.digest.as_str()).collect()
}
