//! Runs jobs. Every job, from any front end, goes through the [`Supervisor`] handle and its gate.
//!
//! `event_loop` owns all live state. The other modules perform the slow work, and send it commands.

mod async_support;
mod caller_identity;
mod changes;
mod cleanup_scheduler;
mod context;
mod control_server;
mod event_loop;
mod group;
mod handle;
mod history;
mod hooks;
mod ipc;
mod jobs;
mod retention;
mod services;
mod sessions;
mod start;
mod task;
#[cfg(test)]
mod tests;
mod types;

pub(crate) use async_support::run_blocking;
pub(crate) use caller_identity::{HostPidFile, require_human};
pub use changes::{Disposal, Disposed, Review};
pub(crate) use context::Directories;
pub(crate) use context::UserDirectories;
pub use context::{ConfigSnapshot, Helper, Options, RuntimeContext};
pub use group::{Group, GroupTask};
pub use handle::Supervisor;
pub(crate) use history::PastRequest;
pub(crate) use ipc::{HumanAnswer, HumanInterface};
pub use jobs::{Approver, Choice, Progress};
pub use task::{JobTreeMembership, Task};
pub use types::{Answer, JobSummary, Message, Reader, Until};
