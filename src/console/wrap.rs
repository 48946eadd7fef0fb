//! Wraps untrusted text into rows, escaping every invisible character.

use unicode_width::UnicodeWidthChar;

use crate::text;

const TAB_REPLACEMENT: &str = "    ";

/// Returns how many bytes of `text` fit in a row of `width` columns. A row ends before a newline.
pub(super) fn measure_row_bytes(text: &str, width: usize) -> usize {
    let bytes = text.as_bytes();
    let mut length = 0;
    let mut columns = 0;
    let mut word_start = None;
    while length < bytes.len() {
        let (byte_count, character_columns) = match bytes[length] {
            b'\n' => break,
            b' '..=b'~' => (1, 1),
            _ => measure_first_character(&text[length..], length == 0),
        };
        if columns + character_columns > width && length > 0 {
            return word_start.unwrap_or(length);
        }
        length += byte_count;
        columns += character_columns;
        // A space stays at the end of its row, so a full row always means that the word continues.
        if bytes[length - 1] == b' ' && columns > width / 2 {
            word_start = Some(length);
        }
    }
    length
}

/// Returns `row` with invisible characters escaped.
pub(super) fn escape_row(row: &str) -> String {
    row.char_indices()
        .map(|(offset, character)| {
            escape_character(character, offset == 0).unwrap_or_else(|| character.into())
        })
        .collect()
}

/// Returns the prefix of `text` that fits on one row, with an ellipsis if it was truncated.
pub(super) fn truncate_to_width(text: &str, width: usize) -> String {
    let prefix = text::take_prefix(text, 4 * width + 4).replace(['\n', '\t'], " ");
    if measure_row_bytes(&prefix, width) == prefix.len() {
        return escape_row(&prefix);
    }
    let fits = |bytes| {
        let part = text::take_prefix(&prefix, bytes);
        measure_row_bytes(part, width.saturating_sub(1)) == part.len()
    };
    escape_row(text::take_prefix(&prefix, text::find_largest_fitting(prefix.len(), fits))) + "…"
}

/// Returns all rows of a short text, escaped for display.
pub(super) fn wrap_text(mut text: &str, width: usize) -> Vec<String> {
    let mut rows = Vec::new();
    while !text.is_empty() {
        let (row, rest) = text.split_at(measure_row_bytes(text, width));
        rows.push(escape_row(row));
        text = rest.strip_prefix('\n').unwrap_or(rest);
    }
    rows
}

/// Returns the first character's size in bytes and columns. A combining mark takes a column on some terminals.
fn measure_first_character(text: &str, starts_row: bool) -> (usize, usize) {
    let character = text.chars().next().unwrap_or_default();
    let columns =
        escape_character(character, starts_row).map_or(character.width().unwrap_or(1), |escape| escape.len());
    (character.len_utf8(), columns.max(1))
}

fn escape_character(character: char, starts_row: bool) -> Option<String> {
    if character == '\t' {
        return Some(TAB_REPLACEMENT.into());
    }
    let mut bytes = [0; 4];
    let encoded = character.encode_utf8(&mut bytes);
    let is_lone_combining_mark = starts_row && character.width() == Some(0);
    if is_lone_combining_mark || text::escape_control_chars(encoded) != *encoded {
        return Some(character.escape_default().collect());
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use unicode_width::UnicodeWidthStr;

    use super::*;

    #[test]
    fn wrap_text_escapes_invisible_characters() {
        assert_eq!(
            wrap_text("\u{301}a\u{1b}[2J\u{202e}\u{200d}\u{a0}\r é漢", 80),
            ["\\u{301}a\\u{1b}[2J\\u{202e}\\u{200d}\\u{a0}\\r é漢"]
        );
    }

    proptest! {
        #[test]
        fn wrap_text_never_exceeds_width(text in any::<String>(), width in 10..60_usize) {
            prop_assert!(wrap_text(&text, width).iter().all(|row| row.width() <= width));
        }

        #[test]
        fn wrap_text_preserves_all_characters(text in "[a-c 漢é]{0,200}", width in 1..60_usize) {
            prop_assert_eq!(wrap_text(&text, width).concat(), text);
        }
    }
}
