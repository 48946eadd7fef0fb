//! Tests routed jobs: models, briefs, findings, escalation and ratings.

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};
use serde_json::{Value, json};

use crate::support::{
    TestClient, TestProject, build_command_action, build_echo_action, build_write_action, get_job_id,
    merge_json,
};

const ALL_MODELS: &str =
    "old:high,gpt-6-luna:medium,gpt-6.1-sol:medium:high,gpt-6-sol:high,gpt-6-astra:high,claude-opus-5.5:high";

fn build_delegation(role: &str, extra_fields: Value) -> Value {
    merge_json(json!({"role": role, "task": "hi"}), extra_fields)
}

#[test]
fn review_is_routed_to_other_model_family_than_lead() {
    let project = TestProject::with_models(ALL_MODELS, "");
    let variable = "COPILOT_COUNTERPART_LEAD_FAMILY";
    for (server, arguments, model, is_cross_family) in [
        (&mut project.build_command(), json!({}), "gpt-6.1-sol", false),
        (project.build_command().env(variable, "openai"), json!({}), "claude-opus-5.5", true),
        (
            project.build_command().env(variable, "openai").arg("--lead-family=anthropic"),
            json!({}),
            "gpt-6.1-sol",
            true,
        ),
        (
            project.build_command().env(variable, "openai"),
            json!({"leadFamily": "anthropic", "risk": "high"}),
            "gpt-6-astra",
            true,
        ),
    ] {
        let view = TestClient::from_command(server)
            .call_expecting_success("delegate", build_delegation("review", arguments));
        let route = &view["route"];
        assert_eq!(
            json!([route["model"], route["effort"], route["crossFamily"], route["fallback"]]),
            json!([model, "high", is_cross_family, false])
        );
        assert_eq!(view["result"]["model"], model);
    }
}

#[test]
fn route_uses_fallback_model_or_fails_when_none_is_offered() {
    let build_review = || build_delegation("review", json!({"leadFamily": "openai"}));
    let route = |models, toml| {
        TestProject::with_models(models, toml)
            .connect_client()
            .call_expecting_success("delegate", build_review())["route"]
            .take()
    };
    for (models, toml) in [
        ("gpt-6.1-sol:low,gpt-6-sol:high", ""),
        ("claude-opus-5.5,gpt-6-sol:high", ""),
        (ALL_MODELS, "[routing]\ndisabled = ['opus']\nmodels.sol = ['none', 'gpt-6-sol']"),
    ] {
        let route = route(models, toml);
        assert_eq!(
            json!([route["model"], route["fallback"], route["crossFamily"]]),
            json!(["gpt-6-sol", true, false])
        );
    }
    assert_eq!(
        route(ALL_MODELS, "[routing.routes]\nreview = { models = ['old'], effort = 'high' }")["model"],
        "old"
    );
    let project = TestProject::with_models("old:high", "");
    let error_message =
        project.connect_client().call_expecting_error("delegate", build_review(), "model_unavailable");
    assert!(
        error_message.contains("Offered: old.")
            && error_message.contains("[routing.routes]")
            && project.read_prompts().is_empty()
    );
    let project = TestProject::new();
    assert!(
        project.connect_client().call_expecting_success("delegate", build_review())["route"]["reason"]
            .as_str()
            .unwrap()
            .contains("lists no models")
    );
    assert!(
        project
            .connect_client()
            .call_expecting_error("delegate", build_delegation("poet", json!({})), "invalid_argument")
            .contains("code_proposal")
    );
}

#[test]
fn review_of_uncommitted_diff_returns_findings_in_one_call() {
    let project = TestProject::with_models(ALL_MODELS, "");
    project.run_git("init -q");
    project.write_file("a.rs", "fn unreviewed() {}\n");
    let answer = build_echo_action("- [high] a.rs:1: It does nothing.\n\nDo not merge.").to_string();
    let extra_fields = json!({"task": answer, "diff": "uncommitted", "context": "Background.", "acceptanceCriteria": ["One.", "Two."]});
    let view =
        project.connect_client().call_expecting_success("delegate", build_delegation("review", extra_fields));
    assert_eq!(
        view["result"]["findings"],
        json!([{"severity": "high", "file": "a.rs", "line": 1, "text": "It does nothing."}])
    );
    assert!(view["result"]["text"] == "Do not merge." && view["omittedBytes"].is_null(), "{view}");
    for text in ["independent reviewer", "+fn unreviewed", "Background.", "One.\nTwo."] {
        assert!(project.read_briefing().contains(text), "{text}");
    }
    let stored_view = project.connect_client().get_status(&view);
    assert_eq!([&stored_view["route"], &stored_view["result"]], [&view["route"], &view["result"]]);
}

#[test]
fn files_argument_implies_access_and_denies_commands() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let mut run_proposal = |action: Value, extra_fields| {
        let result = client.call_expecting_success(
            "delegate",
            merge_json(json!({"role": "code_proposal", "task": action.to_string()}), extra_fields),
        )["result"]
            .take();
        (result["denied"] == 1, result["changeSetHash"].is_string())
    };
    assert_eq!(run_proposal(build_write_action("a"), json!({})), (true, false));
    assert_eq!(run_proposal(build_write_action("a"), json!({"files": {"read": ["a"]}})), (true, false));
    assert_eq!(run_proposal(build_write_action("a"), json!({"files": {"write": ["a"]}})), (false, true));
    assert_eq!(run_proposal(build_command_action("true"), json!({"files": {"write": ["a"]}})), (true, false));
    assert!(project.read_file("a").is_none());
}

#[test]
fn job_escalates_once_and_feedback_is_summed_by_route() {
    let project = TestProject::with_models(ALL_MODELS, "");
    let mut client =
        TestClient::from_command(project.build_command().args(["--toolsets=all", "--lead-family=anthropic"]));
    let build_escalation =
        |view: &Value| build_delegation("analysis", json!({"parentJobId": get_job_id(view)}));
    let luna = client
        .call_expecting_success("delegate", build_delegation("analysis", json!({"complexity": "small"})));
    let retried = merge_json(build_escalation(&luna), json!({"requestId": "r"}));
    let sol = client.call_expecting_success("delegate", retried.clone());
    assert_eq!(client.call_expecting_success("delegate", retried)["jobId"], sol["jobId"]);
    let astra = client.call_expecting_success("delegate", build_escalation(&sol));
    assert_eq!(
        [&luna, &sol, &astra].map(|view| &view["route"]["model"]),
        ["gpt-6-luna", "gpt-6.1-sol", "gpt-6-astra"]
    );
    let hanging = client.call_expecting_success(
        "delegate",
        json!({"role": "analysis", "task": r#"{"action":"hang"}"#, "waitMs": 0}),
    );
    client.call_expecting_success("cancel", json!({"jobId": get_job_id(&hanging)}));
    let unrouted = client.start_job(build_echo_action("hi"));
    let prompt_count = project.read_prompts().len();
    for (view, expected_message) in [
        (&luna, get_job_id(&sol)),
        (&astra, "no escalation is defined for"),
        (&hanging, "cancelled"),
        (&unrouted, "not routed"),
    ] {
        assert!(
            client
                .call_expecting_error("delegate", build_escalation(view), "invalid_argument")
                .contains(expected_message),
            "{expected_message}"
        );
    }
    assert_eq!(project.read_prompts().len(), prompt_count);

    for outcome in ["useful", "unhelpful"] {
        client.call_expecting_success("feedback", json!({"jobId": get_job_id(&luna), "outcome": outcome}));
    }
    client.call_expecting_error(
        "feedback",
        json!({"jobId": get_job_id(&unrouted), "outcome": "useful"}),
        "invalid_argument",
    );
    let row = json!({"route": "small", "model": "gpt-6-luna", "jobs": 1, "useful": 0, "unhelpful": 1, "inconclusive": 0});
    assert!(project.run_cli(&["usage", "--json"]).parse_json()["routes"].as_array().unwrap().contains(&row));
}

#[test]
fn sharing_authorized_is_required_when_configured() {
    let project = TestProject::with_config("require_sharing_authorized = true");
    let mut client = project.connect_client();
    client.call_expecting_error("start", json!({"prompt": "hi"}), "invalid_argument");
    client.call_expecting_error("delegate", build_delegation("review", json!({})), "invalid_argument");
    assert!(project.read_agent_log().is_empty());
    client.call_expecting_success("delegate", build_delegation("review", json!({"sharingAuthorized": true})));
}

#[test]
fn core_tool_list_fits_in_8000_bytes() {
    let project = TestProject::new();
    let listing = McpHost::connect_to_server(&mut project.build_command(), McpLifecycle::Legacy)
        .unwrap()
        .send_request("tools/list", json!({}))
        .unwrap();
    assert_eq!(listing["tools"].as_array().unwrap().len(), 10);
    assert!(listing.to_string().len() <= 8000, "{}", listing.to_string().len());
}
