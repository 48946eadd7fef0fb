//! The caller's settings for a run, and their validation against the plan.

use std::time::Duration;

use serde::Serialize;

use crate::api::{Access, Code, Error, Result};
use crate::supervisor::RuntimeContext;
use crate::text;
use crate::workflow::memory;
use crate::workflow::plan::{PhaseIdSpellings, Plan, PlanPhase};

/// The fields are hashed for `requestId`, so their serialized names and their order must not change.
#[derive(Clone, Default, Serialize)]
pub(crate) struct RunSettings {
    /// The IDs of the phases to run, or no IDs for all phases. Unselected dependencies are reused as they are.
    pub only: Vec<String>,
    /// Whether the selected phases run even if their stored results are up to date.
    pub force: bool,
    /// This model overrides the model of every phase.
    pub model: Option<String>,
    /// The default agent for phases without an `agent` key.
    pub agent: Option<String>,
    /// The default access mode of a phase, and also its maximum.
    pub access: Option<Access>,
    /// The default for a phase's `timeoutMs`.
    pub timeout: Option<Duration>,
    /// The default for a phase's `maxAcceptanceRetries`.
    pub retries: Option<u32>,
    /// The memory namespace. `None` disables memory.
    pub namespace: Option<String>,
    #[serde(rename = "most_parallel")]
    pub max_parallel: Option<usize>,
}

impl RunSettings {
    pub(crate) fn resolve_access(&self, phase: &PlanPhase) -> Access {
        match (self.access, phase.access) {
            (Some(Access::None), _) | (_, Some(Access::None)) => Access::None,
            (Some(Access::Read), _) => Access::Read,
            (Some(Access::Staged), Some(Access::Write)) => Access::Staged,
            (run_access, phase_access) => phase_access.or(run_access).unwrap_or(Access::Staged),
        }
    }

    /// Returns whether `only` selects `phase`. Case-sensitive, so call [`Self::normalize_names`] first.
    pub(super) fn is_selected(&self, phase: &PlanPhase) -> bool {
        self.only.is_empty() || self.only.contains(&phase.id)
    }

    /// Returns the phases that will run, in the order of the plan.
    pub(crate) fn list_selected_phases<'a>(&self, plan: &'a Plan) -> Vec<&'a PlanPhase> {
        let selected_ids = self.normalize_phase_ids(plan);
        plan.phases
            .iter()
            .filter(|phase| selected_ids.is_empty() || selected_ids.contains(&phase.id))
            .collect()
    }

    fn normalize_phase_ids(&self, plan: &Plan) -> Vec<String> {
        let spellings = PhaseIdSpellings::from_phases(&plan.phases);
        let mut ids = self.only.clone();
        for id in &mut ids {
            spellings.normalize_reference(id);
        }
        ids
    }

    /// Normalizes the phase IDs and the agent to the case of their definitions. The agent is part of each
    /// step's digest, so another spelling would prevent the reuse of results.
    pub(super) fn normalize_names(&mut self, context: &RuntimeContext, plan: &Plan) {
        self.only = self.normalize_phase_ids(plan);
        if let Some(agent) = &mut self.agent {
            let agent_names = Vec::from_iter(context.list_agents().into_iter().map(|agent| agent.name));
            *agent = text::normalize_name(agent, &agent_names);
        }
    }

    /// Checks that `plan` can run with these settings. Performs blocking file I/O.
    pub(crate) fn check_against_plan(&self, plan: &Plan) -> Result<()> {
        if self.max_parallel == Some(0) {
            return Err(Code::InvalidArgument
                .error("The maximum number of parallel phases must be a positive integer; received 0."));
        }
        if self.timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(Code::InvalidArgument.error("The phase timeout must be greater than 0; received 0."));
        }
        if let Some(namespace) = &self.namespace {
            memory::check_namespace(namespace)?;
        }
        let mut selected_indexes = Vec::new();
        for id in self.normalize_phase_ids(plan) {
            let Some(index) = plan.phases.iter().position(|phase| phase.id == id) else {
                let hint = text::format_suggestion(&id, plan.phases.iter().map(|phase| phase.id.as_str()));
                return Err(Code::InvalidArgument.error(format!("Unknown phase `{id}`. {hint}")));
            };
            selected_indexes.push(index);
        }
        let is_dependency = plan.graph.mark_ancestors(&selected_indexes);
        for (index, phase) in plan.phases.iter().enumerate() {
            if selected_indexes.is_empty() || selected_indexes.contains(&index) {
                self.check_verify_access(phase)?;
            } else if is_dependency[index] && !phase.output.as_ref().is_some_and(|path| path.is_file()) {
                return Err(Code::InvalidArgument.error(format!(
                    "Phase `{}` has no output yet, and a selected phase depends on it. Select both, or run all phases.",
                    phase.id
                )));
            }
        }
        Ok(())
    }

    fn check_verify_access(&self, phase: &PlanPhase) -> Result<()> {
        let access = self.resolve_access(phase);
        if phase.verify.is_some() && matches!(access, Access::Read | Access::None) {
            return Err(Code::InvalidArgument.error(format!(
                "Phase `{}` has a `verify` command, which requires staged or write access; received {}.",
                phase.id,
                text::get_wire_name(&access)
            )));
        }
        Ok(())
    }

    /// Fails if the agent of a selected phase is unknown or not installed. Performs blocking file I/O.
    pub(super) fn check_agents(&self, context: &RuntimeContext, plan: &Plan) -> Result<()> {
        if context.is_fixture() {
            return Ok(());
        }
        let agents = context.list_agents();
        let agent_names: Vec<_> = agents.iter().map(|agent| agent.name.as_str()).collect();
        for phase in self.list_selected_phases(plan) {
            let name = phase.agent.as_ref().or(self.agent.as_ref()).unwrap_or(&context.default_agent);
            let name = text::normalize_name(name, &agent_names);
            let Some(agent) = agents.iter().find(|agent| agent.name == name) else {
                return Err(Error::from_unknown_agent(&name, agent_names.iter().copied()));
            };
            if let Some(reason) = &agent.unavailable {
                return Err(Code::AgentUnavailable
                    .error(format!("Phase `{}` requires the agent `{name}`. {reason}", phase.id)));
            }
        }
        Ok(())
    }
}
