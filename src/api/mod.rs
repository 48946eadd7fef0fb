//! The IDs, views and errors that callers exchange with the supervisor. This module performs no I/O.

mod billing;
mod decision;
mod description;
mod error;
mod findings;
mod history;
mod id;
#[doc(hidden)]
pub mod limits;
mod memory;
mod page;
mod phase;
mod request_kind;
mod routing;
mod session_permissions;
mod stop_reason;
mod tool;
mod usage;
mod view;

pub(crate) use billing::CostTotal;
pub use billing::{Cost, Credits};
pub use decision::{Decider, Decision};
pub use error::{Code, Error, Result};
pub use findings::{Finding, Severity};
pub(crate) use history::{ForgetResult, JobRow, SessionRow, SessionState, UsageKey, UsageReport, UsageRow};
pub use id::{ApprovalId, JobId, QuestionId, SessionId};
pub use memory::{Memory, MemoryFilter, MemoryKind};
pub use page::{Page, Part};
pub use phase::{PhaseStatus, PhaseView};
pub use request_kind::{Kind, Risk};
pub use routing::{Family, Rating, Role, RouteCandidates, RouteRow, RouteView, Routing, RoutingSettings};
pub use session_permissions::{Access, Files, SessionPermissions};
pub(crate) use stop_reason::StopReason;
pub use tool::{Tool, ToolSpec};
pub use usage::{ContextUsage, Usage};
pub use view::{ApprovalView, Delivery, JobResult, JobView, ModelRow, Needs, Node, QuestionView, Status};
