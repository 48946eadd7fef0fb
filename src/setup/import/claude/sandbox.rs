//! Imports the `sandbox` table of Claude Code's settings.

use serde::Deserialize;

use crate::api::Result;
use crate::setup::import::document::SourceTable;
use crate::setup::import::imported_config::{ImportOrigin, ImportedConfig};
use crate::setup::import::isolation::{self, PathEffect, PathEntry};

const FILESYSTEM_KEYS: [(&str, PathEffect); 4] = [
    ("denyRead", PathEffect::DenyRead),
    ("denyWrite", PathEffect::DenyWrite),
    ("allowRead", PathEffect::AllowRead),
    ("allowWrite", PathEffect::AllowWrite),
];

#[derive(Deserialize)]
struct CredentialFile {
    path: String,
}

/// Returns the path entries, which Claude Code merges across files. `anchor` is the directory of the user's
/// settings, at which their relative paths start; it is `None` for project settings.
pub(super) fn read_sandbox(
    mut sandbox: SourceTable,
    anchor: Option<&str>,
    imported: &mut ImportedConfig,
) -> Result<Vec<PathEntry>> {
    if sandbox.take_value("enabled", "true or false")? == Some(true) {
        imported.set_value(
            ImportOrigin::new(&sandbox.file, "sandbox.enabled"),
            "sandbox",
            "mode",
            "required",
        );
    }
    let mut entries = Vec::new();
    let mut add_entry = |table: &SourceTable, key: &str, effect, source: &str| {
        let origin = ImportOrigin::new(&table.file, &format!("{} {source}", table.qualify_key(key)));
        let path = source.trim();
        // `//path` is the legacy syntax for an absolute path.
        let path = if path.starts_with("//") { &path[1..] } else { path };
        if let Some(anchor) = anchor
            && !path.is_empty()
            && !path.starts_with(['/', '~'])
        {
            let relative = path.trim_start_matches("./");
            let anchored = if relative == "." { anchor.into() } else { format!("{anchor}/{relative}") };
            entries.push(PathEntry { origin: origin.clone(), effect, path: anchored });
            // A denial also applies in the project, which is the likely intent.
            if !matches!(effect, PathEffect::DenyRead | PathEffect::DenyWrite) || relative == "." {
                return;
            }
        }
        entries.push(PathEntry { origin, effect, path: path.into() });
    };
    let mut filesystem = sandbox.take_table("filesystem")?;
    for (key, effect) in FILESYSTEM_KEYS {
        for path in filesystem.take_strings(key)? {
            add_entry(&filesystem, key, effect, &path);
        }
    }
    let mut credentials = sandbox.take_table("credentials")?;
    // Every credential file mode prevents commands from reading the file's content.
    let files = credentials.take_value::<Vec<CredentialFile>>("files", "a list of objects with a `path`")?;
    for file in files.unwrap_or_default() {
        add_entry(&credentials, "files", PathEffect::DenyRead, &file.path);
    }
    let mut network = sandbox.take_table("network")?;
    for domain in network.take_strings("deniedDomains")? {
        let origin =
            ImportOrigin::new(&network.file, &format!("{} {domain}", network.qualify_key("deniedDomains")));
        isolation::convert_domain_denial(&origin, domain.trim(), imported);
    }
    for table in [filesystem, credentials, network, sandbox] {
        table.skip_remaining_keys(imported);
    }
    Ok(entries)
}
