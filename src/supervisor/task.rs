//! The parameters of a new job.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::api::{
    Access, Code, Credits, Files, JobId, Result, Routing, SessionId, SessionPermissions, Tool, ToolSpec,
    limits,
};
use crate::os::files;
use crate::workspace::{Patch, PatchStore};

const MAX_REQUEST_ID_BYTES: usize = 200;

/// The parameters of a new job. Only `prompt` is required.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// The instructions for the agent.
    pub prompt: String,
    /// Text that precedes the prompt, such as a role and background information.
    pub briefing: Option<String>,
    /// The session to continue, or `None` for a new session.
    pub session: Option<SessionId>,
    /// The name of the agent, or `None` for the default agent.
    pub agent: Option<String>,
    /// A model ID or a tier. Later jobs of the session use the same model.
    pub model: Option<String>,
    /// The reasoning effort, as the agent names it.
    pub effort: Option<String>,
    /// The access mode. `None` means `write`, or the session's mode in a follow-up.
    pub access: Option<Access>,
    /// The files to which the session is restricted.
    pub files: Option<Files>,
    /// Whether every command is denied.
    pub denies_commands: bool,
    /// The diff to attach to the prompt: `uncommitted`, a git revision or range, or a staged job's ID.
    pub diff: Option<String>,
    /// An idempotency key. Repeating a start with the same key and task returns the first job.
    pub request_id: Option<String>,
    /// The maximum working time, overriding the configured limit.
    pub timeout: Option<Duration>,
    /// Tools that the agent can call while its process runs. Pass them again with a follow-up.
    pub tools: Vec<Arc<dyn Tool>>,
    /// Selects the model and the effort, overriding `model` and `effort`.
    #[doc(hidden)]
    pub routing: Option<Routing>,
    /// The job's position in a tree of jobs.
    #[doc(hidden)]
    pub kin: Option<JobTreeMembership>,
    /// The changes that the staged copy starts with. If set, a job with `read` access also gets a copy.
    #[doc(hidden)]
    pub base: Option<(PatchStore, Arc<Patch>)>,
}

/// A job's position in a tree of jobs. When such a job ends, its process and its descendants end too.
#[derive(Clone, Debug, Default)]
pub struct JobTreeMembership {
    /// `None` for a root.
    pub parent: Option<JobId>,
    /// The job's name in the views of its ancestors.
    pub name: String,
    /// The token budget of the job and its descendants together.
    pub max_tokens: Option<u64>,
    /// The budget in AI credits of the job and its descendants together.
    pub max_credits: Option<Credits>,
}

impl Task {
    /// Creates a task with the default value for every other field.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }

    pub(super) fn validate_fields(&self) -> Result<()> {
        let reject = |message: String| Err(Code::InvalidArgument.error(message));
        if self.prompt.trim().is_empty() {
            return reject("The prompt is empty. Set `prompt` to a description of the task.".into());
        }
        let prompt_bytes = self.prompt.len().max(self.briefing.as_ref().map_or(0, String::len));
        if prompt_bytes > limits::MAX_PROMPT_BYTES {
            return reject(format!(
                "The prompt exceeds the limit of {} MiB; received {prompt_bytes} bytes. Put long text in a file, and name that file.",
                limits::MAX_PROMPT_BYTES / limits::MIB
            ));
        }
        let request_id_bytes = self.request_id.as_ref().map_or(0, String::len);
        if request_id_bytes > MAX_REQUEST_ID_BYTES {
            return reject(format!(
                "requestId exceeds the limit of {MAX_REQUEST_ID_BYTES} bytes; received {request_id_bytes} bytes."
            ));
        }
        if self.timeout.is_some_and(|timeout| timeout.is_zero()) {
            return reject("timeoutSeconds must be a positive integer; received 0.".into());
        }
        let mut tool_names = HashSet::from([String::from("ask")]);
        for tool in &self.tools {
            let name = tool.spec().name;
            if !ToolSpec::is_valid_name(&name) || !tool_names.insert(name.clone()) {
                return reject(format!(
                    "Invalid tool name `{name}`. Each tool needs a unique name of letters, digits, `_` and `-`, and `ask` is reserved."
                ));
            }
        }
        Ok(())
    }

    /// Returns the permissions that a new session for this task gets.
    pub(super) fn build_permissions(&self) -> SessionPermissions {
        SessionPermissions {
            access: self.access.unwrap_or_default(),
            files: self.files.clone(),
            denies_commands: self.denies_commands,
        }
    }

    /// Hashes only the fields that are set, so that a digest stays the same when a later version adds a field.
    pub(super) fn compute_digest(&self) -> String {
        let mut fields = json!({
            "prompt": self.prompt, "briefing": self.briefing, "session": self.session, "agent": self.agent,
            "model": self.model, "effort": self.effort, "routing": self.routing, "access": self.access,
            "files": self.files, "diff": self.diff, "timeout": self.timeout,
            "deniesCommands": self.denies_commands.then_some(true),
        });
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        files::compute_sha256_hex(fields.to_string())
    }
}
