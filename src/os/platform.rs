//! The differences between Linux and macOS, except their sandboxes.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use nix::unistd::Pid;

/// The user's cache directory, relative to the home directory.
pub(crate) const CACHE_DIRECTORY: &str = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };

/// Returns this platform's name in npm packages, such as `linux-x64`. Returns `None` for a musl build,
/// which runs on any Linux and so cannot identify the system's C library.
pub(crate) fn get_npm_platform_name() -> Option<String> {
    let system = if cfg!(target_os = "macos") {
        "darwin"
    } else if cfg!(target_env = "gnu") {
        "linux"
    } else {
        return None;
    };
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "x64",
        "aarch64" => "arm64",
        _ => return None,
    };
    Some(format!("{system}-{architecture}"))
}

/// Lists every descendant process of `ancestor`.
pub(crate) fn list_descendants(ancestor: Pid) -> Vec<Pid> {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for (process, parent) in system::list_parent_ids() {
        children.entry(parent).or_default().push(process);
    }
    let mut processes = children.remove(&ancestor.as_raw()).unwrap_or_default();
    let mut index = 0;
    while let Some(process) = processes.get(index) {
        processes.extend(children.remove(process).unwrap_or_default());
        index += 1;
    }
    processes.into_iter().map(Pid::from_raw).collect()
}

pub(crate) fn list_session_members(session: Pid) -> Vec<Pid> {
    let mut members = Vec::new();
    for (process, _) in system::list_parent_ids() {
        let process = Pid::from_raw(process);
        if nix::unistd::getsid(Some(process)) == Ok(session) {
            members.push(process);
        }
    }
    members
}

pub(crate) struct ProcessInfo {
    pub id: Pid,
    pub argv: Vec<String>,
}

impl ProcessInfo {
    /// Returns the file name in `argv[0]`.
    pub(crate) fn get_program_name(&self) -> &str {
        self.argv.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }
}

/// Lists the process `id` and its ancestors, nearest first. The list is empty if the process has exited.
pub(crate) fn list_ancestry(mut id: Pid) -> Vec<ProcessInfo> {
    let mut processes = Vec::new();
    while id.as_raw() > 0
        && let Some((parent, argv)) = system::read_parent_and_argv(id.as_raw())
    {
        processes.push(ProcessInfo { id, argv });
        id = Pid::from_raw(parent);
    }
    processes
}

/// Lists the processes whose working directory is `directory` or is below it.
pub(crate) fn list_processes_in_directory(directory: &Path) -> Vec<ProcessInfo> {
    let matches = system::list_working_directories()
        .into_iter()
        .filter(|(_, working_directory)| working_directory.starts_with(directory));
    matches
        .filter_map(|(id, _)| {
            Some(ProcessInfo { id: Pid::from_raw(id), argv: system::read_parent_and_argv(id)?.1 })
        })
        .collect()
}

/// Makes this process the subreaper of its descendants. Has no effect on macOS.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    system::adopt_orphans()
}

/// Makes the allocator return large blocks to the system as soon as they are freed. By default, glibc
/// retains tens of megabytes for each thread that has read a large line, and its per-thread arenas
/// fragment as agents start and exit.
pub(crate) fn configure_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "`mallopt` has no safe wrapper")]
    // SAFETY: `mallopt` takes two integers, and may be called at any time.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 256 << 10);
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 2);
    }
}

/// Calls `open` with a short alias of the socket `path`. A socket address is limited to about
/// 100 bytes, and the state directory's path can be longer.
pub(crate) fn with_socket_address<T>(
    path: &Path,
    open: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let (_alias_guard, alias) = system::create_short_alias(directory)?;
    open(&alias.join(name))
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::{self, File};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    pub(super) fn list_parent_ids() -> impl Iterator<Item = (i32, i32)> {
        fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| {
            let process = entry.ok()?.file_name().to_str()?.parse().ok()?;
            Some((process, read_parent_id(process)?))
        })
    }

    pub(super) fn read_parent_and_argv(process: i32) -> Option<(i32, Vec<String>)> {
        let line = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
        Some((read_parent_id(process)?, String::from_utf8_lossy(&line).split('\0').map(Into::into).collect()))
    }

    pub(super) fn list_working_directories() -> Vec<(i32, PathBuf)> {
        let parse_entry = |entry: fs::DirEntry| {
            Some((entry.file_name().to_str()?.parse().ok()?, fs::read_link(entry.path().join("cwd")).ok()?))
        };
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(parse_entry).collect()
    }

    fn read_parent_id(process: i32) -> Option<i32> {
        let status = fs::read(format!("/proc/{process}/stat")).ok()?;
        // The program's name precedes the other fields in parentheses, and can contain any byte.
        let after_name = str::from_utf8(status.rsplit(|byte| *byte == b')').next()?).ok()?;
        after_name.split_whitespace().nth(1)?.parse().ok()
    }

    pub(super) fn adopt_orphans() -> io::Result<()> {
        Ok(nix::sys::prctl::set_child_subreaper(true)?)
    }

    pub(super) fn create_short_alias(directory: &Path) -> io::Result<(File, PathBuf)> {
        let handle = File::open(directory)?;
        let alias = format!("/proc/self/fd/{}", handle.as_raw_fd());
        Ok((handle, alias.into()))
    }
}

/// Lists each process ID with its parent ID. Spawns no child such as `ps`, whose exit status the
/// reaper's `waitpid(-1)` would consume.
#[cfg(any(test, not(target_os = "linux")))]
fn list_parent_ids() -> Vec<(i32, i32)> {
    use sysinfo::{ProcessRefreshKind, RefreshKind, System};

    let refresh_kind = RefreshKind::nothing().with_processes(ProcessRefreshKind::nothing().without_tasks());
    let Ok(system) = System::new_with_specifics(refresh_kind) else { return Vec::new() };
    let mut pairs = Vec::new();
    for (id, process) in system.processes() {
        if let Some(parent) = process.parent() {
            pairs.push((id.as_u32().cast_signed(), parent.as_u32().cast_signed()));
        }
    }
    pairs
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    pub(super) use super::list_parent_ids;

    pub(super) fn read_parent_and_argv(process: i32) -> Option<(i32, Vec<String>)> {
        let listing = Command::new("/bin/ps")
            .args(["-ww", "-o", "ppid=", "-o", "args=", "-p", &process.to_string()])
            .output()
            .ok()?;
        let line = String::from_utf8_lossy(&listing.stdout);
        let mut argv = line.split_whitespace();
        Some((argv.next()?.parse().ok()?, argv.map(Into::into).collect()))
    }

    pub(super) fn list_working_directories() -> Vec<(i32, PathBuf)> {
        let listing = Command::new("/usr/sbin/lsof")
            .args(["-d", "cwd", "-F", "pn"])
            .output()
            .map(|listing| listing.stdout)
            .unwrap_or_default();
        // Each process has a line `pID`, and then one `nPATH`.
        let parse_entry = |record: &str| {
            Some((
                record.lines().next()?.trim_start_matches('p').parse().ok()?,
                record.lines().find_map(|line| line.strip_prefix('n'))?.into(),
            ))
        };
        String::from_utf8_lossy(&listing).split("\np").filter_map(parse_entry).collect()
    }

    pub(super) fn adopt_orphans() -> io::Result<()> {
        Ok(())
    }

    pub(super) fn create_short_alias(directory: &Path) -> io::Result<(tempfile::TempDir, PathBuf)> {
        let temporary_directory = tempfile::tempdir()?;
        let alias = temporary_directory.path().join("l");
        std::os::unix::fs::symlink(directory, &alias)?;
        Ok((temporary_directory, alias))
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn portable_process_listing_reports_child_with_its_parent() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pairs = list_parent_ids();
        child.wait().unwrap();
        assert!(pairs.contains(&(child.id().cast_signed(), Pid::this().as_raw())), "{pairs:?}");
    }
}
