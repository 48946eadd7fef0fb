//! Decides whether Gemini may trust a workspace. If trusted, Gemini loads the project's settings, starts its
//! MCP servers and reads its instructions without permission. If untrusted, Gemini also starts no bridge.

use std::fs;
use std::path::Path;

const INSTRUCTION_FILE: &str = "GEMINI.md";
const MAX_INSTRUCTION_BYTES: u64 = 1 << 20;
/// A workspace with more directory entries is not searched, and is therefore untrusted.
const MAX_ENTRY_COUNT: usize = 1_000_000;

pub(super) fn can_trust_workspace(workspace: &Path, user_home: Option<&Path>) -> bool {
    let is_existing_path = |path: &Path| path.symlink_metadata().is_ok();
    let is_safe_directory = |directory: &Path| {
        let settings_directory = directory.join(".gemini");
        (Some(&*settings_directory) == user_home || !is_existing_path(&settings_directory.join(".env")))
            && has_safe_instructions(directory)
    };
    !is_existing_path(&workspace.join(".gemini"))
        && workspace.ancestors().all(is_safe_directory)
        && has_safe_instruction_tree(workspace)
}

/// Checks every directory, because Gemini loads a directory's instructions on the first read access.
fn has_safe_instruction_tree(workspace: &Path) -> bool {
    let mut pending_directories = vec![workspace.to_owned()];
    let mut entry_count = 0;
    while let Some(directory) = pending_directories.pop() {
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            entry_count += 1;
            if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) && entry.file_name() != ".git" {
                pending_directories.push(entry.path());
            }
        }
        if entry_count > MAX_ENTRY_COUNT || !has_safe_instructions(&directory) {
            return false;
        }
    }
    true
}

/// Rejects a symlink and a file with imports, either of which could lead to a secret file.
fn has_safe_instructions(directory: &Path) -> bool {
    let path = directory.join(INSTRUCTION_FILE);
    let Ok(metadata) = path.symlink_metadata() else { return true };
    let has_imports = |text: String| {
        let mut names = text.split('@').skip(1).filter_map(|rest| rest.split([' ', '\t', '\n', '\r']).next());
        names.any(|name| !name.is_empty() && directory.join(name).exists())
    };
    metadata.is_file()
        && metadata.len() <= MAX_INSTRUCTION_BYTES
        && fs::read_to_string(path).is_ok_and(|text| !has_imports(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workspace_is_untrusted_when_nested_instructions_import_a_file() {
        let workspace = tempfile::tempdir().unwrap();
        let inner = workspace.path().join("a/b");
        fs::create_dir_all(&inner).unwrap();
        fs::write(inner.join(".env"), "").unwrap();
        for (text, is_trusted) in [("Write @param tags.", true), ("See @.env for more.", false)] {
            fs::write(inner.join(INSTRUCTION_FILE), text).unwrap();
            assert_eq!(can_trust_workspace(workspace.path(), None), is_trusted, "{text}");
        }
    }
}
