//! A decision on a request, and its decider.

use serde::{Deserialize, Serialize};

/// The answer to a permission request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// Allows exactly this request, once.
    Approve,
    /// Denies the request.
    Deny,
}

/// The party that made a decision.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Decider {
    /// The assistant or program that supervises the job.
    Lead,
    /// The user.
    Human {
        /// The interface that the user decided in, such as `console`.
        via: String,
    },
    /// A rule of the policy.
    Rule {
        /// The rule's location, or the name of a built-in rule.
        rule: String,
    },
    /// The supervisor, because the request expired or became stale, or its turn ended.
    Supervisor,
}

impl Decider {
    /// Returns the value of `by` in the audit log.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Lead => "lead",
            Self::Human { .. } => "human",
            Self::Rule { .. } => "rule",
            Self::Supervisor => "supervisor",
        }
    }
}

impl std::fmt::Display for Decider {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "the {}", self.name())?;
        match self {
            Self::Human { via: source } | Self::Rule { rule: source } => write!(formatter, " ({source})"),
            Self::Lead | Self::Supervisor => Ok(()),
        }
    }
}
