//! Identifies the rules that decided a request. Code compares these types, never their display text.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::api::limits;
use crate::text;

/// A rule that the supervisor always applies. The audit log stores the serialized names, so they cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BuiltInRule {
    #[serde(rename = "secret file")]
    SecretFile,
    #[serde(rename = "closed folder")]
    DeniedDirectory,
    #[serde(rename = "outside the workspace")]
    OutsideWorkspace,
    #[serde(rename = "git's folder")]
    GitDirectory,
    #[serde(rename = "gate control")]
    GateControl,
    #[serde(rename = "access none")]
    AccessNone,
    #[serde(rename = "access read")]
    AccessRead,
    #[serde(rename = "no commands")]
    NoCommands,
    #[serde(rename = "files")]
    FileScope,
    #[serde(rename = "read in the workspace")]
    WorkspaceRead,
    #[serde(rename = "read of a dependency")]
    DependencyRead,
    #[serde(rename = "edit in a staged copy")]
    StagedEdit,
    #[serde(rename = "preset read-only")]
    ReadOnlyPreset,
    #[serde(rename = "supplied tool")]
    SuppliedTool,
    #[serde(rename = "file of a plan")]
    PlanFile,
    #[serde(rename = "limit")]
    PendingLimit,
    #[serde(rename = "unchecked")]
    Unchecked,
    #[serde(rename = "configuration")]
    InvalidConfiguration,
    #[serde(rename = "--on-ask deny")]
    OnAskDeny,
}

/// The source of one rule.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum RuleOrigin {
    BuiltIn(BuiltInRule),
    /// The rule's location, such as `config.toml:12`.
    Config(String),
}

/// The rules that decided the operations of one request, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleOrigins(pub Vec<RuleOrigin>);

impl BuiltInRule {
    /// Parses a name from the audit log. Returns `None` for a configured rule, or a list of rules.
    pub fn parse_name(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Whether the rule depends on session state or timing, so that `policy replay` cannot reproduce it.
    pub fn is_session_dependent(self) -> bool {
        match self {
            Self::OnAskDeny
            | Self::InvalidConfiguration
            | Self::PendingLimit
            | Self::Unchecked
            | Self::AccessNone
            | Self::AccessRead
            | Self::NoCommands
            | Self::FileScope
            | Self::StagedEdit
            | Self::DependencyRead
            | Self::SuppliedTool
            | Self::PlanFile => true,
            Self::SecretFile
            | Self::DeniedDirectory
            | Self::OutsideWorkspace
            | Self::GitDirectory
            | Self::GateControl
            | Self::WorkspaceRead
            | Self::ReadOnlyPreset => false,
        }
    }
}

impl From<BuiltInRule> for RuleOrigin {
    fn from(rule: BuiltInRule) -> Self {
        Self::BuiltIn(rule)
    }
}

impl From<BuiltInRule> for RuleOrigins {
    fn from(rule: BuiltInRule) -> Self {
        Self(vec![rule.into()])
    }
}

impl Display for BuiltInRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Display for RuleOrigin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(rule) => rule.fmt(formatter),
            Self::Config(location) => location.fmt(formatter),
        }
    }
}

impl Display for RuleOrigins {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = self.0.iter().map(ToString::to_string).collect();
        formatter.write_str(&text::truncate_middle(&names.join(", "), limits::MAX_ERROR_MESSAGE_BYTES))
    }
}
