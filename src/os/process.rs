//! Runs a subprocess with a timeout, and collects its output.

use std::process::{Command, ExitStatus, Output, Stdio};
use std::time::Duration;
use std::{io, mem, thread};

use futures::future::maybe_done;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::time::timeout;

/// Time for the pipes to close after the child exits. A background process can hold them open.
const OUTPUT_CLOSE_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(crate) struct ProcessOptions<'a> {
    pub timeout: Duration,
    /// Bytes for the child's stdin, which is then closed. `None` keeps the stdin setting of the command.
    pub input: Option<&'a [u8]>,
    /// Maximum bytes retained from each of stdout and stderr.
    pub max_output_bytes: u64,
    /// Whether to close stdout after `max_output_bytes`, so that the child's next write fails with
    /// `SIGPIPE`. Otherwise the excess is read and discarded.
    pub should_close_stdout_at_limit: bool,
    /// Whether the child leads a new process group, all of which is killed on timeout. Such a child
    /// cannot read the terminal, and does not receive the user's Ctrl-C.
    pub should_create_process_group: bool,
}

impl ProcessOptions<'_> {
    pub(crate) fn with_timeout(timeout: Duration) -> Self {
        Self {
            timeout,
            input: None,
            max_output_bytes: u64::MAX,
            should_close_stdout_at_limit: false,
            should_create_process_group: false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("cannot start the process: {0}")]
    Spawn(io::Error),
    #[error("cannot collect the output of the process: {0}")]
    Io(io::Error),
    #[error("the process timed out after {} s", .0.as_secs_f32())]
    TimedOut(Duration),
}

impl From<ProcessError> for io::Error {
    fn from(error: ProcessError) -> Self {
        match error {
            ProcessError::Spawn(source) | ProcessError::Io(source) => source,
            ProcessError::TimedOut(_) => Self::new(io::ErrorKind::TimedOut, error),
        }
    }
}

/// Runs `command` with piped stdout and stderr. Kills the child on timeout, and if the future is dropped.
pub(crate) async fn run_process(
    command: &mut Command,
    options: ProcessOptions<'_>,
) -> Result<Output, ProcessError> {
    let mut child = spawn_child(command, options).map_err(ProcessError::Spawn)?;
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let result = communicate_with_child(&mut child, options, &mut stdout, &mut stderr).await;
    // The ID is present only until the child is reaped, so it cannot have been reused.
    if let Some(process_id) = child.id() {
        if options.should_create_process_group {
            // `killpg` fails only if the whole group has already exited.
            _ = killpg(Pid::from_raw(process_id.cast_signed()), Signal::SIGKILL);
        }
        // A child in uninterruptible I/O may not exit immediately. Tokio then reaps it later.
        _ = timeout(OUTPUT_CLOSE_TIMEOUT, child.kill()).await;
    }
    Ok(Output { status: result?, stdout, stderr })
}

/// Blocking form of [`run_process`]. It does not need a Tokio runtime.
pub(crate) fn run_process_blocking(
    command: &mut Command,
    options: ProcessOptions<'_>,
) -> Result<Output, ProcessError> {
    let run_in_new_runtime = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(ProcessError::Spawn)?.block_on(run_process(command, options))
    };
    // Tokio forbids `block_on` on a thread that already drives a runtime.
    thread::scope(|scope| {
        let runner = thread::Builder::new().spawn_scoped(scope, run_in_new_runtime);
        runner.map_err(ProcessError::Spawn)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn spawn_child(command: &mut Command, options: ProcessOptions<'_>) -> io::Result<Child> {
    // Tokio takes ownership of `command`, which is restored afterwards for use in error messages.
    let mut async_command = tokio::process::Command::from(mem::replace(command, Command::new("")));
    async_command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    if options.input.is_some() {
        async_command.stdin(Stdio::piped());
    }
    if options.should_create_process_group {
        async_command.process_group(0);
    }
    let child = async_command.spawn();
    *command = async_command.into_std();
    child
}

async fn communicate_with_child(
    child: &mut Child,
    options: ProcessOptions<'_>,
    stdout: &mut Vec<u8>,
    stderr: &mut Vec<u8>,
) -> Result<ExitStatus, ProcessError> {
    let stdin_pipe = child.stdin.take();
    let write_input = async {
        if let (Some(mut pipe), Some(input)) = (stdin_pipe, options.input) {
            // The child may exit without reading its input.
            _ = pipe.write_all(input).await;
        }
        Ok(())
    };
    let max_bytes = options.max_output_bytes;
    let read_stdout = read_pipe(child.stdout.take(), stdout, max_bytes, options.should_close_stdout_at_limit);
    let read_stderr = read_pipe(child.stderr.take(), stderr, max_bytes, false);
    let mut transfer =
        std::pin::pin!(maybe_done(async { tokio::try_join!(write_input, read_stdout, read_stderr) }));
    let wait_for_exit = async {
        tokio::select! {
            status = child.wait() => status,
            () = &mut transfer => child.wait().await,
        }
    };
    let Ok(status) = timeout(options.timeout, wait_for_exit).await else {
        return Err(ProcessError::TimedOut(options.timeout));
    };
    _ = timeout(OUTPUT_CLOSE_TIMEOUT, &mut transfer).await;
    if let Some(Err(error)) = transfer.take_output() {
        return Err(ProcessError::Io(error));
    }
    status.map_err(ProcessError::Io)
}

async fn read_pipe(
    pipe: Option<impl AsyncRead + Unpin>,
    buffer: &mut Vec<u8>,
    max_bytes: u64,
    should_close_at_limit: bool,
) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    (&mut pipe).take(max_bytes).read_to_end(buffer).await?;
    if !should_close_at_limit {
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::assert_matches;
    use std::io::Read;

    use super::*;

    const TEST_TIMEOUT: Duration = Duration::from_secs(60);

    fn build_shell_command(script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn run_process_transfers_input_larger_than_pipe_buffer() {
        let input = vec![b'x'; 1 << 20];
        let options = ProcessOptions { input: Some(&input), ..ProcessOptions::with_timeout(TEST_TIMEOUT) };
        let mut command = build_shell_command("cat; printf error >&2; exit 3");
        let output = run_process_blocking(&mut command, options).unwrap();
        assert_eq!(output.stdout.len(), input.len());
        assert_eq!(output.stderr, b"error");
        assert_eq!(output.status.code(), Some(3));
        assert_eq!(command.get_program(), "/bin/sh");
    }

    #[test]
    fn run_process_discards_output_beyond_limit() {
        let options = ProcessOptions { max_output_bytes: 4, ..ProcessOptions::with_timeout(TEST_TIMEOUT) };
        let output =
            run_process_blocking(&mut build_shell_command("head -c 1000000 /dev/zero"), options).unwrap();
        assert!(output.status.success());
        assert_eq!(output.stdout, [0; 4]);
    }

    #[test]
    fn run_process_stops_endless_output_when_stdout_closes_at_limit() {
        let options = ProcessOptions {
            max_output_bytes: 4,
            should_close_stdout_at_limit: true,
            ..ProcessOptions::with_timeout(TEST_TIMEOUT)
        };
        assert_eq!(run_process_blocking(&mut Command::new("yes"), options).unwrap().stdout, b"y\ny\n");
    }

    #[test]
    fn run_process_kills_process_group_on_timeout() {
        // Every process of the group holds `writer`, so `reader` ends only when all have exited.
        let (mut reader, writer) = io::pipe().unwrap();
        let mut command = build_shell_command("exec 3<&0; (sleep 30; echo survived >&3) & wait");
        command.stdin(writer);
        let options = ProcessOptions {
            should_create_process_group: true,
            ..ProcessOptions::with_timeout(Duration::from_millis(200))
        };
        assert_matches!(run_process_blocking(&mut command, options), Err(ProcessError::TimedOut(_)));
        drop(command);
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert_eq!(text, "");
    }
}
