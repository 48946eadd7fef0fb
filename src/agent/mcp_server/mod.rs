//! The configuration of one of the user's MCP servers.

mod endpoint;

use std::collections::BTreeMap;

pub(super) use endpoint::Endpoint;

use super::Environment;
use crate::api::{Code, Error, limits};
use crate::text;

pub(super) struct UserMcpServer {
    pub name: String,
    /// The command is empty if `url` is set.
    pub command: Vec<String>,
    pub environment: Environment,
    /// The patterns of the server's `pass_env` setting.
    pub passed_by_name: Vec<String>,
    /// `None` for a stdio server. Environment variable references here and in `headers` are not expanded yet.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The names of the tools that the agent may call.
    pub tools: Vec<String>,
}

impl UserMcpServer {
    pub(super) fn list_secrets(&self) -> Vec<String> {
        let mut secrets = self.environment.list_secrets(&self.passed_by_name);
        // An endpoint that cannot be resolved is never contacted.
        if let Some(Ok(endpoint)) = self.resolve_endpoint() {
            secrets.extend(endpoint.secrets);
        }
        secrets
    }

    /// Builds the error for an agent that reports a failure of this server's bridge.
    pub(super) fn build_start_error(&self) -> Error {
        let name = &self.name;
        let hint = match self.command.first() {
            Some(program) => format!(
                "Ask the user to check that `{}` runs in the sandbox with the environment variables of \
                 [mcp_servers.{name}]",
                text::truncate_middle(program, limits::MAX_TITLE_BYTES)
            ),
            None => format!("Ask the user to check the tool definitions of [mcp_servers.{name}]"),
        };
        Code::AgentUnavailable.error(format!(
            "The MCP server `{name}` did not start. {hint}, or remove the server from `mcp_servers`."
        ))
    }

    /// Returns `None` for a stdio server.
    pub(super) fn resolve_endpoint(&self) -> Option<Result<Endpoint, String>> {
        Some(Endpoint::from_templates(self.url.as_ref()?, &self.headers, &self.environment))
    }
}
