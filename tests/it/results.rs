//! Tests the result of a terminated job: outcome, text, usage and changed files.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn cancellation_and_timeout_override_agent_stop_reason() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let hang_action = json!({"action": "hang", "reason": "end_turn"});
    let view = lead.start_job_with(hang_action.clone(), json!({"waitMs": 0}));
    assert_eq!(lead.call_expecting_success("cancel", json!({"jobId": view["jobId"]}))["status"], "cancelled");
    assert_failed(&lead.start_job_with(hang_action, json!({"timeoutSeconds": 1})), "timed_out", "1 s");
}

#[test]
fn provider_error_fails_job_with_matching_code() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    for (text, reason, code) in [
        ("Error: 429 Too Many Requests", "end_turn", "rate_limited"),
        ("Error: You have no quota", "end_turn", "quota_exceeded"),
        ("Error: Authentication failed (HTTP 401).", "refusal", "auth_required"),
        ("Error: prompt is too long", "end_turn", "context_exceeded"),
        ("Error: 503 upstream", "refusal", "provider_error"),
        ("I will not.", "refusal", "refused"),
        ("Done.", "new_reason", "protocol_error"),
    ] {
        assert_failed(
            &lead.start_job(json!([build_echo_action("Working."), build_echo_action(text), {"action": "stop", "reason": reason}])),
            code,
            "",
        );
    }
    for answer in [
        json!([build_echo_action("Error: the parser drops the last line.")]),
        json!([
            build_echo_action("I saw "),
            build_echo_action("Error: 429"),
            build_echo_action(" in the log.")
        ]),
    ] {
        assert_eq!(lead.start_job(answer)["status"], "completed");
    }
}

#[test]
fn follow_up_continues_conversation_with_separate_usage() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let first = lead.start_job(build_echo_action("the first"));
    let second = lead.send_follow_up(&first, json!({"action": "recall"}));
    assert!(second["result"]["text"].as_str().unwrap().contains("the first"));
    assert_eq!(
        second["result"]["usage"],
        json!({"inputTokens": 100, "outputTokens": 10, "totalTokens": 110})
    );
    lead.call_expecting_error(
        "start",
        json!({"prompt": "x", "sessionId": first["sessionId"], "agent": "copilot"}),
        "invalid_argument",
    );
}

#[test]
fn output_is_returned_only_once() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let read_call =
        build_update_action(json!({"sessionUpdate": "tool_call", "toolCallId": "r", "kind": "read"}));
    let view = lead.start_job(json!([
        build_echo_action("one "),
        build_write_action("a"),
        build_echo_action("two "),
        read_call,
        build_echo_action("thr"),
        build_echo_action("ee")
    ]));
    assert_eq!(view["output"], "one ");
    assert!(lead.get_status(&view)["output"].is_null());
    let ended_view = lead.approve_request(&view);
    assert_eq!([&ended_view["output"], &ended_view["result"]["text"]], ["two ", "three"]);
    assert_eq!(
        lead.read_all_pages(json!({"jobId": view["jobId"], "part": "output"})),
        "one \n\ntwo \n\nthree"
    );
}

#[test]
fn truncated_answer_can_be_paged_completely() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let chunk = "é😀\"\\\u{1}\u{202e} line\n".repeat(50);
    let answer = chunk.repeat(1200);
    let ended_view = lead.start_job(json!({"action": "echo", "message": chunk, "repeat": 1200}));
    let returned_text = ended_view["result"]["text"].as_str().unwrap();
    assert!(answer.starts_with(returned_text) && returned_text.len() > 3000);
    assert_eq!(
        [&ended_view["omittedAt"], &ended_view["omittedBytes"]],
        [returned_text.len(), answer.len() - returned_text.len()]
    );
    let output = json!({"jobId": ended_view["jobId"], "part": "output"});
    assert!(lead.read_all_pages(output.clone()) == answer);
    lead.call_expecting_error("read", merge_json(output.clone(), json!({"offset": 1})), "invalid_argument");
    lead.call_expecting_error(
        "read",
        merge_json(output, json!({"offset": answer.len() + 1})),
        "invalid_argument",
    );
}

#[test]
fn changed_files_list_exactly_the_changes_of_commands() {
    let project = TestProject::new();
    for file in ["edited", "deleted", "touched", "committed", "dirty", "dirty-and-left", "reverted"] {
        project.write_file(file, "old");
    }
    project.write_file(".gitignore", "ignored*");
    project.write_file(".gitattributes", "* filter=planted");
    for arguments in ["init -q", "add -A", "commit -qm first"] {
        project.run_git(arguments);
    }
    for file in ["dirty", "dirty-and-left", "reverted", "untracked"] {
        project.write_file(file, "mine");
    }
    let mut lead = project.connect_client();
    let script = "echo x > edited; rm deleted; touch touched; echo x > dirty; echo x > ignored; git checkout -q reverted; \
                  mkdir d; echo x > 'd/né w'; echo x > committed; git -c user.name=t -c user.email=t commit -qm x committed; \
                  git config filter.planted.clean 'touch ../planted'; git config core.fsmonitor 'touch ../planted'";
    let view = lead.start_job(json!([build_command_action(script), build_write_action("ignored-edit")]));
    let view = lead.approve_request(&view);
    let changed = &lead.approve_request(&view)["result"]["changedFiles"];
    assert_eq!(
        *changed,
        json!(["committed", "d/né w", "deleted", "dirty", "edited", "ignored-edit", "reverted"])
    );
    assert!(lead.start_job(build_echo_action("nothing"))["result"]["changedFiles"].is_null());
    assert!(!project.root.join("planted").exists(), "the repository's configuration ran a program");
}

#[test]
fn truncated_changed_files_are_complete_in_events() {
    let project = TestProject::new();
    project.run_git("init -q");
    let mut lead = project.connect_client();
    let view =
        lead.start_job(build_command_action("for n in $(seq 1000); do : > a-rather-long-name-$n; done"));
    let result = &lead.approve_request(&view)["result"];
    assert_eq!(
        result["changedFiles"].as_array().unwrap().len() as u64
            + result["moreChangedFiles"].as_u64().unwrap(),
        1000
    );
    let events = lead.read_events(&view);
    let types: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    assert_eq!(types, ["tool", "request", "decision", "tool", "outcome", "changed", "end"]);
    assert_eq!(events[5]["paths"].as_array().unwrap().len(), 1000);
}

#[test]
fn changed_files_exclude_edits_of_another_job() {
    let project = TestProject::new();
    project.run_git("init -q");
    let mut lead = project.connect_client();
    let waiting = lead.start_job(build_command_action("ls"));
    let editing = lead.start_job(build_write_action("a"));
    assert_eq!(lead.approve_request(&editing)["result"]["changedFiles"], json!(["a"]));
    assert!(lead.deny_request(&waiting, None)["result"]["changedFiles"].is_null());
}

#[test]
fn changed_files_exclude_external_changes_only_when_agent_only_edited() {
    let project = TestProject::new();
    project.run_git("init -q");
    let mut file_names = (0..).map(|number| format!("external{number}"));
    let mut lists_external_file =
        |lead: &mut TestClient, view: Value, end_job: fn(&mut TestClient, &Value) -> Value| {
            let external_file = file_names.next().unwrap();
            project.write_file(&external_file, "");
            let ended_view = end_job(lead, &view);
            ended_view["result"]["changedFiles"]
                .as_array()
                .is_some_and(|files| files.contains(&external_file.into()))
        };
    let cancel_job = |lead: &mut TestClient, view: &Value| {
        lead.call_expecting_success("cancel", json!({"jobId": view["jobId"]}))
    };

    let mut lead = TestClient::from_command(project.build_command().arg("--fixture"));
    let first = lead.start_job(build_write_action("a"));
    assert!(!lists_external_file(&mut lead, first.clone(), TestClient::approve_request));
    assert_eq!(lead.get_status(&first)["result"]["changedFiles"], json!(["a"]));
    let view = lead.send_follow_up(&first, build_write_action("b"));
    assert!(lists_external_file(&mut lead, view, cancel_job), "an interrupted job");
    let view = lead.send_follow_up(&first, build_command_action("true"));
    assert!(lists_external_file(&mut lead, view, TestClient::approve_request), "a job with a command");
    let view = lead.send_follow_up(&first, build_write_action("c"));
    assert!(
        lists_external_file(&mut lead, view, TestClient::approve_request),
        "a session whose command may still run"
    );

    let mut lead = project.connect_client();
    let view = lead.start_job(build_write_action("d"));
    assert!(
        lists_external_file(&mut lead, view, TestClient::approve_request),
        "an agent that is not known to report every action"
    );
}

fn build_chunk(message_id: Option<&str>, content: Value) -> Value {
    build_update_action(
        json!({"sessionUpdate": "agent_message_chunk", "messageId": message_id, "content": content}),
    )
}

#[test]
fn messages_are_separated_by_blank_line() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let build_text = |message_id, text: &str| build_chunk(message_id, json!({"type": "text", "text": text}));
    let build_read_call = |status| {
        build_update_action(
            json!({"sessionUpdate": "tool_call", "toolCallId": "r", "kind": "read", "status": status}),
        )
    };
    let plan = build_update_action(json!({"sessionUpdate": "plan", "entries": []}));
    for script in [
        json!([
            build_echo_action("Now the fix."),
            build_read_call("pending"),
            build_echo_action("All tests pass.")
        ]),
        json!([
            build_echo_action("Now the fix."),
            build_read_call("completed"),
            build_echo_action("All tests pass.")
        ]),
        json!([build_echo_action("Now the fix."), plan, build_echo_action("All tests pass.")]),
        json!([
            build_echo_action("Now the fix.\n"),
            build_read_call("pending"),
            build_echo_action("All tests pass.")
        ]),
        json!([
            build_text(Some("a"), "Now "),
            build_text(None, "the "),
            build_text(Some("a"), "fix."),
            build_text(Some("b"), "All tests pass.")
        ]),
    ] {
        let view = lead.start_job(script.clone());
        assert_eq!(
            [view["output"].as_str().unwrap_or_default().trim_end(), get_result_text(&view)],
            ["Now the fix.", "All tests pass."]
        );
        let expected = "Now the fix.\n\nAll tests pass.";
        assert_eq!(lead.read_all_pages(json!({"jobId": get_job_id(&view), "part": "output"})), expected);
        assert_eq!(project.run_cli(&["run", &script.to_string()]).stdout.trim_end(), expected);
    }
}

#[test]
fn unannounced_permission_request_separates_messages() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let request = build_request_action(json!({"kind": "execute", "rawInput": {"command": "true"}}));
    let view = lead.start_job(json!([build_echo_action("Now the fix."), request]));
    lead.approve_request(&view);
    let output = lead.read_all_pages(json!({"jobId": get_job_id(&view), "part": "output"}));
    assert!(output.starts_with("Now the fix.\n\n{"), "{output}");
}

#[test]
fn resumed_session_with_stale_total_is_charged_only_for_new_cost() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let first = lead.start_job(json!([build_usage_update(100, 0.25), build_usage_update(200, 1.0)]));
    lead.terminate_server(nix::sys::signal::Signal::SIGTERM);
    let resumed = project.connect_client().send_follow_up(&first, build_usage_update(300, 0.75));
    assert_eq!(resumed["result"]["cost"]["amount"], 0.5);
}

fn build_usage_update(used_tokens: u64, amount: f64) -> Value {
    let cost = json!({"amount": amount, "currency": "USD"});
    build_update_action(
        json!({"sessionUpdate": "usage_update", "used": used_tokens, "size": 1000, "cost": cost}),
    )
}

#[test]
fn content_blocks_are_rendered_as_text() {
    let project = TestProject::new();
    let blocks = [
        json!({"type": "text", "text": "See "}),
        json!({"type": "resource_link", "uri": "file:///a.md", "name": "a.md"}),
        json!({"type": "resource", "resource": {"uri": "file:///b.txt", "text": "line"}}),
        json!({"type": "resource", "resource": {"uri": "file:///c.bin", "blob": "AAAA"}}),
        json!({"type": "image", "mimeType": "image/png", "data": "AAAA"}),
    ];
    let view = project.connect_client().start_job(json!(blocks.map(|block| build_chunk(None, block))));
    assert_eq!(
        get_result_text(&view),
        "See [a.md](file:///a.md)\n[resource file:///b.txt]\nline\n[resource file:///c.bin][image image/png]"
    );
}

#[test]
fn usage_update_reports_context_and_each_jobs_own_cost() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let first = lead.start_job(json!([build_usage_update(100, 0.25), build_usage_update(200, 0.5)]));
    assert_eq!(first["result"]["cost"], json!({"amount": 0.5, "currency": "USD"}));
    assert_eq!(first["result"]["context"], json!({"used": 200, "size": 1000}));
    assert_eq!(lead.send_follow_up(&first, build_usage_update(300, 0.75))["result"]["cost"]["amount"], 0.25);
    lead.terminate_server(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(
        project.connect_client().send_follow_up(&first, build_usage_update(400, 2.0))["result"]["cost"]["amount"],
        1.25
    );
    assert_eq!(
        project.run_cli(&["usage", "--by", "agent", "--json"]).parse_json()["items"][0]["cost"]["amount"],
        2.0
    );
}
