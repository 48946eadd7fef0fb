//! Sends the instruction files of a subdirectory with the first tool call that accesses that subdirectory.
//! Under ACP, Copilot loads only the instruction files of the workspace and its ancestors.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use nix::fcntl::OFlag;
use serde_json::Value;

use super::{SKIPPED_DIRECTORIES, evaluate_read, imports, list_instruction_files, read_lossy};
use crate::agent::acp::request_builder;
use crate::agent::profile::{DirectoryInstructions, InstructionContext};
use crate::api::limits;
use crate::gate::PolicyDecision;
use crate::os::files;

/// Maximum total size of inlined instructions. The model is prompted to read the remaining files.
const MAX_CONTEXT_BYTES: usize = 32 * limits::KIB;
/// Maximum number of a call's paths, or of a command's arguments, that are examined.
const MAX_PATH_COUNT: usize = 64;

/// Loads the instructions of each directory that `tool_call` accesses and that is not yet marked as instructed.
/// Performs blocking file I/O.
pub(in crate::agent) fn load_instructions(
    tool_call: &Value,
    context: &InstructionContext<'_>,
) -> DirectoryInstructions {
    let mut renderer = InstructionRenderer {
        context,
        remaining_bytes: MAX_CONTEXT_BYTES,
        sent_texts: HashSet::new(),
        notices: Vec::new(),
    };
    let mut paragraphs = Vec::new();
    for directory in list_accessed_directories(context.workspace, tool_call) {
        if (context.mark_directory_instructed)(&directory) {
            paragraphs.extend(renderer.render_directory(&directory));
        }
    }
    let text = if paragraphs.is_empty() { None } else { Some(paragraphs.join("\n\n")) };
    DirectoryInstructions { text, notices: renderer.notices }
}

/// Lists the directories below `workspace` that contain the paths of `tool_call`, each after its ancestors.
fn list_accessed_directories(workspace: &Path, tool_call: &Value) -> Vec<PathBuf> {
    let mut paths = request_builder::list_paths(tool_call);
    if let Some(command) = request_builder::parse_command(tool_call) {
        let arguments = shlex::Shlex::new(&command).take(MAX_PATH_COUNT);
        paths.extend(arguments.map(|argument| argument.trim_end_matches(';').to_owned()));
    }
    let mut directories = Vec::new();
    for path in paths.iter().take(MAX_PATH_COUNT) {
        let Ok(resolved_path) = files::resolve_path(&workspace.join(path)) else { continue };
        let Ok(relative_path) = resolved_path.strip_prefix(workspace) else { continue };
        let mut directory = workspace.to_owned();
        for name in relative_path {
            directory.push(name);
            if SKIPPED_DIRECTORIES.iter().any(|skipped| name == *skipped) || !directory.is_dir() {
                break;
            }
            directories.push(directory.clone());
        }
    }
    directories
}

struct InstructionRenderer<'a> {
    context: &'a InstructionContext<'a>,
    notices: Vec<String>,
    remaining_bytes: usize,
    /// The texts already sent, for deduplication: `CLAUDE.md` often duplicates `AGENTS.md`.
    sent_texts: HashSet<String>,
}

impl InstructionRenderer<'_> {
    fn render_directory(&mut self, directory: &Path) -> Option<String> {
        let workspace = self.context.workspace;
        let relative_directory = directory.strip_prefix(workspace).ok()?;
        // The files in `.claude` belong to its parent directory.
        if directory.ends_with(".claude") {
            return None;
        }
        let mut sections = Vec::new();
        let mut references = Vec::new();
        for file in list_instruction_files(directory) {
            sections.extend(imports::render_with_imports(&file, workspace, |path| {
                self.read_file(path, &mut references)
            }));
        }
        sections.extend(references.iter().map(|path| format!("Read {path:?}, and follow it.")));
        if sections.is_empty() {
            return None;
        }
        self.notices.push(format!("Sent the model the instructions of {relative_directory:?}."));
        Some(format!(
            "These project instructions apply to the files in {relative_directory:?}:\n{}",
            sections.join("\n")
        ))
    }

    /// Returns the text of `path` if the agent may read it without approval. Adds a file that needs
    /// approval, or is too large, to `references`, so that the model reads it through the gate.
    fn read_file(&mut self, path: &Path, references: &mut Vec<PathBuf>) -> Option<String> {
        let workspace = self.context.workspace;
        let text =
            match evaluate_read(self.context.policy_evaluator, self.context.agent_name, workspace, path) {
                PolicyDecision::Deny { reason, .. } => {
                    self.notices.push(format!("Withheld an instruction file from the model: {reason}"));
                    return None;
                }
                PolicyDecision::Ask => None,
                PolicyDecision::Allow { .. } => read_in_workspace(workspace, path).ok(),
            };
        match text {
            Some(text) if self.sent_texts.contains(&text) => None,
            Some(text) if text.len() <= self.remaining_bytes => {
                self.remaining_bytes -= text.len();
                self.sent_texts.insert(text.clone());
                Some(text)
            }
            _ => {
                references.push(files::normalize_lexically(path));
                None
            }
        }
    }
}

/// The supervisor reads outside the sandbox while the agent runs, so a symlink that is swapped in after
/// the policy's check must not resolve outside `workspace`, and a FIFO must not block.
fn read_in_workspace(workspace: &Path, path: &Path) -> io::Result<String> {
    let resolved_path = files::resolve_path(path)?;
    let relative_path = resolved_path.strip_prefix(workspace).map_err(io::Error::other)?;
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(OFlag::O_NONBLOCK.bits());
    read_lossy(
        Dir::open_ambient_dir(workspace, cap_std::ambient_authority())?.open_with(relative_path, &options)?,
    )
}
