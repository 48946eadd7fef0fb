//! One configured or built-in agent: its command, its environment and its profile.

use std::path::PathBuf;
use std::sync::Arc;

use super::invocation::Invocation;
use super::profile::Profile;
use super::{Environment, UserMcpServer};
use crate::api::{Code, Result};
use crate::config::AgentSettings;
use crate::os::files;
use crate::text;

const MAX_LABEL_COMMAND_BYTES: usize = 200;

pub(crate) struct Agent {
    pub name: String,
    command: Vec<String>,
    environment: Environment,
    pass_env_patterns: Vec<String>,
    pub(super) optional_tools: Vec<String>,
    /// The ID of the ACP authentication method to use, if configured.
    pub(super) auth_method: Option<String>,
    /// The ID of the session mode in which the agent requests permission, if configured.
    pub(super) approval_mode: Option<String>,
    pub(super) servers: Arc<[UserMcpServer]>,
    pub(super) profile: Box<dyn Profile>,
}

impl Agent {
    pub(super) fn new(
        name: String,
        mut settings: AgentSettings,
        profile: Box<dyn Profile>,
        servers: Arc<[UserMcpServer]>,
        host_environment: &Environment,
    ) -> Self {
        let descriptor = profile.get_descriptor();
        profile.complete_settings(&mut settings, host_environment);
        if settings.command.is_empty() {
            settings.command.extend(descriptor.default_program.map(String::from));
        }
        Self {
            name,
            environment: host_environment.build_agent_environment(descriptor.agent_variables, &settings),
            command: settings.command,
            pass_env_patterns: settings.pass_env,
            optional_tools: settings.tools,
            auth_method: settings.auth_method,
            approval_mode: settings.approval_mode,
            servers,
            profile,
        }
    }

    /// Returns the error message if the agent's program is missing.
    pub(crate) fn find_unavailability_reason(&self) -> Option<String> {
        self.build_invocation().err().map(|error| error.message)
    }

    /// Returns the path outside the session directory where the agent may have stored `conversation_id`.
    pub(crate) fn find_shared_history(&self, conversation_id: &str) -> Option<PathBuf> {
        let is_safe_file_name = !conversation_id.is_empty()
            && conversation_id.chars().all(|character| character.is_ascii_alphanumeric() || character == '-');
        if !is_safe_file_name {
            return None;
        }
        Some(self.profile.get_shared_history_directory()?.join(conversation_id))
    }

    pub(super) fn list_secrets(&self) -> Vec<String> {
        self.environment.list_secrets(&self.pass_env_patterns)
    }

    pub(super) fn needs_effort_at_launch(&self) -> bool {
        self.profile.needs_effort_at_launch(&self.environment)
    }

    pub(super) fn find_configured_model(&self) -> Option<String> {
        let variable = self.profile.get_descriptor().model_variable?;
        Some(self.environment.get_variable(variable)?.to_string_lossy().into_owned())
    }

    /// Builds the configured command, without the safeguards that the profile adds.
    pub(super) fn build_invocation(&self) -> Result<Invocation> {
        let name = self.command.first().map_or("", String::as_str);
        let search_path = self.environment.get_variable("PATH").unwrap_or_default();
        let Some(program) = files::find_program(name, search_path) else {
            let reason = if name.contains('/') { "is not an executable file" } else { "is not on PATH" };
            let hint = self.profile.get_descriptor().install_hint;
            return Err(Code::AgentUnavailable.error(format!("The program `{name}` {reason}. {hint}")));
        };
        let arguments = self.command.iter().skip(1).map(Into::into).collect();
        Ok(Invocation::new(program, arguments, self.environment.clone()))
    }

    /// Formats the subject of a message about this agent.
    pub(super) fn format_label(&self) -> String {
        format!("The agent `{}`", text::truncate_middle(&self.command.join(" "), MAX_LABEL_COMMAND_BYTES))
    }
}
