//! Detects recursive searches, and checks whether they would read a secret or guarded file.

use ignore::WalkBuilder;
use ignore::overrides::{Override, OverrideBuilder};

use super::{ParsedArguments, parse_read_only_argv};
use crate::gate::Target;
use crate::policy::operations::Operation;
use crate::policy::{PolicyContext, patterns};
use crate::secrets::secret_files;

/// Maximum number of directory entries checked per command. A larger search requires approval.
pub(crate) const MAX_ENTRY_COUNT: usize = 20_000;
/// The base cost of a traversal, in entries. Each argument adds a cost for possible glob compilation.
const ENTRY_COST_PER_WALK: usize = 500;
const ENTRY_COST_PER_ARGUMENT: usize = 50;
const MAX_GLOB_COUNT: usize = 16;
/// Maximum entries per traversal for guarded files, including ignored directories, which a tool can search.
const MAX_GUARD_ENTRY_COUNT: usize = 200_000;

/// Lists the directories whose files the command would print.
pub(crate) fn list_searched_directories(operation: &Operation) -> Vec<&Target> {
    let Some((program, words)) = operation.argv.split_first() else { return Vec::new() };
    let directory_arguments = operation.argument_paths.iter().filter(|target| target.is_directory);
    let program = patterns::normalize_program_name(program);
    match &*program {
        "diff" => return directory_arguments.collect(),
        // Git compares all files of two directories that are not both in its repository.
        "git" if words.iter().any(|word| word == "diff") && directory_arguments.clone().count() > 1 => {
            return directory_arguments.collect();
        }
        "rg" | "grep" | "egrep" | "fgrep" => {}
        _ => return Vec::new(),
    }
    let is_recursion_option = |word: &String| match word.strip_prefix("--") {
        Some(name) => ["rec", "der", "dir"].iter().any(|prefix| name.starts_with(prefix)),
        None => word.starts_with('-') && word.contains(['r', 'R', 'd']),
    };
    let (is_recursive, has_path) = match parse_read_only_argv(&operation.argv) {
        Some(parsed) if program == "rg" => {
            (!parsed.has_any_flag(&["files"]), parsed.find_first_path_index().is_some())
        }
        Some(parsed) => (parsed.has_any_flag(&["r", "recursive"]), parsed.find_first_path_index().is_some()),
        None => (program == "rg" || words.iter().any(is_recursion_option), false),
    };
    if !is_recursive {
        return Vec::new();
    }
    let mut directories: Vec<&Target> = directory_arguments.collect();
    if !has_path {
        directories.extend(&operation.working_directories);
    }
    directories
}

/// Returns the reason that the search needs approval, if it may print a secret file.
pub(crate) fn find_secret_search_reason(
    operation: &Operation,
    context: &PolicyContext,
    remaining_entry_count: &mut usize,
) -> Option<String> {
    const TOO_MANY_ENTRIES_REASON: &str = "searches more files than can be checked for secrets.";
    for directory in
        list_searched_directories(operation).into_iter().filter(|directory| directory.is_in_workspace())
    {
        *remaining_entry_count = remaining_entry_count
            .saturating_sub(ENTRY_COST_PER_WALK + ENTRY_COST_PER_ARGUMENT * operation.argv.len());
        if *remaining_entry_count == 0 {
            return Some(TOO_MANY_ENTRIES_REASON.into());
        }
        let (walk, follows_symlinks) = build_equivalent_walk(&operation.argv, directory);
        for entry in walk.build().flatten() {
            *remaining_entry_count = remaining_entry_count.saturating_sub(1);
            if *remaining_entry_count == 0 {
                return Some(TOO_MANY_ENTRIES_REASON.into());
            }
            let path = entry.path().strip_prefix(&context.workspace).unwrap_or(entry.path());
            let is_directory = entry.file_type().is_some_and(|kind| kind.is_dir());
            if follows_symlinks && entry.path_is_symlink() {
                return Some(format!("may follow the symlink {}.", path.display()));
            }
            if secret_files::is_secret(path, is_directory)
                && !context.allowed_secret_files.iter().any(|allowed| allowed == entry.path())
            {
                return Some(format!("would search the secret file {}.", path.display()));
            }
        }
    }
    None
}

/// Whether the search of `directory` by `operation` may read an entry for which `is_guarded` is true. Also
/// returns `true` if there are too many entries to check.
pub(crate) fn can_read_guarded_entry(
    operation: &Operation,
    directory: &Target,
    context: &PolicyContext,
    mut is_guarded: impl FnMut(&Target) -> bool,
) -> bool {
    let (walk, _) = build_equivalent_walk(&operation.argv, directory);
    for (index, entry) in walk.build().flatten().enumerate() {
        if index == MAX_GUARD_ENTRY_COUNT {
            return true;
        }
        if entry.file_type().is_some_and(|file_type| file_type.is_dir()) {
            continue;
        }
        let relative_path = entry.path().strip_prefix(&directory.resolved_path).unwrap_or(entry.path());
        let requested_path = directory.requested_path.join(relative_path);
        let target = if entry.path_is_symlink() {
            // A dangling symlink has no content.
            let Ok(resolved_path) = entry.path().canonicalize() else { continue };
            Target::new(requested_path, resolved_path.is_dir(), resolved_path, &context.workspace)
        } else {
            Target::new(requested_path, false, entry.into_path(), &context.workspace)
        };
        if is_guarded(&target) {
            return true;
        }
    }
    false
}

/// Returns a traversal of a superset of the files that the command reads, and whether the command may follow
/// symlinks.
fn build_equivalent_walk(words: &[String], directory: &Target) -> (WalkBuilder, bool) {
    let mut walk = WalkBuilder::new(&directory.resolved_path);
    walk.standard_filters(false);
    let Some(parsed) = parse_read_only_argv(words) else { return (walk, true) };
    let is_rg = words[0] == "rg";
    if let Some(globs) = build_glob_overrides(&parsed, directory) {
        walk.overrides(globs);
        if is_rg {
            // ripgrep searches a hidden file if its type is selected.
            walk.standard_filters(true).hidden(!parsed.has_any_flag(&["hidden", "t", "type"]));
            walk.add_custom_ignore_filename(".rgignore");
        }
    }
    (walk, words[0] == "diff")
}

/// Builds the search's file name filter. Returns `None` unless all programs interpret the globs equally.
fn build_glob_overrides(parsed: &ParsedArguments, directory: &Target) -> Option<Override> {
    let is_portable = |glob: &&str| {
        !glob.is_empty()
            && glob.chars().all(|character| character.is_ascii_alphanumeric() || "*._-".contains(character))
    };
    let mut included_globs: Vec<&str> =
        parsed.list_flag_values(&["g", "glob"]).filter(|glob| !glob.starts_with('!')).collect();
    // With `--exclude`, grep also searches the files that no option matches.
    if !parsed.has_any_flag(&["exclude"]) {
        included_globs.extend(parsed.list_flag_values(&["include"]));
    }
    if included_globs.len() > MAX_GLOB_COUNT
        || !included_globs.iter().all(|glob| is_portable(glob) && glob.len() < 64)
    {
        return None;
    }
    let excluded_directories =
        parsed.list_flag_values(&["exclude-dir"]).filter(|name| is_portable(name) && !name.contains('*'));
    let mut globs = OverrideBuilder::new(&directory.resolved_path);
    for glob in included_globs
        .into_iter()
        .map(String::from)
        .chain(excluded_directories.take(MAX_GLOB_COUNT).map(|name| format!("!{name}/")))
    {
        globs.add(&glob).ok()?;
    }
    globs.build().ok()
}
