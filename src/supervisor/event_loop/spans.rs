//! The `tracing` spans and log lines of a job and its approvals.
//!
//! They contain IDs, kinds and outcomes, but never a prompt, a command or a path: they may be exported,
//! and deleting a job cannot erase them.

use std::collections::HashMap;

use tracing::field::Empty;
use tracing::{Span, info, info_span};

use crate::api::ApprovalId;
use crate::gate::JobEvent;
use crate::store::{JobCompletion, NewJob};
use crate::text;

pub(super) struct JobSpans {
    job_span: Span,
    approval_spans: HashMap<ApprovalId, Span>,
}

/// The default value has a disabled span, for events outside any job.
impl Default for JobSpans {
    fn default() -> Self {
        Self { job_span: Span::none(), approval_spans: HashMap::new() }
    }
}

impl JobSpans {
    pub(super) fn open_for_job(job: &NewJob) -> Self {
        let job_span = info_span!(
            parent: None, "job", job.id = %job.id, session.id = %job.session.id, agent = %job.session.agent,
            status = Empty, error.code = Empty, tokens = Empty, otel.status_code = Empty,
        );
        info!(parent: &job_span, "started");
        Self { job_span, approval_spans: HashMap::new() }
    }

    pub(super) fn record_event(&mut self, event: &JobEvent) {
        match event {
            JobEvent::Request(view) => {
                let span = info_span!(
                    parent: &self.job_span, "approval", approval.id = %view.id,
                    kind = %text::get_wire_name(&view.kind), decision = Empty, by = Empty,
                );
                self.approval_spans.insert(view.id.clone(), span);
            }
            JobEvent::Decision { id, decision, by, .. } => {
                if let Some(span) = self.approval_spans.remove(id) {
                    span.record("decision", text::get_wire_name(decision)).record("by", by.name());
                    info!(parent: &span, "settled");
                }
            }
            JobEvent::Ungated { .. } => info!(parent: &self.job_span, "the agent acted without a grant"),
            _ => {}
        }
    }

    pub(super) fn close_spans(self, completion: &JobCompletion) {
        let span = self.job_span;
        span.record("status", text::get_wire_name(&completion.status));
        span.record("tokens", completion.result.usage.map(|usage| usage.total_tokens));
        if let Some(error) = &completion.error {
            span.record("error.code", text::get_wire_name(&error.code)).record("otel.status_code", "ERROR");
        }
        info!(parent: &span, "ended");
    }
}
