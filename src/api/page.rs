//! Pagination of text that exceeds one reply.

use serde::Serialize;

use super::view::is_default;
use super::{ApprovalId, Code, Result, limits};
use crate::text;

/// The part of a job to read.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// The agent's text.
    Output,
    /// The job's events, as JSON lines.
    Events,
    /// The changes of a staged job's session.
    Changes,
    /// The complete JSON of a pending request.
    Approval(ApprovalId),
}

/// One page of a [`Part`].
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Page {
    /// The page's text.
    pub text: String,
    /// The size of the complete part.
    pub total_bytes: u64,
    /// Number of bytes at the requested offset that are no longer stored. `text` starts after them.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted_bytes: u64,
    /// The offset of the next page. `None` on the last page.
    #[serde(skip_serializing_if = "is_default")]
    pub next_offset: Option<u64>,
}

impl Page {
    /// Fails if `offset` exceeds `total_bytes`.
    pub fn check_offset(offset: u64, total_bytes: u64) -> Result<()> {
        if offset <= total_bytes {
            return Ok(());
        }
        Err(Code::InvalidArgument.error(format!(
            "`offset` must be at most {total_bytes}, the size of the text; received {offset}."
        )))
    }

    /// Returns `text` from `offset`. Fails if `offset` exceeds its length or is inside a character.
    pub fn text_from(text: &str, offset: u64) -> Result<&str> {
        Self::check_offset(offset, text.len() as u64)?;
        let build_boundary_error = || {
            Code::InvalidArgument.error(format!(
                "`offset` {offset} is inside a UTF-8 character. Use 0, or the nextOffset of a page."
            ))
        };
        text.get(offset as usize..).ok_or_else(build_boundary_error)
    }

    /// Creates the page that starts `omitted_bytes` after `offset`, with as much of `text` as fits in a
    /// reply.
    pub fn new(text: &str, offset: u64, omitted_bytes: u64, total_bytes: u64) -> Self {
        let empty_page =
            Self { text: String::new(), total_bytes, omitted_bytes, next_offset: Some(total_bytes) };
        let text =
            text::fit_prefix_in_json(text, limits::MAX_REPLY_BYTES - text::format_json(&empty_page).len())
                .to_owned();
        let end = offset + omitted_bytes + text.len() as u64;
        Self { text, next_offset: (end < total_bytes).then_some(end), ..empty_page }
    }
}
