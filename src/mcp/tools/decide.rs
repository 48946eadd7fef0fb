//! `copilot_decide`.

use super::{ToolEffect, ToolHandler, WAIT_DESCRIPTION};
use crate::api::{ApprovalId, Code, Decider, Decision, JobId, Result};
use crate::mcp::arguments::define_arguments;
use crate::mcp::call::{CallContext, ToolReply};
use crate::supervisor::Answer;

define_arguments! {
    struct DecideArguments {
        #[argument("jobId")]
        job_id: JobId,
        #[argument("approvalId")]
        approval_id: Option<ApprovalId>,
        #[argument("approvalIds", "Several at once: all or none")]
        approval_ids: Option<Vec<ApprovalId>>,
        #[argument("decision")]
        decision: Decision,
        #[argument("reason", "With deny, the agent gets this and continues; without, it may stop")]
        reason: Option<String>,
        #[argument("waitMs", WAIT_DESCRIPTION)]
        wait_ms: Option<u64>,
    }
}

impl ToolHandler for DecideArguments {
    const NAME: &str = "copilot_decide";
    const DESCRIPTION: &str = "Approve exactly this request, once, or deny it; then wait as copilot_status does. \
        A `truncated` request must first be read to its end with copilot_read. \
        One that `needs` the human you may only deny, or wait for.";
    const EFFECT: ToolEffect = ToolEffect::AllowsActions;
    const HINTS: &[(Code, &str)] = &[
        (Code::HumanRequired, "copilot_status waits for the human's decision."),
        (Code::NotRead, "Call copilot_read with part \"approval\", that id and that offset."),
        (Code::StaleRequest, "Call copilot_status."),
    ];

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { job_id, approval_id, approval_ids, decision, reason, wait_ms } = self;
        let approvals = match (approval_id, approval_ids) {
            (Some(id), None) => vec![id],
            (None, Some(ids)) => ids,
            (Some(id), Some(ids)) if ids == [id.clone()] => ids,
            _ => return Err(Code::InvalidArgument.error("Specify either `approvalId` or `approvalIds`.")),
        };
        context.supervisor.decide(&job_id, Answer { approvals, decision, by: Decider::Lead, reason }).await?;
        context.wait_for_job(&job_id, wait_ms.unwrap_or(Self::DEFAULT_WAIT_MS)).await
    }
}
