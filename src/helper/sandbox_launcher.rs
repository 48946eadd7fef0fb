//! Applies Landlock to the current process, and then executes the agent.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::sandbox::{SandboxPolicy, landlock};

/// Enforces the [`SandboxPolicy`] in `policy_json`, and replaces this process with `program`. Returns only on failure.
pub(crate) fn run_confined(policy_json: &str, program: OsString, arguments: Vec<OsString>) -> io::Result<()> {
    let policy: SandboxPolicy = serde_json::from_str(policy_json)?;
    landlock::enforce_policy(&policy).map_err(io::Error::other)?;
    Err(Command::new(program).args(arguments).exec())
}
