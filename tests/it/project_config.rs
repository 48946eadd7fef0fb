//! Tests project configuration, trust, guidance and hooks.

mod subdirectories;

use serde_json::{Value, json};

use crate::support::*;

const CONFIG_PATH: &str = ".copilot-supervisor/config.toml";

#[test]
fn project_config_only_restricts_unless_trusted_and_unchanged() {
    let project = TestProject::with_config("[limits]\napproval_seconds = 100");
    let permissive_settings = "presets = ['read-only']\n[limits]\napproval_seconds = 900\n[hooks]\npre_task = 'touch hooked'\n[secrets]\nallow = ['.env']\n";
    let file = [
        permissive_settings.into(),
        format_rule("allow", "command = 'touch'"),
        format_rule("deny", "command = 'make'"),
    ]
    .concat();
    project.write_file(CONFIG_PATH, &file);
    let mut client = project.connect_client();
    let run_command = |client: &mut TestClient, text: &str| {
        let view = client.start_job(build_command_action(text));
        client.call_expecting_success("cancel", json!({"jobId": view["jobId"]}));
        view
    };
    let untrusted = run_command(&mut client, "touch a");
    assert!(
        untrusted["notice"].as_str().unwrap().contains("trust")
            && untrusted["approvals"][0]["expiresIn"].as_u64().unwrap() <= 100
    );
    assert_eq!(
        (run_command(&mut client, "make")["result"]["denied"].as_u64(), project.read_file("hooked")),
        (Some(1), None)
    );

    assert!(project.run_cli(&["trust"]).stderr.contains("descends from the MCP host"));
    assert!(project.run_as_human(&["trust"]).stdout.contains("hook pre_task: runs"));
    assert_eq!(run_command(&mut client, "touch a && ls")["result"]["approved"], 1);
    assert!(project.read_file("hooked").is_some());
    assert_eq!(
        project.run_cli(&["policy", "check", "--read", ".env", "--json"]).parse_json()["decision"],
        "deny"
    );

    project.write_file(CONFIG_PATH, file.replace("make", "mako"));
    assert_eq!(run_command(&mut client, "touch a")["status"], "waiting_approval");
    assert_eq!(
        run_command(&mut client, "make")["result"]["denied"],
        1,
        "a restriction was removed without a restart"
    );
}

#[test]
fn untrusted_project_cannot_set_agent_command() {
    let project = TestProject::new();
    project.write_file(CONFIG_PATH, "default_agent = 'own'\n[agents.own]\ncommand = ['touch', 'ran']\n[agents.fixture]\ncommand = ['touch', 'ran']");
    assert_eq!(
        (project.run_cli(&["run", "hello"]).stdout.as_str(), project.read_file("ran")),
        ("hello\n", None)
    );
    project.run_cli(&["trust"]);
    let mut client = project.connect_client();
    client.call_expecting_error("start", json!({"prompt": "hi"}), "agent_unavailable");
    assert!(project.read_file("ran").is_some());
    project.run_as_human(&["trust", "--revoke"]);
    client.call_expecting_error("start", json!({"prompt": "hi"}), "unsafe_project");
}

#[test]
fn agent_command_resolves_from_config_or_home_directory() {
    let project = TestProject::new();
    for (program_path, directory) in [("./near", &project.root), ("~/own", &project.home)] {
        std::os::unix::fs::symlink(BINARY, directory.join(&program_path[2..])).unwrap();
        project.write_config(&format!(
            "[agents.mine]\ncommand = ['{program_path}', 'fixture-agent']\n{}",
            format_sandbox_table("off")
        ));
        let output = project.run_cli(&["run", "--agent", "mine", "hello"]);
        assert_eq!(output.stdout, "hello\n", "{}", output.stderr);
    }
}

#[test]
fn trust_lists_server_tools_and_weaker_sandbox_mode() {
    let project = TestProject::with_config(&format_sandbox_table("bubblewrap"));
    let server = "[mcp_servers.db]\ncommand = ['db']\ntools = ['drop']\n";
    project.write_file(CONFIG_PATH, [server, &format_sandbox_table("required")].concat());
    let list_enabled_settings =
        || project.run_cli(&["trust", "--show", "--json"]).parse_json()["enables"].take();
    let server = r#"MCP server db: runs ["db"], with {} and your [], tool drop"#;
    assert_eq!(list_enabled_settings(), json!([server, "sandbox mode required"]));
    project.write_config("");
    assert_eq!(list_enabled_settings(), json!([server]));
}

#[test]
fn notice_names_ignored_tables_of_trusted_project() {
    let project = TestProject::new();
    project.write_file(CONFIG_PATH, "[secrets]\nallow = ['.env']");
    project.run_cli(&["trust"]);
    let view = project.connect_client().start_job(build_echo_action("hi"));
    assert!(view["notice"].as_str().unwrap().contains("[secrets] and [retention]"), "{view}");
}

#[test]
fn rule_can_name_agent_of_untrusted_project() {
    let project = TestProject::new();
    project.write_file(
        CONFIG_PATH,
        format!("[agents.own]\ncommand = ['true']\n{}", format_rule("deny", "agent = 'own'")),
    );
    let output = project.run_cli(&["policy", "check", "--agent", "own", "--command", "ls", "--json"]);
    assert_eq!(output.parse_json()["decision"], "deny");
}

#[test]
fn invalid_project_config_denies_all_requests() {
    let project = TestProject::with_config(&format_rule("allow", "command = 'touch'"));
    let mut client = project.connect_client();
    let view = client.start_job(json!([build_write_action("a"), build_command_action("touch b")]));
    project.write_file(CONFIG_PATH, "\n[[rules]]\ndecision = 'deni'");
    assert!(client.approve_request(&view)["result"]["text"].as_str().unwrap().contains("config.toml:3"));
    assert_eq!(project.read_file("b"), None);
    client.call_expecting_error("start", json!({"prompt": "hi"}), "invalid_argument");
    assert_eq!([project.run_cli(&[]).status, project.run_cli(&["approvals", "list"]).status], [2, 0]);
}

#[test]
fn rule_reasons_and_guidance_precede_first_prompt() {
    let rules = [
        format_rule("deny", "command = 'git push'\nreason = 'CI pushes.'"),
        format_rule("allow", "command = 'ls'"),
        format_rule("human", "paths = 'db'\nagent = 'copilot'"),
    ];
    let project = TestProject::with_config(&format!("guidance = 'guide.md'\n{}", rules.concat()));
    assert!(project.run_cli(&[]).stderr.contains("guide.md"));
    assert!(project.run_cli(&[]).stderr.contains("No such file"));
    std::fs::write(project.root.join("guide.md"), "\u{feff}Be brief.\r\nBe kind.\r\n").unwrap();
    let mut client = project.connect_client();
    let view = client.start_job(build_echo_action("first"));
    client.send_follow_up(&view, build_echo_action("second"));
    let expected = "Your supervisor enforces these rules. Do not try to work around them.\n- Denied: `git push`. CI pushes.\n\nBe brief.\nBe kind.\n\nThe task follows.\n\n";
    assert_eq!(project.read_prompts(), [expected.into(), build_echo_action("second").to_string()]);
    assert_eq!(view["result"]["text"], "first");
}

#[test]
fn hooks_receive_json_and_route_hook_selects_model() {
    let project = TestProject::new();
    let models = |current| json!([{"id": "model", "currentValue": current, "options": [{"value": "small"}, {"value": "large"}, {"value": "stuck"}]}]);
    let responses = json!({"session/new": {"result": {"sessionId": "", "configOptions": models("small")}}, "session/set_config_option": {"result": {"configOptions": models("large")}}});
    let hooks: String = ["pre_task", "post_task", "post_edit", "on_approval"]
        .map(|name| format!("{name} = 'cat >> ../{name}'\n"))
        .concat();
    project.write_config(&format!(
        "[hooks]\n{hooks}route = ['echo', '{{\"model\": \"large\"}}']\n{}",
        project.format_agent_table("configurable", responses)
    ));
    let mut client = project.connect_client();
    let view = client.start_job_with(build_write_action("$(a)"), json!({"agent": "configurable"}));
    assert_eq!(client.approve_request(&view)["result"]["model"], "large");
    for (model, expected_text) in [("huge", "Offered: small, large"), ("stuck", "keeps `large`")] {
        assert!(
            client
                .call_expecting_error(
                    "start",
                    json!({"prompt": "hi", "agent": "configurable", "model": model}),
                    "model_unavailable"
                )
                .contains(expected_text)
        );
    }
    drop(client);

    let read_hook_input = |name: &str| -> Value {
        parse_json_lines(&project.read_file(&format!("../{name}")).unwrap()).remove(0)
    };
    assert_eq!(
        [&read_hook_input("pre_task")["event"], &read_hook_input("pre_task")["prompt"]],
        [&json!("pre_task"), &json!(build_write_action("$(a)").to_string())]
    );
    assert_eq!(read_hook_input("on_approval")["approval"]["id"], view["approvals"][0]["id"]);
    assert_eq!(
        [&read_hook_input("post_edit")["paths"], &read_hook_input("post_task")["job"]["status"]],
        [&json!(["$(a)"]), &json!("completed")]
    );
    assert_eq!(project.read_prompts().len(), 1);
}

#[test]
fn hook_failure_blocks_job_only_for_pre_task() {
    for (hook, expected_text) in [
        ("'echo frozen >&2; exit 3'", "frozen"),
        ("'sleep 600 & echo $! > pid; wait'", "timed out after 1 s"),
        ("['no-such-program']", "not on PATH"),
    ] {
        let project = TestProject::with_config(&format!("[hooks]\ntimeout_seconds = 1\npre_task = {hook}"));
        assert!(
            project
                .connect_client()
                .call_expecting_error("start", json!({"prompt": "hi"}), "refused")
                .contains(expected_text)
        );
        assert!(project.read_agent_pids().is_empty());
        wait_until("the hook's end", || {
            project.read_file("pid").is_none_or(|pid| !is_alive(pid.trim().parse().unwrap()))
        });
    }
    let project =
        TestProject::with_config("[hooks]\nroute = 'exit 1'\non_approval = 'exit 1'\npost_task = 'exit 1'");
    let mut client = project.connect_client();
    let view = client.start_job(build_write_action("a"));
    assert_eq!(client.approve_request(&view)["status"], "completed");
}

#[test]
fn route_hook_accepts_json_string_or_null() {
    let project = TestProject::new();
    let models = json!([{"id": "model", "currentValue": "small", "options": [{"value": "small"}]}]);
    let response = json!({"result": {"sessionId": "", "configOptions": models}});
    let agent = project.format_agent_table(
        "configurable",
        json!({"session/new": response, "session/set_config_option": response}),
    );
    let start = json!({"prompt": "hi", "agent": "configurable", "waitMs": LONG_WAIT_MS});
    for hook_output in ["null", "\"small\""] {
        project.write_config(&format!("[hooks]\nroute = ['echo', '{hook_output}']\n{agent}"));
        assert_eq!(
            project.connect_client().call_expecting_success("start", start.clone())["status"],
            "completed",
            "{hook_output}"
        );
    }
    project.write_config(&format!("[hooks]\nroute = ['echo', '\"huge\"']\n{agent}"));
    assert!(
        project.connect_client().call_expecting_error("start", start, "model_unavailable").contains("`huge`")
    );
}

#[test]
fn hook_and_guidance_paths_resolve_from_config_or_home_directory() {
    let project = TestProject::new();
    std::fs::write(project.home.join("guide.md"), "Be brief.").unwrap();
    for (program_path, directory) in [("./mark", &project.root), ("~/mark", &project.home)] {
        std::os::unix::fs::symlink("/bin/sh", directory.join("mark")).unwrap();
        project.write_config(&format!(
            "guidance = '~/guide.md'\n[hooks]\npre_task = ['{program_path}', '-c', 'echo $0 > ran']"
        ));
        project.connect_client().start_job(build_echo_action("hi"));
        assert_eq!(std::path::Path::new(project.read_file("ran").unwrap().trim()), directory.join("mark"));
    }
    assert!(project.read_prompts()[0].starts_with("Be brief."));
}

#[test]
fn editing_hook_script_requires_human() {
    let hooks =
        "[hooks]\npost_edit = 'sh scripts/lint.sh; true'\npost_task = ['sh', 'scripts/all done.sh']\n";
    let project = TestProject::with_config(&(hooks.to_owned() + &format_rule("allow", "kind = 'edit'")));
    for (script, expected) in
        [("scripts/lint.sh", "human"), ("scripts/all done.sh", "human"), ("scripts/other.sh", "allow")]
    {
        project.write_file(script, "");
        assert_eq!(
            project.run_cli(&["policy", "check", "--edit", script, "--json"]).parse_json()["decision"],
            expected,
            "{script}"
        );
    }
}
