//! A job in memory: its state machine, its executor and its recorder.

mod agent_events;
mod views;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use serde_json::json;

use super::LoopResources;
use super::command::{PreparedExecutor, PreparedJob};
use super::completion::{EndedJob, post_completion};
use super::group_controller::GroupController;
use super::job_recorder::JobRecorder;
use super::job_tree::ChildTracker;
use super::transcript::Transcript;
use crate::agent::{AgentConnection, AnswerCallback};
use crate::api::{
    ApprovalId, Code, ContextUsage, Cost, CostTotal, Error, JobId, JobResult, Node, PhaseView, QuestionId,
    Result, RouteView, Routing, SessionId, Status, Usage,
};
use crate::config::HookEvent;
use crate::gate::{Job, JobEvent, JobOutcome, UncommittedApproval};
use crate::secrets::MaskedStream;
use crate::store::JobCompletion;
use crate::supervisor::context::ConfigSnapshot;
use crate::text;
use crate::workspace::Baseline;

pub(super) struct LiveJob {
    pub id: JobId,
    pub session_id: SessionId,
    pub state_machine: Job,
    pub recorder: JobRecorder,
    executor: Executor,
    lifecycle: Lifecycle,
    resources: Arc<LoopResources>,
    config_snapshot: Arc<ConfigSnapshot>,
    description: JobDescription,
    transcript: Transcript,
    /// Buffers text that may be the start of a secret.
    masked_stream: MaskedStream,
    activity: Activity,
    lead_state: LeadState,
    consumption: Consumption,
    /// The paths of each allowed edit that has not finished, for the `post_edit` hook.
    edited_paths: HashMap<ApprovalId, Vec<PathBuf>>,
    answer_callbacks: HashMap<QuestionId, AnswerCallback>,
    /// The time until which views omit new requests, so that parallel requests are delivered as one batch.
    batch_deadline: Option<Instant>,
    has_made_request: bool,
}

enum Executor {
    Agent {
        /// `None` once the job has ended, so that a cached job does not keep the connection alive.
        connection: Option<AgentConnection>,
        sandbox_name: &'static str,
    },
    Group(GroupController),
}

enum Lifecycle {
    Running {
        baseline: Box<Baseline>,
        child_tracker: Option<ChildTracker>,
    },
    /// The job has ended, and its completion is being stored. `deferred_error` arrived in the meantime.
    Storing {
        deferred_error: Option<Error>,
    },
    Completed(Box<JobCompletion>),
}

struct JobDescription {
    agent_name: String,
    task_title: String,
    /// The job's name in the views of its ancestors.
    name_in_tree: Option<String>,
    route: Option<(Routing, RouteView)>,
    started_at: jiff::Timestamp,
}

struct Activity {
    label: String,
    started_at: Instant,
}

/// Records what the lead has received.
#[derive(Default)]
struct LeadState {
    output_offset: u64,
    /// Whether the lead must still be notified that the job needs a decision.
    needs_notification: bool,
    has_unseen_request: bool,
    /// A probable denial by the sandbox that the lead has not received.
    sandbox_notice: Option<String>,
}

#[derive(Default)]
struct Consumption {
    model: Option<String>,
    usage: Option<Usage>,
    cost: CostTotal,
    context_usage: Option<ContextUsage>,
    /// The project's daily usage when the job started.
    initial_daily_usage: Usage,
}

impl LiveJob {
    pub(super) fn new(
        resources: Arc<LoopResources>,
        prepared: PreparedJob,
        child_tracker: Option<ChildTracker>,
        now: Instant,
    ) -> Self {
        let PreparedJob { record, config_snapshot, limits, membership, executor, .. } = prepared;
        let mut consumption = Consumption::default();
        let mut baseline = Box::<Baseline>::default();
        let (executor, label) = match executor {
            PreparedExecutor::Agent(agent) => {
                consumption.initial_daily_usage = agent.initial_daily_usage;
                *baseline = agent.baseline;
                let sandbox_name = agent.connection.get_sandbox_name();
                (Executor::Agent { connection: Some(agent.connection), sandbox_name }, "thinking")
            }
            PreparedExecutor::Group(controller) => (Executor::Group(controller), "running its phases"),
        };
        Self {
            recorder: JobRecorder::new(resources.clone(), &record),
            id: record.id,
            session_id: record.session.id,
            state_machine: Job::new(limits, now),
            executor,
            lifecycle: Lifecycle::Running { baseline, child_tracker },
            masked_stream: MaskedStream::new(resources.context.masker.clone()),
            resources,
            config_snapshot,
            description: JobDescription {
                agent_name: record.session.agent,
                task_title: record.task,
                name_in_tree: membership.map(|membership| membership.name),
                route: record.route,
                started_at: jiff::Timestamp::now(),
            },
            transcript: Transcript::default(),
            activity: Activity { label: label.into(), started_at: now },
            lead_state: LeadState::default(),
            consumption,
            edited_paths: HashMap::new(),
            answer_callbacks: HashMap::new(),
            batch_deadline: None,
            has_made_request: false,
        }
    }

    /// Returns whether the state machine has ended. The completion may not be stored yet.
    pub(super) fn has_ended(&self) -> bool {
        !matches!(self.lifecycle, Lifecycle::Running { .. })
    }

    pub(super) fn is_group(&self) -> bool {
        matches!(self.executor, Executor::Group(_))
    }

    pub(super) fn get_completion(&self) -> Option<&JobCompletion> {
        match &self.lifecycle {
            Lifecycle::Completed(completion) => Some(completion),
            Lifecycle::Running { .. } | Lifecycle::Storing { .. } => None,
        }
    }

    pub(super) fn get_baseline_mut(&mut self) -> Option<&mut Baseline> {
        match &mut self.lifecycle {
            Lifecycle::Running { baseline, .. } => Some(baseline),
            Lifecycle::Storing { .. } | Lifecycle::Completed(_) => None,
        }
    }

    pub(super) fn get_connection(&self) -> Option<&AgentConnection> {
        match &self.executor {
            Executor::Agent { connection, .. } => connection.as_ref(),
            Executor::Group(_) => None,
        }
    }

    pub(super) fn get_controller_mut(&mut self) -> Option<&mut GroupController> {
        match &mut self.executor {
            Executor::Agent { .. } => None,
            Executor::Group(controller) => Some(controller),
        }
    }

    pub(super) fn get_deadline(&self) -> Option<Instant> {
        let deadlines =
            [self.state_machine.get_deadline(), self.batch_deadline, self.recorder.get_flush_deadline()];
        deadlines.into_iter().flatten().min()
    }

    /// Applies the expired deadlines that the state machine does not manage.
    pub(super) fn apply_deadlines(&mut self, now: Instant) {
        self.batch_deadline.take_if(|deadline| *deadline <= now);
        if self.recorder.get_flush_deadline().is_some_and(|deadline| deadline <= now) {
            self.recorder.flush_buffers();
        }
    }

    /// Runs the user's hooks for `event`. Their input has the result of `build_value` under `key`.
    pub(super) fn notify_hooks<T: Serialize>(
        &self,
        event: HookEvent,
        key: &str,
        build_value: impl Fn() -> T,
    ) {
        self.resources.hooks.notify_hooks(&self.config_snapshot.config.hooks, event, || {
            let agent_name = &self.description.agent_name;
            json!({"jobId": self.id, "sessionId": self.session_id, "agent": agent_name, key: build_value()})
        });
    }

    pub(super) fn commit_approval(&mut self, approval: UncommittedApproval) {
        if approval.request.is_edit() && !self.config_snapshot.config.hooks.is_empty() {
            let paths = approval.request.iter_targets().map(|target| target.display_path.clone());
            self.edited_paths.insert(approval.id.clone(), paths.collect());
        }
        self.recorder.commit_approval(approval);
    }

    pub(super) fn validate_answer(&self, question_id: &QuestionId, text: &str) -> Result<()> {
        let Some(callback) = self.answer_callbacks.get(question_id) else { return Ok(()) };
        callback.validate_answer(text).map_err(|reason| {
            let message = format!("Invalid answer to question {question_id}, which remains open: {reason}.");
            self.resources.context.masker.mask_error(Code::InvalidArgument.error(message))
        })
    }

    pub(super) fn deliver_answer(&mut self, question_id: &QuestionId, answer: Option<String>) {
        if let Some(callback) = self.answer_callbacks.remove(question_id) {
            callback.deliver_answer(answer);
        }
    }

    pub(super) fn list_phases(&self) -> Vec<PhaseView> {
        match &self.executor {
            Executor::Agent { .. } => Vec::new(),
            Executor::Group(controller) => controller.phases.clone(),
        }
    }

    /// Records an event only if the phase's status or attempt count has changed.
    pub(super) fn update_phase(&mut self, index: usize, phase: PhaseView) {
        let Some(controller) = self.get_controller_mut() else { return };
        let Some(current) = controller.phases.get_mut(index) else { return };
        let has_changed = current.status != phase.status || current.attempts != phase.attempts;
        *current = phase.clone();
        if has_changed {
            self.recorder.record_event(&JobEvent::Phase(phase));
        }
    }

    pub(super) fn add_usage(&mut self, usage: Usage) {
        self.consumption.usage = Some(self.consumption.usage.unwrap_or_default().plus(usage));
    }

    pub(super) fn add_cost(&mut self, cost: &Cost) {
        self.consumption.cost.add_cost(cost);
    }

    /// Returns the input of the task that stores the completion, or `None` if the job has already ended.
    pub(super) fn end_execution(&mut self, outcome: &JobOutcome, nodes: Vec<Node>) -> Option<EndedJob> {
        let storing = Lifecycle::Storing { deferred_error: None };
        let (baseline, child_tracker) = match std::mem::replace(&mut self.lifecycle, storing) {
            Lifecycle::Running { baseline, child_tracker } => (baseline, child_tracker),
            previous => {
                self.lifecycle = previous;
                return None;
            }
        };
        let connection = match &mut self.executor {
            Executor::Agent { connection, .. } => connection.take(),
            Executor::Group(_) => None,
        };
        if let Some(connection) = &connection {
            self.state_machine.requeue_messages(connection.take_undelivered_messages(true));
        }
        self.end_message();
        self.recorder.flush_buffers();
        Some(EndedJob {
            job_id: self.id.clone(),
            session_id: self.session_id.clone(),
            completion: self.build_completion(outcome, nodes),
            connection,
            baseline: *baseline,
            child_tracker,
        })
    }

    /// Builds the job's completion without the changed files, which the completion task adds.
    fn build_completion(&self, outcome: &JobOutcome, nodes: Vec<Node>) -> JobCompletion {
        let masker = &self.resources.context.masker;
        let mut result = JobResult {
            text: self.transcript.get_message().into(),
            stop_reason: text::get_wire_name(&outcome.get_stop_reason()),
            usage: self.consumption.usage,
            cost: self.consumption.cost.get_sum(),
            context: self.consumption.context_usage,
            model: self.consumption.model.clone(),
            ..self.state_machine.build_partial_result()
        };
        let mut message_bytes = self.transcript.get_message_bytes();
        if let Some((routing, _)) = &self.description.route
            && routing.role.reports_findings()
            && result.extract_findings()
        {
            message_bytes = result.text.len() as u64;
        }
        for message in &mut result.undelivered {
            *message = masker.mask_text(message).into_owned();
        }
        JobCompletion {
            leaves_no_changes: false,
            nodes,
            phases: self.list_phases(),
            status: outcome.get_status(),
            result,
            error: outcome.get_error().map(|error| masker.mask_error(error)),
            message_offset: self.transcript.get_message_offset(),
            message_bytes,
        }
    }

    /// Returns `false` if `completion` replaces an earlier completion.
    pub(super) fn set_completion(&mut self, completion: JobCompletion) -> bool {
        self.recorder.close_spans(&completion);
        match std::mem::replace(&mut self.lifecycle, Lifecycle::Completed(Box::new(completion))) {
            Lifecycle::Completed(_) => return false,
            Lifecycle::Storing { deferred_error: Some(error) } => self.fail_after_end(error),
            Lifecycle::Storing { deferred_error: None } | Lifecycle::Running { .. } => {}
        }
        true
    }

    /// An ungated action fails the job even if it is reported after the turn has ended.
    pub(super) fn fail_after_end(&mut self, error: Error) {
        match &mut self.lifecycle {
            Lifecycle::Running { .. } => {}
            Lifecycle::Storing { deferred_error } => *deferred_error = Some(error),
            Lifecycle::Completed(completion) => {
                if completion.error.as_ref().is_some_and(|previous| previous.code == error.code) {
                    return;
                }
                completion.status = Status::Failed;
                completion.error = Some(self.resources.context.masker.mask_error(error));
                post_completion(&self.resources, self.id.clone(), (**completion).clone(), None);
            }
        }
    }
}
