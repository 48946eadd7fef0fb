//! Tasks whose model is selected by their role.

use std::time::Duration;

use super::fence::wrap_in_delimiters;
use crate::api::{Access, Code, Files, JobId, Result, Role, Routing, Status};
use crate::routing::{Need, RoutingTable};
use crate::supervisor::{Reader, Supervisor, Task, Until};

/// A task that is routed to a model by its role. Convert it with [`Delegation::into_task`] to run it.
#[derive(Clone, Debug, Default)]
pub struct Delegation {
    /// The role, complexity and risk that select the model.
    pub need: Need,
    /// The prompt that describes the task.
    pub task: String,
    /// Background text, which the briefing quotes as data.
    pub context: Option<String>,
    /// The criteria that the answer must meet.
    pub acceptance_criteria: Option<String>,
    /// The finished job whose result was inadequate. This delegation is routed to a stronger model, which
    /// receives none of that job's text.
    pub escalates: Option<JobId>,
    /// The access mode. `None` denies commands, and grants only the access that `files` requires.
    pub access: Option<Access>,
    /// The files that the job may read and write.
    pub files: Option<Files>,
    /// The diff to attach: `uncommitted`, a git revision or range, or the ID of a staged job.
    pub diff: Option<String>,
    /// An idempotency key: a repeated start with this ID returns the first job.
    pub request_id: Option<String>,
    /// The timeout for the job's running time. `None` uses the configured timeout.
    pub timeout: Option<Duration>,
}

impl Delegation {
    /// Builds the task for this delegation, with the role's briefing and route.
    pub async fn into_task(self, supervisor: &Supervisor) -> Result<Task> {
        let routing_table = supervisor.current_rules().await?.build_routing_table();
        let routing = match self.escalates.clone() {
            Some(job_id) => self.build_escalated_routing(supervisor, &routing_table, job_id).await?,
            None => routing_table.select_route(self.need),
        };
        let implied_access = match &self.files {
            Some(files) if files.write.is_empty() => Access::Read,
            Some(_) => Access::Staged,
            None => Access::None,
        };
        Ok(Task {
            briefing: Some(self.build_briefing()),
            prompt: self.task,
            agent: if supervisor.setup().is_fixture() { None } else { routing_table.get_agent() },
            routing: Some(routing),
            denies_commands: self.access.is_none(),
            access: Some(self.access.unwrap_or(implied_access)),
            files: self.files,
            diff: self.diff,
            request_id: self.request_id,
            timeout: self.timeout,
            ..Task::default()
        })
    }

    async fn build_escalated_routing(
        &self,
        supervisor: &Supervisor,
        routing_table: &RoutingTable,
        job_id: JobId,
    ) -> Result<Routing> {
        let view = supervisor.wait(&job_id, Reader::Passing, Until::Ended, Duration::ZERO).await?;
        let reason = match (view.route.and_then(|route| route.model), view.status) {
            (None, _) => "the job was not routed to a model",
            (_, Status::Cancelled) => "the job was cancelled",
            (_, status) if !status.has_ended() => "the job is still running",
            _ if view.error.is_some_and(|error| error.code == Code::TimedOut) => {
                "the job timed out, which a stronger model would not fix"
            }
            (Some(model), _) => return routing_table.select_escalation(self.need, job_id, &model),
        };
        Err(Code::InvalidArgument
            .error(format!("Job {job_id} cannot be escalated: {reason}. Omit parentJobId.")))
    }

    fn build_briefing(&self) -> String {
        let role_brief = match self.need.role {
            Role::Review => include_str!("briefs/review.md"),
            Role::Correctness => include_str!("briefs/correctness.md"),
            Role::Sparring => include_str!("briefs/sparring.md"),
            Role::Analysis => include_str!("briefs/analysis.md"),
            Role::CodeProposal => include_str!("briefs/code_proposal.md"),
        };
        let mut sections =
            vec![include_str!("briefs/common.md").trim_end().to_owned(), role_brief.trim_end().to_owned()];
        if self.need.role.reports_findings() {
            sections.push(include_str!("briefs/findings.md").trim_end().to_owned());
        }
        if let Some(context) = &self.context {
            sections.push(format!("Context:\n{}", wrap_in_delimiters("context", context)));
        }
        if let Some(criteria) = &self.acceptance_criteria {
            sections.push(format!("Your answer is judged by these criteria:\n{criteria}"));
        }
        sections.join("\n\n")
    }
}
