//! Files that are omitted from the staged copy, and copied files that have restrictive modes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{close_session, commit_all_files, create_repository, discard_changes, get_result_text, set_mode};

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nTUlJQg==\n-----END CERTIFICATE-----\n";

#[test]
fn copy_includes_secret_named_files_only_if_their_content_is_public() {
    let scratch = create_repository();
    scratch.write_file(".npmrc", "engine-strict=true\n");
    scratch.write_file("ca.pem", CERTIFICATE);
    scratch.write_file("src/.npmrc", "//registry.npmjs.org/:_authToken=abc\n");
    scratch.write_file(
        "server.pem",
        format!("{CERTIFICATE}{}", CERTIFICATE.replace("CERTIFICATE", "PRIVATE KEY")),
    );
    scratch.write_file(".ssh/ca.pem", CERTIFICATE);
    commit_all_files(&scratch);
    let mut lead = scratch.connect_client();
    let view = lead.run_staged_command(
        "git status --short; find . -name .git -prune -o -type f -print | grep -v txt | sort",
    );
    assert_eq!(get_result_text(&view), "./.npmrc\n./ca.pem\n");
    assert!(lead.read_changes(&view).contains("Not in the copy: server.pem (may contain a secret)"));
    assert_eq!(view["result"]["omittedFiles"], json!([".ssh/ca.pem", "server.pem", "src/.npmrc"]));
}

#[cfg(target_os = "linux")]
#[test]
fn copy_omits_and_names_unreadable_files() {
    use crate::support::{build_echo_action, format_sandbox_table};
    let scratch = create_repository();
    scratch.write_config(&format_sandbox_table("off"));
    scratch.write_file(".gitignore", "node_modules\n");
    for path in ["dump.sql", "data/db", "node_modules/left/locked"] {
        scratch.write_file(path, "x\n");
    }
    let unreadable = ["b.txt", "data", "dump.sql", "node_modules/left/locked", "src"];
    for path in unreadable {
        set_mode(&scratch.project.join(path), 0);
    }
    // Without capabilities, file modes apply even if the tests run as root.
    let wrapper = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--cap-drop", "ALL"];
    let mut lead = super::start_wrapped_server(&scratch, &wrapper);
    let view = lead.run_staged_command("git status --short; echo new > a.txt");
    assert_eq!(
        (get_result_text(&view), &view["result"]["changedFiles"]),
        ("?? .gitignore\n", &json!(["a.txt"]))
    );
    let review = lead.read_changes(&view);
    for path in ["b.txt", "data", "dump.sql", "node_modules/left/locked", "src/c.txt"] {
        assert!(review.contains(&format!("Not in the copy: {path} (permission denied)")), "{path}: {review}");
    }
    lead.apply_changes(&view);
    lead.start_job_with(build_echo_action("review"), json!({"diff": "uncommitted"}));
    assert!(scratch.read_briefing().contains("+new\n"));
    for path in unreadable {
        set_mode(&scratch.project.join(path), 0o700);
    }
}

#[test]
fn discard_restores_files_in_read_only_and_inaccessible_directories() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    for mode in ["555", "000"] {
        let view = lead.run_staged_command(&format!(
            "mkdir -p out/deep; echo new | tee a.txt out/deep/file src/c.txt src/d.txt; chmod {mode} out/deep out src"
        ));
        assert_eq!(
            view["result"]["changedFiles"],
            json!(["a.txt", "out/deep/file", "src/c.txt", "src/d.txt"])
        );
        discard_changes(&mut lead, &view);
        assert_eq!(
            get_result_text(&lead.run_follow_up_command(&view, "git status --short; cat src/c.txt")),
            "c\n"
        );
    }
}

#[test]
fn mode_000_file_can_be_reviewed_discarded_and_applied_after_close() {
    let scratch = create_repository();
    let mut lead = scratch.connect_client();
    let command_line = "echo new > locked; chmod 000 locked b.txt";
    let view = lead.run_staged_command(command_line);
    assert!(lead.read_changes(&view).contains("M b.txt (mode 644 to 0)\nA locked +1 -0\n"));
    discard_changes(&mut lead, &view);
    assert_eq!(get_result_text(&lead.run_follow_up_command(&view, "git status --short; cat b.txt")), "b\n");

    let view = lead.run_follow_up_command(&view, command_line);
    close_session(&mut lead, &view);
    lead.apply_changes(&view);
    let path = scratch.project.join("locked");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0);
    set_mode(&path, 0o600);
    assert_eq!(scratch.read_file("locked").unwrap(), "new\n");
}
