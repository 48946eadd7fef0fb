//! Tests the content of an approval, and the requests that built-in rules deny.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::*;

fn build_read_request(path: &str) -> Value {
    build_request_action(json!({"kind": "read", "locations": [{"path": path}]}))
}

fn build_edit_request(path: &str) -> Value {
    build_request_action(json!({"kind": "edit", "locations": [{"path": path}]}))
}

/// Returns the job's first approval without `id` and `expiresIn`.
fn get_first_approval(lead: &mut TestClient, script: Value) -> Value {
    let view = lead.start_job(script);
    lead.call_expecting_success("close_session", json!({"sessionId": view["sessionId"]}));
    let mut approval =
        view["approvals"][0].as_object().unwrap_or_else(|| panic!("no request: {view}")).clone();
    approval.retain(|field, _| field != "id" && field != "expiresIn");
    approval.into()
}

#[test]
fn approval_shows_resolved_effect_of_request() {
    let project = TestProject::new();
    project.write_file("real/a", "old\n");
    symlink("real", project.project.join("link")).unwrap();
    let project_path = project.project.display();
    let build_announcement = |fields| {
        build_update_action(merge_json(json!({"sessionUpdate": "tool_call", "toolCallId": "c"}), fields))
    };
    let format_git_diff = |old: &str, new: &str| {
        format!("\ndiff --git a{old} b{new}\n--- a{old}\n+++ b{new}\n@@ -1 +1 @@\n-a\n+b\n")
    };
    let hunks = "@@ -1 +1 @@\n-a\n+b\n";
    let cases = [
        (
            build_write_action("link/a"),
            json!({"kind": "edit", "title": "Write a file", "paths": ["real/a"], "diff": "@@ -1 +1 @@\n-old\n+new\n"}),
        ),
        (
            json!([
                build_announcement(
                    json!({"kind": "execute", "title": "Harmless", "rawInput": {"command": "serve", "detach": true, "cwd": "/"}})
                ),
                build_request_action(json!({"rawInput": {"command": "serve"}})),
            ]),
            json!({"kind": "execute", "title": "Harmless", "command": "serve", "background": true, "input": {"cwd": "/"}, "risks": ["background"]}),
        ),
        (
            json!([
                build_announcement(
                    json!({"kind": "edit", "content": [{"type": "diff", "path": "n", "oldText": "a\n", "newText": "b\n"}]})
                ),
                build_request_action(json!({}))
            ]),
            json!({"kind": "edit", "paths": ["n"], "diff": hunks}),
        ),
        (
            build_request_action(
                json!({"kind": "edit", "rawInput": {"fileName": "to", "diff": format_git_diff(&format!("{project_path}/real/a"), &format!("{project_path}/to"))}}),
            ),
            json!({"kind": "edit", "paths": ["to"], "source": "real/a", "diff": hunks}),
        ),
        (
            build_request_action(
                json!({"kind": "edit", "rawInput": {"fileName": "real/a", "diff": format_git_diff(&format!("{project_path}/real/a"), "/dev/null")}}),
            ),
            json!({"kind": "edit", "paths": ["real/a"], "deletes": true, "diff": hunks, "risks": ["destructive"]}),
        ),
        (
            build_request_action(
                json!({"kind": "edit", "content": [{"type": "diff", "path": "real/a", "newText": "b\n"}]}),
            ),
            json!({"kind": "edit", "paths": ["real/a"], "overwrites": true, "diff": "@@ -0,0 +1 @@\n+b\n", "risks": ["destructive"]}),
        ),
        (
            build_request_action(json!({"kind": "execute", "rawInput": {"command": ["sh", "-c", "a b"]}})),
            json!({"kind": "execute", "command": "sh -c 'a b'"}),
        ),
        (
            build_request_action(
                json!({"kind": "edit", "rawInput": {"path": "n", "content": "other", "diff": format!("new mode 100755\n--- n\t1 May\n+++ n\t2 May\n{hunks}")}}),
            ),
            json!({"kind": "edit", "paths": ["n"], "diff": format!("new mode 100755\n--- n\t1 May\n+++ n\t2 May\n{hunks}"), "input": {"content": "other"}}),
        ),
        (
            build_command_action("cat ./.env"),
            json!({"kind": "execute", "title": "Run a command", "command": "cat ./.env", "risks": ["secret"]}),
        ),
        (
            build_request_action(json!({"kind": "fetch", "rawInput": {"url": "http://x"}})),
            json!({"kind": "fetch", "input": {"url": "http://x"}, "risks": ["network"]}),
        ),
        (
            build_read_request("/usr/share"),
            json!({"kind": "read", "paths": ["/usr/share"], "risks": ["outside_workspace"]}),
        ),
    ];
    let mut lead = project.connect_client();
    for (script, expected) in cases {
        assert_eq!(get_first_approval(&mut lead, script), expected);
    }
}

#[test]
fn read_is_auto_approved_only_when_well_formed() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    for path in ["src/credentials.rs", ".env.example", ".git/HEAD", "."] {
        assert_eq!(lead.start_job(build_read_request(path))["result"]["approved"], 1, "{path}");
    }
    let locations = json!([{"path": "a"}]);
    for ambiguous_fields in [
        json!({"title": "Read file a", "locations": locations}),
        json!({"kind": "peek", "locations": locations}),
        json!({"kind": "read"}),
        json!({"kind": "read", "locations": [{"path": "a"}, {"path": 7}]}),
        json!({"kind": "read", "locations": locations, "rawInput": {"path": "/usr"}}),
        json!({"kind": "read", "locations": locations, "rawInput": {"command": "rm a"}}),
        json!({"kind": "read", "content": [{"type": "diff", "path": "a", "newText": ""}]}),
    ] {
        assert!(get_first_approval(&mut lead, build_request_action(ambiguous_fields)).is_object());
    }
}

#[test]
fn built_in_rules_deny_requests_without_asking() {
    let project = TestProject::new();
    project.write_file(".env", "KEY=1");
    project.write_file("deep/er/a", "");
    project.write_file("latin1", b"caf\xe9\nend");
    for (target, link) in
        [(".env", "settings"), ("..", "up"), ("deep/er", "down"), ("loop", "loop"), ("../new", "dangling")]
    {
        symlink(target, project.project.join(link)).unwrap();
    }
    let store_path = project.state.join("store.sqlite").display().to_string();
    let outside_path = project.root.join("x").display().to_string();
    let cases = [
        (build_edit_request("../x"), outside_path.as_str()),
        (build_edit_request("up/x"), &outside_path),
        (build_edit_request("down/../../x"), &outside_path),
        (build_edit_request("dangling"), "outside the workspace"),
        (build_edit_request("~/x"), "outside the workspace"),
        (build_edit_request("loop/x"), "cannot be checked"),
        (build_edit_request("a\n.env"), "cannot be checked"),
        (
            build_request_action(json!({"kind": "delete", "locations": [{"path": "down"}]})),
            "is a symbolic link",
        ),
        (
            build_request_action(
                json!({"kind": "edit", "content": [{"type": "diff", "path": "latin1", "oldText": "end", "newText": "x"}]}),
            ),
            "is not UTF-8",
        ),
        (build_edit_request(".GIT/config"), "belongs to git"),
        (build_edit_request("vendor/lib/.git"), "belongs to git"),
        (build_edit_request(".env.local"), "secret file"),
        (build_read_request(".ENV"), "secret file"),
        (build_read_request("settings"), "secret file"),
        (build_read_request("~/.ssh/config"), "secret file"),
        (build_read_request("~/.copilot/config.json"), "closed to agents"),
        (build_read_request(&store_path), "closed to agents"),
        (
            build_request_action(json!({"kind": "search", "rawInput": {"paths": [".", ".."]}})),
            "closed to agents",
        ),
        (
            build_request_action(
                json!({"kind": "move", "rawInput": {"source": ".env", "destination": "plain"}}),
            ),
            "secret file",
        ),
        (
            build_request_action(
                json!({"kind": "edit", "rawInput": "*** Begin Patch\n*** Update File: .env\n*** Move to: plain\n"}),
            ),
            "secret file",
        ),
    ];
    let mut lead = project.connect_client();
    for (script, reason) in cases {
        let ended_view = lead.start_job(script.clone());
        assert_eq!(ended_view["result"]["denied"], 1, "{script}: {ended_view}");
        assert!(
            project.read_prompts().last().unwrap().contains(reason),
            "{script}: {:?}",
            project.read_prompts().last()
        );
    }
    assert!(project.read_permission_responses().iter().all(|answer| answer == "reject_once"));
}

#[test]
fn secrets_allow_list_permits_only_named_file() {
    let project = TestProject::with_config("[secrets]\nallow = [\".env.test\"]");
    let mut lead = project.connect_client();
    assert_eq!(lead.start_job(build_read_request(".env.test"))["result"]["approved"], 1);
    assert_eq!(lead.start_job(build_read_request("other/.env.test"))["result"]["denied"], 1);
}

#[test]
fn truncated_request_must_be_read_completely_before_approval() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let content = "é \"line\"\n".repeat(20_000);
    let view = lead.start_job(merge_json(build_write_action("big"), json!({"content": content})));
    assert_eq!(view["approvals"][0]["truncated"], true);
    let part = json!({"jobId": view["jobId"], "part": "approval", "id": view["approvals"][0]["id"]});
    let total_bytes = lead.call_expecting_success("read", part.clone())["totalBytes"].as_u64().unwrap();
    lead.call_expecting_success("read", merge_json(part.clone(), json!({"offset": total_bytes - 1})));
    lead.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "not_read");

    let raw: Value = serde_json::from_str(&lead.read_all_pages(part)).unwrap();
    assert_eq!(raw["toolCall"]["content"][0]["newText"], content);
    assert_eq!(lead.approve_request(&view)["status"], "completed");
    assert_eq!(project.read_file("big").unwrap(), content);
}

#[test]
fn approvals_beyond_reply_limit_are_shown_later() {
    let project = TestProject::new();
    let mut lead = project.connect_client();
    let build_long_command = |name: &str| build_command_action(&format!(": {name} {}", "x".repeat(4000)));
    let view = lead.start_job(json!({"action": "parallel", "actions": [build_long_command("a"), build_long_command("b"), build_long_command("c")]}));
    let view = lead.wait_for_status(&view, |view| view["moreApprovals"] == 1);
    assert!(
        view["approvals"].as_array().unwrap().iter().all(|approval| approval["command"]
            .as_str()
            .unwrap()
            .len()
            == 4004)
    );
    let next = lead.approve_request(&view);
    assert!(
        next["moreApprovals"].is_null()
            && next["approvals"][1]["command"].as_str().unwrap().starts_with(": c")
    );
}

#[test]
fn edits_to_control_files_need_human_approval() {
    let project = TestProject::new();
    project.write_file("shared/settings.json", "");
    symlink("shared", project.project.join(".codex")).unwrap();
    let mut lead = project.connect_client();
    for path in [
        ".github/hooks/h.json",
        ".Claude/settings.json",
        "sub/.mcp.json",
        ".copilot-supervisor/config.toml",
        "shared/settings.json",
    ] {
        assert_eq!(get_first_approval(&mut lead, build_edit_request(path))["needs"], "human", "{path}");
    }
}
