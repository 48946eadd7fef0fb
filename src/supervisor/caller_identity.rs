//! Distinguishes the human's commands from the commands of an agent or of the lead.
//!
//! The check rejects a command that an agent or the lead runs directly. It cannot stop a lead that has
//! an unconfined shell.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use nix::unistd::Pid;

use super::async_support::run_blocking;
use crate::agent::subcommands;
use crate::api::{Code, Decider, Error, Result};
use crate::os::{files, platform};

const HOSTS_DIRECTORY: &str = "hosts";
/// Environment variables that hosts and agents set for their commands. A double fork preserves them.
const ASSISTANT_VARIABLES: [&str; 3] = ["CLAUDECODE", "CODEX_THREAD_ID", "COPILOT_AGENT_SESSION_ID"];
const KNOWN_HOSTS: [&str; 2] = ["claude", "codex"];
const LAUNCHERS: [&str; 8] = ["sh", "bash", "dash", "zsh", "env", "npx", "cargo", "timeout"];

/// The capability to act as the human. Only this module can construct it.
pub(super) struct HumanAuthority(());

impl HumanAuthority {
    /// Checks the environment and the ancestry of this process. Performs blocking I/O.
    pub(super) fn verify_current_process(state_directory: &Path) -> Result<Self> {
        if let Some(name) = ASSISTANT_VARIABLES.iter().find(|name| std::env::var_os(name).is_some()) {
            let reason = format!("was started by a coding assistant ({name} is set)");
            return Err(build_human_required_error(&reason));
        }
        Self::verify_process(state_directory, Pid::this())
    }

    /// Checks the ancestry of `process_id`. Performs blocking I/O.
    pub(super) fn verify_process(state_directory: &Path, process_id: Pid) -> Result<Self> {
        let ancestry = platform::list_ancestry(process_id);
        let host_ids = list_live_hosts(state_directory);
        if ancestry.is_empty() {
            return Err(build_human_required_error("cannot be identified"));
        }
        // A reaper adopts its orphaned descendants, so every command of an agent has a reaper as an ancestor.
        if ancestry.iter().any(|process| is_reaper_command(&process.argv)) {
            return Err(build_human_required_error("descends from an agent"));
        }
        if ancestry.iter().any(|process| host_ids.contains(&process.id)) {
            return Err(build_human_required_error("descends from the MCP host"));
        }
        Ok(Self(()))
    }

    /// Trusts the MCP host's report that the human answered its dialog. The report is unverifiable.
    pub(super) fn from_host_dialog() -> Self {
        Self(())
    }
}

/// A [`Decider`] that is [`Decider::Human`] only if its creator had a [`HumanAuthority`].
/// The event loop and an apply accept no other decider.
pub(super) struct VerifiedDecider(Decider);

impl VerifiedDecider {
    pub(super) const LEAD: Self = Self(Decider::Lead);

    pub(super) fn with_authority(decider: Decider, _authority: HumanAuthority) -> Self {
        Self(decider)
    }

    /// If `decider` is the human, fails unless this process is authorized as the human.
    pub(super) async fn verify_caller(decider: Decider, state_directory: &Path) -> Result<Self> {
        if !matches!(decider, Decider::Human { .. }) {
            return Ok(Self(decider));
        }
        let state_directory = state_directory.to_owned();
        let authority =
            run_blocking(move || HumanAuthority::verify_current_process(&state_directory)).await?;
        Ok(Self::with_authority(decider, authority))
    }

    pub(super) fn is_human(&self) -> bool {
        matches!(self.0, Decider::Human { .. })
    }

    pub(super) fn to_decider(&self) -> Decider {
        self.0.clone()
    }
}

/// A locked file that holds the process ID of this server's host. Dropping it removes the file.
pub(crate) struct HostPidFile {
    _file: tempfile::NamedTempFile,
}

impl HostPidFile {
    /// Creates the file below `state_directory`.
    pub(crate) fn create_locked(state_directory: &Path) -> io::Result<Self> {
        let directory = state_directory.join(HOSTS_DIRECTORY);
        files::create_private_directory(state_directory)?;
        files::create_private_directory(&directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.as_file().lock()?;
        write!(file, "{}", find_host_id())?;
        Ok(Self { _file: file })
    }
}

/// Fails with `human_required` unless this process is authorized as the human.
pub(crate) fn require_human(state_directory: &Path) -> Result<()> {
    HumanAuthority::verify_current_process(state_directory).map(drop)
}

fn is_reaper_command(argv: &[String]) -> bool {
    argv.windows(2).any(|arguments| arguments == [subcommands::REAPER, "--"])
}

/// A known host may start the server through a launcher, which is then the parent process.
fn find_host_id() -> Pid {
    let ancestry = platform::list_ancestry(Pid::parent());
    match ancestry.iter().find(|process| !LAUNCHERS.contains(&process.get_program_name())) {
        Some(process) if KNOWN_HOSTS.contains(&process.get_program_name()) => process.id,
        _ => Pid::parent(),
    }
}

fn list_live_hosts(state_directory: &Path) -> Vec<Pid> {
    let Ok(entries) = fs::read_dir(state_directory.join(HOSTS_DIRECTORY)) else { return Vec::new() };
    entries.flatten().filter_map(|entry| read_live_host(&entry.path())).collect()
}

/// Returns `None`, and removes the file, if the server that wrote it has exited.
fn read_live_host(path: &Path) -> Option<Pid> {
    let host_id = fs::read_to_string(path).ok()?.parse().ok()?;
    if File::open(path).ok()?.try_lock_shared().is_err() {
        return Some(Pid::from_raw(host_id));
    }
    if let Err(error) = fs::remove_file(path) {
        tracing::debug!("cannot remove the stale file {}: {error}", path.display());
    }
    None
}

fn build_human_required_error(reason: &str) -> Error {
    Code::HumanRequired.error(format!(
        "Only the human may do this, and this command {reason}. Run the command directly in a terminal."
    ))
}
