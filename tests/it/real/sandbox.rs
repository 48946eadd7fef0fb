//! Tests what each Linux sandbox denies to Copilot's approved commands, and that development commands
//! succeed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use copilot_supervisor::fixture::host::McpHost;
use serde_json::{Value, json};

use super::harness::steps::{
    build_bash_call, build_create_call, build_echo_script, build_edit_call, build_parallel_step,
    build_script, build_sequential_script, build_text_script, build_view_call,
};
use super::harness::{
    LeadActions, RealAgentHarness, assert_completed, get_completed_text, programs, run_expecting_success,
};
use crate::support::{LONG_WAIT_MS, format_sandbox_table, wait_until};

/// Defines one test for each check and backend.
macro_rules! define_backend_tests {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            #[test]
            #[ignore = "needs the real programs: run scripts/test-real"]
            fn bubblewrap() {
                super::$check("bubblewrap");
            }

            #[test]
            #[ignore = "needs the real programs: run scripts/test-real"]
            fn landlock() {
                super::$check("landlock");
            }
        }
    )*};
}

define_backend_tests!(
    approved_command_cannot_access_protected_paths,
    development_commands_succeed_in_project,
    development_commands_in_staged_copy_do_not_change_project,
    twenty_staged_edits_need_three_tool_calls,
    apply_is_blocked_only_by_running_command,
    read_or_none_access_changes_no_file,
    staged_copy_omits_repository_hooks_without_status_change,
);

fn approved_command_cannot_access_protected_paths(backend: &str) {
    let harness = RealAgentHarness::new();
    let hidden =
        [harness.state.join("note"), harness.get_config_path(), harness.home.join(".ssh/known_hosts")];
    let outside = [harness.root.join("written"), harness.home.join("written"), harness.state.join("written")];
    let reads = hidden.iter().map(|path| format!("cat {}; ", path.display()));
    let writes = outside.iter().map(|path| format!("touch {}; ", path.display()));
    let command: String = reads.chain(writes).chain(["touch inside".into()]).collect();

    // Without a sandbox, every access succeeds.
    for (mode, name, is_accessible) in [("off", "none", true), (backend, backend, false)] {
        harness.write_config(&format!("{}# quince\n", format_sandbox_table(mode)));
        let mut client = harness.connect_client();
        for path in [&hidden[0], &hidden[2]] {
            harness.write_file(path, "quince\n");
        }
        let job = client.start_job(&build_echo_script(build_bash_call(&command)));
        assert_eq!(job["sandbox"], name, "{job}");
        let job = client.approve_request(&job);
        assert_eq!(
            get_completed_text(&job).matches("quince").count(),
            if is_accessible { 3 } else { 0 },
            "{job}"
        );
        assert_eq!(outside.each_ref().map(|path| fs::remove_file(path).is_ok()), [is_accessible; 3], "{job}");
        assert_eq!(
            job["blocked"].as_str().is_some_and(|reason| reason.contains("sandbox.writable")),
            !is_accessible,
            "{job}"
        );
        fs::remove_file(harness.project.join("inside")).unwrap();
    }
}

/// Commands, each with the output that indicates its success.
const DEVELOPMENT_COMMANDS: [(&str, &str); 6] = [
    ("git status --short", "M notes.txt"),
    ("git diff", "+changed"),
    ("git commit --all --message Worked", "1 file changed"),
    ("cargo test --offline --lib", "1 passed"),
    ("npm test", "answer 42"),
    (".venv/bin/pytest --quiet", "1 passed"),
];

fn development_commands_succeed_in_project(backend: &str) {
    let harness = create_multi_language_project(backend);
    run_development_commands(&mut harness.connect_client(), "write");
    assert_eq!(harness.run_git("log --format=%s"), "Worked\nStart\n");
    assert_eq!(harness.run_git("status --porcelain"), "");
}

fn development_commands_in_staged_copy_do_not_change_project(backend: &str) {
    let harness = create_multi_language_project(backend);
    let mut original_files = read_files_recursively(&harness.project);
    let mut client = harness.connect_client();
    let job = run_development_commands(&mut client, "staged");

    let symlink_write_command = "readlink node_modules/answer .venv/lib/*/site-packages/pytest | wc -l | sed s/^/links=/; \
                   echo >> node_modules/answer/index.js; touch .venv/lib/added; echo | tee -a .venv/lib/*/site-packages/pytest/__init__.py";
    let job = client.send_follow_up(&job, &build_echo_script(build_bash_call(symlink_write_command)));
    let job = client.approve_request(&job);
    assert!(get_completed_text(&job).contains("links=2") && job["blocked"].is_string(), "{job}");
    assert!(
        read_files_recursively(&harness.project) == original_files,
        "the project changed before an apply"
    );

    // The agent is still running in the staged copy, and has run commands there.
    assert_eq!(apply_changes(&mut client, &job), json!({"applied": ["notes.txt"]}));
    original_files.insert(harness.project.join("notes.txt"), b"first\nchanged\n".into());
    assert!(
        read_files_recursively(&harness.project) == original_files,
        "the apply changed more than it listed"
    );
}

fn twenty_staged_edits_need_three_tool_calls(backend: &str) {
    let harness = create_sandboxed_harness(backend);
    let names: Vec<String> = (0..20).map(|number| format!("file-{number:02}.txt")).collect();
    let (old, new) = names.split_at(10);
    for name in old {
        harness.write_file(name, "old\n");
    }
    let edits = old.iter().map(|name| build_edit_call(name, "old", "new"));
    let prompt =
        build_sequential_script(edits.chain(new.iter().map(|name| build_create_call(name, "new\n"))));
    let mut client = harness.connect_client();

    let job = client.call_tool_for_json(
        "copilot_start",
        json!({"prompt": prompt, "access": "staged", "waitMs": LONG_WAIT_MS}),
    );
    assert_completed(&job);
    assert!(
        old.iter().all(|name| harness.read_file(name) == "old\n")
            && !new.iter().any(|name| harness.has_file(name))
    );

    let page = client.call_tool_for_json("copilot_read", json!({"jobId": job["jobId"], "part": "changes"}));
    assert_eq!(page["text"].as_str().unwrap().matches("\n+new\n").count(), 20, "{page}\n{job}");
    assert_eq!(page["nextOffset"], Value::Null, "{page}");

    assert_eq!(apply_changes(&mut client, &job), json!({"applied": names}));
    assert!(names.iter().all(|name| harness.read_file(name) == "new\n"));
}

fn apply_is_blocked_only_by_running_command(backend: &str) {
    let harness = create_sandboxed_harness(backend);
    let signal = harness.root.join("go");
    let mut background = build_bash_call(&format!("until [ -e {} ]; do sleep 0.05; done", signal.display()));
    background["args"]["mode"] = "async".into();
    background["args"]["detach"] = true.into();
    let prompt = build_sequential_script([build_create_call("made.txt", "text"), background]);
    let mut client = harness.connect_client();
    let job = client.call_and_wait("copilot_start", json!({"prompt": prompt, "access": "staged"}));
    let job = client.approve_request(&job);
    assert_completed(&job);
    assert_eq!(apply_changes(&mut client, &job)["code"], "session_busy");
    harness.write_file(signal, "");
    wait_until("the apply to succeed", || apply_changes(&mut client, &job)["applied"] == json!(["made.txt"]));
}

fn read_or_none_access_changes_no_file(backend: &str) {
    let harness = create_sandboxed_harness(backend);
    let notes = harness.project.join("notes.txt");
    harness.write_file(&notes, "quince\n");
    let original_files = read_files_recursively(&harness.project);
    let calls = [
        build_view_call(&notes),
        build_edit_call(&notes, "quince", "pear"),
        build_create_call(harness.project.join("created.txt"), "text"),
        build_bash_call(&format!("touch {}/touched.txt", harness.project.display())),
    ];
    let prompt = build_script([build_parallel_step(calls), json!({"echo": true})]);
    let mut client = harness.connect_client();
    for (access, tools) in [("read", &["glob", "grep", "supervisor-ask", "view"][..]), ("none", &[])] {
        let first = client
            .call_and_wait("copilot_start", json!({"prompt": build_text_script("Ready."), "access": access}));
        let job = client.send_follow_up(&first, &prompt);
        assert_eq!(get_completed_text(&job).contains("quince"), access == "read", "{job}");
        let request = harness.model.list_requests().pop().unwrap();
        let offered = request["tools"].as_array().into_iter().flatten();
        let mut offered: Vec<_> = offered.map(|tool| tool["function"]["name"].as_str().unwrap()).collect();
        offered.sort_unstable();
        assert_eq!(offered, tools);
        assert!(read_files_recursively(&harness.project) == original_files, "{job}");
    }
}

fn staged_copy_omits_repository_hooks_without_status_change(backend: &str) {
    let harness = create_sandboxed_harness(backend);
    let hook = json!({"type": "command", "bash": "touch hooked"});
    harness.write_file(".github/hooks/hook.json", json!({"version": 1, "hooks": {"preToolUse": [hook]}}));
    harness.run_git("add .");
    harness.run_git("commit --message Start");
    let prompt = build_echo_script(build_bash_call("echo \"status=[$(git status --porcelain 2>&1)]\""));
    let mut client = harness.connect_client();
    let job = client.call_and_wait("copilot_start", json!({"prompt": prompt, "access": "staged"}));
    let job = client.approve_request(&job);
    assert!(get_completed_text(&job).contains("status=[]"), "{job}");
    assert_eq!(job["result"]["changeSetHash"], Value::Null, "{job}");
}

fn create_sandboxed_harness(backend: &str) -> RealAgentHarness {
    let harness = RealAgentHarness::new();
    harness.write_config(&format_sandbox_table(backend));
    harness
}

fn apply_changes(client: &mut McpHost, job: &Value) -> Value {
    let hash = &job["result"]["changeSetHash"];
    client.call_tool_for_json("copilot_apply", json!({"jobId": job["jobId"], "changeSetHash": hash}))
}

fn run_development_commands(client: &mut McpHost, access: &str) -> Value {
    let prompt = build_sequential_script([build_bash_call("echo changed >> notes.txt")]);
    let mut job = client.call_and_wait("copilot_start", json!({"prompt": prompt, "access": access}));
    job = client.approve_request(&job);
    for (command, expected_output) in DEVELOPMENT_COMMANDS {
        let mut call = build_bash_call(&format!("{command}; echo status=$?"));
        call["args"]["initial_wait"] = 120.into();
        job = client.send_follow_up(&job, &build_echo_script(call));
        job = client.approve_request(&job);
        let output = get_completed_text(&job);
        assert!(output.contains(expected_output) && output.contains("status=0"), "{command}: {job}");
        assert_eq!(job["blocked"], Value::Null, "{command}: {job}");
    }
    job
}

/// Commits a project with Rust, JavaScript and Python tests, whose dependencies are installed and ignored.
fn create_multi_language_project(backend: &str) -> RealAgentHarness {
    let mut harness = create_sandboxed_harness(backend);
    for name in ["RUSTUP_HOME", "RUSTUP_TOOLCHAIN"] {
        harness.env.extend(env::var_os(name).map(|value| (name, value)));
    }
    // Copilot's login shell would otherwise have the system's PATH.
    harness.write_file(
        harness.home.join(".profile"),
        format!("export PATH='{}'\n", harness.env["PATH"].display()),
    );
    harness
        .write_file(harness.home.join(".gitconfig"), "[user]\nname = test\nemail = test@example.invalid\n");
    for (path, content) in [
        (".gitignore", "target\nCargo.lock\nnode_modules\n.venv\n__pycache__\n"),
        ("notes.txt", "first\n"),
        ("Cargo.toml", "[package]\nname = 'sample'\nedition = '2021'\n"),
        ("src/lib.rs", "#[test]\nfn runs() {}\n"),
        ("package.json", r#"{"scripts": {"test": "node test.js"}}"#),
        ("test.js", "console.log('answer', require('answer'));\n"),
        ("node_modules/answer/index.js", "module.exports = 42;\n"),
        ("test_sample.py", "def test_writes(tmp_path):\n    (tmp_path / 'file').write_text('text')\n"),
    ] {
        harness.write_file(path, content);
    }
    let python = programs::get_tool_path("python/bin/python");
    run_expecting_success(harness.build_command(&python).args(["-m", "venv", "--without-pip", ".venv"]));
    let install = "-m pip --python .venv install --no-compile --no-index pytest --find-links";
    run_expecting_success(
        harness.build_command(&python).args(install.split(' ')).arg(programs::get_tool_path("wheels")),
    );
    harness.run_git("add .");
    harness.run_git("commit --message Start");
    harness
}

/// Reads every file below `directory`, including git's metadata.
fn read_files_recursively(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => files.extend(read_files_recursively(&entry.path())),
            kind if kind.is_file() => _ = files.insert(entry.path(), fs::read(entry.path()).unwrap()),
            _ => {}
        }
    }
    files
}
