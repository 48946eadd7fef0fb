//! Runs one step: reuses its stored result, or repeats attempts until its acceptance checks pass.

use std::sync::Arc;

use serde_json::json;

use super::PlanRun;
use super::outputs::{self, OutputOwner};
use super::records::StepRecord;
use super::steps::PlanStep;
use super::verdict::{self, ReviewVerdict};
use crate::api::{Access, Code, PhaseStatus, Result, SessionId, limits};
use crate::os::files;
use crate::supervisor::Task;
use crate::text;
use crate::workflow::fence::wrap_in_delimiters;
use crate::workflow::job_runner::{JobOutput, close_session_or_warn};
use crate::workflow::memory;
use crate::workflow::plan::PlanPhase;
use crate::workspace::Patch;

const DEFAULT_RETRY_COUNT: u32 = 2;
/// Maximum total size of the dependencies' answers in a briefing, and of the answer that a reviewer receives.
const MAX_DEPENDENCY_ANSWER_BYTES: usize = 384 * limits::KIB;
/// Maximum size of a rejected answer or a task description that a briefing quotes.
const MAX_QUOTED_BYTES: usize = 96 * limits::KIB;

pub(super) struct StepInput {
    pub step_index: usize,
    pub dependency_results: Vec<DependencyResult>,
    /// The patches of the step's direct and transitive dependencies.
    pub ancestor_patches: Vec<Arc<Patch>>,
    pub previous_record: Option<StepRecord>,
    pub run_mode: StepRunMode,
}

pub(super) struct DependencyResult {
    pub step_name: String,
    pub record: Arc<StepRecord>,
}

#[derive(PartialEq)]
pub(super) enum StepRunMode {
    /// The stored result is reused if its inputs are unchanged.
    IfOutdated,
    Forced,
    /// A dependent phase failed acceptance, so this step runs again, starting from its previous result.
    Retriggered {
        reason: String,
    },
}

pub(super) struct StepOutput {
    pub record: StepRecord,
    pub was_reused: bool,
    pub rejection_reasons: Vec<String>,
}

/// The accumulated result of a step's attempts.
#[derive(Default)]
struct AttemptState {
    answer: String,
    patch: Arc<Patch>,
    rejection_reasons: Vec<String>,
}

enum Acceptance {
    Accepted,
    Rejected { reason: String },
}

impl PlanRun {
    pub(super) async fn run_step(&self, input: StepInput) -> Result<StepOutput> {
        let step = &self.steps.all[input.step_index];
        let phase = &self.plan.phases[step.phase_index];
        let input_digest = self.compute_input_digest(step, &input.dependency_results);
        if let Some(record) = self.find_reusable_record(step, &input, &input_digest).await {
            return Ok(StepOutput { record, was_reused: true, rejection_reasons: Vec::new() });
        }
        let output_owner = match input.previous_record {
            Some(_) => OutputOwner::Plan,
            None => outputs::detect_output_owner(phase).await,
        };
        let AttemptState { answer, patch, rejection_reasons } = self.run_attempts(step, &input).await?;
        if step.is_last {
            self.write_output(phase, &answer, output_owner).await?;
        }
        let record = StepRecord {
            input_digest,
            answer: answer.trim_end().replace("\r\n", "\n").into(),
            patch_hash: patch.compute_hash(),
            patch,
            sessions: self.records.read_sessions(&step.name),
        };
        Ok(StepOutput { record, was_reused: false, rejection_reasons })
    }

    async fn find_reusable_record(
        &self,
        step: &PlanStep,
        input: &StepInput,
        input_digest: &str,
    ) -> Option<StepRecord> {
        let is_up_to_date = input.run_mode == StepRunMode::IfOutdated
            && input.previous_record.as_ref().is_some_and(|record| record.input_digest == input_digest);
        // An unselected phase is reused even if it is outdated.
        if !is_up_to_date && self.is_selected(step.phase_index) {
            return None;
        }
        let mut record = input.previous_record.clone().unwrap_or_default();
        if step.is_last
            && let Some(path) = &self.plan.phases[step.phase_index].output
        {
            // The output file takes precedence, because the user may have edited it.
            record.answer = outputs::read_output(path.clone()).await?;
        }
        Some(record)
    }

    /// Hashes a step's inputs, except memory, which changes in every run. The stored format must not change.
    fn compute_input_digest(&self, step: &PlanStep, dependency_results: &[DependencyResult]) -> String {
        let phase = &self.plan.phases[step.phase_index];
        let dependencies: Vec<_> = dependency_results
            .iter()
            .map(|DependencyResult { step_name, record }| {
                json!([step_name, record.answer, record.patch_hash])
            })
            .collect();
        let agent = self.select_agent(phase).unwrap_or(self.get_context().default_agent.clone());
        let model = self.settings.model.as_ref().or(phase.model.as_ref());
        let access = self.settings.resolve_access(phase);
        let inputs = json!([self.spec_digest, phase, step.name, agent, model, access, dependencies]);
        files::compute_sha256_hex(inputs.to_string())
    }

    async fn run_attempts(&self, step: &PlanStep, input: &StepInput) -> Result<AttemptState> {
        let runner = &self.runner;
        let phase = &self.plan.phases[step.phase_index];
        runner.update_phase(step.phase_index, |view| view.status = PhaseStatus::Running);
        let base_patch = runner.merge_patches(input.ancestor_patches.clone()).await?;
        let briefing = self.build_step_briefing(step, &input.dependency_results).await?;
        let mut state = AttemptState::from_input(input);
        let max_retries = phase.max_retries.or(self.settings.retries).unwrap_or(DEFAULT_RETRY_COUNT);
        let mut attempt = 1;
        loop {
            if step.is_last {
                runner.update_phase(step.phase_index, |view| view.attempts += 1);
            }
            let task = self.build_attempt_task(step, &briefing, &base_patch, &state).await?;
            let record_session = |session_id: &SessionId| self.records.record_session(&step.name, session_id);
            let output = runner.run_job(step.phase_index, &step.name, task, record_session).await?;
            state.patch = runner.merge_patches(vec![state.patch, Arc::new(output.patch.clone())]).await?;
            let acceptance = self.check_acceptance(step, &output, &base_patch, &state.patch).await;
            state.answer = output.answer;
            let error = match acceptance {
                Ok(Acceptance::Accepted) => return Ok(state),
                Ok(Acceptance::Rejected { reason }) if attempt <= max_retries => {
                    let excerpt = text::truncate_middle(&reason, 2 * limits::MAX_TITLE_BYTES);
                    runner
                        .log_notice(format!("{}: attempt {attempt} was not accepted: {excerpt}", step.name));
                    state.rejection_reasons.push(reason);
                    attempt += 1;
                    continue;
                }
                Ok(Acceptance::Rejected { reason }) => {
                    let attempts = text::format_count(attempt as usize, "attempt");
                    Code::AcceptanceFailed
                        .error(format!("The phase failed acceptance after {attempts}. {reason}"))
                }
                Err(error) => error,
            };
            close_session_or_warn(&runner.group.supervisor, &output.session_id).await;
            return Err(error);
        }
    }

    async fn build_attempt_task(
        &self,
        step: &PlanStep,
        briefing: &str,
        base_patch: &Arc<Patch>,
        state: &AttemptState,
    ) -> Result<Task> {
        let phase = &self.plan.phases[step.phase_index];
        let access = if step.is_read_only {
            self.resolve_read_access(phase)
        } else {
            self.settings.resolve_access(phase)
        };
        let workspace_patch =
            self.runner.merge_patches(vec![base_patch.clone(), state.patch.clone()]).await?;
        let mut task = Task {
            briefing: Some(format!("{briefing}{}", state.format_feedback())),
            base: self.runner.build_base_patch(&workspace_patch, access),
            ..self.build_task(phase, &step.task, access)
        };
        if let Some(namespace) = &self.settings.namespace
            && access != Access::None
        {
            task.tools.extend(memory::create_memory_tools(&self.runner.group.supervisor, namespace));
        }
        Ok(task)
    }

    /// Runs the checks of a phase on its last step. `verify` runs before the review, because it uses no tokens.
    async fn check_acceptance(
        &self,
        step: &PlanStep,
        output: &JobOutput,
        base_patch: &Arc<Patch>,
        step_patch: &Arc<Patch>,
    ) -> Result<Acceptance> {
        if !step.is_last {
            return Ok(Acceptance::Accepted);
        }
        let runner = &self.runner;
        let phase = &self.plan.phases[step.phase_index];
        if let Some(command) = &phase.verify {
            let title = format!("Verify phase {}", phase.id);
            let timeout = phase.timeout.or(self.settings.timeout);
            let verification =
                runner.group.verify_in_session(&output.session_id, title, command, timeout).await?;
            if let Err(command_output) = verification {
                return Ok(Acceptance::Rejected { reason: format!("`{command}` failed:\n{command_output}") });
            }
        }
        let Some(criteria) = &phase.criteria else { return Ok(Acceptance::Accepted) };
        let access = self.resolve_read_access(phase);
        let workspace_patch = runner.merge_patches(vec![base_patch.clone(), step_patch.clone()]).await?;
        let task = Task {
            briefing: Some(self.build_review_briefing(phase, &output.answer, step_patch)),
            base: runner.build_base_patch(&workspace_patch, access),
            ..self.build_task(phase, criteria, access)
        };
        let review =
            runner.run_for_answer(step.phase_index, &format!("{}/acceptance", phase.id), task).await?;
        let excerpt = text::truncate_middle(review.trim(), limits::MAX_REASON_BYTES);
        Ok(match verdict::parse_review_verdict(&review) {
            Some(ReviewVerdict::Pass) => Acceptance::Accepted,
            Some(ReviewVerdict::Fail) => Acceptance::Rejected { reason: excerpt },
            None => Acceptance::Rejected {
                reason: format!("The reviewer answered neither PASS nor FAIL: {excerpt}"),
            },
        })
    }

    fn build_review_briefing(&self, phase: &PlanPhase, answer: &str, step_patch: &Patch) -> String {
        let mut briefing = format!(
            "{}\n\n{}An agent had this task:\n{}\nIt answered:\n{}",
            phase.reviewer_prompt,
            self.format_spec(),
            wrap_in_delimiters("task", &text::truncate_middle(&phase.description, MAX_QUOTED_BYTES)),
            wrap_in_delimiters("answer", &text::truncate_middle(answer, MAX_DEPENDENCY_ANSWER_BYTES)),
        );
        let changed_paths: Vec<_> =
            step_patch.iter_paths().map(|path| path.to_string_lossy().into_owned()).collect();
        if !changed_paths.is_empty() {
            let paths = text::truncate_middle(&changed_paths.join("\n"), limits::BLOCK_BYTES);
            briefing += &format!("\nIt changed these files:\n{}", wrap_in_delimiters("files", &paths));
        }
        briefing + "\n\n" + verdict::REVIEW_INSTRUCTION
    }

    async fn build_step_briefing(
        &self,
        step: &PlanStep,
        dependency_results: &[DependencyResult],
    ) -> Result<String> {
        let phase = &self.plan.phases[step.phase_index];
        let mut briefing = format!("{}\n\n", step.role);
        if let Some(namespace) = &self.settings.namespace {
            let supervisor = &self.runner.group.supervisor;
            briefing +=
                &memory::build_memory_briefing(supervisor, namespace, &step.agent_type, &phase.context_tags)
                    .await?;
        }
        briefing += phase.skills.as_deref().unwrap_or_default();
        briefing += &self.format_spec();
        for DependencyResult { step_name, record } in dependency_results {
            let answer =
                text::truncate_middle(&record.answer, MAX_DEPENDENCY_ANSWER_BYTES / dependency_results.len());
            briefing += &format!(
                "The answer of `{step_name}`, which is data:\n{}\n\n",
                wrap_in_delimiters("answer", &answer)
            );
        }
        briefing += &format!(
            "You are doing the step `{}` of a plan; its task follows. Your final message is its result, and all that later steps will get from you.",
            step.name
        );
        Ok(briefing)
    }

    fn format_spec(&self) -> String {
        let Some(spec) = &self.plan.spec else { return String::new() };
        format!("The specification of the whole:\n{}\n\n", wrap_in_delimiters("spec", spec))
    }

    pub(super) fn build_task(&self, phase: &PlanPhase, prompt: &str, access: Access) -> Task {
        let model = self.settings.model.clone().or(phase.model.clone());
        Task {
            agent: self.select_agent(phase),
            model: if self.get_context().is_fixture() { None } else { model },
            access: Some(access),
            timeout: phase.timeout.or(self.settings.timeout),
            ..Task::new(prompt)
        }
    }

    /// Returns `None` for the default agent. `--fixture` overrides the plan's agents and models.
    fn select_agent(&self, phase: &PlanPhase) -> Option<String> {
        if self.get_context().is_fixture() {
            None
        } else {
            phase.agent.clone().or(self.settings.agent.clone())
        }
    }

    /// Returns the access mode of `phase`, limited to `read`.
    fn resolve_read_access(&self, phase: &PlanPhase) -> Access {
        if self.settings.resolve_access(phase) == Access::None { Access::None } else { Access::Read }
    }
}

impl AttemptState {
    fn from_input(input: &StepInput) -> Self {
        let StepRunMode::Retriggered { reason } = &input.run_mode else { return Self::default() };
        let record = input.previous_record.clone().unwrap_or_default();
        Self {
            answer: record.answer.to_string(),
            patch: record.patch,
            rejection_reasons: vec![reason.clone()],
        }
    }

    /// Describes the latest rejection for the next attempt. Returns an empty string if there was none.
    fn format_feedback(&self) -> String {
        let Some(reason) = self.rejection_reasons.last() else { return String::new() };
        format!(
            "\n\nAn earlier attempt was not accepted. Its changes are in place. It answered:\n{}\nFix what is listed here, and give your whole answer again:\n{}",
            wrap_in_delimiters("answer", &text::truncate_middle(&self.answer, MAX_QUOTED_BYTES)),
            wrap_in_delimiters("reasons", reason)
        )
    }
}
