//! Tests plans that a lead runs with `copilot_run_plan`.

use serde_json::{Value, json};

use super::{build_dependencies, build_file_action, build_phase, format_phase_states};
use crate::support::{
    TestClient, TestProject, build_command_action, build_echo_action, get_job_id, is_alive, wait_until,
};

fn connect_with_all_tools(project: &TestProject) -> TestClient {
    TestClient::from_command(project.build_command().arg("--toolsets=all"))
}

fn build_approve_all_arguments(view: &Value) -> Value {
    let ids: Vec<_> = view["approvals"].as_array().unwrap().iter().map(|approval| &approval["id"]).collect();
    json!({"jobId": get_job_id(view), "decision": "approve", "approvalIds": ids})
}

#[test]
fn run_plan_shows_all_phases_and_requests_in_one_job() {
    let project = TestProject::new();
    project.write_plan(&[
        build_phase("a", build_command_action("echo a > a.txt"), json!({})),
        build_phase("b", build_command_action("echo b > b.txt"), json!({})),
        build_phase(
            "c",
            build_file_action("c.txt", "c"),
            json!({"dependsOn": ["a", "b"], "verify": "cat a.txt b.txt c.txt"}),
        ),
    ]);
    let mut client = connect_with_all_tools(&project);
    assert_eq!(
        client.call_expecting_success("run_plan", json!({"file": "plan.yaml", "dryRun": true}))["waves"],
        json!([["a", "b"], ["c"]])
    );
    let start_arguments = json!({"file": "plan.yaml", "requestId": "r"});
    let view = client.call_expecting_success("run_plan", start_arguments.clone());
    let view = client.wait_for_requests(&view, 2);
    assert_eq!(format_phase_states(&view), "a running 1, b running 1, c pending 0");
    assert_eq!(client.call_expecting_success("run_plan", start_arguments)["jobId"], view["jobId"]);
    client.call_expecting_error(
        "steer",
        json!({"jobId": get_job_id(&view), "message": "hi"}),
        "invalid_argument",
    );
    let view = client.call_expecting_success("decide", build_approve_all_arguments(&view));
    assert_eq!(view["approvals"][0]["changedFiles"], json!(["c.txt"]), "{view}");
    let view = client.approve_request(&view);
    assert_eq!(format_phase_states(&view), "a completed 1, b completed 1, c completed 1");
    let applied = client.call_expecting_success(
        "apply",
        json!({"jobId": get_job_id(&view), "changeSetHash": view["result"]["changeSetHash"]}),
    );
    assert_eq!(applied["applied"], json!(["a.txt", "b.txt", "c.txt"]));
    assert_eq!(format_phase_states(&project.connect_client().get_status(&view)), format_phase_states(&view));
}

#[test]
fn cancel_stops_all_phases_and_keeps_completed_changes() {
    let project = TestProject::new();
    project.write_plan(&[
        build_phase("a", build_file_action("a.txt", "a"), json!({})),
        build_phase("b", build_command_action("true"), build_dependencies(&["a"])),
        build_phase("c", build_echo_action("c"), build_dependencies(&["b"])),
    ]);
    let mut client = connect_with_all_tools(&project);
    let view = client.call_expecting_success("run_plan", json!({"file": "plan.yaml"}));
    let view = client.call_expecting_success("cancel", json!({"jobId": get_job_id(&view)}));
    assert_eq!(
        (&view["status"], format_phase_states(&view).as_str()),
        (&json!("cancelled"), "a completed 1, b skipped 1, c skipped 0")
    );
    assert!(
        view["result"]["changedFiles"] == json!(["a.txt"])
            && project.read_agent_pids().into_iter().all(|pid| !is_alive(pid))
    );
}

#[test]
fn plan_waits_when_session_limit_is_reached() {
    let project = TestProject::with_config("[limits]\nsessions = 1");
    project.write_plan(&[build_phase("a", build_echo_action("a"), json!({}))]);
    let mut client = connect_with_all_tools(&project);
    let other_job = client.start_job(build_command_action("true"));
    let view = client.call_expecting_success("run_plan", json!({"file": "plan.yaml", "waitMs": 0}));
    client.approve_request(&other_job);
    assert_eq!(format_phase_states(&client.wait_for_completion(&view)), "a completed 1");
}

#[test]
fn run_plan_cannot_bypass_gate() {
    let project = TestProject::new();
    std::fs::write(project.root.join("outside.yaml"), "phases: [{id: a, description: a}]").unwrap();
    let mut client = connect_with_all_tools(&project);
    assert!(
        client
            .call_expecting_error("run_plan", json!({"file": "../outside.yaml"}), "invalid_argument")
            .contains("outside the project")
    );
    project.write_plan(&[build_phase("a", build_echo_action("{}"), json!({"output": ".mcp.json"}))]);
    let view = client.call_expecting_success("run_plan", json!({"file": "plan.yaml"}));
    assert!(
        view["approvals"][0]["needs"] == "human"
            && view["approvals"][0]["diff"].as_str().unwrap().contains("+{}"),
        "{view}"
    );
    assert!(
        client.deny_request(&view, None)["status"] == "failed" && project.read_file(".mcp.json").is_none()
    );
}

#[test]
fn large_plan_view_is_truncated_and_includes_running_phase() {
    let project = TestProject::new();
    let waiting_phases = (0..999).map(|number| {
        build_phase(&format!("waiting-{number}"), build_echo_action("x"), build_dependencies(&["last"]))
    });
    project.write_plan(
        &waiting_phases
            .chain([build_phase("last", build_command_action("true"), json!({}))])
            .collect::<Vec<_>>(),
    );
    let view =
        connect_with_all_tools(&project).call_expecting_success("run_plan", json!({"file": "plan.yaml"}));
    assert!(
        format_phase_states(&view).ends_with("last running 1")
            && view["morePhases"].as_u64() > Some(700)
            && view["approvals"][0].is_object(),
        "{view}"
    );
}

#[test]
fn cancelled_verify_does_not_count_as_failed_attempt() {
    let project = super::create_project();
    let verify = project.write_script("check", "echo > $HOME/.cache/pip/began; exec tail -f /dev/null");
    project.write_plan(&[build_phase("a", build_echo_action("a"), json!({"verify": verify}))]);
    let mut client = connect_with_all_tools(&project);
    let view = client.call_expecting_success("run_plan", json!({"file": "plan.yaml", "waitMs": 0}));
    wait_until("the check", || !project.read_shared_file("began").is_empty());
    assert_eq!(
        format_phase_states(&client.call_expecting_success("cancel", json!({"jobId": get_job_id(&view)}))),
        "a skipped 1"
    );
}
