//! The audit log: an append-only hash chain of requests, decisions and outcomes. Its table is named
//! `ledger`.

mod chain;
mod verify;

use std::io::Write;

pub(crate) use chain::AuditLogEntry;
use chain::{ChainHead, ExportTrailer};
use jiff::Timestamp;
use rusqlite::{Row, named_params, params};
use serde_json::Value;
use serde_json::value::RawValue;
pub(crate) use verify::{VerificationReport, verify_export_file};

use super::database::{convert_to_timestamp, get_now_ms};
use super::{Database, StoreError};
use crate::api::JobId;

const COLUMNS: &str =
    "seq, time, job, type, approval, kind, decision, decider, erased, digest, hash, salt, content";

#[derive(Clone, Default)]
pub(crate) struct AuditLogFilter {
    pub job: Option<JobId>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Matches an entry's type or its tool kind.
    pub kind: Option<String>,
    pub decision: Option<String>,
    /// Limits the result to this number of the latest matching entries.
    pub last: Option<u32>,
}

impl Database {
    /// Appends `content`, a serialized and masked [`JobEvent`](crate::gate::JobEvent). A failed write is not
    /// retried, because an approval that cannot be recorded is denied. Other events use
    /// [`Self::write_or_defer`].
    pub(crate) fn record_entry(&self, job: &JobId, content: Value) -> Result<(), StoreError> {
        self.run_write(|| self.append_entry(job, content))
    }

    /// Like [`Self::record_entry`], but returns only when this entry and all earlier entries are synced to
    /// disk.
    pub(crate) fn record_entry_durably(&self, job: &JobId, content: Value) -> Result<(), StoreError> {
        self.connection.pragma_update(None, "synchronous", "FULL")?;
        let result = self.record_entry(job, content);
        self.connection.pragma_update(None, "synchronous", "NORMAL")?;
        result
    }

    /// Appends an entry within the caller's transaction.
    pub(super) fn append_entry(&self, job: &JobId, content: Value) -> Result<(), StoreError> {
        self.append_entry_at(job, convert_to_timestamp(get_now_ms()), content)
    }

    pub(super) fn append_entry_at(
        &self,
        job: &JobId,
        time: Timestamp,
        content: Value,
    ) -> Result<(), StoreError> {
        let entry = AuditLogEntry::create_next(&self.read_chain_head()?, time, job, content)?;
        let AuditLogEntry {
            seq,
            time,
            job,
            r#type,
            approval,
            kind,
            decision,
            by,
            erased,
            digest,
            hash,
            salt,
            content,
        } = &entry;
        let time = time.as_millisecond();
        let content = content.as_deref().map(RawValue::get);
        self.connection
            .prepare_cached(&format!(
                "INSERT INTO ledger ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            ))?
            .execute(params![
                seq, time, job, r#type, approval, kind, decision, by, erased, digest, hash, salt, content
            ])?;
        self.connection
            .prepare_cached("UPDATE totals SET ledger_entries = ?, ledger_hash = ?")?
            .execute(params![seq, hash])?;
        Ok(())
    }

    /// Calls `visit` for each entry that matches `filter`, oldest first, in constant memory.
    pub(crate) fn visit_audit_entries(
        &self,
        filter: &AuditLogFilter,
        mut visit: impl FnMut(AuditLogEntry) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        // SQLite uses the index on `job` only if the condition is a plain equality.
        let job_condition = if filter.job.is_some() { "job = :job" } else { ":job IS NULL" };
        let from_clause = format!(
            "FROM ledger WHERE {job_condition} AND time >= :since AND time < :until
             AND (:kind IS NULL OR :kind IN (type, kind)) AND (:decision IS NULL OR decision = :decision)"
        );
        let first_seq = format!(
            "CASE WHEN :last > 0 THEN coalesce((SELECT seq {from_clause} ORDER BY seq DESC LIMIT 1 OFFSET :last - 1), 0) ELSE 0 END"
        );
        let mut statement = self
            .connection
            .prepare(&format!("SELECT {COLUMNS} {from_clause} AND seq >= {first_seq} ORDER BY seq"))?;
        let mut rows = statement.query(named_params! {
            ":job": filter.job.as_ref().map(JobId::as_str),
            ":since": filter.since.map_or(i64::MIN, Timestamp::as_millisecond),
            ":until": filter.until.map_or(i64::MAX, Timestamp::as_millisecond),
            ":kind": filter.kind,
            ":decision": filter.decision,
            ":last": filter.last.unwrap_or(0),
        })?;
        while let Some(row) = rows.next()? {
            visit(parse_entry_row(row)?)?;
        }
        Ok(())
    }

    /// Writes the audit log as JSON Lines, followed by a trailer that contains the chain's head.
    pub(crate) fn export_audit_log(&self, output: &mut impl Write) -> Result<(), StoreError> {
        let _snapshot = self.connection.unchecked_transaction()?;
        let head = self.read_chain_head()?;
        let mut write_line = |text: String| writeln!(output, "{text}").map_err(StoreError::Output);
        self.visit_audit_entries(&AuditLogFilter::default(), |entry| {
            write_line(crate::text::format_json(&entry))
        })?;
        write_line(serde_json::to_string(&ExportTrailer::from_head(head))?)
    }

    /// The head is stored separately from the entries, so that the removal of trailing entries is
    /// detectable.
    fn read_chain_head(&self) -> Result<ChainHead, StoreError> {
        let mut statement =
            self.connection.prepare_cached("SELECT ledger_entries, ledger_hash FROM totals")?;
        Ok(statement.query_row([], |row| Ok(ChainHead { entry_count: row.get(0)?, hash: row.get(1)? }))?)
    }
}

fn parse_entry_row(row: &Row<'_>) -> Result<AuditLogEntry, StoreError> {
    // Content that is not valid JSON becomes a JSON string, which then fails the digest check.
    let parse_content =
        |text: &str| RawValue::from_string(text.into()).or_else(|_| serde_json::value::to_raw_value(text));
    // Invalid UTF-8 is escaped, and also fails the verification.
    let read_text = |column: usize| {
        let bytes = row.get_ref(column)?.as_bytes_or_null().map_err(rusqlite::Error::from)?;
        let decode_text = |bytes: &[u8]| {
            str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), Into::into)
        };
        Ok::<_, StoreError>(bytes.map(decode_text))
    };
    Ok(AuditLogEntry {
        seq: row.get(0)?,
        time: convert_to_timestamp(row.get(1)?),
        job: read_text(2)?.unwrap_or_default(),
        r#type: read_text(3)?.unwrap_or_default(),
        approval: read_text(4)?,
        kind: read_text(5)?,
        decision: read_text(6)?,
        by: read_text(7)?,
        erased: row.get(8)?,
        digest: read_text(9)?.unwrap_or_default(),
        hash: read_text(10)?.unwrap_or_default(),
        salt: read_text(11)?,
        content: read_text(12)?.as_deref().map(parse_content).transpose()?,
    })
}
