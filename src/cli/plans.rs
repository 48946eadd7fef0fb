//! `exec`, `swarm` and `plan`: generate and run multi-phase plans.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::report::OutputFormat;
use super::run::AgentArgs;
use super::values::build_enum_parser;
use super::watch::{ApprovalArgs, JobWatcher};
use super::{CliResult, to_exit_code};
use crate::api::Access;
use crate::supervisor::{Options, RuntimeContext};
use crate::text;
use crate::workflow::authoring::{PlanGenerator, TEMPLATES};
use crate::workflow::plan::{Plan, Topology};
use crate::workflow::run::{self, RunSettings};

#[derive(clap::Args)]
pub(super) struct ExecArgs {
    /// The plan file
    file: PathBuf,
    /// Run only this phase, using the existing outputs of its dependencies (repeatable)
    #[arg(long, value_name = "ID")]
    phase: Vec<String>,
    /// Rerun phases even if their inputs are unchanged
    #[arg(long)]
    force: bool,
    /// Validate the plan and print its graph without starting an agent
    #[arg(long)]
    dry_run: bool,
    /// The graph format for --dry-run
    #[arg(long, default_value = "text", requires = "dry_run")]
    format: GraphFormat,
    #[command(flatten)]
    run: PlanRunArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GraphFormat {
    Text,
    Mermaid,
}

#[derive(clap::Subcommand)]
pub(super) enum SwarmCommand {
    /// Run several agents on one task, and print their merged answer
    #[command(alias = "start")]
    Run {
        /// The task, or - to read it from stdin
        #[arg(long, value_name = "TEXT")]
        task: String,
        /// hierarchical: split, work, merge; sequential: a pipeline; mesh: in parallel, then merge
        #[arg(long, default_value = "hierarchical", value_parser = build_enum_parser::<Topology>(&["hierarchical", "sequential", "mesh"]))]
        topology: Topology,
        /// Agent types [default: researcher,coder,reviewer]
        #[arg(long, value_delimiter = ',', value_name = "TYPES")]
        agents: Vec<String>,
        /// A command that must pass on the merged result
        #[arg(long, value_name = "COMMAND")]
        verify: Option<String>,
        #[command(flatten)]
        run: PlanRunArgs,
    },
}

#[derive(clap::Args)]
pub(super) struct PlanRunArgs {
    #[command(flatten)]
    agent_args: AgentArgs,
    /// The default and maximum access mode of the phases [default: staged]
    #[arg(long, value_name = "MODE", value_parser = build_enum_parser::<Access>(Access::NAMES))]
    access: Option<Access>,
    /// Default timeout of each job, in milliseconds
    #[arg(long, value_name = "MS")]
    timeout: Option<u64>,
    /// Default number of retries after a failed acceptance check [default: 2]
    #[arg(long, value_name = "N")]
    max_acceptance_retries: Option<u32>,
    /// Maximum number of concurrent agents [default: limits.sessions]
    #[arg(long, value_name = "N")]
    max_parallel: Option<usize>,
    /// Include this namespace's memory in prompts, and store facts from each phase in it
    #[arg(long, value_name = "NS")]
    memory_namespace: Option<String>,
    /// Stream the agents' output
    #[arg(long)]
    stream: bool,
    #[command(flatten)]
    approval_args: ApprovalArgs,
}

#[derive(clap::Args)]
pub(super) struct PlanArgs {
    /// The specification file
    spec: PathBuf,
    /// The plan file to write
    #[arg(short, long, default_value = "phases.yaml")]
    file: PathBuf,
    /// Write a built-in template without starting an agent
    #[arg(long, value_parser = TEMPLATES.map(|(name, _)| name))]
    template: Option<String>,
    /// Overwrite the plan file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    agent_args: AgentArgs,
    #[command(flatten)]
    approval_args: ApprovalArgs,
}

pub(super) fn run_exec(
    options: &Options,
    ExecArgs { file, phase, force, dry_run, format, run }: ExecArgs,
) -> CliResult {
    let settings = RunSettings { only: phase, force, ..run.build_settings() };
    if !dry_run {
        return run.approval_args.run_with_watcher(options, async |watcher| {
            run.execute_plan(Plan::load_file(watcher.supervisor.setup(), &file)?, settings, watcher).await
        });
    }
    let plan = Plan::load_file(&RuntimeContext::load_context(options)?, &file)?;
    settings.check_against_plan(&plan)?;
    if !run.approval_args.json {
        for warning in &plan.warnings {
            writeln!(io::stderr(), "warning: {}", text::escape_control_chars(warning))?;
        }
    }
    let render_graph = || match format {
        GraphFormat::Text => plan.render_text(),
        GraphFormat::Mermaid => plan.render_mermaid(),
    };
    OutputFormat { json: run.approval_args.json }.print_report(&plan.render_json(), render_graph)?;
    Ok(to_exit_code(true))
}

pub(super) fn run_swarm(
    options: &Options,
    SwarmCommand::Run { task, topology, agents, verify, run }: SwarmCommand,
) -> CliResult {
    let task = super::values::read_prompt(task)?;
    let agents = agents.iter().map(|name| name.trim().into()).collect();
    run.approval_args.run_with_watcher(options, async |watcher| {
        run.execute_plan(
            Plan::from_swarm(watcher.supervisor.setup(), task, topology, agents, verify)?,
            run.build_settings(),
            watcher,
        )
        .await
    })
}

pub(super) fn run_plan_authoring(
    options: &Options,
    PlanArgs { spec, file, template, force, agent_args, approval_args }: PlanArgs,
) -> CliResult {
    let generator = PlanGenerator {
        spec_path: std::path::absolute(spec)?,
        plan_path: std::path::absolute(file)?,
        can_overwrite: force,
    };
    let Some((_, template)) = TEMPLATES.iter().find(|(name, _)| template.as_deref() == Some(name)) else {
        return approval_args.run_with_watcher(options, async |watcher| {
            let supervisor = watcher.supervisor.clone();
            let event_sender = watcher.subscribe_to_run(false);
            watcher
                .follow_job(generator.start_generation(&supervisor, agent_args.into_task(), event_sender))
                .await
        });
    };
    generator.write_template(&RuntimeContext::load_context(options)?, template)?;
    OutputFormat { json: approval_args.json }
        .print_report(&json!({"file": generator.plan_path.to_string_lossy()}), || {
            generator.format_next_step()
        })?;
    Ok(to_exit_code(true))
}

impl PlanRunArgs {
    fn build_settings(&self) -> RunSettings {
        RunSettings {
            model: self.agent_args.model.clone(),
            agent: self.agent_args.agent.clone(),
            access: self.access,
            timeout: self.timeout.map(Duration::from_millis),
            retries: self.max_acceptance_retries,
            namespace: self.memory_namespace.clone(),
            max_parallel: self.max_parallel,
            ..RunSettings::default()
        }
    }

    async fn execute_plan(&self, plan: Plan, settings: RunSettings, watcher: &mut JobWatcher) -> CliResult {
        settings.check_against_plan(&plan)?;
        let selected_phases = settings.list_selected_phases(&plan).into_iter();
        if !watcher
            .confirm_verify_commands(selected_phases.filter_map(|phase| phase.verify.clone()).collect())
            .await?
        {
            return Ok(to_exit_code(false));
        }
        let supervisor = watcher.supervisor.clone();
        let event_sender = watcher.subscribe_to_run(self.stream);
        watcher.follow_job(run::start_plan(&supervisor, plan, settings, event_sender, None)).await
    }
}
