//! Registers permission requests, sends their responses, and matches finished actions against grants.

use agent_client_protocol::v1::schema::{
    RequestPermissionOutcome, RequestPermissionResponse, SelectedPermissionOutcome,
};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{AgentConnection, AgentEvent, ConnectionState};
use crate::agent::acp::pending_requests::{
    EvaluatedRequest, FinishedCall, GrantMatch, HookVerdict, Registration, Responder,
};
use crate::agent::acp::tool_calls::ToolCallStatus;
use crate::api::Result;
use crate::gate::{Grant, PendingRequestId, PolicyDecision, Request};

impl AgentConnection {
    /// Applies the policy to `request`, and fills in its risks. Denies `request` if `error` is set.
    /// Performs blocking file I/O.
    pub(in crate::agent) fn evaluate_request(
        &self,
        request: &mut Request,
        error: Option<String>,
    ) -> PolicyDecision {
        self.inner.policy_evaluator.evaluate_request(&self.inner.agent.name, request).deny_on_error(error)
    }

    /// Returns the request's ID and the event that the caller must emit. There is no event if an earlier
    /// grant covers the request. Fails if the agent repeatedly exceeds the pending request limits.
    pub(in crate::agent) fn register_request(
        &self,
        evaluated: EvaluatedRequest,
    ) -> Result<(PendingRequestId, Option<AgentEvent>)> {
        let expects_more_requests = evaluated.expects_more_requests;
        let mut state = self.lock_state();
        let is_in_turn = state.phase.is_in_turn();
        let Registration { pending_id, request, decision, reusable_grant } =
            state.requests.register_request(evaluated, is_in_turn)?;
        drop(state);

        if !is_in_turn {
            self.deny_request(pending_id, Some("No task is running.".into()));
            return Ok((pending_id, Some(AgentEvent::RequestOutsideTurn(request))));
        }
        if let Some(grant) = reusable_grant {
            self.allow_request(grant);
            return Ok((pending_id, None));
        }
        let event = AgentEvent::PermissionRequested { pending_id, request, decision, expects_more_requests };
        Ok((pending_id, Some(event)))
    }

    /// No other function allows a request, so every allowed action has a [`Grant`].
    pub(crate) fn allow_request(&self, grant: Grant) {
        let mut state = self.lock_state();
        match state.requests.consume_grant(grant) {
            Some(Responder::Acp { message_id, allow_option_id, .. }) => {
                self.send_permission_response(&state, message_id, allow_option_id);
            }
            Some(Responder::Hook(sender)) => send_verdict(sender, HookVerdict::Allow),
            None => {}
        }
    }

    /// Only a hook or a bridge receives `reason`, because an ACP response has no field for it.
    pub(crate) fn deny_request(&self, pending_id: PendingRequestId, reason: Option<String>) {
        let mut state = self.lock_state();
        match state.requests.take_responder(pending_id) {
            Some(Responder::Acp { message_id, reject_option_id, .. }) => {
                state.steering.record_denial();
                self.send_permission_response(&state, message_id, reject_option_id);
            }
            Some(Responder::Hook(sender)) => {
                let reason = reason.unwrap_or_else(|| "Your supervisor denied this.".into());
                send_verdict(sender, HookVerdict::Deny { reason });
            }
            None => {}
        }
    }

    /// Resolves an obsolete request. A hook receives no response, which it treats as a denial.
    pub(crate) fn invalidate_request(&self, pending_id: PendingRequestId) {
        let mut state = self.lock_state();
        if let Some(Responder::Acp { message_id, .. }) = state.requests.take_responder(pending_id) {
            // ACP reserves `cancelled` for a cancelled turn. In any other turn, Copilot records a denial by policy.
            self.send_cancellation(&mut state);
            self.send_permission_response(&state, message_id, None);
        }
    }

    /// Handles `$/cancel_request`. Responds immediately, so that no approval can follow the cancellation.
    pub(in crate::agent::acp) fn cancel_permission_request(
        &self,
        message_id: &Value,
    ) -> Option<PendingRequestId> {
        let mut state = self.lock_state();
        let pending_id = state.requests.find_by_message_id(message_id)?;
        state.requests.take_responder(pending_id);
        self.send_permission_response(&state, message_id.clone(), None);
        Some(pending_id)
    }

    /// Selects `option_id`, or sends the outcome `cancelled` if `option_id` is `None`.
    fn send_permission_response(
        &self,
        state: &ConnectionState,
        message_id: Value,
        option_id: Option<String>,
    ) {
        let outcome = match option_id {
            Some(option_id) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option_id)),
            None => RequestPermissionOutcome::Cancelled,
        };
        self.send_message(
            state,
            json!({"id": message_id, "result": RequestPermissionResponse::new(outcome)}),
        );
    }

    pub(in crate::agent::acp) fn has_pending_request(&self, call_id: &str) -> bool {
        self.lock_state().requests.has_pending_request(call_id)
    }

    /// Returns the remaining byte capacity for pending requests.
    pub(in crate::agent::acp) fn get_remaining_request_bytes(&self) -> usize {
        self.lock_state().requests.get_remaining_bytes()
    }

    pub(in crate::agent::acp) fn match_grants(&self, call: &FinishedCall<'_>) -> GrantMatch {
        self.lock_state().requests.match_grants(call)
    }

    pub(in crate::agent) fn record_bridged_call(&self, arguments: &Value) {
        self.lock_state().bridged_calls.record_allowed_call(arguments);
    }

    /// Returns whether the update completes a call that passed the gate at a bridge.
    pub(in crate::agent::acp) fn match_bridged_call(
        &self,
        call_id: &str,
        raw_input: &Value,
        status: ToolCallStatus,
    ) -> bool {
        self.lock_state().bridged_calls.match_update(call_id, raw_input, status)
    }

    /// Returns whether the allowed edits are the only changes that this process can have made.
    pub(crate) fn has_only_edited(&self) -> bool {
        let agent = self.get_agent();
        agent.profile.is_every_action_reported()
            && agent.servers.is_empty()
            && !self.lock_state().requests.has_allowed_untracked_changes()
    }
}

fn send_verdict(sender: oneshot::Sender<HookVerdict>, verdict: HookVerdict) {
    if sender.send(verdict).is_err() {
        tracing::debug!("a verdict was not sent, because the socket client has disconnected");
    }
}
