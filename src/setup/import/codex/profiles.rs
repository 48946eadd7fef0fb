//! Imports Codex's permission profiles: `default_permissions` and the `[permissions.NAME]` tables.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::api::Result;
use crate::setup::import::ImportScope;
use crate::setup::import::document::SourceTable;
use crate::setup::import::imported_config::{ImportOrigin, ImportedConfig};
use crate::setup::import::isolation::{self, PathEffect, PathEntry};
use crate::setup::import::restriction_scope::RestrictionScope;

const WORKSPACE_KEYS: [&str; 3] = [":workspace_roots", ":project_roots", ":cwd"];

/// The profiles of one `config.toml`.
#[derive(Default)]
pub(super) struct PermissionProfiles {
    file: String,
    selected_name: Option<String>,
    by_name: BTreeMap<String, PermissionProfile>,
}

#[derive(Default)]
struct PermissionProfile {
    parent_name: Option<String>,
    /// The entries by path. Paths in the workspace are relative.
    paths: BTreeMap<String, PermissionEntry>,
    domains: BTreeMap<String, PermissionEntry>,
}

#[derive(Clone)]
struct PermissionEntry {
    origin: ImportOrigin,
    access: PermissionAccess,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
enum PermissionAccess {
    Read,
    Write,
    Deny,
}

impl TryFrom<String> for PermissionAccess {
    type Error = &'static str;

    fn try_from(value: String) -> Result<Self, Self::Error> {
        match value.trim().to_lowercase().as_str() {
            "read" | "allow" => Ok(Self::Read),
            "write" => Ok(Self::Write),
            "deny" | "none" => Ok(Self::Deny),
            _ => Err("unknown access"),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum FilesystemEntry {
    Access(PermissionAccess),
    Subpaths(BTreeMap<String, PermissionAccess>),
}

impl PermissionProfiles {
    pub(super) fn read_profiles(config: &mut SourceTable, imported: &mut ImportedConfig) -> Result<Self> {
        let mut by_name = BTreeMap::new();
        for (name, table) in config.take_tables("permissions")? {
            by_name.insert(name, PermissionProfile::read_profile(table, imported)?);
        }
        Ok(Self {
            file: config.file.clone(),
            selected_name: config.take_string("default_permissions")?,
            by_name,
        })
    }

    /// Converts the selected profile. `user` contains the user's profiles if `self` contains a project's. Codex
    /// ignores profiles if `has_sandbox_mode`, so only their denials are imported in that case.
    pub(super) fn convert_profiles(
        &self,
        user: &Self,
        has_sandbox_mode: bool,
        scope: ImportScope,
        imported: &mut ImportedConfig,
    ) {
        let origin = ImportOrigin::new(&self.file, "default_permissions");
        let Some(selected_name) = self.selected_name.as_ref().or(user.selected_name.as_ref()) else {
            return self.convert_all_denials(scope, imported);
        };
        // Only `import --user` imports the user's entries, unless the project selects their profile.
        let layers = if self.selected_name.is_some() { &[user, self][..] } else { &[self] };
        let mut chain: Vec<&str> = Vec::new();
        let mut next_name = Some(selected_name.as_str());
        while let Some(name) = next_name
            && !name.starts_with(':')
        {
            let definitions = [self.by_name.get(name), user.by_name.get(name)];
            if chain.contains(&name) || definitions.iter().all(Option::is_none) {
                let origin = ImportOrigin::new(&self.file, &format!("permissions.{name}"));
                imported.skip_restriction(
                    &origin,
                    RestrictionScope::Everything,
                    "`default_permissions` requires this profile, which is undefined or extends itself.",
                );
                return self.convert_all_denials(scope, imported);
            }
            chain.push(name);
            next_name = definitions.into_iter().flatten().find_map(|profile| profile.parent_name.as_deref());
        }
        let mut merged = PermissionProfile::default();
        for name in chain.iter().rev() {
            for profile in layers.iter().filter_map(|layer| layer.by_name.get(*name)) {
                merged.paths.extend(profile.paths.clone());
                merged.domains.extend(profile.domains.clone());
            }
        }
        merged.convert_entries(!has_sandbox_mode, scope, imported);
        for name in self.by_name.keys().filter(|name| !chain.contains(&name.as_str())) {
            imported.skip_item(
                &self.file,
                &format!("permissions.{name}"),
                "`default_permissions` does not select this profile.",
            );
        }
        if self.selected_name.is_none() || has_sandbox_mode {
            return;
        }
        if selected_name.eq_ignore_ascii_case(":danger-full-access") {
            return imported.skipped.push(origin.build_note(super::SANDBOX_REQUIRED_REASON));
        }
        if selected_name.eq_ignore_ascii_case(":read-only") {
            imported.notes.push(origin.build_note(super::READ_ONLY_NOTE));
        }
        imported.set_value(origin, "sandbox", "mode", "required");
    }

    /// Imports the denials of every profile: without a valid default, a session can select any profile.
    fn convert_all_denials(&self, scope: ImportScope, imported: &mut ImportedConfig) {
        for profile in self.by_name.values() {
            profile.convert_entries(false, scope, imported);
        }
    }
}

impl PermissionProfile {
    fn read_profile(mut table: SourceTable, imported: &mut ImportedConfig) -> Result<Self> {
        let mut profile = Self { parent_name: table.take_string("extends")?, ..Self::default() };
        table.take_string("description")?;
        let mut filesystem = table.take_table("filesystem")?;
        filesystem.take_value::<u64>("glob_scan_max_depth", "a non-negative integer")?;
        for key in filesystem.list_keys() {
            let expected = "\"read\", \"write\" or \"deny\", or a table of paths with those values";
            let subpaths = match filesystem.take_value(&key, expected)? {
                Some(FilesystemEntry::Access(access)) => BTreeMap::from([(".".to_owned(), access)]),
                Some(FilesystemEntry::Subpaths(subpaths)) => subpaths,
                None => continue,
            };
            for (subpath, access) in subpaths {
                let path = join_path(&key, &subpath);
                let origin =
                    ImportOrigin::new(&table.file, &format!("{} {path}", table.qualify_key("filesystem")));
                profile.paths.insert(path, PermissionEntry { origin, access });
            }
        }
        let mut network = table.take_table("network")?;
        let domains = network.take_value::<BTreeMap<String, PermissionAccess>>(
            "domains",
            "a table of \"allow\" or \"deny\"",
        )?;
        for (domain, access) in domains.unwrap_or_default() {
            let origin =
                ImportOrigin::new(&table.file, &format!("{} {domain}", network.qualify_key("domains")));
            profile.domains.insert(domain.to_lowercase(), PermissionEntry { origin, access });
        }
        network.skip_remaining_keys(imported);
        table.skip_remaining_keys(imported);
        Ok(profile)
    }

    /// Imports the denials, and the writable paths if `is_active`.
    fn convert_entries(&self, is_active: bool, scope: ImportScope, imported: &mut ImportedConfig) {
        let mut entries = Vec::new();
        let is_below_writable = |path: &str| {
            let is_in_workspace = !path.starts_with(['/', '~'])
                || std::path::Path::new(path).starts_with(&scope.directories.project);
            let is_writable_parent = |(parent, permission): (&String, &PermissionEntry)| {
                permission.access == PermissionAccess::Write && std::path::Path::new(path).starts_with(parent)
            };
            is_in_workspace || self.paths.iter().any(is_writable_parent)
        };
        for (path, PermissionEntry { origin, access }) in &self.paths {
            let effect = match access {
                PermissionAccess::Deny if path.starts_with(':') => {
                    imported.skip_restriction(
                        origin,
                        RestrictionScope::Paths,
                        "No rule can name this special path.",
                    );
                    continue;
                }
                PermissionAccess::Deny => PathEffect::DenyRead,
                _ if path.starts_with(':') => {
                    imported
                        .skipped
                        .push(origin.build_note("The sandbox uses built-in system and temporary paths."));
                    continue;
                }
                PermissionAccess::Read if path == "." => {
                    imported.notes.push(origin.build_note(super::READ_ONLY_NOTE));
                    PathEffect::AllowRead
                }
                PermissionAccess::Read if is_below_writable(path) => PathEffect::DenyWrite,
                PermissionAccess::Write if is_active => PathEffect::AllowWrite,
                PermissionAccess::Read | PermissionAccess::Write => PathEffect::AllowRead,
            };
            entries.push(PathEntry { origin: origin.clone(), effect, path: path.clone() });
        }
        isolation::convert_paths(&entries, scope, imported);
        for (domain, PermissionEntry { origin, access }) in &self.domains {
            if *access == PermissionAccess::Deny {
                isolation::convert_domain_denial(origin, domain, imported);
            } else {
                imported.skipped.push(origin.build_note("The sandbox does not limit the network."));
            }
        }
    }
}

/// Joins a key of `filesystem` and a key of its table. An unknown special path keeps its leading `:`.
fn join_path(key: &str, subpath: &str) -> String {
    let base = match key {
        _ if WORKSPACE_KEYS.contains(&key) => return subpath.into(),
        ":root" => "/",
        ":slash_tmp" => "/tmp",
        _ => key,
    };
    if subpath == "." { base.into() } else { format!("{}/{subpath}", base.trim_end_matches('/')) }
}
