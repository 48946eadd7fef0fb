//! The record of the files that were copied, against which a scan detects changes.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::change_set::RelativePath;

/// The copied files. The manifest is written once and never modified.
pub(super) type Manifest = Vec<(RelativePath, ManifestEntry)>;

#[derive(Serialize, Deserialize)]
pub(super) struct ManifestEntry {
    pub mode: u32,
    #[serde(rename = "origin")]
    pub source: ContentSource,
    /// The metadata of the file in the copy when it was created. A match means the file is unchanged.
    #[serde(rename = "stamp")]
    pub stat: FileStat,
}

/// The location from which a copied file's original content can be read.
#[derive(Serialize, Deserialize)]
pub(super) enum ContentSource {
    /// The content's blob ID. If the repository lacks the blob, the project's file supplies the content.
    Git(String),
    /// The content's digest in the stage's content store.
    #[serde(rename = "Kept")]
    Stored(String),
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "SerializedStat", into = "SerializedStat")]
pub(super) struct FileStat {
    inode: u64,
    size_bytes: u64,
    mtime_ns: i64,
    /// Unlike the modification time, the status change time cannot be reset by a program.
    ctime_ns: i64,
}

/// The manifest stores the fields of a `FileStat` as an array.
type SerializedStat = (u64, u64, i64, i64);

impl FileStat {
    pub(super) fn from_metadata(metadata: &Metadata) -> Self {
        let convert_to_ns =
            |seconds: i64, nanoseconds: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds);
        Self {
            inode: metadata.ino(),
            size_bytes: metadata.len(),
            mtime_ns: convert_to_ns(metadata.mtime(), metadata.mtime_nsec()),
            ctime_ns: convert_to_ns(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl From<SerializedStat> for FileStat {
    fn from((inode, size_bytes, mtime_ns, ctime_ns): SerializedStat) -> Self {
        Self { inode, size_bytes, mtime_ns, ctime_ns }
    }
}

impl From<FileStat> for SerializedStat {
    fn from(stat: FileStat) -> Self {
        (stat.inode, stat.size_bytes, stat.mtime_ns, stat.ctime_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manifest_round_trips_in_stored_format() {
        let json = r#"[["a",{"mode":420,"origin":{"Kept":"d"},"stamp":[1,2,3,4]}]]"#;
        let manifest: Manifest = serde_json::from_str(json).unwrap();
        assert!(manifest[0].1.stat == FileStat { inode: 1, size_bytes: 2, mtime_ns: 3, ctime_ns: 4 });
        assert_eq!(serde_json::to_string(&manifest).unwrap(), json);
    }
}
