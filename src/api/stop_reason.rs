//! The reason that a turn or a job ended.

use serde::{Deserialize, Serialize};

/// The reason that a turn ended, which is serialized as `result.stopReason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopReason {
    EndTurn,
    MaxTokens,
    MaxTurnRequests,
    Cancelled,
    /// The agent ended its turn directly after a denial.
    Denied,
    Error,
}

impl StopReason {
    pub(crate) fn parse_name(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Whether a limit of the agent or its model ended the turn.
    pub(crate) fn is_limit(self) -> bool {
        match self {
            Self::MaxTokens | Self::MaxTurnRequests => true,
            Self::EndTurn | Self::Cancelled | Self::Denied | Self::Error => false,
        }
    }
}
