//! Tracks the models and effort levels that a session offers.

use serde_json::Value;

use super::config_options::{self, MAX_CHOICE_COUNT};
use crate::api::{Code, Error, ModelRow, Result, limits};
use crate::text;

/// The valid effort levels for an agent that accepts an effort but lists no levels.
const STANDARD_EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

#[derive(Clone, Default)]
pub(super) struct ModelOptions {
    selected_model: Option<String>,
    offered_models: Vec<ModelRow>,
    /// The ID of the config option that selects the model.
    option_id: Option<String>,
    /// The effort option of the selected model.
    effort_option: Option<EffortOption>,
    /// Whether the models came from the `models` field, which predates ACP's config options.
    uses_legacy_model_list: bool,
}

#[derive(Clone)]
pub(super) struct EffortOption {
    pub id: String,
    pub selected_level: Option<String>,
    pub levels: Vec<String>,
}

impl ModelOptions {
    /// Records the models and efforts in `settings`. If present, `configOptions` lists every option.
    pub(super) fn apply_settings(&mut self, settings: &Value) {
        if settings["configOptions"].is_array() {
            self.effort_option = parse_effort_option(settings);
        }
        let Some(option) = config_options::find_by_id_or_category(settings, "model") else {
            return self.apply_legacy_list(&settings["models"]);
        };
        self.uses_legacy_model_list = false;
        self.option_id = parse_name(&option["id"]);
        self.selected_model = parse_name(&option["currentValue"]);
        self.offered_models = config_options::iter_choices(option)
            .filter_map(|choice| self.build_model_row(choice, &settings["models"]))
            .collect();
        // Copilot reports `1x` for every model without a multiplier, even on plans that have no multipliers.
        if self.has_price_categories() {
            for model in &mut self.offered_models {
                model.cost = None;
            }
        }
    }

    /// Keeps the model's previous metadata if neither `choice` nor `legacy_list` contains metadata.
    fn build_model_row(&self, choice: &Value, legacy_list: &Value) -> Option<ModelRow> {
        let id = parse_name(&choice["value"])?;
        let legacy_entry = iter_legacy_models(legacy_list).find(|model| model["modelId"] == id);
        let Some(metadata) = legacy_entry.and_then(|model| model.get("_meta")).or(choice.get("_meta")) else {
            let known_row = self.offered_models.iter().find(|model| model.id == id);
            return Some(known_row.cloned().unwrap_or(ModelRow { id, ..ModelRow::default() }));
        };
        Some(ModelRow {
            price_category: parse_name(&metadata["copilotPriceCategory"]),
            cost: parse_name(&metadata["copilotUsage"]),
            disabled: metadata["copilotEnablement"].as_str().is_some_and(|state| state != "enabled"),
            id,
            default: false,
        })
    }

    fn apply_legacy_list(&mut self, legacy_list: &Value) {
        if !legacy_list["availableModels"].is_array() {
            return;
        }
        let model_ids = iter_legacy_models(legacy_list).filter_map(|model| parse_name(&model["modelId"]));
        self.offered_models = model_ids.map(|id| ModelRow { id, ..ModelRow::default() }).collect();
        self.selected_model = parse_name(&legacy_list["currentModelId"]);
        self.uses_legacy_model_list = true;
    }

    pub(super) fn list_models(&self) -> &[ModelRow] {
        &self.offered_models
    }

    pub(super) fn get_selected_model(&self) -> Option<&str> {
        self.selected_model.as_deref()
    }

    pub(super) fn set_selected_model(&mut self, model_id: &str) {
        self.selected_model = Some(model_id.into());
    }

    /// Returns `None` if the model is selected by `session/set_model` instead of a config option.
    pub(super) fn get_model_option_id(&self) -> Option<&str> {
        if self.uses_legacy_model_list { None } else { Some(self.option_id.as_deref().unwrap_or("model")) }
    }

    pub(super) fn get_effort_option(&self) -> Option<&EffortOption> {
        self.effort_option.as_ref()
    }

    pub(super) fn has_price_categories(&self) -> bool {
        self.offered_models.iter().any(|model| model.price_category.is_some())
    }

    pub(super) fn is_model_enabled(&self, model_id: &str) -> bool {
        self.iter_enabled_ids().any(|enabled_id| enabled_id == model_id)
    }

    fn iter_enabled_ids(&self) -> impl Iterator<Item = &str> {
        self.offered_models.iter().filter(|model| !model.disabled).map(|model| model.id.as_str())
    }

    /// Accepts any `model_id` if the session lists no models.
    pub(super) fn check_model(&self, model_id: &str) -> Result<()> {
        let summary = match self.offered_models.iter().find(|model| model.id == model_id) {
            None if !self.offered_models.is_empty() => format!("The model `{model_id}` is not offered"),
            Some(model) if model.disabled => {
                format!("The model `{model_id}` is disabled by the account's policy")
            }
            _ => return Ok(()),
        };
        Err(self.build_unavailable_error(&summary, None))
    }

    /// Builds an error that lists the enabled models between `summary` and `hint`.
    pub(super) fn build_unavailable_error(&self, summary: &str, hint: Option<&str>) -> Error {
        let enabled_ids: Vec<_> = self.iter_enabled_ids().collect();
        let mut message = if enabled_ids.is_empty() {
            format!("{summary}. The session lists no models.")
        } else {
            format!("{summary}. Offered: {}.", enabled_ids.join(", "))
        };
        if let Some(hint) = hint {
            message += &format!(" {hint}");
        }
        Code::ModelUnavailable.error(message)
    }
}

fn parse_effort_option(settings: &Value) -> Option<EffortOption> {
    let option = config_options::iter_options(settings).find(|option| {
        option["category"] == "thought_level"
            || option["id"] == "reasoning_effort"
            || option["id"] == "effort"
    })?;
    Some(EffortOption {
        id: parse_name(&option["id"]).unwrap_or_default(),
        selected_level: parse_name(&option["currentValue"]),
        levels: config_options::iter_choices(option)
            .filter_map(|choice| parse_name(&choice["value"]))
            .collect(),
    })
}

fn iter_legacy_models(legacy_list: &Value) -> impl Iterator<Item = &Value> {
    legacy_list["availableModels"].as_array().into_iter().flatten().take(MAX_CHOICE_COUNT)
}

fn parse_name(value: &Value) -> Option<String> {
    value.as_str().map(|name| text::take_prefix(name, limits::MAX_TITLE_BYTES).to_owned())
}

pub(in crate::agent) fn check_standard_effort(effort: &str) -> Result<()> {
    if STANDARD_EFFORTS.contains(&effort) {
        return Ok(());
    }
    Err(Code::InvalidArgument
        .error(format!("Unknown effort `{effort}`. Valid: {}.", STANDARD_EFFORTS.join(", "))))
}
