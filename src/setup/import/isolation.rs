//! Converts the path and domain lists of a host's sandbox to rules and to `sandbox.writable`.

use std::path::{Path, PathBuf};

use super::ImportScope;
use super::imported_config::{ImportOrigin, ImportedConfig, is_valid_rule};
use super::restriction_scope::RestrictionScope;
use crate::api::{Kind, Risk};
use crate::os::files;
use crate::policy::{Rule, RuleAction};
use crate::sandbox::default_paths;

const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PathEffect {
    DenyRead,
    DenyWrite,
    AllowRead,
    AllowWrite,
}

pub(super) struct PathEntry {
    pub origin: ImportOrigin,
    pub effect: PathEffect,
    /// A path or glob that is absolute, starts with `~`, or is relative to the project.
    pub path: String,
}

impl PathEntry {
    fn is_denial(&self) -> bool {
        matches!(self.effect, PathEffect::DenyRead | PathEffect::DenyWrite)
    }

    /// Returns `path` without a final `/` or `/**`, which select the same directory.
    fn get_trimmed_path(&self) -> &str {
        match self.path.trim_end_matches("/**").trim_end_matches('/') {
            "" => "/",
            path => path,
        }
    }

    /// Resolves the components before the first wildcard to an absolute path.
    fn resolve_base(&self, scope: ImportScope) -> PathBuf {
        let components = self.get_trimmed_path().split_inclusive('/');
        let literal: String = components.take_while(|component| !component.contains(WILDCARDS)).collect();
        let path =
            files::expand_path(literal.as_ref(), &scope.directories.project, &scope.directories.user.home);
        files::resolve_path(&path).unwrap_or(path)
    }
}

pub(super) fn convert_paths(entries: &[PathEntry], scope: ImportScope, imported: &mut ImportedConfig) {
    let mut writable: Vec<&str> = Vec::new();
    for entry in entries {
        match entry.effect {
            _ if entry.path.trim().is_empty() => {
                imported.skipped.push(entry.origin.build_note("The path is empty."))
            }
            PathEffect::DenyRead | PathEffect::DenyWrite => convert_denial(entry, entries, scope, imported),
            PathEffect::AllowRead => {
                imported.skipped.push(entry.origin.build_note("Deny rules have no exceptions."))
            }
            PathEffect::AllowWrite => match check_writable(entry, entries, scope) {
                Err(reason) => imported.skipped.push(entry.origin.build_note(reason)),
                Ok(path) if writable.contains(&path) => {}
                Ok(path) => {
                    writable.push(path);
                    imported.set_value(entry.origin.clone(), "sandbox", "writable", writable.clone());
                }
            },
        }
    }
}

/// Returns the value for `sandbox.writable`, or the reason to skip `entry`.
fn check_writable<'a>(
    entry: &'a PathEntry,
    entries: &[PathEntry],
    scope: ImportScope,
) -> Result<&'a str, String> {
    let path = entry.get_trimmed_path();
    let base = entry.resolve_base(scope);
    if path.contains(WILDCARDS) {
        return Err("`sandbox.writable` accepts no wildcard.".into());
    }
    // Listing a path such as `.git/hooks` would remove its write protection in the sandbox.
    let is_in_any_project = !path.starts_with(['/', '~']) && base.starts_with(&scope.directories.project);
    if is_in_any_project || (!scope.is_user && base.starts_with(&scope.directories.project)) {
        return Err("The project is already writable for a job with `write` access.".into());
    }
    let is_overlapping = |denial: &&PathEntry| {
        // A relative denial is in the project, which is writable with or without `entry`.
        let denied = denial.resolve_base(scope);
        let is_nested = denied.starts_with(&base) && !denied.starts_with(&scope.directories.project);
        denial.is_denial()
            && (is_nested
                || (denial.effect == PathEffect::DenyWrite
                    && base.starts_with(&denied)
                    && denied != Path::new("/")))
    };
    match entries.iter().find(is_overlapping) {
        Some(denial) => Err(format!(
            "Withheld: the path overlaps `{}`, which the sandbox cannot exclude.",
            denial.origin.item
        )),
        None => Ok(path),
    }
}

fn convert_denial(
    entry: &PathEntry,
    entries: &[PathEntry],
    scope: ImportScope,
    imported: &mut ImportedConfig,
) {
    let origin = &entry.origin;
    let path = entry.get_trimmed_path();
    let base = entry.resolve_base(scope);
    let project = &scope.directories.project;
    let home = &scope.directories.user.home;
    let denies_reads = entry.effect == PathEffect::DenyRead;
    let glob = match path {
        "/" => "/**".into(),
        "~" => "~/**".into(),
        _ if !path.starts_with(['/', '~']) && !base.starts_with(project) && !path.contains(WILDCARDS) => {
            base.to_string_lossy().into_owned()
        }
        _ => path.to_owned(),
    };
    let mut paths = vec![glob];
    // Rules match resolved paths. A staged copy of the project has another root, so it needs the relative form.
    if path.starts_with(['/', '~'])
        && base != *project
        && let Some(name) = find_wildcard_suffix(path)
    {
        let resolved = base.join(name);
        match resolved.strip_prefix(project) {
            Ok(relative) if !scope.is_user => paths.push(relative.to_string_lossy().into_owned()),
            _ if !path.starts_with('~') && resolved != Path::new(path) => {
                paths.push(resolved.to_string_lossy().into_owned())
            }
            _ => {}
        }
    }
    let kinds = if denies_reads { Vec::new() } else { vec![Kind::Edit] };
    let mut rule = Rule { decision: RuleAction::Deny, kinds, paths, ..Rule::default() };
    if !is_valid_rule(&rule) {
        return imported.skip_restriction(
            origin,
            RestrictionScope::Paths,
            "The path is not a valid glob for a rule.",
        );
    }
    // A common configuration denies the home directory, and then allows the project inside it.
    let contains_project = project.starts_with(&base) && base != *project && !path.contains(WILDCARDS);
    if contains_project || path == "~" {
        rule.risks.push(Risk::OutsideWorkspace);
        imported
            .notes
            .push(origin.build_note(
                "The path contains the project, so the rule applies only outside the workspace.",
            ));
        let is_project_allowed = entries.iter().any(|other| {
            !other.is_denial()
                && other.resolve_base(scope).starts_with(&base)
                && (scope.is_user || project.starts_with(other.resolve_base(scope)))
        });
        if !is_project_allowed {
            imported.record_unsupported_restriction(origin, RestrictionScope::Paths);
        }
    }
    imported.rules.push((origin.clone(), rule));
    let is_hidden_by_sandbox =
        default_paths::list_credential_paths(home).iter().any(|hidden| base.starts_with(hidden));
    if !is_hidden_by_sandbox {
        imported.record_indirect_access_restriction(origin);
    }
}

/// Returns the components of `path` from the first wildcard, possibly none. `None` for `/` and `~`.
fn find_wildcard_suffix(path: &str) -> Option<PathBuf> {
    let components = path.split('/').skip_while(|component| !component.contains(WILDCARDS));
    if path.len() > 1 { Some(components.collect()) } else { None }
}

/// Adds a deny rule for `domain`: a host, `*.host` for its subdomains, `**.host` for both, or `*`.
pub(super) fn convert_domain_denial(origin: &ImportOrigin, domain: &str, imported: &mut ImportedConfig) {
    let urls = match domain.strip_prefix("**.") {
        Some(host) => vec![host.into(), format!("*.{host}")],
        None => vec![domain.into()],
    };
    let rule = Rule { decision: RuleAction::Deny, urls, ..Rule::default() };
    if is_valid_rule(&rule) {
        imported.rules.push((origin.clone(), rule));
    } else {
        imported.skip_restriction(
            origin,
            RestrictionScope::Everything,
            "The domain is not a valid `url` pattern.",
        );
    }
}
