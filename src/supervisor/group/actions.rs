//! Runs commands and writes files for a group. Both actions pass through the group's gate.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::Group;
use crate::agent::command::ShellCommand;
use crate::api::{ApprovalId, Code, Error, Kind, Result, SessionId, limits};
use crate::gate::{PolicyDecision, PolicyEvaluator, Request, RequestSource};
use crate::os::files;
use crate::sandbox::SandboxPolicy;
use crate::store::StoredSession;
use crate::supervisor::async_support::run_blocking;
use crate::supervisor::context::{RuntimeContext, SessionContext, WorkspaceSource, build_sandbox};
use crate::supervisor::event_loop::{Command, GroupRequestResult};
use crate::supervisor::sessions::{lock_session, remove_unstored_session};
use crate::supervisor::task::Task;
use crate::text;

struct PreparedCheck {
    request: Request,
    decision: PolicyDecision,
    sandbox_prefix: Vec<OsString>,
    workspace: PathBuf,
}

impl Group {
    /// Runs `command_line` in the workspace and the sandbox of a child's session.
    /// The inner error is the tail of a failed command's output.
    pub async fn verify_in_session(
        &self,
        session_id: &SessionId,
        title: String,
        command_line: &str,
        timeout: Option<Duration>,
    ) -> Result<Result<(), String>> {
        let (session, _) = self.get_services().load_session(session_id).await?;
        self.run_check(session, title, command_line, timeout).await
    }

    /// Like [`Self::verify_in_session`], in a temporary workspace configured like a new session of `task`.
    /// Starts no agent.
    pub(crate) async fn verify_in_new_workspace(
        &self,
        task: Task,
        title: String,
        command_line: &str,
    ) -> Result<Result<(), String>> {
        let services = self.get_services();
        let context = services.context.clone();
        let agent_name = task.agent.as_ref().unwrap_or(&context.default_agent);
        let session_id = SessionId::random();
        let session = StoredSession {
            id: session_id.clone(),
            // Rules match the agent name as configured.
            agent: context
                .catalog
                .find_agent(agent_name)
                .map_or(agent_name.clone(), |agent| agent.name.clone()),
            agent_session_id: String::new(),
            permissions: task.build_permissions(),
        };
        let _lock = lock_session(services, &session_id, None).await?;
        let create_workspace = move || -> Result<_> {
            let temporary_directory = context.directories.get_temporary_directory(&session.id);
            files::create_private_directory(&temporary_directory)
                .map_err(|error| Error::from_write_failure(&temporary_directory, error))?;
            let source = WorkspaceSource { is_new: true, base_patch: task.base.as_ref() };
            let config_snapshot = context.config_reloader.load_snapshot()?;
            SessionContext::new(&context, &session.id, &session.permissions, source, &config_snapshot)?;
            Ok(session)
        };
        let result = match run_blocking(create_workspace).await {
            Ok(session) => self.run_check(session, title, command_line, task.timeout).await,
            Err(error) => Err(error),
        };
        remove_unstored_session(services, session_id).await;
        result
    }

    async fn run_check(
        &self,
        session: StoredSession,
        title: String,
        command_line: &str,
        timeout: Option<Duration>,
    ) -> Result<Result<(), String>> {
        let context = &self.get_services().context;
        let temporary_directory = context.directories.get_temporary_directory(&session.id);
        let prepare = {
            let context = context.clone();
            let command_line = command_line.to_owned();
            move || prepare_check(&context, &session, title, &command_line)
        };
        let PreparedCheck { request, decision, sandbox_prefix, workspace } = run_blocking(prepare).await?;
        let approval_id = self.submit_request(request, decision).await?;

        let timeout = timeout.unwrap_or(context.limits.job_timeout);
        let mut has_timed_out = false;
        let stop_condition = async {
            has_timed_out = tokio::time::timeout(timeout, self.wait_until_stopped()).await.is_err();
        };
        let command = ShellCommand {
            command_line,
            helper_executable: &context.helper_executable,
            sandbox_prefix: &sandbox_prefix,
            workspace: &workspace,
            temporary_directory: &temporary_directory,
        };
        let result = command.run_to_completion(stop_condition).await;
        let succeeded = matches!(result, Ok((true, _))) && !has_timed_out && !self.is_stopped();
        self.record_outcome(approval_id, succeeded);
        if self.is_stopped() {
            return Err(Code::Interrupted.error(format!("`{command_line}` was cancelled.")));
        }
        let (_, output) = result.map_err(|error| build_spawn_error(command_line, error))?;
        if succeeded {
            return Ok(Ok(()));
        }
        let mut output = context.masker.mask_text(output.trim()).into_owned();
        if has_timed_out {
            output += &format!(" The command timed out after {} s.", timeout.as_secs());
        }
        Ok(Err(output))
    }

    /// Writes a project file whose path the plan specifies. The write needs approval only if a rule requires it,
    /// or if `overwrites_user_file` is set.
    pub async fn write_file(
        &self,
        path: PathBuf,
        content: String,
        title: &str,
        overwrites_user_file: bool,
    ) -> Result<()> {
        let context = self.get_services().context.clone();
        let title = title.to_owned();
        let content = Arc::new(content);
        let evaluated_content = content.clone();
        let evaluate_write = move || -> Result<_> {
            let (mut request, decision) = if overwrites_user_file {
                context.evaluate_edit(&path)?
            } else {
                context.evaluate_write(&path)?
            };
            request.title = title;
            if decision == PolicyDecision::Ask {
                attach_diff(&mut request, &path, &evaluated_content);
            } else {
                request.raw_json =
                    json!({"path": path, "sha256": files::compute_sha256_hex(&*evaluated_content)})
                        .to_string();
            }
            Ok((request, decision))
        };
        let (request, decision) = run_blocking(evaluate_write).await?;
        let resolved_path = request.targets.first().map_or_default(|target| target.resolved_path.clone());
        let approval_id = self.submit_request(request, decision).await?;
        let result = run_blocking(move || {
            files::write_file_atomically(&resolved_path, content.as_bytes())
                .map_err(|error| Error::from_write_failure(&resolved_path, error))
        })
        .await;
        self.record_outcome(approval_id, result.is_ok());
        result
    }

    /// Returns once the request is allowed and recorded.
    async fn submit_request(&self, request: Request, decision: PolicyDecision) -> Result<ApprovalId> {
        let summary = request.format_summary();
        let job_id = self.job_id.clone();
        let request = Arc::new(request);
        let build_command = |reply| Command::SubmitGroupRequest { job_id, request, decision, reply };
        match self.get_services().event_loop.call_command(build_command).await? {
            GroupRequestResult::Allowed(approval_id) => Ok(approval_id),
            GroupRequestResult::Denied { reason } => Err(Code::Refused
                .error(format!("{summary} was not allowed. {}", reason.unwrap_or_default()).trim_end())),
        }
    }

    fn record_outcome(&self, approval_id: ApprovalId, succeeded: bool) {
        let command = Command::FinishGroupAction { job_id: self.job_id.clone(), approval_id, succeeded };
        self.get_services().event_loop.send_command(command);
    }
}

/// Evaluates the command, and builds its sandbox. Performs blocking file I/O.
fn prepare_check(
    context: &RuntimeContext,
    session: &StoredSession,
    title: String,
    command_line: &str,
) -> Result<PreparedCheck> {
    let config_snapshot = context.config_reloader.load_snapshot()?;
    let source = WorkspaceSource { is_new: false, base_patch: None };
    let session_context =
        SessionContext::new(context, &session.id, &session.permissions, source, &config_snapshot)?;
    let mut request = Request {
        source: RequestSource::Tool,
        kind: Kind::Execute,
        raw_json: json!({"title": title, "command": command_line}).to_string(),
        title,
        command: Some(command_line.into()),
        can_allow_once: true,
        ..Request::default()
    };
    let decision = session_context.evaluate_request(&session.agent, &mut request);
    let mut sandbox_prefix = Vec::new();
    if let Some(sandbox) = build_sandbox(context, &session_context, &config_snapshot) {
        sandbox_prefix = sandbox
            .build_command_prefix(&SandboxPolicy::default())
            .map_err(|error| build_spawn_error(command_line, error))?;
    }
    Ok(PreparedCheck { request, decision, sandbox_prefix, workspace: session_context.workspace })
}

/// Adds the diff from the file's current content to `content`. Performs blocking file I/O.
fn attach_diff(request: &mut Request, path: &Path, content: &str) {
    let current_content = files::read_text(path, limits::MAX_LINE_BYTES).unwrap_or_default();
    let diff = text::format_unified_diff(&current_content, content);
    request.is_truncated = diff.len() > limits::MAX_DESCRIPTION_BYTES;
    request.raw_json = json!({"path": path, "diff": diff}).to_string();
    request.diff = Some(text::take_prefix(&diff, limits::MAX_DESCRIPTION_BYTES).into());
}

fn build_spawn_error(command_line: &str, error: io::Error) -> Error {
    Code::AgentUnavailable.error(format!("`{command_line}` could not be started: {error}."))
}
