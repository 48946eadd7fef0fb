//! Sets up an ACP session, and verifies that the agent requests permission in it.

use agent_client_protocol::JsonRpcRequest;
use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AuthenticateRequest, ClientCapabilities, ElicitationCapabilities, ElicitationFormCapabilities,
    Implementation, InitializeRequest, LoadSessionRequest, McpServer, NewSessionRequest,
    ResumeSessionRequest,
};
use serde::Serialize;
use serde_json::{Map, Value};

use super::authentication::{self, AuthMethods};
use super::config_options;
use super::connection::AgentConnection;
use crate::agent::LaunchConfig;
use crate::api::{Code, Error, Result};
use crate::text;

const MAX_VERSION_BYTES: usize = 40;

pub(in crate::agent) struct Handshake<'a> {
    launch: &'a LaunchConfig,
    connection: &'a AgentConnection,
    /// The MCP servers that the agent starts for the session.
    mcp_servers: Vec<McpServer>,
    /// The method of an `authenticate` request that has no response yet.
    pending_auth_method: Option<String>,
}

impl<'a> Handshake<'a> {
    pub(crate) fn new(
        launch: &'a LaunchConfig,
        connection: &'a AgentConnection,
        mcp_servers: Vec<McpServer>,
    ) -> Self {
        Self { launch, connection, mcp_servers, pending_auth_method: None }
    }

    /// Performs the handshake, and leaves the connection idle. The caller enforces the handshake timeout.
    pub(crate) async fn open_session(&mut self) -> Result<()> {
        let agent = &self.launch.agent;
        let initialize_result = self.initialize_connection().await?;
        let capabilities = &initialize_result["agentCapabilities"];
        self.connection.set_close_capability(capabilities["sessionCapabilities"]["close"].is_object());

        let auth_methods = AuthMethods::from_initialize_result(&initialize_result);
        if let Some(method_id) = auth_methods.select_configured_method(agent)? {
            self.call_authenticate(method_id).await?;
        }
        let session = match self.set_up_session(capabilities).await {
            Err(error) if error.code == Code::AuthRequired => {
                self.call_authenticate(auth_methods.select_fallback_method(agent, error)?).await?;
                self.set_up_session(capabilities).await?
            }
            result => result?,
        };
        self.connection.select_approval_mode(&session).await?;
        self.check_approval_mode()?;
        self.check_inventory().await?;
        self.connection.finish_handshake();
        self.check_approval_mode()
    }

    /// Builds the error for an `open_session` call that exceeded the handshake timeout.
    pub(crate) fn build_timeout_error(&self) -> Error {
        let agent = &self.launch.agent;
        let timeout_seconds = self.launch.handshake_timeout.as_secs();
        if let Some(method_id) = &self.pending_auth_method {
            let outcome = format!("did not finish within limits.handshake_seconds ({timeout_seconds} s)");
            return authentication::build_authentication_error(agent, method_id, &outcome);
        }
        let server_hints: String = agent
            .servers
            .iter()
            .map(|server| format!(", that the MCP server `{}` starts within the timeout", server.name))
            .collect();
        Code::AgentUnavailable.error(format!(
            "{} did not finish its handshake within {timeout_seconds} s. Check that the program is an ACP \
             agent{server_hints}, or raise limits.handshake_seconds.",
            agent.format_label()
        ))
    }

    /// Returns the result of `initialize`.
    async fn initialize_connection(&self) -> Result<Value> {
        let agent = &self.launch.agent;
        let capabilities = ClientCapabilities::new()
            .elicitation(ElicitationCapabilities::new().form(ElicitationFormCapabilities::new()))
            .meta(agent.profile.build_client_meta().and_then(|meta| meta.as_object().cloned()));
        let request = InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(capabilities)
            .client_info(Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")));
        let result = self.call_method(&request, Code::AgentUnavailable).await?;
        if result["protocolVersion"] != 1 {
            return Err(Code::AgentUnavailable.error(format!(
                "{} selected ACP {}; expected version 1.",
                agent.format_label(),
                result["protocolVersion"]
            )));
        }
        agent.profile.check_initialize_response(&result)?;
        if let Some(version) = result["agentInfo"]["version"].as_str() {
            self.connection.set_agent_version(text::truncate_middle(version, MAX_VERSION_BYTES));
        }
        Ok(result)
    }

    async fn call_authenticate(&mut self, method_id: &str) -> Result<()> {
        self.pending_auth_method = Some(method_id.into());
        let response = self.connection.call_method(&AuthenticateRequest::new(method_id.to_owned())).await?;
        self.pending_auth_method = None;
        if let Some(error) = response.get("error") {
            let outcome = format!("failed: {error}");
            return Err(authentication::build_authentication_error(&self.launch.agent, method_id, &outcome));
        }
        Ok(())
    }

    /// Creates or restores the session, and returns the agent's result.
    async fn set_up_session(&self, capabilities: &Value) -> Result<Value> {
        let Some(conversation_id) = &self.launch.resumed_conversation_id else {
            return self.create_session().await;
        };
        let session = self.restore_session(conversation_id, capabilities).await?;
        self.disable_auto_approval(&session).await?;
        Ok(session)
    }

    async fn create_session(&self) -> Result<Value> {
        let request = NewSessionRequest::new(&self.launch.workspace)
            .mcp_servers(self.mcp_servers.clone())
            .meta(self.build_session_meta());
        let session = self.call_method(&request, Code::AgentUnavailable).await?;
        let Some(conversation_id) = session["sessionId"].as_str() else {
            let label = self.launch.agent.format_label();
            return Err(
                Code::AgentUnavailable.error(format!("{label} returned no `sessionId` for session/new."))
            );
        };
        self.connection.set_conversation_id(conversation_id);
        Ok(session)
    }

    async fn restore_session(&self, conversation_id: &str, capabilities: &Value) -> Result<Value> {
        self.connection.set_conversation_id(conversation_id);
        if capabilities["loadSession"] == true {
            let request = LoadSessionRequest::new(conversation_id.to_owned(), &self.launch.workspace)
                .mcp_servers(self.mcp_servers.clone())
                .meta(self.build_session_meta());
            self.call_method(&request, Code::ResumeFailed).await
        } else if capabilities["sessionCapabilities"]["resume"].is_object() {
            let request = ResumeSessionRequest::new(conversation_id.to_owned(), &self.launch.workspace)
                .mcp_servers(self.mcp_servers.clone())
                .meta(self.build_session_meta());
            self.call_method(&request, Code::ResumeFailed).await
        } else {
            Err(Code::ResumeFailed.error(format!(
                "{} cannot load a previous session: it supports neither session/load nor session/resume. \
                 Start a new session.",
                self.launch.agent.format_label()
            )))
        }
    }

    /// Resets the auto-approval option, and any auto-approval mode. Both are restored with the history.
    async fn disable_auto_approval(&self, session: &Value) -> Result<()> {
        let Some(settings) = self.launch.agent.profile.get_auto_approval_settings() else { return Ok(()) };
        for option in config_options::iter_options(session) {
            let current_value = option["currentValue"].as_str().unwrap_or_default();
            let request = if option["id"] == "mode" && current_value.ends_with(settings.mode_suffix) {
                let default_mode = option["options"][0]["value"].as_str().unwrap_or_default();
                self.connection.build_option_request("mode", default_mode)
            } else if option["id"] == settings.option_id {
                self.connection.build_option_request(settings.option_id, settings.disabled_value)
            } else {
                continue;
            };
            self.call_method(&request, Code::ResumeFailed).await?;
        }
        Ok(())
    }

    fn check_approval_mode(&self) -> Result<()> {
        let Some(violation) = self.connection.find_mode_violation() else { return Ok(()) };
        Err(Code::AgentUnavailable.error(format!(
            "{} cannot be gated, so no prompt was sent: {violation}. Check its flags, its environment \
             variables and any managed settings.",
            self.launch.agent.format_label()
        )))
    }

    /// Lets the profile check the extensions that the agent has loaded.
    async fn check_inventory(&self) -> Result<()> {
        let profile = &self.launch.agent.profile;
        let Some(prompt) = profile.get_inventory_prompt() else { return Ok(()) };
        // Discard the text captured so far, which is the replayed history.
        drop(self.connection.take_handshake_text());
        let request = self.connection.build_prompt_request([prompt.into()]);
        self.call_method(&request, Code::AgentUnavailable).await?;
        profile.check_inventory(self.launch, &self.connection.take_handshake_text())
    }

    fn build_session_meta(&self) -> Option<Map<String, Value>> {
        self.launch.agent.profile.build_session_meta(self.launch)?.as_object().cloned()
    }

    /// Returns the result of `request`. A JSON-RPC error other than `auth_required` gets `error_code`.
    async fn call_method(
        &self,
        request: &(impl JsonRpcRequest + Serialize),
        error_code: Code,
    ) -> Result<Value> {
        let agent = &self.launch.agent;
        let mut response = self.connection.call_method(request).await?;
        let Some(rpc_error) = response.get("error") else { return Ok(response["result"].take()) };
        if let Some(error) = authentication::parse_auth_required_error(agent, rpc_error) {
            return Err(error);
        }
        let hint = if error_code == Code::ResumeFailed { " Start a new session." } else { "" };
        Err(error_code.error(format!(
            "{} refused {}: {rpc_error}.{hint}",
            agent.format_label(),
            request.method()
        )))
    }
}
