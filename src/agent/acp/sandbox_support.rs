//! Fills the sandbox's overlay directories, and detects denials by the sandbox in a tool's output.

use std::path::PathBuf;
use std::{fs, io};

use serde_json::Value;

use crate::api::limits;
use crate::os::files;
use crate::text;

/// The messages that programs print when a sandbox denies an operation. Replacing a mounted file fails with
/// `EBUSY`. Seatbelt and Landlock's scopes return `EPERM`.
const DENIAL_PATTERNS: [&str; 10] = [
    "Read-only file system",
    "read-only file system",
    "Permission denied",
    "permission denied",
    "Operation not permitted",
    "operation not permitted",
    "EROFS",
    "EACCES",
    "EPERM",
    "Device or resource busy",
];

/// Copies into each overlay directory the files of the directory that it hides. The agent loads those files
/// only during the handshake, while the overlay is empty. Afterwards, git must not report deletions.
pub(super) fn fill_overlay_directories(overlay_mounts: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    for (overlay_directory, hidden_directory) in overlay_mounts {
        files::clear_directory(overlay_directory)?;
        for entry in fs::read_dir(hidden_directory)? {
            let entry = entry?;
            files::copy_recursively(&entry.path(), &overlay_directory.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// Finds the first line of a finished call's output that resembles a denial by the sandbox.
pub(super) fn find_denial_line(update: &Value) -> Option<String> {
    let contents = update["content"].as_array().into_iter().flatten().map(|item| &item["content"]["text"]);
    let raw_output = &update["rawOutput"];
    let outputs = contents
        .chain([raw_output])
        .chain(["content", "message", "stderr", "output"].map(|key| &raw_output[key]))
        .filter_map(Value::as_str);
    let line = outputs
        .flat_map(|output| text::take_suffix(output, limits::BLOCK_BYTES).lines())
        .find(|line| DENIAL_PATTERNS.iter().any(|pattern| line.contains(pattern)))?;
    Some(text::truncate_middle(line.trim(), limits::MAX_TITLE_BYTES))
}
