//! Converts a [`SandboxPolicy`] into a command prefix, with the strongest back end that the system supports.

pub(crate) mod bubblewrap;
pub(crate) mod default_paths;
mod error;
pub(crate) mod git_protection;
#[cfg(target_os = "linux")]
pub(crate) mod landlock;
mod policy;
mod seatbelt;
pub(crate) mod wsl;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use error::{BackendError, SandboxError};
pub(crate) use policy::{SandboxLauncher, SandboxMode, SandboxPolicy, SandboxSettings};

/// The hidden subcommand that applies Landlock to the current process, and then executes the agent.
const LAUNCHER_SUBCOMMAND: &str = "confine";

#[derive(Clone, Debug)]
pub(crate) enum SandboxBackend {
    Bubblewrap(PathBuf),
    /// The path of the helper executable, which applies Landlock and then executes the agent.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "Landlock requires Linux"))]
    Landlock(PathBuf),
    Seatbelt,
}

/// One session's sandbox.
pub(crate) struct Sandbox {
    pub backend: SandboxBackend,
    pub policy: SandboxPolicy,
    /// The path of an empty file, which is mounted over each hidden file.
    pub empty_file: PathBuf,
}

/// The access to one path. If a path is listed twice, the later variant takes precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum PathAccess<'a> {
    Hidden,
    Readable,
    Writable,
    Protected,
    /// This directory is mounted read-only over the path.
    ReplacedBy(&'a Path),
}

/// The access to a path and to everything below it, except where a later layer applies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Layer<'a> {
    path: &'a Path,
    access: PathAccess<'a>,
}

impl SandboxBackend {
    pub(crate) fn get_name(&self) -> &'static str {
        match self {
            Self::Bubblewrap(_) => "bubblewrap",
            Self::Landlock(_) => "landlock",
            Self::Seatbelt => "sandbox-exec (unverified)",
        }
    }

    /// Probes the back ends, which takes a few milliseconds. Returns `None` only for `SandboxMode::Off`.
    pub(crate) fn select_backend(
        mode: SandboxMode,
        helper_executable: &Path,
    ) -> Result<Option<Self>, SandboxError> {
        let probes: &[BackendProbe] = match mode {
            SandboxMode::Off => return Ok(None),
            SandboxMode::Bubblewrap => &[probe_bubblewrap],
            SandboxMode::Landlock => &[probe_landlock],
            SandboxMode::Auto | SandboxMode::Required if cfg!(target_os = "macos") => &[probe_seatbelt],
            SandboxMode::Auto | SandboxMode::Required => &[probe_bubblewrap, probe_landlock],
        };
        let mut errors = Vec::new();
        for probe in probes {
            match probe(helper_executable) {
                Ok(backend) => return Ok(Some(backend)),
                Err(error) => errors.push(error),
            }
        }
        Err(SandboxError::NoUsableBackend(errors))
    }
}

/// A function that probes one back end, given the path of the helper executable.
type BackendProbe = fn(&Path) -> Result<SandboxBackend, BackendError>;

fn probe_bubblewrap(_helper_executable: &Path) -> Result<SandboxBackend, BackendError> {
    Ok(SandboxBackend::Bubblewrap(bubblewrap::probe_support()?))
}

#[cfg(target_os = "linux")]
fn probe_landlock(helper_executable: &Path) -> Result<SandboxBackend, BackendError> {
    landlock::probe_support()?;
    Ok(SandboxBackend::Landlock(helper_executable.into()))
}

#[cfg(not(target_os = "linux"))]
fn probe_landlock(_helper_executable: &Path) -> Result<SandboxBackend, BackendError> {
    Err(BackendError::LandlockUnsupported)
}

fn probe_seatbelt(_helper_executable: &Path) -> Result<SandboxBackend, BackendError> {
    if Path::new(seatbelt::PROGRAM).exists() {
        Ok(SandboxBackend::Seatbelt)
    } else {
        Err(BackendError::SeatbeltMissing)
    }
}

impl SandboxLauncher for Sandbox {
    fn get_name(&self) -> &'static str {
        self.backend.get_name()
    }

    fn supports_overlay_mounts(&self) -> bool {
        matches!(self.backend, SandboxBackend::Bubblewrap(_))
    }

    fn build_command_prefix(&self, requirements: &SandboxPolicy) -> io::Result<Vec<OsString>> {
        let policy = self.policy.clone().merge_policy(requirements);
        match &self.backend {
            SandboxBackend::Bubblewrap(program) => {
                bubblewrap::build_command_prefix(program, &build_layers(&policy), &self.empty_file)
            }
            SandboxBackend::Landlock(helper_executable) => Ok(vec![
                helper_executable.into(),
                LAUNCHER_SUBCOMMAND.into(),
                serde_json::to_string(&policy)?.into(),
                "--".into(),
            ]),
            SandboxBackend::Seatbelt => Ok(seatbelt::build_command_prefix(&build_layers(&policy))),
        }
    }
}

/// Orders the paths of `policy` from outer to inner, and omits paths that do not change the access.
fn build_layers(policy: &SandboxPolicy) -> Vec<Layer<'_>> {
    let mut candidates = Vec::new();
    for (paths, access) in [
        (&policy.hidden, PathAccess::Hidden),
        (&policy.readable, PathAccess::Readable),
        (&policy.writable, PathAccess::Writable),
        (&policy.protected, PathAccess::Protected),
    ] {
        candidates.extend(paths.iter().map(|path| Layer { path, access }));
    }
    for (overlay_directory, path) in &policy.overlay_mounts {
        candidates.push(Layer { path, access: PathAccess::ReplacedBy(overlay_directory) });
    }
    candidates.sort();
    let mut layers: Vec<Layer<'_>> = Vec::new();
    for layer @ Layer { path, access } in candidates {
        // Protection only removes write access, and must not expose a symlink's target in a hidden directory.
        if access == PathAccess::Protected && find_path_access(&layers, path) != PathAccess::Writable {
            continue;
        }
        layers.pop_if(|previous| previous.path == path);
        let inherited_access = find_path_access(&layers, path);
        let is_needed = match access {
            // A writable path is always a mount point, so that it cannot be renamed.
            PathAccess::Writable => true,
            // A readable path inside a writable directory must not lose write access.
            PathAccess::Readable if inherited_access == PathAccess::Writable => false,
            _ => access != inherited_access,
        };
        if is_needed {
            layers.push(layer);
        }
    }
    layers
}

/// Returns the access of the innermost layer that contains `path`.
fn find_path_access<'a>(layers: &[Layer<'a>], path: &Path) -> PathAccess<'a> {
    let innermost_layer = layers.iter().rfind(|layer| path.starts_with(layer.path));
    innermost_layer.map_or(PathAccess::Readable, |layer| layer.access)
}
