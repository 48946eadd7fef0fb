//! The public handle. Its methods delegate, and keep the names and signatures of the released library.

mod human;
mod records;

use std::sync::Arc;
use std::time::Duration;

use futures::Stream;

use super::async_support::run_detached;
use super::caller_identity::VerifiedDecider;
use super::changes::ReviewPager;
use super::cleanup_scheduler::create_cleanup_channel;
use super::context::{ConfigSnapshot, Helper, Options, RuntimeContext};
use super::event_loop::{Command, VerifiedAnswer, spawn_event_loop};
use super::hooks::HookNotifier;
use super::jobs::{self, Approver, Progress};
use super::retention::run_cleanup_pass;
use super::services::Services;
use super::start::{self, ProbeResult, RequestIdLocks};
use super::task::Task;
use super::types::{Answer, Message, Reader, Until};
use crate::api::{Access, Decider, Delivery, JobId, JobView, ModelRow, Page, Part, Result, SessionId};
use crate::store::{JobStream, Store};

/// The maximum time that shutdown waits for cleanup.
const CLEANUP_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// A handle to a running supervisor. All clones refer to the same supervisor.
#[derive(Clone)]
pub struct Supervisor {
    pub(super) services: Services,
    hooks: HookNotifier,
    request_locks: RequestIdLocks,
    review_pager: ReviewPager,
}

impl Supervisor {
    /// Loads the configuration, and starts on the current tokio runtime. Call [`Self::shut_down`] before exit.
    pub fn open(helper: Helper, options: &Options) -> Result<Self> {
        RuntimeContext::with_helper(helper, options).map(Self::new)
    }

    /// Like [`Self::open`], with a context that is already loaded.
    #[doc(hidden)]
    pub fn new(context: RuntimeContext) -> Self {
        // Recovery must precede any read of the project.
        context.try_recover_apply();
        let context = Arc::new(context);
        let store = Store::new(context.directories.state.clone());
        let hooks = HookNotifier::new(context.clone());
        let (cleanup, cleanup_worker) = create_cleanup_channel();
        let event_loop = spawn_event_loop(context.clone(), store.clone(), hooks.clone(), cleanup.clone());
        let services = Services { context, store, event_loop, cleanup, instance_directory: Arc::default() };
        let cleanup_services = services.clone();
        tokio::spawn(
            cleanup_worker
                .run_passes(move |is_first_pass| run_cleanup_pass(cleanup_services.clone(), is_first_pass)),
        );
        Self {
            services,
            hooks,
            request_locks: RequestIdLocks::default(),
            review_pager: ReviewPager::default(),
        }
    }

    /// Invalidates every pending request, ends every job as interrupted, and waits for the agents to exit.
    pub async fn shut_down(&self) {
        let Services { event_loop, cleanup, store, .. } = &self.services;
        let connections =
            event_loop.call_command(|reply| Command::InterruptAll { reply }).await.unwrap_or_default();
        futures::future::join_all(connections.iter().map(|connection| connection.wait_for_exit())).await;
        // A job's completion can request a cleanup pass, and a pass needs the event loop.
        event_loop.wait_until_no_job_runs().await;
        cleanup.finish_passes(CLEANUP_SHUTDOWN_TIMEOUT).await;
        event_loop.send_command(Command::Exit);
        event_loop.wait_for_exit().await;
        store.close_database().await;
        self.hooks.wait_until_idle().await;
    }

    /// Returns the values that are fixed for the supervisor's lifetime.
    #[doc(hidden)]
    pub fn setup(&self) -> &Arc<RuntimeContext> {
        &self.services.context
    }

    /// Returns the active configuration and policy.
    #[doc(hidden)]
    pub async fn current_rules(&self) -> Result<Arc<ConfigSnapshot>> {
        start::load_config_snapshot(&self.services).await
    }

    /// Starts a job, and returns its ID once the agent has the prompt. Dropping the future does not stop the start.
    pub async fn start(&self, task: Task) -> Result<JobId> {
        task.validate_fields()?;
        let supervisor = self.clone();
        run_detached(
            async move { start::start_job(&supervisor.services, &supervisor.request_locks, task).await },
        )
        .await
    }

    /// Starts a job, and returns its view once it has ended.
    pub async fn run(&self, task: Task, approver: impl Approver) -> Result<JobView> {
        self.supervise(&self.start(task).await?, approver).await
    }

    /// Passes a job's requests and questions to `approver`, one at a time, until the job has ended.
    pub async fn supervise(&self, job: &JobId, approver: impl Approver) -> Result<JobView> {
        jobs::supervise_job(&self.services, job, approver).await
    }

    /// Lists the models that `agent`, or the default agent, offers. This starts the agent, but calls no model.
    pub async fn models(&self, agent: Option<&str>) -> Result<Vec<ModelRow>> {
        Ok(self.probe(agent, Access::None).await?.models)
    }

    /// Starts an agent as a job with `access` would, and stops it without sending a prompt.
    #[doc(hidden)]
    pub async fn probe(&self, agent: Option<&str>, access: Access) -> Result<ProbeResult> {
        let services = self.services.clone();
        let agent_name = agent.map(str::to_owned);
        run_detached(async move { start::probe_agent(&services, agent_name.as_deref(), access).await }).await
    }

    /// Waits until the condition `until` is met or `timeout` has elapsed, and returns the view for `reader`.
    /// Dropping the future ends only the wait.
    pub async fn wait(
        &self,
        job: &JobId,
        reader: Reader,
        until: Until,
        timeout: Duration,
    ) -> Result<JobView> {
        jobs::wait_for_job(&self.services, job, reader, until, timeout).await
    }

    /// Describes the agent's current activity in one line. Returns `None` if the job is not in memory.
    pub async fn activity(&self, job: &JobId) -> Option<String> {
        let build_command = |reply| Command::DescribeActivity { job_id: job.clone(), reply };
        self.services.event_loop.call_command(build_command).await.ok()?
    }

    /// Decides pending requests, and returns once the agent has received the decision.
    ///
    /// With [`Decider::Human`], fails with `human_required` if an agent or a coding assistant started this process.
    pub async fn decide(&self, job: &JobId, answer: Answer) -> Result<()> {
        let Answer { approvals, decision, by, reason } = answer;
        let decider = self.verify_decider(by).await?;
        jobs::decide_requests(
            &self.services,
            job,
            VerifiedAnswer { approval_ids: approvals, decision, decider, reason },
        )
        .await
    }

    /// Steers a job or answers its question, and returns when the agent will receive `message`.
    /// A job that ends first lists the message as `undelivered`. `by` is checked as in [`Self::decide`].
    pub async fn tell(&self, job: &JobId, message: Message, by: Decider) -> Result<Delivery> {
        jobs::send_message(&self.services, job, message, self.verify_decider(by).await?).await
    }

    /// Stops a job, and returns its view once it has ended. Its session stays usable.
    pub async fn cancel(&self, job: &JobId, reader: Reader) -> Result<JobView> {
        jobs::cancel_job(&self.services, job, reader).await
    }

    /// Cancels the session's job, ends its processes, and deletes the agent's session history.
    pub async fn close_session(&self, session: &SessionId) -> Result<()> {
        let services = self.services.clone();
        let session_id = session.clone();
        run_detached(async move { jobs::cancel_and_close_session(&services, &session_id).await }).await
    }

    /// Reads the page at byte `offset` of a job's output, events or changes, or of a pending request.
    pub async fn read(&self, job: &JobId, part: Part, offset: u64, reader: Reader) -> Result<Page> {
        let services = &self.services;
        match part {
            Part::Output => jobs::read_stream_page(services, job, JobStream::Output, offset).await,
            Part::Events => jobs::read_stream_page(services, job, JobStream::Events, offset).await,
            Part::Changes => self.review_pager.read_page(services, job, offset).await,
            Part::Approval(approval_id) => {
                jobs::read_request_page(services, job, &approval_id, offset, reader).await
            }
        }
    }

    /// Reads all pages of `part`.
    pub async fn whole(&self, job: &JobId, part: Part) -> Result<String> {
        jobs::concatenate_pages(0, |offset| self.read(job, part.clone(), offset, Reader::Lead)).await
    }

    /// Reads a job's complete final message, which its view may truncate. It is empty until the job has ended.
    pub async fn final_message(&self, job: &JobId) -> Result<String> {
        let Some(completion) = self.services.load_job(job).await?.completion else {
            return Ok(String::new());
        };
        let read_page = |offset| jobs::read_stream_page(&self.services, job, JobStream::Output, offset);
        jobs::concatenate_pages(completion.message_offset, read_page).await
    }

    /// Streams the text and the events of one of this supervisor's jobs, from its start to its completion.
    pub fn progress(&self, job: &JobId) -> impl Stream<Item = Result<Progress>> + use<> {
        jobs::stream_progress(self.services.clone(), job.clone())
    }

    async fn verify_decider(&self, decider: Decider) -> Result<VerifiedDecider> {
        VerifiedDecider::verify_caller(decider, &self.services.context.directories.state).await
    }
}
