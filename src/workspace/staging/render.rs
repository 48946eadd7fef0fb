//! Renders a change set for review: a summary, followed by the diff.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use super::Stage;
use super::change_set::{Change, ChangeSet, FileVersion};
use crate::api::{Result, limits};
use crate::text;
use crate::text::format_unified_diff;

/// Maximum size of a diffed file. A larger file is summarized by its size, like a binary file.
pub(super) const MAX_DIFFED_FILE_BYTES: u64 = 4 * limits::MIB as u64;

const MAX_IGNORED_LIST_BYTES: usize = 500;

#[derive(Default)]
struct ChangeDescription {
    /// The text that follows the path in the summary.
    details: String,
    diff: String,
}

impl ChangeDescription {
    fn from_details(details: String) -> Self {
        Self { details, diff: String::new() }
    }
}

impl Stage {
    /// Returns the change set and its review text. For each change, `annotate` can return whether to
    /// withhold its content, and a note for the summary.
    pub(crate) fn render_review(
        &self,
        annotate: &dyn Fn(&Change) -> Option<(bool, String)>,
    ) -> Result<(ChangeSet, String)> {
        self.run_locked(|| {
            let state = self.refresh_state()?;
            let ignored_paths = self.list_ignored_files(&state)?;
            let change_set = ChangeSet::from_changes(state.changes);
            let moves = pair_moved_files(&change_set.changes);
            let mut summary = String::new();
            let mut diffs = String::new();
            for change in &change_set.changes {
                let (is_withheld, note) = match annotate(change) {
                    Some((is_withheld, note)) => (is_withheld, format!(" [{note}]")),
                    None => (false, String::new()),
                };
                let ChangeDescription { details, diff } = if is_withheld {
                    ChangeDescription::default()
                } else {
                    self.describe_change(change, &moves)?
                };
                let status = if change.old.is_none() {
                    'A'
                } else if change.is_deletion() {
                    'D'
                } else {
                    'M'
                };
                summary += &format!("{status} {}{details}{note}\n", quote_path(&change.path));
                diffs += &diff;
            }
            for path in &self.layout.missing_repositories {
                summary += &format!("Not in the copy: the submodule {}\n", quote_path(path));
            }
            for file in &self.layout.omitted {
                summary += &format!(
                    "Not in the copy: {} ({})\n",
                    quote_path(&file.path),
                    file.reason.get_description()
                );
            }
            for warning in &state.warnings {
                summary += &format!("{}\n", warning.replace(char::is_control, " "));
            }
            if !ignored_paths.is_empty() {
                let path_list =
                    ignored_paths.iter().map(|path| quote_path(path)).collect::<Vec<_>>().join(", ");
                let path_list = text::truncate_middle(&path_list, MAX_IGNORED_LIST_BYTES);
                summary += &format!("Ignored by git, and so not part of the change: {path_list}\n");
            }
            let heading = if change_set.changes.is_empty() {
                "No changes.".into()
            } else {
                format!("changeSetHash {}: {} changed", change_set.hash, change_set.changes.len())
            };
            Ok((change_set, format!("{heading}\n{summary}\n{diffs}")))
        })
    }

    fn describe_change(
        &self,
        change: &Change,
        moves: &HashMap<&Path, &Path>,
    ) -> io::Result<ChangeDescription> {
        let Change { path, old, new } = change;
        // A file that only moved is shown without its content.
        if let Some(other_path) = moves.get(change.get_path()) {
            let relation = if change.is_deletion() { "now" } else { "same as the deleted" };
            return Ok(ChangeDescription::from_details(format!(" ({relation} {})", quote_path(other_path))));
        }
        if !self.is_stored(change) {
            return Ok(ChangeDescription::from_details(
                " (no disk space to store it; free space before applying it)".into(),
            ));
        }
        let mut details = match (old, new) {
            (_, Some(new)) if new.is_symlink() => {
                format!(
                    " (link to {:?})",
                    String::from_utf8_lossy(&self.get_content_store().read_content(&new.digest)?)
                )
            }
            (Some(old), Some(new)) if old.mode != new.mode => {
                format!(" (mode {:o} to {:o})", old.mode, new.mode)
            }
            (None, Some(new)) if new.mode & 0o111 != 0 => format!(" (mode {:o})", new.mode),
            _ => String::new(),
        };
        if old.as_ref().map(|old| &old.digest) == new.as_ref().map(|new| &new.digest) {
            return Ok(ChangeDescription::from_details(details));
        }
        let (Some(before), Some(after)) = (self.read_content_text(old)?, self.read_content_text(new)?) else {
            let old_bytes = self.read_content_size(old)?;
            let new_bytes = self.read_content_size(new)?;
            details += &format!(" (binary or large, {old_bytes} to {new_bytes} bytes)");
            return Ok(ChangeDescription::from_details(details));
        };
        let hunks = format_unified_diff(&before, &after);
        let count_lines = |prefix: char| hunks.lines().filter(|line| line.starts_with(prefix)).count();
        details += &format!(" +{} -{}", count_lines('+'), count_lines('-'));
        let format_label = |version: &Option<FileVersion>, prefix: &str| match version {
            Some(_) => quote_path(&Path::new(prefix).join(&**path)),
            None => "/dev/null".into(),
        };
        let diff = format!("--- {}\n+++ {}\n{hunks}", format_label(old, "a"), format_label(new, "b"));
        Ok(ChangeDescription { details, diff })
    }

    fn read_content_size(&self, version: &Option<FileVersion>) -> io::Result<u64> {
        version.as_ref().map_or(Ok(0), |version| {
            Ok(fs::metadata(self.get_content_store().build_path(&version.digest))?.len())
        })
    }

    /// Returns `None` for binary or large content. Invalid UTF-8 is escaped instead of being treated as
    /// binary, so that one invalid byte cannot hide a script from review.
    fn read_content_text(&self, version: &Option<FileVersion>) -> io::Result<Option<String>> {
        let Some(FileVersion { digest, .. }) = version else { return Ok(Some(String::new())) };
        if self.read_content_size(version)? > MAX_DIFFED_FILE_BYTES {
            return Ok(None);
        }
        let bytes = self.get_content_store().read_content(digest)?;
        let control_count = bytes.iter().filter(|byte| **byte < b'\t').count();
        let is_text = control_count * 100 <= bytes.len()
            || (control_count * 2 < bytes.len() && str::from_utf8(&bytes).is_ok());
        if !is_text {
            return Ok(None);
        }
        Ok(Some(
            bytes
                .utf8_chunks()
                .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
                .collect(),
        ))
    }
}

/// Maps each deleted path to an added path with the same content and mode, and the reverse.
fn pair_moved_files(changes: &[Change]) -> HashMap<&Path, &Path> {
    let mut deleted = HashMap::<_, Vec<_>>::new();
    let mut added = HashMap::<_, Vec<_>>::new();
    for change in changes {
        match (&change.old, &change.new) {
            (Some(old), None) => deleted.entry(old).or_default().push(change.get_path()),
            (None, Some(new)) => added.entry(new).or_default().push(change.get_path()),
            _ => {}
        }
    }
    let mut moves = HashMap::new();
    for (version, sources) in &deleted {
        let Some(destinations) = added.get(version) else { continue };
        // Both lists are sorted, so identical files of a moved directory are paired by name.
        for (paths, counterparts) in [(sources, destinations), (destinations, sources)] {
            moves.extend(paths.iter().copied().zip(counterparts.iter().copied().cycle()));
        }
    }
    moves
}

/// Quotes `path` if it contains characters with which it could imitate other parts of the summary.
fn quote_path(path: &Path) -> String {
    path.to_str()
        .filter(|name| !name.contains(|character: char| character.is_control() || "\"()".contains(character)))
        .map_or_else(|| format!("{path:?}"), Into::into)
}
