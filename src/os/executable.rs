//! Detects that an executable was deleted or replaced, as an upgrade does.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The file that a path referred to when the snapshot was taken.
#[derive(Clone)]
pub(crate) struct ExecutableSnapshot {
    path: PathBuf,
    /// `None` if the file was already missing.
    identity: Option<FileIdentity>,
}

/// The identity of a file. Excludes the change time, which a new hard link also updates.
#[derive(Clone, Copy, PartialEq)]
struct FileIdentity {
    device: u64,
    inode: u64,
    size_bytes: u64,
    modified_seconds: i64,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "The executable {} was deleted or replaced while the server was running, so agents cannot use it for their tool calls. Restart the server; sessions can then be resumed.",
    path.display()
)]
pub(crate) struct ExecutableChanged {
    path: PathBuf,
}

impl ExecutableSnapshot {
    pub(crate) fn new(path: &Path) -> Self {
        Self { path: path.into(), identity: read_identity(path) }
    }

    pub(crate) fn verify_unchanged(&self) -> Result<(), ExecutableChanged> {
        if self.identity.is_some() && read_identity(&self.path) == self.identity {
            Ok(())
        } else {
            Err(ExecutableChanged { path: self.path.clone() })
        }
    }
}

fn read_identity(path: &Path) -> Option<FileIdentity> {
    let metadata = fs::metadata(path).ok()?;
    Some(FileIdentity {
        device: metadata.dev(),
        inode: metadata.ino(),
        size_bytes: metadata.len(),
        modified_seconds: metadata.mtime(),
    })
}
