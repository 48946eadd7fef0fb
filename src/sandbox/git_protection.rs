//! Keeps git's hooks and configuration read-only inside writable directories.
//!
//! The paths come from the file system, because git may be missing or may refuse the repository.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::SandboxPolicy;
use crate::os::files;

/// Entries of a git directory that specify executables, or redirect git to another git directory.
const CONTROL_NAMES: [&str; 5] = ["hooks", "config", "config.worktree", "commondir", "gitdir"];

/// Protects the repositories that enclose `project`. Grants no write access, because a `.git` file
/// can refer to any path. Performs blocking file I/O.
pub(crate) fn protect_repositories(policy: &mut SandboxPolicy, project: &Path) {
    let mut protected_paths = Vec::new();
    let mut git_directories = Vec::new();
    for directory in project.ancestors() {
        let dot_git = directory.join(".git");
        if dot_git.is_file() {
            protected_paths.extend(dot_git.canonicalize());
            git_directories.extend(resolve_pointer_file(&dot_git, "gitdir: "));
        } else if dot_git.is_dir() {
            git_directories.extend(dot_git.canonicalize());
        } else if is_bare_repository(directory) {
            git_directories.push(directory.into());
        }
    }
    let common_directories: Vec<_> = git_directories
        .iter()
        .filter_map(|directory| resolve_pointer_file(&directory.join("commondir"), ""))
        .collect();
    git_directories.extend(common_directories);
    git_directories.retain(|directory| policy.writable.iter().any(|root| directory.starts_with(root)));
    for directory in &git_directories {
        collect_control_paths(directory, &mut protected_paths);
    }

    // Listing a control path in `sandbox.writable` removes its protection. The path must not become a
    // mount point, because git replaces a file by renaming over it.
    let lifted_paths: Vec<_> = protected_paths
        .extract_if(.., |path| policy.writable.contains(path) && !git_directories.contains(path))
        .collect();
    let roots = policy.writable.clone();
    policy.writable.retain(|path| {
        !lifted_paths.contains(path) || !roots.iter().any(|root| root != path && path.starts_with(root))
    });
    // As a mount point, a git directory cannot be renamed and replaced.
    policy.writable.extend(git_directories);
    policy.protected.extend(protected_paths);
}

fn is_bare_repository(directory: &Path) -> bool {
    directory.join("HEAD").is_file() && directory.join("objects").is_dir() && directory.join("refs").is_dir()
}

/// Resolves the path that follows `prefix` in `file`, relative to the directory of `file`.
fn resolve_pointer_file(file: &Path, prefix: &str) -> Option<PathBuf> {
    let metadata = fs::metadata(file).ok()?;
    if !metadata.is_file() || metadata.len() > 2 * files::MAX_PATH_BYTES as u64 {
        return None;
    }
    let content = fs::read(file).ok()?;
    let target = content.strip_prefix(prefix.as_bytes())?.trim_ascii_end();
    file.parent()?.join(OsStr::from_bytes(target)).canonicalize().ok()
}

/// Adds the control paths of `git_directory`, of its submodules and of its linked worktrees.
fn collect_control_paths(git_directory: &Path, protected_paths: &mut Vec<PathBuf>) {
    if let Err(error) = create_missing_control_paths(git_directory) {
        // A command could otherwise change the directory's mode and create the missing control paths.
        tracing::warn!("{} is read-only in the sandbox: {error}", git_directory.display());
        protected_paths.push(git_directory.into());
        return;
    }
    for name in CONTROL_NAMES {
        protected_paths.extend(git_directory.join(name).canonicalize());
    }
    // A submodule's git directory is named after its path, so it can be at any depth.
    let mut parents = vec![git_directory.join("modules"), git_directory.join("worktrees")];
    while let Some(parent) = parents.pop() {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if !entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                continue;
            }
            if has_repository_files(&entry.path()) {
                collect_control_paths(&entry.path(), protected_paths);
            } else {
                parents.push(entry.path());
            }
        }
    }
}

/// Returns true even for a corrupt repository, because git runs its hooks after a repair.
fn has_repository_files(directory: &Path) -> bool {
    ["HEAD", "config", "commondir"].iter().any(|name| directory.join(name).is_file())
}

/// Only an existing path can be mounted read-only. A linked worktree uses its common directory's paths.
fn create_missing_control_paths(git_directory: &Path) -> io::Result<()> {
    if git_directory.join("commondir").try_exists()? || !has_repository_files(git_directory) {
        return Ok(());
    }
    let results = [
        fs::create_dir(git_directory.join("hooks")),
        File::create_new(git_directory.join("config")).map(drop),
    ];
    for result in results {
        if let Err(error) = result
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(error);
        }
    }
    Ok(())
}
