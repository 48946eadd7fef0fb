//! The types of model routing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::JobId;

/// The purpose of a delegation, which determines its instructions and its model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Reviews changes, and reports findings.
    Review,
    /// Searches for correctness defects, and reports findings.
    Correctness,
    /// Challenges a design or a decision.
    Sparring,
    /// Analyzes a question.
    #[default]
    Analysis,
    /// Proposes code.
    CodeProposal,
}

/// The vendor of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    /// The Claude models.
    Anthropic,
    /// The GPT and Codex models.
    Openai,
    /// Any other or unidentified vendor.
    #[default]
    Unknown,
}

/// The candidate models for a job, in order of preference.
#[derive(Clone, Debug, Serialize)]
pub struct Routing {
    pub role: Role,
    /// The route's name in the table.
    pub name: String,
    pub models: Vec<String>,
    pub effort: String,
    pub reason: String,
    pub lead_family: Family,
    pub escalates: Option<JobId>,
}

/// The model that a delegation was routed to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RouteView {
    /// The model's ID. `None` if the agent does not report its configured model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The requested reasoning effort. `None` if the agent's configured model is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// The reason for the route.
    pub reason: String,
    /// The family of the lead's model.
    pub lead_family: Family,
    /// Whether the model and the lead belong to different known families.
    pub cross_family: bool,
    /// Whether the route's preferred model was unavailable.
    pub fallback: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rating {
    Useful,
    Unhelpful,
    Inconclusive,
}

/// The ratings of the jobs that used one route and one model.
#[derive(Clone, Debug, Serialize)]
pub struct RouteRow {
    pub route: String,
    pub model: Option<String>,
    pub jobs: u32,
    pub useful: u32,
    pub unhelpful: u32,
    pub inconclusive: u32,
}

/// The `[routing]` table. Each list contains aliases from `models`, or model IDs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RoutingSettings {
    /// The agent that runs delegations, instead of the default agent.
    pub agent: Option<String>,
    /// Models that are never chosen by a route or a tier.
    pub disabled: Vec<String>,
    pub models: BTreeMap<String, Vec<String>>,
    pub tiers: BTreeMap<String, Vec<String>>,
    pub routes: BTreeMap<String, RouteCandidates>,
    /// The models to escalate to, by the alias or ID of the model whose result was insufficient.
    pub escalations: BTreeMap<String, RouteCandidates>,
}

/// The candidate models of one route, in order of preference.
#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Candidates")]
pub struct RouteCandidates {
    pub models: Vec<String>,
    /// Replaces `models` if the lead is an Anthropic model.
    pub anthropic: Option<Vec<String>>,
    /// Replaces `models` if the lead is an OpenAI model.
    pub openai: Option<Vec<String>>,
    pub effort: String,
}

impl Role {
    /// The serialized names of all variants.
    pub const NAMES: &[&str] = &["review", "correctness", "sparring", "analysis", "code_proposal"];

    /// Whether the answers of this role are parsed for findings.
    pub fn reports_findings(self) -> bool {
        matches!(self, Self::Review | Self::Correctness)
    }
}

impl Family {
    /// Infers the family from the `name` of a model or a host.
    pub fn of(name: &str) -> Self {
        let name = name.to_lowercase();
        let contains_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if contains_any(&["claude", "anthropic"]) {
            Self::Anthropic
        } else if contains_any(&["gpt", "codex", "openai"]) {
            Self::Openai
        } else {
            Self::Unknown
        }
    }
}

impl Routing {
    /// Builds the view. `model` is from `self.models` if `was_selected`, or else the configured model.
    pub(crate) fn build_view(&self, model: Option<String>, was_selected: bool) -> RouteView {
        let family = model.as_deref().map_or_default(Family::of);
        let reason_suffix =
            if was_selected { "" } else { "; the agent lists no models, so its configured one is used" };
        RouteView {
            effort: if was_selected { Some(self.effort.clone()) } else { None },
            reason: format!("{}{reason_suffix}", self.reason),
            lead_family: self.lead_family,
            cross_family: family != self.lead_family
                && ![family, self.lead_family].contains(&Family::Unknown),
            fallback: was_selected && model.as_ref() != self.models.first(),
            model,
        }
    }
}

impl RoutingSettings {
    pub(crate) fn with_overrides(mut self, overrides: Self) -> Self {
        self.agent = overrides.agent.or(self.agent);
        self.disabled.extend(overrides.disabled);
        self.models.extend(overrides.models);
        self.tiers.extend(overrides.tiers);
        self.routes.extend(overrides.routes);
        self.escalations.extend(overrides.escalations);
        self
    }
}
