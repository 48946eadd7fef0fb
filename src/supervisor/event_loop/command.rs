//! The protocol of the event loop: every operation that other modules can perform on live state.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::group_controller::{GroupController, GroupRequestResult};
use super::job_tree::ChildGuard;
use super::session_pool::{Reservation, SessionResources};
use super::waiter_list::WaitRequest;
use crate::agent::AgentConnection;
use crate::api::{
    ApprovalId, ApprovalView, Decision, Delivery, JobId, JobView, Page, PhaseView, Result, SessionId, Usage,
};
use crate::gate::{Limits, PolicyDecision, Request};
use crate::store::{NewJob, SessionLock};
use crate::supervisor::caller_identity::VerifiedDecider;
use crate::supervisor::context::ConfigSnapshot;
use crate::supervisor::task::JobTreeMembership;
use crate::supervisor::types::{Message, Overview, Reader};
use crate::workspace::Baseline;

pub(super) type Reply<T> = oneshot::Sender<T>;
/// A reply that is `None` if the job is not in this supervisor's memory.
pub(super) type JobReply<T> = Reply<Option<T>>;

pub(crate) enum Command {
    /// Reserves a session for a start, and registers that start with the parent job.
    ReserveSession {
        session_id: SessionId,
        effort: Option<String>,
        parent_id: Option<JobId>,
        reply: Reply<Result<ReservedSession>>,
    },
    /// Attaches an agent process to a reserved session.
    AttachAgent {
        session_id: SessionId,
        connection: AgentConnection,
        lock: Arc<SessionLock>,
        reply: Reply<()>,
    },
    /// Releases the reservation of a start that created no job. Replies with the session's connection.
    ReleaseSession {
        session_id: SessionId,
        should_stop_agent: bool,
        reply: Reply<Option<AgentConnection>>,
    },
    /// Removes a session from the pool, unless it is reserved or has a job.
    RemoveIdleSession {
        session_id: SessionId,
        reply: Reply<Result<SessionResources>>,
    },
    /// Replies with the session's running job.
    FindSessionJob {
        session_id: SessionId,
        reply: Reply<Option<JobId>>,
    },
    /// Replies whether another agent process could start now.
    CheckCapacity {
        reply: Reply<bool>,
    },

    /// Adds a job, and sends its prompt.
    BeginJob {
        job: Box<PreparedJob>,
        reply: Reply<Result<()>>,
    },
    /// Replies with a view once the condition is met or the timeout has elapsed.
    Wait {
        request: WaitRequest,
        reply: JobReply<JobView>,
    },
    /// Replies once the agent has received the decision. `stale_ids` are requests whose files have changed.
    Decide {
        job_id: JobId,
        answer: VerifiedAnswer,
        stale_ids: Vec<ApprovalId>,
        reply: JobReply<Result<()>>,
    },
    /// Steers the agent, or answers its question.
    Tell {
        job_id: JobId,
        message: Message,
        sender: VerifiedDecider,
        reply: JobReply<Result<Delivery>>,
    },
    CancelJob {
        job_id: JobId,
    },
    /// Posts the job's buffered output and events to the store.
    FlushJob {
        job_id: JobId,
        reply: Reply<()>,
    },
    /// Removes a completed job from memory.
    EvictJob {
        job_id: JobId,
        reply: Reply<()>,
    },
    /// Replies with a page of a pending request. A read by the lead is recorded.
    ReadRequest {
        job_id: JobId,
        approval_id: ApprovalId,
        offset: u64,
        reader: Reader,
        reply: JobReply<Result<Page>>,
    },
    /// Replies with the pending request, or the error, for each of `approval_ids`.
    FindRequests {
        job_id: JobId,
        approval_ids: Vec<ApprovalId>,
        reply: JobReply<Vec<Result<Arc<Request>>>>,
    },
    /// Replies with the next request for the host's dialog. Each request is returned once.
    TakeForDialog {
        job_id: JobId,
        reply: Reply<Option<ApprovalView>>,
    },
    /// If a request awaits a dialog, resets the lead's output offset to `offset` and replies `true`.
    RewindForDialog {
        job_id: JobId,
        offset: u64,
        reply: Reply<bool>,
    },
    DescribeActivity {
        job_id: JobId,
        reply: JobReply<String>,
    },
    /// Replies whether the job is in memory and its completion is published.
    CheckCompleted {
        job_id: JobId,
        reply: Reply<bool>,
    },
    ListRunningJobs {
        reply: Reply<Vec<JobId>>,
    },
    /// Replies with the job overview. For a watcher, adds recently ended jobs and limits the approval count.
    BuildOverview {
        is_for_watcher: bool,
        reply: Reply<Overview>,
    },

    /// Like `BeginJob`. Replies with a guard that delays the group's completion.
    BeginGroup {
        job: Box<PreparedJob>,
        reply: Reply<Result<ChildGuard>>,
    },
    /// Submits an action that the group itself performs to the group's gate.
    SubmitGroupRequest {
        job_id: JobId,
        request: Arc<Request>,
        decision: PolicyDecision,
        reply: Reply<GroupRequestResult>,
    },
    /// Records the outcome of a group's action, and releases the action's edit lock.
    FinishGroupAction {
        job_id: JobId,
        approval_id: ApprovalId,
        succeeded: bool,
    },
    RecordNotice {
        job_id: JobId,
        text: String,
    },
    UpdatePhase {
        job_id: JobId,
        index: usize,
        phase: Box<PhaseView>,
    },
    /// Ends a group with its final `message`, and then drops `guard`.
    FinishGroup {
        job_id: JobId,
        message: String,
        result: Result<()>,
        guard: ChildGuard,
    },

    /// Rejects new jobs, interrupts running jobs and stops every agent. Replies with the connections.
    InterruptAll {
        reply: Reply<Vec<AgentConnection>>,
    },
    /// Ends the loop as soon as no job is running.
    Exit,
}

/// An `Answer` whose decider has been checked.
pub(crate) struct VerifiedAnswer {
    pub approval_ids: Vec<ApprovalId>,
    pub decision: Decision,
    pub decider: VerifiedDecider,
    pub reason: Option<String>,
}

pub(crate) struct ReservedSession {
    pub reservation: Reservation,
    pub parent_guard: Option<ChildGuard>,
}

/// A job that is in the store and is ready to run.
pub(crate) struct PreparedJob {
    pub record: NewJob,
    pub config_snapshot: Arc<ConfigSnapshot>,
    pub limits: Limits,
    pub membership: Option<JobTreeMembership>,
    pub parent_guard: Option<ChildGuard>,
    pub executor: PreparedExecutor,
}

pub(crate) enum PreparedExecutor {
    Agent(Box<PreparedAgent>),
    Group(GroupController),
}

pub(crate) struct PreparedAgent {
    pub connection: AgentConnection,
    pub preamble: Option<String>,
    pub prompt: String,
    pub baseline: Baseline,
    /// The project's daily usage when the job started.
    pub initial_daily_usage: Usage,
}
