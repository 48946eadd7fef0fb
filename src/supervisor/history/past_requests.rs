//! Reads requests and their decisions from the audit log, so that rules can be evaluated against them.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{ApprovalView, JobId, Result};
use crate::gate::{BuiltInRule, Request};
use crate::policy::PolicyContext;
use crate::store::{AuditLogEntry, AuditLogFilter, Database};
use crate::supervisor::context::RuntimeContext;

/// A request that was allowed or denied.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PastRequest {
    pub job_id: JobId,
    pub approval_id: String,
    pub action: String,
    pub decision: String,
    pub by: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip)]
    pub agent: Arc<str>,
    /// The paths are resolved against the current file system.
    #[serde(skip)]
    pub request: Request,
}

impl RuntimeContext {
    /// Passes each request to `visit`, oldest first. Returns the number of requests whose content was deleted.
    pub fn read_past_requests(
        &self,
        policy_context: &PolicyContext,
        mut visit: impl FnMut(PastRequest),
    ) -> Result<u64> {
        let state_directory = &self.directories.state;
        if !Database::is_present_in(state_directory) {
            return Ok(0);
        }
        let database = Database::open_directory(state_directory)?;
        let mut reader = PastRequestReader {
            database: &database,
            policy_context,
            default_agent: &self.default_agent,
            undecided_requests: HashMap::new(),
            latest_job_agent: None,
            deleted_count: 0,
        };
        database
            .visit_audit_entries(&AuditLogFilter::default(), |entry| {
                if let Some(request) = reader.read_entry(entry)? {
                    visit(request);
                }
                Ok(())
            })
            .map_err(|error| error.into_api_error(state_directory))?;
        Ok(reader.deleted_count)
    }
}

/// Pairs the audit log's request entries with their decision entries.
struct PastRequestReader<'a> {
    database: &'a Database,
    policy_context: &'a PolicyContext,
    default_agent: &'a str,
    undecided_requests: HashMap<String, Value>,
    /// Consecutive entries usually belong to one job, so its agent's name is cached.
    latest_job_agent: Option<(JobId, Arc<str>)>,
    deleted_count: u64,
}

impl PastRequestReader<'_> {
    /// Returns a request if `entry` records that request's decision.
    fn read_entry(&mut self, entry: AuditLogEntry) -> serde_json::Result<Option<PastRequest>> {
        let AuditLogEntry { job, r#type, approval, kind, decision, by, content, .. } = entry;
        let is_request = r#type == "request";
        if !is_request && r#type != "decision" {
            return Ok(None);
        }
        let Some(approval_id) = approval else { return Ok(None) };
        let Some(content) = content else {
            self.deleted_count += u64::from(is_request);
            return Ok(None);
        };
        let mut content: Value = serde_json::from_str(content.get())?;
        if is_request {
            content["id"] = approval_id.as_str().into();
            content["kind"] = kind.into();
            self.undecided_requests.insert(approval_id, content);
            return Ok(None);
        }
        let Some(view) = self.undecided_requests.remove(&approval_id) else { return Ok(None) };
        let (Some(decision), Some(by)) = (decision, by) else { return Ok(None) };
        // Expiry, staleness and session permissions do not depend on the rules.
        let built_in_rule = content["rule"].as_str().and_then(BuiltInRule::parse_name);
        if by == "supervisor" || built_in_rule.is_some_and(BuiltInRule::is_session_dependent) {
            return Ok(None);
        }
        let job_id = JobId::from(job);
        let request = rebuild_request(ApprovalView::deserialize(&view)?, self.policy_context);
        Ok(Some(PastRequest {
            agent: self.find_agent_name(&job_id),
            job_id,
            approval_id,
            action: request.format_summary(),
            decision,
            by,
            reason: content["reason"].as_str().map(Into::into),
            request,
        }))
    }

    fn find_agent_name(&mut self, job_id: &JobId) -> Arc<str> {
        if let Some((latest_id, agent_name)) = &self.latest_job_agent
            && latest_id == job_id
        {
            return agent_name.clone();
        }
        let agent_name: Arc<str> = match self.database.load_job(job_id) {
            Ok(job) => job.agent.into(),
            Err(_) => self.default_agent.into(),
        };
        self.latest_job_agent = Some((job_id.clone(), agent_name.clone()));
        agent_name
    }
}

fn rebuild_request(view: ApprovalView, policy_context: &PolicyContext) -> Request {
    let resolve_targets = |path: &String| policy_context.resolve_targets(&policy_context.workspace, path);
    Request {
        kind: view.kind,
        targets: view.paths.iter().flat_map(resolve_targets).collect(),
        move_source: view.source.iter().flat_map(resolve_targets).next(),
        url: view.input.as_ref().and_then(|input| input["url"].as_str()).map(Into::into),
        input: view.input.map(|input| input.to_string()),
        title: view.title,
        tool: view.tool,
        command: view.command,
        is_background: view.background,
        diff: view.diff,
        deletes_file: view.deletes,
        overwrites_file: view.overwrites,
        is_truncated: view.truncated,
        ..Request::default()
    }
}
