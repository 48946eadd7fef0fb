//! The names that callers, other processes and other running versions depend on.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{BINARY, TestProject, assert_includes, build_command_action, build_write_action};

fn send_control_request(project: &TestProject, request: Value) -> Value {
    // A socket address is too short for the state directory's path.
    let link = project.root.join("owner");
    if !link.exists() {
        let owner = fs::read_dir(project.state_directory.join("live")).unwrap().next().unwrap().unwrap();
        std::os::unix::fs::symlink(owner.path(), &link).unwrap();
    }
    let mut socket = UnixStream::connect(link.join("socket")).unwrap();
    writeln!(socket, "{request}").unwrap();
    serde_json::from_reader(socket).unwrap_or_else(|error| panic!("no reply to {request}: {error}"))
}

#[test]
fn helper_subcommands_are_reserved() {
    let linux_only = if cfg!(target_os = "linux") { &["confine"][..] } else { &[] };
    for name in [&["keeper", "copilot-hook", "bridge", "fixture-agent"], linux_only].concat() {
        let output = Command::new(BINARY).args([name, "--help"]).output().unwrap();
        assert!(output.status.success(), "{name}: {output:?}");
    }
}

#[test]
fn descendants_of_keeper_are_not_the_human() {
    let project = TestProject::new("[sandbox]\nmode = 'off'\n");
    project.write_file(".copilot-supervisor/config.toml", "");
    let mut client = project.connect_client();
    let command = format!("ps -A -ww -o args | grep -c ' [k]eeper -- '; '{BINARY}' trust 2>&1; true");
    let view = client.start_job(build_command_action(&command), json!({}));
    let view = client.decide_first_request(&view, "approve");
    let text = view["result"]["text"].as_str().unwrap();
    assert!(!text.starts_with('0') && text.contains("[human_required]"), "{view}");
}

#[test]
fn built_in_rules_keep_their_names() {
    let project = TestProject::new("presets = ['read-only']\n");
    let store = project.state_directory.join("store.sqlite").display().to_string();
    for (flag, subject, decision, rule) in [
        ("--read", ".env", "deny", "secret file"),
        ("--read", &store, "deny", "closed folder"),
        ("--edit", ".git/config", "deny", "git's folder"),
        ("--edit", "../other.txt", "deny", "outside the workspace"),
        ("--edit", ".mcp.json", "human", "gate control"),
        ("--read", "a.txt", "allow", "read in the workspace"),
        ("--command", "ls", "allow", "preset read-only"),
    ] {
        let explanation = project.run_for_json(&["policy", "check", flag, subject]);
        assert_includes(&explanation, &json!({"decision": decision, "parts": [{"rule": rule}]}));
        assert!(explanation["parts"][0]["why"].is_string(), "{explanation}");
    }
}

#[test]
fn denials_by_circumstance_keep_their_rule_names() {
    let project = TestProject::new("");
    let mut client = project.connect_client();
    let assert_last_rule = |rule: &str| {
        let expected = json!({"decision": "deny", "by": "rule", "content": {"rule": rule}});
        assert_includes(project.read_audit_log().last().unwrap(), &expected);
    };
    client.start_job(build_write_action("a.txt"), json!({"access": "none"}));
    assert_last_rule("access none");
    project.run_for_json(&["run", &build_write_action("a.txt").to_string()]);
    assert_last_rule("--on-ask deny");
    let many_paths: Vec<Value> = (0..5000).map(|index| json!({"path": format!("{index}.txt")})).collect();
    let tool_call = json!({"toolCallId": "c", "kind": "edit", "locations": many_paths});
    let options =
        ["allow_once", "reject_once"].map(|kind| json!({"optionId": kind, "kind": kind, "name": kind}));
    client.start_job(
        json!({"action": "request", "params": {"toolCall": tool_call, "options": options}}),
        json!({}),
    );
    assert_last_rule("unchecked");

    let actions: Vec<Value> = (0..300).map(|index| build_command_action(&format!("echo {index}"))).collect();
    let mut view = client.start_job(json!({"action": "parallel", "actions": actions}), json!({}));
    while !project.read_audit_log().iter().any(|entry| entry["content"]["rule"] == "limit") {
        assert!(view["approvals"][0]["expiresIn"].as_u64() > Some(570), "no request was denied by `limit`");
        view = client.call_tool("copilot_status", json!({"jobId": view["jobId"]}));
    }
    view = client.call_tool("copilot_status", json!({"jobId": view["jobId"]}));
    assert!(view["moreApprovals"].as_u64() > Some(0), "{view}");
}

#[test]
fn audit_log_keeps_its_entry_types_and_columns() {
    let project = TestProject::new("");
    let mut client = project.connect_client();
    let view =
        client.start_job(json!([build_write_action("a.txt"), build_command_action("true")]), json!({}));
    let view = client.decide_first_request(&view, "approve");
    client.decide_first_request(&view, "deny");
    let view = client.start_job(build_command_action("true"), json!({}));
    client.call_tool("copilot_cancel", json!({"jobId": view["jobId"]}));
    let view = client.start_job(
        json!([build_write_action("b.txt"), build_write_action("c.txt")]),
        json!({"access": "staged"}),
    );
    let hash = &view["result"]["changeSetHash"];
    let rest = client.call_tool(
        "copilot_apply",
        json!({"jobId": view["jobId"], "changeSetHash": hash, "paths": ["b.txt"]}),
    );
    client.call_tool(
        "copilot_apply",
        json!({"jobId": view["jobId"], "changeSetHash": rest["changeSetHash"], "discard": true}),
    );
    let view = client.start_job(json!({"action": "command", "command": "true", "unasked": true}), json!({}));
    assert_eq!(view["error"]["code"], "ungated_action");
    client.call_tool("copilot_forget", json!({"jobId": view["jobId"]}));

    let entries = project.read_audit_log();
    let staged_edit = [
        json!({"type": "request", "kind": "edit"}),
        json!({"type": "decision", "decision": "allow", "by": "rule", "content": {"rule": "edit in a staged copy"}}),
        json!({"type": "outcome"}),
    ];
    let before = [
        json!({"seq": 1, "type": "request", "kind": "edit", "content": {"paths": ["a.txt"]}}),
        json!({"type": "decision", "decision": "allow", "by": "lead", "content": {"action": "edit `a.txt`"}}),
        json!({"type": "outcome", "content": {"succeeded": true}}),
        json!({"type": "request", "kind": "execute", "content": {"command": "true"}}),
        json!({"type": "decision", "decision": "deny", "by": "lead"}),
        json!({"type": "request"}),
        json!({"type": "decision", "decision": "void", "by": "supervisor"}),
    ];
    let after = [
        json!({"type": "apply", "by": "lead", "content": {"changeSetHash": hash, "paths": ["b.txt"], "count": 1}}),
        json!({"type": "outcome"}),
        json!({"type": "discard", "by": "lead", "content": {"paths": ["c.txt"], "count": 1}}),
        json!({"type": "ungated"}),
        json!({"type": "forget", "erased": 1, "content": {"reason": "asked"}}),
    ];
    assert_includes(&json!(entries), &json!([&before[..], &staged_edit, &staged_edit, &after].concat()));
    for column in ["time", "job", "approval", "salt", "digest", "hash"] {
        assert!(entries[0][column].is_string(), "{column}: {}", entries[0]);
    }
}

#[test]
fn expired_request_keeps_its_outcome_name() {
    let project = TestProject::new("[limits]\napproval_seconds = 1\n");
    let mut client = project.connect_client();
    let view = client.start_job(build_command_action("true"), json!({}));
    let until_ended = json!({"job": view["jobId"], "until": "Ended", "patience": {"secs": 30, "nanos": 0}});
    let reply = send_control_request(&project, json!({"wait": until_ended}));
    assert_includes(&reply, &json!({"Ok": {"error": {"code": "approval_expired"}}}));
    assert_eq!(project.read_audit_log()[1]["decision"], "expired");
}

#[test]
fn control_socket_accepts_released_requests() {
    let project = TestProject::new("");
    let mut client = project.connect_client();
    let view = client.start_job(build_command_action("true"), json!({}));
    let (job, approval) = (&view["jobId"], &view["approvals"][0]["id"]);
    for until in [
        json!("Ended"),
        json!("Needed"),
        json!({"NeededOrOutputPast": 0}),
        json!({"Settled": approval}),
        json!({"Answered": "q"}),
    ] {
        let wait = json!({"wait": {"job": job, "until": until, "patience": {"secs": 0, "nanos": 0}}});
        let expected = json!({"Ok": {"jobId": job, "approvals": [{"id": approval, "command": "true"}]}});
        assert_includes(&send_control_request(&project, wait), &expected);
    }
    let overview = send_control_request(&project, json!({"overview": {"after": null}}));
    let card = &overview["Ok"]["cards"][0];
    assert!(overview["Ok"]["version"].is_u64() && card["task"].is_string() && card["started"].is_string());
    assert_eq!(&card["view"]["jobId"], job);
    let raw_request = send_control_request(&project, json!({"request": {"job": job, "approval": approval}}));
    assert!(raw_request["Ok"].as_str().unwrap().contains("toolCall"));

    // This process is the server's host, so each of these is parsed and then refused.
    for request in [
        json!({"decide": {"job": job, "approval": approval, "decision": "approve", "reason": null, "via": "console"}}),
        json!({"tell": {"job": job, "message": {"text": "text", "question": null}, "via": "command"}}),
        json!({"cancel": {"job": job}}),
    ] {
        assert_includes(
            &send_control_request(&project, request),
            &json!({"Err": {"code": "human_required"}}),
        );
    }
    for reason in ["asked", "retention"] {
        let reply = send_control_request(&project, json!({"forget": {"job": job, "reason": reason}}));
        assert_includes(&reply, &json!({"Err": {"code": "session_busy"}}));
    }
}

#[test]
fn replies_keep_their_keys() {
    let project = TestProject::new("");
    let mut client = project.connect_client();
    let edit = client.start_job(build_write_action(".mcp.json"), json!({}));
    assert_eq!(edit["approvals"][0]["needs"], "human");
    assert!(edit["approvals"][0]["why"].is_string(), "{edit}");

    let ended = client.start_job(json!({"action": "echo", "message": "first"}), json!({}));
    client
        .start_job(json!({"action": "echo", "message": "second"}), json!({"sessionId": ended["sessionId"]}));
    let forgotten = client.call_tool("copilot_forget", json!({"jobId": ended["jobId"]}));
    assert_eq!(forgotten["historyKeptIn"], ended["sessionId"]);

    let touch_many = build_command_action("touch $(seq -f file-%g.txt 2000)");
    let many_files = client.start_job(touch_many, json!({"access": "staged"}));
    let many_files = client.decide_first_request(&many_files, "approve");
    assert!(many_files["result"]["moreChangedFiles"].as_u64() > Some(0), "{many_files}");

    let interrupted =
        client.start_job(json!([build_command_action("true"), build_command_action("false")]), json!({}));
    client.decide_first_request(&interrupted, "approve");
    drop(client);
    let view = project.run_for_json(&["jobs", "show", interrupted["jobId"].as_str().unwrap()]);
    assert_eq!(view["result"]["mayHaveRun"], json!(["execute `true`"]), "{view}");

    project.write_file(
        ".claude/settings.json",
        r#"{"permissions": {"deny": ["NoSuchTool"]}, "hooks": {"Stop": []}}"#,
    );
    assert!(project.run_for_json(&["import", "claude"])["leftOut"][0]["why"].is_string());
}

#[test]
fn wait_names_other_jobs_that_need_attention() {
    let project = TestProject::new("");
    let mut client = project.connect_client();
    let running = client.call_tool("copilot_start", json!({"prompt": r#"{"action": "hang"}"#}));
    // The gate file keeps the request back until the start has replied.
    let script =
        json!([build_command_action("until [ -e gate ]; do sleep 0.01; done"), build_command_action("true")]);
    let other = client.start_job(script, json!({}));
    let approval = json!({"jobId": other["jobId"], "approvalId": other["approvals"][0]["id"], "decision": "approve", "waitMs": 0});
    client.call_tool("copilot_decide", approval);
    project.write_file("gate", "");
    let view = client.call_tool("copilot_status", json!({"jobId": running["jobId"]}));
    assert_eq!(view["attention"], json!([other["jobId"]]), "{view}");
}

#[test]
fn configuration_schema_keeps_its_definition_names() {
    let schema: Value =
        serde_json::from_str(&TestProject::new("").run_for_text(&["schema", "config"])).unwrap();
    let names = "Preset LimitsTable Positive RetentionTable AgentTable Provider RoutingSettings Candidates \
                 RuleTable Ruling OneOrMore_Kind Kind OneOrMore_string OneOrMore_Risk Risk HooksTable \
                 HookCommand SecretsTable SandboxSettings SandboxMode StagingTable";
    for name in names.split(' ') {
        assert!(schema["$defs"][name].is_object(), "{name}");
    }
}

#[test]
fn state_directory_keeps_its_layout() {
    let project = TestProject::new("");
    let watcher_directory = project.state_directory.join("watchers");
    fs::create_dir_all(&watcher_directory).unwrap();
    let link = project.root.join("watchers");
    std::os::unix::fs::symlink(watcher_directory, &link).unwrap();
    let watcher = std::os::unix::net::UnixDatagram::bind(link.join("console")).unwrap();
    watcher.set_nonblocking(true).unwrap();

    let mut client = project.connect_client();
    let view = client.start_job(build_write_action("a.txt"), json!({"access": "staged"}));
    watcher.recv(&mut [0; 16]).expect("a new supervisor notifies the sockets in watchers/");
    let session_id = view["sessionId"].as_str().unwrap();
    for suffix in [
        "/live".into(),
        "/hosts".into(),
        format!("/locks/{session_id}"),
        format!("-work/{session_id}-site/copy"),
    ] {
        assert!(fs::exists(format!("{}{suffix}", project.state_directory.display())).unwrap(), "{suffix}");
    }
    let store = rusqlite::Connection::open(project.state_directory.join("store.sqlite")).unwrap();
    for table in ["memory_words", "memory_letters"] {
        assert!(store.table_exists(None, table).unwrap(), "{table}");
    }
}
