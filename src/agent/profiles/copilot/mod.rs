//! The profile of GitHub Copilot CLI. Disables every known bypass of Copilot's permission requests.

mod home;
pub(crate) mod hook;
mod instructions;
mod login;
mod project;
mod usage;
mod warm_up;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub(crate) use login::build_login_command;
use semver::Version;
use serde_json::{Value, json};

use crate::agent::acp::provider_errors;
use crate::agent::invocation::Invocation;
use crate::agent::profile::{
    COPILOT_AUTO_APPROVAL_SETTINGS, DirectoryInstructions, InstructionContext, Profile, ProfileDescriptor,
    ToolNames, UsageScope, VendorNotification,
};
use crate::agent::versions::VersionRequirement;
use crate::agent::{BridgeCommand, Environment, LaunchConfig};
use crate::api::{Access, Error, Kind, Result};
use crate::config::{AgentSettings, Provider};
use crate::gate::Request;

/// `task` and `lsp` are omitted, because they run a repository's programs without a permission request.
const TOOLS: ToolNames = ToolNames {
    read_tools: &["view", "grep", "glob"],
    edit_tools: &["create", "edit", "apply_patch"],
    command_tools: &["bash", "read_bash", "stop_bash"],
};
/// The optional tools that have side effects and for which Copilot sends no permission request.
const HOOK_GATED_TOOLS: &[&str] = &["task", "write_agent", "skill", "sql", "semantic_code_search"];
/// The timeout of a bridged call. Copilot's default of three minutes is too short for human approval.
const BRIDGE_TIMEOUT_MS: u32 = 20 * 86_400_000;
const TOKEN_VARIABLES: [&str; 3] = ["COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"];
/// Prefixes of the flags that would skip a permission request or undo a safeguard.
const UNSAFE_FLAGS: &[&str] = &[
    "--allow",
    "--yolo",
    "--autopilot",
    "--mode=",
    "--available-tools",
    "--add-dir",
    "--plugin-dir",
    "--additional-mcp-config",
    "--config-dir",
    "--port",
    "--agent",
    "--remote",
    "--enable-all-github-mcp-tools",
    "--add-github-mcp",
];

pub(in crate::agent) static DESCRIPTOR: ProfileDescriptor = ProfileDescriptor {
    name: "copilot",
    create_profile: |host_environment, user_state_directory| {
        Box::new(CopilotProfile::new(host_environment, user_state_directory))
    },
    default_program: Some("copilot"),
    // The first version that passes the check of `/env` when signed in. `scripts/test-real` tests this version.
    min_version: Some(VersionRequirement { package: "@github/copilot", min_version: Version::new(1, 0, 89) }),
    control_paths: &[&[".github", "hooks"], &[".claude"], &[".mcp.json"]],
    // A Codex host passes variables only by their full names, so the known matches of the pattern are listed too.
    agent_variables: &[
        "COPILOT_GITHUB_TOKEN",
        "GH_TOKEN",
        "GITHUB_TOKEN",
        "GH_HOST",
        "COPILOT_GH_HOST",
        "GH_CONFIG_DIR",
        "COPILOT_MODEL",
        "COPILOT_OFFLINE",
        "COPILOT_AUTO_TIER",
        "COPILOT_CUSTOM_INSTRUCTIONS_DIRS",
        "DBUS_SESSION_BUS_ADDRESS",
        "XDG_RUNTIME_DIR",
        "COPILOT_PROVIDER_*",
        "COPILOT_PROVIDER_API_KEY",
        "COPILOT_PROVIDER_API_KEY_COMMAND",
        "COPILOT_PROVIDER_AZURE_API_VERSION",
        "COPILOT_PROVIDER_BASE_URL",
        "COPILOT_PROVIDER_BEARER_TOKEN",
        "COPILOT_PROVIDER_HEADERS",
        "COPILOT_PROVIDER_MAX_OUTPUT_TOKENS",
        "COPILOT_PROVIDER_MAX_PROMPT_TOKENS",
        "COPILOT_PROVIDER_MODEL_ID",
        "COPILOT_PROVIDER_TRANSPORT",
        "COPILOT_PROVIDER_TYPE",
        "COPILOT_PROVIDER_WIRE_API",
        "COPILOT_PROVIDER_WIRE_MODEL",
    ],
    host_variables: &["COPILOT_CLI_PATH", "COPILOT_HOME"],
    model_variable: Some("COPILOT_MODEL"),
    install_hint: "Install Copilot CLI with `npm install -g @github/copilot`, or set COPILOT_CLI_PATH.",
    sign_in_hint: "Run `copilot-supervisor login` in a terminal, or set COPILOT_GITHUB_TOKEN, then retry.",
    can_authenticate_on_demand: false,
    approval_mode: None,
    auto_approval_settings: Some(&COPILOT_AUTO_APPROVAL_SETTINGS),
    inventory_prompt: Some("/env"),
    usage_scope: UsageScope::Process,
    has_hook: true,
    hook_gated_tools: HOOK_GATED_TOOLS,
    is_every_action_reported: true,
    // Copilot ignores stdio servers in `session/new`.
    needs_bridges_at_launch: true,
};

struct CopilotProfile {
    /// The user's Copilot home, which contains their login and instructions.
    user_home: Option<PathBuf>,
    user_state_directory: PathBuf,
    /// Makes concurrent launches share one warm-up and one account query.
    preparation_lock: Mutex<()>,
}

impl CopilotProfile {
    fn new(host_environment: &Environment, user_state_directory: &Path) -> Self {
        let user_home = host_environment.find_directory("COPILOT_HOME", ".copilot");
        Self {
            user_home,
            user_state_directory: user_state_directory.into(),
            preparation_lock: Mutex::new(()),
        }
    }
}

impl Profile for CopilotProfile {
    fn get_descriptor(&self) -> &'static ProfileDescriptor {
        &DESCRIPTOR
    }

    fn list_login_paths(&self) -> Vec<PathBuf> {
        self.user_home.iter().cloned().chain([login::get_login_home(&self.user_state_directory)]).collect()
    }

    fn prepare_launch(&self, launch: &LaunchConfig, invocation: Invocation) -> Result<Vec<Invocation>> {
        let overlay_mounts = project::hide_hooks(launch)?;
        instructions::reject_secret_imports(launch)?;
        let mut base_invocation = remove_bypasses(invocation)?;
        base_invocation.program =
            warm_up::find_native_executable(&base_invocation.program).unwrap_or(base_invocation.program);
        warm_up::ensure_warmed_up(self, launch, &base_invocation);
        let mut agent_invocation = base_invocation.clone();
        agent_invocation.sandbox_requirements.overlay_mounts = overlay_mounts;
        project::reject_agents_with_programs(launch)?;
        instructions::user::install_copies(
            launch,
            self.user_home.as_deref(),
            &mut agent_invocation.environment,
        )?;
        let tools = format_offered_tools(launch);
        let flags = [
            "--acp",
            &format!("--available-tools={tools}"),
            // Copilot removes its other token variables from the environment of commands by default.
            "--secret-env-vars=GH_TOKEN",
            "--disable-builtin-mcps",
            "--no-remote",
            "--no-remote-export",
            "--no-auto-update",
        ];
        agent_invocation.arguments.extend(flags.map(Into::into));
        agent_invocation.arguments.extend(build_bridge_flag(launch).map(Into::into));
        if launch.agent.needs_effort_at_launch()
            && let Some(effort) = &launch.effort
        {
            crate::agent::acp::models::check_standard_effort(effort)?;
            agent_invocation.arguments.push(format!("--reasoning-effort={effort}").into());
        }
        home::create_layout(self, launch, &base_invocation, agent_invocation)
            .map_err(|error| launch.build_directory_error(&error))
    }

    /// Applies `COPILOT_CLI_PATH`, and converts a configured provider into the variables that Copilot reads.
    fn complete_settings(&self, settings: &mut AgentSettings, host_environment: &Environment) {
        let find_value =
            |name: &str| Some(host_environment.get_variable(name)?.to_string_lossy().into_owned());
        if settings.command.is_empty() {
            settings.command.extend(find_value("COPILOT_CLI_PATH"));
        }
        let Some(Provider { base_url, model, kind, wire_api, api_key_env }) = settings.provider.clone()
        else {
            return;
        };
        // The host's key belongs to the host's provider, and must not be sent to the configured provider.
        for (name, _) in host_environment.iter_variables() {
            if name.starts_with("COPILOT_PROVIDER_") {
                settings.env.entry(name.clone()).or_default();
            }
        }
        let variables = [
            ("COPILOT_PROVIDER_BASE_URL", Some(base_url)),
            ("COPILOT_MODEL", Some(model)),
            ("COPILOT_PROVIDER_TYPE", kind),
            ("COPILOT_PROVIDER_WIRE_API", wire_api),
            ("COPILOT_PROVIDER_API_KEY", api_key_env.as_deref().and_then(find_value)),
        ];
        settings.env.extend(variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    }

    fn take_directory_instructions(
        &self,
        tool_call: &Value,
        context: &InstructionContext<'_>,
    ) -> DirectoryInstructions {
        instructions::nested::load_instructions(tool_call, context)
    }

    fn recover_from_launch_error(&self, error: &Error) -> bool {
        warm_up::invalidate_outdated_cache(self, error)
    }

    fn get_shared_history_directory(&self) -> Option<PathBuf> {
        Some(login::get_login_home(&self.user_state_directory).join(home::HISTORY_DIRECTORY))
    }

    /// With a custom provider, Copilot rejects the session option for the effort.
    fn needs_effort_at_launch(&self, environment: &Environment) -> bool {
        environment.get_variable("COPILOT_PROVIDER_BASE_URL").is_some()
    }

    fn find_sub_agent_id<'a>(&self, update: &'a Value) -> Option<&'a str> {
        update["_meta"]["github.com/copilot"]["agentId"].as_str()
    }

    fn build_client_meta(&self) -> Option<Value> {
        let events = [
            "session.error",
            "session.info",
            "session.warning",
            "assistant.usage",
            "session.compaction_complete",
        ];
        Some(json!({"github.com/copilot": {"events": events}}))
    }

    fn check_inventory(&self, launch: &LaunchConfig, inventory: &str) -> Result<()> {
        let bridges: Vec<_> = launch.list_bridges().into_iter().map(|bridge| bridge.name).collect();
        project::check_loaded_extensions(inventory, &bridges)?;
        // Copilot would silently continue without the server's tools.
        let has_failed = |name: &str| inventory.lines().any(|line| line == format!("- {name} (failed)"));
        match launch.agent.servers.iter().find(|server| has_failed(&server.name)) {
            Some(server) => Err(server.build_start_error()),
            None => Ok(()),
        }
    }

    fn parse_vendor_notification(&self, method: &str, params: &Value) -> Option<VendorNotification> {
        if method != "github.com/copilot/sessionEvent" {
            return None;
        }
        let data = &params["data"];
        let get_field = |field: &str| data[field].as_str().unwrap_or_default();
        match params["type"].as_str()? {
            "session.info" => Some(VendorNotification::Notice(format!("Info: {}", get_field("message")))),
            "session.warning" => {
                Some(VendorNotification::Notice(format!("Warning: {}", get_field("message"))))
            }
            "session.error" => {
                let implied_status = match get_field("errorType") {
                    "quota" => Some(402),
                    "authentication" | "authorization" => Some(401),
                    _ => None,
                };
                let kind = format!("{} {}", get_field("errorType"), get_field("errorCode"));
                let error = provider_errors::classify_error(
                    implied_status.or(data["statusCode"].as_u64()),
                    &kind,
                    get_field("message"),
                );
                Some(VendorNotification::Failure {
                    notice: format!("Error: {}", get_field("message")),
                    error,
                })
            }
            "session.compaction_complete" => {
                Some(VendorNotification::Compaction(usage::parse_model_call(&data["compactionTokensUsed"])))
            }
            "assistant.usage" => {
                let is_filtered = data["contentFilterTriggered"] == true;
                Some(VendorNotification::ModelCall(usage::parse_model_call(data), is_filtered))
            }
            _ => None,
        }
    }

    /// Infers the tool name from the request's title, which Copilot's code generates, not the model.
    fn infer_tool_name(&self, request: &Request) -> Option<String> {
        let name = match (request.kind, request.title.as_str()) {
            (Kind::Execute, _) => "bash",
            (Kind::Fetch, _) => "web_fetch",
            (Kind::Edit, "Create file") => "create",
            (Kind::Edit, "Edit file") => "edit",
            (Kind::Edit, _) => "apply_patch",
            (Kind::Other, title) => title,
            _ => return None,
        };
        Some(name.into())
    }

    /// `stop_bash` takes a `shellId`, and `list_bash` takes nothing.
    fn is_shell_management(&self, raw_input: &Value) -> bool {
        raw_input
            .as_object()
            .is_some_and(|input| !input.contains_key("command") && !input.contains_key("input"))
    }

    fn has_notice_format(&self, chunk: &str) -> bool {
        chunk.starts_with("Info: ")
    }
}

fn format_offered_tools(launch: &LaunchConfig) -> String {
    let mut names: Vec<String> = Vec::new();
    if launch.access == Access::None {
        // An empty list would offer every tool.
        names.push("no_tools_at_all".into());
    } else {
        names.extend(TOOLS.list_offered_tools(launch).into_iter().map(String::from));
        names.extend_from_slice(&launch.agent.optional_tools);
    }
    names.extend(launch.build_tool_registry().iter_joined_names());
    names.join(",")
}

fn build_bridge_flag(launch: &LaunchConfig) -> Option<String> {
    let mut servers = serde_json::Map::new();
    for BridgeCommand { name, program, arguments } in launch.list_bridges() {
        let server = json!({
            "type": "local", "command": program, "args": arguments, "tools": ["*"], "timeout": BRIDGE_TIMEOUT_MS,
        });
        servers.insert(name, server);
    }
    if servers.is_empty() {
        return None;
    }
    Some(format!("--additional-mcp-config={}", json!({"mcpServers": servers})))
}

/// Rejects unsafe flags, and removes the environment variables that could disable permission requests.
fn remove_bypasses(mut invocation: Invocation) -> Result<Invocation> {
    invocation.reject_unsafe_flags(UNSAFE_FLAGS, "Copilot")?;
    invocation.arguments.retain(|flag| flag != "--acp");
    // Copilot cannot hide `GITHUB_TOKEN` from commands, so it receives the token as `GH_TOKEN`.
    if let Some(token) = invocation.environment.remove_variable("GITHUB_TOKEN")
        && invocation.environment.get_variable("GH_TOKEN").is_none()
    {
        invocation.environment.set_variable("GH_TOKEN", token);
    }
    let empty_variables = invocation
        .environment
        .iter_variables()
        .filter(|(name, value)| name.starts_with("COPILOT_PROVIDER_") && value.is_empty());
    for name in empty_variables.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        invocation.environment.remove_variable(&name);
    }
    invocation.environment.remove_variable("COPILOT_ALLOW_ALL");
    invocation.environment.set_variable("COPILOT_AUTO_UPDATE", "false");
    Ok(invocation)
}
