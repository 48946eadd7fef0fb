//! Marks the jobs of dead supervisors as interrupted, and reconstructs their results from the audit log.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{AuditLogEntry, AuditLogFilter, Database, JobCompletion, JobStream, StoreError};
use crate::api::{ApprovalId, Decider, Error, JobId, JobResult, Status, StopReason};
use crate::gate::{ApprovalOutcome, JobEvent};
use crate::text;

/// Maximum number of approved actions in a result, which lists the latest. `audit show` has no limit.
const MAX_LISTED_ACTION_COUNT: usize = 100;

/// The decisions that the audit log records for one job.
#[derive(Default)]
struct AuditLogSummary {
    result: JobResult,
    undecided_requests: Vec<UndecidedRequest>,
}

struct UndecidedRequest {
    id: String,
    kind: Option<String>,
}

impl Database {
    /// Marks every unfinished job whose supervisor is dead as interrupted.
    pub(crate) fn recover_interrupted_jobs(&self) -> Result<(), StoreError> {
        let mut statement = self
            .connection
            .prepare_cached("SELECT id, owner FROM jobs INDEXED BY unfinished_jobs WHERE ended IS NULL")?;
        let mut jobs_by_owner: HashMap<String, Vec<JobId>> = HashMap::new();
        for row in statement.query_map([], |row| <(String, String)>::try_from(row))? {
            let (job_id, owner) = row?;
            jobs_by_owner.entry(owner).or_default().push(job_id.into());
        }
        for (owner, job_ids) in jobs_by_owner {
            if self.is_instance_alive(&owner)? {
                continue;
            }
            for job_id in &job_ids {
                self.run_write(|| self.mark_job_interrupted(job_id))?;
            }
        }
        Ok(())
    }

    /// Runs the recovery and logs errors, so that reads work on a full disk. Dependent operations retry it.
    pub(super) fn try_recover_interrupted_jobs(&self) {
        if let Err(error) = self.recover_interrupted_jobs() {
            tracing::debug!("cannot mark the jobs of dead supervisors as interrupted: {error}");
        }
    }

    fn mark_job_interrupted(&self, job: &JobId) -> Result<(), StoreError> {
        // Another process may have recovered the job since it was listed.
        if self.find_job(job)?.is_none_or(|stored_job| stored_job.completion.is_some()) {
            return Ok(());
        }
        for UndecidedRequest { id, kind } in self.summarize_audit_log(job)?.undecided_requests {
            let id = ApprovalId::from(id);
            let kind = serde_json::from_value(json!(kind)).unwrap_or_default();
            let reason = Some("its supervisor died".into());
            let decision_event = JobEvent::Decision {
                id,
                kind,
                action: String::new(),
                decision: ApprovalOutcome::Void,
                by: Decider::Supervisor,
                reason,
            };
            self.append_entry(job, json!(decision_event))?;
        }
        let completion = self.build_interrupted_completion(job)?;
        let end_event = JobEvent::End { status: completion.status, error: completion.error.clone() };
        self.append_completion(
            job,
            &JobEvent::format_event_line(json!(end_event), jiff::Timestamp::now()),
            &completion,
        )
    }

    pub(super) fn build_interrupted_completion(&self, job: &JobId) -> Result<JobCompletion, StoreError> {
        let mut result = self.summarize_audit_log(job)?.result;
        self.populate_job_usage(job, &mut result)?;
        result.stop_reason = text::get_wire_name(&StopReason::Error);
        let message_bytes = self.read_stream_length(job, JobStream::Output)? as u64;
        Ok(JobCompletion {
            leaves_no_changes: false,
            nodes: Vec::new(),
            phases: Vec::new(),
            status: Status::Failed,
            result,
            error: Some(Error::build_interrupted_error()),
            message_offset: 0,
            message_bytes,
        })
    }

    /// Sets `result.may_have_run` to the approved actions of `job`.
    pub(crate) fn populate_approved_actions(
        &self,
        job: &JobId,
        result: &mut JobResult,
    ) -> Result<(), StoreError> {
        let JobResult { may_have_run, more_may_have_run, .. } = self.summarize_audit_log(job)?.result;
        result.may_have_run = may_have_run;
        result.more_may_have_run = more_may_have_run;
        Ok(())
    }

    fn summarize_audit_log(&self, job: &JobId) -> Result<AuditLogSummary, StoreError> {
        let mut summary = AuditLogSummary::default();
        let filter = AuditLogFilter { job: Some(job.clone()), ..AuditLogFilter::default() };
        self.visit_audit_entries(&filter, |entry| summary.add_entry(entry))?;
        Ok(summary)
    }
}

impl AuditLogSummary {
    fn add_entry(&mut self, entry: AuditLogEntry) -> Result<(), StoreError> {
        let Some(id) = entry.approval else { return Ok(()) };
        if entry.r#type == "request" {
            self.undecided_requests.push(UndecidedRequest { id, kind: entry.kind });
            return Ok(());
        }
        self.undecided_requests.retain(|request| request.id != id);
        let is_read_only = matches!(entry.kind.as_deref(), Some("read" | "search"));
        let result = &mut self.result;
        match entry.decision.as_deref() {
            Some("allow") if is_read_only && entry.by.as_deref() == Some("rule") => {}
            Some("allow") => {
                let content: Value = match entry.content {
                    Some(content) => serde_json::from_str(content.get())?,
                    None => Value::Null,
                };
                result.approved += 1;
                result.may_have_run.push(content["action"].as_str().unwrap_or_default().into());
                if result.may_have_run.len() > MAX_LISTED_ACTION_COUNT {
                    result.may_have_run.remove(0);
                    result.more_may_have_run += 1;
                }
            }
            Some("deny") => result.denied += 1,
            Some("expired") => result.expired += 1,
            _ => {}
        }
        Ok(())
    }
}
