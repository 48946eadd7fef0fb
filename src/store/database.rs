//! A connection to the store, and its transactions.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::identity::OpenFiles;
use super::retry_queue::RetryQueue;
use super::{InstanceLock, StoreError, file};
use crate::api::Result;

pub(crate) struct Database {
    pub(super) connection: Connection,
    pub(super) open_files: OpenFiles,
    pub(super) state_directory: PathBuf,
    /// `None` until this process registers as a supervisor.
    pub(super) instance_lock: Option<InstanceLock>,
    pub(super) retry_queue: RefCell<RetryQueue>,
    /// Set if the database does not exist yet, or could not be opened for writing.
    pub(super) is_read_only: bool,
}

impl Database {
    /// Opens the store without creating files. A missing database is empty until [`Self::register_instance`].
    pub(crate) fn open_directory(directory: &Path) -> Result<Self> {
        let database =
            Self::connect_with_fallback(directory).map_err(|error| error.into_api_error(directory))?;
        database.try_recover_interrupted_jobs();
        Ok(database)
    }

    /// Falls back to a read-only connection, so that the history is readable on a full or read-only disk.
    fn connect_with_fallback(directory: &Path) -> Result<Self, StoreError> {
        let build_read_only = |connection| Self {
            connection,
            open_files: OpenFiles::default(),
            state_directory: directory.into(),
            instance_lock: None,
            retry_queue: RefCell::default(),
            is_read_only: true,
        };
        if !Self::is_present_in(directory) {
            return Ok(build_read_only(file::create_empty_database()?));
        }
        match file::connect_read_write(directory) {
            Ok(connection) => Ok(Self {
                open_files: OpenFiles::read_identities(directory)?,
                is_read_only: false,
                ..build_read_only(connection)
            }),
            Err(error) if error.is_transient() => {
                file::connect_read_only(directory).map(build_read_only).ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the database exists. Returns `true` on an I/O error, so that opening it reports the error.
    pub(crate) fn is_present_in(directory: &Path) -> bool {
        file::build_database_path(directory).try_exists().unwrap_or(true)
    }

    pub(crate) fn check_integrity(&self) -> Result<(), StoreError> {
        self.run_write(|| {
            Ok(self.connection.execute("UPDATE totals SET content_bytes = content_bytes", [])?)
        })?;
        match self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            report if report == "ok" => Ok(()),
            report => Err(rusqlite::Error::SqliteFailure(
                rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT),
                Some(report),
            )
            .into()),
        }
    }

    pub(super) fn ensure_writable(&mut self) -> Result<(), StoreError> {
        if self.is_read_only {
            // The read-only connection is closed first. SQLite would otherwise share its read-only WAL index
            // with the new connection.
            self.connection = file::create_empty_database()?;
            file::create_database_if_absent(&self.state_directory)?;
            let connection = file::connect_read_write(&self.state_directory)?;
            self.open_files = OpenFiles::read_identities(&self.state_directory)?;
            self.connection = connection;
            self.is_read_only = false;
        }
        Ok(())
    }

    pub(super) fn run_with_short_timeout<T>(
        &self,
        operation: impl FnOnce() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        file::run_with_short_timeout(&self.connection, operation)
    }

    /// Runs `operation` in a transaction, after all deferred writes, so that writes stay in order.
    pub(super) fn run_write<T>(
        &self,
        operation: impl FnOnce() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.flush_retry_queue()?;
        self.run_transaction(operation)
    }

    /// Runs `operation` in a transaction that acquires the write lock immediately.
    pub(super) fn run_transaction<T>(
        &self,
        operation: impl FnOnce() -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        self.open_files.check_identities()?;
        let result = operation()?;
        transaction.commit()?;
        Ok(result)
    }
}

pub(super) fn get_now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub(super) fn convert_to_timestamp(milliseconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}
