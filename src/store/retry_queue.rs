//! Queues failed writes and retries them in order, so that the history stays complete after a transient
//! error.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde_json::Value;

use super::database::{convert_to_timestamp, get_now_ms};
use super::{Database, JobCompletion, JobStream, StoreError};
use crate::api::{JobId, UsageReport, limits};

/// Maximum bytes of queued writes. Job output may use half; the remainder is for audit log entries.
const MAX_QUEUED_BYTES: usize = 16 * limits::MIB;
/// The overhead in bytes that is added to the text size of each queued write.
const WRITE_OVERHEAD_BYTES: usize = 512;

/// The record of an event that has already happened, so a failed write must be retried. Approvals are not
/// deferred: a request whose approval cannot be recorded is denied.
pub(crate) enum DeferredWrite {
    /// A serialized and masked [`JobEvent`](crate::gate::JobEvent).
    AuditEntry(Value),
    Blocks {
        output: String,
        events: String,
    },
    Usage {
        agent: String,
        spending: UsageReport,
    },
    Completion {
        events: String,
        ending: Box<JobCompletion>,
    },
}

#[derive(Default)]
pub(super) struct RetryQueue {
    pending_writes: VecDeque<(JobId, Timestamp, DeferredWrite)>,
    /// Bytes submitted, including dropped writes, so that no block is queued after a dropped block.
    offered_bytes: usize,
}

impl Database {
    /// Executes `deferred_write`. After a transient error, queues it for a retry and returns the error.
    pub(crate) fn write_or_defer(
        &self,
        job: &JobId,
        deferred_write: DeferredWrite,
    ) -> Result<(), StoreError> {
        let time = convert_to_timestamp(get_now_ms());
        let execute_write = || self.run_write(|| self.execute_deferred_write(job, time, &deferred_write));
        // With the full busy timeout, each successive write would block the store's thread.
        let result = if self.has_deferred_writes() {
            self.run_with_short_timeout(execute_write)
        } else {
            execute_write()
        };
        if result.as_ref().is_err_and(StoreError::is_transient) {
            self.retry_queue.borrow_mut().push_write(job, time, deferred_write);
        }
        result
    }

    pub(super) fn has_deferred_writes(&self) -> bool {
        !self.retry_queue.borrow().pending_writes.is_empty()
    }

    pub(super) fn flush_retry_queue(&self) -> Result<(), StoreError> {
        let mut queue = self.retry_queue.borrow_mut();
        while let Some((job, time, deferred_write)) = queue.pending_writes.front() {
            match self.run_transaction(|| self.execute_deferred_write(job, *time, deferred_write)) {
                Err(error) if error.is_transient() => return Err(error),
                // Retrying a permanent error would block all later writes indefinitely.
                Err(error) => tracing::error!(%job, "a deferred write is dropped: {error}"),
                Ok(()) => {}
            }
            queue.pending_writes.pop_front();
        }
        queue.offered_bytes = 0;
        Ok(())
    }

    fn execute_deferred_write(
        &self,
        job: &JobId,
        time: Timestamp,
        deferred_write: &DeferredWrite,
    ) -> Result<(), StoreError> {
        match deferred_write {
            DeferredWrite::AuditEntry(content) => self.append_entry_at(job, time, content.clone()),
            DeferredWrite::Blocks { output, events } => {
                self.append_block(job, JobStream::Output, output)?;
                self.append_block(job, JobStream::Events, events)
            }
            DeferredWrite::Usage { agent, spending } => self.add_usage(job, agent, spending),
            DeferredWrite::Completion { events, ending } => self.append_completion(job, events, ending),
        }
    }
}

impl RetryQueue {
    fn push_write(&mut self, job: &JobId, time: Timestamp, deferred_write: DeferredWrite) {
        let (bytes, max_bytes) = match &deferred_write {
            DeferredWrite::AuditEntry(content) => (content.to_string().len(), MAX_QUEUED_BYTES),
            DeferredWrite::Blocks { output, events } => (output.len() + events.len(), MAX_QUEUED_BYTES / 2),
            DeferredWrite::Usage { .. } => (0, MAX_QUEUED_BYTES),
            // The number of completions is bounded, because no job can start while the queue is not empty.
            DeferredWrite::Completion { .. } => (0, usize::MAX),
        };
        self.offered_bytes += WRITE_OVERHEAD_BYTES + bytes;
        if self.offered_bytes <= max_bytes {
            self.pending_writes.push_back((job.clone(), time, deferred_write));
        } else {
            tracing::error!(%job, "a deferred write is dropped because the retry queue exceeds its limit of {max_bytes} bytes");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_queue_reserves_capacity_for_audit_entries() {
        let mut queue = RetryQueue::default();
        let text = "x".repeat(limits::MIB);
        let mut push_writes = |count: usize, deferred_write: &dyn Fn() -> DeferredWrite| {
            for _ in 0..count {
                queue.push_write(&JobId::random(), Timestamp::now(), deferred_write());
            }
            queue.pending_writes.len()
        };
        assert_eq!(
            push_writes(9, &|| DeferredWrite::Blocks { output: text.clone(), events: String::new() }),
            7
        );
        assert_eq!(
            push_writes(1, &|| DeferredWrite::Blocks { output: "x".into(), events: String::new() }),
            7
        );
        assert_eq!(push_writes(20, &|| DeferredWrite::AuditEntry(text.as_str().into())), 13);
    }
}
