//! Validates a plan's phases: their values, agents, prompt files and output paths.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use super::diagnostics::KeyDiagnostic;
use super::prompt_files::PromptFileLoader;
use super::{DependencyGraph, Plan, PlanDiagnostics, PlanPhase, SpecReference, references};
use crate::api::{Access, Result, limits};
use crate::gate::PolicyDecision;
use crate::os::files;
use crate::supervisor::RuntimeContext;
use crate::text;

const MAX_ID_BYTES: usize = 100;
const MAX_DESCRIPTION_BYTES: usize = limits::MAX_PROMPT_BYTES / 2;
const MAX_VERIFY_BYTES: usize = 4096;
const MAX_SWARM_MEMBER_COUNT: usize = 32;

impl Plan {
    /// Validates `phases` and loads their prompts. All errors are collected before the first is returned.
    pub(super) fn from_phases(
        context: &RuntimeContext,
        file: Option<PathBuf>,
        spec_reference: Option<SpecReference>,
        mut phases: Vec<PlanPhase>,
        mut diagnostics: PlanDiagnostics,
    ) -> Result<Self> {
        references::normalize_phase_references(&mut phases);
        let graph = references::build_graph(&phases, &mut diagnostics);
        let mut loader = PromptFileLoader::new(context, file.as_deref());
        let mut used_paths: HashSet<PathBuf> = file.iter().cloned().collect();
        let mut spec = None;
        if let Some(reference) = spec_reference {
            match loader.load_spec(&reference.path) {
                Ok(spec_file) => {
                    used_paths.insert(spec_file.path);
                    spec = Some(spec_file.content);
                }
                Err(error) => diagnostics.add_error(reference.line_number, error.message),
            }
        }
        let agent_names: Vec<_> = context.list_agents().into_iter().map(|agent| agent.name).collect();
        for phase in &mut phases {
            phase.agent = phase.agent.take().map(|name| text::normalize_name(&name, &agent_names));
            let mut errors = phase.list_errors(context, &agent_names);
            errors.extend(loader.load_phase_prompts(phase).err());
            if let Some(plan_path) = &file
                && is_valid_id(&phase.id)
                && let Err(message) = phase.assign_output_path(context, plan_path, &mut used_paths)
            {
                errors.push(KeyDiagnostic { key: "output", message });
            }
            for KeyDiagnostic { key, message } in errors {
                diagnostics.add_error(phase.get_line_number(key), message);
            }
        }
        warn_of_invisible_changes(&phases, &graph, &mut diagnostics);
        if diagnostics.count_errors() > 0 {
            return Err(diagnostics.into_error());
        }
        Ok(Self { file, spec, phases, graph, warnings: diagnostics.into_warnings() })
    }
}

/// Returns whether `id` is valid as part of a file name.
fn is_valid_id(id: &str) -> bool {
    let is_forbidden = |character: char| matches!(character, '/' | '\\') || character.is_control();
    (1..=MAX_ID_BYTES).contains(&id.len())
        && !id.contains(is_forbidden)
        && id != ".."
        && text::escape_control_chars(id) == id
}

/// Warns of each phase with `write` access that depends on a staged phase, whose changes are not yet applied.
fn warn_of_invisible_changes(
    phases: &[PlanPhase],
    graph: &DependencyGraph,
    diagnostics: &mut PlanDiagnostics,
) {
    for (phase, dependency_indexes) in phases.iter().zip(&graph.dependencies) {
        let mut dependencies = dependency_indexes.iter().map(|index| &phases[*index]);
        if phase.access == Some(Access::Write)
            && let Some(staged) =
                dependencies.find(|other| matches!(other.access, Some(Access::Staged) | None))
        {
            let message = format!(
                "phase `{}` has `write` access, so its workspace lacks the staged changes of `{}`.",
                phase.id, staged.id
            );
            diagnostics.add_warning(phase.get_line_number("access"), message);
        }
    }
}

impl PlanPhase {
    fn list_errors(&self, context: &RuntimeContext, agent_names: &[String]) -> Vec<KeyDiagnostic> {
        let mut errors = Vec::new();
        let mut add_error = |key, message| errors.push(KeyDiagnostic { key, message });
        let id = &self.id;
        if id.is_empty() {
            add_error("id", "a phase needs an `id` and a `description`.".into());
        } else if !is_valid_id(id) {
            let requirement = format!("no slash or invisible character, and at most {MAX_ID_BYTES} bytes");
            add_error("id", format!("the id `{id}` is used in a file name, so it must have {requirement}."));
        }
        if !id.is_empty() && self.description.is_empty() {
            add_error("description", format!("phase `{id}` requires a `description` of its task."));
        }
        if self.description.len() > MAX_DESCRIPTION_BYTES {
            let limit = format!("the limit of {} KiB", MAX_DESCRIPTION_BYTES / limits::KIB);
            add_error(
                "description",
                format!("`description` of `{id}` exceeds {limit}. Move the text to a file."),
            );
        }
        if let Some(agent) = &self.agent
            && !context.is_fixture()
            && !agent_names.contains(agent)
        {
            add_error("agent", format!("unknown agent `{agent}`. Valid: {}.", agent_names.join(", ")));
        }
        if self.timeout.is_some_and(|timeout| timeout.is_zero()) {
            add_error("timeoutMs", "`timeoutMs` must be a positive integer; found 0.".into());
        }
        if let Some(command) = &self.verify {
            if let Some(access @ (Access::Read | Access::None)) = self.access {
                let access = text::get_wire_name(&access);
                add_error(
                    "verify",
                    format!("`verify` requires `access` to be staged or write; found {access}."),
                );
            } else if command.len() > MAX_VERIFY_BYTES {
                let length = command.len();
                add_error(
                    "verify",
                    format!("`verify` must have at most {MAX_VERIFY_BYTES} bytes; found {length}."),
                );
            }
        }
        let member_count = self.members.len();
        if member_count > MAX_SWARM_MEMBER_COUNT {
            let message =
                format!("a swarm can have at most {MAX_SWARM_MEMBER_COUNT} agents; found {member_count}.");
            add_error("agents", message);
        }
        let sub_task_count = self.source.sub_tasks.len();
        if self.swarm.is_some() && sub_task_count > member_count {
            let counts = format!("{sub_task_count} subTasks for {member_count} agents");
            add_error("subTasks", format!("phase `{id}` has {counts}. List at most one task per agent."));
        }
        errors
    }

    /// Sets `self.output`, and adds it to `used_paths`. The error is a diagnostic message.
    fn assign_output_path(
        &mut self,
        context: &RuntimeContext,
        plan_path: &Path,
        used_paths: &mut HashSet<PathBuf>,
    ) -> Result<(), String> {
        let path = self.resolve_output_path(context, plan_path)?;
        if !used_paths.insert(path.clone()) {
            return Err(format!(
                "phase `{}` would overwrite {}, which the plan already uses. Set another `output`.",
                self.id,
                path.display()
            ));
        }
        self.output = Some(path);
        Ok(())
    }

    fn resolve_output_path(&self, context: &RuntimeContext, plan_path: &Path) -> Result<PathBuf, String> {
        let name = self.source.output.clone().unwrap_or_else(|| super::build_default_output_name(&self.id));
        let plan_directory = plan_path.parent().unwrap_or(plan_path);
        let is_relative_descendant = !name.contains('\\')
            && Path::new(&name)
                .components()
                .all(|component| matches!(component, Component::Normal(_) | Component::CurDir));
        let path = match files::resolve_path(&plan_directory.join(&name)) {
            Ok(path) if is_relative_descendant && path.starts_with(plan_directory) && !path.is_dir() => path,
            _ => {
                return Err(format!(
                    "the output `{name}` must be a file, and must not escape the plan's directory."
                ));
            }
        };
        if path.starts_with(&context.directories.project) {
            let (_, decision) = context.evaluate_write(&path).map_err(|error| error.message)?;
            if let PolicyDecision::Deny { reason, .. } = decision {
                return Err(format!("the output cannot be written: {reason}"));
            }
        } else if path
            .trim_prefix(plan_directory)
            .iter()
            .any(|name| name.as_encoded_bytes().starts_with(b"."))
        {
            return Err(format!(
                "the output `{name}` is a hidden file outside the project. Set another `output`."
            ));
        }
        Ok(path)
    }
}
