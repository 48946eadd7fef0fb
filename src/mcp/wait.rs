//! Waits for a job within the host's call timeout, with progress notifications and elicitation.

use std::time::Duration;

use rmcp::model::ProgressNotificationParam;
use tokio::time::Instant;

use super::call::{CallContext, ToolReply};
use super::elicitation::{Elicitation, ElicitationMode};
use crate::api::{JobId, JobView, Result, Status};
use crate::supervisor::{Reader, Until};
use crate::text;

const FIRST_PROGRESS_DELAY: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl CallContext<'_> {
    pub(super) async fn wait_for_job(&self, job_id: &JobId, wait_ms: u64) -> Result<ToolReply> {
        let max_wait_ms = self.get_max_wait_ms();
        // The host measures its timeout from the start of the call.
        let remaining_time = Duration::from_millis(max_wait_ms).saturating_sub(self.started_at.elapsed());
        let timeout = Duration::from_millis(wait_ms).min(remaining_time);
        let mut reply = tokio::select! {
            biased;
            reply = self.wait_with_elicitation(job_id, timeout) => reply?,
            never = self.report_progress(job_id) => match never {},
        };
        if let ToolReply::View(view) = &mut reply {
            let should_wait_again = view.status == Status::Running || is_waiting_only_for_human(view);
            view.suggested_wait_ms = should_wait_again.then_some(max_wait_ms);
        }
        Ok(reply)
    }

    /// Sends one elicitation per request that needs the human, after the lead has decided all other requests.
    async fn wait_with_elicitation(&self, job_id: &JobId, timeout: Duration) -> Result<ToolReply> {
        let supervisor = self.supervisor;
        let mode = match ElicitationMode::from_context(self.request) {
            // A returned form blocks the call, so a call with a zero timeout returns no form.
            Some(ElicitationMode::Returned) if timeout.is_zero() => None,
            mode => mode,
        };
        let Some(mode) = mode else {
            return Ok(supervisor.wait(job_id, Reader::Lead, Until::Needed, timeout).await?.into());
        };
        let mut deadline = Instant::now() + timeout;
        loop {
            let remaining_time = deadline.saturating_duration_since(Instant::now());
            let next_view = supervisor.wait(job_id, Reader::Lead, Until::Needed, remaining_time);
            let approval = supervisor.take_approval_for_elicitation(job_id).await;
            let elicitation =
                approval.map(|approval| Elicitation::new(job_id.clone(), &approval, &self.get_host_name()));
            let view = match elicitation {
                None => next_view.await?,
                Some(elicitation) if mode == ElicitationMode::Returned => {
                    return Ok(ToolReply::Form(self.elicitations.register_elicitation(elicitation)));
                }
                Some(elicitation) => {
                    // The task outlives this call, so that the dialog stays open after a timeout.
                    let task =
                        tokio::spawn(elicitation.send_to_host(self.request.peer.clone(), supervisor.clone()));
                    tokio::select! {
                        biased;
                        view = next_view => view?,
                        is_resolved = task => {
                            if !is_resolved.unwrap_or(false) {
                                deadline = Instant::now();
                            }
                            continue;
                        }
                    }
                }
            };
            let should_elicit = is_waiting_only_for_human(&view) && view.attention.is_empty();
            if !(should_elicit && supervisor.hold_for_dialog(&view).await) {
                return Ok(view.into());
            }
        }
    }

    /// Returns the longest wait that ends before the host's call timeout.
    fn get_max_wait_ms(&self) -> u64 {
        match self.get_host_name().as_str() {
            "claude-code" => 540_000,
            "codex-mcp-client" => 280_000,
            _ => 50_000,
        }
    }

    async fn report_progress(&self, job_id: &JobId) -> ! {
        let Some(token) = self.request.meta.get_progress_token() else { std::future::pending::<!>().await };
        tokio::time::sleep(FIRST_PROGRESS_DELAY).await;
        loop {
            if let Some(activity) = self.supervisor.activity(job_id).await {
                let elapsed_seconds = self.started_at.elapsed().as_secs() as f64;
                let progress = ProgressNotificationParam::new(token.clone(), elapsed_seconds)
                    .with_message(text::escape_control_chars(&activity));
                if let Err(error) = self.request.peer.notify_progress(progress).await {
                    tracing::debug!("cannot send a progress notification for job {job_id}: {error}");
                }
            }
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
    }
}

fn is_waiting_only_for_human(view: &JobView) -> bool {
    view.questions.is_empty()
        && !view.approvals.is_empty()
        && view.approvals.iter().all(|approval| approval.needs.is_some())
}
