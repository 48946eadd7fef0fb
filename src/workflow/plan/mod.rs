//! Parses a plan file, and validates the entire plan before any agent starts.

mod check;
mod diagnostics;
mod format;
mod graph;
mod prompt_files;
mod references;
mod render;
mod yaml;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use diagnostics::PlanDiagnostics;
use format::{PHASE_KEYS, PLAN_KEYS, PlanFields};
pub(crate) use format::{build_plan_schema, describe_phase_keys};
pub(crate) use graph::DependencyGraph;
pub(super) use references::PhaseIdSpellings;
use serde::{Deserialize, Serialize};

use crate::api::{Access, Code, Result, limits};
use crate::os::files;
use crate::supervisor::RuntimeContext;

const DEFAULT_AGENT_TYPE: &str = "analyst";
const DEFAULT_SWARM_TYPES: [&str; 3] = ["researcher", "coder", "reviewer"];
const DEFAULT_RETRIGGER_CYCLE_COUNT: u32 = 1;

#[doc(hidden)]
pub struct Plan {
    /// The resolved path of the plan file. `None` for a swarm, whose phase writes no output file.
    pub file: Option<PathBuf>,
    /// The text of the specification.
    pub spec: Option<String>,
    pub phases: Vec<PlanPhase>,
    pub graph: DependencyGraph,
    pub warnings: Vec<String>,
}

/// One phase of a plan. The serialized fields are hashed to decide whether a stored result can be reused,
/// so their names and their order must not change.
#[derive(Clone, Default, Serialize)]
pub struct PlanPhase {
    pub id: String,
    pub description: String,
    pub depends_on: Vec<String>,
    /// The phase's single agent, or the members of its swarm.
    pub members: Vec<PhaseMember>,
    pub swarm: Option<Topology>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub access: Option<Access>,
    pub criteria: Option<String>,
    pub verify: Option<String>,
    pub skills: Option<String>,
    pub context_tags: Vec<String>,
    /// The coordinator's prompt. Empty unless the phase is a swarm.
    #[serde(rename = "coordinator")]
    pub coordinator_prompt: String,
    /// The reviewer's prompt. Empty unless the phase has acceptance criteria.
    #[serde(rename = "reviewer")]
    pub reviewer_prompt: String,
    #[serde(skip)]
    pub output: Option<PathBuf>,
    #[serde(skip)]
    pub timeout: Option<Duration>,
    #[serde(skip)]
    pub max_retries: Option<u32>,
    #[serde(skip)]
    pub retrigger: Option<Retrigger>,
    #[serde(skip)]
    source: PhaseSource,
}

/// One agent of a phase. The fields are hashed as part of [`PlanPhase`].
#[derive(Clone, Default, Serialize)]
pub struct PhaseMember {
    pub agent_type: String,
    pub prompt: String,
    pub task: Option<String>,
}

/// The ancestor phase that runs again when a phase fails its acceptance checks.
#[derive(Clone)]
pub struct Retrigger {
    pub phase_id: String,
    pub max_cycles: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topology {
    #[default]
    Hierarchical,
    Sequential,
    Mesh,
}

/// The line numbers and unresolved values of a phase, as they are in the plan file.
#[derive(Clone, Default)]
struct PhaseSource {
    line_number: u64,
    key_line_numbers: HashMap<&'static str, u64>,
    output: Option<String>,
    sub_tasks: Vec<String>,
    agent_name: Option<String>,
    agent_directories: Vec<PathBuf>,
    skill_directories: Vec<PathBuf>,
}

/// The value of a plan's `spec` key.
struct SpecReference {
    line_number: u64,
    path: String,
}

impl Plan {
    /// Loads the plan at `path`. Like every `Plan` constructor, performs blocking file I/O.
    pub fn load_file(context: &RuntimeContext, path: &Path) -> Result<Self> {
        let yaml = files::read_text(path, limits::MAX_CONFIG_BYTES).map_err(|error| {
            Code::InvalidArgument.error(format!("{}: cannot be read: {error}.", path.display()))
        })?;
        Self::parse_yaml(context, &yaml, path)
    }

    /// Loads a plan only if an agent would be allowed to read `path`. MCP callers use this function.
    pub fn load_from_project(context: &RuntimeContext, path: &Path) -> Result<Self> {
        context.read_project_file(path, limits::MAX_CONFIG_BYTES)?;
        Self::load_file(context, &context.directories.project.join(path))
    }

    /// Parses `yaml` as the content of the file at `path`, which does not have to exist.
    pub fn parse_yaml(context: &RuntimeContext, yaml: &str, path: &Path) -> Result<Self> {
        let file_name = path.trim_prefix(&context.directories.project).display().to_string();
        let mut diagnostics = PlanDiagnostics::with_file_name(file_name);
        let root = match yaml::parse_document(yaml) {
            Ok(root) => root,
            Err(error) => {
                diagnostics.add_error(error.line_number, error.message);
                return Err(diagnostics.into_error());
            }
        };
        let mut fields = PlanFields::from_node(root, PLAN_KEYS, &mut diagnostics);
        if !(1..=limits::MAX_PHASE_COUNT).contains(&fields.phases.len()) {
            let message = format!(
                "a plan needs `phases:` with 1 to {} phases; found {}.",
                limits::MAX_PHASE_COUNT,
                fields.phases.len()
            );
            diagnostics.add_error(1, message);
            return Err(diagnostics.into_error());
        }
        let phases = std::mem::take(&mut fields.phases)
            .into_iter()
            .map(|node| PlanPhase::from_fields(PlanFields::from_node(node, PHASE_KEYS, &mut diagnostics)))
            .collect();
        let file =
            std::path::absolute(path).and_then(|path| files::resolve_path(&path)).unwrap_or(path.into());
        let line_number = fields.get_line_numbers().get("spec").copied().unwrap_or(fields.line_number);
        let spec = fields.take_text("spec").map(|path| SpecReference { line_number, path });
        Self::from_phases(context, Some(file), spec, phases, diagnostics)
    }

    /// Builds a plan whose only phase is a swarm.
    pub fn from_swarm(
        context: &RuntimeContext,
        task: String,
        topology: Topology,
        agent_types: Vec<String>,
        verify: Option<String>,
    ) -> Result<Self> {
        let phase = PlanPhase {
            id: "swarm".into(),
            description: task,
            members: build_members(agent_types, &DEFAULT_SWARM_TYPES),
            swarm: Some(topology),
            verify,
            ..PlanPhase::default()
        };
        Self::from_phases(context, None, None, vec![phase], PlanDiagnostics::default())
    }
}

fn build_members(mut agent_types: Vec<String>, default_types: &[&str]) -> Vec<PhaseMember> {
    if agent_types.is_empty() {
        agent_types.extend(default_types.iter().copied().map(String::from));
    }
    agent_types.into_iter().map(|agent_type| PhaseMember { agent_type, ..PhaseMember::default() }).collect()
}

impl PlanPhase {
    fn from_fields(mut fields: PlanFields) -> Self {
        let source = PhaseSource {
            line_number: fields.line_number,
            // The line numbers are read first, because taking a value removes its line number.
            key_line_numbers: fields.get_line_numbers(),
            output: fields.take_text("output"),
            sub_tasks: fields.take_list("subTasks"),
            agent_name: fields.take_text("agentName"),
            agent_directories: fields.take_list("agentDirectories").into_iter().map(PathBuf::from).collect(),
            skill_directories: fields.take_list("skillDirectories").into_iter().map(PathBuf::from).collect(),
        };
        let is_swarm = fields.take_text("type").is_some_and(|kind| kind.eq_ignore_ascii_case("swarm"));
        let members = if is_swarm {
            build_members(fields.take_list("agents"), &DEFAULT_SWARM_TYPES)
        } else {
            build_members(Vec::from_iter(fields.take_text("agentType")), &[DEFAULT_AGENT_TYPE])
        };
        let max_cycles = fields.take_count("maxRetriggerCycles").unwrap_or(DEFAULT_RETRIGGER_CYCLE_COUNT);
        Self {
            id: fields.take_text("id").unwrap_or_default(),
            description: fields.take_text("description").unwrap_or_default(),
            depends_on: fields.take_list("dependsOn"),
            members,
            swarm: if is_swarm { Some(fields.take_choice("topology").unwrap_or_default()) } else { None },
            agent: fields.take_text("agent"),
            model: fields.take_text("model"),
            access: fields.take_choice("access"),
            criteria: fields.take_text("acceptanceCriteria"),
            verify: fields.take_text("verify"),
            context_tags: fields.take_list("contextTags"),
            timeout: fields
                .take_count("timeoutMs")
                .map(|milliseconds| Duration::from_millis(milliseconds.into())),
            max_retries: fields.take_count("maxAcceptanceRetries"),
            retrigger: fields
                .take_text("retriggerPhaseOnFailure")
                .map(|phase_id| Retrigger { phase_id, max_cycles }),
            source,
            ..Self::default()
        }
    }

    /// Returns the line number of `key`, or of the phase if `key` is absent.
    fn get_line_number(&self, key: &str) -> u64 {
        self.source.key_line_numbers.get(key).copied().unwrap_or(self.source.line_number)
    }
}

/// Returns the file name of the output of a phase that has no `output` key.
pub(super) fn build_default_output_name(phase_id: &str) -> String {
    format!("phase-{phase_id}.md")
}
