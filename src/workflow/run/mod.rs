//! Runs a plan as one group job.

mod attempts;
mod learning;
mod outputs;
pub(super) mod records;
mod schedule;
mod settings;
mod steps;
pub(crate) mod verdict;

use std::collections::VecDeque;
use std::sync::Arc;

use records::{RunRecords, StepRecord};
use schedule::{PhaseFailure, StepScheduler};
use serde::{Deserialize, Serialize};
pub(crate) use settings::RunSettings;
use steps::StepGraph;

use super::job_runner::{JobRunner, RunEventSender};
use super::plan::Plan;
use crate::api::{Error, JobId, PhaseStatus, PhaseView, Result, SessionId, limits};
use crate::os::files;
use crate::supervisor::{GroupTask, RuntimeContext, Supervisor, run_blocking};
use crate::text;
use crate::workspace::Patch;

/// Name of the latest run's record. Cannot collide with a step name, because phase IDs contain no slash.
const LATEST_RUN_RECORD: &str = "/latest";
/// Maximum number of tracked previous runs. An older run's change set remains until applied or discarded.
const MAX_PREVIOUS_RUN_COUNT: usize = 100;
/// Maximum size of a phase's error in the run's error, which also has the phase ID and a hint.
const MAX_PHASE_ERROR_BYTES: usize = limits::MAX_ERROR_MESSAGE_BYTES - 300;

/// The state that all steps of a run share.
struct PlanRun {
    plan: Plan,
    steps: StepGraph,
    settings: RunSettings,
    spec_digest: Option<String>,
    records: Arc<RunRecords>,
    runner: JobRunner,
    /// This lock serializes the updates of lesson files.
    lesson_lock: tokio::sync::Mutex<()>,
}

/// A validated run that has locked its record directory, but has not started.
struct PreparedRun {
    plan: Plan,
    settings: RunSettings,
    title: String,
    steps: StepGraph,
    records: RunRecords,
    previous_records: Vec<Option<StepRecord>>,
}

/// The group session of a run, and the hashes of the patches in its change set.
#[derive(Serialize, Deserialize)]
struct PublishedRun {
    session: SessionId,
    patch_hashes: Vec<String>,
}

/// The runs of a plan whose change sets can still exist.
#[derive(Serialize, Deserialize)]
struct RunHistory {
    #[serde(flatten)]
    latest: PublishedRun,
    /// The earlier runs that no run has replaced, oldest first.
    #[serde(default)]
    previous: VecDeque<PublishedRun>,
}

impl RunHistory {
    fn load_history_with_latest_run(records: &RunRecords, latest: PublishedRun) -> Self {
        let mut previous = VecDeque::new();
        if let Some(stored) = records.load_record::<Self>(LATEST_RUN_RECORD) {
            previous = stored.previous;
            previous.push_back(stored.latest);
            previous.retain_back(MAX_PREVIOUS_RUN_COUNT);
        }
        Self { latest, previous }
    }

    /// Removes the runs whose patches are all in the latest run, and returns their sessions.
    fn take_replaced_sessions(&mut self) -> Vec<SessionId> {
        let is_replaced =
            |run: &PublishedRun| run.patch_hashes.iter().all(|hash| self.latest.patch_hashes.contains(hash));
        let (replaced, retained): (VecDeque<_>, _) = self.previous.drain(..).partition(is_replaced);
        self.previous = retained;
        replaced.into_iter().map(|run| run.session).collect()
    }
}

/// Starts the run and returns its job. `request` is a `requestId` and the digest of the call's arguments.
pub(crate) async fn start_plan(
    supervisor: &Supervisor,
    plan: Plan,
    settings: RunSettings,
    events: RunEventSender,
    request: Option<(String, String)>,
) -> Result<JobId> {
    let context = supervisor.setup().clone();
    let PreparedRun { plan, settings, title, steps, records, previous_records } =
        run_blocking(move || prepare_run(&context, plan, settings)).await?;
    let phases: Vec<_> =
        plan.phases.iter().map(|phase| PhaseView { id: phase.id.clone(), ..PhaseView::default() }).collect();
    let group_task = GroupTask {
        kind: if plan.file.is_some() { "plan" } else { "swarm" },
        title,
        request,
        phases: phases.clone(),
    };
    let run_group = async move |group| {
        records.close_previous_runs(&group).await;
        let run = Arc::new(PlanRun {
            runner: JobRunner::new(group, records.get_patch_store(), events, phases),
            spec_digest: plan.spec.as_ref().map(files::compute_sha256_hex),
            plan,
            steps,
            settings,
            records: records.into(),
            lesson_lock: tokio::sync::Mutex::default(),
        });
        for warning in &run.plan.warnings {
            run.runner.log_notice(format!("warning: {warning}"));
        }
        let mut scheduler = StepScheduler::new(run.clone(), previous_records);
        scheduler.run_to_completion().await;
        run.finish_run(scheduler).await
    };
    supervisor.start_group(group_task, run_group).await
}

/// Performs blocking file I/O.
fn prepare_run(context: &RuntimeContext, plan: Plan, mut settings: RunSettings) -> Result<PreparedRun> {
    settings.check_against_plan(&plan)?;
    settings.normalize_names(context, &plan);
    settings.check_agents(context, &plan)?;
    let record_key = match &plan.file {
        Some(file) => file.as_os_str().as_encoded_bytes().to_vec(),
        None => JobId::random().to_string().into(),
    };
    let title = match &plan.file {
        Some(file) => file.trim_prefix(&context.directories.project).display().to_string(),
        None => plan.phases[0].description.clone(),
    };
    let records = RunRecords::open_exclusive(context, &record_key, &format!("The plan {title}"))?;
    let steps = StepGraph::from_plan(&plan);
    let previous_records = load_records(&records, &steps)?;
    Ok(PreparedRun { plan, settings, title, steps, records, previous_records })
}

/// Loads the record of each step, and removes from its patch the changes that have since been applied.
fn load_records(records: &RunRecords, steps: &StepGraph) -> Result<Vec<Option<StepRecord>>> {
    let applied_log = records.get_patch_store().read_applied_log();
    let mut step_records = Vec::new();
    for step in &steps.all {
        let mut step_record = records.load_record::<StepRecord>(&step.name);
        if let Some(record) = &mut step_record
            && applied_log.remove_applied_changes(&record.patch_hash, Arc::make_mut(&mut record.patch))
        {
            records.save_record(&step.name, record)?;
        }
        step_records.push(step_record);
    }
    records.clear_applied_log();
    Ok(step_records)
}

impl PlanRun {
    fn get_context(&self) -> &RuntimeContext {
        self.runner.get_context()
    }

    fn is_selected(&self, phase_index: usize) -> bool {
        self.settings.is_selected(&self.plan.phases[phase_index])
    }

    /// Publishes the changes. Returns the group's final message and result.
    async fn finish_run(&self, scheduler: StepScheduler) -> (String, Result<()>) {
        for (phase_index, phase) in self.runner.list_phases().iter().enumerate() {
            if matches!(phase.status, PhaseStatus::Pending | PhaseStatus::Running) {
                self.runner.update_phase(phase_index, |view| view.status = PhaseStatus::Skipped);
            }
        }
        let publish_result = self.publish_changes(&scheduler).await;
        let message = if self.plan.file.is_some() {
            format_phase_summary(&self.runner.list_phases())
        } else if let Some(Some(swarm_result)) = scheduler.results.last() {
            swarm_result.answer.to_string()
        } else {
            String::new()
        };
        let run_result = match &scheduler.first_failure {
            Some(failure) => Err(self.build_run_error(failure)),
            None => Ok(()),
        };
        (message, publish_result.and(run_result))
    }

    fn build_run_error(&self, PhaseFailure { phase_index, error }: &PhaseFailure) -> Error {
        let cause = text::truncate_middle(&error.message, MAX_PHASE_ERROR_BYTES);
        let hint = if self.plan.file.is_some() { " Run the plan again to resume the run." } else { "" };
        error.code.error(format!("Phase `{}` failed. {cause}{hint}", self.plan.phases[*phase_index].id))
    }

    /// Creates the run's change set, which replaces each previous change set whose patches it contains.
    async fn publish_changes(&self, scheduler: &StepScheduler) -> Result<()> {
        let group = &self.runner.group;
        let results = scheduler.results.iter().flatten();
        let patch_hashes: Vec<_> =
            results.map(|result| result.patch_hash.clone()).filter(|hash| !hash.is_empty()).collect();
        let merged_patch = Patch::clone(&scheduler.merged_patch);
        let publication =
            group.publish_changes(self.records.get_patch_store(), merged_patch, patch_hashes.clone());
        let records = self.records.clone();
        if self.plan.file.is_none() {
            publication.await?;
            // A swarm cannot be resumed, so it needs no records.
            run_blocking(move || records.remove_directory()).await;
            return Ok(());
        }
        // Record the run before publishing, so that the next run can replace its change set after a crash.
        let latest_run = PublishedRun { session: group.session_id.clone(), patch_hashes };
        let (mut history, save_result) = run_blocking(move || {
            let history = RunHistory::load_history_with_latest_run(&records, latest_run);
            let save_result = records.save_record(LATEST_RUN_RECORD, &history);
            (history, save_result)
        })
        .await;
        publication.await?;
        save_result?;
        let replaced_session_ids = history.take_replaced_sessions();
        let has_replaced_runs = !replaced_session_ids.is_empty();
        self.runner.discard_sessions(replaced_session_ids).await?;
        let records = self.records.clone();
        let patches: Vec<_> = scheduler.records.iter().flatten().map(|record| record.patch.clone()).collect();
        run_blocking(move || {
            records.get_patch_store().retain_patches(patches.iter().map(AsRef::as_ref));
            if has_replaced_runs { records.save_record(LATEST_RUN_RECORD, &history) } else { Ok(()) }
        })
        .await
    }
}

fn format_phase_summary(phases: &[PhaseView]) -> String {
    let mut counts = Vec::new();
    for status in [PhaseStatus::Completed, PhaseStatus::Reused, PhaseStatus::Failed, PhaseStatus::Skipped] {
        let count = phases.iter().filter(|phase| phase.status == status).count();
        if count > 0 {
            counts.push(format!("{count} {}", text::get_wire_name(&status)));
        }
    }
    format!("Phases: {}.", counts.join(", "))
}
