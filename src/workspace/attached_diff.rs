//! Reads a diff of the project to attach to a prompt, so that the lead does not have to paste it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::git::{self, IsolatedGitDirectory, Repository};
use crate::api::limits;

const DIFF_ARGUMENTS: [&str; 8] = [
    "diff",
    "--no-ext-diff",
    "--no-textconv",
    "--no-color",
    "--no-renames",
    "--ignore-submodules=dirty",
    "--submodule=short",
    "--relative",
];

/// Returns the diff and the number of withheld files. `diff_spec` is `uncommitted`, a range, or a revision
/// to compare the work tree with. A diff that exceeds `MAX_PROMPT_BYTES` is truncated to one byte more than
/// that.
pub(crate) fn read_project_diff(
    project: &Path,
    diff_spec: &str,
    can_show: impl Fn(&Path) -> bool,
    scratch_directory: &Path,
) -> io::Result<(String, usize)> {
    let Some(repository) = Repository::find_enclosing(project)? else {
        return Err(io::Error::other(format!(
            "the project {} is not in a git repository",
            project.display()
        )));
    };
    let git_directory = IsolatedGitDirectory::from_repository(&repository, project, scratch_directory)?
        .with_lazy_fetch(&repository)?;
    let find_commit = |name: &str| {
        let revision = format!("{}^{{commit}}", if name.is_empty() { "HEAD" } else { name });
        repository.run_optional_query(&["rev-parse", "--verify", "--quiet", "--end-of-options", &revision])
    };
    let resolve_revision = |name: &str| match find_commit(name)? {
        Some(id) => Ok(id.trim().to_owned()),
        None => Err(io::Error::other(format!(
            "`{}` is not a valid git revision",
            if name.is_empty() { "HEAD" } else { name }
        ))),
    };
    let range =
        ["...", ".."].into_iter().find_map(|separator| Some((diff_spec.split_once(separator)?, separator)));
    let revisions = match range {
        Some(((from, to), separator)) => {
            format!("{}{separator}{}", resolve_revision(from)?, resolve_revision(to)?)
        }
        None if diff_spec != "uncommitted" => resolve_revision(diff_spec)?,
        // Before the first commit, the base is the empty tree.
        None => match find_commit("HEAD")? {
            Some(id) => id.trim().into(),
            None => repository.run_query(&["hash-object", "-t", "tree", "/dev/null"])?.trim().into(),
        },
    };
    if range.is_none() {
        let untracked = git::format_path_list(
            git_directory.list_files(&["--others"])?.iter().filter(|path| !git::is_directory_entry(path)),
        );
        let mut add_command = git_directory.build_command()?;
        add_command.args([
            "--literal-pathspecs",
            "add",
            "--intent-to-add",
            "--pathspec-from-file=-",
            "--pathspec-file-nul",
        ]);
        if !untracked.is_empty() {
            git::read_stdout(git::set_stdin(&mut add_command, &untracked, scratch_directory)?)?;
        }
    }
    let changed_paths = git::read_stdout(git_directory.build_command()?.args(DIFF_ARGUMENTS).args([
        "--name-only",
        "-z",
        &revisions,
        "--",
    ]))?;
    let build_exclude_pathspec =
        |path: &Path| [":(exclude,literal)".as_ref(), path.as_os_str()].into_iter().collect::<OsString>();
    // The work tree contains the plaintext of a filtered file, and the filter may exist to encrypt it.
    let filter_drivers = if range.is_none() {
        git::find_filter_drivers(project, &changed_paths, scratch_directory)?
    } else {
        HashMap::new()
    };
    let is_unreadable = |path: &Path| {
        let path = project.join(path);
        range.is_none() && !path.is_symlink() && access(&path, AccessFlags::R_OK) == Err(Errno::EACCES)
    };
    let withheld_pathspecs: Vec<_> = git::parse_path_list(&changed_paths)
        .filter(|path| filter_drivers.contains_key(*path) || !can_show(path) || is_unreadable(path))
        .map(build_exclude_pathspec)
        .collect();
    let mut diff_command = git_directory.build_command()?;
    diff_command.args(DIFF_ARGUMENTS).args([&revisions, "--", "."]).args(&withheld_pathspecs);
    let diff = git::read_stdout_prefix(&mut diff_command, limits::MAX_PROMPT_BYTES + 1)?;
    Ok((String::from_utf8_lossy_owned(diff), withheld_pathspecs.len()))
}
