//! Questions, steering, models and session resumption, tested on each agent.

use serde_json::json;

use super::harness::{Agent, AgentHarness};
use crate::real::harness::{LeadActions, assert_completed, get_only_approval};
use crate::real::mocks::dialects::{INPUT_TOKEN_COUNT, OUTPUT_TOKEN_COUNT};

for_each_agent!(
    agent_receives_answer_to_question,
    steering_message_arrives_in_same_job,
    resumed_session_keeps_context_and_approval_mode,
    start_selects_model_and_effort,
    usage_is_recorded_per_turn,
);

fn agent_receives_answer_to_question(harness: AgentHarness) {
    let mut lead = harness.connect_with_calls([harness.build_ask_call("Which colour?")]);
    let job = lead.start_job("Work");
    assert_eq!(job["questions"][0]["text"], "Which colour?", "{job}");
    let answer =
        json!({"jobId": job["jobId"], "questionId": job["questions"][0]["id"], "message": "Ultramarine"});
    assert_completed(&lead.call_and_wait("copilot_steer", answer));
    assert!(harness.model.has_received("Ultramarine"));
}

fn steering_message_arrives_in_same_job(harness: AgentHarness) {
    let mut lead = harness.connect_with_calls([harness.build_command_call("touch made")]);
    let job = lead.start_job("Work");
    lead.call_tool_for_json("copilot_steer", json!({"jobId": job["jobId"], "message": "Mind the tabs."}));
    assert_completed(&lead.approve_request(&job));
    assert!(harness.model.has_received("Mind the tabs."));
}

fn resumed_session_keeps_context_and_approval_mode(harness: AgentHarness) {
    let mut lead = harness.connect_with_calls([harness.build_command_call("touch first")]);
    let job = lead.start_job("Remember the word quince.");
    assert_completed(&lead.approve_request(&job));
    drop(lead);

    let mut lead = harness.connect_with_calls([
        harness.build_command_call("touch second"),
        harness.build_ask_call("Still there?"),
    ]);
    let job = lead.send_follow_up(&job, "Go on.");
    assert_eq!(get_only_approval(&job)["command"], "touch second", "{job}");
    assert!(harness.model.has_received("quince") && !harness.has_file("second"));
    assert_eq!(lead.approve_request(&job)["status"], "waiting_input");
}

fn start_selects_model_and_effort(harness: AgentHarness) {
    let (model, wire_name, effort) = match harness.agent {
        Agent::Claude => ("sonnet", "String(\"claude-sonnet", Some("low")),
        Agent::Codex => ("gpt-6.2-sol", "String(\"gpt-6.2-sol", Some("low")),
        Agent::Gemini => ("gemini-3-flash-preview", "/models/gemini-3", None),
        Agent::Opencode => ("anthropic/other-mock", "String(\"other-mock", None),
    };
    let mut lead = harness.connect_with_calls([]);
    let refusal = lead.call_and_wait("copilot_start", json!({"prompt": "Work", "model": "no-such-model"}));
    assert!(refusal["error"].as_str().is_some_and(|error| error.contains(model)), "{refusal}");
    assert_completed(
        &lead.call_and_wait("copilot_start", json!({"prompt": "Work", "model": model, "effort": effort})),
    );
    assert!(harness.model.has_received(wire_name));
    assert!(effort.is_none() || harness.model.has_received("\"effort\": String(\"low\")"));
}

fn usage_is_recorded_per_turn(harness: AgentHarness) {
    let call_token_count = INPUT_TOKEN_COUNT + OUTPUT_TOKEN_COUNT;
    harness.write_file("a.txt", "a");
    let mut lead = harness.connect_with_calls([]);
    let first = lead.start_job("Work");
    assert_eq!(first["result"]["usage"]["totalTokens"], call_token_count, "{first}");

    harness.model.script_calls([harness.build_view_call("a.txt"), harness.build_view_call("a.txt")]);
    let second = lead.send_follow_up(&first, "Go on.");
    // opencode reports only the last model call of a turn.
    let call_count = if harness.agent == Agent::Opencode { 1 } else { 3 };
    assert_eq!(second["result"]["usage"]["totalTokens"], call_count * call_token_count, "{second}");
    drop(lead);

    // The agents that report a cost continue the session's total after a resume.
    let third = harness.connect_with_calls([]).send_follow_up(&first, "Go on.");
    assert_eq!(third["result"]["usage"]["totalTokens"], call_token_count, "{third}");
    let [second_cost, third_cost] =
        [&second, &third].map(|job| job["result"]["cost"]["amount"].as_f64().unwrap_or_default());
    // Claude Code makes one background model call per session, and any job can be charged for it.
    assert!(third_cost <= second_cost, "{second} {third}");
    assert!(harness.agent != Agent::Claude || third_cost > 0.0, "{third}");
}
