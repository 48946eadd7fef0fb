//! Tracks whether the session's settings make the agent request permission before it acts.

use serde_json::Value;

use super::config_options;
use crate::agent::Agent;
use crate::api::limits;
use crate::text;

#[derive(Default)]
pub(super) struct ApprovalModeTracker {
    /// The mode that the agent most recently reported.
    mode: Option<String>,
    is_auto_approval_enabled: bool,
}

/// The reason why the agent would act without permission requests.
#[derive(Debug, thiserror::Error)]
pub(super) enum ModeViolation {
    #[error("the session is in the mode `{actual}`, and requests permission only in `{expected}`")]
    WrongMode { actual: String, expected: String },
    #[error("the session reports that {option_id} is enabled, which disables permission requests")]
    AutoApproval { option_id: &'static str },
}

impl ApprovalModeTracker {
    /// Records the mode and the auto-approval option in `settings`, which can be any agent message.
    pub(super) fn apply_settings(&mut self, settings: &Value, agent: &Agent) {
        let mode = find_mode_option(settings)
            .map_or(&settings["currentModeId"], |option| &option["currentValue"])
            .as_str()
            .or(settings["modes"]["currentModeId"].as_str());
        if let Some(mode) = mode {
            self.mode = Some(text::truncate_middle(mode, limits::MAX_TITLE_BYTES));
        }
        let Some(auto_approval) = agent.profile.get_auto_approval_settings() else { return };
        if mode.is_some_and(|mode| mode.ends_with(auto_approval.mode_suffix)) {
            self.is_auto_approval_enabled = true;
        } else if let Some(option) = config_options::find_by_id(settings, auto_approval.option_id) {
            let value = &option["currentValue"];
            self.is_auto_approval_enabled = *value != auto_approval.disabled_value && *value != false;
        }
    }

    pub(super) fn find_violation(&self, agent: &Agent) -> Option<ModeViolation> {
        let actual = self.mode.as_deref().unwrap_or("unknown");
        if let Some(expected) = get_required_mode(agent)
            && actual != expected
        {
            return Some(ModeViolation::WrongMode { actual: actual.into(), expected: expected.into() });
        }
        if !self.is_auto_approval_enabled {
            return None;
        }
        Some(ModeViolation::AutoApproval { option_id: agent.profile.get_auto_approval_settings()?.option_id })
    }

    pub(super) fn is_in_mode(&self, mode: &str) -> bool {
        self.mode.as_deref() == Some(mode)
    }

    pub(super) fn take_mode(&mut self) -> Option<String> {
        self.mode.take()
    }

    pub(super) fn set_mode_if_unknown(&mut self, mode: Option<String>) {
        if self.mode.is_none() {
            self.mode = mode;
        }
    }
}

/// The configuration cannot override a profile's mode, because the profile's safeguards depend on it.
pub(super) fn get_required_mode(agent: &Agent) -> Option<&str> {
    agent.profile.get_approval_mode().or(agent.approval_mode.as_deref())
}

pub(super) fn find_mode_option(settings: &Value) -> Option<&Value> {
    config_options::find_by_id_or_category(settings, "mode")
}

/// Lists the values of the mode option or, if that option is absent, the legacy `availableModes`.
pub(super) fn list_offered_modes(session: &Value) -> Vec<&str> {
    if let Some(option) = find_mode_option(session) {
        return config_options::iter_choices(option).filter_map(|choice| choice["value"].as_str()).collect();
    }
    let modes = session["modes"]["availableModes"].as_array().into_iter().flatten();
    modes.filter_map(|mode| mode["id"].as_str()).collect()
}
