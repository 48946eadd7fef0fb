//! Expands a plan into steps, each of which runs one agent. A swarm has several steps; other phases have one.

use std::ops::Range;

use crate::workflow::plan::{DependencyGraph, Plan, PlanPhase, Topology};

const MERGE_INSTRUCTION: &str =
    "A team has worked on the task below, and their answers follow. Merge them into the one final answer.";

pub(super) struct PlanStep {
    /// The name identifies the step's stored record. The last step of a phase has the phase's ID.
    pub name: String,
    pub phase_index: usize,
    pub agent_type: String,
    /// The prompt of the agent type, followed by the step's instructions within its swarm.
    pub role: String,
    pub task: String,
    /// The last step of a phase provides the phase's answer, and runs the phase's acceptance checks.
    pub is_last: bool,
    /// A read-only step has at most `read` access, regardless of the phase's access mode.
    pub is_read_only: bool,
}

pub(super) struct StepGraph {
    pub all: Vec<PlanStep>,
    pub graph: DependencyGraph,
    /// The index of the last step of each phase.
    pub last_step_indexes: Vec<usize>,
}

/// A step, and its dependencies as indexes into the steps of the same phase.
struct ExpandedStep {
    step: PlanStep,
    dependencies: Range<usize>,
}

impl StepGraph {
    pub(super) fn from_plan(plan: &Plan) -> Self {
        let mut steps = Vec::new();
        let mut step_dependencies = Vec::new();
        let mut last_step_indexes = vec![0; plan.phases.len()];
        for &phase_index in &plan.graph.topological_order {
            let phase = &plan.phases[phase_index];
            let first_index = steps.len();
            let external_dependencies: Vec<usize> =
                plan.graph.dependencies[phase_index].iter().map(|index| last_step_indexes[*index]).collect();
            for ExpandedStep { step, dependencies } in (PhaseExpander { phase, phase_index }).expand_phase() {
                let internal_dependencies = dependencies.map(|index| first_index + index);
                step_dependencies
                    .push(external_dependencies.iter().copied().chain(internal_dependencies).collect());
                steps.push(step);
            }
            let last_index = steps.len() - 1;
            steps[last_index].is_last = true;
            steps[last_index].name = phase.id.clone();
            last_step_indexes[phase_index] = last_index;
        }
        Self { all: steps, graph: DependencyGraph::new(step_dependencies), last_step_indexes }
    }
}

struct PhaseExpander<'a> {
    phase: &'a PlanPhase,
    phase_index: usize,
}

impl PhaseExpander<'_> {
    fn expand_phase(&self) -> Vec<ExpandedStep> {
        let member_count = self.phase.members.len();
        let has_all_sub_tasks = self.phase.members.iter().all(|member| member.task.is_some());
        let mut steps = Vec::new();
        let mut add_step = |step, dependencies| steps.push(ExpandedStep { step, dependencies });
        match self.phase.swarm {
            None => add_step(self.build_member_step(0, ""), 0..0),
            Some(Topology::Sequential) => {
                for index in 0..member_count {
                    let instruction = format!(
                        "\n\nYou are number {} in a chain of {member_count}. Build on the answer before yours, if there is one.",
                        index + 1
                    );
                    add_step(self.build_member_step(index, &instruction), index.saturating_sub(1)..index);
                }
            }
            Some(Topology::Hierarchical) if !has_all_sub_tasks => {
                add_step(self.build_split_step(), 0..0);
                for index in 0..member_count {
                    let instruction = format!(
                        "\n\nA coordinator has split the task. Do part {} of that split, and no other.",
                        index + 1
                    );
                    add_step(self.build_member_step(index, &instruction), 0..1);
                }
                add_step(self.build_coordinator_step("merge", MERGE_INSTRUCTION), 0..member_count + 1);
            }
            Some(Topology::Hierarchical | Topology::Mesh) => {
                let instruction = format!(
                    "\n\nYou are one of {member_count} who work on this at the same time, each in their own role. Keep to yours."
                );
                for index in 0..member_count {
                    add_step(self.build_member_step(index, &instruction), 0..0);
                }
                add_step(self.build_coordinator_step("merge", MERGE_INSTRUCTION), 0..member_count);
            }
        }
        steps
    }

    fn build_member_step(&self, member_index: usize, instruction: &str) -> PlanStep {
        let member = &self.phase.members[member_index];
        let mut role = format!("{}{instruction}", member.prompt);
        if member.task.is_some() {
            role += "\n\nThe task of the whole team, of which yours is a part:\n";
            role += &self.phase.description;
        }
        let name = format!("{}-{}", member_index + 1, member.agent_type);
        self.build_step(
            &name,
            &member.agent_type,
            role,
            member.task.as_ref().unwrap_or(&self.phase.description),
        )
    }

    fn build_split_step(&self) -> PlanStep {
        let mut instruction = format!(
            "Do not do the task below. Split it into {} numbered parts that can be done at the same time, one for each of:",
            self.phase.members.len()
        );
        for (index, member) in self.phase.members.iter().enumerate() {
            instruction += &format!("\n{}. {}", index + 1, member.agent_type);
            if let Some(task) = &member.task {
                instruction += &format!(", who has this part already: {task}");
            }
        }
        PlanStep { is_read_only: true, ..self.build_coordinator_step("split", &instruction) }
    }

    fn build_coordinator_step(&self, name: &str, instruction: &str) -> PlanStep {
        let role = format!("{}\n\n{instruction}", self.phase.coordinator_prompt);
        self.build_step(name, "coordinator", role, &self.phase.description)
    }

    fn build_step(&self, name: &str, agent_type: &str, role: String, task: &str) -> PlanStep {
        PlanStep {
            name: format!("{}/{name}", self.phase.id),
            phase_index: self.phase_index,
            agent_type: agent_type.into(),
            role,
            task: task.into(),
            is_last: false,
            is_read_only: false,
        }
    }
}
