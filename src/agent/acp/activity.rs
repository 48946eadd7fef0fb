//! Extracts an agent's reasoning, plans and exit codes for the job's events.
//! A tool's output is never recorded, because the output can contain file contents.

use serde_json::Value;

use crate::api::limits;
use crate::gate::JobEvent;
use crate::text;

/// Maximum bytes stored for one reasoning block.
const MAX_REASONING_BYTES: usize = 4 * limits::KIB;
const MAX_PLAN_STEP_COUNT: usize = 50;

#[derive(Default)]
pub(super) struct ReasoningBuffer(String);

impl ReasoningBuffer {
    /// Buffers more than is stored, so that truncation can avoid splitting a secret.
    pub(super) fn append_chunk(&mut self, chunk: &str) {
        if self.0.len() < 2 * MAX_REASONING_BYTES {
            self.0 += text::take_prefix(chunk, 2 * MAX_REASONING_BYTES);
        }
    }

    pub(super) fn take_event(&mut self) -> Option<JobEvent> {
        let mut text = std::mem::take(&mut self.0);
        if text.trim().is_empty() {
            return None;
        }
        if text.len() > MAX_REASONING_BYTES {
            // The buffer can end inside a secret, so the padding makes truncation retain only the start.
            text = text::truncate_middle(
                &format!("{text}{}", " ".repeat(2 * MAX_REASONING_BYTES)),
                2 * MAX_REASONING_BYTES,
            )
            .trim_end()
            .into();
        }
        Some(JobEvent::Reasoning { text })
    }
}

pub(super) fn build_plan_event(update: &Value) -> JobEvent {
    let format_step = |entry: &Value| {
        let [status, content] = ["status", "content"].map(|key| entry[key].as_str().unwrap_or_default());
        text::truncate_middle(&format!("{status}: {content}"), limits::MAX_TITLE_BYTES)
    };
    JobEvent::Plan {
        steps: update["entries"]
            .as_array()
            .into_iter()
            .flatten()
            .take(MAX_PLAN_STEP_COUNT)
            .map(format_step)
            .collect(),
    }
}

pub(super) fn find_exit_code(update: &Value) -> Option<i64> {
    let output = &update["rawOutput"];
    let candidates =
        [output, &output["metadata"]].into_iter().chain(output["contents"].as_array().into_iter().flatten());
    candidates
        .flat_map(|candidate| ["exitCode", "exit_code", "exit"].map(|key| &candidate[key]))
        .find_map(Value::as_i64)
}
