//! The process between the supervisor and an agent. It terminates the agent's process tree when the
//! agent exits, or when the liveness pipe of [`crate::agent::reaper`] closes.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, Pid};

use crate::agent::reaper::{LIVENESS_FD_VARIABLE, REMOVE_ON_EXIT_VARIABLE};
use crate::os::{files, platform};

/// Grace period for the agent to save its history and exit after its stdin closes.
const VOLUNTARY_EXIT_TIMEOUT: Duration = Duration::from_millis(300);
const TERMINATE_TIMEOUT: Duration = Duration::from_millis(700);
/// A process can fork between being listed and being killed, so the kill is repeated at this interval.
const KILL_INTERVAL: Duration = Duration::from_millis(20);

/// Reopens the inherited descriptor with close-on-exec, so that the agent does not inherit it.
fn open_liveness_pipe() -> io::Result<File> {
    let Some(descriptor) =
        std::env::var(LIVENESS_FD_VARIABLE).ok().and_then(|value| value.parse::<RawFd>().ok())
    else {
        return Err(io::Error::other(format!(
            "{LIVENESS_FD_VARIABLE} is not set, so the server version differs from this executable's. Restart the server."
        )));
    };
    let pipe = File::open(format!("/dev/fd/{descriptor}"))?;
    unistd::close(descriptor)?;
    Ok(pipe)
}

/// Runs the agent. Once no descendant is left, returns whether the agent exited with status 0.
pub(crate) fn run_reaper(program: OsString, arguments: Vec<OsString>) -> io::Result<bool> {
    let mut liveness_pipe = open_liveness_pipe()?;
    // `setsid` detaches from the host's process group and from the terminal used for approvals.
    unistd::setsid()?;
    platform::adopt_orphans()?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_remove(LIVENESS_FD_VARIABLE)
        .env_remove(REMOVE_ON_EXIT_VARIABLE)
        .process_group(0);
    let agent_id = Pid::from_raw(command.spawn()?.id().cast_signed());
    // The supervisor must read end of file when the agent closes its stdout.
    unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;

    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let (shutdown_sender, shutdown_receiver) = mpsc::channel();
    spawn_watcher(&shutdown_sender, move || _ = signals.wait());
    spawn_watcher(&shutdown_sender, move || _ = io::copy(&mut liveness_pipe, &mut io::sink()));
    // Each channel signals its event when the sender is dropped.
    let (agent_exit_sender, agent_exit_receiver) = mpsc::channel::<()>();
    let (tree_exit_sender, tree_exit_receiver) = mpsc::channel::<()>();
    let wait_thread = thread::spawn(move || {
        let is_success = reap_children_until(Some(agent_id));
        _ = shutdown_sender.send(());
        drop(agent_exit_sender);
        reap_children_until(None);
        drop(tree_exit_sender);
        is_success
    });

    _ = shutdown_receiver.recv();
    // Without a subreaper, the agent's children stop being descendants when it exits, so list them first.
    let mut process_groups = ProcessGroups(HashSet::from([agent_id]));
    process_groups.add_descendants();
    _ = agent_exit_receiver.recv_timeout(VOLUNTARY_EXIT_TIMEOUT);
    process_groups.send_signal(Signal::SIGTERM);
    let mut timeout = TERMINATE_TIMEOUT;
    while tree_exit_receiver.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
        process_groups.send_signal(Signal::SIGKILL);
        timeout = KILL_INTERVAL;
    }
    process_groups.signal_known_groups(Signal::SIGKILL);
    remove_disposable_path();
    Ok(wait_thread.join().unwrap_or(false))
}

fn remove_disposable_path() {
    let Some(path) = std::env::var_os(REMOVE_ON_EXIT_VARIABLE).map(PathBuf::from) else { return };
    // The agent could have replaced its temporary directory with a symlink to a path outside the sandbox.
    if path.parent().is_some_and(Path::is_symlink) {
        return;
    }
    if let Err(error) = files::remove_path(&path) {
        // Stderr is closed if the supervisor has exited.
        _ = writeln!(io::stderr(), "Cannot remove {}: {error}.", path.display());
    }
}

/// The process groups in which the reaper has observed a descendant. A group signal also reaches members that
/// were reparented to init.
struct ProcessGroups(HashSet<Pid>);

impl ProcessGroups {
    /// Returns the descendants that joined the reaper's process group, which cannot be signalled as a whole.
    fn add_descendants(&mut self) -> Vec<Pid> {
        let mut own_group_members = Vec::new();
        for process in platform::list_descendants(Pid::this()) {
            match unistd::getpgid(Some(process)) {
                Ok(group) if group == unistd::getpgrp() => own_group_members.push(process),
                Ok(group) => _ = self.0.insert(group),
                // The process exited after it was listed.
                Err(_) => {}
            }
        }
        own_group_members
    }

    fn send_signal(&mut self, signal: Signal) {
        for process in self.add_descendants() {
            _ = kill(process, signal);
        }
        self.signal_known_groups(signal);
    }

    /// Signals each recorded group, and removes empty groups, whose IDs can be reused.
    fn signal_known_groups(&mut self, signal: Signal) {
        self.0.retain(|group| killpg(*group, signal) != Err(Errno::ESRCH));
    }
}

/// Sends to `shutdown_sender` once `wait_for_event` returns.
fn spawn_watcher(shutdown_sender: &Sender<()>, wait_for_event: impl FnOnce() + Send + 'static) {
    let shutdown_sender = shutdown_sender.clone();
    thread::spawn(move || {
        wait_for_event();
        shutdown_sender.send(())
    });
}

/// Reaps children until `agent_id` exits or none is left. Returns whether the agent exited with status 0,
/// and reports its exit status on stderr.
fn reap_children_until(agent_id: Option<Pid>) -> bool {
    let mut is_success = false;
    let outcome = loop {
        match waitpid(None, None) {
            // An intermediate sandbox or shell reports a signal as the exit status 128 + N.
            Ok(WaitStatus::Exited(process, status)) if Some(process) == agent_id => {
                is_success = status == 0;
                match Signal::try_from(status - 128) {
                    Ok(signal) => break format!("exited with status {status}, which indicates {signal}"),
                    Err(_) => break format!("exited with status {status}"),
                }
            }
            Ok(WaitStatus::Signaled(process, signal, _)) if Some(process) == agent_id => {
                break format!("was killed by {signal}");
            }
            Err(Errno::ECHILD) => return false,
            _ => {}
        }
    };
    // Stderr is closed if the supervisor has exited, and a write error must not abort the cleanup.
    _ = io::stderr().write_all(format!("\nIt {outcome}.\n").as_bytes());
    is_success
}
