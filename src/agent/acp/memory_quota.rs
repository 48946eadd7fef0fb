//! Limits the memory that all agents together can make the supervisor retain. A reserve per quota
//! prevents one agent from starving the others.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::api::limits::{MAX_PENDING_BYTES, MIB};

/// The bytes that each quota can use without allocating from the shared pool.
const RESERVED_BYTES: usize = MIB;
/// The pool is global, because all supervisors in a process share its memory.
static SHARED_REMAINING_BYTES: AtomicUsize = AtomicUsize::new(MAX_PENDING_BYTES);

#[derive(Default)]
pub(super) struct MemoryQuota {
    used_bytes: usize,
}

impl MemoryQuota {
    pub(super) fn get_used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// Returns a snapshot of the available bytes. Other threads can allocate from the pool concurrently.
    pub(super) fn get_remaining_bytes(&self) -> usize {
        RESERVED_BYTES.saturating_sub(self.used_bytes) + SHARED_REMAINING_BYTES.load(Ordering::Relaxed)
    }

    /// Returns false, and changes nothing, if the shared pool cannot cover `used_bytes`.
    #[must_use]
    pub(super) fn try_set_usage(&mut self, used_bytes: usize) -> bool {
        let old_shared_bytes = self.used_bytes.saturating_sub(RESERVED_BYTES);
        let new_shared_bytes = used_bytes.saturating_sub(RESERVED_BYTES);
        let is_granted = SHARED_REMAINING_BYTES
            .try_update(Ordering::Relaxed, Ordering::Relaxed, |remaining_bytes| {
                (remaining_bytes + old_shared_bytes).checked_sub(new_shared_bytes)
            })
            .is_ok();
        if is_granted {
            self.used_bytes = used_bytes;
        }
        is_granted
    }

    pub(super) fn release_bytes(&mut self, byte_count: usize) {
        let is_released = self.try_set_usage(self.used_bytes - byte_count);
        debug_assert!(is_released, "reducing the usage always succeeds");
    }
}

impl Drop for MemoryQuota {
    fn drop(&mut self) {
        self.release_bytes(self.used_bytes);
    }
}
