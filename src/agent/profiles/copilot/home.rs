//! Creates Copilot's home and plugin directories. Each launch rebuilds these writable directories.

use std::path::Path;
use std::{fs, io};

use serde_json::json;

use super::instructions::user::{HOME_DIRECTORY, HOME_FILE};
use super::{CopilotProfile, TOKEN_VARIABLES, hook, login, warm_up};
use crate::agent::LaunchConfig;
use crate::agent::invocation::{Invocation, ScratchPaths};
use crate::agent::profiles::private_home::PrivateHome;
use crate::agent::profiles::ripgrep;
use crate::os::files;

pub(super) const HISTORY_DIRECTORY: &str = "session-state";
/// The entries of a Copilot home that can approve requests or run programs.
const SETTINGS_ENTRIES: &[&str] = &[
    "settings.json",
    "permissions-config.json",
    "mcp-config.json",
    "lsp-config.json",
    "hooks",
    "agents",
    "skills",
    "extensions",
    "installed-plugins",
];

/// Returns one invocation for each home that may be signed in, the most likely first.
pub(super) fn create_layout(
    copilot: &CopilotProfile,
    launch: &LaunchConfig,
    base_invocation: &Invocation,
    mut agent_invocation: Invocation,
) -> io::Result<Vec<Invocation>> {
    let session_home = PrivateHome::reset_directory(launch.session_directory.join("home"), |name| {
        name == HISTORY_DIRECTORY
    })?
    .0;
    let plugin_directory =
        PrivateHome::reset_directory(launch.session_directory.join("plugin"), |_| false)?.0;
    let ripgrep_config = launch.session_directory.join("ripgreprc");
    files::remove_path(&ripgrep_config)?;
    warm_up::copy_compile_cache(copilot, launch, base_invocation, &mut agent_invocation.environment)?;
    hook::install_plugin(&plugin_directory, launch)?;
    fs::write(&ripgrep_config, ripgrep::build_config())?;
    agent_invocation.arguments.extend(["--plugin-dir".into(), plugin_directory.into()]);
    agent_invocation.environment.set_variable("RIPGREP_CONFIG_PATH", ripgrep_config);
    agent_invocation.environment.set_variable("USE_TGREP", "false");

    // The home of `copilot-supervisor login` may contain a token, which is used in place and never copied.
    let login_home = login::get_login_home(&copilot.user_state_directory);
    let has_custom_provider = base_invocation.environment.get_variable("COPILOT_PROVIDER_BASE_URL").is_some();
    let has_token =
        TOKEN_VARIABLES.iter().any(|name| base_invocation.environment.get_variable(name).is_some());
    let homes = match &launch.resumed_conversation_id {
        Some(conversation_id) if login_home.join(HISTORY_DIRECTORY).join(conversation_id).exists() => {
            vec![&login_home]
        }
        _ if launch.resumed_conversation_id.is_some()
            || has_custom_provider
            || !login::has_login_config(&login_home) =>
        {
            vec![&session_home]
        }
        _ if has_token => vec![&session_home, &login_home],
        _ => vec![&login_home, &session_home],
    };

    let account =
        if has_custom_provider { None } else { login::find_account(copilot, launch, base_invocation) };
    if let Some(account) = &account {
        fs::write(session_home.join("config.json"), json!({"lastLoggedInUser": account}).to_string())?;
    }
    let mut invocations = Vec::new();
    for home in &homes {
        reset_home_settings(home, copilot.user_home.as_deref())?;
        let resolved_home = files::resolve_path(home)?;
        let mut invocation = agent_invocation.clone();
        invocation.environment.set_variable("COPILOT_HOME", home);
        invocation.scratch_paths = Some(ScratchPaths {
            temporary_directory: launch.get_temporary_directory(),
            sessions_directory: resolved_home.join(HISTORY_DIRECTORY),
            note_names: &["plan.md", "files"],
        });
        invocation.sandbox_requirements.writable.push(resolved_home);
        invocations.push(invocation);
    }

    // The login of `gh` is the last fallback, because using it exposes the token to commands.
    if launch.sandbox.is_some()
        && !has_custom_provider
        && let Some(gh_directory) = login::find_gh_directory(&base_invocation.environment)
    {
        let is_only_login = !has_token && account.is_none() && homes == [&session_home];
        let fallback = if is_only_login { invocations.pop() } else { invocations.last().cloned() };
        if let Some(mut invocation) = fallback {
            invocation.sandbox_requirements.readable.push(gh_directory);
            invocations.push(invocation);
        }
    }
    Ok(invocations)
}

/// Removes the settings and instructions from `home`, and copies the user's instruction file into it.
fn reset_home_settings(home: &Path, user_home: Option<&Path>) -> io::Result<()> {
    for name in SETTINGS_ENTRIES.iter().chain(&[HOME_FILE, HOME_DIRECTORY]) {
        files::remove_path(&home.join(name))?;
    }
    if let Some(user_home) = user_home
        && user_home.join(HOME_FILE).is_file()
    {
        fs::copy(user_home.join(HOME_FILE), home.join(HOME_FILE))?;
    }
    Ok(())
}
