//! Changes that are independent of a copy, so that a job can start from another job's changes, and the
//! changes of several jobs can be merged.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::apply::{find_conflicts, format_changed_paths};
use super::change_set::{Change, ChangeSet};
use super::cleanup::list_digests;
use super::contents::ContentStore;
use super::{STATE_FILE, Stage, StageLayout, StageState, StagingError, load_json};
use crate::api::Result;
use crate::os::files;

const APPLIED_LOG_FILE: &str = "applied";

/// A list of changes, sorted by path. Their contents are in a [`PatchStore`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Patch(Vec<Change>);

/// A directory that stores the contents of patches.
#[derive(Clone, Debug)]
pub struct PatchStore(pub PathBuf);

/// One record for each apply: the hashes of its source patches, and the changes that it wrote.
pub struct AppliedPatchLog(Vec<(HashSet<String>, Patch)>);

impl AppliedPatchLog {
    /// Removes from `patch`, whose hash is `hash`, the changes that were applied. Returns whether any were
    /// removed. A change to the same path from another patch is not considered.
    pub fn remove_applied_changes(&self, hash: &str, patch: &mut Patch) -> bool {
        let records = self.0.iter().filter(|(source_hashes, _)| source_hashes.contains(hash));
        let applied: HashSet<_> = records.flat_map(|(_, written)| written.iter_paths()).collect();
        patch.remove_paths(|path| applied.contains(path))
    }
}

impl Patch {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn compute_hash(&self) -> String {
        ChangeSet::from_changes(self.0.clone()).hash
    }

    pub fn iter_paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(Change::get_path)
    }

    /// Removes the changes whose path matches `should_remove`. Returns whether any were removed.
    pub fn remove_paths(&mut self, should_remove: impl Fn(&Path) -> bool) -> bool {
        self.0.extract_if(.., |change| should_remove(change.get_path())).count() > 0
    }

    fn copy_contents(&self, source: &ContentStore, destination: &ContentStore) -> io::Result<()> {
        files::create_private_directory(&destination.directory)?;
        let mut missing_digests = list_digests(&self.0);
        missing_digests.retain(|digest| !destination.build_path(digest).exists());
        for digest in &missing_digests {
            destination.store_content(&mut File::open(source.build_path(digest))?)?;
        }
        if missing_digests.is_empty() { Ok(()) } else { destination.sync_contents(missing_digests) }
    }
}

impl PatchStore {
    /// Merges `patches` in order into one patch. Fails with `conflict` if they do not merge.
    pub fn merge_patches<'a>(&self, patches: impl IntoIterator<Item = &'a Patch>) -> Result<Patch> {
        let mut merged_changes = BTreeMap::<&Path, Change>::new();
        let mut conflicts = Vec::new();
        for change in patches.into_iter().flat_map(|patch| &patch.0) {
            let Some(previous) = merged_changes.get_mut(change.get_path()) else {
                merged_changes.insert(change.get_path(), change.clone());
                continue;
            };
            match self
                .get_content_store()
                .merge_with_version(previous.new.clone(), change)
                .map_err(|error| StagingError::Io(error).into_api_error(&self.0))?
            {
                Some(merged) => previous.new = merged.new,
                None => conflicts.push(change.clone()),
            }
        }
        let is_written = |path: &Path| merged_changes.get(path).is_some_and(|change| !change.is_deletion());
        let nested_changes = merged_changes
            .values()
            .filter(|change| !change.is_deletion() && change.path.ancestors().skip(1).any(is_written));
        conflicts.extend(nested_changes.cloned());
        if conflicts.is_empty() {
            Ok(Patch(merged_changes.into_values().filter(|change| change.old != change.new).collect()))
        } else {
            Err(build_merge_error(&conflicts).into_api_error(&self.0))
        }
    }

    /// Returns the applies that were recorded since the last [`Self::clear_applied_log`].
    pub fn read_applied_log(&self) -> AppliedPatchLog {
        let lines = fs::read_to_string(self.0.join(APPLIED_LOG_FILE)).unwrap_or_default();
        AppliedPatchLog(lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    pub fn clear_applied_log(&self) -> io::Result<()> {
        files::remove_path(&self.0.join(APPLIED_LOG_FILE))
    }

    pub fn retain_patches<'a>(&self, patches: impl IntoIterator<Item = &'a Patch>) {
        let digests = patches.into_iter().flat_map(|patch| list_digests(&patch.0)).collect();
        if let Err(error) = self.get_content_store().retain_contents(&digests) {
            tracing::warn!("cannot remove unused contents from {}: {error}", self.0.display());
        }
    }

    fn get_content_store(&self) -> ContentStore {
        ContentStore::from_parent(&self.0)
    }
}

impl Stage {
    /// Creates a stage without a copy, whose change set is `patch`.
    pub(crate) fn create_from_patch(
        directory: PathBuf,
        project: &Path,
        patch_store: &PatchStore,
        patch: &Patch,
        source_hashes: Vec<String>,
    ) -> Result<()> {
        let layout = StageLayout {
            project: project.into(),
            patch_store: Some(patch_store.0.clone()),
            source_hashes,
            ..StageLayout::default()
        };
        let stage = Self::new(directory, layout);
        let create_files = || {
            patch.copy_contents(&patch_store.get_content_store(), &stage.get_content_store())?;
            stage.save_file(STATE_FILE, &StageState { changes: patch.0.clone(), ..StageState::default() })?;
            stage.save_layout()
        };
        create_files().map_err(|error| StagingError::Io(error).into_api_error(&stage.directory))
    }

    /// Exports the changes of the latest scan, such as the scan at a job's completion. Does not scan the
    /// copy.
    pub(crate) fn export_patch(&self, patch_store: &PatchStore) -> Result<Patch> {
        self.run_locked(|| {
            let patch = Patch(load_json::<StageState>(&self.directory.join(STATE_FILE))?.changes);
            self.require_stored_contents(&patch.0)?;
            patch.copy_contents(&self.get_content_store(), &patch_store.get_content_store())?;
            Ok(patch)
        })
    }

    /// Applies `patch` to a new copy as its base, so that the patch is not reported as a change.
    pub(crate) fn apply_base_patch(&self, patch_store: &PatchStore, patch: &Patch) -> Result<()> {
        self.run_locked(|| {
            let copy = self.open_copy()?;
            let content_store = self.get_content_store();
            let mut changes = patch.0.clone();
            patch.copy_contents(&patch_store.get_content_store(), &content_store)?;
            for conflict in find_conflicts(&copy, &patch.0)? {
                let Some(merged) = content_store.merge_with_directory(&copy, &conflict)? else {
                    return Err(build_merge_error(&[conflict]));
                };
                if let Ok(index) = changes.binary_search_by(|change| change.path.cmp(&conflict.path)) {
                    changes[index] = merged;
                }
            }
            self.update_copy(&changes)?;
            let mut state = StageState::default();
            state.rebase_paths(changes.into_iter().map(|change| (change.path, change.new)));
            Ok(self.save_file(STATE_FILE, &state)?)
        })
    }

    pub(super) fn record_applied_changes(&self, changes: &[Change]) {
        let Some(patch_store) = &self.layout.patch_store else { return };
        let append_record = || {
            let mut file =
                File::options().append(true).create(true).open(patch_store.join(APPLIED_LOG_FILE))?;
            file.write_all(
                (serde_json::to_string(&(&self.layout.source_hashes, changes))? + "\n").as_bytes(),
            )?;
            file.sync_data()?;
            files::sync_directory(patch_store)
        };
        // The patch store no longer exists if its run will not be resumed.
        if let Err(error) = append_record()
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::error!("cannot record the apply in {}: {error}", patch_store.display());
        }
    }
}

fn build_merge_error(changes: &[Change]) -> StagingError {
    StagingError::PatchConflict { paths: format_changed_paths(changes) }
}
