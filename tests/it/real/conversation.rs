//! Tests steering messages and questions with the real Copilot CLI.

use std::sync::{Mutex, mpsc};

use copilot_supervisor::fixture::model::http::{self, HttpListener};
use copilot_supervisor::fixture::model::script::build_completion;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::harness::steps::{
    build_bash_call, build_create_call, build_echo_script, build_parallel_step, build_script,
    build_sequential_script, build_text_script, build_tool_call, build_view_call,
};
use super::harness::{LeadActions, RESPONSE_TIMEOUT, RealAgentHarness, assert_completed, get_completed_text};
use super::tools::{build_sub_agent_call, format_optional_tools_config};

const STEERING_MESSAGE: &str = "Use tabs, please";

fn send_steering_message(lead: &mut impl LeadActions, job: &Value) {
    let reply =
        lead.call_tool_for_json("copilot_steer", json!({"jobId": job["jobId"], "message": STEERING_MESSAGE}));
    assert_eq!(reply["delivery"], "in_turn", "{reply}");
}

/// Counts the occurrences of `STEERING_MESSAGE` in each model request.
fn count_steering_occurrences(harness: &RealAgentHarness) -> Vec<usize> {
    harness
        .model
        .list_requests()
        .iter()
        .map(|request| request["messages"].to_string().matches(STEERING_MESSAGE).count())
        .collect()
}

fn has_followed_up(lead: &mut impl LeadActions, job: &Value) -> bool {
    lead.call_tool_for_json("copilot_read", json!({"jobId": job["jobId"], "part": "events"}))["text"]
        .as_str()
        .unwrap()
        .contains("follow_up")
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn steering_reaches_model_at_next_tool_call() {
    let harness = RealAgentHarness::new();
    let mut lead = harness.connect_client();
    let job = lead.start_job(&build_sequential_script([build_bash_call("true"), build_bash_call("false")]));
    send_steering_message(&mut lead, &job);
    let job = lead.approve_request(&job);
    let job = lead.approve_request(&job);
    assert_completed(&job);
    assert_eq!(
        (count_steering_occurrences(&harness), has_followed_up(&mut lead, &job)),
        (vec![0, 0, 1], false)
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn steering_extends_turn_that_is_ending() {
    let harness = RealAgentHarness::new();
    let mut lead = harness.connect_client();
    let job = lead.start_job(&build_sequential_script([build_bash_call("true")]));
    send_steering_message(&mut lead, &job);
    let job = lead.approve_request(&job);
    assert_completed(&job);
    assert_eq!(
        (count_steering_occurrences(&harness), has_followed_up(&mut lead, &job)),
        (vec![0, 0, 1], false)
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn steering_is_delivered_once_when_denial_ends_turn() {
    let harness = RealAgentHarness::new();
    let mut lead = harness.connect_client();
    let job = lead.start_job(&build_script([
        build_parallel_step([build_bash_call("true")]),
        build_parallel_step([build_view_call(&harness.project), build_bash_call("false")]),
    ]));
    send_steering_message(&mut lead, &job);
    let job = lead.approve_request(&job);
    assert_completed(
        &lead.call_and_wait("copilot_decide", crate::support::build_decision_arguments(&job, "deny")),
    );
    assert_eq!(count_steering_occurrences(&harness), [0, 0, 1]);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn steering_is_not_delivered_to_sub_agent() {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_optional_tools_config(&["task"]));
    let mut lead = harness.connect_client();
    let job = lead.start_job(&build_sequential_script([build_sub_agent_call(
        "general-purpose",
        &build_sequential_script([build_bash_call("true"), build_bash_call("false")]),
    )]));
    let job = lead.approve_request(&job);
    send_steering_message(&mut lead, &job);
    let job = lead.approve_request(&job);
    assert_completed(&lead.approve_request(&job));
    // The requests come from the agent, its sub-agent (3), and the agent before and after the stop hook.
    assert_eq!(count_steering_occurrences(&harness), [0, 0, 0, 0, 0, 1]);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn steering_is_delivered_once_when_sub_agent_is_denied() {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_optional_tools_config(&["task"]));
    let mut lead = harness.connect_client();
    let job = lead.start_job(&build_sequential_script([build_sub_agent_call(
        "general-purpose",
        &build_sequential_script([build_bash_call("true")]),
    )]));
    send_steering_message(&mut lead, &job);
    let job = lead.approve_request(&job);
    assert_completed(
        &lead.call_and_wait("copilot_decide", crate::support::build_decision_arguments(&job, "deny")),
    );
    assert_eq!(count_steering_occurrences(&harness), [0, 0, 1]);
}

/// Copilot lets a hook extend one turn only eight times.
#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn repeated_steering_at_end_of_turn_is_delivered_once_each() {
    let (request_sender, request_receiver) = mpsc::channel();
    let (release_sender, release_receiver) = mpsc::channel();
    let release_receiver = Mutex::new(release_receiver);
    let blocking_model = HttpListener::start_serving(move |stream| {
        http::serve_request(stream, |request| {
            _ = request_sender.send(request.json["messages"].to_string());
            _ = release_receiver.lock().unwrap().recv_timeout(RESPONSE_TIMEOUT);
            build_completion(&request.json)
        })
    })
    .unwrap();
    let mut harness = RealAgentHarness::new();
    harness.set_variable("COPILOT_PROVIDER_BASE_URL", format!("http://{}/v1", blocking_model.get_address()));
    let mut lead = harness.connect_client();
    let job = lead.call_tool_for_json("copilot_start", json!({"prompt": "A task."}));
    let messages = Vec::from_iter((1..=11).map(|number| format!("Mind point {number}.")));
    for message in &messages {
        request_receiver.recv_timeout(RESPONSE_TIMEOUT).unwrap();
        lead.call_tool_for_json("copilot_steer", json!({"jobId": job["jobId"], "message": message}));
        release_sender.send(()).unwrap();
    }
    let final_request = request_receiver.recv_timeout(RESPONSE_TIMEOUT).unwrap();
    release_sender.send(()).unwrap();
    assert_eq!(
        Vec::from_iter(messages.iter().map(|message| final_request.matches(message).count())),
        [1; 11]
    );
    let job = lead.get_status(&job);
    assert_completed(&job);
    assert!(job["result"]["undelivered"].is_null(), "{job}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn ask_tool_returns_answer() {
    let harness = RealAgentHarness::new();
    let mut lead = harness.connect_client();
    let job = lead.start_job(&build_echo_script(build_tool_call(
        "supervisor-ask",
        json!({"question": "Which colour?", "choices": ["red", "blue"]}),
    )));
    assert_eq!([&job["status"], &job["questions"][0]["text"]], ["waiting_input", "Which colour?"], "{job}");
    let answer = json!({"jobId": job["jobId"], "questionId": job["questions"][0]["id"], "message": "blue"});
    assert_eq!(get_completed_text(&lead.call_and_wait("copilot_steer", answer)), "blue");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn model_is_told_of_interruption_after_restart_with_pending_edit() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let harness = RealAgentHarness::new();
        let mut host = harness.connect_client();
        let job =
            host.start_job(&build_sequential_script([build_create_call(harness.project.join("a.txt"), "a")]));
        assert_eq!(job["status"], "waiting_approval", "{job}");
        crate::support::TestClient { host }.terminate_server(signal);

        assert_completed(&harness.connect_client().send_follow_up(&job, &build_text_script("Back.")));
        let request = harness.model.list_requests().pop().unwrap();
        let conversation = json!(request["messages"].as_array().unwrap()[1..]).to_string();
        assert!(!conversation.contains("policy"), "{signal}: {conversation}");
        assert!(conversation.contains("job was interrupted"), "{signal}: {conversation}");
        assert!(!harness.has_file("a.txt"));
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn shell_management_tools_need_no_grant() {
    let harness = RealAgentHarness::new();
    harness.write_config("[agents.copilot]\ntools = ['list_bash']");
    let mut lead = harness.connect_client();
    let start = json!({"command": "sleep 600", "description": "Wait", "mode": "async", "shellId": "s"});
    let job = lead.start_job(&build_sequential_script([
        build_tool_call("bash", start),
        build_tool_call("list_bash", json!({})),
        build_tool_call("stop_bash", json!({"shellId": "s"})),
    ]));
    let job = lead.approve_request(&job);
    assert_completed(&job);
    let events = lead.read_events(&job);
    assert_eq!(
        events.iter().filter(|event| event["type"] == "tool" && event["status"] == "completed").count(),
        3,
        "{events:?}"
    );
}
