//! Delegation trees: limits, requests of children, and cancellation.

use serde_json::{Value, json};

use crate::support::{
    TestClient, TestProject, assert_failed, build_echo_action, build_tool_action, build_write_action,
    get_job_id, get_result_text, is_alive, merge_json, wait_until,
};

fn build_delegate_action(script: Value) -> Value {
    build_tool_action("delegate_task", json!({"role": "analysis", "task": script.to_string()}))
}

fn build_concurrent_action(scripts: &[Value]) -> Value {
    json!({"action": "together", "scripts": scripts})
}

fn start_tree(project: &TestProject, script: Value, extra_fields: Value) -> (TestClient, Value) {
    let mut client = TestClient::from_command(project.build_command().arg("--toolsets=all"));
    let view = client
        .call_expecting_success("orchestrate", merge_json(json!({"task": script.to_string()}), extra_fields));
    (client, view)
}

fn list_node_statuses(view: &Value) -> Vec<&str> {
    view["nodes"].as_array().into_iter().flatten().map(|node| node["status"].as_str().unwrap()).collect()
}

#[test]
fn node_at_max_depth_cannot_delegate() {
    let project = TestProject::new();
    let (_, view) = start_tree(
        &project,
        build_delegate_action(build_delegate_action(json!([
            build_echo_action("leaf: "),
            build_delegate_action(build_echo_action("too deep"))
        ]))),
        json!({}),
    );
    assert!(get_result_text(&view).contains("leaf: There is no server"), "{view}");
    assert_eq!(list_node_statuses(&view), ["completed"; 2]);
    assert_eq!(
        [&view["nodes"][0]["parentJobId"], &view["nodes"][1]["parentJobId"]],
        [&view["jobId"], &view["nodes"][0]["jobId"]]
    );
    assert!(project.read_agent_pids().into_iter().all(|pid| !is_alive(pid)));
    assert_eq!(project.read_audit_log(&["--decision", "allow"]).len(), 2);
}

#[test]
fn tree_limits_apply_to_all_nodes() {
    let project = TestProject::new();
    let five_delegations = build_concurrent_action(&vec![build_delegate_action(build_echo_action("hi")); 5]);
    let (mut client, view) = start_tree(&project, five_delegations, json!({"maxNodes": 3}));
    assert_eq!(list_node_statuses(&view), ["completed"; 2]);
    assert_eq!(
        client
            .read_all_pages(json!({"jobId": get_job_id(&view), "part": "output"}))
            .matches("limit_reached")
            .count(),
        3
    );

    // The fixture reports 110 tokens for a turn.
    let (_, view) = start_tree(
        &project,
        json!(vec![build_delegate_action(build_echo_action("hi")); 5]),
        json!({"maxTokens": 200}),
    );
    assert_failed(&view, "budget_exceeded", "220 tokens");
    assert_eq!(list_node_statuses(&view).len(), 2);

    let (mut client, view) =
        start_tree(&project, build_delegate_action(json!({"action": "hang"})), json!({"timeoutSeconds": 2}));
    assert_failed(&view, "timed_out", "2 s");
    assert_eq!(list_node_statuses(&view), ["cancelled"]);
    for limits in [json!({"maxDepth": 4}), json!({"maxNodes": 0})] {
        client.call_expecting_error(
            "orchestrate",
            merge_json(json!({"task": "hi"}), limits),
            "invalid_argument",
        );
    }
}

#[test]
fn cancelling_root_terminates_nodes_including_starting_ones() {
    for started_count in [2, 5] {
        let project = TestProject::with_config("[limits]\ncancel_grace_seconds = 0");
        let branch = build_delegate_action(build_delegate_action(json!({"action": "hang", "deaf": true})));
        let (mut client, view) =
            start_tree(&project, build_concurrent_action(&[branch.clone(), branch]), json!({"waitMs": 0}));
        wait_until("the nodes", || project.read_agent_pids().len() >= started_count);
        let view = client.call_expecting_success("cancel", json!({"jobId": get_job_id(&view)}));
        assert!(
            view["status"] == "cancelled"
                && list_node_statuses(&view).iter().all(|status| *status == "cancelled"),
            "{view}"
        );
        assert!(project.read_agent_pids().into_iter().all(|pid| !is_alive(pid)));
        assert_eq!(client.call_expecting_success("status", json!({}))["jobs"], json!([]));
    }
}

#[test]
fn root_shows_and_resolves_requests_of_children() {
    let project = TestProject::new();
    let question_action = build_tool_action("ask", json!({"question": "Why?"}));
    let script = json!([
        build_concurrent_action(&[
            build_delegate_action(build_write_action("a")),
            build_delegate_action(build_write_action("b"))
        ]),
        build_delegate_action(question_action)
    ]);
    let (mut client, view) = start_tree(&project, script, json!({"access": "write"}));
    let view = client.wait_for_requests(&view, 2);
    assert!(
        view["approvals"][0]["from"].as_str().unwrap().starts_with("analysis") && view["attention"].is_null()
    );
    let build_approval_of_both = |second: &Value| json!({"jobId": get_job_id(&view), "decision": "approve", "approvalIds": [view["approvals"][0]["id"], second]});
    client.call_expecting_error("decide", build_approval_of_both(&json!("unknown")), "unknown_approval");
    assert!(project.read_permission_responses().is_empty());
    let next = client.call_expecting_success("decide", build_approval_of_both(&view["approvals"][1]["id"]));
    client.call_expecting_success(
        "steer",
        json!({"jobId": get_job_id(&view), "questionId": next["questions"][0]["id"], "message": "Because."}),
    );
    assert!(
        get_result_text(&client.wait_for_completion(&view)).contains("Because.")
            && project.read_file("a").and(project.read_file("b")).is_some()
    );
}

#[test]
fn delegate_task_rejects_unknown_risk() {
    let call =
        build_tool_action("delegate_task", json!({"role": "review", "task": "hi", "risk": "critical"}));
    let (_, view) = start_tree(&TestProject::new(), call, json!({}));
    assert!(get_result_text(&view).contains("critical") && list_node_statuses(&view).is_empty(), "{view}");
}

#[test]
fn child_access_does_not_exceed_parent_access() {
    for access in ["none", "read", "staged"] {
        let project = TestProject::new();
        let (_, view) =
            start_tree(&project, build_delegate_action(build_write_action("a")), json!({"access": access}));
        assert!(
            view["status"] == "completed" && project.read_permission_responses() == ["reject_once"],
            "{view}"
        );
    }
}

#[test]
fn delegate_task_values_ignore_letter_case() {
    let arguments = json!({"role": "Analysis", "task": "hi", "complexity": "SMALL", "risk": "Low"});
    let (_, view) = start_tree(&TestProject::new(), build_tool_action("delegate_task", arguments), json!({}));
    assert_eq!(list_node_statuses(&view), ["completed"], "{view}");
}
