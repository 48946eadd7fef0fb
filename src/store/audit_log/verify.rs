//! Verifies the hash chain of the store or of an exported file, in constant memory.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use serde::Serialize;

use super::AuditLogFilter;
use super::chain::{AuditLogEntry, ChainHead, ExportTrailer};
use crate::api::{Code, limits};
use crate::os::lines::LineReader;
use crate::store::{Database, StoreError, file};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VerificationReport {
    pub ok: bool,
    /// The number of valid entries. `head` is the hash of the last valid entry.
    pub entries: i64,
    pub head: String,
    /// The number of entries whose content was erased.
    pub forgotten: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_bad_entry: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The expected path of the database, if it does not exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_store_at: Option<String>,
}

/// Passes each entry to the callback. Returns the chain's recorded head, or the reason why it is
/// unavailable.
type EntrySource<'a> =
    dyn Fn(&mut dyn FnMut(AuditLogEntry)) -> Result<Result<ChainHead, String>, StoreError> + 'a;

impl Database {
    /// If `anchor` is given, the chain must contain an entry with that hash.
    pub(crate) fn verify_audit_log(&self, anchor: Option<&str>) -> Result<VerificationReport, StoreError> {
        let _snapshot = self.connection.unchecked_transaction()?;
        let source = |visit: &mut dyn FnMut(AuditLogEntry)| {
            self.visit_audit_entries(&AuditLogFilter::default(), |entry| {
                visit(entry);
                Ok(())
            })?;
            self.read_chain_head().map(Ok)
        };
        let mut report = verify_chain(&source, anchor)?;
        if !Self::is_present_in(&self.state_directory) {
            report.no_store_at = Some(file::build_database_path(&self.state_directory).display().to_string());
        }
        Ok(report)
    }
}

pub(crate) fn verify_export_file(
    path: &Path,
    anchor: Option<&str>,
) -> crate::api::Result<VerificationReport> {
    let source = |visit: &mut dyn FnMut(AuditLogEntry)| {
        let mut lines =
            LineReader::new(File::open(path)?, limits::MAX_LINE_BYTES, limits::MAX_LINE_VALUE_COUNT);
        while lines.try_advance_line()? {
            let line =
                lines.get_line_bytes().strip_prefix("\u{feff}".as_bytes()).unwrap_or(lines.get_line_bytes());
            let error = match serde_json::from_slice(line) {
                Ok(entry) => {
                    visit(entry);
                    continue;
                }
                Err(error) => error,
            };
            return Ok(match serde_json::from_slice(line) {
                Ok(ExportTrailer::End { .. }) if lines.try_advance_line()? => {
                    Err("follows the export's trailer".into())
                }
                Ok(ExportTrailer::End { entries, head }) => {
                    Ok(ChainHead { entry_count: entries, hash: head })
                }
                Err(_) => Err(format!("is not a line of `audit export` in UTF-8 ({error})")),
            });
        }
        Ok(Err("is missing, and so is the export's trailer: the file is truncated".into()))
    };
    verify_chain(&source, anchor)
        .map_err(|error| Code::InvalidArgument.error(format!("{} cannot be read: {error}.", path.display())))
}

fn verify_chain(source: &EntrySource<'_>, anchor: Option<&str>) -> Result<VerificationReport, StoreError> {
    let mut report = VerificationReport::default();
    let mut has_anchor = anchor.is_none();
    // The sum is zero if each job has as many erased entries as its `forget` entries declare. Each job has a
    // random weight, so that differences in two jobs do not cancel out.
    let mut weighted_erasure_sum = 0u64;
    let weights = RandomState::new();
    let recorded_head = source(&mut |entry| {
        if report.problem.is_some() {
            return;
        }
        let problem = if entry.seq != report.entries + 1 {
            format!("is missing: found entry {} instead", entry.seq)
        } else if entry.compute_hash(&report.head) != entry.hash {
            "has been changed: its hash does not match".into()
        } else if !entry.has_valid_content() {
            "has been changed: its content does not match its digest".into()
        } else {
            weighted_erasure_sum = weighted_erasure_sum.wrapping_add(
                (weights.hash_one(&entry.job) | 1)
                    .wrapping_mul(count_unexplained_erasures(&entry).cast_unsigned()),
            );
            report.forgotten += u64::from(entry.content.is_none());
            has_anchor |= anchor == Some(&entry.hash);
            report.entries = entry.seq;
            report.head = entry.hash;
            return;
        };
        report.record_failure(report.entries + 1, &problem);
    })?;
    match recorded_head {
        _ if report.problem.is_some() => {}
        Err(problem) => report.record_failure(report.entries + 1, &problem),
        Ok(head) if head.entry_count > report.entries => {
            report.record_failure(
                report.entries + 1,
                &format!("is missing: entries up to {} were removed from the end", head.entry_count),
            );
        }
        Ok(head) if head.entry_count < report.entries => {
            report.record_failure(head.entry_count + 1, "follows the recorded head")
        }
        Ok(head) if head.hash != report.head => {
            report.record_failure(report.entries, "has been changed: its hash differs from the recorded head")
        }
        Ok(_) if weighted_erasure_sum != 0 => report.record_failure(
            find_first_unexplained_entry(source)?,
            "has no content, and no `forget` entry records its erasure",
        ),
        Ok(_) if !has_anchor => {
            report.problem =
                Some("No entry has the hash passed as --head: the chain was truncated or rewritten.".into())
        }
        Ok(_) => report.ok = true,
    }
    Ok(report)
}

/// Allocates memory per erased job, so it runs only after the weighted sum detects a mismatch.
fn find_first_unexplained_entry(source: &EntrySource<'_>) -> Result<i64, StoreError> {
    struct ErasureBalance {
        first_seq: i64,
        unexplained_count: i64,
    }
    let mut balances: HashMap<String, ErasureBalance> = HashMap::new();
    // The caller has already checked the recorded head.
    _ = source(&mut |entry| {
        let unexplained_count = count_unexplained_erasures(&entry);
        if unexplained_count == 0 {
            return;
        }
        let balance = balances
            .entry(entry.job.clone())
            .or_insert(ErasureBalance { first_seq: entry.seq, unexplained_count: 0 });
        balance.unexplained_count += unexplained_count;
        if balance.unexplained_count == 0 {
            balances.remove(&entry.job);
        }
    })?;
    Ok(balances.values().map(|balance| balance.first_seq).min().unwrap_or(1))
}

fn count_unexplained_erasures(entry: &AuditLogEntry) -> i64 {
    i64::from(entry.content.is_none()).wrapping_sub(entry.erased.unwrap_or(0))
}

impl VerificationReport {
    fn record_failure(&mut self, seq: i64, description: &str) {
        self.first_bad_entry = Some(seq);
        self.problem = Some(format!("Entry {seq} {description}."));
    }
}
