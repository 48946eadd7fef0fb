//! Copies the listed files on several threads, and builds the manifest.
//!
//! Files are copied instead of checked out, so that no filter runs and the copy has the user's exact bytes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::unistd::symlinkat;

use super::change_set::{RelativePath, SYMLINK_MODE};
use super::contents::{self, ContentStore, ObjectFormat, SymlinkRelocation};
use super::omissions::OmissionReason;
use super::{ContentSource, CopyOptions, FileStat, Manifest, ManifestEntry, add_path_context, render};

const MAX_COPY_THREAD_COUNT: usize = 4;
/// Maximum number of files that a thread takes from the queue at a time.
const MAX_BATCH_FILE_COUNT: usize = 64;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListedFile {
    pub path: PathBuf,
    /// The blob ID in the project's index. `None` if the file is untracked or in a nested repository.
    pub index_id: Option<String>,
}

/// The same relative directory in the project and in the copy.
struct DirectoryPair {
    source: File,
    destination: File,
}

#[derive(Default)]
pub(super) struct CopyResult<'a> {
    pub manifest: Manifest,
    pub omitted: Vec<(&'a ListedFile, OmissionReason)>,
    /// Tracked regular files whose content differs from their blob in the index.
    pub modified: Vec<&'a ListedFile>,
}

impl CopyOptions<'_> {
    pub(super) fn copy_files<'a>(
        &self,
        workspace: &Path,
        files: &'a [ListedFile],
        content_store: &ContentStore,
    ) -> io::Result<CopyResult<'a>> {
        // The copies' modification times are in the past, so that any write changes them even with a coarse
        // clock.
        let max_modified_time = SystemTime::now() - Duration::from_secs(2);
        let relocation = self.build_relocation(workspace);
        let has_same_parent =
            |left: &ListedFile, right: &ListedFile| left.path.parent() == right.path.parent();
        let batches = Mutex::new(
            files.chunk_by(has_same_parent).flat_map(|siblings| siblings.chunks(MAX_BATCH_FILE_COUNT)),
        );
        let take_batch = || batches.lock().expect("the queue mutex must not be poisoned").next();
        let copy_batches = || {
            let mut result = CopyResult::default();
            let mut created_directories = HashSet::new();
            while let Some(batch) = take_batch() {
                let mut permitted = Vec::new();
                for file in batch {
                    match self.find_omission_reason(&file.path) {
                        Some(reason) => result.omitted.push((file, reason)),
                        None => permitted.push(file),
                    }
                }
                let Some(directory) = permitted.first().and_then(|file| file.path.parent()) else { continue };
                let directories =
                    match open_directories(self.project, workspace, directory, &mut created_directories) {
                        Ok(Some(directories)) => directories,
                        Ok(None) => continue,
                        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                            result
                                .omitted
                                .extend(permitted.iter().map(|file| (*file, OmissionReason::Unreadable)));
                            continue;
                        }
                        Err(error) => return Err(add_path_context(directory, &error)),
                    };
                for file @ ListedFile { path, index_id } in permitted {
                    let name = path.file_name().unwrap_or_default();
                    match copy_file(
                        &directories,
                        name,
                        index_id.as_deref(),
                        max_modified_time,
                        &relocation,
                        content_store,
                    ) {
                        Ok(Some(entry)) => result.add_entry(file, entry),
                        Ok(None) => {}
                        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                            result.omitted.push((file, OmissionReason::Unreadable));
                        }
                        Err(error) => return Err(add_path_context(path, &error)),
                    }
                }
            }
            Ok(result)
        };
        let thread_count =
            std::thread::available_parallelism().map_or(1, usize::from).min(MAX_COPY_THREAD_COUNT);
        std::thread::scope(|scope| {
            let workers: Vec<_> = (1..thread_count).map(|_| scope.spawn(copy_batches)).collect();
            let mut result = copy_batches()?;
            for worker in workers {
                let worker_result = worker.join().expect("the copy thread must not panic")?;
                result.manifest.extend(worker_result.manifest);
                result.omitted.extend(worker_result.omitted);
                result.modified.extend(worker_result.modified);
            }
            Ok(result)
        })
    }
}

impl<'a> CopyResult<'a> {
    fn add_entry(&mut self, file: &'a ListedFile, entry: ManifestEntry) {
        if let Some(index_id) = &file.index_id
            && entry.mode != SYMLINK_MODE
            && !matches!(&entry.source, ContentSource::Git(id) if id == index_id)
        {
            self.modified.push(file);
        }
        self.manifest.push((RelativePath(file.path.clone()), entry));
    }
}

/// Opens `directory` in the project and in the workspace. Returns `None` if it is not in the project.
fn open_directories<'a>(
    project: &Path,
    workspace: &Path,
    directory: &'a Path,
    created_directories: &mut HashSet<&'a Path>,
) -> io::Result<Option<DirectoryPair>> {
    if !mirror_directory(project, workspace, directory, created_directories)? {
        return Ok(None);
    }
    Ok(Some(DirectoryPair {
        source: File::open(project.join(directory))?,
        destination: File::open(workspace.join(directory))?,
    }))
}

/// Creates `directory` in the workspace if it exists in the project, and returns `true` if so. The index can
/// still list files below a directory that was deleted or replaced with a symlink.
fn mirror_directory<'a>(
    project: &Path,
    workspace: &Path,
    directory: &'a Path,
    created_directories: &mut HashSet<&'a Path>,
) -> io::Result<bool> {
    let Some(parent) = directory.parent() else { return Ok(true) };
    if created_directories.contains(directory) {
        return Ok(true);
    }
    let is_present = mirror_directory(project, workspace, parent, created_directories)?
        && match project.join(directory).symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            metadata => metadata?.is_dir(),
        };
    if is_present {
        fs::create_dir_all(workspace.join(directory))?;
        created_directories.insert(directory);
    }
    Ok(is_present)
}

/// Copies the file or symlink `name` between open directories, which avoids resolving each full path.
/// Returns `None` if there is no such file. Content that differs from the blob `index_id` is also stored,
/// unless it is too large for a diff, in which case a scan reads it from the project.
fn copy_file(
    directories: &DirectoryPair,
    name: &OsStr,
    index_id: Option<&str>,
    max_modified_time: SystemTime,
    relocation: &SymlinkRelocation,
    content_store: &ContentStore,
) -> io::Result<Option<ManifestEntry>> {
    let read_flags =
        OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let source = match openat(&directories.source, name, read_flags, Mode::empty()) {
        Ok(source) => File::from(source),
        Err(Errno::ELOOP) => {
            let target = readlinkat(&directories.source, name)?;
            symlinkat(&relocation.map_to_copy(target.as_ref()), &directories.destination, name)?;
            let source = ContentSource::Stored(content_store.store_content(&mut target.as_encoded_bytes())?);
            // The default `stat` never matches, so a scan always reads a symlink again.
            return Ok(Some(ManifestEntry { mode: SYMLINK_MODE, source, stat: FileStat::default() }));
        }
        // The file was deleted, or is a socket.
        Err(Errno::ENOENT | Errno::ENXIO | Errno::EOPNOTSUPP) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let metadata = source.metadata()?;
    if !metadata.is_file() {
        return Ok(None);
    }
    let mode = metadata.mode() & 0o777;
    let create_flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(openat(
        &directories.destination,
        name,
        create_flags,
        Mode::from_bits_truncate(mode as _),
    )?);
    let format = ObjectFormat::from_id(index_id.unwrap_or_default());
    let blob_id = contents::copy_with_blob_id(source, metadata.len(), &mut file, format)?;
    file.set_modified(metadata.modified()?.min(max_modified_time))?;
    let mut copy_metadata = file.metadata()?;
    if copy_metadata.mode() & 0o777 != mode {
        file.set_permissions(fs::Permissions::from_mode(mode))?;
        copy_metadata = file.metadata()?;
    }
    let content_source =
        if index_id == Some(blob_id.as_str()) || metadata.len() > render::MAX_DIFFED_FILE_BYTES {
            ContentSource::Git(blob_id)
        } else {
            ContentSource::Stored(file.rewind().and_then(|()| content_store.store_content(&mut file))?)
        };
    Ok(Some(ManifestEntry { mode, source: content_source, stat: FileStat::from_metadata(&copy_metadata) }))
}
