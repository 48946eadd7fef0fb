//! Serializes the approved edits to each path, across all jobs.

use std::sync::Arc;
use std::time::Instant;

use super::{Request, UncommittedApproval};
use crate::api::{ApprovalId, JobId, limits};

#[derive(Default)]
pub(crate) struct EditLocks {
    locks: Vec<EditLock>,
    queue: Vec<(JobId, UncommittedApproval)>,
}

struct EditLock {
    job_id: JobId,
    approval_id: ApprovalId,
    request: Arc<Request>,
    /// `None` until the allow response is sent.
    expires_at: Option<Instant>,
}

impl EditLocks {
    pub(crate) fn enqueue_approval(&mut self, job_id: JobId, approval: UncommittedApproval) {
        self.queue.push((job_id, approval));
    }

    /// Removes the queued approvals whose paths are unlocked, and locks those paths.
    pub(crate) fn take_ready(&mut self, now: Instant) -> Vec<(JobId, UncommittedApproval)> {
        self.locks.retain(|lock| lock.expires_at.is_none_or(|expires_at| expires_at > now));
        let locks = &mut self.locks;
        let ready = self.queue.extract_if(.., |(job_id, UncommittedApproval { id, request, .. })| {
            let is_conflicting = |lock: &EditLock| {
                lock.request
                    .iter_edited_paths()
                    .any(|locked_path| request.iter_edited_paths().any(|path| path == locked_path))
            };
            if locks.iter().any(is_conflicting) {
                return false;
            }
            if request.is_edit() {
                locks.push(EditLock {
                    job_id: job_id.clone(),
                    approval_id: id.clone(),
                    request: request.clone(),
                    expires_at: None,
                });
            }
            true
        });
        ready.collect()
    }

    pub(crate) fn start_lock_timeout(&mut self, approval_id: &ApprovalId, now: Instant) {
        if let Some(lock) = self.locks.iter_mut().find(|lock| lock.approval_id == *approval_id) {
            lock.expires_at = Some(now + limits::EDIT_LOCK_TIMEOUT);
        }
    }

    /// Releases the lock or queue entry of an edit that has completed or will never run.
    pub(crate) fn release_lock(&mut self, approval_id: &ApprovalId) {
        self.locks.retain(|lock| lock.approval_id != *approval_id);
        self.queue.retain(|(_, approval)| approval.id != *approval_id);
    }

    pub(crate) fn release_job(&mut self, job_id: &JobId) {
        self.locks.retain(|lock| lock.job_id != *job_id);
    }

    pub(crate) fn get_deadline(&self) -> Option<Instant> {
        self.locks.iter().filter_map(|lock| lock.expires_at).min()
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};
    use std::time::Duration;

    use super::*;
    use crate::api::{Decider, Kind};
    use crate::gate::{ApprovalOutcome, JobEvent, Target};

    fn build_id<T: From<String>>(name: &str) -> T {
        name.to_owned().into()
    }

    /// Queues each `(name, kind, paths)` for a separate job, whose ID is also `name`.
    fn build_queue(requests: &[(&str, Kind, &[&str])]) -> EditLocks {
        let mut locks = EditLocks::default();
        let build_target = |path: PathBuf| Target::new(path.clone(), false, path, Path::new("/"));
        for &(name, kind, paths) in requests {
            let targets = paths.iter().map(PathBuf::from).map(build_target).collect();
            let request = Arc::new(Request { kind, targets, ..Request::default() });
            let event = JobEvent::build_decision(
                build_id(name),
                &request,
                ApprovalOutcome::Allow,
                Decider::Lead,
                None,
            );
            locks
                .enqueue_approval(build_id(name), UncommittedApproval { id: build_id(name), request, event });
        }
        locks
    }

    fn take_ready_ids(locks: &mut EditLocks, now: Instant) -> String {
        locks.take_ready(now).iter().map(|(_, approval)| approval.id.as_str()).collect()
    }

    #[test]
    fn edit_waits_only_for_edits_to_the_same_paths() {
        let now = Instant::now();
        let mut locks = build_queue(&[
            ("a", Kind::Edit, &["/x", "/y"]),
            ("b", Kind::Edit, &["/z"]),
            ("c", Kind::Read, &["/x"]),
            ("d", Kind::Delete, &["/y"]),
            ("e", Kind::Edit, &["/y"]),
            ("f", Kind::Edit, &["/z"]),
        ]);
        assert_eq!(take_ready_ids(&mut locks, now), "abc");
        locks.start_lock_timeout(&build_id("c"), now);
        assert_eq!(locks.get_deadline(), None);
        locks.release_lock(&build_id("d"));
        assert_eq!(take_ready_ids(&mut locks, now), "");
        locks.release_lock(&build_id("a"));
        assert_eq!(take_ready_ids(&mut locks, now), "e");
        locks.release_job(&build_id("b"));
        assert_eq!(take_ready_ids(&mut locks, now), "f");
    }

    #[test]
    fn lock_timeout_starts_when_allow_is_sent() {
        let start = Instant::now();
        let mut locks = build_queue(&[("a", Kind::Edit, &["/x"]), ("b", Kind::Edit, &["/x"])]);
        assert_eq!(take_ready_ids(&mut locks, start), "a");
        let sent_at = start + 2 * limits::EDIT_LOCK_TIMEOUT;
        assert_eq!(take_ready_ids(&mut locks, sent_at), "");
        locks.start_lock_timeout(&build_id("a"), sent_at);
        let expires_at = sent_at + limits::EDIT_LOCK_TIMEOUT;
        assert_eq!(locks.get_deadline(), Some(expires_at));
        assert_eq!(take_ready_ids(&mut locks, expires_at - Duration::from_millis(1)), "");
        assert_eq!(take_ready_ids(&mut locks, expires_at), "b");
    }
}
