//! The MCP server on stdio. This is the only module that depends on rmcp.

mod arguments;
mod call;
mod elicitation;
mod elicitation_text;

mod reply;
mod server;

mod tools;
mod transport;
mod wait;

use std::time::Duration;

use rmcp::ServiceExt;
pub(crate) use tools::Toolsets;
#[cfg(fuzzing)]
pub use transport::read_messages;

use crate::api::Family;
use crate::supervisor::Supervisor;

/// Time allowed for writing the replies to calls that arrived just before the end of input.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

/// Serves until the host closes stdin or `stop` completes, then shuts down `supervisor`.
pub(crate) async fn serve_stdio(
    supervisor: Supervisor,
    toolsets: Toolsets,
    lead_family: Family,
    stop: impl Future<Output = ()>,
) {
    let (transport, input_ended, output_written) = transport::StdioTransport::spawn_threads();
    let server = server::McpServer::new(supervisor.clone(), toolsets, lead_family);
    tokio::spawn(async move {
        match server.serve(transport).await {
            Ok(service) => {
                if let Err(error) = service.waiting().await {
                    tracing::warn!("the MCP service failed: {error}");
                }
            }
            Err(error) => tracing::warn!("the host did not open an MCP session: {error}"),
        }
    });
    // The SDK keeps running pending calls after the end of input, so this function detects EOF.
    tokio::select! {
        _ = input_ended => {}
        () = stop => {}
    }
    let (_, flush_result) =
        tokio::join!(supervisor.shut_down(), tokio::time::timeout(SHUTDOWN_TIMEOUT, output_written));
    if flush_result.is_err() {
        tracing::debug!("some replies were not written within {SHUTDOWN_TIMEOUT:?}");
    }
}
