//! Creates the copy: the project's current files, and a separate git repository for the agent.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::change_set::RelativePath;
use super::contents::{ContentStore, SymlinkRelocation};
use super::copy_files::ListedFile;
use super::omissions::{OmissionReason, OmittedFile};
use super::{MANIFEST_FILE, STATE_FILE, Stage, StageLayout, StageState, StagingError, dependencies};
use crate::api::Result;
use crate::os::files;
use crate::workspace::git::{self, IsolatedGitDirectory, Repository};
use crate::workspace::git_config::{append_lines, format_promisor_remotes, strip_credentials};

/// The ignore patterns for a project that is not in a repository.
const DEFAULT_IGNORE_PATTERNS: &[u8] = b"node_modules/\n.venv/\nvenv/\n__pycache__/\n.pytest_cache/\n";

pub(crate) struct CopyOptions<'a> {
    pub project: &'a Path,
    /// The directory in which the copy is created.
    pub copy_root: PathBuf,
    /// The directory for the manifest, the change set and the stored contents.
    pub stage_directory: PathBuf,
    /// Selects the files to omit from the copy, such as secret files.
    pub is_withheld: &'a (dyn Fn(&Path) -> bool + Sync),
    /// Files and directories that are copied even if they are ignored or withheld. Their changes are never
    /// applied.
    pub included_paths: &'a [PathBuf],
    /// Whether a sandbox prevents writes to the project, so that dependencies can be symlinked instead of
    /// copied.
    pub can_link_dependencies: bool,
}

/// The files and repositories that were found in the project.
#[derive(Default)]
struct FileListing {
    /// Maps each path to its blob ID in the index. The key is an `OsString` because `PathBuf` is slow to
    /// compare.
    files: BTreeMap<OsString, Option<String>>,
    missing_repositories: Vec<RelativePath>,
    nested_repositories: Vec<RelativePath>,
    /// The dependency directories of the project and of its nested repositories.
    dependencies: Vec<PathBuf>,
    omitted: Vec<OmittedFile>,
    filtered: Vec<RelativePath>,
}

impl Stage {
    pub(crate) fn create_copy(options: &CopyOptions<'_>) -> Result<Self> {
        options.build_stage().map_err(|source| {
            for path in [&options.copy_root, &options.stage_directory] {
                if let Err(error) = files::remove_path(path) {
                    tracing::warn!("cannot remove the incomplete copy at {}: {error}", path.display());
                }
            }
            StagingError::CopyFailed { copy_root: options.copy_root.clone(), source }
                .into_api_error(&options.stage_directory)
        })
    }
}

impl CopyOptions<'_> {
    fn build_stage(&self) -> io::Result<Stage> {
        let content_store = ContentStore::from_parent(&self.stage_directory);
        files::create_private_directory(&content_store.directory)?;
        files::create_private_directory(&self.copy_root)?;
        let (repository, git_directory) = self.create_git_directory(self.project)?;
        let prefix = repository
            .as_ref()
            .and_then(|repository| self.project.strip_prefix(&repository.work_tree).ok())
            .unwrap_or(Path::new(""));
        let workspace: PathBuf = self.copy_root.join(prefix).components().collect();
        fs::create_dir_all(&workspace)?;

        let mut layout = StageLayout {
            project: self.project.into(),
            copy_root: self.copy_root.clone(),
            workspace: workspace.clone(),
            exclude_patterns: DEFAULT_IGNORE_PATTERNS.into(),
            ..StageLayout::default()
        };
        let mut listing = FileListing::default();
        let manifest = std::thread::scope(|scope| {
            let dependency_thread =
                scope.spawn(|| dependencies::find_dependency_directories(&git_directory, self.project));
            let repository_thread = scope.spawn(|| match &repository {
                Some(repository) => self.init_copy_repository(repository, prefix),
                None => Ok(()),
            });
            let settings_thread = scope.spawn(|| {
                if let Some(repository) = &repository {
                    layout.exclude_patterns = repository.read_exclude_patterns()?;
                    layout.git_settings = repository.export_settings()?;
                }
                io::Result::Ok(())
            });
            self.collect_files(&git_directory, Path::new(""), &mut listing)?;
            let listed_files: Vec<_> = std::mem::take(&mut listing.files)
                .into_iter()
                .map(|(path, index_id)| ListedFile { path: path.into(), index_id })
                .collect();
            let copied = self.copy_files(&workspace, &listed_files, &content_store)?;
            repository_thread.join().expect("the repository thread must not panic")?;
            listing
                .omitted
                .extend(copied.omitted.iter().map(|(file, reason)| OmittedFile::new(&file.path, *reason)));
            if let Some(repository) = &repository {
                let filtered = self.list_filtered_files(repository, copied.modified)?;
                listing.filtered = filtered.iter().map(|file| RelativePath(file.path.clone())).collect();
                let mut skipped = self.install_substitute_filters(prefix, &filtered)?;
                skipped.extend(
                    copied.omitted.iter().map(|(file, _)| *file).filter(|file| file.index_id.is_some()),
                );
                self.mark_skip_worktree(prefix, skipped.iter().map(|file| prefix.join(&file.path)))?;
            }
            listing
                .dependencies
                .extend(dependency_thread.join().expect("the listing thread must not panic")?);
            settings_thread.join().expect("the settings thread must not panic")?;
            io::Result::Ok(copied.manifest)
        })?;
        self.complete_layout(&mut layout, listing)?;

        let stage = Stage::new(self.stage_directory.clone(), layout);
        stage.save_file(MANIFEST_FILE, &manifest)?;
        stage.save_file(STATE_FILE, &StageState::default())?;
        stage.save_layout()?;
        stage.adjust_reserve()?;
        Ok(stage)
    }

    /// Adds the dependencies and included paths to the copy, and records them and `listing` in `layout`.
    fn complete_layout(&self, layout: &mut StageLayout, listing: FileListing) -> io::Result<()> {
        let workspace = &layout.workspace;
        // Git also represents a submodule that is not checked out as an empty directory.
        for RelativePath(path) in &listing.missing_repositories {
            let original = self.project.join(path);
            if original.canonicalize().is_ok_and(|resolved_path| resolved_path == original) {
                fs::create_dir_all(workspace.join(path))?;
            }
        }
        let mut omitted = listing.omitted;
        layout.linked_directories =
            dependencies::mirror_dependencies(self, &listing.dependencies, workspace, &mut omitted)?;
        layout.dependency_paths = listing.dependencies.into_iter().map(RelativePath).collect();
        layout.dependency_paths.extend(dependencies::copy_included_paths(self, workspace, &mut omitted)?);
        // `staging.include` may have supplied an omitted file, and the index can list a deleted file.
        omitted.retain(|file| {
            matches!(file.reason, OmissionReason::Unreadable)
                || (workspace.join(&*file.path).symlink_metadata().is_err()
                    && self.project.join(&*file.path).symlink_metadata().is_ok())
        });
        omitted.sort_by(|left, right| left.path.cmp(&right.path));
        omitted.dedup_by(|left, right| left.path == right.path);
        layout.omitted = omitted;
        layout.filtered = listing.filtered;
        layout.missing_repositories = listing.missing_repositories;
        layout.nested_repositories = listing.nested_repositories;
        Ok(())
    }

    pub(super) fn build_relocation(&self, workspace: &Path) -> SymlinkRelocation {
        SymlinkRelocation { project: self.project.into(), workspace: workspace.into() }
    }

    /// Returns the repository of `directory`, and a git directory for listing its files. A directory that
    /// its repository ignores is treated as having no repository.
    fn create_git_directory(
        &self,
        directory: &Path,
    ) -> io::Result<(Option<Repository>, IsolatedGitDirectory)> {
        if let Some(repository) = Repository::find_enclosing(directory)? {
            let git_directory =
                IsolatedGitDirectory::from_repository(&repository, directory, &self.stage_directory)?;
            let is_ignored = repository.work_tree != directory && git_directory.is_ignored(Path::new("."))?;
            if !is_ignored {
                return Ok((Some(repository), git_directory));
            }
        }
        let git_directory = IsolatedGitDirectory::create_empty(
            directory,
            directory,
            DEFAULT_IGNORE_PATTERNS,
            &self.stage_directory,
        )?;
        Ok((None, git_directory))
    }

    /// Adds the files below `parent` to `listing`. The files of submodules and nested repositories are
    /// included as regular files.
    fn collect_files(
        &self,
        git_directory: &IsolatedGitDirectory,
        parent: &Path,
        listing: &mut FileListing,
    ) -> io::Result<()> {
        let mut nested_paths = Vec::new();
        let (tracked, untracked) = std::thread::scope(|scope| {
            let untracked = scope.spawn(|| git_directory.list_untracked());
            (
                git_directory.list_files(&["--stage"]),
                untracked.join().expect("the listing thread must not panic"),
            )
        });
        for entry in tracked? {
            // The format is `MODE ID STAGE<tab>PATH`.
            let mut fields = entry.as_os_str().as_encoded_bytes().splitn(2, |byte| *byte == b'\t');
            let details = String::from_utf8_lossy(fields.next().unwrap_or_default());
            let path =
                parent.join(git::parse_path_list(fields.next().unwrap_or_default()).next().unwrap_or(parent));
            match details.split(' ').collect::<Vec<_>>()[..] {
                ["160000", ..] => nested_paths.push(path),
                // A scan can read blobs only from the project's repository, so a nested repository's IDs are
                // dropped.
                [_, id, _] => {
                    let index_id = if parent.is_empty() { Some(id.to_owned()) } else { None };
                    listing.files.insert(path.into(), index_id);
                }
                _ => {}
            }
        }
        let untracked = untracked?;
        for directory in untracked.unreadable_directories {
            listing.omitted.push(OmittedFile::new(&parent.join(directory), OmissionReason::Unreadable));
        }
        for path in untracked.paths {
            if git::is_directory_entry(&path) {
                nested_paths.push(parent.join(path));
            } else {
                listing.files.insert(parent.join(path).into(), None);
            }
        }
        for path in nested_paths {
            let directory: PathBuf = self.project.join(&path).components().collect();
            match self.create_git_directory(&directory) {
                Ok((Some(repository), git_directory)) if repository.work_tree == directory => {
                    self.collect_files(&git_directory, &path, listing)?;
                    listing.dependencies.extend(
                        dependencies::find_dependency_directories(&git_directory, &directory)?
                            .iter()
                            .map(|dependency| path.join(dependency)),
                    );
                    listing.nested_repositories.push(RelativePath(path));
                }
                Err(error) if error.kind() == io::ErrorKind::TimedOut || super::is_out_of_space(&error) => {
                    return Err(error);
                }
                _ => listing.missing_repositories.push(RelativePath(path)),
            }
        }
        Ok(())
    }

    /// Initializes the copy with the repository's history, refs and identity, without executable settings.
    fn init_copy_repository(&self, repository: &Repository, prefix: &Path) -> io::Result<()> {
        let git_directory = self.copy_root.join(".git");
        repository.init_with_alternates(&git_directory)?;
        let promisor_urls = repository.list_promisor_urls()?.into_iter().map(strip_credentials);
        append_lines(&git_directory.join("config"), &format_promisor_remotes(promisor_urls))?;
        fs::write(
            git_directory.join("packed-refs"),
            repository.run_query(&[
                "for-each-ref",
                "--format=%(objectname) %(refname)",
                "refs/heads",
                "refs/tags",
                "refs/remotes",
            ])?,
        )?;
        let head = match repository.run_optional_query(&["symbolic-ref", "--quiet", "HEAD"])? {
            Some(branch) => format!("ref: {branch}"),
            None => repository.run_query(&["rev-parse", "HEAD"])?,
        };
        fs::write(git_directory.join("HEAD"), head)?;
        // The ignore patterns and attributes of the directories above the project still apply.
        for ancestor in prefix.ancestors().skip(1) {
            for name in [".gitignore", ".gitattributes"] {
                let path = ancestor.join(name);
                git::copy_file_if_present(&repository.work_tree.join(&path), &self.copy_root.join(&path))?;
            }
        }
        Ok(())
    }

    /// Sets the skip-worktree bit for `withheld` and for the files outside `prefix`, so that the copy's git
    /// neither compares nor writes them.
    fn mark_skip_worktree(&self, prefix: &Path, withheld: impl Iterator<Item = PathBuf>) -> io::Result<()> {
        let mut skipped_paths: Vec<PathBuf> = withheld.collect();
        if !prefix.is_empty() {
            let tracked = git::read_stdout(git::build_command(&self.copy_root)?.args(["ls-files", "-z"]))?;
            skipped_paths.extend(
                git::parse_path_list(&tracked).filter(|path| !path.starts_with(prefix)).map(Into::into),
            );
        }
        if skipped_paths.is_empty() {
            return Ok(());
        }
        let mut command = git::build_command(&self.copy_root)?;
        command.args(["update-index", "--skip-worktree", "-z", "--stdin"]);
        git::set_stdin(&mut command, &git::format_path_list(&skipped_paths), &self.stage_directory)?;
        // The command fails during a merge. The failure only adds entries to the agent's `git status`.
        if let Err(error) = git::check_status(git::run_command(&mut command)?) {
            tracing::debug!("cannot set the skip-worktree bit in the copy: {error}");
        }
        Ok(())
    }
}
