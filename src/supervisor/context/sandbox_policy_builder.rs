//! Selects the sandbox back end, and computes the paths that a session may read and write.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{ConfigSnapshot, Directories, RuntimeContext, SessionContext};
use crate::agent::FIXTURE_AGENT_NAME;
use crate::api::{Access, Code, Result};
use crate::os::files;
use crate::sandbox::{
    Sandbox, SandboxBackend, SandboxLauncher, SandboxMode, SandboxPolicy, default_paths, git_protection, wsl,
};
use crate::workspace::Repository;

impl RuntimeContext {
    /// Returns the name of the sandbox that a job would use, or `None` if no sandbox applies.
    pub fn find_sandbox_name(&self) -> Result<Option<&'static str>> {
        let config_snapshot = self.config_reloader.load_snapshot()?;
        Ok(self.select_backend(&config_snapshot)?.map(|backend| backend.get_name()))
    }

    /// Selects the sandbox back end at every job start, including a follow-up. Performs blocking I/O.
    pub(crate) fn select_backend(&self, config_snapshot: &ConfigSnapshot) -> Result<Option<SandboxBackend>> {
        // The helper launches the sandbox, and runs inside it as the hook.
        self.helper_snapshot
            .verify_unchanged()
            .map_err(|error| Code::AgentUnavailable.error(error.to_string()))?;
        let mode = config_snapshot.config.sandbox.mode.unwrap_or_default();
        let mut cache = self.cached_backend.lock().expect("the mutex is not poisoned");
        if let Some((cached_mode, backend)) = &*cache
            && *cached_mode == mode
        {
            return Ok(backend.clone());
        }
        let backend = match SandboxBackend::select_backend(mode, &self.helper_executable) {
            Err(_) if mode == SandboxMode::Auto && self.has_only_fixture_agent() => None,
            result => result?,
        };
        *cache = Some((mode, backend.clone()));
        Ok(backend)
    }

    /// Returns `true` under `--fixture`. Naming a configured agent `fixture` leaves the real agents in the catalog.
    fn has_only_fixture_agent(&self) -> bool {
        self.catalog.list_agents().iter().all(|agent| agent.name == FIXTURE_AGENT_NAME)
    }
}

/// Returns `None` if the session has no sandbox back end. Performs blocking file I/O.
pub(crate) fn build_sandbox(
    context: &RuntimeContext,
    session: &SessionContext,
    config_snapshot: &ConfigSnapshot,
) -> Option<Arc<dyn SandboxLauncher>> {
    let backend = session.backend.clone()?;
    let policy = build_sandbox_policy(context, session, config_snapshot);
    let support_directory = context.directories.get_support_directory(&session.session_id);
    // The sandbox's launch fails if it needs this directory.
    if let Err(error) = files::create_private_directory(&support_directory) {
        tracing::warn!("cannot create {}: {error}", support_directory.display());
    }
    Some(Arc::new(Sandbox { backend, policy, empty_file: support_directory.join("nothing") }))
}

fn build_sandbox_policy(
    context: &RuntimeContext,
    session: &SessionContext,
    config_snapshot: &ConfigSnapshot,
) -> SandboxPolicy {
    let directories = &context.directories;
    let settings = &config_snapshot.config.sandbox;
    let wsl_directories = wsl::list_hidden_directories();
    let mut policy =
        SandboxPolicy { readable: directories.resolve_paths(&settings.readable), ..SandboxPolicy::default() };

    let mut hidden = default_paths::list_credential_paths(&directories.user.home);
    hidden.extend_from_slice(&wsl_directories);
    hidden.retain(|path| !policy.readable.iter().any(|readable| path.starts_with(readable)));
    hidden.extend_from_slice(&config_snapshot.policy.context.denied_directories);
    hidden.extend([directories.user.config_directory.clone(), directories.user.config_file.clone()]);
    // Project paths are never hidden, because git would report a hidden path as a change.
    hidden.retain(|path| !path.starts_with(&directories.project));
    policy.hidden = hidden;

    policy.readable.retain(|path| !path.starts_with(&directories.state));
    policy.readable.extend([context.helper_executable.clone(), session.workspace.clone()]);
    policy.readable.extend(list_required_paths_within(directories, &wsl_directories, session.access));

    policy.writable.push(directories.get_session_directory(&session.session_id));
    let build_caches = default_paths::list_build_caches(&directories.user.home);
    for path in build_caches.into_iter().chain(directories.resolve_paths(&settings.writable)) {
        // No setting makes the project writable without `write` access.
        let is_permitted = session.access == Access::Write || !is_overlapping(&path, &directories.project);
        if is_permitted && !path.starts_with(&directories.state) {
            policy.writable.push(path);
        }
    }

    match (&session.stage, session.access) {
        (Some(stage), Access::Staged) => policy.writable.push(stage.get_copy_root().into()),
        (Some(stage), _) => policy.readable.push(stage.get_copy_root().into()),
        (None, Access::Write) => {
            policy.writable.push(directories.project.clone());
            // A directory outside the project becomes writable only if git reports it as a repository path.
            if let Some(repository) = &session.repository {
                policy
                    .writable
                    .extend([repository.common_directory.clone(), repository.git_directory.clone()]);
            }
        }
        (None, Access::None) => policy.hidden.push(directories.project.clone()),
        (None, _) => {}
    }
    git_protection::protect_repositories(&mut policy, &directories.project);
    policy
}

fn is_overlapping(first: &Path, second: &Path) -> bool {
    first.starts_with(second) || second.starts_with(first)
}

/// Lists the home directory, the project and its repository, if they are inside `hidden_directories`.
fn list_required_paths_within(
    directories: &Directories,
    hidden_directories: &[PathBuf],
    access: Access,
) -> Vec<PathBuf> {
    if hidden_directories.is_empty() {
        return Vec::new();
    }
    let mut paths = vec![directories.user.home.clone()];
    if access != Access::None {
        paths.push(directories.project.clone());
        if let Some(repository) = Repository::try_discover_from(&directories.project) {
            paths.extend([repository.work_tree, repository.git_directory, repository.common_directory]);
        }
    }
    paths.retain(|path| hidden_directories.iter().any(|directory| path.starts_with(directory)));
    paths
}
