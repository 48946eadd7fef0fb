//! Tests the library's API and its example program.

use std::process::Command;
use std::sync::Arc;

use copilot_supervisor::{
    ApprovalView, BoxFuture, Choice, Helper, JobId, Options, Progress, Result, Status, Supervisor, Task,
    Tool, ToolSpec,
};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::support::{
    BINARY, CommandOutput, TestProject, build_command_action, build_echo_action, build_tool_action,
};

struct DoubleTool;

impl Tool for DoubleTool {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("double", "Doubles a number", json!({"type": "object"}))
    }

    fn call(&self, _: JobId, arguments: Value) -> BoxFuture<'_, Result<String>> {
        Box::pin(async move { Ok((2 * arguments["number"].as_i64().unwrap()).to_string()) })
    }
}

#[tokio::test]
async fn library_runs_job_with_custom_approver_and_tool() {
    let project = TestProject::new();
    let options = Options {
        project_root: Some(project.project.clone()),
        state_dir: Some(project.state.clone()),
        config_file: Some(project.get_config_path()),
        fixture: true,
        ..Options::default()
    };
    let supervisor = Supervisor::open(Helper::at(BINARY), &options).unwrap();
    let large_write =
        json!({"action": "write", "file": "large", "content": "line\n".repeat(20_000) + "last"});
    let script = json!([
        build_tool_action("double", json!({"number": 21})),
        large_write,
        build_tool_action("ask", json!({"question": "Go on?"})),
        build_command_action("touch no")
    ]);
    let job = supervisor
        .start(Task { tools: vec![Arc::new(DoubleTool)], ..Task::new(script.to_string()) })
        .await
        .unwrap();
    let approver = |request: &ApprovalView| match request.command {
        Some(_) => Choice::Deny(String::new()),
        None => {
            assert!(
                request.tool.as_deref() == Some("supervisor/double")
                    || json!(request.input).to_string().contains("last")
            );
            Choice::Approve
        }
    };
    let (view, progress) =
        tokio::join!(supervisor.supervise(&job, approver), supervisor.progress(&job).try_collect::<Vec<_>>());
    supervisor.shut_down().await;
    let view = view.unwrap();
    let progress = progress.unwrap();
    let result = view.result.unwrap();
    assert_eq!((view.status, result.approved, result.denied), (Status::Completed, 2, 1));
    assert!(project.read_file("large").is_some() && project.read_file("no").is_none());
    let text: String = progress
        .iter()
        .filter_map(|update| if let Progress::Text(text) = update { Some(text.as_str()) } else { None })
        .collect();
    assert!(text.starts_with("42\n\nNobody is here"), "{text}");
    std::assert_matches!(progress.last(), Some(Progress::Event(event)) if event["type"] == "end");
}

#[test]
fn review_bot_example_fails_on_high_severity_finding() {
    let build_arguments = [
        "build",
        "--quiet",
        "--example",
        "review_bot",
        "--manifest-path",
        concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"),
    ];
    let bot = std::path::Path::new(BINARY).with_file_name("examples/review_bot");
    // Plain `cargo test` builds the example, but `cargo test --test it` does not.
    assert!(bot.exists() || Command::new(env!("CARGO")).args(build_arguments).status().unwrap().success());
    let project = TestProject::new();
    project.run_git("init -q");
    project.write_file("a.rs", "fn main() {}\n");
    for (answer, status, expected_stdout) in [
        ("- [low] a.rs:1: Empty.", 0, "a.rs:1: Low: Empty.\n"),
        ("- [high] a.rs:1: Wrong.\nNo.", 1, "a.rs:1: High: Wrong.\nNo.\n"),
    ] {
        let agent = json!([BINARY, "fixture-agent", "--always", build_echo_action(answer).to_string()]);
        std::fs::write(
            project.get_config_path(),
            format!("default_agent = 'fixture'\n[agents.fixture]\ncommand = {agent}"),
        )
        .unwrap();
        let config = project.home.join(".config/copilot-supervisor");
        std::fs::create_dir_all(&config).unwrap();
        std::fs::copy(project.get_config_path(), config.join("config.toml")).unwrap();
        let mut command = Command::new(&bot);
        command
            .env_clear()
            .env("HOME", &project.home)
            .env("PATH", std::env::var_os("PATH").unwrap())
            .current_dir(&project.project);
        let output = CommandOutput::from(command.output().unwrap());
        assert_eq!((output.status, output.stdout.as_str()), (status, expected_stdout), "{}", output.stderr);
    }
}
