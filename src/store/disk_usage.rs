//! The disk usage of session directories, and the queries that decide which directories must be retained.
//!
//! A read-only database reports no usage. Nothing can be evicted from it, and it may predate `disk_bytes`.

use rusqlite::{OptionalExtension, params};

use super::{Database, StoreError, StoredSession};
use crate::api::{JobId, SessionId};

const MAX_MEASURED_SESSION_COUNT: u32 = 256;

/// Joins each session to its latest job, if ended. Excludes sessions with unapplied changes, and sessions
/// that a running plan or loop may still need for a check.
const IDLE_SESSIONS_SQL: &str = "
    CROSS JOIN jobs ON jobs.seq = (SELECT max(seq) FROM jobs WHERE session = sessions.id)
    WHERE NOT has_changes AND jobs.ended IS NOT NULL AND NOT EXISTS (
        SELECT 1 FROM jobs AS running INDEXED BY unfinished_jobs CROSS JOIN sessions AS host ON host.id = running.session
        WHERE running.ended IS NULL AND running.owner = jobs.owner AND running.seq < jobs.seq AND host.conversation = '')";
/// Selects the session of the job that ended last.
const LATEST_SESSION_SQL: &str =
    "SELECT session FROM jobs WHERE ended IS NOT NULL ORDER BY ended DESC LIMIT 1";
const MADE_CHANGES_SQL: &str = "(jobs.ending ->> '$.result.changeSetHash' IS NOT NULL)";

#[derive(Default)]
pub(crate) struct DiskTotals {
    /// Total bytes of the output, events, results and audit log content of all ended jobs.
    pub content_bytes: u64,
    /// Total bytes of the directories of all measured sessions that have no unapplied changes.
    pub session_bytes: u64,
}

pub(crate) struct SessionUsage {
    pub id: SessionId,
    pub disk_bytes: u64,
    pub ended_at: jiff::Timestamp,
    /// Whether the session's latest job made staged changes that have since been applied or discarded.
    pub is_applied: bool,
    pub is_latest: bool,
    pub is_live: bool,
}

/// Determines which of a session's directories must be retained.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SessionStatus {
    /// The session has no row, because its startup is in progress or was interrupted.
    Unknown,
    Open,
    ClosedWithChanges,
    Closed,
}

impl Database {
    /// Returns a batch of the sessions whose directories may have changed since they were measured.
    pub(crate) fn list_unmeasured_sessions(&self) -> Result<Vec<StoredSession>, StoreError> {
        if self.is_read_only {
            return Ok(Vec::new());
        }
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT sessions.id FROM sessions INDEXED BY unmeasured_sessions {IDLE_SESSIONS_SQL} AND disk_bytes IS NULL LIMIT ?"
        ))?;
        let ids = statement.query_map([MAX_MEASURED_SESSION_COUNT], |row| row.get::<_, String>(0))?;
        ids.map(|id| Ok(self.load_session(&id?.into())?.0)).collect()
    }

    pub(crate) fn set_disk_bytes(&self, sizes: &[(SessionId, u64)]) -> Result<(), StoreError> {
        self.run_write(|| {
            let mut statement = self
                .connection
                .prepare_cached("UPDATE sessions SET disk_bytes = iif(closed IS NULL, ?, 0) WHERE id = ?")?;
            for (id, disk_bytes) in sizes {
                statement.execute(params![*disk_bytes as i64, id.as_str()])?;
            }
            Ok(())
        })
    }

    pub(crate) fn read_disk_totals(&self) -> Result<DiskTotals, StoreError> {
        if self.is_read_only {
            return Ok(DiskTotals::default());
        }
        let mut statement = self.connection.prepare_cached(
            "SELECT content_bytes, (SELECT coalesce(sum(disk_bytes), 0) FROM sessions WHERE disk_bytes > 0 AND has_changes = 0) FROM totals",
        )?;
        let (content_bytes, session_bytes): (i64, i64) = statement.query_row([], |row| row.try_into())?;
        Ok(DiskTotals { content_bytes: content_bytes as u64, session_bytes: session_bytes as u64 })
    }

    pub(crate) fn list_session_usage(&self) -> Result<Vec<SessionUsage>, StoreError> {
        if self.is_read_only {
            return Ok(Vec::new());
        }
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT sessions.id, disk_bytes, jobs.ended, {MADE_CHANGES_SQL}, sessions.id = ({LATEST_SESSION_SQL})
             FROM sessions INDEXED BY sessions_on_disk {IDLE_SESSIONS_SQL} AND disk_bytes > 0"
        ))?;
        let mut sessions = Vec::new();
        for row in statement.query_map([], |row| <(String, i64, i64, bool, bool)>::try_from(row))? {
            let (id, disk_bytes, ended, is_applied, is_latest) = row?;
            let id = SessionId::from(id);
            sessions.push(SessionUsage {
                is_live: self.is_session_live(&id)?,
                id,
                disk_bytes: disk_bytes as u64,
                ended_at: super::database::convert_to_timestamp(ended),
                is_applied,
                is_latest,
            });
        }
        Ok(sessions)
    }

    /// Returns whether the job of `group` is running, was interrupted, has unapplied changes, or is the
    /// latest ended job and made no changes.
    pub(crate) fn is_run_needed(&self, group: &SessionId) -> Result<bool, StoreError> {
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT 1 FROM sessions CROSS JOIN jobs ON session = sessions.id
             WHERE sessions.id = ? AND (has_changes OR is_open OR (sessions.id = ({LATEST_SESSION_SQL}) AND NOT {MADE_CHANGES_SQL}))"
        ))?;
        Ok(statement.exists([group.as_str()])?)
    }

    pub(crate) fn read_session_status(&self, id: &SessionId) -> Result<SessionStatus, StoreError> {
        // A connection to a deleted database does not see the sessions of its replacement.
        self.open_files.check_identities()?;
        if self.is_read_only {
            return Ok(SessionStatus::Open);
        }
        let mut statement = self
            .connection
            .prepare_cached("SELECT closed IS NOT NULL, has_changes FROM sessions WHERE id = ?")?;
        Ok(match statement.query_row([id.as_str()], |row| <(bool, bool)>::try_from(row)).optional()? {
            None => SessionStatus::Unknown,
            Some((false, _)) => SessionStatus::Open,
            Some((true, true)) => SessionStatus::ClosedWithChanges,
            Some((true, false)) => SessionStatus::Closed,
        })
    }

    /// Closes the sessions and clears `has_changes`, so that any cleanup may remove their directories.
    pub(crate) fn abandon_sessions(&self, ids: &[SessionId]) -> Result<(), StoreError> {
        self.run_write(|| {
            for id in ids {
                self.mark_session_closed(id)?;
                self.set_has_changes(id, false)?;
            }
            Ok(())
        })
    }

    /// Clears `has_changes` for the session of `job`, unless a later job may have made new changes.
    pub(crate) fn clear_changes(&self, job: &JobId) -> Result<(), StoreError> {
        let statement = "UPDATE sessions SET has_changes = 0 WHERE id = (SELECT session FROM jobs WHERE id = ?1)
                         AND ?1 = (SELECT id FROM jobs WHERE session = sessions.id ORDER BY seq DESC LIMIT 1)";
        self.run_write(|| Ok(self.connection.execute(statement, [job.as_str()]).map(drop)?))
    }

    /// Returns whether the supervisor that ran `job` is alive.
    pub(crate) fn is_job_owner_alive(&self, job: &JobId) -> Result<bool, StoreError> {
        Ok(super::locks::is_locked(&self.load_job(job)?.owner_directory)?)
    }
}
