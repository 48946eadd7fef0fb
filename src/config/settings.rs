//! The validated settings for agents, MCP servers and retention.

use std::collections::BTreeMap;
use std::time::Duration;

/// The limits above which ended jobs are deleted, oldest first. `None` disables a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retention {
    pub max_age: Option<Duration>,
    /// Maximum total size of the project's stored data.
    pub max_bytes: Option<u64>,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Some(Duration::from_secs(90 * 86_400)), max_bytes: Some(1 << 30) }
    }
}

/// One `[agents.NAME]` table.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AgentSettings {
    /// The program and its arguments. Empty for a built-in agent's default program.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    /// The built-in agent whose safeguards apply. `None` selects the profile by the agent's name.
    pub profile: Option<String>,
    pub provider: Option<Provider>,
    /// The optional Copilot tools to enable.
    pub tools: Vec<String>,
    /// The ID of one of the agent's ACP `authMethods`.
    pub auth_method: Option<String>,
    /// The ID of the session mode in which the agent requests permission.
    pub approval_mode: Option<String>,
}

/// A model provider that replaces the Copilot account.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Provider {
    pub base_url: String,
    pub model: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub wire_api: Option<String>,
    /// The environment variable that contains the API key.
    pub api_key_env: Option<String>,
}

/// One `[mcp_servers.NAME]` table. Only `command`, `env` and `pass_env` of `program` are used.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServerSettings {
    /// For an HTTP server, `command` is empty and `pass_env` lists the variables that `url` and `headers` refer to.
    pub program: AgentSettings,
    /// `None` for a stdio server. Variable references here and in `headers` are not expanded yet.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The server's tools that agents may call.
    pub tools: Vec<String>,
}
