//! Creates a store of any size by copying the rows of one job that the program ran.
//!
//! The hash chain is computed as `docs/audit.md` specifies, without the program's code, so a passing
//! `audit verify` also verifies that page.

use std::fs::File;

use jiff::Timestamp;
use rusqlite::{Connection, params};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::{BenchClient, expect_status};
use super::environment::BenchEnvironment;
use super::workload;
use crate::Result;

pub const REQUESTS_PER_JOB: usize = 4;
/// A job has two approved requests with three entries each, and two denied requests with two each.
pub const ENTRIES_PER_JOB: usize = 10;
/// The jobs are spread over 30 days, which is within the retention period.
const HISTORY_MS: i64 = 30 * 86_400_000;
const TABLES: [&str; 5] = ["sessions", "jobs", "blocks", "usage", "ledger"];

/// An entry's `type`, `approval`, `kind`, `decision` and `by`, and its content.
type TemplateEntry = ([Option<String>; 5], String);

pub fn create_store(job_count: usize) -> Result<BenchEnvironment> {
    let environment = BenchEnvironment::new()?;
    populate_store(&environment, job_count).map(|()| environment)
}

/// Adds `job_count` jobs to the store, each in a separate session.
pub fn populate_store(environment: &BenchEnvironment, job_count: usize) -> Result<()> {
    run_template_job(environment)?;
    let path = environment.get_state_directory().join("store.sqlite");
    let store = Connection::open(&path)?;
    store.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY;
         PRAGMA cache_size = -200000; BEGIN",
    )?;
    for table in TABLES {
        store.execute_batch(&format!(
            "CREATE TEMP TABLE model_{table} AS SELECT * FROM {table}; DELETE FROM {table}"
        ))?;
    }
    let entries = read_template_entries(&store)?;
    let mut head = String::new();
    let start_time = Timestamp::now().as_millisecond() - HISTORY_MS;
    for index in 0..job_count {
        let time = start_time + HISTORY_MS * index as i64 / job_count as i64;
        copy_job(&store, index, time)?;
        head = append_audit_entries(&store, index, time, &entries, head)?;
    }
    store.execute(
        "UPDATE totals SET ledger_entries = (SELECT count(*) FROM ledger), ledger_hash = ?,
         content_bytes = (SELECT coalesce(sum(bytes), 0) FROM jobs)",
        [head],
    )?;
    store.execute_batch("COMMIT; PRAGMA journal_mode = WAL")?;
    drop(store);
    // Without this sync, the flush of the first measured decision would write all of this data.
    Ok(File::open(path)?.sync_all()?)
}

/// The IDs are distributed like real IDs, because that affects the performance of the indexes.
pub fn build_job_id(index: usize) -> String {
    format!("j{}", &compute_sha256(&index.to_string())[..12])
}

fn run_template_job(environment: &BenchEnvironment) -> Result<()> {
    let denied_commands = ["git push", "rm -r build"]
        .map(|command| json!({"action": "command", "command": command, "pretend": true}));
    let mut script: Vec<Value> = serde_json::from_value(workload::build_approval_script(0..2))?;
    script.push(json!({"action": "parallel", "actions": denied_commands}));
    let mut client = BenchClient::connect_to_fixture(environment)?;
    let mut view = client.start_job(&script.into())?;
    for decision in ["approve", "approve", "deny", "deny"] {
        view = client.decide_request(&view, decision)?;
    }
    expect_status(&view, "completed")
}

fn read_template_entries(store: &Connection) -> Result<Vec<TemplateEntry>> {
    let entries: Vec<TemplateEntry> = store
        .prepare("SELECT type, approval, kind, decision, decider, content FROM model_ledger ORDER BY seq")?
        .query_map([], |row| {
            Ok(([row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?], row.get(5)?))
        })?
        .collect::<rusqlite::Result<_>>()?;
    if entries.len() != ENTRIES_PER_JOB {
        return Err(format!(
            "the template job has {} audit entries; expected {ENTRIES_PER_JOB}",
            entries.len()
        )
        .into());
    }
    Ok(entries)
}

fn copy_job(store: &Connection, index: usize, time: i64) -> Result<()> {
    let seq = index as i64 + 1;
    let job = build_job_id(index);
    let session = job.replacen('j', "s", 1);
    for (table, changes, values) in [
        ("sessions", "seq = ?, id = ?, started = ?", params![seq, session, time]),
        (
            "jobs",
            "seq = ?1, id = ?2, session = ?3, started = ?4, ended = ?4",
            params![seq, job, session, time],
        ),
        ("blocks", "job = ?", params![job]),
        ("usage", "job = ?, day = date(? / 1000, 'unixepoch')", params![job, time]),
    ] {
        store.prepare_cached(&format!("UPDATE model_{table} SET {changes}"))?.execute(values)?;
        store.prepare_cached(&format!("INSERT INTO {table} SELECT * FROM model_{table}"))?.execute([])?;
    }
    Ok(())
}

/// Appends one job's entries after `head`, and returns the new head.
fn append_audit_entries(
    store: &Connection,
    index: usize,
    time: i64,
    entries: &[TemplateEntry],
    mut head: String,
) -> Result<String> {
    let mut insert = store.prepare_cached(
        "INSERT INTO ledger (seq, time, job, type, approval, kind, decision, decider, digest, hash, salt, content)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    let job = build_job_id(index);
    let timestamp = format_timestamp(time)?;
    for (seq, ([r#type, approval, kind, decision, by], content)) in
        ((index * ENTRIES_PER_JOB + 1) as i64..).zip(entries)
    {
        let salt = format!("{seq:032x}");
        let digest = compute_sha256(&format!("{salt}{content}"));
        head = compute_sha256(
            &json!([head, seq, timestamp, job, r#type, approval, kind, decision, by, null, digest])
                .to_string(),
        );
        insert.execute(params![
            seq, time, job, r#type, approval, kind, decision, by, digest, head, salt, content
        ])?;
    }
    Ok(head)
}

fn format_timestamp(milliseconds: i64) -> Result<String> {
    let padded = format!(
        "{}.{:03}",
        Timestamp::from_millisecond(milliseconds)?.strftime("%FT%T"),
        milliseconds % 1000
    );
    Ok(format!("{}Z", padded.trim_end_matches('0').trim_end_matches('.')))
}

fn compute_sha256(text: &str) -> String {
    let digits = Sha256::digest(text).into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
