//! The audit log records every decision, and its verification detects any later modification.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// Returns a project with 8 entries, and its first job. Entries 1 to 3 are an approved edit, 4 and 5 a
/// denied command, 6 and 7 a denial by a rule, and 8 an ungated action.
fn create_project_with_history() -> (TestProject, Value) {
    let scratch = TestProject::new();
    let mut lead = scratch.connect_client();
    let first = lead.start_job(json!([build_write_action("a"), build_command_action("rm -r \u{1b}[2J")]));
    let view = lead.approve_request(&first);
    lead.deny_request(&view, Some("Too wide."));
    lead.start_job(build_write_action(".env"));
    lead.start_job(merge_json(build_command_action("true"), json!({"unasked": true})));
    drop(lead);
    (scratch, first)
}

fn list_sequence_numbers(entries: Vec<Value>) -> Vec<u64> {
    entries.iter().map(|entry| entry["seq"].as_u64().unwrap()).collect()
}

#[test]
fn audit_log_records_request_decider_and_outcome() {
    let (scratch, first) = create_project_with_history();
    let entries = scratch.read_audit_log(&[]);
    let types: Vec<_> = entries.iter().map(|entry| entry["type"].as_str().unwrap()).collect();
    assert_eq!(
        types,
        ["request", "decision", "outcome", "request", "decision", "request", "decision", "ungated"]
    );
    assert_eq!(
        [&entries[0]["approval"], &entries[0]["content"]["diff"]],
        [&first["approvals"][0]["id"], &first["approvals"][0]["diff"]]
    );
    assert_eq!(
        [&entries[1]["decision"], &entries[1]["by"], &entries[4]["content"]["reason"]],
        ["allow", "lead", "Too wide."]
    );
    assert_eq!([&entries[6]["by"], &entries[6]["content"]["rule"]], ["rule", "secret file"]);
}

#[test]
fn audit_show_filters_entries() {
    let (scratch, first) = create_project_with_history();
    let entries = scratch.read_audit_log(&[]);
    assert_eq!(
        list_sequence_numbers(scratch.read_audit_log(&["--job", get_job_id(&first)])),
        [1, 2, 3, 4, 5]
    );
    assert_eq!(list_sequence_numbers(scratch.read_audit_log(&["--kind", "execute"])), [4, 5]);
    assert_eq!(list_sequence_numbers(scratch.read_audit_log(&["--kind", "ungated", "--since", "1h"])), [8]);
    assert_eq!(list_sequence_numbers(scratch.read_audit_log(&["--decision", "deny", "--last", "1"])), [7]);
    assert_eq!(
        list_sequence_numbers(scratch.read_audit_log(&["--since", entries[7]["time"].as_str().unwrap()])),
        [8]
    );
    assert!(scratch.read_audit_log(&["--until", "2020-01-01"]).is_empty());
    assert_eq!(scratch.run_cli(&["audit", "show", "--since", "01/02/2027"]).status, 2);
    assert!(
        scratch
            .run_cli(&["audit", "show"])
            .stdout
            .contains("deny      by lead: execute `rm -r \\u{1b}[2J`: Too wide.")
    );
}

#[test]
fn verify_reports_first_bad_entry_of_export() {
    let (scratch, _) = create_project_with_history();
    let export = scratch.run_cli(&["audit", "export"]).stdout;
    let find_first_bad_entry = |text: String| {
        fs::write(scratch.root.join("export"), text).unwrap();
        let output = scratch.run_cli(&["audit", "verify", "../export", "--json"]);
        assert_eq!(output.status == 0, output.parse_json()["ok"] == true);
        output.parse_json()["firstBadEntry"].as_u64()
    };
    let modify_export = |modification: fn(&mut Vec<Value>)| {
        let mut lines = parse_json_lines(&export);
        modification(&mut lines);
        lines.iter().map(|line| format!("{line}\n")).collect::<String>()
    };
    assert_eq!(find_first_bad_entry(export.clone()), None);
    assert_eq!(
        find_first_bad_entry(format!("\u{feff}{}\r\n", export.replace('\n', "\r\n").replace("\":", "\": "))),
        None
    );
    assert_eq!(find_first_bad_entry(modify_export(|lines| lines[4]["decision"] = "allow".into())), Some(5));
    assert_eq!(
        find_first_bad_entry(modify_export(|lines| lines[3]["content"]["command"] = "ls".into())),
        Some(4)
    );
    assert_eq!(find_first_bad_entry(modify_export(|lines| lines[3]["note"] = "added".into())), Some(4));
    assert_eq!(
        find_first_bad_entry(modify_export(|lines| lines[3]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| field != "content" && field != "salt"))),
        Some(4)
    );
    assert_eq!(find_first_bad_entry(modify_export(|lines| _ = lines.remove(2))), Some(3));
    assert_eq!(find_first_bad_entry(modify_export(|lines| lines.swap(1, 2))), Some(2));
    assert_eq!(find_first_bad_entry(modify_export(|lines| _ = lines.drain(6..8))), Some(7));
    assert_eq!(find_first_bad_entry(modify_export(|lines| lines.truncate(7))), Some(8));
    assert_eq!(find_first_bad_entry(export[..export.len() / 2].into()).map(|entry| entry > 1), Some(true));
    assert_eq!(find_first_bad_entry(String::new()), Some(1));
    assert_eq!(
        find_first_bad_entry(export.replacen(r#""command":"#, r#""command":"ls","command":"#, 1)),
        Some(4)
    );

    let unreadable = scratch.run_cli(&["audit", "verify", "."]);
    assert!(
        unreadable.stdout.is_empty() && unreadable.stderr.contains("cannot be read"),
        "{}",
        unreadable.stdout
    );
}

#[test]
fn verify_detects_modified_store_and_rewritten_chain() {
    let (scratch, _) = create_project_with_history();
    let head =
        scratch.run_cli(&["audit", "verify", "--json"]).parse_json()["head"].as_str().unwrap().to_owned();
    assert_eq!(scratch.run_cli(&["audit", "verify", "--head", &head]).status, 0);
    scratch.execute_sql("DELETE FROM ledger WHERE seq > 6");
    assert!(
        scratch
            .run_cli(&["audit", "verify"])
            .stdout
            .contains("Entry 7 is missing: entries up to 8 were removed")
    );
    scratch.execute_sql(
        "UPDATE totals SET ledger_entries = 6, ledger_hash = (SELECT hash FROM ledger WHERE seq = 6)",
    );
    assert_eq!(
        [&[][..], &["--head", &head]]
            .map(|flags| scratch.run_cli(&[&["audit", "verify"], flags].concat()).status),
        [0, 1]
    );
    for (seq, modification) in [
        (4, "job = CAST(x'ff' AS TEXT)"),
        (3, "content = CAST(x'22ff22' AS TEXT)"),
        (2, "content = 'not JSON'"),
    ] {
        scratch.execute_sql(&format!("UPDATE ledger SET {modification} WHERE seq = {seq}"));
        assert!(
            scratch.run_cli(&["audit", "verify"]).stdout.contains(&format!("Entry {seq} has been changed"))
        );
    }
}
