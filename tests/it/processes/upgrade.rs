//! The server's executable is deleted or replaced while the server runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::support::{BINARY, TestClient, TestProject, build_echo_action, get_result_text};

#[derive(Clone, Copy, Debug)]
pub enum Upgrade {
    Delete,
    /// Installs a version whose helper subcommands all fail.
    Replace,
}

impl Upgrade {
    pub const ALL: [Self; 2] = [Self::Delete, Self::Replace];

    pub fn apply(self, executable: &Path) {
        fs::remove_file(executable).unwrap();
        if let Self::Replace = self {
            copy_executable(Path::new("/bin/false"), executable);
        }
    }
}

/// Copies the executable in a child process. A write descriptor in this process could leak into another
/// test's fork, and make the copy's execution fail with `ETXTBSY`.
fn copy_executable(source: &Path, destination: &Path) {
    assert!(Command::new("cp").arg(source).arg(destination).status().unwrap().success());
}

pub fn install_executable(project: &TestProject) -> PathBuf {
    let executable = project.root.join("copilot-supervisor");
    copy_executable(Path::new(BINARY), &executable);
    executable
}

#[test]
fn start_requests_restart_after_executable_changes() {
    for upgrade in Upgrade::ALL {
        let project = TestProject::new();
        let executable = install_executable(&project);
        let mut server = Command::new(&executable);
        server.env_clear().env("HOME", &project.home).env("PATH", std::env::var_os("PATH").unwrap());
        server.env("COPILOT_SUPERVISOR_LOG", "error");
        let mut client = TestClient::from_command(
            server.current_dir(&project.project).args(project.build_global_arguments()),
        );
        let job = client.start_job(build_echo_action("remember me"));
        upgrade.apply(&executable);
        for arguments in [json!({"prompt": "hi"}), json!({"prompt": "hi", "sessionId": job["sessionId"]})] {
            let message = client.call_expecting_error("start", arguments, "agent_unavailable");
            assert!(message.contains("Restart the server"), "{upgrade:?}: {message}");
        }
        drop(client);

        let resumed = project.connect_client().send_follow_up(&job, json!({"action": "recall"}));
        assert!(get_result_text(&resumed).contains("remember me"), "{resumed}");
    }
}
