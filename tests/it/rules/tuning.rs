//! Tests `policy suggest` and `policy replay`.

use serde_json::json;

use crate::support::*;

#[test]
fn suggested_rules_replay_without_allowing_past_denials() {
    let project = TestProject::new();
    let mut client = project.connect_client();
    let mut decide = |script, should_approve| {
        let view = client.start_job(merge_json(script, json!({"pretend": true})));
        if should_approve { client.approve_request(&view) } else { client.deny_request(&view, None) }
    };
    for name in ["a", "b", "c"] {
        let commands = [
            format!("cargo test -p {name}"),
            format!("git commit -m {name}"),
            format!("rm -r build/{name}"),
            format!("python -c {name}"),
        ];
        for command in &commands {
            decide(build_command_action(command), true);
        }
        decide(build_write_action(&format!("src/{name}.rs")), true);
    }
    decide(build_command_action("sudo git commit -m x"), false);
    decide(build_command_action("git commit -m wrong"), false);
    let original_config = std::fs::read(project.get_config_path()).unwrap();
    let items = &project.run_cli(&["policy", "suggest", "--json"]).parse_json()["items"];
    assert_eq!(
        [&items[0]["paths"], &items[1]["command"], &items[2]],
        [&json!(["src/*.rs"]), &json!("cargo test -p"), &json!(null)]
    );

    let replay = |candidate: String| {
        std::fs::write(project.root.join("candidate.toml"), candidate).unwrap();
        project.run_cli(&["policy", "replay", "../candidate.toml", "--json"])
    };
    let suggested_replay = replay(project.run_cli(&["policy", "suggest"]).stdout);
    assert_eq!(
        (
            suggested_replay.status,
            &suggested_replay.parse_json()["changed"]["allow"]["count"],
            &suggested_replay.parse_json()["unchanged"]
        ),
        (0, &json!(6), &json!(11))
    );
    let broad_replay = replay(format_rule("allow", "command = 'git'"));
    assert_eq!(
        (broad_replay.status, &broad_replay.parse_json()["denialsNowAllowed"][0]["action"]),
        (1, &json!("execute `git commit -m wrong`"))
    );
    assert_eq!(std::fs::read(project.get_config_path()).unwrap(), original_config);
}
