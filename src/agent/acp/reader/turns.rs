//! Handles the responses and notifications that report a turn's usage and completion.

use serde::Deserialize;
use serde_json::Value;

use super::AgentOutputReader;
use crate::agent::acp::connection::{AgentEvent, ConnectionPhase};
use crate::agent::acp::{authentication, provider_errors};
use crate::agent::profile::VendorNotification;
use crate::api::{Code, ContextUsage, Cost, Result, StopReason, Usage, UsageReport};
use crate::gate::TurnResult;

impl AgentOutputReader<'_> {
    pub(super) fn handle_response(&mut self, response: Value) -> Result<()> {
        self.flush_text();
        self.connection.apply_settings(&response["result"])?;
        let Some(request_id) = response["id"].as_u64() else { return Ok(()) };
        if !self.connection.try_end_turn(request_id) {
            self.connection.dispatch_response(request_id, response);
            return Ok(());
        }
        // A model call names the model that ran, which can differ from the selected model.
        let model =
            if self.tokens.has_model_call_usage() { None } else { self.connection.get_selected_model() };
        let usage = self.tokens.end_turn(Usage::in_json(&response["result"]["usage"]));
        if usage.is_some_and(|usage| usage != Usage::default()) || model.is_some() {
            self.emit_event(AgentEvent::UsageReported(UsageReport {
                model,
                usage,
                ..UsageReport::default()
            }));
        }
        let turn_result = self.parse_turn_result(&response);
        self.emit_event(AgentEvent::TurnEnded(turn_result));
        Ok(())
    }

    fn parse_turn_result(&mut self, response: &Value) -> TurnResult {
        let reported_failure = self.classifier.end_turn();
        if let Some(rpc_error) = response.get("error") {
            if let Some(error) =
                authentication::parse_auth_required_error(self.connection.get_agent(), rpc_error)
            {
                return Err(error);
            }
            let message = rpc_error["message"].as_str().unwrap_or_default();
            let details = rpc_error.get("data").map_or_default(|data| format!(" {data}"));
            return Err(provider_errors::classify_error(None, "", &format!("{message}{details}")));
        }
        if let Some(failure) = reported_failure {
            return Err(failure);
        }
        let stop_reason = &response["result"]["stopReason"];
        match stop_reason.as_str() {
            Some("end_turn") => Ok(StopReason::EndTurn),
            Some("max_tokens") => Ok(StopReason::MaxTokens),
            Some("max_turn_requests") => Ok(StopReason::MaxTurnRequests),
            Some("cancelled") => Ok(StopReason::Cancelled),
            Some("refusal") => Err(Code::Refused
                .error("The agent's model refused the task. Rephrase the task, or use another model.")),
            _ => Err(self
                .build_protocol_error(&format!("ended its turn with the unknown stop reason {stop_reason}"))),
        }
    }

    /// Handles `usage_update`, which reports the context size and the session's cumulative cost.
    pub(super) fn handle_usage_update(&mut self, update: &Value) {
        let mut notices = Vec::new();
        let cost = Cost::from_json(&update["cost"]).map(|total| self.cost.update_total(total, &mut notices));
        for notice in notices {
            self.emit_notice(&notice);
        }
        // An update that is replayed while the session loads describes previous jobs.
        if self.connection.get_phase() == ConnectionPhase::Handshake {
            return;
        }
        let model = if cost.is_some() { self.connection.get_selected_model() } else { None };
        let context = ContextUsage::deserialize(update).ok();
        self.emit_event(AgentEvent::UsageReported(UsageReport {
            model,
            cost,
            context,
            ..UsageReport::default()
        }));
    }

    pub(super) fn handle_vendor_notification(&mut self, method: &str, params: &Value) {
        let Some(notification) = self.profile.parse_vendor_notification(method, params) else { return };
        match notification {
            VendorNotification::Notice(notice) => self.classifier.record_announcement(notice),
            VendorNotification::Failure { notice, error } => {
                self.classifier.record_announcement(notice);
                self.classifier.record_failure(error);
            }
            VendorNotification::ModelCall(report, is_filtered) => {
                self.classifier.record_model_activity();
                self.connection.record_model_call();
                if is_filtered {
                    self.classifier.record_failure(
                        Code::Refused
                            .error("The provider's content filter blocked the answer. Reword the task."),
                    );
                }
                self.tokens.record_model_call(report.usage.unwrap_or_default());
                self.emit_event(AgentEvent::UsageReported(report));
            }
            VendorNotification::Compaction(report) => {
                self.connection.record_compaction();
                self.emit_event(AgentEvent::UsageReported(report));
            }
        }
    }
}
