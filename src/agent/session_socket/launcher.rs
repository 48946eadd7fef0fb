//! Launches an agent: prepares its command, then starts its process, its socket and its ACP session.

use std::ffi::OsString;
use std::sync::Arc;

use agent_client_protocol::v1::schema::{McpServer, McpServerStdio};

use super::server;
use crate::agent::LaunchConfig;
use crate::agent::acp::connection::{AgentConnection, AgentEventSink};
use crate::agent::acp::handshake::Handshake;
use crate::agent::acp::process;
use crate::agent::invocation::Invocation;
use crate::api::{Code, Result};
use crate::os::files;

struct PreparedInvocation {
    invocation: Invocation,
    /// The arguments that start the sandbox. The list is empty if the sandbox is off.
    sandbox_prefix: Vec<OsString>,
}

/// Returns a connection with an idle session. On failure, no process of the agent remains.
pub(crate) async fn launch_agent(
    launch: LaunchConfig,
    event_sink: AgentEventSink,
) -> Result<AgentConnection> {
    match prepare_and_start_agent(&launch, &event_sink).await {
        Err(error) if launch.agent.profile.recover_from_launch_error(&error) => {
            prepare_and_start_agent(&launch, &event_sink).await
        }
        result => result,
    }
}

/// Tries the profile's invocations in order, until one does not fail with `auth_required`.
async fn prepare_and_start_agent(
    launch: &LaunchConfig,
    event_sink: &AgentEventSink,
) -> Result<AgentConnection> {
    let preparation = tokio::task::spawn_blocking({
        let launch = launch.clone();
        move || prepare_invocations(&launch)
    });
    let mut last_error = Code::AgentUnavailable.error(format!(
        "{} has no command to start: its profile returned no invocation.",
        launch.agent.format_label()
    ));
    for prepared in preparation.await.expect("the preparation does not panic")? {
        match start_invocation(launch, event_sink, prepared).await {
            Err(error) if error.code == Code::AuthRequired => last_error = error,
            result => return result,
        }
    }
    Err(last_error)
}

/// Performs blocking file I/O.
fn prepare_invocations(launch: &LaunchConfig) -> Result<Vec<PreparedInvocation>> {
    let build_error = |error| launch.build_directory_error(&error);
    let mut base_invocation = launch.agent.build_invocation()?;
    let temporary_directory = launch.get_temporary_directory();
    // A previous agent process could have replaced the directory with a symlink.
    if temporary_directory.is_symlink() {
        files::remove_path(&temporary_directory).map_err(build_error)?;
    }
    files::create_private_directory(&temporary_directory).map_err(build_error)?;
    base_invocation.environment.set_variable("TMPDIR", temporary_directory);

    let mut prepared_invocations = Vec::new();
    for mut invocation in launch.agent.profile.prepare_launch(launch, base_invocation)? {
        invocation.sandbox_requirements.readable.extend(invocation.program.canonicalize());
        let sandbox_prefix = match &launch.sandbox {
            Some(sandbox) => {
                sandbox.build_command_prefix(&invocation.sandbox_requirements).map_err(build_error)?
            }
            None => Vec::new(),
        };
        prepared_invocations.push(PreparedInvocation { invocation, sandbox_prefix });
    }
    Ok(prepared_invocations)
}

async fn start_invocation(
    launch: &LaunchConfig,
    event_sink: &AgentEventSink,
    prepared: PreparedInvocation,
) -> Result<AgentConnection> {
    let PreparedInvocation { invocation, sandbox_prefix } = prepared;
    let (connection, outgoing_lines) = AgentConnection::new(launch, &invocation, event_sink.clone());
    let tool_registry = Arc::new(launch.build_tool_registry());
    let listener = server::bind_socket(&launch.session_directory)
        .map_err(|error| launch.build_directory_error(&error))?;
    let command =
        invocation.build_reaper_command(&launch.helper_executable, &sandbox_prefix, &launch.workspace);
    let cleanup = {
        let tool_registry = tool_registry.clone();
        async move { tool_registry.disconnect_http_servers().await }
    };
    if let Err(error) = process::spawn_agent(command, &connection, outgoing_lines, cleanup) {
        let label = launch.agent.format_label();
        return Err(Code::AgentUnavailable.error(format!("{label} could not be started: {error}.")));
    }

    let mut handshake = Handshake::new(launch, &connection, list_session_servers(launch));
    let startup = async {
        // A bridge that starts early waits in the listener's backlog until its tool definitions are loaded.
        tool_registry.connect_http_servers().await?;
        tokio::spawn(server::serve_socket(listener, connection.clone(), tool_registry.clone()));
        handshake.open_session().await
    };
    let mut error = match tokio::time::timeout(launch.handshake_timeout, startup).await {
        Ok(Ok(())) => return Ok(connection),
        Ok(Err(error)) => error,
        Err(_) => handshake.build_timeout_error(),
    };
    connection.stop_agent();
    connection.wait_for_exit().await;
    if matches!(error.code, Code::AgentExited | Code::ProtocolError) {
        error.code = Code::AgentUnavailable;
    }
    Err(error)
}

/// Lists the bridges to send with the session setup.
fn list_session_servers(launch: &LaunchConfig) -> Vec<McpServer> {
    if launch.agent.profile.needs_bridges_at_launch() {
        return Vec::new();
    }
    let bridges = launch.list_bridges().into_iter();
    bridges
        .map(|bridge| {
            McpServer::Stdio(McpServerStdio::new(bridge.name, bridge.program).args(bridge.arguments))
        })
        .collect()
}
