//! Tests the human's decision channels, and that no other caller is authorized as the human.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn approvals_command_decides_across_supervisors() {
    let mut test_project = TestProject::new();
    // The state directory's path exceeds the maximum length of a socket address.
    test_project.state = test_project.root.join("long".repeat(40));
    let mut first_client = test_project.connect_client();
    let mut second_client = test_project.connect_client();
    let long_command = format!("echo {} \u{1b}[2J end", "x".repeat(70_000));
    let edit = first_client.start_job(build_write_action("a"));
    let run = second_client.start_job(build_command_action(&long_command));
    let ids = [&edit, &run].map(|view| view["approvals"][0]["id"].as_str().unwrap());
    let listed = test_project.run_cli(&["approvals", "list", "--json"]).parse_json();
    assert_eq!(
        [&listed["items"][0]["id"], &listed["items"][1]["id"], &listed["items"][1]["jobId"]],
        [ids[0], ids[1], get_job_id(&run)]
    );
    assert!(test_project.run_cli(&["approvals", "list"]).stdout.contains("\\u001b[2J end"));

    assert_eq!(test_project.run_as_human(&["approvals", "approve", ids[0]]).status, 0);
    assert_eq!(test_project.run_as_human(&["approvals", "deny", ids[1], "--reason", "Too long."]).status, 0);
    assert_eq!(first_client.wait_for_completion(&edit)["result"]["approved"], 1);
    assert!(
        second_client.wait_for_completion(&run)["result"]["text"].as_str().unwrap().contains("Too long.")
    );
    first_client.call_expecting_error("decide", build_decision_arguments(&edit, "deny"), "unknown_approval");
    assert!(test_project.run_as_human(&["approvals", "approve", ids[0]]).stderr.contains("unknown_approval"));
    let allow_entry = &test_project.read_audit_log(&["--decision", "allow"])[0];
    assert_eq!([&allow_entry["by"], &allow_entry["content"]["via"]], [&json!("human"), &json!("command")]);
}

#[test]
fn lead_can_deny_but_not_approve_human_request() {
    let test_project = TestProject::new();
    let mut client = test_project.connect_client();
    let view = client.start_job(build_write_action(".mcp.json"));
    assert_eq!(view["approvals"][0]["needs"], "human");
    client.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "human_required");
    let call_id = client
        .host
        .begin_call("copilot_status", json!({"jobId": view["jobId"], "waitMs": LONG_WAIT_MS}))
        .unwrap();
    test_project.run_as_human(&["approvals", "approve", view["approvals"][0]["id"].as_str().unwrap()]);
    assert_eq!(client.host.finish_call(call_id).unwrap().json["status"], "completed");

    let mut client = TestClient::from_command(test_project.build_command().args(["--approver", "human"]));
    let view = client.start_job(build_write_action("plain"));
    client.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "human_required");
    assert_eq!(client.deny_request(&view, None)["result"]["denied"], 1);
}

#[test]
fn agent_and_host_processes_are_not_authorized_as_human() {
    let test_project = TestProject::new();
    test_project.write_file(".copilot-supervisor/config.toml", "");
    let mut client = test_project.connect_client();
    let view = client.start_job(build_write_action(".mcp.json"));
    let approval = view["approvals"][0]["id"].as_str().unwrap();
    for arguments in [
        &["approvals", "approve", approval][..],
        &["approvals", "deny", approval],
        &["trust"],
        &["run", "--allow", "ls", "hi"],
    ] {
        let output = test_project.run_cli(arguments);
        assert!(
            output.status == 1 && output.stderr.contains("descends from the MCP host"),
            "{}",
            output.stderr
        );
        let detached_command =
            format!("('{BINARY}' {} > out 2>&1; mv out done) > /dev/null 2>&1 &", arguments.join(" "));
        let agent_job = client.start_job(build_command_action(&detached_command));
        client.approve_request(&agent_job);
        wait_until("the attempt", || test_project.read_file("done").is_some());
        assert!(test_project.read_file("done").unwrap().contains("descends from an agent"));
        std::fs::remove_file(test_project.project.join("done")).unwrap();
    }

    // The owning supervisor checks the caller itself, even if the caller bypasses the CLI.
    let owners = std::fs::read_dir(test_project.state.join("live")).unwrap();
    // The default state directory's path exceeds the maximum length of a socket address.
    let short_path = test_project.root.join("owner");
    std::os::unix::fs::symlink(owners.flatten().next().unwrap().path(), &short_path).unwrap();
    let mut socket = UnixStream::connect(short_path.join("socket")).unwrap();
    writeln!(socket, "{}", json!({"decide": {"job": view["jobId"], "approval": approval, "decision": "approve", "via": "console"}})).unwrap();
    assert!(std::io::read_to_string(socket).unwrap().contains("human_required"));
    assert_eq!(test_project.read_file(".mcp.json"), None);
}

#[test]
fn run_with_on_ask_wait_leaves_requests_pending() {
    let test_project = TestProject::new();
    let script = json!([build_command_action("touch a"), build_write_action("b")]).to_string();
    let mut run = test_project.build_command();
    run.args(["run", "--on-ask", "wait", "--allow", "touch", "--json", &script]);
    let child = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let get_pending_request =
        || test_project.run_cli(&["approvals", "list", "--json"]).parse_json()["items"][0].clone();
    wait_until("the request", || get_pending_request().is_object());
    assert_eq!(
        [&get_pending_request()["paths"], &get_pending_request()["expiresIn"]],
        [&json!(["b"]), &Value::Null]
    );
    assert_eq!(
        test_project.run_cli(&["approvals", "approve", get_pending_request()["id"].as_str().unwrap()]).status,
        0
    );
    assert_eq!(CommandOutput::from(child.wait_with_output().unwrap()).parse_json()["result"]["approved"], 2);
}

fn connect_with_elicitation(test_project: &TestProject, lifecycle: McpLifecycle) -> TestClient {
    let capabilities = json!({"elicitation": {"form": {}}});
    TestClient {
        host: McpHost::connect_with_identity(
            test_project.build_command().args(["--approver", "human"]),
            lifecycle,
            "host",
            capabilities,
        )
        .unwrap(),
    }
}

/// Starts a job and answers its dialog as `lifecycle` specifies. Returns the form and the tool call's reply.
fn answer_dialog(
    client: &mut TestClient,
    lifecycle: McpLifecycle,
    script: Value,
    answer: Value,
) -> (Value, Value) {
    let call =
        json!({"name": "copilot_start", "arguments": {"prompt": script.to_string(), "waitMs": LONG_WAIT_MS}});
    let mut call_id = client.host.begin_request("tools/call", call.clone()).unwrap();
    let form = if lifecycle == McpLifecycle::Legacy {
        let request =
            client.host.receive_message(|message| message["method"] == "elicitation/create").unwrap();
        client.host.send_message(json!({"id": request["id"], "result": answer})).unwrap();
        request["params"].clone()
    } else {
        let input_required = client.host.finish_request(call_id).unwrap();
        let retry_call = merge_json(
            call,
            json!({"requestState": input_required["requestState"], "inputResponses": {"approval": answer}}),
        );
        call_id = client.host.begin_request("tools/call", retry_call.clone()).unwrap();
        let replayed = client.host.begin_request("tools/call", retry_call).unwrap();
        assert_eq!(client.host.finish_call(replayed).unwrap().json["code"], "invalid_argument");
        input_required["inputRequests"]["approval"]["params"].clone()
    };
    (form, client.host.finish_call(call_id).unwrap().json)
}

fn build_accept_response(decision: &str) -> Value {
    json!({"action": "accept", "content": {"decision": decision, "reason": "Because."}})
}

#[test]
fn dialog_accepts_only_explicit_decision_in_both_lifecycles() {
    for lifecycle in [McpLifecycle::Legacy, McpLifecycle::Modern] {
        let test_project = TestProject::new();
        let mut client = connect_with_elicitation(&test_project, lifecycle);
        let (form, ended_job) = answer_dialog(
            &mut client,
            lifecycle,
            json!([
                build_echo_action("before"),
                build_command_action("touch a #\u{202e}"),
                build_echo_action("after")
            ]),
            build_accept_response("approve"),
        );
        let schema = &form["requestedSchema"];
        assert_eq!(
            [&schema["required"], &schema["properties"]["decision"]["enum"]],
            [&json!(["decision"]), &json!(["deny", "approve"])]
        );
        assert!(form["message"].as_str().unwrap().contains("touch a #\\u{202e}"));
        assert!(
            form["message"].as_str().unwrap().starts_with(&format!("Job {} needs", get_job_id(&ended_job)))
        );
        assert_eq!([&ended_job["output"], &ended_job["result"]["text"]], ["before", "after"]);
        assert_eq!(
            (
                test_project.read_agent_pids().len(),
                &test_project.read_audit_log(&["--decision", "allow"])[0]["content"]["via"]
            ),
            (1, &json!("dialog"))
        );

        let (_, denied) =
            answer_dialog(&mut client, lifecycle, build_write_action("b"), build_accept_response("deny"));
        assert!(denied["result"]["text"].as_str().unwrap().contains("Because."));
        for automatic_response in [
            json!({"action": "cancel"}),
            json!({"action": "decline"}),
            json!({"action": "accept", "content": {}}),
        ] {
            assert_eq!(
                answer_dialog(&mut client, lifecycle, build_write_action("b"), automatic_response).1["approvals"]
                    [0]["needs"],
                "human"
            );
        }
        let (form, view) = answer_dialog(
            &mut client,
            lifecycle,
            merge_json(build_write_action("b"), json!({"content": "line\n".repeat(80)})),
            build_accept_response("approve"),
        );
        assert!(
            form["message"].as_str().unwrap().contains("too long to show whole")
                && form["message"].as_str().unwrap().contains("console")
        );
        assert_eq!((&view["status"], test_project.read_file("b")), (&json!("waiting_approval"), None));

        let forged_call = json!({"name": "copilot_status", "arguments": {"jobId": view["jobId"]}, "requestState": view["approvals"][0]["id"], "inputResponses": {"approval": build_accept_response("approve")}});
        assert_eq!(client.host.send_request("tools/call", forged_call).unwrap()["isError"], true);
    }
}

#[test]
fn claude_code_dialog_puts_full_request_in_field_description() {
    let test_project = TestProject::new();
    let mut server = test_project.build_command();
    server.args(["--approver", "human"]);
    let host = McpHost::connect_with_identity(
        &mut server,
        McpLifecycle::Legacy,
        "claude-code",
        json!({"elicitation": {}}),
    )
    .unwrap();
    let (form, _) = answer_dialog(
        &mut TestClient { host },
        McpLifecycle::Legacy,
        build_command_action("touch a"),
        build_accept_response("deny"),
    );
    let message: Vec<_> = form["message"].as_str().unwrap().lines().collect();
    assert_eq!((message.len(), message[1]), (3, "execute: touch a"));
    let details = form["requestedSchema"]["properties"]["decision"]["description"].as_str().unwrap();
    let (request, end) = details.rsplit_once('\n').unwrap();
    assert!(end.starts_with(&format!("END OF REQUEST: {} lines", request.lines().count())), "{details}");
}

#[test]
fn lead_decision_cancels_unanswered_dialog() {
    let test_project = TestProject::new();
    let mut client = connect_with_elicitation(&test_project, McpLifecycle::Legacy);
    let view = client.start_job_with(build_write_action("a"), json!({"waitMs": 0}));
    let view = client.wait_for_requests(&view, 1);
    let dialog = client.host.receive_message(|message| message["method"] == "elicitation/create").unwrap();
    assert_eq!(client.deny_request(&view, None)["result"]["denied"], 1);
    assert_eq!(
        client.host.receive_message(|message| message["method"] == "notifications/cancelled").unwrap()["params"]
            ["requestId"],
        dialog["id"]
    );
    client
        .host
        .send_message(json!({"id": dialog["id"], "result": build_accept_response("approve")}))
        .unwrap();
    assert_eq!(
        (client.get_status(&view)["result"]["approved"].as_u64(), test_project.read_file("a")),
        (Some(0), None)
    );
}

#[test]
#[cfg(target_os = "linux")]
fn control_socket_recovers_after_descriptor_exhaustion() {
    let test_project = TestProject::new();
    let mut client = test_project.connect_client();
    let view = client.start_job(build_write_action("a"));
    for (descriptor_limit, is_listed) in [(3, false), (256, true)] {
        let limit = [format!("--pid={}", client.host.server.id()), format!("--nofile={descriptor_limit}:")];
        assert!(std::process::Command::new("prlimit").args(limit).status().unwrap().success());
        assert_eq!(
            test_project.run_cli(&["approvals", "list"]).stdout.contains(get_job_id(&view)),
            is_listed
        );
    }
}

#[test]
fn late_decision_error_names_first_decider() {
    let test_project = TestProject::new();
    let mut client = test_project.connect_client();
    let first = client.start_job(json!([build_write_action("a"), build_write_action("b")]));
    test_project.run_as_human(&["approvals", "approve", first["approvals"][0]["id"].as_str().unwrap()]);
    let message =
        client.call_expecting_error("decide", build_decision_arguments(&first, "deny"), "unknown_approval");
    assert!(message.contains("approved by the human (command)"), "{message}");

    let second = client.wait_for_requests(&first, 1);
    let second_id = second["approvals"][0]["id"].as_str().unwrap();
    test_project.run_as_human(&["approvals", "deny", second_id, "--reason", "Wrong file."]);
    client.wait_for_completion(&second);
    for mut client in [client, test_project.connect_client()] {
        let message = client.call_expecting_error(
            "decide",
            build_decision_arguments(&second, "approve"),
            "unknown_approval",
        );
        assert!(message.contains("denied by the human") && message.contains("Wrong file."), "{message}");
    }

    let mut client = test_project.connect_client();
    let third = client.start_job(build_write_action("c"));
    client.approve_request(&third);
    let output =
        test_project.run_as_human(&["approvals", "deny", third["approvals"][0]["id"].as_str().unwrap()]);
    assert!(output.stderr.contains("approved by the lead"), "{}", output.stderr);
}

#[test]
fn late_answer_error_names_first_answer() {
    let test_project = TestProject::new();
    let mut client = test_project.connect_client();
    let view = client.start_job(build_tool_action("ask", json!({"question": "Which port?"})));
    let question_id = view["questions"][0]["id"].as_str().unwrap();
    test_project.run_as_human(&["approvals", "answer", question_id, "8080"]);
    let answer = json!({"jobId": view["jobId"], "questionId": question_id, "message": "443"});
    let message = client.call_expecting_error("steer", answer, "invalid_argument");
    assert!(message.contains("by the human (command)") && message.contains("8080"), "{message}");
}
