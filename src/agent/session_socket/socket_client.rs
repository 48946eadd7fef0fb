//! One connection to the session's socket, and the submission of its request to the gate.

use std::io;
use std::mem::DropGuard;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::tool_registry::ToolRegistry;
use crate::agent::acp::connection::{AgentConnection, AgentEvent};
use crate::agent::acp::pending_requests::{EvaluatedRequest, HookVerdict, Responder};
use crate::agent::acp::tool_calls::GatedAction;
use crate::gate::{PolicyDecision, Request};

pub(super) struct SocketClient {
    pub connection: AgentConnection,
    pub tool_registry: Arc<ToolRegistry>,
    /// The permit bounds the memory of requests that the pending request limits do not cover yet.
    read_permit: Option<OwnedSemaphorePermit>,
}

impl SocketClient {
    pub(super) fn new(
        connection: AgentConnection,
        tool_registry: Arc<ToolRegistry>,
        read_permit: OwnedSemaphorePermit,
    ) -> Self {
        Self { connection, tool_registry, read_permit: Some(read_permit) }
    }

    /// Lets the server read another client's request while this client waits.
    pub(super) fn release_read_permit(&mut self) {
        self.read_permit = None;
    }

    /// Waits for the gate's verdict. Dropping the future withdraws the request.
    /// Fails if the request is invalidated, which the client treats as a denial.
    pub(super) async fn submit_request(
        &mut self,
        request: Request,
        decision: PolicyDecision,
    ) -> io::Result<HookVerdict> {
        let (sender, receiver) = oneshot::channel();
        let registration = self.connection.register_request(EvaluatedRequest {
            responder: Responder::Hook(sender),
            call_id: String::new(),
            action: GatedAction::Exempt,
            request,
            decision,
            expects_more_requests: false,
        });
        let (pending_id, event) =
            registration.map_err(|error| io::Error::other(self.connection.stop_with_error(error)))?;
        let withdrawal_guard = DropGuard::new(self.connection.clone(), move |connection| {
            connection.invalidate_request(pending_id);
            connection.emit_event_in_background(AgentEvent::RequestWithdrawn(pending_id));
        });
        if let Some(event) = event {
            self.connection.emit_event(event).await;
        }
        self.release_read_permit();
        let verdict = receiver.await;
        DropGuard::dismiss(withdrawal_guard);
        verdict.map_err(io::Error::other)
    }
}
