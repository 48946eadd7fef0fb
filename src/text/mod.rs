//! Truncates, escapes and formats untrusted text.

mod diff;

use std::borrow::Cow;

pub(crate) use diff::format_unified_diff;
use serde::Serialize;

/// Replaces the removed middle of truncated text.
pub(crate) const TRUNCATION_MARKER: char = '…';
/// Minimum Jaro-Winkler similarity of a suggested name.
const MIN_SUGGESTION_SIMILARITY: f64 = 0.75;

/// Returns the longest prefix of `text` that has at most `max_bytes`.
pub(crate) fn take_prefix(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// Returns the longest suffix of `text` that has at most `max_bytes`.
pub(crate) fn take_suffix(text: &str, max_bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..]
}

/// Truncates `text` to `max_bytes` by removing its middle, because an error message ends with its hint.
pub(crate) fn truncate_middle(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let half_bytes = max_bytes.saturating_sub(TRUNCATION_MARKER.len_utf8()) / 2;
    // The word at each boundary is removed completely, because the masker does not recognize a partial token.
    // The masker does detect fragments of a known secret value next to the marker.
    let is_in_word = |character: char| character.is_ascii_alphanumeric() || "_-+=.".contains(character);
    format!(
        "{}{TRUNCATION_MARKER}{}",
        take_prefix(text, half_bytes).trim_end_matches(is_in_word),
        take_suffix(text, half_bytes).trim_start_matches(is_in_word)
    )
}

/// Whether `text` looks randomly generated, as opposed to words and numbers joined by punctuation.
pub(crate) fn is_high_entropy(text: &str) -> bool {
    let count_pairs = |first: fn(&u8) -> bool, second: fn(&u8) -> bool| {
        text.as_bytes().windows(2).filter(|pair| first(&pair[0]) && second(&pair[1])).count()
    };
    text.split(|character: char| !character.is_ascii_alphanumeric()).any(|word| word.len() >= 16)
        || count_pairs(u8::is_ascii_digit, u8::is_ascii_alphabetic) >= 2
        || count_pairs(u8::is_ascii_lowercase, u8::is_ascii_uppercase) >= 3
}

/// Formats `count` and `noun`, as in "1 entry" and "2 entries".
pub(crate) fn format_count(count: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}s"),
    }
}

/// Returns the serialized name of a unit enum variant.
pub(crate) fn get_wire_name(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default().replace('"', "")
}

/// Whether `character` controls a terminal, reorders text, is invisible or imitates a space.
fn is_deceptive(character: char) -> bool {
    match character {
        ' '..='~' | '\n' | '\t' => false,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' => true,
        '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' => true,
        '\u{2060}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' => true,
        '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' => true,
        '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}' => true,
        _ => character.is_control() || character.is_whitespace(),
    }
}

fn escape_deceptive_characters(text: &str, escape: impl Fn(&mut String, char)) -> Cow<'_, str> {
    if !text.chars().any(is_deceptive) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_deceptive(character) { escape(&mut escaped, character) } else { escaped.push(character) }
    }
    escaped.into()
}

/// Escapes the characters of `text` that are unsafe to print on a terminal.
pub(crate) fn escape_control_chars(text: &str) -> Cow<'_, str> {
    escape_deceptive_characters(text, |escaped, character| escaped.extend(character.escape_default()))
}

/// Replaces the deceptive characters in `json` with JSON escapes, so that they are visible.
pub(crate) fn escape_json_control_chars(json: &str) -> Cow<'_, str> {
    escape_deceptive_characters(json, |escaped, character| {
        for unit in character.encode_utf16(&mut [0; 2]) {
            escaped.push_str(&format!("\\u{unit:04x}"));
        }
    })
}

/// Formats `value` as compact JSON that is safe to print.
pub(crate) fn format_json(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("every serialized type has string keys");
    if let Cow::Owned(escaped) = escape_json_control_chars(&json) { escaped } else { json }
}

/// Returns the longest prefix of `text` that takes at most `remaining_bytes` between the quotes of
/// [`format_json`].
pub(crate) fn fit_prefix_in_json(text: &str, mut remaining_bytes: usize) -> &str {
    // Escaped sizes are additive, so a chunk that fits is not measured again.
    let mut end = 0;
    let mut chunk_bytes = remaining_bytes;
    while chunk_bytes > 0 {
        let chunk = take_prefix(&text[end..], chunk_bytes);
        let escaped_bytes = format_json(&chunk).len() - 2;
        if chunk.is_empty() || escaped_bytes > remaining_bytes {
            chunk_bytes /= 2;
            continue;
        }
        end += chunk.len();
        remaining_bytes -= escaped_bytes;
        chunk_bytes = chunk_bytes.min(remaining_bytes);
    }
    &text[..end]
}

/// Formats `value` as compact JSON. If that exceeds `max_bytes`, returns its prefix as the error. Allocates
/// no more than about `max_bytes`.
pub(crate) fn format_bounded_json(value: &impl Serialize, max_bytes: usize) -> Result<String, String> {
    struct BoundedWriter {
        buffer: Vec<u8>,
        capacity: usize,
    }
    impl std::io::Write for BoundedWriter {
        fn write(&mut self, chunk: &[u8]) -> std::io::Result<usize> {
            let byte_count = chunk.len().min(self.capacity - self.buffer.len());
            self.buffer.extend_from_slice(&chunk[..byte_count]);
            Ok(byte_count)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut writer = BoundedWriter { buffer: Vec::new(), capacity: max_bytes };
    let is_complete = serde_json::to_writer(&mut writer, value).is_ok();
    writer.buffer.shrink_to_fit();
    let text = String::from_utf8(writer.buffer)
        .unwrap_or_else(|error| error.as_bytes().utf8_chunks().map(|chunk| chunk.valid()).collect());
    if is_complete { Ok(text) } else { Err(text) }
}

/// Finds the largest size up to `max_size` for which `fits` is true. `fits` must be true for every smaller
/// size too.
pub(crate) fn find_largest_fitting(max_size: usize, mut fits: impl FnMut(usize) -> bool) -> usize {
    if fits(max_size) {
        return max_size;
    }
    let (mut fitting, mut too_large) = (0, max_size);
    while too_large - fitting > 1 {
        let middle = fitting.midpoint(too_large);
        if fits(middle) { fitting = middle } else { too_large = middle }
    }
    fitting
}

/// Describes the last no-break or zero-width space in `source`, which an editor shows as an
/// ordinary space or not at all. Returns an empty string if `source` has neither.
pub(crate) fn describe_hidden_space(source: &str) -> String {
    let is_hidden =
        |character: &char| (character.is_whitespace() && !character.is_ascii()) || *character == '\u{200b}';
    let Some((offset, character)) = source.char_indices().rfind(|(_, character)| is_hidden(character)) else {
        return String::new();
    };
    let line_number = 1 + source[..offset].matches('\n').count();
    format!(
        " Line {line_number} has the space character U+{:04X}; replace it with an ASCII space.",
        u32::from(character)
    )
}

/// Rewrites serde's `message` about an unknown field or variant to suggest the most similar valid name.
pub(crate) fn format_serde_error(message: &str, field_noun: &str) -> String {
    let message = message.trim();
    let names: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let noun = match message.split(' ').take(2).collect::<Vec<_>>()[..] {
        ["unknown", "field"] => field_noun,
        ["unknown", "variant"] => "value",
        _ => return format!("{message}."),
    };
    let unknown_name = names.first().copied().unwrap_or_default();
    format!("unknown {noun} `{unknown_name}`. {}", format_suggestion(unknown_name, names.into_iter().skip(1)))
}

/// Returns the spelling of `name` in `known_names`, ignoring letter case unless there is an exact match.
/// An unknown `name` is returned unchanged.
pub(crate) fn normalize_name(name: &str, known_names: &[impl AsRef<str>]) -> String {
    let mut known_names = known_names.iter().map(AsRef::as_ref);
    if known_names.clone().any(|known| known == name) {
        return name.into();
    }
    known_names.find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name).into()
}

/// Formats a sentence that suggests the name most similar to `unknown_name`, or else lists all `valid_names`.
pub(crate) fn format_suggestion<'a>(
    unknown_name: &str,
    valid_names: impl IntoIterator<Item = &'a str>,
) -> String {
    let valid_names: Vec<&str> = valid_names.into_iter().collect();
    let compute_similarity = |name: &str| strsim::jaro_winkler(take_prefix(unknown_name, 100), name);
    let nearest = valid_names
        .iter()
        .max_by(|left, right| compute_similarity(left).total_cmp(&compute_similarity(right)));
    match nearest {
        Some(name) if compute_similarity(name) > MIN_SUGGESTION_SIMILARITY => {
            format!("Did you mean `{name}`?")
        }
        _ => format!("Valid: {}.", valid_names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deceptive_characters_are_escaped_reversibly() {
        let text = "a\u{1b}[2J\u{202e}\u{9b}\u{e0041}\né";
        assert_eq!(escape_control_chars(text), "a\\u{1b}[2J\\u{202e}\\u{9b}\\u{e0041}\né");
        assert_eq!(format_json(&text), r#""a\u001b[2J\u202e\u009b\udb40\udc41\né""#);
        assert_eq!(serde_json::from_str::<String>(&format_json(&text)).unwrap(), text);
    }

    #[test]
    fn blank_characters_are_escaped_except_space_and_tab() {
        assert_eq!(escape_control_chars("a\u{a0}\u{200d}\u{3164} \tb"), "a\\u{a0}\\u{200d}\\u{3164} \tb");
        assert_eq!(format_json(&"a\u{a0}\u{fe0f}"), r#""a\u00a0\ufe0f""#);
    }

    #[test]
    fn json_prefix_fills_capacity_with_escaped_characters() {
        for text in ["a", "é\n", "\u{e0041}", "plain text \u{1b}漢\""].map(|chunk| chunk.repeat(300)) {
            for remaining_bytes in 0..300 {
                let used_bytes = format_json(&fit_prefix_in_json(&text, remaining_bytes)).len() - 2;
                assert!(
                    used_bytes <= remaining_bytes && remaining_bytes - used_bytes < 12,
                    "{used_bytes} of {remaining_bytes}"
                );
            }
        }
        assert_eq!(fit_prefix_in_json("a\n", 3), "a\n");
    }

    #[test]
    fn truncation_respects_character_boundaries() {
        assert_eq!((take_prefix("aéb", 2), take_suffix("aéb", 2)), ("a", "b"));
        assert_eq!(truncate_middle("ééééééé", 9), "é…é");
        assert_eq!(truncate_middle("a ghp_0123456789abcdefghij z", 21), "a … z");
    }
}
