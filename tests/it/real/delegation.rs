//! Tests the routing of a delegation to the models that a signed-in Copilot offers.

use serde_json::{Value, json};

use super::harness::steps::build_text_script;
use super::harness::{LeadActions, RealAgentHarness, assert_completed};
use super::mocks::github::{CatalogModel, MockGitHub, PREMIUM_MODEL};

const EFFORTS: &[&str] = &["low", "medium", "high"];
const PREFERRED_MODEL: CatalogModel = CatalogModel::new("gpt-6.1-sol", EFFORTS);
const FALLBACK_MODEL: CatalogModel = CatalogModel::new("gpt-6-sol", EFFORTS);
const OPUS: CatalogModel = CatalogModel::new("claude-opus-5.5", EFFORTS);

fn delegate_review_from_claude(offers: &[CatalogModel]) -> (Value, MockGitHub) {
    let (rig, github) = RealAgentHarness::with_signed_in_account(offers);
    let task = build_text_script("- [high] a.rs:3: It leaks.");
    let job = rig
        .connect_named_client("claude-code")
        .call_and_wait("copilot_delegate", json!({"role": "review", "task": task}));
    (job, github)
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn review_from_claude_routes_to_gpt_at_high_effort() {
    let (job, github) = delegate_review_from_claude(&[OPUS, FALLBACK_MODEL, PREFERRED_MODEL]);
    assert_completed(&job);
    assert_eq!(github.list_called_models(), [PREFERRED_MODEL.id]);
    assert_eq!(github.get_last_call(), json!([PREFERRED_MODEL.id, "high"]));
    assert_eq!([&job["route"]["crossFamily"], &job["route"]["fallback"]], [true, false], "{job}");
    let finding = json!({"severity": "high", "file": "a.rs", "line": 3, "text": "It leaks."});
    assert_eq!(job["result"]["findings"], json!([finding]));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn route_falls_back_when_preferred_model_is_unusable() {
    let disabled = CatalogModel { is_disabled: true, ..PREFERRED_MODEL };
    for unusable_model in [OPUS, disabled, CatalogModel::new(PREFERRED_MODEL.id, &["low", "medium"])] {
        let (job, github) = delegate_review_from_claude(&[unusable_model, FALLBACK_MODEL]);
        assert_eq!(job["route"]["fallback"], true, "{job}");
        assert_eq!(github.list_called_models(), [FALLBACK_MODEL.id]);
        assert_eq!(github.get_last_call(), json!([FALLBACK_MODEL.id, "high"]));
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn delegation_fails_when_no_routed_model_is_available() {
    let (error_reply, github) = delegate_review_from_claude(&[
        OPUS,
        CatalogModel { is_disabled: true, ..PREFERRED_MODEL },
        CatalogModel::new(FALLBACK_MODEL.id, &["low"]),
    ]);
    assert_eq!(error_reply["code"], "model_unavailable", "{error_reply}");
    let error = error_reply["error"].as_str().unwrap();
    assert!(error.contains(PREMIUM_MODEL) && error.contains("[routing.routes]"), "{error}");
    assert!(github.list_called_models().is_empty());
}
