//! `copilot_cancel`, `copilot_close_session` and `copilot_forget`.

use serde_json::json;

use super::{ToolEffect, ToolHandler};
use crate::api::{JobId, Result, SessionId};
use crate::mcp::arguments::define_arguments;
use crate::mcp::call::{CallContext, ToolReply};
use crate::supervisor::Reader;
use crate::text;

define_arguments! {
    struct CancelArguments {
        #[argument("jobId")]
        job_id: JobId,
    }
}

impl ToolHandler for CancelArguments {
    const NAME: &str = "copilot_cancel";
    const DESCRIPTION: &str = "Stop a job and cancel its requests. Its session stays usable.";
    const EFFECT: ToolEffect = ToolEffect::EndsWork;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { job_id } = self;
        Ok(context.supervisor.cancel(&job_id, Reader::Lead).await?.into())
    }
}

define_arguments! {
    struct CloseSessionArguments {
        #[argument("sessionId")]
        session_id: SessionId,
    }
}

impl ToolHandler for CloseSessionArguments {
    const NAME: &str = "copilot_close_session";
    const DESCRIPTION: &str = "Permanently end a session, its job and every process that it started.";
    const EFFECT: ToolEffect = ToolEffect::EndsWork;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { session_id } = self;
        context.supervisor.close_session(&session_id).await?;
        Ok(ToolReply::Text(json!({"sessionId": session_id, "closed": true}).to_string()))
    }
}

define_arguments! {
    struct ForgetArguments {
        #[argument("jobId")]
        job_id: JobId,
    }
}

impl ToolHandler for ForgetArguments {
    const NAME: &str = "copilot_forget";
    const DESCRIPTION: &str = "Erase an ended job's task, output and requests. The audit log keeps that they existed, and who decided.";
    const EFFECT: ToolEffect = ToolEffect::EndsWork;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { job_id } = self;
        Ok(ToolReply::Text(text::format_json(&context.supervisor.forget(&job_id).await?)))
    }
}
