//! Tests that `import` converts supported settings, reports unsupported settings, and never broadens an allow
//! rule.

mod claude;
mod codex;
mod flow;
mod isolation;
mod writing;

use serde_json::Value;

use crate::support::*;

const PROJECT_FILE: &str = ".copilot-supervisor/config.toml";

/// Writes and trusts the import, and checks that a second import adds nothing.
#[track_caller]
fn run_import(project: &TestProject, tool: &str) -> Value {
    let report = project.run_cli(&["import", tool, "--write", "--json"]).parse_json();
    let written = project.read_file(PROJECT_FILE);
    assert_eq!(project.run_cli(&["import", tool, "--write", "--json"]).parse_json()["written"], false);
    assert_eq!(project.read_file(PROJECT_FILE), written);
    if written.is_some() {
        assert_eq!(project.run_as_human(&["trust"]).status, 0);
    }
    report
}

/// Each case consists of the expected decision, the flag of `policy check`, and the flag's value.
#[track_caller]
pub fn assert_cli_decisions(project: &TestProject, cases: &[(&str, &str, &str)]) {
    for (expected, flag, subject) in cases {
        let decision = project.run_cli(&["policy", "check", flag, subject]).stdout;
        assert_eq!(decision.lines().next(), Some(*expected), "{subject}: {decision}");
    }
}

#[track_caller]
fn assert_skipped(report: &Value, item: &str, reason: &str) {
    let contains_text = |note: &Value, key: &str, text: &str| note[key].as_str().unwrap().contains(text);
    let notes = report["leftOut"].as_array().unwrap();
    assert!(
        notes.iter().any(|note| contains_text(note, "item", item) && contains_text(note, "why", reason)),
        "{item}: {report:#}"
    );
}

fn create_project_with_permissions(permissions: Value) -> TestProject {
    let project = TestProject::new();
    project.write_file(".claude/settings.json", serde_json::json!({"permissions": permissions}).to_string());
    project
}
