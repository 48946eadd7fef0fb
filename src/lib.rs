//! Lets one coding assistant hand work to another without handing over the keys.
//!
//! A [`Supervisor`] runs jobs on ACP agents. Every edit and command waits until the user's rules,
//! your [`Approver`] or the human allows exactly that request, with the same sandbox and audit log as
//! under the MCP server.
//!
//! ```no_run
//! use copilot_supervisor::{ApprovalView, Choice, Options, Supervisor, Task};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let helper = copilot_supervisor::init();
//!     tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//!         let supervisor = Supervisor::open(helper, &Options::default())?;
//!         let approver = |request: &ApprovalView| match request.command.as_deref() {
//!             Some("cargo test") => Choice::Approve,
//!             _ => Choice::Deny("You may only run `cargo test`.".into()),
//!         };
//!         let job = supervisor.run(Task::new("Which tests fail, and why?"), approver).await;
//!         supervisor.shut_down().await;
//!         println!("{}", job?.result.unwrap_or_default().text);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Run a job to its end | [`Supervisor::run`], or [`Supervisor::start`] and [`Supervisor::supervise`] |
//! | Follow its text and events | [`Supervisor::progress`] |
//! | Steer it, or stop it | [`Supervisor::tell`], [`Supervisor::cancel`] |
//! | Route it by its role | [`Delegation`] |
//! | Give it tools that run in your process | [`Tool`], in [`Task::tools`] |
//! | Apply its staged changes | [`Supervisor::review`], [`Supervisor::dispose`] |

#![cfg_attr(fuzzing, allow(missing_docs, private_interfaces, reason = "the fuzz targets use internal items"))]

// `docs/architecture.md` describes these modules.
mod agent;
mod api;
mod cli;
mod config;
mod console;
#[doc(hidden)]
pub mod fixture;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod gate;
mod helper;
mod mcp;
mod os;
mod policy;
mod routing;
mod sandbox;
mod secrets;
mod setup;
mod store;
mod supervisor;
mod text;
mod workflow;
mod workspace;

pub use api::{
    Access, ApprovalId, ApprovalView, Code, ContextUsage, Cost, Credits, Decider, Decision, Delivery, Error,
    Family, Files, Finding, JobId, JobResult, JobView, Kind, Needs, Node, Page, Part, PhaseStatus, PhaseView,
    QuestionId, QuestionView, Result, Risk, Role, RouteView, SessionId, Severity, Status, Tool, ToolSpec,
    Usage,
};
pub use cli::init;
pub use futures::future::BoxFuture;
pub use supervisor::{
    Answer, Approver, Choice, Disposal, Disposed, Helper, Message, Options, Progress, Reader, Review,
    Supervisor, Task, Until,
};
pub use workflow::{Complexity, Delegation, Need};

/// The items that the binary, the tests and the benchmark need. They are not part of the API.
#[doc(hidden)]
pub mod internal {
    pub use crate::api::{Memory, SessionPermissions, limits};
    pub use crate::cli::main;
    pub use crate::gate::{JobEvent, PolicyDecision, Request, RequestSource};
    pub use crate::policy::suggest::RuleSuggester;
    pub use crate::policy::{Policy, PolicyContext, Rule, RuleAction, RuleSet, SessionScope};
    pub use crate::supervisor::{ConfigSnapshot, Group, GroupTask, RuntimeContext};
    pub use crate::workflow::plan::Plan;
}
