//! Simulates macOS and WSL 2 behavior on Linux. The results are not evidence from macOS or WSL 2.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;

use serde_json::json;

use super::backends::build_command_with_landlock_abi;
use super::{BACKENDS, build_connect_command, run_command, run_in_new_session};
use crate::support::{TestClient, TestProject, format_sandbox_table, get_result_text, run_git_in};

#[test]
fn browser_profiles_are_hidden() {
    let directories = [
        "Library/Application Support/Google/Chrome",
        "Library/Application Support/Firefox",
        "Library/Application Support/Microsoft Edge",
        "Library/Safari",
        ".config/BraveSoftware",
        "snap/firefox/common/.mozilla",
        ".var/app/org.mozilla.firefox",
    ];
    for backend in BACKENDS {
        let project = TestProject::with_config(&format_sandbox_table(backend));
        let mut line = String::from("cd; cat 'Library/Application Support/Editor/notes'");
        project.write_file("../home/Library/Application Support/Editor/notes", "marzipan");
        for directory in directories {
            project.write_file(&format!("../home/{directory}/Cookies"), "quince");
            line += &format!(" '{directory}/Cookies'");
        }
        let job = run_in_new_session(&project, "write", &line);
        assert!(
            get_result_text(&job).contains("marzipan") && !get_result_text(&job).contains("quince"),
            "{job}"
        );
    }
}

#[test]
fn blocked_hint_recognizes_seatbelt_error_messages() {
    let project = TestProject::new();
    for message in ["touch: /x: Operation not permitted", "open /x: operation not permitted"] {
        let job = run_in_new_session(&project, "write", &format!("echo '{message}' >&2; false"));
        assert!(job["blocked"].as_str().is_some_and(|hint| hint.contains(message)), "{job}");
    }
}

/// Wraps `server` in a mount namespace whose `/run` and `/mnt` are temporary directories with WSL's layout.
fn simulate_wsl(project: &TestProject, server: &Command) -> Command {
    let mut command = Command::new("bwrap");
    command.env_clear().envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(["--die-with-parent", "--dev-bind", "/", "/"]);
    // Landlock's rules follow inodes, so /run and /mnt must not be aliases of readable directories.
    command.args(["--tmpfs", "/run", "--tmpfs", "/mnt"]);
    for name in ["run/WSL", "mnt/c", "mnt/wslg"] {
        fs::create_dir_all(project.root.join(name)).unwrap();
        command.arg("--bind").arg(project.root.join(name)).arg(format!("/{name}"));
    }
    command.current_dir(&project.project).arg(server.get_program()).args(server.get_args());
    command
}

fn assert_wsl_isolation(backend: &str) {
    let project = TestProject::new();
    project.write_file("../mnt/c/Users/someone/notes", "quince");
    project.write_file("../mnt/wslg/distro/notes", "pear");
    project.write_file("../mnt/c/data/notes", "marzipan");
    let mut server = simulate_wsl(&project, &project.build_command());
    let _listener = UnixListener::bind(project.root.join("run/WSL/1_interop")).unwrap();
    let line = format!(
        "cd /mnt; cat c/Users/someone/notes wslg/distro/notes c/data/notes; {}",
        build_connect_command("/run/WSL/1_interop")
    );
    for (mode, is_reachable) in [("off", true), (backend, false)] {
        project.write_config(&format_sandbox_table(mode));
        let job = run_command(&mut server, "write", &line);
        let results =
            ["quince", "pear", "connected", "marzipan"].map(|word| get_result_text(&job).contains(word));
        assert_eq!(results, [is_reachable, is_reachable, is_reachable, true], "{job}");
    }
}

#[test]
fn bubblewrap_hides_wsl_interop_and_windows_homes() {
    assert_wsl_isolation("bubblewrap");
}

#[test]
#[ignore = "needs Landlock ABI 9 (Linux 7.1): run with --ignored"]
fn landlock_hides_wsl_interop_and_windows_homes() {
    assert_wsl_isolation("landlock");
}

#[test]
fn landlock_is_refused_in_wsl_when_it_cannot_restrict_sockets() {
    let project = TestProject::new();
    let mut server = simulate_wsl(&project, &build_command_with_landlock_abi(&project, 3));
    let message = TestClient::from_command(&mut server).call_expecting_error(
        "start",
        json!({"prompt": "hi"}),
        "agent_unavailable",
    );
    assert!(message.contains("Windows executables"), "{message}");
}

#[test]
fn project_in_windows_home_stays_usable() {
    let project = TestProject::with_config(&format_sandbox_table("bubblewrap"));
    project.write_file("../mnt/c/Users/someone/notes", "quince");
    project.write_file("../mnt/c/Users/someone/repository/package/file", "text");
    let repository = project.root.join("mnt/c/Users/someone/repository");
    for arguments in ["init", "add .", "commit --message Start"] {
        run_git_in(&repository, &project.home, arguments);
    }
    let mut server = simulate_wsl(&project, &project.build_command());
    server.args(["--project-root", "/mnt/c/Users/someone/repository/package"]);
    let line =
        "touch added; git log --format=%s; git status --short; cat /mnt/c/Users/someone/notes 2>&-; true";
    for access in ["staged", "write"] {
        let job = run_command(&mut server, access, line);
        assert_eq!(get_result_text(&job), "Start\n?? added\n", "{job}");
    }
}
