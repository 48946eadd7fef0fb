//! `run` and `agent spawn`: run a single job from the terminal.

use std::time::Duration;

use super::CliResult;
use super::values::build_enum_parser;
use super::watch::ApprovalArgs;
use crate::api::{Access, Files, Result};
use crate::supervisor::{Options, RuntimeContext, Supervisor, Task};
use crate::workflow::{agent_types, memory};

#[derive(clap::Args)]
pub(super) struct RunArgs {
    /// The task, or - to read it from stdin
    prompt: String,
    #[command(flatten)]
    job: SingleJobArgs,
}

#[derive(clap::Subcommand)]
#[expect(clippy::large_enum_variant, reason = "the enum is constructed once per process")]
pub(super) enum AgentCommand {
    /// Run one job with an agent type's prompt
    Spawn {
        /// The task, or - to read it from stdin
        #[arg(long, value_name = "TEXT")]
        task: String,
        #[command(flatten)]
        job: SingleJobArgs,
    },
    /// List the agent types
    Types(super::report::OutputFormat),
}

#[derive(clap::Args)]
pub(super) struct SingleJobArgs {
    #[command(flatten)]
    job_args: JobArgs,
    /// Continue this session
    #[arg(long, alias = "session", value_name = "ID")]
    session_id: Option<String>,
    /// Restrict the agent to these files, such as '{"read": ["src"], "write": ["src/a.rs"]}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Files>(text))]
    files: Option<Files>,
    /// Attach a diff: uncommitted, a git revision or range, or a staged job's ID
    #[arg(long, value_name = "SOURCE")]
    diff: Option<String>,
    /// Idempotency key: a retry with the same ID shows the existing job
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    #[command(flatten)]
    approval_args: ApprovalArgs,
}

// The flags that select a job's agent, model and permissions.
#[derive(clap::Args)]
pub(super) struct JobArgs {
    #[command(flatten)]
    agent_args: AgentArgs,
    /// The model's reasoning effort, such as low, medium or high
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// A role for the agent: a built-in type such as coder or reviewer, or a file in .github/agents
    #[arg(long = "type", value_name = "AGENT_TYPE")]
    agent_type: Option<String>,
    /// The agent's access to the project [default: write]
    #[arg(long, value_name = "MODE", value_parser = build_enum_parser::<Access>(Access::NAMES))]
    access: Option<Access>,
    /// Include this namespace's memory in the prompt, and offer the memory tools
    #[arg(long, value_name = "NS")]
    memory_namespace: Option<String>,
    /// The job's timeout [default: limits.job_seconds]
    #[arg(long, value_name = "SECONDS")]
    timeout_seconds: Option<u64>,
}

#[derive(clap::Args)]
pub(super) struct AgentArgs {
    /// A configured agent [default: copilot]
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// A model that the agent offers, or a tier: fast, standard or frontier
    #[arg(long, value_name = "ID")]
    pub model: Option<String>,
}

pub(super) fn run_job(options: &Options, RunArgs { prompt, job }: RunArgs) -> CliResult {
    let prompt = super::values::read_prompt(prompt)?;
    job.approval_args.run_with_watcher(options, async |watcher| {
        let supervisor = watcher.supervisor.clone();
        let task = Task {
            session: job.session_id.map(Into::into),
            files: job.files,
            diff: job.diff,
            request_id: job.request_id,
            ..Task::new(prompt)
        };
        watcher.follow_job(supervisor.start(job.job_args.configure_task(&supervisor, task).await?)).await
    })
}

pub(super) fn run_agent_command(options: &Options, command: AgentCommand) -> CliResult {
    let format = match command {
        AgentCommand::Spawn { task, job } => return run_job(options, RunArgs { prompt: task, job }),
        AgentCommand::Types(format) => format,
    };
    let context = RuntimeContext::load_context(options)?;
    let mut types = agent_types::load_built_in_types();
    for (name, path) in agent_types::list_type_files(&context, &[]) {
        if let Some(agent_type) = agent_types::read_type_file(&context, &path)? {
            types.insert(name, agent_type);
        }
    }
    let rows = types.iter().map(|(name, agent_type)| vec![name.clone(), agent_type.description.clone()]);
    format.print_report(&types, || super::report::format_table(&["type", "description"], rows))?;
    Ok(super::to_exit_code(true))
}

impl AgentArgs {
    pub(super) fn into_task(self) -> Task {
        Task { agent: self.agent, model: self.model, ..Task::default() }
    }
}

impl JobArgs {
    pub(super) async fn configure_task(self, supervisor: &Supervisor, task: Task) -> Result<Task> {
        let role = self
            .agent_type
            .as_ref()
            .map(|name| agent_types::find_agent_type(supervisor.setup(), name, &[]))
            .transpose()?;
        let agent_type = role.as_ref().map_or_default(|role| role.name.clone());
        let task = Task {
            briefing: role.map(|role| role.prompt),
            agent: self.agent_args.agent,
            model: self.agent_args.model,
            effort: self.effort,
            access: self.access,
            timeout: self.timeout_seconds.map(Duration::from_secs),
            ..task
        };
        match self.memory_namespace {
            Some(namespace) => memory::attach_memory(supervisor, &namespace, &agent_type, task).await,
            None => Ok(task),
        }
    }
}
