//! Runs ACP agents and translates their messages. Only this module can answer an agent's requests.
//!
//! Imports go one way: the base files, then `acp`, `session_socket`, `profiles` and `catalog`.

pub(crate) mod acp;
mod catalog;
pub(crate) mod command;
mod definition;
mod environment;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod invocation;
mod launch;
pub(crate) mod mcp_filter;
mod mcp_server;
mod profile;
pub(crate) mod profiles;
pub(crate) mod reaper;
pub(crate) mod session_socket;
pub(crate) mod subcommands;
mod versions;

#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
pub use acp::connection::AgentEvent;
pub(crate) use acp::connection::{AgentConnection, AgentEventEnvelope};
pub(crate) use acp::questions::AnswerCallback;
pub(crate) use catalog::{AgentCatalog, COPILOT_AGENT_NAME};
pub(crate) use definition::Agent;
pub(crate) use environment::{Environment, is_plain_setting, is_secret_name};
pub(crate) use launch::LaunchConfig;
use mcp_server::UserMcpServer;
pub(crate) use profile::FIXTURE_AGENT_NAME;
pub(crate) use profiles::copilot::build_login_command;
pub(crate) use session_socket::hook_requests::HookResponse;
pub(crate) use session_socket::launcher::launch_agent;
pub(crate) use session_socket::server::{SessionSocketRequest, receive_response, send_request};
use session_socket::tool_registry::BridgeCommand;
pub(crate) use session_socket::tool_registry::BridgeConfig;
pub(crate) use session_socket::tool_requests::ToolCallResponse;
