//! The program, arguments and environment of an agent, or of a command that runs in an agent's environment.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc;

use super::{Environment, LaunchConfig, reaper, subcommands};
use crate::api::{Code, Result};
use crate::sandbox::SandboxPolicy;

#[derive(Clone)]
pub(super) struct Invocation {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: Environment,
    /// The paths for notes and long outputs, which the agent may access without approval.
    pub scratch_paths: Option<ScratchPaths>,
    /// The paths that this invocation adds to the session's sandbox policy.
    pub sandbox_requirements: SandboxPolicy,
}

#[derive(Clone)]
pub(super) struct ScratchPaths {
    pub temporary_directory: PathBuf,
    /// Contains one directory for each ACP session, with the entries that `note_names` lists.
    pub sessions_directory: PathBuf,
    pub note_names: &'static [&'static str],
}

impl Invocation {
    pub(super) fn new(program: PathBuf, arguments: Vec<OsString>, environment: Environment) -> Self {
        Self {
            program,
            arguments,
            environment,
            scratch_paths: None,
            sandbox_requirements: SandboxPolicy::default(),
        }
    }

    /// Fails if an argument starts with one of `prefixes`. A prefix that ends in `=` matches only that exact flag.
    pub(super) fn reject_unsafe_flags(&self, prefixes: &[&str], agent_name: &str) -> Result<()> {
        for flag in self.arguments.iter().filter_map(|argument| argument.to_str()) {
            if prefixes.iter().any(|prefix| format!("{flag}=").starts_with(prefix)) {
                return Err(Code::AgentUnavailable.error(format!(
                    "`{flag}` would let {agent_name} act without requesting permission. Remove it from `command` under [agents.{}].",
                    agent_name.to_lowercase()
                )));
            }
        }
        Ok(())
    }

    /// Redirects stdin from `/dev/null`. [`Self::run_query`] keeps stdin open until the response arrives,
    /// which would block a program that reads to end of file.
    pub(super) fn with_null_stdin(self) -> Self {
        let shell_arguments = ["-c".into(), r#"exec "$0" "$@" </dev/null"#.into(), self.program.into()];
        Self {
            program: "/bin/sh".into(),
            arguments: shell_arguments.into_iter().chain(self.arguments).collect(),
            ..self
        }
    }

    /// Runs the program unsandboxed in an empty directory, and writes `request` to its stdin. The reaper
    /// terminates it once `read_response` returns or the handshake timeout expires.
    pub(super) fn run_query<T: Send + 'static>(
        &self,
        launch: &LaunchConfig,
        request: &str,
        read_response: impl FnOnce(ChildStdout) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let empty_directory = tempfile::tempdir()?;
        let mut command = self.build_reaper_command(&launch.helper_executable, &[], empty_directory.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, _liveness_pipe) =
            reaper::spawn_with_liveness_pipe(command, |mut command| command.spawn())?;
        let mut stdin = child.stdin.take().expect("stdin is piped");
        let stdout = child.stdout.take().expect("stdout is piped");
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            // The receiver is dropped after a timeout.
            _ = sender.send(read_response(stdout));
            child.wait()
        });
        stdin.write_all(request.as_bytes())?;
        receiver.recv_timeout(launch.handshake_timeout).map_err(io::Error::other)?
    }

    /// Builds the command that runs this invocation under a reaper, after `sandbox_prefix`.
    /// Start it with [`reaper::spawn_with_liveness_pipe`].
    pub(super) fn build_reaper_command(
        &self,
        helper_executable: &Path,
        sandbox_prefix: &[OsString],
        working_directory: &Path,
    ) -> Command {
        let mut command = Command::new(helper_executable);
        command
            .args([subcommands::REAPER, "--"])
            .args(sandbox_prefix)
            .arg(&self.program)
            .args(&self.arguments);
        command.env_clear().envs(self.environment.iter_variables()).current_dir(working_directory);
        command
    }
}

impl ScratchPaths {
    pub(super) fn contains_path(&self, path: &Path, conversation_id: &str) -> bool {
        let notes_directory = self.sessions_directory.join(conversation_id);
        path.starts_with(&self.temporary_directory)
            || self.note_names.iter().any(|name| path.starts_with(notes_directory.join(name)))
    }
}
