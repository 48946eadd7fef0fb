//! Compares the copy with its manifest and base versions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::Path;

use super::change_set::{Change, FileVersion, RelativePath};
use super::contents::ConfinedDirectory;
use super::{
    FileStat, MANIFEST_FILE, Manifest, ManifestEntry, Stage, StageState, apply, is_out_of_space, load_json,
};

pub(super) struct ScanResult {
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    pub manifest: Manifest,
}

impl Stage {
    /// Stores the old content of every change, and the new content if the disk has space for it.
    pub(super) fn scan_copy(&self, state: &StageState) -> io::Result<ScanResult> {
        let mut warnings = Vec::new();
        let (manifest, is_unchanged, candidates) = std::thread::scope(|scope| {
            let candidates = scope.spawn(|| self.list_candidate_files(&mut warnings));
            let manifest: Manifest = load_json(&self.directory.join(MANIFEST_FILE))?;
            let is_unchanged = self.compute_unchanged_flags(&manifest);
            io::Result::Ok((
                manifest,
                is_unchanged,
                candidates.join().expect("the listing thread must not panic")?,
            ))
        })?;
        let copied_paths: HashSet<&Path> = manifest.iter().map(|(path, _)| &**path).collect();
        let is_dependency = self.build_dependency_filter();
        let added = candidates
            .into_iter()
            .filter(|path| !copied_paths.contains(path.as_path()) && !is_dependency(path))
            .map(|path| (RelativePath(path), None));
        let mut base_versions: BTreeMap<RelativePath, Option<FileVersion>> = added.collect();

        // Old content that was fetched for an earlier scan need not be fetched again.
        let known_versions = state
            .changes
            .iter()
            .map(|change| (&change.path, &change.old))
            .chain(state.rebased.iter().map(|(path, base)| (path, base)));
        let known_versions: HashMap<_, _> = known_versions.collect();
        let modified_entries = manifest
            .iter()
            .zip(is_unchanged)
            .filter(|((path, _), is_unchanged)| !is_unchanged && !known_versions.contains_key(path))
            .map(|(entry, _)| entry);
        base_versions.extend(self.load_base_versions(modified_entries.collect())?);
        base_versions.extend(known_versions.into_iter().map(|(path, old)| (path.clone(), old.clone())));

        let copy = self.open_copy()?;
        let mut changes = Vec::new();
        for (path, old) in base_versions {
            let mut new = copy.read_path_state(&path, None)?.into_version();
            if new != old
                && let Some(content) = new
            {
                new = self.store_new_content(&copy, &path, content)?;
            }
            if new != old {
                changes.push(Change { path, old, new });
            }
        }
        self.add_moves_to_ignored_paths(&mut changes, &copied_paths, state)?;
        let stored_forms = self.extract_stored_forms(&mut changes)?;
        if !stored_forms.is_empty() {
            warnings.push(format!(
                "Checked out without the project's git filter, and so not part of the change: {}",
                apply::format_changed_paths(&stored_forms)
            ));
        }
        Ok(ScanResult { changes, warnings, manifest })
    }

    /// Returns the stored version, which differs from `content` if the file has changed again.
    /// Without disk space, returns `content`, so that the change can still be listed and discarded.
    fn store_new_content(
        &self,
        copy: &ConfinedDirectory,
        path: &Path,
        content: FileVersion,
    ) -> io::Result<Option<FileVersion>> {
        // Contents are not synced while the copy exists, so a power loss may have truncated them.
        if let Ok(stored) = self.get_content_store().build_path(&content.digest).metadata()
            && copy.root.symlink_metadata(path).is_ok_and(|file| file.len() == stored.len())
        {
            return Ok(Some(content));
        }
        match copy.read_path_state(path, Some(&self.get_content_store())) {
            Err(error) if is_out_of_space(&error) => Ok(Some(content)),
            result => Ok(result?.into_version()),
        }
    }

    /// Returns, for each manifest entry, whether its metadata proves that the file is unchanged.
    fn compute_unchanged_flags(&self, manifest: &Manifest) -> Vec<bool> {
        let workspace = &self.layout.workspace;
        // A directory that was moved and replaced with a symlink still resolves to the same files.
        let mut canonical_directories = HashMap::new();
        let mut is_canonical = |directory| {
            *canonical_directories.entry(directory).or_insert_with(|| {
                workspace
                    .join(directory)
                    .canonicalize()
                    .is_ok_and(|resolved_path| resolved_path == workspace.join(directory))
            })
        };
        let has_same_stat = |path: &Path, entry: &ManifestEntry| {
            workspace
                .join(path)
                .symlink_metadata()
                .is_ok_and(|metadata| FileStat::from_metadata(&metadata) == entry.stat)
        };
        manifest
            .iter()
            .map(|(path, entry)| path.parent().is_some_and(&mut is_canonical) && has_same_stat(path, entry))
            .collect()
    }
}
