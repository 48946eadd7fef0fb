//! The `read-only` preset: commands without side effects, each with an allowlist of flags.
//!
//! In both the GNU and the BSD version, no listed flag writes a file, runs a program, reads a list of files
//! from a file, or follows symlinks out of a directory.

mod patches;
pub(super) mod searches;
mod versions;

pub(super) use patches::list_git_printed_paths;
pub(super) use searches::list_searched_directories;

use super::PolicyContext;
use super::operations::Operation;

pub(super) const BARE_REPOSITORY_REASON: &str =
    "runs in a directory that is, or may become, a bare repository.";

struct ReadOnlyCommandSpec {
    command: &'static str,
    /// Option characters. A character followed by `:` takes a value.
    short_options: &'static str,
    /// Option names. The suffix `=` marks a required value, and `?` an optional value after `=`.
    long_options: &'static str,
    max_operand_count: usize,
}

/// The arguments of a listed command, separated into flags and operands.
#[derive(Default)]
struct ParsedArguments<'a> {
    /// Flag names without dashes, each with its value. The value is empty for a switch.
    flags: Vec<(&'a str, &'a str)>,
    /// Indexes of the operands among the words after the command name.
    operand_indexes: Vec<usize>,
}

const fn define_command(
    words: &'static str,
    short_name: &'static str,
    long: &'static str,
) -> ReadOnlyCommandSpec {
    ReadOnlyCommandSpec {
        command: words,
        short_options: short_name,
        long_options: long,
        max_operand_count: usize::MAX,
    }
}

/// Limits the operands of a command whose next operand would be an output file or a name to create.
const fn with_max_operands(most_operands: usize, spec: ReadOnlyCommandSpec) -> ReadOnlyCommandSpec {
    ReadOnlyCommandSpec { max_operand_count: most_operands, ..spec }
}

const GIT_DIFF_LONG_OPTIONS: &str = "stat? numstat shortstat summary name-only name-status patch no-patch cached staged color? no-color word-diff? \
    unified? diff-filter= check exit-code quiet ignore-all-space ignore-space-change no-ext-diff no-textconv merge-base oneline graph \
    decorate? no-decorate all branches? tags? remotes? reverse merges no-merges first-parent follow abbrev-commit max-count= skip= \
    since= until= after= before= author= grep= date= pretty? format? \
    ignore-blank-lines find-renames? no-renames raw left-right topo-order date-order relative-date committer= compact-summary";
const GIT_DIFF_SHORT_OPTIONS: &str = "psuwbzMRin:S:G:U0123456789";

const READ_ONLY_COMMANDS: &[ReadOnlyCommandSpec] = &[
    define_command("cd", "", ""),
    define_command("pwd", "LP", ""),
    define_command("true", "", ""),
    define_command("false", "", ""),
    define_command("test", "defLnrswxz", ""),
    with_max_operands(0, define_command("whoami", "", "")),
    with_max_operands(0, define_command("uname", "amnrsv", "")),
    define_command("command -v", "", ""),
    define_command("readlink", "f", ""),
    define_command("sha256sum", "", ""),
    define_command("which", "a", ""),
    define_command("basename", "as:", ""),
    define_command("dirname", "", ""),
    define_command("realpath", "emqs", "relative-to="),
    define_command(
        "ls",
        "1aAcCdFgGhiklmnoprRsStuUvxX",
        "all almost-all color? human-readable recursive reverse classify group-directories-first full-time sort= time-style=",
    ),
    define_command("cat", "AbeEnstTuv", "number"),
    define_command("head", "qvn:c:0123456789", "lines= bytes="),
    define_command("tail", "qvn:c:0123456789", "lines= bytes="),
    define_command("wc", "clLmw", "lines words bytes chars"),
    define_command("nl", "b:w:", ""),
    define_command("stat", "c:", "format="),
    define_command("file", "bi", "brief mime mime-type"),
    define_command("du", "achkmsd:", "max-depth= summarize human-readable"),
    define_command("cut", "sb:c:d:f:", "delimiter= fields= characters="),
    define_command("tr", "cCds", ""),
    define_command(
        "sort",
        "bdfghMnrsuVk:t:",
        "numeric-sort human-numeric-sort version-sort reverse unique key=",
    ),
    with_max_operands(1, define_command("uniq", "cdiu", "count")),
    define_command("cmp", "ls", ""),
    define_command("diff", "abBciNpqrsuwyU:", "brief recursive unified? color?"),
    define_command(
        "grep",
        "EFPGabiIvwxclLnhHoqsrz0123456789e:m:A:B:C:",
        "color? include= exclude= exclude-dir= recursive ignore-case line-number count files-with-matches fixed-strings extended-regexp \
         invert-match word-regexp only-matching quiet max-count= regexp=",
    ),
    define_command(
        "rg",
        "FPiSsvwxclnNHIoqUe:m:A:B:C:t:T:g:M:",
        "color= type= type-not= files count files-with-matches fixed-strings ignore-case smart-case line-number no-heading max-count= context= \
         glob= hidden regexp= word-regexp only-matching invert-match multiline max-depth= max-columns= after-context= before-context=",
    ),
    define_command("git status", "sbuvz", "short branch porcelain? untracked-files? ignored"),
    define_command("git diff", GIT_DIFF_SHORT_OPTIONS, GIT_DIFF_LONG_OPTIONS),
    define_command("git log", GIT_DIFF_SHORT_OPTIONS, GIT_DIFF_LONG_OPTIONS),
    define_command("git show", GIT_DIFF_SHORT_OPTIONS, GIT_DIFF_LONG_OPTIONS),
    define_command("git blame", "ewsL:", "porcelain line-porcelain"),
    define_command(
        "git ls-files",
        "cdmosz",
        "cached deleted modified others stage exclude-standard full-name",
    ),
    define_command(
        "git rev-parse",
        "q",
        "abbrev-ref short? verify show-toplevel show-prefix git-dir is-inside-work-tree",
    ),
    define_command("git ls-tree", "dlrtz", "name-only long"),
    define_command("git merge-base", "", "is-ancestor"),
    define_command("git rev-list", "n:", "count left-right max-count= all"),
    define_command("git describe", "", "tags always long abbrev?"),
    define_command("git shortlog", "ens", "all no-merges"),
    with_max_operands(0, define_command("git branch", "arv", "all remotes list show-current")),
    with_max_operands(0, define_command("git tag", "l", "list")),
    with_max_operands(0, define_command("git stash list", "", "")),
];

/// The permitted tests and operators of `find`, grouped by the number of values that they take.
const FIND_PRIMARIES: [(&str, usize); 2] = [
    ("-print -print0 -prune -empty -not -a -and -o -or -depth -xdev -readable -executable -ls -quit", 0),
    (
        "-name -iname -path -ipath -regex -iregex -type -maxdepth -mindepth -size -mtime -mmin -newer -perm -printf",
        1,
    ),
];

/// Options that read a file list or run another program, as `(program, long option, short option)`.
const INDIRECT_ACCESS_OPTIONS: [(&str, &str, Option<char>); 8] = [
    ("sort", "files0-from", None),
    ("sort", "compress-program", None),
    ("wc", "files0-from", None),
    ("du", "files0-from", None),
    ("file", "files-from", Some('f')),
    ("sha256sum", "check", Some('c')),
    ("rg", "pre", None),
    ("rg", "hostname-bin", None),
];

/// Whether a listed program has an option with which it can open files that `argv` does not name.
pub(super) fn has_indirect_access_option(argv: &[String]) -> bool {
    let Some((program, arguments)) = argv.split_first() else { return false };
    let mut options = INDIRECT_ACCESS_OPTIONS.iter().filter(|(name, ..)| name == program);
    options.any(|(_, long_option, short_option)| {
        arguments.iter().any(|argument| match argument.strip_prefix("--") {
            // GNU programs accept any unambiguous prefix of a long option.
            Some(option) => {
                option.split('=').next().is_some_and(|name| !name.is_empty() && long_option.starts_with(name))
            }
            None => {
                argument.starts_with('-')
                    && short_option.is_some_and(|short_name| argument.contains(short_name))
            }
        })
    })
}

/// Returns `None` if the preset does not list the command. An `Err` contains the `ask_reason`.
pub(super) fn check_read_only(operation: &Operation, context: &PolicyContext) -> Option<Result<(), String>> {
    if let Some(result) = versions::check_version_command(operation, context) {
        return Some(result);
    }
    let argv = operation.get_normalized_argv();
    let words: Vec<&str> = argv.iter().map(String::as_str).collect();
    let format_unlisted_reason = |flag: &str| format!("has `{flag}`, which the preset does not allow.");
    match words[..] {
        ["echo" | "printf", ..] => return Some(Ok(())),
        ["find", ref arguments @ ..] => {
            return Some(check_find_arguments(arguments).map_err(format_unlisted_reason));
        }
        // Only printing a line range is allowed, because a script can write files and run commands.
        ["sed", "-n", script, ref files @ ..] => {
            let is_range = script.strip_suffix('p').is_some_and(|range| {
                range.chars().all(|character| character.is_ascii_digit() || ",$".contains(character))
            });
            if let Some(option) = files.iter().find(|file| file.starts_with('-')) {
                return Some(Err(format_unlisted_reason(option)));
            }
            return Some(if is_range { Ok(()) } else { Err(format_unlisted_reason(script)) });
        }
        _ => {}
    }
    if let Err(argument) = parse_listed_command(&words)? {
        return Some(Err(format_unlisted_reason(argument)));
    }
    if words[0] == "git" {
        if is_in_bare_repository(operation, context) {
            return Some(Err(BARE_REPOSITORY_REASON.into()));
        }
        // Verifying a signature runs a program.
        if let Some(format) = words.iter().find(|word| has_signature_placeholder(word)) {
            return Some(Err(format_unlisted_reason(format)));
        }
    }
    Some(Ok(()))
}

/// Whether `format` has a `%G` placeholder. A `+`, `-` or space may follow the `%`.
fn has_signature_placeholder(format: &str) -> bool {
    format.split('%').skip(1).any(|rest| rest.trim_start_matches(['+', '-', ' ']).starts_with('G'))
}

fn parse_listed_command<'a>(words: &[&'a str]) -> Option<Result<ParsedArguments<'a>, &'a str>> {
    let program = words.first()?;
    for spec in READ_ONLY_COMMANDS.iter().filter(|spec| spec.command.starts_with(program)) {
        if let Some((name, arguments)) = words.split_at_checked(spec.command.split(' ').count())
            && spec.command.split(' ').eq(name.iter().copied())
        {
            return Some(spec.parse_arguments(arguments));
        }
    }
    None
}

/// Returns `None` unless the preset lists the command and all its flags.
fn parse_read_only_argv(words: &[String]) -> Option<ParsedArguments<'_>> {
    parse_listed_command(&words.iter().map(String::as_str).collect::<Vec<_>>())?.ok()
}

/// Counts the leading arguments that are known not to be paths, such as the `/` of `cut -d/` or `grep /`.
pub(super) fn count_non_path_arguments(words: &[String]) -> usize {
    let count_arguments_before = |find: fn(&ParsedArguments) -> Option<usize>| {
        parse_read_only_argv(words).map_or(0, |parsed| find(&parsed).unwrap_or(words.len() - 1))
    };
    match words[0].as_str() {
        "tr" => count_arguments_before(|_| None),
        "cut" | "sort" => count_arguments_before(|parsed| parsed.operand_indexes.first().copied()),
        "grep" | "rg" => count_arguments_before(|parsed| parsed.find_first_path_index()),
        _ => 0,
    }
}

impl<'a> ParsedArguments<'a> {
    pub(crate) fn list_flag_values(&self, flags: &[&str]) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(|(flag, _)| flags.contains(flag)).map(|(_, value)| *value)
    }

    pub(crate) fn has_any_flag(&self, flags: &[&str]) -> bool {
        self.list_flag_values(flags).next().is_some()
    }

    /// Finds the first path of a search, whose first operand is the pattern unless a flag sets the pattern.
    pub(crate) fn find_first_path_index(&self) -> Option<usize> {
        self.operand_indexes.get(usize::from(!self.has_any_flag(&["e", "regexp", "files"]))).copied()
    }
}

impl ReadOnlyCommandSpec {
    /// Fails with the first argument that the specification does not allow.
    fn parse_arguments<'a>(&self, arguments: &[&'a str]) -> Result<ParsedArguments<'a>, &'a str> {
        let mut parsed = ParsedArguments::default();
        let mut is_past_options = false;
        let mut rest = arguments.iter().copied().enumerate();
        while let Some((index, word)) = rest.next() {
            let has_max_operands = parsed.operand_indexes.len() == self.max_operand_count;
            let takes_value = match word.strip_prefix('-').filter(|flag| !flag.is_empty() && !is_past_options)
            {
                // BSD's `uniq a -c` treats the last word as an output file.
                Some(_) if has_max_operands && self.max_operand_count > 0 => return Err(word),
                Some("-") => {
                    is_past_options = true;
                    false
                }
                Some(flag) => match flag.strip_prefix('-') {
                    Some(name) => self.parse_long_option(name, &mut parsed).ok_or(word)?,
                    None => self.parse_short_options(flag, &mut parsed).ok_or(word)?,
                },
                None if has_max_operands => return Err(word),
                None => {
                    parsed.operand_indexes.push(index);
                    false
                }
            };
            if takes_value && let Some(((_, value), flag)) = rest.next().zip(parsed.flags.last_mut()) {
                // If the program's flag took no value, the program would parse this value as a flag.
                if value.starts_with('-') && value[1..].parse::<u64>().is_err() {
                    return Err(value);
                }
                flag.1 = value;
            }
        }
        Ok(parsed)
    }

    /// Returns whether the next argument is the value of the last flag, or `None` if a flag is not listed.
    fn parse_short_options<'a>(&self, characters: &'a str, parsed: &mut ParsedArguments<'a>) -> Option<bool> {
        for (offset, character) in characters.char_indices() {
            if character == ':' {
                return None;
            }
            let spec_offset = self.short_options.find(character)?;
            let (flag, rest) = characters[offset..].split_at(1);
            if self.short_options[spec_offset + 1..].starts_with(':') {
                parsed.flags.push((flag, rest));
                return Some(rest.is_empty());
            }
            parsed.flags.push((flag, ""));
        }
        Some(false)
    }

    fn parse_long_option<'a>(&self, flag: &'a str, parsed: &mut ParsedArguments<'a>) -> Option<bool> {
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let option_spec = self
            .long_options
            .split_whitespace()
            .find(|option_spec| option_spec.trim_end_matches(['=', '?']) == name)?;
        parsed.flags.push((name, value.unwrap_or_default()));
        if value.is_some() && !option_spec.ends_with(['=', '?']) {
            return None;
        }
        Some(value.is_none() && option_spec.ends_with('='))
    }
}

fn check_find_arguments<'a>(arguments: &[&'a str]) -> Result<(), &'a str> {
    let mut rest = arguments.iter().copied();
    while let Some(word) = rest.next() {
        if word.starts_with('-') {
            let (_, value_count) = FIND_PRIMARIES
                .iter()
                .find(|(names, _)| names.split(' ').any(|name| name == word))
                .ok_or(word)?;
            for _ in 0..*value_count {
                rest.next();
            }
        }
    }
    Ok(())
}

/// Whether git could treat the working directory as a bare repository, and run programs that its `config`
/// names.
pub(super) fn is_in_bare_repository(operation: &Operation, context: &PolicyContext) -> bool {
    operation.working_directories.iter().any(|directory| {
        let mut candidates = directory.resolved_path.ancestors().take_while(|ancestor| {
            ancestor.starts_with(&context.workspace) && !ancestor.join(".git").exists()
        });
        // An earlier command of the request can create `HEAD` after this check.
        candidates.any(|candidate| {
            (operation.follows_file_creation && candidate != context.workspace)
                || candidate.join("HEAD").exists()
        })
    })
}

/// Whether `words` start with a command that the preset lists.
pub(super) fn is_listed_command(words: &[&str]) -> bool {
    matches!(words, ["echo" | "printf", ..]) || parse_listed_command(words).is_some()
}
