//! The part of a job's output that replies need. The store has the complete output.

use std::collections::VecDeque;
use std::ops::Range;

use crate::api::limits;
use crate::text;

#[derive(Default)]
pub(super) struct Transcript {
    total_bytes: u64,
    /// The tail of the output.
    output_tail: String,
    /// The head of the latest message.
    message: String,
    /// The offset of the latest message in the output.
    message_offset: u64,
    has_message_ended: bool,
    /// The tail of the output that precedes the latest message.
    before_message: String,
    /// The offset at which `before_message` ends. A separator may lie between it and `message_offset`.
    previous_message_end: u64,
    /// The offsets of the separators that a reply can still include.
    separators: VecDeque<Range<u64>>,
}

impl Transcript {
    pub(super) fn append_text(&mut self, text: &str) {
        if self.has_message_ended {
            self.start_message();
        }
        if self.message.len() as u64 == self.get_message_bytes() {
            self.message.push_str(text::take_prefix(text, limits::MAX_REPLY_BYTES - self.message.len()));
        }
        self.total_bytes += text.len() as u64;
        self.output_tail.push_str(text);
        if self.output_tail.len() > 2 * limits::MAX_REPLY_BYTES {
            self.output_tail = text::take_suffix(&self.output_tail, limits::MAX_REPLY_BYTES).to_owned();
        }
    }

    /// If `next_text` starts a new message, appends the newlines that form a blank line.
    /// Returns the appended newlines, which the stored output must contain too.
    pub(super) fn append_separator(&mut self, next_text: &str) -> &'static str {
        if !self.has_message_ended || self.total_bytes == 0 {
            return "";
        }
        let trailing_count = self.output_tail.bytes().rev().take_while(|byte| *byte == b'\n').count();
        let leading_count = next_text.bytes().take_while(|byte| *byte == b'\n').count();
        let separator = &"\n\n"[(trailing_count + leading_count).min(2)..];
        self.start_message();
        self.output_tail.push_str(separator);
        self.total_bytes += separator.len() as u64;
        self.message_offset = self.total_bytes;
        let oldest_offset = self.previous_message_end.saturating_sub(limits::MAX_REPLY_BYTES as u64);
        while self.separators.pop_front_if(|range| range.start < oldest_offset).is_some() {}
        self.separators.push_back(self.previous_message_end..self.message_offset);
        separator
    }

    fn start_message(&mut self) {
        self.has_message_ended = false;
        self.message.clear();
        self.message_offset = self.total_bytes;
        self.previous_message_end = self.total_bytes;
        self.before_message = text::take_suffix(&self.output_tail, limits::MAX_REPLY_BYTES).to_owned();
    }

    /// Makes the next text start a new message.
    pub(super) fn end_message(&mut self) {
        self.has_message_ended = true;
    }

    pub(super) fn get_total_bytes(&self) -> u64 {
        self.total_bytes
    }

    pub(super) fn get_message(&self) -> &str {
        &self.message
    }

    pub(super) fn get_message_offset(&self) -> u64 {
        self.message_offset
    }

    pub(super) fn get_message_bytes(&self) -> u64 {
        self.total_bytes - self.message_offset
    }

    /// Returns the tail of the output after `offset`, and the number of bytes that are omitted before that tail.
    pub(super) fn get_output_since(&self, offset: u64) -> (&str, u64) {
        self.slice_output(&self.output_tail, offset..self.total_bytes)
    }

    /// Like [`Self::get_output_since`], but excludes the latest message.
    pub(super) fn get_output_before_message(&self, offset: u64) -> (&str, u64) {
        self.slice_output(&self.before_message, offset..self.previous_message_end)
    }

    /// `retained` must end at `range.end`. Removes a leading separator from the returned slice.
    fn slice_output<'a>(&self, retained: &'a str, range: Range<u64>) -> (&'a str, u64) {
        let (text, omitted_bytes) = slice_tail(retained, range.end.saturating_sub(range.start));
        match self.separators.iter().find(|separator| separator.start == range.start) {
            Some(separator) if omitted_bytes == 0 && !text.is_empty() => {
                (&text[(separator.end - separator.start) as usize..], 0)
            }
            _ => (text, omitted_bytes),
        }
    }
}

fn slice_tail(retained: &str, requested_bytes: u64) -> (&str, u64) {
    let text = text::take_suffix(retained, requested_bytes.min(limits::MAX_REPLY_BYTES as u64) as usize);
    (text, requested_bytes - text.len() as u64)
}
