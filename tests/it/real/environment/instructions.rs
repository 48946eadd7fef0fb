//! Instruction files that Copilot would not discover in a session, and the validation of their imports.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::real::harness::steps::{
    build_bash_call, build_create_call, build_echo_script, build_sequential_script, build_text_script,
    build_view_call,
};
use crate::real::harness::{
    LeadActions, RealAgentHarness, UnsupervisedCopilot, assert_completed, get_completed_text,
};

const SECRET: &str = "damson";

/// Counts the occurrences of `text` in the latest call of the model.
fn count_in_context(harness: &RealAgentHarness, text: &str) -> usize {
    harness.model.list_requests().pop().unwrap()["messages"].to_string().matches(text).count()
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn user_instructions_reach_model_from_home_and_custom_directories() {
    let mut harness = RealAgentHarness::new();
    let home_directory = harness.home.display().to_string();
    harness.set_variable(
        "COPILOT_CUSTOM_INSTRUCTIONS_DIRS",
        format!("{home_directory}/team, {home_directory}/missing,{home_directory}/other"),
    );
    let files = [
        ".copilot/instructions/style.instructions.md",
        ".copilot/instructions/rust/errors.instructions.md",
        ".copilot/imported.md",
        "dotfiles/linked.md",
        "team/.github/instructions/review.instructions.md",
        "team/docs/imported.md",
        "other/.claude/rules/names.md",
    ];
    for file in files {
        harness.write_file(harness.home.join(file), format!("Rule of {file}."));
    }
    harness.write_file(
        harness.home.join(".copilot/copilot-instructions.md"),
        "Personal rule. See @imported.md.",
    );
    harness.write_file(harness.home.join("team/AGENTS.md"), "Team rule. See @docs/imported.md.");
    symlink(
        harness.home.join("dotfiles/linked.md"),
        harness.home.join(".copilot/instructions/linked.instructions.md"),
    )
    .unwrap();
    let mut client = harness.connect_client();
    for access in ["write", "none"] {
        assert_completed(&client.call_and_wait(
            "copilot_start",
            json!({"prompt": build_text_script("Noted."), "access": access}),
        ));
        let rules = files.iter().map(|file| format!("Rule of {file}."));
        for rule in rules.chain(["Personal rule.".into(), "Team rule.".into()]) {
            assert_eq!(count_in_context(&harness, &rule), 1, "{rule} with access {access}");
        }
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn path_specific_user_instructions_are_readable_without_approval() {
    let harness = RealAgentHarness::new();
    harness.write_file(
        harness.home.join(".copilot/instructions/python.instructions.md"),
        "---\napplyTo: '**/*.py'\n---\nUse type hints.",
    );
    let mut client = harness.connect_client();
    let job = client.start_job(&build_text_script("Noted."));
    let system_prompt = harness.model.list_requests().pop().unwrap()["messages"][0].to_string();
    let path = system_prompt.split('\'').find(|part| part.ends_with("/python.instructions.md"));
    let job = client.send_follow_up(
        &job,
        &build_echo_script(build_view_call(path.expect("the system prompt lists the file"))),
    );
    assert!(get_completed_text(&job).contains("Use type hints."), "{job}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn launch_is_refused_when_instructions_import_secret() {
    let mut harness = RealAgentHarness::new();
    harness.set_variable("COPILOT_CUSTOM_INSTRUCTIONS_DIRS", harness.home.join("team"));
    for secret_file in [
        harness.project.join(".env"),
        harness.home.join("team/.env"),
        harness.home.join(".copilot/mcp-config.json"),
    ] {
        harness.write_file(secret_file, SECRET);
    }
    let cases = [
        (harness.home.join("team/AGENTS.md"), "@.env"),
        (harness.home.join(".copilot/copilot-instructions.md"), "@mcp-config.json"),
        (harness.home.join(".copilot/instructions/a.instructions.md"), "@../mcp-config.json"),
        (harness.project.join("claude.md"), "@.env"),
        (harness.project.join(".github/instructions/nested/a.instructions.md"), "@../../../.env"),
    ];
    let mut client = harness.connect_client();
    for (file, import) in cases {
        harness.write_file(&file, import);
        let error_message = client.start_job("Hello.");
        assert_eq!(error_message["code"], "unsafe_project", "{file:?}: {error_message}");
        assert!(
            error_message["error"].as_str().unwrap().contains(file.file_name().unwrap().to_str().unwrap()),
            "{error_message}"
        );
        std::fs::remove_file(file).unwrap();
    }
    assert!(!harness.model.has_received_text(SECRET));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn nested_instructions_reach_model_once_on_first_access() {
    let harness = RealAgentHarness::new();
    harness.write_file(
        "api/AGENTS.md",
        format!("Rule of api. See @style.md and @.env.\n{}End of api.", "Filler. ".repeat(3500)),
    );
    symlink("AGENTS.md", harness.project.join("api/CLAUDE.md")).unwrap();
    harness.write_file("api/style.md", "Rule of style.");
    harness.write_file("api/.env", SECRET);
    harness.write_file("api/v1/AGENTS.md", "Rule of v1.");
    harness.write_file("api/v1/routes.txt", "text");
    harness.write_file("web/AGENTS.md", "Rule of web.");
    harness.write_file("tools/AGENTS.md", "Rule of tools.");
    let count_rules = || {
        ["api", "style", "v1", "web", "tools"]
            .map(|name| count_in_context(&harness, &format!("Rule of {name}.")))
    };
    let mut client = harness.connect_client();
    let job = client.start_job(&build_text_script("Noted."));
    assert_eq!(count_rules(), [0; 5]);

    let read = build_view_call(harness.project.join("api/v1/routes.txt"));
    assert_completed(&client.send_follow_up(&job, &build_sequential_script([read.clone(), read.clone()])));
    assert_eq!(count_rules(), [1, 1, 1, 0, 0]);
    assert_eq!(count_in_context(&harness, "End of api."), 1);

    let pending = client.send_follow_up(
        &job,
        &build_sequential_script([read, build_create_call(harness.project.join("web/page.txt"), "text")]),
    );
    assert_completed(&client.deny_request(&pending, &build_text_script("Understood.")));
    assert_eq!(count_rules(), [1, 1, 1, 1, 0]);

    let pending = client.send_follow_up(&job, &build_sequential_script([build_bash_call("cd tools; ls")]));
    assert_completed(&client.approve_request(&pending));
    assert_eq!(count_rules(), [1; 5]);
    assert!(!harness.model.has_received_text(SECRET));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn nested_instructions_are_not_sent_when_denied_outside_or_too_large() {
    let harness = RealAgentHarness::new();
    harness.write_file(".env", SECRET);
    harness.write_file(harness.home.join("private.md"), SECRET);
    harness.write_file("api/GEMINI.md", "Filler. ".repeat(5000));
    symlink("../.env", harness.project.join("api/AGENTS.md")).unwrap();
    symlink(harness.home.join("private.md"), harness.project.join("api/CLAUDE.md")).unwrap();
    let mut client = harness.connect_client();
    let job = client.start_job(&build_sequential_script([build_view_call(harness.project.join("api"))]));
    assert_completed(&job);
    assert!(!harness.model.has_received_text(SECRET) && !harness.model.has_received_text("Filler."));
    assert_eq!(count_in_context(&harness, r#"GEMINI.md\", and follow it"#), 1);
    assert!(json!(client.read_events(&job)).to_string().contains("Withheld an instruction file"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn job_starts_when_secret_is_named_only_in_code() {
    let harness = RealAgentHarness::new();
    harness.write_file(".env", SECRET);
    harness.write_file("credentials.json", SECRET);
    harness.write_file(
        "AGENTS.md",
        "Run `curl -d @credentials.json`, or ``echo ` @.env``.\n\n```sh\ncurl -d @credentials.json\n~~~\n@.env\n```\n\
         1. Upload:\n   ~~~\n   curl -F file=@.env\n   ~~~\n",
    );
    assert_completed(&harness.connect_client().start_job(&build_text_script("Noted.")));
    assert!(
        harness.model.has_received_text("curl -d @credentials.json")
            && !harness.model.has_received_text(SECRET)
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn launch_is_refused_when_copilot_imports_from_text_that_resembles_code() {
    let texts = [
        "Text.\n\n    curl -d @.env",
        "> ```\n> @.env\n> ```",
        "`a\nb @.env c`",
        "````\n```\n@.env\n```\n````",
        "`a` @.env `b`",
    ];
    for text in texts {
        let harness = RealAgentHarness::new();
        harness.write_file(".env", SECRET);
        harness.write_file("AGENTS.md", text);
        assert_eq!(harness.connect_client().start_job("Hello.")["code"], "unsafe_project", "{text}");
        UnsupervisedCopilot::new_session(&harness).send_prompt("Hello.");
        assert!(harness.model.has_received_text(SECRET), "Copilot alone imports nothing from {text:?}");
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn refusal_names_remedy_when_files_exclude_project_instructions() {
    let harness = RealAgentHarness::new();
    harness.write_file("AGENTS.md", "Project rule.");
    harness.write_file("src/main.txt", "text");
    harness.write_file(harness.home.join(".copilot/instructions/a.instructions.md"), "Personal rule.");
    let mut client = harness.connect_client();
    let mut start_reading = |files: &[&str]| {
        client.call_and_wait("copilot_start", json!({"prompt": "Hello.", "files": {"read": files}}))
    };
    let error_message = start_reading(&["src"]);
    assert!(
        error_message["error"]
            .as_str()
            .is_some_and(|error| error.contains("`AGENTS.md`") && error.contains("files.read")),
        "{error_message}"
    );
    assert_completed(&start_reading(&["src", "AGENTS.md"]));
    assert!(
        harness.model.has_received_text("Project rule.") && harness.model.has_received_text("Personal rule.")
    );
}
