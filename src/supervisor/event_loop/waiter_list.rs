//! The callers that wait for a job.

use std::time::{Duration, Instant};

use super::command::JobReply;
use crate::api::{JobId, JobView, limits};
use crate::supervisor::types::{Reader, Until};

pub(crate) struct WaitRequest {
    pub job_id: JobId,
    pub reader: Reader,
    pub until: Until,
    pub timeout: Duration,
}

/// The state of the jobs, as a [`WaiterList`] reads and updates it.
pub(super) trait WaitTarget {
    /// Lists the roots of the jobs that have a request of which the lead has not been notified.
    fn list_unnotified_roots(&self) -> Vec<JobId>;
    fn find_root(&self, job_id: &JobId) -> JobId;
    /// Returns whether the job has completed or meets `request.until`, or `None` if it is not in memory.
    fn is_wait_satisfied(&self, request: &WaitRequest) -> Option<bool>;
    fn prepare_view(&mut self, request: &WaitRequest, now: Instant) -> Option<JobView>;
    /// Records that the lead has received a view of `job_id` that names `attention_ids`.
    fn mark_view_delivered(&mut self, job_id: &JobId, attention_ids: &[JobId]);
}

#[derive(Default)]
pub(super) struct WaiterList {
    waiters: Vec<Waiter>,
}

struct Waiter {
    request: WaitRequest,
    deadline: Instant,
    reply: JobReply<JobView>,
}

impl WaiterList {
    pub(super) fn add_waiter(&mut self, request: WaitRequest, reply: JobReply<JobView>, now: Instant) {
        let deadline = now + request.timeout.min(limits::NO_TIMEOUT);
        self.waiters.push(Waiter { request, deadline, reply });
    }

    pub(super) fn find_deadline(&self) -> Option<Instant> {
        self.waiters.iter().map(|waiter| waiter.deadline).min()
    }

    /// Replies to each waiter whose condition is met or whose deadline has passed.
    pub(super) fn wake_ready(&mut self, jobs: &mut impl WaitTarget, now: Instant) {
        self.waiters.retain(|waiter| !waiter.reply.is_closed());
        if self.waiters.is_empty() {
            return;
        }
        let unnotified_ids = jobs.list_unnotified_roots();
        for waiter in std::mem::take(&mut self.waiters) {
            let request = &waiter.request;
            let Some(is_satisfied) = jobs.is_wait_satisfied(request) else {
                _ = waiter.reply.send(None);
                continue;
            };
            let mut attention_ids = Vec::new();
            if request.reader == Reader::Lead && !unnotified_ids.is_empty() {
                let root_id = jobs.find_root(&request.job_id);
                let other_ids = unnotified_ids.iter().filter(|id| **id != root_id);
                attention_ids.extend(other_ids.take(limits::MAX_ATTENTION_JOB_COUNT).cloned());
            }
            let needs_attention = request.until == Until::Needed && !attention_ids.is_empty();
            if !is_satisfied && !needs_attention && waiter.deadline > now {
                self.waiters.push(waiter);
                continue;
            }
            let view = jobs.prepare_view(request, now);
            let view = view.map(|view| JobView { attention: attention_ids.clone(), ..view });
            if waiter.reply.send(view).is_ok() && request.reader == Reader::Lead {
                jobs.mark_view_delivered(&request.job_id, &attention_ids);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;
    use crate::api::{SessionId, Status};

    const TIMEOUT: Duration = Duration::from_secs(10);

    #[derive(Default)]
    struct FakeJobs {
        is_missing: bool,
        is_satisfied: bool,
        unnotified_ids: Vec<JobId>,
        delivered_ids: Vec<JobId>,
    }

    impl WaitTarget for FakeJobs {
        fn list_unnotified_roots(&self) -> Vec<JobId> {
            self.unnotified_ids.clone()
        }

        fn find_root(&self, job_id: &JobId) -> JobId {
            job_id.clone()
        }

        fn is_wait_satisfied(&self, _request: &WaitRequest) -> Option<bool> {
            if self.is_missing { None } else { Some(self.is_satisfied) }
        }

        fn prepare_view(&mut self, request: &WaitRequest, _now: Instant) -> Option<JobView> {
            Some(JobView::new(request.job_id.clone(), SessionId::random(), Status::Running))
        }

        fn mark_view_delivered(&mut self, job_id: &JobId, _attention_ids: &[JobId]) {
            self.delivered_ids.push(job_id.clone());
        }
    }

    fn add_waiter(
        waiters: &mut WaiterList,
        job_id: &JobId,
        reader: Reader,
        now: Instant,
    ) -> oneshot::Receiver<Option<JobView>> {
        let (reply, response) = oneshot::channel();
        let request = WaitRequest { job_id: job_id.clone(), reader, until: Until::Needed, timeout: TIMEOUT };
        waiters.add_waiter(request, reply, now);
        response
    }

    #[test]
    fn waiter_wakes_at_deadline() {
        let mut waiters = WaiterList::default();
        let now = Instant::now();
        let mut response = add_waiter(&mut waiters, &JobId::random(), Reader::Passing, now);
        waiters.wake_ready(&mut FakeJobs::default(), now);
        assert!(response.try_recv().is_err());
        assert_eq!(waiters.find_deadline(), Some(now + TIMEOUT));
        waiters.wake_ready(&mut FakeJobs::default(), now + TIMEOUT);
        assert!(response.try_recv().unwrap().is_some());
        assert_eq!(waiters.find_deadline(), None);
    }

    #[test]
    fn waiter_receives_none_when_job_is_not_in_memory() {
        let mut waiters = WaiterList::default();
        let now = Instant::now();
        let mut response = add_waiter(&mut waiters, &JobId::random(), Reader::Lead, now);
        waiters.wake_ready(&mut FakeJobs { is_missing: true, ..FakeJobs::default() }, now);
        assert!(response.try_recv().unwrap().is_none());
    }

    #[test]
    fn request_of_other_job_wakes_only_the_lead() {
        let mut waiters = WaiterList::default();
        let now = Instant::now();
        let job_id = JobId::random();
        let other_id = JobId::random();
        let mut lead_response = add_waiter(&mut waiters, &job_id, Reader::Lead, now);
        let mut observer_response = add_waiter(&mut waiters, &job_id, Reader::Passing, now);
        let mut jobs = FakeJobs { unnotified_ids: vec![job_id, other_id.clone()], ..FakeJobs::default() };
        waiters.wake_ready(&mut jobs, now);
        assert_eq!(lead_response.try_recv().unwrap().unwrap().attention, [other_id]);
        assert!(observer_response.try_recv().is_err());
    }

    #[test]
    fn view_counts_as_delivered_only_when_lead_receives_it() {
        let mut waiters = WaiterList::default();
        let now = Instant::now();
        let received_id = JobId::random();
        drop(add_waiter(&mut waiters, &JobId::random(), Reader::Lead, now));
        let _observer_response = add_waiter(&mut waiters, &JobId::random(), Reader::Passing, now);
        let _lead_response = add_waiter(&mut waiters, &received_id, Reader::Lead, now);
        let mut jobs = FakeJobs { is_satisfied: true, ..FakeJobs::default() };
        waiters.wake_ready(&mut jobs, now);
        assert_eq!(jobs.delivered_ids, [received_id]);
    }
}
