//! Temporary project, home and state directories, and commands that are isolated to them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use copilot_supervisor::Options;
use tempfile::TempDir;

use crate::Result;

pub const BINARY: &str = env!("CARGO_BIN_EXE_copilot-supervisor");
/// The system's temporary directory is often a tmpfs, where a flush takes no time.
pub const DISK_TEMP_DIRECTORY: &str = env!("CARGO_TARGET_TMPDIR");

pub struct BenchEnvironment {
    project: TempDir,
    home: TempDir,
    state_parent: TempDir,
}

impl BenchEnvironment {
    pub fn new() -> Result<Self> {
        Self::with_state_in(DISK_TEMP_DIRECTORY)
    }

    pub fn with_state_in(directory: impl AsRef<Path>) -> Result<Self> {
        Ok(Self {
            project: TempDir::new()?,
            home: TempDir::new()?,
            state_parent: TempDir::new_in(directory)?,
        })
    }

    /// Creates an environment whose project is a git repository with `file_count` small committed files.
    pub fn with_repository(file_count: usize) -> Result<Self> {
        let environment = Self::new()?;
        // Git rereads every file that is as new as its index, which is rare in a real repository.
        let one_hour_ago = SystemTime::now() - Duration::from_secs(3600);
        for index in 0..file_count {
            let path = environment.get_project_directory().join(build_committed_path(index));
            fs::create_dir_all(path.with_file_name(""))?;
            let mut file = File::create(path)?;
            writeln!(file, "{index}")?;
            file.set_modified(one_hour_ago)?;
        }
        for step in
            ["init", "add .", "-c user.name=bench -c user.email=bench@example.invalid commit -m files"]
        {
            run_to_success(environment.build_command("git").args(step.split(' ')))?;
        }
        Ok(environment)
    }

    pub fn get_project_directory(&self) -> &Path {
        self.project.path()
    }

    pub fn get_home_directory(&self) -> &Path {
        self.home.path()
    }

    /// Writes the user's configuration, and returns its path.
    pub fn write_user_config(&self, toml: &str) -> Result<PathBuf> {
        let directory = self.get_home_directory().join(".config/copilot-supervisor");
        fs::create_dir_all(&directory)?;
        fs::write(directory.join("config.toml"), toml)?;
        Ok(directory.join("config.toml"))
    }

    pub fn get_state_directory(&self) -> PathBuf {
        self.state_parent.path().join("state")
    }

    /// Builds a command that runs the program with its default configuration and the fixture agent.
    pub fn build_supervisor_command(&self) -> Command {
        let mut command = self.build_command(BINARY);
        command.arg("--fixture").arg("--state-dir").arg(self.get_state_directory());
        command
    }

    /// Builds the library's options for this environment, with the fixture agent.
    pub fn build_options(&self, config: PathBuf) -> Options {
        Options {
            project_root: Some(self.get_project_directory().into()),
            state_dir: Some(self.get_state_directory()),
            config_file: Some(config),
            fixture: true,
            ..Options::default()
        }
    }

    pub fn build_agent_command(&self) -> Command {
        let mut command = self.build_command(BINARY);
        command.arg("fixture-agent").env("TMPDIR", self.state_parent.path());
        command
    }

    pub fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.home.path())
            .env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.current_dir(self.get_project_directory()).stdin(Stdio::null());
        command
    }
}

pub fn build_committed_path(index: usize) -> String {
    format!("module{}/file{index}.txt", index / 50)
}

pub fn run_to_success(command: &mut Command) -> Result<()> {
    capture_stdout(command).map(drop)
}

/// Runs `command` and returns its stdout. A non-zero exit status is an error.
pub fn capture_stdout(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output()?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into())
}
