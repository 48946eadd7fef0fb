//! The kind of a request, and its risk labels.

use serde::{Deserialize, Serialize};

/// The kind of a request. The values are ACP's tool kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Reads a file.
    Read,
    /// Creates or modifies a file.
    Edit,
    /// Deletes a file.
    Delete,
    /// Moves or renames a file.
    Move,
    /// Searches files.
    Search,
    /// Runs a command.
    Execute,
    /// Performs internal reasoning or planning.
    Think,
    /// Retrieves a URL.
    Fetch,
    /// Changes the session's mode.
    SwitchMode,
    /// Any other action.
    #[default]
    Other,
}

/// A risk that the policy detected in a request.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Risk {
    /// The request can destroy data.
    Destructive,
    /// The command uses elevated privileges.
    Privilege,
    /// The request accesses the network.
    Network,
    /// The command publishes data, as a push or a release does.
    Publish,
    /// The command starts a background process.
    Background,
    /// The request accesses a path outside the workspace.
    OutsideWorkspace,
    /// The request accesses a secret.
    Secret,
    /// The edit has a large diff.
    LargeDiff,
}

impl Kind {
    /// Whether a request of this kind modifies files.
    pub fn changes_files(self) -> bool {
        matches!(self, Self::Edit | Self::Delete | Self::Move)
    }
}
