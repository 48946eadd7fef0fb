//! A rule as written in the configuration, before compilation.

use serde::{Deserialize, Serialize};

use crate::api::{Kind, Risk};
use crate::text;

/// The action of a rule. Of all matching rules, the strictest applies: allow, ask, human, then deny.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Ruling")]
#[doc(hidden)]
pub enum RuleAction {
    Allow,
    /// The lead decides.
    #[default]
    Ask,
    Human,
    Deny,
}

/// A rule matches if all its non-empty conditions do. A condition matches if any of its entries does.
#[derive(Clone, Debug, Default, PartialEq)]
#[doc(hidden)]
pub struct Rule {
    /// The rule's location, such as `config.toml:12`, which identifies it in errors and in the audit log.
    pub origin: String,
    pub decision: RuleAction,
    pub kinds: Vec<Kind>,
    /// The leading words of one parsed command.
    pub commands: Vec<String>,
    pub paths: Vec<String>,
    pub risks: Vec<Risk>,
    pub agents: Vec<String>,
    pub tools: Vec<String>,
    pub urls: Vec<String>,
    pub reason: Option<String>,
    pub examples: Vec<String>,
    pub not_examples: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Preset {
    /// Allows listed commands that have no side effects.
    ReadOnly,
}

impl Rule {
    /// Summarizes the rule's conditions in a few words.
    pub fn format_subject(&self) -> String {
        let patterns = [&self.commands, &self.paths, &self.tools, &self.urls]
            .into_iter()
            .flatten()
            .map(|name| format!("`{name}`"));
        let risks = self.risks.iter().map(|risk| format!("with the risk {}", text::get_wire_name(risk)));
        let agents = self.agents.iter().map(|agent| format!("by {agent}"));
        let words: Vec<String> =
            self.kinds.iter().map(text::get_wire_name).chain(patterns).chain(risks).chain(agents).collect();
        if words.is_empty() { "everything".into() } else { words.join(" ") }
    }
}
