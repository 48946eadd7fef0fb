//! Workflows with several steps or agents: delegations, trees, plans, swarms and loops.
//! Every step is a job, so all of its actions pass through the gate.

pub(crate) mod agent_types;
pub(crate) mod authoring;
mod delegation;
mod fence;
mod job_runner;
pub(crate) mod looping;
pub(crate) mod memory;
pub(crate) mod plan;
pub(crate) mod run;
pub(crate) mod skill;
mod tree;

pub use delegation::Delegation;
pub(crate) use job_runner::{RunEvent, RunEventSender};
pub(crate) use tree::{TreeLimits, build_tree_task};

pub use crate::routing::{Complexity, Need};
