//! Queries of stored data: jobs, memory entries and past requests.

mod memory;
mod past_requests;

pub(super) use memory::{search_memory, update_memory};
pub(crate) use past_requests::PastRequest;

use super::async_support::run_blocking;
use super::event_loop::Command;
use super::jobs;
use super::services::Services;
use crate::api::{JobRow, Result, Status};

pub(super) async fn list_jobs(services: &Services, position: Option<u64>, count: u32) -> Result<Vec<JobRow>> {
    let mut rows = services.store.run_operation(move |database| database.list_jobs(position, count)).await?;
    refresh_statuses(services, &mut rows).await;
    Ok(rows)
}

pub(super) async fn list_open_jobs(services: &Services, count: u32) -> Result<Vec<JobRow>> {
    let mut rows = services.store.run_operation(move |database| database.list_open_jobs(count)).await?;
    refresh_statuses(services, &mut rows).await;
    let local_ids = services.event_loop.call_command(|reply| Command::ListRunningJobs { reply }).await?;
    for row in &mut rows {
        row.next = Some(get_next_step(row, local_ids.contains(&row.job_id)));
    }
    for staged_row in list_jobs_with_changes(services, count).await? {
        if rows.iter().all(|row| row.job_id != staged_row.job_id) {
            rows.push(JobRow { next: Some("copilot_read its changes; then copilot_apply"), ..staged_row });
        }
    }
    rows.truncate(count as usize);
    Ok(rows)
}

fn get_next_step(row: &JobRow, is_local: bool) -> &'static str {
    let is_resumable_group = ["plan", "loop"].contains(&row.agent.as_str());
    match row.status {
        status if status.has_ended() && is_resumable_group => {
            "run it again to resume it, or close its session"
        }
        status if status.has_ended() => {
            "copilot_status shows what may have run; then copilot_start with its sessionId, or close it"
        }
        _ if !is_local => "another supervisor runs it; copilot_status can watch",
        Status::WaitingInput => "copilot_status shows the question; then copilot_steer",
        Status::WaitingApproval => "copilot_status shows the request; then copilot_decide",
        _ => "copilot_status",
    }
}

pub(super) async fn list_jobs_with_changes(services: &Services, count: u32) -> Result<Vec<JobRow>> {
    let mut rows =
        services.store.run_operation(move |database| database.list_jobs_with_changes(count)).await?;
    let context = services.context.clone();
    // After a kill, a session without changes can stay listed until the next cleanup.
    let remove_missing_stages = move || {
        rows.retain(|row| context.directories.get_stage_directory(&row.session_id).exists());
        rows
    };
    Ok(run_blocking(remove_missing_stages).await)
}

/// The store records only that a job is unfinished. The owning supervisor reports the current status.
async fn refresh_statuses(services: &Services, rows: &mut [JobRow]) {
    let refresh_status = async |row: &mut JobRow| {
        if let Ok(view) = jobs::read_view(services, &row.job_id).await {
            row.status = view.status;
            row.code = view.error.map(|error| error.code);
        }
    };
    futures::future::join_all(rows.iter_mut().filter(|row| !row.status.has_ended()).map(refresh_status))
        .await;
}
