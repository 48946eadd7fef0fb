//! The supervisor's side of the reaper: the helper process that runs an agent and terminates its process tree.
//!
//! The supervisor holds the write end of a liveness pipe, which carries no data. The reaper reads
//! end of file when the supervisor closes it or dies. The agent's stdin is unsuitable, because
//! macOS reports no hang-up to `poll` on a pipe that has received data.

use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, PoisonError};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{self, Pid};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};

use crate::api::limits;
use crate::os::platform;

/// Contains the number of the descriptor on which the reaper inherits the liveness pipe's read end.
pub(crate) const LIVENESS_FD_VARIABLE: &str = "COPILOT_SUPERVISOR_LIVENESS_FD";
/// Names a path that the reaper removes once no process is left. The agent does not inherit the variable.
pub(crate) const REMOVE_ON_EXIT_VARIABLE: &str = "COPILOT_SUPERVISOR_REMOVE_ON_EXIT";
const MAX_STDERR_TAIL_BYTES: usize = 6 * limits::KIB;

/// Held while a liveness pipe is inheritable. An agent that inherited another session's read end
/// could reopen it for writing through `/proc/self/fd`, and so keep that session's processes alive.
static SPAWN_LOCK: Mutex<()> = Mutex::new(());

/// Starts the reaper `command` through `spawn`. Dropping the returned pipe terminates the agent's process tree.
pub(crate) fn spawn_with_liveness_pipe<T>(
    mut command: Command,
    spawn: impl FnOnce(Command) -> io::Result<T>,
) -> io::Result<(T, PipeWriter)> {
    let _spawn_guard = SPAWN_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let (reader, writer) = io::pipe()?;
    // `dup` clears close-on-exec.
    let inheritable_reader = unistd::dup(&reader)?;
    command.env(LIVENESS_FD_VARIABLE, inheritable_reader.as_raw_fd().to_string());
    Ok((spawn(command)?, writer))
}

/// Waits for `reaper` to exit. If a signal killed `reaper`, kills the orphaned processes.
pub(crate) async fn wait_for_reaper(reaper: &mut Child) -> io::Result<ExitStatus> {
    let reaper_id = reaper.id().map(|id| Pid::from_raw(id.cast_signed()));
    let status = reaper.wait().await?;
    if status.signal().is_some()
        && let Some(reaper_id) = reaper_id
    {
        tokio::task::spawn_blocking(move || kill_session(reaper_id)).await?;
    }
    Ok(status)
}

/// Kills the process groups that remain in the session that `reaper_id` led. Performs blocking I/O.
fn kill_session(reaper_id: Pid) {
    for process_id in platform::list_session_members(reaper_id) {
        if let Ok(group_id) = unistd::getpgid(Some(process_id)) {
            // The group may have exited since it was listed.
            _ = killpg(group_id, Signal::SIGKILL);
        }
    }
}

/// Reads until `pipe` closes, and returns its last complete lines.
pub(crate) async fn read_stderr_tail(mut pipe: ChildStderr) -> String {
    let mut tail = Vec::new();
    let mut buffer = vec![0; 8192];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        tail.extend_from_slice(&buffer[..length]);
        tail.drain(..tail.len().saturating_sub(MAX_STDERR_TAIL_BYTES));
    }
    let is_truncated = tail.len() == MAX_STDERR_TAIL_BYTES;
    let text = String::from_utf8_lossy_owned(tail);
    // A partial line could contain part of a secret, which would not be masked.
    if is_truncated { text.split_once('\n').unwrap_or_default().1.into() } else { text }
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;
    use std::thread;

    use super::*;

    fn count_inherited_descriptors() -> usize {
        let mut command = Command::new("ls");
        command.arg("/dev/fd/").stdout(Stdio::piped());
        let (child, _liveness_pipe) =
            spawn_with_liveness_pipe(command, |mut command| command.spawn()).unwrap();
        String::from_utf8_lossy_owned(child.wait_with_output().unwrap().stdout).lines().count()
    }

    #[test]
    fn concurrent_reapers_inherit_only_their_own_liveness_pipe() {
        let expected_count = count_inherited_descriptors();
        thread::scope(|scope| {
            for _ in 0..32 {
                scope.spawn(|| assert_eq!(count_inherited_descriptors(), expected_count));
            }
        });
    }
}
