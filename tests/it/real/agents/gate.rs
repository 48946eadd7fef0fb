//! Every agent's edits, commands and reads reach the gate in the same form.

use serde_json::json;

use super::harness::{Agent, AgentHarness, build_call};
use crate::real::harness::{LeadActions, assert_completed, get_only_approval};
use crate::support::{format_rule, format_sandbox_table};

for_each_agent!(
    agent_performs_only_approved_actions,
    rules_allow_edits_and_commands,
    reads_are_recorded_without_secret_files,
    session_tools_match_access_mode,
    rule_does_not_allow_command_in_other_directory,
);

fn agent_performs_only_approved_actions(harness: AgentHarness) {
    let command = "touch denied && echo 'a b'";
    let mut lead = harness.connect_with_calls([
        harness.build_create_call("new.txt", "hello"),
        harness.build_command_call(command),
        harness.build_command_call("ls | wc"),
    ]);
    let job = lead.start_job("Work");
    let edit = get_only_approval(&job);
    assert_eq!((&edit["kind"], &edit["paths"]), (&json!("edit"), &json!(["new.txt"])), "{job}");
    assert!(edit["diff"].as_str().unwrap().contains("+hello"), "{job}");
    assert!(!harness.has_file("new.txt"));

    let job = lead.approve_request(&job);
    assert_eq!(get_only_approval(&job)["command"], command, "{job}");
    assert_eq!(harness.read_file("new.txt"), "hello\n");

    // Even a command without side effects triggers a permission request.
    let job = lead.deny_request(&job, "Leave the marker alone.");
    assert_eq!(get_only_approval(&job)["command"], "ls | wc", "{job}");
    assert_completed(&lead.approve_request(&job));
    assert!(harness.model.has_received("Leave the marker alone."));
    assert!(!harness.has_file("denied"));
}

fn rules_allow_edits_and_commands(harness: AgentHarness) {
    let rules = format_rule("allow", "kind = \"edit\"\npaths = [\"*.txt\"]")
        + &format_rule("allow", "command = \"touch\"");
    for mode in if cfg!(target_os = "linux") { &["landlock", "off"][..] } else { &["off"] } {
        harness.write_config(&format!("{rules}\n{}", format_sandbox_table(mode)));
        let file = format!("{mode}.txt");
        let calls = [
            harness.build_create_call(&file, "old"),
            harness.build_replace_call(&file, "old", "new"),
            harness.build_command_call(&format!("touch {mode}")),
        ];
        assert_completed(&harness.connect_with_calls(calls).start_job("Work"));
        assert_eq!(harness.read_file(&file), "new\n");
        assert!(harness.has_file(mode));
    }
}

fn reads_are_recorded_without_secret_files(harness: AgentHarness) {
    harness.link_ripgrep();
    harness.write_file("src/secrets/credentials.rs", "source-text");
    harness.write_file("notes.txt", "needle found-text");
    for secret in [".env", "deploy/Secrets.yaml"] {
        harness.write_file(secret, "needle hidden-text");
    }
    for link in ["link.txt", "AGENTS.md", "CLAUDE.md", "GEMINI.md"] {
        std::os::unix::fs::symlink(".env", harness.project.join(link)).unwrap();
    }
    let views = ["src/secrets/credentials.rs", ".env", "deploy/Secrets.yaml", "link.txt"]
        .map(|file| harness.build_view_call(file));
    let mut lead = harness.connect_with_calls([harness.build_search_call("needle")].into_iter().chain(views));
    assert_completed(
        &lead.call_and_wait(
            "copilot_start",
            json!({"prompt": "Look at @deploy/Secrets.yaml", "access": "read"}),
        ),
    );
    assert!(harness.model.has_received("source-text"));
    assert_eq!(harness.model.has_received("found-text"), harness.agent != Agent::Gemini);
    assert!(!harness.model.has_received("hidden-text"));
    assert!(json!(harness.read_audit_log(&[])).to_string().contains("src/secrets/credentials.rs"));
}

fn session_tools_match_access_mode(harness: AgentHarness) {
    let mut lead = harness.connect_with_calls([
        harness.build_command_call("touch made"),
        harness.build_create_call("made", "x"),
    ]);
    assert_completed(&lead.call_and_wait("copilot_start", json!({"prompt": "Work", "access": "read"})));
    assert!(!harness.has_file("made"));
    let acting = [harness.build_command_call("").tool, harness.build_create_call("", "").tool];
    let can_act = harness.model.list_offered_tools().iter().any(|tool| acting.contains(tool));
    assert_eq!(can_act, harness.agent == Agent::Codex);

    harness.model.script_calls([]);
    assert_completed(
        &lead.call_and_wait("copilot_start", json!({"prompt": "Think it over", "access": "none"})),
    );
    assert!(harness.model.has_received("Think it over"));
    let mut tools = harness.model.list_offered_tools();
    tools.retain(|tool| {
        !(harness.agent == Agent::Codex && ["apply_patch", "tool_search"].contains(&tool.as_str()))
    });
    assert_eq!(tools, [""; 0]);
}

fn rule_does_not_allow_command_in_other_directory(harness: AgentHarness) {
    harness.write_file("inner/file", "");
    harness.write_config(
        &(format_rule("allow", "command = \"touch\"") + &format_rule("allow", "command = \"cd\"")),
    );
    let mut touch = harness.build_command_call("touch made");
    let calls = match harness.agent {
        Agent::Claude => vec![harness.build_command_call("cd inner"), touch],
        agent => {
            touch.arguments[if agent == Agent::Gemini { "dir_path" } else { "workdir" }] = "inner".into();
            vec![touch]
        }
    };
    let job = harness.connect_with_calls(calls).start_job("Work");
    assert!(job["status"] == "completed" || get_only_approval(&job).to_string().contains("inner"), "{job}");
    assert!(!harness.has_file("inner/made"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn patch_approval_shows_moves_and_deletions() {
    for (agent, model) in [(Agent::Codex, "gpt-5.5"), (Agent::Opencode, "anthropic/gpt-5-mock")] {
        let harness = AgentHarness::new(agent);
        harness.write_file("old.txt", "one\n");
        harness.write_file("gone.txt", "two\n");
        let moving = harness.build_patch_call(
            "*** Update File: old.txt\n*** Move to: new.txt\n@@\n-one\n+1\n*** Add File: other.txt\n+3",
        );
        let mut lead =
            harness.connect_with_calls([moving, harness.build_patch_call("*** Delete File: gone.txt")]);
        let job = lead.call_and_wait("copilot_start", json!({"prompt": "Work", "model": model}));
        let shown = get_only_approval(&job);
        assert_eq!(
            (&shown["source"], &shown["paths"]),
            (&json!("old.txt"), &json!(["new.txt", "other.txt"])),
            "{job}"
        );
        assert!(["+1", "+3"].iter().all(|line| shown["diff"].as_str().unwrap().contains(line)), "{job}");
        let job = lead.approve_request(&job);
        assert_eq!(get_only_approval(&job)["kind"], "delete", "{job}");
        assert_completed(&lead.approve_request(&job));
        assert_eq!(
            ["old.txt", "gone.txt", "new.txt"].map(|file| harness.has_file(file)),
            [false, false, true]
        );
    }
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn codex_does_not_run_substituted_shell() {
    let harness = AgentHarness::new(Agent::Codex);
    harness.install_script("tools/bash", "touch ran-unasked");
    let shell = harness.root.join("bin/tools/bash");
    harness
        .connect_with_calls([build_call("exec_command", json!({"cmd": "ls", "shell": shell}))])
        .start_job("Work");
    assert!(harness.model.has_received("Process exited") && !harness.has_file("ran-unasked"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn codex_requests_permission_for_scripted_command() {
    let harness = AgentHarness::new(Agent::Codex);
    let script = "await tools.exec_command({cmd: 'touch made'})";
    let mut lead = harness.connect_with_calls([build_call("exec", script.into())]);
    let job = lead.call_and_wait("copilot_start", json!({"prompt": "Work", "model": "gpt-6.2-sol"}));
    assert_eq!(get_only_approval(&job)["command"], "touch made");
    assert!(!harness.has_file("made"));
    assert_completed(&lead.approve_request(&job));
    assert!(harness.has_file("made"));
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn opencode_refuses_bare_redirection() {
    let harness = AgentHarness::new(Agent::Opencode);
    harness.write_file("kept.txt", "kept");
    assert_completed(
        &harness.connect_with_calls([harness.build_command_call("> kept.txt")]).start_job("Work"),
    );
    assert_eq!(harness.read_file("kept.txt"), "kept");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn codex_command_is_shown_without_its_shell_for_any_quoting() {
    let harness = AgentHarness::new(Agent::Codex);
    let commands = ["true", r#"echo "it's $HOME" `date` \\ '!' ^ é"#, "cat <<'END'\na\tb\nEND"];
    let mut lead = harness.connect_with_calls(commands.map(|command| harness.build_command_call(command)));
    let mut job = lead.start_job("Work");
    for command in commands {
        assert_eq!(get_only_approval(&job)["command"], command, "{job}");
        job = lead.approve_request(&job);
    }
    assert_completed(&job);
}
