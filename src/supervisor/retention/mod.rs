//! Deletes jobs, sessions and runs, on request and according to the retention limits.

mod leftovers;
pub(super) mod run_files;
mod size_limit;

use std::fs;
use std::time::Duration;

use run_files::{is_older_than, remove_run_if_unlocked};

use super::async_support::run_blocking;
use super::event_loop::Command;
use super::ipc::{self, ControlRequest, ForgetReason};
use super::services::Services;
use super::sessions::close_idle_session;
use crate::api::{Code, ForgetResult, JobId, Result, SessionId};
use crate::config::Retention;
use crate::store::Database;
use crate::text;

/// The timeout for another supervisor to delete a job, which can include stopping an agent.
const FORGET_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) async fn forget_job(services: &Services, job_id: JobId) -> Result<ForgetResult> {
    let session_id = services.load_job(&job_id).await?.session;
    leftovers::unlist_empty_changes(services, Some(&session_id)).await?;
    let history_kept_in = forget_job_at_owner(services, job_id.clone(), ForgetReason::Asked).await?;
    services.store.run_operation(|database| database.scrub_deleted_content()).await?;
    Ok(ForgetResult { job_id, forgotten: true, history_kept_in })
}

/// Runs every step, even if an earlier one fails. Returns `false` if the project has no store.
pub(super) async fn run_cleanup_pass(services: Services, is_first_pass: bool) -> bool {
    if !Database::is_present_in(&services.context.directories.state) {
        return false;
    }
    let results = [
        recover_from_exits(&services, is_first_pass).await,
        forget_expired_jobs(&services, Retention { max_bytes: None, ..services.context.retention }).await,
        remove_old_runs(&services).await,
        apply_size_limit(&services).await,
        remove_empty_sessions(&services).await,
        services.store.run_operation(|database| database.erase_expired_memory()).await,
        services.store.run_operation(|database| database.scrub_deleted_content()).await,
    ];
    for result in results {
        if let Err(error) = result
            && error.code != Code::Interrupted
        {
            tracing::warn!("cleanup is incomplete: {error}");
        }
    }
    true
}

/// Scans all sessions for interrupted operations on the first pass, or if a supervisor was killed.
async fn recover_from_exits(services: &Services, is_first_pass: bool) -> Result<()> {
    let find_dead_instances = services.store.run_operation(|database| {
        // A dead instance's directory triggers the scan, so it must stay until recovery has succeeded.
        database.recover_interrupted_jobs()?;
        database.remove_dead_instances()
    });
    let has_dead_instances = find_dead_instances.await?;
    if !is_first_pass && !has_dead_instances {
        return Ok(());
    }
    let context = services.context.clone();
    run_blocking(move || context.try_recover_apply()).await;
    let unlist_result = leftovers::unlist_empty_changes(services, None).await;
    leftovers::remove_leftover_directories(services).await.and(unlist_result)
}

async fn apply_size_limit(services: &Services) -> Result<()> {
    let Some(max_bytes) = services.context.retention.max_bytes else { return Ok(()) };
    let max_content_bytes = size_limit::evict_directories(services, max_bytes).await?;
    forget_expired_jobs(services, Retention { max_age: None, max_bytes: Some(max_content_bytes) }).await
}

/// Deletes one job per store operation, so that a decision never waits behind a long deletion.
async fn forget_expired_jobs(services: &Services, retention: Retention) -> Result<()> {
    while let Some(job_id) =
        services.store.run_operation(move |database| database.find_expired_job(&retention)).await?
    {
        // The job is unknown if another supervisor has deleted it first.
        if let Err(error) = forget_job_at_owner(services, job_id, ForgetReason::Retention).await
            && error.code != Code::UnknownJob
        {
            return Err(error);
        }
    }
    Ok(())
}

/// A run's change set has a separate copy of the contents, so the change set is retained.
async fn remove_old_runs(services: &Services) -> Result<()> {
    let runs_directory = services.context.directories.get_runs_directory();
    let max_age = services.context.retention.max_age;
    run_blocking(move || {
        let mut result = Ok(());
        // Every run saves a file in its directory. Locking a recent directory could make its next run fail.
        for entry in fs::read_dir(runs_directory).into_iter().flatten().flatten() {
            if is_older_than(&entry.path(), max_age) {
                result = result.and(remove_run_if_unlocked(&entry.path()));
            }
        }
        result
    })
    .await
}

/// Delegates to the job's supervisor if it is running, because it has the job in memory and owns the session's
/// process. Returns the job's session if the agent's session history is retained.
async fn forget_job_at_owner(
    services: &Services,
    job_id: JobId,
    reason: ForgetReason,
) -> Result<Option<SessionId>> {
    let owner_directory = services.load_job(&job_id).await?.owner_directory;
    if services.instance_directory.get() != Some(&owner_directory) {
        let request = ControlRequest::Forget { job: job_id.clone(), reason };
        match ipc::send_request(&owner_directory, &request, FORGET_TIMEOUT).await {
            Ok(Err(error)) if error.code == Code::Interrupted => {}
            Ok(response) => return response,
            Err(_) => {}
        }
    }
    forget_local_job(services, job_id, reason).await
}

/// Returns the job's session if the agent's session history is retained.
pub(super) async fn forget_local_job(
    services: &Services,
    job_id: JobId,
    reason: ForgetReason,
) -> Result<Option<SessionId>> {
    let stored_id = job_id.clone();
    let deletion = services
        .store
        .run_operation(move |database| database.delete_job(&stored_id, &text::get_wire_name(&reason)));
    let result = deletion.await;
    // A client that timed out has deleted the job from the store itself.
    if result.as_ref().err().is_none_or(|error| error.code == Code::UnknownJob) {
        services.event_loop.call_command(|reply| Command::EvictJob { job_id, reply }).await?;
    }
    let (session_id, has_other_jobs) = result?;
    if !has_other_jobs && remove_empty_session(services, session_id.clone()).await? {
        return Ok(None);
    }
    let (_, is_closed) = services.load_session(&session_id).await?;
    Ok(if is_closed { None } else { Some(session_id) })
}

async fn remove_empty_sessions(services: &Services) -> Result<()> {
    let mut result = Ok(());
    for session_id in services.store.run_operation(|database| database.list_empty_sessions()).await? {
        result = result.and(remove_empty_session(services, session_id).await.map(drop));
    }
    result
}

/// Closes and removes a session that has no jobs. Returns `false` if any supervisor is using it.
async fn remove_empty_session(services: &Services, session_id: SessionId) -> Result<bool> {
    match close_idle_session(services, &session_id).await {
        Err(error) if error.code == Code::SessionBusy => return Ok(false),
        Err(error) if error.code != Code::UnknownSession => return Err(error),
        _ => {}
    }
    services.store.run_operation(move |database| database.remove_session(&session_id)).await?;
    Ok(true)
}
