//! Evaluates staged changes as edits of the project, regardless of what modified the staged copy.

use std::sync::Arc;

use crate::api::{Access, Code, JobId, Kind, Result, SessionPermissions, limits};
use crate::gate::{Request, Target};
use crate::policy::{OperationDecision, RuleAction, SessionScope};
use crate::store::StoredSession;
use crate::supervisor::caller_identity::VerifiedDecider;
use crate::supervisor::context::{ConfigSnapshot, RuntimeContext};
use crate::text;
use crate::workspace::Change;

pub(super) struct ChangeValidator {
    config_snapshot: Arc<ConfigSnapshot>,
    scope: SessionScope,
    agent_name: String,
}

impl ChangeValidator {
    pub(super) fn new(context: &RuntimeContext, session: &StoredSession) -> Result<Self> {
        let permissions = SessionPermissions { access: Access::Write, ..session.permissions.clone() };
        Ok(Self {
            config_snapshot: context.config_reloader.load_snapshot()?,
            scope: SessionScope::new(&permissions, &context.directories.project)?,
            agent_name: session.agent.clone(),
        })
    }

    /// Returns the decision for `change` if the policy denies the change or requires human approval.
    pub(super) fn find_violation(&self, change: &Change) -> Option<OperationDecision> {
        let policy = &self.config_snapshot.policy;
        let workspace = &policy.context.workspace;
        // An apply follows no symlink, so the path needs no resolution.
        let path = workspace.join(change.get_path());
        let request = Request {
            kind: Kind::Edit,
            targets: vec![Target::new(path.clone(), false, path, workspace)],
            deletes_file: change.is_deletion(),
            ..Request::default()
        };
        let explanation =
            policy.explain_request_in_scope(&policy.context, &self.scope, &self.agent_name, &request);
        explanation.parts.into_iter().find(|operation| operation.decision >= RuleAction::Human)
    }

    /// Fails if `decider` may not apply all of `changes`. `job_id` and `hash` are for the error's hint.
    pub(super) fn validate_changes(
        &self,
        changes: &[Change],
        decider: &VerifiedDecider,
        job_id: &JobId,
        hash: &str,
    ) -> Result<()> {
        let violations: Vec<_> = changes.iter().filter_map(|change| self.find_violation(change)).collect();
        if let Some(reasons) = format_violations(&violations, RuleAction::Deny) {
            return Err(
                Code::Refused.error(format!("{reasons} Nothing was written. Apply the rest with `paths`."))
            );
        }
        if !decider.is_human()
            && let Some(reasons) = format_violations(&violations, RuleAction::Human)
        {
            return Err(Code::HumanRequired.error(format!(
                "{reasons} Nothing was written. Apply the rest with `paths`, or ask the human to run \
                 `copilot-supervisor changes apply {job_id} --hash {hash}`."
            )));
        }
        Ok(())
    }
}

/// Returns `None` if no violation has `action`.
fn format_violations(violations: &[OperationDecision], action: RuleAction) -> Option<String> {
    let matching = violations.iter().filter(|violation| violation.decision == action);
    let reasons: Vec<_> =
        matching.map(|violation| format!("`{}` {}", violation.text, violation.why)).collect();
    if reasons.is_empty() {
        return None;
    }
    Some(text::truncate_middle(&reasons.join(" "), limits::MAX_ERROR_MESSAGE_BYTES / 2))
}
