//! Deleted memory entries leave no data in the store's files.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::{TestClient, TestProject, wait_until};

/// Contains a word, and the encoding of `鍵` in the n-gram index without its first byte, which FTS5 may share
/// with the previous term.
const INDEX_TERMS: [&str; 2] = ["zqxjkvw", "9375"];
const VALUE: &str = "the zqxjkvw 鍵";

/// Searches in a child process: closing a store file here would release this process's SQLite locks.
fn contains_stored_text(scratch: &TestProject, text: &str) -> bool {
    let mut grep = Command::new("grep");
    grep.args(["-rqaF", "--include=store.sqlite*", "--", text]).arg(&scratch.state);
    grep.status().unwrap().success()
}

#[test]
fn memory_is_erased_after_delete_replace_and_clear() {
    let removals: [(&str, &[&str]); 3] =
        [("delete", &["--key", "k"]), ("store", &["--key", "k", "--value", "other"]), ("clear", &[])];
    for (subcommand, flags) in removals {
        let scratch = TestProject::new();
        scratch.store_memory_entry("first", "an unrelated entry", &[]);
        // An open connection prevents the removal of the write-ahead log.
        let mut lead = scratch.connect_client();
        lead.call_expecting_success("status", json!({}));
        scratch.store_memory_entry("k", VALUE, &[]);
        assert_eq!(INDEX_TERMS.map(|term| contains_stored_text(&scratch, term)), [true; 2]);
        assert_eq!(scratch.run_memory_command(subcommand, flags).status, 0);
        assert_eq!(INDEX_TERMS.map(|term| contains_stored_text(&scratch, term)), [false; 2], "{subcommand}");
    }
}

#[test]
fn expired_memory_is_erased_by_next_server() {
    let scratch = TestProject::new();
    scratch.store_memory_entry("k", VALUE, &["--ttl", "1000000"]);
    scratch.execute_sql("UPDATE memories SET expires = 1");
    let _server = scratch.connect_client();
    wait_until("the erasure", || !INDEX_TERMS.iter().any(|term| contains_stored_text(&scratch, term)));
}

#[test]
fn memory_is_erased_from_keys_of_index_pages() {
    let scratch = TestProject::new();
    let mut lead = TestClient::from_command(scratch.build_command().args(["--toolsets", "all"]));
    // The two entries' words alternate in the index, so no page becomes empty.
    for key in ["kept", "gone"] {
        let words: Vec<_> =
            (1000..2000).flat_map(|number| [1, 2, 3].map(|digit| format!("w{number}{key}{digit}"))).collect();
        lead.call_expecting_success(
            "memory",
            json!({"namespace": "n", "action": "store", "key": key, "value": words.join(" ")}),
        );
    }
    let store = rusqlite::Connection::open(scratch.state.join("store.sqlite")).unwrap();
    store
        .execute_batch(
            "PRAGMA secure_delete = ON; INSERT INTO memory_words (memory_words) VALUES ('optimize')",
        )
        .unwrap();
    let page_keys = "SELECT 1 FROM memory_words_idx WHERE instr(CAST(term AS TEXT), 'gone')";
    assert!(store.prepare(page_keys).unwrap().exists([]).unwrap());
    lead.call_expecting_success("memory", json!({"namespace": "n", "action": "delete", "key": "gone"}));
    assert!(!contains_stored_text(&scratch, "gone"));
    assert_eq!(scratch.list_memory_keys("search", &["--query", "w1500kept1"]), "kept");
}

#[test]
fn migration_erases_memory_deleted_in_format_5() {
    let scratch = TestProject::new();
    fs::create_dir_all(&scratch.state).unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/stores/format-5.sqlite");
    fs::write(scratch.state.join("store.sqlite"), fs::read(fixture).unwrap()).unwrap();
    scratch.execute_sql(&format!(
        "PRAGMA secure_delete = ON;
         INSERT INTO memories VALUES (7, 0, 'k', '{VALUE}', 'fact', 3, '[]', 0, NULL);
         INSERT INTO memory_letters (rowid, terms) VALUES (7, 'u9375');
         DELETE FROM memories WHERE id = 7"
    ));
    assert_eq!(INDEX_TERMS.map(|term| contains_stored_text(&scratch, term)), [true; 2]);
    let mut lead = scratch.connect_client();
    lead.call_expecting_success("status", json!({}));
    assert_eq!(INDEX_TERMS.map(|term| contains_stored_text(&scratch, term)), [false; 2]);
}
