//! Validates the tables that name programs and models: agents, their MCP servers, and routing.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

use super::error::{ConfigError, ConfigErrorKind};
use super::tables::AgentTable;
use super::{AgentSettings, ConfigSource, ServerSettings};
use crate::api::{RoutingSettings, ToolSpec};
use crate::os::http;
use crate::text;

const COPILOT: &str = "copilot";
const OPTIONAL_COPILOT_TOOLS: [&str; 9] = [
    "web_fetch",
    "semantic_code_search",
    "task",
    "read_agent",
    "list_agents",
    "write_agent",
    "list_bash",
    "skill",
    "sql",
];
const ROUTES: [&str; 6] = ["review", "correctness", "sparring", "small", "normal", "complex"];

#[derive(Deserialize, Default, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerTable {
    /// The program and arguments of a stdio server.
    #[schemars(with = "Option<Vec<String>>")]
    command: Option<Spanned<Vec<String>>>,
    #[schemars(with = "BTreeMap<String, String>")]
    env: BTreeMap<Spanned<String>, String>,
    #[schemars(with = "Vec<String>")]
    pass_env: Vec<Spanned<String>>,
    /// The endpoint of a Streamable HTTP server. `${NAME}` is replaced by an environment variable.
    #[schemars(with = "Option<String>")]
    url: Option<Spanned<String>>,
    /// Headers for each request to `url`. `${NAME}` is replaced by an environment variable.
    // Untyped, because serde's type errors quote the value, which may be a secret.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    headers: Option<Spanned<toml::Value>>,
    #[schemars(with = "Vec<String>")]
    tools: Vec<Spanned<String>>,
}

/// Formats the line that `trust` shows for an agent. The destructuring is exhaustive, so that no key is omitted.
pub(super) fn format_agent_summary(name: &str, settings: &AgentSettings) -> String {
    let AgentSettings { command, env, pass_env, profile, provider, tools, auth_method, approval_mode } =
        settings;
    let mut summary = format!("agent {name}: {}", format_program(command, env, pass_env));
    if let Some(profile) = profile {
        summary += &format!(", as {profile}");
    }
    if let Some(provider) = provider {
        summary +=
            &format!(", sending to {} with your {:?}", provider.base_url, provider.api_key_env.as_slice());
    }
    if let Some(auth_method) = auth_method {
        summary += &format!(", auth_method {auth_method:?}");
    }
    if let Some(approval_mode) = approval_mode {
        summary += &format!(", approval_mode {approval_mode:?}");
    }
    summary + &format_tools(tools)
}

/// Formats the line that `trust` shows for an MCP server.
pub(super) fn format_server_summary(name: &str, settings: &ServerSettings) -> String {
    let ServerSettings { program, url, headers, tools } = settings;
    let transport = match url {
        // A literal header value may be a secret, so only the names are shown.
        Some(url) => {
            let header_names = Vec::from_iter(headers.keys());
            format!("connects to {url:?}, with the headers {header_names:?} and your {:?}", program.pass_env)
        }
        None => format_program(&program.command, &program.env, &program.pass_env),
    };
    format!("MCP server {name}: {transport}{}", format_tools(tools))
}

fn format_program(command: &[String], env: &BTreeMap<String, String>, pass_env: &[String]) -> String {
    format!("runs {command:?}, with {env:?} and your {pass_env:?}")
}

fn format_tools(tools: &[String]) -> String {
    tools.iter().map(|tool| format!(", tool {tool}")).collect()
}

impl ConfigSource {
    pub(super) fn parse_agent(
        &self,
        name: &Spanned<String>,
        table: AgentTable,
        known_agents: &[&str],
    ) -> Result<AgentSettings, ConfigError> {
        let profile = table.profile.as_ref().unwrap_or(name);
        let is_known = known_agents.contains(&profile.get_ref().as_str());
        let is_copilot = profile.get_ref() == COPILOT;
        if table.profile.is_some() && (!is_known || known_agents.contains(&name.get_ref().as_str())) {
            let known_agents = known_agents.iter().map(ToString::to_string).collect();
            return Err(self.build_error(profile.span(), ConfigErrorKind::InvalidProfile { known_agents }));
        }
        if !is_copilot && (table.provider.is_some() || !table.tools.is_empty()) {
            return Err(self.build_error(name.span(), ConfigErrorKind::CopilotOnlyKey));
        }
        for tool in &table.tools {
            if !OPTIONAL_COPILOT_TOOLS.contains(&tool.get_ref().as_str()) {
                let hint = text::format_suggestion(tool.get_ref(), OPTIONAL_COPILOT_TOOLS);
                let kind = ConfigErrorKind::UnknownOptionalTool { name: tool.to_string(), hint };
                return Err(self.build_error(tool.span(), kind));
            }
        }
        if is_known && !is_copilot && table.approval_mode.is_some() {
            let kind = ConfigErrorKind::FixedApprovalMode { profile: profile.to_string() };
            return Err(self.build_error(name.span(), kind));
        }
        for (key, value) in [("auth_method", &table.auth_method), ("approval_mode", &table.approval_mode)] {
            if value.as_ref().is_some_and(|value| value.trim().is_empty()) {
                return Err(
                    self.build_error(name.span(), ConfigErrorKind::EmptyId { key, agent: name.to_string() })
                );
            }
        }
        self.parse_program("agent", name, table, is_known)
    }

    pub(super) fn parse_server(
        &self,
        name: &Spanned<String>,
        table: ServerTable,
    ) -> Result<ServerSettings, ConfigError> {
        for name in table.tools.iter().chain([name]) {
            if !ToolSpec::is_valid_name(name.get_ref()) {
                return Err(self
                    .build_error(name.span(), ConfigErrorKind::InvalidToolName { name: name.to_string() }));
            }
        }
        let error_kind = if name.get_ref() == "supervisor" {
            ConfigErrorKind::ReservedServerName
        } else if table.command.is_some() == table.url.is_some() {
            ConfigErrorKind::AmbiguousTransport
        } else if table.url.is_some() && !(table.env.is_empty() && table.pass_env.is_empty()) {
            ConfigErrorKind::EnvironmentWithUrl
        } else if table.url.is_none() && table.headers.is_some() {
            ConfigErrorKind::HeadersWithoutUrl
        } else if table.tools.is_empty() {
            ConfigErrorKind::MissingServerTools
        } else {
            return self.parse_server_transport(name, table);
        };
        Err(self.build_error(name.span(), error_kind))
    }

    fn parse_server_transport(
        &self,
        name: &Spanned<String>,
        table: ServerTable,
    ) -> Result<ServerSettings, ConfigError> {
        let ServerTable { command, env, pass_env, url, headers, tools } = table;
        let tools = remove_spans(tools);
        let Some(url) = url else {
            let table = AgentTable { command, env, pass_env, ..AgentTable::default() };
            let program = self.parse_program("server", name, table, false)?;
            return Ok(ServerSettings { program, url: None, headers: BTreeMap::new(), tools });
        };
        let headers = match headers {
            Some(headers) => headers
                .get_ref()
                .clone()
                .try_into()
                .map_err(|_| self.build_error(headers.span(), ConfigErrorKind::InvalidHeaders))?,
            None => BTreeMap::new(),
        };
        let pass_env = http::validate_templates(url.get_ref(), &headers).map_err(|error| {
            let kind =
                ConfigErrorKind::InvalidTemplate { name: name.to_string(), message: error.to_string() };
            self.build_error(name.span(), kind)
        })?;
        let program = AgentSettings { pass_env, ..AgentSettings::default() };
        Ok(ServerSettings { program, url: Some(url.into_inner()), headers, tools })
    }

    pub(super) fn parse_routing(
        &self,
        table: Spanned<RoutingSettings>,
        agent_names: &[&str],
    ) -> Result<RoutingSettings, ConfigError> {
        let span = table.span();
        let routing = table.into_inner();
        if let Some(name) = routing.routes.keys().find(|name| !ROUTES.contains(&name.as_str())) {
            let hint = text::format_suggestion(name, ROUTES);
            return Err(self.build_error(span, ConfigErrorKind::UnknownRoute { name: name.clone(), hint }));
        }
        if let Some(name) = &routing.agent {
            self.require_agent(name, span, agent_names)?;
        }
        Ok(routing)
    }

    pub(super) fn require_agent(
        &self,
        name: &str,
        span: Range<usize>,
        agent_names: &[&str],
    ) -> Result<(), ConfigError> {
        if agent_names.contains(&name) {
            return Ok(());
        }
        let hint = text::format_suggestion(name, agent_names.iter().copied());
        Err(self.build_error(span, ConfigErrorKind::UnknownAgent { name: name.into(), hint }))
    }

    fn parse_program(
        &self,
        table_kind: &'static str,
        name: &Spanned<String>,
        table: AgentTable,
        has_default_command: bool,
    ) -> Result<AgentSettings, ConfigError> {
        let has_program = match &table.command {
            Some(command) => command.get_ref().first().is_some_and(|program| !program.is_empty()),
            None => has_default_command,
        };
        if !has_program {
            let span = table.command.map_or(name.span(), |command| command.span());
            return Err(self
                .build_error(span, ConfigErrorKind::MissingProgram { table_kind, name: name.to_string() }));
        }
        for variable in table.env.keys().chain(&table.pass_env) {
            let name = variable.get_ref();
            if name.is_empty() || name == "*" || name.contains(['=', '\0', ' ']) {
                let kind = ConfigErrorKind::InvalidVariableName { name: name.clone() };
                return Err(self.build_error(variable.span(), kind));
            }
        }
        Ok(AgentSettings {
            command: table.command.map_or_default(Spanned::into_inner),
            env: table.env.into_iter().map(|(name, value)| (name.into_inner(), value)).collect(),
            pass_env: remove_spans(table.pass_env),
            profile: table.profile.map(Spanned::into_inner),
            provider: table.provider,
            tools: remove_spans(table.tools),
            auth_method: table.auth_method,
            approval_mode: table.approval_mode,
        })
    }
}

fn remove_spans(values: Vec<Spanned<String>>) -> Vec<String> {
    values.into_iter().map(Spanned::into_inner).collect()
}
