//! An isolated environment for the real programs: a home directory, a git project and environment variables.

mod bare;
mod hosts;
mod lead;
pub mod programs;
pub mod steps;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::time::Duration;
use std::{env, fs};

pub use bare::UnsupervisedCopilot;
use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};
use copilot_supervisor::fixture::model::ScriptedModel;
pub use hosts::RealHost;
pub use lead::{LeadActions, assert_completed, get_completed_text, get_only_approval};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
pub use programs::find_pinned_program;
use serde_json::json;

use super::mocks::github::{CatalogModel, MODEL, MockGitHub, format_token};
use super::mocks::proxy::Proxy;
use crate::support::{BINARY, TestProject};

pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct RealAgentHarness {
    pub test_project: TestProject,
    pub model: ScriptedModel,
    /// The complete environment of every program that the harness starts.
    pub env: BTreeMap<&'static str, OsString>,
    refusing_proxy: Proxy,
}

impl Deref for RealAgentHarness {
    type Target = TestProject;

    fn deref(&self) -> &TestProject {
        &self.test_project
    }
}

impl RealAgentHarness {
    /// Creates an environment whose Copilot uses the scripted model and has no account.
    pub fn new() -> Self {
        let mut harness = Self {
            test_project: TestProject::new(),
            model: ScriptedModel::start_server().unwrap(),
            env: BTreeMap::new(),
            refusing_proxy: Proxy::start_refusing_proxy(),
        };
        harness.isolate_environment();
        harness.set_variable("COPILOT_SUPERVISOR_LOG", "warn");
        harness.set_variables(harness.model.build_copilot_environment());
        harness.write_config("");
        harness.run_git("init");
        static UNPACK: Once = Once::new();
        UNPACK.call_once_force(|_| {
            _ = run_expecting_success(harness.build_command(find_pinned_program("copilot")).arg("--help"))
        });
        harness
    }

    /// Creates an environment whose Copilot must sign in to the mock GitHub.
    pub fn with_signed_out_account() -> (Self, MockGitHub) {
        Self::with_github(MockGitHub::start_server(&[]))
    }

    /// Creates an environment whose account has the two default models and `more`.
    pub fn with_signed_in_account(more: &[CatalogModel]) -> (Self, MockGitHub) {
        let (mut harness, github) = Self::with_github(MockGitHub::start_server(more));
        harness.set_variable("COPILOT_GITHUB_TOKEN", format_token("someone"));
        (harness, github)
    }

    fn with_github(github: MockGitHub) -> (Self, MockGitHub) {
        let mut harness = Self::new();
        for (name, _) in harness.model.build_copilot_environment() {
            harness.env.remove(name);
        }
        let ca = harness.root.join("ca.pem");
        harness.write_file(&ca, &github.ca_pem);
        harness.set_variable("SSL_CERT_FILE", ca);
        harness.set_variable("COPILOT_GH_HOST", github.get_address().to_string());
        harness.set_variable("COPILOT_MODEL", MODEL);
        (harness, github)
    }

    /// Blocks access to the network, the user's keychain and the user's `gh`.
    fn isolate_environment(&mut self) {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = [self.root.join("bin")].into_iter().chain(programs::list_bin_directories());
        self.set_variable("PATH", env::join_paths(path.chain(env::split_paths(&inherited))).unwrap());
        self.set_variable("HOME", self.home.clone());
        fs::create_dir(self.root.join("tmp")).unwrap();
        self.set_variable("TMPDIR", self.root.join("tmp"));
        self.set_variable("XDG_CACHE_HOME", programs::get_shared_cache_directory());
        self.set_variable("COPILOT_AUTO_UPDATE", "false");
        self.set_variable("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}/bus", self.root.display()));
        self.set_variables(self.refusing_proxy.build_environment());
        self.install_script("gh", "exit 1");
    }

    pub fn set_variable(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.env.insert(name, value.into());
    }

    pub fn set_variables(&mut self, variables: impl IntoIterator<Item = (&'static str, String)>) {
        self.env.extend(variables.into_iter().map(|(name, value)| (name, value.into())));
    }

    /// Writes a file and its parent directories. A relative `path` is resolved against the project root.
    pub fn write_file(&self, path: impl AsRef<Path>, content: impl ToString) {
        self.test_project.write_file(path.as_ref().to_str().unwrap(), content.to_string());
    }

    pub fn read_file(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    pub fn has_file(&self, path: impl AsRef<Path>) -> bool {
        self.project.join(path).exists()
    }

    /// Writes `script` as the executable `name` in the first `PATH` directory.
    pub fn install_script(&self, name: &str, script: &str) {
        let program = self.root.join("bin").join(name);
        self.write_file(&program, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Replaces the supervisor's configuration. Unlike in `TestProject`, Copilot remains the default agent.
    pub fn write_config(&self, toml: &str) {
        self.write_file(self.get_config_path(), toml);
    }

    pub fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.project).stdin(Stdio::null());
        command
    }

    /// Starts the supervisor under the scripted host.
    pub fn connect_client(&self) -> McpHost {
        McpHost::connect_to_server(
            self.build_command(BINARY).args(self.build_global_arguments()),
            McpLifecycle::Modern,
        )
        .unwrap()
    }

    /// Starts the supervisor with all tools, under a host called `name`.
    pub fn connect_named_client(&self, name: &str) -> McpHost {
        let mut server = self.build_command(BINARY);
        server.args(self.build_global_arguments()).arg("--toolsets=all");
        McpHost::connect_with_identity(&mut server, McpLifecycle::Modern, name, json!({})).unwrap()
    }

    /// Returns the sorted tool names in the latest model request.
    pub fn list_offered_tools(&self) -> Vec<String> {
        let request = self.model.list_requests().pop().unwrap();
        let tools = request["tools"].as_array().into_iter().flatten();
        let mut names: Vec<_> =
            tools.map(|tool| tool["function"]["name"].as_str().unwrap().to_owned()).collect();
        names.sort();
        names
    }
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
pub fn run_expecting_success(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
    assert!(output.status.success(), "{:?}: {output:?}", command.get_program());
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A child process that is terminated on drop, including during a panic.
pub struct ChildGuard(pub Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            // Sends SIGTERM instead of SIGKILL, so that a wrapper can forward the signal to its child.
            _ = kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGTERM);
            _ = self.0.wait();
        }
    }
}
