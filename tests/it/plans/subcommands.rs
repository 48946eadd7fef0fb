//! The `swarm`, `loop`, `plan` and `agent` subcommands.

use std::process::Stdio;

use serde_json::json;

use super::{build_file_action, build_phase, create_project, format_phase_states};
use crate::support::{TestProject, build_command_action, build_echo_action, wait_until};

/// Lists the steps whose answers each agent received, in the order in which the agents started.
fn list_received_answers(project: &TestProject) -> Vec<Vec<String>> {
    let parse_step_names = |briefing: &String| {
        briefing
            .split("The answer of `swarm/")
            .skip(1)
            .map(|remainder| remainder.split('`').next().unwrap().to_owned())
            .collect()
    };
    project.list_briefings(&json!("Do it.")).iter().map(parse_step_names).collect()
}

#[test]
fn swarm_topology_determines_which_answers_each_agent_receives() {
    for (topology, expected) in [
        ("sequential", json!([[], ["1-coder"]])),
        ("mesh", json!([[], [], ["1-coder", "2-tester"]])),
        ("hierarchical", json!([[], ["split"], ["split"], ["split", "1-coder", "2-tester"]])),
    ] {
        let project = create_project();
        let output = project.run_cli(&[
            "swarm",
            "start",
            "--task",
            "Do it.",
            "--topology",
            topology,
            "--agents",
            "coder,tester",
        ]);
        assert_eq!(
            (output.status, output.stdout.as_str(), json!(list_received_answers(&project))),
            (0, "Do it.\n", expected)
        );
        assert_eq!(project.run_git("status --short"), "");
    }
    let output = create_project().run_cli(&["swarm", "run", "--task", "x", "--agents", "codr"]);
    assert!(output.status == 2 && output.stderr.contains("coder"));
}

#[test]
fn swarm_phase_merges_member_changes_unless_member_fails() {
    let project = create_project();
    let run_swarm = |topology: &str, tasks: [String; 2]| {
        project.write_plan(&[build_phase(
            "s",
            build_echo_action("merged"),
            json!({"type": "swarm", "topology": topology, "agents": ["coder", "coder"], "subTasks": tasks}),
        )]);
        project.exec_plan(&[]).parse_json()
    };
    let view = run_swarm("hierarchical", ["a", "b"].map(|name| build_file_action(name, name).to_string()));
    assert_eq!(
        (format_phase_states(&view).as_str(), &view["result"]["changedFiles"]),
        ("s completed 1", &json!(["a", "b"]))
    );
    let view = run_swarm(
        "sequential",
        [json!({"action": "exit", "status": 1}), build_echo_action("late")].map(|script| script.to_string()),
    );
    assert!(
        format_phase_states(&view).starts_with("s failed")
            && project.list_briefings(&build_echo_action("late")).is_empty()
    );
}

#[test]
fn loop_ends_on_verify_completion_file_or_iteration_limit() {
    let project = create_project();
    let task = build_command_action(&project.write_script("step", "echo x >> count.txt; wc -l < count.txt"))
        .to_string();
    let verify = project.write_script("check", "echo too few; [ $(wc -l < count.txt) = 3 ]");
    let run_loop = |max_iterations: &str| {
        project.run_cli(&[
            "loop",
            "run",
            "l",
            "--task",
            &task,
            "--verify",
            &verify,
            "--access",
            "staged",
            "--max-iterations",
            max_iterations,
            "--json",
        ])
    };
    let read_loop_status = |name: &str| {
        let state = project.run_cli(&["loop", "status", name, "--json"]).parse_json();
        format!("{} {}", state["status"], state["iterations"])
    };
    assert_eq!((run_loop("2").status, read_loop_status("l").as_str()), (1, "\"limit_reached\" 2"));
    let view = run_loop("5").parse_json();
    assert_eq!(read_loop_status("l"), "\"completed\" 3");
    assert!(
        ["iteration 3 of at most 5", "\n2\n", "too few"]
            .iter()
            .all(|text| project.read_briefing().contains(text)),
        "{}",
        project.read_briefing()
    );
    project.apply_run(&view);
    assert_eq!(
        (
            project.read_file("count.txt").unwrap().as_str(),
            &project.connect_client().call_expecting_success("status", json!({}))["jobs"]
        ),
        ("x\nx\nx\n", &json!([]))
    );

    let completing_task = build_command_action(&project.write_script(
        "finish",
        "mkdir -p .copilot-supervisor/loops; touch .copilot-supervisor/loops/f.complete",
    ))
    .to_string();
    for access in ["write", "staged"] {
        let view = project
            .run_cli(&["loop", "run", "f", "--task", &completing_task, "--access", access, "--json"])
            .parse_json();
        assert!(read_loop_status("f") == "\"completed\" 1" && view["result"]["changeSetHash"].is_null());
    }
    assert!(project.read_file(".copilot-supervisor/loops/f.complete").is_none());
    assert_eq!(
        [
            project.run_cli(&["loop", "status", "other"]).status,
            project.run_cli(&["loop", "run", "../x", "--task", "x"]).status
        ],
        [1, 2]
    );
}

#[test]
fn loop_stop_takes_effect_after_current_iteration() {
    let project = create_project();
    let task = build_command_action(
        &project.write_script("step", "touch began; until [ -e go ]; do sleep 0.01; done"),
    )
    .to_string();
    let mut process = project
        .build_command()
        .args(["loop", "run", "l", "--task", &task])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the first iteration", || project.read_file("began").is_some());
    assert!(project.run_cli(&["loop", "stop", "l"]).stdout.contains("The loop stops after"));
    project.write_file("go", "");
    assert!(process.wait().unwrap().success());
    assert!(project.run_cli(&["loop", "status", "l"]).stdout.starts_with("Loop l: stopped, after 1 "));
}

#[test]
fn plan_generation_retries_and_writes_only_valid_plan() {
    let project = create_project();
    // The fixture answers with the specification itself.
    project.write_file(
        "spec.md",
        "Here it is:\n```yaml\nphases:\n  - id: a\n    description: A\n    dependsOn: [b]\n```\n",
    );
    let output = project.run_cli(&["plan", "spec.md"]);
    assert!(
        output.status == 1 && project.read_prompts().len() == 3 && project.read_file("phases.yaml").is_none(),
        "{}",
        output.stderr
    );
    assert!(
        project.read_briefing().contains("phases.yaml:4: `dependsOn` of `a` names the unknown phase `b`")
    );

    project.write_file("spec.md", "```\nphases:\n  - id: a\n    description: A\n```");
    assert_eq!(project.run_cli(&["plan", "spec.md"]).status, 0);
    assert_eq!(
        project.read_file("phases.yaml").unwrap(),
        "phases:\n  - id: a\n    description: A\n\nspec: \"spec.md\"\n"
    );
    assert!(project.run_cli(&["plan", "spec.md"]).stderr.contains("--force"));
}

#[test]
fn built_in_templates_and_agent_types_run() {
    let project = create_project();
    project.write_file("spec.md", "Build it.");
    for template in ["feature", "security-audit"] {
        assert_eq!(
            project
                .run_cli(&["plan", "spec.md", "--template", template, "-f", "plan.yaml", "--force"])
                .status,
            0
        );
        assert_eq!(project.exec_plan(&["--fixture"]).parse_json()["result"]["text"], "Phases: 5 completed.");
    }
    let types = project.run_cli(&["agent", "types", "--json"]).parse_json();
    assert_eq!(types.as_object().unwrap().len(), 14);
    for name in types.as_object().unwrap().keys() {
        assert_eq!(
            project.run_cli(&["agent", "spawn", "--type", name, "--task", "hi", "--access", "none"]).stdout,
            "hi\n"
        );
        assert!(project.read_briefing().starts_with("You are a"), "{name}");
    }
}

#[test]
fn invalid_arguments_are_rejected_before_agent_starts() {
    let project = create_project();
    project.write_file("spec.md", "Build it.");
    for (command_line, expected_message) in [
        ("plan missing.md", "missing.md: cannot be read"),
        ("plan spec.md -f spec.md --force --template feature", "would replace its specification"),
        ("loop run l --task x --access read --verify true", "--verify requires --access staged or write"),
    ] {
        let output = project.run_cli(&Vec::from_iter(command_line.split(' ')));
        assert!(
            output.status == 2 && output.stderr.contains(expected_message),
            "{command_line}: {}",
            output.stderr
        );
    }
    assert_eq!(project.read_file("spec.md").unwrap(), "Build it.");
}

#[test]
fn loop_warns_at_start_when_verify_cannot_be_approved() {
    let output = create_project().run_cli(&["loop", "run", "l", "--task", "x", "--verify", "make test"]);
    assert!(
        output.stderr.starts_with("warning: there is no terminal prompt to approve `make test`"),
        "{}",
        output.stderr
    );
    assert!(
        output.status == 1 && output.stderr.contains("was not allowed. Nobody was there"),
        "{}",
        output.stderr
    );
}
