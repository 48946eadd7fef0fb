//! Loopback mocks of the services that the real programs call.

pub mod agent_model;
pub mod dialects;
pub mod github;
pub mod lead_model;
pub mod proxy;
