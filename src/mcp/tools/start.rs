//! `copilot_start`.

use std::time::Duration;

use super::{
    DIFF_DESCRIPTION, FILES_DESCRIPTION, REQUEST_ID_DESCRIPTION, SHARING_DESCRIPTION, ToolEffect, ToolHandler,
};
use crate::api::{Access, Code, Files, Result, SessionId};
use crate::mcp::arguments::define_arguments;
use crate::mcp::call::{CallContext, ToolReply};
use crate::supervisor::{Supervisor, Task, run_blocking};
use crate::workflow::{agent_types, memory};

define_arguments! {
    struct StartArguments {
        #[argument("prompt", "The whole task: the agent sees none of your context")]
        prompt: String,
        #[argument("sessionId", "Follow up in this session")]
        session_id: Option<SessionId>,
        #[argument("agent", "Default copilot")]
        agent: Option<String>,
        #[argument("agentType", "A role, such as coder, or one in .github/agents")]
        agent_type: Option<String>,
        #[argument("model", "An id, or fast, standard or frontier")]
        model: Option<String>,
        #[argument("effort")]
        effort: Option<String>,
        #[argument("memoryNamespace")]
        memory_namespace: Option<String>,
        #[argument("access", "staged: edits to a private copy need no approval; review once, then copilot_apply")]
        access: Option<Access>,
        #[argument("files", FILES_DESCRIPTION)]
        files: Option<Files>,
        #[argument("diff", DIFF_DESCRIPTION)]
        diff: Option<String>,
        #[argument("requestId", REQUEST_ID_DESCRIPTION)]
        request_id: Option<String>,
        #[argument("sharingAuthorized", SHARING_DESCRIPTION)]
        sharing_authorized: Option<bool>,
        #[argument("timeoutSeconds", "Working time; default 1800")]
        timeout_seconds: Option<u64>,
        #[argument("waitMs", "Default 0")]
        wait_ms: Option<u64>,
    }
}

impl ToolHandler for StartArguments {
    const NAME: &str = "copilot_start";
    const DESCRIPTION: &str = "Give the agent a task in this project. Each edit and command then waits for \
        copilot_decide. Pass waitMs to get its first request or its result in this call.";
    const EFFECT: ToolEffect = ToolEffect::SendsPrompt;
    const STARTS_JOB: bool = true;
    const DEFAULT_WAIT_MS: u64 = 0;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self {
            prompt,
            session_id,
            agent,
            agent_type,
            model,
            effort,
            memory_namespace,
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
        let mut task = Task {
            prompt,
            session: session_id,
            agent,
            model,
            effort,
            access,
            files,
            diff,
            request_id,
            timeout: timeout_seconds.map(Duration::from_secs),
            ..Task::default()
        };
        if let Some(name) = agent_type.clone() {
            let runtime = supervisor.setup().clone();
            let definition = run_blocking(move || agent_types::find_agent_type(&runtime, &name, &[])).await?;
            task.briefing = Some(definition.prompt);
        }
        if let Some(namespace) = memory_namespace {
            task =
                memory::attach_memory(supervisor, &namespace, &agent_type.unwrap_or_default(), task).await?;
        }
        let job_id = supervisor.start(task).await?;
        context.wait_for_job(&job_id, wait_ms.unwrap_or(Self::DEFAULT_WAIT_MS)).await
    }
}

/// Fails if `sharing_authorized` is false, or is absent although the configuration requires it.
pub(super) async fn check_sharing(supervisor: &Supervisor, sharing_authorized: Option<bool>) -> Result<()> {
    let message = match sharing_authorized {
        Some(false) => "`sharingAuthorized` is false, so nothing was sent. Ask the user for authorization.",
        None if supervisor.current_rules().await?.requires_sharing_authorized() => {
            "The configuration requires sharingAuthorized: true, so nothing was sent. Set it if the user allows \
             sending this task to the provider."
        }
        Some(true) | None => return Ok(()),
    };
    Err(Code::InvalidArgument.error(message))
}
