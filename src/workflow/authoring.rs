//! Generates a plan file from a specification, with an agent or from a template.

use std::path::PathBuf;

use super::agent_types;
use super::fence::{extract_code_block, wrap_in_delimiters};
use super::job_runner::{JobRunner, RunEventSender};
use super::plan::{self, Plan};
use crate::api::{Access, Code, Error, JobId, PhaseStatus, PhaseView, Result, limits};
use crate::os::files;
use crate::supervisor::{GroupTask, RuntimeContext, Supervisor, Task, run_blocking};
use crate::text;
use crate::workspace::PatchStore;

/// The name and the YAML text of each template.
pub(crate) const TEMPLATES: [(&str, &str); 2] = [
    ("feature", include_str!("templates/feature.yaml")),
    ("security-audit", include_str!("templates/security-audit.yaml")),
];
const MAX_ATTEMPT_COUNT: u32 = 3;
/// Index of the group's only phase.
const PHASE_INDEX: usize = 0;

/// Writes the plan for one specification. Both paths are absolute.
#[derive(Clone)]
pub(crate) struct PlanGenerator {
    pub spec_path: PathBuf,
    pub plan_path: PathBuf,
    pub can_overwrite: bool,
}

impl PlanGenerator {
    /// Performs blocking file I/O.
    pub(crate) fn write_template(&self, context: &RuntimeContext, template: &str) -> Result<()> {
        self.read_spec(context)?;
        self.write_plan(&self.finalize_draft(context, template)?)
    }

    /// Starts a group job in which an agent writes the plan. `task` selects the agent and the model.
    pub(crate) async fn start_generation(
        self,
        supervisor: &Supervisor,
        task: Task,
        events: RunEventSender,
    ) -> Result<JobId> {
        let context = supervisor.setup().clone();
        let generator = self.clone();
        let (spec, role) = run_blocking(move || -> Result<_> {
            let spec = generator.read_spec(&context)?;
            Ok((spec, agent_types::find_agent_type(&context, "orchestrator", &[])?.prompt))
        })
        .await?;
        let phases = vec![PhaseView { id: "plan".into(), ..PhaseView::default() }];
        let group_task = GroupTask {
            kind: "planner",
            title: format!("Plan {}", self.spec_path.display()),
            request: None,
            phases: phases.clone(),
        };
        let run_group = async move |group| {
            let runner = JobRunner::new(group, PatchStore(PathBuf::new()), events, phases);
            let task = Task { prompt: spec, access: Some(Access::Read), ..task };
            if let Err(error) = self.generate_with_retries(&runner, &role, task).await {
                runner.update_phase(PHASE_INDEX, |view| view.status = PhaseStatus::Failed);
                return (String::new(), Err(error));
            }
            runner.update_phase(PHASE_INDEX, |view| {
                view.status = PhaseStatus::Completed;
                view.output = Some(self.plan_path.display().to_string());
            });
            (self.format_next_step(), Ok(()))
        };
        supervisor.start_group(group_task, run_group).await
    }

    pub(crate) fn format_next_step(&self) -> String {
        format!("Wrote {0}. Review it, then run `copilot-supervisor exec {0}`.", self.plan_path.display())
    }

    async fn generate_with_retries(&self, runner: &JobRunner, role: &str, task: Task) -> Result<()> {
        let type_names: Vec<_> = agent_types::load_built_in_types().into_keys().collect();
        let briefing = format!(
            "{role}\n\nWrite a plan for the specification that follows, after a look at the project. Reply with only the plan, as YAML in one code block: \
             a mapping with `phases:`, a list of 3 to 12 phases. Each agent sees only the specification, its own description and the answers of its direct \
             dependencies. Give acceptanceCriteria or verify to each phase whose result others build on. Set no agent, model or output. A phase's keys:\n{}Agent types: {}.",
            plan::describe_phase_keys(),
            type_names.join(", ")
        );
        let mut feedback = String::new();
        let mut attempt = 1;
        loop {
            runner.update_phase(PHASE_INDEX, |view| {
                view.status = PhaseStatus::Running;
                view.attempts = attempt;
            });
            let attempt_task = Task { briefing: Some(format!("{briefing}{feedback}")), ..task.clone() };
            let answer = runner.run_for_answer(PHASE_INDEX, "plan", attempt_task).await?;
            let draft = extract_code_block(&answer);
            let validation = {
                let generator = self.clone();
                let context = runner.get_context().clone();
                let draft = draft.to_owned();
                run_blocking(move || generator.finalize_draft(&context, &draft)).await
            };
            let errors = match validation {
                Ok(yaml) => {
                    let generator = self.clone();
                    return run_blocking(move || generator.write_plan(&yaml)).await;
                }
                Err(error) => error.message,
            };
            if attempt == MAX_ATTEMPT_COUNT {
                return Err(Code::AcceptanceFailed.error(format!(
                    "The agent failed to generate a valid plan in {MAX_ATTEMPT_COUNT} attempts. {errors}"
                )));
            }
            runner.log_notice(format!("plan: attempt {attempt} is invalid: {errors}"));
            feedback = format!(
                "\n\nYour last plan was invalid:\n{}\nFix these errors, and give the whole plan again:\n{}",
                wrap_in_delimiters("plan", &text::truncate_middle(draft, limits::MAX_PROMPT_BYTES / 4)),
                wrap_in_delimiters("errors", &errors)
            );
            attempt += 1;
        }
    }

    /// Adds the `spec` key to `draft` and validates the result. The key is appended, so that errors have the
    /// line numbers of `draft`.
    fn finalize_draft(&self, context: &RuntimeContext, draft: &str) -> Result<String> {
        let spec_path = self.spec_path.trim_prefix(&context.directories.project);
        let lines: Vec<_> =
            draft.trim_end().lines().map(|line| if line.starts_with("spec:") { "" } else { line }).collect();
        let yaml =
            format!("{}\n\nspec: {}\n", lines.join("\n"), serde_json::json!(spec_path.to_string_lossy()));
        Plan::parse_yaml(context, &yaml, &self.plan_path)?;
        Ok(yaml)
    }

    /// Reads the specification. Also checks, before an agent starts, that the plan file can be written
    /// and can refer to the specification.
    fn read_spec(&self, context: &RuntimeContext) -> Result<String> {
        let resolved_spec_path = self.spec_path.canonicalize().map_err(|error| {
            Code::InvalidArgument.error(format!("{}: cannot be read: {error}.", self.spec_path.display()))
        })?;
        if self.plan_path.canonicalize().is_ok_and(|path| path == resolved_spec_path) {
            return Err(Code::InvalidArgument.error(format!(
                "The plan file {} would replace its specification. Pass another path to --file.",
                self.plan_path.display()
            )));
        }
        if !self.can_overwrite && self.plan_path.symlink_metadata().is_ok() {
            return Err(Code::InvalidArgument.error(format!(
                "{} already exists. Pass another path to --file, or pass --force to overwrite it.",
                self.plan_path.display()
            )));
        }
        let minimal_plan = self.finalize_draft(context, "phases: [{id: trial, description: trial}]")?;
        match Plan::parse_yaml(context, &minimal_plan, &self.plan_path)?.spec {
            Some(spec) if !spec.trim().is_empty() => Ok(spec),
            _ => Err(Code::InvalidArgument.error(format!(
                "The specification {} is empty. Describe the task in that file.",
                self.spec_path.display()
            ))),
        }
    }

    fn write_plan(&self, yaml: &str) -> Result<()> {
        files::write_file_atomically(&self.plan_path, yaml.as_bytes())
            .map_err(|error| Error::from_write_failure(&self.plan_path, error))
    }
}
