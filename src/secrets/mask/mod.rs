//! Masks secrets in text that is stored or forwarded: known values, common token formats and private keys.
//!
//! A request is never masked for the party that decides on it.

mod keys;
mod tokens;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;
use tokens::{TOKEN_PATTERNS, TokenPattern};

use crate::api::{Error, limits};
use crate::text;

const MASK: &str = "[secret]";
/// Maximum length of a token or key, and therefore of the text that a stream buffers.
const MAX_SECRET_BYTES: usize = 16 << 10;
/// Number of bytes before a match that determine whether it starts a secret.
const LOOKBEHIND_BYTES: usize = 32;
/// Minimum bytes of a masked fragment of a known value. A shorter fragment could be ordinary text.
const MIN_FRAGMENT_BYTES: usize = 4;

pub struct Masker {
    /// The known values, then the token prefixes and key boundaries.
    patterns: Vec<(String, PatternKind)>,
    /// The automaton is built on first use, to keep startup fast.
    automaton: OnceLock<AhoCorasick>,
}

#[derive(Clone, Copy, PartialEq)]
enum PatternKind {
    Value,
    Token(&'static TokenPattern),
    Key,
}

/// Masks text that arrives in chunks, by buffering any suffix that may be the start of a secret.
pub(crate) struct MaskedStream {
    masker: Arc<Masker>,
    /// The last bytes that were emitted, followed from `pending_offset` by the bytes not yet emitted.
    buffer: String,
    pending_offset: usize,
}

impl Masker {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let escape_json = |value: &str| Value::from(value).to_string().trim_matches('"').to_owned();
        let values = values
            .into_iter()
            .flat_map(|value| [escape_json(&value), value])
            .map(|value| (value, PatternKind::Value));
        let prefixes = TOKEN_PATTERNS.iter().flat_map(|token_pattern| {
            token_pattern.prefixes.split(' ').map(|prefix| (prefix.into(), PatternKind::Token(token_pattern)))
        });
        let boundaries = keys::BOUNDARY_SUFFIXES.map(|boundary| (boundary.into(), PatternKind::Key));
        let mut patterns: Vec<_> = values.chain(prefixes).chain(boundaries).collect();
        patterns.retain(|(text, _)| !text.is_empty());
        patterns.dedup();
        Self { patterns, automaton: OnceLock::new() }
    }

    pub fn mask_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut secrets = self.find_secrets(text, 0).0;
        secrets.extend(self.find_truncated_secrets(text));
        replace_ranges(text, 0, &merge_ranges(secrets))
    }

    pub fn mask_error(&self, error: Error) -> Error {
        Error { message: self.mask_text(&error.message).into_owned(), ..error }
    }

    /// Masks every string in a JSON value.
    pub fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(masked) = self.mask_text(text) {
                    *text = masked;
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.mask_json(item);
                }
            }
            Value::Object(members) => {
                *members = std::mem::take(members)
                    .into_iter()
                    .map(|(name, member)| (self.mask_text(&name).into_owned(), member))
                    .collect();
                for member in members.values_mut() {
                    self.mask_json(member);
                }
            }
            _ => {}
        }
    }

    /// Returns the secrets in `text` after `start_offset`, and the offset of a secret that may continue
    /// beyond `text`.
    fn find_secrets(&self, text: &str, start_offset: usize) -> (Vec<Range<usize>>, Option<usize>) {
        let build_automaton = || {
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(self.patterns.iter().map(|(text, _)| text))
        };
        let automaton = self.automaton.get_or_init(|| {
            build_automaton().expect("`patterns` must fit the Aho-Corasick automaton's size limits")
        });
        // Each range is scanned once, which avoids quadratic time on text with many token prefixes.
        let mut secrets = Vec::new();
        let mut incomplete_offset = None;
        let mut tokens_end = 0;
        let mut keys_end = 0;
        // A stream may already have emitted the first character of a prefix.
        let search_offset = text.floor_char_boundary(start_offset.saturating_sub(1));
        for found in automaton.find_iter(&text[search_offset..]) {
            let (start, end) =
                ((search_offset + found.start()).max(start_offset), search_offset + found.end());
            let is_incomplete = match self.patterns[found.pattern()].1 {
                PatternKind::Value => {
                    secrets.push(start..end);
                    false
                }
                PatternKind::Token(token_pattern)
                    if end > tokens_end
                        && token_pattern.can_follow(&text[..search_offset + found.start()]) =>
                {
                    let (run_length, token) = token_pattern.measure_token(&text[end..]);
                    secrets.extend(token.map(|length| start..end + length));
                    tokens_end = end + run_length;
                    tokens_end == text.len() && run_length < MAX_SECRET_BYTES
                }
                PatternKind::Key if start >= keys_end && keys::is_begin_boundary(&text[..start]) => {
                    let (lines, is_incomplete) = keys::find_key_lines(text, end);
                    keys_end = lines.last().map_or(end, |line| line.end);
                    secrets.extend(lines);
                    is_incomplete
                }
                _ => false,
            };
            if is_incomplete && incomplete_offset.is_none() {
                incomplete_offset = Some(start);
            }
        }
        (merge_ranges(secrets), incomplete_offset)
    }

    /// Finds the fragments of known values and keys in previously truncated `text`: next to a truncation
    /// marker, or at the end of a description of maximum length.
    fn find_truncated_secrets(&self, text: &str) -> Vec<Range<usize>> {
        let markers = text
            .match_indices(text::TRUNCATION_MARKER)
            .map(|(offset, marker)| (offset, offset + marker.len()));
        let is_end_truncated = text.len() + size_of::<char>() > limits::MAX_DESCRIPTION_BYTES;
        let mut fragments = Vec::new();
        for (marker_start, marker_end) in markers.chain(is_end_truncated.then_some((text.len(), text.len())))
        {
            if keys::has_end_boundary(&text[marker_end..]) {
                fragments.extend(keys::find_key_lines(text, marker_end).0);
            }
            for (value, _) in self.patterns.iter().filter(|(_, pattern)| *pattern == PatternKind::Value) {
                let iter_splits = || value.char_indices().map(|(offset, _)| value.split_at(offset));
                let start = iter_splits()
                    .map(|(start, _)| start)
                    .rfind(|start| text[..marker_start].ends_with(start));
                let end = iter_splits().map(|(_, end)| end).find(|end| text[marker_end..].starts_with(end));
                let found = [
                    start.map(|start| marker_start - start.len()..marker_start),
                    end.map(|end| marker_end..marker_end + end.len()),
                ];
                fragments.extend(
                    found.into_iter().flatten().filter(|fragment| fragment.len() >= MIN_FRAGMENT_BYTES),
                );
            }
        }
        fragments
    }

    /// Returns the offset, at least `start_offset`, of the longest suffix of `text` that is a prefix of a
    /// pattern.
    fn find_partial_match(&self, text: &str, start_offset: usize) -> Option<usize> {
        let find_start = |(pattern, kind): &(String, PatternKind)| {
            // The first character of a prefix is not buffered at the end of a word: it is common there, and
            // is not secret.
            let can_begin = |offset: usize| match kind {
                PatternKind::Token(token_pattern) if offset + 1 < text.len() => {
                    token_pattern.can_follow(&text[..offset])
                }
                PatternKind::Token(_) => !tokens::ends_in_word(&text[..offset]),
                _ => true,
            };
            (text.len().saturating_sub(pattern.len() - 1).max(start_offset.saturating_sub(1))..text.len())
                .find(|offset| {
                    pattern.as_bytes().starts_with(&text.as_bytes()[*offset..]) && can_begin(*offset)
                })
        };
        self.patterns.iter().filter_map(find_start).min().map(|offset| offset.max(start_offset))
    }
}

impl MaskedStream {
    pub(crate) fn new(masker: Arc<Masker>) -> Self {
        Self { masker, buffer: String::new(), pending_offset: 0 }
    }

    /// Appends `chunk`, and returns the masked text that is safe to emit.
    pub(crate) fn push_chunk(&mut self, chunk: &str) -> String {
        self.buffer.push_str(chunk);
        let (mut secrets, incomplete_offset) = self.masker.find_secrets(&self.buffer, self.pending_offset);
        let partial_offset = self.masker.find_partial_match(&self.buffer, self.pending_offset);
        let mut safe_offset =
            incomplete_offset.into_iter().chain(partial_offset).min().unwrap_or(self.buffer.len());
        while let Some(straddling) = secrets.pop_if(|secret| secret.end > safe_offset) {
            safe_offset = safe_offset.min(straddling.start);
        }
        let masked = replace_ranges(&self.buffer[..safe_offset], self.pending_offset, &secrets).into_owned();
        self.pending_offset = text::take_suffix(&self.buffer[..safe_offset], LOOKBEHIND_BYTES).len();
        self.buffer.drain(..safe_offset - self.pending_offset);
        masked
    }

    /// Ends the stream, and returns the buffered text, masked.
    pub(crate) fn flush_pending(&mut self) -> String {
        let text = std::mem::take(&mut self.buffer);
        let start_offset = std::mem::take(&mut self.pending_offset);
        replace_ranges(&text, start_offset, &self.masker.find_secrets(&text, start_offset).0).into_owned()
    }
}

/// Sorts `secrets`, and merges the ranges that overlap.
fn merge_ranges(mut secrets: Vec<Range<usize>>) -> Vec<Range<usize>> {
    secrets.sort_by_key(|secret| secret.start);
    secrets.dedup_by(|next, previous| {
        let overlaps = next.start < previous.end;
        if overlaps {
            previous.end = previous.end.max(next.end);
        }
        overlaps
    });
    secrets
}

/// Returns `text` from `start_offset`, with each of `secrets` replaced by `MASK`.
fn replace_ranges<'a>(text: &'a str, start_offset: usize, secrets: &[Range<usize>]) -> Cow<'a, str> {
    if secrets.is_empty() {
        return text[start_offset..].into();
    }
    let mut masked = String::new();
    let mut copied_offset = start_offset;
    for secret in secrets {
        masked.extend([&text[copied_offset..secret.start], MASK]);
        copied_offset = secret.end;
    }
    (masked + &text[copied_offset..]).into()
}

#[cfg(test)]
mod tests;
