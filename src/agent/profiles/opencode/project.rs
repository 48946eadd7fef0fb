//! Rejects a repository that contains opencode plugins, which load even with project settings disabled.

use std::fs;
use std::path::{Path, PathBuf};

use crate::api::{Code, Result};

const PLUGIN_DIRECTORIES: [&str; 2] = [".opencode/plugin", ".opencode/plugins"];
const SETTINGS_FILES: [&str; 4] =
    ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];
/// Substrings that can indicate a plugin or a provider package, including escapes and file substitutions.
const PLUGIN_MARKERS: [&str; 5] = ["\"plugin", "\"npm\"", "\"package\"", "\\u", "{metadata:"];
const MAX_SETTINGS_BYTES: u64 = 1 << 20;

pub(super) fn reject_plugins(workspace: &Path) -> Result<()> {
    let depth = workspace.ancestors().position(|directory| directory.join(".git").exists());
    let plugin_paths =
        workspace.ancestors().take(depth.map_or(usize::MAX, |depth| depth + 1)).flat_map(list_plugin_paths);
    let plugin_paths: Vec<_> = plugin_paths
        .map(|path| path.strip_prefix(workspace).unwrap_or(&path).display().to_string())
        .collect();
    if plugin_paths.is_empty() {
        return Ok(());
    }
    Err(Code::UnsafeProject.error(format!(
        "opencode could run code from these paths without permission: {}. Remove them, or use another agent.",
        plugin_paths.join(", ")
    )))
}

fn list_plugin_paths(directory: &Path) -> Vec<PathBuf> {
    let has_entries = |path: &PathBuf| fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some());
    let can_reference_code = |path: &PathBuf| {
        path.metadata().is_ok_and(|metadata| {
            !metadata.is_file()
                || metadata.len() > MAX_SETTINGS_BYTES
                || fs::read_to_string(path)
                    .ok()
                    .is_none_or(|text| PLUGIN_MARKERS.iter().any(|marker| text.contains(marker)))
        })
    };
    let plugin_directories = PLUGIN_DIRECTORIES.iter().map(|name| directory.join(name)).filter(has_entries);
    let settings_files = SETTINGS_FILES.iter().map(|name| directory.join(name)).filter(can_reference_code);
    plugin_directories.chain(settings_files).collect()
}
