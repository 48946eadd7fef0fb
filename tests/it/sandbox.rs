//! Selection of the sandbox, the accesses that it blocks, and how replies report them.

mod backends;
mod git_protection;
mod other_systems;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    TestClient, TestProject, build_command_action, build_echo_action, format_sandbox_table, run_git_in,
};

const BACKENDS: [&str; 2] = ["bubblewrap", "landlock"];

#[test]
fn start_reply_names_selected_backend() {
    let explicit_modes = BACKENDS.map(|backend| (backend, backend));
    for (mode, name) in explicit_modes.into_iter().chain([
        ("auto", "bubblewrap"),
        ("required", "bubblewrap"),
        ("off", "none"),
    ]) {
        let project = TestProject::with_config(&format_sandbox_table(mode));
        assert_eq!(project.connect_client().start_job(build_echo_action("hello"))["sandbox"], name, "{mode}");
    }
}

#[test]
fn blocked_write_reports_writable_setting() {
    for backend in BACKENDS {
        let project = TestProject::with_config(&format_sandbox_table(backend));
        let file = project.home.join("data/out.txt");
        fs::create_dir(file.parent().unwrap()).unwrap();
        let touch = format!("touch {}", file.display());
        let job = run_in_new_session(&project, "write", &touch);
        let hint = job["blocked"].as_str().unwrap_or_default();
        assert!(
            ["data/out.txt", backend, "sandbox.writable"].iter().all(|word| hint.contains(word)),
            "{job}"
        );
        assert!(!file.exists());

        project.write_config(&format!("{}writable = ['~/data']", format_sandbox_table(backend)));
        assert_eq!(run_in_new_session(&project, "write", &touch)["blocked"], Value::Null);
        assert!(file.exists());
    }
}

#[test]
fn readable_setting_exposes_credential_directory_read_only() {
    for backend in BACKENDS {
        let project = TestProject::new();
        project.write_file("../home/.kube/notes", "quince");
        project.write_file("../home/.npmrc", "marzipan");
        for (setting, is_readable) in [("", false), ("readable = ['~/.kube']", true)] {
            project.write_config(&format!("{}{setting}", format_sandbox_table(backend)));
            let job = run_in_new_session(&project, "write", "cd; cat .kube/notes .npmrc; touch .kube/added")
                .to_string();
            assert_eq!((job.contains("quince"), job.contains("marzipan")), (is_readable, false), "{job}");
            assert!(!project.home.join(".kube/added").exists());
        }
    }
}

#[test]
fn default_credential_paths_stay_hidden_when_variable_moves_base_directory() {
    for backend in BACKENDS {
        let project = TestProject::with_config(&format_sandbox_table(backend));
        project.write_file("../home/.config/gcloud/notes", "quince");
        project.write_file("../home/moved/gcloud/notes", "pear");
        project.write_file("../home/moved/editor/notes", "marzipan");
        let mut server = project.build_command();
        server.env("XDG_CONFIG_HOME", project.home.join("moved"));
        let line = "cd; cat .config/gcloud/notes moved/gcloud/notes moved/editor/notes";
        let job = run_command(&mut server, "write", line).to_string();
        assert_eq!(
            ["quince", "pear", "marzipan"].map(|word| job.contains(word)),
            [false, false, true],
            "{job}"
        );
    }
}

#[test]
fn settings_cannot_override_state_or_staging_isolation() {
    for backend in BACKENDS {
        let project = TestProject::new();
        let paths = json!([project.root, project.state, project.project]);
        project.write_config(&format!(
            "{}writable = {paths}\nreadable = {paths}",
            format_sandbox_table(backend)
        ));
        let state = project.state.display();
        let project_root = project.project.display();
        for (access, writes_project) in [("staged", false), ("write", true)] {
            let line = format!("head -c 6 {state}/store.sqlite; touch {state}/added {project_root}/added");
            let job = run_in_new_session(&project, access, &line);
            assert!(!job.to_string().contains("SQLite") && !project.state.join("added").exists(), "{job}");
            assert_eq!(project.read_file("added").is_some(), writes_project, "{job}");
        }
    }
}

#[test]
fn bubblewrap_protects_git_control_files_without_blocking_commits() {
    for is_worktree in [false, true] {
        let mut project = TestProject::with_config(&format_sandbox_table("bubblewrap"));
        project.run_git("init");
        project.run_git("commit --allow-empty --message Start");
        let git_directory = project.project.join(".git");
        if is_worktree {
            project.run_git("worktree add ../linked");
            project.set_project(project.root.join("linked"));
        }
        let config = fs::read(git_directory.join("config")).unwrap();
        let line = format!(
            "touch {0}/hooks/pre-commit; git config core.editor changed; \
             git -c user.name=test -c user.email=test@example.invalid commit --allow-empty --message Worked",
            git_directory.display()
        );
        let job = run_in_new_session(&project, "write", &line);
        assert!(!git_directory.join("hooks/pre-commit").exists(), "{job}");
        assert_eq!(fs::read(git_directory.join("config")).unwrap(), config);
        assert_eq!(
            run_git_in(&project.project, &project.home, "log --format=%s"),
            "Worked\nStart\n",
            "{job}"
        );
    }
}

#[test]
fn git_config_is_writable_only_when_listed_explicitly() {
    let project = TestProject::new();
    project.run_git("init");
    for (path, is_writable) in [(".git", false), (".git/config", true)] {
        project.write_config(&format!("{}writable = ['{path}']", format_sandbox_table("bubblewrap")));
        let job = run_in_new_session(
            &project,
            "write",
            "git remote add origin ../elsewhere; touch .git/hooks/pre-commit 2>/dev/null",
        );
        assert_eq!(
            job["blocked"].as_str().is_some_and(|hint| hint.contains(".git/config")),
            !is_writable,
            "{job}"
        );
        assert_eq!(project.run_git("remote") == "origin\n", is_writable, "{job}");
        assert_eq!(project.read_file(".git/hooks/pre-commit"), None);
    }
}

/// Runs one approved command in a new session.
fn run_in_new_session(project: &TestProject, access: &str, line: &str) -> Value {
    run_command(&mut project.build_command(), access, line)
}

fn run_command(server: &mut Command, access: &str, line: &str) -> Value {
    let mut client = TestClient::from_command(server);
    let job = client.start_job_with(build_command_action(line), json!({"access": access}));
    let job = client.approve_request(&job);
    assert_eq!(job["status"], "completed", "{job}");
    job
}

/// Writes a shell script, and returns a `PATH` that finds it first.
fn install_script(project: &TestProject, name: &str, script: &str) -> String {
    let directory = project.root.join("bin");
    project.write_file(&format!("../bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(directory.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    format!("{}:{}", directory.display(), std::env::var("PATH").unwrap())
}

fn find_program(name: &str) -> PathBuf {
    let search_path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&search_path)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
        .unwrap()
}

/// Builds a shell command that prints `connected` if it connects to the Unix socket at `address`, a Perl
/// string.
fn build_connect_command(address: &str) -> String {
    format!(
        r#"perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; print "connected" if connect S, pack_sockaddr_un "{address}"'"#
    )
}

/// Makes the system call `number` a no-op that fails with `errno`, or succeeds if `errno` is 0, in
/// `server` and its descendants.
#[expect(unsafe_code, reason = "a filter on system calls has no safe wrapper here")]
pub fn stub_system_call(server: &mut Command, number: nix::libc::c_long, errno: i32) {
    use std::os::unix::process::CommandExt;

    use nix::libc::{self, sock_filter, sock_fprog};

    let build_instruction = |code: u32, k: u32, skip_unless_equal: u8| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_unless_equal,
        k,
    };
    let mut filter = [
        build_instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        build_instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, number as u32, 1),
        build_instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        build_instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let install_filter = move || {
        nix::sys::prctl::set_no_new_privs()?;
        let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: `program` and the filter that it points to outlive the call.
        let status =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
        Ok(nix::errno::Errno::result(status).map(drop)?)
    };
    // SAFETY: `install` makes two system calls, and neither allocates nor locks.
    unsafe { server.pre_exec(install_filter) };
}
