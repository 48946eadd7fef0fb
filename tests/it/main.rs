//! The main integration-test binary. Most tests run the real program over real pipes.

#![allow(unreachable_pub, clippy::unwrap_used, reason = "these lints are for the library")]

mod against_bash;
mod audit_log;
mod console;
mod conversation;
mod delegation;
mod docs;
mod floods;
mod gate;
mod history;
mod hosts;
mod human;
mod import;
mod layers;
mod library;
#[cfg(target_os = "linux")]
mod limits;
mod memory;
mod models;
mod plans;
mod processes;
mod profiles;
mod project_config;
mod real;
mod requests;
mod restarts;
mod results;
mod rules;
#[cfg(target_os = "linux")]
mod sandbox;
mod setup;
#[cfg(target_os = "linux")]
mod soak;
mod staging;
mod support;
mod terminal;
mod tools;
mod trees;
