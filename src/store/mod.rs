//! The SQLite database in the state directory, and the thread that runs all operations on it.

mod audit_log;
mod database;
mod disk_usage;
mod errors;
mod file;
mod flow_memory;
mod identity;
mod jobs;
mod lists;
mod locks;
mod memory;
mod recovery;
mod retention;
mod retry_queue;
mod routes;
mod streams;
mod usage;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub(crate) use audit_log::{AuditLogEntry, AuditLogFilter, VerificationReport, verify_export_file};
pub(crate) use database::Database;
pub(crate) use disk_usage::{SessionStatus, SessionUsage};
pub(crate) use errors::StoreError;
pub(crate) use flow_memory::{FlowEntry, read_flow_memory};
pub(crate) use jobs::{JobCompletion, NewJob, StoredSession};
pub(crate) use locks::{InstanceLock, SessionLock, list_instance_directories};
pub(crate) use retry_queue::DeferredWrite;
pub(crate) use streams::JobStream;
use tokio::sync::oneshot;

use crate::api::{Code, Result, limits};

/// Interval between retries of deferred writes while the queue is idle.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

type StoreOperation = Box<dyn FnOnce(&mut LazyDatabase) + Send>;

/// A handle to the store's thread. Operations run in submission order, so a read sees every earlier write.
#[derive(Clone)]
pub(crate) struct Store {
    queue: mpsc::Sender<StoreOperation>,
    queued_count: Arc<AtomicUsize>,
}

/// Opens the database on first use, and again after a failure, because the user may have fixed the cause.
struct LazyDatabase {
    state_directory: PathBuf,
    database: Option<Database>,
}

impl Store {
    pub(crate) fn new(state_directory: PathBuf) -> Self {
        let (queue, receiver) = mpsc::channel::<StoreOperation>();
        let queued_count = Arc::new(AtomicUsize::new(0));
        let store = Self { queue, queued_count: queued_count.clone() };
        std::thread::spawn(move || {
            let mut lazy_database = LazyDatabase { state_directory, database: None };
            loop {
                let has_deferred_writes = lazy_database.find_unflushed_database().is_some();
                let timeout = if has_deferred_writes { RETRY_INTERVAL } else { limits::NO_TIMEOUT };
                match receiver.recv_timeout(timeout) {
                    Ok(operation) => {
                        operation(&mut lazy_database);
                        queued_count.fetch_sub(1, Ordering::Relaxed);
                    }
                    Err(mpsc::RecvTimeoutError::Timeout) => lazy_database.try_flush_retry_queue(),
                    Err(mpsc::RecvTimeoutError::Disconnected) => break,
                }
            }
        });
        store
    }

    /// Queues `operation`, and calls `callback` with its result on the store's thread.
    pub(crate) fn post_operation<T>(
        &self,
        operation: impl FnOnce(&mut Database) -> Result<T, StoreError> + Send + 'static,
        callback: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        self.enqueue_operation(Box::new(|lazy_database| callback(lazy_database.run_operation(operation))));
    }

    /// Queues `operation` immediately, without waiting for the returned future to be polled.
    pub(crate) fn run_operation<T, F>(&self, operation: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Database) -> Result<T, StoreError> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.post_operation(operation, |result| _ = sender.send(result));
        async {
            receiver.await.unwrap_or_else(|_| {
                Err(Code::StorageError.error("The store's thread has stopped. Restart the server."))
            })
        }
    }

    /// Drops `guard` only after all queued operations have run, so that a slow disk applies backpressure.
    pub(crate) fn retain_until_flushed(&self, guard: impl Send + 'static) {
        if self.queued_count.load(Ordering::Relaxed) > 0 {
            self.enqueue_operation(Box::new(|_| drop(guard)));
        }
    }

    /// Runs the queued operations, then closes the database and releases its locks.
    pub(crate) async fn close_database(&self) {
        let (sender, receiver) = oneshot::channel::<()>();
        self.enqueue_operation(Box::new(|lazy_database| {
            if let Some(database) = lazy_database.database.take()
                && let Err(error) = database.flush_retry_queue()
            {
                let error = error.into_api_error(&lazy_database.state_directory);
                tracing::error!("deferred writes are lost at shutdown: {error}");
            }
            drop(sender);
        }));
        _ = receiver.await;
    }

    fn enqueue_operation(&self, operation: StoreOperation) {
        self.queued_count.fetch_add(1, Ordering::Relaxed);
        // Sending fails only after the thread has panicked, which `run_operation` reports.
        _ = self.queue.send(operation);
    }
}

impl LazyDatabase {
    fn run_operation<T>(
        &mut self,
        operation: impl FnOnce(&mut Database) -> Result<T, StoreError>,
    ) -> Result<T> {
        self.try_flush_retry_queue();
        let mut database =
            self.database.take().map_or_else(|| Database::open_directory(&self.state_directory), Ok)?;
        let result = operation(&mut database).map_err(|error| error.into_api_error(&self.state_directory));
        // A read-only connection is not reused, because the database may be writable by the next operation.
        if !database.is_read_only {
            self.database = Some(database);
        }
        result
    }

    fn find_unflushed_database(&self) -> Option<&Database> {
        self.database.as_ref().filter(|database| database.has_deferred_writes())
    }

    /// Flushes the deferred writes so that reads include them. After a failure, the writes stay queued.
    fn try_flush_retry_queue(&self) {
        if let Some(database) = self.find_unflushed_database()
            && let Err(error) = database.run_with_short_timeout(|| database.flush_retry_queue())
        {
            tracing::debug!("cannot flush the deferred writes yet: {error}");
        }
    }
}
