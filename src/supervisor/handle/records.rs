//! The handle's methods for stored data: staged changes, history, memory and retention.

use jiff::civil::Date;

use super::Supervisor;
use crate::api::{
    ForgetResult, JobId, JobRow, Memory, MemoryFilter, Rating, Result, RouteRow, SessionId, SessionRow,
    UsageKey, UsageRow,
};
use crate::supervisor::async_support::run_detached;
use crate::supervisor::changes::{self, Disposal, Disposed, Review, VerifiedDisposal};
use crate::supervisor::{control_server, history, retention, sessions};

impl Supervisor {
    /// Returns the staged changes of the job's session. The diff is unmasked, so that the review is complete.
    pub async fn review(&self, job: &JobId) -> Result<Review> {
        changes::review_changes(&self.services, job).await
    }

    /// Applies staged changes to the project, atomically and at most once, or discards them.
    /// `disposal.by` is checked as in [`Self::decide`].
    pub async fn dispose(&self, job: &JobId, disposal: Disposal) -> Result<Disposed> {
        let Disposal { hash, paths, discards, by } = disposal;
        let disposal = VerifiedDisposal {
            hash,
            paths,
            should_discard: discards,
            decider: self.verify_decider(by).await?,
        };
        let services = self.services.clone();
        let job_id = job.clone();
        run_detached(async move { changes::dispose_changes(&services, job_id, disposal).await }).await
    }

    /// Deletes an ended job's task, output, events and result, and the content of its audit log entries.
    /// Deleting a session's last job also deletes the session and the agent's session history.
    pub async fn forget(&self, job: &JobId) -> Result<ForgetResult> {
        let services = self.services.clone();
        let job_id = job.clone();
        run_detached(async move { retention::forget_job(&services, job_id).await }).await
    }

    /// Requests a background pass that recovers from killed supervisors and applies the retention limits.
    #[doc(hidden)]
    pub fn tidy_up(&self) {
        self.services.cleanup.request_pass();
    }

    /// Closes a session, and deletes its staged changes without an audit log entry.
    #[doc(hidden)]
    pub async fn drop_session(&self, session: &SessionId) -> Result<()> {
        self.abandon_sessions(vec![session.clone()]).await?;
        sessions::remove_stage(&self.services, session).await?;
        self.close_session(session).await?;
        self.services.set_has_changes(session, false).await
    }

    /// See [`sessions::abandon_sessions`].
    pub(crate) async fn abandon_sessions(&self, session_ids: Vec<SessionId>) -> Result<()> {
        sessions::abandon_sessions(&self.services, session_ids).await
    }

    /// Returns the job that an earlier start with this request ID and digest created.
    #[doc(hidden)]
    pub async fn job_for_request(&self, (request_id, digest): (String, String)) -> Result<Option<JobId>> {
        self.services.find_job_by_request_id(&request_id, &digest).await
    }

    /// Lists up to `count` jobs of the project, newest first, starting before a row's `position`.
    #[doc(hidden)]
    pub async fn jobs(&self, position: Option<u64>, count: u32) -> Result<Vec<JobRow>> {
        history::list_jobs(&self.services, position, count).await
    }

    /// Lists the live jobs, the interrupted jobs and the jobs with staged changes, each with its next step.
    #[doc(hidden)]
    pub async fn open_jobs(&self, count: u32) -> Result<Vec<JobRow>> {
        history::list_open_jobs(&self.services, count).await
    }

    /// Lists the latest job of each session whose staged changes await review.
    #[doc(hidden)]
    pub async fn jobs_with_changes(&self, count: u32) -> Result<Vec<JobRow>> {
        history::list_jobs_with_changes(&self.services, count).await
    }

    /// Lists up to `count` sessions of the project, starting before a row's `position`.
    #[doc(hidden)]
    pub async fn sessions(&self, position: Option<u64>, count: u32) -> Result<Vec<SessionRow>> {
        self.services.store.run_operation(move |database| database.list_sessions(position, count)).await
    }

    /// Sums the usage since the date `since`, grouped by `keys`.
    #[doc(hidden)]
    pub async fn usage(&self, keys: Vec<UsageKey>, since: Option<Date>) -> Result<Vec<UsageRow>> {
        self.services.store.run_operation(move |database| database.list_usage(&keys, since)).await
    }

    /// Lists the statistics of the routes that were selected since the date `since`.
    #[doc(hidden)]
    pub async fn routes(&self, since: Option<Date>) -> Result<Vec<RouteRow>> {
        self.services.store.run_operation(move |database| database.list_routes(since)).await
    }

    /// Stores a rating of a job's result.
    #[doc(hidden)]
    pub async fn rate(&self, job: &JobId, rating: Rating) -> Result<()> {
        let job_id = job.clone();
        self.services.store.run_operation(move |database| database.rate_job(&job_id, rating)).await
    }

    /// Opens or creates the store, performs a test write, and checks the store's integrity.
    #[doc(hidden)]
    pub async fn check_store(&self) -> Result<()> {
        control_server::register_instance(&self.services).await?;
        self.services.store.run_operation(|database| database.check_integrity()).await
    }

    /// Removes `removed_keys` and stores `entries` in one transaction. Returns the number of removed entries.
    #[doc(hidden)]
    pub async fn revise_memory(
        &self,
        namespace: &str,
        removed_keys: Vec<String>,
        entries: Vec<Memory>,
    ) -> Result<usize> {
        history::update_memory(&self.services, namespace, removed_keys, entries).await
    }

    /// Lists the memory entries of `namespace` that match `filter`.
    #[doc(hidden)]
    pub async fn memories(&self, namespace: &str, filter: MemoryFilter) -> Result<Vec<Memory>> {
        let namespace = namespace.to_owned();
        self.services.store.run_operation(move |database| database.list_memories(&namespace, &filter)).await
    }

    /// Returns up to `max_count` memory entries of `namespace` that match `query`.
    #[doc(hidden)]
    pub async fn search_memory(
        &self,
        namespace: &str,
        query: &str,
        max_count: u32,
        is_for_prompt: bool,
    ) -> Result<Vec<Memory>> {
        history::search_memory(&self.services, namespace, query, max_count, is_for_prompt).await
    }
}
