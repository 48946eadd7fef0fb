//! The tokens and AI credits that an agent reports.

use serde::{Deserialize, Serialize};

use super::Credits;
use super::view::is_default;

/// The tokens and AI credits that an agent reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    /// Number of tokens sent to the model.
    #[serde(skip_serializing_if = "is_default")]
    pub input_tokens: u64,
    /// Number of tokens that the model generated.
    #[serde(skip_serializing_if = "is_default")]
    pub output_tokens: u64,
    /// The total that the agent reported, or else the sum of input and output.
    pub total_tokens: u64,
    /// `None` if the agent reported no AI credits.
    #[serde(skip_serializing_if = "is_default")]
    pub ai_credits: Option<Credits>,
}

/// The utilization of the model's context window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ContextUsage {
    /// Number of tokens in the context.
    pub used: u64,
    /// The window's capacity, in tokens.
    pub size: u64,
}

impl Usage {
    /// Parses an agent's usage `report`. Returns `None` if it has no token counts.
    pub fn in_json(report: &serde_json::Value) -> Option<Self> {
        let usage = Self::deserialize(report).ok()?;
        let sum = usage.input_tokens.saturating_add(usage.output_tokens);
        let total_tokens = if usage.total_tokens == 0 { sum } else { usage.total_tokens };
        if total_tokens == 0 { None } else { Some(Self { total_tokens, ..usage }) }
    }

    /// Whether `self` can be the cumulative usage `previous` plus another turn.
    pub fn continues(self, previous: Self) -> bool {
        let has_increased =
            |current_count: u64, previous_count: u64| current_count > previous_count || previous_count == 0;
        has_increased(self.input_tokens, previous.input_tokens)
            && has_increased(self.output_tokens, previous.output_tokens)
            && has_increased(self.total_tokens, previous.total_tokens)
    }

    /// Returns the sum of the tokens and AI credits of `self` and `other`.
    pub fn plus(self, other: Self) -> Self {
        let ai_credits = Credits::sum_reported(self.ai_credits, other.ai_credits);
        Self { ai_credits, ..self.combine_tokens(other, u64::saturating_add) }
    }

    /// Subtracts the tokens. The result has no AI credits, which are reported for each call and never cumulatively.
    pub fn minus(self, other: Self) -> Self {
        self.combine_tokens(other, u64::saturating_sub)
    }

    fn combine_tokens(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: operation(self.input_tokens, other.input_tokens),
            output_tokens: operation(self.output_tokens, other.output_tokens),
            total_tokens: operation(self.total_tokens, other.total_tokens),
            ai_credits: None,
        }
    }
}
