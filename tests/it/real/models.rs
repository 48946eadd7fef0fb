//! Tests Copilot's model selection, with a custom provider and with an account.

mod billing;

use serde_json::{Value, json};

use super::harness::steps::{build_bash_call, build_sequential_script, build_view_call};
use super::harness::{LeadActions, RealAgentHarness, assert_completed, get_only_approval};
use super::mocks::github::{CatalogModel, MODEL, PREMIUM_MODEL, PREMIUM_MULTIPLIER};

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn provider_model_comes_from_argument_or_route_hook() {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_route_hook_config("routed"));
    let mut client = harness.connect_client();
    let check_sent = |job: &Value, model: &str| {
        assert_completed(job);
        assert_eq!(
            [&harness.model.list_requests().pop().unwrap()["model"], &job["result"]["model"]],
            [model; 2],
            "{job}"
        );
    };
    let job = client.start_job("An easy task.");
    check_sent(&job, "scripted");
    check_sent(&client.send_follow_up(&job, "A thorny task."), "routed");
    let job = client.call_and_wait("copilot_start", json!({"prompt": "A thorny task.", "model": "named"}));
    check_sent(&job, "named");
    check_sent(&client.send_follow_up(&job, "An easy task."), "named");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn session_keeps_model_after_restart() {
    let harness = RealAgentHarness::new();
    let job = harness
        .connect_client()
        .call_and_wait("copilot_start", json!({"prompt": "A task.", "model": "named"}));
    assert_completed(&job);
    assert_completed(&harness.connect_client().send_follow_up(&job, "Another task."));
    assert_eq!(harness.model.list_requests().pop().unwrap()["model"], "named");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn account_is_limited_to_offered_models() {
    let (harness, github) = RealAgentHarness::with_signed_in_account(&[]);
    let mut client = harness.connect_client();
    let error_message =
        client.call_and_wait("copilot_start", json!({"prompt": "A task.", "model": "unheard-of"}));
    assert_eq!(error_message["code"], "model_unavailable", "{error_message}");
    assert!(error_message["error"].as_str().unwrap().contains(PREMIUM_MODEL), "{error_message}");
    assert!(github.list_called_models().is_empty());

    assert_completed(
        &client.call_and_wait("copilot_start", json!({"prompt": "A task.", "model": PREMIUM_MODEL})),
    );
    assert_eq!(github.list_called_models(), [PREMIUM_MODEL]);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn usage_applies_multiplier_of_routed_model() {
    let (harness, github) = RealAgentHarness::with_signed_in_account(&[]);
    harness.write_config(&format_route_hook_config(PREMIUM_MODEL));
    harness.write_file("notes.txt", "text");
    let mut client = harness.connect_client();
    assert_completed(&client.start_job("An easy task."));
    // The job makes two model calls, and only the first call responds to a user prompt.
    assert_completed(&client.start_job(&format!(
        "A thorny task. {}",
        build_sequential_script([build_view_call(harness.project.join("notes.txt"))])
    )));
    assert_eq!(github.list_called_models(), [MODEL, PREMIUM_MODEL]);

    let usage = harness.run_cli(&["usage", "--by", "model", "--json"]).parse_json();
    for (model, multiplier) in [(MODEL, 0.0), (PREMIUM_MODEL, PREMIUM_MULTIPLIER)] {
        let row = usage["items"].as_array().unwrap().iter().find(|row| row["model"] == model);
        let counts = row.map(|row| json!([row["multiplier"], row["premiumRequests"]]));
        assert_eq!(counts, Some(json!([multiplier, multiplier])), "{usage}");
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn model_list_shows_cost_and_policy_without_model_call() {
    let (harness, github) = RealAgentHarness::with_signed_in_account(&[CatalogModel {
        is_disabled: true,
        ..CatalogModel::new("forbidden", &[])
    }]);
    let mut client = harness.connect_client();
    let list = client.call_tool_for_json("copilot_list", json!({"what": "models"}));
    let row = |id: &str| list["items"].as_array().unwrap().iter().find(|row| row["id"] == id).unwrap();
    assert_eq!(row(PREMIUM_MODEL), &json!({"id": PREMIUM_MODEL, "cost": "3x"}), "{list}");
    assert_eq!([&row(MODEL)["default"], &row("forbidden")["disabled"]], [true; 2], "{list}");
    let error_message =
        client.call_and_wait("copilot_start", json!({"prompt": "A task.", "model": "forbidden"}));
    assert!(error_message["error"].as_str().unwrap().contains("policy"), "{error_message}");
    assert!(github.list_called_models().is_empty());

    let harness = RealAgentHarness::new();
    let list = harness.connect_client().call_tool_for_json("copilot_list", json!({"what": "models"}));
    assert_eq!(list["items"], json!([{"id": "scripted", "default": true}]));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn account_is_limited_to_offered_efforts() {
    let (harness, github) =
        RealAgentHarness::with_signed_in_account(&[CatalogModel::new("thinker", &["low", "medium", "high"])]);
    let mut client = harness.connect_client();
    for (model, effort, advice) in
        [(MODEL, "high", "no effort levels"), ("thinker", "max", "low, medium, high")]
    {
        let error_message = client
            .call_and_wait("copilot_start", json!({"prompt": "A task.", "model": model, "effort": effort}));
        assert!(
            error_message["error"].as_str().is_some_and(|error| error.contains(advice)),
            "{error_message}"
        );
    }
    assert!(github.list_called_models().is_empty());
    let job = client
        .call_and_wait("copilot_start", json!({"prompt": "A task.", "model": "thinker", "effort": "low"}));
    assert_eq!(github.get_last_call(), json!(["thinker", "low"]));
    client.call_and_wait(
        "copilot_start",
        json!({"prompt": "More.", "sessionId": job["sessionId"], "effort": "high"}),
    );
    assert_eq!(github.get_last_call(), json!(["thinker", "high"]));
    drop(client);
    assert_completed(&harness.connect_client().send_follow_up(&job, "Yet more."));
    assert_eq!(github.get_last_call(), json!(["thinker", "high"]));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn provider_receives_effort_and_keeps_context_when_it_changes() {
    let harness = RealAgentHarness::new();
    let mut client = harness.connect_client();
    let check_sent = |job: &Value, effort: &str| {
        assert_completed(job);
        let request = harness.model.list_requests().pop().unwrap();
        assert_eq!([&request["model"], &request["reasoning_effort"]], ["named", effort]);
        assert_eq!(request["messages"].to_string().matches("quince").count(), 1);
    };
    let job = client.call_and_wait(
        "copilot_start",
        json!({"prompt": "Remember quince.", "model": "named", "effort": "low"}),
    );
    check_sent(&job, "low");
    let with_effort =
        |effort: &str| json!({"prompt": "More.", "sessionId": job["sessionId"], "effort": effort});
    assert_eq!(client.call_and_wait("copilot_start", with_effort("utmost"))["code"], "invalid_argument");
    check_sent(&client.call_and_wait("copilot_start", with_effort("high")), "high");
    check_sent(&client.send_follow_up(&job, "More."), "high");
    drop(client);
    check_sent(&harness.connect_client().send_follow_up(&job, "More."), "high");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn agent_with_copilot_profile_uses_its_provider_and_is_gated() {
    let (mut harness, github) = RealAgentHarness::with_signed_out_account();
    let [.., (_, address)] = harness.model.build_copilot_environment();
    harness.set_variable("LOCAL_KEY", "Zx81kq0Plm42");
    harness.write_config(&format!(
        "[agents.local]\nprofile = 'copilot'\nprovider = {{ base_url = '{address}', model = 'small', api_key_env = 'LOCAL_KEY' }}"
    ));
    let mut client = harness.connect_client();
    let job = client.call_and_wait(
        "copilot_start",
        json!({"prompt": build_sequential_script([build_bash_call("env > seen.txt")]), "agent": "local"}),
    );
    get_only_approval(&job);
    assert_completed(&client.approve_request(&job));
    assert_eq!(harness.model.list_requests().pop().unwrap()["model"], "small");
    assert!(!harness.read_file("seen.txt").contains("Zx81"), "a command can see the key");
    assert!(github.list_called_models().is_empty());
    assert_eq!(client.start_job("A task.")["code"], "auth_required");
}

/// Formats a configuration whose `route` hook selects `model` for prompts that contain "thorny".
fn format_route_hook_config(model: &str) -> String {
    format!("[hooks]\nroute = 'if grep -q thorny; then echo {model}; fi'")
}
