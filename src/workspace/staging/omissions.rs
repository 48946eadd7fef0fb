//! Project files that are not in the copy, and the reason for each.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::change_set::RelativePath;
use super::{CopyOptions, Stage, public_content};

/// Maximum total length of the paths in a job's result. The review lists all paths.
const MAX_LISTED_BYTES: usize = 500;

#[derive(Serialize, Deserialize)]
pub(super) struct OmittedFile {
    pub path: RelativePath,
    pub reason: OmissionReason,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OmissionReason {
    Secret,
    AgentHook,
    Unreadable,
}

impl OmittedFile {
    pub(super) fn new(path: &Path, reason: OmissionReason) -> Self {
        Self { path: RelativePath(path.into()), reason }
    }
}

impl OmissionReason {
    pub(super) fn get_description(self) -> &'static str {
        match self {
            Self::Secret => "may contain a secret",
            Self::AgentHook => "agent hook",
            Self::Unreadable => "permission denied",
        }
    }
}

impl CopyOptions<'_> {
    /// Returns `None` if the project file at `path` may be copied.
    pub(super) fn find_omission_reason(&self, path: &Path) -> Option<OmissionReason> {
        if path.starts_with(".github/hooks") {
            Some(OmissionReason::AgentHook)
        } else if (self.is_withheld)(path) && !public_content::is_public_file(self.project, path) {
            Some(OmissionReason::Secret)
        } else {
            None
        }
    }

    /// Records `source` in `omitted` if `result` is a permission error. Returns any other error.
    pub(super) fn omit_if_unreadable(
        &self,
        result: io::Result<()>,
        source: &Path,
        omitted: &mut Vec<OmittedFile>,
    ) -> io::Result<()> {
        let path = source.trim_prefix(self.project);
        match result {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                omitted.push(OmittedFile::new(path, OmissionReason::Unreadable));
                Ok(())
            }
            result => result.map_err(|error| super::add_path_context(path, &error)),
        }
    }
}

impl Stage {
    /// Returns the first paths omitted from the copy, and the number of remaining paths.
    pub(crate) fn list_omitted_files(&self) -> (Vec<String>, usize) {
        let mut paths = Vec::new();
        let mut byte_count = 0;
        for file in &self.layout.omitted {
            byte_count += file.path.as_os_str().len();
            if byte_count > MAX_LISTED_BYTES {
                break;
            }
            paths.push(file.path.to_string_lossy().into_owned());
        }
        let remaining_count = self.layout.omitted.len() - paths.len();
        (paths, remaining_count)
    }
}
