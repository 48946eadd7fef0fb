//! Stores the completion of a job. The event loop publishes the completion only after the write.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::oneshot;

use super::LoopResources;
use super::handle::Event;
use super::job_tree::ChildTracker;
use crate::agent::AgentConnection;
use crate::api::{Code, Error, JobId, SessionId, Status};
use crate::gate::JobEvent;
use crate::secrets::Masker;
use crate::store::{DeferredWrite, JobCompletion};
use crate::supervisor::async_support::run_blocking;
use crate::workspace::{Baseline, Stage};

/// The maximum number of changed files in a result. The job's events list all of them.
const MAX_LISTED_FILE_COUNT: usize = 200;

pub(super) struct EndedJob {
    pub job_id: JobId,
    pub session_id: SessionId,
    pub completion: JobCompletion,
    /// The agent's connection, or `None` for a group.
    pub connection: Option<AgentConnection>,
    pub baseline: Baseline,
    pub child_tracker: Option<ChildTracker>,
}

/// Waits for the job's process and children, lists its changed files, and posts the completion to the store.
pub(super) async fn store_completion(resources: Arc<LoopResources>, ended_job: EndedJob) {
    let EndedJob { job_id, session_id, mut completion, connection, mut baseline, child_tracker } = ended_job;
    // A host kills the server 500 ms after requesting shutdown, so an interrupted job skips all waits.
    if !is_interrupted(&completion) {
        if let Some(connection) = &connection
            && connection.is_stopped()
        {
            connection.wait_for_exit().await;
        }
        if let Some(child_tracker) = child_tracker {
            child_tracker.wait_for_children().await;
            add_descendant_results(&resources, &job_id, &mut completion).await;
            // A group publishes its changes as its last step.
            if connection.is_none() {
                baseline.stage = open_group_stage(&resources, session_id).await;
            }
        }
    }

    let masker = &resources.context.masker;
    let baseline = Arc::new(baseline);
    let paths = if let Some(stage) = baseline.stage.clone() {
        add_staged_changes(stage, masker, &mut completion).await
    } else {
        // An agent that failed or was interrupted may have performed unreported actions.
        let has_only_edited = completion.status == Status::Completed
            && connection.as_ref().is_some_and(AgentConnection::has_only_edited);
        let baseline = baseline.clone();
        run_blocking(move || baseline.list_changed_files(has_only_edited)).await
    };
    let paths: Vec<String> = paths.iter().map(|path| masker.mask_text(path).into_owned()).collect();
    completion.result.changed_files = paths.iter().take(MAX_LISTED_FILE_COUNT).cloned().collect();
    completion.result.more_changed_files = paths.len().saturating_sub(MAX_LISTED_FILE_COUNT);
    let change_event = if paths.is_empty() { None } else { Some(JobEvent::Changed { paths }) };
    post_completion(&resources, job_id, completion, change_event);

    // Removing the baseline's files would slow the write that the lead waits for. The empty operation is a barrier.
    _ = resources.store.run_operation(|_| Ok(())).await;
    run_blocking(|| drop(baseline)).await;
}

async fn add_descendant_results(resources: &LoopResources, job_id: &JobId, completion: &mut JobCompletion) {
    let (reply, response) = oneshot::channel();
    resources.handle.send_event(Event::DescendantsCompleted { job_id: job_id.clone(), reply });
    if let Ok(Some(report)) = response.await {
        completion.nodes = report.nodes;
        completion.phases = report.phases;
    }
}

async fn open_group_stage(resources: &LoopResources, session_id: SessionId) -> Option<Arc<Stage>> {
    let context = resources.context.clone();
    let stage_session_id = session_id.clone();
    match run_blocking(move || context.open_stage(&stage_session_id)).await {
        Ok(stage) => stage.map(Arc::new),
        Err(error) => {
            tracing::warn!("cannot open the stage of group session {session_id}: {error}");
            None
        }
    }
}

/// Adds the change set's hash and the omitted files to `completion`. Returns the changed paths.
async fn add_staged_changes(
    stage: Arc<Stage>,
    masker: &Masker,
    completion: &mut JobCompletion,
) -> Vec<String> {
    let (omitted_files, remaining_count) = stage.list_omitted_files();
    completion.result.omitted_files =
        omitted_files.iter().map(|path| masker.mask_text(path).into_owned()).collect();
    completion.result.more_omitted_files = remaining_count;
    match run_blocking(move || stage.read_changes()).await {
        Ok(change_set) => {
            completion.leaves_no_changes = change_set.changes.is_empty();
            if !change_set.changes.is_empty() {
                completion.result.change_set_hash = Some(change_set.hash.clone());
            }
            change_set.list_paths()
        }
        Err(error) => {
            mark_storage_failure(completion, masker.mask_error(error));
            Vec::new()
        }
    }
}

/// Queues the write of `completion`, and sends the stored value to the event loop.
pub(super) fn post_completion(
    resources: &LoopResources,
    job_id: JobId,
    mut completion: JobCompletion,
    change_event: Option<JobEvent>,
) {
    let context = resources.context.clone();
    let handle = resources.handle.clone();
    let stored_id = job_id.clone();
    let mut stored = completion.clone();
    resources.store.post_operation(
        move |database| {
            if is_interrupted(&stored) {
                database.populate_approved_actions(&stored_id, &mut stored.result)?;
            }
            let events = format_final_events(change_event.as_ref(), &stored);
            if let Err(error) = database.complete_job(&stored_id, &events, &stored) {
                let error = context.masker.mask_error(error.into_api_error(&context.directories.state));
                tracing::error!(job = %stored_id, "the job's completion is not stored yet: {error}");
                mark_storage_failure(&mut stored, error);
                let events = format_final_events(change_event.as_ref(), &stored);
                let write = DeferredWrite::Completion { events, ending: Box::new(stored.clone()) };
                if let Err(error) = database.write_or_defer(&stored_id, write) {
                    tracing::debug!(job = %stored_id, "the completion is queued for a retry: {error}");
                }
            }
            Ok(stored)
        },
        move |result| {
            match result {
                Ok(stored) => completion = stored,
                Err(error) => {
                    tracing::error!(job = %job_id, "cannot store the job's completion: {error}");
                    mark_storage_failure(&mut completion, error);
                }
            }
            handle.send_event(Event::CompletionStored { job_id, completion: Box::new(completion) });
        },
    );
}

fn is_interrupted(completion: &JobCompletion) -> bool {
    completion.error.as_ref().is_some_and(|error| error.code == Code::Interrupted)
}

fn format_final_events(change_event: Option<&JobEvent>, completion: &JobCompletion) -> String {
    let end_event = JobEvent::End { status: completion.status, error: completion.error.clone() };
    let events = change_event.into_iter().chain([&end_event]);
    events.map(|event| JobEvent::format_event_line(json!(event), jiff::Timestamp::now())).collect()
}

/// Fails the job, because the lead must not rely on a record that may never be written. `ungated_action` and
/// `interrupted` take precedence, because both codes tell the lead to verify the executed actions.
fn mark_storage_failure(completion: &mut JobCompletion, error: Error) {
    let previous_code = completion.error.as_ref().map(|error| error.code);
    if !matches!(previous_code, Some(Code::UngatedAction | Code::Interrupted)) {
        completion.status = Status::Failed;
        completion.error = Some(error);
    }
}
