//! Validates configuration files, plans, agent files and skills.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::api::{Code, Error, Result, limits};
use crate::config::PROJECT_FILE;
use crate::os::files;
use crate::supervisor::{Options, RuntimeContext};
use crate::workflow::agent_types;
use crate::workflow::plan::Plan;

/// Directories that are searched for plans. A YAML file is a plan if a line starts with `phases:`.
const PLAN_DIRECTORIES: [&str; 4] = ["", "plans", ".copilot-supervisor", ".copilot-supervisor/plans"];
const SKILL_DIRECTORIES: [&str; 3] = [".github/skills", ".claude/skills", ".agents/skills"];
/// The Agent Skills format defines the name and description limits.
const MAX_SKILL_NAME_BYTES: usize = 64;
const MAX_SKILL_DESCRIPTION_CHARS: usize = 1024;

#[derive(Serialize)]
pub(crate) struct FileReport {
    pub file: String,
    pub kind: ValidatedFileKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ValidatedFileKind {
    Configuration,
    Plan,
    Agent,
    Skill,
}

impl ValidatedFileKind {
    fn from_path(file: &Path) -> Self {
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("toml") => Self::Configuration,
            Some("md") if file.ends_with("SKILL.md") => Self::Skill,
            Some("md") => Self::Agent,
            _ => Self::Plan,
        }
    }
}

/// Returns whether any file is a plan or an agent file, which can only be validated within a project.
pub(crate) fn needs_project(requested_files: &[PathBuf]) -> bool {
    requested_files.iter().any(|file| {
        matches!(ValidatedFileKind::from_path(file), ValidatedFileKind::Plan | ValidatedFileKind::Agent)
    })
}

/// Validates `requested_files`, or all files of the project and the user if the list is empty.
pub(crate) fn validate_files(options: &Options, requested_files: &[PathBuf]) -> Result<Vec<FileReport>> {
    let (context, load_result) = match RuntimeContext::load_context(options) {
        Ok(context) => {
            let notice = context.config_reloader.load_snapshot()?.format_notice();
            (context, Ok(Vec::from_iter(notice)))
        }
        Err(error) => (RuntimeContext::load_without_rules(options)?, Err(error)),
    };
    let project = &context.directories.project;
    let build_report = |file: &Path, kind, result: Result<Vec<String>>| {
        let file = file.strip_prefix(project).unwrap_or(file).display().to_string();
        FileReport {
            file,
            kind,
            error: result.as_ref().err().map(|error| error.message.clone()),
            warnings: result.unwrap_or_default(),
        }
    };
    let mut active_configs = vec![context.directories.user.config_file.clone(), project.join(PROJECT_FILE)];
    active_configs.extend(context.directories.enclosing.iter().map(|directory| directory.join(PROJECT_FILE)));
    let mut reports = Vec::new();
    if let Err(error) = &load_result {
        reports.push(build_report(
            &find_invalid_config(options, &context, error),
            ValidatedFileKind::Configuration,
            load_result.clone(),
        ));
    }
    let files = if requested_files.is_empty() {
        active_configs
            .iter()
            .filter(|file| file.exists())
            .cloned()
            .chain(discover_project_files(&context))
            .collect()
    } else {
        requested_files.to_vec()
    };
    for file in files.iter().map(|file| std::path::absolute(file).unwrap_or(file.clone())) {
        let is_active = active_configs.contains(&file);
        let kind =
            if is_active { ValidatedFileKind::Configuration } else { ValidatedFileKind::from_path(&file) };
        let result = match kind {
            _ if is_active && load_result.is_err() => continue,
            _ if file == active_configs[1] => load_result.clone(),
            _ if is_active => Ok(Vec::new()),
            ValidatedFileKind::Configuration => {
                context.config_reloader.build_candidate_policy(&file).map(|_| Vec::new())
            }
            ValidatedFileKind::Skill => check_skill_file(&file),
            ValidatedFileKind::Agent => check_agent_file(&context, &file),
            ValidatedFileKind::Plan => Plan::load_file(&context, &file).map(|plan| plan.warnings),
        };
        reports.push(build_report(&file, kind, result));
    }
    Ok(reports)
}

/// Returns the configuration file that causes `load_error`. Loads the files cumulatively, from the user's file
/// through the outermost enclosing project to the project itself, until the same error occurs.
fn find_invalid_config(options: &Options, context: &RuntimeContext, load_error: &Error) -> PathBuf {
    let directories = &context.directories;
    let reproduces_error = |project_root: &Path| {
        let options = Options { project_root: Some(project_root.into()), ..options.clone() };
        RuntimeContext::load_context(&options).is_err_and(|error| error.message == load_error.message)
    };
    if tempfile::tempdir().is_ok_and(|empty_project| reproduces_error(empty_project.path())) {
        return directories.user.config_file.clone();
    }
    let mut config_file = directories.user.config_file.clone();
    for project_root in directories.enclosing.iter().rev().chain([&directories.project]) {
        let project_file = project_root.join(PROJECT_FILE);
        if project_file.symlink_metadata().is_ok() {
            config_file = project_file;
            if reproduces_error(project_root) {
                break;
            }
        }
    }
    config_file
}

fn discover_project_files(context: &RuntimeContext) -> Vec<PathBuf> {
    let project = &context.directories.project;
    let list_entries = |directory: &str| {
        let mut paths: Vec<_> = std::fs::read_dir(project.join(directory))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        paths
    };
    let is_plan = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml")
            && files::read_text(path, limits::MAX_CONFIG_BYTES).is_ok_and(|text| text.lines().any(|line| line.starts_with("phases:")))
            // AWS CodeBuild's buildspec files also have a `phases` key.
            && !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"buildspec")
    };
    let plans = PLAN_DIRECTORIES.into_iter().flat_map(list_entries).filter(is_plan);
    let skills = SKILL_DIRECTORIES
        .into_iter()
        .flat_map(list_entries)
        .map(|directory| directory.join("SKILL.md"))
        .filter(|file| file.exists());
    plans
        .chain(agent_types::list_type_files(context, &[]).into_values().map(|file| project.join(file)))
        .chain(skills)
        .collect()
}

/// Returns the YAML front matter of `file`, or `None` if it has none.
fn read_front_matter<T: for<'a> Deserialize<'a>>(file: &Path) -> Result<Option<T>> {
    let build_error = |location: String, reason: &dyn std::fmt::Display| {
        Code::InvalidArgument.error(format!("{}{location}: {reason}.", file.display()))
    };
    let content = files::read_text(file, limits::MIB).map_err(|error| build_error(String::new(), &error))?;
    let front_matter = agent_types::split_front_matter(&content).0;
    if front_matter.trim().is_empty() {
        let is_unterminated =
            content.trim_start().lines().next().is_some_and(|line| line.trim_end() == "---")
                && !content.contains("\n---");
        return if is_unterminated {
            Err(build_error(":1".into(), &"the front matter is unterminated. Add a closing `---` line"))
        } else {
            Ok(None)
        };
    }
    // The leading newline replaces the opening `---`, so that line numbers match the file.
    let parsed = serde_saphyr::from_str_with_options(
        &format!("\n{front_matter}"),
        serde_saphyr::options! { with_snippet: false },
    );
    parsed.map(Some).map_err(|error| {
        build_error(
            format!(":{}", error.location().map_or(1, |location| location.line())),
            &format!("the YAML front matter is invalid: {error}"),
        )
    })
}

fn check_agent_file(context: &RuntimeContext, file: &Path) -> Result<Vec<String>> {
    let keys: std::collections::BTreeMap<String, serde::de::IgnoredAny> =
        read_front_matter(file)?.unwrap_or_default();
    agent_types::read_type_file(context, file.strip_prefix(&context.directories.project).unwrap_or(file))?;
    let ignored_keys =
        keys.keys().filter(|key| ["tools", "model", "mcp-servers", "hooks"].contains(&key.as_str()));
    Ok(ignored_keys
        .map(|key| format!("`{key}` is ignored: only the prompt of a custom agent is used."))
        .collect())
}

fn check_skill_file(file: &Path) -> Result<Vec<String>> {
    #[derive(Default, Deserialize)]
    struct SkillMetadata {
        name: Option<String>,
        description: Option<String>,
    }
    let SkillMetadata { name, description } = read_front_matter(file)?.unwrap_or_default();
    let name = name.unwrap_or_default();
    let description = description.unwrap_or_default();
    if name.trim().is_empty() || description.trim().is_empty() {
        return Err(Code::InvalidArgument.error(format!(
            "{}:1: a skill requires front matter with a `name` and a `description`.",
            file.display()
        )));
    }
    let mut warnings = Vec::new();
    let has_valid_characters = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if name.len() > MAX_SKILL_NAME_BYTES || !has_valid_characters {
        warnings.push(format!("`name` should have at most {MAX_SKILL_NAME_BYTES} lower-case letters, digits and hyphens; found `{name}`."));
    }
    if !file.parent().is_some_and(|directory| directory.ends_with(&name)) {
        warnings.push(format!("`name` should equal the name of the skill's directory; found `{name}`."));
    }
    let character_count = description.chars().count();
    if character_count > MAX_SKILL_DESCRIPTION_CHARS {
        warnings.push(format!("`description` should have at most {MAX_SKILL_DESCRIPTION_CHARS} characters; found {character_count}."));
    }
    Ok(warnings)
}
