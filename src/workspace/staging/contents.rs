//! Reads and writes files without following symlinks, and stores their content by digest.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt, PermissionsExt};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::change_set::{FileVersion, SYMLINK_MODE};
use super::{add_path_context, disk_space};
use crate::os::files;

/// A directory handle from which no path or symlink can escape.
pub(super) struct ConfinedDirectory {
    pub root: Dir,
    relocation: Option<SymlinkRelocation>,
    /// Whether a file that lacks the owner's read permission is made readable for the duration of `open`.
    overrides_file_modes: bool,
}

/// The hash function of a repository.
#[derive(Clone, Copy)]
pub(super) enum ObjectFormat {
    Sha1,
    Sha256,
}

impl ObjectFormat {
    pub(super) fn from_name(name: &str) -> Self {
        if name == "sha256" { Self::Sha256 } else { Self::Sha1 }
    }

    pub(super) fn from_id(object_id: &str) -> Self {
        if object_id.len() == 64 { Self::Sha256 } else { Self::Sha1 }
    }
}

/// Maps absolute symlink targets between the project and the copy, so that a relocated symlink is not a
/// change.
pub(super) struct SymlinkRelocation {
    pub project: PathBuf,
    pub workspace: PathBuf,
}

/// The kind and content of the entry at a path.
#[derive(PartialEq)]
pub(super) enum PathState {
    Absent,
    File(FileVersion),
    Directory,
    /// This path is a special file such as a socket, or is an ancestor that is not a directory.
    Obstructed(PathBuf),
}

/// A directory of files that are named by the SHA-256 digest of their content.
pub(super) struct ContentStore {
    pub directory: PathBuf,
}

impl ConfinedDirectory {
    pub(super) fn open_root(directory: &Path) -> io::Result<Self> {
        match Dir::open_ambient_dir(directory, cap_std::ambient_authority()) {
            Ok(root) => Ok(Self { root, relocation: None, overrides_file_modes: false }),
            Err(error) => Err(add_path_context(directory, &error)),
        }
    }

    /// Opens the directory `root`, in which absolute symlinks into `recorded_root` are written to point into `root`.
    pub(super) fn open_relocated(root: &Path, recorded_root: &Path) -> io::Result<Self> {
        let mut tree = Self::open_root(root)?;
        tree.relocation = Some(SymlinkRelocation { project: recorded_root.into(), workspace: root.into() });
        Ok(tree)
    }

    /// Lets `read_path_state` read files without read permission. Use only for files that the supervisor or
    /// the agent wrote.
    pub(super) fn with_mode_override(mut self) -> Self {
        self.overrides_file_modes = true;
        self
    }

    /// Also stores a file's content if `content_store` is given. An error's message contains `path`.
    pub(super) fn read_path_state(
        &self,
        path: &Path,
        content_store: Option<&ContentStore>,
    ) -> io::Result<PathState> {
        self.read_entry(path, content_store).map_err(|error| add_path_context(path, &error))
    }

    fn read_entry(&self, path: &Path, content_store: Option<&ContentStore>) -> io::Result<PathState> {
        let mut ancestors: Vec<_> = path.ancestors().filter(|ancestor| !ancestor.is_empty()).collect();
        while let Some(ancestor) = ancestors.pop() {
            let metadata = match self.root.symlink_metadata(ancestor) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(PathState::Absent),
                metadata => metadata?,
            };
            let (mode, mut content): (_, Box<dyn Read>) = match metadata.file_type() {
                kind if kind.is_dir() => continue,
                _ if ancestor != path => return Ok(PathState::Obstructed(ancestor.into())),
                kind if kind.is_symlink() => (
                    SYMLINK_MODE,
                    Box::new(io::Cursor::new(self.read_symlink(path)?.into_os_string().into_encoded_bytes())),
                ),
                kind if kind.is_file() => {
                    let mode = metadata.permissions().mode();
                    (mode & 0o777, Box::new(self.open_file(path, mode)?))
                }
                _ => return Ok(PathState::Obstructed(ancestor.into())),
            };
            let digest = match content_store {
                Some(content_store) => {
                    disk_space::require_space(&content_store.directory, metadata.len())?;
                    content_store.store_content(&mut content)?
                }
                None => copy_with_digest(&mut content, &mut io::sink())?,
            };
            return Ok(PathState::File(FileVersion { mode, digest }));
        }
        Ok(PathState::Directory)
    }

    fn open_file(&self, path: &Path, mode: u32) -> io::Result<cap_std::fs::File> {
        // `O_NONBLOCK` prevents a hang if the file has been replaced with a FIFO.
        let open_readable =
            || self.root.open_with(path, OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK));
        if mode & 0o400 != 0 || !self.overrides_file_modes {
            return open_readable();
        }
        self.root.set_permissions(path, PermissionsExt::from_mode(mode | 0o400))?;
        let file = open_readable();
        self.root.set_permissions(path, PermissionsExt::from_mode(mode))?;
        file
    }

    fn read_symlink(&self, path: &Path) -> io::Result<PathBuf> {
        let target = self.root.read_link_contents(path)?;
        Ok(match &self.relocation {
            Some(relocation) => relocation.map_to_project(&target),
            None => target,
        })
    }

    /// Creates a file or symlink at `path`, which must not exist. Returns a regular file, which is not
    /// synced yet.
    pub(super) fn create_file(
        &self,
        path: &Path,
        content: &FileVersion,
        content_store: &ContentStore,
    ) -> io::Result<Option<File>> {
        if content.is_symlink() {
            let target = PathBuf::from(OsString::from_vec(content_store.read_content(&content.digest)?));
            let target = match &self.relocation {
                Some(relocation) => relocation.map_to_copy(&target),
                None => target,
            };
            return self.root.symlink_contents(target, path).map(|()| None);
        }
        let mut file = self.root.open_with(path, OpenOptions::new().write(true).create_new(true))?.into_std();
        if copy_with_digest(&mut File::open(content_store.build_path(&content.digest))?, &mut file)?
            != content.digest
        {
            return Err(io::Error::other(format!(
                "the stored content does not match its digest {}",
                content.digest
            )));
        }
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(content.mode))?;
        Ok(Some(file))
    }
}

impl SymlinkRelocation {
    pub(super) fn map_to_copy(&self, target: &Path) -> PathBuf {
        replace_path_prefix(target, &self.project, &self.workspace)
    }

    fn map_to_project(&self, target: &Path) -> PathBuf {
        replace_path_prefix(target, &self.workspace, &self.project)
    }
}

/// Preserves the remaining bytes of `path` without normalizing them, so that the mapping is reversible.
fn replace_path_prefix(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.as_os_str().as_bytes().strip_prefix(from.as_os_str().as_bytes()) {
        Some(rest @ ([] | [b'/', ..])) => {
            OsString::from_iter([to.as_os_str(), OsStr::from_bytes(rest)]).into()
        }
        _ => path.into(),
    }
}

impl PathState {
    pub(super) fn into_version(self) -> Option<FileVersion> {
        if let Self::File(content) = self { Some(content) } else { None }
    }
}

impl ContentStore {
    /// Returns the content store in the directory of a stage or a patch store.
    pub(super) fn from_parent(directory: &Path) -> Self {
        Self { directory: directory.join("contents") }
    }

    pub(super) fn build_path(&self, digest: &str) -> PathBuf {
        self.directory.join(digest)
    }

    pub(super) fn read_content(&self, digest: &str) -> io::Result<Vec<u8>> {
        fs::read(self.build_path(digest))
    }

    /// Stores `content`, and returns its digest.
    pub(super) fn store_content(&self, content: &mut impl Read) -> io::Result<String> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        let digest = copy_with_digest(content, &mut file)?;
        file.persist(self.build_path(&digest))?;
        Ok(digest)
    }

    pub(super) fn sync_contents(&self, digests: HashSet<&str>) -> io::Result<()> {
        for digest in digests {
            File::open(self.build_path(digest))?.sync_data()?;
        }
        files::sync_directory(&self.directory)
    }

    /// Removes every file whose name is not in `digests`.
    pub(super) fn retain_contents(&self, digests: &HashSet<&str>) -> io::Result<()> {
        let entries = match fs::read_dir(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            if !digests.contains(&*entry.file_name().to_string_lossy()) {
                files::remove_path(&entry.path())?;
            }
        }
        Ok(())
    }
}

fn copy_with_digest(source: &mut impl Read, copy: &mut impl Write) -> io::Result<String> {
    copy_with_hasher(Sha256::new(), source, copy)
}

/// Copies `length` bytes, and returns their git blob ID.
pub(super) fn copy_with_blob_id(
    source: impl Read,
    length: u64,
    copy: &mut impl Write,
    format: ObjectFormat,
) -> io::Result<String> {
    let header = format!("blob {length}\0");
    let mut source = source.take(length);
    match format {
        ObjectFormat::Sha1 => copy_with_hasher(Sha1::new_with_prefix(header), &mut source, copy),
        ObjectFormat::Sha256 => copy_with_hasher(Sha256::new_with_prefix(header), &mut source, copy),
    }
}

fn copy_with_hasher(
    mut hasher: impl Digest,
    source: &mut impl Read,
    copy: &mut impl Write,
) -> io::Result<String> {
    let mut buffer = [0; 32 << 10];
    while let length @ 1.. = source.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
        copy.write_all(&buffer[..length])?;
    }
    Ok(files::encode_hex(&hasher.finalize()))
}

impl super::Stage {
    pub(super) fn open_copy(&self) -> io::Result<ConfinedDirectory> {
        let workspace = self.original_workspace.as_ref().unwrap_or(&self.layout.workspace).clone();
        let mut tree = ConfinedDirectory::open_root(&self.layout.workspace)?.with_mode_override();
        tree.relocation = Some(SymlinkRelocation { project: self.layout.project.clone(), workspace });
        Ok(tree)
    }

    pub(super) fn open_project(&self) -> io::Result<ConfinedDirectory> {
        ConfinedDirectory::open_relocated(&self.project, &self.layout.project)
    }

    pub(super) fn get_content_store(&self) -> ContentStore {
        ContentStore::from_parent(&self.directory)
    }
}
