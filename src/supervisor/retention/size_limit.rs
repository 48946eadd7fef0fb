//! Enforces `retention.megabytes` over the jobs' content, the sessions' directories and the runs' records.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::run_files::{GROUP_SESSIONS_RECORD, read_recorded_sessions, remove_run_if_unlocked};
use crate::api::{Code, Result, SessionId};
use crate::store::SessionUsage;
use crate::supervisor::async_support::run_blocking;
use crate::supervisor::services::Services;
use crate::supervisor::sessions::{close_idle_session, list_session_directories};

/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;
/// The extra percentage of the budget that eviction frees, so that eviction does not run after every job.
const HEADROOM_PERCENT: u64 = 5;

struct EvictionCandidate {
    target: EvictionTarget,
    disk_bytes: u64,
    last_used: Timestamp,
    is_applied: bool,
}

enum EvictionTarget {
    Session(SessionId),
    Run(PathBuf),
}

/// Closes sessions and removes runs until their directories fit, and returns the bytes that the jobs' content
/// may take. Content and directories are each guaranteed half of `max_bytes`, so neither evicts all of the other.
pub(super) async fn evict_directories(services: &Services, max_bytes: u64) -> Result<u64> {
    let compute_budget = |other_bytes: u64| max_bytes.saturating_sub(other_bytes).max(max_bytes / 2);
    measure_sessions(services).await?;
    let mut candidates = list_evictable_runs(services).await?;
    let totals = services.store.run_operation(|database| database.read_disk_totals()).await?;
    let mut used_bytes = totals.session_bytes + candidates.iter().map(|run| run.disk_bytes).sum::<u64>();
    let budget = compute_budget(totals.content_bytes);
    if used_bytes <= budget {
        return Ok(compute_budget(used_bytes));
    }

    for session in services.store.run_operation(|database| database.list_session_usage()).await? {
        if !is_in_use(&session) {
            let SessionUsage { id, disk_bytes, ended_at, is_applied, .. } = session;
            candidates.push(EvictionCandidate {
                target: EvictionTarget::Session(id),
                disk_bytes,
                last_used: ended_at,
                is_applied,
            });
        }
    }
    let evictable_bytes = candidates.iter().map(|candidate| candidate.disk_bytes).sum();
    // If the sessions in use alone exceed the budget, eviction cannot meet the budget.
    if used_bytes.saturating_sub(evictable_bytes) > budget {
        used_bytes = evictable_bytes;
    }
    candidates.sort_by_key(|candidate| (!candidate.is_applied, candidate.last_used));
    for candidate in candidates {
        if used_bytes <= budget - budget / 100 * HEADROOM_PERCENT {
            break;
        }
        match evict_target(services, candidate.target).await {
            Ok(()) => used_bytes = used_bytes.saturating_sub(candidate.disk_bytes),
            Err(error) if matches!(error.code, Code::SessionBusy | Code::UnknownSession) => {}
            Err(error) => tracing::warn!(
                "eviction for retention.megabytes failed with {used_bytes} bytes used and a budget of {budget} bytes: {error}"
            ),
        }
    }
    Ok(compute_budget(used_bytes))
}

async fn evict_target(services: &Services, target: EvictionTarget) -> Result<()> {
    match target {
        EvictionTarget::Session(id) => close_idle_session(services, &id).await,
        EvictionTarget::Run(directory) => run_blocking(move || remove_run_if_unlocked(&directory)).await,
    }
}

async fn measure_sessions(services: &Services) -> Result<()> {
    loop {
        let sessions = services.store.run_operation(|database| database.list_unmeasured_sessions()).await?;
        if sessions.is_empty() {
            return Ok(());
        }
        let context = services.context.clone();
        let measure_batch = move || {
            let mut sizes = Vec::new();
            for session in sessions {
                let mut directories = list_session_directories(&context, &session);
                directories.push(context.directories.get_stage_directory(&session.id));
                sizes.push((session.id, directories.iter().map(|path| measure_directory(path)).sum()));
            }
            sizes
        };
        let sizes = run_blocking(measure_batch).await;
        services.store.run_operation(move |database| database.set_disk_bytes(&sizes)).await?;
    }
}

async fn list_evictable_runs(services: &Services) -> Result<Vec<EvictionCandidate>> {
    let runs_directory = services.context.directories.get_runs_directory();
    let mut candidates = Vec::new();
    for (directory, group_session_id) in run_blocking(move || list_runs(&runs_directory)).await {
        if !services.store.run_operation(move |database| database.is_run_needed(&group_session_id)).await? {
            candidates.extend(run_blocking(move || measure_run(directory)).await);
        }
    }
    Ok(candidates)
}

/// A session is in use if it is live or the latest session. After an apply, both conditions must hold.
fn is_in_use(session: &SessionUsage) -> bool {
    if session.is_applied {
        session.is_live && session.is_latest
    } else {
        session.is_live || session.is_latest
    }
}

/// Lists the directory of each plan and loop, with the session of its latest run.
fn list_runs(runs_directory: &Path) -> Vec<(PathBuf, SessionId)> {
    let mut runs = Vec::new();
    for entry in fs::read_dir(runs_directory).into_iter().flatten().flatten() {
        if let Some(group_session_id) = read_recorded_sessions(&entry.path(), GROUP_SESSIONS_RECORD).pop() {
            runs.push((entry.path(), group_session_id));
        }
    }
    runs
}

fn measure_run(directory: PathBuf) -> Option<EvictionCandidate> {
    let last_used = fs::metadata(&directory).ok()?.modified().ok()?.try_into().ok()?;
    let disk_bytes = measure_directory(&directory);
    Some(EvictionCandidate {
        target: EvictionTarget::Run(directory),
        disk_bytes,
        last_used,
        is_applied: false,
    })
}

/// Sums the allocated blocks. Skips missing and unreadable entries, and symlinks below `directory`.
fn measure_directory(directory: &Path) -> u64 {
    let entries = ignore::WalkBuilder::new(directory).standard_filters(false).build().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.blocks() * BLOCK_BYTES).sum()
}
