//! The tools that the supervisor offers to a session: `ask`, the tools that the caller supplies, and the tools
//! of the user's MCP servers. The agent reaches each server through a bridge, which submits every call.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::http_client::HttpClient;
use crate::agent::mcp_server::{Endpoint, UserMcpServer};
use crate::agent::{LaunchConfig, subcommands};
use crate::api::{Access, Code, Result, Tool, ToolSpec};

const BUILT_IN_SERVER_NAME: &str = "supervisor";
/// Maximum delay of an agent's shutdown by the termination of its HTTP sessions.
const DISCONNECT_TIMEOUT: Duration = Duration::from_millis(300);

pub(in crate::agent) struct ToolRegistry {
    built_in_tools: Vec<BuiltInTool>,
    servers: Arc<[UserMcpServer]>,
    /// The HTTP clients by server name. Running in the supervisor keeps credentials outside the sandbox.
    http_clients: OnceLock<BTreeMap<String, HttpClient>>,
}

/// A tool of the server `BUILT_IN_SERVER_NAME`.
struct BuiltInTool {
    spec: ToolSpec,
    /// `None` for `ask`.
    implementation: Option<Arc<dyn Tool>>,
}

/// The component that executes a tool's calls.
#[derive(Clone, Copy)]
pub(super) enum ToolHandler<'a> {
    Ask,
    Supplied(&'a dyn Tool),
    HttpServer(&'a HttpClient),
    /// The bridge forwards the call to a server that it has started in the sandbox.
    StdioServer,
}

/// The command with which the agent starts a bridge as a stdio MCP server.
pub(in crate::agent) struct BridgeCommand {
    pub name: String,
    pub program: PathBuf,
    pub arguments: Vec<String>,
}

/// The tools that one bridge serves.
#[derive(Serialize, Deserialize)]
pub(crate) enum BridgeConfig {
    /// The values are the definitions of tools whose calls the supervisor executes.
    Own(Vec<Value>),
    /// The bridge starts a stdio server, and exposes only `tools`.
    Upstream {
        command: Vec<String>,
        environment: BTreeMap<String, String>,
        folder: PathBuf,
        tools: Vec<String>,
    },
}

impl LaunchConfig {
    pub(in crate::agent) fn build_tool_registry(&self) -> ToolRegistry {
        let mut built_in_tools = Vec::new();
        let mut servers = Arc::default();
        if self.access != Access::None {
            built_in_tools.push(BuiltInTool { spec: build_ask_tool_spec(), implementation: None });
            servers = self.agent.servers.clone();
        }
        for tool in &self.tools {
            built_in_tools.push(BuiltInTool { spec: tool.spec(), implementation: Some(tool.clone()) });
        }
        ToolRegistry { built_in_tools, servers, http_clients: OnceLock::new() }
    }

    /// Lists one bridge for each server that has tools.
    pub(in crate::agent) fn list_bridges(&self) -> Vec<BridgeCommand> {
        let tool_registry = self.build_tool_registry();
        let mut server_names: Vec<_> = tool_registry.iter_tool_names().map(|(server, _)| server).collect();
        server_names.dedup();
        let session_directory = self.session_directory.to_string_lossy();
        let build_bridge = |server_name: &str| BridgeCommand {
            name: server_name.into(),
            program: self.helper_executable.clone(),
            arguments: [subcommands::BRIDGE, &session_directory, server_name].map(String::from).into(),
        };
        server_names.into_iter().map(build_bridge).collect()
    }
}

impl ToolRegistry {
    /// Iterates over pairs of a server name and a tool name, grouped by server.
    pub(crate) fn iter_tool_names(&self) -> impl Iterator<Item = (&str, &str)> {
        let built_in_names =
            self.built_in_tools.iter().map(|tool| (BUILT_IN_SERVER_NAME, tool.spec.name.as_str()));
        let server_tool_names = self
            .servers
            .iter()
            .flat_map(|server| server.tools.iter().map(|tool| (server.name.as_str(), tool.as_str())));
        built_in_names.chain(server_tool_names)
    }

    /// Iterates over the tool names in Copilot's format, `SERVER-TOOL`.
    pub(crate) fn iter_joined_names(&self) -> impl Iterator<Item = String> {
        self.iter_tool_names().map(|(server, tool)| format!("{server}-{tool}"))
    }

    /// Returns `None` if the session is not offered the tool.
    pub(super) fn find_handler(&self, server_name: &str, tool_name: &str) -> Option<ToolHandler<'_>> {
        if server_name == BUILT_IN_SERVER_NAME
            && let Some(tool) = self.built_in_tools.iter().find(|tool| tool.spec.name == tool_name)
        {
            return Some(tool.implementation.as_deref().map_or(ToolHandler::Ask, ToolHandler::Supplied));
        }
        let server = self.find_server(server_name)?;
        if !server.tools.iter().any(|name| name == tool_name) {
            return None;
        }
        if server.url.is_none() {
            return Some(ToolHandler::StdioServer);
        }
        self.find_http_client(server_name).map(ToolHandler::HttpServer)
    }

    fn find_server(&self, server_name: &str) -> Option<&UserMcpServer> {
        self.servers.iter().find(|server| server.name == server_name)
    }

    fn find_http_client(&self, server_name: &str) -> Option<&HttpClient> {
        self.http_clients.get()?.get(server_name)
    }

    pub(super) fn build_bridge_config(&self, server_name: &str, workspace: &Path) -> BridgeConfig {
        let Some(server) = self.find_server(server_name) else {
            return BridgeConfig::Own(self.built_in_tools.iter().map(|tool| json!(tool.spec)).collect());
        };
        if server.url.is_some() {
            return BridgeConfig::Own(
                self.find_http_client(server_name).map_or_default(HttpClient::list_tools),
            );
        }
        let variables = server
            .environment
            .iter_variables()
            .map(|(name, value)| (name.clone(), value.to_string_lossy().into_owned()));
        BridgeConfig::Upstream {
            command: server.command.clone(),
            environment: variables.collect(),
            folder: workspace.into(),
            tools: server.tools.clone(),
        }
    }

    /// Must complete before a bridge is served, because it loads the tool definitions of the HTTP servers.
    pub(super) async fn connect_http_servers(&self) -> Result<()> {
        let connections = self
            .servers
            .iter()
            .filter_map(|server| Some(connect_http_server(server, server.resolve_endpoint()?)));
        let clients = try_join_all(connections).await?;
        self.http_clients.get_or_init(|| clients.into_iter().collect());
        Ok(())
    }

    pub(super) async fn disconnect_http_servers(&self) {
        let clients = self.http_clients.get().into_iter().flat_map(BTreeMap::values);
        let disconnections = join_all(clients.map(HttpClient::close_session));
        if tokio::time::timeout(DISCONNECT_TIMEOUT, disconnections).await.is_err() {
            tracing::debug!(
                "an MCP session was not terminated within {DISCONNECT_TIMEOUT:?}; the server must expire the session"
            );
        }
    }
}

/// Returns the server's name and its client.
async fn connect_http_server(
    server: &UserMcpServer,
    endpoint: Result<Endpoint, String>,
) -> Result<(String, HttpClient)> {
    let name = &server.name;
    let build_error = |cause: String| {
        Code::AgentUnavailable.error(format!(
            "Cannot connect to the MCP server `{name}`: {cause}. Ask the user to correct or remove [mcp_servers.{name}]."
        ))
    };
    let client = HttpClient::connect_to_endpoint(endpoint.map_err(build_error)?, &server.tools).await;
    Ok((name.clone(), client.map_err(build_error)?))
}

fn build_ask_tool_spec() -> ToolSpec {
    ToolSpec::new(
        "ask",
        "Ask your supervisor a question, and wait for the answer. Use it when the task is unclear and a wrong guess would cost more than the wait. Do not use it to ask for permission: just call the tool that you need.",
        json!({
            "type": "object",
            "properties": {"question": {"type": "string"}, "choices": {"type": "array", "items": {"type": "string"}}},
            "required": ["question"],
        }),
    )
}
