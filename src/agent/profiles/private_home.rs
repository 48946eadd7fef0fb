//! A per-session home directory for an agent, without any of the user's settings.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::agent::LaunchConfig;
use crate::agent::invocation::Invocation;
use crate::os::files;

pub(super) struct PrivateHome(pub PathBuf);

impl PrivateHome {
    /// Creates `directory`, and removes each entry that `is_history` rejects, and each symlink. An approved
    /// command of an earlier process could have written settings to `directory`.
    pub(super) fn reset_directory(directory: PathBuf, is_history: impl Fn(&str) -> bool) -> io::Result<Self> {
        if !directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            files::remove_path(&directory)?;
        }
        files::create_private_directory(&directory)?;
        for entry in fs::read_dir(&directory)? {
            let entry = entry?;
            if entry.file_type()?.is_symlink() || !entry.file_name().to_str().is_some_and(&is_history) {
                files::remove_path(&entry.path())?;
            }
        }
        Ok(Self(directory))
    }

    /// Creates an empty directory for generated files, which the sandboxed agent can read but not modify.
    pub(super) fn create_read_only(launch: &LaunchConfig, invocation: &mut Invocation) -> io::Result<Self> {
        let directory = Self::reset_directory(launch.support_directory.join("profile"), |_| false)?;
        invocation.sandbox_requirements.readable.push(files::resolve_path(&directory.0)?);
        Ok(directory)
    }

    pub(super) fn write_file(&self, name: &str, content: impl ToString) -> io::Result<PathBuf> {
        let path = self.0.join(name);
        if let Some(parent) = path.parent() {
            files::create_private_directory(parent)?;
        }
        fs::write(&path, content.to_string())?;
        Ok(path)
    }

    pub(super) fn write_executable(&self, name: &str, script: &str) -> io::Result<PathBuf> {
        let path = self.write_file(name, script)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        Ok(path)
    }

    /// Creates a symlink to the user's `login_path` without opening it. Returns false if that file is missing.
    pub(super) fn link_login(&self, login_path: &Path, invocation: &mut Invocation) -> io::Result<bool> {
        let Some(name) = login_path.file_name() else { return Ok(false) };
        if !grant_login_access(login_path, invocation) {
            return Ok(false);
        }
        symlink(login_path, self.0.join(name))?;
        Ok(true)
    }
}

/// Makes `login_path` writable in the sandbox, because the agent must save a refreshed token.
/// Returns false if that file is missing.
pub(super) fn grant_login_access(login_path: &Path, invocation: &mut Invocation) -> bool {
    let Some(resolved_path) = login_path.canonicalize().ok().filter(|path| path.is_file()) else {
        return false;
    };
    invocation.sandbox_requirements.writable.push(resolved_path);
    true
}

/// Formats a prompt that makes the model read `file_name` through the gate. The agent's own loader
/// would follow symlinks and imports without a permission request.
pub(super) fn format_instruction_reference(file_name: &str) -> String {
    format!("If the project has a file {file_name}, read it before you start, and follow it.")
}
