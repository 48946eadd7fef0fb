//! Runs one shell command like an agent process: under a reaper, and in the session's sandbox.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;

use super::invocation::Invocation;
use super::{Environment, reaper};
use crate::config::AgentSettings;

pub(crate) struct ShellCommand<'a> {
    pub command_line: &'a str,
    pub helper_executable: &'a Path,
    pub sandbox_prefix: &'a [OsString],
    pub workspace: &'a Path,
    pub temporary_directory: &'a Path,
}

impl ShellCommand<'_> {
    /// Returns whether the command exited with status 0, and the tail of its output.
    /// When `cancellation` completes, the command's process tree is terminated.
    pub(crate) async fn run_to_completion(
        self,
        cancellation: impl Future<Output = ()>,
    ) -> io::Result<(bool, String)> {
        let mut environment =
            Environment::from_current_process().build_agent_environment(&[], &AgentSettings::default());
        environment.set_variable("TMPDIR", self.temporary_directory);
        let arguments = ["-c", r#"exec "$(command -v bash || echo /bin/sh)" -c "$0" >&2"#, self.command_line];
        let invocation = Invocation::new("/bin/sh".into(), arguments.map(Into::into).into(), environment);
        let mut command =
            invocation.build_reaper_command(self.helper_executable, self.sandbox_prefix, self.workspace);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let (mut child, liveness_pipe) = reaper::spawn_with_liveness_pipe(command, |command| {
            tokio::process::Command::from(command).spawn()
        })?;
        let stderr = child.stderr.take().expect("stderr is piped");
        let completion =
            async { tokio::join!(reaper::wait_for_reaper(&mut child), reaper::read_stderr_tail(stderr)) };
        let terminate_on_cancellation = async {
            cancellation.await;
            drop(liveness_pipe);
            std::future::pending().await
        };
        let (status, output) = tokio::select! {
            result = completion => result,
            never = terminate_on_cancellation => never,
        };
        Ok((status?.success(), output))
    }
}
