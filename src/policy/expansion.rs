//! Expands `*` and `?` in a command's arguments as bash does, so that rules evaluate the resulting paths.

use std::path::Path;

use super::patterns::matches_wildcards;
use super::shell::ShellWord;

/// No option of these programs writes a file or runs a command. This is required because a file created
/// between evaluation and execution can make `*` expand to an option.
const OPTION_SAFE_PROGRAMS: &str = "ls cat head tail wc nl du stat sha256sum grep echo";
/// Programs whose operands have positional meanings. The order of a glob's matches depends on the locale.
const POSITIONAL_PROGRAMS: [&str; 3] = ["cd", "pushd", "uniq"];

/// Replaces each glob in `words` by its matches in `directory`. Returns `None` if the result cannot be
/// predicted, or if more than `remaining_entry_count` directory entries must be read.
pub(super) fn expand_globs(
    words: &[ShellWord],
    directory: &Path,
    remaining_entry_count: &mut usize,
) -> Option<Vec<String>> {
    let program = words.first()?;
    if program.is_glob || POSITIONAL_PROGRAMS.contains(&program.text.as_str()) {
        return None;
    }
    let is_option_safe = OPTION_SAFE_PROGRAMS.split(' ').any(|name| name == program.text);
    let mut expanded = Vec::new();
    for word in words {
        let mut paths = Vec::new();
        if word.is_glob {
            let starts_with_directory = word.text.split(['*', '?']).next()?.contains('/');
            if !starts_with_directory && !is_option_safe {
                return None;
            }
            paths = list_glob_matches(&word.text, directory, remaining_entry_count)?;
        }
        // Bash passes an unmatched glob as a literal argument.
        if paths.is_empty() {
            paths.push(word.text.clone());
        }
        expanded.append(&mut paths);
    }
    Some(expanded)
}

fn list_glob_matches(glob: &str, directory: &Path, remaining_entry_count: &mut usize) -> Option<Vec<String>> {
    let mut paths = vec![String::new()];
    for segment in glob.split_inclusive('/') {
        let pattern = segment.trim_end_matches('/');
        let mut extended_paths = Vec::new();
        for parent in paths {
            *remaining_entry_count = remaining_entry_count.checked_sub(1)?;
            if !pattern.contains(['*', '?']) {
                extended_paths.push(parent + segment);
                continue;
            }
            for name in list_matching_names(pattern, &directory.join(&parent), remaining_entry_count)? {
                extended_paths.push(format!("{parent}{name}{}", &segment[pattern.len()..]));
            }
        }
        paths = extended_paths;
    }
    paths.retain(|path| directory.join(path).symlink_metadata().is_ok());
    paths.sort();
    Some(paths)
}

fn list_matching_names(
    pattern: &str,
    directory: &Path,
    remaining_entry_count: &mut usize,
) -> Option<Vec<String>> {
    let matches_name = |name: &str| {
        (pattern.starts_with('.') || !name.starts_with('.'))
            && matches_wildcards(pattern, name, '*', Some('?'))
    };
    // Bash before 5.2 also matches the parent directory.
    if matches_name("..") || matches_name(".") {
        return None;
    }
    let mut names = Vec::new();
    let Ok(entries) = directory.read_dir() else { return Some(names) };
    for entry in entries {
        *remaining_entry_count = remaining_entry_count.checked_sub(1)?;
        let name = entry.ok()?.file_name().into_string().ok()?;
        // The locale determines whether `?` matches a byte or a character.
        if pattern.contains('?') && !name.is_ascii() {
            return None;
        }
        if matches_name(&name) {
            names.push(name);
        }
    }
    Some(names)
}
