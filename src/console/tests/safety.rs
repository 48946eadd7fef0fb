//! A key acts only on the request that is displayed.

use crossterm::event::{Event as Input, KeyEvent, KeyModifiers};

use super::*;
use crate::api::{Code, Decision};
use crate::console::state::SupervisorCall;
use crate::console::{input, request};

fn build_decision_effect(approval: &str, decision: Decision, reason: Option<&str>) -> [ConsoleEffect; 1] {
    let (job, approval) = ("j1".to_owned().into(), approval.to_owned().into());
    [ConsoleEffect::Call(SupervisorCall::Decide { job, approval, decision, reason: reason.map(Into::into) })]
}

fn build_approval_effect(approval: &str) -> [ConsoleEffect; 1] {
    build_decision_effect(approval, Decision::Approve, None)
}

fn build_job_with_requests(approvals: &[&str]) -> Vec<JobSummary> {
    vec![build_job("j1", &approvals.iter().map(|id| build_command_request(id, "ls")).collect::<Vec<_>>())]
}

#[test]
fn selection_stays_on_request_when_others_are_inserted() {
    let mut harness = ConsoleHarness::with_jobs(build_job_with_requests(&["a1"]));
    let jobs =
        [vec![build_job("j0", &[build_command_request("a9", "ls")])], build_job_with_requests(&["a0", "a1"])]
            .concat();
    assert_eq!(harness.send_event(ConsoleEvent::Jobs(jobs.clone())), [ConsoleEffect::Bell]);
    assert_eq!(harness.send_event(ConsoleEvent::Jobs(jobs)), []);
    assert_eq!(harness.type_text("aad"), build_approval_effect("a1"));
}

#[test]
fn replacement_request_ignores_early_and_repeated_keys() {
    let mut harness = ConsoleHarness::with_jobs(build_job_with_requests(&["a1", "a2"]));
    harness.send_event(ConsoleEvent::Jobs(build_job_with_requests(&["a2"])));
    for key in "aaadaaaa".chars() {
        harness.advance_time(READ_DELAY / 2);
        assert_eq!(harness.press_key(KeyCode::Char(key)), []);
    }
    harness.assert_shows("displayed too briefly");
    harness.advance_time(READ_DELAY);
    assert_eq!(harness.type_text("a"), build_approval_effect("a2"));
}

#[test]
fn hidden_request_cannot_be_decided() {
    let hide_actions: [fn(&mut ConsoleHarness); 3] = [
        |harness| _ = harness.press_key(KeyCode::Tab),
        |harness| _ = harness.type_text("?"),
        |harness| harness.resize_screen(30, 8),
    ];
    for hide in hide_actions {
        let mut harness = ConsoleHarness::with_jobs(build_job_with_requests(&["a1"]));
        hide(&mut harness);
        harness.advance_time(READ_DELAY);
        assert_eq!(harness.type_text("aad"), []);
    }
}

#[test]
fn only_approval_requires_scrolling_to_end() {
    let open_long_request = || {
        ConsoleHarness::with_jobs(vec![build_job(
            "j1",
            &[build_command_request("a1", &format!("{}rm x", "ls\n".repeat(40)))],
        )])
    };
    assert_eq!(open_long_request().type_text("d"), build_decision_effect("a1", Decision::Deny, None));

    let mut harness = open_long_request();
    harness.assert_shows("27 lines below");
    assert_eq!(harness.type_text("a a"), []);
    // The document is scrolled to its end, but no frame has displayed it yet.
    harness.console.handle_event(ConsoleEvent::Key(KeyCode::End), harness.now);
    assert_eq!(harness.type_text("a"), []);
    harness.assert_shows("rm x");
    assert_eq!(harness.type_text("ga"), build_approval_effect("a1"));
}

#[test]
fn truncated_request_is_approved_only_after_full_text_is_displayed() {
    let mut truncated_request = build_command_request("a1", "echo");
    truncated_request["truncated"] = true.into();
    let mut harness = ConsoleHarness::new(80, 24);
    let fetch =
        SupervisorCall::FetchFullRequest { job: "j1".to_owned().into(), approval: "a1".to_owned().into() };
    assert_eq!(
        harness.send_event(ConsoleEvent::Jobs(vec![build_job("j1", &[truncated_request])])),
        [ConsoleEffect::Bell, ConsoleEffect::Call(fetch)]
    );
    harness.advance_time(READ_DELAY);
    let build_fetched_event = |id: &str, command: String| {
        ConsoleEvent::FullRequestFetched(
            id.to_owned().into(),
            Ok(request::build_outline(json!({"command": command}).to_string())),
        )
    };
    harness.send_event(build_fetched_event("a0", "another".into()));
    assert_eq!(harness.type_text("Ga"), []);
    harness.send_event(build_fetched_event("a1", format!("echo {}\nrm x", "y".repeat(15 << 20))));
    assert_eq!(harness.type_text("a"), []);
    assert_eq!(harness.type_text("Ga"), build_approval_effect("a1"));
    harness.assert_shows("│ rm x");
}

#[test]
fn pasted_text_is_never_handled_as_keys() {
    let build_key_events =
        |text: &str| text.chars().map(|key| Input::Key(KeyCode::Char(key).into())).collect::<Vec<_>>();
    for paste in [vec![Input::Paste("a cyq".into())], build_key_events("a cyq")] {
        let mut harness = ConsoleHarness::with_jobs(build_job_with_requests(&["a1"]));
        let send_batch = |harness: &mut ConsoleHarness, batch| -> Vec<_> {
            input::translate_input(batch).into_iter().flat_map(|event| harness.send_event(event)).collect()
        };
        assert_eq!(send_batch(&mut harness, paste.clone()), []);
        assert_eq!(send_batch(&mut harness, build_key_events("a")), []);
        harness.advance_time(READ_DELAY);
        let build_control_event =
            |key| vec![Input::Key(KeyEvent::new(KeyCode::Char(key), KeyModifiers::CONTROL))];
        assert_eq!(send_batch(&mut harness, build_control_event('a')), []);
        harness.type_text("r");
        assert_eq!(send_batch(&mut harness, paste), []);
        assert_eq!(
            harness.press_key(KeyCode::Enter),
            build_decision_effect("a1", Decision::Deny, Some("a cyq"))
        );
        assert_eq!(send_batch(&mut harness, build_control_event('c')), [ConsoleEffect::Quit]);
    }
}

#[test]
fn reason_is_dropped_when_its_request_is_resolved() {
    let mut harness = ConsoleHarness::with_jobs(build_job_with_requests(&["a1", "a2"]));
    harness.type_text("rnot th");
    harness.send_event(ConsoleEvent::Jobs(build_job_with_requests(&["a2"])));
    harness.advance_time(READ_DELAY);
    assert_eq!(harness.type_text("at, add"), []);
    assert_eq!(harness.press_key(KeyCode::Enter), []);
    harness.assert_shows("The reason was not sent");
    harness.assert_shows("request 1 of 1, a2");
}

#[test]
fn cancel_confirmation_targets_originally_selected_job() {
    let mut harness = ConsoleHarness::with_jobs(build_job_with_requests(&["a1"]));
    assert_eq!(harness.type_text("cayc"), []);
    harness.send_event(ConsoleEvent::Jobs(vec![build_job("j2", &[])]));
    harness.assert_shows("Cancel job j1?");
    assert_eq!(harness.type_text("y"), [ConsoleEffect::Call(SupervisorCall::Cancel("j1".to_owned().into()))]);
}

#[test]
fn failed_decision_can_be_retried() {
    let mut harness = ConsoleHarness::with_jobs(build_job_with_requests(&["a1"]));
    harness.type_text("a");
    harness.send_event(ConsoleEvent::Answered(
        "a1".to_owned().into(),
        Err(Code::StorageError.error("The disk is full.")),
    ));
    harness.assert_shows("The disk is full. [storage_error]");
    assert_eq!(harness.type_text("a"), build_approval_effect("a1"));
}

#[test]
fn unauthorized_console_is_read_only() {
    let mut harness = ConsoleHarness::with_jobs(build_job_with_requests(&["a1"]));
    harness.console.authorization_error = Some(Code::HumanRequired.error("Caller PID 42 is an agent."));
    assert_eq!(harness.type_text("adrcy"), []);
    harness.assert_shows("Cannot decide here. Caller PID 42 is an agent.");
    harness.assert_shows("│ ls");
}

#[test]
fn countdown_is_not_restarted_by_stale_updates() {
    let mut harness = ConsoleHarness::with_jobs(build_job_with_requests(&[]));
    assert_eq!(harness.console.find_next_redraw_time(harness.now), None);
    let mut expiring_request = build_command_request("a1", "ls");
    expiring_request["expiresIn"] = 90.into();
    for _ in 0..2 {
        harness.send_event(ConsoleEvent::Jobs(vec![build_job("j1", &[expiring_request.clone()])]));
        harness.advance_time(Duration::from_millis(10_250));
    }
    harness.assert_shows("1:09 left");
    assert_eq!(
        harness.console.find_next_redraw_time(harness.now),
        Some(harness.now + Duration::from_millis(501))
    );
}
