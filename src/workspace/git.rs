//! Runs git on a user's repository without its configuration, which can name programs to run.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use super::git_config::{append_lines, format_promisor_remotes};
use crate::os::files;
use crate::os::process::{self, ProcessError, ProcessOptions};
use crate::text;

/// Prevents a stalled git process from blocking the start or the completion of a job indefinitely.
const GIT_TIMEOUT: Duration = Duration::from_secs(20);

const MAX_STDERR_BYTES: usize = 1000;

/// Prefixes of the `GIT_*` environment variables that carry the user's configuration and transport settings.
/// Other `GIT_*` variables can select another repository or change the output.
const INHERITED_VARIABLE_PREFIXES: [&str; 8] = [
    "GIT_CONFIG_",
    "GIT_EXEC_PATH",
    "GIT_SSH",
    "GIT_SSL_",
    "GIT_ASKPASS",
    "GIT_PROXY_",
    "GIT_ALLOW_PROTOCOL",
    "GIT_NO_LAZY_FETCH",
];

/// The directories of a git repository. All paths are canonical.
#[derive(Clone)]
pub(crate) struct Repository {
    pub work_tree: PathBuf,
    /// The git directory of this work tree. Equals `common_directory` except in a linked work tree.
    pub git_directory: PathBuf,
    /// The git directory that all work trees share.
    pub common_directory: PathBuf,
    pub(super) object_format: String,
}

/// A temporary git directory for an existing work tree. Reads a repository's objects through alternates,
/// and never writes to that repository.
pub(super) struct IsolatedGitDirectory {
    directory: TempDir,
    workspace: PathBuf,
    work_tree: PathBuf,
}

/// The untracked files of a work tree that are not ignored.
pub(super) struct UntrackedFiles {
    pub paths: Vec<PathBuf>,
    /// Directories that git skipped because it could not open them.
    pub unreadable_directories: Vec<PathBuf>,
}

impl Repository {
    /// Fails with `NotFound` if `directory` is not in a repository.
    pub(crate) fn discover_from(directory: &Path) -> io::Result<Self> {
        if !directory.ancestors().any(|ancestor| ancestor.join(".git").exists()) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let stdout = read_stdout(build_command(directory)?.args([
            "rev-parse",
            "--show-object-format",
            "--show-toplevel",
            "--git-dir",
            "--git-common-dir",
        ]))?;
        let lines: Vec<_> =
            stdout.trim_ascii_end().split(|byte| *byte == b'\n').map(OsStr::from_bytes).collect();
        let [format, work_tree, git_directory, common_directory] = lines[..] else {
            return Err(io::Error::other(format!(
                "`git rev-parse` in {} printed {lines:?}; expected 4 lines",
                directory.display()
            )));
        };
        let resolve_path = |path: &OsStr| directory.join(path).canonicalize();
        Ok(Self {
            work_tree: resolve_path(work_tree)?,
            git_directory: resolve_path(git_directory)?,
            common_directory: resolve_path(common_directory)?,
            object_format: format.to_string_lossy().into(),
        })
    }

    /// Returns `None` if `directory` is in no repository.
    pub(super) fn find_enclosing(directory: &Path) -> io::Result<Option<Self>> {
        match Self::discover_from(directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    pub(crate) fn try_discover_from(directory: &Path) -> Option<Self> {
        log_git_error(Self::discover_from(directory))
    }

    /// Runs git in the user's repository. `arguments` must only read refs or settings, so that no configured
    /// program runs.
    pub(super) fn run_query(&self, arguments: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy_owned(read_stdout(build_command(&self.work_tree)?.args(arguments))?))
    }

    /// Like `run_query`, but returns `None` for exit status 1, by which git reports an unset key or a
    /// missing ref.
    pub(super) fn run_optional_query(&self, arguments: &[&str]) -> io::Result<Option<String>> {
        let output = run_command(build_command(&self.work_tree)?.args(arguments))?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(String::from_utf8_lossy_owned(check_status(output)?.stdout)))
    }

    /// Returns the ignore patterns from `core.excludesFile` and `info/exclude`.
    pub(super) fn read_exclude_patterns(&self) -> io::Result<Vec<u8>> {
        let configured_file = self
            .run_optional_query(&["config", "--path", "core.excludesFile"])?
            .map(|path| self.work_tree.join(path.trim_end()));
        let files = configured_file.into_iter().chain([self.common_directory.join("info/exclude")]);
        // Git also skips a pattern file that it cannot read.
        Ok(files
            .filter(|file| file.is_file())
            .filter_map(|file| fs::read(file).ok())
            .collect::<Vec<_>>()
            .join(&b'\n'))
    }

    /// Initializes `directory` as a git directory with this repository's objects as alternates and a copy of
    /// its index.
    pub(super) fn init_with_alternates(&self, directory: &Path) -> io::Result<()> {
        create_layout(directory, &self.object_format)?;
        append_lines(&directory.join("config"), &self.export_settings()?)?;
        fs::write(
            directory.join("objects/info/alternates"),
            [self.common_directory.join("objects").as_os_str().as_bytes(), b"\n"].concat(),
        )?;
        for name in ["info/exclude", "info/attributes", "shallow"] {
            copy_file_if_present(&self.common_directory.join(name), &directory.join(name))?;
        }
        copy_index(&self.git_directory, directory)
    }
}

impl IsolatedGitDirectory {
    /// Creates a git directory in `scratch_directory` with a snapshot of the repository's index.
    pub(super) fn from_repository(
        repository: &Repository,
        workspace: &Path,
        scratch_directory: &Path,
    ) -> io::Result<Self> {
        let directory = tempfile::tempdir_in(scratch_directory)?;
        repository.init_with_alternates(directory.path())?;
        // The work tree's attributes could otherwise run filters from the user's global configuration.
        append_lines(&directory.path().join("info/attributes"), "* -filter\n")?;
        Ok(Self { directory, workspace: workspace.into(), work_tree: repository.work_tree.clone() })
    }

    /// Creates a git directory with an empty index. `exclude_patterns` apply in addition to `.gitignore`
    /// files.
    pub(super) fn create_empty(
        work_tree: &Path,
        workspace: &Path,
        exclude_patterns: &[u8],
        scratch_directory: &Path,
    ) -> io::Result<Self> {
        let directory = tempfile::tempdir_in(scratch_directory)?;
        create_layout(directory.path(), "sha1")?;
        fs::write(directory.path().join("info/exclude"), exclude_patterns)?;
        Ok(Self { directory, workspace: workspace.into(), work_tree: work_tree.into() })
    }

    /// Adds `settings`, which are in the syntax of a configuration file.
    pub(super) fn with_settings(self, settings: &str) -> io::Result<Self> {
        append_lines(&self.directory.path().join("config"), settings)?;
        Ok(self)
    }

    /// Lets git fetch the objects that a partial clone lacks. They are written to this temporary directory.
    pub(super) fn with_lazy_fetch(self, repository: &Repository) -> io::Result<Self> {
        self.with_settings(&format_promisor_remotes(repository.list_promisor_urls()?))
    }

    /// Adds the index of the untrusted `git_directory`, which git only reads as a list of paths.
    /// An index does not record its object format, so that is read from the directory's configuration.
    pub(super) fn with_index(self, git_directory: &Path) -> io::Result<Self> {
        if !git_directory.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            return Ok(self);
        }
        // A symlink could point to a secret file, whose first bytes git would quote in its error message.
        if let Some(name) =
            list_index_files(git_directory)?.iter().find(|name| git_directory.join(name).is_symlink())
        {
            return Err(io::Error::other(format!(".git/{} is a symlink", name.display())));
        }
        copy_index(git_directory, self.directory.path())?;
        let config = git_directory.join("config");
        if !config.is_file() {
            return Ok(self);
        }
        let mut command = self.build_command()?;
        command
            .args(["config", "--default", "sha1", "--file"])
            .arg(config)
            .args(["--get", "extensions.objectformat"]);
        let is_sha256 = read_stdout(&mut command)?.trim_ascii() == b"sha256";
        if is_sha256 { self.with_settings(&format_repository_format("sha256")) } else { Ok(self) }
    }

    /// Returns a git command that uses this directory and runs in the workspace.
    pub(super) fn build_command(&self) -> io::Result<Command> {
        let mut command = build_command(&self.workspace)?;
        command.env("GIT_DIR", self.directory.path()).env("GIT_WORK_TREE", &self.work_tree);
        Ok(command)
    }

    /// Runs `git ls-files` with `flags` and the standard exclusions.
    pub(super) fn list_files(&self, flags: &[&str]) -> io::Result<Vec<PathBuf>> {
        let listing =
            read_stdout(self.build_command()?.args(["ls-files", "-z", "--exclude-standard"]).args(flags))?;
        Ok(parse_path_list(&listing).map(Into::into).collect())
    }

    pub(super) fn is_ignored(&self, path: &Path) -> io::Result<bool> {
        Ok(run_command(self.build_command()?.args(["check-ignore", "--quiet"]).arg(path))?.status.success())
    }

    pub(super) fn list_untracked(&self) -> io::Result<UntrackedFiles> {
        let mut command = self.build_command()?;
        let output =
            check_status(run_command(command.args(["ls-files", "-z", "--exclude-standard", "--others"]))?)?;
        let mut unreadable_directories = Vec::new();
        for line in output.stderr.split(|byte| *byte == b'\n') {
            if let Some(rest) = line.strip_prefix(b"warning: could not open directory '")
                && let Some(path) = rest.strip_suffix(b"': Permission denied")
                && let Ok(path) = self.work_tree.join(OsStr::from_bytes(path)).strip_prefix(&self.workspace)
            {
                unreadable_directories.push(path.into());
            }
        }
        Ok(UntrackedFiles {
            paths: parse_path_list(&output.stdout).map(Into::into).collect(),
            unreadable_directories,
        })
    }
}

/// Returns the `filter` attribute of each of the NUL-separated `paths` below `directory` that has one.
pub(super) fn find_filter_drivers(
    directory: &Path,
    paths: &[u8],
    scratch_directory: &Path,
) -> io::Result<HashMap<PathBuf, String>> {
    let mut command = build_command(directory)?;
    let listing = read_stdout(set_stdin(
        command.args(["check-attr", "-z", "--stdin", "filter"]),
        paths,
        scratch_directory,
    )?)?;
    let fields: Vec<_> = listing.split(|byte| *byte == 0).map(OsStr::from_bytes).collect();
    let mut drivers = HashMap::new();
    for [path, _attribute, value] in fields.as_chunks().0 {
        if *value != "unspecified" && *value != "unset" {
            drivers.insert(path.into(), value.to_string_lossy().into_owned());
        }
    }
    Ok(drivers)
}

/// Returns the names of the index, and of the shared files that a split index refers to.
fn list_index_files(git_directory: &Path) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(git_directory)? {
        let name = entry?.file_name();
        if name == "index" || name.as_bytes().starts_with(b"sharedindex.") {
            names.push(name);
        }
    }
    Ok(names)
}

fn copy_index(source_directory: &Path, destination_directory: &Path) -> io::Result<()> {
    for name in list_index_files(source_directory)? {
        copy_file_if_present(&source_directory.join(&name), &destination_directory.join(&name))?;
    }
    Ok(())
}

/// Converts `result` to an `Option`, and logs any error other than a missing repository.
pub(super) fn log_git_error<T>(result: io::Result<T>) -> Option<T> {
    if let Err(error) = &result
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot detect the files that commands change: {error}");
    }
    result.ok()
}

fn create_layout(directory: &Path, object_format: &str) -> io::Result<()> {
    for name in ["refs", "info", "objects/info"] {
        fs::create_dir_all(directory.join(name))?;
    }
    fs::write(directory.join("HEAD"), "ref: refs/heads/main\n")?;
    fs::write(directory.join("config"), format_repository_format(object_format))
}

fn format_repository_format(object_format: &str) -> String {
    match object_format {
        "sha1" => "[core]\nrepositoryformatversion = 0\n".into(),
        _ => format!("[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {object_format}\n"),
    }
}

pub(super) fn parse_path_list(listing: &[u8]) -> impl Iterator<Item = &Path> {
    listing
        .split(|byte| *byte == 0)
        .filter(|entry| !entry.is_empty())
        .map(|entry| OsStr::from_bytes(entry).as_ref())
}

pub(super) fn format_path_list<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path.as_ref().as_os_str().as_bytes(), b"\0"].concat()).collect()
}

/// Git appends a slash to a nested repository, and to a directory that it lists instead of its files.
pub(super) fn is_directory_entry(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

pub(super) fn build_command(directory: &Path) -> io::Result<Command> {
    let program = files::find_on_path("git");
    let mut command = Command::new(program.ok_or_else(|| io::Error::other("git is not on PATH"))?);
    for (name, _) in std::env::vars_os() {
        let has_prefix = |prefix: &str| name.as_bytes().starts_with(prefix.as_bytes());
        if has_prefix("GIT_") && !INHERITED_VARIABLE_PREFIXES.into_iter().any(has_prefix) {
            command.env_remove(name);
        }
    }
    // `list_untracked` parses a warning, so messages must not be translated.
    command.env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0");
    command.current_dir(directory).stdin(Stdio::null()).args([
        "-c",
        "core.fsmonitor=false",
        "-c",
        "core.hooksPath=/dev/null",
    ]);
    Ok(command)
}

/// Passes `input` through a temporary file, because a full pipe could deadlock.
pub(super) fn set_stdin<'a>(
    command: &'a mut Command,
    input: &[u8],
    scratch_directory: &Path,
) -> io::Result<&'a mut Command> {
    let mut file = tempfile::tempfile_in(scratch_directory)?;
    file.write_all(input)?;
    file.rewind()?;
    Ok(command.stdin(file))
}

pub(super) fn run_command(command: &mut Command) -> io::Result<Output> {
    run_with_options(command, ProcessOptions::with_timeout(GIT_TIMEOUT))
}

/// Like `read_stdout`, but stops git after `max_bytes` of output, and returns those bytes.
pub(super) fn read_stdout_prefix(command: &mut Command, max_bytes: usize) -> io::Result<Vec<u8>> {
    let options = ProcessOptions {
        max_output_bytes: max_bytes as u64,
        should_close_stdout_at_limit: true,
        ..ProcessOptions::with_timeout(GIT_TIMEOUT)
    };
    let output = run_with_options(command, options)?;
    // At the limit, `SIGPIPE` may have terminated git.
    if output.stdout.len() == max_bytes {
        return Ok(output.stdout);
    }
    Ok(check_status(output)?.stdout)
}

fn run_with_options(command: &mut Command, options: ProcessOptions<'_>) -> io::Result<Output> {
    match process::run_process_blocking(command, options) {
        Err(ProcessError::TimedOut(timeout)) => {
            let mut arguments = command.get_args().map(OsStr::to_string_lossy);
            let subcommand = arguments.find(|argument| !argument.starts_with('-') && !argument.contains('='));
            let message =
                format!("`git {}` timed out after {} s", subcommand.unwrap_or_default(), timeout.as_secs());
            Err(io::Error::new(io::ErrorKind::TimedOut, message))
        }
        result => Ok(result?),
    }
}

pub(super) fn read_stdout(command: &mut Command) -> io::Result<Vec<u8>> {
    Ok(check_status(run_command(command)?)?.stdout)
}

/// Converts an unsuccessful exit into an error with git's error message.
pub(super) fn check_status(output: Output) -> io::Result<Output> {
    if output.status.success() {
        return Ok(output);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let message = text::truncate_middle(stderr.trim(), MAX_STDERR_BYTES);
    Err(io::Error::other(format!("git failed ({}): {message}", output.status)))
}

/// Preserves the modification time, from which git determines which index entries it must compare by
/// content.
pub(super) fn copy_file_if_present(source: &Path, destination: &Path) -> io::Result<()> {
    let Some(metadata) = fs::metadata(source).ok().filter(fs::Metadata::is_file) else { return Ok(()) };
    // The source's mode is not copied: it can be read-only, and some of these files are appended to.
    let mut source_file = File::open(source)
        .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", source.display())))?;
    let mut file = File::create(destination)?;
    io::copy(&mut source_file, &mut file)?;
    file.set_modified(metadata.modified()?)
}
