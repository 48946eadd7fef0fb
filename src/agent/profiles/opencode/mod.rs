//! The profile of opencode. opencode loads only the generated settings and the generated plugin.

mod project;

use std::io;
use std::path::{Path, PathBuf};

use semver::Version;
use serde_json::{Map, Value, json};

use super::copilot::hook::PRE_TOOL_USE_EVENT;
use super::normalization;
use super::private_home::{self, PrivateHome};
use crate::agent::acp::request_builder;
use crate::agent::invocation::Invocation;
use crate::agent::profile::{Profile, ProfileDescriptor, ToolNames, UsageScope};
use crate::agent::versions::VersionRequirement;
use crate::agent::{Environment, LaunchConfig, subcommands};
use crate::api::{Result, SessionId};
use crate::secrets::secret_files;

/// The keys that are copied from `OPENCODE_CONFIG_CONTENT`. Other keys could disable permission requests.
const MODEL_SETTINGS: &[&str] =
    &["model", "small_model", "provider", "enabled_providers", "disabled_providers"];
const APPROVAL_MODE: &str = "supervised";
const TOOLS: ToolNames = ToolNames {
    read_tools: &["read", "grep", "glob", "external_directory"],
    edit_tools: &["edit"],
    command_tools: &["bash"],
};
/// Directory variables and their defaults. Each is redirected for opencode, and restored for its commands.
const REDIRECTED_DIRECTORIES: [(&str, &str); 5] = [
    ("HOME", ""),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("XDG_CACHE_HOME", ".cache"),
];
const ENABLED_FLAG_VARIABLES: [&str; 5] = [
    "OPENCODE_DISABLE_PROJECT_CONFIG",
    "OPENCODE_DISABLE_CLAUDE_CODE",
    "OPENCODE_DISABLE_EXTERNAL_SKILLS",
    "OPENCODE_DISABLE_LSP_DOWNLOAD",
    "OPENCODE_DISABLE_AUTOUPDATE",
];
const BYPASS_VARIABLES: [&str; 3] = ["OPENCODE_PERMISSION", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"];
/// The MCP tool timeout. The value is large, because approvals and questions have separate timeouts.
const TOOL_TIMEOUT_MS: u32 = 7 * 86_400_000;

pub(in crate::agent) static DESCRIPTOR: ProfileDescriptor = ProfileDescriptor {
    name: "opencode",
    create_profile: |host_environment, _| Box::new(OpencodeProfile::new(host_environment)),
    default_program: Some("opencode"),
    min_version: Some(VersionRequirement { package: "opencode-ai", min_version: Version::new(1, 19, 5) }),
    control_paths: &[&[".opencode"], &["opencode.json"], &["opencode.jsonc"]],
    agent_variables: &["OPENCODE_API_KEY", "OPENCODE_CONFIG_CONTENT", "OPENCODE_DISABLE_MODELS_FETCH"],
    host_variables: &["XDG_DATA_HOME"],
    model_variable: None,
    install_hint: "Install opencode with `npm install -g opencode-ai`.",
    sign_in_hint: "Run `opencode auth login` in a terminal, or add the provider's API key variable to `pass_env`, \
                   then retry.",
    can_authenticate_on_demand: false,
    approval_mode: Some(APPROVAL_MODE),
    auto_approval_settings: None,
    inventory_prompt: None,
    usage_scope: UsageScope::Turn,
    has_hook: false,
    hook_gated_tools: &[],
    is_every_action_reported: false,
    needs_bridges_at_launch: false,
};

struct OpencodeProfile {
    login_path: Option<PathBuf>,
}

impl OpencodeProfile {
    fn new(host_environment: &Environment) -> Self {
        let data_directory = host_environment.find_directory("XDG_DATA_HOME", ".local/share");
        Self { login_path: data_directory.map(|data_directory| data_directory.join("opencode/auth.json")) }
    }

    fn create_layout(
        &self,
        launch: &LaunchConfig,
        mut settings: Value,
        invocation: &mut Invocation,
    ) -> io::Result<()> {
        let home =
            PrivateHome::reset_directory(launch.session_directory.join("home"), |name| name == "data")?;
        let data_directory = PrivateHome::reset_directory(home.0.join("data"), |name| name == "opencode")?;
        let opencode_directory = PrivateHome::reset_directory(data_directory.0.join("opencode"), |name| {
            name.starts_with("opencode.db")
        })?;
        if let Some(login_path) = &self.login_path {
            opencode_directory.link_login(login_path, invocation)?;
        }
        // These two files stop opencode from downloading its plugin library, which the plugin does not use.
        home.write_file(".config/opencode/node_modules/.keep", "")?;
        let lock_file = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
        home.write_file(".config/opencode/package-lock.json", lock_file)?;

        let generated_files = PrivateHome::create_read_only(launch, invocation)?;
        let environment = &mut invocation.environment;
        let mut command_environment = json!({"OPENCODE_SERVER_PASSWORD": "", "OPENCODE_CONFIG_CONTENT": ""});
        let user_home = environment.get_home_directory().unwrap_or_default();
        for (name, default_directory) in REDIRECTED_DIRECTORIES {
            let user_directory = environment
                .get_variable(name)
                .map_or_else(|| user_home.join(default_directory), PathBuf::from);
            command_environment[name] = user_directory.to_string_lossy().into();
            environment.set_variable(name, home.0.join(default_directory));
        }
        environment.set_variable("XDG_DATA_HOME", data_directory.0);
        let plugin_config = json!({
            "mode": APPROVAL_MODE,
            "permission": build_permissions(launch),
            "hook": [launch.helper_executable.to_string_lossy(), subcommands::HOOK, launch.session_directory.to_string_lossy(), PRE_TOOL_USE_EVENT],
            "secrets": secret_files::list_globs().collect::<Vec<_>>(),
            "commandEnvironment": command_environment,
        });
        let plugin = generated_files.write_file(
            "gate.js",
            format!("const SETUP = {plugin_config};\n{}", include_str!("plugin.js")),
        )?;
        let instructions = generated_files
            .write_file("instructions.md", private_home::format_instruction_reference("AGENTS.md"))?;
        settings["plugin"] = json!([plugin.to_string_lossy()]);
        settings["instructions"] = json!([instructions.to_string_lossy()]);
        environment.set_variable("OPENCODE_CONFIG_CONTENT", settings.to_string());
        // opencode serves HTTP on loopback, where any local process could otherwise answer its requests.
        let password: String = (0..4).map(|_| SessionId::random().to_string()).collect();
        environment.set_variable("OPENCODE_SERVER_PASSWORD", password);
        for name in ENABLED_FLAG_VARIABLES {
            environment.set_variable(name, "1");
        }
        for name in BYPASS_VARIABLES {
            environment.remove_variable(name);
        }
        Ok(())
    }
}

impl Profile for OpencodeProfile {
    fn get_descriptor(&self) -> &'static ProfileDescriptor {
        &DESCRIPTOR
    }

    fn list_login_paths(&self) -> Vec<PathBuf> {
        self.login_path.iter().cloned().collect()
    }

    fn prepare_launch(&self, launch: &LaunchConfig, mut invocation: Invocation) -> Result<Vec<Invocation>> {
        project::reject_plugins(&launch.workspace)?;
        // Formatters, language servers and snapshots run programs without a permission request.
        let mut settings = json!({
            "permission": {"*": "deny"}, "formatter": false, "lsp": false, "snapshot": false, "share": "disabled",
            "experimental": {"mcp_timeout": TOOL_TIMEOUT_MS},
        });
        for (name, value) in
            invocation.environment.take_settings("OPENCODE_CONFIG_CONTENT", MODEL_SETTINGS)?
        {
            settings[name] = value;
        }
        self.create_layout(launch, settings, &mut invocation)
            .map_err(|error| launch.build_directory_error(&error))?;
        invocation.arguments.retain(|argument| argument != "acp");
        invocation.arguments.push("acp".into());
        Ok(vec![invocation])
    }

    fn normalize_tool_call(&self, fields: &mut Value, _workspace: &Path) {
        if fields["kind"] == "execute" {
            // The plugin rejects any working directory other than the workspace.
            normalization::remove_input_keys(fields, &["cwd", "workdir", "timeout"]);
            normalization::set_locations(fields, []);
        } else if fields["rawInput"]["filepath"].is_string() {
            normalize_edit(fields);
        }
    }
}

/// Builds the permission table. The last matching pattern applies, and `*` sorts first.
fn build_permissions(launch: &LaunchConfig) -> Map<String, Value> {
    // The hook evaluates every read. Edits and commands always request permission.
    let select_action = |name| if TOOLS.read_tools.contains(&name) { "allow" } else { "ask" };
    let tools =
        TOOLS.list_offered_tools(launch).into_iter().map(|name| (name.to_owned(), select_action(name)));
    let tool_registry = launch.build_tool_registry();
    let bridge_tools =
        tool_registry.iter_tool_names().map(|(server, tool)| (format!("{server}_{tool}"), "allow"));
    let rules = [("*".to_owned(), "deny")].into_iter().chain(bridge_tools).chain(tools);
    rules.map(|(name, select_action)| (name, select_action.into())).collect()
}

/// A patch lists its files and their move destinations only in its input.
fn normalize_edit(fields: &mut Value) {
    let files = fields["rawInput"]["files"].as_array().cloned().unwrap_or_default();
    let list_paths_by_change = |change: &str| -> Vec<String> {
        let matching_files = files.iter().filter(|file| file["type"] == change);
        matching_files.filter_map(|file| file["filePath"].as_str()).map(Into::into).collect()
    };
    if !files.is_empty() {
        normalization::set_locations(
            fields,
            files.iter().flat_map(|file| [&file["filePath"], &file["movePath"]]).filter_map(Value::as_str),
        );
        normalization::record_removals(
            fields,
            &list_paths_by_change("delete"),
            &list_paths_by_change("move"),
            files.len(),
        );
    }
    // Without a diff for every file, only the combined diff in the input shows the whole patch.
    if request_builder::iter_diffs(fields).count() < files.len() {
        fields["content"] = json!([]);
    }
    normalization::remove_input_keys(fields, &["filepath", "files"]);
}
