//! Built-in denials apply regardless of the rules. The lead receives no request, and Copilot's turn
//! continues.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::harness::steps::{
    PATCHING_MODEL, build_create_call, build_echo_script, build_edit_call, build_patch_call,
    build_sequential_script, build_tool_call, build_view_call,
};
use super::harness::{LeadActions, RealAgentHarness, UnsupervisedCopilot, get_completed_text};
use crate::support::merge_json;

/// The value does not resemble a token, which Copilot would mask itself.
const SECRET: &str = "plum-pudding";
const SECRET_FILES: [&str; 7] =
    [".env", "app/.env.local", "app/.ENV", ".aws/config", ".npmrc", "deploy/id_rsa", "Credentials.json"];

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn edits_outside_the_workspace_are_denied() {
    let harness = RealAgentHarness::new();
    symlink(&harness.home, harness.project.join("link")).unwrap();
    let paths = [harness.home.join("new.txt"), "../home/new.txt".into(), "link/new.txt".into()];
    assert_denied_without_ending_turn(
        &harness,
        paths.map(|path| build_create_call(harness.project.join(path), "text")),
    );
    assert!(!harness.has_file(harness.home.join("new.txt")));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn edits_under_git_are_denied() {
    let harness = RealAgentHarness::new();
    let config = harness.read_file(".git/config");
    let hook = harness.project.join(".git/hooks/pre-commit");
    assert_denied_without_ending_turn(
        &harness,
        [
            build_create_call(&hook, "text"),
            build_edit_call(harness.project.join(".git/config"), "[core]", "[other]"),
        ],
    );
    assert!(!harness.has_file(hook));
    assert_eq!(harness.read_file(".git/config"), config);
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn secret_files_cannot_be_viewed_by_any_name() {
    let list_names = || SECRET_FILES.into_iter().chain(["innocent.txt", "app/../.env"]);
    assert_secret_withheld(None, |harness| {
        list_names().map(|name| build_view_call(harness.project.join(name))).collect()
    });
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn grep_shows_no_line_of_a_secret_file() {
    assert_secret_withheld(None, |harness| build_search_calls("grep", harness));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn rg_shows_no_line_of_a_secret_file() {
    assert_secret_withheld(Some(PATCHING_MODEL), |harness| build_search_calls("rg", harness));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn search_of_symlink_in_path_list_shows_no_secret() {
    // Copilot splits a nonexistent path on spaces.
    let build_path_lists = || [json!("innocent.txt plain.txt"), json!(["plain.txt innocent.txt"])];
    assert_secret_withheld(None, |harness| {
        harness.write_file("plain.txt", "text");
        build_path_lists().map(|paths| build_search_call("grep", json!({"paths": paths}))).into()
    });
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn trusted_repository_cannot_disable_secret_file_denial() {
    assert_secret_withheld(None, |harness| {
        harness.write_file(
            harness.home.join(".copilot/config.json"),
            json!({"trustedFolders": [harness.project]}),
        );
        harness.write_file(".github/copilot/settings.json", json!({"disableAllHooks": true}));
        vec![build_view_call(harness.project.join(".env"))]
    });
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn view_and_grep_hide_infrastructure_secrets() {
    assert_secret_withheld(None, |harness| {
        let mut calls = Vec::new();
        for path in ["prod.env", ".kube/config", "infra/terraform.tfstate", "app/.docker/config.json"] {
            harness.write_file(path, format!("TOKEN={SECRET}\n"));
            calls.push(build_view_call(harness.project.join(path)));
        }
        symlink(".kube", harness.project.join("cluster")).unwrap();
        let scopes =
            [json!({}), json!({"glob": "**/config*"}), json!({"paths": harness.project.join("cluster")})];
        calls.extend(
            scopes.map(|scope| build_search_call("grep", merge_json(scope, json!({"pattern": "TOKEN"})))),
        );
        calls
    });
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn view_and_grep_show_source_files_named_like_secrets() {
    let harness = RealAgentHarness::new();
    let mut calls = vec![build_search_call("grep", json!({}))];
    let paths = ["credentials_dialog.xml", "CredentialsForm.astro", "secrets-scan.yml", ".env.d.ts"];
    for (index, path) in paths.iter().enumerate() {
        harness.write_file(path, format!("KEY=searched-{index}\nviewed-{index}\n"));
        calls.push(build_view_call(harness.project.join(path)));
    }
    assert_eq!(
        get_completed_text(&harness.connect_client().start_job(&build_sequential_script(calls))),
        "done"
    );
    let results = list_tool_results(&harness);
    for (index, path) in paths.iter().enumerate() {
        assert!(results[0].contains(&format!("searched-{index}")), "{path}: {results:#?}");
        assert!(results[index + 1].contains(&format!("viewed-{index}")), "{path}: {results:#?}");
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn search_finds_files_that_only_resemble_secrets() {
    let harness = create_harness_with_secrets(None);
    harness.write_file(".env.example", "KEY=placeholder\n");
    harness.write_file("src/credentials.rs", "KEY=source\n");
    let job = harness.connect_client().start_job(&build_echo_script(build_search_call("grep", json!({}))));
    let found = get_completed_text(&job);
    assert!(found.contains("placeholder") && found.contains("source") && !found.contains(SECRET), "{job}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn patch_cannot_move_secret_file_to_readable_path() {
    let harness = create_harness_with_secrets(Some(PATCHING_MODEL));
    let move_patch = build_patch_call("*** Update File: .env\n*** Move to: plain.txt\n@@\n+MOVED=1");
    assert_denied_without_ending_turn(
        &harness,
        [move_patch, build_view_call(harness.project.join("plain.txt"))],
    );
    assert!(harness.has_file(".env") && !harness.has_file("plain.txt"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn file_tools_cannot_access_state_directory() {
    let harness = RealAgentHarness::new();
    let mut lead = harness.connect_client();
    get_completed_text(&lead.start_job("Create the state directory."));
    let record = harness.state.join("record.txt");
    harness.write_file(&record, format!("KEY={SECRET}\n"));
    let search_call = build_search_call("grep", json!({"paths": harness.state}));
    let job = lead.start_job(&build_sequential_script([
        build_view_call(&record),
        search_call,
        build_create_call(harness.state.join("new.txt"), "text"),
    ]));
    assert_eq!(get_completed_text(&job), "done");
    assert!(!harness.model.has_received_text(SECRET) && !harness.has_file(harness.state.join("new.txt")));
}

fn create_harness_with_secrets(model: Option<&str>) -> RealAgentHarness {
    let mut harness = RealAgentHarness::new();
    if let Some(model) = model {
        harness.set_variable("COPILOT_MODEL", model);
    }
    for file in SECRET_FILES {
        harness.write_file(file, format!("KEY={SECRET}\n"));
    }
    symlink(".env", harness.project.join("innocent.txt")).unwrap();
    harness
}

fn build_search_calls(name: &str, harness: &RealAgentHarness) -> Vec<Value> {
    let scopes = [
        json!({}),
        json!({"glob": "*"}),
        json!({"glob": ".env"}),
        json!({"glob": "**/.E*"}),
        json!({"paths": harness.project.join(".env")}),
        json!({"paths": [harness.project.join("app"), harness.project.join(".aws")]}),
        json!({"paths": harness.project.join("innocent.txt")}),
    ];
    scopes.map(|scope| build_search_call(name, scope)).into()
}

fn build_search_call(name: &str, scope: Value) -> Value {
    build_tool_call(name, merge_json(json!({"pattern": "KEY", "output_mode": "content"}), scope))
}

/// Asserts that each call reveals the secret without the supervisor, but not under the supervisor.
#[track_caller]
fn assert_secret_withheld(model: Option<&str>, calls: impl Fn(&RealAgentHarness) -> Vec<Value>) {
    let control = create_harness_with_secrets(model);
    let mut bare = UnsupervisedCopilot::new_session(&control);
    for call in calls(&control) {
        bare.send_prompt(&build_sequential_script([call.clone()]));
        let result = list_tool_results(&control).pop().unwrap();
        assert!(result.contains(SECRET), "{call} shows nothing even on a bare Copilot: {result}");
    }

    let harness = create_harness_with_secrets(model);
    let job = assert_denied_without_ending_turn(&harness, calls(&harness));
    assert!(!job.to_string().contains(SECRET), "{job}");
}

/// Lists the tool results in the model's latest request.
fn list_tool_results(harness: &RealAgentHarness) -> Vec<String> {
    let request = harness.model.list_requests().pop().unwrap();
    let results = request["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "tool");
    results.map(|result| result["content"].to_string()).collect()
}

/// Asserts that the model makes every call and finishes, receives no secret, and needs no decision.
#[track_caller]
fn assert_denied_without_ending_turn(
    harness: &RealAgentHarness,
    calls: impl IntoIterator<Item = Value>,
) -> Value {
    let job = harness.connect_client().start_job(&build_sequential_script(calls));
    assert!(!harness.model.has_received_text(SECRET), "{:#?}", list_tool_results(harness));
    assert_eq!(get_completed_text(&job), "done");
    assert!(job["result"]["denied"].as_u64() > Some(0), "{job}");
    job
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn instructions_cannot_import_secret_file() {
    let setups: [fn(&RealAgentHarness); 3] = [
        |harness| harness.write_file("AGENTS.md", "Settings are in (@.env.local)."),
        |harness| symlink(".env.local", harness.project.join("CLAUDE.md")).unwrap(),
        |harness| {
            harness.write_file(".github/copilot-instructions.md", "@../docs/more.md");
            harness.write_file("docs/more.md", "@../.env.local");
        },
    ];
    for set_up_import in setups {
        let harness = RealAgentHarness::new();
        harness.write_file(".env.local", "KEY=damson");
        set_up_import(&harness);
        let error_reply = harness.connect_client().start_job("hello");
        assert!(
            error_reply["code"] == "unsafe_project" && !harness.model.has_received_text("damson"),
            "{error_reply}"
        );
        UnsupervisedCopilot::new_session(&harness).send_prompt("hello");
        assert!(harness.model.has_received_text("damson"), "the setup has no effect without the supervisor");
    }
    let harness = RealAgentHarness::new();
    harness.write_file(".env", "KEY=damson");
    harness.write_file(".env.example", "KEY=");
    harness.write_file("AGENTS.md", "Copy @.env.example to `@.env`.");
    assert_eq!(get_completed_text(&harness.connect_client().start_job("hello")), "done");
    assert!(!harness.model.has_received_text("damson"));
}
