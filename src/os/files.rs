//! Path resolution, file digests, atomic writes and private directories.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use cap_std::fs::Dir;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use sha2::{Digest, Sha256};

pub(crate) const MAX_PATH_BYTES: usize = 4096;
/// Linux's limit on the symlinks in one path lookup.
const MAX_SYMLINK_COUNT: u32 = 40;

/// Resolves the symlinks in the absolute `path`, which does not have to exist.
pub(crate) fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    let mut resolved_path = PathBuf::new();
    follow_symlinks(&mut resolved_path, path, &mut 0)?;
    Ok(resolved_path)
}

fn follow_symlinks(resolved_path: &mut PathBuf, path: &Path, symlink_count: &mut u32) -> io::Result<()> {
    for component in path.components() {
        apply_component(resolved_path, component);
        if let Ok(destination) = fs::read_link(&resolved_path) {
            *symlink_count += 1;
            if *symlink_count > MAX_SYMLINK_COUNT {
                return Err(nix::errno::Errno::ELOOP.into());
            }
            resolved_path.pop();
            follow_symlinks(resolved_path, &destination, symlink_count)?;
        }
    }
    Ok(())
}

/// Replaces a leading `~` component of `path` with `home_directory`. Returns `None` if `~` is absent.
pub(crate) fn expand_home(path: &Path, home_directory: &Path) -> Option<PathBuf> {
    Some(home_directory.join(path.strip_prefix("~").ok()?))
}

/// Expands a leading `~` in `path`, or else joins `path` to `base_directory`.
pub(crate) fn expand_path(path: &Path, base_directory: &Path, home_directory: &Path) -> PathBuf {
    expand_home(path, home_directory).unwrap_or_else(|| base_directory.join(path))
}

/// Lists each location that `path` can refer to from `directory`, as the requested and the resolved path.
/// Programs differ in how they resolve `~`, and `..` after a symlink.
pub(crate) fn list_interpretations(
    directory: &Path,
    path: &str,
    home_directory: Option<&Path>,
) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    if path.len() > MAX_PATH_BYTES || path.chars().any(char::is_control) {
        return Err(io::Error::other(format!(
            "the path exceeds {MAX_PATH_BYTES} bytes or contains a control character (length: {} bytes)",
            path.len()
        )));
    }
    let mut candidates = vec![directory.join(path)];
    let normalized_path = normalize_lexically(&candidates[0]);
    if normalized_path != candidates[0] {
        candidates.push(normalized_path);
    }
    candidates.extend(home_directory.and_then(|home| expand_home(Path::new(path), home)));
    let mut interpretations: Vec<(PathBuf, PathBuf)> = Vec::new();
    for requested_path in candidates {
        let resolved_path = resolve_path(&requested_path)?;
        if interpretations.iter().all(|(_, listed_path)| *listed_path != resolved_path) {
            interpretations.push((requested_path, resolved_path));
        }
    }
    Ok(interpretations)
}

/// Removes `.` and `..` from `path` without resolving symlinks, as Node.js and other programs do.
pub(crate) fn normalize_lexically(path: &Path) -> PathBuf {
    let mut normalized_path = PathBuf::new();
    for component in path.components() {
        apply_component(&mut normalized_path, component);
    }
    normalized_path
}

fn apply_component(path: &mut PathBuf, component: Component<'_>) {
    match component {
        Component::ParentDir => _ = path.pop(),
        Component::CurDir => {}
        other => path.push(other),
    }
}

/// Computes a digest that changes when `path` does. Returns `None` if `path` does not exist.
/// Hashes the content of a readable regular file up to `max_content_bytes`, and otherwise the metadata.
pub(crate) fn compute_digest(path: &Path, max_content_bytes: u64) -> Option<[u8; 32]> {
    let metadata = fs::symlink_metadata(path).ok()?;
    if metadata.is_file()
        && metadata.len() <= max_content_bytes
        && let Ok(digest) = compute_content_digest(path, metadata.mode())
    {
        return Some(digest);
    }
    let identity = (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
    Some(Sha256::digest(format!("{identity:?}")).into())
}

/// Hashes the owner's executable bit in `mode`, and the content of `path`.
fn compute_content_digest(path: &Path, mode: u32) -> io::Result<[u8; 32]> {
    let mut hasher = Sha256::new_with_prefix((mode & 0o100).to_le_bytes());
    let mut file = BufReader::new(File::open(path)?);
    while let block @ [_, ..] = file.fill_buf()? {
        hasher.update(block);
        let length = block.len();
        file.consume(length);
    }
    Ok(hasher.finalize().into())
}

pub(crate) fn encode_hex(bytes: &[u8]) -> String {
    hex::encode(bytes)
}

pub(crate) fn compute_sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    encode_hex(&Sha256::digest(bytes))
}

/// Reads a regular file with [`read_bounded_text`]. Other file types are rejected, as opening a FIFO can block.
pub(crate) fn read_text(path: &Path, max_bytes: usize) -> io::Result<String> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("the path is not a regular file"));
    }
    read_bounded_text(File::open(path)?, max_bytes)
}

/// Reads at most `max_bytes` of UTF-8, removes a byte-order mark, and converts CRLF to LF.
pub(crate) fn read_bounded_text(source: impl Read, max_bytes: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut bytes)? > max_bytes {
        let (count, unit) =
            if max_bytes >= 1 << 20 { (max_bytes >> 20, "MiB") } else { (max_bytes >> 10, "KiB") };
        return Err(io::Error::other(format!("the file exceeds the size limit of {count} {unit}")));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| io::Error::other("the file is not valid UTF-8; save it with the UTF-8 encoding"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Replaces a file atomically and durably, and keeps its permissions. Creates missing parent directories.
pub(crate) fn write_file_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    stream_atomically(path, 0o666, |writer| writer.write_all(content))
}

/// Replaces a file atomically and durably with the output of `write_content`. The parent directory must
/// exist. An existing file keeps its permissions; a new file gets `default_mode` masked by the umask.
pub(crate) fn stream_atomically(
    path: &Path,
    default_mode: u32,
    write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    let file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(default_mode))
        .tempfile_in(directory)?;
    if let Ok(metadata) = fs::metadata(path) {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    let mut writer = BufWriter::new(file);
    write_content(&mut writer)?;
    let file = writer.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    sync_directory(&Path::new(".").join(directory))
}

/// Creates `path` and its missing parents, and restricts `path` to its owner.
pub(crate) fn create_private_directory(path: &Path) -> io::Result<()> {
    const STICKY_BIT: u32 = 0o1000;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let mode = fs::metadata(path)?.mode();
    if mode & 0o077 == 0 {
        return Ok(());
    }
    if mode & STICKY_BIT != 0 {
        return Err(io::Error::other("the directory is shared by all users (its sticky bit is set)"));
    }
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))
}

/// Removes a file, a symlink or a directory tree, including read-only and mode-000 directories.
/// Succeeds if `path` does not exist.
pub(crate) fn remove_path(path: &Path) -> io::Result<()> {
    let result = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            add_directory_permissions(path, 0o700)?;
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(error) => Err(error),
    };
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(())
        }
        result => result,
    }
}

/// Creates `directory` if missing, and empties it in place, because `directory` may be a mount point.
pub(crate) fn clear_directory(directory: &Path) -> io::Result<()> {
    create_private_directory(directory)?;
    for entry in fs::read_dir(directory)? {
        remove_path(&entry?.path())?;
    }
    Ok(())
}

/// Adds `mode_bits` to `root` and to each directory below it, without following symlinks.
/// Skips directories of other users, and entries that are removed concurrently.
pub(crate) fn add_directory_permissions(root: &Path, mode_bits: u32) -> io::Result<()> {
    // Descriptor-relative calls also reach directories whose path exceeds `PATH_MAX`.
    let parent = Dir::open_ambient_dir(root.parent().unwrap_or(root), cap_std::ambient_authority())?;
    let mut pending = vec![(Rc::new(parent), root.file_name().unwrap_or_default().to_owned())];
    while let Some((parent, name)) = pending.pop() {
        let mut visit_directory = || -> io::Result<()> {
            let metadata = parent.symlink_metadata(&name)?;
            if !metadata.is_dir() {
                return Ok(());
            }
            let mode = cap_std::fs::MetadataExt::mode(&metadata);
            if mode & mode_bits != mode_bits {
                let mode = Mode::from_bits_truncate((mode | mode_bits) as _);
                fchmodat(&*parent, name.as_os_str(), mode, FchmodatFlags::NoFollowSymlink)?;
            }
            let directory = Rc::new(parent.open_dir(&name)?);
            for entry in directory.entries()? {
                let entry = entry?;
                if !entry.file_type()?.is_file() {
                    pending.push((directory.clone(), entry.file_name()));
                }
            }
            Ok(())
        };
        if let Err(error) = visit_directory()
            && !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Makes the creation, renaming and removal of the entries of `directory` durable.
pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    match File::open(directory)?.sync_all() {
        // Some network and FUSE file systems cannot sync a directory.
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            Ok(())
        }
        result => result,
    }
}

/// Copies a file, a symlink or a directory tree, with reflinks where supported. Skips other file types.
pub(crate) fn copy_recursively(source: &Path, destination: &Path) -> io::Result<()> {
    let file_type = source.symlink_metadata()?.file_type();
    if file_type.is_dir() {
        fs::create_dir_all(destination)?;
        for entry in fs::read_dir(source)? {
            let entry = entry?;
            copy_recursively(&entry.path(), &destination.join(entry.file_name()))?;
        }
    } else if file_type.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(source)?, destination)?;
    } else if file_type.is_file() {
        fs::copy(source, destination)?;
    }
    Ok(())
}

/// Finds the executable `name` as a shell would, but skips relative entries of `search_path`,
/// through which a repository could supply the program.
pub(crate) fn find_program(name: &str, search_path: &OsStr) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
    };
    if name.contains('/') {
        return std::path::absolute(name).ok().filter(is_executable);
    }
    std::env::split_paths(search_path)
        .filter(|directory| directory.is_absolute())
        .map(|directory| directory.join(name))
        .find(is_executable)
}

/// Calls [`find_program`] with this process's `PATH`.
pub(crate) fn find_on_path(name: &str) -> Option<PathBuf> {
    find_program(name, &std::env::var_os("PATH").unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn resolve_path_follows_dangling_symlinks_and_rejects_loops() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("deep")).unwrap();
        symlink("../missing/x", root.join("a/dangling")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        assert_eq!(resolve_path(&root.join("deep/../new")).unwrap(), root.join("a/new"));
        assert_eq!(normalize_lexically(&root.join("deep/../new")), root.join("new"));
        assert_eq!(resolve_path(&root.join("a/dangling")).unwrap(), root.join("missing/x"));
        assert!(resolve_path(&root.join("loop/x")).is_err());
    }

    #[test]
    fn expand_path_replaces_only_a_leading_tilde_component() {
        let expand = |path| expand_path(Path::new(path), Path::new("/base"), Path::new("/home"));
        let expected = ["/home", "/home/a", "/base/~a", "/base/a/~", "/a"].map(PathBuf::from);
        assert_eq!(["~", "~/a", "~a", "a/~", "/a"].map(expand), expected);
    }

    #[test]
    fn stream_atomically_preserves_file_when_writer_fails() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        stream_atomically(&path, 0o600, |writer| writer.write_all(b"old")).unwrap();
        let result = stream_atomically(&path, 0o666, |writer| {
            writer.write_all(b"partial")?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert_eq!(result.unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }

    #[test]
    fn remove_path_deletes_read_only_and_inaccessible_directories_without_following_symlinks() {
        let directory = tempfile::tempdir().unwrap();
        let [root, outside] = ["root", "outside"].map(|name| directory.path().join(name));
        let set_mode =
            |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(root.join("a/b/file"), "").unwrap();
        symlink(&outside, root.join("a/link")).unwrap();
        set_mode(&outside, 0o500);
        set_mode(&root.join("a/b"), 0o555);
        set_mode(&root.join("a"), 0);
        set_mode(&root, 0o400);
        remove_path(&root).unwrap();
        assert!(!root.exists());
        assert_eq!(outside.metadata().unwrap().mode() & 0o777, 0o500);
        remove_path(&root).unwrap();
    }
}
