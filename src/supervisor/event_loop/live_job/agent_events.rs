//! Records an agent's events in its job, and translates them into inputs of the state machine.

use std::time::{Duration, Instant};

use super::{Activity, Executor, LiveJob};
use crate::agent::{AgentConnection, AgentEvent};
use crate::api::{ApprovalId, Decider, QuestionView, Result, UsageReport, limits};
use crate::config::HookEvent;
use crate::gate::{Input, JobEvent, JobOutcome};
use crate::text;

/// Parallel requests arrive about a millisecond apart, and are batched into one reply to the lead.
const BATCH_DELAY: Duration = Duration::from_millis(5);
/// The batch delay that applies if the agent's tool calls indicate more requests.
const ANNOUNCED_BATCH_DELAY: Duration = Duration::from_millis(100);

impl LiveJob {
    /// Returns the input that the state machine must receive, if there is one.
    pub(crate) fn apply_agent_event(
        &mut self,
        event: AgentEvent,
        source: &AgentConnection,
        now: Instant,
    ) -> Option<Input> {
        let mut input = None;
        match event {
            AgentEvent::Text(text) => self.append_text(&text, now),
            AgentEvent::MessageEnded => self.end_message(),
            AgentEvent::SandboxDenial(line) => self.record_sandbox_denial(&line),
            AgentEvent::Notice(text) => self.recorder.record_event(&JobEvent::Notice { text }),
            AgentEvent::JobEventOccurred(event) => self.record_agent_activity(&event, now),
            AgentEvent::QuestionAsked(mut question, callback) => {
                self.end_message();
                self.mask_question(&mut question);
                self.answer_callbacks.insert(question.id.clone(), callback);
                input = Some(Input::QuestionAsked(question));
            }
            AgentEvent::QuestionWithdrawn(question_id) => {
                input = Some(Input::Answer(question_id, None, Decider::Supervisor));
            }
            AgentEvent::ActionFinished { id, succeeded } => self.finish_action(id, succeeded),
            AgentEvent::UsageReported(report) => {
                if let Err(error) = self.record_usage(report) {
                    input = Some(Input::Stop(JobOutcome::Failed(error)));
                }
            }
            AgentEvent::PermissionRequested { pending_id, request, decision, expects_more_requests } => {
                self.end_message();
                self.update_batch_deadline(expects_more_requests, now);
                input = Some(Input::Requested {
                    id: ApprovalId::random(),
                    ticket: pending_id,
                    request,
                    verdict: decision,
                });
            }
            AgentEvent::RequestOutsideTurn(_) | AgentEvent::UngatedAction(_) => {
                input = self.recorder.record_violation(event).map(Input::Abort);
            }
            AgentEvent::RequestWithdrawn(pending_id) => input = Some(Input::Withdrawn(pending_id)),
            AgentEvent::TurnEnded(result) => {
                let is_last_turn = result.is_err() || !self.state_machine.is_running();
                self.state_machine.requeue_messages(source.take_undelivered_messages(is_last_turn));
                input = Some(Input::TurnEnded(result));
            }
            AgentEvent::ConnectionLost(error) => input = Some(Input::Abort(error)),
        }
        // The loop applies no deadlines to a completed job, so its buffers are flushed immediately.
        if self.has_ended() {
            self.recorder.flush_buffers();
        }
        input
    }

    pub(crate) fn append_text(&mut self, text: &str, now: Instant) {
        if self.has_ended() {
            return;
        }
        let masked_text = self.masked_stream.push_chunk(text);
        self.append_masked_text(&masked_text);
        if self.activity.label != "writing" {
            self.activity = Activity { label: "writing".into(), started_at: now };
        }
    }

    /// Ends the current message, as a tool call or a new turn does.
    pub(crate) fn end_message(&mut self) {
        let masked_text = self.masked_stream.flush_pending();
        self.append_masked_text(&masked_text);
        self.transcript.end_message();
    }

    fn append_masked_text(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        let separator = self.transcript.append_separator(text);
        if !separator.is_empty() {
            self.recorder.append_output(separator);
        }
        self.transcript.append_text(text);
        self.recorder.append_output(text);
    }

    fn record_agent_activity(&mut self, event: &JobEvent, now: Instant) {
        if let JobEvent::Tool { title, status, .. } = event {
            // A call can finish while the model is writing a secret, so only a call's start flushes the mask.
            self.transcript.end_message();
            let mut label = "thinking";
            if status == "started" {
                self.end_message();
                self.state_machine.record_progress();
                label = title;
            }
            self.activity = Activity { label: label.into(), started_at: now };
        }
        self.recorder.record_event(event);
    }

    fn finish_action(&mut self, approval_id: ApprovalId, succeeded: bool) {
        if let Some(paths) = self.edited_paths.remove(&approval_id)
            && succeeded
        {
            let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
            self.notify_hooks(HookEvent::PostEdit, "paths", || &paths);
        }
        self.recorder.record_event(&JobEvent::Outcome { id: approval_id, succeeded });
    }

    fn mask_question(&self, question: &mut QuestionView) {
        for text in question.choices.iter_mut().chain([&mut question.text]) {
            *text = self.resources.context.masker.mask_text(text).into_owned();
        }
    }

    fn record_sandbox_denial(&mut self, line: &str) {
        let Executor::Agent { sandbox_name, .. } = self.executor else { return };
        let masked_line = self.resources.context.masker.mask_text(line);
        let excerpt =
            text::truncate_middle(&text::escape_control_chars(&masked_line), limits::MAX_TITLE_BYTES);
        let text = format!(
            "A tool reported: {excerpt} If the {sandbox_name} sandbox denied access, the human can add the directory to \
             sandbox.writable, or a hidden directory to sandbox.readable."
        );
        self.lead_state.sandbox_notice = Some(text.clone());
        self.recorder.record_event(&JobEvent::Notice { text });
    }

    fn update_batch_deadline(&mut self, expects_more_requests: bool, now: Instant) {
        let is_first_request = !std::mem::replace(&mut self.has_made_request, true);
        self.batch_deadline = if self.is_awaiting_decision() {
            None
        } else if expects_more_requests {
            Some(now + ANNOUNCED_BATCH_DELAY)
        } else if is_first_request || self.state_machine.needs_decision() {
            Some(now + BATCH_DELAY)
        } else {
            None
        };
    }

    /// Records `report`. Fails if the job's usage then exceeds a budget.
    fn record_usage(&mut self, mut report: UsageReport) -> Result<()> {
        self.consumption.context_usage = report.context.or(self.consumption.context_usage);
        if report.model.is_none() && report.usage.is_none() && report.cost.is_none() {
            return Ok(());
        }
        if self.get_connection().is_some_and(AgentConnection::is_billed_in_credits) {
            report.multiplier = None;
        }
        if let Some(cost) = &report.cost {
            self.add_cost(cost);
        }
        if let Some(usage) = report.usage {
            self.add_usage(usage);
        }
        report.model = report.model.or(self.consumption.model.take());
        self.consumption.model = report.model.clone();
        self.recorder.record_usage(self.description.agent_name.clone(), report);
        let Some(usage) = self.consumption.usage else { return Ok(()) };
        self.resources.context.limits.check_job_usage(usage, self.consumption.initial_daily_usage)
    }
}
