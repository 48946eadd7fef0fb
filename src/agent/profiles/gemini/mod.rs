//! The profile of Gemini CLI. A generated policy makes it request permission for every tool call, reads included.

mod project;

use std::io;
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

/// `grep_search` is omitted, because secret files cannot be excluded from its results.
const TOOLS: ToolNames = ToolNames {
    read_tools: &["read_file", "list_directory", "glob"],
    edit_tools: &["replace", "write_file"],
    command_tools: &["run_shell_command"],
};
const OAUTH_LOGIN_FILE: &str = "oauth_creds.json";
const LOGIN_FILES: [&str; 3] = [OAUTH_LOGIN_FILE, "gemini-credentials.json", ".env"];
const UNSAFE_FLAGS: &[&str] =
    &["--yolo", "--approval-mode", "--allowed-tools", "--policy", "--admin-policy", "--include-directories"];

pub(in crate::agent) static DESCRIPTOR: ProfileDescriptor = ProfileDescriptor {
    name: "gemini",
    create_profile: |host_environment, _| Box::new(GeminiProfile::new(host_environment)),
    default_program: Some("gemini"),
    min_version: Some(VersionRequirement {
        package: "@google/gemini-cli",
        min_version: Version::new(0, 72, 0),
    }),
    control_paths: &[&[".gemini"]],
    agent_variables: &[
        "GEMINI_API_KEY",
        "GEMINI_MODEL",
        "GOOGLE_GEMINI_BASE_URL",
        "GOOGLE_API_KEY",
        "GOOGLE_GENAI_USE_VERTEXAI",
        "GOOGLE_CLOUD_PROJECT",
        "GOOGLE_CLOUD_LOCATION",
    ],
    host_variables: &["GEMINI_CLI_HOME"],
    model_variable: None,
    install_hint: "Install Gemini CLI with `npm install -g @google/gemini-cli`.",
    sign_in_hint: "Run `gemini` in a terminal and sign in, or set GEMINI_API_KEY, then retry.",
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

struct GeminiProfile {
    user_home: Option<PathBuf>,
}

impl GeminiProfile {
    fn new(host_environment: &Environment) -> Self {
        let parent_directory = host_environment.find_directory("GEMINI_CLI_HOME", "");
        Self { user_home: parent_directory.map(|parent_directory| parent_directory.join(".gemini")) }
    }

    fn create_layout(&self, launch: &LaunchConfig, invocation: &mut Invocation) -> io::Result<()> {
        let parent_directory =
            PrivateHome::reset_directory(launch.session_directory.join("home"), |name| name == ".gemini")?;
        let home = PrivateHome::reset_directory(parent_directory.0.join(".gemini"), |name| {
            ["tmp", "projects.json"].contains(&name)
        })?;
        let mut auth_method = match invocation.environment.get_variable("GOOGLE_GENAI_USE_VERTEXAI") {
            Some(flag) if flag == "true" => "vertex-ai",
            _ => "gemini-api-key",
        };
        if auth_method == "gemini-api-key" && invocation.environment.get_variable("GEMINI_API_KEY").is_none()
        {
            for login_path in self.list_login_paths() {
                if home.link_login(&login_path, invocation)? && login_path.ends_with(OAUTH_LOGIN_FILE) {
                    auth_method = "oauth-personal";
                }
            }
        }
        let is_trusted = project::can_trust_workspace(&launch.workspace, self.user_home.as_deref());
        if !is_trusted {
            home.write_file("GEMINI.md", private_home::format_instruction_reference("GEMINI.md"))?;
        }
        let settings = json!({
            "security": {"auth": {"selectedType": auth_method}, "disableYoloMode": true},
            "advanced": {"ignoreLocalEnv": true},
            "hooksConfig": {"enabled": false},
            "skills": {"enabled": false},
            "general": {"enableAutoUpdate": false},
        });
        home.write_file("settings.json", settings)?;
        // The file is also in the user policy directory, because a system policy makes Gemini ignore `--admin-policy`.
        let policy = home.write_file("policies/gate.toml", build_policy(launch))?;
        invocation.arguments.retain(|flag| flag != "--acp");
        invocation.arguments.extend(["--acp".into(), "--admin-policy".into(), policy.into()]);
        let environment = &mut invocation.environment;
        environment.set_variable("GEMINI_CLI_HOME", parent_directory.0);
        environment.set_variable("GEMINI_CLI_TRUST_WORKSPACE", is_trusted.to_string());
        environment.set_variable("GEMINI_CLI_NO_RELAUNCH", "true");
        environment.set_variable("GEMINI_SANDBOX", "false");
        environment.set_variable("NO_BROWSER", "true");
        Ok(())
    }
}

impl Profile for GeminiProfile {
    fn get_descriptor(&self) -> &'static ProfileDescriptor {
        &DESCRIPTOR
    }

    fn list_login_paths(&self) -> Vec<PathBuf> {
        self.user_home.iter().flat_map(|home| LOGIN_FILES.map(|name| home.join(name))).collect()
    }

    fn prepare_launch(&self, launch: &LaunchConfig, mut invocation: Invocation) -> Result<Vec<Invocation>> {
        invocation.reject_unsafe_flags(UNSAFE_FLAGS, "Gemini")?;
        self.create_layout(launch, &mut invocation).map_err(|error| launch.build_directory_error(&error))?;
        Ok(vec![invocation])
    }

    /// Gemini sends no `rawInput`: the title contains the command, and a search omits its path.
    fn normalize_tool_call(&self, fields: &mut Value, workspace: &Path) {
        if fields["kind"] == "search" {
            normalization::set_locations(fields, ["."]);
        } else if fields["kind"] == "execute" && fields["title"].is_string() {
            fields["rawInput"] = json!({"command": fields["title"]});
            // The model's description is between the directory and `[background]`, so it can only add a warning.
            let details = fields["content"][0]["content"]["text"].as_str().unwrap_or_default().to_owned();
            if !details.starts_with(&format!("[current working directory {}]", workspace.display())) {
                fields["rawInput"]["folder"] = details.as_str().into();
            }
            fields["rawInput"]["is_background"] = details.ends_with("[background]").into();
        }
    }
}

/// Builds the policy file. Gemini does not offer a denied tool to the model.
fn build_policy(launch: &LaunchConfig) -> String {
    let format_rule = |tool: &str, decision: &str, priority: u32| {
        format!("[[rule]]\ntoolName = \"{tool}\"\ndecision = \"{decision}\"\npriority = {priority}\n")
    };
    let gated_rules =
        TOOLS.list_offered_tools(launch).into_iter().map(|tool| format_rule(tool, "ask_user", 999));
    let tool_registry = launch.build_tool_registry();
    let bridge_rules = tool_registry
        .iter_tool_names()
        .map(|(server, tool)| format_rule(&format!("mcp_{server}_{tool}"), "allow", 999));
    gated_rules.chain(bridge_rules).chain([format_rule("*", "deny", 998)]).collect()
}
