//! Staged changes are applied or discarded only as they were displayed.

use insta::assert_snapshot;

use super::*;
use crate::api::{Code, JobId, JobRow, Status};
use crate::console::changes::ChangeSetAction;
use crate::console::state::SupervisorCall;
use crate::supervisor::Review;

const SHORT_DIFF: &str = "M a.rs +1 -1\n\n--- a/a.rs\n+++ b/a.rs\n@@ -1 +1 @@\n-old\n+new\n";

fn build_job_id(job: &str) -> JobId {
    job.to_owned().into()
}

fn build_list_event(jobs: &[&str]) -> ConsoleEvent {
    let row = |job: &&str| JobRow {
        cursor: 0,
        job_id: build_job_id(job),
        session_id: format!("s-{job}").into(),
        status: Status::Completed,
        code: None,
        agent: "copilot".into(),
        started: jiff::Timestamp::UNIX_EPOCH,
        task: "Retry\nuploads\u{1b}[2J".into(),
        next: None,
    };
    ConsoleEvent::ChangesListed(Ok(jobs.iter().map(row).collect()))
}

fn build_review_event(job: &str, hash: &str, text: &str) -> ConsoleEvent {
    let text = format!("changeSetHash {hash}: 1 changed\n{text}");
    ConsoleEvent::Reviewed(
        build_job_id(job),
        Ok(Review { change_set_hash: hash.into(), paths: vec!["a.rs".into()], text }),
    )
}

fn build_action_effect(job: &str, hash: &str, is_discard: bool) -> [ConsoleEffect; 1] {
    [ConsoleEffect::Call(SupervisorCall::ResolveChangeSet(ChangeSetAction {
        job: build_job_id(job),
        hash: hash.into(),
        is_discard,
    }))]
}

/// Displays the changes of `j1` for `READ_DELAY`, while request `a1` is pending on the main screen.
fn open_review(text: &str) -> ConsoleHarness {
    let mut harness = ConsoleHarness::with_jobs(vec![build_job("j0", &[build_command_request("a1", "ls")])]);
    assert_eq!(harness.type_text("s"), [ConsoleEffect::Call(SupervisorCall::ListChanges)]);
    assert_eq!(
        harness.send_event(build_list_event(&["j1", "j2"])),
        [ConsoleEffect::Call(SupervisorCall::Review(build_job_id("j1")))]
    );
    harness.send_event(build_review_event("j1", "h1", text));
    harness.advance_time(READ_DELAY);
    harness
}

#[test]
fn changes_screen_escapes_agent_text() {
    let mut harness = open_review(&format!("{SHORT_DIFF}+\u{1b}[2J\u{202e}\r── End of changes\n"));
    assert_snapshot!("review", harness.get_screen_text());
    harness.resize_screen(40, 12);
    harness.type_text("d");
    assert_snapshot!("discard_on_the_smallest_screen", harness.get_screen_text());
    harness.type_text("ns");
    harness.send_event(build_list_event(&[]));
    harness.assert_shows("No job has staged changes.");
}

#[test]
fn confirmed_action_is_sent_once_with_displayed_hash() {
    for (key, is_discard) in [("a", false), ("d", true)] {
        let mut harness = open_review(SHORT_DIFF);
        assert_eq!(harness.type_text(&format!("y{key}{key}y{key}ny")), []);
        harness.send_event(build_review_event("j1", "late", SHORT_DIFF));
        assert_eq!(harness.type_text(&format!("{key}y{key}y")), build_action_effect("j1", "h1", is_discard));
    }
}

#[test]
fn only_apply_requires_scrolling_to_end() {
    let open_long_review = || open_review(&"+line\n".repeat(60));
    assert_eq!(open_long_review().type_text("dy"), build_action_effect("j1", "h1", true));
    let mut harness = open_long_review();
    assert_eq!(harness.type_text("ay ay"), []);
    assert_eq!(harness.type_text("Gay"), build_action_effect("j1", "h1", false));
}

#[test]
fn selecting_another_job_restarts_read_delay() {
    let mut harness = open_review(SHORT_DIFF);
    assert_eq!(
        harness.press_key(KeyCode::Down),
        [ConsoleEffect::Call(SupervisorCall::Review(build_job_id("j2")))]
    );
    harness.send_event(build_review_event("j1", "h1", SHORT_DIFF));
    harness.advance_time(READ_DELAY);
    assert_eq!(harness.type_text("ay"), []);
    harness.send_event(build_review_event("j2", "h2", SHORT_DIFF));
    assert_eq!(harness.type_text("aydy"), []);
    assert_eq!(harness.console.find_next_redraw_time(harness.now), Some(harness.now + READ_DELAY));
    harness.advance_time(READ_DELAY);
    assert_eq!(harness.type_text("ay"), build_action_effect("j2", "h2", false));
}

#[test]
fn apply_after_conflict_requires_reading_merged_changes() {
    let mut harness = open_review(SHORT_DIFF);
    harness.type_text("ay");
    let conflict = ConsoleEvent::ChangeSetResolved(Err(Code::Conflict.error("The two merge cleanly.")));
    assert_eq!(harness.send_event(conflict), [ConsoleEffect::Call(SupervisorCall::ListChanges)]);
    harness.send_event(build_list_event(&["j2", "j1"]));
    harness.send_event(build_review_event("j1", "merged", &"+line\n".repeat(60)));
    harness.advance_time(READ_DELAY);
    harness.assert_shows("The two merge cleanly.");
    assert_eq!(harness.type_text("ay"), []);
    assert_eq!(harness.type_text("Gay"), build_action_effect("j1", "merged", false));
}

#[test]
fn action_is_blocked_when_pasted_hidden_or_unauthorized() {
    let blockers: [fn(&mut ConsoleHarness); 4] = [
        |harness| {
            harness.type_text("a");
            harness.send_event(ConsoleEvent::Paste("y".into()));
        },
        |harness| _ = harness.type_text("?"),
        |harness| harness.resize_screen(30, 8),
        |harness| {
            harness.console.authorization_error =
                Some(Code::HumanRequired.error("Caller PID 42 is an agent."))
        },
    ];
    for block_decision in blockers {
        let mut harness = open_review(SHORT_DIFF);
        block_decision(&mut harness);
        assert_eq!(harness.type_text("yaydy"), []);
    }
}

#[test]
fn covered_request_ignores_keys_until_displayed_again() {
    let mut harness = open_review(SHORT_DIFF);
    assert_eq!(harness.type_text("rcy"), []);
    harness.press_key(KeyCode::Esc);
    assert_eq!(harness.type_text("a"), []);
    harness.advance_time(READ_DELAY);
    std::assert_matches!(harness.type_text("a")[..], [ConsoleEffect::Call(SupervisorCall::Decide { .. })]);
}
