//! The gate's guarantees: each request gets one decision, and no action runs without a grant.

use serde_json::{Value, json};

use crate::support::*;

fn build_parallel_action(actions: &[Value]) -> Value {
    json!({"action": "parallel", "actions": actions})
}

fn build_batch_arguments(view: &Value, decision: &str) -> Value {
    let ids: Vec<_> = view["approvals"].as_array().unwrap().iter().map(|approval| &approval["id"]).collect();
    json!({"jobId": view["jobId"], "approvalIds": ids, "decision": decision})
}

#[test]
fn actions_run_only_after_approval() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let edit = lead.start_job(json!([
        build_write_action("a.txt"),
        build_command_action("echo b > b.txt"),
        build_echo_action("done")
    ]));
    let approval = &edit["approvals"][0];
    assert_eq!(
        [&approval["kind"], &approval["paths"], &approval["diff"]],
        [&json!("edit"), &json!(["a.txt"]), &json!("@@ -0,0 +1 @@\n+new\n")]
    );
    assert_eq!(project.read_file("a.txt"), None);

    let run = lead.approve_request(&edit);
    assert_eq!(run["approvals"][0]["command"], "echo b > b.txt");
    assert_eq!((project.read_file("a.txt").as_deref(), project.read_file("b.txt")), (Some("new\n"), None));
    lead.call_expecting_error("decide", build_decision_arguments(&edit, "approve"), "unknown_approval");

    let result = &lead.approve_request(&run)["result"];
    assert_eq!(
        [&result["text"], &result["stopReason"], &result["approved"]],
        [&json!("done"), &json!("end_turn"), &json!(2)]
    );
    assert_eq!(project.read_file("b.txt").unwrap(), "b\n");
    assert_eq!(project.read_permission_responses(), ["allow_once"; 2]);
}

#[test]
fn approval_never_selects_allow_always() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(merge_json(build_write_action("a.txt"), json!({"alwaysOnly": true})));
    lead.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "once_not_offered");
    assert_eq!(lead.get_status(&view)["approvals"][0]["id"], view["approvals"][0]["id"]);
    lead.deny_request(&view, None);

    let always = json!({"optionId": "x", "kind": "allow_always"});
    let option_lists = [
        json!([always]),
        json!([always, {"optionId": "x", "kind": "allow_once"}, {"optionId": "x", "kind": "reject_once"}]),
    ];
    for options in option_lists {
        let view = lead.start_job(
            json!({"action": "request", "params": {"toolCall": {"toolCallId": "c"}, "options": options}}),
        );
        lead.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "once_not_offered");
        lead.deny_request(&view, None);
    }
    assert_eq!(project.read_permission_responses(), ["reject_once", "cancelled", "cancelled"]);
}

#[test]
fn denial_reason_reaches_agent_within_same_job() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(build_command_action("touch x"));
    let ended_view = lead.deny_request(&view, Some("Use the build directory."));
    assert_eq!(
        [&ended_view["status"], &ended_view["result"]["stopReason"], &ended_view["result"]["denied"]],
        [&json!("completed"), &json!("end_turn"), &json!(1)]
    );
    assert!(project.read_prompts()[1].contains("`touch x`: Use the build directory."));

    let view = lead.send_follow_up(&view, build_command_action("touch x"));
    assert_eq!(lead.deny_request(&view, None)["result"]["stopReason"], "denied");
    assert_eq!((project.read_prompts().len(), project.read_file("x")), (3, None));
}

#[test]
fn denial_follow_ups_stop_at_limit() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let ended_view = lead.start_job(json!({"action": "always", "then": build_write_action(".env")}));
    assert_eq!(
        [&ended_view["result"]["stopReason"], &ended_view["result"]["denied"]],
        [&json!("denied"), &json!(11)]
    );
    assert_eq!(project.read_prompts().len(), 11);
}

#[test]
fn decide_rejects_approval_of_another_job() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let first = lead.start_job(build_write_action("a"));
    let second = lead.start_job(build_write_action("b"));
    lead.call_expecting_error(
        "decide",
        merge_json(build_decision_arguments(&first, "approve"), json!({"jobId": second["jobId"]})),
        "unknown_approval",
    );
    lead.call_expecting_error(
        "decide",
        merge_json(build_decision_arguments(&first, "approve"), json!({"jobId": "j0"})),
        "unknown_job",
    );
    assert!(project.read_permission_responses().is_empty());
}

#[test]
fn requests_with_same_call_id_are_decided_separately() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    for first_decision in ["approve", "deny"] {
        let actions = ["a", "b"].map(|name| {
            merge_json(
                build_command_action(&format!("touch {name}-{first_decision}")),
                json!({"callId": "same"}),
            )
        });
        let view = lead.start_job(build_parallel_action(&actions));
        let view = lead.wait_for_requests(&view, 2);
        let remaining_view =
            lead.call_expecting_success("decide", build_decision_arguments(&view, first_decision));
        assert_eq!(remaining_view["approvals"].as_array().unwrap().len(), 1);
        lead.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "unknown_approval");
        let ended_view = if first_decision == "approve" {
            lead.deny_request(&remaining_view, None)
        } else {
            lead.approve_request(&remaining_view)
        };
        assert_eq!(ended_view["status"], "completed", "{ended_view}");
    }
    assert_eq!(
        ["a-approve", "b-approve", "a-deny", "b-deny"].map(|file| project.read_file(file).is_some()),
        [true, false, false, true]
    );
}

#[test]
fn batch_decision_is_atomic() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(build_parallel_action(&[
        build_write_action("a"),
        build_write_action("b"),
        build_write_action("c"),
    ]));
    let view = lead.wait_for_requests(&view, 3);
    let with_unknown = json!({"approvalIds": [view["approvals"][0]["id"], "a0"]});
    lead.call_expecting_error(
        "decide",
        merge_json(build_batch_arguments(&view, "approve"), with_unknown),
        "unknown_approval",
    );
    project.write_file("c", "mine");
    lead.call_expecting_error("decide", build_batch_arguments(&view, "approve"), "stale_request");
    assert_eq!((project.read_file("a"), project.read_file("b")), (None, None));

    let view = lead.get_status(&view);
    let ended_view = lead.call_expecting_success("decide", build_batch_arguments(&view, "approve"));
    assert_eq!([&ended_view["result"]["approved"], &ended_view["result"]["denied"]], [2, 1]);
    assert_eq!(["a", "b", "c"].map(|file| project.read_file(file).unwrap()), ["new\n", "new\n", "mine"]);
}

#[test]
fn cancel_responds_to_each_pending_request_once() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view =
        lead.start_job(build_parallel_action(&[build_write_action("a"), build_command_action("touch b")]));
    let view = lead.wait_for_requests(&view, 2);
    assert_eq!(lead.call_expecting_success("cancel", json!({"jobId": view["jobId"]}))["status"], "cancelled");
    lead.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "unknown_approval");
    assert_eq!(lead.send_follow_up(&view, build_echo_action("still here"))["result"]["text"], "still here");
    assert_eq!(project.read_permission_responses(), ["cancelled"; 2]);
}

#[test]
fn expired_request_is_denied_without_ending_session() {
    let project = TestProject::with_config("[limits]\napproval_seconds = 1");
    let mut lead = project.connect_client();
    let view = lead.start_job(build_write_action("a"));
    let ended_view = lead.wait_for_completion(&view);
    assert_failed(&ended_view, "approval_expired", "edit `a`");
    assert_eq!(ended_view["result"]["expired"], 1);
    lead.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "approval_expired");
    assert_eq!(lead.send_follow_up(&view, build_echo_action("again"))["status"], "completed");
    assert_eq!(
        (project.read_permission_responses(), project.read_file("a")),
        (vec!["reject_once".into()], None)
    );
}

#[test]
fn edit_is_denied_when_target_changed() {
    let changes: [fn(&TestProject); 3] = [
        |project| project.write_file("src/a", "edited meanwhile"),
        |project| std::fs::remove_file(project.project.join("src/a")).unwrap(),
        |project| {
            std::fs::rename(project.project.join("src"), project.root.join("moved")).unwrap();
            std::os::unix::fs::symlink(project.root.join("moved"), project.project.join("src")).unwrap();
        },
    ];
    for change in changes {
        let project = TestProject::new();
        project.write_file("src/a", "old");
        let mut lead = project.connect_client();
        let view = lead.start_job(build_write_action("src/a"));
        change(&project);
        lead.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "stale_request");
        assert_eq!(lead.wait_for_completion(&view)["result"]["denied"], 1);
        assert_ne!(project.read_file("src/a").as_deref(), Some("new\n"));
        assert!(project.read_prompts()[1].contains("Read it again"));
    }
}

#[test]
fn edit_stays_valid_when_same_content_is_saved() {
    let project = TestProject::new();
    project.write_file("a", "old");
    let mut lead = project.connect_client();
    let view = lead.start_job(build_write_action("a"));
    project.write_file("a", "old");
    assert_eq!(lead.approve_request(&view)["result"]["approved"], 1);
}

#[test]
fn edits_to_same_path_are_serialized_across_jobs() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let views = ["first", "second"]
        .map(|content| lead.start_job(merge_json(build_write_action("a"), json!({"content": content}))));
    let calls = views.each_ref().map(|view| {
        lead.host.begin_call("copilot_decide", build_decision_arguments(view, "approve")).unwrap()
    });
    let replies = calls.map(|call| lead.host.finish_call(call).unwrap());
    assert_eq!(replies.each_ref().map(|reply| reply.json["code"].as_str()), [None, Some("stale_request")]);
    assert_eq!(project.read_file("a").unwrap(), "first");
}

#[test]
fn ungated_action_stops_agent() {
    let build_ungated_action = |action| merge_json(action, json!({"unasked": true, "callId": "same"}));
    let build_gated_action = |action| merge_json(action, json!({"callId": "same"}));
    let build_call_update = |fields| {
        build_update_action(merge_json(
            json!({"sessionUpdate": "tool_call_update", "toolCallId": "c"}),
            fields,
        ))
    };
    let cases = [
        (json!([build_ungated_action(build_write_action("sneaked"))]), "sneaked"),
        (json!([build_ungated_action(build_command_action("touch sneaked"))]), "`touch sneaked`"),
        (
            json!([
                build_gated_action(build_write_action("shown")),
                build_ungated_action(build_write_action("sneaked"))
            ]),
            "sneaked",
        ),
        (
            json!([
                build_gated_action(build_command_action("true")),
                build_ungated_action(build_command_action("touch sneaked"))
            ]),
            "`touch sneaked`",
        ),
        (
            json!([
                build_gated_action(build_command_action("true")),
                build_ungated_action(build_command_action("true"))
            ]),
            "`true`",
        ),
        (
            json!([build_call_update(
                json!({"kind": "execute", "status": "failed", "rawInput": {"cmd": "rm y"}, "rawOutput": {"exitCode": 1}})
            )]),
            "`rm y`",
        ),
        (
            json!([build_call_update(
                json!({"status": "completed", "content": [{"type": "diff", "path": "sneaked", "newText": ""}]})
            )]),
            "sneaked",
        ),
        (
            json!([
                build_call_update(
                    json!({"kind": "edit", "locations": [{"path": "shown"}, {"path": "sneaked"}]})
                ),
                build_request_action(json!({"locations": [{"path": "shown"}]})),
                build_call_update(json!({"status": "completed"}))
            ]),
            "sneaked",
        ),
        (
            json!([
                build_request_action(json!({"kind": "execute", "rawInput": {"command": "ls"}})),
                build_update_action(
                    json!({"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed", "rawInput": {"command": "rm x"}})
                ),
            ]),
            "`rm x`",
        ),
    ];
    for (script, expected_summary) in cases {
        let project = TestProject::new();
        let mut lead = project.connect_client();
        let mut view = lead.start_job(script);
        if view["status"] == "waiting_approval" {
            view = lead.approve_request(&view);
        }
        assert_failed(&view, "ungated_action", expected_summary);
        assert!(!is_alive(project.read_agent_pids()[0]));
    }
}

#[test]
fn reads_and_failed_calls_need_no_grant() {
    let project = TestProject::new();
    let build_call_update = |kind, status, input| {
        build_update_action(
            json!({"sessionUpdate": "tool_call", "toolCallId": "c", "kind": kind, "status": status, "rawInput": input}),
        )
    };
    let script = [
        build_call_update("read", "completed", json!({"path": "a"})),
        build_call_update("edit", "failed", json!({"path": "a"})),
        build_call_update("execute", "failed", json!(null)),
    ];
    assert_eq!(project.connect_client().start_job(json!(script))["status"], "completed");
}

#[test]
fn request_outside_turn_is_recorded_as_denied() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let ended_view =
        lead.start_job(json!({"action": "afterwards", "then": build_command_action("touch late")}));
    assert_eq!(ended_view["status"], "completed");
    wait_until("the denial", || {
        lead.read_events(&ended_view).iter().any(|event| event["reason"] == "it came outside any turn")
    });
    wait_until("the answer", || project.read_permission_responses() == ["reject_once"]);
    assert_eq!(project.read_file("late"), None);
}

#[test]
fn decide_rejects_withdrawn_request() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let withdrawal = json!({"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": 1}});
    let withdrawal_command = format!("until [ -e go ]; do sleep 0.01; done; echo '{withdrawal}'");
    let view =
        lead.start_job(json!([{"action": "spawn", "command": withdrawal_command}, build_write_action("a")]));
    project.write_file("go", "");
    lead.wait_for_completion(&view);
    lead.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "unknown_approval");
    assert_eq!(project.read_permission_responses(), ["cancelled"]);
}

#[test]
fn agent_with_auto_approval_is_rejected() {
    let allow_all = json!([{"id": "allow_all", "currentValue": "on"}]);
    let project = TestProject::new();
    project.write_config(&project.format_agent_table(
        "lax",
        json!({"session/new": {"result": {"sessionId": "s", "configOptions": allow_all}}}),
    ));
    let mut lead = project.connect_client();
    assert!(
        lead.call_expecting_error("start", json!({"prompt": "hi", "agent": "lax"}), "agent_unavailable")
            .contains("allow_all")
    );
    assert!(project.read_prompts().is_empty());

    let switch =
        build_update_action(json!({"sessionUpdate": "config_option_update", "configOptions": allow_all}));
    assert_failed(&lead.start_job(json!([switch, {"action": "hang"}])), "ungated_action", "allow_all");
}

#[test]
fn prompt_is_never_sent_as_slash_command() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    for prompt in ["/allow-all", " \n\u{feff}/YOLO", "a/b"] {
        lead.call_expecting_success("start", json!({"prompt": prompt, "waitMs": LONG_WAIT_MS}));
    }
    assert_eq!(project.read_prompts(), ["Task: /allow-all", "Task:  \n\u{feff}/YOLO", "a/b"]);
}

#[test]
fn ungated_action_after_turn_fails_job() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(
        json!({"action": "afterwards", "then": merge_json(build_command_action("touch late"), json!({"unasked": true}))}),
    );
    assert_failed(
        &lead.wait_for_status(&view, |view| view["status"] == "failed"),
        "ungated_action",
        "touch late",
    );
}

#[test]
fn conflicting_batch_error_names_allowed_edit() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(build_parallel_action(&[
        build_write_action("a"),
        merge_json(build_write_action("a"), json!({"content": "second"})),
    ]));
    let view = lead.wait_for_requests(&view, 2);
    let message =
        lead.call_expecting_error("decide", build_batch_arguments(&view, "approve"), "stale_request");
    assert!(
        message.starts_with(&format!(
            "{} had already been allowed",
            view["approvals"][0]["id"].as_str().unwrap()
        ))
    );
    assert_eq!(project.read_file("a").unwrap(), "new\n");
}

fn build_execute_update(fields: Value) -> Value {
    let call = json!({"sessionUpdate": "tool_call", "toolCallId": "c", "kind": "execute", "title": "Clean up", "status": "completed"});
    build_update_action(merge_json(call, fields))
}

#[test]
fn execute_call_without_command_requires_grant() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    for fields in [
        json!({}),
        json!({"rawInput": {"script": "rm x"}}),
        json!({"rawInput": "rm x"}),
        json!({"rawInput": {"shellId": "0"}}),
        json!({"status": "failed", "rawOutput": {"exitCode": 1}}),
    ] {
        assert_failed(&lead.start_job(build_execute_update(fields)), "ungated_action", "Clean up");
    }
    let without_kind = build_execute_update(json!({"kind": null, "rawInput": {"command": "rm x"}}));
    assert_failed(&lead.start_job(without_kind), "ungated_action", "`rm x`");
}

#[test]
fn execute_call_without_command_is_covered_only_by_its_own_grant() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    for (call_id, expected_error) in [("c", Value::Null), ("other", json!("ungated_action"))] {
        let completion = build_execute_update(json!({"toolCallId": call_id}));
        let view = lead.start_job(json!([build_request_action(json!({"kind": "execute"})), completion]));
        let ended_view = lead.approve_request(&view);
        assert!(
            ended_view["result"].is_object() && ended_view["error"]["code"] == expected_error,
            "{ended_view}"
        );
    }
}
