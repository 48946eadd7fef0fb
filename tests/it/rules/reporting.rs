//! Tests how a policy decision is reported to the lead, the agent and the audit log.

use serde_json::json;

use crate::support::*;

#[test]
fn requests_need_approval_with_risk_labels_by_default() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let large = merge_json(build_write_action("a"), json!({"content": "a\n".repeat(400)}));
    for (script, risks) in [
        (build_command_action("ls"), json!(null)),
        (build_command_action("rm -rf build"), json!(["destructive"])),
        (
            build_command_action("sudo git push --force"),
            json!(["destructive", "privilege", "network", "publish"]),
        ),
        (build_command_action("serve > ../log &"), json!(["background", "outside_workspace"])),
        (build_command_action("python -c \"open('.env')\""), json!(["secret"])),
        (large, json!(["large_diff"])),
    ] {
        let approval = &client.start_job(script)["approvals"][0];
        assert!(
            approval["id"].is_string() && approval["risks"] == risks && approval["why"].is_null(),
            "{approval}"
        );
    }
}

#[test]
fn rule_allow_is_audited_with_rule_location() {
    let project = TestProject::with_config(
        &(format_rule("allow", "command = 'touch'")
            + &format_rule("deny", "paths = 'migrations/**'\nreason = 'Append-only.'")),
    );
    let mut client = project.connect_client();
    let view =
        client.start_job(json!([build_command_action("touch a"), build_command_action("touch b; make")]));
    assert_eq!(view["approvals"][0]["why"], "`make` matches no rule.");
    assert_eq!(
        (project.read_permission_responses(), project.read_file("a").is_some()),
        (vec!["allow_once".into()], true)
    );
    assert_eq!(
        project.read_audit_log(&["--decision", "allow"])[0]["content"]["rule"],
        format!("{}:2", project.get_config_path().display())
    );

    assert!(
        client.start_job(build_write_action("migrations/1.sql"))["result"]["text"]
            .as_str()
            .unwrap()
            .contains("`migrations/1.sql` is denied: Append-only.")
    );
    for raw_input in
        [json!({"command": "touch c", "detach": true}), json!({"command": "touch c", "cwd": "/"})]
    {
        assert_eq!(
            client.start_job(build_request_action(json!({"kind": "execute", "rawInput": raw_input})))["status"],
            "waiting_approval"
        );
    }
    assert_eq!(
        client.start_job(merge_json(build_command_action("touch c"), json!({"alwaysOnly": true})))["status"],
        "waiting_approval"
    );
}
