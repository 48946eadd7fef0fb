//! Reads copilot-flow's memory database without modifying it.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, Row};

use crate::api::{Code, Memory, Result};

pub(crate) struct FlowEntry {
    pub namespace: String,
    pub key: String,
    /// The converted entry, or the reason why the row cannot be converted.
    pub memory: Result<Memory, String>,
}

/// Returns the entries, oldest first. `path` must be absolute.
pub(crate) fn read_flow_memory(path: &Path) -> Result<Vec<FlowEntry>> {
    let read_entries = || -> Result<_, Box<dyn std::error::Error>> {
        let mut uri = url::Url::from_file_path(path).map_err(|()| "the database path must be absolute")?;
        // Without `immutable`, SQLite creates a write-ahead log even for a reader. An existing log contains
        // the latest entries, so it must be read.
        if !path.with_file_name(format!("{}-wal", path.file_name().unwrap_or_default().display())).exists() {
            uri.set_query(Some("immutable=1"));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = Connection::open_with_flags(uri.as_str(), flags)?;
        let mut statement = connection.prepare("SELECT * FROM entries ORDER BY created_at, rowid")?;
        let entries = statement.query_map([], |row| {
            let memory = parse_memory_row(row).map_err(|error| error.to_string());
            Ok(FlowEntry { namespace: row.get("namespace")?, key: row.get("key")?, memory })
        })?;
        Ok(entries.collect::<rusqlite::Result<_>>()?)
    };
    read_entries().map_err(|error| {
        Code::InvalidArgument
            .error(format!("{} cannot be read as copilot-flow's memory: {error}.", path.display()))
    })
}

fn parse_memory_row(row: &Row<'_>) -> Result<Memory, Box<dyn std::error::Error>> {
    let parse_time = |milliseconds: f64| Timestamp::from_millisecond(milliseconds as i64);
    Ok(Memory {
        key: row.get("key")?,
        value: row.get("value")?,
        // Older databases have no `type` and `importance` columns.
        kind: serde_json::from_value(row.get("type").unwrap_or(String::from("fact")).into())?,
        importance: row
            .get("importance")
            .map_or(Memory::DEFAULT_IMPORTANCE, |importance: f64| importance.round().clamp(1.0, 5.0) as u8),
        tags: serde_json::from_str(&row.get::<_, String>("tags")?)?,
        stored: parse_time(row.get("created_at")?)?,
        expires: row.get::<_, Option<f64>>("expires_at")?.map(parse_time).transpose()?,
    })
}
