//! Runs each version of Copilot once outside the sandbox, to extract its package and fill the compile cache.
//! The sandbox blocks both steps, because no session may write code that later sessions run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use super::CopilotProfile;
use crate::agent::invocation::Invocation;
use crate::agent::{Environment, LaunchConfig, reaper};
use crate::api::Error;
use crate::os::{files, platform};

/// The warm-up root, relative to the user's state directory, which every sandbox hides.
const WARM_UP_DIRECTORY: &str = "copilot-warm-up";
/// Node.js stores compiled code under this name in the temporary directory.
const COMPILE_CACHE_DIRECTORY: &str = "node-compile-cache";
/// The file in a warm-up directory that contains the program's path. Its mtime records the last use.
const PROGRAM_FILE: &str = "program";
/// The file in a warm-up directory that contains the digest of the installation that was warmed up.
const DIGEST_FILE: &str = "state";
/// An unused warm-up directory is removed after this time. Repeating a warm-up takes about a second.
const UNUSED_TTL: Duration = Duration::from_secs(7 * 86_400);
const MAX_WARM_UP_COUNT: usize = 4;

/// Finds the executable that npm's launcher `program` would start. Running it directly saves a Node.js process.
pub(super) fn find_native_executable(program: &Path) -> Option<PathBuf> {
    let launcher =
        program.canonicalize().ok().filter(|path| path.ends_with("@github/copilot/npm-loader.js"))?;
    let package = format!("node_modules/@github/copilot-{}/copilot", platform::get_npm_platform_name()?);
    launcher.ancestors().map(|directory| directory.join(&package)).find(|executable| executable.is_file())
}

/// Warms up Copilot unless its installation is unchanged. A failure is only logged, as the launch reports its cause.
pub(super) fn ensure_warmed_up(
    copilot: &CopilotProfile,
    launch: &LaunchConfig,
    base_invocation: &Invocation,
) {
    let directory = get_warm_up_directory(copilot, base_invocation);
    let _preparation_guard = copilot.preparation_lock.lock();
    if let Err(error) = record_use(&directory, &base_invocation.program)
        .and_then(|()| remove_unused_directories(&copilot.user_state_directory.join(WARM_UP_DIRECTORY)))
    {
        tracing::warn!(
            "cannot remove old warm-up directories of Copilot in {}: {error}",
            copilot.user_state_directory.join(WARM_UP_DIRECTORY).display()
        );
    }
    let digest_file = directory.join(DIGEST_FILE);
    if fs::read_to_string(&digest_file)
        .is_ok_and(|digest| digest == compute_installation_digest(base_invocation))
    {
        return;
    }
    let result = run_warm_up(launch, base_invocation, &directory)
        .and_then(|()| fs::write(digest_file, compute_installation_digest(base_invocation)));
    if let Err(error) = result {
        tracing::info!("cannot warm up Copilot in {}: {error}", directory.display());
    }
}

/// Hashes the metadata of Copilot's executable and of the extracted package versions.
fn compute_installation_digest(invocation: &Invocation) -> String {
    let cache_directory = invocation
        .environment
        .find_directory("XDG_CACHE_HOME", platform::CACHE_DIRECTORY)
        .unwrap_or_default();
    let program_digest =
        invocation.program.canonicalize().ok().and_then(|program| files::compute_digest(&program, 0));
    let package_digests: Vec<_> = fs::read_dir(cache_directory.join("copilot/pkg"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| files::compute_digest(&entry.path(), 0))
        .collect();
    files::compute_sha256_hex(format!("{program_digest:?} {package_digests:?}"))
}

fn record_use(directory: &Path, program: &Path) -> io::Result<()> {
    files::create_private_directory(directory)?;
    fs::write(directory.join(PROGRAM_FILE), program.as_os_str().as_encoded_bytes())
}

/// Removes the warm-up directories in `root` whose program no longer exists, or that were not used recently.
fn remove_unused_directories(root: &Path) -> io::Result<()> {
    let mut retained = Vec::new();
    for entry in fs::read_dir(root)? {
        let directory = entry?.path();
        match read_unused_time(&directory) {
            Some(unused_time) if unused_time < UNUSED_TTL => retained.push((unused_time, directory)),
            _ => files::remove_path(&directory)?,
        }
    }
    retained.sort();
    for (_, directory) in retained.iter().skip(MAX_WARM_UP_COUNT) {
        files::remove_path(directory)?;
    }
    Ok(())
}

/// Returns the time since the last use of `directory`, or `None` if its program is unknown or missing.
fn read_unused_time(directory: &Path) -> Option<Duration> {
    let program_file = directory.join(PROGRAM_FILE);
    let program = PathBuf::from(OsString::from_vec(fs::read(&program_file).ok()?));
    let last_use = program_file.metadata().ok()?.modified().ok()?;
    if program.exists() { Some(last_use.elapsed().unwrap_or_default()) } else { None }
}

/// Removes the warm-up directories if `error` shows that Copilot could not unpack itself in the sandbox.
/// This error is the only indicator of an upgrade behind a wrapper script.
pub(super) fn invalidate_outdated_cache(copilot: &CopilotProfile, error: &Error) -> bool {
    error.message.contains("Failed to extract bundled package")
        && files::remove_path(&copilot.user_state_directory.join(WARM_UP_DIRECTORY)).is_ok()
}

/// Copies the compile cache into the session, replacing any copy that earlier commands could have modified.
/// Sets `environment` so that the reaper removes the copy when the process exits.
pub(super) fn copy_compile_cache(
    copilot: &CopilotProfile,
    launch: &LaunchConfig,
    base_invocation: &Invocation,
    environment: &mut Environment,
) -> io::Result<()> {
    let cache_copy = launch.get_temporary_directory().join(COMPILE_CACHE_DIRECTORY);
    files::remove_path(&cache_copy)?;
    let source = get_warm_up_directory(copilot, base_invocation).join(COMPILE_CACHE_DIRECTORY);
    if let Err(error) = files::copy_recursively(&source, &cache_copy) {
        // Node.js recompiles any entry that is missing or truncated.
        tracing::debug!("cannot copy the compile cache {}: {error}", source.display());
    }
    environment.set_variable(reaper::REMOVE_ON_EXIT_VARIABLE, cache_copy);
    Ok(())
}

/// Each command line has a separate directory, so that two alternating agents do not invalidate each other.
fn get_warm_up_directory(copilot: &CopilotProfile, base_invocation: &Invocation) -> PathBuf {
    let command =
        files::compute_sha256_hex(format!("{:?} {:?}", base_invocation.program, base_invocation.arguments));
    copilot.user_state_directory.join(WARM_UP_DIRECTORY).join(&command[..16])
}

fn run_warm_up(
    launch: &LaunchConfig,
    base_invocation: &Invocation,
    warm_up_directory: &Path,
) -> io::Result<()> {
    let mut invocation = base_invocation.clone();
    // `--version` and `--help` exit before the main script is loaded. `--no-auto-update` terminates a
    // configured list, as in `--deny-tool a b`, which would otherwise consume `help config`.
    invocation.arguments.extend(["--no-auto-update", "help", "config"].map(Into::into));
    // `sandbox.writable` can make /tmp writable for sessions, so it is a fallback whose output is not retained.
    let temporary_directory = files::create_private_directory(warm_up_directory)
        .and_then(|()| tempfile::tempdir_in(warm_up_directory))
        .or_else(|_| tempfile::tempdir())?;
    invocation.environment.set_variable("COPILOT_HOME", temporary_directory.path());
    invocation.environment.set_variable("TMPDIR", temporary_directory.path());
    if invocation
        .with_null_stdin()
        .run_query(launch, "", |mut output| io::copy(&mut output, &mut io::sink()))?
        == 0
    {
        return Err(io::Error::other("`copilot help config` produced no output"));
    }
    files::remove_path(&warm_up_directory.join(COMPILE_CACHE_DIRECTORY))?;
    if temporary_directory.path().starts_with(warm_up_directory)
        && let Err(error) = fs::rename(
            temporary_directory.path().join(COMPILE_CACHE_DIRECTORY),
            warm_up_directory.join(COMPILE_CACHE_DIRECTORY),
        )
    {
        tracing::debug!(
            "cannot retain the compile cache of Copilot in {}: {error}",
            warm_up_directory.display()
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn native_executable_lookup_follows_node_module_resolution() {
        let temporary_directory = tempfile::tempdir().unwrap();
        let root = temporary_directory.path().canonicalize().unwrap();
        let create_file = |path: PathBuf| files::write_file_atomically(&path, b"").map(|()| path).unwrap();
        let package =
            format!("node_modules/@github/copilot-{}/copilot", platform::get_npm_platform_name().unwrap());
        let launcher = create_file(root.join("node_modules/@github/copilot/npm-loader.js"));
        symlink(&launcher, root.join("copilot")).unwrap();
        assert_eq!(find_native_executable(&root.join("copilot")), None);
        // The executable is beside the launcher's package (local install) or inside it (global install).
        for parent_directory in [root.clone(), root.join("node_modules/@github/copilot")] {
            let executable = create_file(parent_directory.join(&package));
            assert_eq!(find_native_executable(&root.join("copilot")), Some(executable));
        }
        assert_eq!(find_native_executable(&create_file(root.join("wrapper"))), None);
    }
}
