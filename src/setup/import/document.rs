//! Reads another tool's JSON or TOML file. Errors name a key but never quote a value, which may be a secret.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{ImportScope, ImportedConfig};
use crate::api::{Code, Error, Result};
use crate::os::files;
use crate::setup::host::MAX_SETTINGS_FILE_BYTES;

/// A table whose keys are removed as they are converted, so that the unconverted keys can be reported.
#[derive(Default)]
pub(super) struct SourceTable {
    pub file: String,
    /// The dotted path of this table, with a final dot. Empty for the root table.
    key_prefix: String,
    members: Map<String, Value>,
}

/// Returns `None` if the file does not exist.
pub(super) fn read_source_text(
    scope: ImportScope,
    path: &Path,
    imported: &mut ImportedConfig,
) -> Result<Option<String>> {
    if !path.exists() {
        return Ok(None);
    }
    let file = scope.format_path(path);
    let text = files::read_text(path, MAX_SETTINGS_FILE_BYTES)
        .map_err(|error| build_source_error(&file, &format!("cannot be read: {error}")))?;
    imported.files.push(file);
    Ok(Some(text))
}

fn build_source_error(location: &str, reason: &str) -> Error {
    Code::InvalidArgument.error(format!("{location}: {reason}. Nothing was imported."))
}

/// Returns a hint to append to a parser's message, if the line has a common mistake that the parser does not
/// name.
fn describe_syntax_error(text: &str, line_number: usize) -> &'static str {
    let line = text.lines().nth(line_number.saturating_sub(1)).unwrap_or_default();
    if line.starts_with("```") {
        ". Remove the Markdown code fence"
    } else if line.trim_start().starts_with(['/', '#']) || line.contains(" //") {
        ". Remove the comment on that line"
    } else if line.contains(crate::policy::is_invisible_character) {
        ". Remove the no-break or zero-width space on that line"
    } else if line.contains(['“', '”', '‘', '’']) {
        ". Replace the typographic quotes on that line with ASCII quotes"
    } else {
        ""
    }
}

impl SourceTable {
    /// Returns an empty table if the file does not exist.
    pub(super) fn read_file(scope: ImportScope, path: &Path, imported: &mut ImportedConfig) -> Result<Self> {
        let file = scope.format_path(path);
        let text = read_source_text(scope, path, imported)?.unwrap_or_default();
        let document =
            if text.trim().is_empty() || path.extension().is_some_and(|extension| extension == "toml") {
                toml::from_str(&text).map_err(|error| {
                    let line_number = 1 + text
                        .bytes()
                        .take(error.span().unwrap_or_default().start)
                        .filter(|byte| *byte == b'\n')
                        .count();
                    let hint = describe_syntax_error(&text, line_number);
                    build_source_error(
                        &format!("{file}:{line_number}"),
                        &format!("is not TOML: {}{hint}", error.message()),
                    )
                })?
            } else {
                serde_json::from_str(&text).map_err(|error| {
                    build_source_error(
                        &file,
                        &format!("is not JSON: {error}{}", describe_syntax_error(&text, error.line())),
                    )
                })?
            };
        match document {
            Value::Object(members) => Ok(Self { file, key_prefix: String::new(), members }),
            _ => Err(build_source_error(&file, "must contain an object")),
        }
    }

    /// Removes and deserializes `key`. `expected_type` describes the type in the error message.
    pub(super) fn take_value<T: DeserializeOwned>(
        &mut self,
        key: &str,
        expected_type: &str,
    ) -> Result<Option<T>> {
        serde_json::from_value(self.members.remove(key).unwrap_or_default())
            .map_err(|_| self.build_type_error(key, expected_type))
    }

    pub(super) fn build_type_error(&self, key: &str, expected_type: &str) -> Error {
        build_source_error(&self.file, &format!("`{}` must be {expected_type}", self.qualify_key(key)))
    }

    pub(super) fn take_string(&mut self, key: &str) -> Result<Option<String>> {
        self.take_value(key, "a string")
    }

    pub(super) fn take_strings(&mut self, key: &str) -> Result<Vec<String>> {
        Ok(self.take_value(key, "a list of strings")?.unwrap_or_default())
    }

    pub(super) fn take_table(&mut self, key: &str) -> Result<Self> {
        // Deserializing would copy the table, and Claude Code's `projects` can be very large.
        let members = match self.members.remove(key).unwrap_or_default() {
            Value::Object(members) => members,
            Value::Null => Map::new(),
            _ => return Err(self.build_type_error(key, "a table of keys and values")),
        };
        Ok(Self { file: self.file.clone(), key_prefix: format!("{}.", self.qualify_key(key)), members })
    }

    /// Removes the table `key`, and returns its subtables with their names.
    pub(super) fn take_tables(&mut self, key: &str) -> Result<Vec<(String, Self)>> {
        let mut parent = self.take_table(key)?;
        parent.list_keys().into_iter().map(|name| Ok((name.clone(), parent.take_table(&name)?))).collect()
    }

    pub(super) fn list_keys(&self) -> Vec<String> {
        self.members.keys().cloned().collect()
    }

    /// Removes the enumerated value `key`, and returns it in lower case.
    pub(super) fn take_keyword(&mut self, key: &str) -> Result<Option<String>> {
        Ok(self.take_string(key)?.map(|value| value.trim().to_lowercase()))
    }

    pub(super) fn qualify_key(&self, key: &str) -> String {
        format!("{}{key}", self.key_prefix)
    }

    /// Reports `key` as skipped, if it is present.
    pub(super) fn skip_key(&mut self, key: &str, reason: &str, imported: &mut ImportedConfig) {
        if self.members.remove(key).is_some() {
            imported.skip_item(&self.file, &self.qualify_key(key), reason);
        }
    }

    pub(super) fn skip_remaining_keys(self, imported: &mut ImportedConfig) {
        for key in self.members.keys().filter(|key| *key != "$schema") {
            imported.skip_item(
                &self.file,
                &self.qualify_key(key),
                "The supervisor has no counterpart to this setting.",
            );
        }
    }
}
