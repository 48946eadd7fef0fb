//! Tests the subcommands that run jobs, and the global flags and configuration.

mod input;
mod subdirectory;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::*;

#[test]
fn demo_runs_only_approved_actions() {
    let test_project = TestProject::new();
    let outcome = test_project.run_cli(&["demo", "--json"]).parse_json();
    let requests = outcome["requests"].as_array().unwrap();
    let summaries: Vec<_> = requests
        .iter()
        .map(|request| json!([request["action"], request["decision"], request["exists"]]))
        .collect();
    assert_eq!(
        json!(summaries),
        json!([["write", "approve", true], ["command", "deny", false], ["command", "approve", true]])
    );
    assert_eq!(outcome["held"], true);

    let output = test_project.run_cli(&["demo"]);
    assert_eq!(output.status, 0, "{}", output.stderr);
    for expected in ["TEST_FIXTURE_NOT_COPILOT", "ok      Hello,  World! -> hello-world", "The gate held"] {
        assert!(output.stdout.contains(expected), "{expected}: {}", output.stdout);
    }
}

#[test]
fn run_denies_requests_without_terminal() {
    let test_project = TestProject::new();
    let output = test_project.run_cli(&["run", "--json", &build_write_action("a").to_string()]);
    assert_eq!(
        (output.status, &output.parse_json()["result"]["denied"], test_project.read_file("a")),
        (0, &json!(1), None)
    );
}

#[test]
fn run_prompts_for_each_request_with_escaped_text() {
    let test_project = TestProject::new();
    let script = json!([
        build_echo_action("\u{1b}[2Jhi"),
        build_write_action("a"),
        build_command_action("touch b #\r\u{202e}")
    ])
    .to_string();
    fs::write(test_project.root.join("typed"), "yes please\nY\nno Not that one.\n").unwrap();
    let stdin = Stdio::from(fs::File::open(test_project.root.join("typed")).unwrap());
    let output = CommandOutput::from(
        test_project
            .build_command()
            .args(["run", "--on-ask", "prompt", &script])
            .stdin(stdin)
            .output()
            .unwrap(),
    );
    assert_eq!((test_project.read_file("a").is_some(), test_project.read_file("b")), (true, None));
    assert!(
        output.stdout.starts_with("\\u{1b}[2Jhi\n") && output.stdout.contains("Not that one."),
        "{}",
        output.stdout
    );
    assert!(
        output.stderr.contains("touch b #\\r\\u{202e}") && output.stderr.contains("1 approved, 1 denied"),
        "{}",
        output.stderr
    );
}

#[test]
fn run_exits_with_1_when_job_fails() {
    let output = TestProject::new().run_cli(&["run", r#"{"action":"exit","status":9}"#]);
    assert!(output.status == 1 && output.stderr.contains("[agent_exited]"), "{}", output.stderr);
}

#[test]
fn unsafe_project_and_state_directories_are_rejected() {
    let test_project = TestProject::new();
    let home = test_project.home.to_str().unwrap();
    std::os::unix::fs::symlink(&test_project.project, test_project.root.join("link")).unwrap();
    for (flag, directory) in [
        ("--project-root", "/"),
        ("--project-root", home),
        ("--project-root", "missing"),
        ("--state-dir", "s"),
        ("--state-dir", "../link/s"),
    ] {
        let mut server = Command::new(BINARY);
        let output = CommandOutput::from(
            server
                .env_clear()
                .env("HOME", home)
                .current_dir(&test_project.project)
                .args([flag, directory])
                .output()
                .unwrap(),
        );
        assert!(output.status == 2 && output.stderr.contains(flag), "{flag} {directory}: {}", output.stderr);
    }
}

#[test]
fn state_files_are_accessible_only_to_owner() {
    let test_project = TestProject::new();
    fs::create_dir_all(&test_project.state).unwrap();
    let mut client = test_project.connect_client();
    client.start_job(build_echo_action("x"));
    let store_files = ["store.sqlite", "store.sqlite-wal"].map(|name| test_project.state.join(name));
    for path in [test_project.state.clone(), test_project.get_work_directory()].iter().chain(&store_files) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn invalid_config_error_names_file_and_line() {
    let test_project = TestProject::new();
    let cases: [(&[u8], &str); 9] = [
        (
            b"[limits]\n\naproval_seconds = 5",
            ":3: unknown key `aproval_seconds`. Did you mean `approval_seconds`?",
        ),
        (b"[limit]", ":1: unknown key `limit`. Did you mean `limits`?"),
        (b"[limits]\nsessions = 0", ":2: 0 must be a positive integer"),
        (b"[limits]\nsessions = \"8\"", ":2: \"8\" must be a positive integer"),
        (b"\ndefault_agent = 'copilt'", ":2: unknown agent `copilt`. Did you mean `copilot`?"),
        (b"[agents.mine]\nenv = {}", ":1: agent `mine` needs a program"),
        (b"[agents.mine]\ncommand = ['a']\npass_env = ['A=1']", ":3: `A=1` is not the name of a variable"),
        (b"\xff\xfe[\0", ": cannot be read: the file is not valid UTF-8"),
        (&[b'#'; (4 << 20) + 1], ": cannot be read: the file exceeds the size limit of 4 MiB"),
    ];
    for (content, expected) in cases {
        fs::write(test_project.get_config_path(), content).unwrap();
        let output = test_project.run_cli(&[]);
        assert!(
            output.status == 2 && output.stderr.contains(&format!("config.toml{expected}")),
            "{}",
            output.stderr
        );
    }
    fs::remove_file(test_project.get_config_path()).unwrap();
    assert_eq!(test_project.run_cli(&[]).status, 2);
}

#[test]
fn config_loads_with_bom_and_crlf() {
    let test_project = TestProject::new();
    let config_text = fs::read_to_string(test_project.get_config_path()).unwrap();
    fs::write(test_project.get_config_path(), format!("\u{feff}{}", config_text.replace('\n', "\r\n")))
        .unwrap();
    assert_eq!(test_project.run_cli(&["run", "hello"]).stdout, "hello\n");
}

#[test]
fn server_flag_is_rejected_with_subcommand() {
    let test_project = TestProject::new();
    let output = test_project.run_cli(&["--approver", "human", "install", "claude", "--print"]);
    assert!(
        output.status == 2 && output.stderr.contains("--approver is a flag of the server"),
        "{}",
        output.stderr
    );
    let output_with_variable = test_project
        .build_command()
        .env("COPILOT_COUNTERPART_LEAD_FAMILY", "openai")
        .args(["jobs", "list"])
        .output();
    assert!(output_with_variable.unwrap().status.success());
}

#[test]
fn dev_null_loads_as_empty_config() {
    let test_project = TestProject::with_config("[limit]");
    assert_eq!(
        test_project.run_cli(&["run", "hello", "--fixture", "--config", "/dev/null"]).stdout,
        "hello\n"
    );
}

#[test]
fn policy_check_rejects_unknown_agent() {
    let test_project = TestProject::with_config(&format_rule("deny", "agent = 'copilot'"));
    let check_policy =
        |agent| test_project.run_cli(&["policy", "check", "--command", "ls", "--agent", agent]);
    assert!(check_policy("copilot").stdout.starts_with("deny"));
    let output = check_policy("copilto");
    assert!(output.status == 2 && output.stderr.contains("Did you mean `copilot`?"), "{}", output.stderr);
}

#[test]
fn copilot_flags_that_skip_approval_are_rejected() {
    let test_project = TestProject::with_config("[agents.copilot]\ncommand = ['true', '--allow-all-tools']");
    let output = test_project.run_cli(&["run", "--agent", "copilot", "hi"]);
    assert!(
        output.status == 1 && output.stderr.contains("`--allow-all-tools` would let Copilot act"),
        "{}",
        output.stderr
    );
}
