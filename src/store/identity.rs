//! Detects that a connection's files were deleted or replaced. In WAL mode SQLite does not check this,
//! and commits to files that no other process can open.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{StoreError, file};

/// The files that a connection has open. While they are open, their inode numbers cannot be reused.
#[derive(Default)]
pub(super) struct OpenFiles(Vec<OpenFile>);

struct OpenFile {
    path: PathBuf,
    device: u64,
    inode: u64,
    min_bytes: u64,
}

impl OpenFiles {
    /// Reads the file identities. Must follow the first query, which creates the `-wal` and `-shm` files.
    pub(super) fn read_identities(directory: &Path) -> Result<Self, StoreError> {
        let mut files =
            vec![OpenFile::read_identity(file::build_database_path(directory), file::HEADER_BYTES)?];
        for suffix in ["wal", "shm"] {
            let path = file::build_sidecar_path(directory, suffix);
            // Another program may have changed the journal mode.
            if path.try_exists()? {
                files.push(OpenFile::read_identity(path, 0)?);
            }
        }
        Ok(Self(files))
    }

    /// Fails unless each path still refers to the open file.
    pub(super) fn check_identities(&self) -> Result<(), StoreError> {
        for file in &self.0 {
            let is_same = match fs::metadata(&file.path) {
                Ok(metadata) => {
                    metadata.dev() == file.device
                        && metadata.ino() == file.inode
                        && metadata.len() >= file.min_bytes
                }
                Err(error) if error.kind() == ErrorKind::NotFound => false,
                Err(error) => return Err(error.into()),
            };
            if !is_same {
                return Err(StoreError::Unlinked {
                    file_name: file.path.file_name().unwrap_or_default().into(),
                });
            }
        }
        Ok(())
    }
}

impl OpenFile {
    fn read_identity(path: PathBuf, min_bytes: u64) -> Result<Self, StoreError> {
        let metadata = fs::metadata(&path)?;
        Ok(Self { path, device: metadata.dev(), inode: metadata.ino(), min_bytes })
    }
}
