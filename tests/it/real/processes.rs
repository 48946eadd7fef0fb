//! Tests how Copilot's process starts, and that none of its descendants outlives the session.

use std::fs::{self, File};
use std::path::Path;

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};
use serde_json::{Value, json};

use super::harness::steps::{
    build_bash_call, build_create_call, build_sequential_script, build_text_script, build_view_call,
};
use super::harness::{LeadActions, RealAgentHarness, assert_completed, find_pinned_program};
use crate::processes::upgrade::{Upgrade, install_executable};
use crate::support::{assert_failed, wait_until};

/// Each process holds a lock on one of these files until it exits.
const LOCK_FILES: [&str; 2] = ["by-setsid.lock", "by-copilot.lock"];
const WARM_UP_DIRECTORY: &str = ".local/state/copilot-supervisor/copilot-warm-up";

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn session_close_terminates_detached_processes() {
    assert_processes_terminate(|client, job| client.close_session(job));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn supervisor_kill_terminates_detached_processes() {
    assert_processes_terminate(|client, _| client.server.kill().unwrap());
}

fn assert_processes_terminate(end: impl FnOnce(&mut McpHost, &Value)) {
    let harness = RealAgentHarness::new();
    let [by_setsid, by_copilot] = LOCK_FILES.map(|lock| format!("flock {lock} sleep 300"));
    let mut detached = build_bash_call(&by_copilot);
    detached["args"]["mode"] = "async".into();
    detached["args"]["detach"] = true.into();
    let mut client = harness.connect_client();
    let job = client.start_job(&build_sequential_script([
        build_bash_call(&format!("trap '' TERM; setsid {by_setsid} >/dev/null 2>&1 &")),
        detached,
    ]));
    let job = client.approve_request(&job);
    let job = client.approve_request(&job);
    assert_completed(&job);

    let is_locked =
        |lock: &&str| File::open(harness.project.join(lock)).is_ok_and(|file| file.try_lock().is_err());
    wait_until("both processes to start", || LOCK_FILES.iter().all(is_locked));
    end(&mut client, &job);
    wait_until("both processes to end", || !LOCK_FILES.iter().any(is_locked));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn session_resumes_with_context_and_gate_after_kill() {
    let harness = RealAgentHarness::new();
    let mut client = harness.connect_client();
    let first = client.start_job(&format!(
        "The password is quince. {}",
        build_sequential_script([build_bash_call("touch ran"), build_bash_call("touch void")])
    ));
    client.approve_request(&first);
    client.server.kill().unwrap();
    drop(client);

    let mut client = harness.connect_client();
    let interrupted = client.get_status(&first);
    assert_eq!(interrupted["error"]["code"], "interrupted", "{interrupted}");
    assert_eq!(interrupted["result"]["mayHaveRun"], json!(["execute `touch ran`"]));
    let job = client.send_follow_up(&first, &build_sequential_script([build_bash_call("touch resumed")]));
    assert_eq!(
        (&job["approvals"][0]["command"], harness.has_file("resumed")),
        (&"touch resumed".into(), false)
    );
    assert_completed(&client.approve_request(&job));
    assert!(harness.model.list_requests().last().unwrap().to_string().contains("quince"));
    assert_eq!(["ran", "void", "resumed"].map(|file| harness.has_file(file)), [true, false, true]);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn copilot_starts_without_launcher_from_clean_compile_cache() {
    let harness = RealAgentHarness::new();
    let read_compile_cache = |directory: &Path| -> Vec<_> {
        let version =
            fs::read_dir(directory.join("node-compile-cache")).unwrap().next().unwrap().unwrap().path();
        let mut files: Vec<_> = fs::read_dir(version).unwrap().map(|file| file.unwrap().path()).collect();
        files.sort();
        files.iter().map(|file| fs::read(file).unwrap()).collect()
    };
    let mut client = harness.connect_client();
    let corrupt_cache_command = r#"cat /proc/$(cut -d" " -f4 /proc/$PPID/stat)/comm > above; for f in "$TMPDIR"/node-compile-cache/*/*; do echo > "$f"; done"#;
    let first = client.start_job(&build_sequential_script([build_bash_call(corrupt_cache_command)]));
    assert_completed(&client.approve_request(&first));
    assert_eq!(harness.read_file("above"), "bwrap\n");
    let clean_cache = read_compile_cache(
        &fs::read_dir(harness.home.join(WARM_UP_DIRECTORY)).unwrap().next().unwrap().unwrap().path(),
    );
    assert!(clean_cache.iter().any(|file| file.len() > 1 << 20), "the main script was not compiled");
    let temporary = harness.get_work_directory().join(first["sessionId"].as_str().unwrap()).join("tmp");
    assert!(read_compile_cache(&temporary).iter().all(|file| file == b"\n"));
    drop(client);

    let mut client = harness.connect_client();
    assert_completed(&client.send_follow_up(&first, &build_text_script("Hello.")));
    assert!(read_compile_cache(&temporary) == clean_cache);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn configured_command_is_warmed_up_once_in_protected_directory() {
    let harness = RealAgentHarness::new();
    let log = harness.root.join("warm-ups");
    let logging_script = format!(r#"case "$*" in *"help config") echo "$TMPDIR" >> {log:?};; esac"#);
    harness.install_script(
        "copilot",
        &format!("{logging_script}\nexec {:?} \"$@\"", find_pinned_program("copilot")),
    );
    harness
        .write_config("[agents.listing]\nprofile = 'copilot'\ncommand = ['copilot', '--deny-url', 'a.test']");
    let mut client = harness.connect_client();
    for agent in ["copilot", "listing", "copilot", "listing"] {
        let job = client
            .call_and_wait("copilot_start", json!({"prompt": build_text_script("Hello."), "agent": agent}));
        assert_completed(&job);
        client.close_session(&job);
    }
    let directories = harness.read_file(log);
    assert_eq!(directories.lines().count(), 2, "{directories}");
    for directory in directories.lines().map(Path::new) {
        assert!(
            directory.starts_with(harness.home.join(WARM_UP_DIRECTORY)) && !directory.exists(),
            "{directory:?}"
        );
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn new_version_behind_wrapper_is_unpacked() {
    let harness = RealAgentHarness::new();
    harness.install_script("copilot", r#"exec current "$@""#);
    let mut client = harness.connect_client();
    // An empty cache simulates a new version.
    for setting in ["", "XDG_CACHE_HOME=$HOME/upgraded"] {
        harness.install_script(
            "current",
            &format!(r#"{setting} exec {:?} "$@""#, find_pinned_program("copilot")),
        );
        assert_completed(&client.start_job(&build_text_script("Hello.")));
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn jobs_request_restart_after_executable_changes() {
    for upgrade in Upgrade::ALL {
        let harness = RealAgentHarness::new();
        harness.write_file("notes.txt", "text");
        let executable = install_executable(&harness);
        let mut server = harness.build_command(&executable);
        let mut client =
            McpHost::connect_to_server(server.args(harness.build_global_arguments()), McpLifecycle::Modern)
                .unwrap();
        let idle_job = client.start_job(&build_text_script("Hello."));
        let calls = [
            build_view_call(harness.project.join("notes.txt")),
            build_create_call(harness.project.join("created.txt"), "text"),
        ];
        let running_job = client.start_job(&build_sequential_script(
            [build_bash_call("touch first")].into_iter().chain(calls.clone()),
        ));
        upgrade.apply(&executable);

        assert_failed(&client.approve_request(&running_job), "agent_unavailable", "Restart the server");
        let prompt = build_sequential_script(calls);
        for reply in [client.send_follow_up(&idle_job, &prompt), client.start_job(&prompt)] {
            assert_eq!(reply["code"], "agent_unavailable", "{upgrade:?}: {reply}");
            assert!(reply["error"].as_str().unwrap().contains("Restart the server"), "{reply}");
        }
        drop(client);

        let mut client = harness.connect_client();
        let resumed_job = client.send_follow_up(&running_job, &prompt);
        assert_completed(&client.approve_request(&resumed_job));
        assert!(harness.has_file("created.txt"));
    }
}
