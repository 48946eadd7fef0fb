//! Tests against the real Copilot CLI, Claude Code, Codex, Gemini CLI, opencode and MCP inspector.
//!
//! `scripts/test-real` installs the programs and runs these tests. All but `account` use an empty
//! environment, a temporary home directory and mocks on loopback.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "some helpers serve only Linux tests"))]

mod account;
mod agents;
mod approvals;
mod bypasses;
mod conversation;
mod delegation;
mod denials;
mod environment;
mod harness;
mod hosts;
mod human;
mod mocks;
mod models;
mod plans;
// These tests use the `flock` and `setsid` commands.
#[cfg(target_os = "linux")]
mod processes;
mod results;
mod retention;
mod rules;
#[cfg(target_os = "linux")]
mod sandbox;
mod scenario;
// On other platforms, a temporary home directory does not isolate `copilot login` from the user's keychain.
#[cfg(target_os = "linux")]
mod setup;
mod sign_in;
mod tools;
// These tests read `/proc`.
#[cfg(target_os = "linux")]
mod trees;
