//! Serializes starts that have the same request ID, so that a retry finds the first start's job.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

#[derive(Clone, Default)]
pub(crate) struct RequestIdLocks(Arc<Mutex<HashMap<String, Weak<AsyncMutex<()>>>>>);

impl RequestIdLocks {
    pub(super) async fn acquire_lock(&self, request_id: &str) -> OwnedMutexGuard<()> {
        self.find_or_create_lock(request_id).lock_owned().await
    }

    fn find_or_create_lock(&self, request_id: &str) -> Arc<AsyncMutex<()>> {
        let mut locks = self.0.lock().expect("the mutex is not poisoned");
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(request_id).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(request_id.into(), Arc::downgrade(&lock));
        lock
    }
}
