//! `copilot_read`.

use serde::Deserialize;

use super::{ToolEffect, ToolHandler};
use crate::api::{ApprovalId, JobId, Part, Result};
use crate::mcp::arguments::{ArgumentType, ArgumentValue, define_arguments, require_argument};
use crate::mcp::call::{CallContext, ToolReply};
use crate::supervisor::Reader;
use crate::text;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PartKind {
    Output,
    Events,
    Approval,
    Changes,
}

impl ArgumentValue for PartKind {
    const TYPE: ArgumentType = ArgumentType::Choice(&["output", "events", "approval", "changes"]);
}

define_arguments! {
    struct ReadArguments {
        #[argument("jobId")]
        job_id: JobId,
        #[argument("part")]
        part_kind: PartKind,
        #[argument("id", "The approval's id")]
        approval_id: Option<ApprovalId>,
        #[argument("offset", "In bytes")]
        offset: Option<u64>,
    }
}

impl ToolHandler for ReadArguments {
    const NAME: &str = "copilot_read";
    const DESCRIPTION: &str = "Page a job's whole output, its events, a pending request, or its staged changes. \
        Repeat with nextOffset until there is none.";
    const EFFECT: ToolEffect = ToolEffect::ReadOnly;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { job_id, part_kind, approval_id, offset } = self;
        let part = match part_kind {
            PartKind::Output => Part::Output,
            PartKind::Events => Part::Events,
            PartKind::Approval => Part::Approval(require_argument(approval_id, "id")?),
            PartKind::Changes => Part::Changes,
        };
        let page = context.supervisor.read(&job_id, part, offset.unwrap_or(0), Reader::Lead).await?;
        Ok(ToolReply::Text(text::format_json(&page)))
    }

    fn is_history_query(&self) -> bool {
        true
    }
}
