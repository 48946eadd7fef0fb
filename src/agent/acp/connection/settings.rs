//! Selects a session's approval mode, model and effort, and verifies that the agent applied them.

use std::time::Duration;

use agent_client_protocol::JsonRpcRequest;
use agent_client_protocol::v1::schema::{SetSessionConfigOptionRequest, SetSessionModeRequest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentConnection, ConnectionPhase};
use crate::agent::acp::approval_mode::{self, ModeViolation};
use crate::agent::acp::models::{self, ModelOptions};
use crate::api::{Code, ModelRow, Result, RouteView, Routing, limits};
use crate::text;

#[derive(Clone, Debug, Serialize, Deserialize, JsonRpcRequest)]
#[request(method = "session/set_model", response = Value)]
#[serde(rename_all = "camelCase")]
struct SetModelRequest {
    session_id: String,
    model_id: String,
}

/// The reason why an agent that is still running did not apply a setting.
#[derive(Debug, thiserror::Error)]
enum SettingError {
    #[error("the agent did not confirm the setting within {} s", .0.as_secs())]
    Timeout(Duration),
    #[error("the agent rejected the setting with {0}")]
    Refused(String),
    #[error("the agent ignored the setting and keeps `{0}`")]
    Ignored(String),
}

impl AgentConnection {
    /// Records the options and the mode in `settings`. After the handshake, fails if the agent
    /// would no longer request permission.
    pub(in crate::agent) fn apply_settings(&self, settings: &Value) -> Result<()> {
        let mut state = self.lock_state();
        state.models.apply_settings(settings);
        state.approval_mode.apply_settings(settings, self.get_agent());
        if state.phase != ConnectionPhase::Handshake
            && let Some(violation) = state.approval_mode.find_violation(self.get_agent())
        {
            return Err(Code::UngatedAction.error(format!("The agent was stopped: {violation}.")));
        }
        Ok(())
    }

    pub(in crate::agent::acp) fn find_mode_violation(&self) -> Option<ModeViolation> {
        self.lock_state().approval_mode.find_violation(self.get_agent())
    }

    /// `session` is the result of the session setup. The caller must check the resulting mode.
    pub(in crate::agent::acp) async fn select_approval_mode(&self, session: &Value) -> Result<()> {
        let agent = self.get_agent();
        let Some(mode) = approval_mode::get_required_mode(agent) else { return Ok(()) };
        if self.lock_state().approval_mode.is_in_mode(mode) {
            return Ok(());
        }
        let option = approval_mode::find_mode_option(session);
        let offered_modes = approval_mode::list_offered_modes(session);
        let is_offered = offered_modes.contains(&mode);
        if !is_offered && agent.profile.get_approval_mode().is_none() {
            return Err(Code::AgentUnavailable.error(format!(
                "{} does not offer the configured approval_mode `{mode}`, so no prompt was sent. Offered: [{}].",
                agent.format_label(),
                text::truncate_middle(&offered_modes.join(", "), limits::MAX_TITLE_BYTES)
            )));
        }
        if option.is_none() && is_offered {
            return self.set_legacy_mode(mode).await;
        }
        // The response contains the selected mode, which `apply_settings` records.
        let option_id = option.and_then(|option| option["id"].as_str()).unwrap_or("mode");
        self.call_method(&self.build_option_request(option_id, mode)).await?;
        Ok(())
    }

    /// `session/set_mode` has an empty response, so success implies `mode` unless an update overrides it.
    async fn set_legacy_mode(&self, mode: &str) -> Result<()> {
        let previous_mode = self.lock_state().approval_mode.take_mode();
        let request = SetSessionModeRequest::new(self.get_conversation_id(), mode.to_owned());
        let response = self.call_method(&request).await?;
        let implied_mode = if response.get("error").is_some() { previous_mode } else { Some(mode.into()) };
        self.lock_state().approval_mode.set_mode_if_unknown(implied_mode);
        Ok(())
    }

    pub(in crate::agent::acp) fn build_option_request(
        &self,
        option_id: &str,
        value: &str,
    ) -> SetSessionConfigOptionRequest {
        SetSessionConfigOptionRequest::new(self.get_conversation_id(), option_id.to_owned(), value)
    }

    /// Returns whether the account is billed in AI credits, as indicated by the models' price categories.
    pub(crate) fn is_billed_in_credits(&self) -> bool {
        self.lock_state().models.has_price_categories()
    }

    /// Lists the offered models. A session with a custom provider offers none, so its current model is listed.
    pub(crate) fn list_models(&self) -> Vec<ModelRow> {
        let current_model = self.get_current_model();
        let mut models = self.lock_state().models.list_models().to_vec();
        if models.is_empty() {
            models.extend(current_model.clone().map(|id| ModelRow { id, ..ModelRow::default() }));
        }
        for model in &mut models {
            model.default = current_model.as_ref() == Some(&model.id);
        }
        models
    }

    /// Returns the model that the session reports as selected.
    pub(in crate::agent::acp) fn get_selected_model(&self) -> Option<String> {
        self.lock_state().models.get_selected_model().map(String::from)
    }

    fn get_current_model(&self) -> Option<String> {
        self.get_selected_model().or_else(|| self.get_agent().find_configured_model())
    }

    fn get_model_options(&self) -> ModelOptions {
        self.lock_state().models.clone()
    }

    pub(crate) async fn select_model(&self, model: &str, timeout: Duration) -> Result<()> {
        let options = self.get_model_options();
        options.check_model(model)?;
        let build_error = |error: SettingError| {
            options.build_unavailable_error(&format!("The model `{model}` was not selected: {error}"), None)
        };
        let Some(option_id) = options.get_model_option_id() else {
            let request = SetModelRequest { session_id: self.get_conversation_id(), model_id: model.into() };
            self.send_setting_request(&request, timeout).await?.map_err(build_error)?;
            self.lock_state().models.set_selected_model(model);
            return Ok(());
        };
        let request = self.build_option_request(option_id, model);
        self.send_setting_request(&request, timeout).await?.map_err(build_error)?;
        // A session with a custom provider reports no model, so the selection cannot be verified.
        match self.get_selected_model() {
            Some(selected_model) if selected_model != model => {
                Err(build_error(SettingError::Ignored(selected_model)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn select_effort(&self, effort: &str, timeout: Duration) -> Result<()> {
        let options = self.get_model_options();
        let Some(option) = options.get_effort_option() else {
            models::check_standard_effort(effort)?;
            if self.inner.launch_effort.as_deref() == Some(effort) {
                return Ok(());
            }
            return Err(Code::ModelUnavailable.error(format!(
                "The effort `{effort}` cannot be set: the model has no effort levels. Omit `effort`."
            )));
        };
        if !option.levels.iter().any(|level| level == effort) {
            return Err(Code::ModelUnavailable.error(format!(
                "The effort `{effort}` is not offered for this model. Offered: {}.",
                option.levels.join(", ")
            )));
        }
        let build_error = |error: SettingError| {
            Code::ModelUnavailable.error(format!("The effort `{effort}` was not selected: {error}."))
        };
        let request = self.build_option_request(&option.id, effort);
        self.send_setting_request(&request, timeout).await?.map_err(build_error)?;
        let state = self.lock_state();
        let selected_level =
            state.models.get_effort_option().and_then(|option| option.selected_level.as_deref());
        if selected_level != Some(effort) {
            return Err(build_error(SettingError::Ignored(selected_level.unwrap_or("unknown").into())));
        }
        Ok(())
    }

    /// Returns whether `effort` can only be set by starting a new process.
    pub(crate) fn needs_restart_for_effort(&self, effort: &str) -> bool {
        self.get_agent().needs_effort_at_launch()
            && self.inner.launch_effort.as_deref() != Some(effort)
            && models::check_standard_effort(effort).is_ok()
    }

    /// Selects the first of `models` that is offered. Keeps the current model if the session lists none.
    pub(crate) async fn select_tier(&self, tier: &str, models: &[String], timeout: Duration) -> Result<()> {
        let options = self.get_model_options();
        match models.iter().find(|model| options.is_model_enabled(model)) {
            Some(model) => self.select_model(model, timeout).await,
            None if options.list_models().is_empty() => Ok(()),
            None => Err(options.build_unavailable_error(
                &format!("No model of the tier `{tier}` ({}) is offered", models.join(", ")),
                Some(&format!("Specify an offered model, or set `{tier}` under [routing.tiers].")),
            )),
        }
    }

    /// Selects the first model of `routing` that is offered with the route's effort.
    pub(crate) async fn select_route(&self, routing: &Routing, timeout: Duration) -> Result<RouteView> {
        let options = self.get_model_options();
        if options.list_models().is_empty() {
            return Ok(routing.build_view(self.get_current_model(), false));
        }
        let Routing { name, models, effort, escalates, .. } = routing;
        for model in models.iter().filter(|model| options.is_model_enabled(model)) {
            let selection = async {
                self.select_model(model, timeout).await?;
                self.select_effort(effort, timeout).await
            };
            match selection.await {
                Ok(()) => return Ok(routing.build_view(Some(model.clone()), true)),
                Err(error) if error.code == Code::ModelUnavailable => {}
                Err(error) => return Err(error),
            }
        }
        let config_location = if escalates.is_some() {
            "[routing.escalations]".into()
        } else {
            format!("[routing.routes], as {name} = {{ models = [\"ID\"], effort = \"{effort}\" }}")
        };
        Err(options.build_unavailable_error(
            &format!(
                "No model of the route `{name}` ({}) is offered with effort {effort}, so nothing was sent",
                models.join(", ")
            ),
            Some(&format!(
                "Use copilot_start with an offered model, or ask the user to configure a model under {config_location}."
            )),
        ))
    }

    /// Returns an outer `Err` if the connection failed, and an inner `Err` if the setting was not applied.
    async fn send_setting_request(
        &self,
        request: &(impl JsonRpcRequest + Serialize),
        timeout: Duration,
    ) -> Result<Result<(), SettingError>> {
        let Ok(response) = tokio::time::timeout(timeout, self.call_method(request)).await else {
            return Ok(Err(SettingError::Timeout(timeout)));
        };
        match response?.get("error") {
            Some(error) => Ok(Err(SettingError::Refused(error["message"].to_string()))),
            None => Ok(Ok(())),
        }
    }
}
