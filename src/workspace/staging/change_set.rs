//! A set of changes, and the hash that identifies it.

use std::ffi::OsString;
use std::ops::Deref;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};

use crate::os::files;

/// The mode that git uses for a symlink. Any other mode is the permission bits of a regular file.
pub(super) const SYMLINK_MODE: u32 = 0o120_000;
/// The hash is truncated to 128 bits, because the lead has to repeat it in a tool call.
const HASH_DIGIT_COUNT: usize = 32;

#[derive(Clone, Debug, Default)]
pub(crate) struct ChangeSet {
    /// The changes, sorted by path.
    pub changes: Vec<Change>,
    /// A hash of every path, mode, old content and new content. Empty if there are no changes.
    pub hash: String,
}

/// A change to one path. A rename is represented as a deletion and an addition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(super) path: RelativePath,
    pub(super) old: Option<FileVersion>,
    pub(super) new: Option<FileVersion>,
}

/// A file's mode, and the SHA-256 digest of its content or of its symlink target.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileVersion {
    pub mode: u32,
    pub digest: String,
}

/// A path relative to the project root. Serialized as bytes if it is not valid UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "SerializedPath")]
pub(super) struct RelativePath(pub PathBuf);

#[derive(Deserialize)]
#[serde(untagged)]
enum SerializedPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl ChangeSet {
    pub(super) fn from_changes(changes: Vec<Change>) -> Self {
        let mut hash =
            files::compute_sha256_hex(serde_json::to_vec(&changes).expect("changes are serializable"));
        hash.truncate(if changes.is_empty() { 0 } else { HASH_DIGIT_COUNT });
        Self { changes, hash }
    }

    pub(crate) fn list_paths(&self) -> Vec<String> {
        self.changes.iter().map(|change| change.get_path().to_string_lossy().into_owned()).collect()
    }
}

impl Change {
    pub(crate) fn get_path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_deletion(&self) -> bool {
        self.new.is_none()
    }
}

impl FileVersion {
    pub(super) fn is_symlink(&self) -> bool {
        self.mode == SYMLINK_MODE
    }
}

impl Deref for RelativePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Serialize for RelativePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bytes(self.0.as_os_str().as_encoded_bytes()),
        }
    }
}

impl From<SerializedPath> for RelativePath {
    fn from(serialized: SerializedPath) -> Self {
        Self(match serialized {
            SerializedPath::Text(text) => text.into(),
            SerializedPath::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
