//! The handle's methods for the human's interfaces: the host's dialog, the console and the terminal commands.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::Supervisor;
use crate::api::{ApprovalId, ApprovalView, Code, Delivery, Error, JobId, JobView, Result, limits};
use crate::supervisor::caller_identity::{self, HumanAuthority, VerifiedDecider};
use crate::supervisor::event_loop::{Command, VerifiedAnswer};
use crate::supervisor::ipc::{self, ControlRequest, HumanAnswer, HumanInterface};
use crate::supervisor::jobs;
use crate::supervisor::types::{Answer, JobSummary, Message};

/// The timeout of a request to another supervisor. An approval may first wait for an edit lock.
const OWNER_REQUEST_TIMEOUT: Duration = limits::EDIT_LOCK_TIMEOUT.saturating_add(Duration::from_secs(60));

impl Supervisor {
    /// Fails with `human_required` if an agent or a coding assistant started this process.
    pub fn require_human(&self) -> Result<()> {
        caller_identity::require_human(&self.services.context.directories.state)
    }

    /// Returns the next request for the host's dialog. Each request is returned once.
    #[doc(hidden)]
    pub async fn take_approval_for_elicitation(&self, job: &JobId) -> Option<ApprovalView> {
        let build_command = |reply| Command::TakeForDialog { job_id: job.clone(), reply };
        self.services.event_loop.call_command(build_command).await.ok()?
    }

    /// If a request awaits a dialog, marks the output in `view` as unread by the lead, and returns `true`.
    #[doc(hidden)]
    pub async fn hold_for_dialog(&self, view: &JobView) -> bool {
        let offset = view.output_end - view.output.len() as u64 - view.omitted_bytes;
        let build_command = |reply| Command::RewindForDialog { job_id: view.job_id.clone(), offset, reply };
        self.services.event_loop.call_command(build_command).await.unwrap_or(false)
    }

    /// Like [`Self::decide`], for an answer that the MCP host reports from its dialog with the human.
    /// The server descends from the host, so it cannot pass the check of [`Self::require_human`].
    pub(crate) async fn decide_from_dialog(&self, job: &JobId, answer: Answer) -> Result<()> {
        let Answer { approvals, decision, by, reason } = answer;
        let decider = VerifiedDecider::with_authority(by, HumanAuthority::from_host_dialog());
        jobs::decide_requests(
            &self.services,
            job,
            VerifiedAnswer { approval_ids: approvals, decision, decider, reason },
        )
        .await
    }

    /// Adds the decider and outcome of `approval_ids` to `unknown_approval` errors only.
    pub(crate) async fn explain_unknown_approval(
        &self,
        approval_ids: Vec<ApprovalId>,
        error: Error,
    ) -> Error {
        jobs::explain_unknown_approval(&self.services, approval_ids, error).await
    }

    /// Lists the running jobs of all supervisors of the project, oldest first, with all their pending requests.
    #[doc(hidden)]
    pub async fn live_jobs(&self) -> Vec<JobSummary> {
        ipc::list_live_jobs(&self.services.context.directories.state).await
    }

    /// Like [`Self::live_jobs`], but includes the latest ended jobs and updates on every change, without polling.
    /// Each view has only its first requests; `more_approvals` counts the rest.
    #[doc(hidden)]
    pub fn watch_jobs(&self) -> Result<watch::Receiver<Vec<JobSummary>>> {
        ipc::watch_jobs(&self.services.context.directories.state)
    }

    /// Sends a decision to the job's supervisor. Both processes check that the caller is the human.
    #[doc(hidden)]
    pub async fn answer_as_human(&self, answer: HumanAnswer) -> Result<()> {
        self.require_human()?;
        self.send_to_owner(&answer.job.clone(), ControlRequest::Decide(answer)).await
    }

    /// Sends a message to the job's supervisor. Both processes check that the caller is the human.
    #[doc(hidden)]
    pub async fn tell_as_human(
        &self,
        job: &JobId,
        message: Message,
        via: HumanInterface,
    ) -> Result<Delivery> {
        self.require_human()?;
        self.send_to_owner(job, ControlRequest::Tell { job: job.clone(), message, via }).await
    }

    /// Cancels a job of any supervisor. Both processes check that the caller is the human.
    #[doc(hidden)]
    pub async fn cancel_as_human(&self, job: &JobId) -> Result<()> {
        self.require_human()?;
        self.send_to_owner(job, ControlRequest::Cancel { job: job.clone() }).await
    }

    /// Reads the complete JSON of a pending request from the job's supervisor.
    #[doc(hidden)]
    pub async fn whole_request(&self, job: &JobId, approval: &ApprovalId) -> Result<String> {
        self.send_to_owner(job, ControlRequest::Request { job: job.clone(), approval: approval.clone() })
            .await
    }

    async fn send_to_owner<T: DeserializeOwned>(&self, job_id: &JobId, request: ControlRequest) -> Result<T> {
        let owner_directory = self.services.load_job(job_id).await?.owner_directory;
        ipc::send_request(&owner_directory, &request, OWNER_REQUEST_TIMEOUT).await.map_err(|error| {
            Code::Interrupted.error(format!("The supervisor of job {job_id} does not respond: {error}."))
        })?
    }
}
