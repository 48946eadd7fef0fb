//! Files, processes, sockets and framing. Differences between Linux and macOS are in `platform`.

pub(crate) mod executable;
pub(crate) mod files;
pub(crate) mod http;
pub(crate) mod json_lines;
pub(crate) mod jsonrpc;
pub(crate) mod lines;
pub(crate) mod locks;
pub(crate) mod platform;
pub(crate) mod process;
pub(crate) mod sockets;
pub(crate) mod variables;
