//! Tests the console on a real pseudo-terminal.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};
use serde_json::json;

use crate::support::*;

/// The master side of a console's terminal. The console is detached, because the test process acts as the host.
struct PseudoTerminal {
    pty_master: File,
    output_receiver: mpsc::Receiver<u8>,
}

impl PseudoTerminal {
    fn with_console(test_project: &TestProject) -> Self {
        const DETACHED_CONSOLE_SCRIPT: &str =
            r#"(while kill -0 $$ 2>/dev/null; do sleep 0.005; done; "$@" console <&1; echo "exit $?") &"#;
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", DETACHED_CONSOLE_SCRIPT, "sh", BINARY])
            .args(test_project.build_command().get_args());
        shell.env_clear().env("HOME", &test_project.home).current_dir(&test_project.project);
        shell.env("PATH", std::env::var_os("PATH").unwrap());
        assert!(shell.stdout(pty.slave).stderr(Stdio::null()).status().unwrap().success());

        let pty_master = File::from(pty.master);
        let (sender, output_receiver) = mpsc::channel();
        let screen = BufReader::new(pty_master.try_clone().unwrap());
        std::thread::spawn(move || {
            screen.bytes().map_while(Result::ok).try_for_each(|byte| sender.send(byte))
        });
        Self { pty_master, output_receiver }
    }

    #[track_caller]
    fn wait_for_text(&self, text: &str) {
        let mut received = Vec::new();
        while !received.ends_with(text.as_bytes()) {
            match self.output_receiver.recv_timeout(Duration::from_millis(LONG_WAIT_MS)) {
                Ok(byte) => received.push(byte),
                Err(_) => panic!("no {text:?} in {:?}", String::from_utf8_lossy(&received)),
            }
        }
    }

    fn press_key(&mut self, key: u8) {
        self.pty_master.write_all(&[key]).unwrap();
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.pty_master).unwrap().local_flags.contains(LocalFlags::ICANON)
    }
}

impl Drop for PseudoTerminal {
    /// Sends Ctrl-C, so that the console exits after a failed test.
    fn drop(&mut self) {
        _ = self.pty_master.write_all(b"\x03");
    }
}

#[test]
fn console_approves_request_and_restores_terminal() {
    let test_project = TestProject::new();
    let mut terminal = PseudoTerminal::with_console(&test_project);
    terminal.wait_for_text("Jobs");
    assert!(terminal.is_raw());

    let mut client = test_project.connect_client();
    let view = client.start_job(build_write_action(".mcp.json"));
    for text in ["\x07", "HUMAN", "+new", "ready"] {
        terminal.wait_for_text(text);
    }
    terminal.press_key(b'a');
    assert_eq!(client.wait_for_completion(&view)["result"]["approved"], 1);
    assert_eq!(test_project.read_file(".mcp.json").unwrap(), "new\n");
    let allow_entry = &test_project.read_audit_log(&["--decision", "allow"])[0];
    assert_eq!([&allow_entry["by"], &allow_entry["content"]["via"]], ["human", "console"]);

    terminal.press_key(b'q');
    terminal.wait_for_text("\x1b[?1049l");
    terminal.wait_for_text("exit 0");
    assert!(!terminal.is_raw());
}

/// Opens the review of a staged job that wrote `file` through a command substitution, which rules cannot
/// inspect.
fn open_staged_review(test_project: &TestProject, file: &str) -> (TestClient, PseudoTerminal) {
    let mut client = test_project.connect_client();
    let view = client.start_job_with(
        build_command_action(&format!("echo new >$(echo {file})")),
        json!({"access": "staged"}),
    );
    assert_eq!(client.approve_request(&view)["status"], "completed");
    let mut terminal = PseudoTerminal::with_console(test_project);
    terminal.wait_for_text("Jobs");
    terminal.press_key(b's');
    terminal.wait_for_text("+new");
    terminal.wait_for_text("ready");
    (client, terminal)
}

#[test]
fn console_applies_or_discards_staged_changes() {
    for (key, expected_status, content) in [(b'a', "Applied", Some("new\n")), (b'd', "Discarded", None)] {
        let test_project = TestProject::new();
        let (_client, mut terminal) = open_staged_review(&test_project, "a.txt");
        terminal.press_key(key);
        terminal.wait_for_text("yes");
        terminal.press_key(b'y');
        terminal.wait_for_text(expected_status);
        assert_eq!(test_project.read_file("a.txt").as_deref(), content);
        assert!(test_project.read_audit_log(&[]).iter().any(|entry| entry["content"]["via"] == "console"));
    }
}

#[test]
fn console_apply_obeys_deny_rules() {
    let test_project =
        TestProject::with_config(&format_rule("deny", "kind = \"edit\"\npaths = [\"*.lock\"]"));
    let (_client, mut terminal) = open_staged_review(&test_project, "a.lock");
    terminal.press_key(b'a');
    terminal.wait_for_text("yes");
    terminal.press_key(b'y');
    terminal.wait_for_text("[refused]");
    assert_eq!(test_project.read_file("a.lock"), None);
}

#[test]
fn console_disables_changes_screen_when_config_is_invalid() {
    let test_project = TestProject::with_config("not toml");
    let mut terminal = PseudoTerminal::with_console(&test_project);
    terminal.wait_for_text("Jobs");
    terminal.press_key(b's');
    terminal.wait_for_text("configuration");
}

fn build_question_action() -> serde_json::Value {
    build_tool_action("ask", json!({"question": "Which colour?", "choices": ["red", "blue"]}))
}

#[test]
fn console_answers_question_and_steers_job() {
    let test_project = TestProject::new();
    let mut terminal = PseudoTerminal::with_console(&test_project);
    terminal.wait_for_text("Jobs");
    let mut client = test_project.connect_client();
    let view = client.start_job(json!([build_question_action(), build_write_action("a")]));
    for text in ["\x07", "QUESTION", "blue"] {
        terminal.wait_for_text(text);
    }
    terminal.press_key(b'2');
    terminal.wait_for_text("yes");
    terminal.press_key(b'y');
    terminal.wait_for_text("ready");
    terminal.press_key(b't');
    terminal.wait_for_text("Steer");
    terminal.press_key(b'#');
    terminal.wait_for_text("#");
    terminal.press_key(b'\r');
    terminal.wait_for_text("arrives");

    let view = client.wait_for_requests(&view, 1);
    assert_eq!(client.approve_request(&view)["status"], "completed");
    assert!(test_project.read_prompts()[1].ends_with("\n#"));
    let events = client.read_events(&view);
    let console_events = events.iter().filter(|event| event["via"] == "console");
    let console_events: Vec<_> = console_events.map(|event| [&event["type"], &event["text"]]).collect();
    assert_eq!(console_events, [["answer", "blue"], ["steer", "#"]]);
}

#[test]
fn approvals_answer_accepts_one_answer_from_human_only() {
    let test_project = TestProject::new();
    let mut client = test_project.connect_client();
    let view = client.start_job(build_question_action());
    let question = view["questions"][0]["id"].as_str().unwrap();
    let listed = test_project.run_cli(&["approvals", "list", "--json"]).parse_json();
    assert_eq!(
        [&listed["questions"][0]["id"], &listed["questions"][0]["jobId"]],
        [question, get_job_id(&view)]
    );
    assert!(
        test_project
            .run_cli(&["approvals", "list"])
            .stdout
            .contains("Which colour?\n    - red\n    - blue\n")
    );

    let build_answer_arguments = |text| ["approvals", "answer", question, text];
    assert!(test_project.run_cli(&build_answer_arguments("red")).stderr.contains("human_required"));
    assert!(test_project.run_as_human(&build_answer_arguments(" ")).stderr.contains("invalid_argument"));
    assert_eq!(test_project.run_as_human(&build_answer_arguments("green")).status, 0);
    assert_eq!(get_result_text(&client.wait_for_completion(&view)), "green");
    assert!(test_project.run_as_human(&build_answer_arguments("red")).stderr.contains("is not open"));
}
