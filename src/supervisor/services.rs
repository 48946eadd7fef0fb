//! The shared resources that the supervisor's operations use.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::cleanup_scheduler::CleanupScheduler;
use super::context::RuntimeContext;
use super::event_loop::EventLoopHandle;
use crate::api::{JobId, Result, SessionId};
use crate::store::{JobCompletion, Store, StoredSession};

/// The supervisor's shared resources. All clones refer to the same instances.
#[derive(Clone)]
pub(super) struct Services {
    pub context: Arc<RuntimeContext>,
    pub store: Store,
    pub event_loop: EventLoopHandle,
    pub cleanup: CleanupScheduler,
    /// This supervisor's directory in the state directory. The first job creates it.
    pub instance_directory: Arc<OnceCell<PathBuf>>,
}

/// The stored fields that identify a job's state and its owning supervisor.
pub(super) struct JobRecord {
    pub session: SessionId,
    /// `None` while the job is running.
    pub completion: Option<JobCompletion>,
    /// The instance directory of the supervisor that ran the job.
    pub owner_directory: PathBuf,
}

impl Services {
    pub(super) async fn load_job(&self, job_id: &JobId) -> Result<JobRecord> {
        let job_id = job_id.clone();
        let job = self.store.run_operation(move |database| database.load_job(&job_id)).await?;
        Ok(JobRecord {
            session: job.session,
            completion: job.completion,
            owner_directory: job.owner_directory,
        })
    }

    /// Returns the session, and whether it is closed.
    pub(super) async fn load_session(&self, session_id: &SessionId) -> Result<(StoredSession, bool)> {
        let session_id = session_id.clone();
        self.store.run_operation(move |database| database.load_session(&session_id)).await
    }

    pub(super) async fn set_has_changes(&self, session_id: &SessionId, has_changes: bool) -> Result<()> {
        let session_id = session_id.clone();
        self.store.run_operation(move |database| database.set_has_changes(&session_id, has_changes)).await
    }

    /// Returns the ID of the job that an earlier start with `request_id` created.
    pub(super) async fn find_job_by_request_id(
        &self,
        request_id: &str,
        digest: &str,
    ) -> Result<Option<JobId>> {
        let request_id = request_id.to_owned();
        let digest = digest.to_owned();
        self.store.run_operation(move |database| database.find_job_by_request_id(&request_id, &digest)).await
    }
}
