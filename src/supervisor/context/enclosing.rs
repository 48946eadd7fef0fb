//! Finds the ancestors of the project root that belong to the same project.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Directories, Options};
use crate::store::Database;

/// Lists the ancestors of `project_root` up to the root of its repository, nearest first.
///
/// Outside a repository, the list ends before the first directory that another user can write.
/// It never includes `home` or an ancestor of `home`.
pub(super) fn list_enclosing_directories(project_root: &Path, home: &Path) -> Vec<PathBuf> {
    let candidates: Vec<&Path> =
        project_root.ancestors().take_while(|path| !home.starts_with(path)).collect();
    let count = match candidates.iter().position(|path| path.join(".git").symlink_metadata().is_ok()) {
        Some(repository_index) => repository_index,
        None => candidates.iter().skip(1).take_while(|path| is_writable_only_by_user(path)).count(),
    };
    candidates.into_iter().skip(1).take(count).map(Into::into).collect()
}

fn is_writable_only_by_user(directory: &Path) -> bool {
    let user_id = nix::unistd::geteuid().as_raw();
    directory.metadata().is_ok_and(|metadata| metadata.uid() == user_id && metadata.mode() & 0o002 == 0)
}

impl Directories {
    /// Returns the options of the nearest enclosing project that has a store, if this project has none.
    /// An explicit `--project-root` or `--state-dir` is never overridden.
    pub(crate) fn find_enclosing_project(&self, options: &Options) -> Option<Options> {
        let is_explicit = options.project_root.is_some() || options.state_dir.is_some();
        if is_explicit || self.enclosing.is_empty() || Database::is_present_in(&self.state) {
            return None;
        }
        let has_store =
            |root: &&PathBuf| Database::is_present_in(&self.user.get_default_state_directory(root));
        let root = self.enclosing.iter().find(has_store)?;
        Some(Options { project_root: Some(root.clone()), ..options.clone() })
    }
}
