//! Provides the dependencies that tests need in the copy. They are never part of a change set.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::CopyOptions;
use super::change_set::RelativePath;
use super::contents::SymlinkRelocation;
use super::omissions::OmittedFile;
use crate::os::files;
use crate::workspace::git::IsolatedGitDirectory;

const DEPENDENCY_DIRECTORY_NAMES: [&str; 8] =
    ["node_modules", "vendor", ".yarn", ".bundle", "bower_components", "Pods", "deps", "venv"];
/// Names of cache directories, which are not shared with the copy because tools write to them.
const CACHE_DIRECTORY_NAMES: [&str; 4] = [".cache", ".vite", ".vite-temp", ".tmp"];

/// Size limit for files that are searched for the project's path, such as scripts and `.pth` files.
const MAX_REWRITTEN_FILE_BYTES: u64 = 256 << 10;

/// Returns the ignored directories below `directory` that contain dependencies.
pub(super) fn find_dependency_directories(
    git_directory: &IsolatedGitDirectory,
    directory: &Path,
) -> io::Result<Vec<PathBuf>> {
    let mut dependency_paths = Vec::new();
    for path in git_directory.list_files(&["--others", "--ignored", "--directory"])? {
        let path: PathBuf = path.components().collect();
        // Git also lists a directory whose current files are each ignored by name. A probe detects that case.
        let is_directory_ignored = || {
            let probe = Path::new(".").join(&path).join("any");
            io::Result::Ok(directory.join(&path).is_symlink() || git_directory.is_ignored(&probe)?)
        };
        let has_dependency_name = DEPENDENCY_DIRECTORY_NAMES.iter().any(|name| path.ends_with(name))
            && directory.join(&path).is_dir();
        if is_virtual_environment(&directory.join(&path)) || (has_dependency_name && is_directory_ignored()?)
        {
            dependency_paths.push(path);
        }
    }
    Ok(dependency_paths)
}

/// Mirrors `dependency_paths` into the copy. Returns the resolved directories that the symlinks point into.
pub(super) fn mirror_dependencies(
    options: &CopyOptions<'_>,
    dependency_paths: &[PathBuf],
    workspace: &Path,
    omitted: &mut Vec<OmittedFile>,
) -> io::Result<Vec<PathBuf>> {
    let project_directories =
        dependency_paths.iter().map(|path| (options.project.join(path), workspace.join(path)));
    // Node also searches ancestor directories, which is where a monorepo installs its packages.
    let ancestor_directories = options
        .project
        .ancestors()
        .zip(workspace.ancestors())
        .skip(1)
        .take_while(|(_, copy)| copy.starts_with(&options.copy_root))
        .map(|(original, copy)| (original.join("node_modules"), copy.join("node_modules")));
    let mut linked_directories = Vec::new();
    for (original, copy) in project_directories.chain(ancestor_directories) {
        if original.is_dir() && copy.symlink_metadata().is_err() {
            let mirror = DependencyMirror {
                options,
                relocation: options.build_relocation(workspace),
                is_python: is_virtual_environment(&original),
            };
            mirror.mirror_directory(&original, &copy, true, omitted)?;
            if options.can_link_dependencies {
                linked_directories.push(files::resolve_path(&original)?);
            }
        }
    }
    Ok(linked_directories)
}

fn is_virtual_environment(directory: &Path) -> bool {
    directory.join("pyvenv.cfg").exists()
}

/// Creates a directory of symlinks or copies, so that tools can add entries to it. References to the
/// project's source are redirected to the copy, because tests would otherwise run the unchanged code.
struct DependencyMirror<'a> {
    options: &'a CopyOptions<'a>,
    relocation: SymlinkRelocation,
    is_python: bool,
}

impl DependencyMirror<'_> {
    fn mirror_directory(
        &self,
        original: &Path,
        copy: &Path,
        is_top_level: bool,
        omitted: &mut Vec<OmittedFile>,
    ) -> io::Result<()> {
        fs::create_dir_all(copy)?;
        let entries = match fs::read_dir(original) {
            Ok(entries) => entries,
            Err(error) => return self.options.omit_if_unreadable(Err(error), original, omitted),
        };
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name();
            let source = entry.path();
            let copy = copy.join(&name);
            let lossy_name = name.to_string_lossy();
            if CACHE_DIRECTORY_NAMES.contains(&&*lossy_name)
                || (is_top_level && !source.is_dir() && (self.options.is_withheld)(name.as_ref()))
            {
                continue;
            }
            if let Ok(target) = fs::read_link(&source) {
                let absolute_target = files::normalize_lexically(&original.join(&target));
                let is_relative_within_project =
                    target.is_relative() && absolute_target.starts_with(self.options.project);
                symlink(
                    if is_relative_within_project {
                        target
                    } else {
                        self.relocation.map_to_copy(&absolute_target)
                    },
                    copy,
                )?;
            } else if self.is_package_container(original, &lossy_name) && source.is_dir() {
                self.mirror_directory(&source, &copy, false, omitted)?;
            } else if let Some(text) = self.read_relocated_text(&source) {
                fs::write(&copy, text)?;
                fs::set_permissions(&copy, source.metadata()?.permissions())?;
            } else if self.options.can_link_dependencies {
                symlink(source, copy)?;
            } else {
                copy_readable_files(self.options, &source, &copy, omitted)?;
            }
        }
        Ok(())
    }

    fn is_package_container(&self, parent: &Path, name: &str) -> bool {
        if !self.is_python {
            return name == ".bin" || name.starts_with('@');
        }
        !parent.ends_with("site-packages")
            && (["bin", "lib", "site-packages"].contains(&name) || name.starts_with("python"))
    }

    /// Returns the text of `source` with the project's path replaced, or `None` if there is nothing to
    /// replace. A virtual environment contains that path in its scripts and editable installs.
    fn read_relocated_text(&self, source: &Path) -> Option<String> {
        let is_candidate = self.is_python
            && source
                .metadata()
                .is_ok_and(|metadata| metadata.is_file() && metadata.len() < MAX_REWRITTEN_FILE_BYTES);
        if !is_candidate {
            return None;
        }
        let text = fs::read_to_string(source).ok()?;
        let project = self.relocation.project.to_str()?;
        let workspace = self.relocation.workspace.to_str()?;
        let (head, tail) = text.split_once(project)?;
        let mut relocated = head.to_owned();
        for segment in tail.split(project) {
            let is_longer_name = segment
                .starts_with(|character: char| character.is_alphanumeric() || "-_.".contains(character));
            relocated += if is_longer_name { project } else { workspace };
            relocated += segment;
        }
        Some(relocated)
    }
}

/// Copies the paths of `staging.include` that exist in the project but not in the copy, and returns them.
pub(super) fn copy_included_paths(
    options: &CopyOptions<'_>,
    workspace: &Path,
    omitted: &mut Vec<OmittedFile>,
) -> io::Result<Vec<RelativePath>> {
    let mut included = Vec::new();
    for path in options.included_paths.iter().map(|path| files::normalize_lexically(path)) {
        let original = options.project.join(&path);
        let copy = workspace.join(&path);
        let is_inside_workspace = files::resolve_path(&copy)?.starts_with(workspace);
        if original.exists() && is_inside_workspace && (original.is_dir() || copy.symlink_metadata().is_err())
        {
            fs::create_dir_all(copy.parent().unwrap_or(workspace))?;
            let mut copied_paths = Vec::new();
            copy_missing_files(options, &files::resolve_path(&original)?, &copy, &mut copied_paths, omitted)?;
            included.extend(
                copied_paths
                    .iter()
                    .filter_map(|copy| Some(RelativePath(copy.strip_prefix(workspace).ok()?.into()))),
            );
        }
    }
    Ok(included)
}

/// Copies the entries of `source` that `copy` lacks, and adds their destinations to `copied_paths`.
fn copy_missing_files(
    options: &CopyOptions<'_>,
    source: &Path,
    copy: &Path,
    copied_paths: &mut Vec<PathBuf>,
    omitted: &mut Vec<OmittedFile>,
) -> io::Result<()> {
    match copy.symlink_metadata() {
        Err(_) => {
            copy_readable_files(options, source, copy, omitted)?;
            copied_paths.push(copy.into());
            Ok(())
        }
        Ok(metadata) if metadata.is_dir() && source.is_dir() => {
            let result = fs::read_dir(source).and_then(|entries| {
                for entry in entries {
                    let entry = entry?;
                    copy_missing_files(
                        options,
                        &entry.path(),
                        &copy.join(entry.file_name()),
                        copied_paths,
                        omitted,
                    )?;
                }
                Ok(())
            });
            options.omit_if_unreadable(result, source, omitted)
        }
        Ok(_) => Ok(()),
    }
}

/// Like `files::copy_recursively`, but records each unreadable entry in `omitted` and continues.
fn copy_readable_files(
    options: &CopyOptions<'_>,
    source: &Path,
    copy: &Path,
    omitted: &mut Vec<OmittedFile>,
) -> io::Result<()> {
    if !source.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return options.omit_if_unreadable(files::copy_recursively(source, copy), source, omitted);
    }
    let entries = match fs::read_dir(source) {
        Ok(entries) => entries,
        Err(error) => return options.omit_if_unreadable(Err(error), source, omitted),
    };
    fs::create_dir_all(copy)?;
    for entry in entries {
        let entry = entry?;
        copy_readable_files(options, &entry.path(), &copy.join(entry.file_name()), omitted)?;
    }
    Ok(())
}
