//! Manages the skill file in a host's skills directory; neither host has a skill installation command.
//!
//! The last line contains a digest of the preceding text, which distinguishes a file that any version of this
//! program wrote from a file that the user edited.

use std::path::PathBuf;

use super::{Host, Installation, read_settings, write_settings};
use crate::api::{Code, Result};
use crate::os::files;
use crate::workflow::skill::{SKILL, SKILL_NAME};

fn get_skill_path(installation: &Installation) -> PathBuf {
    let directory = if installation.host == Host::Claude {
        Host::Claude.get_user_directory(&installation.home)
    } else {
        installation.home.join(".agents")
    };
    directory.join("skills").join(SKILL_NAME).join("SKILL.md")
}

fn append_digest(text: &str) -> String {
    format!("{text}<!-- copilot-supervisor {} -->\n", &files::compute_sha256_hex(text)[..16])
}

/// Returns the file's text, which is empty if the file is missing, or `None` if the user edited it.
fn read_managed_skill(installation: &mut Installation) -> Result<Option<String>> {
    let path = get_skill_path(installation);
    let text = read_settings(&path)?;
    if text.is_empty()
        || text.rfind("<!-- ").is_some_and(|digest_offset| append_digest(&text[..digest_offset]) == text)
    {
        return Ok(Some(text));
    }
    installation.notes.push(format!("{} has local edits and was not modified.", path.display()));
    Ok(None)
}

pub(super) fn install_skill(installation: &mut Installation) -> Result<()> {
    if read_managed_skill(installation)?.is_some_and(|text| text != append_digest(SKILL)) {
        write_settings(&get_skill_path(installation), &append_digest(SKILL))?;
        installation.changes.push(format!("Wrote the skill to {}.", get_skill_path(installation).display()));
    }
    Ok(())
}

pub(super) fn remove_skill(installation: &mut Installation) -> Result<()> {
    if read_managed_skill(installation)?.is_some_and(|text| !text.is_empty()) {
        let path = get_skill_path(installation);
        std::fs::remove_file(&path).map_err(|error| {
            Code::StorageError.error(format!("Cannot remove {}: {error}.", path.display()))
        })?;
        if let Some(directory) = path.parent() {
            // `remove_dir` fails on a non-empty directory, which preserves files that the user added.
            _ = std::fs::remove_dir(directory);
        }
        installation.changes.push("Removed the skill.".into());
    }
    Ok(())
}
