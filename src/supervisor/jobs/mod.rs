//! Operations on a job that has started: waiting, reading, deciding, steering and cancelling.

mod approver;
mod decisions;
mod progress;

use std::io;
use std::time::{Duration, Instant};

pub(crate) use approver::supervise_job;
pub use approver::{Approver, Choice};
pub(super) use decisions::{decide_requests, explain_unknown_approval};
pub use progress::Progress;
pub(crate) use progress::stream_progress;

use super::caller_identity::VerifiedDecider;
use super::event_loop::{Command, WaitRequest};
use super::ipc::{self, ControlRequest};
use super::services::Services;
use super::sessions;
use super::types::{Message, Reader, Until};
use crate::api::{ApprovalId, Code, Delivery, Error, JobId, JobView, Page, Result, SessionId, limits};
use crate::store::JobStream;

/// The interval between checks of a job's owner. An exiting supervisor closes its control socket before it
/// releases its lock.
const OWNER_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_OWNER_POLL_COUNT: usize = 50;

/// Waits for a job of any supervisor of the project.
pub(super) async fn wait_for_job(
    services: &Services,
    job_id: &JobId,
    reader: Reader,
    until: Until,
    timeout: Duration,
) -> Result<JobView> {
    let started_at = Instant::now();
    let mut poll_count = 0;
    loop {
        let timeout = timeout.saturating_sub(started_at.elapsed());
        let request = WaitRequest { job_id: job_id.clone(), reader, until: until.clone(), timeout };
        if let Some(view) = wait_for_local_job(services, request).await? {
            return Ok(view);
        }
        let stored_id = job_id.clone();
        let stored_job = services.store.run_operation(move |database| database.load_job(&stored_id)).await?;
        if stored_job.completion.is_some() || poll_count == MAX_OWNER_POLL_COUNT {
            return Ok(stored_job.build_view());
        }
        let request = ControlRequest::Wait { job: job_id.clone(), until: until.clone(), timeout };
        match ipc::send_request(&stored_job.owner_directory, &request, timeout).await {
            Ok(Ok(Some(view))) => return Ok(view),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Ok(stored_job.build_view()),
            _ => tokio::time::sleep(OWNER_POLL_INTERVAL).await,
        }
        poll_count += 1;
    }
}

/// Returns `None` if the job is not in this supervisor's memory.
pub(super) async fn wait_for_local_job(services: &Services, request: WaitRequest) -> Result<Option<JobView>> {
    services.event_loop.call_command(|reply| Command::Wait { request, reply }).await
}

/// Returns the job's current view for an observer.
pub(super) async fn read_view(services: &Services, job_id: &JobId) -> Result<JobView> {
    wait_for_job(services, job_id, Reader::Passing, Until::Ended, Duration::ZERO).await
}

pub(super) async fn cancel_job(services: &Services, job_id: &JobId, reader: Reader) -> Result<JobView> {
    services.event_loop.send_command(Command::CancelJob { job_id: job_id.clone() });
    let request =
        WaitRequest { job_id: job_id.clone(), reader, until: Until::Ended, timeout: limits::NO_TIMEOUT };
    if let Some(view) = wait_for_local_job(services, request).await? {
        return Ok(view);
    }
    let view = wait_for_job(services, job_id, reader, Until::Ended, Duration::ZERO).await?;
    if view.status.has_ended() { Ok(view) } else { Err(build_remote_job_error(job_id)) }
}

pub(super) async fn cancel_and_close_session(services: &Services, session_id: &SessionId) -> Result<()> {
    let build_command = |reply| Command::FindSessionJob { session_id: session_id.clone(), reply };
    if let Some(job_id) = services.event_loop.call_command(build_command).await? {
        cancel_job(services, &job_id, Reader::Passing).await?;
    }
    sessions::close_idle_session(services, session_id).await
}

pub(super) async fn send_message(
    services: &Services,
    job_id: &JobId,
    message: Message,
    sender: VerifiedDecider,
) -> Result<Delivery> {
    if message.text.trim().is_empty() || message.text.len() > limits::MAX_REASON_BYTES {
        return Err(Code::InvalidArgument.error(format!(
            "A message must have from 1 to {} bytes and must not be blank; received {} bytes. Put long text in a \
             file, and name that file.",
            limits::MAX_REASON_BYTES,
            message.text.len()
        )));
    }
    let build_command = |reply| Command::Tell { job_id: job_id.clone(), message, sender, reply };
    if let Some(result) = services.event_loop.call_command(build_command).await? {
        return result;
    }
    match services.load_job(job_id).await?.completion {
        Some(_) => Err(Error::build_undelivered_error()),
        None => Err(build_remote_job_error(job_id)),
    }
}

pub(super) async fn read_stream_page(
    services: &Services,
    job_id: &JobId,
    stream: JobStream,
    offset: u64,
) -> Result<Page> {
    services.event_loop.call_command(|reply| Command::FlushJob { job_id: job_id.clone(), reply }).await?;
    let job_id = job_id.clone();
    services
        .store
        .run_operation(move |database| {
            // Loading the job distinguishes an unknown job from a job without output.
            database.load_job(&job_id)?;
            database.read_page(&job_id, stream, offset)
        })
        .await
}

pub(super) async fn read_request_page(
    services: &Services,
    job_id: &JobId,
    approval_id: &ApprovalId,
    offset: u64,
    reader: Reader,
) -> Result<Page> {
    let build_command = |reply| Command::ReadRequest {
        job_id: job_id.clone(),
        approval_id: approval_id.clone(),
        offset,
        reader,
        reply,
    };
    let result = services.event_loop.call_command(build_command).await?;
    decisions::explain_request_result(services, job_id, vec![approval_id.clone()], result).await
}

/// Concatenates the pages that `read_page` returns, from `start_offset` to the last page.
pub(super) async fn concatenate_pages<F: Future<Output = Result<Page>>>(
    start_offset: u64,
    read_page: impl Fn(u64) -> F,
) -> Result<String> {
    let mut text = String::new();
    let mut next_offset = Some(start_offset);
    while let Some(offset) = next_offset {
        let page = read_page(offset).await?;
        text += &page.text;
        next_offset = page.next_offset;
    }
    Ok(text)
}

fn build_remote_job_error(job_id: &JobId) -> Error {
    Code::SessionBusy.error(format!(
        "Job {job_id} runs in another supervisor. Only that supervisor can decide its requests or stop it."
    ))
}
