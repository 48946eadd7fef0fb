//! Reserves enough disk space to record a job's completion, and to review or discard an output that fills
//! the disk.

use std::path::Path;
use std::{fs, io};

use super::Stage;
use crate::os::files;

/// A file in the stage that occupies `RESERVE_BYTES` until the disk is full.
const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES: u64 = 512 << 10;

/// Space that storing a file's content must leave for the change set and the database.
const MIN_FREE_BYTES: u64 = RESERVE_BYTES / 2;

impl Stage {
    /// Releases the reserve if the disk is full, and creates it if the disk has enough free space.
    pub(super) fn adjust_reserve(&self) -> io::Result<()> {
        let path = self.directory.join(RESERVE_FILE);
        let free_bytes = read_free_bytes(&self.directory)?;
        if free_bytes < RESERVE_BYTES {
            self.release_reserve()
        } else if free_bytes > 4 * RESERVE_BYTES && !path.exists() {
            fs::write(path, vec![0; RESERVE_BYTES as usize])
        } else {
            Ok(())
        }
    }

    pub(super) fn release_reserve(&self) -> io::Result<()> {
        files::remove_path(&self.directory.join(RESERVE_FILE))
    }
}

/// Fails if writing `byte_count` bytes to `directory` would leave less than `MIN_FREE_BYTES`.
pub(super) fn require_space(directory: &Path, byte_count: u64) -> io::Result<()> {
    if byte_count.saturating_add(MIN_FREE_BYTES) <= read_free_bytes(directory)? {
        return Ok(());
    }
    Err(io::Error::new(
        io::ErrorKind::StorageFull,
        format!("insufficient disk space to store {byte_count} bytes"),
    ))
}

fn read_free_bytes(directory: &Path) -> io::Result<u64> {
    let statistics = nix::sys::statvfs::statvfs(directory)?;
    // Some file systems report zero blocks.
    if statistics.blocks() == 0 {
        return Ok(u64::MAX);
    }
    // The integer widths of the block count and the block size differ between platforms.
    let free_bytes = u128::from(statistics.blocks_available()) * u128::from(statistics.fragment_size());
    Ok(free_bytes.try_into().unwrap_or(u64::MAX))
}
