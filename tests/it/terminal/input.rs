//! Tests prompts on stdin, and case-insensitive enumerated values.

use std::fs::{self, File};

use serde_json::json;

use crate::support::*;

fn run_with_stdin(test_project: &TestProject, arguments: &[&str], input: impl AsRef<[u8]>) -> CommandOutput {
    let path = test_project.root.join("stdin");
    fs::write(&path, input).unwrap();
    test_project.build_command().args(arguments).stdin(File::open(path).unwrap()).output().unwrap().into()
}

#[test]
fn dash_argument_reads_prompt_from_stdin() {
    for arguments in [
        &["run", "-"][..],
        &["agent", "spawn", "--task", "-"],
        &["loop", "run", "name", "--task", "-", "--max-iterations", "1"],
        &["swarm", "run", "--task", "-", "--topology", "sequential", "--agents", "coder"],
    ] {
        let test_project = TestProject::new();
        run_with_stdin(&test_project, arguments, "\u{feff}Fix it\r\n");
        let log = test_project.read_agent_log();
        let blocks = log.iter().find_map(|message| message["params"]["prompt"].as_array()).unwrap();
        assert_eq!(blocks.last().unwrap()["text"], "Fix it", "{arguments:?}");
    }
}

#[test]
fn invalid_stdin_starts_no_job() {
    let test_project = TestProject::new();
    for input in [b" \n".to_vec(), vec![0xff], vec![b'x'; 20 << 20]] {
        let output = run_with_stdin(&test_project, &["run", "-"], input);
        assert!(output.status == 2 && output.stderr.contains("stdin"), "{}", output.stderr);
    }
    assert_eq!(test_project.read_agent_pids(), [0; 0]);
}

#[test]
fn flag_values_ignore_letter_case() {
    let test_project = TestProject::new();
    let script = build_write_action("a.txt").to_string();
    let view = test_project
        .run_cli(&["run", "--access", "Staged", "--on-ask", "DENY", "--type", "Coder", "--json", &script]);
    assert!(view.parse_json()["result"]["changeSetHash"].is_string());
    assert_eq!(test_project.read_audit_log(&["--decision", "Allow", "--kind", "EDIT"]).len(), 1);
    assert_eq!(
        test_project.run_cli(&["usage", "--by", "Agent,MODEL", "--json"]).parse_json()["items"][0]["jobs"],
        1
    );

    let mut client = TestClient::from_command(test_project.build_command().args([
        "--approver",
        "Human",
        "--toolsets",
        "ALL",
    ]));
    assert_eq!(client.start_job(build_write_action("b.txt"))["approvals"][0]["needs"], "human");
    assert_eq!(test_project.run_cli(&["install", "Claude", "--print", "--", "--toolsets", "All"]).status, 0);
}

#[test]
fn configuration_values_ignore_letter_case() {
    let rules = format_rule("Deny", "kind = ['Execute']\nrisk = 'NETWORK'\nagent = 'Fixture'");
    let test_project = TestProject::with_config(&format!(
        "presets = ['Read-Only']\n{rules}{}",
        format_sandbox_table("Auto")
    ));
    for (command, expected) in [("curl example.invalid", "deny"), ("ls", "allow")] {
        assert_eq!(
            test_project.run_cli(&["policy", "check", "--command", command, "--json"]).parse_json()["decision"],
            expected
        );
    }
}

#[test]
fn plan_values_ignore_letter_case() {
    let test_project = TestProject::new();
    let phases = json!([
        {"id": "a", "description": "A", "agentType": "Coder", "agent": "FIXTURE", "access": "Read"},
        {"id": "b", "description": "B", "type": "Swarm", "topology": "Mesh", "dependsOn": "A", "agents": ["Analyst"]},
    ]);
    test_project.write_file("plan.yaml", json!({"phases": phases}).to_string());
    let output = test_project.run_cli(&["exec", "plan.yaml", "--json"]);
    assert_eq!(output.parse_json()["status"], "completed", "{}", output.stderr);
    let outline = test_project.run_cli(&["exec", "plan.yaml", "--dry-run", "--format", "Text"]).stdout;
    assert!(outline.contains("coder") && outline.contains("analyst"), "{outline}");
}

#[test]
fn tool_arguments_ignore_letter_case() {
    let test_project = TestProject::new();
    let mut client = test_project.connect_client();
    let view =
        client.start_job_with(build_write_action("a.txt"), json!({"access": "WRITE", "agent": "Fixture"}));
    assert_eq!(
        client.call_expecting_success("decide", build_decision_arguments(&view, "Approve"))["status"],
        "completed"
    );
}

#[test]
fn syntax_error_reports_no_break_space() {
    let test_project = TestProject::new();
    test_project.write_file("plan.yaml", "version:\u{a0}1\nphases: []\n");
    test_project.write_file("other.toml", "\npresets =\u{a0}[]\n");
    for (file, location) in [("plan.yaml", "Line 1"), ("other.toml", "Line 2")] {
        let report = test_project.run_cli(&["validate", file]).stdout;
        assert!(report.contains(location) && report.contains("U+00A0"), "{report}");
    }
}
