//! Snapshot and layout tests.

use insta::assert_snapshot;
use ratatui::style::Color;

use super::*;
use crate::api::{Code, Status};
use crate::console::draw::remove_color;

fn build_sample_jobs() -> Vec<JobSummary> {
    let added_lines: String = (1..=12).map(|number| format!("+    step_{number}();\n")).collect();
    let edit = json!({
        "id": "a4kq0z7m2c", "kind": "edit", "title": "Add the steps", "paths": ["src/retry.rs"], "expiresIn": 300,
        "diff": format!("@@ -1,3 +1,14 @@\n fn retry() {{\n-    todo!()\n{added_lines} }}\n"),
    });
    let publish = json!({
        "id": "a9xw3b5r8d", "kind": "execute", "title": "Tidy up\nrisks      ! none\u{1b}[2J", "background": true,
        "command": "rm -rf target && cargo build --release --locked --all-features && git push --force origin main \
                    --no-verify # \u{202e}efas\u{200d}",
        "risks": ["destructive", "publish"], "needs": "human", "why": "Pushes are for the human.",
        "input": {"timeout": 30}, "expiresIn": 4000,
    });
    let mut jobs = vec![
        build_job("j7d2m4x9qa", &[edit]),
        build_job("j1c8v6t3ne", &[publish]),
        build_job("j5h0p2s7wy", &[]),
        build_job("j3f9k1g6bz", &[]),
    ];
    let tasks =
        ["Retry failed uploads", "Release\nthe crate", &"Explain the parser. ".repeat(10), "Fix the docs"];
    for (summary, task) in jobs.iter_mut().zip(tasks) {
        summary.task = task.into();
        summary.view.output = (1..=60).map(|number| format!("Line {number} of the output.\n")).collect();
    }
    jobs[3].view.status = Status::Failed;
    jobs[3].view.error = Some(Code::AgentExited.error("The agent exited with status 3."));
    jobs
}

fn build_sample_console(width: u16, height: u16) -> ConsoleHarness {
    let mut harness = ConsoleHarness::new(width, height);
    harness.send_event(ConsoleEvent::Jobs(build_sample_jobs()));
    harness
}

/// The README shows this screen.
#[test]
fn overview_matches_snapshot() {
    let diff_lines = [
        "@@ -1,4 +1,7 @@",
        " from storage import client",
        "+from storage.retry import retry",
        " ",
        " def upload(path, bucket):",
        "-    return client.put_object(bucket, path)",
        "+    for attempt in retry(times=3, backoff=0.5):",
        "+        with attempt:",
        "+            return client.put_object(bucket, path)",
    ];
    let edit = json!({
        "id": "a4kq0z7m2c", "kind": "edit", "title": "Retry the upload with exponential backoff",
        "paths": ["storage/upload.py"], "diff": diff_lines.join("\n"), "expiresIn": 300,
    });
    let mut push = build_command_request("a9xw3b5r8d", "git push origin bump-django");
    push["needs"] = "human".into();
    let mut jobs = vec![
        build_job("j7d2m4x9qa", &[edit]),
        build_job("j1c8v6t3ne", &[push]),
        build_job("j5h0p2s7wy", &[]),
    ];
    jobs[0].task = "Retry S3 uploads that time out".into();
    jobs[0].view.output = [
        "upload() calls put_object once, so one timeout fails the whole export.",
        "The retry helper in storage/retry.py already implements backoff.",
        "I will use it here, then run pytest tests/test_upload.py.",
    ]
    .join("\n");
    jobs[1].task = "Upgrade Django and fix the deprecations".into();
    jobs[2].task = "Review the session cache for races".into();
    jobs[2].view.agent = Some("codex".into());
    assert_snapshot!("overview_80x24", ConsoleHarness::with_jobs(jobs).get_screen_text());
}

#[test]
fn request_screens_match_snapshots_at_both_sizes() {
    for (width, height) in [(80, 24), (200, 50)] {
        let mut harness = build_sample_console(width, height);
        for name in ["edit", "command_for_the_human"] {
            assert_snapshot!(format!("{name}_{width}x{height}"), harness.get_screen_text());
            harness.press_key(KeyCode::Down);
        }
    }
}

#[test]
fn secondary_screens_match_snapshots() {
    let mut harness = ConsoleHarness::with_jobs(Vec::new());
    assert_snapshot!("no_jobs", harness.get_screen_text());
    harness.type_text("?");
    assert_snapshot!("help", harness.get_screen_text());
    let mut harness = ConsoleHarness::with_jobs(build_sample_jobs().split_off(3));
    assert_snapshot!("failed_job", harness.get_screen_text());
    harness = build_sample_console(40, 12);
    harness.press_key(KeyCode::Right);
    harness.type_text("rOpen a pull request");
    assert_snapshot!("reason_on_the_smallest_screen", harness.get_screen_text());
}

#[test]
fn request_is_visible_from_minimum_screen_size() {
    let mut harness = build_sample_console(80, 24);
    harness.resize_screen(0, 0);
    for width in [1, 2, 39, 40, 41, 149, 150] {
        for height in 0..26 {
            harness.resize_screen(width, height);
            assert_eq!(
                harness.get_screen_text().contains("src/retry.rs"),
                width >= 40 && height >= 12,
                "{width}x{height}"
            );
        }
    }
}

#[test]
fn output_pauses_while_scrolled_up() {
    let mut jobs = build_sample_jobs()[2..3].to_vec();
    let mut harness = ConsoleHarness::with_jobs(jobs.clone());
    harness.press_key(KeyCode::Home);
    jobs[0].view.output = "The latest.".into();
    harness.send_event(ConsoleEvent::Jobs(jobs));
    harness.assert_shows("Line 1 of");
    harness.press_key(KeyCode::End);
    harness.assert_shows("The latest.");
}

#[test]
fn diff_is_colored_unless_color_is_removed() {
    let mut screen = build_sample_console(80, 24).terminal.backend().buffer().clone();
    let find_color = |symbol| screen.content.iter().find(|cell| cell.symbol() == symbol).unwrap().fg;
    assert_eq!([find_color("@"), find_color("_"), find_color("!")], [Color::Cyan, Color::Green, Color::Red]);
    remove_color(&mut screen);
    assert!(screen.content.iter().all(|cell| cell.fg == Color::Reset));
}
