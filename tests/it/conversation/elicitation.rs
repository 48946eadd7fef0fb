//! Validation, display and cancellation of ACP elicitations.

use copilot_supervisor::{
    ApprovalView, Approver, Choice, Code, Helper, Options, QuestionView, Supervisor, Task,
};
use serde_json::{Value, json};

use super::answer_question;
use crate::support::{BINARY, TestClient, TestProject, get_job_id, get_result_text, wait_until};

fn build_elicitation(schema: Value) -> Value {
    let params = json!({"mode": "form", "message": "Which?", "requestedSchema": schema});
    json!({"action": "request", "method": "elicitation/create", "params": params})
}

fn build_confirmation() -> Value {
    build_elicitation(json!({"properties": {"keep": {"type": "boolean"}}}))
}

/// Answers the first question with the invalid `text`, and returns the error message.
#[track_caller]
fn send_invalid_answer(lead: &mut TestClient, view: &Value, text: &str) -> String {
    let question_id = &view["questions"][0]["id"];
    let arguments = json!({"jobId": get_job_id(view), "message": text, "questionId": question_id});
    let message = lead.call_expecting_error("steer", arguments, "invalid_argument");
    assert_eq!(lead.get_status(view)["questions"][0]["id"], *question_id);
    message
}

/// Returns the `result` that the agent receives.
#[track_caller]
fn send_valid_answer(lead: &mut TestClient, view: &Value, text: &str) -> Value {
    serde_json::from_str::<Value>(get_result_text(&answer_question(lead, view, text))).unwrap()["result"]
        .take()
}

#[test]
fn elicitation_stays_open_after_invalid_answer() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let titled_choices = json!([{"const": "r", "title": "Red"}, {"const": "b", "title": "Blue"}]);
    let cases = [
        (
            json!({"type": "boolean"}),
            &["Yes, keep it.", "1", r#"{"x":"maybe"}"#][..],
            "yes, no",
            "Yes",
            json!(true),
        ),
        (
            json!({"type": "string", "enum": ["red", "blue"]}),
            &["green", r#"{"x":"green"}"#],
            "red, blue",
            "BLUE",
            json!("blue"),
        ),
        (json!({"type": "string", "enum": ["ab", "AB"]}), &["Ab"], "ab, AB", "AB", json!("AB")),
        (json!({"type": "string", "oneOf": titled_choices}), &["the red one"], "r, b", "red", json!("r")),
        (
            json!({"type": "integer", "minimum": 1, "maximum": 5}),
            &["three", "2.5", "0", "6"],
            "1 to 5",
            " 5 ",
            json!(5),
        ),
        (json!({"type": ["null", "integer"]}), &["three"], "integer", "3", json!(3)),
        (json!({"type": "number", "minimum": 0}), &["true", "-0.5", "NaN"], "at least 0", "2.5", json!(2.5)),
        (json!({"type": "string", "maxLength": 2}), &["abc", r#"{"x":1}"#], "at most 2", "éé", json!("éé")),
        (json!({"type": "string", "pattern": r"^v\d+$"}), &["v1 please"], r"^v\d+$", "v12", json!("v12")),
        (
            json!({"type": "string", "format": "email"}),
            &["nobody"],
            "email",
            "a@example.invalid",
            json!("a@example.invalid"),
        ),
        (json!({"type": "string", "format": "uri"}), &["the docs"], "uri", "file:///a", json!("file:///a")),
        (
            json!({"type": "string", "format": "date"}),
            &["2027-02-30", "20270228"],
            "date",
            "2027-02-28",
            json!("2027-02-28"),
        ),
        (
            json!({"type": "string", "format": "date-time"}),
            &["2027-02-28"],
            "date-time",
            "2027-02-28T10:00:00Z",
            json!("2027-02-28T10:00:00Z"),
        ),
        (
            json!({"type": "array", "minItems": 2, "items": {"anyOf": titled_choices}}),
            &["r", "r, r", "r, green"],
            "r, b",
            "Blue, r",
            json!(["b", "r"]),
        ),
        (
            json!({"type": "array", "items": {"type": "string", "enum": ["a,b", "c"]}}),
            &["a"],
            "a,b, c",
            r#"{"x":["a,b"]}"#,
            json!(["a,b"]),
        ),
    ];
    for (field, invalid_answers, hint, valid_answer, expected) in cases {
        let view = lead.start_job(build_elicitation(json!({"properties": {"x": field}})));
        for text in invalid_answers {
            let message = send_invalid_answer(&mut lead, &view, text);
            assert!(message.contains(hint), "{field} {text}: {message}");
        }
        let result = send_valid_answer(&mut lead, &view, valid_answer);
        assert_eq!(result, json!({"action": "accept", "content": {"x": expected}}));
    }
}

#[test]
fn elicitation_with_several_fields_rejects_incomplete_or_ambiguous_answer() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let properties = json!({"name": {"type": "string"}, "push": {"type": "boolean"}, "tag": {"type": "boolean", "default": false}});
    let view = lead
        .start_job(build_elicitation(json!({"properties": properties, "required": ["name", "push", "tag"]})));
    for (text, hint) in [
        ("main", "missing `push`"),
        ("yes", "several fields"),
        (r#"{"push":true}"#, "missing `name`"),
        (r#"{"name":"main","push":true,"force":true}"#, "unknown field `force`"),
    ] {
        let message = send_invalid_answer(&mut lead, &view, text);
        assert!(message.contains(hint), "{text}: {message}");
    }
    let result = send_valid_answer(&mut lead, &view, r#"{"name":"main","push":"yes"}"#);
    assert_eq!(result["content"], json!({"name": "main", "push": true, "tag": false}));
}

#[test]
fn elicitation_shows_titles_and_descriptions() {
    let project = TestProject::new();
    let options = json!([{"const": "o1", "title": "Rebase", "description": "Rewrites history"}]);
    let field =
        json!({"type": "string", "title": "Strategy", "description": "How to update", "oneOf": options});
    let schema = json!({"title": "Sync", "description": "The branch is behind", "properties": {"x": field}});
    let view = project.connect_client().start_job(build_elicitation(schema));
    let text = view["questions"][0]["text"].as_str().unwrap();
    for label in
        ["Which?", "Sync", "is behind", "Strategy", "How to update", "o1: Rebase", "Rewrites history"]
    {
        assert!(text.contains(label), "{label}: {text}");
    }
}

#[test]
fn elicitation_is_declined_without_value() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let view = lead.start_job(build_elicitation(json!({"properties": {}})));
    send_invalid_answer(&mut lead, &view, "No, stop.");
    assert_eq!(send_valid_answer(&mut lead, &view, "no"), json!({"action": "decline"}));

    let view = lead.start_job(build_confirmation());
    assert_eq!(send_valid_answer(&mut lead, &view, "decline"), json!({"action": "decline"}));

    let unknown_type = build_elicitation(json!({"properties": {"x": {"type": "_color"}}, "required": ["x"]}));
    assert!(get_result_text(&lead.start_job(unknown_type)).contains("decline"));
    assert!(project.run_cli(&["run", &build_confirmation().to_string()]).stdout.contains("decline"));
}

#[test]
fn elicitation_is_withdrawn_by_cancel_request() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let cancel = json!({"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": 1}});
    let spawn = format!("while [ ! -e withdraw ]; do sleep 0.01; done; echo '{cancel}'");
    let view = lead.start_job(json!([{"action": "spawn", "command": spawn}, build_confirmation()]));
    assert_eq!(view["status"], "waiting_input", "{view}");
    project.write_file("withdraw", "");
    assert!(get_result_text(&lead.wait_for_completion(&view)).contains(r#""action":"cancel""#));
    lead.call_expecting_success("close_session", json!({"sessionId": view["sessionId"]}));
    wait_until("session/close", || {
        project.read_agent_log().iter().any(|line| line["method"] == "session/close")
    });
    assert_eq!(
        project.read_agent_log().iter().filter(|line| line["result"]["action"].is_string()).count(),
        1
    );
}

struct FreeTextApprover;

impl Approver for FreeTextApprover {
    async fn decide(&mut self, _: &ApprovalView) -> Choice {
        Choice::Approve
    }

    async fn answer(&mut self, _: &QuestionView) -> Option<String> {
        Some("Yes, keep it.".into())
    }
}

#[tokio::test]
async fn supervise_returns_error_for_invalid_answer() {
    let project = TestProject::new();
    let options = Options {
        project_root: Some(project.project.clone()),
        state_dir: Some(project.state.clone()),
        config_file: Some(project.get_config_path()),
        fixture: true,
        ..Options::default()
    };
    let supervisor = Supervisor::open(Helper::at(BINARY), &options).unwrap();
    let result = supervisor.run(Task::new(build_confirmation().to_string()), FreeTextApprover).await;
    supervisor.shut_down().await;
    assert_eq!(result.err().map(|error| error.code), Some(Code::InvalidArgument));
}
