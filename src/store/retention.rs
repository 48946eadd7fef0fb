//! Deletes a job's content, on request or by retention, without breaking the audit log's hash chain.

use std::fs::{self, File};
use std::path::Path;

use rusqlite::{Connection, OptionalExtension};
use serde_json::json;

use super::database::get_now_ms;
use super::{Database, StoreError, file, locks};
use crate::api::{JobId, SessionId};
use crate::config::Retention;
use crate::gate::JobEvent;
use crate::os::files;

// Empty marker files record the cleanup that a deletion still needs. They are created before the deletion
// commits, so they survive a crash, and finding them does not depend on the size of the store.
const UNSCRUBBED_MARKER: &str = "unscrubbed";
/// A directory with one marker for each session whose last job was deleted.
const EMPTY_SESSIONS_DIRECTORY: &str = "emptied";
pub(super) const SESSIONS_WITH_CHANGES_SQL: &str = "SELECT id FROM sessions WHERE has_changes";

impl Database {
    /// Returns the job's session, and whether that session has other jobs.
    pub(crate) fn delete_job(&self, job: &JobId, reason: &str) -> Result<(SessionId, bool), StoreError> {
        self.flush_retry_queue()?;
        self.recover_interrupted_jobs()?;
        if self.load_job(job)?.completion.is_none() {
            return Err(StoreError::JobRunning { job_id: job.clone() });
        }
        if self
            .connection
            .prepare_cached(&format!(
                "SELECT 1 FROM jobs WHERE id = ? AND session IN ({SESSIONS_WITH_CHANGES_SQL})"
            ))?
            .exists([job.as_str()])?
        {
            return Err(StoreError::UnappliedChanges { job_id: job.clone() });
        }
        // The lock prevents `scrub_deleted_content` from removing the marker before this transaction
        // commits.
        let _lock = locks::acquire_lock(&self.state_directory)?;
        self.run_write(|| {
            mark_unscrubbed(&self.state_directory)?;
            let execute_for_job =
                |statement: &str| self.connection.prepare_cached(statement)?.execute([job.as_str()]);
            let session = self.find_job(job)?.ok_or_else(|| job.build_unknown_error())?.session;
            execute_for_job(
                "UPDATE totals SET content_bytes = content_bytes - (SELECT bytes FROM jobs WHERE id = ?)",
            )?;
            execute_for_job("DELETE FROM jobs WHERE id = ?")?;
            execute_for_job("DELETE FROM blocks WHERE job = ?")?;
            let erased = execute_for_job(
                "UPDATE ledger SET salt = NULL, content = NULL WHERE job = ? AND content IS NOT NULL",
            )?;
            self.append_entry(job, json!(JobEvent::Forget { erased, reason: reason.into() }))?;
            let has_other_jobs = self.has_jobs(&session)?;
            if !has_other_jobs {
                files::create_private_directory(&self.state_directory.join(EMPTY_SESSIONS_DIRECTORY))?;
                File::create(self.state_directory.join(EMPTY_SESSIONS_DIRECTORY).join(session.as_str()))?;
            }
            Ok((session, has_other_jobs))
        })
    }

    /// Returns the sessions whose last job was deleted, and which `remove_session` has not removed yet.
    pub(crate) fn list_empty_sessions(&self) -> Result<Vec<SessionId>, StoreError> {
        let Ok(markers) = fs::read_dir(self.state_directory.join(EMPTY_SESSIONS_DIRECTORY)) else {
            return Ok(Vec::new());
        };
        let _lock = locks::acquire_lock(&self.state_directory)?;
        let mut empty_sessions = Vec::new();
        for marker in markers.flatten() {
            let session = marker.file_name().to_string_lossy().into_owned().into();
            if self.has_jobs(&session)? {
                files::remove_path(&marker.path())?
            } else {
                empty_sessions.push(session)
            }
        }
        Ok(empty_sessions)
    }

    fn has_jobs(&self, session: &SessionId) -> Result<bool, StoreError> {
        Ok(self
            .connection
            .prepare_cached("SELECT 1 FROM jobs WHERE session = ?")?
            .exists([session.as_str()])?)
    }

    /// Deletes the row of `session`, unless the session still has jobs.
    pub(crate) fn remove_session(&self, session: &SessionId) -> Result<(), StoreError> {
        let statement =
            "DELETE FROM sessions WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM jobs WHERE session = ?1)";
        self.run_write(|| Ok(self.connection.execute(statement, [session.as_str()])?))?;
        Ok(files::remove_path(&self.state_directory.join(EMPTY_SESSIONS_DIRECTORY).join(session.as_str()))?)
    }

    /// Releases free pages and truncates the write-ahead log, which still contains deleted content. If a
    /// reader blocks the checkpoint, a later call by any process completes it.
    pub(crate) fn scrub_deleted_content(&self) -> Result<(), StoreError> {
        if !self.state_directory.join(UNSCRUBBED_MARKER).exists() {
            return Ok(());
        }
        let _lock = locks::acquire_lock(&self.state_directory)?;
        self.open_files.check_identities()?;
        scrub_files(&self.connection, &self.state_directory)
    }

    /// Returns the oldest ended job if it exceeds `retention.max_age`, or if all jobs together exceed
    /// `retention.max_bytes`. The size limit never selects the latest job, whose result may be unread. Jobs
    /// of sessions with staged changes are never selected.
    pub(crate) fn find_expired_job(&self, retention: &Retention) -> Result<Option<JobId>, StoreError> {
        let cutoff_ms = retention.max_age.map_or(0, |age| get_now_ms() - age.as_millis() as i64);
        let max_bytes = retention.max_bytes.map_or(i64::MAX, |bytes| bytes.min(i64::MAX as u64) as i64);
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT id FROM (SELECT id, ended FROM jobs WHERE ended IS NOT NULL AND session NOT IN ({SESSIONS_WITH_CHANGES_SQL})
                             ORDER BY ended LIMIT 1), totals
             WHERE ended < ? OR (content_bytes > ? AND ended < (SELECT max(ended) FROM jobs WHERE ended IS NOT NULL))",
        ))?;
        Ok(statement
            .query_row([cutoff_ms, max_bytes], |row| row.get::<_, String>(0))
            .optional()?
            .map(Into::into))
    }
}

/// The caller must hold the lock on `directory` until its transaction has committed.
pub(super) fn mark_unscrubbed(directory: &Path) -> Result<(), StoreError> {
    Ok(File::create(directory.join(UNSCRUBBED_MARKER)).map(drop)?)
}

/// The caller must hold the lock on `directory`.
pub(super) fn scrub_files(connection: &Connection, directory: &Path) -> Result<(), StoreError> {
    let mut vacuum = connection.prepare("PRAGMA incremental_vacuum")?;
    // Each step of the statement frees one page.
    for step in vacuum.query_map([], |_| Ok(()))? {
        step?;
    }
    // Waiting for a slow reader here would block the decisions of every supervisor.
    let is_busy: bool = file::run_with_short_timeout(connection, || {
        Ok(connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?)
    })?;
    if is_busy { Ok(()) } else { Ok(files::remove_path(&directory.join(UNSCRUBBED_MARKER))?) }
}
