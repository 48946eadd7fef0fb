//! Shows a request to the human in the host's dialog, with MCP elicitation.

use std::collections::VecDeque;
use std::sync::Mutex;

use rmcp::model::{
    ClientResult, ElicitRequest, InputRequest, InputRequiredResult, ProtocolVersion, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{Peer, RoleServer};
use serde_json::{Value, json};

use super::elicitation_text::ElicitationText;
use crate::api::{ApprovalId, ApprovalView, Code, Decider, Decision, JobId, Result, limits};
use crate::os::files;
use crate::supervisor::{Answer, Reader, Supervisor, Until};
use crate::text;

const MAX_PENDING_ELICITATION_COUNT: usize = 256;
const FORM_KEY: &str = "approval";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ElicitationMode {
    /// The server sends an `elicitation/create` request.
    Pushed,
    /// Since MCP 2026-07-28, the call returns the form, and the host repeats the call with the response.
    Returned,
}

/// The form for one permission request.
pub(super) struct Elicitation {
    pub job_id: JobId,
    approval_id: ApprovalId,
    /// Whether the form shows the complete request. An incomplete form offers no approval.
    is_complete: bool,
    form: ElicitRequest,
}

/// The forms that were returned to the host, by nonce. Each nonce is valid once.
#[derive(Default)]
pub(super) struct PendingElicitations(Mutex<VecDeque<(String, Elicitation)>>);

impl ElicitationMode {
    /// Returns `None` if the host cannot show a form.
    pub(super) fn from_context(context: &RequestContext<RoleServer>) -> Option<Self> {
        // A capability that declares no mode implies form support.
        let modes = context.client_capabilities()?.elicitation?;
        if modes.form.is_none() && modes.url.is_some() {
            return None;
        }
        let supports_returned_forms = context
            .protocol_version()
            .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
        Some(if supports_returned_forms { Self::Returned } else { Self::Pushed })
    }
}

impl Elicitation {
    pub(super) fn new(job_id: JobId, approval: &ApprovalView, host_name: &str) -> Self {
        let ElicitationText { heading, details, is_complete } = ElicitationText::new(&job_id, approval);
        let choices = ["deny", if is_complete { "approve" } else { "leave it for the console" }];
        // Claude Code shows only three lines of the message, but a field's complete description.
        let (message, description) = if host_name == "claude-code" {
            (heading, details)
        } else {
            (format!("{heading}\n\n{details}"), "This request, once".into())
        };
        let schema = json!({
            "type": "object",
            "properties": {
                "decision": {"type": "string", "title": "Decision", "description": description, "enum": choices},
                "reason": {"type": "string", "title": "Reason", "description": "With deny, the agent gets this and continues"},
            },
            "required": ["decision"],
        });
        let params =
            serde_json::from_value(json!({"mode": "form", "message": message, "requestedSchema": schema}));
        Self {
            job_id,
            approval_id: approval.id.clone(),
            is_complete,
            form: ElicitRequest::new(params.expect("the form is valid")),
        }
    }

    /// Shows the form until the request is resolved, in the dialog or elsewhere. Returns false if the request
    /// is still pending.
    pub(super) async fn send_to_host(self, peer: Peer<RoleServer>, supervisor: Supervisor) -> bool {
        let request = ServerRequest::ElicitRequest(self.form.clone());
        let Ok(mut handle) = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await
        else {
            return false;
        };
        let response = tokio::select! {
            response = &mut handle.rx => response,
            _ = supervisor.wait(&self.job_id, Reader::Passing, Until::Settled(self.approval_id.clone()), limits::NO_TIMEOUT) => {
                if let Err(error) = handle.cancel(Some("The request has been resolved.".into())).await {
                    tracing::debug!("cannot cancel the elicitation for {}: {error}", self.approval_id);
                }
                return true;
            }
        };
        match response {
            Ok(Ok(ClientResult::ElicitResult(result))) => {
                self.apply_response(&json!(result), &supervisor).await
            }
            _ => false,
        }
    }

    /// Applies the host's `result`, and returns whether the request is resolved. Only a submitted form is a
    /// decision, because headless hosts cancel or decline automatically.
    pub(super) async fn apply_response(&self, result: &Value, supervisor: &Supervisor) -> bool {
        if result["action"] != "accept" {
            return false;
        }
        let decision = match result["content"]["decision"].as_str() {
            Some("approve") if self.is_complete => Decision::Approve,
            Some("deny") => Decision::Deny,
            _ => return false,
        };
        let reason = result["content"]["reason"]
            .as_str()
            .map(|reason| text::take_prefix(reason, limits::MAX_REASON_BYTES).to_owned());
        let answer = Answer {
            approvals: vec![self.approval_id.clone()],
            decision,
            by: Decider::Human { via: "dialog".into() },
            reason,
        };
        // Only the first decision applies, so the request may already be resolved.
        let Err(error) = supervisor.decide_from_dialog(&self.job_id, answer).await else { return true };
        tracing::info!(
            "the dialog decision on approval {} of job {} was rejected: {}",
            self.approval_id,
            self.job_id,
            text::get_wire_name(&error.code)
        );
        error.code != Code::OnceNotOffered
    }
}

impl PendingElicitations {
    pub(super) fn register_elicitation(&self, elicitation: Elicitation) -> InputRequiredResult {
        let mut nonce_bytes = [0; 16];
        getrandom::fill(&mut nonce_bytes).expect("the system random number generator is available");
        let nonce = files::encode_hex(&nonce_bytes);
        let form = InputRequest::Elicitation(elicitation.form.clone());
        let mut pending = self.0.lock().expect("the mutex is not poisoned");
        pending.truncate(MAX_PENDING_ELICITATION_COUNT);
        pending.push_front((nonce.clone(), elicitation));
        InputRequiredResult::new(Some([(FORM_KEY.into(), form)].into()), Some(nonce))
    }

    /// Removes the elicitation with `nonce`, and returns it with its response.
    pub(super) fn take_elicitation(
        &self,
        nonce: &str,
        mut responses: rmcp::model::InputResponses,
    ) -> Result<(Elicitation, Value)> {
        let mut pending = self.0.lock().expect("the mutex is not poisoned");
        let index = pending.iter().position(|(pending_nonce, _)| pending_nonce == nonce);
        let Some((_, elicitation)) = index.and_then(|index| pending.remove(index)) else {
            return Err(Code::InvalidArgument.error("`requestState` is unknown or was already used, so the call had no effect. Call copilot_status."));
        };
        Ok((elicitation, responses.remove(FORM_KEY).unwrap_or_default()))
    }
}
