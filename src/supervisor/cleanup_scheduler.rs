//! Runs cleanup passes in the background, one at a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};

#[derive(PartialEq)]
enum CleanupRequest {
    Pass,
    FirstPass,
    Finish,
}

/// Requests cleanup passes. A request after [`Self::finish_passes`] has returned is ignored.
#[derive(Clone)]
pub(super) struct CleanupScheduler {
    sender: mpsc::UnboundedSender<CleanupRequest>,
    abort_signal: Arc<Notify>,
}

/// Receives cleanup requests, and runs the passes.
pub(super) struct CleanupWorker {
    receiver: mpsc::UnboundedReceiver<CleanupRequest>,
    abort_signal: Arc<Notify>,
}

pub(super) fn create_cleanup_channel() -> (CleanupScheduler, CleanupWorker) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let abort_signal = Arc::new(Notify::new());
    (
        CleanupScheduler { sender, abort_signal: abort_signal.clone() },
        CleanupWorker { receiver, abort_signal },
    )
}

impl CleanupScheduler {
    /// Requests a cleanup pass. Requests that arrive during a pass are coalesced into one subsequent pass.
    pub(super) fn request_pass(&self) {
        _ = self.sender.send(CleanupRequest::Pass);
    }

    /// Requests a pass unless a pass has already run. A terminal command thus cleans up while its job runs,
    /// because the shutdown timeout is short.
    pub(super) fn request_first_pass(&self) {
        _ = self.sender.send(CleanupRequest::FirstPass);
    }

    /// Waits for the requested passes, and aborts them after `timeout`. The next supervisor continues them.
    pub(super) async fn finish_passes(&self, timeout: Duration) {
        _ = self.sender.send(CleanupRequest::Finish);
        if tokio::time::timeout(timeout, self.sender.closed()).await.is_err() {
            self.abort_signal.notify_one();
            self.sender.closed().await;
        }
    }
}

impl CleanupWorker {
    /// `run_pass` receives whether this is the first pass, and returns whether there was a store to clean.
    pub(super) async fn run_passes<F: Future<Output = bool>>(mut self, mut run_pass: impl FnMut(bool) -> F) {
        let passes = async {
            let mut has_run = false;
            let mut is_finishing = false;
            let mut requests = Vec::new();
            while self.receiver.recv_many(&mut requests, usize::MAX).await > 0 {
                is_finishing |= requests.contains(&CleanupRequest::Finish);
                let needs_first_pass = !has_run && requests.contains(&CleanupRequest::FirstPass);
                if needs_first_pass || requests.contains(&CleanupRequest::Pass) {
                    has_run |= run_pass(!has_run).await;
                }
                if is_finishing && self.receiver.is_empty() {
                    return;
                }
                requests.clear();
            }
        };
        tokio::select! {
            () = passes => {}
            () = self.abort_signal.notified() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG_TIMEOUT: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn worker_merges_requests_that_arrive_during_a_pass() {
        let (scheduler, worker) = create_cleanup_channel();
        let mut passes = Vec::new();
        scheduler.request_pass();
        let work = worker.run_passes(|is_first_pass| {
            passes.push(is_first_pass);
            if is_first_pass {
                scheduler.request_pass();
                scheduler.request_pass();
            }
            async { true }
        });
        tokio::join!(work, scheduler.finish_passes(LONG_TIMEOUT));
        assert_eq!(passes, [true, false]);
    }

    #[tokio::test]
    async fn worker_repeats_first_pass_only_until_a_store_exists() {
        let (scheduler, worker) = create_cleanup_channel();
        let mut passes = Vec::new();
        scheduler.request_first_pass();
        let work = worker.run_passes(|is_first_pass| {
            passes.push(is_first_pass);
            scheduler.request_first_pass();
            std::future::ready(passes.len() > 1)
        });
        tokio::join!(work, scheduler.finish_passes(LONG_TIMEOUT));
        assert_eq!(passes, [true, true]);
    }

    #[tokio::test]
    async fn worker_starts_no_pass_after_shutdown_timeout() {
        let (scheduler, worker) = create_cleanup_channel();
        let mut pass_count = 0;
        scheduler.request_pass();
        let work = worker.run_passes(|_| {
            pass_count += 1;
            scheduler.request_pass();
            std::future::pending()
        });
        tokio::join!(work, scheduler.finish_passes(Duration::ZERO));
        assert_eq!(pass_count, 1);
    }
}
