//! Agent types: prompts that give a job its role. A type is built in, or is a file in the project's
//! `.github/agents`. Only the text of such a file is used; its tools, servers and models are ignored.
//!
//! Every function that takes a [`RuntimeContext`] performs blocking file I/O.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::api::{Code, Result, limits};
use crate::supervisor::RuntimeContext;
use crate::text;

const DEFAULT_AGENT_DIRECTORY: &str = ".github/agents";
const MAX_AGENT_FILE_BYTES: usize = 128 * limits::KIB;

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct AgentType {
    /// The name in the letter case of its definition. Only [`find_agent_type`] sets it.
    #[serde(skip)]
    pub name: String,
    pub description: String,
    #[serde(skip_serializing)]
    pub prompt: String,
}

pub(crate) fn load_built_in_types() -> BTreeMap<String, AgentType> {
    toml::from_str(include_str!("agent_types.toml")).expect("agent_types.toml is valid")
}

/// Returns the project's agent files by type name. `extra_directories` take precedence over `.github/agents`.
pub(crate) fn list_type_files(
    context: &RuntimeContext,
    extra_directories: &[PathBuf],
) -> BTreeMap<String, PathBuf> {
    let mut files = BTreeMap::new();
    let extra_directories = extra_directories.iter().rev().map(PathBuf::as_path);
    for directory in [Path::new(DEFAULT_AGENT_DIRECTORY)].into_iter().chain(extra_directories) {
        let Ok(entries) = std::fs::read_dir(context.directories.project.join(directory)) else { continue };
        let mut file_names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
        file_names.sort();
        for file_name in file_names.iter().filter_map(|name| name.to_str()) {
            if let Some(stem) = file_name.strip_suffix(".agent.md").or(file_name.strip_suffix(".md")) {
                files.insert(stem.to_owned(), directory.join(file_name));
            }
        }
    }
    files
}

/// Returns `name` in the letter case of the type that it refers to. An unknown `name` is returned unchanged.
pub(super) fn normalize_type_name(
    context: &RuntimeContext,
    name: &str,
    extra_directories: &[PathBuf],
) -> String {
    let project_names = list_type_files(context, extra_directories).into_keys();
    text::normalize_name(name, &Vec::from_iter(project_names.chain(load_built_in_types().into_keys())))
}

/// Finds a type by `name`, in any letter case. A project file overrides a built-in type.
pub(crate) fn find_agent_type(
    context: &RuntimeContext,
    name: &str,
    extra_directories: &[PathBuf],
) -> Result<AgentType> {
    let mut built_in_types = load_built_in_types();
    let files = list_type_files(context, extra_directories);
    let name = text::normalize_name(name, &Vec::from_iter(files.keys().chain(built_in_types.keys())));
    if let Some(path) = files.get(&name)
        && let Some(project_type) = read_type_file(context, path)?
    {
        return Ok(AgentType { name, ..project_type });
    }
    if let Some(built_in_type) = built_in_types.remove(&name) {
        return Ok(AgentType { name, ..built_in_type });
    }
    let project_names = files.keys().filter(|name| !built_in_types.contains_key(*name));
    let valid_names: Vec<_> = built_in_types.keys().chain(project_names).map(String::as_str).collect();
    Err(Code::InvalidArgument.error(format!(
        "Unknown agent type `{name}`. Valid: {}. To add a type, create {DEFAULT_AGENT_DIRECTORY}/NAME.md.",
        valid_names.join(", ")
    )))
}

/// Returns `None` if there is no file at `path`.
pub(crate) fn read_type_file(context: &RuntimeContext, path: &Path) -> Result<Option<AgentType>> {
    let Some(content) = context.read_project_file(path, MAX_AGENT_FILE_BYTES)? else { return Ok(None) };
    let (front_matter, body) = split_front_matter(&content);
    if body.trim().is_empty() {
        return Err(Code::InvalidArgument
            .error(format!("{} has no prompt. Add the prompt below the front matter.", path.display())));
    }
    let description =
        front_matter.lines().find_map(|line| line.strip_prefix("description:")).unwrap_or_default();
    let description = description.trim_matches([' ', '"', '\'', '>', '|', '-']);
    Ok(Some(AgentType {
        name: String::new(),
        description: text::truncate_middle(description, limits::MAX_TITLE_BYTES),
        prompt: body.trim().into(),
    }))
}

/// Returns the front matter (the lines between the two leading `---` lines) and the body of `markdown`.
pub(crate) fn split_front_matter(markdown: &str) -> (&str, &str) {
    let mut lines = markdown.trim_start().split_inclusive('\n');
    let is_delimiter = |line: &str| line.trim_end() == "---";
    let Some(opening) = lines.next().filter(|line| is_delimiter(line)) else { return ("", markdown) };
    let remainder = &markdown.trim_start()[opening.len()..];
    let length: usize = lines.take_while(|line| !is_delimiter(line)).map(str::len).sum();
    match remainder[length..].split_inclusive('\n').next() {
        Some(closing) => (&remainder[..length], &remainder[length + closing.len()..]),
        None => ("", markdown),
    }
}
