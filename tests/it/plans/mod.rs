//! Plans, and the swarms and loops that are implemented as plans.

mod kills;
mod mcp;
mod running;
mod staged;
mod subcommands;
mod validation;

use serde_json::{Value, json};

use crate::support::{CommandOutput, TestProject, format_rule, merge_json};

/// Creates a git repository in which a rule allows `sh`.
fn create_project() -> TestProject {
    let project = TestProject::with_config(&format!(
        "[limits]\nbackoff_seconds = 0\n{}",
        format_rule("allow", "command = 'sh'")
    ));
    project.run_git("init -q");
    project
}

/// Builds a phase in which the fixture agent runs `script`.
fn build_phase(id: &str, script: Value, extra_fields: Value) -> Value {
    merge_json(json!({"id": id, "description": script.to_string()}), extra_fields)
}

fn build_dependencies(dependencies: &[&str]) -> Value {
    json!({"dependsOn": dependencies})
}

fn build_file_action(file: &str, content: &str) -> Value {
    json!({"action": "write", "file": file, "content": content})
}

impl TestProject {
    /// Writes `plan.yaml` as JSON, which is valid YAML.
    fn write_plan(&self, phases: &[Value]) {
        self.write_file("plan.yaml", json!({"version": 1, "phases": phases}).to_string());
    }

    /// Writes `lines` to a shell script, and returns an allowed command that runs it.
    fn write_script(&self, name: &str, lines: &str) -> String {
        self.write_file(&format!("{name}.sh"), lines);
        format!("sh {name}.sh")
    }

    /// Reads `$HOME/.cache/pip/NAME`, which scripts can write from any sandbox.
    fn read_shared_file(&self, name: &str) -> String {
        std::fs::read_to_string(self.home.join(".cache/pip").join(name)).unwrap_or_default()
    }

    fn exec_plan(&self, flags: &[&str]) -> CommandOutput {
        self.run_cli(&[&["exec", "plan.yaml", "--json"], flags].concat())
    }

    /// Lists the briefing of each job whose prompt was `prompt`.
    fn list_briefings(&self, prompt: &Value) -> Vec<String> {
        let get_text = |block: &Value| block["text"].as_str().unwrap().to_owned();
        let log = self.read_agent_log();
        let prompts = log.iter().filter_map(|message| message["params"]["prompt"].as_array());
        prompts
            .filter(|blocks| {
                get_text(&blocks[blocks.len() - 1]) == prompt.as_str().map_or(prompt.to_string(), Into::into)
            })
            .map(|blocks| get_text(&blocks[0]))
            .collect()
    }

    fn apply_run(&self, view: &Value) {
        self.connect_client().call_expecting_success(
            "apply",
            json!({"jobId": view["jobId"], "changeSetHash": view["result"]["changeSetHash"]}),
        );
    }
}

/// Formats each phase's ID, status and attempt count, as in `a completed 1, b skipped 0`.
#[track_caller]
fn format_phase_states(view: &Value) -> String {
    let format_state = |phase: &Value| {
        format!(
            "{} {} {}",
            phase["id"].as_str().unwrap(),
            phase["status"].as_str().unwrap(),
            phase["attempts"]
        )
    };
    view["phases"]
        .as_array()
        .unwrap_or_else(|| panic!("{view}"))
        .iter()
        .map(format_state)
        .collect::<Vec<_>>()
        .join(", ")
}
