//! The agents that can be started: built-in agents and configured agents.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::profile::{DEFAULT_DESCRIPTOR, FIXTURE_DESCRIPTOR};
use super::profiles::{BUILT_IN_PROFILES, copilot};
use super::{Agent, Environment, UserMcpServer, subcommands};
use crate::api::{Code, Result};
use crate::config::{AgentSettings, ServerSettings};
use crate::text;

/// The name of the built-in agent that runs GitHub Copilot CLI, which is the default agent.
pub(crate) const COPILOT_AGENT_NAME: &str = copilot::DESCRIPTOR.name;

pub(crate) struct AgentCatalog {
    agents: Vec<Arc<Agent>>,
    /// The user's MCP servers, which all agents share.
    servers: Arc<[UserMcpServer]>,
}

impl AgentCatalog {
    /// The names of the agents that need no `command` in the configuration.
    pub(crate) const BUILT_IN: [&str; BUILT_IN_PROFILES.len()] = {
        let mut names = [""; BUILT_IN_PROFILES.len()];
        let mut index = 0;
        while index < names.len() {
            names[index] = BUILT_IN_PROFILES[index].name;
            index += 1;
        }
        names
    };

    /// `user_state_directory` stores the state that all of a user's projects share.
    pub(crate) fn new(
        agent_settings: &BTreeMap<String, AgentSettings>,
        server_settings: &BTreeMap<String, ServerSettings>,
        host_environment: &Environment,
        user_state_directory: &Path,
    ) -> Self {
        let servers = build_servers(server_settings, host_environment);
        let mut agent_settings = agent_settings.clone();
        for name in Self::BUILT_IN {
            agent_settings.entry(name.into()).or_default();
        }
        let mut agents = Vec::new();
        for (name, settings) in agent_settings {
            let profile_name = settings.profile.as_ref().unwrap_or(&name);
            let descriptor = BUILT_IN_PROFILES
                .into_iter()
                .find(|descriptor| descriptor.name == profile_name)
                .unwrap_or(&DEFAULT_DESCRIPTOR);
            let profile = (descriptor.create_profile)(host_environment, user_state_directory);
            agents.push(Arc::new(Agent::new(name, settings, profile, servers.clone(), host_environment)));
        }
        Self { agents, servers }
    }

    /// Builds a catalog whose only agent is the fixture, a subcommand of `helper_executable`.
    pub(crate) fn build_fixture_catalog(
        helper_executable: &Path,
        server_settings: &BTreeMap<String, ServerSettings>,
        host_environment: &Environment,
    ) -> Self {
        let servers = build_servers(server_settings, host_environment);
        let command =
            vec![helper_executable.to_string_lossy().into_owned(), subcommands::FIXTURE_AGENT.into()];
        let settings = AgentSettings { command, ..AgentSettings::default() };
        // The fixture stores no user state.
        let profile = (FIXTURE_DESCRIPTOR.create_profile)(host_environment, Path::new(""));
        let agent =
            Agent::new(FIXTURE_DESCRIPTOR.name.into(), settings, profile, servers.clone(), host_environment);
        Self { agents: vec![Arc::new(agent)], servers }
    }

    /// Iterates over the environment variables that the agents' profiles read or pass on.
    pub(crate) fn iter_profile_variables(&self) -> impl Iterator<Item = &str> {
        self.agents.iter().flat_map(|agent| {
            let descriptor = agent.profile.get_descriptor();
            descriptor.agent_variables.iter().chain(descriptor.host_variables).copied()
        })
    }

    pub(crate) fn list_agents(&self) -> &[Arc<Agent>] {
        &self.agents
    }

    pub(crate) fn find_agent(&self, name: &str) -> Result<Arc<Agent>> {
        let names: Vec<_> = self.agents.iter().map(|agent| agent.name.as_str()).collect();
        let name = text::normalize_name(name, &names);
        self.agents.iter().find(|agent| agent.name == name).cloned().ok_or_else(|| {
            Code::InvalidArgument.error(format!("Unknown agent `{name}`. Valid: {}.", names.join(", ")))
        })
    }

    /// Iterates over the secret values that agents and MCP servers receive.
    pub(crate) fn iter_secrets(&self) -> impl Iterator<Item = String> {
        let server_secrets = self.servers.iter().flat_map(UserMcpServer::list_secrets);
        self.agents.iter().flat_map(|agent| agent.list_secrets()).chain(server_secrets)
    }

    /// Lists the files and directories in which the built-in agents store their logins.
    pub(crate) fn list_login_paths(
        host_environment: &Environment,
        user_state_directory: &Path,
    ) -> Vec<PathBuf> {
        BUILT_IN_PROFILES
            .iter()
            .flat_map(|descriptor| {
                (descriptor.create_profile)(host_environment, user_state_directory).list_login_paths()
            })
            .collect()
    }
}

fn build_servers(
    server_settings: &BTreeMap<String, ServerSettings>,
    host_environment: &Environment,
) -> Arc<[UserMcpServer]> {
    let mut servers = Vec::new();
    for (name, ServerSettings { program, url, headers, tools }) in server_settings {
        servers.push(UserMcpServer {
            name: name.clone(),
            command: program.command.clone(),
            environment: host_environment.build_agent_environment(&[], program),
            passed_by_name: program.pass_env.clone(),
            url: url.clone(),
            headers: headers.clone(),
            tools: tools.clone(),
        });
    }
    servers.into()
}
