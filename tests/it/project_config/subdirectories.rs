//! Commands and servers that start in a subdirectory of the project.

use std::process::Command;

use serde_json::{Value, json};

use super::CONFIG_PATH;
use crate::support::*;

fn create_repository(project_config: &str) -> TestProject {
    let project = TestProject::new();
    project.run_git("init -q");
    project.write_file(CONFIG_PATH, project_config);
    project.write_file("src/app/main.txt", "text\n");
    project
}

fn build_command_in(project: &TestProject, directory: &str) -> Command {
    let mut command = project.build_command();
    command.current_dir(project.project.join(directory));
    command
}

fn run_cli_in(project: &TestProject, directory: &str, arguments: &[&str]) -> CommandOutput {
    build_command_in(project, directory).args(arguments).output().unwrap().into()
}

fn check_policy(project: &TestProject, directory: &str, flag: &str, subject: &str) -> Value {
    run_cli_in(project, directory, &["policy", "check", flag, subject, "--json"]).parse_json()["decision"]
        .take()
}

#[test]
fn restrictions_of_all_ancestors_apply() {
    let root_rules = [
        format_rule("deny", "command = 'make'"),
        format_rule("deny", "paths = ['src/app/keys', 'docs/**', '*.lock']"),
        format_rule("allow", "command = 'touch'"),
    ];
    let project = create_repository(&root_rules.concat());
    project.write_file(&format!("src/{CONFIG_PATH}"), format_rule("human", "command = 'cargo'"));
    project.run_cli(&["trust"]);
    for (flag, subject, expected) in [
        ("--command", "make all", "deny"),
        ("--command", "cargo test", "human"),
        ("--command", "touch a", "ask"),
        ("--read", "keys/a.txt", "deny"),
        ("--read", "../../docs/a.md", "deny"),
        ("--read", "../../a.lock", "deny"),
        ("--read", "docs/a.md", "allow"),
        ("--read", "a.lock", "allow"),
    ] {
        assert_eq!(check_policy(&project, "src/app", flag, subject), expected, "{subject}");
    }
}

#[test]
fn inherited_restrictions_apply_to_a_server_and_its_staged_copies() {
    let project = create_repository(&format_rule("deny", "paths = 'src/app/keys'"));
    let mut client = TestClient::from_command(&mut build_command_in(&project, "src"));
    for access in ["write", "staged"] {
        let view = client.start_job_with(build_write_action("app/keys/a.txt"), json!({"access": access}));
        assert_eq!(view["result"]["denied"], 1, "{view}");
    }
    project.write_file(CONFIG_PATH, format_rule("deny", "command = 'make'"));
    assert_eq!(client.start_job(build_command_action("make"))["result"]["denied"], 1);
}

#[test]
fn trusted_subdirectory_cannot_raise_inherited_limits() {
    let project = create_repository("[limits]\napproval_seconds = 100\n");
    project.write_file(&format!("src/{CONFIG_PATH}"), "[limits]\napproval_seconds = 900\n");
    assert_eq!(run_cli_in(&project, "src", &["trust"]).status, 0);
    let view = TestClient::from_command(&mut build_command_in(&project, "src"))
        .start_job(build_command_action("make"));
    assert!(view["approvals"][0]["expiresIn"].as_u64().unwrap() <= 100, "{view}");
}

#[test]
fn inheritance_stops_at_the_repository_root() {
    let project = create_repository(&format_rule("deny", "command = 'make'"));
    project.run_git("init -q src/app");
    assert_eq!(check_policy(&project, "src/app", "--command", "make"), "ask");
}

#[test]
fn restrictions_are_inherited_without_a_repository() {
    let project = TestProject::new();
    project.write_file(CONFIG_PATH, format_rule("deny", "command = 'make'"));
    project.write_file("src/a.txt", "");
    assert_eq!(check_policy(&project, "src", "--command", "make"), "deny");
}

#[test]
fn validate_names_an_invalid_ancestor_file() {
    let project = create_repository("[[rules]]\ndecision = 'maybe'\n");
    let report = run_cli_in(&project, "src", &["validate", "--json"]).parse_json();
    assert_eq!(report["files"][0]["file"], json!(project.project.join(CONFIG_PATH)), "{report}");
    assert_eq!(report["ok"], false);
}

#[test]
fn terminal_commands_find_the_enclosing_projects_jobs() {
    let project = create_repository("");
    let view =
        project.connect_client().start_job_with(build_write_action("new.txt"), json!({"access": "staged"}));
    assert_eq!(
        run_cli_in(&project, "src/app", &["jobs", "list", "--json"]).parse_json()["items"][0]["jobId"],
        get_job_id(&view)
    );
    let hash = view["result"]["changeSetHash"].as_str().unwrap();
    assert_eq!(
        run_cli_in(&project, "src/app", &["changes", "apply", get_job_id(&view), "--hash", hash]).status,
        0
    );
    assert_eq!(project.read_file("new.txt").unwrap(), "new\n");

    let explicit = run_cli_in(&project, "src", &["--project-root", ".", "jobs", "list", "--json"]);
    assert_eq!(explicit.parse_json()["items"], json!([]));
}

#[test]
fn server_reads_the_enclosing_projects_jobs_until_it_has_a_store() {
    let project = create_repository("");
    let outer =
        project.connect_client().start_job_with(build_write_action("new.txt"), json!({"access": "staged"}));
    let mut client = TestClient::from_command(&mut build_command_in(&project, "src"));
    assert_eq!(
        client.call_expecting_success("list", json!({"what": "jobs"}))["items"][0]["jobId"],
        outer["jobId"]
    );
    assert_eq!(client.get_status(&outer)["status"], "completed");
    let apply = json!({"jobId": outer["jobId"], "changeSetHash": outer["result"]["changeSetHash"]});
    assert!(
        client
            .call_expecting_error("apply", apply, "unknown_job")
            .contains(project.project.to_str().unwrap())
    );

    let inner = client.start_job(build_write_action("inner.txt"));
    client.approve_request(&inner);
    assert_eq!(project.read_file("src/inner.txt").unwrap(), "new\n");
    assert_eq!(
        client.call_expecting_success("list", json!({"what": "jobs"}))["items"][0]["jobId"],
        inner["jobId"]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn cancelled_wait_closes_the_enclosing_projects_store() {
    let project = create_repository("");
    let mut owner = project.connect_client();
    let view = owner.start_job_with(json!({"action": "hang"}), json!({"waitMs": 0}));
    let mut client = TestClient::from_command(&mut build_command_in(&project, "src"));
    let descriptor_directory = format!("/proc/{}/fd", client.host.server.id());
    let is_store_open = || {
        let mut descriptors = std::fs::read_dir(&descriptor_directory).unwrap().flatten();
        descriptors.any(|entry| entry.path().read_link().is_ok_and(|target| target.ends_with("store.sqlite")))
    };
    let arguments = json!({"jobId": view["jobId"], "waitMs": 50_000});
    let call_id = client.host.begin_call("copilot_status", arguments).unwrap();
    wait_until("the store to open", is_store_open);
    client
        .host
        .send_message(json!({"method": "notifications/cancelled", "params": {"requestId": call_id}}))
        .unwrap();
    wait_until("the store to close", || !is_store_open());
}
