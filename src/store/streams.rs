//! Stores a job's output and events in blocks, and reads them in pages.

use rusqlite::params;

use super::{Database, StoreError};
use crate::api::{JobId, Page, limits};

/// The number of bytes retained at each end of a stream that exceeds the limit.
const MAX_STREAM_END_BYTES: i64 = limits::MAX_STORED_STREAM_BYTES as i64 / 2;

#[derive(Clone, Copy)]
pub(crate) enum JobStream {
    Output = 0,
    /// One JSON object per line.
    Events = 1,
}

impl Database {
    pub(super) fn append_block(&self, job: &JobId, stream: JobStream, text: &str) -> Result<(), StoreError> {
        if text.is_empty() {
            return Ok(());
        }
        let start = self.read_stream_length(job, stream)?;
        self.connection
            .prepare_cached(
                // The `SELECT` inserts nothing if the job has been deleted.
                "INSERT INTO blocks (job, stream, start, text) SELECT id, ?2, ?3, ?4 FROM jobs WHERE id = ?1",
            )?
            .execute(params![job.as_str(), stream as u8, start, text])?;
        let tail_start = start + text.len() as i64 - MAX_STREAM_END_BYTES;
        if tail_start > MAX_STREAM_END_BYTES {
            self.connection
                .prepare_cached(
                    "DELETE FROM blocks WHERE job = ? AND stream = ? AND start >= ? AND start < ?",
                )?
                .execute(params![job.as_str(), stream as u8, MAX_STREAM_END_BYTES, tail_start])?;
        }
        Ok(())
    }

    pub(crate) fn read_page(&self, job: &JobId, stream: JobStream, offset: u64) -> Result<Page, StoreError> {
        let total_bytes = self.read_stream_length(job, stream)? as u64;
        Page::check_offset(offset, total_bytes)?;
        let mut statement = self.connection.prepare_cached(
            "SELECT start, text FROM blocks WHERE job = ?1 AND stream = ?2
             AND start >= coalesce((SELECT max(start) FROM blocks WHERE job = ?1 AND stream = ?2 AND start <= ?3), 0)
             ORDER BY start",
        )?;
        let mut blocks = statement.query(params![job.as_str(), stream as u8, offset as i64])?;
        let mut text = String::new();
        let mut page_start = offset;
        while text.len() < limits::MAX_REPLY_BYTES
            && let Some(block) = blocks.next()?
        {
            let (start, block): (i64, String) = block.try_into()?;
            let start = start as u64;
            if text.is_empty() {
                page_start = page_start.max(start);
                text += Page::text_from(&block, (page_start - start).min(block.len() as u64))?;
            } else if start == page_start + text.len() as u64 {
                text += &block;
            } else {
                break;
            }
        }
        // A job of another supervisor may have appended output between the two queries.
        Ok(Page::new(&text, offset, page_start - offset, total_bytes.max(page_start + text.len() as u64)))
    }

    pub(super) fn read_stream_length(&self, job: &JobId, stream: JobStream) -> Result<i64, StoreError> {
        let mut statement = self.connection.prepare_cached(
            "SELECT coalesce((SELECT start + octet_length(text) FROM blocks WHERE job = ? AND stream = ? ORDER BY start DESC LIMIT 1), 0)",
        )?;
        Ok(statement.query_row(params![job.as_str(), stream as u8], |row| row.get(0))?)
    }
}
