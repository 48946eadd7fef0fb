//! The constants and the behavior that are specific to one agent program.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::invocation::Invocation;
use super::versions::VersionRequirement;
use super::{Environment, LaunchConfig};
use crate::api::{Access, Error, Result, UsageReport};
use crate::config::AgentSettings;
use crate::gate::{PolicyEvaluator, Request};

/// The fixture's name in every reply, so that its results are never mistaken for Copilot's.
pub(crate) const FIXTURE_AGENT_NAME: &str = "TEST_FIXTURE_NOT_COPILOT";

/// The constants of a profile. There is no `Default`, so a new profile must set every field.
pub(super) struct ProfileDescriptor {
    pub name: &'static str,
    /// Constructs the profile from the host's environment and the user's state directory.
    pub create_profile: fn(&Environment, &Path) -> Box<dyn Profile>,
    /// The program to run if no `command` is configured.
    pub default_program: Option<&'static str>,
    pub min_version: Option<VersionRequirement>,
    /// The project paths from which the agent loads hooks, plugins or permissions, each as its components.
    /// Editing these paths must require human approval, so compilation fails unless the policy lists them.
    pub control_paths: &'static [&'static [&'static str]],
    /// Environment variables that the agent receives in addition to the defaults. `*` ends a prefix.
    pub agent_variables: &'static [&'static str],
    /// Environment variables that the profile itself reads from the host's environment.
    pub host_variables: &'static [&'static str],
    /// The environment variable that selects the model, for sessions that report no model.
    pub model_variable: Option<&'static str>,
    pub install_hint: &'static str,
    pub sign_in_hint: &'static str,
    /// Whether `authenticate` may be called without a configured `auth_method`.
    /// The built-in agents' methods are interactive, and their profiles supply the login instead.
    pub can_authenticate_on_demand: bool,
    /// The session mode that is selected before any prompt, and that the agent may not leave.
    pub approval_mode: Option<&'static str>,
    pub auto_approval_settings: Option<&'static AutoApprovalSettings>,
    /// A prompt that makes the agent list its loaded extensions, without calling its model.
    pub inventory_prompt: Option<&'static str>,
    pub usage_scope: UsageScope,
    /// Whether the agent calls the hook, which can also deliver steering messages during a turn.
    pub has_hook: bool,
    /// Tools for which the agent sends no permission request, so that the hook must submit their calls.
    pub hook_gated_tools: &'static [&'static str],
    /// Whether the agent is known to report every tool call.
    pub is_every_action_reported: bool,
    /// Whether `prepare_launch` configures the bridges. If false, `session/new` lists the bridges.
    pub needs_bridges_at_launch: bool,
}

/// The behavior of a profile. The defaults suit any ACP agent that requests permission before it acts.
pub(super) trait Profile: Send + Sync {
    fn get_descriptor(&self) -> &'static ProfileDescriptor;

    /// Lists the files and directories that store the agent's login. No agent's file tools may access them.
    fn list_login_paths(&self) -> Vec<PathBuf>;

    /// Checks the project and populates the session directory. The returned invocations are tried in
    /// order until one authenticates.
    fn prepare_launch(&self, launch: &LaunchConfig, invocation: Invocation) -> Result<Vec<Invocation>>;

    /// Adds the values that the profile derives from `settings` and the host's environment.
    fn complete_settings(&self, _settings: &mut AgentSettings, _host_environment: &Environment) {}

    /// Returns the directory outside the session directory in which the agent may store conversations.
    fn get_shared_history_directory(&self) -> Option<PathBuf> {
        None
    }

    /// Returns true after removing the cause of `error`. The launch is then retried once.
    fn recover_from_launch_error(&self, _error: &Error) -> bool {
        false
    }

    fn needs_effort_at_launch(&self, _environment: &Environment) -> bool {
        false
    }

    /// Returns the ID of the sub-agent that sent a tool call's `update`.
    fn find_sub_agent_id<'a>(&self, _update: &'a Value) -> Option<&'a str> {
        None
    }

    /// Builds the `_meta` of the client's capabilities.
    fn build_client_meta(&self) -> Option<Value> {
        None
    }

    /// Builds the `_meta` of a new or loaded session.
    fn build_session_meta(&self, _launch: &LaunchConfig) -> Option<Value> {
        None
    }

    /// Rewrites the `fields` of a tool call or its update into the form that `request_builder` parses.
    fn normalize_tool_call(&self, _fields: &mut Value, _workspace: &Path) {}

    /// Checks the agent's response to the descriptor's `inventory_prompt`.
    fn check_inventory(&self, _launch: &LaunchConfig, _inventory: &str) -> Result<()> {
        Ok(())
    }

    /// Returns the instructions that were not yet sent for the directories that `tool_call` accesses.
    /// Performs blocking file I/O.
    fn take_directory_instructions(
        &self,
        _tool_call: &Value,
        _context: &InstructionContext<'_>,
    ) -> DirectoryInstructions {
        DirectoryInstructions::default()
    }

    /// Parses a notification that ACP does not define.
    fn parse_vendor_notification(&self, _method: &str, _params: &Value) -> Option<VendorNotification> {
        None
    }

    /// Returns the tool's name for a `request` that omits it.
    fn infer_tool_name(&self, _request: &Request) -> Option<String> {
        None
    }

    /// Whether an `execute` call with this `rawInput` only manages shells that were started with a grant.
    /// Such a call may complete without a permission request.
    fn is_shell_management(&self, _raw_input: &Value) -> bool {
        false
    }

    /// Whether `chunk` has the format of a notice from the agent's program, as opposed to its model.
    fn has_notice_format(&self, _chunk: &str) -> bool {
        false
    }
}

/// Accessors for the descriptor. Profiles cannot override these inherent methods.
impl dyn Profile + '_ {
    pub(super) fn get_sign_in_hint(&self) -> &'static str {
        self.get_descriptor().sign_in_hint
    }

    pub(super) fn can_authenticate_on_demand(&self) -> bool {
        self.get_descriptor().can_authenticate_on_demand
    }

    pub(super) fn get_approval_mode(&self) -> Option<&'static str> {
        self.get_descriptor().approval_mode
    }

    pub(super) fn get_auto_approval_settings(&self) -> Option<&'static AutoApprovalSettings> {
        self.get_descriptor().auto_approval_settings
    }

    pub(super) fn get_inventory_prompt(&self) -> Option<&'static str> {
        self.get_descriptor().inventory_prompt
    }

    pub(super) fn get_usage_scope(&self) -> UsageScope {
        self.get_descriptor().usage_scope
    }

    pub(super) fn has_hook(&self) -> bool {
        self.get_descriptor().has_hook
    }

    pub(super) fn is_every_action_reported(&self) -> bool {
        self.get_descriptor().is_every_action_reported
    }

    pub(super) fn needs_bridges_at_launch(&self) -> bool {
        self.get_descriptor().needs_bridges_at_launch
    }

    pub(super) fn is_gated_by_hook(&self, tool: &str) -> bool {
        self.get_descriptor().hook_gated_tools.contains(&tool)
    }

    /// Checks the agent's version in the result of `initialize`.
    pub(super) fn check_initialize_response(&self, response: &Value) -> Result<()> {
        match &self.get_descriptor().min_version {
            Some(requirement) => requirement.check_version(response["agentInfo"]["version"].as_str()),
            None => Ok(()),
        }
    }
}

/// Session settings that make the agent act without permission requests.
pub(super) struct AutoApprovalSettings {
    pub option_id: &'static str,
    /// The value of the auto-approval option that restores permission requests.
    pub disabled_value: &'static str,
    /// The ID suffix of a session mode that implies auto-approval.
    pub mode_suffix: &'static str,
}

/// Custom agents are checked for these settings too, because a custom `command` can run Copilot.
pub(super) const COPILOT_AUTO_APPROVAL_SETTINGS: AutoApprovalSettings =
    AutoApprovalSettings { option_id: "allow_all", disabled_value: "off", mode_suffix: "autopilot" };

pub(super) struct InstructionContext<'a> {
    pub workspace: &'a Path,
    pub agent_name: &'a str,
    pub policy_evaluator: &'a dyn PolicyEvaluator,
    /// Marks a directory's instructions as sent. Returns false if the directory was already marked.
    pub mark_directory_instructed: &'a dyn Fn(&Path) -> bool,
}

#[derive(Default)]
pub(super) struct DirectoryInstructions {
    /// The text to add to the model's context.
    pub text: Option<String>,
    /// Notices for the job, about the files that were sent or withheld.
    pub notices: Vec<String>,
}

/// The period that the token counts of a prompt response cover. ACP v1 does not specify it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UsageScope {
    Turn,
    /// The counts are cumulative since the agent process started.
    Process,
    /// The counts are treated as cumulative until a count fails to increase, and as per-turn from then on.
    Unspecified,
}

pub(super) enum VendorNotification {
    /// The next chunk with this text comes from the agent's program, not from its model.
    Notice(String),
    Failure {
        notice: String,
        error: Error,
    },
    /// A model call has completed. The flag is true if a content filter blocked its response.
    ModelCall(UsageReport, bool),
    /// The agent compacted its context. The prompt response does not include this usage.
    Compaction(UsageReport),
}

/// The profile of a custom agent. Runs the configured command unchanged.
pub(super) struct GenericProfile(pub &'static ProfileDescriptor);

pub(super) static DEFAULT_DESCRIPTOR: ProfileDescriptor = ProfileDescriptor {
    name: "default",
    create_profile: |_, _| Box::new(GenericProfile(&DEFAULT_DESCRIPTOR)),
    default_program: None,
    min_version: None,
    control_paths: &[],
    agent_variables: &[],
    host_variables: &[],
    model_variable: None,
    install_hint: "Install the program, or correct `command` in the configuration.",
    sign_in_hint: "Sign in with the agent's CLI, or add its API key variable to `pass_env`, then retry.",
    can_authenticate_on_demand: true,
    approval_mode: None,
    auto_approval_settings: Some(&COPILOT_AUTO_APPROVAL_SETTINGS),
    inventory_prompt: None,
    usage_scope: UsageScope::Unspecified,
    has_hook: false,
    hook_gated_tools: &[],
    is_every_action_reported: false,
    needs_bridges_at_launch: false,
};

pub(super) static FIXTURE_DESCRIPTOR: ProfileDescriptor = ProfileDescriptor {
    name: FIXTURE_AGENT_NAME,
    create_profile: |_, _| Box::new(GenericProfile(&FIXTURE_DESCRIPTOR)),
    min_version: None,
    can_authenticate_on_demand: false,
    usage_scope: UsageScope::Process,
    is_every_action_reported: true,
    ..DEFAULT_DESCRIPTOR
};

impl Profile for GenericProfile {
    fn get_descriptor(&self) -> &'static ProfileDescriptor {
        self.0
    }

    fn list_login_paths(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn prepare_launch(&self, _launch: &LaunchConfig, invocation: Invocation) -> Result<Vec<Invocation>> {
        Ok(vec![invocation])
    }
}

/// The names of an agent's built-in tools, by the access that they need.
pub(super) struct ToolNames {
    pub read_tools: &'static [&'static str],
    pub edit_tools: &'static [&'static str],
    pub command_tools: &'static [&'static str],
}

impl ToolNames {
    pub(super) fn list_offered_tools(&self, launch: &LaunchConfig) -> Vec<&'static str> {
        match launch.access {
            Access::Write | Access::Staged if launch.denies_commands => {
                [self.read_tools, self.edit_tools].concat()
            }
            Access::Write | Access::Staged => [self.read_tools, self.edit_tools, self.command_tools].concat(),
            Access::Read => self.read_tools.into(),
            Access::None => Vec::new(),
        }
    }
}
