//! Tests for the job timeout, steering, questions and turn completion.

use std::assert_matches;

use super::*;
use crate::api::StopReason;
use crate::gate::{BuiltInRule, RequestSource};

fn deny_by_rule(driver: &mut JobDriver, index: usize, source: RequestSource) {
    let policy_decision =
        PolicyDecision::Deny { rule: BuiltInRule::SecretFile.into(), reason: "Not that.".into() };
    driver.submit_request(index, Request { source, ..build_request() }, policy_decision);
}

fn find_prompt(effects: &[Effect]) -> Option<&str> {
    if let Some(Effect::Prompt(text)) = effects.last() { Some(text) } else { None }
}

#[test]
fn timer_pauses_while_job_or_descendant_awaits_decision() {
    let mut driver = JobDriver::new();
    driver.set_clock(25).request_approval(0, build_request());
    assert_eq!(driver.get_deadline_seconds(), Some(35));
    driver.set_clock(34).decide_request(0, Decision::Deny, Decider::Lead).unwrap();
    assert_eq!(driver.get_deadline_seconds(), Some(39));
    driver.send_input(Input::SetTimeoutPaused(true));
    assert_eq!(driver.get_deadline_seconds(), None);
    driver.set_clock(100).send_input(Input::SetTimeoutPaused(false));
    assert_eq!(driver.get_deadline_seconds(), Some(105));
}

#[test]
fn timed_out_job_is_killed_after_cancel_timeout() {
    let mut driver = JobDriver::new();
    assert!(driver.set_clock(29).send_input(Input::Tick).is_empty());
    assert_matches!(driver.set_clock(30).send_input(Input::Tick)[..], [Effect::CancelTurn]);
    assert!(driver.set_clock(32).send_input(Input::Tick).is_empty());
    assert_eq!(driver.get_deadline_seconds(), Some(33));
    let effects = driver.set_clock(33).send_input(Input::Tick);
    assert_matches!(effects[0], Effect::KillAgent);
    assert_eq!((get_failure_code(&effects), driver.get_deadline_seconds()), (Some(Code::TimedOut), None));
}

#[test]
fn abort_overrides_stop_outcome_only_for_ungated_action() {
    for (code, expected) in [(Code::AgentExited, None), (Code::UngatedAction, Some(Code::UngatedAction))] {
        let mut driver = JobDriver::new();
        driver.send_input(Input::Stop(JobOutcome::Cancelled));
        let effects = driver.send_input(Input::Abort(code.error("gone")));
        assert_matches!(effects[..], [Effect::KillAgent, _]);
        assert_eq!(get_failure_code(&effects), expected);
    }
}

#[test]
fn outcome_uses_agent_stop_reason_unless_denial_ended_turn() {
    for (is_denied, should_continue, reason, expected) in [
        (false, false, StopReason::EndTurn, (Status::Completed, StopReason::EndTurn)),
        (false, false, StopReason::Cancelled, (Status::Cancelled, StopReason::Cancelled)),
        (true, false, StopReason::Cancelled, (Status::Completed, StopReason::Denied)),
        (true, false, StopReason::MaxTokens, (Status::Completed, StopReason::MaxTokens)),
        (true, true, StopReason::EndTurn, (Status::Completed, StopReason::EndTurn)),
    ] {
        let mut driver = JobDriver::new();
        if is_denied {
            driver.request_approval(0, build_request());
            driver.decide_request(0, Decision::Deny, Decider::Lead).unwrap();
        }
        if should_continue {
            driver.job.record_progress();
        }
        let effects = driver.end_turn(reason);
        assert_eq!((get_outcome(&effects).get_status(), get_outcome(&effects).get_stop_reason()), expected);
    }
}

#[test]
fn denial_reason_needs_follow_up_only_for_acp_request() {
    let mut driver = JobDriver::new();
    deny_by_rule(&mut driver, 0, RequestSource::Acp);
    let effects = driver.end_turn(StopReason::EndTurn);
    assert!(
        find_prompt(&effects)
            .is_some_and(|text| text.contains("`make`: Not that.") && !text.contains("adds"))
    );
    deny_by_rule(&mut driver, 1, RequestSource::Hook);
    assert_eq!(get_outcome(&driver.end_turn(StopReason::EndTurn)).get_stop_reason(), StopReason::EndTurn);
}

#[test]
fn follow_up_limits_reason_count() {
    let mut driver = JobDriver::new();
    for index in 0..=limits::MAX_PENDING_REQUEST_COUNT {
        deny_by_rule(&mut driver, index, RequestSource::Acp);
    }
    let effects = driver.end_turn(StopReason::EndTurn);
    assert_eq!(
        find_prompt(&effects).unwrap().matches("Not that.").count(),
        limits::MAX_PENDING_REQUEST_COUNT
    );
}

#[test]
fn follow_up_count_resets_only_on_approval() {
    for (decision, should_continue) in [(Decision::Approve, true), (Decision::Deny, false)] {
        let mut driver = JobDriver::new();
        for index in 0..limits::MAX_FOLLOW_UP_COUNT as usize {
            deny_by_rule(&mut driver, index, RequestSource::Acp);
            assert!(find_prompt(&driver.end_turn(StopReason::EndTurn)).is_some());
        }
        driver.request_approval(100, build_request());
        driver.decide_request(100, decision, Decider::Lead).unwrap();
        deny_by_rule(&mut driver, 101, RequestSource::Acp);
        assert_eq!(find_prompt(&driver.end_turn(StopReason::EndTurn)).is_some(), should_continue);
    }
}

#[test]
fn requeued_message_is_sent_as_follow_up_unless_job_stops() {
    let mut driver = JobDriver::new();
    let build_steer_input = || Input::Steer("Use tabs.".into(), Decider::Lead);
    assert_matches!(&driver.send_input(build_steer_input())[..], [_, Effect::SendSteeringMessage(text)] if text == "Use tabs.");
    driver.job.requeue_messages(vec!["Use tabs.".into()]);
    let effects = driver.end_turn(StopReason::EndTurn);
    assert!(find_prompt(&effects).is_some_and(|text| text.contains("Use tabs.") && !text.contains("denied")));

    driver.send_input(Input::Stop(JobOutcome::Cancelled));
    assert!(driver.try_input(build_steer_input()).is_err());
    driver.job.requeue_messages(vec!["Late.".into()]);
    assert_eq!(get_outcome(&driver.end_turn(StopReason::EndTurn)), &JobOutcome::Cancelled);
    assert_eq!(driver.job.build_partial_result().undelivered, ["Late."]);
}

#[test]
fn question_accepts_one_answer_before_expiry() {
    let mut driver = JobDriver::new();
    for index in 0..2 {
        driver.ask_question(index);
    }
    let build_answer_input = || Input::Answer(build_question_id(1), Some("That.".into()), Decider::Lead);
    assert_matches!(&driver.send_input(build_answer_input())[..], [_, Effect::Answer(id, Some(_))] if *id == build_question_id(1));
    assert!(driver.try_input(build_answer_input()).is_err());
    assert_eq!([0, 1].map(|index| driver.job.has_question(&build_question_id(index))), [true, false]);
    assert!(driver.set_clock(9).send_input(Input::Tick).is_empty());
    assert_eq!(
        driver.job.iter_question_views(driver.now).map(|view| view.expires_in).collect::<Vec<_>>(),
        [Some(1)]
    );
    assert_matches!(
        driver.set_clock(10).send_input(Input::Tick)[..],
        [Effect::CancelTurn, _, Effect::Answer(_, None)]
    );
    assert_matches!(driver.ask_question(2)[..], [.., Effect::Answer(_, None)]);
    assert_eq!(get_failure_code(&driver.end_turn(StopReason::Cancelled)), Some(Code::ApprovalExpired));
}

#[test]
fn questions_above_limit_are_cancelled() {
    let mut driver = JobDriver::new();
    for index in 0..limits::MAX_PENDING_MESSAGE_COUNT + 2 {
        driver.ask_question(index);
    }
    assert_eq!(driver.job.iter_question_views(driver.now).count(), limits::MAX_PENDING_MESSAGE_COUNT);
}
