//! Lists jobs and sessions, newest first. The cost of a page does not depend on the size of the store.

use rusqlite::{Row, params};
use serde::de::DeserializeOwned;

use super::database::convert_to_timestamp;
use super::retention::SESSIONS_WITH_CHANGES_SQL;
use super::{Database, StoreError};
use crate::api::{JobRow, SessionRow, SessionState};

const JOB_ROWS_SQL: &str = "SELECT jobs.seq, jobs.id, session, status, error, agent, jobs.started, task
                        FROM jobs CROSS JOIN sessions ON sessions.id = session";

impl Database {
    /// Returns up to `limit` jobs before `cursor`. If the disk is not writable, a dead supervisor's jobs are
    /// still listed as running; [`Self::load_job`] reports them as interrupted.
    pub(crate) fn list_jobs(&self, cursor: Option<u64>, limit: u32) -> Result<Vec<JobRow>, StoreError> {
        self.try_recover_interrupted_jobs();
        let mut statement = self
            .connection
            .prepare_cached(&format!("{JOB_ROWS_SQL} WHERE jobs.seq < ? ORDER BY jobs.seq DESC LIMIT ?"))?;
        statement.query_and_then(params![compute_upper_bound(cursor), limit], parse_job_row)?.collect()
    }

    /// Returns the running jobs, and the interrupted jobs whose session has been neither continued nor
    /// closed.
    pub(crate) fn list_open_jobs(&self, limit: u32) -> Result<Vec<JobRow>, StoreError> {
        self.try_recover_interrupted_jobs();
        let mut statement = self.connection.prepare_cached(&format!(
            "{JOB_ROWS_SQL} WHERE is_open ORDER BY ended IS NULL DESC, jobs.seq DESC LIMIT ?"
        ))?;
        statement.query_and_then([limit], parse_job_row)?.collect()
    }

    /// Returns the latest job of each session with staged changes, if that job has ended.
    pub(crate) fn list_jobs_with_changes(&self, limit: u32) -> Result<Vec<JobRow>, StoreError> {
        let mut statement = self.connection.prepare_cached(&format!(
            "{JOB_ROWS_SQL} WHERE jobs.seq IN (SELECT max(seq) FROM jobs WHERE session IN ({SESSIONS_WITH_CHANGES_SQL}) GROUP BY session)
             AND ended IS NOT NULL ORDER BY jobs.seq DESC LIMIT ?"
        ))?;
        statement.query_and_then([limit], parse_job_row)?.collect()
    }

    pub(crate) fn list_sessions(
        &self,
        cursor: Option<u64>,
        limit: u32,
    ) -> Result<Vec<SessionRow>, StoreError> {
        let mut statement = self.connection.prepare_cached(
            "SELECT seq, id, closed IS NOT NULL, agent, started, (SELECT count(*) FROM jobs WHERE session = sessions.id),
                    (SELECT task FROM jobs WHERE session = sessions.id ORDER BY seq DESC LIMIT 1)
             FROM sessions WHERE seq < ? ORDER BY seq DESC LIMIT ?",
        )?;
        let parse_session_row = |row: &Row<'_>| {
            let (cursor, id, is_closed, agent, started, jobs, task): (i64, String, bool, _, _, u32, _) =
                row.try_into()?;
            let session_id = id.into();
            let state = match is_closed {
                true => SessionState::Closed,
                false if self.is_session_live(&session_id)? => SessionState::Live,
                false => SessionState::Stopped,
            };
            Ok(SessionRow {
                cursor: cursor as u64,
                session_id,
                state,
                agent,
                started: convert_to_timestamp(started),
                jobs: jobs.into(),
                task,
            })
        };
        statement.query_and_then(params![compute_upper_bound(cursor), limit], parse_session_row)?.collect()
    }
}

fn parse_job_row(row: &Row<'_>) -> Result<JobRow, StoreError> {
    let (cursor, id, session, status, code, agent, started, task): (
        i64,
        String,
        String,
        _,
        Option<String>,
        _,
        _,
        _,
    ) = row.try_into()?;
    Ok(JobRow {
        cursor: cursor as u64,
        job_id: id.into(),
        session_id: session.into(),
        status: parse_wire_name(status)?,
        code: code.map(parse_wire_name).transpose()?,
        agent,
        started: convert_to_timestamp(started),
        task,
        next: None,
    })
}

fn parse_wire_name<T: DeserializeOwned>(name: String) -> serde_json::Result<T> {
    serde_json::from_value(name.into())
}

fn compute_upper_bound(cursor: Option<u64>) -> i64 {
    cursor.and_then(|cursor| i64::try_from(cursor).ok()).filter(|cursor| *cursor > 0).unwrap_or(i64::MAX)
}
