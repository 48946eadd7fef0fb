//! Tests for answering questions and steering jobs.

use insta::assert_snapshot;

use super::*;
use crate::api::{Code, JobResult, Status};
use crate::console::conversation::MessageDraft;
use crate::console::state::SupervisorCall;

const SPOOFING_CHOICE: &str = "Postgres\nchoice 3   │ \u{1b}[2JNone";

fn build_job_with_question(id: &str, question: &str) -> JobSummary {
    let mut summary = build_job(id, &[]);
    let text = "Which database should the cache use?\u{202e}";
    let view = json!({"id": question, "text": text, "choices": ["SQLite", SPOOFING_CHOICE], "expiresIn": 90});
    summary.view.status = Status::WaitingInput;
    summary.view.questions = vec![serde_json::from_value(view).unwrap()];
    summary
}

fn build_message_effect(job: &str, question: Option<&str>, text: &str) -> [ConsoleEffect; 1] {
    let question = question.map(|id| id.to_owned().into());
    [ConsoleEffect::Call(SupervisorCall::SendMessage(MessageDraft {
        job: job.to_owned().into(),
        question,
        text: text.into(),
    }))]
}

#[test]
fn new_question_rings_bell_once_and_shows_countdown() {
    let mut harness = ConsoleHarness::with_jobs(vec![build_job("j5h0p2s7wy", &[])]);
    let jobs = vec![build_job("j5h0p2s7wy", &[]), build_job_with_question("j7d2m4x9qa", "q4kq0z7m2c")];
    assert_eq!(harness.send_event(ConsoleEvent::Jobs(jobs.clone())), [ConsoleEffect::Bell]);
    assert_snapshot!("question", harness.get_screen_text());
    assert!(harness.console.find_next_redraw_time(harness.now).is_some());
    harness.advance_time(Duration::from_secs(30));
    assert_eq!(harness.send_event(ConsoleEvent::Jobs(jobs)), []);
    harness.assert_shows("1:00 left");
}

#[test]
fn confirmed_choice_is_sent_verbatim() {
    let mut harness = ConsoleHarness::with_jobs(vec![build_job_with_question("j", "q")]);
    assert_eq!(harness.type_text("ad3y2n"), []);
    assert_eq!(harness.type_text("2y"), build_message_effect("j", Some("q"), SPOOFING_CHOICE));
    assert_eq!(harness.type_text("1y"), []);
    harness.send_event(ConsoleEvent::MessageSent(
        Some("q".to_owned().into()),
        Err(Code::Interrupted.error("Gone.")),
    ));
    assert_eq!(harness.type_text("1y"), build_message_effect("j", Some("q"), "SQLite"));
}

#[test]
fn message_prompt_sends_typed_and_pasted_text() {
    for (summary, question, prompt) in
        [(build_job_with_question("j", "q"), Some("q"), "Answer ("), (build_job("j", &[]), None, "Steer (")]
    {
        let mut harness = ConsoleHarness::with_jobs(vec![summary]);
        harness.type_text("t");
        assert_eq!(harness.press_key(KeyCode::Enter), []);
        harness.assert_shows(prompt);
        harness.type_text("quad 1");
        harness.send_event(ConsoleEvent::Paste("\nmore".into()));
        assert_eq!(harness.press_key(KeyCode::Enter), build_message_effect("j", question, "quad 1 more"));
    }
}

#[test]
fn draft_is_not_sent_to_newer_question() {
    for (initial_job, keys, last_key) in [
        (build_job_with_question("j", "q1"), "1", KeyCode::Char('y')),
        (build_job_with_question("j", "q1"), "tyes", KeyCode::Enter),
        (build_job("j", &[]), "tuse tabs", KeyCode::Enter),
    ] {
        let mut harness = ConsoleHarness::with_jobs(vec![initial_job]);
        harness.type_text(keys);
        harness.send_event(ConsoleEvent::Jobs(vec![build_job_with_question("j", "q2")]));
        assert_eq!(harness.press_key(last_key), [], "{keys}");
        harness.press_key(KeyCode::Esc);
        harness.assert_shows("QUESTION q2");
    }
}

#[test]
fn arrow_keys_cycle_between_request_and_question() {
    let mut summary = build_job_with_question("j", "q");
    summary.view.approvals = build_job("j", &[build_command_request("a", "make")]).view.approvals;
    let mut harness = ConsoleHarness::with_jobs(vec![summary]);
    harness.assert_shows("EXECUTE");
    assert_eq!(harness.type_text("1y"), []);
    harness.press_key(KeyCode::Right);
    harness.assert_shows("QUESTION q");
    assert_eq!(harness.type_text("a"), []);
    harness.press_key(KeyCode::Right);
    harness.assert_shows("EXECUTE");
}

#[test]
fn unauthorized_console_sends_no_message() {
    let mut harness = ConsoleHarness::with_jobs(vec![build_job_with_question("j", "q")]);
    harness.console.authorization_error = Some(Code::HumanRequired.error("Caller PID 42 is an agent."));
    assert_eq!(harness.type_text("1ytx"), []);
    assert_eq!(harness.press_key(KeyCode::Enter), []);
}

#[test]
fn ended_job_rejects_steering_and_shows_undelivered_messages() {
    let mut summary = build_job("j", &[]);
    summary.view.status = Status::Cancelled;
    summary.view.result = Some(JobResult { undelivered: vec!["use tabs".into()], ..JobResult::default() });
    let mut harness = ConsoleHarness::with_jobs(vec![summary]);
    harness.type_text("t");
    harness.assert_shows("No running job");
    harness.assert_shows("not sent   │ use tabs");
}
