//! Tests that rules allow only fully analyzed requests, and that restrictions match every detectable form.

mod arguments;
mod boundaries;
mod commands;
mod conditions;
mod derived;
mod equivalents;
mod explanations;
mod loading;
mod parser_limits;
mod paths;
mod read_only;
mod reporting;
mod scope;
mod tuning;

use std::sync::Arc;

use copilot_supervisor::internal::{ConfigSnapshot, RuntimeContext, SessionScope};
use copilot_supervisor::{Kind, Options};
pub use equivalents::assert_command_decisions;
use serde_json::json;

use crate::support::*;

/// Loads the project's configuration, for evaluating requests in this process.
pub fn load_config_snapshot(project: &TestProject) -> Arc<ConfigSnapshot> {
    let options = Options {
        project_root: Some(project.project.clone()),
        state_dir: Some(project.state.clone()),
        config_file: Some(project.get_config_path()),
        ..Options::default()
    };
    RuntimeContext::load_context(&options).unwrap().config_reloader.load_snapshot().unwrap()
}

/// Checks each `(subject, expected)`. `expected` is a decision, optionally followed by text that the
/// explanation must contain.
#[track_caller]
fn assert_decisions(project: &TestProject, kind: Kind, cases: &[(&str, &str)]) {
    assert_decisions_in_scope(project, &SessionScope::default(), kind, cases);
}

#[track_caller]
fn assert_decisions_in_scope(
    project: &TestProject,
    scope: &SessionScope,
    kind: Kind,
    cases: &[(&str, &str)],
) {
    let policy = &load_config_snapshot(project).policy;
    let mut mismatches = Vec::new();
    for (subject, expected) in cases {
        let request = policy.context.build_request(kind, subject);
        let explanation = json!(policy.explain_request_in_scope(&policy.context, scope, "fixture", &request));
        let (decision, expected_text) = expected.split_once(' ').unwrap_or((expected, ""));
        if explanation["decision"] != decision || !explanation.to_string().contains(expected_text) {
            mismatches.push(format!("{subject:?}: expected {expected}, got {explanation}"));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[track_caller]
fn assert_same_decision(project: &TestProject, expected: &str, commands: &[&str]) {
    assert_decisions(
        project,
        Kind::Execute,
        &commands.iter().map(|command| (*command, expected)).collect::<Vec<_>>(),
    );
}
