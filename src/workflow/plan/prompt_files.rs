//! Loads the files that a plan includes in prompts: its specification, custom agents and skills.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::PlanPhase;
use super::diagnostics::KeyDiagnostic;
use crate::api::{Code, Result, limits};
use crate::os::files;
use crate::secrets::secret_files;
use crate::supervisor::RuntimeContext;
use crate::workflow::agent_types;

/// Maximum size of a specification or a `SKILL.md` file.
const MAX_PROMPT_FILE_BYTES: usize = 256 * limits::KIB;
/// Maximum total size of a phase's skills. A skill that exceeds the limit is included by path only.
const MAX_SKILL_BYTES: usize = 64 * limits::KIB;

pub(super) struct SpecFile {
    pub path: PathBuf,
    pub content: String,
}

pub(super) struct PromptFileLoader<'a> {
    context: &'a RuntimeContext,
    plan_directory: Option<&'a Path>,
    agent_type_cache: HashMap<AgentTypeQuery, ResolvedAgentType>,
}

#[derive(PartialEq, Eq, Hash)]
struct AgentTypeQuery {
    name: String,
    directories: Vec<PathBuf>,
}

struct ResolvedAgentType {
    /// The name in the letter case of the type's definition.
    name: String,
    prompt: Result<String>,
}

impl<'a> PromptFileLoader<'a> {
    pub(super) fn new(context: &'a RuntimeContext, plan_path: Option<&'a Path>) -> Self {
        Self { context, plan_directory: plan_path.and_then(Path::parent), agent_type_cache: HashMap::new() }
    }

    /// Resolves `name` against the project root first, and then against the plan's directory.
    pub(super) fn load_spec(&self, name: &str) -> Result<SpecFile> {
        let project = &self.context.directories.project;
        let mut search_directories = [project.as_path()].into_iter().chain(self.plan_directory);
        let Some(path) = search_directories.find_map(|directory| directory.join(name).canonicalize().ok())
        else {
            return Err(Code::InvalidArgument
                .error(format!("the spec `{name}` is neither in the project nor in the plan's directory.")));
        };
        let is_sibling_of_external_plan = self.plan_directory.is_some_and(|directory| {
            !directory.starts_with(project) && !path.starts_with(project) && path.parent() == Some(directory)
        });
        let content = if is_sibling_of_external_plan && !secret_files::is_secret(&path, false) {
            let content = files::read_text(&path, MAX_PROMPT_FILE_BYTES).map_err(|error| {
                Code::InvalidArgument.error(format!("the spec `{name}` cannot be read: {error}."))
            })?;
            self.context.masker.mask_text(&content).into_owned()
        } else {
            self.context.read_project_file(&path, MAX_PROMPT_FILE_BYTES)?.unwrap_or_default()
        };
        Ok(SpecFile { path, content })
    }

    /// Sets the prompts of the members, the coordinator and the reviewer of `phase`, and its skills.
    pub(super) fn load_phase_prompts(&mut self, phase: &mut PlanPhase) -> Result<(), KeyDiagnostic> {
        let source = &phase.source;
        let directories = &source.agent_directories;
        let type_key = if phase.swarm.is_some() { "agents" } else { "agentType" };
        for (index, member) in phase.members.iter_mut().enumerate() {
            member.agent_type = self.resolve_agent_type(&member.agent_type, directories).name.clone();
            member.prompt = match &source.agent_name {
                Some(name) => self.load_prompt("agentName", name, directories)?,
                None => self.load_prompt(type_key, &member.agent_type, directories)?,
            };
            if phase.swarm.is_some() {
                member.task = source.sub_tasks.get(index).cloned();
            }
        }
        if phase.swarm.is_some() {
            phase.coordinator_prompt = self.load_prompt("type", "coordinator", directories)?;
        }
        if phase.criteria.is_some() {
            phase.reviewer_prompt = self.load_prompt("acceptanceCriteria", "reviewer", directories)?;
        }
        phase.skills = self
            .load_skills(&source.skill_directories)
            .map_err(|error| KeyDiagnostic { key: "skillDirectories", message: error.message })?;
        Ok(())
    }

    fn resolve_agent_type(&mut self, name: &str, directories: &[PathBuf]) -> &ResolvedAgentType {
        let query = AgentTypeQuery { name: name.into(), directories: directories.into() };
        self.agent_type_cache.entry(query).or_insert_with(|| ResolvedAgentType {
            name: agent_types::normalize_type_name(self.context, name, directories),
            prompt: agent_types::find_agent_type(self.context, name, directories)
                .map(|agent_type| agent_type.prompt),
        })
    }

    /// Returns the prompt of the agent type `name`. An error is reported at `key`.
    fn load_prompt(
        &mut self,
        key: &'static str,
        name: &str,
        directories: &[PathBuf],
    ) -> Result<String, KeyDiagnostic> {
        let prompt = self.resolve_agent_type(name, directories).prompt.clone();
        prompt.map_err(|error| KeyDiagnostic { key, message: error.message })
    }

    /// Formats each `SKILL.md` in `directories` and their subdirectories. The text is part of the phase's hash.
    fn load_skills(&self, directories: &[PathBuf]) -> Result<Option<String>> {
        let mut skills = String::new();
        for directory in directories {
            let entries =
                std::fs::read_dir(self.context.directories.project.join(directory)).map_err(|error| {
                    Code::InvalidArgument.error(format!(
                        "the skill directory {} cannot be read: {error}.",
                        directory.display()
                    ))
                })?;
            let mut candidates: Vec<_> =
                entries.flatten().map(|entry| directory.join(entry.file_name())).collect();
            candidates.push(directory.clone());
            candidates.sort();
            for path in candidates.iter().map(|candidate| candidate.join("SKILL.md")) {
                let Some(content) = self.context.read_project_file(&path, MAX_PROMPT_FILE_BYTES)? else {
                    continue;
                };
                let mut body = agent_types::split_front_matter(&content).1.trim();
                if skills.len() + body.len() > MAX_SKILL_BYTES {
                    body = "Read that file if it may apply.";
                }
                skills += &format!("The skill in {}:\n{body}\n\n", path.display());
            }
        }
        Ok(if skills.is_empty() { None } else { Some(skills) })
    }
}
