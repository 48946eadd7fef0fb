//! Accesses project files and staged changes. Every method performs blocking file I/O.

use std::path::Path;

use super::RuntimeContext;
use crate::api::{Code, Kind, Result, SessionId};
use crate::gate::{BuiltInRule, PolicyDecision, Request, RequestSource};
use crate::os::files;
use crate::policy::{RuleAction, SessionScope};
use crate::workspace::{self, Stage};

impl RuntimeContext {
    /// Reads and masks a file for a prompt. Returns `None` if it does not exist.
    /// Fails if an agent may not read the file, so that a symlink cannot expose a protected file.
    pub(crate) fn read_project_file(&self, path: &Path, max_bytes: usize) -> Result<Option<String>> {
        let absolute_path = self.directories.project.join(path);
        if !absolute_path.exists() {
            return Ok(None);
        }
        let policy = &self.config_reloader.load_snapshot()?.policy;
        let request = policy.context.build_request(Kind::Read, &absolute_path.to_string_lossy());
        let operations = policy.explain_request(&self.default_agent, &request).parts;
        if let Some(operation) = operations.iter().find(|operation| operation.decision != RuleAction::Allow) {
            let reason =
                if operation.rule.is_some() { operation.why.as_str() } else { "is outside the project." };
            return Err(Code::InvalidArgument.error(format!(
                "{} cannot be included in a prompt: `{}` {reason}",
                path.display(),
                operation.text
            )));
        }
        let text = files::read_text(&absolute_path, max_bytes).map_err(|error| {
            Code::InvalidArgument.error(format!("{} cannot be read: {error}.", path.display()))
        })?;
        Ok(Some(self.masker.mask_text(&text).into_owned()))
    }

    /// Evaluates the supervisor's write to a file that the user has named. Allowed unless a rule matches.
    pub(crate) fn evaluate_write(&self, path: &Path) -> Result<(Request, PolicyDecision)> {
        let (request, mut decision) = self.evaluate_edit(path)?;
        if decision == PolicyDecision::Ask
            && request.ask_reason.is_none()
            && !request.needs_human
            && !request.is_opaque
        {
            decision = PolicyDecision::Allow { rule: BuiltInRule::PlanFile.into() };
        }
        Ok((request, decision))
    }

    /// Evaluates the supervisor's write to `path` like an agent's edit.
    pub(crate) fn evaluate_edit(&self, path: &Path) -> Result<(Request, PolicyDecision)> {
        let policy = &self.config_reloader.load_snapshot()?.policy;
        let mut request = Request {
            source: RequestSource::Group,
            can_allow_once: true,
            ..policy.context.build_request(Kind::Edit, &path.to_string_lossy())
        };
        let decision = policy.evaluate_request(
            &policy.context,
            &SessionScope::default(),
            &self.default_agent,
            &mut request,
        );
        Ok((request, decision))
    }

    /// Opens the session's stage. Returns `None` if the session has no staged copy and no changes.
    pub(crate) fn open_stage(&self, session_id: &SessionId) -> Result<Option<Stage>> {
        let stage = Stage::open_directory(self.directories.get_stage_directory(session_id))?;
        Ok(stage.map(|stage| stage.with_project(&self.directories.project)))
    }

    /// Recovers an apply that a killed supervisor left incomplete. Call it before reading the project.
    pub(crate) fn recover_apply(&self) -> Result<()> {
        workspace::recover_interrupted_apply(&self.directories.state, &self.directories.project)
    }

    /// Like `recover_apply`, for callers that must continue after a failure. It must precede the removal
    /// of a stage, because only the stage records whether its apply was committed.
    pub(crate) fn try_recover_apply(&self) {
        if let Err(error) = self.recover_apply() {
            tracing::error!("{error}");
        }
    }
}
