//! The parameters of one agent process's launch.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Agent;
use crate::api::{Access, Code, Error, Tool};
use crate::gate::PolicyEvaluator;
use crate::sandbox::SandboxLauncher;

#[derive(Clone)]
pub(crate) struct LaunchConfig {
    pub agent: Arc<Agent>,
    pub workspace: PathBuf,
    /// The session's directory, which the agent can write.
    pub session_directory: PathBuf,
    /// A second directory of the session, which the agent cannot write.
    pub support_directory: PathBuf,
    pub access: Access,
    pub denies_commands: bool,
    /// The in-process tools that are offered to the agent.
    pub tools: Vec<Arc<dyn Tool>>,
    pub effort: Option<String>,
    pub sandbox: Option<Arc<dyn SandboxLauncher>>,
    pub home_directory: Option<PathBuf>,
    /// The path of this executable, which also runs as the reaper, the hook and the bridge.
    pub helper_executable: PathBuf,
    /// The agent's ID of the conversation to resume, or `None` for a new conversation.
    pub resumed_conversation_id: Option<String>,
    pub handshake_timeout: Duration,
    pub policy_evaluator: Arc<dyn PolicyEvaluator>,
}

impl LaunchConfig {
    pub(super) fn get_temporary_directory(&self) -> PathBuf {
        self.session_directory.join("tmp")
    }

    pub(super) fn build_directory_error(&self, error: &std::io::Error) -> Error {
        let directory = self.session_directory.display();
        Code::StorageError.error(format!(
            "Cannot set up the session directory {directory}: {error}. Free some disk space, or choose another --state-dir."
        ))
    }
}
