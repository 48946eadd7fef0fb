//! Retrieves the content that a file had when it was copied.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek};
use std::path::Path;

use super::change_set::{FileVersion, RelativePath};
use super::contents::{self, ObjectFormat};
use super::{ContentSource, ManifestEntry, Stage, add_path_context};
use crate::text;
use crate::workspace::git::{self, IsolatedGitDirectory, Repository};

impl Stage {
    /// Stores and returns the base version of each entry. A version is `None` if its content no longer
    /// exists, as after the user amended a commit and pruned its blobs. The copy's file is then an addition,
    /// which conflicts with the project's file.
    pub(super) fn load_base_versions(
        &self,
        entries: Vec<&(RelativePath, ManifestEntry)>,
    ) -> io::Result<Vec<(RelativePath, Option<FileVersion>)>> {
        let ids: String = entries
            .iter()
            .filter_map(|(_, entry)| {
                if let ContentSource::Git(id) = &entry.source { Some(format!("{id}\n")) } else { None }
            })
            .collect();
        let mut blobs = tempfile::tempfile_in(&self.directory)?;
        if !ids.is_empty()
            && let Some(repository) = Repository::find_enclosing(&self.project)?
        {
            let git_directory =
                IsolatedGitDirectory::from_repository(&repository, &self.project, &self.directory)?;
            let mut command = git_directory.build_command()?;
            git::set_stdin(command.args(["cat-file", "--batch"]), ids.as_bytes(), &self.directory)?;
            // There is no timeout, because the duration grows with the size of the blobs.
            git::check_status(command.stdout(blobs.try_clone()?).output()?).map_err(|error| {
                let paths: Vec<_> = entries.iter().map(|(path, _)| path.to_string_lossy()).collect();
                let paths = text::truncate_middle(&paths.join(", "), super::apply::MAX_PATH_LIST_BYTES);
                io::Error::other(format!("cannot read the old content of {paths}: {error}"))
            })?;
            blobs.rewind()?;
        }
        let mut blobs = io::BufReader::new(blobs);
        let mut base_versions = Vec::new();
        for (path, ManifestEntry { mode, source, .. }) in entries {
            let digest = match source {
                ContentSource::Stored(digest) => Some(digest.clone()),
                ContentSource::Git(id) => {
                    match self.store_next_blob(&mut blobs).map_err(|error| add_path_context(path, &error))? {
                        None => self.store_matching_file(path, id)?,
                        digest => digest,
                    }
                }
            };
            base_versions.push((path.clone(), digest.map(|digest| FileVersion { mode: *mode, digest })));
        }
        Ok(base_versions)
    }

    fn store_next_blob(&self, blobs: &mut impl BufRead) -> io::Result<Option<String>> {
        // Git prints `ID blob LENGTH`, the content and a newline; or only `ID missing`.
        let mut header = String::new();
        blobs.read_line(&mut header)?;
        let Some(length) = header.trim_end().rsplit(' ').next().and_then(|length| length.parse().ok()) else {
            return Ok(None);
        };
        let digest = self.get_content_store().store_content(&mut blobs.take(length))?;
        blobs.read_exact(&mut [0])?;
        Ok(Some(digest))
    }

    /// Stores the file at `path` in the project or the copy whose blob ID is `id`, and returns its digest.
    fn store_matching_file(&self, path: &Path, id: &str) -> io::Result<Option<String>> {
        // The project may have been moved or deleted.
        for tree in self.open_project().into_iter().chain([self.open_copy()?]) {
            let Some(FileVersion { digest, .. }) =
                tree.read_path_state(path, Some(&self.get_content_store()))?.into_version()
            else {
                continue;
            };
            let file = File::open(self.get_content_store().build_path(&digest))?;
            let length = file.metadata()?.len();
            let format = ObjectFormat::from_id(id);
            if contents::copy_with_blob_id(&file, length, &mut io::sink(), format)? == id {
                return Ok(Some(digest));
            }
        }
        Ok(None)
    }
}
