//! Locates and validates the project, state and work directories.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use super::Options;
use super::enclosing::list_enclosing_directories;
use crate::api::{Code, Result, SessionId};
use crate::os::files;
use crate::text;

const PROGRAM_NAME: &str = env!("CARGO_PKG_NAME");

/// The directories of one project. All paths are absolute and resolved.
#[derive(Clone, Debug)]
pub struct Directories {
    pub project: PathBuf,
    /// The ancestors of `project` whose restrictions apply to it, nearest first.
    pub enclosing: Vec<PathBuf>,
    /// The directory of the store. Agents cannot access it.
    pub state: PathBuf,
    /// A sibling of `state`, with one subdirectory per session. A session can access only its subdirectory.
    pub work: PathBuf,
    pub user: UserDirectories,
}

/// The paths that do not depend on the project.
#[derive(Clone, Debug)]
pub struct UserDirectories {
    pub home: PathBuf,
    pub state: PathBuf,
    pub config_directory: PathBuf,
    pub config_file: PathBuf,
}

impl Directories {
    /// The suffix of a session's support directory name. Existing work directories depend on this value.
    pub(crate) const SUPPORT_SUFFIX: &str = "-site";

    pub fn locate_directories(options: &Options) -> Result<Self> {
        let user = UserDirectories::locate_directories(options)?;
        let project = resolve_path(options.project_root.as_deref().unwrap_or(Path::new(".")))?;
        if !project.is_dir() {
            return Err(Code::InvalidArgument.error(format!(
                "{} is not a directory. Set --project-root to the project directory.",
                project.display()
            )));
        }
        if user.home.starts_with(&project) || project.parent().is_none() {
            return Err(Code::InvalidArgument.error(format!(
                "{} is or contains your home directory, so it is not a valid project root. Start in the project \
                 directory, or set --project-root.",
                project.display()
            )));
        }
        let default_state = user.get_default_state_directory(&project);
        let state = resolve_path(options.state_dir.as_deref().unwrap_or(&default_state))?;
        let mut work = state.clone().into_os_string();
        work.push("-work");
        let work = resolve_path(work.as_ref())?;
        if [&state, &work]
            .iter()
            .any(|directory| directory.starts_with(&project) || project.starts_with(directory))
        {
            return Err(Code::InvalidArgument.error(format!(
                "{} overlaps the project, where an agent could change the audit log. Set --state-dir to a \
                 directory outside the project.",
                state.display()
            )));
        }
        let enclosing = list_enclosing_directories(&project, &user.home);
        Ok(Self { project, enclosing, state, work, user })
    }

    /// Resolves paths that are absolute, start with `~`, or are relative to the project. Skips invalid paths.
    pub(super) fn resolve_paths(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let absolute_paths =
            paths.iter().map(|path| files::expand_path(path, &self.project, &self.user.home));
        absolute_paths.filter_map(|path| files::resolve_path(&path).ok()).collect()
    }

    /// Returns the directory that the session's agent can write.
    pub fn get_session_directory(&self, session_id: &SessionId) -> PathBuf {
        self.work.join(session_id.as_str())
    }

    pub(crate) fn get_temporary_directory(&self, session_id: &SessionId) -> PathBuf {
        self.get_session_directory(session_id).join("tmp")
    }

    /// Returns the directory of the session's staged copy and of its sandbox's mount sources.
    pub(crate) fn get_support_directory(&self, session_id: &SessionId) -> PathBuf {
        self.work.join(format!("{session_id}{}", Self::SUPPORT_SUFFIX))
    }

    pub(crate) fn list_work_directories(&self, session_id: &SessionId) -> Vec<PathBuf> {
        vec![self.get_session_directory(session_id), self.get_support_directory(session_id)]
    }

    pub(crate) fn get_stages_directory(&self) -> PathBuf {
        self.state.join("stages")
    }

    /// Returns the directory of the manifest and the change set of the session's staged copy.
    pub(crate) fn get_stage_directory(&self, session_id: &SessionId) -> PathBuf {
        self.get_stages_directory().join(session_id.as_str())
    }

    /// Returns the directory that has a subdirectory for each plan and loop. A run locks its subdirectory.
    pub(crate) fn get_runs_directory(&self) -> PathBuf {
        self.state.join("runs")
    }
}

impl UserDirectories {
    pub fn locate_directories(options: &Options) -> Result<Self> {
        let base = etcetera::choose_base_strategy().map_err(|_| {
            Code::InvalidArgument
                .error("Cannot determine the home directory. Set the environment variable HOME.")
        })?;
        let config_directory = base.config_dir().join(PROGRAM_NAME);
        let default_config_file = config_directory.join("config.toml");
        Ok(Self {
            home: resolve_path(base.home_dir())?,
            state: resolve_path(&base.state_dir().unwrap_or_else(|| base.data_dir()).join(PROGRAM_NAME))?,
            config_directory: resolve_path(&config_directory)?,
            config_file: resolve_path(options.config_file.as_deref().unwrap_or(&default_config_file))?,
        })
    }

    pub(super) fn get_default_state_directory(&self, project_root: &Path) -> PathBuf {
        let name = project_root.file_name().unwrap_or_default().to_string_lossy();
        let digest = files::compute_sha256_hex(project_root.as_os_str().as_encoded_bytes());
        self.state.join("projects").join(format!("{}-{}", text::take_prefix(&name, 40), &digest[..12]))
    }
}

fn resolve_path(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path)
        .and_then(|path| files::resolve_path(&path))
        .map_err(|error| Code::InvalidArgument.error(format!("{} cannot be used: {error}.", path.display())))
}
