//! Matches a command against a restriction's words, including equivalent forms of the command.

use std::borrow::Cow;

/// Represents an unquoted `*` in a restriction's word. No argument can contain this character.
pub(super) const WILDCARD: char = '\0';

/// Whether `text` matches `pattern`, in which `any_text` matches any substring and `any_character` one character.
pub(super) fn matches_wildcards(
    pattern: &str,
    text: &str,
    any_text: char,
    any_character: Option<char>,
) -> bool {
    let mut pattern = pattern.chars();
    let mut text = text.chars();
    let mut backtrack = None;
    loop {
        let expected = pattern.next();
        if expected == Some(any_text) {
            backtrack = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (expected, text.next()) {
            (None, None) => return true,
            (Some(expected), Some(actual)) if expected == actual || Some(expected) == any_character => {}
            _ => {
                let Some((pattern_rest, text_rest)) = &mut backtrack else { return false };
                if text_rest.next().is_none() {
                    return false;
                }
                (pattern, text) = (pattern_rest.clone(), text_rest.clone());
            }
        }
    }
}

fn matches_word(pattern: &str, word: &str) -> bool {
    matches_wildcards(pattern, word, WILDCARD, None)
}

/// Strips the directory from `program`, and converts it to lower case for case-insensitive file systems.
pub(super) fn normalize_program_name(program: &str) -> Cow<'_, str> {
    let name = program.rsplit('/').next().unwrap_or(program);
    if name.chars().any(char::is_uppercase) { name.to_lowercase().into() } else { name.into() }
}

/// Whether `argv` may be the command that `pattern` restricts. The program's directory and leading options are
/// ignored, and the pattern's options match at any position and in any bundle.
pub(super) fn matches_restriction(argv: &[String], pattern: &[impl AsRef<str>]) -> bool {
    let Some((program, arguments)) = argv.split_first() else { return false };
    let Some((expected_program, expected)) = pattern.split_first() else { return false };
    if normalize_program_name(program) != normalize_program_name(expected_program.as_ref()) {
        return false;
    }
    if matches_arguments(arguments, expected) {
        return true;
    }
    // A wildcard also matches inside a quoted argument: `psql * DROP TABLE` covers `psql -c 'DROP TABLE a'`.
    if !expected.iter().any(|word| word.as_ref().contains(WILDCARD)) {
        return false;
    }
    let words: Vec<String> =
        arguments.iter().flat_map(|argument| argument.split_whitespace()).map(String::from).collect();
    matches_arguments(&words, expected)
}

fn matches_arguments(arguments: &[String], expected: &[impl AsRef<str>]) -> bool {
    let expected = || expected.iter().map(AsRef::as_ref);
    let mut operands = expected().filter(|word| !is_option(word)).peekable();
    let mut may_be_value = false;
    let mut follows_wildcard = false;
    let is_lone_wildcard = |word: &&str| word.chars().eq([WILDCARD]);
    for argument in arguments {
        while operands.next_if(is_lone_wildcard).is_some() {
            follows_wildcard = true;
        }
        match operands.peek() {
            Some(next) if matches_word(next, argument) => _ = operands.next(),
            Some(_) if !is_option(argument) && !may_be_value && !follows_wildcard => return false,
            _ => {}
        }
        may_be_value = argument.starts_with('-') && !argument.contains('=');
    }
    operands.all(|word| is_lone_wildcard(&word))
        && expected().filter(|word| is_option(word)).all(|option| has_option(arguments, option))
}

/// Whether `word` is an option. A leading `+` also marks an option, as in `cargo +nightly`.
pub(super) fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with(['-', '+'])
}

fn has_option(arguments: &[String], option: &str) -> bool {
    let parse_bundle = |word: &'_ str| {
        word.strip_prefix('-')
            .filter(|characters| characters.chars().all(|character| character.is_ascii_alphanumeric()))
            .map(String::from)
    };
    let is_bundled = |character: char| {
        arguments
            .iter()
            .filter_map(|word| parse_bundle(word))
            .any(|characters| characters.contains(character))
    };
    // A longer option with one dash, such as find's `-delete`, is not a bundle.
    arguments.iter().any(|word| matches_word(option, word) || word.split('=').next() == Some(option))
        || parse_bundle(option.trim_end_matches(WILDCARD)).is_some_and(|characters| {
            (1..=3).contains(&characters.len()) && characters.chars().all(is_bundled)
        })
}
