//! Submits permission requests to the gate, and checks each finished tool call against the grants.

use serde_json::Value;

use super::{AgentOutputReader, MAX_ID_BYTES};
use crate::agent::acp::connection::{AgentEvent, ConnectionPhase};
use crate::agent::acp::pending_requests::{EvaluatedRequest, FinishedCall, GrantMatch, Responder};
use crate::agent::acp::tool_calls::{GatedAction, ToolCallStatus};
use crate::agent::acp::{activity, request_builder, sandbox_support};
use crate::api::{Result, limits};
use crate::gate::JobEvent;
use crate::text;

impl AgentOutputReader<'_> {
    /// Handles `tool_call` and `tool_call_update`.
    pub(super) fn handle_tool_call(&mut self, mut update: Value) -> Result<()> {
        if self.sync_turn() == ConnectionPhase::Handshake {
            return Ok(());
        }
        self.profile.normalize_tool_call(&mut update, &self.path_resolver.workspace);
        let call_id = self.parse_call_id(&update)?;
        let sub_agent = self
            .profile
            .find_sub_agent_id(&update)
            .map(|sub_agent_id| text::truncate_middle(sub_agent_id, limits::MAX_TITLE_BYTES));
        let status = ToolCallStatus::from_update(&update);
        let was_bridged = self.connection.match_bridged_call(&call_id, &update["rawInput"], status);
        let is_new = update["sessionUpdate"] == "tool_call";
        if is_new {
            self.end_message();
        }
        if status != ToolCallStatus::Started {
            return self.handle_finished_call(&call_id, &update, was_bridged, sub_agent);
        }
        let title = self.tool_calls.update_call(&call_id, update)?.format_summary(self.path_resolver);
        if is_new {
            self.classifier.record_model_activity();
            let event = JobEvent::Tool { title, status: status.as_str().into(), exit_code: None, sub_agent };
            self.emit_event(AgentEvent::from_job_event(event));
        }
        Ok(())
    }

    fn handle_finished_call(
        &mut self,
        call_id: &str,
        update: &Value,
        was_bridged: bool,
        sub_agent: Option<String>,
    ) -> Result<()> {
        let status = ToolCallStatus::from_update(update);
        let succeeded = status == ToolCallStatus::Completed;
        let exit_code = activity::find_exit_code(update);
        let call = self.tool_calls.finish_call(call_id, update);
        // A failure is usually a denial or an invalid argument, but a command with an exit code has run.
        let has_run = succeeded || (!call.was_requested && exit_code.is_some());
        let action = if has_run && !was_bridged {
            self.exclude_scratch_paths(call.build_gated_action(self.path_resolver))
        } else {
            GatedAction::Exempt
        };
        let GrantMatch { is_covered, approval_ids } = self.connection.match_grants(&FinishedCall {
            call_id,
            action,
            is_ambiguous: call.has_duplicate_id
                && call.was_requested
                && !request_builder::has_command_or_path(update),
            is_last_with_id: call.duplicate_id_count == 0,
        });

        let summary = call.format_summary(self.path_resolver);
        let event =
            JobEvent::Tool { title: summary.clone(), status: status.as_str().into(), exit_code, sub_agent };
        self.emit_event(AgentEvent::from_job_event(event));
        let was_allowed = !approval_ids.is_empty();
        for id in approval_ids {
            self.emit_event(AgentEvent::ActionFinished { id, succeeded });
        }
        if was_allowed
            && self.connection.is_sandboxed()
            && let Some(line) = sandbox_support::find_denial_line(update)
        {
            self.emit_event(AgentEvent::SandboxDenial(line));
        }
        if !is_covered {
            self.emit_event(AgentEvent::UngatedAction(summary));
        }
        // Every call fails once the hook's executable is missing or incompatible.
        if !succeeded {
            self.connection.verify_helper_executable()?;
        }
        Ok(())
    }

    fn exclude_scratch_paths(&self, action: GatedAction) -> GatedAction {
        match action {
            GatedAction::Edit(mut paths) if !paths.is_empty() => {
                paths.retain(|path| !self.connection.is_scratch_path(path));
                if paths.is_empty() { GatedAction::Exempt } else { GatedAction::Edit(paths) }
            }
            action => action,
        }
    }

    pub(super) fn handle_permission_request(
        &mut self,
        message_id: Value,
        mut params: Value,
        has_buffered_line: bool,
    ) -> Result<()> {
        if !params["toolCall"].is_object() {
            self.connection.send_error_response(&message_id, agent_client_protocol::Error::invalid_params());
            self.emit_notice("Rejected a permission request without a `toolCall` object.");
            return Ok(());
        }
        self.sync_turn();
        self.profile.normalize_tool_call(&mut params["toolCall"], &self.path_resolver.workspace);
        let call_id = self.parse_call_id(&params["toolCall"])?;
        // ACP does not require a `tool_call` before the request.
        if !self.tool_calls.is_call_open(&call_id) {
            self.end_message();
        }
        let has_pending_request = self.connection.has_pending_request(&call_id);
        self.tool_calls.complete_request_fields(&call_id, &mut params["toolCall"], has_pending_request)?;

        let (mut request, mut error) = self.path_resolver.build_request(&params["toolCall"]);
        if params["sessionId"].as_str() != self.connection.find_conversation_id() {
            error = Some("The request's `sessionId` does not match the ID of the ACP session.".into());
        }
        let action = self.tool_calls.build_granted_action(&request, &params["toolCall"]);
        let allow_option_id = find_option_id(&params["options"], "allow_once");
        let reject_option_id = find_option_id(&params["options"], "reject_once");
        request.can_allow_once = allow_option_id.is_some();
        let remaining_bytes = self.connection.get_remaining_request_bytes();
        request.raw_json = text::format_bounded_json(&params, remaining_bytes).unwrap_or_default();
        // The parsed request can take megabytes, and emitting the event can block.
        drop(params);
        if request.tool.is_none() {
            request.tool = self.profile.infer_tool_name(&request);
        }
        let decision = self.connection.evaluate_request(&mut request, error);

        let (_, event) = self.connection.register_request(EvaluatedRequest {
            responder: Responder::Acp { message_id, allow_option_id, reject_option_id },
            call_id,
            action,
            request,
            decision,
            expects_more_requests: has_buffered_line || self.tool_calls.has_unrequested_call(),
        })?;
        if let Some(event) = event {
            self.emit_event(event);
        }
        Ok(())
    }

    fn parse_call_id(&self, fields: &Value) -> Result<String> {
        let call_id = fields["toolCallId"].as_str().unwrap_or_default();
        if call_id.len() > MAX_ID_BYTES {
            return Err(self.build_protocol_error(&format!(
                "sent a `toolCallId` of {} bytes; expected at most {MAX_ID_BYTES}",
                call_id.len()
            )));
        }
        Ok(call_id.into())
    }
}

/// Returns the ID of the option of `kind`, unless an option of another kind has the same ID.
fn find_option_id(options: &Value, kind: &str) -> Option<String> {
    let options = options.as_array()?;
    let option_id = options.iter().find(|option| option["kind"] == kind)?["optionId"].as_str()?;
    let is_ambiguous = options.iter().any(|option| option["optionId"] == option_id && option["kind"] != kind);
    if is_ambiguous || option_id.len() > MAX_ID_BYTES { None } else { Some(option_id.into()) }
}
