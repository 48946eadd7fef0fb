//! Reviews, applies and discards staged changes. Available to every supervisor of the project.

mod validation;

use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde_json::json;
use validation::ChangeValidator;

use super::async_support::run_blocking;
use super::caller_identity::VerifiedDecider;
use super::event_loop::Command;
use super::services::Services;
use crate::api::{Access, ApprovalId, Code, Decider, JobId, Page, Result, SessionId, limits};
use crate::gate::{BuiltInRule, JobEvent};
use crate::store::StoredSession;
use crate::workspace::{Change, ChangeSet, Stage};

/// A request to apply or discard a session's staged changes.
pub struct Disposal {
    /// The hash of the complete change set as it was reviewed. Only the human may omit the hash to discard.
    pub hash: Option<String>,
    /// The files and directories to apply or discard. An empty list selects all changes.
    pub paths: Vec<String>,
    /// Whether the changes are discarded instead of applied.
    pub discards: bool,
    /// The decider that the audit log records.
    pub by: Decider,
}

/// The result of a [`Disposal`].
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disposed {
    /// The paths that were applied or discarded.
    pub paths: Vec<String>,
    /// The hash of the remaining changes, or `None` if there are none.
    pub change_set_hash: Option<String>,
}

/// A session's staged changes, formatted for review.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    /// The value for [`Disposal::hash`]. It is empty if the session has no copy and no changes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub change_set_hash: String,
    /// The changed paths.
    pub paths: Vec<String>,
    /// A summary, followed by the diff.
    pub text: String,
}

/// A [`Disposal`] whose decider has been checked.
pub(super) struct VerifiedDisposal {
    pub hash: Option<String>,
    pub paths: Vec<String>,
    pub should_discard: bool,
    pub decider: VerifiedDecider,
}

/// Paginates a review. Caches the text, so that all pages come from one scan of the copy.
#[derive(Clone, Default)]
pub(super) struct ReviewPager(Arc<Mutex<Option<CachedReview>>>);

struct CachedReview {
    job_id: JobId,
    text: Arc<str>,
}

impl ReviewPager {
    /// Reads one page of the review. Reading the first page always rescans the staged copy.
    pub(super) async fn read_page(&self, services: &Services, job_id: &JobId, offset: u64) -> Result<Page> {
        let text = match self.find_cached_text(job_id) {
            Some(text) if offset > 0 => text,
            _ => Arc::from(review_changes(services, job_id).await?.text),
        };
        let page = Page::new(Page::text_from(&text, offset)?, offset, 0, text.len() as u64);
        *self.0.lock().expect("the mutex is not poisoned") = if page.next_offset.is_some() {
            Some(CachedReview { job_id: job_id.clone(), text })
        } else {
            None
        };
        Ok(page)
    }

    fn find_cached_text(&self, job_id: &JobId) -> Option<Arc<str>> {
        match &*self.0.lock().expect("the mutex is not poisoned") {
            Some(review) if review.job_id == *job_id => Some(review.text.clone()),
            _ => None,
        }
    }
}

pub(super) async fn review_changes(services: &Services, job_id: &JobId) -> Result<Review> {
    let session = load_staged_session(services, job_id).await?;
    let context = services.context.clone();
    run_blocking(move || {
        let Some(stage) = context.open_stage(&session.id)? else {
            return Ok(Review { text: "No changes.\n".into(), ..Review::default() });
        };
        let validator = ChangeValidator::new(&context, &session)?;
        let annotate_change = |change: &Change| {
            let violation = validator.find_violation(change)?;
            let is_withheld = violation.rule == Some(BuiltInRule::SecretFile.into());
            Some((is_withheld, violation.why))
        };
        let (change_set, text) = stage.render_review(&annotate_change)?;
        Ok(Review { paths: change_set.list_paths(), change_set_hash: change_set.hash, text })
    })
    .await
}

pub(super) async fn dispose_changes(
    services: &Services,
    job_id: JobId,
    disposal: VerifiedDisposal,
) -> Result<Disposed> {
    let session = load_staged_session(services, &job_id).await?;
    let session_id = session.id.clone();
    require_idle_session(services, session_id.clone()).await?;
    let operation = DisposalOperation { services: services.clone(), job_id, session, disposal };
    let result = run_blocking(move || operation.execute_disposal()).await;
    // A failed call may have removed the unchanged copy of a closed session.
    if result.is_err() && !services.context.directories.get_stage_directory(&session_id).exists() {
        services.set_has_changes(&session_id, false).await?;
    }
    let (disposed_changes, remaining) = result?;
    let has_changes = !remaining.changes.is_empty();
    if let Err(error) = services.set_has_changes(&session_id, has_changes).await {
        tracing::warn!("cannot store has_changes={has_changes} for session {session_id}: {error}");
    }
    services.cleanup.request_pass();
    let change_set_hash = if has_changes { Some(remaining.hash) } else { None };
    Ok(Disposed { paths: list_paths(&disposed_changes), change_set_hash })
}

async fn load_staged_session(services: &Services, job_id: &JobId) -> Result<StoredSession> {
    let (session, _) = services.load_session(&services.load_job(job_id).await?.session).await?;
    if session.permissions.access != Access::Staged {
        return Err(Code::InvalidArgument.error(format!(
            "Job {job_id} is not staged, so it has no change set. Its result lists the files that it changed."
        )));
    }
    Ok(session)
}

async fn require_idle_session(services: &Services, session_id: SessionId) -> Result<()> {
    let running_job = services.store.run_operation(move |database| database.find_running_job(&session_id));
    let Some(job_id) = running_job.await? else { return Ok(()) };
    // On a full disk the store lacks the job's completion, and only a discard can free disk space.
    if services
        .event_loop
        .call_command(|reply| Command::CheckCompleted { job_id: job_id.clone(), reply })
        .await?
    {
        return Ok(());
    }
    Err(Code::SessionBusy
        .error(format!("Job {job_id} is still running in the staged copy. Wait for the job, or cancel it.")))
}

/// The blocking part of a disposal. Its methods return the disposed changes and the remaining change set.
struct DisposalOperation {
    services: Services,
    job_id: JobId,
    session: StoredSession,
    disposal: VerifiedDisposal,
}

impl DisposalOperation {
    fn execute_disposal(&self) -> Result<(Vec<Change>, ChangeSet)> {
        let stage = self
            .services
            .context
            .open_stage(&self.session.id)?
            .ok_or_else(ChangeSet::build_no_changes_error)?;
        if self.disposal.should_discard { self.discard_changes(stage) } else { self.apply_changes(stage) }
    }

    fn discard_changes(&self, stage: Stage) -> Result<(Vec<Change>, ChangeSet)> {
        let VerifiedDisposal { hash, paths, decider, .. } = &self.disposal;
        self.services.context.try_recover_apply();
        let (discarded, remaining) = stage.discard_changes(hash.as_deref(), paths)?;
        let event = JobEvent::Discard {
            by: decider.to_decider(),
            paths: list_audited_paths(&discarded),
            count: discarded.len(),
        };
        self.record_event(event).map_err(|error| {
            error.code.error(format!(
                "The changes were discarded, but the audit log write failed. {}",
                error.message
            ))
        })?;
        Ok((discarded, remaining))
    }

    fn apply_changes(&self, stage: Stage) -> Result<(Vec<Change>, ChangeSet)> {
        let VerifiedDisposal { hash, paths, decider, .. } = &self.disposal;
        let context = &self.services.context;
        let hash = hash.as_deref().unwrap_or_default();
        let approval_id = ApprovalId::random();
        let mut is_recorded = false;
        let validate_changes = |changes: &[Change]| {
            ChangeValidator::new(context, &self.session)?.validate_changes(
                changes,
                decider,
                &self.job_id,
                hash,
            )
        };
        let record_apply = |changes: &[Change]| {
            self.record_event(JobEvent::Apply {
                id: approval_id.clone(),
                by: decider.to_decider(),
                change_set_hash: hash.into(),
                paths: list_audited_paths(changes),
                count: changes.len(),
            })?;
            is_recorded = true;
            Ok(())
        };
        let result =
            stage.apply_changes(hash, paths, &context.directories.state, validate_changes, record_apply);
        if is_recorded
            && let Err(error) =
                self.record_event(JobEvent::Outcome { id: approval_id, succeeded: result.is_ok() })
        {
            tracing::error!(job = %self.job_id, "cannot write the outcome of an apply to the audit log: {error}");
        }
        result
    }

    /// Blocks until the audit log entry is durable.
    fn record_event(&self, event: JobEvent) -> Result<()> {
        let job_id = self.job_id.clone();
        let mut content = json!(event);
        self.services.context.masker.mask_json(&mut content);
        let write = self
            .services
            .store
            .run_operation(move |database| database.record_entry_durably(&job_id, content));
        futures::executor::block_on(write)
    }
}

fn list_paths(changes: &[Change]) -> Vec<String> {
    changes.iter().map(|change| change.get_path().to_string_lossy().into_owned()).collect()
}

fn list_audited_paths(changes: &[Change]) -> Vec<String> {
    list_paths(&changes[..changes.len().min(limits::MAX_REQUEST_PATH_COUNT)])
}
