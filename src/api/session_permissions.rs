//! The permissions of a session, which every job in it inherits.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[doc(hidden)]
pub struct SessionPermissions {
    pub access: Access,
    pub files: Option<Files>,
    pub denies_commands: bool,
}

/// The access mode of a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// The agent works in the project, and every edit and command passes the gate.
    #[default]
    Write,
    /// The agent works in a private copy, whose changes reach the project only when they are applied.
    Staged,
    /// The agent may read the project, but not change it.
    Read,
    /// The agent runs in an empty directory, with no tools.
    None,
}

/// Restricts the paths that file tools and an apply may access. Each entry is a file, a directory or a glob.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    /// The readable paths.
    pub read: Vec<String>,
    /// The writable paths, which are also readable.
    pub write: Vec<String>,
    /// The directory in the project that the entries are relative to.
    pub root: Option<String>,
}

impl Access {
    /// The serialized names of all variants.
    pub const NAMES: &[&str] = &["write", "staged", "read", "none"];
}
