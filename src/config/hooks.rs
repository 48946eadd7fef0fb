//! The user's hook commands.

use serde::Serialize;

/// When a user's hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HookEvent {
    PreTask,
    Route,
    PostTask,
    PostEdit,
    OnApproval,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hook {
    pub event: HookEvent,
    pub command: Vec<String>,
    pub timeout: std::time::Duration,
}
