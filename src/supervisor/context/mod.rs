//! The values that are fixed for a supervisor's lifetime, and the per-session values that derive from them.

mod config_reloader;
mod directories;
mod enclosing;
mod project_files;
mod sandbox_policy_builder;
mod session_context;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use config_reloader::BaseConfig;
pub use config_reloader::{ConfigReloader, ConfigSnapshot};
pub(crate) use directories::{Directories, UserDirectories};
pub(super) use sandbox_policy_builder::build_sandbox;
pub(super) use session_context::{SessionContext, WorkspaceSource};

use crate::agent::{self, AgentCatalog, COPILOT_AGENT_NAME, Environment, FIXTURE_AGENT_NAME};
use crate::api::{Code, Result};
use crate::config::{AgentSettings, Config, ConfigSource, Retention};
use crate::gate::Limits;
use crate::os::executable::ExecutableSnapshot;
use crate::policy::{PolicyContext, Rule, RuleAction};
use crate::sandbox::{SandboxBackend, SandboxMode};
use crate::secrets::Masker;

/// The options that all front ends share. Each has a default.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The project directory. The default is the current directory.
    pub project_root: Option<PathBuf>,
    /// The directory of the store. It must not overlap the project. The default is in the user's state directory.
    pub state_dir: Option<PathBuf>,
    /// The user's configuration file, overriding the default path. The file must exist.
    pub config_file: Option<PathBuf>,
    /// Whether the built-in deterministic agent is the only agent.
    pub fixture: bool,
    /// Whether requests are routed to the human instead of the lead.
    pub asks_human: bool,
    /// Command prefixes that are allowed in addition to those in the configuration.
    pub allowed_commands: Vec<String>,
}

/// The executable that serves as each agent's process reaper, hook and tool bridge.
pub struct Helper(Option<PathBuf>);

impl Helper {
    /// Uses an installed `copilot-supervisor`, which must have the version of this library.
    pub fn at(program: impl Into<PathBuf>) -> Self {
        Self(Some(program.into()))
    }

    pub(crate) fn from_current_executable() -> Self {
        Self(None)
    }

    fn resolve_executable(self) -> Result<PathBuf> {
        self.0.map_or_else(std::env::current_exe, std::fs::canonicalize).map_err(|error| {
            Code::AgentUnavailable.error(format!("Cannot find the copilot-supervisor program: {error}."))
        })
    }
}

/// One agent in a listing.
#[derive(serde::Serialize)]
pub struct AgentRow {
    pub name: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub default: bool,
    /// The reason why the agent cannot start, with a hint for installing it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

/// The values that are fixed for a supervisor's lifetime.
#[doc(hidden)]
pub struct RuntimeContext {
    pub directories: Directories,
    pub limits: Limits,
    pub masker: Arc<Masker>,
    pub config_reloader: Arc<ConfigReloader>,
    pub default_agent: String,
    pub(super) retention: Retention,
    pub(super) catalog: AgentCatalog,
    /// The digest of the project's configuration file, if the catalog has agents from that file.
    pub(super) agents_digest: Option<String>,
    pub(super) helper_executable: PathBuf,
    helper_snapshot: ExecutableSnapshot,
    options: Options,
    /// The back end that was selected for a mode. It is cached because probing is slow.
    cached_backend: Mutex<Option<(SandboxMode, Option<SandboxBackend>)>>,
}

impl RuntimeContext {
    /// Loads the configuration, with the current executable as the helper.
    pub fn load_context(options: &Options) -> Result<Self> {
        Self::with_helper(Helper::from_current_executable(), options)
    }

    pub(super) fn with_helper(helper: Helper, options: &Options) -> Result<Self> {
        let directories = Directories::locate_directories(options)?;
        let mut user_config = load_user_config(options, &directories.user)?;
        for command in &options.allowed_commands {
            user_config.rules.push(Rule {
                origin: "--allow".into(),
                decision: RuleAction::Allow,
                commands: vec![command.clone()],
                ..Rule::default()
            });
        }
        let base_config = build_base_config(options, &directories, user_config);
        Self::new(helper, options, base_config, directories)
    }

    /// Reads no configuration file. Commands that evaluate no request use this, so that the human can still
    /// decide while a configuration is invalid.
    pub fn load_without_rules(options: &Options) -> Result<Self> {
        let directories = Directories::locate_directories(options)?;
        let mut user_config = Config::default();
        // The default limits could delete history that the unread configuration retains.
        user_config.retention = Retention { max_age: None, max_bytes: None };
        let mut base_config = build_base_config(options, &directories, user_config);
        // The state directory contains no project configuration.
        base_config.directories.project = directories.state.clone();
        base_config.directories.enclosing.clear();
        Self::new(Helper::from_current_executable(), options, base_config, directories)
    }

    fn new(
        helper: Helper,
        options: &Options,
        base_config: BaseConfig,
        directories: Directories,
    ) -> Result<Self> {
        let config_reloader = ConfigReloader::load_config(base_config)?;
        let config_snapshot = config_reloader.load_snapshot()?;
        let config = &config_snapshot.config;
        let environment = Environment::from_current_process();
        let helper_executable = helper.resolve_executable()?;
        let catalog = if options.fixture {
            AgentCatalog::build_fixture_catalog(&helper_executable, &config.servers, &environment)
        } else {
            AgentCatalog::new(&config.agents, &config.servers, &environment, &directories.user.state)
        };
        let default_agent = if options.fixture {
            FIXTURE_AGENT_NAME
        } else {
            config.default_agent.as_deref().unwrap_or(COPILOT_AGENT_NAME)
        };
        Ok(Self {
            directories,
            limits: config.limits,
            masker: Arc::new(Masker::new(catalog.iter_secrets())),
            config_reloader: Arc::new(config_reloader),
            default_agent: default_agent.into(),
            retention: config.retention,
            catalog,
            agents_digest: config_snapshot.get_agents_digest().map(Into::into),
            helper_snapshot: ExecutableSnapshot::new(&helper_executable),
            helper_executable,
            options: options.clone(),
            cached_backend: Mutex::default(),
        })
    }

    /// Builds a context with the same Copilot and sandbox but no rules, for the project in `directory/project`.
    /// `variables` point Copilot to the built-in mock model.
    pub fn build_self_test_context(&self, directory: &Path, variables: &[(&str, String)]) -> Result<Self> {
        let config_snapshot = self.config_reloader.load_snapshot()?;
        let copilot_settings =
            config_snapshot.config.agents.get(COPILOT_AGENT_NAME).cloned().unwrap_or_default();
        let mut user_config = Config::default();
        user_config
            .agents
            .insert(COPILOT_AGENT_NAME.into(), build_self_test_settings(copilot_settings, variables));
        user_config.sandbox = config_snapshot.config.sandbox.clone();
        user_config.limits.handshake_timeout = self.limits.handshake_timeout;
        let options = Options {
            project_root: Some(directory.join("project")),
            state_dir: Some(directory.join("state")),
            fixture: self.is_fixture(),
            ..Options::default()
        };
        let directories = Directories::locate_directories(&options)?;
        let base_config = build_base_config(&options, &directories, user_config);
        Self::new(Helper::at(&self.helper_executable), &options, base_config, directories)
    }

    /// Lists the environment variables that a host must forward for the supervisor and the user's agents.
    pub fn list_variable_names(options: &Options) -> Result<Vec<String>> {
        let user_directories = UserDirectories::locate_directories(options)?;
        let environment = Environment::from_current_process();
        let config = load_user_config(options, &user_directories)?;
        let programs = config.agents.values().chain(config.servers.values().map(|server| &server.program));
        let configured_names = programs.flat_map(|program| {
            program.pass_env.iter().chain(program.provider.iter().flat_map(|provider| &provider.api_key_env))
        });
        let catalog = AgentCatalog::new(
            &Default::default(),
            &Default::default(),
            &environment,
            &user_directories.state,
        );
        Ok(environment.list_forwarded_names(
            catalog.iter_profile_variables().chain(configured_names.map(String::as_str)),
        ))
    }

    /// See [`Directories::find_enclosing_project`].
    pub(crate) fn find_enclosing_project(&self) -> Option<Options> {
        self.directories.find_enclosing_project(&self.options)
    }

    pub fn is_fixture(&self) -> bool {
        self.default_agent == FIXTURE_AGENT_NAME
    }

    /// Lists the agents in the catalog. Performs blocking file I/O.
    pub fn list_agents(&self) -> Vec<AgentRow> {
        let mut rows = Vec::new();
        for agent in self.catalog.list_agents() {
            rows.push(AgentRow {
                name: agent.name.clone(),
                default: agent.name == self.default_agent,
                unavailable: agent.find_unavailability_reason(),
            });
        }
        rows
    }

    /// Builds the command that signs Copilot in for all projects.
    pub fn build_login_command(options: &Options) -> Result<Command> {
        let user_directories = UserDirectories::locate_directories(options)?;
        let environment = Environment::from_current_process();
        let config = load_user_config(options, &user_directories)?;
        let catalog =
            AgentCatalog::new(&config.agents, &Default::default(), &environment, &user_directories.state);
        agent::build_login_command(
            &*catalog.find_agent(COPILOT_AGENT_NAME)?,
            &environment,
            &user_directories.state,
        )
    }
}

/// Clears the user's keys and tokens, and exempts the loopback address from any proxy.
fn build_self_test_settings(mut settings: AgentSettings, variables: &[(&str, String)]) -> AgentSettings {
    let environment = Environment::from_current_process();
    let names = environment.iter_variables().map(|(name, _)| name).chain(settings.env.keys());
    let credential_names: Vec<_> = names
        .filter(|name| name.starts_with("COPILOT_PROVIDER_") || name.ends_with("_TOKEN"))
        .cloned()
        .collect();
    for name in credential_names {
        settings.env.insert(name, String::new());
    }
    for name in ["NO_PROXY", "no_proxy"] {
        settings.env.insert(name.into(), "127.0.0.1".into());
    }
    for (name, value) in variables {
        settings.env.insert((*name).into(), value.clone());
    }
    AgentSettings { provider: None, tools: Vec::new(), ..settings }
}

fn build_base_config(options: &Options, directories: &Directories, user_config: Config) -> BaseConfig {
    let mut denied_paths =
        AgentCatalog::list_login_paths(&Environment::from_current_process(), &directories.user.state);
    denied_paths.extend([
        directories.state.clone(),
        directories.work.clone(),
        directories.user.state.clone(),
    ]);
    let policy_context = PolicyContext {
        workspace: directories.project.clone(),
        home: Some(directories.user.home.clone()),
        denied_directories: directories.resolve_paths(&denied_paths),
        control_files: PolicyContext::resolve_gate_controls(&directories.project)
            .chain([directories.user.config_file.clone()])
            .collect(),
        allowed_secret_files: directories.resolve_paths(&user_config.allowed_secret_files),
    };
    BaseConfig {
        user_config,
        directories: directories.clone(),
        policy_context,
        asks_human: options.asks_human,
        initial_agents: Vec::new(),
    }
}

/// Loads the user's configuration. A missing file is an error only if `options.config_file` is set.
fn load_user_config(options: &Options, directories: &UserDirectories) -> Result<Config> {
    if options.config_file.is_none() && matches!(directories.config_file.try_exists(), Ok(false)) {
        return Ok(Config::default());
    }
    let source = ConfigSource::read_file(options.config_file.as_ref().unwrap_or(&directories.config_file))?;
    let base_directory = directories.config_file.parent().unwrap_or(Path::new("/"));
    source.parse_config(&AgentCatalog::BUILT_IN, base_directory, &directories.home)
}
