//! Scripts for the fixture agent, and generated configuration.

use std::ops::Range;

use serde_json::{Value, json};

/// One output chunk has 32 bytes.
pub const CHUNK: &str = "chunk-000000 lorem ipsum dolor.\n";
const CHUNKS_PER_REQUEST: usize = 20;
const EDIT_LINE_COUNT: usize = 12;

/// A request of the agent. Even indexes are edits, and odd indexes are commands.
pub enum WorkloadStep {
    Edit { file: String, content: String },
    Command(String),
}

impl WorkloadStep {
    pub fn from_index(index: usize) -> Self {
        if index % 2 == 1 {
            return Self::Command(format!("cargo test --package demo case_{index}"));
        }
        Self::Edit { file: format!("f{index}.txt"), content: generate_code(index, EDIT_LINE_COUNT) }
    }
}

pub fn build_greeting_script() -> Value {
    build_echo_action("Hello.")
}

pub fn build_stream_script(chunk_count: usize) -> Value {
    json!({"action": "echo", "message": CHUNK, "repeat": chunk_count})
}

/// Builds a script with one request per step, some text before each request, and a final message.
/// Edits are written, and commands are only reported as run.
pub fn build_approval_script(steps: Range<usize>) -> Value {
    let last_message = build_echo_action(&format!("DONE turn=1 allowed={} denied=0", steps.len()));
    let build_step_actions = |index| {
        let request = match WorkloadStep::from_index(index) {
            WorkloadStep::Edit { file, content } => {
                json!({"action": "write", "title": "Create file", "file": file, "content": content})
            }
            WorkloadStep::Command(command) => {
                json!({"action": "command", "title": format!("Run tests {index}"), "command": command, "pretend": true})
            }
        };
        (0..CHUNKS_PER_REQUEST)
            .map(move |chunk_index| build_echo_action(&format!("step{index}w{chunk_index} ")))
            .chain([request])
    };
    steps.flat_map(build_step_actions).chain([last_message]).collect()
}

pub fn format_allow_rule(command: &str) -> String {
    format!("[[rules]]\ndecision = 'allow'\ncommand = '{command}'\n")
}

/// Builds a configuration with command rules and path rules in equal parts. The commands share one
/// program, so that the index by program cannot narrow the candidate rules.
pub fn build_rules_config(count: usize) -> String {
    let format_rule = |index: usize| {
        let (decision, condition) = match index % 6 {
            0 | 2 => ("allow", format!("command = 'cargo task{index}'")),
            4 => ("deny", format!("command = 'cargo task{index} --force'")),
            1 => ("allow", format!("kind = 'edit'\npaths = 'src/module{index}/**/*.rs'")),
            3 => ("deny", format!("paths = 'private{index}/**'")),
            _ => ("human", format!("kind = 'edit'\npaths = '**/*.kind{index}'")),
        };
        format!("[[rules]]\ndecision = '{decision}'\n{condition}\n")
    };
    format!("presets = ['read-only']\n{}", (0..count).map(format_rule).collect::<String>())
}

/// Generates lines of about 32 bytes, whose content depends on `index`.
pub fn generate_code(index: usize, line_count: usize) -> String {
    (0..line_count).map(|line| format!("let value_{line} = compute({index}, {line});\n")).collect()
}

fn build_echo_action(message: &str) -> Value {
    json!({"action": "echo", "message": message})
}
