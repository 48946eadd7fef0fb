//! Tests the scheduling, acceptance and resumption of plan phases.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{build_dependencies, build_phase, create_project, format_phase_states};
use crate::support::{
    TestProject, build_command_action, build_echo_action, is_alive, merge_json, wait_until,
};

const SHARED_DIRECTORY: &str = "$HOME/.cache/pip";

fn build_error_action(message: &str) -> Value {
    build_echo_action(&format!("Error: {message}"))
}

/// Writes a script that sets `$n` to its invocation count, and then runs `commands`.
fn write_counting_script(project: &TestProject, name: &str, commands: &str) -> String {
    project.write_script(
        name,
        &format!("echo >> {SHARED_DIRECTORY}/{name}; n=$(wc -l < {SHARED_DIRECTORY}/{name}); {commands}"),
    )
}

#[test]
fn phase_waits_for_and_receives_only_direct_dependencies() {
    let project = create_project();
    let slow = build_command_action(
        &project.write_script("slow", "until [ -e phase-c.md ]; do sleep 0.01; done; echo from slow"),
    );
    project.write_file("spec.md", "The spec.");
    let phases = [
        build_phase("slow", slow, json!({"access": "write"})),
        build_phase("a", build_echo_action("from a"), json!({})),
        build_phase("b", build_echo_action("from b"), build_dependencies(&["a"])),
        build_phase(
            "c",
            build_echo_action("from c"),
            merge_json(build_dependencies(&["b"]), json!({"agentType": "tester"})),
        ),
    ];
    project.write_file("plan.yaml", json!({"spec": "spec.md", "phases": phases}).to_string());
    let view = project.exec_plan(&[]).parse_json();
    assert_eq!(format_phase_states(&view), "slow completed 1, a completed 1, b completed 1, c completed 1");
    assert_eq!(
        (&view["phases"][3]["output"], project.read_file("phase-c.md")),
        (&json!("phase-c.md"), Some("from c\n".into()))
    );
    let briefing = project.list_briefings(&build_echo_action("from c")).remove(0);
    assert_eq!(
        ["a tester", "The spec.", "from b", "from a"].map(|text| briefing.contains(text)),
        [true, true, true, false]
    );
    assert!(
        view["result"]["usage"]["totalTokens"] == 440
            && project.read_agent_pids().into_iter().all(|pid| !is_alive(pid))
    );
    assert_eq!(project.connect_client().call_expecting_success("status", json!({}))["jobs"], json!([]));
}

#[test]
fn max_parallel_limits_concurrent_agents() {
    let project = create_project();
    let exclusive_action = build_command_action(&project.write_script(
        "alone",
        &format!("mkdir {SHARED_DIRECTORY}/lock || echo x >> {SHARED_DIRECTORY}/clash; ls -R . > /dev/null; rmdir {SHARED_DIRECTORY}/lock"),
    ));
    project.write_plan(&["a", "b", "c", "d"].map(|id| build_phase(id, exclusive_action.clone(), json!({}))));
    assert_eq!(
        (project.exec_plan(&["--max-parallel", "1"]).status, project.read_shared_file("clash")),
        (0, String::new())
    );
    let log = project.read_agent_log();
    let starts_and_prompts: Vec<_> = log
        .iter()
        .filter(|line| line["pid"].is_number() || line["method"] == "session/prompt")
        .map(|line| line["pid"].is_number())
        .collect();
    assert_eq!(starts_and_prompts, [true, false].repeat(4));
}

#[test]
fn rerun_reuses_results_of_phases_that_did_not_fail() {
    let project = create_project();
    let write_plan = |first: &str, second: Value| {
        project.write_plan(&[
            build_phase("a", build_echo_action(first), json!({})),
            build_phase("b", second, build_dependencies(&["a"])),
            build_phase("c", build_echo_action("c"), build_dependencies(&["b"])),
            build_phase("d", build_echo_action("d"), json!({})),
        ])
    };
    write_plan("a", json!({"action": "exit", "status": 3}));
    let output = project.exec_plan(&[]);
    assert_eq!(
        (output.status, format_phase_states(&output.parse_json())),
        (1, "a completed 1, b failed 1, c skipped 0, d completed 1".into())
    );
    assert!(output.stderr.contains("b: failed") && project.read_file("phase-b.md").is_none());
    assert!(project.exec_plan(&["--phase", "c"]).stderr.contains("`b` has no output"));

    write_plan("a", build_echo_action("b"));
    let run_and_format_states = |flags: &[&str]| format_phase_states(&project.exec_plan(flags).parse_json());
    assert_eq!(run_and_format_states(&[]), "a reused 0, b completed 1, c completed 1, d reused 0");
    assert_eq!(
        run_and_format_states(&["--phase", "b", "--force"]),
        "a reused 0, b completed 1, c skipped 0, d skipped 0"
    );
    // The user's edit of an output takes effect, and is backed up when the phase runs again.
    project.write_file("phase-a.md", "edited");
    assert_eq!(run_and_format_states(&[]), "a reused 0, b completed 1, c reused 0, d reused 0");
    assert!(project.list_briefings(&build_echo_action("b")).pop().unwrap().contains("edited"));
    write_plan("changed", build_echo_action("b"));
    std::fs::remove_file(project.project.join("phase-d.md")).unwrap();
    assert_eq!(run_and_format_states(&[]), "a completed 1, b completed 1, c reused 0, d completed 1");
    assert_eq!(project.read_file("phase-a.md.1.bak").unwrap(), "edited");
}

#[test]
fn retry_briefing_contains_rejection_reason() {
    let project = create_project();
    let verify = write_counting_script(&project, "check", "echo missing part $n; [ $n = 2 ]");
    let failing_review = build_echo_action("**FAIL**\nNo tests.").to_string();
    project.write_plan(&[
        build_phase(
            "verified",
            build_echo_action("one"),
            json!({"verify": verify, "acceptanceCriteria": "Anything."}),
        ),
        build_phase(
            "rejected",
            build_echo_action("two"),
            json!({"acceptanceCriteria": failing_review, "maxAcceptanceRetries": 1}),
        ),
        build_phase(
            "once",
            build_echo_action("three"),
            json!({"acceptanceCriteria": build_echo_action("It is fine.").to_string()}),
        ),
        build_phase("denied", build_echo_action("four"), json!({"verify": "touch $HOME/.cache/pip/ran"})),
    ]);
    let view = project
        .exec_plan(&["--max-acceptance-retries", "0", "--phase", "once", "--phase", "rejected"])
        .parse_json();
    assert!(
        format_phase_states(&view).contains("rejected failed 2, once failed 1")
            && view["error"]["code"] == "acceptance_failed",
        "{view}"
    );
    assert!(project.list_briefings(&build_echo_action("two"))[1].contains("No tests."));
    let view = project.exec_plan(&["--phase", "verified", "--phase", "denied"]).parse_json();
    assert!(
        format_phase_states(&view).starts_with("verified completed 2")
            && format_phase_states(&view).ends_with("denied failed 1"),
        "{view}"
    );
    assert!(
        project.list_briefings(&build_echo_action("one"))[1].contains("missing part 1")
            && !project.home.join(".cache/pip/ran").exists()
    );
    assert!(project.list_briefings(&json!("Anything."))[0].contains("\none\n"));
}

#[test]
fn retrigger_reruns_target_and_intermediate_phases_once() {
    for (passing_run, expected) in [
        (2, "a completed 2, b completed 2, c completed 2, d completed 1"),
        (9, "a completed 2, b completed 2, c failed 2, d completed 1"),
    ] {
        let project = create_project();
        let verify =
            write_counting_script(&project, "check", &format!("echo wrong design; [ $n = {passing_run} ]"));
        project.write_plan(&[
            build_phase("a", build_echo_action("a"), json!({})),
            build_phase("b", build_echo_action("b"), build_dependencies(&["a"])),
            build_phase("c", build_echo_action("c"), json!({"dependsOn": "b", "verify": verify, "maxAcceptanceRetries": 0, "retriggerPhaseOnFailure": "a"})),
            build_phase("d", build_echo_action("d"), json!({})),
        ]);
        assert_eq!(format_phase_states(&project.exec_plan(&[]).parse_json()), expected);
        assert!(project.list_briefings(&build_echo_action("a"))[1].contains("wrong design"));
    }
}

#[test]
fn plan_retries_rate_limit_and_stops_on_exceeded_quota() {
    let project = create_project();
    let rate_limited_action = build_command_action(&write_counting_script(
        &project,
        "limited",
        "[ $n = 3 ] && echo through || echo 'Error: 429 Too Many Requests'",
    ));
    project.write_plan(&[
        build_phase("a", rate_limited_action, json!({})),
        build_phase("b", build_error_action("402 You have exceeded your monthly quota"), json!({})),
        build_phase("c", build_echo_action("c"), json!({})),
    ]);
    let view = project.exec_plan(&["--max-parallel", "1"]).parse_json();
    assert_eq!(
        (format_phase_states(&view).as_str(), &view["error"]["code"]),
        ("a completed 1, b failed 1, c skipped 0", &json!("quota_exceeded"))
    );
}

#[test]
fn no_phase_starts_after_day_budget_is_exceeded() {
    let project = TestProject::with_config("[limits]\nday_tokens = 150");
    project.write_plan(
        &["a", "b", "c"].map(|id| build_phase(id, build_echo_action(id), json!({"access": "none"}))),
    );
    let view = project.exec_plan(&["--max-parallel", "1"]).parse_json();
    assert_eq!(format_phase_states(&view), "a completed 1, b failed 1, c skipped 0");
}

#[test]
fn interrupted_run_resumes_without_repeating_completed_phase() {
    for signal in [Signal::SIGKILL, Signal::SIGINT] {
        let project = create_project();
        let first = build_command_action(&write_counting_script(&project, "first", "echo made > made.txt"));
        let second = build_command_action(&write_counting_script(
            &project,
            "second",
            "[ $n = 2 ] || exec tail -f /dev/null; cat made.txt",
        ));
        project.write_plan(&[
            build_phase("a", first, json!({})),
            build_phase("b", second, build_dependencies(&["a"])),
        ]);
        let mut process = project
            .build_command()
            .args(["exec", "plan.yaml"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the second phase", || !project.read_shared_file("second").is_empty());
        assert!(project.exec_plan(&[]).stderr.contains("already running"));
        kill(Pid::from_raw(process.id().cast_signed()), signal).unwrap();
        assert!(!process.wait().unwrap().success());
        wait_until("the agents' end", || project.read_agent_pids().into_iter().all(|pid| !is_alive(pid)));

        let view = project.exec_plan(&[]).parse_json();
        assert_eq!(
            (format_phase_states(&view).as_str(), project.read_shared_file("first").len()),
            ("a reused 0, b completed 1", 1)
        );
        assert_eq!(project.read_file("phase-b.md").unwrap(), "made\n");
        project.apply_run(&view);
        assert_eq!(project.read_file("made.txt").unwrap(), "made\n");
        assert_eq!(
            project.connect_client().call_expecting_success("status", json!({}))["jobs"],
            json!([]),
            "{signal}"
        );
    }
}

#[test]
fn exec_prints_plain_text_without_json_flag() {
    let project = create_project();
    project.write_plan(&[build_phase("a", build_echo_action("one\n\u{1b}[2Jtwo"), json!({}))]);
    let output = project.run_cli(&["exec", "plan.yaml", "--stream"]);
    assert_eq!(output.stdout, "[a] one\n[a] \\u{1b}[2Jtwo\nPhases: 1 completed.\n");
    assert!(
        output.stderr.starts_with("a: running\na: completed\n\nPHASE") && !output.stderr.contains('\u{1b}'),
        "{}",
        output.stderr
    );
}

#[test]
fn output_is_refused_when_replaced_by_symlink() {
    let project = create_project();
    project.write_file("other.txt", "other");
    let symlink_action = build_command_action(&project.write_script("link", "ln -s other.txt phase-a.md"));
    project.write_plan(&[build_phase("a", symlink_action, json!({"access": "write"}))]);
    crate::support::assert_failed(
        &project.exec_plan(&[]).parse_json(),
        "refused",
        "no longer a regular file",
    );
    assert_eq!(
        (project.read_file("other.txt"), project.read_file("phase-a.md.1.bak")),
        (Some("other".into()), None)
    );
}

#[test]
fn denied_output_leaves_no_backup() {
    let project = create_project();
    project.write_file(".mcp.json", "{}");
    project.write_plan(&[build_phase("a", build_echo_action("[]"), json!({"output": ".mcp.json"}))]);
    assert!(project.run_cli(&["exec", "plan.yaml", "--dry-run"]).stdout.contains("answers in \".mcp.json\""));
    assert_eq!(project.exec_plan(&[]).status, 1);
    assert_eq!(
        (project.read_file(".mcp.json"), project.read_file(".mcp.json.1.bak")),
        (Some("{}".into()), None)
    );
}

#[test]
fn output_needs_approval_to_overwrite_user_file() {
    let project = create_project();
    project.write_file("main.py", "theirs");
    let write_plan = |answer| {
        project.write_plan(&[build_phase("a", build_echo_action(answer), json!({"output": "main.py"}))])
    };
    write_plan("first");
    assert_eq!(project.exec_plan(&[]).status, 1);
    assert_eq!(
        (project.read_file("main.py"), project.read_file("main.py.1.bak")),
        (Some("theirs".into()), None)
    );

    project.write_config(&crate::support::format_rule("allow", "paths = ['main.py']"));
    assert_eq!(project.exec_plan(&[]).status, 0);
    assert_eq!(project.read_file("main.py.1.bak").unwrap(), "theirs");

    project.write_config("");
    write_plan("second");
    assert_eq!(
        (project.exec_plan(&[]).status, project.read_file("main.py").unwrap()),
        (0, "second\n".into())
    );
}

#[test]
fn phase_and_agent_flags_ignore_letter_case() {
    let project = create_project();
    project.write_plan(&["build", "test"].map(|id| build_phase(id, build_echo_action(id), json!({}))));
    let view = project.exec_plan(&["--phase", "BUILD", "--agent", "FIXTURE"]).parse_json();
    assert_eq!(format_phase_states(&view), "build completed 1, test skipped 0");
    let view = project.exec_plan(&["--agent", "fixture"]).parse_json();
    assert_eq!(format_phase_states(&view), "build reused 0, test completed 1");
}
