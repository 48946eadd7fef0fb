//! Reads and validates one configuration file, and maps errors to its lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;
use toml::de::DeTable;

use super::error::{ConfigError, ConfigErrorKind, ConfigLocation};
use super::tables::{ConfigFile, resolve_program_path};
use super::{Config, Retention, letter_case};
use crate::api::{Result, limits};
use crate::gate::Limits;
use crate::os::files;
use crate::text;

pub(crate) struct ConfigSource {
    path: PathBuf,
    text: String,
    /// The offset of each line except the first.
    line_starts: Vec<usize>,
}

impl ConfigSource {
    pub(crate) fn read_file(path: &Path) -> Result<Self> {
        // The user's file may be a pipe or /dev/null, so it is not required to be a regular file.
        let text = File::open(path)
            .and_then(|file| files::read_bounded_text(file, limits::MAX_CONFIG_BYTES))
            .map_err(|error| ConfigError {
                location: ConfigLocation { path: path.into(), line_number: None },
                kind: ConfigErrorKind::Unreadable(error),
            })?;
        let line_starts = text.match_indices('\n').map(|(offset, _)| offset + 1).collect();
        Ok(Self { path: path.into(), text, line_starts })
    }

    /// Hashes exactly the text that `parse_config` parses.
    pub(crate) fn compute_digest(&self) -> String {
        files::compute_sha256_hex(&self.text)
    }

    /// Parses and validates the file. `known_agents` need no `command`. Relative paths start at `base_directory`.
    pub(crate) fn parse_config(
        &self,
        known_agents: &[&str],
        base_directory: &Path,
        home_directory: &Path,
    ) -> Result<Config> {
        let resolve_path = |path: &Path| files::expand_path(path, base_directory, home_directory);
        let file = self.deserialize_tables(known_agents)?;
        let mut agents = BTreeMap::new();
        for (name, table) in file.agents {
            let mut agent = self.parse_agent(&name, table, known_agents)?;
            resolve_program_path(&mut agent.command, resolve_path);
            agents.insert(name.into_inner(), agent);
        }
        let agent_names: Vec<&str> =
            known_agents.iter().copied().chain(agents.keys().map(String::as_str)).collect();
        if let Some(name) = &file.default_agent {
            self.require_agent(name.get_ref(), name.span(), &agent_names)?;
        }
        let mut servers = BTreeMap::new();
        for (name, table) in file.mcp_servers {
            let server = self.parse_server(&name, table)?;
            servers.insert(name.into_inner(), server);
        }
        let routing = match file.routing {
            Some(table) => self.parse_routing(table, &agent_names)?,
            None => Default::default(),
        };
        if let Some(path) = file.staging.include.iter().find(|path| !is_below_root(path.get_ref())) {
            let kind = ConfigErrorKind::IncludeOutsideProject { path: path.get_ref().clone() };
            return Err(self.build_error(path.span(), kind).into());
        }
        let rules = file.rules.into_iter().map(|table| {
            let origin = self.find_location(table.span()).to_string();
            table.into_inner().into_rule(origin)
        });
        Ok(Config {
            default_agent: file.default_agent.map(Spanned::into_inner),
            limits: file.limits.apply_overrides(Limits::default()),
            limit_overrides: file.limits,
            retention: file.retention.apply_overrides(Retention::default()),
            agents,
            servers,
            routing,
            requires_sharing_authorized: file.require_sharing_authorized,
            allowed_secret_files: file.secrets.allow,
            rules: rules.collect(),
            presets: file.presets,
            hooks: file.hooks.into_hooks(resolve_path),
            guidance: file.guidance.iter().map(|path| resolve_path(path)).collect(),
            sandbox: file.sandbox,
            staged_includes: file.staging.include.into_iter().map(Spanned::into_inner).collect(),
        })
    }

    pub(super) fn build_error(&self, span: Range<usize>, kind: ConfigErrorKind) -> ConfigError {
        ConfigError { location: self.find_location(span), kind }
    }

    fn deserialize_tables(&self, known_agents: &[&str]) -> Result<ConfigFile, ConfigError> {
        let mut document = DeTable::parse(&self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line_end =
                self.line_starts.get(self.find_line_index(span.start)).copied().unwrap_or(self.text.len());
            let hint = text::describe_hidden_space(&self.text[..line_end]);
            self.build_error(span, ConfigErrorKind::Syntax { message: error.message().trim().into(), hint })
        })?;
        letter_case::normalize_values(document.get_mut(), known_agents);
        ConfigFile::deserialize(toml::Deserializer::from(document)).map_err(|error| {
            let message = text::format_serde_error(error.message(), "key");
            self.build_error(error.span().unwrap_or_default(), ConfigErrorKind::Schema { message })
        })
    }

    fn find_location(&self, span: Range<usize>) -> ConfigLocation {
        ConfigLocation { path: self.path.clone(), line_number: Some(1 + self.find_line_index(span.start)) }
    }

    fn find_line_index(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|line_start| *line_start <= offset)
    }
}

/// Whether `path` is relative, and names an entry below its starting directory.
fn is_below_root(path: &Path) -> bool {
    path.components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
        && path.file_name().is_some()
}
