//! The sandbox settings, and the paths that a sandbox exposes.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SandboxMode {
    /// The strongest back end that works. If none does, only `--fixture` jobs start.
    #[default]
    Auto,
    Required,
    Off,
    /// Each of these requires that one.
    Bubblewrap,
    Landlock,
}

/// The `[sandbox]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxSettings {
    pub mode: Option<SandboxMode>,
    pub writable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
}

/// The paths that a sandbox exposes; every other path is read-only. Paths must be resolved, and the
/// innermost path that contains a file determines its access.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SandboxPolicy {
    pub writable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    /// Paths that stay read-only inside writable directories. Landlock cannot enforce this restriction.
    pub protected: Vec<PathBuf>,
    /// Pairs of an overlay directory and the directory over which it is mounted read-only.
    #[serde(rename = "stand_ins")]
    pub overlay_mounts: Vec<(PathBuf, PathBuf)>,
}

/// Builds the command prefix that starts a program in a session's sandbox.
pub(crate) trait SandboxLauncher: Send + Sync {
    fn get_name(&self) -> &'static str;

    fn supports_overlay_mounts(&self) -> bool;

    /// Builds the arguments that precede an agent's command. `requirements` extend the session's policy.
    fn build_command_prefix(&self, requirements: &SandboxPolicy) -> std::io::Result<Vec<std::ffi::OsString>>;
}

impl SandboxPolicy {
    pub(crate) fn merge_policy(mut self, other: &Self) -> Self {
        self.writable.extend_from_slice(&other.writable);
        self.hidden.extend_from_slice(&other.hidden);
        self.readable.extend_from_slice(&other.readable);
        self.protected.extend_from_slice(&other.protected);
        self.overlay_mounts.extend_from_slice(&other.overlay_mounts);
        self
    }
}
