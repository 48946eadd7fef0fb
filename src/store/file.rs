//! Creates, opens and migrates the database file.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

use super::memory::ngram_index;
use super::{StoreError, locks, retention};
use crate::os::files;

const DATABASE_FILE_NAME: &str = "store.sqlite";
/// The schema version of a database is the number of these migrations that were applied to it.
const MIGRATIONS: [&str; 6] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
    concat!(
        include_str!("migrations/6.sql"),
        include_str!("migrations/6_erasure.sql"),
        include_str!("migrations/6_disk_usage.sql")
    ),
];
/// The latest schema version that recreates the n-gram index, which SQL alone cannot populate.
const NGRAM_INDEX_VERSION: usize = 6;
/// The oldest schema version that can be read without a migration.
const MIN_READABLE_VERSION: usize = 5;
/// Shadows the `usage` table of a format 5 database with a view that has the columns of format 6.
/// The view is in memory, because the disk may be full.
const FORMAT_5_VIEWS_SQL: &str = "PRAGMA temp_store = MEMORY;
    CREATE TEMP VIEW usage AS SELECT rowid AS rowid, *, NULL AS nano_credits, NULL AS cost, NULL AS currency FROM main.usage;
    PRAGMA query_only = ON";
/// Maximum time to wait for another process's write or directory lock.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const SHORT_BUSY_TIMEOUT: Duration = Duration::from_millis(50);
/// The size of an SQLite file's header.
pub(super) const HEADER_BYTES: u64 = 100;

pub(super) fn build_database_path(directory: &Path) -> PathBuf {
    directory.join(DATABASE_FILE_NAME)
}

pub(super) fn build_sidecar_path(directory: &Path, suffix: &str) -> PathBuf {
    directory.join(format!("{DATABASE_FILE_NAME}-{suffix}"))
}

/// Builds the database under a temporary name and renames it, so that an empty file always means corruption.
pub(super) fn create_database_if_absent(directory: &Path) -> Result<(), StoreError> {
    files::create_private_directory(directory)?;
    let directory_lock = locks::acquire_lock(directory)?;
    if build_database_path(directory).try_exists()? {
        return Ok(());
    }
    // SQLite would replay the write-ahead log of a deleted database into the new database.
    for suffix in ["new", "new-wal", "new-shm", "wal", "shm"] {
        files::remove_path(&build_sidecar_path(directory, suffix))?;
    }
    let temporary_path = build_sidecar_path(directory, "new");
    // SQLite creates the `-wal` and `-shm` files with the mode of this file.
    let file = File::options().write(true).create_new(true).mode(0o600).open(&temporary_path)?;
    let connection = Connection::open(&temporary_path)?;
    connection.execute_batch(
        "PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = MEMORY",
    )?;
    run_migrations(&connection)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.close().map_err(|(_, error)| error)?;
    file.sync_all()?;
    fs::rename(temporary_path, build_database_path(directory))?;
    Ok(directory_lock.sync_all()?)
}

/// Runs `operation` with `SHORT_BUSY_TIMEOUT` instead of `BUSY_TIMEOUT`.
pub(super) fn run_with_short_timeout<T>(
    connection: &Connection,
    operation: impl FnOnce() -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    connection.busy_timeout(SHORT_BUSY_TIMEOUT)?;
    let result = operation();
    connection.busy_timeout(BUSY_TIMEOUT)?;
    result
}

pub(super) fn connect_read_write(directory: &Path) -> Result<Connection, StoreError> {
    files::create_private_directory(directory)?;
    let connection = open_connection(directory, "mode=rw")?;
    // `secure_delete` overwrites deleted content. On macOS, a sync reaches the disk only with `fullfsync`.
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216")?;
    if read_schema_version(&connection)? < MIGRATIONS.len() {
        // A migration can erase content, which then remains in the old pages until a checkpoint.
        let _lock = locks::acquire_lock(directory)?;
        retention::mark_unscrubbed(directory)?;
        run_migrations(&connection)?;
        if let Err(error) = retention::scrub_files(&connection, directory) {
            tracing::warn!(
                "the checkpoint after the migration of the store in {} is deferred: {error}",
                directory.display()
            );
        }
    }
    Ok(connection)
}

/// Connects without creating the WAL index, which a full or read-only disk cannot store. Returns `None` on
/// any failure, because the caller reports the error of the read-write connection.
pub(super) fn connect_read_only(directory: &Path) -> Option<Connection> {
    let has_log = || fs::metadata(build_sidecar_path(directory, "wal")).is_ok_and(|log| log.len() > 0);
    let connection = match open_connection(directory, "mode=ro&readonly_shm=1") {
        // Without a write-ahead log, the main file contains the entire database.
        Err(_) if !has_log() => open_connection(directory, "mode=ro&immutable=1").ok()?,
        result => result.ok()?,
    };
    match read_schema_version(&connection).ok()? {
        ..MIN_READABLE_VERSION => return None,
        5 => connection.execute_batch(FORMAT_5_VIEWS_SQL).ok()?,
        _ => {}
    }
    Some(connection)
}

/// Creates an empty, read-only, in-memory database, which substitutes for a store that does not exist yet.
pub(super) fn create_empty_database() -> Result<Connection, StoreError> {
    let connection = Connection::open_in_memory()?;
    run_migrations(&connection)?;
    connection.pragma_update(None, "query_only", true)?;
    Ok(connection)
}

/// Opens the database with the URI query `options`. Fails if its schema version is not supported.
fn open_connection(directory: &Path, options: &str) -> Result<Connection, StoreError> {
    let path = build_database_path(directory);
    // SQLite would treat an empty file as a new database, and delete its write-ahead log.
    if fs::metadata(&path)?.len() < HEADER_BYTES {
        return Err(StoreError::Truncated);
    }
    let encoded_path: String =
        path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_CREATE);
    let connection = Connection::open_with_flags(format!("file:{encoded_path}?{options}"), flags)
        // SQLite's message is dropped because it contains the percent-encoded path.
        .map_err(|error| match error {
            rusqlite::Error::SqliteFailure(code, _) => rusqlite::Error::SqliteFailure(code, None),
            error => error,
        })?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(48);
    match read_schema_version(&connection)? {
        0 => Err(StoreError::ForeignDatabase { path }),
        version if version > MIGRATIONS.len() => {
            Err(StoreError::UnsupportedFormat { path, version, max_version: MIGRATIONS.len() })
        }
        _ => Ok(connection),
    }
}

fn read_schema_version(connection: &Connection) -> rusqlite::Result<usize> {
    connection.pragma_query_value(None, "user_version", |row| Ok(row.get::<_, u32>(0)? as usize))
}

fn run_migrations(connection: &Connection) -> rusqlite::Result<()> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    // The version is read under the write lock, because another process may have migrated the database.
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(read_schema_version(connection)?) {
        transaction.execute_batch(migration)?;
        if index + 1 == NGRAM_INDEX_VERSION {
            ngram_index::index_all_entries(&transaction)?;
        }
        transaction.pragma_update(None, "user_version", index as u32 + 1)?;
    }
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Database;

    #[test]
    fn migration_builds_ngram_index_for_format_4_entries() {
        let directory = tempfile::tempdir().unwrap();
        let entry = "INSERT INTO namespaces VALUES (1, 'n');
            INSERT INTO memories VALUES ((1 << 32) + 1, 1, 'old', '認証はトークンを使う', 'fact', 3, '[]', 0, NULL);
            PRAGMA user_version = 4";
        let connection = Connection::open(build_database_path(directory.path())).unwrap();
        connection.execute_batch(&(MIGRATIONS[..4].concat() + entry)).unwrap();
        let results = Database::open_directory(directory.path())
            .unwrap()
            .search_memory("n", "トークン", 5, false)
            .unwrap();
        assert_eq!(results.iter().map(|entry| &entry.key).collect::<Vec<_>>(), ["old"]);
    }
}
