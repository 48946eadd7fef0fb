//! A project that has every kind of data that can affect a call's duration, and matching workloads.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use copilot_supervisor::internal::Memory;
use copilot_supervisor::{Helper, Options, Supervisor};
use serde_json::{Value, json};

use super::environment::{BINARY, BenchEnvironment, build_committed_path};
use super::{history, installed, workload};
use crate::Result;

pub const NAMESPACE: &str = "notes";
pub const EDIT_MARKER: &str = "// Edited.\n";
const EDIT_LINE_COUNT: usize = 12;

#[derive(Clone, Copy)]
pub struct ProjectSize {
    pub file_count: usize,
    /// Number of uncommitted files, and also of the files that a staged job changes.
    pub changed_file_count: usize,
    /// Number of 32-byte lines in a prompt, a requested edit or a memory value.
    pub text_line_count: usize,
    /// Number of lines in a steering message, an answer or a denial reason.
    pub message_line_count: usize,
    pub output_chunk_count: usize,
    /// Number of requests that are pending at the same time.
    pub request_count: usize,
    pub past_job_count: usize,
    pub memory_count: usize,
    /// Number of rules in the supervisor's configuration, and in each host's settings.
    pub rule_count: usize,
    /// Number of phases in a plan, nodes in a tree, or iterations in a loop.
    pub step_count: usize,
    /// Number of custom agent types, and of the models of an agent.
    pub choice_count: usize,
}

impl ProjectSize {
    pub fn from_scale_factor(factor: usize) -> Self {
        Self {
            file_count: 500 * factor,
            changed_file_count: 10 * factor,
            text_line_count: 125 * factor,
            message_line_count: 10 * factor,
            output_chunk_count: 1000 * factor,
            request_count: 4 * factor,
            past_job_count: 200 * factor,
            memory_count: 200 * factor,
            rule_count: 50 * factor,
            step_count: 3 * factor,
            choice_count: 5 * factor,
        }
    }
}

pub struct PopulatedProject {
    pub environment: BenchEnvironment,
    pub size: ProjectSize,
    pub config: PathBuf,
}

impl PopulatedProject {
    pub fn from_size(size: ProjectSize) -> Result<Self> {
        let environment = BenchEnvironment::with_repository(size.file_count)?;
        history::populate_store(&environment, size.past_job_count)?;
        let config = environment.write_user_config(&build_configuration(size))?;
        let project = Self { environment, size, config };
        for index in 0..size.changed_file_count {
            project.write_file(
                build_committed_path(size.file_count - 1 - index),
                &workload::generate_code(index, EDIT_LINE_COUNT),
            )?;
        }
        for index in 0..size.choice_count {
            let role = format!(
                "---\ndescription: Role {index}\n---\n{}",
                workload::generate_code(index, EDIT_LINE_COUNT)
            );
            project.write_file(format!(".github/agents/role{index}.md"), &role)?;
        }
        // A staged phase copies the project, so its cost would be the product of phases and files.
        let format_phase = |index: usize| {
            let dependencies = Vec::from_iter(index.checked_sub(1));
            format!(
                "  - {{id: {index}, description: Part {index}., dependsOn: {dependencies:?}, access: read}}\n"
            )
        };
        project.write_file(
            "plan.yaml",
            &format!("phases:\n{}", (0..size.step_count).map(format_phase).collect::<String>()),
        )?;
        project.store_memories()?;
        Ok(project)
    }

    fn store_memories(&self) -> Result<()> {
        let build_entry = |index| Memory::new(format!("note-{index}"), workload::generate_code(index, 3));
        create_runtime()?.block_on(async {
            let supervisor = self.open_supervisor()?;
            let entries = (0..self.size.memory_count).map(build_entry).collect();
            supervisor.revise_memory(NAMESPACE, Vec::new(), entries).await?;
            supervisor.shut_down().await;
            Ok(())
        })
    }

    /// A relative `path` is resolved against the project directory.
    pub fn write_file(&self, path: impl AsRef<Path>, text: &str) -> Result<()> {
        let path = self.environment.get_project_directory().join(path);
        fs::create_dir_all(path.with_file_name(""))?;
        Ok(fs::write(path, text)?)
    }

    /// Builds a command that runs the program with the configured agents and any stubs.
    pub fn build_command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = self.environment.build_command(BINARY);
        command.env("PATH", installed::build_search_path(&self.environment)?);
        command.arg("--state-dir").arg(self.environment.get_state_directory()).args(arguments);
        Ok(command)
    }

    pub fn open_supervisor(&self) -> Result<Supervisor> {
        let options = Options { fixture: false, ..self.environment.build_options(self.config.clone()) };
        Ok(Supervisor::open(Helper::at(BINARY), &options)?)
    }

    pub fn build_text(&self) -> String {
        workload::generate_code(0, self.size.text_line_count)
    }

    pub fn build_message(&self) -> String {
        workload::generate_code(0, self.size.message_line_count)
    }

    /// Builds a full-length prompt that makes the agent stream its output and then perform `actions`.
    pub fn build_prompt(&self, actions: impl IntoIterator<Item = Value>) -> String {
        let mut stream_action = workload::build_stream_script(self.size.output_chunk_count);
        stream_action["background"] = self.build_text().into();
        [stream_action].into_iter().chain(actions).collect::<Value>().to_string()
    }

    pub fn build_expected_output(&self) -> String {
        workload::CHUNK.repeat(self.size.output_chunk_count)
    }

    /// Builds an action that requests all commands concurrently. No rule matches them.
    pub fn build_parallel_requests(&self) -> Value {
        let build_request =
            |index| json!({"action": "command", "command": format!("make case_{index}"), "pretend": true});
        json!({"action": "parallel", "actions": (0..self.size.request_count).map(build_request).collect::<Value>()})
    }

    /// Builds a prompt that rewrites committed files, so that each ends with `marker`.
    pub fn build_edit_prompt(&self, marker: &str) -> String {
        self.build_prompt((0..self.size.changed_file_count).map(|index| {
            let content = workload::generate_code(index, EDIT_LINE_COUNT) + marker;
            json!({"action": "write", "file": build_committed_path(index), "content": content})
        }))
    }

    /// Returns whether `review` shows every edit that ends with [`EDIT_MARKER`].
    pub fn contains_all_edits(&self, review: &str) -> bool {
        review.matches(EDIT_MARKER).count() == self.size.changed_file_count
    }

    pub fn has_edits(&self) -> bool {
        (0..self.size.changed_file_count).all(|index| {
            let text = fs::read_to_string(
                self.environment.get_project_directory().join(build_committed_path(index)),
            );
            text.is_ok_and(|text| text.ends_with(EDIT_MARKER))
        })
    }
}

pub fn create_runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// Every agent is the fixture agent. `varied` offers models, and `curator` answers `memory lint`.
fn build_configuration(size: ProjectSize) -> String {
    let format_agent = |name: &str, flags: &[&str]| {
        format!("[agents.{name}]\ncommand = {}\n", json!([&[BINARY, "fixture-agent"], flags].concat()))
    };
    let models: Vec<_> = (0..size.choice_count).map(|index| format!("model-{index}")).collect();
    let stale: Vec<_> = (0..size.memory_count).step_by(10).map(|index| format!("note-{index}")).collect();
    let revision = json!({"action": "echo", "message": json!({"delete": stale}).to_string()});
    [
        "default_agent = 'fixture'\n".into(),
        workload::build_rules_config(size.rule_count),
        format_agent("fixture", &[]),
        format_agent("varied", &["--models", &models.join(",")]),
        format_agent("curator", &["--always", &revision.to_string()]),
    ]
    .concat()
}
