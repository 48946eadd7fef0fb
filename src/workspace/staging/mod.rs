//! A private copy of the project, and the changes that an agent makes in it.
//!
//! The agent controls the copy, so nothing in it is trusted, including its git directory. The trusted data
//! is in the stage's directory below the state directory: the manifest of copied files, the current change
//! set, and the old and new content of every changed file. The changes therefore outlive the copy.

mod additions;
mod apply;
mod change_set;
mod cleanup;
mod contents;
mod copy;
mod copy_files;
mod dependencies;
mod disk_space;
mod error;
mod filters;
mod manifest;
mod merge;
mod omissions;
mod originals;
mod patch;
mod public_content;
mod recovery;
mod render;
mod scan;
mod transaction;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use change_set::{Change, ChangeSet};
use change_set::{FileVersion, RelativePath};
pub(crate) use copy::CopyOptions;
use error::{StagingError, add_path_context, is_out_of_space};
use manifest::{ContentSource, FileStat, Manifest, ManifestEntry};
use omissions::OmittedFile;
pub(crate) use patch::{Patch, PatchStore};
pub(crate) use recovery::{acquire_shared_apply_lock, recover_interrupted_apply};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api::Result;
use crate::os::files;
use crate::os::locks::{self, LockMode};

const MANIFEST_FILE: &str = "manifest.json";
const LAYOUT_FILE: &str = "layout.json";
const STATE_FILE: &str = "changes.json";

/// Timeout for a stage's lock or the apply lock. Exceeds `GIT_TIMEOUT`, so that a lock holder
/// whose git process has stalled fails first.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Stage {
    /// The stage's directory below the state directory. The agent cannot write to it.
    directory: PathBuf,
    layout: StageLayout,
    /// The current project root. Differs from `layout.project` after the project was moved.
    project: PathBuf,
    /// The path at which the workspace was created, if `close_copy` has moved it to `layout.workspace`.
    original_workspace: Option<PathBuf>,
}

/// The properties of a stage that are fixed when the copy is created.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StageLayout {
    project: PathBuf,
    /// The root of the copy's repository. `workspace` is the project's directory within it.
    copy_root: PathBuf,
    workspace: PathBuf,
    /// The ignore patterns that are not in `.gitignore` files.
    #[serde(rename = "excluded")]
    exclude_patterns: Vec<u8>,
    /// Dependencies and `staging.include` paths, which are never part of a change set.
    #[serde(rename = "borrowed")]
    dependency_paths: Vec<RelativePath>,
    /// The project's directories that symlinks in the copy point into.
    #[serde(rename = "linked")]
    linked_directories: Vec<PathBuf>,
    /// Submodules and nested repositories that are not in the copy.
    #[serde(rename = "missing")]
    missing_repositories: Vec<RelativePath>,
    /// Submodules and nested repositories that were copied as regular files. The project's `.gitignore`
    /// files do not apply to them.
    #[serde(rename = "nested")]
    nested_repositories: Vec<RelativePath>,
    /// The patch store that the changes came from. Each apply is recorded there.
    #[serde(rename = "shelf")]
    patch_store: Option<PathBuf>,
    /// The hashes of the patches that were merged into the change set.
    #[serde(rename = "sources")]
    source_hashes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    omitted: Vec<OmittedFile>,
    /// Tracked files whose copied content is the output of a smudge filter.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    filtered: Vec<RelativePath>,
    /// The repository's settings for comparing paths, in the syntax of a git configuration file.
    #[serde(skip_serializing_if = "String::is_empty")]
    git_settings: String,
}

/// The mutable state of a stage. It is stored in one file, so that each update is atomic.
#[derive(Default, Serialize, Deserialize)]
struct StageState {
    changes: Vec<Change>,
    /// The base versions that applies and merges have substituted for the manifest's entries.
    rebased: Vec<(RelativePath, Option<FileVersion>)>,
    /// The ID of the latest apply. Saving this ID commits the apply.
    #[serde(rename = "applied")]
    last_apply_id: String,
    /// Warnings for the review about files that the latest scan could not include.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl Stage {
    fn new(directory: PathBuf, layout: StageLayout) -> Self {
        Self { directory, project: layout.project.clone(), layout, original_workspace: None }
    }

    /// Returns `None` if the session has neither a copy nor changes.
    pub(crate) fn open_directory(directory: PathBuf) -> Result<Option<Self>> {
        let mut stage = match load_json(&directory.join(LAYOUT_FILE)) {
            Ok(layout) => Self::new(directory, layout),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(StagingError::Io(error).into_api_error(&directory)),
        };
        if let Some(copy_root) = stage.find_moved_copy() {
            let layout = &mut stage.layout;
            let prefix = layout.workspace.strip_prefix(&layout.copy_root).unwrap_or(Path::new(""));
            let workspace = copy_root.join(prefix).components().collect();
            stage.original_workspace = Some(std::mem::replace(&mut layout.workspace, workspace));
            layout.copy_root = copy_root;
        }
        Ok(Some(stage))
    }

    /// Makes the stage read from and apply to `project`, instead of the root that it was created from.
    pub(crate) fn with_project(self, project: &Path) -> Self {
        Self { project: project.into(), ..self }
    }

    pub(crate) fn get_workspace(&self) -> &Path {
        &self.layout.workspace
    }

    pub(crate) fn get_copy_root(&self) -> &Path {
        &self.layout.copy_root
    }

    pub(crate) fn get_linked_directories(&self) -> &[PathBuf] {
        &self.layout.linked_directories
    }

    /// Scans the copy and returns its changes. If the copy was removed, returns the changes of the last
    /// scan.
    pub(crate) fn read_changes(&self) -> Result<ChangeSet> {
        self.run_locked(|| Ok(ChangeSet::from_changes(self.refresh_state()?.changes)))
    }

    /// Returns whether the latest scan found changes, or the copy is retained. Does not scan the copy.
    pub(crate) fn has_recorded_changes(&self) -> Result<bool> {
        self.run_locked(|| {
            Ok(self.is_retained()
                || !load_json::<StageState>(&self.directory.join(STATE_FILE))?.changes.is_empty())
        })
    }

    fn refresh_state(&self) -> io::Result<StageState> {
        let mut state: StageState = load_json(&self.directory.join(STATE_FILE))?;
        if self.has_copy() {
            self.adjust_reserve()?;
            let scan = self.retry_with_directory_permissions(0o500, || self.scan_copy(&state))?;
            if scan.changes != state.changes || scan.warnings != state.warnings {
                state.changes = scan.changes;
                state.warnings = scan.warnings;
                self.save_file(STATE_FILE, &state)?;
            }
            self.remove_unused_contents(&state, &scan.manifest)?;
        }
        Ok(state)
    }

    /// Runs `operation`, and after a permission error adds `mode_bits` to the copy's directories and runs it
    /// again. The modes of directories are not part of a change set.
    fn retry_with_directory_permissions<T>(
        &self,
        mode_bits: u32,
        operation: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        match operation() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                files::add_directory_permissions(&self.layout.copy_root, mode_bits)?;
                operation()
            }
            result => result,
        }
    }

    /// Runs `operation` under the stage's lock, and converts its error to the wire error.
    fn run_locked<T>(&self, operation: impl FnOnce() -> Result<T, StagingError>) -> Result<T> {
        let lock_and_run = || {
            let _lock = acquire_lock(&self.directory, LockMode::Exclusive)?;
            if self.find_moved_copy().is_some() {
                return Err(StagingError::SessionClosed);
            }
            operation()
        };
        lock_and_run().map_err(|error| error.into_api_error(&self.directory))
    }

    fn save_file(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        save_json(&self.directory.join(name), value)
    }

    /// Saves the file whose existence marks the stage as complete.
    fn save_layout(&self) -> io::Result<()> {
        self.save_file(LAYOUT_FILE, &self.layout)?;
        // The entries of `stages/ID` and of `stages` can both be new.
        for ancestor in self.directory.ancestors().skip(1).take(2) {
            files::sync_directory(ancestor)?;
        }
        Ok(())
    }
}

impl StageState {
    fn rebase_paths(&mut self, new_bases: impl IntoIterator<Item = (RelativePath, Option<FileVersion>)>) {
        let mut bases: BTreeMap<_, _> = std::mem::take(&mut self.rebased).into_iter().collect();
        bases.extend(new_bases);
        self.rebased = bases.into_iter().collect();
    }
}

fn acquire_lock(path: &Path, mode: LockMode) -> Result<File, StagingError> {
    locks::acquire_lock(path, mode, LOCK_TIMEOUT).map_err(|source| match source.kind() {
        io::ErrorKind::WouldBlock => StagingError::LockTimeout { source },
        _ => StagingError::Io(source),
    })
}

fn load_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// Replaces `path` atomically, and syncs it to disk.
fn save_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    files::stream_atomically(path, 0o600, |writer| Ok(serde_json::to_writer(writer, value)?))
}
