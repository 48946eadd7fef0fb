//! Selects one of the agent's `authMethods`, and builds authentication errors.

use agent_client_protocol::ErrorCode;
use serde_json::Value;

use crate::agent::Agent;
use crate::api::{Code, Error, Result, limits};
use crate::text;

/// The methods that may be passed to `authenticate`.
pub(super) struct AuthMethods {
    method_ids: Vec<String>,
}

impl AuthMethods {
    /// Omits `terminal` methods and unknown types: ACP forbids passing them to `authenticate`.
    pub(super) fn from_initialize_result(initialize_result: &Value) -> Self {
        let methods = initialize_result["authMethods"].as_array().into_iter().flatten();
        let usable_methods = methods.filter(|method| method["type"].is_null() || method["type"] == "agent");
        let method_ids = usable_methods.filter_map(|method| method["id"].as_str()).map(String::from);
        Self { method_ids: method_ids.collect() }
    }

    /// Returns the agent's `auth_method`, or `None` if unset. Fails if the method is not offered.
    pub(super) fn select_configured_method<'a>(&self, agent: &'a Agent) -> Result<Option<&'a str>> {
        let Some(method_id) = &agent.auth_method else { return Ok(None) };
        if !self.method_ids.contains(method_id) {
            return Err(Code::AuthRequired.error(format!(
                "{} does not offer the configured auth_method `{method_id}`. {}",
                agent.format_label(),
                self.format_hint(agent)
            )));
        }
        Ok(Some(method_id))
    }

    /// Returns the method with which to recover from `error`, an `auth_required` error of the session setup.
    pub(super) fn select_fallback_method(&self, agent: &Agent, error: Error) -> Result<&str> {
        if agent.auth_method.is_some() || !agent.profile.can_authenticate_on_demand() {
            return Err(error);
        }
        match &self.method_ids[..] {
            [] => Err(error),
            [method_id] => Ok(method_id),
            _ => Err(Code::AuthRequired.error(format!(
                "{} requires authentication. {}",
                agent.format_label(),
                self.format_hint(agent)
            ))),
        }
    }

    fn format_hint(&self, agent: &Agent) -> String {
        if self.method_ids.is_empty() {
            return format!(
                "The agent offers no supported authentication method; remove `auth_method` from [agents.{}].",
                agent.name
            );
        }
        let method_list = text::truncate_middle(&self.method_ids.join(", "), limits::MAX_TITLE_BYTES);
        format!("Set `auth_method` in [agents.{}] to one of: {method_list}.", agent.name)
    }
}

pub(super) fn build_authentication_error(agent: &Agent, method_id: &str, outcome: &str) -> Error {
    Code::AuthRequired.error(format!(
        "{} is not signed in: authentication with `{method_id}` {outcome}. {}",
        agent.format_label(),
        agent.profile.get_sign_in_hint()
    ))
}

/// Returns `None` unless `rpc_error` has ACP's `auth_required` code.
pub(super) fn parse_auth_required_error(agent: &Agent, rpc_error: &Value) -> Option<Error> {
    if rpc_error["code"] != i32::from(ErrorCode::AUTH_REQUIRED) {
        return None;
    }
    let hint = agent.profile.get_sign_in_hint();
    Some(Code::AuthRequired.error(format!("{} is not signed in. {hint}", agent.format_label())))
}
