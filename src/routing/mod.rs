//! Selects the candidate models for a task. Availability is checked when the session starts.

use serde::Deserialize;

use crate::api::{Code, Family, JobId, Result, Role, RouteCandidates, Routing, RoutingSettings};
use crate::text;

pub struct RoutingTable(RoutingSettings);

/// The properties of a task that determine its route.
#[derive(Clone, Copy, Debug, Default)]
pub struct Need {
    /// The purpose of the task.
    pub role: Role,
    /// The difficulty of the task.
    pub complexity: Complexity,
    /// Whether an error would be costly, which selects a stronger route.
    pub is_risky: bool,
    /// The family of the lead's model. Reviews prefer another family.
    pub lead_family: Family,
}

/// The difficulty of a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Complexity {
    /// Selects the fastest model.
    Small,
    /// Selects the standard model.
    #[default]
    Normal,
    /// Selects the standard model with high reasoning effort.
    Complex,
}

impl RoutingTable {
    pub fn new(overrides: RoutingSettings) -> Self {
        let built_in: RoutingSettings =
            toml::from_str(include_str!("table.toml")).expect("the built-in routing table must be valid");
        Self(built_in.with_overrides(overrides))
    }

    pub fn get_agent(&self) -> Option<String> {
        self.0.agent.clone()
    }

    pub fn select_route(&self, need: Need) -> Routing {
        let (name, reason_suffix) = match (need.role, need.complexity) {
            (Role::Review, _) if need.is_risky => ("sparring", " at high risk"),
            (Role::Review, _) => ("review", ""),
            (Role::Correctness, _) => ("correctness", ""),
            (Role::Sparring, _) => ("sparring", ""),
            _ if need.is_risky => ("complex", " at high risk"),
            (_, Complexity::Small) => ("small", ", small"),
            (_, Complexity::Normal) => ("normal", ""),
            (_, Complexity::Complex) => ("complex", ", complex"),
        };
        self.build_routing(
            need,
            name,
            &self.0.routes[name],
            format!("{}{reason_suffix}", text::get_wire_name(&need.role)),
        )
    }

    /// Selects the escalation route for `model`, which ran `job_id`.
    pub fn select_escalation(&self, need: Need, job_id: JobId, model: &str) -> Result<Routing> {
        let matches_model =
            |name: &String| self.expand_aliases(std::slice::from_ref(name)).any(|id| id == model);
        let (_, candidates) = self.0.escalations.iter().find(|(name, _)| matches_model(name)).ok_or_else(|| {
            Code::InvalidArgument.error(format!("Job {job_id} cannot be escalated: no escalation is defined for `{model}`. Omit parentJobId, or add an entry under [routing.escalations]."))
        })?;
        let routing = self.build_routing(need, "escalation", candidates, format!("escalation from {model}"));
        Ok(Routing { escalates: Some(job_id), ..routing })
    }

    /// Lists a tier's models in order of preference. Returns `None` if `name` is not a tier.
    pub fn find_tier_models(&self, name: &str) -> Option<Vec<String>> {
        let name = text::normalize_name(name, &Vec::from_iter(self.0.tiers.keys()));
        self.0.tiers.get(&name).map(|names| self.list_enabled_models(names))
    }

    fn build_routing(&self, need: Need, name: &str, candidates: &RouteCandidates, reason: String) -> Routing {
        let family_models = match need.lead_family {
            Family::Anthropic => candidates.anthropic.as_ref(),
            Family::Openai => candidates.openai.as_ref(),
            Family::Unknown => None,
        };
        Routing {
            role: need.role,
            name: name.into(),
            models: self.list_enabled_models(family_models.unwrap_or(&candidates.models)),
            effort: candidates.effort.clone(),
            reason,
            lead_family: need.lead_family,
            escalates: None,
        }
    }

    fn list_enabled_models(&self, names: &[String]) -> Vec<String> {
        self.expand_aliases(names)
            .filter(|id| self.expand_aliases(&self.0.disabled).all(|disabled| disabled != *id))
            .cloned()
            .collect()
    }

    fn expand_aliases<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = &'a String> {
        names
            .iter()
            .flat_map(|name| self.0.models.get(name).map_or(std::slice::from_ref(name), Vec::as_slice))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn select_route_returns_models_and_effort_for_each_need() {
        use Complexity::*;
        use Role::*;
        let table = RoutingTable::new(RoutingSettings::default());
        for (role, complexity, is_risky, expected) in [
            (Review, Small, false, ["S s high", "O S s high", "S s high"]),
            (Review, Normal, true, ["A S s high", "O S s high", "O S s high"]),
            (Correctness, Normal, true, ["S s A high", "O S s high", "S s O high"]),
            (Sparring, Normal, false, ["A S s high", "O S s high", "O S s high"]),
            (Analysis, Small, false, ["L S s medium"; 3]),
            (CodeProposal, Normal, false, ["S s medium"; 3]),
            (CodeProposal, Complex, false, ["S s high"; 3]),
            (Analysis, Small, true, ["S s high"; 3]),
        ] {
            let routes = [Family::Anthropic, Family::Openai, Family::Unknown].map(|lead_family| {
                let Routing { models, effort, .. } =
                    table.select_route(Need { role, complexity, is_risky, lead_family });
                [
                    ("gpt-6.1-sol", "S"),
                    ("gpt-6-sol", "s"),
                    ("gpt-6-astra", "A"),
                    ("gpt-6-luna", "L"),
                    ("claude-opus-5.5", "O"),
                ]
                .iter()
                .fold(format!("{} {effort}", models.join(" ")), |text, (id, short)| text.replace(id, short))
            });
            assert_eq!(routes, expected, "{role:?} {complexity:?} {is_risky}");
        }
    }
}
