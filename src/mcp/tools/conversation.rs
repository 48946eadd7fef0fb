//! `copilot_status` and `copilot_steer`.

use super::{ToolEffect, ToolHandler, WAIT_DESCRIPTION};
use crate::api::{Decider, JobId, QuestionId, Result};
use crate::mcp::arguments::define_arguments;
use crate::mcp::call::{CallContext, ToolReply};
use crate::mcp::reply;
use crate::supervisor::Message;

const MAX_OPEN_JOB_COUNT: u32 = 200;

define_arguments! {
    struct StatusArguments {
        #[argument("jobId", "Without it: the unfinished jobs, with next steps")]
        job_id: Option<JobId>,
        #[argument("waitMs", WAIT_DESCRIPTION)]
        wait_ms: Option<u64>,
    }
}

impl ToolHandler for StatusArguments {
    const NAME: &str = "copilot_status";
    const DESCRIPTION: &str = "Wait until a job needs you or ends, and get its new output. `attention` lists \
        other jobs that need you. `completed` means that the turn ended, not that the task succeeded.";
    const EFFECT: ToolEffect = ToolEffect::ReadOnly;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { job_id, wait_ms } = self;
        let Some(job_id) = job_id else {
            let rows = context.supervisor.open_jobs(MAX_OPEN_JOB_COUNT).await?;
            return Ok(ToolReply::Text(reply::format_open_jobs(&rows)));
        };
        context.wait_for_job(&job_id, wait_ms.unwrap_or(Self::DEFAULT_WAIT_MS)).await
    }

    fn is_history_query(&self) -> bool {
        true
    }
}

define_arguments! {
    struct SteerArguments {
        #[argument("jobId")]
        job_id: JobId,
        #[argument("message")]
        message: String,
        #[argument("questionId")]
        question_id: Option<QuestionId>,
        #[argument("waitMs", "Default 0")]
        wait_ms: Option<u64>,
    }
}

impl ToolHandler for SteerArguments {
    const NAME: &str = "copilot_steer";
    const DESCRIPTION: &str = "Correct a running job, or with questionId answer its question. `delivery` says when the agent gets it.";
    const EFFECT: ToolEffect = ToolEffect::SendsPrompt;
    const DEFAULT_WAIT_MS: u64 = 0;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { job_id, message, question_id, wait_ms } = self;
        let message = Message { text: message, question: question_id };
        let delivery = context.supervisor.tell(&job_id, message, Decider::Lead).await?;
        let mut reply = context.wait_for_job(&job_id, wait_ms.unwrap_or(Self::DEFAULT_WAIT_MS)).await?;
        if let ToolReply::View(view) = &mut reply {
            view.delivery = Some(delivery);
        }
        Ok(reply)
    }
}
