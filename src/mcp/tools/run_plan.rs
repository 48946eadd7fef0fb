//! `copilot_run_plan`.

use std::time::Duration;

use super::start::check_sharing;
use super::{REQUEST_ID_DESCRIPTION, SHARING_DESCRIPTION, ToolEffect, ToolHandler, WAIT_DESCRIPTION};
use crate::api::{Access, Result, limits};
use crate::mcp::arguments::define_arguments;
use crate::mcp::call::{CallContext, ToolReply};
use crate::mcp::reply;
use crate::os::files;
use crate::supervisor::{Supervisor, run_blocking};
use crate::text;
use crate::workflow::RunEventSender;
use crate::workflow::plan::Plan;
use crate::workflow::run::{self, RunSettings};

const MAX_WARNING_BYTES: usize = 2 * limits::MAX_TITLE_BYTES;

define_arguments! {
    struct RunPlanArguments {
        #[argument("file", "In the project")]
        file: String,
        #[argument("phases", "Only these")]
        phases: Option<Vec<String>>,
        #[argument("force", "Run finished phases again")]
        force: Option<bool>,
        #[argument("dryRun", "Only check it")]
        dry_run: Option<bool>,
        #[argument("model")]
        model: Option<String>,
        #[argument("access", "Default staged")]
        access: Option<Access>,
        #[argument("timeoutMs", "Per job")]
        timeout_ms: Option<u64>,
        #[argument("maxAcceptanceRetries")]
        max_acceptance_retries: Option<u32>,
        #[argument("maxParallel")]
        max_parallel: Option<usize>,
        #[argument("memoryNamespace")]
        memory_namespace: Option<String>,
        #[argument("requestId", REQUEST_ID_DESCRIPTION)]
        request_id: Option<String>,
        #[argument("sharingAuthorized", SHARING_DESCRIPTION)]
        sharing_authorized: Option<bool>,
        #[argument("waitMs", WAIT_DESCRIPTION)]
        wait_ms: Option<u64>,
    }
}

impl ToolHandler for RunPlanArguments {
    const NAME: &str = "copilot_run_plan";
    const DESCRIPTION: &str = "Run a YAML plan as one job, or resume it. The job shows each phase's state and all \
        their requests, and ends in one change set for copilot_apply. \
        Format: {phases: [{id, description, dependsOn, agentType, acceptanceCriteria, verify}]}. \
        Each phase's answer is written beside the plan.";
    const EFFECT: ToolEffect = ToolEffect::AllowsActions;
    const STARTS_JOB: bool = true;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self {
            file,
            phases,
            force,
            dry_run,
            model,
            access,
            timeout_ms,
            max_acceptance_retries,
            max_parallel,
            memory_namespace,
            request_id,
            sharing_authorized,
            wait_ms,
        } = self;
        let supervisor = context.supervisor;
        let wait_ms = wait_ms.unwrap_or(Self::DEFAULT_WAIT_MS);
        let settings = RunSettings {
            only: phases.unwrap_or_default(),
            force: force.unwrap_or(false),
            model,
            agent: None,
            access,
            timeout: timeout_ms.map(Duration::from_millis),
            retries: max_acceptance_retries,
            namespace: memory_namespace,
            max_parallel,
        };
        if dry_run.unwrap_or(false) {
            let plan = load_plan(supervisor, file, settings).await?;
            return Ok(ToolReply::Text(reply::format_outline(plan.render_json())));
        }
        check_sharing(supervisor, sharing_authorized).await?;
        let idempotency_key =
            request_id.map(|id| (id, files::compute_sha256_hex(text::format_json(&(&file, &settings)))));
        if let Some(key) = idempotency_key.clone()
            && let Some(job_id) = supervisor.job_for_request(key).await?
        {
            return context.wait_for_job(&job_id, wait_ms).await;
        }
        let plan = load_plan(supervisor, file, settings.clone()).await?;
        let warnings = text::truncate_middle(&plan.warnings.join(" "), MAX_WARNING_BYTES);
        let job_id =
            run::start_plan(supervisor, plan, settings, RunEventSender::default(), idempotency_key).await?;
        let mut reply = context.wait_for_job(&job_id, wait_ms).await?;
        if let ToolReply::View(view) = &mut reply
            && !warnings.is_empty()
        {
            view.notice.get_or_insert(warnings);
        }
        Ok(reply)
    }
}

async fn load_plan(supervisor: &Supervisor, file: String, settings: RunSettings) -> Result<Plan> {
    let runtime = supervisor.setup().clone();
    run_blocking(move || {
        let plan = Plan::load_from_project(&runtime, file.as_ref())?;
        settings.check_against_plan(&plan)?;
        Ok(plan)
    })
    .await
}
