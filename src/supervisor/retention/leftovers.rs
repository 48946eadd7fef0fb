//! Cleans up the job starts, session closes and applies that a supervisor's exit interrupted.

use std::collections::BTreeMap;
use std::fs;

use super::run_files::is_older_than;
use crate::api::{Code, JobRow, Result, SessionId};
use crate::store::SessionStatus;
use crate::supervisor::async_support::run_blocking;
use crate::supervisor::context::{Directories, RuntimeContext};
use crate::supervisor::services::Services;
use crate::supervisor::sessions::{
    abandon_sessions, close_idle_session, lock_session, remove_directories, remove_stage,
};

/// The store marks a session as having changes from before its job starts until the changes are applied.
/// Unmarks each session whose change set is empty. If `session_id` is set, checks only that session.
pub(super) async fn unlist_empty_changes(services: &Services, session_id: Option<&SessionId>) -> Result<()> {
    let mut result = Ok(());
    for job in services.store.run_operation(|database| database.list_jobs_with_changes(u32::MAX)).await? {
        if session_id.is_none_or(|id| *id == job.session_id) {
            result = result.and(unlist_if_empty(services, job).await);
        }
    }
    result
}

async fn unlist_if_empty(services: &Services, JobRow { job_id, session_id, .. }: JobRow) -> Result<()> {
    let stored_id = job_id.clone();
    if services.store.run_operation(move |database| database.is_job_owner_alive(&stored_id)).await? {
        return Ok(());
    }
    let context = services.context.clone();
    let stage_id = session_id.clone();
    let Some(stage) = run_blocking(move || context.open_stage(&stage_id)).await? else {
        return abandon_sessions(services, vec![session_id]).await;
    };
    // The copy of a killed job was never scanned.
    let has_changes = move || -> Result<_> {
        Ok(stage.has_recorded_changes()? || !stage.read_changes()?.changes.is_empty())
    };
    // If the scan fails, the session stays marked, so that its changes can be discarded.
    if run_blocking(has_changes).await.unwrap_or(true) {
        return Ok(());
    }
    services.store.run_operation(move |database| database.clear_changes(&job_id)).await
}

/// Removes the directories of sessions that are closed, or in which no job was created.
pub(super) async fn remove_leftover_directories(services: &Services) -> Result<()> {
    let context = services.context.clone();
    let mut result = Ok(());
    for (session_id, has_work_directory) in
        run_blocking(move || list_sessions_on_disk(&context.directories)).await
    {
        let removal_result = match read_session_status(services, &session_id).await? {
            SessionStatus::Open => continue,
            SessionStatus::ClosedWithChanges if !has_work_directory => continue,
            SessionStatus::ClosedWithChanges => close_idle_session(services, &session_id).await,
            SessionStatus::Closed => remove_abandoned_session(services, &session_id).await,
            SessionStatus::Unknown => remove_unknown_session(services, session_id).await,
        };
        if !removal_result.as_ref().is_err_and(|error| error.code == Code::SessionBusy) {
            result = result.and(removal_result);
        }
    }
    result
}

async fn read_session_status(services: &Services, session_id: &SessionId) -> Result<SessionStatus> {
    let session_id = session_id.clone();
    services.store.run_operation(move |database| database.read_session_status(&session_id)).await
}

async fn remove_abandoned_session(services: &Services, session_id: &SessionId) -> Result<()> {
    remove_stage(services, session_id).await?;
    close_idle_session(services, session_id).await
}

async fn remove_unknown_session(services: &Services, session_id: SessionId) -> Result<()> {
    // A start acquires this lock before it creates a directory.
    let _lock = lock_session(services, &session_id, None).await?;
    if read_session_status(services, &session_id).await? != SessionStatus::Unknown {
        return Ok(());
    }
    let context = services.context.clone();
    let stage_id = session_id.clone();
    let mut directories = context.directories.list_work_directories(&session_id);
    if !run_blocking(move || preserve_recent_changes(&context, &stage_id)).await? {
        directories.push(services.context.directories.get_stage_directory(&session_id));
    }
    remove_directories(directories).await?;
    services.store.run_operation(move |database| database.remove_session_lock(&session_id)).await
}

/// Closes the copy of an unknown session, and returns whether to retain its changes. The changes belong
/// to a renamed store that may be restored.
fn preserve_recent_changes(context: &RuntimeContext, session_id: &SessionId) -> Result<bool> {
    let Some(stage) = context.open_stage(session_id)? else { return Ok(false) };
    if is_older_than(&context.directories.get_stage_directory(session_id), context.retention.max_age) {
        return Ok(false);
    }
    stage.close_copy()
}

/// Maps each session that has a directory to whether any of its directories is in the work directory.
fn list_sessions_on_disk(directories: &Directories) -> BTreeMap<SessionId, bool> {
    let mut sessions = BTreeMap::new();
    for (parent, is_work_directory) in
        [(&directories.get_stages_directory(), false), (&directories.work, true)]
    {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if let Some(session_id) = SessionId::parse_id(name.trim_suffix(Directories::SUPPORT_SUFFIX)) {
                sessions.insert(session_id, is_work_directory);
            }
        }
    }
    sessions
}
