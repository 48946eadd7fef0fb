//! Locks and closes sessions, and removes their directories.

use std::path::PathBuf;
use std::sync::Arc;

use super::async_support::run_blocking;
use super::context::RuntimeContext;
use super::event_loop::Command;
use super::services::Services;
use crate::api::{Code, Result, SessionId};
use crate::os::files;
use crate::store::{SessionLock, StoredSession};

/// Returns `held_lock`, or else locks the session. Fails if the session is live in another supervisor.
pub(super) async fn lock_session(
    services: &Services,
    session_id: &SessionId,
    held_lock: Option<Arc<SessionLock>>,
) -> Result<Arc<SessionLock>> {
    if let Some(lock) = held_lock {
        return Ok(lock);
    }
    let session_id = session_id.clone();
    services.store.run_operation(move |database| database.lock_session(&session_id).map(Arc::new)).await
}

/// Closes the session. Fails if the session has a job, or is live in another supervisor.
pub(super) async fn close_idle_session(services: &Services, session_id: &SessionId) -> Result<()> {
    let (session, _) = services.load_session(session_id).await?;
    let build_command = |reply| Command::RemoveIdleSession { session_id: session_id.clone(), reply };
    let resources = services.event_loop.call_command(build_command).await??;
    if let Some(connection) = resources.connection {
        connection.close_session();
        connection.wait_for_exit().await;
    }
    let _lock = lock_session(services, session_id, resources.lock).await?;
    close_stage(services, session_id).await?;
    let session_id = session_id.clone();
    services.store.run_operation(move |database| database.close_session(&session_id)).await?;
    remove_directories(list_session_directories(&services.context, &session))
        .await
        .map_err(|error| error.code.error(format!("The session is closed. {}", error.message)))
}

/// Removes the session's staged copy. The change set is retained.
async fn close_stage(services: &Services, session_id: &SessionId) -> Result<()> {
    let context = services.context.clone();
    let stage_id = session_id.clone();
    let close_copy = move || {
        let Some(stage) = context.open_stage(&stage_id)? else { return Ok(None) };
        context.try_recover_apply();
        stage.close_copy().map(Some)
    };
    let Some(has_changes) = run_blocking(close_copy).await? else { return Ok(()) };
    services.set_has_changes(session_id, has_changes).await
}

/// Records that the sessions and their changes are no longer needed. Call this before removing their
/// directories: a later cleanup then finishes an interrupted removal.
pub(super) async fn abandon_sessions(services: &Services, session_ids: Vec<SessionId>) -> Result<()> {
    services.store.run_operation(move |database| database.abandon_sessions(&session_ids)).await
}

/// Removes the session's change set, after resolving any interrupted apply that depends on it.
pub(super) async fn remove_stage(services: &Services, session_id: &SessionId) -> Result<()> {
    let context = services.context.clone();
    run_blocking(move || context.try_recover_apply()).await;
    remove_directories(vec![services.context.directories.get_stage_directory(session_id)]).await
}

/// Removes the directories of a session that has no job. A later cleanup retries after a failure.
pub(super) async fn remove_unstored_session(services: &Services, session_id: SessionId) {
    let mut directories = vec![services.context.directories.get_stage_directory(&session_id)];
    directories.extend(services.context.directories.list_work_directories(&session_id));
    let removal_result = remove_directories(directories).await;
    let locked_session_id = session_id.clone();
    let unlock_result =
        services.store.run_operation(move |database| database.remove_session_lock(&locked_session_id)).await;
    if let Err(error) = removal_result.and(unlock_result) {
        tracing::warn!("cleanup of session {session_id} is incomplete: {error}");
    }
}

/// Lists the directories that closing `session` removes, including the agent's session history.
pub(super) fn list_session_directories(context: &RuntimeContext, session: &StoredSession) -> Vec<PathBuf> {
    let mut directories = context.directories.list_work_directories(&session.id);
    if let Ok(agent) = context.catalog.find_agent(&session.agent) {
        directories.extend(agent.find_shared_history(&session.agent_session_id));
    }
    directories
}

/// Tries to remove each of `directories`, and returns the first error.
pub(super) async fn remove_directories(directories: Vec<PathBuf>) -> Result<()> {
    run_blocking(move || {
        let mut result = Ok(());
        for directory in directories {
            if let Err(error) = files::remove_path(&directory) {
                let message = format!("Cannot remove {}: {error}. Remove it manually.", directory.display());
                result = result.and(Err(Code::StorageError.error(message)));
            }
        }
        result
    })
    .await
}
