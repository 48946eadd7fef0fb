//! `copilot_delegate`, `copilot_orchestrate` and `copilot_feedback`.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::start::check_sharing;
use super::{
    DIFF_DESCRIPTION, FILES_DESCRIPTION, REQUEST_ID_DESCRIPTION, SHARING_DESCRIPTION, ToolEffect,
    ToolHandler, WAIT_DESCRIPTION,
};
use crate::api::{Access, Credits, Family, Files, JobId, Rating, Result, Role};
use crate::mcp::arguments::{ArgumentType, ArgumentValue, MultilineText, define_arguments};
use crate::mcp::call::{CallContext, ToolReply};
use crate::routing::{Complexity, Need};
use crate::workflow::{self, Delegation, TreeLimits};

const CONTEXT_DESCRIPTION: &str = "It sees none of yours";
const ACCESS_DESCRIPTION: &str = "Default none, or what `files` needs";

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RiskLevel {
    Low,
    High,
}

impl ArgumentValue for RiskLevel {
    const TYPE: ArgumentType = ArgumentType::Choice(&["low", "high"]);
}

define_arguments! {
    struct DelegateArguments {
        #[argument("role")]
        role: Role,
        #[argument("task")]
        task: String,
        #[argument("context", CONTEXT_DESCRIPTION)]
        task_context: Option<String>,
        #[argument("acceptanceCriteria")]
        acceptance_criteria: Option<MultilineText>,
        #[argument("complexity")]
        complexity: Option<Complexity>,
        #[argument("risk")]
        risk: Option<RiskLevel>,
        #[argument("leadFamily")]
        lead_family: Option<Family>,
        #[argument("parentJobId", "Escalate this ended delegation to a stronger model, once")]
        parent_job_id: Option<JobId>,
        #[argument("access", ACCESS_DESCRIPTION)]
        access: Option<Access>,
        #[argument("files", FILES_DESCRIPTION)]
        files: Option<Files>,
        #[argument("diff", DIFF_DESCRIPTION)]
        diff: Option<String>,
        #[argument("requestId", REQUEST_ID_DESCRIPTION)]
        request_id: Option<String>,
        #[argument("sharingAuthorized", SHARING_DESCRIPTION)]
        sharing_authorized: Option<bool>,
        #[argument("timeoutSeconds")]
        timeout_seconds: Option<u64>,
        #[argument("waitMs", WAIT_DESCRIPTION)]
        wait_ms: Option<u64>,
    }
}

impl ToolHandler for DelegateArguments {
    const NAME: &str = "copilot_delegate";
    const DESCRIPTION: &str = "Get a second opinion or a bounded piece of work from the model that suits the role; \
        reviews go to another family than yours. For your own changes: role review, diff uncommitted.";
    const EFFECT: ToolEffect = ToolEffect::SendsPrompt;
    const STARTS_JOB: bool = true;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self {
            role,
            task,
            task_context,
            acceptance_criteria,
            complexity,
            risk,
            lead_family,
            parent_job_id,
            access,
            files,
            diff,
            request_id,
            sharing_authorized,
            timeout_seconds,
            wait_ms,
        } = self;
        let supervisor = context.supervisor;
        check_sharing(supervisor, sharing_authorized).await?;
        let delegation = Delegation {
            need: build_need(context, role, complexity, risk, lead_family),
            task,
            context: task_context,
            acceptance_criteria: acceptance_criteria.map(|MultilineText(text)| text),
            escalates: parent_job_id,
            access,
            files,
            diff,
            request_id,
            timeout: timeout_seconds.map(Duration::from_secs),
        };
        let job_id = supervisor.start(delegation.into_task(supervisor).await?).await?;
        context.wait_for_job(&job_id, wait_ms.unwrap_or(Self::DEFAULT_WAIT_MS)).await
    }
}

define_arguments! {
    struct OrchestrateArguments {
        #[argument("role", "Default analysis")]
        role: Option<Role>,
        #[argument("task")]
        task: String,
        #[argument("context", CONTEXT_DESCRIPTION)]
        task_context: Option<String>,
        #[argument("acceptanceCriteria")]
        acceptance_criteria: Option<MultilineText>,
        #[argument("complexity")]
        complexity: Option<Complexity>,
        #[argument("risk")]
        risk: Option<RiskLevel>,
        #[argument("leadFamily")]
        lead_family: Option<Family>,
        #[argument("access", ACCESS_DESCRIPTION)]
        access: Option<Access>,
        #[argument("files", FILES_DESCRIPTION)]
        files: Option<Files>,
        #[argument("diff", DIFF_DESCRIPTION)]
        diff: Option<String>,
        #[argument("maxNodes", "With the root; default 8")]
        max_nodes: Option<u32>,
        #[argument("maxDepth", "0 to 3; default 2")]
        max_depth: Option<u32>,
        #[argument("maxTokens", "Default 100000")]
        max_tokens: Option<u64>,
        #[argument("maxCredits", "AI credits")]
        max_credits: Option<Credits>,
        #[argument("requestId", REQUEST_ID_DESCRIPTION)]
        request_id: Option<String>,
        #[argument("sharingAuthorized", SHARING_DESCRIPTION)]
        sharing_authorized: Option<bool>,
        #[argument("timeoutSeconds", "For the tree; default 300")]
        timeout_seconds: Option<u64>,
        #[argument("waitMs", WAIT_DESCRIPTION)]
        wait_ms: Option<u64>,
    }
}

impl ToolHandler for OrchestrateArguments {
    const NAME: &str = "copilot_orchestrate";
    const DESCRIPTION: &str = "Like copilot_delegate, but the agent may delegate subtasks, within limits. \
        This job shows the requests of all of them, and cancelling it ends them all.";
    const EFFECT: ToolEffect = ToolEffect::SendsPrompt;
    const STARTS_JOB: bool = true;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self {
            role,
            task,
            task_context,
            acceptance_criteria,
            complexity,
            risk,
            lead_family,
            access,
            files,
            diff,
            max_nodes,
            max_depth,
            max_tokens,
            max_credits,
            request_id,
            sharing_authorized,
            timeout_seconds,
            wait_ms,
        } = self;
        let supervisor = context.supervisor;
        check_sharing(supervisor, sharing_authorized).await?;
        let delegation = Delegation {
            need: build_need(context, role.unwrap_or_default(), complexity, risk, lead_family),
            task,
            context: task_context,
            acceptance_criteria: acceptance_criteria.map(|MultilineText(text)| text),
            escalates: None,
            access,
            files,
            diff,
            request_id,
            timeout: timeout_seconds.map(Duration::from_secs),
        };
        let defaults = TreeLimits::default();
        let limits = TreeLimits {
            max_nodes: max_nodes.unwrap_or(defaults.max_nodes),
            max_depth: max_depth.unwrap_or(defaults.max_depth),
            max_tokens: max_tokens.unwrap_or(defaults.max_tokens),
            max_credits,
        };
        let job_id =
            supervisor.start(workflow::build_tree_task(supervisor, delegation, limits).await?).await?;
        context.wait_for_job(&job_id, wait_ms.unwrap_or(Self::DEFAULT_WAIT_MS)).await
    }
}

define_arguments! {
    struct FeedbackArguments {
        #[argument("jobId")]
        job_id: JobId,
        #[argument("outcome")]
        rating: Rating,
    }
}

impl ToolHandler for FeedbackArguments {
    const NAME: &str = "copilot_feedback";
    const DESCRIPTION: &str =
        "Rate an ended delegation, once you have checked its answer. `usage` sums the ratings by route.";
    const EFFECT: ToolEffect = ToolEffect::AppendsRecord;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { job_id, rating } = self;
        context.supervisor.rate(&job_id, rating).await?;
        Ok(ToolReply::Text(json!({"jobId": job_id, "recorded": true}).to_string()))
    }
}

/// The lead's family comes from `lead_family`, else from `--lead-family`, else from the host's name.
fn build_need(
    context: &CallContext<'_>,
    role: Role,
    complexity: Option<Complexity>,
    risk: Option<RiskLevel>,
    lead_family: Option<Family>,
) -> Need {
    let lead_family = match lead_family.unwrap_or(context.lead_family) {
        Family::Unknown => Family::of(&context.get_host_name()),
        family => family,
    };
    Need {
        role,
        complexity: complexity.unwrap_or_default(),
        is_risky: risk == Some(RiskLevel::High),
        lead_family,
    }
}
