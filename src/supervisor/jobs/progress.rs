//! Streams a job's output and events.

use std::collections::VecDeque;

use futures::Stream;
use serde_json::Value;

use super::{read_stream_page, read_view, wait_for_job};
use crate::api::{JobId, Result, limits};
use crate::store::JobStream;
use crate::supervisor::services::Services;
use crate::supervisor::types::{Reader, Until};

/// One item of a job's progress. Text and events are each in order, but not relative to each other.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// A chunk of the agent's output.
    Text(String),
    /// One line of the job's events.
    Event(Value),
}

struct ProgressCursor {
    services: Services,
    job_id: JobId,
    output_offset: u64,
    event_offset: u64,
    /// The start of an event line that continues on the next page.
    partial_line: String,
    queued_items: VecDeque<Progress>,
    is_exhausted: bool,
}

pub(crate) fn stream_progress(services: Services, job_id: JobId) -> impl Stream<Item = Result<Progress>> {
    let cursor = ProgressCursor {
        services,
        job_id,
        output_offset: 0,
        event_offset: 0,
        partial_line: String::new(),
        queued_items: VecDeque::new(),
        is_exhausted: false,
    };
    futures::stream::try_unfold(cursor, async |mut cursor| {
        while cursor.queued_items.is_empty() && !cursor.is_exhausted {
            cursor.read_next_pages().await?;
        }
        Ok(cursor.queued_items.pop_front().map(|item| (item, cursor)))
    })
}

impl ProgressCursor {
    /// Queues one page of each stream. If a running job has no new data, waits for a change.
    async fn read_next_pages(&mut self) -> Result<()> {
        let mut changes = self.services.event_loop.subscribe_to_changes();
        let has_ended = read_view(&self.services, &self.job_id).await?.status.has_ended();
        let output =
            read_stream_page(&self.services, &self.job_id, JobStream::Output, self.output_offset).await?;
        let events =
            read_stream_page(&self.services, &self.job_id, JobStream::Events, self.event_offset).await?;
        self.output_offset = output.next_offset.unwrap_or(output.total_bytes);
        self.event_offset = events.next_offset.unwrap_or(events.total_bytes);
        let is_at_end = output.next_offset.is_none() && events.next_offset.is_none();
        self.is_exhausted = has_ended && is_at_end;
        if !output.text.is_empty() {
            self.queued_items.push_back(Progress::Text(output.text));
        }
        self.queue_events(&events.text);
        if self.queued_items.is_empty() && is_at_end && !has_ended {
            let wait_for_end =
                wait_for_job(&self.services, &self.job_id, Reader::Passing, Until::Ended, limits::NO_TIMEOUT);
            tokio::select! {
                _ = changes.changed() => {}
                result = wait_for_end => drop(result?),
            }
        }
        Ok(())
    }

    fn queue_events(&mut self, page_text: &str) {
        self.partial_line += page_text;
        let complete_bytes = self.partial_line.rfind('\n').map_or(0, |index| index + 1);
        for line in self.partial_line.drain(..complete_bytes).as_str().lines() {
            if let Ok(event) = serde_json::from_str(line) {
                self.queued_items.push_back(Progress::Event(event));
            }
        }
    }
}
