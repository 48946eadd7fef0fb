//! The profile of Codex, through `codex-acp` and a relay that makes it request permission for every command.

mod reads;
mod shell;

use std::io;
use std::path::{Path, PathBuf};

use semver::Version;
use serde_json::{Map, Value, json};

use super::private_home::{self, PrivateHome};
use super::{normalization, ripgrep};
use crate::agent::acp::request_builder;
use crate::agent::invocation::Invocation;
use crate::agent::profile::{Profile, ProfileDescriptor, UsageScope};
use crate::agent::versions::VersionRequirement;
use crate::agent::{Environment, LaunchConfig};
use crate::api::{Access, Code, Result};

/// The keys that are copied from `CODEX_CONFIG`. Other keys could disable permission requests.
const MODEL_SETTINGS: &[&str] = &[
    "model",
    "model_provider",
    "model_providers",
    "model_reasoning_effort",
    "model_context_window",
    "openai_base_url",
    "chatgpt_base_url",
];
/// These features act without a permission request, or start turns themselves. A terminal would accept
/// further input ungated, and a shell snapshot contains API keys.
const DISABLED_FEATURES: &[&str] = &[
    "hooks",
    "plugins",
    "remote_plugin",
    "apps",
    "goals",
    "view_image",
    "image_generation",
    "browser_use",
    "computer_use",
    "tool_suggest",
    "skill_mcp_dependency_install",
    "unified_exec_tty",
    "shell_snapshot",
    "daemon_auto_start",
];
const API_KEY_VARIABLES: [&str; 2] = ["CODEX_API_KEY", "OPENAI_API_KEY"];
const APPROVAL_MODE: &str = "read-only";
/// Codex's MCP tool timeout. The value is large, because approvals and questions have separate timeouts.
const TOOL_TIMEOUT_SECONDS: u32 = 7 * 86_400;

pub(in crate::agent) static DESCRIPTOR: ProfileDescriptor = ProfileDescriptor {
    name: "codex",
    create_profile: |host_environment, _| Box::new(CodexProfile::new(host_environment)),
    default_program: Some("codex-acp"),
    min_version: Some(VersionRequirement {
        package: "@agentclientprotocol/codex-acp",
        min_version: Version::new(2, 14, 1),
    }),
    control_paths: &[&[".codex"]],
    agent_variables: &["CODEX_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL", "CODEX_CONFIG", "CODEX_PATH"],
    host_variables: &["CODEX_HOME"],
    model_variable: None,
    install_hint: "Install the adapter with `npm install -g @agentclientprotocol/codex-acp`.",
    sign_in_hint: "Run `codex login` in a terminal, or set OPENAI_API_KEY, then retry.",
    can_authenticate_on_demand: false,
    approval_mode: Some(APPROVAL_MODE),
    auto_approval_settings: None,
    inventory_prompt: None,
    usage_scope: UsageScope::Turn,
    has_hook: false,
    hook_gated_tools: &[],
    is_every_action_reported: false,
    needs_bridges_at_launch: true,
};

struct CodexProfile {
    login_path: Option<PathBuf>,
}

impl CodexProfile {
    fn new(host_environment: &Environment) -> Self {
        let home = host_environment.find_directory("CODEX_HOME", ".codex");
        Self { login_path: home.map(|home| home.join("auth.json")) }
    }

    fn create_layout(
        &self,
        launch: &LaunchConfig,
        mut settings: Value,
        invocation: &mut Invocation,
    ) -> io::Result<()> {
        let is_history = |name: &str| name == "sessions" || name.contains(".sqlite");
        let home = PrivateHome::reset_directory(launch.session_directory.join("home"), is_history)?;
        if API_KEY_VARIABLES.iter().any(|name| invocation.environment.get_variable(name).is_some()) {
            // Codex would otherwise save the API key to disk.
            settings["cli_auth_credentials_store"] = "ephemeral".into();
            invocation
                .environment
                .set_variable("DEFAULT_AUTH_REQUEST", json!({"methodId": "api-key"}).to_string());
        } else if let Some(login_path) = &self.login_path {
            home.link_login(login_path, invocation)?;
        }
        home.write_file("config.toml", toml::to_string(&settings).map_err(io::Error::other)?)?;
        let generated_files = PrivateHome::create_read_only(launch, invocation)?;
        let environment = &mut invocation.environment;
        let codex_path = environment.remove_variable("CODEX_PATH").unwrap_or_default();
        environment.set_variable("SUPERVISED_CODEX", codex_path);
        environment.set_variable("SUPERVISED_ADAPTER", invocation.program.canonicalize()?);
        environment.set_variable(
            "CODEX_PATH",
            generated_files.write_executable("relay.mjs", include_str!("relay.mjs"))?,
        );
        environment.set_variable(
            "RIPGREP_CONFIG_PATH",
            generated_files.write_file("ripgreprc", ripgrep::build_config())?,
        );
        environment.set_variable("CODEX_HOME", home.0);
        environment.set_variable("INITIAL_AGENT_MODE", APPROVAL_MODE);
        environment.set_variable("NO_BROWSER", "1");
        Ok(())
    }
}

impl Profile for CodexProfile {
    fn get_descriptor(&self) -> &'static ProfileDescriptor {
        &DESCRIPTOR
    }

    fn list_login_paths(&self) -> Vec<PathBuf> {
        self.login_path.iter().cloned().collect()
    }

    fn prepare_launch(&self, launch: &LaunchConfig, mut invocation: Invocation) -> Result<Vec<Invocation>> {
        let mut settings = build_safeguard_settings(launch);
        if let Some(base_url) = invocation.environment.get_variable("OPENAI_BASE_URL") {
            settings["openai_base_url"] = base_url.to_string_lossy().into();
        }
        for (name, value) in invocation.environment.take_settings("CODEX_CONFIG", MODEL_SETTINGS)? {
            settings[name] = value;
        }
        if toml::to_string(&settings).is_err() {
            return Err(Code::AgentUnavailable
                .error("CODEX_CONFIG contains a null, which TOML cannot represent. Remove the null value."));
        }
        self.create_layout(launch, settings, &mut invocation)
            .map_err(|error| launch.build_directory_error(&error))?;
        Ok(vec![invocation])
    }

    fn normalize_tool_call(&self, fields: &mut Value, workspace: &Path) {
        if fields["_meta"]["is_mcp_tool_call"] == true {
            fields["kind"] = "other".into();
        } else if fields["rawInput"]["command"].is_string() {
            normalize_command(fields, workspace);
        } else if request_builder::has_diff(fields) {
            normalize_patch(fields);
        } else if fields["kind"] == "edit" {
            // The permission request has less detail than the earlier `tool_call`, whose kind then applies.
            fields["kind"] = Value::Null;
        }
    }
}

fn build_safeguard_settings(launch: &LaunchConfig) -> Value {
    let mut features: Map<_, _> = DISABLED_FEATURES.iter().map(|&name| (name.into(), false.into())).collect();
    features.insert("shell_tool".into(), (launch.access != Access::None).into());
    // The adapter trusts an unlisted directory, and then loads its settings, rules and hooks.
    let build_untrusted_entry =
        |directory: &Path| (directory.to_string_lossy().into_owned(), json!({"trust_level": "untrusted"}));
    // Codex would request permission for each call to a server that `session/new` configures.
    let servers = launch.list_bridges().into_iter().map(|bridge| {
        let server = json!({
            "command": bridge.program.to_string_lossy(), "args": bridge.arguments, "required": true,
            "default_tools_approval_mode": "approve", "tool_timeout_sec": TOOL_TIMEOUT_SECONDS,
        });
        (bridge.name, server)
    });
    let read_hint = "Read files with one plain command at a time, such as `cat FILE`, `sed -n 1,200p FILE`, \
                  `ls DIR` or `rg -n PATTERN DIR`. Any other command waits for a review.";
    json!({
        "features": features,
        "agents": {"enabled": false},
        "web_search": "disabled",
        "allow_login_shell": false,
        "check_for_update_on_startup": false,
        "project_doc_max_bytes": 0,
        "developer_instructions": format!("{} {read_hint}", private_home::format_instruction_reference("AGENTS.md")),
        "shell_environment_policy": {"exclude": API_KEY_VARIABLES},
        "projects": launch.workspace.ancestors().map(build_untrusted_entry).collect::<Map<_, _>>(),
        "mcp_servers": servers.collect::<Map<_, _>>(),
    })
}

fn normalize_command(fields: &mut Value, workspace: &Path) {
    normalization::remove_default_directory(fields, "cwd", workspace);
    normalization::set_locations(fields, []);
    if let Some(script) = fields["rawInput"]["command"].as_str().and_then(shell::extract_script) {
        fields["rawInput"]["command"] = script.into();
    }
    let has_only_command = fields["rawInput"].as_object().is_some_and(|input| input.len() == 1);
    let command = fields["rawInput"]["command"].as_str().unwrap_or_default().to_owned();
    if has_only_command && let Some((kind, paths)) = reads::parse_read_command(&command) {
        normalization::set_locations(fields, paths.iter().map(String::as_str));
        fields["kind"] = json!(kind);
        fields["title"] = command.into();
        fields["rawInput"] = json!({});
    }
}

fn normalize_patch(fields: &mut Value) {
    let get_path = |diff: &Value| diff["path"].as_str().unwrap_or_default().to_owned();
    let written_paths: Vec<_> = request_builder::iter_diffs(fields).map(get_path).collect();
    let deleted_paths: Vec<_> = request_builder::iter_diffs(fields)
        .filter(|diff| diff["_meta"]["kind"] == "delete")
        .map(get_path)
        .collect();
    let mut moved_paths = request_builder::list_paths(fields);
    moved_paths.retain(|path| !written_paths.contains(path));
    normalization::record_removals(fields, &deleted_paths, &moved_paths, written_paths.len());
}
