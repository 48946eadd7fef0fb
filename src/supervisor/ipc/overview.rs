//! Collects the live jobs of all supervisors of a project.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::discovery::DiscoveryListener;
use super::{ControlRequest, get_socket_path, send_request};
use crate::api::{Code, Result, limits};
use crate::store;
use crate::supervisor::types::{JobSummary, Overview};

/// The minimum interval between two overviews from one supervisor.
const UPDATE_INTERVAL: Duration = Duration::from_millis(50);

type SummariesByInstance = watch::Sender<BTreeMap<PathBuf, Vec<JobSummary>>>;

/// Lists the live jobs of all supervisors. Skips supervisors that do not respond.
pub(crate) async fn list_live_jobs(state_directory: &Path) -> Vec<JobSummary> {
    let request = ControlRequest::Overview { after: None };
    let directories = store::list_instance_directories(state_directory);
    let requests =
        directories.iter().map(|directory| send_request::<Overview>(directory, &request, Duration::ZERO));
    let overviews = futures::future::join_all(requests).await.into_iter().flatten().flatten();
    sort_by_start_time(overviews.flat_map(|overview| overview.summaries))
}

/// Starts a task that keeps the returned receiver current until it is dropped.
pub(crate) fn watch_jobs(state_directory: &Path) -> Result<watch::Receiver<Vec<JobSummary>>> {
    let listener = DiscoveryListener::bind_socket(state_directory).map_err(|error| {
        Code::StorageError.error(format!("Cannot listen in {}: {error}.", state_directory.display()))
    })?;
    let (sender, receiver) = watch::channel(Vec::new());
    tokio::spawn(publish_summaries(state_directory.to_owned(), listener, sender));
    Ok(receiver)
}

async fn publish_summaries(
    state_directory: PathBuf,
    listener: DiscoveryListener,
    sender: watch::Sender<Vec<JobSummary>>,
) {
    let summaries = SummariesByInstance::default();
    let mut changes = summaries.subscribe();
    let mut followers = JoinSet::new();
    let mut followed_directories = HashSet::new();
    let mut needs_scan = true;
    loop {
        if std::mem::take(&mut needs_scan) {
            for directory in store::list_instance_directories(&state_directory) {
                if get_socket_path(&directory).exists() && followed_directories.insert(directory.clone()) {
                    followers.spawn(follow_supervisor(directory, summaries.clone()));
                }
            }
        }
        tokio::select! {
            () = listener.wait_for_notification() => needs_scan = true,
            _ = changes.changed() => {
                sender.send_replace(sort_by_start_time(changes.borrow_and_update().values().flatten().cloned()));
            }
            Some(Ok(directory)) = followers.join_next() => {
                followed_directories.remove(&directory);
            }
            () = sender.closed() => return,
        }
    }
}

/// Updates one supervisor's entry in `summaries` until that supervisor stops responding. Returns `directory`.
async fn follow_supervisor(directory: PathBuf, summaries: SummariesByInstance) -> PathBuf {
    // No supervisor reaches this version, so the first response is immediate.
    let mut after = Some(u64::MAX);
    while let Ok(Ok(overview)) =
        send_request::<Overview>(&directory, &ControlRequest::Overview { after }, limits::NO_TIMEOUT).await
    {
        after = Some(overview.version);
        summaries.send_modify(|entries| _ = entries.insert(directory.clone(), overview.summaries));
        tokio::time::sleep(UPDATE_INTERVAL).await;
    }
    summaries.send_if_modified(|entries| entries.remove(&directory).is_some());
    directory
}

fn sort_by_start_time(summaries: impl Iterator<Item = JobSummary>) -> Vec<JobSummary> {
    let mut summaries: Vec<_> = summaries.collect();
    summaries.sort_by_key(|summary| summary.started);
    summaries
}
