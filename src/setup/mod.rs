//! Installation, project initialization, validation and diagnostics.

pub(crate) mod doctor;
mod host;
pub(crate) mod import;
pub(crate) mod init;
pub(crate) mod install;
mod self_test;
pub(crate) mod validate;

pub(crate) use host::Host;
use tempfile::TempDir;

use crate::api::{Code, Result};
use crate::supervisor::{Directories, Options, UserDirectories};

const PROGRAM_NAME: &str = env!("CARGO_PKG_NAME");

/// If the current directory cannot be a project root, as with the home directory, points `options` at an empty
/// temporary project. That project is deleted when the returned value is dropped.
pub(crate) fn create_fallback_project(options: &mut Options) -> Result<Option<TempDir>> {
    UserDirectories::locate_directories(options)?;
    if options.project_root.is_some()
        || Directories::locate_directories(&Options { state_dir: None, ..options.clone() }).is_ok()
    {
        return Ok(None);
    }
    let to_storage_error =
        |error| Code::StorageError.error(format!("Cannot create a temporary directory: {error}."));
    let temporary_directory = tempfile::tempdir().map_err(to_storage_error)?;
    std::fs::create_dir(options.project_root.insert(temporary_directory.path().join("project")))
        .map_err(to_storage_error)?;
    options.state_dir.get_or_insert(temporary_directory.path().join("state"));
    Ok(Some(temporary_directory))
}
