//! The Unix socket on which an agent's hook and bridges reach the supervisor, and the tools that it serves.
//!
//! Each connection carries one request and one response. The agent's commands can reach the socket too, so no
//! request can resolve an approval.

pub(crate) mod hook_requests;
mod http_client;
pub(super) mod launcher;
pub(crate) mod server;
mod socket_client;
pub(crate) mod tool_registry;
pub(crate) mod tool_requests;
