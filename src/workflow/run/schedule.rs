//! Starts each step as soon as its dependencies have completed, and merges the steps' patches.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::PlanRun;
use super::attempts::{DependencyResult, StepInput, StepOutput, StepRunMode};
use super::records::StepRecord;
use crate::api::{Code, Error, PhaseStatus, Result, limits};
use crate::supervisor::run_blocking;
use crate::text;
use crate::workflow::job_runner::is_fatal_error;
use crate::workspace::Patch;

/// Schedules the steps of a run. Each per-step `Vec` is indexed by step index.
pub(super) struct StepScheduler {
    run: Arc<PlanRun>,
    /// The latest result of each step, from any run.
    pub records: Vec<Option<StepRecord>>,
    /// The results that are valid in this run.
    pub results: Vec<Option<Arc<StepRecord>>>,
    /// The steps whose patches are in `merged_patch`, in merge order.
    merged_steps: Vec<usize>,
    pub merged_patch: Arc<Patch>,
    pub first_failure: Option<PhaseFailure>,
    /// The number of each step's dependencies that have no result.
    pending_dependency_counts: Vec<usize>,
    ready_steps: BinaryHeap<ReadyStep>,
    heights: Vec<usize>,
    /// Whether each step is selected, or is a dependency of a selected step.
    is_required: Vec<bool>,
    running_steps: HashSet<usize>,
    /// Running steps whose dependencies a retrigger has invalidated. Their results are discarded.
    outdated_steps: HashSet<usize>,
    /// The mode of each step whose next run must not reuse a stored result.
    forced_modes: HashMap<usize, StepRunMode>,
    retrigger_counts: HashMap<usize, u32>,
    is_halted: bool,
    /// The running tasks. Each uses one agent session at a time, and counts against `max_parallel`.
    tasks: JoinSet<TaskCompletion>,
}

pub(super) struct PhaseFailure {
    pub phase_index: usize,
    pub error: Error,
}

/// The derived `Ord` prioritizes the longest chain of dependents, and then the lowest step index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReadyStep {
    height: usize,
    index: Reverse<usize>,
}

enum TaskCompletion {
    Step { step_index: usize, result: Result<StepOutput> },
    MemoryUpdate,
}

impl StepScheduler {
    pub(super) fn new(run: Arc<PlanRun>, records: Vec<Option<StepRecord>>) -> Self {
        let graph = &run.steps.graph;
        let step_count = run.steps.all.len();
        let selected_steps: Vec<_> =
            (0..step_count).filter(|index| run.is_selected(run.steps.all[*index].phase_index)).collect();
        let mut is_required = graph.mark_ancestors(&selected_steps);
        let mut forced_modes = HashMap::new();
        for step_index in selected_steps {
            is_required[step_index] = true;
            if run.settings.force {
                forced_modes.insert(step_index, StepRunMode::Forced);
            }
        }
        let mut scheduler = Self {
            records,
            results: vec![None; step_count],
            merged_steps: Vec::new(),
            merged_patch: Arc::default(),
            first_failure: None,
            pending_dependency_counts: graph.dependencies.iter().map(Vec::len).collect(),
            ready_steps: BinaryHeap::new(),
            heights: graph.compute_heights(),
            is_required,
            running_steps: HashSet::new(),
            outdated_steps: HashSet::new(),
            forced_modes,
            retrigger_counts: HashMap::new(),
            is_halted: false,
            tasks: JoinSet::new(),
            run,
        };
        for step_index in 0..step_count {
            scheduler.enqueue_if_ready(step_index);
        }
        scheduler
    }

    pub(super) async fn run_to_completion(&mut self) {
        loop {
            self.spawn_ready_steps();
            let Some(completion) = self.tasks.join_next().await else { return };
            let TaskCompletion::Step { step_index, result } = completion.expect("a step must not panic")
            else {
                continue;
            };
            self.running_steps.remove(&step_index);
            if self.outdated_steps.remove(&step_index) {
                self.enqueue_if_ready(step_index);
                continue;
            }
            let result = match result {
                Ok(output) => self.accept_output(step_index, output).await,
                Err(error) => Err(error),
            };
            if let Err(error) = result {
                self.handle_failure(step_index, error).await;
            }
        }
    }

    fn spawn_ready_steps(&mut self) {
        let max_session_count = self.run.get_context().limits.max_session_count;
        let max_task_count =
            self.run.settings.max_parallel.unwrap_or(max_session_count).min(max_session_count);
        while self.tasks.len() < max_task_count && !self.is_halted && !self.run.runner.group.is_stopped() {
            let Some(ReadyStep { index: Reverse(step_index), .. }) = self.ready_steps.pop() else { break };
            // A retrigger can leave stale entries in the queue.
            let is_ready =
                self.pending_dependency_counts[step_index] == 0 && self.results[step_index].is_none();
            if is_ready && self.running_steps.insert(step_index) {
                let run = self.run.clone();
                let input = self.build_step_input(step_index);
                self.tasks.spawn(async move {
                    TaskCompletion::Step { step_index, result: run.run_step(input).await }
                });
            }
        }
    }

    fn enqueue_if_ready(&mut self, step_index: usize) {
        if self.is_required[step_index] && self.pending_dependency_counts[step_index] == 0 {
            self.ready_steps.push(ReadyStep { height: self.heights[step_index], index: Reverse(step_index) });
        }
    }

    fn build_step_input(&mut self, step_index: usize) -> StepInput {
        let run_mode = self.forced_modes.remove(&step_index).unwrap_or(StepRunMode::IfOutdated);
        let steps = &self.run.steps;
        let find_result = |index: &usize| {
            let record = self.results[*index].clone()?;
            Some(DependencyResult { step_name: steps.all[*index].name.clone(), record })
        };
        // Skipping the traversal keeps a plan without changes linear in its number of steps.
        let ancestor_patches = if self.merged_steps.is_empty() {
            Vec::new()
        } else {
            let is_ancestor = steps.graph.mark_ancestors(&[step_index]);
            self.list_patches(|index| is_ancestor[index])
        };
        StepInput {
            step_index,
            dependency_results: steps.graph.dependencies[step_index].iter().filter_map(find_result).collect(),
            ancestor_patches,
            previous_record: self.records[step_index].clone(),
            run_mode,
        }
    }

    /// Returns the patches of the merged steps whose indexes satisfy `predicate`, in merge order.
    fn list_patches(&self, predicate: impl Fn(usize) -> bool) -> Vec<Arc<Patch>> {
        self.merged_steps
            .iter()
            .filter(|index| predicate(**index))
            .filter_map(|index| Some(self.results[*index].as_ref()?.patch.clone()))
            .collect()
    }

    /// Merges and stores the result of a successful step, and enqueues its dependents.
    async fn accept_output(&mut self, step_index: usize, output: StepOutput) -> Result<()> {
        let StepOutput { record, was_reused, rejection_reasons } = output;
        let run = self.run.clone();
        let step = &run.steps.all[step_index];
        let phase = &run.plan.phases[step.phase_index];
        self.merged_patch =
            match run.runner.merge_patches(vec![self.merged_patch.clone(), record.patch.clone()]).await {
                Err(error) if error.code == Code::Conflict => {
                    return Err(self.build_conflict_error(step_index, &record, &error));
                }
                result => result?,
            };
        if !was_reused {
            let mut stored_record = record.clone();
            if step.is_last && phase.output.is_some() {
                stored_record.answer = Arc::default();
            }
            let records = run.records.clone();
            let step_name = step.name.clone();
            run_blocking(move || records.save_record(&step_name, &stored_record)).await?;
            self.records[step_index] = Some(record.clone());
        }
        // A reused record still has listed sessions if its run was killed right after saving it.
        if !record.sessions.is_empty() && run.records.read_sessions(&step.name) == record.sessions {
            run.runner.clean_up_step_sessions(&run.records, &step.name).await?;
        }
        if step.is_last {
            let project = &run.get_context().directories.project;
            run.runner.update_phase(step.phase_index, |view| {
                view.status = if view.attempts > 0 { PhaseStatus::Completed } else { PhaseStatus::Reused };
                view.error = None;
                view.output =
                    phase.output.as_ref().map(|path| path.trim_prefix(project).display().to_string());
            });
            if !was_reused {
                self.spawn_memory_update(step_index, Some(record.answer.clone()), rejection_reasons);
            }
        }
        if !record.patch.is_empty() {
            self.merged_steps.push(step_index);
        }
        self.results[step_index] = Some(Arc::new(record));
        for &dependent in &run.steps.graph.dependents[step_index] {
            self.pending_dependency_counts[dependent] -= 1;
            self.enqueue_if_ready(dependent);
        }
        Ok(())
    }

    /// Adds to `merge_error` the names of the independent steps that changed the same paths.
    fn build_conflict_error(&self, step_index: usize, record: &StepRecord, merge_error: &Error) -> Error {
        let changed_paths: HashSet<_> = record.patch.iter_paths().collect();
        let is_ancestor = self.run.steps.graph.mark_ancestors(&[step_index]);
        let mut conflicting_names = Vec::new();
        for &other_index in &self.merged_steps {
            if !is_ancestor[other_index]
                && let Some(other_result) = &self.results[other_index]
                && other_result.patch.iter_paths().any(|path| changed_paths.contains(path))
            {
                conflicting_names.push(self.run.steps.all[other_index].name.as_str());
            }
        }
        let names = text::truncate_middle(&conflicting_names.join("`, `"), limits::MAX_TITLE_BYTES);
        Code::Conflict.error(format!(
            "{} They conflict with the changes of `{names}`. Make one phase depend on the other, and run again.",
            merge_error.message
        ))
    }

    async fn handle_failure(&mut self, step_index: usize, error: Error) {
        let run = self.run.clone();
        let phase_index = run.steps.all[step_index].phase_index;
        if error.code == Code::AcceptanceFailed {
            self.spawn_memory_update(step_index, None, vec![error.message.clone()]);
            if self.retrigger_dependency(step_index, &error).await {
                return;
            }
        }
        if run.runner.group.is_stopped() {
            return;
        }
        self.is_halted |= is_fatal_error(&error) || error.is_day_budget_error();
        run.runner.update_phase(phase_index, |view| {
            view.status = PhaseStatus::Failed;
            view.error = Some(error.clone());
        });
        if self.first_failure.is_none() || is_fatal_error(&error) {
            self.first_failure = Some(PhaseFailure { phase_index, error });
        }
    }

    /// Reschedules a failed step's `retriggerPhaseOnFailure` phase. Returns whether it was rescheduled.
    async fn retrigger_dependency(&mut self, failed_index: usize, error: &Error) -> bool {
        let run = self.run.clone();
        let phase = &run.plan.phases[run.steps.all[failed_index].phase_index];
        let Some(retrigger) = &phase.retrigger else { return false };
        let Some(target_phase_index) =
            run.plan.phases.iter().position(|other| other.id == retrigger.phase_id)
        else {
            return false;
        };
        let cycle_count = self.retrigger_counts.entry(failed_index).or_default();
        if !run.is_selected(target_phase_index) || *cycle_count >= retrigger.max_cycles {
            return false;
        }
        *cycle_count += 1;
        run.runner
            .log_notice(format!("{}: failed acceptance, so `{}` runs again", phase.id, retrigger.phase_id));
        let target_index = run.steps.last_step_indexes[target_phase_index];
        if let Some(result) = &self.results[target_index] {
            self.records[target_index] = Some(StepRecord::clone(result));
        }
        self.invalidate_results(target_index, failed_index);
        let reason = format!("The later phase `{}` failed on this work. {}", phase.id, error.message);
        self.forced_modes.insert(target_index, StepRunMode::Retriggered { reason });
        self.enqueue_if_ready(target_index);
        let Ok(merged_patch) = run.runner.merge_patches(self.list_patches(|_| true)).await else {
            return false;
        };
        self.merged_patch = merged_patch;
        true
    }

    /// Discards the results of `target_index` and its descendants. The steps between the target and
    /// `failed_index` must run again, even if their inputs do not change.
    fn invalidate_results(&mut self, target_index: usize, failed_index: usize) {
        let run = self.run.clone();
        let graph = &run.steps.graph;
        let mut is_invalid = graph.mark_descendants(&[target_index]);
        is_invalid[target_index] = true;
        let is_ancestor_of_failed = graph.mark_ancestors(&[failed_index]);
        for step_index in (0..is_invalid.len()).filter(|index| is_invalid[*index]) {
            if self.results[step_index].take().is_some() {
                for &dependent in &graph.dependents[step_index] {
                    self.pending_dependency_counts[dependent] += 1;
                }
            }
            if self.running_steps.contains(&step_index) {
                self.outdated_steps.insert(step_index);
            }
            if is_ancestor_of_failed[step_index] {
                self.forced_modes.insert(step_index, StepRunMode::Forced);
            }
            if self.is_required[step_index] {
                run.runner.update_phase(run.steps.all[step_index].phase_index, |view| {
                    view.status = PhaseStatus::Pending;
                    view.error = None;
                });
            }
        }
        self.first_failure.take_if(|failure| is_invalid[run.steps.last_step_indexes[failure.phase_index]]);
        self.merged_steps.retain(|index| !is_invalid[*index]);
    }

    fn spawn_memory_update(
        &mut self,
        step_index: usize,
        answer: Option<Arc<str>>,
        rejection_reasons: Vec<String>,
    ) {
        if self.run.settings.namespace.is_some() {
            let run = self.run.clone();
            self.tasks.spawn(async move {
                run.update_memory(step_index, answer, rejection_reasons).await;
                TaskCompletion::MemoryUpdate
            });
        }
    }
}
