//! Tests the selection of the model, reasoning effort, agent and agent type.

use serde_json::json;

use crate::support::{TestProject, build_echo_action};

const MODELS: &str = "plain,gpt-6-luna:low:high,gpt-6-sol:high";

#[test]
fn model_and_effort_are_validated_before_any_prompt() {
    let project = TestProject::with_models(MODELS, "");
    let mut client = project.connect_client();
    for (arguments, code, listing) in [
        (json!({"model": "other"}), "model_unavailable", "plain, gpt-6-luna, gpt-6-sol"),
        (json!({"model": "frontier"}), "model_unavailable", "[routing.tiers]"),
        (json!({"model": "gpt-6-luna", "effort": "max"}), "model_unavailable", "low, high"),
        (json!({"effort": "high"}), "model_unavailable", "no effort levels"),
        (json!({"effort": "heroic"}), "invalid_argument", "medium"),
        (json!({"agent": "other"}), "invalid_argument", "fixture"),
        (json!({"agentType": "other"}), "invalid_argument", "security-auditor"),
    ] {
        let error_message = client.call_expecting_error(
            "start",
            crate::support::merge_json(json!({"prompt": "hi"}), arguments),
            code,
        );
        assert!(error_message.contains(listing), "{error_message}");
    }
    let listing = json!([{"id": "plain", "default": true}, {"id": "gpt-6-luna"}, {"id": "gpt-6-sol"}]);
    assert_eq!(client.call_expecting_success("list", json!({"what": "models"}))["items"], listing);
    assert!(
        project.read_prompts().is_empty()
            && project.read_agent_pids().iter().all(|pid| !crate::support::is_alive(*pid))
    );

    let view = client.start_job_with(build_echo_action("hi"), json!({"model": "fast", "effort": "low"}));
    assert_eq!(view["result"]["model"], "gpt-6-luna");
    let view = client.start_job_with(
        build_echo_action("hi"),
        json!({"sessionId": view["sessionId"], "model": "standard", "effort": "high"}),
    );
    assert_eq!(view["result"]["model"], "gpt-6-sol");
}

#[test]
fn custom_agent_file_provides_only_its_prompt() {
    let project = TestProject::with_config("[agents.absent]\ncommand = ['no-such-agent']");
    project.write_file(
        ".github/agents/poet.agent.md",
        "\u{feff}---\r\ndescription: 'Rhymes'\r\nmcp-servers:\r\n  x: {}\r\n---\r\nAnswer in verse.\r\n",
    );
    project.write_file(".github/agents/coder.md", "Code our way.");
    project.write_file(".env", "TOKEN=1");
    std::os::unix::fs::symlink("../../.env", project.project.join(".github/agents/leak.md")).unwrap();
    let mut client = project.connect_client();
    for (name, briefing) in
        [("poet", "Answer in verse."), ("coder", "Code our way."), ("tester", "You are a tester.")]
    {
        client.start_job_with(build_echo_action("hi"), json!({"agentType": name}));
        assert!(project.read_briefing().starts_with(briefing), "{}", project.read_briefing());
    }
    assert_eq!(project.run_cli(&["run", "--type", "poet", "hi"]).stdout, "hi\n");
    assert_eq!(project.read_briefing(), "Answer in verse.");
    assert!(
        client
            .call_expecting_error("start", json!({"prompt": "hi", "agentType": "leak"}), "invalid_argument")
            .contains("secret")
    );

    let listing = client.call_expecting_success("list", json!({"what": "agents"}));
    let items = listing["items"].as_array().unwrap();
    assert!(
        items.contains(&json!({"agentType": "poet", "description": "Rhymes"}))
            && items.contains(&json!({"name": "fixture", "default": true}))
    );
    assert!(items[0]["unavailable"].as_str().unwrap().contains("no-such-agent"), "{listing}");
}

#[test]
fn tier_name_ignores_letter_case() {
    let project = TestProject::with_models("small,large", "[routing.tiers]\nfast = ['large']\n");
    let view = project.connect_client().start_job_with(build_echo_action("hi"), json!({"model": "Fast"}));
    assert_eq!(view["result"]["model"], "large", "{view}");
}

#[test]
fn agent_type_uses_one_lesson_file_in_any_letter_case() {
    let project = TestProject::new();
    project.run_cli(&["memory", "store", "--namespace", "source", "--key", "style", "--value", "Use tabs."]);
    let output = project.run_cli(&[
        "memory",
        "promote",
        "--namespace",
        "source",
        "--key",
        "style",
        "--agent-type",
        "CODER",
    ]);
    assert_eq!(output.status, 0, "{}", output.stderr);
    assert!(project.read_file(".github/lessons/coder.md").unwrap().contains("Use tabs."));
    let arguments = json!({"agentType": "Coder", "memoryNamespace": "other"});
    project.connect_client().start_job_with(build_echo_action("hi"), arguments);
    assert!(project.read_briefing().contains("Use tabs."), "{}", project.read_briefing());
}
