//! Handles files that a clean/smudge filter converts, as git-crypt and Git LFS do.
//!
//! The repository contains such a file in its stored form, and the copy does not run the user's filter.
//! A checkout in the copy would therefore replace the working form with ciphertext or a pointer.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::change_set::{Change, RelativePath};
use super::contents::{self, ObjectFormat};
use super::copy_files::ListedFile;
use super::{CopyOptions, Stage};
use crate::api::limits;
use crate::workspace::git::{self, IsolatedGitDirectory, Repository};
use crate::workspace::git_config::{append_lines, format_setting};

/// Maximum number of substitute filters. Each duplicates a file and spawns processes in `git status`.
const MAX_SUBSTITUTED_FILE_COUNT: usize = 256;
const MAX_SUBSTITUTED_FILE_BYTES: u64 = limits::MIB as u64;

impl CopyOptions<'_> {
    /// Returns the entries of `modified` whose `filter` attribute names a configured driver.
    pub(super) fn list_filtered_files<'a>(
        &self,
        repository: &Repository,
        mut modified: Vec<&'a ListedFile>,
    ) -> io::Result<Vec<&'a ListedFile>> {
        if modified.is_empty() {
            return Ok(modified);
        }
        let paths = git::format_path_list(modified.iter().map(|file| &file.path));
        let drivers = git::find_filter_drivers(self.project, &paths, &self.stage_directory)?;
        let settings =
            if drivers.is_empty() { Vec::new() } else { repository.list_settings(r"^filter\.")? };
        let is_configured =
            |driver: &String| settings.iter().any(|(key, _)| key.starts_with(&format!("filter.{driver}.")));
        modified.retain(|file| drivers.get(&file.path).is_some_and(is_configured));
        modified.sort();
        Ok(modified)
    }

    /// Assigns files of `filtered` a filter that swaps their two known forms and passes other content
    /// through. Returns the files that exceed the limits, which the copy's git must not write.
    pub(super) fn install_substitute_filters<'a>(
        &self,
        prefix: &Path,
        filtered: &[&'a ListedFile],
    ) -> io::Result<Vec<&'a ListedFile>> {
        let mut substituted = Vec::new();
        let mut skipped = Vec::new();
        for &file @ ListedFile { path, index_id: stored_id } in filtered {
            let path = prefix.join(path);
            let is_within_limits = substituted.len() < MAX_SUBSTITUTED_FILE_COUNT
                && self.copy_root.join(&path).metadata()?.len() <= MAX_SUBSTITUTED_FILE_BYTES;
            match stored_id {
                Some(stored_id) if is_within_limits => substituted.push((path, stored_id)),
                _ => skipped.push(file),
            }
        }
        if substituted.is_empty() {
            return Ok(skipped);
        }
        let mut command = git::build_command(&self.copy_root)?;
        command
            .args(["hash-object", "-w", "--no-filters", "--"])
            .args(substituted.iter().map(|(path, _)| path));
        let working_ids = String::from_utf8_lossy_owned(git::read_stdout(&mut command)?);

        let git_directory = self.copy_root.join(".git");
        let refs_directory = git_directory.join("refs/working-forms");
        fs::create_dir_all(&refs_directory)?;
        let mut config = format_setting("diff.working-form.textconv", "cat");
        let mut attributes = String::new();
        for (index, ((path, stored_id), working_id)) in
            substituted.iter().zip(working_ids.lines()).enumerate()
        {
            let driver = format!("working-form-{index}");
            config +=
                &format_setting(&format!("filter.{driver}.clean"), &format_filter(working_id, stored_id));
            config +=
                &format_setting(&format!("filter.{driver}.smudge"), &format_filter(stored_id, working_id));
            attributes += &format!(
                "{} filter={driver} diff=working-form -text -ident !working-tree-encoding\n",
                format_literal_pattern(path)
            );
            // The ref protects the blob from `git gc`.
            fs::write(refs_directory.join(index.to_string()), format!("{working_id}\n"))?;
        }
        append_lines(&git_directory.join("config"), &config)?;
        append_lines(&git_directory.join("info/attributes"), &attributes)?;
        Ok(skipped)
    }
}

/// Returns a shell command that prints the blob `output_id` if its input is `input_id`, and otherwise its input.
fn format_filter(input_id: &str, output_id: &str) -> String {
    format!(
        "id=$(git hash-object -w --stdin) && {{ [ $id != {input_id} ] || id={output_id}; }} && git cat-file blob $id"
    )
}

/// Returns a quoted gitattributes pattern that matches only `path`.
fn format_literal_pattern(path: &Path) -> String {
    let mut pattern = String::from("\"/");
    for byte in path.as_os_str().as_encoded_bytes() {
        if b"\\*?[".contains(byte) {
            pattern += "\\\\";
        }
        pattern += &format!("\\{byte:03o}");
    }
    pattern + "\""
}

impl Stage {
    /// Removes and returns the changes that replace a filtered file with one of the repository's blobs,
    /// as a checkout of another revision does. Only the user's filter could convert that content.
    pub(super) fn extract_stored_forms(&self, changes: &mut Vec<Change>) -> io::Result<Vec<Change>> {
        let filtered: HashSet<&RelativePath> = self.layout.filtered.iter().collect();
        let candidates: Vec<_> = changes
            .iter()
            .filter(|change| filtered.contains(&change.path))
            .filter_map(|change| {
                Some((&change.path, self.get_content_store().build_path(&change.new.as_ref()?.digest)))
            })
            .filter(|(_, content_path)| content_path.metadata().is_ok_and(|file| file.len() > 0))
            .collect();
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let Some(repository) = Repository::find_enclosing(&self.project)? else { return Ok(Vec::new()) };
        let format = ObjectFormat::from_name(&repository.object_format);
        let mut ids = String::new();
        for (_, content_path) in &candidates {
            let file = File::open(content_path)?;
            ids += &contents::copy_with_blob_id(&file, file.metadata()?.len(), &mut io::sink(), format)?;
            ids.push('\n');
        }
        let git_directory =
            IsolatedGitDirectory::from_repository(&repository, &self.project, &self.directory)?;
        let mut command = git_directory.build_command()?;
        git::set_stdin(command.args(["cat-file", "--batch-check"]), ids.as_bytes(), &self.directory)?;
        let lookups = String::from_utf8_lossy_owned(git::read_stdout(&mut command)?);
        let stored_paths: HashSet<RelativePath> = candidates
            .iter()
            .zip(lookups.lines())
            .filter(|(_, lookup)| !lookup.ends_with(" missing"))
            .map(|((path, _), _)| (*path).clone())
            .collect();
        Ok(changes.extract_if(.., |change| stored_paths.contains(&change.path)).collect())
    }
}
