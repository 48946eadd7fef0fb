//! The configuration file with the import merged in. Lines are only added, so existing settings take
//! precedence.

use std::collections::HashSet;
use std::io::{ErrorKind, Write};
use std::path::Path;

use super::ImportScope;
use super::imported_config::{ImportOrigin, ImportedConfig, ImportedSetting, build_rule_key};
use crate::agent::AgentCatalog;
use crate::api::{Code, Kind, Result, limits};
use crate::config::{Config, ConfigSource};
use crate::os::files;
use crate::policy::{Rule, RuleAction, RuleSet};
use crate::secrets::secret_files;
use crate::text;

pub(super) struct ConfigDraft<'a> {
    scope: ImportScope<'a>,
    pub original_text: String,
    pub text: String,
    pub added_text: String,
    pub user_config: Config,
    /// The parsed form of `original_text`.
    original_config: Config,
}

/// Reads the file without normalizing it. Returns an empty string if the file does not exist.
pub(super) fn read_config_text(path: &Path) -> Result<String> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        read => read
            .map_err(|error| Code::StorageError.error(format!("Cannot read {}: {error}.", path.display()))),
    }
}

impl<'a> ConfigDraft<'a> {
    pub(super) fn open_file(scope: ImportScope<'a>, target: &Path) -> Result<Self> {
        let original_text = read_config_text(target)?;
        let mut draft = Self {
            scope,
            text: original_text.clone(),
            original_text,
            added_text: String::new(),
            user_config: Config::default(),
            original_config: Config::default(),
        };
        draft.user_config = draft.load_config(&scope.directories.user.config_file)?;
        draft.original_config = draft.load_config(target)?;
        Ok(draft)
    }

    fn load_config(&self, path: &Path) -> Result<Config> {
        if !path.exists() {
            return Ok(Config::default());
        }
        let agents: Vec<&str> = AgentCatalog::BUILT_IN
            .into_iter()
            .chain(self.user_config.agents.keys().map(String::as_str))
            .collect();
        let directories = self.scope.directories;
        // The user's file defines custom agents, and the project's file can refer to them.
        let known_agents = if self.scope.is_user { &AgentCatalog::BUILT_IN[..] } else { &agents };
        ConfigSource::read_file(path)?.parse_config(
            known_agents,
            &directories.project,
            &directories.user.home,
        )
    }

    pub(super) fn list_active_rules(&self) -> Vec<&Rule> {
        self.user_config.rules.iter().chain(&self.original_config.rules).collect()
    }

    pub(super) fn merge_import(&mut self, imported: &mut ImportedConfig) {
        self.merge_instructions(imported);
        for setting in std::mem::take(&mut imported.settings) {
            self.merge_setting(&setting, imported);
        }
        let servers = self.merge_servers(imported);
        let mut rule_keys = self.original_config.rules.iter().map(build_rule_key).collect();
        for (origin, rule) in std::mem::take(&mut imported.rules) {
            if rule.decision == RuleAction::Allow
                && let Some(reason) = find_skip_reason(&rule, &servers, imported)
            {
                imported.skipped.push(origin.build_note(reason));
            } else {
                self.merge_rule(&origin, rule, &mut rule_keys);
            }
        }
    }

    /// Loads the merged text as a supervisor would. Returns whether it changed and has settings that need
    /// `trust`.
    pub(super) fn validate_result(&self) -> Result<bool> {
        if self.added_text.is_empty() {
            return Ok(false);
        }
        let to_storage_error =
            |error| Code::StorageError.error(format!("Cannot write a temporary file: {error}."));
        let mut temporary_file = tempfile::NamedTempFile::new().map_err(to_storage_error)?;
        temporary_file.write_all(self.text.as_bytes()).map_err(to_storage_error)?;
        let loaded = self.load_config(temporary_file.path()).and_then(|config| {
            RuleSet::compile_rules(config.rules.clone(), Some(&self.scope.directories.user.home))
                .map(|_| config)
        });
        let config = loaded.map_err(|error| {
            let reason = error.message.replace(&format!("{}:", temporary_file.path().display()), "line ");
            Code::InvalidArgument.error(format!(
                "Nothing was imported, because the resulting configuration is invalid: {reason}"
            ))
        })?;
        Ok(!self.scope.is_user && !config.list_settings_requiring_trust(&self.user_config).is_empty())
    }

    /// Refers to each instruction file by its path, so that later edits to the file take effect.
    fn merge_instructions(&mut self, imported: &mut ImportedConfig) {
        for path in std::mem::take(&mut imported.instructions).into_iter().filter(|path| path.exists()) {
            let display_path = self.scope.format_path(&path);
            let origin = ImportOrigin::new(&display_path, "instructions");
            let resolved_path = if self.scope.is_user {
                files::resolve_path(&path).ok()
            } else {
                self.scope.resolve_in_project(&path)
            };
            let is_accessible = |resolved_path: &Path| {
                !secret_files::is_secret(self.scope.format_path(resolved_path).as_ref(), false)
            };
            match resolved_path
                .filter(|resolved_path| is_accessible(resolved_path))
                .map(|resolved_path| files::read_text(&resolved_path, limits::MAX_GUIDANCE_BYTES))
            {
                Some(Ok(_)) => self.merge_setting(
                    &ImportedSetting { origin, table: "", key: "guidance", value: display_path.into() },
                    imported,
                ),
                Some(Err(error)) => imported
                    .skipped
                    .push(origin.build_note(format!("The file cannot be used as `guidance`: {error}."))),
                None => {
                    imported.skipped.push(origin.build_note("The file is secret, or is outside the project."))
                }
            }
        }
    }

    fn merge_setting(
        &mut self,
        ImportedSetting { origin, table, key, value }: &ImportedSetting,
        imported: &mut ImportedConfig,
    ) {
        let document = toml::Value::Table(self.text.parse().unwrap_or_default());
        let parent_table = if table.is_empty() { Some(&document) } else { document.get(table) };
        let header = format!("[{table}]");
        let line = format!("{key} = {value}");
        let is_header = |line: &str| line.split('#').next().is_some_and(|code| code.trim() == header);
        let insert_offset = if table.is_empty() {
            // An editor looks for `#:schema` on the first line.
            Some(if self.text.starts_with("#:") {
                self.find_line_end(|_| true).unwrap_or(0)
            } else {
                self.text.len() - self.text.trim_start_matches('\u{feff}').len()
            })
        } else {
            self.find_line_end(is_header)
        };
        match (parent_table, parent_table.and_then(|parent_table| parent_table.get(key)), insert_offset) {
            (_, Some(existing), _) if existing == value => {}
            (_, Some(_), _) => {
                imported.skipped.push(origin.build_note(format!("The configuration already sets `{key}`.")))
            }
            (None, ..) => self.append_table(origin, &format!("{header}\n{line}")),
            (_, _, Some(insert_offset)) => {
                self.text.insert_str(insert_offset, &format!("{line}\n"));
                self.added_text += &if table.is_empty() {
                    format!("{line}\n")
                } else {
                    format!("\n# In {header}:\n{line}\n")
                };
            }
            _ => imported.skipped.push(origin.build_note(format!("Add {line} to `{table}` manually."))),
        }
    }

    /// Returns the offset after the first complete line that satisfies `predicate`.
    fn find_line_end(&self, predicate: impl Fn(&str) -> bool) -> Option<usize> {
        let mut end_offset = 0;
        for line in self.text.split_inclusive('\n') {
            end_offset += line.len();
            if line.ends_with('\n') && predicate(line) {
                return Some(end_offset);
            }
        }
        None
    }

    /// Returns the names of the imported servers that the merged file defines.
    fn merge_servers(&mut self, imported: &mut ImportedConfig) -> Vec<String> {
        let mut server_names = Vec::new();
        // If two servers have the same name, the later server takes precedence.
        let servers: std::collections::BTreeMap<_, _> =
            imported.servers.drain(..).map(|server| (server.name.clone(), server)).collect();
        for (name, server) in servers {
            match self.original_config.servers.get(&name) {
                Some(existing) if server.is_same_server(existing) => server_names.push(name),
                Some(_) => imported.skipped.push(server.origin.build_note(
                    "The server is not imported: the configuration already has a server with that name.",
                )),
                None if server.tools.is_empty() => {
                    let reason = "The server has no listed tools. List the tools that agents may call in `tools`, and uncomment the table.";
                    imported.skipped.push(server.origin.build_note(reason));
                    let table: Vec<_> = server.to_toml().lines().map(|line| format!("# {line}")).collect();
                    if !table[..2].iter().all(|line| self.text.contains(line)) {
                        self.append_table(&server.origin, &format!("# {reason}\n{}", table.join("\n")));
                    }
                }
                None => {
                    self.append_table(&server.origin, &server.to_toml());
                    server_names.push(name);
                }
            }
        }
        server_names
    }

    fn merge_rule(&mut self, origin: &ImportOrigin, rule: Rule, existing: &mut HashSet<String>) {
        if !existing.insert(build_rule_key(&rule)) {
            return;
        }
        let mut table = format!("[[rules]]\ndecision = \"{}\"", text::get_wire_name(&rule.decision));
        let kinds = rule.kinds.iter().map(text::get_wire_name).collect();
        let reason = rule.reason.iter().cloned().collect();
        let risks = rule.risks.iter().map(text::get_wire_name).collect();
        let keys = [
            ("kind", &kinds),
            ("command", &rule.commands),
            ("paths", &rule.paths),
            ("risk", &risks),
            ("tool", &rule.tools),
            ("url", &rule.urls),
            ("reason", &reason),
        ];
        for (key, values) in keys {
            match &values[..] {
                [] => {}
                [value] => table += &format!("\n{key} = {}", toml::Value::from(value.as_str())),
                _ => table += &format!("\n{key} = {}", toml::Value::from(values.clone())),
            }
        }
        self.append_table(origin, &table);
        // The kind `edit` includes deletions and moves, unlike the hosts' edit permissions.
        if rule.decision == RuleAction::Allow && rule.kinds == [Kind::Edit] {
            self.merge_rule(
                origin,
                Rule { decision: RuleAction::Ask, kinds: vec![Kind::Delete, Kind::Move], ..rule },
                existing,
            );
        }
    }

    fn append_table(&mut self, origin: &ImportOrigin, table: &str) {
        let block = format!("\n# From {}: {}\n{table}\n", origin.file, origin.item);
        self.text += if self.text.is_empty() { block.trim_start() } else { &block };
        self.added_text += &block;
    }
}

/// Returns the reason that the allow rule `rule` cannot be imported safely.
fn find_skip_reason(rule: &Rule, servers: &[String], imported: &ImportedConfig) -> Option<String> {
    // The name of a server that is not imported could later refer to a different server.
    if rule.tools.iter().any(|tool| !servers.iter().any(|server| tool.split('/').next() == Some(server))) {
        return Some("The rule's server is not imported.".into());
    }
    let restriction = imported
        .unsupported_restrictions
        .iter()
        .find(|restriction| restriction.scope.overlaps_allow_rule(rule))?;
    Some(format!(
        "Withheld: `{}` in {} may restrict the rule, {}.",
        restriction.origin.item, restriction.origin.file, restriction.hint
    ))
}
