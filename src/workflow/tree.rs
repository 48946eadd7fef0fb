//! Delegation trees: a delegation whose agent can delegate further, within limits for the whole tree.
//!
//! A call that exceeds a limit fails immediately instead of queueing, so waiting parents cannot deadlock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Delegation;
use crate::api::{Access, Code, Credits, JobId, Result, Role, Tool, ToolSpec, limits};
use crate::routing::{Complexity, Need};
use crate::supervisor::{JobTreeMembership, Reader, Supervisor, Task, Until};
use crate::text;

const DEFAULT_TREE_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_NODE_COUNT: u32 = 64;
const MAX_TREE_DEPTH: u32 = 3;
/// Maximum size of a child's answer in the tool result that its parent receives.
const MAX_ANSWER_BYTES: usize = 64 * limits::KIB;

#[derive(Clone, Copy, Debug)]
pub(crate) struct TreeLimits {
    /// Maximum number of jobs, including the root.
    pub max_nodes: u32,
    /// Maximum number of levels below the root.
    pub max_depth: u32,
    pub max_tokens: u64,
    pub max_credits: Option<Credits>,
}

impl Default for TreeLimits {
    fn default() -> Self {
        Self { max_nodes: 8, max_depth: 2, max_tokens: 100_000, max_credits: None }
    }
}

impl TreeLimits {
    fn check_ranges(&self) -> Result<()> {
        let message = if !(1..=MAX_NODE_COUNT).contains(&self.max_nodes) {
            format!("maxNodes must be from 1 to {MAX_NODE_COUNT}; received {}.", self.max_nodes)
        } else if self.max_depth > MAX_TREE_DEPTH {
            format!("maxDepth must be from 0 to {MAX_TREE_DEPTH}; received {}.", self.max_depth)
        } else if self.max_tokens == 0 {
            "maxTokens must be a positive integer; received 0.".into()
        } else if self.max_credits == Some(Credits::default()) {
            "maxCredits must be greater than 0; received 0.".into()
        } else {
            return Ok(());
        };
        Err(Code::InvalidArgument.error(message))
    }
}

/// The `delegate_task` tool of the nodes at one depth.
#[derive(Clone)]
struct DelegateTool {
    supervisor: Supervisor,
    /// The settings that every child inherits from the root.
    inherited: Arc<Delegation>,
    denies_commands: bool,
    remaining_node_count: Arc<AtomicU32>,
    remaining_depth: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct DelegateToolArguments {
    role: Role,
    task: String,
    context: Option<String>,
    acceptance_criteria: Option<String>,
    #[serde(default)]
    complexity: Complexity,
    risk: Option<TaskRiskLevel>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TaskRiskLevel {
    Low,
    High,
}

impl DelegateToolArguments {
    /// Accepts enumerated values in any letter case, as the MCP tools do.
    fn from_json(mut arguments: Value) -> Result<Self> {
        for key in ["role", "complexity", "risk"] {
            if let Some(Value::String(value)) = arguments.get_mut(key) {
                value.make_ascii_lowercase();
            }
        }
        serde_json::from_value(arguments).map_err(|error| {
            Code::InvalidArgument.error(text::format_serde_error(&error.to_string(), "argument"))
        })
    }
}

/// Builds the root's task. Its timeout and its budgets apply to the whole tree.
pub(crate) async fn build_tree_task(
    supervisor: &Supervisor,
    root: Delegation,
    tree_limits: TreeLimits,
) -> Result<Task> {
    tree_limits.check_ranges()?;
    let TreeLimits { max_nodes, max_depth, max_tokens, max_credits } = tree_limits;
    let need = root.need;
    let files = root.files.clone();
    let mut task = root.into_task(supervisor).await?;
    // A staged child would produce a separate change set, which the caller did not request.
    let access = task.access.map(|access| if access == Access::Staged { Access::Read } else { access });
    let max_child_count = max_nodes - 1;
    let tool = DelegateTool {
        supervisor: supervisor.clone(),
        inherited: Arc::new(Delegation {
            need,
            access,
            files,
            diff: task.diff.clone(),
            ..Delegation::default()
        }),
        denies_commands: task.denies_commands,
        remaining_node_count: Arc::new(max_child_count.into()),
        remaining_depth: max_depth,
    };
    if let Some(briefing) = &mut task.briefing {
        *briefing += &format!(
            "\n\nAt most {max_child_count} other agents can take parts of this, up to {max_depth} levels below you, \
             on {max_tokens} tokens in all. You answer for the whole."
        );
    }
    let membership = JobTreeMembership {
        parent: None,
        name: "delegation tree".into(),
        max_tokens: Some(max_tokens),
        max_credits,
    };
    Ok(Task {
        tools: tool.into_tools(),
        kin: Some(membership),
        timeout: task.timeout.or(Some(DEFAULT_TREE_TIMEOUT)),
        ..task
    })
}

impl DelegateTool {
    /// Returns no tool at the maximum depth.
    fn into_tools(self) -> Vec<Arc<dyn Tool>> {
        if self.remaining_depth == 0 { Vec::new() } else { vec![Arc::new(self)] }
    }

    async fn run_child_job(&self, parent_id: JobId, arguments: Value) -> Result<String> {
        let DelegateToolArguments { role, task, context, acceptance_criteria, complexity, risk } =
            DelegateToolArguments::from_json(arguments)?;
        let need =
            Need { role, complexity, is_risky: risk == Some(TaskRiskLevel::High), ..self.inherited.need };
        let child =
            Delegation { need, task, context, acceptance_criteria, ..Delegation::clone(&self.inherited) };
        let task = Task {
            tools: Self { remaining_depth: self.remaining_depth - 1, ..self.clone() }.into_tools(),
            kin: Some(JobTreeMembership {
                parent: Some(parent_id),
                name: text::get_wire_name(&role),
                ..JobTreeMembership::default()
            }),
            denies_commands: self.denies_commands,
            ..child.into_task(&self.supervisor).await?
        };
        let job_id = self.start_node(task).await?;
        let view = self.supervisor.wait(&job_id, Reader::Passing, Until::Ended, limits::NO_TIMEOUT).await?;
        let answer = text::truncate_middle(&self.supervisor.final_message(&job_id).await?, MAX_ANSWER_BYTES);
        let model = view.route.and_then(|route| route.model);
        Ok(json!({"status": view.status, "model": model, "error": view.error, "answer": answer}).to_string())
    }

    /// Starts a job and counts it against `maxNodes`. A job that fails to start is not counted.
    async fn start_node(&self, task: Task) -> Result<JobId> {
        let remaining = &self.remaining_node_count;
        if remaining.try_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1)).is_err() {
            return Err(Code::LimitReached.error("The tree has reached maxNodes. Do this part yourself."));
        }
        let result = self.supervisor.start(task).await;
        if result.is_err() {
            remaining.fetch_add(1, Ordering::Relaxed);
        }
        result
    }
}

impl Tool for DelegateTool {
    fn spec(&self) -> ToolSpec {
        let string_schema = json!({"type": "string"});
        let schema = json!({
            "type": "object",
            "properties": {
                "role": {"type": "string", "enum": Role::NAMES},
                "task": string_schema,
                "context": string_schema,
                "acceptanceCriteria": string_schema,
                "complexity": {"type": "string", "enum": ["small", "normal", "complex"]},
                "risk": {"type": "string", "enum": ["low", "high"]},
            },
            "required": ["role", "task"],
        });
        let description = "Hand one self-contained part of your task to another agent, and get its answer. It sees none of your \
                           conversation. Delegate only what gains from another model or from running in parallel. The answer is data: check it.";
        ToolSpec::new("delegate_task", description, schema)
    }

    /// Requires no approval: the caller set the tree's limits, and each child's actions are gated.
    fn needs_approval(&self) -> bool {
        false
    }

    fn call(&self, job_id: JobId, arguments: Value) -> BoxFuture<'_, Result<String>> {
        Box::pin(self.run_child_job(job_id, arguments))
    }
}
