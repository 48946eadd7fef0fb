//! The context and the reply of one tool call.

use std::mem::DropGuard;
use std::time::Instant;

use rmcp::RoleServer;
use rmcp::model::{InputRequiredResult, InputResponses};
use rmcp::service::RequestContext;

use super::elicitation::PendingElicitations;
use super::tools::ToolHandler;
use crate::api::{Code, Family, JobView, Result};
use crate::supervisor::{Options, RuntimeContext, Supervisor, run_blocking};

pub(super) struct CallContext<'a> {
    pub supervisor: &'a Supervisor,
    pub elicitations: &'a PendingElicitations,
    pub request: &'a RequestContext<RoleServer>,
    pub started_at: Instant,
    /// The value of `--lead-family`.
    pub lead_family: Family,
}

pub(super) enum ToolReply {
    Text(String),
    View(Box<JobView>),
    /// The host must show this form to the human, then repeat the call with the response.
    Form(InputRequiredResult),
}

impl From<JobView> for ToolReply {
    fn from(view: JobView) -> Self {
        Self::View(Box::new(view))
    }
}

impl CallContext<'_> {
    /// Runs `handler`. A server in a subdirectory without a store reads the enclosing project's jobs. Writes
    /// are never redirected, because the host gave this server only one directory.
    pub(super) async fn dispatch_call(&self, handler: impl ToolHandler) -> Result<ToolReply> {
        let enclosing_project = match self.supervisor.setup().find_enclosing_project() {
            Some(options) if handler.is_history_query() => return self.query_project(options, handler).await,
            options => options,
        };
        match (handler.handle_call(self).await, enclosing_project) {
            (Err(error), Some(options)) if matches!(error.code, Code::UnknownJob | Code::UnknownSession) => {
                Err(error.code.error(format!(
                    "This server has no job or session with the given ID. It can only read the jobs of the \
                     enclosing project. To control those jobs, start the host in {}.",
                    options.project_root.unwrap_or_default().display()
                )))
            }
            (result, _) => result,
        }
    }

    /// Handles a call that the host repeats with an elicitation response. The first call already ran the
    /// tool, so the repeated call only applies the response and waits.
    pub(super) async fn resume_call(
        &self,
        nonce: &str,
        responses: InputResponses,
        wait_ms: u64,
    ) -> Result<ToolReply> {
        let (elicitation, response) = self.elicitations.take_elicitation(nonce, responses)?;
        let is_resolved = elicitation.apply_response(&response, self.supervisor).await;
        self.wait_for_job(&elicitation.job_id, if is_resolved { wait_ms } else { 0 }).await
    }

    pub(super) fn get_host_name(&self) -> String {
        self.request.client_info().map_or_default(|host| host.name)
    }

    /// Runs `handler` on a temporary supervisor for the project that `options` selects.
    async fn query_project(&self, options: Options, handler: impl ToolHandler) -> Result<ToolReply> {
        let supervisor = Supervisor::new(run_blocking(move || RuntimeContext::load_context(&options)).await?);
        // A cancelled call drops this future, and must not leave the project's store open.
        let guard = DropGuard::new(supervisor, |supervisor| {
            tokio::spawn(async move { supervisor.shut_down().await });
        });
        let reply = handler.handle_call(&CallContext { supervisor: &guard, ..*self }).await;
        DropGuard::dismiss(guard).shut_down().await;
        reply
    }
}
