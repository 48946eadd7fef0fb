//! The ACP client: one connection per agent process.
//!
//! `connection` composes the state trackers, which do not import it. `reader`, `handshake` and `process`
//! drive the connection through its methods.

mod activity;
mod approval_mode;
mod authentication;
mod bridged_calls;
mod config_options;
pub(crate) mod connection;
mod elicitation;
pub(super) mod handshake;
mod memory_quota;
pub(super) mod models;
mod output_classifier;
pub(super) mod pending_requests;
pub(super) mod process;
pub(super) mod provider_errors;
pub(crate) mod questions;
pub(super) mod reader;
pub(crate) mod request_builder;
mod sandbox_support;
mod steering_queue;
pub(super) mod tool_calls;
