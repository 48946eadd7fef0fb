//! Repeats a task until completion. The state is stored after each iteration, so that a loop can resume.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fence::wrap_in_delimiters;
use super::job_runner::{JobRunner, RunEventSender};
use super::run::records::RunRecords;
use crate::api::{Access, Code, Error, JobId, PhaseStatus, PhaseView, Result, SessionId, ToolSpec, limits};
use crate::os::files;
use crate::supervisor::{GroupTask, RuntimeContext, Supervisor, Task};
use crate::text;
use crate::workspace::Patch;

const STATE_RECORD: &str = "state";
/// Extension of the marker file that signals a running loop to stop.
const STOP_EXTENSION: &str = "stop";
/// Maximum size of the previous answer in an iteration's briefing.
const MAX_QUOTED_BYTES: usize = 32 * limits::KIB;
/// Index of the group's only phase, whose attempts are the iterations.
const PHASE_INDEX: usize = 0;

pub(crate) struct Loop {
    pub name: String,
    /// Each iteration runs this task in a new session.
    pub task: Task,
    pub max_iterations: u32,
    pub verify_command: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LoopStatus {
    #[default]
    Running,
    Completed,
    Stopped,
    LimitReached,
    Failed,
    Interrupted,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LoopState {
    pub name: String,
    pub status: LoopStatus,
    /// Number of completed iterations.
    pub iterations: u32,
    pub job_id: Option<JobId>,
    /// The final message of the latest iteration.
    pub answer: String,
    /// The output of the latest failed `verify` command.
    #[serde(rename = "setback")]
    pub verify_output: Option<String>,
}

/// The stored form of a loop.
#[derive(Default, Serialize, Deserialize)]
struct LoopRecord {
    state: LoopState,
    task_digest: String,
    patch: Arc<Patch>,
    /// The group session that publishes `patch` as a change set.
    session: Option<SessionId>,
    /// The group sessions of previous runs, whose change sets `session` replaces once it is published.
    #[serde(default)]
    previous_sessions: Vec<SessionId>,
    /// Number of checked iterations. Less than `state.iterations` until the latest check completes.
    #[serde(default)]
    checked_iteration_count: u32,
    /// Whether the agent created the completion file or `verify` passed.
    #[serde(default)]
    is_done: bool,
}

fn build_record_key(name: &str) -> Vec<u8> {
    format!("loop {name}").into()
}

/// Performs blocking file I/O.
pub(crate) fn read_loop_state(context: &RuntimeContext, name: &str) -> Result<LoopState> {
    let directory = RunRecords::build_directory_path(context, &build_record_key(name));
    let Some(LoopRecord { mut state, .. }) = RunRecords::load_record_in(&directory, STATE_RECORD) else {
        return Err(
            Code::UnknownJob.error(format!("This project has no loop `{name}`. Use `loop run` to start it."))
        );
    };
    if state.status == LoopStatus::Running && !RunRecords::is_in_use(&directory) {
        state.status = LoopStatus::Interrupted;
    }
    Ok(state)
}

/// Asks a running loop to stop after its current iteration. Performs blocking file I/O.
pub(crate) fn request_loop_stop(context: &RuntimeContext, name: &str) -> Result<LoopState> {
    let state = read_loop_state(context, name)?;
    if state.status == LoopStatus::Running {
        let directory = RunRecords::build_directory_path(context, &build_record_key(name));
        let marker = RunRecords::build_path_in(&directory, STATE_RECORD, STOP_EXTENSION);
        fs::File::create(&marker).map_err(|error| Error::from_write_failure(&marker, error))?;
    }
    Ok(state)
}

/// Creates the loop's change set, and discards the change sets of its previous runs.
async fn publish_changes(runner: &JobRunner, records: &RunRecords, record: &mut LoopRecord) -> Result<()> {
    // Record the session before publishing, so that the next run can replace it after a crash.
    let previous_session_id = record.session.replace(runner.group.session_id.clone());
    record.previous_sessions.extend(previous_session_id);
    let save_result = records.save_record(STATE_RECORD, record);
    let patch_hashes = vec![record.patch.compute_hash()];
    runner
        .group
        .publish_changes(records.get_patch_store(), Patch::clone(&record.patch), patch_hashes)
        .await?;
    save_result?;
    runner.discard_sessions(record.previous_sessions.clone()).await?;
    record.previous_sessions.clear();
    Ok(())
}

impl Loop {
    /// Starts the loop as a group job. An incomplete loop with the same name and task is resumed.
    pub(crate) async fn start_loop(self, supervisor: &Supervisor, events: RunEventSender) -> Result<JobId> {
        self.check_arguments()?;
        let description = format!("The loop `{}`", self.name);
        let records =
            RunRecords::open_exclusive(supervisor.setup(), &build_record_key(&self.name), &description)?;
        let record = self.prepare_record(&records)?;
        let phases = vec![PhaseView {
            id: self.name.clone(),
            attempts: record.state.iterations,
            ..PhaseView::default()
        }];
        let group_task = GroupTask {
            kind: "loop",
            title: format!("{}: {}", self.name, self.task.prompt),
            request: None,
            phases: phases.clone(),
        };
        let run_group = async move |group| {
            records.close_previous_runs(&group).await;
            let runner = JobRunner::new(group, records.get_patch_store(), events, phases);
            self.run_to_completion(&runner, &records, record).await
        };
        supervisor.start_group(group_task, run_group).await
    }

    fn check_arguments(&self) -> Result<()> {
        let message = if !ToolSpec::is_valid_name(&self.name) {
            format!(
                "Invalid loop name `{}`: use only letters, digits, `_`, `-` and `.`.",
                text::truncate_middle(&self.name, limits::MAX_TITLE_BYTES)
            )
        } else if self.max_iterations == 0 {
            "--max-iterations must be at least 1; received 0.".into()
        } else if self.task.prompt.trim().is_empty() {
            "--task must not be empty.".into()
        } else if let Some(access @ (Access::Read | Access::None)) = self.task.access
            && self.verify_command.is_some()
        {
            format!("--verify requires --access staged or write; received {}.", text::get_wire_name(&access))
        } else {
            return Ok(());
        };
        Err(Code::InvalidArgument.error(message))
    }

    /// Loads the record to resume or creates a new record, and stores it with the status `Running`.
    fn prepare_record(&self, records: &RunRecords) -> Result<LoopRecord> {
        let task_digest =
            files::compute_sha256_hex(serde_json::json!([self.task.prompt, self.task.access]).to_string());
        let mut record = match records.load_record::<LoopRecord>(STATE_RECORD) {
            Some(previous)
                if previous.task_digest == task_digest && previous.state.status != LoopStatus::Completed =>
            {
                previous
            }
            _ => LoopRecord { task_digest, ..LoopRecord::default() },
        };
        let applied_log = records.get_patch_store().read_applied_log();
        applied_log.remove_applied_changes(&record.patch.compute_hash(), Arc::make_mut(&mut record.patch));
        record.state.name = self.name.clone();
        record.state.status = LoopStatus::Running;
        let marker = records.build_path(STATE_RECORD, STOP_EXTENSION);
        files::remove_path(&marker).map_err(|error| Error::from_write_failure(&marker, error))?;
        records.save_record(STATE_RECORD, &record)?;
        records.clear_applied_log();
        Ok(record)
    }

    /// Runs the iterations and publishes their changes. Returns the group's final message and result.
    async fn run_to_completion(
        &self,
        runner: &JobRunner,
        records: &RunRecords,
        mut record: LoopRecord,
    ) -> (String, Result<()>) {
        record.state.job_id = Some(runner.group.job_id.clone());
        let outcome = self.run_iterations(runner, records, &mut record).await;
        let final_status = match &outcome {
            Ok(status) => *status,
            Err(_) if runner.group.is_stopped() => LoopStatus::Stopped,
            Err(_) => LoopStatus::Failed,
        };
        let loop_result = outcome.and_then(|status| self.check_iteration_limit(status));
        runner.update_phase(PHASE_INDEX, |view| {
            view.status = if loop_result.is_ok() { PhaseStatus::Completed } else { PhaseStatus::Failed };
            view.error = loop_result.clone().err();
        });
        let publish_result = publish_changes(runner, records, &mut record).await;
        // A loop that is stored as completed would restart, and lose an unpublished patch.
        record.state.status = if publish_result.is_ok() { final_status } else { LoopStatus::Failed };
        records.get_patch_store().retain_patches([&*record.patch]);
        let save_result = records.save_record(STATE_RECORD, &record);
        (record.state.answer, publish_result.and(save_result).and(loop_result))
    }

    fn check_iteration_limit(&self, status: LoopStatus) -> Result<()> {
        if status != LoopStatus::LimitReached {
            return Ok(());
        }
        Err(Code::LimitReached.error(format!(
            "The loop did not complete within {} iterations. To continue, rerun with a higher --max-iterations.",
            self.max_iterations
        )))
    }

    async fn run_iterations(
        &self,
        runner: &JobRunner,
        records: &RunRecords,
        record: &mut LoopRecord,
    ) -> Result<LoopStatus> {
        let mut session_id = None;
        loop {
            if record.checked_iteration_count < record.state.iterations {
                let check_result = self.check_iteration(runner, record, session_id.take()).await;
                runner.clean_up_step_sessions(records, STATE_RECORD).await?;
                check_result?;
                record.checked_iteration_count = record.state.iterations;
                records.save_record(STATE_RECORD, record)?;
            }
            if record.is_done {
                return Ok(LoopStatus::Completed);
            }
            if records.build_path(STATE_RECORD, STOP_EXTENSION).exists() {
                runner.log_notice(format!(
                    "{}: stopped after {} iterations",
                    self.name, record.state.iterations
                ));
                return Ok(LoopStatus::Stopped);
            }
            if record.state.iterations >= self.max_iterations {
                return Ok(LoopStatus::LimitReached);
            }
            session_id = Some(self.run_iteration(runner, records, record).await?);
        }
    }

    /// Runs one iteration and stores its result. Returns its session, which stays open for `verify`.
    async fn run_iteration(
        &self,
        runner: &JobRunner,
        records: &RunRecords,
        record: &mut LoopRecord,
    ) -> Result<SessionId> {
        let access = self.task.access.unwrap_or_default();
        runner.update_phase(PHASE_INDEX, |view| {
            view.status = PhaseStatus::Running;
            view.attempts = record.state.iterations + 1;
        });
        let task = Task {
            briefing: Some(self.build_briefing(&record.state)),
            base: runner.build_base_patch(&record.patch, access),
            ..self.task.clone()
        };
        let record_session = |session_id: &SessionId| records.record_session(STATE_RECORD, session_id);
        let mut output = runner.run_job(PHASE_INDEX, &self.name, task, record_session).await?;
        let has_completion_file = self.take_completion_file(runner.get_context(), &mut output.patch);
        if access == Access::Staged {
            record.patch = runner.merge_patches(vec![record.patch.clone(), output.patch.into()]).await?;
        }
        record.state.iterations += 1;
        record.state.answer = text::truncate_middle(&output.answer, MAX_QUOTED_BYTES);
        record.is_done = has_completion_file;
        records.save_record(STATE_RECORD, record)?;
        Ok(output.session_id)
    }

    /// Returns the path, relative to the workspace root, of the file that the agent creates on completion.
    fn build_completion_path(&self) -> PathBuf {
        format!(".copilot-supervisor/loops/{}.complete", self.name).into()
    }

    /// Removes the completion file from `patch` and from the project, because it is only a signal.
    /// Returns whether the file existed.
    fn take_completion_file(&self, context: &RuntimeContext, patch: &mut Patch) -> bool {
        let relative_path = self.build_completion_path();
        let was_in_patch = patch.remove_paths(|path| path == relative_path);
        let path = context.directories.project.join(&relative_path);
        let exists_without_symlink = path.canonicalize().is_ok_and(|resolved_path| resolved_path == path);
        let was_in_project = exists_without_symlink && fs::remove_file(&path).is_ok();
        was_in_patch || was_in_project
    }

    /// Runs `verify` for the latest iteration. `session_id` is `None` if a previous run ran that iteration.
    async fn check_iteration(
        &self,
        runner: &JobRunner,
        record: &mut LoopRecord,
        session_id: Option<SessionId>,
    ) -> Result<()> {
        let Some(command) = &self.verify_command else { return Ok(()) };
        if record.is_done {
            return Ok(());
        }
        runner.update_phase(PHASE_INDEX, |view| view.status = PhaseStatus::Running);
        let title = format!("Verify loop {}", self.name);
        let verification = match session_id {
            Some(session_id) => {
                runner.group.verify_in_session(&session_id, title, command, self.task.timeout).await?
            }
            None => {
                let base = runner.build_base_patch(&record.patch, self.task.access.unwrap_or_default());
                runner
                    .group
                    .verify_in_new_workspace(Task { base, ..self.task.clone() }, title, command)
                    .await?
            }
        };
        record.is_done = verification.is_ok();
        if let Err(output) = verification {
            let excerpt = text::truncate_middle(&output, 2 * limits::MAX_TITLE_BYTES);
            let iteration = record.state.iterations;
            runner.log_notice(format!("{}: `verify` failed in iteration {iteration}. {excerpt}", self.name));
            record.state.verify_output = Some(output);
        }
        Ok(())
    }

    fn build_briefing(&self, state: &LoopState) -> String {
        let end_condition = match &self.verify_command {
            Some(command) => format!("The loop ends when `{command}` passes."),
            None => format!(
                "When all of it is done and checked, and only then, create the file {}.",
                self.build_completion_path().display()
            ),
        };
        let mut briefing = format!(
            "{}\n\nThis is iteration {} of at most {} on the task below. See where the work stands, and take it as far as you can. {end_condition} End with what you did and what is left, as the next iteration will see nothing else.",
            self.task.briefing.as_deref().unwrap_or_default(),
            state.iterations + 1,
            self.max_iterations,
        );
        if state.iterations > 0 {
            briefing += "\n\nThe last iteration's changes are in place. It said:\n";
            briefing += &wrap_in_delimiters("answer", &state.answer);
        }
        if let Some(output) = &state.verify_output {
            briefing += "\nThe check then failed:\n";
            briefing += &wrap_in_delimiters("output", output);
        }
        briefing.trim_start().into()
    }
}
