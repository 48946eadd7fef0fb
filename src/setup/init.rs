//! Creates a project's starter files, without overwriting existing files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::api::{Error, Result};
use crate::config::PROJECT_FILE;
use crate::os::files;
use crate::workflow::skill::{SKILL, SKILL_NAME};
use crate::workflow::{agent_types, memory};

const IDENTITY_TEMPLATE: &str = "# About this project\n\n<!-- Jobs with a memory namespace receive this file. Describe the project's purpose and invariants in a few lines. -->\n";
const LESSONS_TEMPLATE: &str =
    "# Lessons\n\n<!-- One lesson per line. Plans with a memory namespace add to this directory. -->\n";

#[derive(clap::Args)]
pub(crate) struct InitOptions {
    /// Also write the agent types' prompts to .github/agents, for editing
    #[arg(long)]
    agents: bool,
    /// Also write an AGENTS.md that tells agents how to work under supervision
    #[arg(long)]
    agents_md: bool,
    /// Also write the lead's skill for Claude Code and Codex
    #[arg(long)]
    skill: bool,
    /// Write all of the optional files
    #[arg(long)]
    all: bool,
}

#[derive(Default, Serialize)]
pub(crate) struct InitReport {
    pub written: Vec<PathBuf>,
    /// The files that already existed.
    pub kept: Vec<PathBuf>,
}

pub(crate) fn init_project(project: &Path, options: &InitOptions) -> Result<InitReport> {
    let mut starter_files: Vec<(PathBuf, String)> = vec![
        (PROJECT_FILE.into(), include_str!("starter/config.toml").into()),
        (memory::IDENTITY_FILE.into(), IDENTITY_TEMPLATE.into()),
        (".github/lessons/_global.md".into(), LESSONS_TEMPLATE.into()),
    ];
    if options.agents || options.all {
        for (name, agent_type) in agent_types::load_built_in_types() {
            // An existing `NAME.agent.md` takes precedence over `NAME.md`, which would then be unused.
            let preferred_path = PathBuf::from(format!(".github/agents/{name}.agent.md"));
            let path = if project.join(&preferred_path).exists() {
                preferred_path
            } else {
                format!(".github/agents/{name}.md").into()
            };
            starter_files.push((
                path,
                format!(
                    "---\nname: {name}\ndescription: {}\n---\n\n{}\n",
                    agent_type.description, agent_type.prompt
                ),
            ));
        }
    }
    if options.agents_md || options.all {
        starter_files.push(("AGENTS.md".into(), include_str!("starter/AGENTS.md").into()));
    }
    if options.skill || options.all {
        for host_directory in [".claude", ".agents"] {
            starter_files
                .push((format!("{host_directory}/skills/{SKILL_NAME}/SKILL.md").into(), SKILL.into()));
        }
    }

    let mut report = InitReport::default();
    for (path, text) in starter_files {
        match create_if_missing(project, &path, &text) {
            Ok(true) => report.written.push(path),
            Ok(false) => report.kept.push(path),
            Err(error) => {
                return Err(Error::from_write_failure(&path, error));
            }
        }
    }
    Ok(report)
}

/// Returns false if `path` already exists.
fn create_if_missing(project: &Path, path: &Path, text: &str) -> io::Result<bool> {
    let absolute_path = project.join(path);
    if absolute_path.symlink_metadata().is_ok() {
        return Ok(false);
    }
    if !files::resolve_path(&absolute_path)?.starts_with(project) {
        return Err(io::Error::other(format!(
            "a symlink in the path points outside the project root {}",
            project.display()
        )));
    }
    fs::create_dir_all(absolute_path.parent().unwrap_or(project))?;
    File::create_new(absolute_path)?.write_all(text.as_bytes()).map(|()| true)
}
