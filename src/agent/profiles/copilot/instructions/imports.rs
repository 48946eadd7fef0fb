//! Finds the files that an instruction file imports with `@path`, and renders a file with its imports.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::api::limits;
use crate::os::files;

/// Maximum number of rendered files, which approximates Copilot's import limit.
const MAX_RENDERED_FILE_COUNT: usize = 50;
const MAX_PATH_BYTES: usize = 4 * limits::KIB;
const FENCE_MARKERS: [&str; 2] = ["```", "~~~"];

/// Lists the existing files that `text`, the content of `file`, may import. The list over-approximates:
/// each name is tried up to each punctuation mark, and from the directories of both a symlink and its target.
pub(super) fn list_imports(file: &Path, text: &str) -> Vec<PathBuf> {
    let resolved_file = files::resolve_path(file).unwrap_or(file.into());
    let mut directories: Vec<_> = [file, &resolved_file].into_iter().filter_map(Path::parent).collect();
    directories.dedup();
    let mut imports = Vec::new();
    for name in list_import_words(text).into_iter().flat_map(list_candidate_names) {
        imports
            .extend(directories.iter().map(|directory| directory.join(name)).filter(|path| path.is_file()));
    }
    imports
}

/// Renders `file` and, transitively, its imports for the model. `read_file` returns `None` to omit a file.
pub(super) fn render_with_imports(
    file: &Path,
    display_root: &Path,
    mut read_file: impl FnMut(&Path) -> Option<String>,
) -> Vec<String> {
    let mut sections = Vec::new();
    let mut visited = HashSet::new();
    let mut pending = VecDeque::from([file.to_owned()]);
    while let Some(path) = pending.pop_front()
        && visited.len() < MAX_RENDERED_FILE_COUNT
    {
        if visited.insert(files::resolve_path(&path).ok())
            && let Some(text) = read_file(&path)
        {
            pending.extend(list_imports(&path, &text));
            let normalized_path = files::normalize_lexically(&path);
            let source = normalized_path.strip_prefix(display_root).unwrap_or(&normalized_path);
            sections.push(format!("<custom_instruction source={source:?}>\n{text}\n</custom_instruction>"));
        }
    }
    sections
}

/// Lists the words that follow an `@` outside code.
///
/// This follows Copilot's line-based parser and not CommonMark, which would hide imports that Copilot
/// expands: any line that starts with the opening marker closes a fence, and a code span ends with its line.
fn list_import_words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut open_fence = None;
    for line in text.split('\n') {
        let marker = FENCE_MARKERS.into_iter().find(|marker| line.trim_start().starts_with(marker));
        match (open_fence, marker) {
            (None, None) => add_line_words(line, &mut words),
            (None, Some(_)) => open_fence = marker,
            (Some(_), _) if marker == open_fence => open_fence = None,
            (Some(_), _) => {}
        }
    }
    words
}

fn add_line_words<'a>(line: &'a str, words: &mut Vec<&'a str>) {
    let bytes = line.as_bytes();
    let mut index = 0;
    let mut open_backtick_count = 0;
    let mut is_ambiguous = false;
    while index < bytes.len() {
        let backtick_count = bytes[index..].iter().take_while(|byte| **byte == b'`').count();
        if open_backtick_count == 0 {
            open_backtick_count = backtick_count;
        } else if backtick_count == open_backtick_count {
            open_backtick_count = 0;
        }
        let follows_word = index > 0 && bytes[index - 1].is_ascii_alphanumeric();
        if bytes[index] == b'@' && !follows_word && (open_backtick_count == 0 || is_ambiguous) {
            let is_delimiter = |character: char| character.is_whitespace() || character == '@';
            let word = line[index + 1..].split(is_delimiter).next().unwrap_or_default();
            // Copilot may parse a backtick in `word` as part of the name, shifting later code spans.
            is_ambiguous |= word.contains('`');
            if word.len() <= MAX_PATH_BYTES {
                words.push(word);
            }
        }
        index += backtick_count.max(1);
    }
}

/// Lists `word` and its prefixes that end before a punctuation mark, unless that mark is inside a name.
fn list_candidate_names(word: &str) -> Vec<&str> {
    let mut names = vec![word];
    for (index, delimiter) in
        word.match_indices(|character: char| !character.is_alphanumeric() && character != '/')
    {
        let is_inside_name =
            matches!(delimiter, "." | "-" | "_") && word[index + 1..].starts_with(char::is_alphanumeric);
        if !is_inside_name {
            names.push(&word[..index]);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn import_words_exclude_code_and_email_addresses() {
        let text = "@a `x @no` ``y ` @no`` me@no.example\n  ```sh\n@no\n~~~\n@no\n```\n(@b) ` @no\n@c";
        assert_eq!(list_import_words(text), ["a", "b)", "c"]);
    }

    #[test]
    fn import_words_include_spans_after_name_with_backtick() {
        assert_eq!(list_import_words("@a`b @c"), ["a`b", "c"]);
    }
}
