//! Tests back end selection when one or all back ends are unusable, and Landlock's enforcement.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::{Command, Stdio};

use nix::libc;
use serde_json::{Value, json};

use super::{build_connect_command, install_script, run_command, stub_system_call};
use crate::support::{
    CommandOutput, TestClient, TestProject, build_echo_action, format_sandbox_table, get_result_text,
};

const APPARMOR_ERROR: &str = "bwrap: setting up uid map: Permission denied";

/// Makes `landlock_create_ruleset` report the version `ABI`.
const ABI_OVERRIDE_SOURCE: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/syscall.h>
long syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number == SYS_landlock_create_ruleset && (int)c == 1) return ABI;
    long (*next)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return next(number, a, b, c, d, e, f);
}
"#;

fn build_command_with_failing_bubblewrap(project: &TestProject, stderr: &str) -> Command {
    let mut command = project.build_command();
    command.env("PATH", install_script(project, "bwrap", &format!("echo '{stderr}' >&2; exit 1")));
    command
}

fn build_command_without_backends(project: &TestProject) -> Command {
    let mut command = build_command_with_failing_bubblewrap(project, APPARMOR_ERROR);
    stub_system_call(&mut command, libc::SYS_landlock_create_ruleset, libc::ENOSYS);
    command
}

/// Configures the Landlock back end, and builds a server command that detects the ABI version `abi`.
pub fn build_command_with_landlock_abi(project: &TestProject, abi: u32) -> Command {
    project.write_file("../abi.c", ABI_OVERRIDE_SOURCE);
    let library = project.root.join("abi.so");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", &format!("-DABI={abi}"), "abi.c", "-o"]).arg(&library);
    assert!(compiler.current_dir(&project.root).status().unwrap().success());
    project.write_config(&format_sandbox_table("landlock"));
    // The configuration ends with the fixture's table, so `pass_env` is appended to that table.
    let config = std::fs::read_to_string(project.get_config_path()).unwrap();
    std::fs::write(project.get_config_path(), config + "pass_env = ['LD_PRELOAD']\n").unwrap();
    let mut command = project.build_command();
    command.env("LD_PRELOAD", library);
    command
}

fn find_check(command: &mut Command, name: &str) -> Value {
    let report = CommandOutput::from(command.args(["doctor", "--json"]).output().unwrap()).parse_json();
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().clone()
}

#[test]
fn landlock_replaces_failing_bubblewrap_unless_mode_names_bubblewrap() {
    let project = TestProject::new();
    let start_server = || {
        TestClient::from_command(&mut build_command_with_failing_bubblewrap(&project, "bwrap: no namespaces"))
    };
    for mode in ["auto", "required"] {
        project.write_config(&format_sandbox_table(mode));
        assert_eq!(start_server().start_job(build_echo_action("hello"))["sandbox"], "landlock");
    }
    project.write_config(&format_sandbox_table("bubblewrap"));
    let message =
        start_server().call_expecting_error("start", json!({"prompt": "hello"}), "agent_unavailable");
    assert!(message.contains("bwrap: no namespaces"), "{message}");
    assert_eq!(project.read_agent_pids().len(), 2);
}

#[test]
fn start_is_refused_without_backend_unless_mode_is_off() {
    let project = TestProject::new();
    for config in [String::new(), format_sandbox_table("auto"), format_sandbox_table("required")] {
        project.write_config(&config);
        let mut client = TestClient::from_command(&mut build_command_without_backends(&project));
        for access in ["write", "staged", "read", "none"] {
            let message = client.call_expecting_error(
                "start",
                json!({"prompt": "hi", "access": access}),
                "agent_unavailable",
            );
            for expected in [APPARMOR_ERROR, "Landlock", r#"sandbox.mode = "off""#] {
                assert!(message.contains(expected), "{message}");
            }
        }
    }
    assert!(project.read_agent_pids().is_empty());

    project.write_config(&format_sandbox_table("off"));
    assert_eq!(
        TestClient::from_command(&mut build_command_without_backends(&project))
            .start_job(build_echo_action("hi"))["sandbox"],
        "none"
    );
}

#[test]
fn built_in_fixture_starts_without_backend_unless_mode_is_required() {
    let project = TestProject::new();
    let start_server = || TestClient::from_command(build_command_without_backends(&project).arg("--fixture"));
    assert_eq!(start_server().start_job(build_echo_action("hello"))["sandbox"], "none");
    project.write_config(&format_sandbox_table("required"));
    start_server().call_expecting_error("start", json!({"prompt": "hello"}), "agent_unavailable");
}

#[test]
fn doctor_reports_bubblewrap_error_and_apparmor_profile() {
    let project = TestProject::new();
    let commands = [
        (build_command_with_failing_bubblewrap(&project, APPARMOR_ERROR), "warn"),
        (build_command_without_backends(&project), "fail"),
    ];
    for (mut command, expected_status) in commands {
        let check = find_check(&mut command, "sandbox");
        let message = check["message"].as_str().unwrap();
        assert!(message.contains(APPARMOR_ERROR) && message.contains("bwrap-userns-restrict"), "{message}");
        assert!(!message.contains("Install bubblewrap"), "{message}");
        assert_eq!(check["status"], expected_status);
    }
}

#[test]
fn landlock_confines_commands_from_abi_2() {
    let project = TestProject::new();
    let mut client = TestClient::from_command(&mut build_command_with_landlock_abi(&project, 1));
    let message = client.call_expecting_error("start", json!({"prompt": "hello"}), "agent_unavailable");

    let line = "touch ~/outside inside; mkdir directory; ln inside directory/link";
    let job = run_command(&mut build_command_with_landlock_abi(&project, 2), "write", line);
    assert!(project.read_file("directory/link").is_some() && !project.home.join("outside").exists(), "{job}");
    assert!(message.contains("Linux 5.19"), "{message}");
}

#[test]
#[ignore = "needs Landlock ABI 6 (Linux 6.12): run with --ignored"]
fn landlock_denies_signals_and_abstract_sockets_outside_sandbox() {
    let project = TestProject::new();
    let mut outside_process = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let name = project.root.to_str().unwrap();
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let line = format!(
        "kill -0 {} && echo signalled; {}; sleep 60 & kill $! && echo child-killed",
        outside_process.id(),
        build_connect_command(&format!("\\0{name}"))
    );
    for (mode, is_reachable) in [("off", true), ("landlock", false)] {
        project.write_config(&format_sandbox_table(mode));
        let job = run_command(&mut project.build_command(), "write", &line);
        let results =
            ["signalled", "connected", "child-killed"].map(|word| get_result_text(&job).contains(word));
        assert_eq!(results, [is_reachable, is_reachable, true], "{job}");
    }
    outside_process.wait().unwrap();
}
