//! Tests for the authorization and expiry of decisions.

use std::assert_matches;

use super::*;
use crate::api::StopReason;
use crate::gate::{BuiltInRule, RequestSource};

fn build_human_decider() -> Decider {
    Decider::Human { via: "console".into() }
}

fn build_human_request() -> Request {
    Request { needs_human: true, ..build_request() }
}

fn build_truncated_request() -> Request {
    Request { is_truncated: true, raw_json: "x".repeat(100), ..build_request() }
}

#[test]
fn human_only_request_rejects_approval_by_lead() {
    let mut driver = JobDriver::new();
    for index in 0..2 {
        driver.request_approval(index, build_human_request());
    }
    assert_eq!(driver.approve_request(0), Err(Code::HumanRequired));
    assert!(driver.decide_request(0, Decision::Approve, build_human_decider()).is_ok());
    assert!(driver.decide_request(1, Decision::Deny, Decider::Lead).is_ok());
}

#[test]
fn lead_approves_truncated_request_only_after_contiguous_read() {
    let mut driver = JobDriver::new();
    for index in 0..2 {
        driver.request_approval(index, build_truncated_request());
    }
    for (start, end) in [(1, 100), (0, 50), (51, 100), (50, 99), (0, 10)] {
        driver.job.mark_read(&build_approval_id(1), start, end);
        assert_eq!(driver.approve_request(1), Err(Code::NotRead), "after {start}..{end}");
    }
    driver.job.mark_read(&build_approval_id(1), 99, 100);
    assert_eq!((driver.approve_request(0), driver.approve_request(1)), (Err(Code::NotRead), Ok(())));
    assert!(driver.decide_request(0, Decision::Approve, build_human_decider()).is_ok());

    driver.request_approval(2, Request { is_truncated: false, ..build_truncated_request() });
    assert_eq!(driver.approve_request(2), Ok(()));
}

#[test]
fn request_expiry_invalidates_other_requests() {
    let mut driver = JobDriver::new();
    driver.request_approval(0, build_request());
    driver.set_clock(4).request_approval(1, build_request());
    let expiries: Vec<_> =
        driver.job.iter_approval_views(driver.now).map(|view| (view.id, view.expires_in)).collect();
    assert_eq!(expiries, [(build_approval_id(0), Some(6)), (build_approval_id(1), Some(10))]);
    assert!(driver.set_clock(9).send_input(Input::Tick).is_empty());
    assert_eq!(driver.set_clock(10).approve_request(0), Err(Code::ApprovalExpired));
    assert_eq!(driver.approve_request(1), Err(Code::UnknownApproval));
    assert_eq!(get_failure_code(&driver.end_turn(StopReason::Cancelled)), Some(Code::ApprovalExpired));
    assert_eq!((driver.job.build_partial_result().expired, driver.job.build_partial_result().denied), (1, 0));
}

#[test]
fn expires_in_is_absent_without_timeout() {
    let mut driver = JobDriver::with_limits(Limits { approval_timeout: limits::NO_TIMEOUT, ..LIMITS });
    driver.request_approval(0, build_request());
    driver.ask_question(0);
    assert_eq!(driver.job.iter_approval_views(driver.now).next().unwrap().expires_in, None);
    assert_eq!(driver.job.iter_question_views(driver.now).next().unwrap().expires_in, None);
}

#[test]
fn approved_request_is_allowed_after_commit() {
    let mut driver = JobDriver::new();
    for index in 0..3 {
        driver.request_approval(index, Request { title: index.to_string(), ..build_request() });
    }
    driver.approve_request(1).unwrap();
    assert_eq!(driver.job.count_undecided(), 2);
    assert!(driver.job.find_pending_request(&build_approval_id(1)).is_err());
    assert_eq!(driver.job.find_pending_request(&build_approval_id(2)).unwrap().title, "2");
    assert!(driver.send_input(Input::Committed(build_approval_id(0), Ok(()))).is_empty());
    let effects = driver.send_input(Input::Committed(build_approval_id(1), Ok(())));
    assert_matches!(&effects[0], Effect::Allow(grant) if *grant.get_id() == build_approval_id(1));
}

#[test]
fn failed_commit_stops_job_unless_request_is_stale() {
    for (code, expected_reason, should_continue) in
        [(Code::StaleRequest, "Read it again", true), (Code::StorageError, "disk full", false)]
    {
        let mut driver = JobDriver::new();
        driver.request_approval(0, build_request());
        driver.approve_request(0).unwrap();
        let effects = driver.send_input(Input::Committed(build_approval_id(0), Err(code.error("disk full"))));
        assert_matches!(&effects[1], Effect::Deny { reason: Some(reason), .. } if reason.contains(expected_reason));
        assert_eq!(driver.job.is_running(), should_continue);
    }
}

#[test]
fn rule_allows_request_unless_evaluation_failed() {
    let mut driver = JobDriver::new();
    let build_allow = || PolicyDecision::Allow { rule: BuiltInRule::SecretFile.into() };
    assert_matches!(
        driver.submit_request(0, build_request(), build_allow().deny_on_error(None))[..],
        [_, Effect::Commit(_)]
    );
    let unchecked = build_allow().deny_on_error(Some("The configuration is invalid.".into()));
    assert_matches!(driver.submit_request(1, build_request(), unchecked)[..], [_, _, Effect::Deny { .. }, _]);
    assert!(!driver.job.needs_decision());
}

#[test]
fn hook_request_is_not_counted_when_rule_allows_it() {
    for (source, is_allowed_by_rule, expected_count) in
        [(RequestSource::Hook, true, 0), (RequestSource::Hook, false, 1), (RequestSource::Acp, true, 1)]
    {
        let mut driver = JobDriver::new();
        let policy_decision = if is_allowed_by_rule {
            PolicyDecision::Allow { rule: BuiltInRule::SecretFile.into() }
        } else {
            PolicyDecision::Ask
        };
        driver.submit_request(0, Request { source, ..build_request() }, policy_decision);
        assert_eq!(driver.approve_request(0).is_err(), is_allowed_by_rule);
        driver.send_input(Input::Committed(build_approval_id(0), Ok(())));
        assert_eq!(
            driver.job.build_partial_result().approved,
            expected_count,
            "{source:?} {is_allowed_by_rule}"
        );
    }
}

#[test]
fn request_is_elicited_once_when_lead_has_nothing_to_decide() {
    let mut driver = JobDriver::new();
    let get_state = |driver: &JobDriver| (driver.job.needs_lead(), driver.job.needs_elicitation());
    let take_id =
        |driver: &mut JobDriver| driver.job.take_approval_for_elicitation(driver.now).map(|view| view.id);
    assert_eq!(get_state(&driver), (false, false));
    driver.request_approval(0, build_request());
    for index in 1..3 {
        driver.request_approval(index, build_human_request());
    }
    assert_eq!((get_state(&driver), take_id(&mut driver)), ((true, false), None));
    driver.approve_request(0).unwrap();
    driver.ask_question(0);
    assert_eq!((get_state(&driver), take_id(&mut driver)), ((true, false), None));
    driver.send_input(Input::Answer(build_question_id(0), None, Decider::Lead));
    assert_eq!(get_state(&driver), (false, true));
    assert_eq!(
        [(); 3].map(|()| take_id(&mut driver)),
        [Some(build_approval_id(1)), Some(build_approval_id(2)), None]
    );
    assert_eq!(get_state(&driver), (false, false));
}

#[test]
fn decider_name_matches_serialized_tag() {
    for by in [Decider::Lead, build_human_decider(), Decider::Rule { rule: "r".into() }, Decider::Supervisor]
    {
        assert_eq!(serde_json::json!(by)["by"], by.name());
    }
}
