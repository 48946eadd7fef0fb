//! Copies the user's instructions into a session, whose sandbox and private home hide the originals.
//!
//! The copies are in the session's temporary directory, where the model may read files that have an `applyTo`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::{
    CLAUDE_RULES_DIRECTORY, DeniedRead, SKIPPED_DIRECTORIES, check_with_imports, imports, project,
    read_lossy, walk_files,
};
use crate::agent::{Environment, LaunchConfig};
use crate::api::{Code, Result};
use crate::gate::{BuiltInRule, RuleOrigin};
use crate::os::files;

/// The file in a Copilot home that applies to every project.
pub(crate) const HOME_FILE: &str = "copilot-instructions.md";
/// The directory in a Copilot home that holds `*.instructions.md` files.
pub(crate) const HOME_DIRECTORY: &str = "instructions";
const DIRECTORIES_VARIABLE: &str = "COPILOT_CUSTOM_INSTRUCTIONS_DIRS";
const FILE_SUFFIX: &str = ".instructions.md";

/// A directory that Copilot would search when the user runs it directly.
struct InstructionSource {
    directory: PathBuf,
    /// The files that Copilot loads from a directory in `DIRECTORIES_VARIABLE`.
    copied_files: Vec<PathBuf>,
    /// A file that Copilot would not load or expand from the copy, so it is rendered with its imports.
    rendered_file: Option<PathBuf>,
}

/// Checks and copies the instructions in `user_home` and in the directories of `DIRECTORIES_VARIABLE`,
/// and points that variable in `environment` at the copies.
pub(crate) fn install_copies(
    launch: &LaunchConfig,
    user_home: Option<&Path>,
    environment: &mut Environment,
) -> Result<()> {
    let sources = list_sources(launch, user_home, environment);
    let roots = sources.iter().flat_map(|source| source.copied_files.iter().chain(&source.rendered_file));
    let resolved_home = user_home.and_then(|home| files::resolve_path(home).ok());
    check_with_imports(launch, roots.cloned().collect(), |read| {
        is_exempt(read, launch, resolved_home.as_deref())
    })?;

    let root = launch.get_temporary_directory().join("instructions");
    files::remove_path(&root).map_err(|error| launch.build_directory_error(&error))?;
    environment.remove_variable(DIRECTORIES_VARIABLE);
    let mut copy_directories = Vec::new();
    for (index, source) in sources.iter().enumerate() {
        let copy_directory = root.join(index.to_string());
        source.copy_files_to(&copy_directory).map_err(|error| {
            let directory = source.directory.display();
            Code::AgentUnavailable
                .error(format!("Cannot copy the Copilot instructions in {directory}: {error}."))
        })?;
        if copy_directory.exists() {
            copy_directories.push(copy_directory.to_string_lossy().into_owned());
        }
    }
    if copy_directories.iter().any(|directory| directory.contains(',')) {
        return Err(Code::StorageError.error(format!(
            "Copilot cannot load instructions from {}, because the path contains a comma. Choose another --state-dir.",
            root.display()
        )));
    }
    if !copy_directories.is_empty() {
        environment.set_variable(DIRECTORIES_VARIABLE, copy_directories.join(","));
    }
    Ok(())
}

fn list_sources(
    launch: &LaunchConfig,
    user_home: Option<&Path>,
    environment: &Environment,
) -> Vec<InstructionSource> {
    let mut sources = Vec::new();
    if let Some(home) = user_home {
        sources.push(InstructionSource {
            directory: home.into(),
            copied_files: list_loaded_files(&home.join(HOME_DIRECTORY)),
            rendered_file: Some(home.join(HOME_FILE)).filter(|path| path.is_file()),
        });
    }
    let list = environment.get_variable(DIRECTORIES_VARIABLE).unwrap_or_default().to_string_lossy();
    for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let directory = files::normalize_lexically(&launch.workspace.join(entry));
        let is_loaded_by_copilot =
            project::iter_project_ancestors(&launch.workspace).any(|root| root == directory);
        sources.push(InstructionSource {
            copied_files: list_loaded_files(&directory),
            rendered_file: Some(directory.join("AGENTS.md"))
                .filter(|path| !is_loaded_by_copilot && path.is_file()),
            directory,
        });
    }
    sources
}

fn list_loaded_files(directory: &Path) -> Vec<PathBuf> {
    let rules_directory = directory.join(CLAUDE_RULES_DIRECTORY);
    let is_loaded = |path: &PathBuf| {
        let suffix = if path.starts_with(&rules_directory) { ".md" } else { FILE_SUFFIX };
        path.to_string_lossy().to_ascii_lowercase().ends_with(suffix)
    };
    walk_files(directory, &SKIPPED_DIRECTORIES).filter(is_loaded).collect()
}

/// The user chose these files, so the restrictions on the agent's reads do not apply.
fn is_exempt(read: &DeniedRead<'_>, launch: &LaunchConfig, user_home: Option<&Path>) -> bool {
    let Ok(resolved_path) = files::resolve_path(read.path) else { return false };
    read.rule.0.iter().all(|rule| match rule {
        RuleOrigin::BuiltIn(BuiltInRule::SecretFile | BuiltInRule::Unchecked) => false,
        // The rest of the Copilot home includes tokens and the settings of MCP servers.
        RuleOrigin::BuiltIn(BuiltInRule::DeniedDirectory) => {
            user_home.is_some_and(|home| resolved_path.starts_with(home))
                && resolved_path.extension().is_some_and(|extension| extension == "md" || extension == "txt")
        }
        _ if resolved_path.starts_with(&launch.workspace) => false,
        RuleOrigin::BuiltIn(BuiltInRule::AccessNone | BuiltInRule::FileScope) => true,
        _ => !read.is_import,
    })
}

impl InstructionSource {
    fn copy_files_to(&self, copy_directory: &Path) -> io::Result<()> {
        let write_file = |relative_path: &Path, text: &str| {
            let path = copy_directory.join(relative_path);
            fs::create_dir_all(path.parent().unwrap_or(copy_directory))?;
            fs::write(path, text)
        };
        for path in &self.copied_files {
            write_file(
                path.strip_prefix(&self.directory).map_err(io::Error::other)?,
                &read_lossy(File::open(path)?)?,
            )?;
        }
        let Some(file) = &self.rendered_file else { return Ok(()) };
        let resolved_file = files::resolve_path(file)?;
        // Like Copilot, import only from the file's directory tree.
        let import_roots = [self.directory.as_path(), resolved_file.parent().unwrap_or(&self.directory)];
        let sections = imports::render_with_imports(file, &self.directory, |path| {
            let normalized_path = files::normalize_lexically(path);
            let is_inside = import_roots.iter().any(|root| normalized_path.starts_with(root));
            if is_inside { File::open(path).and_then(read_lossy).ok() } else { None }
        });
        // `HOME_FILE` itself reaches the model from the private home.
        let sections = sections.get(usize::from(file.ends_with(HOME_FILE))..).unwrap_or_default();
        if sections.is_empty() {
            return Ok(());
        }
        write_file(Path::new(&format!("rendered-with-imports{FILE_SUFFIX}")), &sections.join("\n\n"))
    }
}
