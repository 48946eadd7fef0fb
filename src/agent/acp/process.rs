//! Runs an agent's process: writes its stdin, reads its stdout, and reports its exit.

use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStderr, ChildStdin};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::connection::{AgentConnection, AgentEvent};
use super::reader;
use crate::agent::reaper;
use crate::api::Code;
use crate::text;

/// Maximum size of the stderr excerpt in the error for an exit.
const MAX_EXIT_CAUSE_BYTES: usize = 700;
/// Maximum time to write the remaining messages to an agent that is being stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);
/// Maximum wait for stdout and stderr to close. An orphaned process can keep the pipes open.
const OUTPUT_CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// Starts the reaper `command`, and the tasks that serve `connection` until the agent exits.
/// `cleanup` runs after the processes have ended, and before the connection reports the exit.
pub(in crate::agent) fn spawn_agent(
    mut command: Command,
    connection: &AgentConnection,
    outgoing_lines: mpsc::UnboundedReceiver<String>,
    cleanup: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let (stdout_reader, stdout_writer) = io::pipe()?;
    command.stdin(Stdio::piped()).stdout(stdout_writer).stderr(Stdio::piped());
    let (mut reaper_process, liveness_pipe) =
        reaper::spawn_with_liveness_pipe(command, |command| tokio::process::Command::from(command).spawn())?;
    let stdin = reaper_process.stdin.take().expect("stdin is piped");
    tokio::spawn(write_messages(stdin, liveness_pipe, outgoing_lines, connection.clone()));

    // The reader has a dedicated thread, so that parsing high-volume output delays no other session.
    let (reader_guard, reader_exit) = oneshot::channel::<()>();
    let reader_connection = connection.clone();
    std::thread::spawn(move || {
        reader::read_agent_output(stdout_reader, &reader_connection);
        reader_connection.stop_agent();
        drop(reader_guard);
    });
    tokio::spawn(monitor_process(reaper_process, reader_exit, connection.clone(), cleanup));
    Ok(())
}

/// Returning closes `stdin` and `_liveness_pipe`, which makes the reaper terminate the process tree.
async fn write_messages(
    mut stdin: ChildStdin,
    _liveness_pipe: PipeWriter,
    mut outgoing_lines: mpsc::UnboundedReceiver<String>,
    connection: AgentConnection,
) {
    let write_loop = async {
        while let Some(line) = outgoing_lines.recv().await {
            if let Err(error) = stdin.write_all(line.as_bytes()).await {
                tracing::debug!("cannot write {} bytes to the agent's stdin: {error}", line.len());
                return;
            }
            connection.record_sent_bytes(line.len());
        }
    };
    let drain_deadline = async {
        connection.wait_for_stop_signal().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        () = write_loop => {}
        () = drain_deadline => {}
    }
}

async fn monitor_process(
    mut reaper_process: Child,
    reader_exit: oneshot::Receiver<()>,
    connection: AgentConnection,
    cleanup: impl Future<Output = ()>,
) {
    let stderr_task = tokio::spawn(read_exit_cause(reaper_process.stderr.take().expect("stderr is piped")));
    let signal_number =
        reaper::wait_for_reaper(&mut reaper_process).await.ok().and_then(|status| status.signal());
    connection.stop_agent();
    // The exit is reported whether or not the reader finishes in time.
    _ = timeout(OUTPUT_CLOSE_TIMEOUT, reader_exit).await;
    let mut cause = match timeout(OUTPUT_CLOSE_TIMEOUT, stderr_task).await {
        Ok(Ok(cause)) => cause,
        _ => String::new(),
    };
    if let Some(signal) = signal_number.and_then(|number| Signal::try_from(number).ok()) {
        cause += &format!(" The agent's reaper process was killed by {signal}.");
    }
    let label = connection.get_agent().format_label();
    let error = connection.stop_with_error(Code::AgentExited.error(format!("{label} stopped. {cause}")));
    cleanup.await;
    connection.record_exit();
    connection.emit_event(AgentEvent::ConnectionLost(error)).await;
}

async fn read_exit_cause(stderr: ChildStderr) -> String {
    let tail = reaper::read_stderr_tail(stderr).await;
    text::truncate_middle(&tail.split_whitespace().collect::<Vec<_>>().join(" "), MAX_EXIT_CAUSE_BYTES)
}
