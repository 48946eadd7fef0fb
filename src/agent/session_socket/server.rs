//! The requests of the session's socket, the server that dispatches them, and the helpers' client functions.

use std::io;
use std::os::unix::net;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::socket_client::SocketClient;
use super::tool_registry::ToolRegistry;
use super::{hook_requests, tool_requests};
use crate::agent::acp::connection::AgentConnection;
use crate::api::limits::MIB;
use crate::os::{files, json_lines, platform, sockets};

const SOCKET_NAME: &str = "hook.sock";
const MAX_REQUEST_BYTES: u64 = MIB as u64;
/// Responses have no size limit: they come from the supervisor, and can contain a complete tool result.
const MAX_RESPONSE_BYTES: u64 = u64::MAX;
const MAX_CONCURRENT_READS: usize = 8;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SessionSocketRequest {
    /// A tool call is about to run. `conversation` distinguishes the agent from its sub-agents.
    Screen { fields: Value, conversation: String },
    /// The agent is about to end its turn.
    Stopping { conversation: String },
    /// The bridge for `server` has started, and requests its configuration.
    Offer { server: String },
    /// The agent called `tool` through the bridge for `server`.
    Call { server: String, tool: String, arguments: Value },
}

/// Changes the working directory to shorten the socket address, so only a helper process may call this.
pub(crate) fn send_request(
    session_directory: &Path,
    request: &SessionSocketRequest,
) -> io::Result<net::UnixStream> {
    std::env::set_current_dir(session_directory)?;
    let mut socket = net::UnixStream::connect(SOCKET_NAME)?;
    json_lines::write_message(&mut socket, request)?;
    Ok(socket)
}

pub(crate) fn receive_response<T: DeserializeOwned>(socket: net::UnixStream) -> io::Result<T> {
    json_lines::read_message(socket, MAX_RESPONSE_BYTES)
}

pub(super) fn bind_socket(session_directory: &Path) -> io::Result<UnixListener> {
    let path = session_directory.join(SOCKET_NAME);
    files::remove_path(&path)?;
    platform::with_socket_address(&path, |address| UnixListener::bind(address))
}

/// Serves clients until the agent exits.
pub(in crate::agent) async fn serve_socket(
    listener: UnixListener,
    connection: AgentConnection,
    tool_registry: Arc<ToolRegistry>,
) {
    let read_permits = Arc::new(Semaphore::new(MAX_CONCURRENT_READS));
    let accept_loop = async {
        while let Ok(read_permit) = read_permits.clone().acquire_owned().await {
            let socket = sockets::accept_connection(&listener).await;
            let client = SocketClient::new(connection.clone(), tool_registry.clone(), read_permit);
            tokio::spawn(async move {
                if let Err(error) = handle_client(socket, client).await {
                    // The message is omitted, because a parse error can quote the request.
                    tracing::debug!("a client of the session socket got no response: {}", error.kind());
                }
            });
        }
    };
    tokio::select! {
        () = accept_loop => {}
        () = connection.wait_for_exit() => {}
    }
}

/// An error closes `socket` without a response, which the client treats as a denial.
async fn handle_client(mut socket: UnixStream, mut client: SocketClient) -> io::Result<()> {
    let request =
        tokio::time::timeout(READ_TIMEOUT, json_lines::read_message_async(&mut socket, MAX_REQUEST_BYTES))
            .await??;
    let response = tokio::select! {
        biased;
        response = dispatch_request(&mut client, request) => response?,
        // The client has disconnected. Dropping the other future withdraws its request.
        _ = socket.read_u8() => return Ok(()),
    };
    json_lines::write_message_async(&mut socket, &response).await
}

async fn dispatch_request(client: &mut SocketClient, request: SessionSocketRequest) -> io::Result<Value> {
    Ok(match request {
        SessionSocketRequest::Screen { fields, conversation } => {
            json!(hook_requests::handle_hook_request(client, fields, &conversation).await?)
        }
        SessionSocketRequest::Stopping { conversation } => {
            json!(client.connection.deliver_messages(&conversation))
        }
        SessionSocketRequest::Offer { server } => {
            let workspace = &client.connection.get_path_resolver().workspace;
            json!(client.tool_registry.build_bridge_config(&server, workspace))
        }
        SessionSocketRequest::Call { server, tool, arguments } => {
            json!(tool_requests::handle_tool_call(client, &server, &tool, arguments).await?)
        }
    })
}
