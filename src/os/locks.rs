//! Advisory file locks with a timeout. A suspended process keeps its locks, so no wait may be unbounded.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(4);

#[derive(Clone, Copy)]
pub(crate) enum LockMode {
    Shared,
    Exclusive,
}

/// Locks the file or directory at `path` until the returned file is dropped.
/// Fails with `WouldBlock` if a conflicting lock is still held after `timeout`.
pub(crate) fn acquire_lock(path: &Path, mode: LockMode, timeout: Duration) -> io::Result<File> {
    let file = File::open(path)?;
    let deadline = Instant::now() + timeout;
    let mut poll_interval = MIN_POLL_INTERVAL;
    loop {
        let result = match mode {
            LockMode::Shared => file.try_lock_shared(),
            LockMode::Exclusive => file.try_lock(),
        };
        match result {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => {
                let message = format!("{} is still locked after {} s", path.display(), timeout.as_secs());
                return Err(io::Error::new(io::ErrorKind::WouldBlock, message));
            }
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(poll_interval);
                poll_interval = MAX_POLL_INTERVAL.min(poll_interval * 2);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acquire_lock_times_out_only_when_modes_conflict() {
        let directory = tempfile::tempdir().unwrap();
        let try_mode = |mode| acquire_lock(directory.path(), mode, Duration::from_millis(5));
        let _shared_lock = try_mode(LockMode::Shared).unwrap();
        assert!(try_mode(LockMode::Shared).is_ok());
        assert_eq!(try_mode(LockMode::Exclusive).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
}
