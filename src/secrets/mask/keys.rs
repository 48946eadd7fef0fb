//! Finds PEM private keys, even if their lines are indented, quoted or part of a diff.
//!
//! Only lines that resemble key data are masked, so a PEM boundary cannot hide a command.

use std::ops::Range;

use super::MAX_SECRET_BYTES;
use crate::text;

/// The suffixes of a key's `BEGIN` and `END` boundaries.
pub(super) const BOUNDARY_SUFFIXES: [&str; 2] = ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"];
/// Minimum bytes of each line of a PEM key, except the last line.
const MIN_LINE_BYTES: usize = 32;
/// Maximum distance between two key lines, which allows for headers such as `Proc-Type`.
const MAX_GAP_BYTES: usize = 256;

/// Whether the boundary suffix after `preceding_text` belongs to a `BEGIN` boundary.
pub(super) fn is_begin_boundary(preceding_text: &str) -> bool {
    text::take_suffix(preceding_text, "BEGIN ENCRYPTED ".len()).contains("BEGIN ")
}

/// Whether `following_text` reaches the `END` boundary of a key whose start was truncated.
pub(super) fn has_end_boundary(following_text: &str) -> bool {
    let boundary = text::take_prefix(following_text, MAX_GAP_BYTES)
        .split_once("-----END ")
        .map(|(_, boundary)| boundary);
    boundary.is_some_and(|boundary| BOUNDARY_SUFFIXES.iter().any(|suffix| boundary.contains(suffix)))
}

/// Returns the key's lines from `start_offset`, and whether the key may continue beyond `text`.
pub(super) fn find_key_lines(text: &str, start_offset: usize) -> (Vec<Range<usize>>, bool) {
    let bytes = &text.as_bytes()[..text.len().min(start_offset + MAX_SECRET_BYTES)];
    let mut lines = Vec::<Range<usize>>::new();
    let mut offset = start_offset;
    let mut follows_line = false;
    while offset < bytes.len() {
        if offset - lines.last().map_or(start_offset, |line| line.end) > MAX_GAP_BYTES
            || bytes[offset..].starts_with(b"-----END")
        {
            return (lines, false);
        }
        let mut word = take_base64_prefix(&bytes[offset..]);
        if !word.iter().any(u8::is_ascii_alphanumeric) {
            offset += if matches!(bytes[offset..], [b'\\', b'n' | b'r' | b't', ..]) {
                2
            } else {
                word.len().max(1)
            };
            continue;
        }
        let is_truncated = text[..offset].ends_with(text::TRUNCATION_MARKER)
            || text[offset + word.len()..].starts_with(text::TRUNCATION_MARKER);
        offset += word.len();
        // Key lines have an even length, so this `+` is a diff prefix.
        if word.len() % 2 == 1 {
            word = word.strip_prefix(b"+").unwrap_or(word);
        }
        // About 40% of a key's characters are uppercase. Commands and paths have far fewer.
        let uppercase_count = word.iter().filter(|byte| byte.is_ascii_uppercase()).count();
        let is_full_line = word.len() >= MIN_LINE_BYTES || is_truncated;
        let is_key_line = uppercase_count * 8 >= word.len()
            && (is_full_line || (follows_line && word.len().is_multiple_of(2)));
        if is_key_line {
            lines.push(offset - word.len()..offset);
        }
        follows_line = is_key_line && is_full_line;
    }
    (lines, text.len() < start_offset + MAX_SECRET_BYTES)
}

fn take_base64_prefix(bytes: &[u8]) -> &[u8] {
    let digit_count =
        bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte)).count();
    &bytes[..digit_count + bytes[digit_count..].iter().take(2).take_while(|byte| **byte == b'=').count()]
}
