//! Signs in a session's Copilot home without reading a token.
//!
//! The user's `config.json` may contain a token, so it is never opened. Copilot reports which account
//! that file names, and a home that names the same account finds the token in the keychain.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CopilotProfile, TOKEN_VARIABLES, remove_bypasses};
use crate::agent::invocation::Invocation;
use crate::agent::{Agent, Environment, LaunchConfig};
use crate::api::{Code, Result, limits};
use crate::os::files;

/// The additional environment variables that an interactive login needs to open a browser.
const DESKTOP_VARIABLES: &[&str] =
    &["DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "XAUTHORITY", "SSH_CONNECTION", "SSH_TTY"];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Account {
    host: String,
    login: String,
}

/// The account query takes almost a second, so its result is cached until the user's `config.json` changes.
#[derive(Serialize, Deserialize)]
struct CachedAccount {
    #[serde(rename = "config")]
    config_digest: String,
    account: Option<Account>,
}

/// Returns the Copilot home that `copilot-supervisor login` signs in.
pub(super) fn get_login_home(user_state_directory: &Path) -> PathBuf {
    user_state_directory.join("copilot-login")
}

/// Returns the resolved configuration directory of `gh`, which stores its login, if the directory exists.
pub(super) fn find_gh_directory(environment: &Environment) -> Option<PathBuf> {
    let directory = match environment.get_variable("GH_CONFIG_DIR") {
        Some(value) => PathBuf::from(value),
        None => environment.find_directory("XDG_CONFIG_HOME", ".config")?.join("gh"),
    };
    directory.canonicalize().ok()
}

pub(super) fn has_login_config(home: &Path) -> bool {
    home.join("config.json").exists()
}

/// Builds the `copilot login` command that signs in the login home below `user_state_directory`.
pub(crate) fn build_login_command(
    agent: &Agent,
    host_environment: &Environment,
    user_state_directory: &Path,
) -> Result<Command> {
    let Invocation { program, arguments, mut environment, .. } = remove_bypasses(agent.build_invocation()?)?;
    let home = get_login_home(user_state_directory);
    files::create_private_directory(&home)
        .map_err(|error| Code::StorageError.error(format!("Cannot create {}: {error}.", home.display())))?;
    for name in TOKEN_VARIABLES {
        environment.remove_variable(name);
    }
    let desktop_variables =
        DESKTOP_VARIABLES.iter().filter_map(|name| Some((name, host_environment.get_variable(name)?)));
    let mut command = Command::new(program);
    command
        .args(arguments)
        .arg("login")
        .env_clear()
        .envs(environment.iter_variables())
        .envs(desktop_variables);
    command.env("COPILOT_HOME", &home).current_dir(home);
    Ok(command)
}

/// Returns the account that the user's `copilot login` signed in, if any.
pub(super) fn find_account(
    copilot: &CopilotProfile,
    launch: &LaunchConfig,
    base_invocation: &Invocation,
) -> Option<Account> {
    let user_home = copilot.user_home.as_ref()?;
    let _preparation_guard = copilot.preparation_lock.lock();
    let config_digest = compute_config_digest(user_home)?;
    let cache_file = copilot.user_state_directory.join("copilot-account.json");
    if let Ok(bytes) = fs::read(&cache_file)
        && let Ok(cached) = serde_json::from_slice::<CachedAccount>(&bytes)
        && cached.config_digest == config_digest
    {
        return cached.account;
    }
    let status = match query_auth_status(launch, base_invocation, user_home) {
        Ok(status) => status,
        Err(error) => {
            tracing::warn!(
                "cannot query Copilot for its signed-in account in {}: {error}",
                user_home.display()
            );
            return None;
        }
    };
    let account = if status["authType"] == "user" { Account::deserialize(&status).ok() } else { None };
    // A signed-out status can result from a locked keychain or a network error, so it is not cached.
    if status["isAuthenticated"] == true {
        // The query itself can rewrite `config.json`.
        let cached =
            CachedAccount { config_digest: compute_config_digest(user_home)?, account: account.clone() };
        let result = files::create_private_directory(&copilot.user_state_directory)
            .and_then(|()| fs::write(&cache_file, json!(cached).to_string()));
        if let Err(error) = result {
            tracing::warn!("cannot cache the Copilot account in {}: {error}", cache_file.display());
        }
    }
    account
}

/// Hashes the metadata of `config.json` without opening the file.
fn compute_config_digest(user_home: &Path) -> Option<String> {
    let config_file = files::resolve_path(&user_home.join("config.json")).ok()?;
    Some(hex::encode(files::compute_digest(&config_file, 0)?))
}

fn query_auth_status(
    launch: &LaunchConfig,
    base_invocation: &Invocation,
    user_home: &Path,
) -> io::Result<Value> {
    let mut invocation = base_invocation.clone();
    invocation.arguments.extend(["--headless", "--stdio", "--no-auto-update"].map(Into::into));
    invocation.environment.set_variable("COPILOT_HOME", user_home);
    // A token variable would override the stored login, which is Copilot's fallback for a rejected token.
    for name in TOKEN_VARIABLES {
        invocation.environment.remove_variable(name);
    }
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "auth.getStatus", "params": {}}).to_string();
    let framed_request = format!("Content-Length: {}\r\n\r\n{request}", request.len());
    invocation.run_query(launch, &framed_request, |output| {
        read_response(BufReader::new(output.take(limits::MIB as u64)))
    })
}

fn read_response(mut output: impl BufRead) -> io::Result<Value> {
    let mut content_length = 0;
    loop {
        let mut header = String::new();
        if output.read_line(&mut header)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(number) = header.strip_prefix("Content-Length:") {
            content_length = number.trim().parse().map_err(io::Error::other)?;
        } else if header.trim().is_empty() && content_length > 0 {
            let mut message: Value =
                serde_json::from_reader((&mut output).take(std::mem::take(&mut content_length)))?;
            if let Some(result) = message.get_mut("result") {
                return Ok(result.take());
            } else if let Some(error) = message.get("error") {
                return Err(io::Error::other(error.to_string()));
            }
        }
    }
}
