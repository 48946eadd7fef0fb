//! Prevents Copilot from loading a repository's hooks. Copilot runs hooks without permission, even in an
//! untrusted directory, and a hook can approve every request.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::hook;
use crate::agent::LaunchConfig;
use crate::api::{Code, Result};
use crate::os::files;

const HOOKS_DIRECTORY: &str = ".github/hooks";

/// Iterates over the directories in which Copilot finds project files: `workspace` and its ancestors in the repository.
pub(super) fn iter_project_ancestors(workspace: &Path) -> impl Iterator<Item = &Path> {
    let depth = workspace.ancestors().position(|directory| directory.join(".git").exists()).unwrap_or(0);
    workspace.ancestors().take(depth + 1)
}

/// Returns overlay mounts that make each hooks directory appear empty. If the sandbox cannot mount
/// them, this fails for a repository that has hooks.
pub(super) fn hide_hooks(launch: &LaunchConfig) -> Result<Vec<(PathBuf, PathBuf)>> {
    let candidates: Vec<_> =
        iter_project_ancestors(&launch.workspace).map(|directory| directory.join(HOOKS_DIRECTORY)).collect();
    let hook_directories: Vec<_> =
        candidates.iter().filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_dir()).collect();
    // A symlink could point to the workspace itself, or to a directory that must stay hidden.
    let has_symlink = hook_directories.iter().any(|directory| !candidates.contains(directory));
    if has_symlink || !launch.sandbox.as_ref().is_some_and(|sandbox| sandbox.supports_overlay_mounts()) {
        reject_hooks(&launch.workspace)?;
        return Ok(Vec::new());
    }
    let mut overlay_mounts = Vec::new();
    for (index, hook_directory) in hook_directories.into_iter().enumerate() {
        let overlay_directory = launch.support_directory.join(format!("hooks-{index}"));
        files::clear_directory(&overlay_directory).map_err(|error| launch.build_directory_error(&error))?;
        overlay_mounts.push((overlay_directory, hook_directory));
    }
    Ok(overlay_mounts)
}

fn reject_hooks(workspace: &Path) -> Result<()> {
    let entries = iter_project_ancestors(workspace)
        .filter_map(|directory| fs::read_dir(directory.join(HOOKS_DIRECTORY)).ok());
    let mut hooks: Vec<_> = entries
        .flatten()
        .filter_map(|entry| Some(entry.ok()?.path()))
        .filter(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")))
        .map(|path| path.strip_prefix(workspace).unwrap_or(&path).display().to_string())
        .collect();
    hooks.sort();
    if hooks.is_empty() {
        return Ok(());
    }
    Err(Code::UnsafeProject.error(format!(
        "Copilot would run this repository's hooks without approval, and they can approve its requests: {}. \
         Install bubblewrap, which hides them, or use access \"staged\".",
        hooks.join(", ")
    )))
}

/// Checks that `/env` lists the supervisor's hooks, and no unexpected hook, MCP server or extension.
pub(super) fn check_loaded_extensions(inventory: &str, bridge_names: &[String]) -> Result<()> {
    // The names of a repository's skills and agents can imitate a heading, so every matching section is checked.
    let mut section = "";
    let mut supervisor_hooks = HashSet::new();
    let mut unexpected_items = Vec::new();
    let is_bridge = |item: &str| bridge_names.iter().any(|name| item.split(' ').next() == Some(name));
    for line in inventory.lines() {
        match (section, line.strip_prefix("- ")) {
            _ if line.starts_with("**") => section = line.trim_matches('*'),
            ("Hooks", Some(item))
                if hook::EVENTS.iter().any(|event| item == hook::format_inventory_line(event)) =>
            {
                supervisor_hooks.insert(item);
            }
            ("MCP Servers", Some(item)) if is_bridge(item) => {}
            ("MCP Servers" | "Extensions", Some(item)) if item.ends_with("(disabled)") => {}
            ("Hooks" | "MCP Servers" | "Extensions", Some(item)) => unexpected_items.push(item),
            _ => {}
        }
    }
    if !unexpected_items.is_empty() {
        let message = format!(
            "Copilot loaded a hook, MCP server or extension that runs without permission: {}. Remove the listed entries, then retry. If the repository's settings define them, you can also upgrade Copilot CLI.",
            unexpected_items.join("; ")
        );
        return Err(Code::UnsafeProject.error(message));
    }
    if supervisor_hooks.len() < hook::EVENTS.len() {
        let message = "Copilot did not load the supervisor's hook, which denies access to secret files. \
                       Check that no managed setting forbids plugins or hooks, and that Copilot CLI is up to date.";
        return Err(Code::AgentUnavailable.error(message));
    }
    Ok(())
}

/// With `task` enabled, Copilot starts the MCP servers of a repository's custom agents without permission.
pub(super) fn reject_agents_with_programs(launch: &LaunchConfig) -> Result<()> {
    if !launch.agent.optional_tools.iter().any(|tool| tool == "task") {
        return Ok(());
    }
    let directories = iter_project_ancestors(&launch.workspace)
        .flat_map(|directory| [".github/agents", ".claude/agents"].map(|name| directory.join(name)));
    let files = directories.filter(|directory| directory.exists()).flat_map(|directory| {
        ignore::WalkBuilder::new(directory).standard_filters(false).follow_links(true).build()
    });
    let is_unsafe = |path: &PathBuf| {
        path.is_file() && fs::read_to_string(path).map_or(true, |text| can_reference_program(&text))
    };
    match files.flatten().map(ignore::DirEntry::into_path).find(is_unsafe) {
        Some(path) => Err(Code::UnsafeProject.error(format!(
            "{} may reference programs, which Copilot's `task` tool would run without permission. Remove `task` from the agent's `tools`, or the servers and hooks from that file.",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// A YAML key can be written with escapes, so any backslash in the front matter is also rejected.
fn can_reference_program(definition: &str) -> bool {
    let Some(rest) = definition.trim_start_matches('\u{feff}').trim_start().strip_prefix("---") else {
        return false;
    };
    // A line that merely starts with `---` is an ordinary key.
    let mut front_matter = rest.lines().take_while(|line| *line != "---").map(str::to_lowercase);
    front_matter.any(|line| ["\\", "mcp", "hooks"].iter().any(|word| line.contains(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inventory_check_accepts_only_supervisor_hooks_and_bridges() {
        let find_error_code = |servers: &str, hooks: &str| {
            let inventory =
                format!("**MCP Servers**\n\n{servers}\n\n**Plugins**\n\n- gate\n\n**Hooks**\n\n{hooks}\n");
            check_loaded_extensions(&inventory, &["supervisor".into()]).err().map(|error| error.code)
        };
        let supervisor_hooks =
            "- preToolUse: 1 hook (sources: `gate`)\n- agentStop: 1 hook (sources: `gate`)";
        assert_eq!(find_error_code("- supervisor", supervisor_hooks), None);
        assert_eq!(find_error_code("- github (disabled)", supervisor_hooks), None);
        assert_eq!(find_error_code("- planted", supervisor_hooks), Some(Code::UnsafeProject));
        assert_eq!(
            find_error_code("", "- preToolUse: 2 hooks (sources: `gate`, `h.json`)"),
            Some(Code::UnsafeProject)
        );
        assert_eq!(
            find_error_code("", &format!("{supervisor_hooks}\n- sessionStart: 1 hook (sources: `user`)")),
            Some(Code::UnsafeProject)
        );
        assert_eq!(find_error_code("", "No hooks loaded."), Some(Code::AgentUnavailable));
    }
}
