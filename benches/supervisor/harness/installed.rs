//! Locates the third-party programs that `scripts/bench-peers` installs, and isolates their environment.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use copilot_supervisor::fixture::model::http::{self, HttpListener, HttpResponse};

use super::environment::BenchEnvironment;
use crate::Result;

/// A proxy that rejects every request, so that update checks and telemetry cannot reach the network.
pub struct OfflineProxy(HttpListener);

pub fn find_tool(path: &str) -> Result<PathBuf> {
    let path = get_tools_directory().join(path);
    if path.exists() {
        Ok(path)
    } else {
        Err(format!("{} is missing: run scripts/bench-peers", path.display()).into())
    }
}

fn get_tools_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools")
}

/// Builds a `PATH` that starts with the stub directory.
pub fn build_search_path(environment: &BenchEnvironment) -> Result<OsString> {
    let inherited_path = env::var_os("PATH").unwrap_or_default();
    let leading_directories = [get_stub_directory(environment), get_tools_directory().join("node/bin")];
    Ok(env::join_paths(leading_directories.into_iter().chain(env::split_paths(&inherited_path)))?)
}

fn get_stub_directory(environment: &BenchEnvironment) -> PathBuf {
    environment.get_home_directory().join("bin")
}

impl OfflineProxy {
    pub fn start_listener() -> Result<Self> {
        Ok(Self(HttpListener::start_serving(|stream| {
            http::serve_request(stream, |_| HttpResponse::build_not_found())
        })?))
    }

    /// Adds the proxy and the search path to the environment of `command`.
    pub fn isolate_command(&self, mut command: Command, environment: &BenchEnvironment) -> Result<Command> {
        let proxy = format!("http://{}", self.0.get_address());
        command
            .env("PATH", build_search_path(environment)?)
            .envs([("HTTP_PROXY", proxy.as_str()), ("HTTPS_PROXY", &proxy), ("NO_PROXY", "127.0.0.1")])
            // This socket does not exist, so the program cannot reach the user's keychain.
            .env(
                "DBUS_SESSION_BUS_ADDRESS",
                format!("unix:path={}/bus", environment.get_home_directory().display()),
            )
            .stderr(Stdio::null());
        Ok(command)
    }
}

/// Installs `script` as the program `name`, in the first directory of `PATH`.
pub fn install_stub(environment: &BenchEnvironment, name: &str, script: &str) -> Result<()> {
    let program = get_stub_directory(environment).join(name);
    fs::create_dir_all(get_stub_directory(environment))?;
    fs::write(&program, format!("#!/bin/sh\n{script}\n"))?;
    Ok(fs::set_permissions(program, fs::Permissions::from_mode(0o755))?)
}
