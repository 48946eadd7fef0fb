//! Builds prompts that script Copilot's model.

use std::path::Path;

use serde_json::{Value, json};

pub fn build_script(steps: impl IntoIterator<Item = Value>) -> String {
    json!({"script": Vec::from_iter(steps)}).to_string()
}

/// Builds a script that makes `calls` sequentially, and then answers "done".
pub fn build_sequential_script(calls: impl IntoIterator<Item = Value>) -> String {
    build_script(calls.into_iter().map(|call| build_parallel_step([call])))
}

/// Builds a script that makes one call, and then answers with its result.
pub fn build_echo_script(call: Value) -> String {
    build_script([build_parallel_step([call]), json!({"echo": true})])
}

pub fn build_text_script(text: &str) -> String {
    build_script([json!({"text": text})])
}

/// Builds a step that makes `calls` in parallel.
pub fn build_parallel_step(calls: impl IntoIterator<Item = Value>) -> Value {
    json!({"tools": Vec::from_iter(calls)})
}

pub fn build_tool_call(name: &str, args: Value) -> Value {
    json!({"name": name, "args": args})
}

pub fn build_bash_call(command: &str) -> Value {
    build_tool_call("bash", json!({"command": command, "description": "A harmless step"}))
}

pub fn build_create_call(path: impl AsRef<Path>, text: &str) -> Value {
    build_tool_call("create", json!({"path": path.as_ref(), "file_text": text}))
}

pub fn build_edit_call(path: impl AsRef<Path>, old: &str, new: &str) -> Value {
    build_tool_call("edit", json!({"path": path.as_ref(), "old_str": old, "new_str": new}))
}

pub fn build_view_call(path: impl AsRef<Path>) -> Value {
    build_tool_call("view", json!({"path": path.as_ref()}))
}

/// Copilot offers this model `apply_patch` and `rg` instead of `create`, `edit` and `grep`.
pub const PATCHING_MODEL: &str = "gpt-5.4";

pub fn build_patch_call(body: &str) -> Value {
    build_tool_call("apply_patch", format!("*** Begin Patch\n{body}\n*** End Patch\n").into())
}
