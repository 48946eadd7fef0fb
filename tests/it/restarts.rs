//! The history stays correct when servers crash, restart and run concurrently.

mod leftovers;
mod store_failures;

use std::fs;
#[cfg(target_os = "linux")]
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn interrupted_job_lists_approved_actions_and_its_session_resumes() {
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let scratch = TestProject::new();
        let mut lead = scratch.connect_client();
        let script = json!([
            build_command_action("touch ran"),
            build_echo_action("halfway"),
            build_write_action("never")
        ]);
        let first = lead.start_job_with(script.clone(), json!({"requestId": "r"}));
        let waiting = lead.approve_request(&first);
        wait_until("the output to be saved", || {
            scratch.run_cli(&["jobs", "show", get_job_id(&first), "--part", "output"]).stdout == "halfway"
        });
        lead.terminate_server(signal);

        let mut lead = scratch.connect_client();
        let open_jobs = &lead.call_expecting_success("status", json!({}))["jobs"];
        assert_eq!(
            [&open_jobs[0]["jobId"], &open_jobs[0]["code"], &open_jobs[0]["task"]],
            [&first["jobId"], &json!("interrupted"), &json!(script.to_string())]
        );
        assert!(open_jobs[0]["next"].as_str().unwrap().contains("sessionId"));
        let ended = lead.get_status(&first);
        assert_failed(&ended, "interrupted", "pending requests were cancelled");
        assert_eq!(
            [&ended["result"]["mayHaveRun"], &ended["result"]["approved"]],
            [&json!(["execute `touch ran`"]), &json!(1)]
        );
        lead.call_expecting_error(
            "decide",
            build_decision_arguments(&waiting, "approve"),
            "unknown_approval",
        );
        assert_eq!(lead.read_all_pages(json!({"jobId": first["jobId"], "part": "output"})), "halfway");
        assert_eq!(
            scratch.read_audit_log(&["--decision", "void"])[0]["approval"],
            waiting["approvals"][0]["id"]
        );
        assert_eq!(lead.start_job_with(script, json!({"requestId": "r"}))["jobId"], first["jobId"]);

        let resumed = lead.send_follow_up(&first, json!([{"action": "recall"}, build_write_action("later")]));
        assert!(resumed["output"].as_str().unwrap().contains("touch ran"));
        assert_eq!(lead.approve_request(&resumed)["status"], "completed");
        assert_eq!(
            (lead.call_expecting_success("status", json!({})), scratch.read_file("never")),
            (json!({"jobs": []}), None)
        );
    }
}

#[test]
fn recovery_interrupts_only_unfinished_jobs_of_dead_server() {
    let scratch = TestProject::new();
    let mut leads = [scratch.connect_client(), scratch.connect_client()];
    std::thread::scope(|scope| {
        for lead in &mut leads {
            scope.spawn(|| {
                for index in 0..20 {
                    lead.start_job(if index < 17 {
                        build_echo_action("done")
                    } else {
                        build_write_action("a")
                    });
                }
            });
        }
    });
    let [killed, mut survivor] = leads;
    killed.terminate_server(Signal::SIGKILL);

    let mut jobs = Vec::new();
    let mut offset = json!(0);
    while !offset.is_null() {
        let page = survivor.call_expecting_success("list", json!({"what": "jobs", "offset": offset}));
        jobs.extend(page["items"].as_array().unwrap().clone());
        offset = page["nextOffset"].clone();
    }
    let count_jobs = |status: &str| jobs.iter().filter(|job| job["status"] == status).count();
    assert_eq!(["completed", "waiting_approval", "failed"].map(count_jobs), [34, 3, 3]);
    assert!(
        jobs.is_sorted_by(|newer, older| newer["started"].as_str().unwrap()[..19]
            >= older["started"].as_str().unwrap()[..19])
    );
    assert!(jobs.iter().all(|job| survivor.get_status(job)["status"] == job["status"]));
}

#[test]
fn session_is_live_in_only_one_supervisor() {
    let scratch = TestProject::new();
    let mut owner = scratch.connect_client();
    let mut other = scratch.connect_client();
    let view = owner.start_job(build_write_action("a"));
    assert_eq!(other.get_status(&view)["approvals"][0]["id"], view["approvals"][0]["id"]);
    other.call_expecting_error("decide", build_decision_arguments(&view, "approve"), "session_busy");
    other.call_expecting_error("cancel", json!({"jobId": view["jobId"]}), "session_busy");
    owner.approve_request(&view);
    let session = json!({"sessionId": view["sessionId"]});
    other.call_expecting_error(
        "start",
        merge_json(session.clone(), json!({"prompt": "more"})),
        "session_busy",
    );
    other.call_expecting_error("close_session", session, "session_busy");
    assert_eq!(
        other.call_expecting_success("list", json!({"what": "sessions"}))["items"][0]["state"],
        "live"
    );

    drop(owner);
    assert_eq!(
        other.call_expecting_success("list", json!({"what": "sessions"}))["items"][0]["state"],
        "stopped"
    );
    assert_eq!(other.send_follow_up(&view, build_echo_action("mine now"))["status"], "completed");
}

#[test]
fn wait_exits_when_job_needs_decision_or_ends() {
    let mut scratch = TestProject::new();
    // The path exceeds the maximum length of a Unix socket address.
    scratch.state = scratch.root.join("long".repeat(40));
    let mut lead = scratch.connect_client();
    let view = lead.start_job(json!([
        build_command_action("until [ -e go ]; do sleep 0.01; done"),
        build_command_action("sleep 600")
    ]));
    let approve_and_wait = |lead: &mut TestClient, view: &Value| {
        lead.call_expecting_success(
            "decide",
            merge_json(build_decision_arguments(view, "approve"), json!({"waitMs": 0})),
        );
        scratch
            .build_command()
            .args(["wait", get_job_id(view), "--json"])
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap()
    };
    let waiting = approve_and_wait(&mut lead, &view);
    scratch.write_file("go", "");
    let wait_output = CommandOutput::from(waiting.wait_with_output().unwrap());
    assert_eq!(
        (wait_output.status, &wait_output.parse_json()["approvals"][0]["command"]),
        (0, &json!("sleep 600"))
    );

    let waiting = approve_and_wait(&mut lead, &wait_output.parse_json());
    lead.terminate_server(Signal::SIGKILL);
    let wait_output = CommandOutput::from(waiting.wait_with_output().unwrap());
    assert_eq!((wait_output.status, &wait_output.parse_json()["error"]["code"]), (1, &json!("interrupted")));
    assert!(scratch.run_cli(&["wait", "j0"]).stderr.contains("unknown_job"));
}

#[test]
fn executed_actions_have_audit_entries_after_200_kills_under_load() {
    let next_seed = AtomicU64::new(0);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut action_count = 0;
                while let seed @ 0..10 = next_seed.fetch_add(1, Ordering::Relaxed) {
                    let scratch = TestProject::new();
                    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed as u8; 32]);
                    for round in 0..20 {
                        kill_server_under_load(&scratch, round, &mut random);
                    }
                    action_count += fs::read_dir(&scratch.project).unwrap().count();
                }
                assert!(action_count > 100, "expected more than 100 executed actions, got {action_count}");
            });
        }
    });
}

/// Approves the edits and commands of three jobs, and kills the server at a random time after
/// a random number of calls. Then checks the store against the files that the agents created.
fn kill_server_under_load(scratch: &TestProject, round: usize, random: &mut TestRng) {
    let mut lead = scratch.connect_client();
    let server = Pid::from_raw(lead.host.server.id().cast_signed());
    let kill_after_reply_count = random.next_u32() % 16;
    let delay = Duration::from_micros((random.next_u32() % 8000).into());
    let begin_job = |job: usize| {
        let build_step = |step: usize| {
            let action = merge_json(
                build_write_action(&format!("{round}-{job}-{step}")),
                json!({"action": if step % 4 == 1 { "command" } else { "write" }}),
            );
            [json!({"action": "echo", "message": "text ".repeat(200), "repeat": 5}), action]
        };
        let prompt = json!((0..40).flat_map(build_step).collect::<Vec<_>>()).to_string();
        lead.host.begin_call("copilot_start", json!({"prompt": prompt, "waitMs": LONG_WAIT_MS})).unwrap()
    };
    let mut calls: std::collections::VecDeque<u64> = (0..3).map(begin_job).collect();
    std::thread::scope(|scope| {
        for reply_count in 0.. {
            if reply_count == kill_after_reply_count {
                scope.spawn(|| {
                    std::thread::sleep(delay);
                    kill(server, Signal::SIGKILL).unwrap();
                });
            }
            let Some(Ok(reply)) = calls.pop_front().map(|call| lead.host.finish_call(call)) else { break };
            let view = reply.json;
            let next = match view["status"].as_str() {
                Some("waiting_approval") => {
                    lead.host.begin_call("copilot_decide", build_decision_arguments(&view, "approve"))
                }
                _ => lead.host.begin_call("copilot_status", json!({"jobId": view["jobId"]})),
            };
            calls.extend(next.ok());
        }
    });
    drop(lead);

    let files: Vec<_> = fs::read_dir(&scratch.project)
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap())
        .collect();
    let verified = scratch.run_cli(&["audit", "verify"]);
    assert_eq!(verified.status, 0, "{}{}", verified.stdout, verified.stderr);
    let allow_entries = scratch.run_cli(&["audit", "show", "--decision", "allow", "--json"]).stdout;
    for file in files {
        assert!(allow_entries.contains(&format!("{file}`")), "{file} has no allow entry");
    }
}

/// Simulates a full disk: the server cannot extend any file beyond `bytes`.
#[cfg(target_os = "linux")]
pub fn set_file_size_limit(lead: &TestClient, bytes: &str) {
    let limited = Command::new("prlimit")
        .args([format!("--pid={}", lead.host.server.id()), format!("--fsize={bytes}:")])
        .status();
    assert!(limited.unwrap().success());
}

/// Runs a subcommand that cannot extend any file beyond `bytes`.
#[cfg(target_os = "linux")]
fn run_with_file_size_limit(scratch: &TestProject, bytes: u32, arguments: &[&str]) -> CommandOutput {
    let base_command = scratch.build_command();
    let mut limited = Command::new("sh");
    limited.args(["-c", &format!("trap '' XFSZ; exec prlimit --fsize={bytes} \"$@\""), "sh", BINARY]);
    limited.args(base_command.get_args()).args(arguments).current_dir(&scratch.project);
    CommandOutput::from(limited.env_clear().env("HOME", &scratch.home).output().unwrap())
}

#[test]
#[cfg(target_os = "linux")]
fn request_is_denied_when_disk_is_full() {
    let scratch = TestProject::new();
    let mut lead = scratch.connect_client();
    let first = lead.start_job(json!([build_write_action("recorded"), build_write_action("refused")]));
    let second = lead.approve_request(&first);
    wait_until("the request's record", || scratch.read_audit_log(&[]).len() == 4);
    set_file_size_limit(&lead, "1");
    let refusal = lead.call_tool("decide", build_decision_arguments(&second, "approve"));
    assert!(refusal.is_error, "{}", refusal.text);
    assert_failed(&lead.wait_for_completion(&first), "storage_error", "store.sqlite");
    assert!(
        !scratch.read_permission_responses()[1].starts_with("allow")
            && scratch.read_file("refused").is_none()
    );
    lead.call_expecting_error(
        "start",
        json!({"prompt": "more", "sessionId": first["sessionId"]}),
        "storage_error",
    );

    set_file_size_limit(&lead, "unlimited");
    assert_eq!(lead.send_follow_up(&first, build_echo_action("again"))["status"], "completed");
    assert_eq!(
        (
            scratch.run_cli(&["audit", "verify"]).status,
            scratch.read_audit_log(&["--decision", "allow"]).len()
        ),
        (0, 1)
    );
}

#[test]
#[cfg(target_os = "linux")]
fn deferred_writes_are_flushed_in_order_after_disk_was_full() {
    let scratch = TestProject::new();
    let mut lead = scratch.connect_client();
    let denied = lead.start_job(build_write_action("a"));
    let answering = lead.start_job(json!([
        build_command_action("until [ -e go ]; do sleep 0.01; done"),
        build_echo_action("the answer")
    ]));
    lead.call_expecting_success(
        "decide",
        merge_json(build_decision_arguments(&answering, "approve"), json!({"waitMs": 0})),
    );
    lead.read_events(&denied);
    lead.read_events(&answering);
    set_file_size_limit(&lead, "1");
    lead.deny_request(&denied, None);
    let first = lead.wait_for_completion(&denied);
    scratch.write_file("go", "");
    let views = [first, lead.wait_for_completion(&answering)];
    for view in &views {
        assert_failed(view, "storage_error", "store.sqlite");
    }

    set_file_size_limit(&lead, "unlimited");
    drop(lead);
    for view in &views {
        let stored = scratch.run_cli(&["jobs", "show", get_job_id(view), "--json"]).parse_json();
        assert_eq!([&stored["error"], &stored["result"]], [&view["error"], &view["result"]]);
    }
    let output = scratch.run_cli(&["jobs", "show", get_job_id(&answering), "--part", "output"]).stdout;
    assert_eq!(output, views[1]["result"]["text"].as_str().unwrap_or_default());
    let deferred_entries = &scratch.read_audit_log(&[])[3..];
    assert_eq!(
        [&deferred_entries[0]["decision"], &deferred_entries[0]["by"], &deferred_entries[1]["type"]],
        ["deny", "lead", "outcome"]
    );
    assert_eq!(scratch.run_cli(&["audit", "verify"]).status, 0);
}

#[test]
#[cfg(target_os = "linux")]
fn history_is_readable_when_disk_is_full() {
    let scratch = TestProject::new();
    let mut lead = scratch.connect_client();
    let view = lead.start_job(json!([build_command_action("true"), build_write_action("never")]));
    lead.approve_request(&view);
    lead.read_events(&view);
    lead.terminate_server(Signal::SIGKILL);
    // The first pass reads the write-ahead log that the killed server left. The second reads the recovered
    // store, which has no write-ahead log.
    for entries in [4, 5] {
        let run_cli = |arguments: &[&str]| run_with_file_size_limit(&scratch, 1, arguments);
        assert_eq!(run_cli(&["jobs", "list", "--json"]).parse_json()["items"][0]["code"], "interrupted");
        let views = run_cli(&["jobs", "show", get_job_id(&view), "--json"]).parse_json();
        assert_eq!(views["result"]["mayHaveRun"], json!(["execute `true`"]));
        let verified = run_cli(&["audit", "verify", "--json"]).parse_json();
        assert_eq!([&verified["ok"], &verified["entries"]], [&json!(true), &json!(entries)]);
        assert_eq!(run_cli(&["audit", "export"]).stdout.lines().count(), entries + 1);
        assert!(run_cli(&["jobs", "forget", get_job_id(&view)]).stderr.contains("storage_error"));
        assert_eq!(scratch.read_audit_log(&[]).len(), 5);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn large_line_is_read_without_temporary_file() {
    let scratch = TestProject::new();
    let mut lead =
        TestClient::from_command(scratch.build_command().env("TMPDIR", scratch.root.join("absent")));
    let view = lead.start_job(build_command_action(&"true ".repeat(150_000)));
    lead.deny_request(&view, None);
    drop(lead);
    let export = scratch.run_cli(&["audit", "export"]).stdout;
    assert!(export.len() > 750_000);
    scratch.write_file("export", export);
    // The file size limit is reached in the middle of the line.
    assert_eq!(
        run_with_file_size_limit(&scratch, 100_000, &["audit", "verify", "export", "--json"]).parse_json()["ok"],
        true
    );
}

#[test]
fn store_is_created_only_by_first_job_and_replaces_partial_file() {
    let scratch = TestProject::new();
    let path = scratch.state.join("store.sqlite");
    for arguments in [&["jobs", "list"][..], &["usage"], &["audit", "show"], &["audit", "export"]] {
        assert_eq!(scratch.run_cli(arguments).status, 0);
    }
    let verified = scratch.run_cli(&["audit", "verify"]);
    assert_eq!(
        (verified.status, verified.stdout),
        (0, format!("There is no store at {}.\n", path.display()))
    );
    assert_eq!(scratch.run_cli(&["audit", "verify", "--head", "noted"]).status, 1);
    assert!(!scratch.state.exists());

    let mut lead = scratch.connect_client();
    assert_eq!(
        (lead.call_expecting_success("status", json!({})), path.exists()),
        (json!({"jobs": []}), false)
    );
    fs::write(scratch.state.join("store.sqlite-new"), "half made").unwrap();
    let view = scratch.run_cli(&["run", "--json", "hello"]).parse_json();
    assert_eq!(lead.get_status(&view)["status"], "completed");
}

#[test]
fn stored_job_view_reports_omitted_output() {
    let scratch = TestProject::new();
    let mut lead = scratch.connect_client();
    let view = lead.start_job(json!([
        build_echo_action("first"),
        build_command_action("true"),
        build_echo_action("last")
    ]));
    lead.approve_request(&view);
    drop(lead);
    let stored = scratch.connect_client().get_status(&view);
    assert_eq!(
        [&stored["omittedAt"], &stored["omittedBytes"], &stored["result"]["text"]],
        [&json!(0), &json!("first\n\n".len()), &json!("last")]
    );
}

#[test]
fn unusable_store_is_reported_and_not_modified() {
    let scratch = TestProject::new();
    scratch.run_cli(&["run", "hello"]);
    let path = scratch.state.join("store.sqlite");
    let original = fs::read(&path).unwrap();
    let patch_bytes = |offset: usize, bytes: &[u8]| {
        [&original[..offset], bytes, &original[offset + bytes.len()..]].concat()
    };
    // The schema version is at byte offset 60.
    let cases = [
        (patch_bytes(60, &[0, 0, 0, 99]), "newer"),
        (patch_bytes(60, &[0; 4]), "not a store"),
        (Vec::new(), "damaged"),
        (original[..1].to_vec(), "damaged"),
        (patch_bytes(0, b"garbage"), "damaged"),
        (patch_bytes(100, &[0xff; 3000]), "damaged"),
    ];
    for (content, expected_text) in cases {
        fs::write(&path, &content).unwrap();
        let message =
            scratch.connect_client().call_expecting_error("start", json!({"prompt": "hi"}), "storage_error");
        assert!(message.contains(expected_text) && message.contains(path.to_str().unwrap()), "{message}");
        let output = scratch.run_cli(&["audit", "verify"]);
        assert!(output.status == 1 && output.stderr.contains(expected_text), "{}", output.stderr);
        assert!(fs::read(&path).unwrap() == content);
    }
    assert_eq!(scratch.read_agent_pids().len(), 1);
}

fn build_fixture_path(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/stores").join(name)
}

/// Returns a project with the store fixture of `format`, after checking its audit log against the recorded
/// export.
fn create_project_with_store(format: u32) -> TestProject {
    // Age-based retention is disabled, because the fixture's jobs have fixed timestamps.
    let scratch = TestProject::with_config("[retention]\ndays = 0");
    fs::create_dir_all(&scratch.state).unwrap();
    fs::copy(build_fixture_path(&format!("format-{format}.sqlite")), scratch.state.join("store.sqlite"))
        .unwrap();
    let exported = fs::read_to_string(build_fixture_path(&format!("format-{format}.ledger.jsonl"))).unwrap();
    assert_eq!(scratch.run_cli(&["audit", "export"]).stdout, exported);
    scratch
}

#[test]
fn format_5_store_opens_with_its_memory() {
    let scratch = create_project_with_store(5);
    let run_memory_command = |arguments: &[&str]| {
        scratch.run_cli(&[&["memory"], arguments, &["--namespace", "notes", "--json"]].concat())
    };
    assert_eq!(
        run_memory_command(&["list"]).stdout,
        fs::read_to_string(build_fixture_path("format-5.memory.json")).unwrap()
    );
    for (query, key) in [("uploads", "retries"), ("トークン", "auth")] {
        assert_eq!(run_memory_command(&["search", "--query", query]).parse_json()["items"][0]["key"], key);
    }
    assert_eq!(scratch.run_cli(&["jobs", "list", "--json"]).parse_json()["items"][0]["status"], "completed");
}

#[test]
#[cfg(target_os = "linux")]
fn format_5_store_is_readable_without_migration_when_disk_is_full() {
    let migrated = create_project_with_store(5);
    let unmigrated = TestProject::with_config("[retention]\ndays = 0");
    let original = fs::read(build_fixture_path("format-5.sqlite")).unwrap();
    let store_path = unmigrated.state.join("store.sqlite");
    fs::create_dir_all(&unmigrated.state).unwrap();
    fs::write(&store_path, &original).unwrap();
    let job = migrated.run_cli(&["jobs", "list", "--json"]).parse_json()["items"][0].take();
    for arguments in [
        &["jobs", "list", "--json"][..],
        &["jobs", "show", get_job_id(&job), "--json"],
        &["usage", "--by", "job", "--json"],
        &["audit", "export"],
        &["audit", "verify", "--json"],
        &["memory", "search", "--namespace", "notes", "--query", "トークン", "--json"],
    ] {
        let output = run_with_file_size_limit(&unmigrated, 1, arguments);
        assert_eq!(output.status, 0, "{arguments:?}: {}", output.stderr);
        assert_eq!(output.stdout, migrated.run_cli(arguments).stdout, "{arguments:?}");
    }
    let output = run_with_file_size_limit(&unmigrated, 1, &["jobs", "forget", get_job_id(&job)]);
    assert!(
        output.stderr.contains("storage_error") && !output.stderr.contains("damaged"),
        "{}",
        output.stderr
    );
    assert!(fs::read(&store_path).unwrap() == original);
}

#[test]
fn format_1_store_opens_with_all_data() {
    let scratch = create_project_with_store(1);
    let verified = scratch.run_cli(&["audit", "verify", "--json"]).parse_json();
    assert_eq!([&verified["ok"], &verified["forgotten"]], [&json!(true), &json!(3)]);

    let mut lead = scratch.connect_client();
    let jobs = lead.call_expecting_success("list", json!({"what": "jobs"}))["items"].clone();
    assert_eq!(
        [&jobs[0]["code"], &jobs[1]["status"], &jobs[2]],
        [&json!("interrupted"), &json!("completed"), &Value::Null]
    );
    assert_eq!(lead.get_status(&jobs[0])["result"]["mayHaveRun"], json!(["execute `true`"]));
    let result = &lead.get_status(&jobs[1])["result"];
    assert_eq!(
        [&result["approved"], &result["denied"], &result["changedFiles"]],
        [&json!(1), &json!(1), &json!(["notes.txt"])]
    );
    assert!(lead.read_all_pages(json!({"jobId": jobs[1]["jobId"], "part": "output"})).starts_with("Grüße. "));
    assert_eq!(lead.read_events(&jobs[1]).last().unwrap()["status"], "completed");
    assert_eq!(
        scratch.run_cli(&["usage", "--by", "agent", "--json"]).parse_json()["items"][0]["totalTokens"],
        330
    );
    lead.call_expecting_error("start", json!({"prompt": "other", "requestId": "first"}), "invalid_argument");
}
