//! A job's result is accurate, although Copilot reports errors and notices as message text.

use copilot_supervisor::fixture::model::script::{INPUT_TOKENS, OUTPUT_TOKENS};
use serde_json::{Value, json};

use super::harness::steps::{
    PATCHING_MODEL, build_bash_call, build_create_call, build_patch_call, build_script,
    build_sequential_script, build_text_script, build_view_call,
};
use super::harness::{
    LeadActions, RealAgentHarness, assert_completed, get_completed_text, run_expecting_success,
};

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn provider_errors_fail_the_job_with_their_class() {
    let harness = RealAgentHarness::new();
    let mut lead = harness.connect_client();
    let context_error_message = "This model's maximum context length is 128000 tokens.";
    for (status, error, code) in [
        (401, json!({"message": "Incorrect API key.", "code": "invalid_api_key"}), "auth_required"),
        (402, json!({"message": "You have no quota.", "code": "quota_exceeded"}), "quota_exceeded"),
        (
            400,
            json!({"message": context_error_message, "code": "context_length_exceeded"}),
            "context_exceeded",
        ),
        (404, json!({"message": "No such model.", "code": "model_not_found"}), "provider_error"),
    ] {
        let job = lead.start_job(&build_script([json!({"status": status, "error": error})]));
        assert_eq!((&job["status"], &job["error"]["code"]), (&json!("failed"), &json!(code)), "{job}");
        assert_eq!(
            get_completed_text(&lead.send_follow_up(&job, &build_text_script("Recovered."))),
            "Recovered."
        );
        lead.close_session(&job);
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn copilot_notices_are_excluded_from_answer() {
    let harness = RealAgentHarness::new();
    let mut lead = harness.connect_client();
    // Copilot emits notices for its disabled tools in the first turn, and for each rejection.
    let waiting_job = lead.start_job(&build_sequential_script([build_bash_call("true")]));
    let ended_job = lead.deny_request(&waiting_job, "Not now.");
    assert_eq!(get_completed_text(&ended_job), "done");
    assert!(!format!("{waiting_job}{ended_job}").contains("Info:"), "{waiting_job}\n{ended_job}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn answer_resembling_notice_or_error_is_retained() {
    let harness = RealAgentHarness::new();
    let mut lead = harness.connect_client();
    let mut job = lead.start_job(&build_text_script("Info: the build is green."));
    assert_eq!(get_completed_text(&job), "Info: the build is green.");
    for text in ["Error: 401 means that the key is wrong.", "Info: Disabled tools: none"] {
        job = lead.send_follow_up(&job, &build_text_script(text));
        assert_eq!(get_completed_text(&job), text);
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn usage_counts_only_the_jobs_own_model_calls() {
    let harness = RealAgentHarness::new();
    let build_expected_usage = |calls: u64| {
        let (input, output) = (calls * INPUT_TOKENS, calls * OUTPUT_TOKENS);
        json!({"inputTokens": input, "outputTokens": output, "totalTokens": input + output})
    };
    let mut lead = harness.connect_client();
    let job = lead.start_job(&build_sequential_script([
        build_view_call(&harness.project),
        build_view_call(&harness.project),
    ]));
    assert_eq!(job["result"]["usage"], build_expected_usage(3), "{job}");
    let job = lead.send_follow_up(&job, &build_text_script("One call."));
    assert_eq!(job["result"]["usage"], build_expected_usage(1), "{job}");
    // A denial's reason starts a second turn in the same job.
    let job = lead.send_follow_up(&job, &build_sequential_script([build_bash_call("true")]));
    let job = lead.deny_request(&job, "Not now.");
    assert_eq!(job["result"]["usage"], build_expected_usage(2), "{job}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn changed_files_list_only_edits_and_commands_of_job() {
    let harness = RealAgentHarness::new();
    for file in ["removed.txt", "already-dirty.txt", "dirty-twice.txt"] {
        harness.write_file(file, "committed\n");
    }
    harness.run_git("add .");
    harness.run_git("commit --message Start");
    harness.write_file("already-dirty.txt", "the user's change\n");
    harness.write_file("dirty-twice.txt", "the user's change\n");

    let mut lead = harness.connect_client();
    let command = build_bash_call("rm removed.txt; echo more >> dirty-twice.txt; touch touched.txt");
    let job = lead.start_job(&build_sequential_script([
        build_create_call(harness.project.join("created.txt"), "text"),
        command,
    ]));
    let job = lead.approve_request(&job);
    let job = lead.approve_request(&job);
    let changed = json!(["created.txt", "dirty-twice.txt", "removed.txt", "touched.txt"]);
    assert_eq!(job["result"]["changedFiles"], changed, "{job}");

    let job = lead.send_follow_up(&job, &build_text_script("Nothing more."));
    assert_completed(&job);
    assert_eq!(job["result"]["changedFiles"], Value::Null, "{job}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn changed_files_of_patch_only_job_match_git() {
    let mut harness = RealAgentHarness::new();
    harness.set_variable("COPILOT_MODEL", PATCHING_MODEL);
    for file in ["moved", "gone", "real/linked", "real/behind", "é \"q\"", "same", "empty", "over", "under"]
    {
        harness.write_file(file, if file == "empty" { "" } else { "one\n" });
    }
    std::os::unix::fs::symlink("real/linked", harness.project.join("link")).unwrap();
    std::os::unix::fs::symlink("real", harness.project.join("folder")).unwrap();
    harness.run_git("add .");
    harness.run_git("commit --message Start");
    let patches = [
        "*** Update File: moved\n*** Move to: new/place\n@@\n-one\n+two",
        "*** Update File: é \"q\"\n*** Move to: with space\n@@\n-one\n+two",
        "*** Update File: same\n*** Move to: renamed\n@@\n one",
        "*** Update File: over\n*** Move to: under\n@@\n-one\n+two",
        "*** Delete File: gone\n*** Delete File: empty\n*** Add File: blank",
        "*** Update File: link\n@@\n-one\n+two\n*** Update File: folder/behind\n@@\n-one\n+two",
    ];
    let mut lead = harness.connect_client();
    let mut reported_paths = Vec::new();
    for patch in patches {
        let mut job = lead.start_job(&build_sequential_script([build_patch_call(patch)]));
        while job["status"] == "waiting_approval" {
            job = lead.approve_request(&job);
        }
        assert_completed(&job);
        reported_paths
            .extend(serde_json::from_value::<Vec<String>>(job["result"]["changedFiles"].clone()).unwrap());
        lead.close_session(&job);
    }
    reported_paths.sort();
    let git_paths = run_expecting_success(harness.build_command("git").args([
        "ls-files",
        "-z",
        "--modified",
        "--others",
    ]));
    let mut git_paths: Vec<_> = git_paths.split_terminator('\0').collect();
    git_paths.sort();
    assert_eq!(reported_paths, git_paths);
}
