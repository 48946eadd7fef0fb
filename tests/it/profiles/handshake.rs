//! The optional parts of ACP v1 that a custom agent may or may not implement.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    TestProject, assert_failed, build_echo_action, build_update_action, build_write_action, get_result_text,
    merge_json,
};

/// Configures the default agent, and adds `keys` to the agent's TOML table.
fn create_project(responses: Value, keys: &str) -> TestProject {
    let project = TestProject::new();
    let table = project.format_agent_table("custom", responses);
    std::fs::write(project.get_config_path(), format!("default_agent = 'custom'\n{table}{keys}")).unwrap();
    project
}

fn build_initialize_response(fields: Value) -> Value {
    json!({"initialize": {"result": merge_json(json!({"protocolVersion": 1}), fields)}})
}

fn create_project_requiring_auth(methods: Value, responses: Value, keys: &str) -> TestProject {
    let initialize = build_initialize_response(json!({"authMethods": methods}));
    let project = create_project(merge_json(initialize, responses), keys);
    let config = std::fs::read_to_string(project.get_config_path()).unwrap();
    std::fs::write(
        project.get_config_path(),
        config.replace("\"--respond\"", "\"--require-auth\",\"--respond\""),
    )
    .unwrap();
    project
}

fn list_params(project: &TestProject, method: &str) -> Vec<Value> {
    project
        .read_agent_log()
        .into_iter()
        .filter(|line| line["method"] == method)
        .map(|line| line["params"].clone())
        .collect()
}

#[track_caller]
fn start_expecting_error(project: &TestProject, code: &str) -> String {
    let message = project.connect_client().call_expecting_error("start", json!({"prompt": "hi"}), code);
    assert!(project.read_prompts().is_empty());
    message
}

#[test]
fn follow_up_uses_session_resume_without_load_session() {
    let capabilities = json!({"agentCapabilities": {"sessionCapabilities": {"resume": {}}}});
    let project = create_project(build_initialize_response(capabilities), "");
    let mut client = project.connect_client();
    let first = client.start_job(build_echo_action("quince"));
    client.terminate_server(Signal::SIGTERM);
    assert!(
        get_result_text(&project.connect_client().send_follow_up(&first, json!({"action": "recall"})))
            .contains("quince")
    );
    assert_eq!(list_params(&project, "session/resume")[0]["cwd"], json!(project.project));
    assert!(list_params(&project, "session/load").is_empty());
}

#[test]
fn session_close_is_sent_only_if_advertised() {
    for (capabilities, expected_count) in [(json!({"close": null}), 0), (json!({"close": {}}), 1)] {
        let fields = json!({"agentCapabilities": {"sessionCapabilities": capabilities}});
        let project = create_project(build_initialize_response(fields), "");
        let mut client = project.connect_client();
        let view = client.start_job(build_echo_action("hi"));
        client.call_expecting_success("close_session", json!({"sessionId": view["sessionId"]}));
        assert_eq!(list_params(&project, "session/close").len(), expected_count);
    }
}

#[test]
fn only_usable_auth_method_is_selected_on_demand() {
    let methods = json!([{"id": "tui", "name": "TUI", "type": "terminal"}, {"id": "key", "name": "Key"}]);
    let project = create_project_requiring_auth(methods, json!({}), "");
    assert_eq!(get_result_text(&project.connect_client().start_job(build_echo_action("hi"))), "hi");
    assert_eq!(list_params(&project, "authenticate"), [json!({"methodId": "key"})]);
}

#[test]
fn auth_method_must_be_configured_if_several_are_offered() {
    let methods = json!([{"id": "browser", "name": "Browser"}, {"id": "key", "name": "Key"}]);
    for keys in ["", "auth_method = 'other'"] {
        let project = create_project_requiring_auth(methods.clone(), json!({}), keys);
        let message = start_expecting_error(&project, "auth_required");
        assert!(message.contains("`auth_method` in [agents.custom] to one of: browser, key"), "{message}");
        assert!(list_params(&project, "authenticate").is_empty());
    }
    let project = create_project_requiring_auth(methods, json!({}), "auth_method = 'key'");
    assert_eq!(get_result_text(&project.connect_client().start_job(build_echo_action("hi"))), "hi");
    assert_eq!(list_params(&project, "authenticate"), [json!({"methodId": "key"})]);
}

#[test]
fn failed_authentication_reports_its_cause() {
    let failure = json!({"error": {"code": -32603, "message": "KEY is not set"}});
    for (response, keys, cause) in
        [(failure, "", "KEY is not set"), (Value::Null, "[limits]\nhandshake_seconds = 3", "did not finish")]
    {
        let project =
            create_project_requiring_auth(json!([{"id": "key"}]), json!({"authenticate": response}), keys);
        let message = start_expecting_error(&project, "auth_required");
        assert!(message.contains("`key`") && message.contains(cause), "{message}");
    }
}

/// The option's ID differs from its category.
fn build_options(category: &str, current_value: &str, values: [&str; 2]) -> Value {
    let options = values.map(|value| json!({"value": value, "name": value}));
    json!({"configOptions": [{"id": "picker", "category": category, "currentValue": current_value, "options": options}]})
}

fn build_option_responses(category: &str, values: [&str; 2]) -> Value {
    json!({
        "session/new": {"result": merge_json(build_options(category, values[0], values), json!({"sessionId": "s"}))},
        "session/set_config_option": {"result": build_options(category, values[1], values)},
    })
}

#[test]
fn tier_selects_model_option_by_category() {
    let responses = build_option_responses("model", ["large", "tiny"]);
    let project = create_project(responses, "[routing.tiers]\nfast = ['tiny']");
    assert_eq!(
        project.connect_client().start_job_with(build_echo_action("hi"), json!({"model": "fast"}))["result"]
            ["model"],
        "tiny"
    );
    let params = &list_params(&project, "session/set_config_option")[0];
    assert_eq!([&params["configId"], &params["value"]], ["picker", "tiny"]);
}

#[test]
fn approval_mode_is_selected_by_category_and_enforced() {
    let responses = build_option_responses("mode", ["auto", "ask"]);
    let project = create_project(responses.clone(), "approval_mode = 'ask'");
    let switch = merge_json(
        build_options("mode", "auto", ["auto", "ask"]),
        json!({"sessionUpdate": "config_option_update"}),
    );
    assert_failed(
        &project.connect_client().start_job(json!([build_update_action(switch), {"action": "hang"}])),
        "ungated_action",
        "`auto`",
    );
    let params = &list_params(&project, "session/set_config_option")[0];
    assert_eq!([&params["configId"], &params["value"]], ["picker", "ask"]);

    let message =
        start_expecting_error(&create_project(responses, "approval_mode = 'manual'"), "agent_unavailable");
    assert!(message.contains("`manual`") && message.contains("auto, ask"), "{message}");
}

#[test]
fn approval_mode_uses_set_mode_without_config_options() {
    let modes = json!({"currentModeId": "auto", "availableModes": [{"id": "auto"}, {"id": "ask"}]});
    let create_project_with_response = |set_mode_response: Value| {
        let session = json!({"result": {"sessionId": "s", "modes": modes}});
        create_project(
            json!({"session/new": session, "session/set_mode": set_mode_response}),
            "approval_mode = 'ask'",
        )
    };
    let project = create_project_with_response(json!({"result": {}}));
    assert_eq!(get_result_text(&project.connect_client().start_job(build_echo_action("hi"))), "hi");
    assert_eq!(list_params(&project, "session/set_mode")[0]["modeId"], "ask");

    let project = create_project_with_response(json!({"error": {"code": -32603, "message": "no"}}));
    assert!(start_expecting_error(&project, "agent_unavailable").contains("`auto`"));
}

#[test]
fn follow_up_explains_interruption_once() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let project = TestProject::new();
        let mut client = project.connect_client();
        let first = client.start_job(build_write_action("a"));
        client.terminate_server(signal);
        if signal == Signal::SIGTERM {
            let log = project.read_agent_log();
            let cancel_index = log.iter().position(|line| line["method"] == "session/cancel").unwrap();
            assert_eq!(log[cancel_index + 1]["result"]["outcome"]["outcome"], "cancelled");
        }
        let mut client = project.connect_client();
        client.send_follow_up(&first, build_echo_action("second"));
        assert!(project.read_briefing().contains("interrupted"));
        client.send_follow_up(&first, build_echo_action("third"));
        assert_eq!(project.read_briefing(), "");
    }
}
