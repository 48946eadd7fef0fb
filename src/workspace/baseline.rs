//! Finds the files that changed between a job's start and its completion.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Stage;
use super::git::{IsolatedGitDirectory, Repository, log_git_error};
use crate::api::limits;
use crate::gate::{Fingerprint, Request};
use crate::os::files;

/// Limits on hashing already modified files. Files beyond the limits are compared by metadata.
const MAX_HASHED_FILE_COUNT: usize = 2000;
const MAX_HASHED_FILE_BYTES: u64 = limits::MIB as u64;

/// Selects the files that differ from the copied index, or are not in it.
const DIRTY_FILE_FLAGS: &[&str] = &["--modified", "--others"];

#[derive(Default)]
pub(crate) struct Baseline {
    /// The copy of a staged job, which tracks its own changes.
    pub stage: Option<Arc<Stage>>,
    workspace: PathBuf,
    /// `None` outside a repository, where only allowed edits are detected.
    snapshot: Option<WorkTreeSnapshot>,
    /// The fingerprint of each file before its first allowed edit, including files that git ignores.
    edited_files: BTreeMap<PathBuf, Fingerprint>,
    edited_by_other_jobs: BTreeSet<PathBuf>,
    /// Whether an allowed request may have changed arbitrary files.
    has_run_commands: bool,
}

struct WorkTreeSnapshot {
    git_directory: IsolatedGitDirectory,
    dirty_files: HashMap<PathBuf, Option<[u8; 32]>>,
    max_hashed_bytes: u64,
}

impl Baseline {
    pub(crate) fn capture_workspace(
        repository: Option<&Repository>,
        workspace: &Path,
        scratch_directory: &Path,
    ) -> Self {
        let capture_snapshot = |repository| {
            let git_directory =
                IsolatedGitDirectory::from_repository(repository, workspace, scratch_directory)?;
            let paths = git_directory.list_files(DIRTY_FILE_FLAGS)?;
            let max_hashed_bytes =
                if paths.len() <= MAX_HASHED_FILE_COUNT { MAX_HASHED_FILE_BYTES } else { 0 };
            let dirty_files = paths
                .into_iter()
                .map(|path| (path.clone(), files::compute_digest(&workspace.join(path), max_hashed_bytes)))
                .collect();
            Ok(WorkTreeSnapshot { git_directory, dirty_files, max_hashed_bytes })
        };
        Self {
            workspace: workspace.into(),
            snapshot: repository.map(capture_snapshot).and_then(log_git_error),
            ..Self::default()
        }
    }

    /// Creates the baseline of a job that cannot change the project.
    pub(crate) fn from_stage(stage: Option<Arc<Stage>>) -> Self {
        Self { stage, ..Self::default() }
    }

    /// Records an allowed request. `is_own` is `false` if it belongs to another job in the same workspace.
    pub(crate) fn record_allowed_request(&mut self, request: &Request, is_own: bool) {
        self.has_run_commands |= is_own && !request.is_edit() && !request.is_read_only();
        for target in request.iter_targets() {
            let Some(fingerprint) = target.fingerprint else { continue };
            if self.workspace.join(&target.display_path) != target.resolved_path {
                continue;
            }
            let path = target.display_path.clone();
            if is_own {
                self.edited_files.entry(path).or_insert(fingerprint);
            } else {
                self.edited_by_other_jobs.insert(path);
            }
        }
    }

    /// Returns sorted paths relative to the workspace. If `only_edited` is set, changes other than the job's
    /// allowed edits are attributed to other processes and excluded.
    pub(crate) fn list_changed_files(&self, only_edited: bool) -> Vec<String> {
        let compute_digest =
            |path: &Path, max_bytes| files::compute_digest(&self.workspace.join(path), max_bytes);
        let mut changed_paths = BTreeSet::new();
        for (path, fingerprint) in &self.edited_files {
            if Fingerprint::from(compute_digest(path, limits::MAX_FINGERPRINTED_BYTES)) != *fingerprint {
                changed_paths.insert(path.clone());
            }
        }
        if !only_edited && let Some(snapshot) = &self.snapshot {
            let dirty_paths =
                log_git_error(snapshot.git_directory.list_files(DIRTY_FILE_FLAGS)).unwrap_or_default();
            changed_paths
                .extend(dirty_paths.into_iter().filter(|path| !snapshot.dirty_files.contains_key(path)));
            for (path, initial_digest) in &snapshot.dirty_files {
                if compute_digest(path, snapshot.max_hashed_bytes) != *initial_digest {
                    changed_paths.insert(path.clone());
                }
            }
        }
        changed_paths.retain(|path| {
            self.has_run_commands
                || self.edited_files.contains_key(path)
                || !self.edited_by_other_jobs.contains(path)
        });
        changed_paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
    }
}
