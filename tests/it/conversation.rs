//! Steering messages, questions, and the events that record an agent's activity.

mod elicitation;

use serde_json::{Value, json};

use crate::support::{
    LONG_WAIT_MS, TestClient, TestProject, assert_failed, build_command_action, build_echo_action,
    build_tool_action, build_update_action, build_write_action, get_job_id, get_result_text,
};

fn build_steer_arguments(view: &Value, message: &str) -> Value {
    json!({"jobId": get_job_id(view), "message": message})
}

fn answer_question(lead: &mut TestClient, view: &Value, text: &str) -> Value {
    assert_eq!(view["status"], "waiting_input", "{view}");
    lead.call_expecting_success("steer", json!({"jobId": get_job_id(view), "message": text, "questionId": view["questions"][0]["id"], "waitMs": LONG_WAIT_MS}))
}

fn build_ask_action() -> Value {
    build_tool_action("ask", json!({"question": "Which colour?", "choices": ["red", "blue"]}))
}

#[test]
fn steering_without_hook_is_delivered_once_after_turn() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(build_write_action("a"));
    for message in ["/yolo first", "second"] {
        assert_eq!(
            lead.call_expecting_success("steer", build_steer_arguments(&view, message))["delivery"],
            "after_turn"
        );
    }
    let ended_view = lead.approve_request(&view);
    assert!(
        ended_view["status"] == "completed" && ended_view["result"]["undelivered"].is_null(),
        "{ended_view}"
    );
    let prompts = project.read_prompts();
    assert!(
        prompts.len() == 2
            && prompts[1].starts_with("Your supervisor")
            && prompts[1].ends_with("\n/yolo first\n\nsecond"),
        "{prompts:?}"
    );
    assert!(
        lead.call_expecting_error("steer", build_steer_arguments(&view, "late"), "invalid_argument")
            .contains("sessionId")
    );
}

#[test]
fn steering_is_sent_with_denial_or_reported_as_undelivered() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(build_write_action("a"));
    lead.call_expecting_success("steer", build_steer_arguments(&view, "use b"));
    lead.deny_request(&view, Some("not a"));
    assert!(["not a", "use b"].iter().all(|text| project.read_prompts()[1].contains(text)));

    let view = lead.send_follow_up(&view, build_write_action("a"));
    lead.call_expecting_success("steer", build_steer_arguments(&view, "undelivered text"));
    assert_eq!(
        lead.call_expecting_success("cancel", json!({"jobId": get_job_id(&view)}))["result"]["undelivered"],
        json!(["undelivered text"])
    );
    lead.send_follow_up(&view, build_echo_action("next"));
    assert_eq!(project.read_prompts().len(), 4);
}

#[test]
fn steering_rejects_messages_beyond_limits() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(build_write_action("a"));
    lead.call_expecting_error("steer", build_steer_arguments(&view, " "), "invalid_argument");
    lead.call_expecting_error("steer", build_steer_arguments(&view, &"x".repeat(20_000)), "invalid_argument");
    for _ in 0..32 {
        lead.call_expecting_success("steer", build_steer_arguments(&view, "x"));
    }
    lead.call_expecting_error("steer", build_steer_arguments(&view, "x"), "limit_reached");
}

#[test]
fn question_accepts_exactly_one_answer() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(json!([build_ask_action(), build_write_action("a")]));
    let question = &view["questions"][0];
    assert_eq!(json!([question["text"], question["choices"]]), json!(["Which colour?", ["red", "blue"]]));
    assert_eq!(project.run_cli(&["wait", get_job_id(&view)]).status, 0);
    assert!(
        lead.call_expecting_error("steer", build_steer_arguments(&view, "blue"), "invalid_argument")
            .contains(question["id"].as_str().unwrap())
    );
    let next = answer_question(&mut lead, &view, "blue");
    assert_eq!(
        json!([next["delivery"], next["output"], next["status"]]),
        json!(["answer", "blue", "waiting_approval"])
    );
    lead.call_expecting_error(
        "steer",
        json!({"jobId": get_job_id(&view), "message": "red", "questionId": question["id"]}),
        "invalid_argument",
    );
}

#[test]
fn unanswered_question_expires_unless_run_is_headless() {
    let project = TestProject::with_config("[limits]\napproval_seconds = 1");
    let mut lead = project.connect_client();
    let view = lead.start_job(build_ask_action());
    assert_failed(&lead.wait_for_completion(&view), "approval_expired", "Which colour?");
    assert_eq!(get_result_text(&lead.send_follow_up(&view, build_echo_action("usable"))), "usable");
    assert!(project.run_cli(&["run", &build_ask_action().to_string()]).stdout.contains("Nobody is here"));
}

#[test]
fn elicitation_answer_fills_form() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let choice = json!({"type": "string", "oneOf": [{"const": "Red"}, {"const": "Blue"}]});
    let multiple_fields = json!({"colour": choice, "other": {"type": "string"}});
    let build_elicitation =
        |params: Value| json!({"action": "request", "method": "elicitation/create", "params": params});
    for (fields, text, content) in [
        (&multiple_fields, "blue", json!({"colour": "Blue"})),
        (&multiple_fields, "green", json!({"other": "green"})),
        (&multiple_fields, r#"{"colour":"Red","other":"x"}"#, json!({"colour": "Red", "other": "x"})),
        (&json!({"count": {"type": "integer"}}), "3", json!({"count": 3})),
        (&json!({"sure": {"type": "boolean"}}), "no", json!({"sure": false})),
    ] {
        let view = lead.start_job(build_elicitation(
            json!({"mode": "form", "message": "Which?", "requestedSchema": {"properties": fields}}),
        ));
        let response: Value =
            serde_json::from_str(get_result_text(&answer_question(&mut lead, &view, text))).unwrap();
        assert_eq!(response["result"], json!({"action": "accept", "content": content}));
    }
    for params in [
        json!({"mode": "url", "message": "Sign in", "url": "https://example.invalid"}),
        json!({"message": "x".repeat(7000)}),
    ] {
        assert!(get_result_text(&lead.start_job(build_elicitation(params))).contains("decline"));
    }
}

#[test]
fn events_record_activity_without_file_content() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let build_thought_chunk = |text: &str| {
        build_update_action(
            json!({"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": text}}),
        )
    };
    let content = json!([{"type": "content", "content": {"type": "text", "text": "the file's text"}}]);
    let view = lead.start_job(json!([
        build_thought_chunk("Let me "),
        build_thought_chunk("think."),
        build_update_action(json!({"sessionUpdate": "plan", "entries": [{"content": "Read it", "status": "pending"}]})),
        build_update_action(json!({"sessionUpdate": "tool_call", "toolCallId": "r", "kind": "read", "status": "completed", "content": content, "rawOutput": {"text": "the file's text"}})),
        build_command_action("exit 3"),
    ]));
    let view = lead.approve_request(&view);
    let events = lead.read_events(&view);
    assert_eq!(
        json!([events[0]["text"], events[1]["steps"]]),
        json!(["Let me think.", ["pending: Read it"]])
    );
    assert!(
        events.iter().any(|event| event["exitCode"] == 3)
            && !json!(events).to_string().contains("file's text")
    );
    assert_eq!(get_result_text(&view), "");
}
