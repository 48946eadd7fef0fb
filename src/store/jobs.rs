//! Reads and writes the `sessions` and `jobs` tables.

use std::path::PathBuf;

use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::database::get_now_ms;
use super::{Database, JobStream, StoreError, locks};
use crate::api::{
    Access, Code, Error, JobId, JobResult, JobView, Node, PhaseView, RouteView, Routing, SessionId,
    SessionPermissions, Status,
};
use crate::os::files;
use crate::text;

#[derive(Clone)]
pub(crate) struct StoredSession {
    pub id: SessionId,
    pub agent: String,
    /// Empty for a group, which has no agent.
    pub agent_session_id: String,
    pub permissions: SessionPermissions,
}

pub(crate) struct NewJob {
    pub id: JobId,
    pub session: StoredSession,
    pub request_id: Option<String>,
    /// Distinguishes a retried call from a different call with the same `request_id`.
    pub request_digest: String,
    pub task: String,
    pub route: Option<(Routing, RouteView)>,
}

pub(crate) struct StoredJob {
    pub id: JobId,
    pub session: SessionId,
    pub agent: String,
    /// The instance directory of the supervisor that owns the job.
    pub owner_directory: PathBuf,
    pub route: Option<RouteView>,
    pub completion: Option<JobCompletion>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobCompletion {
    pub status: Status,
    pub result: JobResult,
    pub error: Option<Error>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<PhaseView>,
    /// The offset of the final message in the output stream. `result.text` contains a prefix of that
    /// message.
    pub message_offset: u64,
    pub message_bytes: u64,
    /// Whether the job is staged and the final scan found no changes in its copy.
    #[serde(skip)]
    pub leaves_no_changes: bool,
}

impl Database {
    pub(crate) fn add_job(&mut self, job: &NewJob) -> Result<(), StoreError> {
        let owner = self.register_instance()?.get_id();
        let NewJob { id, session, request_id, request_digest, task, route } = job;
        self.recover_interrupted_jobs()?;
        self.run_write(|| {
            if let Some((routing, view)) = route {
                self.add_route(id, routing, view)?;
            }
            self.resolve_interrupted_jobs(&session.id)?;
            self.connection
                .prepare_cached(
                    "INSERT OR IGNORE INTO sessions (id, agent, conversation, started, terms) VALUES (?, ?, ?, ?, ?)",
                )?
                .execute(params![session.id.as_str(), session.agent, session.agent_session_id, get_now_ms(), serde_json::to_string(&session.permissions)?])?;
            // The flag is set before the job runs, so that retention skips a copy whose supervisor was
            // killed.
            if session.permissions.access == Access::Staged && !session.agent_session_id.is_empty() {
                self.set_has_changes(&session.id, true)?;
            }
            self.connection
                .prepare_cached(
                    "INSERT INTO jobs (id, session, owner, request_id, request_digest, task, status, started)
                     VALUES (?, ?, ?, ?, ?, ?, 'running', ?)",
                )?
                .execute(params![
                    id.as_str(),
                    session.id.as_str(),
                    owner,
                    request_id,
                    request_digest,
                    task,
                    get_now_ms()
                ])?;
            Ok(())
        })
    }

    /// Appends the job's final `events` and stores its `completion`.
    pub(crate) fn complete_job(
        &self,
        id: &JobId,
        events: &str,
        completion: &JobCompletion,
    ) -> Result<(), StoreError> {
        self.run_write(|| self.append_completion(id, events, completion))
    }

    pub(super) fn append_completion(
        &self,
        id: &JobId,
        events: &str,
        completion: &JobCompletion,
    ) -> Result<(), StoreError> {
        self.append_block(id, JobStream::Events, events)?;
        self.set_completion(id, completion)
    }

    fn set_completion(&self, id: &JobId, completion: &JobCompletion) -> Result<(), StoreError> {
        // A job can complete twice, because an ungated action fails it retroactively. Its previous size is
        // therefore subtracted from the total first.
        let adjust_total_bytes = |sign: i8| {
            let statement = "UPDATE totals SET content_bytes = content_bytes + ? * coalesce((SELECT bytes FROM jobs WHERE id = ?), 0)";
            self.connection.prepare_cached(statement)?.execute(params![sign, id.as_str()])
        };
        adjust_total_bytes(-1)?;
        let code = completion.error.as_ref().map(|error| text::get_wire_name(&error.code));
        self.connection
            .prepare_cached(
                "UPDATE jobs SET status = ?2, error = ?3, ended = ?4, ending = ?5, is_open = ?3 IS 'interrupted', bytes = octet_length(?5)
                 + (SELECT coalesce(sum(octet_length(text)), 0) FROM blocks WHERE job = ?1)
                 + (SELECT coalesce(sum(octet_length(content)), 0) FROM ledger WHERE job = ?1) WHERE id = ?1",
            )?
            .execute(params![id.as_str(), text::get_wire_name(&completion.status), code, get_now_ms(), serde_json::to_string(completion)?])?;
        adjust_total_bytes(1)?;
        self.connection
            .prepare_cached(
                "UPDATE sessions SET disk_bytes = NULL WHERE id = (SELECT session FROM jobs WHERE id = ?)",
            )?
            .execute([id.as_str()])?;
        if completion.leaves_no_changes {
            let statement =
                "UPDATE sessions SET has_changes = 0 WHERE id = (SELECT session FROM jobs WHERE id = ?)";
            self.connection.prepare_cached(statement)?.execute([id.as_str()])?;
        }
        self.record_unreported_usage(id)
    }

    /// Reports a dead supervisor's job as interrupted, even if that status cannot be written.
    pub(crate) fn load_job(&self, id: &JobId) -> Result<StoredJob, StoreError> {
        let read_job = || Ok::<_, StoreError>(self.find_job(id)?.ok_or_else(|| id.build_unknown_error())?);
        let stored_job = read_job()?;
        if stored_job.completion.is_some() || locks::is_locked(&stored_job.owner_directory)? {
            return Ok(stored_job);
        }
        self.try_recover_interrupted_jobs();
        let mut stored_job = read_job()?;
        if stored_job.completion.is_none() {
            stored_job.completion = Some(self.build_interrupted_completion(id)?);
        }
        Ok(stored_job)
    }

    pub(super) fn find_job(&self, id: &JobId) -> Result<Option<StoredJob>, StoreError> {
        let columns: Option<(String, String, String, Option<String>)> = self
            .connection
            .prepare_cached("SELECT session, agent, owner, ending FROM jobs JOIN sessions ON sessions.id = session WHERE jobs.id = ?")?
            .query_row([id.as_str()], |row| row.try_into())
            .optional()?;
        let Some((session, agent, owner, completion)) = columns else { return Ok(None) };
        let completion = completion.as_deref().map(serde_json::from_str).transpose()?;
        Ok(Some(StoredJob {
            id: id.clone(),
            session: session.into(),
            agent,
            owner_directory: self.build_instance_path(&owner),
            route: self.find_route(id)?,
            completion,
        }))
    }

    /// Removes the session's interrupted jobs from the list of open jobs, after a follow-up or a close.
    fn resolve_interrupted_jobs(&self, session: &SessionId) -> Result<(), StoreError> {
        let statement = "UPDATE jobs INDEXED BY open_jobs SET is_open = 0 WHERE session = ? AND is_open AND ended IS NOT NULL";
        Ok(self.connection.prepare_cached(statement)?.execute([session.as_str()]).map(drop)?)
    }

    /// Returns the job that was started with `request_id`. Fails if its arguments do not match `digest`.
    pub(crate) fn find_job_by_request_id(
        &self,
        request_id: &str,
        digest: &str,
    ) -> Result<Option<JobId>, StoreError> {
        let columns: Option<(String, String)> = self
            .connection
            .prepare_cached("SELECT id, request_digest FROM jobs WHERE request_id = ?")?
            .query_row([request_id], |row| row.try_into())
            .optional()?;
        match columns {
            Some((id, stored_digest)) if stored_digest != digest => {
                Err(StoreError::RequestIdReused { request_id: request_id.into(), job_id: id.into() })
            }
            columns => Ok(columns.map(|(id, _)| id.into())),
        }
    }

    /// Returns the session, and whether it is closed.
    pub(crate) fn load_session(&self, id: &SessionId) -> Result<(StoredSession, bool), StoreError> {
        let columns = self
            .connection
            .prepare_cached(
                "SELECT agent, conversation, terms, closed IS NOT NULL FROM sessions WHERE id = ?",
            )?
            .query_row([id.as_str()], |row| row.try_into())
            .optional()?;
        let (agent, agent_session_id, permissions, is_closed): (_, _, String, _) =
            columns.ok_or_else(|| StoreError::UnknownSession { session_id: id.clone() })?;
        let permissions = serde_json::from_str(&permissions)?;
        Ok((StoredSession { id: id.clone(), agent, agent_session_id, permissions }, is_closed))
    }

    /// While `has_changes` is set, the session's jobs cannot be deleted.
    pub(crate) fn set_has_changes(&self, id: &SessionId, has_changes: bool) -> Result<(), StoreError> {
        self.open_files.check_identities()?;
        // The flag is not cleared while a job runs, because that job may make new changes.
        let statement = "UPDATE sessions SET has_changes = ?2 WHERE id = ?1
                         AND (?2 OR NOT EXISTS (SELECT 1 FROM jobs WHERE session = ?1 AND ended IS NULL))";
        Ok(self.connection.prepare_cached(statement)?.execute(params![id.as_str(), has_changes]).map(drop)?)
    }

    pub(crate) fn find_running_job(&self, session: &SessionId) -> Result<Option<JobId>, StoreError> {
        self.recover_interrupted_jobs()?;
        let mut statement =
            self.connection.prepare_cached("SELECT id FROM jobs WHERE session = ? AND ended IS NULL")?;
        Ok(statement.query_row([session.as_str()], |row| row.get::<_, String>(0)).optional()?.map(Into::into))
    }

    pub(crate) fn close_session(&self, id: &SessionId) -> Result<(), StoreError> {
        self.recover_interrupted_jobs()?;
        self.run_write(|| self.mark_session_closed(id))?;
        self.remove_session_lock(id)
    }

    pub(super) fn mark_session_closed(&self, id: &SessionId) -> Result<(), StoreError> {
        self.connection
            .prepare_cached("UPDATE sessions SET closed = coalesce(closed, ?), disk_bytes = 0 WHERE id = ?")?
            .execute(params![get_now_ms(), id.as_str()])?;
        self.resolve_interrupted_jobs(id)
    }

    /// Returns the error code of the session's latest job, or `None` if that job has no error.
    pub(crate) fn find_latest_error_code(&self, session: &SessionId) -> Result<Option<Code>, StoreError> {
        self.recover_interrupted_jobs()?;
        let mut statement = self
            .connection
            .prepare_cached("SELECT ending FROM jobs WHERE session = ? ORDER BY seq DESC LIMIT 1")?;
        let completion: Option<Option<String>> =
            statement.query_row([session.as_str()], |row| row.get(0)).optional()?;
        let Some(completion) = completion.flatten() else { return Ok(None) };
        Ok(serde_json::from_str::<JobCompletion>(&completion)?.error.map(|error| error.code))
    }

    pub(crate) fn remove_session_lock(&self, id: &SessionId) -> Result<(), StoreError> {
        Ok(files::remove_path(&self.build_session_lock_path(id))?)
    }
}

impl StoredJob {
    pub(crate) fn build_view(&self) -> JobView {
        let mut view = JobView::new(self.id.clone(), self.session.clone(), Status::Running);
        view.agent = Some(self.agent.clone());
        view.route = self.route.clone();
        match &self.completion {
            Some(completion) => {
                completion.populate_view(&mut view);
                view.omit(0, completion.message_offset);
            }
            None => view.activity = Some("its supervisor does not respond".into()),
        }
        view
    }
}

impl JobCompletion {
    pub(crate) fn populate_view(&self, view: &mut JobView) {
        view.status = self.status;
        view.result = Some(self.result.clone());
        view.error = self.error.clone();
        view.output_end = self.message_offset;
        view.nodes = self.nodes.clone();
        view.phases = self.phases.clone();
        let prefix_bytes = self.result.text.len() as u64;
        view.omit(self.message_offset + prefix_bytes, self.message_bytes.saturating_sub(prefix_bytes));
    }
}
