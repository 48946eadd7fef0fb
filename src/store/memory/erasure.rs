//! Erases deleted entries from the store's files. FTS5's `secure-delete` option covers the two indexes.

use crate::store::database::get_now_ms;
use crate::store::{Database, StoreError, locks, retention};

impl Database {
    pub(crate) fn erase_expired_memory(&self) -> Result<(), StoreError> {
        if self
            .connection
            .prepare_cached("SELECT 1 FROM memories WHERE expires <= ?")?
            .exists([get_now_ms()])?
        {
            self.edit_memory(|| Ok(0))?;
        }
        Ok(())
    }

    /// Deletes the expired entries and runs `edit` in one transaction, then empties the write-ahead log if
    /// anything was deleted. `edit` returns the number of entries that it deleted.
    pub(super) fn edit_memory(
        &self,
        edit: impl FnOnce() -> Result<usize, StoreError>,
    ) -> Result<(), StoreError> {
        self.open_files.check_identities()?;
        let _lock = locks::acquire_lock(&self.state_directory)?;
        let deleted_count = self.run_write(|| {
            let mut delete_expired =
                self.connection.prepare_cached("DELETE FROM memories WHERE expires <= ?")?;
            let deleted_count = delete_expired.execute([get_now_ms()])? + edit()?;
            if deleted_count > 0 {
                retention::mark_unscrubbed(&self.state_directory)?;
            }
            Ok(deleted_count)
        })?;
        if deleted_count > 0
            && let Err(error) = retention::scrub_files(&self.connection, &self.state_directory)
        {
            // The transaction is committed, and the marker file makes the next cleanup retry the erasure.
            tracing::warn!("cannot overwrite deleted memory entries yet: {error}");
        }
        Ok(())
    }
}
