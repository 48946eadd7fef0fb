//! Test environments, clients and workloads that the sections share.

pub mod background;
pub mod bare_agent;
pub mod client;
pub mod environment;
pub mod history;
pub mod installed;
pub mod machine;
pub mod project;
pub mod scaling;
pub mod workload;
