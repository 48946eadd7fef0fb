//! Converts another tool's configuration to the supervisor's. No imported allow rule is broader than its
//! source.
//!
//! A reader for each tool fills an `ImportedConfig`, and `ConfigDraft` merges the result into the file.

mod claude;
mod codex;
mod document;
mod draft;
mod flow;
mod imported_config;
mod isolation;
mod restriction_scope;
mod secrets;
mod servers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use draft::ConfigDraft;
pub(crate) use imported_config::ImportNote;
use imported_config::ImportedConfig;
use serde::Serialize;

use super::Host;
use crate::api::{Code, Memory, Result};
use crate::config::PROJECT_FILE;
use crate::os::files;
use crate::supervisor::{Directories, Supervisor, require_human};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum ImportSource {
    Claude,
    Codex,
    CopilotFlow,
}

/// Selects whether the user's or the project's files are read and written.
#[derive(Clone, Copy)]
struct ImportScope<'a> {
    directories: &'a Directories,
    is_user: bool,
}

/// The changes that an import would make.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ImportPlan {
    pub read: Vec<String>,
    pub target: PathBuf,
    /// The TOML that is added to `target`.
    pub added: String,
    /// The number of new memory entries in each namespace.
    pub memories: BTreeMap<String, usize>,
    pub notes: Vec<ImportNote>,
    pub left_out: Vec<ImportNote>,
    /// Whether some of the project's settings take effect only after `trust`.
    pub needs_trust: bool,
    #[serde(skip)]
    new_memories: BTreeMap<String, Vec<Memory>>,
    #[serde(skip)]
    original_text: String,
    #[serde(skip)]
    updated_text: String,
}

impl ImportPlan {
    /// Reads the configuration of `tool` and computes the changes, without writing them.
    pub(crate) async fn prepare_import(
        supervisor: &Supervisor,
        tool: ImportSource,
        is_user: bool,
    ) -> Result<Self> {
        let scope = ImportScope { directories: &supervisor.setup().directories, is_user };
        let target = scope.resolve_config_path()?;
        let (mut imported, user_import) = match tool {
            ImportSource::Claude => claude::read_config(scope)?,
            ImportSource::Codex if is_user => (codex::read_config(scope)?, None),
            ImportSource::Codex => {
                (codex::read_config(scope)?, Some(codex::read_config(scope.to_user_scope())?))
            }
            ImportSource::CopilotFlow => (flow::read_config(scope)?, None),
        };
        let mut draft = ConfigDraft::open_file(scope, &target)?;
        if let Some(user_import) = user_import {
            imported.suspend_user_allows(&draft.user_config.rules);
            imported.inherit_user_restrictions(user_import, &draft.list_active_rules());
        }
        draft.merge_import(&mut imported);
        let needs_trust = draft.validate_result()?;
        let entries = flow::take_new_memories(supervisor, &mut imported).await?;
        Ok(Self {
            read: imported.files,
            target,
            added: draft.added_text,
            memories: entries.iter().map(|(namespace, entries)| (namespace.clone(), entries.len())).collect(),
            notes: imported.notes,
            left_out: imported.skipped,
            needs_trust,
            new_memories: entries,
            original_text: draft.original_text,
            updated_text: draft.text,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.added.is_empty() && self.new_memories.is_empty()
    }

    pub(crate) async fn write_changes(&self, supervisor: &Supervisor) -> Result<()> {
        let target = self.target.display();
        if !self.added.is_empty() {
            if draft::read_config_text(&self.target)? != self.original_text {
                return Err(Code::Conflict
                    .error(format!("{target} changed during the import. Run the import again.")));
            }
            files::write_file_atomically(&self.target, self.updated_text.as_bytes())
                .map_err(|error| Code::StorageError.error(format!("Cannot write {target}: {error}.")))?;
        }
        for (namespace, entries) in &self.new_memories {
            supervisor.revise_memory(namespace, Vec::new(), entries.clone()).await?;
        }
        Ok(())
    }
}

impl ImportScope<'_> {
    fn to_user_scope(self) -> Self {
        Self { is_user: true, ..self }
    }

    fn resolve_config_path(self) -> Result<PathBuf> {
        let Directories { state, user, .. } = self.directories;
        let target = if self.is_user {
            user.config_file.clone()
        } else {
            self.resolve_in_project(PROJECT_FILE.as_ref()).ok_or_else(|| {
                Code::UnsafeProject
                    .error(format!("{PROJECT_FILE} resolves out of the project. Remove the symlink."))
            })?
        };
        // The user's file takes effect without `trust`.
        if target == user.config_file {
            require_human(state)?;
        }
        Ok(target)
    }

    /// Resolves `path` from the project root. Returns `None` if the result is outside the project.
    fn resolve_in_project(self, path: &Path) -> Option<PathBuf> {
        files::resolve_path(&self.directories.project.join(path))
            .ok()
            .filter(|resolved_path| resolved_path.starts_with(&self.directories.project))
    }

    fn get_host_directory(self, host: Host) -> PathBuf {
        if self.is_user {
            host.get_user_directory(&self.directories.user.home)
        } else {
            self.directories.project.join(host.get_directory_name())
        }
    }

    /// Formats `path` as the configuration file would contain it.
    fn format_path(self, path: &Path) -> String {
        match (path.strip_prefix(&self.directories.project), path.strip_prefix(&self.directories.user.home)) {
            (Ok(rest), _) if !self.is_user => rest.display().to_string(),
            (_, Ok(rest)) => format!("~/{}", rest.display()),
            _ => path.display().to_string(),
        }
    }
}
