//! Masks and stores everything that a job records: output, events, audit log entries and usage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::LoopResources;
use super::handle::Event;
use super::spans::JobSpans;
use crate::agent::AgentEvent;
use crate::api::{ApprovalId, ApprovalView, Code, Decider, Error, JobId, SessionId, UsageReport, limits};
use crate::gate::{ApprovalOutcome, JobEvent, Request, UncommittedApproval};
use crate::os::files;
use crate::store::{Database, DeferredWrite, JobCompletion, NewJob, StoreError};

/// The maximum time for which text is buffered. It bounds the output that a crash can lose.
const FLUSH_DELAY: Duration = Duration::from_millis(200);
/// A request whose view is truncated is stored completely up to this size, and otherwise only as a digest.
const MAX_STORED_RAW_BYTES: usize = limits::MIB;

pub(super) struct JobRecorder {
    resources: Arc<LoopResources>,
    job_id: JobId,
    spans: JobSpans,
    output_buffer: String,
    event_buffer: String,
    flush_deadline: Option<Instant>,
}

impl JobRecorder {
    pub(super) fn new(resources: Arc<LoopResources>, job: &NewJob) -> Self {
        Self::with_spans(resources, job.id.clone(), JobSpans::open_for_job(job))
    }

    /// Creates a recorder for an event outside any job. The audit log then has the session's ID as the job ID.
    pub(super) fn from_session(resources: Arc<LoopResources>, session_id: &SessionId) -> Self {
        Self::with_spans(resources, session_id.to_string().into(), JobSpans::default())
    }

    fn with_spans(resources: Arc<LoopResources>, job_id: JobId, spans: JobSpans) -> Self {
        Self {
            resources,
            job_id,
            spans,
            output_buffer: String::new(),
            event_buffer: String::new(),
            flush_deadline: None,
        }
    }

    pub(super) fn get_flush_deadline(&self) -> Option<Instant> {
        self.flush_deadline
    }

    /// The caller masks `text`, because a secret can span several chunks.
    pub(super) fn append_output(&mut self, text: &str) {
        self.output_buffer += text;
        self.schedule_flush();
    }

    /// Adds `event` to the job's events but not to the audit log. Returns its masked JSON.
    pub(super) fn append_event(&mut self, event: &JobEvent) -> Value {
        self.spans.record_event(event);
        let content = self.mask_event(event);
        self.event_buffer += &JobEvent::format_event_line(content.clone(), jiff::Timestamp::now());
        self.schedule_flush();
        content
    }

    /// Adds `event` to the job's events and, if it is audited, to the audit log.
    pub(super) fn record_event(&mut self, event: &JobEvent) {
        let content = self.append_event(event);
        if event.is_audited() {
            self.post_write(move |database, job_id| {
                database.write_or_defer(job_id, DeferredWrite::AuditEntry(content))
            });
        }
    }

    pub(super) fn record_request(&mut self, view: ApprovalView, request: Arc<Request>) {
        let mut content = self.append_event(&JobEvent::Request(view));
        let masker = self.resources.context.masker.clone();
        self.post_write(move |database, job_id| {
            content["rawSha256"] = files::compute_sha256_hex(&request.raw_json).into();
            if request.is_truncated && request.raw_json.len() <= MAX_STORED_RAW_BYTES {
                content["raw"] = masker.mask_text(&request.raw_json).into();
            }
            database.write_or_defer(job_id, DeferredWrite::AuditEntry(content))
        });
    }

    /// Records a request outside a turn or an ungated action, and ignores other events.
    /// Returns the error with which the job must fail, if there is one.
    pub(super) fn record_violation(&mut self, event: AgentEvent) -> Option<Error> {
        match event {
            AgentEvent::RequestOutsideTurn(request) => {
                let approval_id = ApprovalId::random();
                self.record_request(ApprovalView::new(approval_id.clone(), &request), request.clone());
                self.record_event(&JobEvent::build_decision(
                    approval_id,
                    &request,
                    ApprovalOutcome::Deny,
                    Decider::Supervisor,
                    Some("it came outside any turn".into()),
                ));
                None
            }
            AgentEvent::UngatedAction(action) => {
                let message = format!(
                    "The agent ran {action} without a grant, so it was stopped. Check its effects before you continue."
                );
                self.record_event(&JobEvent::Ungated { action });
                Some(Code::UngatedAction.error(message))
            }
            _ => None,
        }
    }

    /// Revalidates the request, writes the decision to the audit log, and then notifies the event loop.
    pub(super) fn commit_approval(&self, approval: UncommittedApproval) {
        let UncommittedApproval { id: approval_id, request, event } = approval;
        let content = self.mask_event(&event);
        let handle = self.resources.handle.clone();
        let job_id = self.job_id.clone();
        let stored_id = self.job_id.clone();
        self.resources.store.post_operation(
            move |database| {
                if !request.is_current() {
                    Err(request.build_stale_error().into())
                } else if request.is_read_only() {
                    // A read has no persistent effect, so its audit log entry need not be durable.
                    database.record_entry(&stored_id, content)
                } else {
                    database.record_entry_durably(&stored_id, content)
                }
            },
            move |result| {
                let result = result.map(|()| Box::new(event));
                handle.send_event(Event::ApprovalCommitted { job_id, approval_id, result });
            },
        );
    }

    pub(super) fn record_usage(&self, agent: String, report: UsageReport) {
        let limits = self.resources.context.limits;
        self.post_write(move |database, job_id| {
            database.write_or_defer(job_id, DeferredWrite::Usage { agent, spending: report })?;
            // The jobs of all supervisors share the daily budget.
            if limits.has_day_budget() {
                limits.check_day_usage(database.read_usage_today()?)?;
            }
            Ok(())
        });
    }

    pub(super) fn close_spans(&mut self, completion: &JobCompletion) {
        std::mem::take(&mut self.spans).close_spans(completion);
    }

    pub(super) fn flush_buffers(&mut self) {
        self.flush_deadline = None;
        let output = std::mem::take(&mut self.output_buffer);
        let events = std::mem::take(&mut self.event_buffer);
        if !output.is_empty() || !events.is_empty() {
            self.post_write(move |database, job_id| {
                database.write_or_defer(job_id, DeferredWrite::Blocks { output, events })
            });
        }
    }

    fn mask_event(&self, event: &JobEvent) -> Value {
        let mut content = json!(event);
        self.resources.context.masker.mask_json(&mut content);
        content
    }

    fn schedule_flush(&mut self) {
        if self.output_buffer.len() + self.event_buffer.len() >= limits::BLOCK_BYTES {
            self.flush_buffers();
        } else {
            self.flush_deadline.get_or_insert_with(|| Instant::now() + FLUSH_DELAY);
        }
    }

    /// Queues `write`. If the write fails, the job is stopped.
    fn post_write(&self, write: impl FnOnce(&Database, &JobId) -> Result<(), StoreError> + Send + 'static) {
        let handle = self.resources.handle.clone();
        let job_id = self.job_id.clone();
        let stored_id = self.job_id.clone();
        self.resources.store.post_operation(
            move |database| write(database, &stored_id),
            move |result| {
                if let Err(error) = result {
                    handle.send_event(Event::RecordingFailed { job_id, error });
                }
            },
        );
    }
}
