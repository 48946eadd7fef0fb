//! The bubblewrap back end, which mounts the root file system read-only, and the policy's layers over it.
//!
//! There is no PID namespace, so the reaper and the user see the real process IDs. The memory and
//! descriptors of other processes are still inaccessible: the user namespace protects them or, for
//! root, the dropped capabilities.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{Layer, PathAccess};
use crate::os::files;
use crate::os::process::{self, ProcessOptions};
use crate::text;

const MAX_STDERR_BYTES: usize = 400;
const APPARMOR_RESTRICTION_PATH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const APPARMOR_HINT: &str = "AppArmor restricts user namespaces on Ubuntu 24.04 and later. Load its profile for /usr/bin/bwrap: \
    `sudo apt install apparmor-profiles && \
    sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && \
    sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`.";

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
const BASE_OPTIONS: [&[&str]; 3] = [&["--ro-bind", "/", "/"], &["--dev", "/dev"], &["--proc", "/proc"]];
/// The capabilities that root needs to access other users' files. They do not permit unmounting.
const ROOT_CAPABILITIES: [&str; 3] = ["CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_CHOWN"];

#[derive(Debug, thiserror::Error)]
pub enum BubblewrapError {
    #[error("bwrap is not on PATH. Install bubblewrap.")]
    NotInstalled,
    #[error("{} failed: {reason}. {hint}", program.display())]
    ProbeFailed { program: PathBuf, reason: String, hint: &'static str },
}

fn build_base_arguments() -> Vec<OsString> {
    let mut arguments = BASE_OPTIONS.concat();
    if nix::unistd::geteuid().is_root() {
        arguments.extend(["--cap-drop", "ALL"]);
        for capability in ROOT_CAPABILITIES {
            arguments.extend(["--cap-add", capability]);
        }
    }
    arguments.into_iter().map(Into::into).collect()
}

/// Returns the path of `bwrap` after running it once with the sandbox's namespaces.
pub(crate) fn probe_support() -> Result<PathBuf, BubblewrapError> {
    let program = files::find_on_path("bwrap").ok_or(BubblewrapError::NotInstalled)?;
    let mut command = Command::new(&program);
    command.args(build_base_arguments()).args(["--", "/bin/sh", "-c", ":"]).stdin(Stdio::null());
    let reason =
        match process::run_process_blocking(&mut command, ProcessOptions::with_timeout(PROBE_TIMEOUT)) {
            Ok(output) if output.status.success() => return Ok(program),
            Ok(output) if output.stderr.trim_ascii().is_empty() => output.status.to_string(),
            Ok(output) => String::from_utf8_lossy_owned(output.stderr),
            Err(error) => error.to_string(),
        };
    let hint = if is_blocked_by_apparmor(&reason) {
        APPARMOR_HINT
    } else {
        "Check that this system or container allows unprivileged user namespaces."
    };
    let reason = text::truncate_middle(
        &text::escape_control_chars(reason.trim().trim_end_matches('.')),
        MAX_STDERR_BYTES,
    );
    Err(BubblewrapError::ProbeFailed { program, reason, hint })
}

/// AppArmor lets the namespace be created and denies its capabilities, so writing the uid map fails.
fn is_blocked_by_apparmor(stderr: &str) -> bool {
    stderr.contains("uid map: Permission denied")
        || std::fs::read_to_string(APPARMOR_RESTRICTION_PATH).is_ok_and(|value| value.trim() == "1")
}

pub(super) fn build_command_prefix(
    program: &Path,
    layers: &[Layer<'_>],
    empty_file: &Path,
) -> io::Result<Vec<OsString>> {
    let mut argv = vec![OsString::from(program)];
    argv.extend(build_base_arguments());
    let mut hidden_directories = Vec::new();
    for &Layer { path, access } in layers {
        if !path.exists() {
            continue;
        }
        let (flag, source) = match access {
            PathAccess::Hidden if path.is_dir() => {
                argv.extend(["--tmpfs".into(), path.into()]);
                hidden_directories.push(path);
                continue;
            }
            PathAccess::Hidden => {
                std::fs::File::create(empty_file)?;
                ("--ro-bind", empty_file)
            }
            PathAccess::Readable | PathAccess::Protected => ("--ro-bind", path),
            PathAccess::Writable => ("--bind", path),
            PathAccess::ReplacedBy(overlay_directory) => ("--ro-bind", overlay_directory),
        };
        argv.extend([flag.into(), source.into(), path.into()]);
    }
    // A write to a hidden directory must fail, not be silently discarded. The remounts come last, because
    // bwrap creates the mount points of inner layers inside each tmpfs.
    for directory in hidden_directories {
        argv.extend(["--remount-ro".into(), directory.into()]);
    }
    argv.push("--".into());
    Ok(argv)
}
