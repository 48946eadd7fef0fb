//! The profile of Claude Code, through `claude-agent-acp`. The agent loads only the supervisor's
//! settings, which make it request permission for every tool call, reads included.

use std::path::{Path, PathBuf};

use semver::Version;
use serde_json::{Value, json};

use super::normalization;
use super::private_home::{self, PrivateHome};
use crate::agent::invocation::Invocation;
use crate::agent::profile::{Profile, ProfileDescriptor, ToolNames, UsageScope};
use crate::agent::versions::VersionRequirement;
use crate::agent::{Environment, LaunchConfig};
use crate::api::Result;
use crate::secrets::secret_files;

const TOOLS: ToolNames = ToolNames {
    read_tools: &["Read", "Grep", "Glob"],
    edit_tools: &["Edit", "Write"],
    command_tools: &["Bash", "TaskStop"],
};
const ENABLED_FLAG_VARIABLES: [&str; 5] = [
    // Claude would read an `@path` in a prompt without a permission request.
    "CLAUDE_CODE_DISABLE_ATTACHMENTS",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS",
    // Otherwise a `cd` in one command would change the next command's working directory.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR",
    "DISABLE_AUTOUPDATER",
];

pub(in crate::agent) static DESCRIPTOR: ProfileDescriptor = ProfileDescriptor {
    name: "claude",
    create_profile: |host_environment, _| Box::new(ClaudeProfile::new(host_environment)),
    default_program: Some("claude-agent-acp"),
    min_version: Some(VersionRequirement {
        package: "@agentclientprotocol/claude-agent-acp",
        min_version: Version::new(0, 117, 1),
    }),
    control_paths: &[&[".claude"], &[".mcp.json"]],
    agent_variables: &[
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_MODEL",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "CLAUDE_CODE_EXECUTABLE",
    ],
    host_variables: &["CLAUDE_CONFIG_DIR"],
    model_variable: None,
    install_hint: "Install the adapter with `npm install -g @agentclientprotocol/claude-agent-acp`.",
    sign_in_hint: "Run `claude auth login` in a terminal, or set ANTHROPIC_API_KEY, then retry.",
    can_authenticate_on_demand: false,
    approval_mode: Some("default"),
    auto_approval_settings: None,
    inventory_prompt: None,
    usage_scope: UsageScope::Turn,
    has_hook: false,
    hook_gated_tools: &[],
    is_every_action_reported: false,
    needs_bridges_at_launch: false,
};

struct ClaudeProfile {
    /// The host's `CLAUDE_CONFIG_DIR`, if it is set.
    custom_home: Option<PathBuf>,
    login_path: Option<PathBuf>,
}

impl ClaudeProfile {
    fn new(host_environment: &Environment) -> Self {
        let custom_home = host_environment.get_variable("CLAUDE_CONFIG_DIR").map(PathBuf::from);
        let home = host_environment.find_directory("CLAUDE_CONFIG_DIR", ".claude");
        Self { custom_home, login_path: home.map(|home| home.join(".credentials.json")) }
    }
}

impl Profile for ClaudeProfile {
    fn get_descriptor(&self) -> &'static ProfileDescriptor {
        &DESCRIPTOR
    }

    fn list_login_paths(&self) -> Vec<PathBuf> {
        self.login_path.iter().cloned().collect()
    }

    fn prepare_launch(&self, launch: &LaunchConfig, mut invocation: Invocation) -> Result<Vec<Invocation>> {
        let home =
            PrivateHome::reset_directory(launch.session_directory.join("home"), |name| name == "projects")
                .map_err(|error| launch.build_directory_error(&error))?;
        if let Some(login_path) = &self.login_path {
            private_home::grant_login_access(login_path, &mut invocation);
        }
        let environment = &mut invocation.environment;
        environment.set_variable("CLAUDE_CONFIG_DIR", home.0);
        // An empty value selects the default credentials file and keychain entry.
        environment
            .set_variable("CLAUDE_SECURESTORAGE_CONFIG_DIR", self.custom_home.clone().unwrap_or_default());
        environment.set_variable("CLAUDE_CODE_TMPDIR", launch.get_temporary_directory());
        environment.set_variable("ENABLE_TOOL_SEARCH", "false");
        for name in ENABLED_FLAG_VARIABLES {
            environment.set_variable(name, "1");
        }
        Ok(vec![invocation])
    }

    fn build_session_meta(&self, launch: &LaunchConfig) -> Option<Value> {
        // Claude omits denied files from search results. A directory such as `src/secrets` is not a secret.
        let deny_rules = secret_files::list_globs()
            .chain(["!credentials*/".into(), "!secrets*/".into()])
            .map(|glob| format!("Read({glob})"));
        let bridge_tools: Vec<_> =
            launch.list_bridges().iter().map(|bridge| format!("mcp__{}", bridge.name)).collect();
        let gated_tools = [TOOLS.read_tools, TOOLS.edit_tools, &["Bash"]].concat();
        Some(json!({
            "systemPrompt": {"append": private_home::format_instruction_reference("CLAUDE.md")},
            "claudeCode": {"options": {
                "settingSources": [],
                "strictMcpConfig": true,
                "allowDangerouslySkipPermissions": false,
                "tools": TOOLS.list_offered_tools(launch),
                "allowedTools": bridge_tools,
                "settings": {"permissions": {"ask": gated_tools, "deny": deny_rules.collect::<Vec<_>>()}},
            }},
        }))
    }

    fn normalize_tool_call(&self, fields: &mut Value, _workspace: &Path) {
        let input = fields["rawInput"].clone();
        if input["command"].is_string() {
            normalization::remove_input_keys(fields, &["timeout"]);
            normalization::set_locations(fields, []);
        } else if input["replace_all"] == false {
            normalization::remove_input_keys(fields, &["replace_all"]);
        } else if input["pattern"].is_string() {
            normalization::set_locations(
                fields,
                [input["path"].as_str().filter(|path| !path.is_empty()).unwrap_or(".")],
            );
        }
    }
}
