//! The workspace of a session, and the evaluation of its requests.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{ConfigReloader, ConfigSnapshot, RuntimeContext};
use crate::api::{Access, Code, Result, SessionId, SessionPermissions, limits};
use crate::gate::{BuiltInRule, PolicyDecision, PolicyEvaluator, Request};
use crate::os::files;
use crate::policy::SessionScope;
use crate::sandbox::SandboxBackend;
use crate::secrets::secret_files;
use crate::text;
use crate::workspace::{self, CopyOptions, Patch, PatchStore, Repository, Stage};

/// The maximum number of changed files that the approval of a command lists.
const MAX_LISTED_FILE_COUNT: usize = 20;

pub(crate) struct SessionContext {
    pub session_id: SessionId,
    pub access: Access,
    pub workspace: PathBuf,
    pub stage: Option<Arc<Stage>>,
    /// The repository that contains the project, if the session has `write` access.
    pub repository: Option<Repository>,
    pub backend: Option<SandboxBackend>,
    scope: SessionScope,
    config_reloader: Arc<ConfigReloader>,
}

pub(crate) struct WorkspaceSource<'a> {
    /// Whether the workspace is created instead of reopened.
    pub is_new: bool,
    /// The changes that a staged copy starts with.
    pub base_patch: Option<&'a (PatchStore, Arc<Patch>)>,
}

impl SessionContext {
    /// Creates or reopens the session's workspace. Performs blocking file I/O.
    pub(crate) fn new(
        context: &RuntimeContext,
        session_id: &SessionId,
        permissions: &SessionPermissions,
        source: WorkspaceSource<'_>,
        config_snapshot: &ConfigSnapshot,
    ) -> Result<Self> {
        let directories = &context.directories;
        let access = permissions.access;
        context.recover_apply()?;
        let mut session = Self {
            session_id: session_id.clone(),
            access,
            workspace: directories.project.clone(),
            stage: None,
            scope: SessionScope::new(permissions, &directories.project)?,
            repository: None,
            backend: context.select_backend(config_snapshot)?,
            config_reloader: context.config_reloader.clone(),
        };
        let needs_copy = match access {
            Access::Staged => true,
            Access::Read => {
                source.base_patch.is_some() || directories.get_stage_directory(session_id).exists()
            }
            Access::None | Access::Write => false,
        };
        if needs_copy {
            let is_sandboxed = session.backend.is_some();
            let stage = if source.is_new {
                create_stage(context, session_id, is_sandboxed, config_snapshot)?
            } else {
                reopen_stage(context, session_id, is_sandboxed)?
            };
            if let Some((patch_store, patch)) = source.base_patch {
                stage.apply_base_patch(patch_store, patch)?;
            }
            session.workspace = stage.get_workspace().into();
            session.scope.dependency_directories = stage.get_linked_directories().to_vec();
            session.stage = Some(Arc::new(stage));
        } else if access == Access::None {
            session.workspace = directories.get_support_directory(session_id).join("empty");
            files::create_private_directory(&session.workspace).map_err(|error| {
                Code::StorageError.error(format!("Cannot create {}: {error}.", session.workspace.display()))
            })?;
        } else if access == Access::Write {
            session.repository = Repository::try_discover_from(&directories.project);
        }
        Ok(session)
    }
}

fn create_stage(
    context: &RuntimeContext,
    session_id: &SessionId,
    is_sandboxed: bool,
    config_snapshot: &ConfigSnapshot,
) -> Result<Stage> {
    let directories = &context.directories;
    let allowed_secret_files = &config_snapshot.policy.context.allowed_secret_files;
    let is_withheld = |path: &Path| {
        secret_files::is_secret(path, false)
            && !allowed_secret_files.contains(&directories.project.join(path))
    };
    let _lock = workspace::acquire_shared_apply_lock(&directories.state, &directories.project)?;
    Stage::create_copy(&CopyOptions {
        project: &directories.project,
        copy_root: directories.get_support_directory(session_id).join("copy"),
        stage_directory: directories.get_stage_directory(session_id),
        is_withheld: &is_withheld,
        included_paths: &config_snapshot.config.staged_includes,
        can_link_dependencies: is_sandboxed,
    })
}

fn reopen_stage(context: &RuntimeContext, session_id: &SessionId, is_sandboxed: bool) -> Result<Stage> {
    let build_error = |reason: &str| {
        Code::ResumeFailed.error(format!(
            "Session {session_id} cannot continue: {reason}. Its changes can still be applied."
        ))
    };
    let Some(stage) = context.open_stage(session_id)?.filter(|stage| stage.get_workspace().is_dir()) else {
        return Err(build_error("its staged copy no longer exists"));
    };
    if !is_sandboxed && !stage.get_linked_directories().is_empty() {
        return Err(build_error(
            "its copy links to the project's dependencies, which no active sandbox protects",
        ));
    }
    Ok(stage)
}

impl PolicyEvaluator for SessionContext {
    fn evaluate_request(&self, agent: &str, request: &mut Request) -> PolicyDecision {
        let config_snapshot = match self.config_reloader.load_snapshot() {
            Ok(config_snapshot) => config_snapshot,
            Err(error) => {
                return PolicyDecision::Deny {
                    rule: BuiltInRule::InvalidConfiguration.into(),
                    reason: format!("All requests are denied until the human fixes {}", error.message),
                };
            }
        };
        let policy = &config_snapshot.policy;
        // A session without access has only the tools that its caller supplied.
        let scope = if request.source.is_tool_call() && self.access == Access::None {
            &SessionScope::default()
        } else {
            &self.scope
        };
        let decision =
            policy.evaluate_request(&policy.context.with_workspace(&self.workspace), scope, agent, request);
        if let Some(stage) = &self.stage
            && let Err(reason) = synchronize_with_stage(stage, request, &decision)
        {
            return PolicyDecision::Deny { rule: BuiltInRule::Unchecked.into(), reason };
        }
        decision
    }
}

/// Records an edit in `stage`, and adds the changed files to a command's request. The error is a denial's reason.
fn synchronize_with_stage(
    stage: &Stage,
    request: &mut Request,
    decision: &PolicyDecision,
) -> Result<(), String> {
    if request.is_edit() && !matches!(decision, PolicyDecision::Deny { .. }) {
        stage
            .record_edit(request.iter_targets().map(|target| target.resolved_path.as_path()))
            .map_err(|error| format!("The edit cannot be recorded: {error}."))?;
    }
    // The command may run changed files that are not reviewed yet.
    if *decision == PolicyDecision::Ask && request.command.is_some() && !request.source.is_implicit() {
        let paths = stage.read_changes().map_err(|error| error.message)?.list_paths();
        request.omitted_changed_file_count = paths.len().saturating_sub(MAX_LISTED_FILE_COUNT);
        let listed_paths = paths.iter().take(MAX_LISTED_FILE_COUNT);
        request.changed_files =
            listed_paths.map(|path| text::truncate_middle(path, limits::MAX_TITLE_BYTES)).collect();
    }
    Ok(())
}
