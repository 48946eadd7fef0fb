//! Detects possible secrets in command arguments and server settings, so that they are neither copied nor
//! printed.

use std::sync::LazyLock;

use crate::agent::{is_plain_setting, is_secret_name};
use crate::os::variables;
use crate::secrets::Masker;
use crate::text;

/// The minimum length of an alphanumeric token, equal to the length of a UUID's last group.
const MIN_TOKEN_BYTES: usize = 12;
/// Programs that take a password after a single-character flag.
const PASSWORD_FLAG_PROGRAMS: [&str; 5] = ["mysql", "mariadb", "mongo", "redis-cli", "sshpass"];

static PATTERN_MASKER: LazyLock<Masker> = LazyLock::new(|| Masker::new([]));

pub(super) fn find_secret_index(words: &[impl AsRef<str>]) -> Option<usize> {
    let word = |index: usize| words[index].as_ref().trim_matches(['"', '\'']);
    let login = (0..words.len()).find(|index| {
        word(*index) == "-u" || PASSWORD_FLAG_PROGRAMS.iter().any(|name| word(*index).contains(name))
    });
    let is_password = |index: usize| {
        login.is_some_and(|login| login < index)
            && (["-p", "-a"].contains(&word(index - 1))
                || (word(index).starts_with("-p") && word(index).len() > 2))
            && !["*", "-p*", "-p:*)"].contains(&word(index))
    };
    (0..words.len()).find(|index| {
        contains_secret(word(*index))
            || is_password(*index)
            || (*index > 0 && is_secret_option_value(word(index - 1), word(*index)))
    })
}

/// Replaces the first secret in `text`, and everything after it, by `[secret]`.
pub(super) fn truncate_at_secret(text: &str) -> String {
    let words: Vec<&str> = text.split(' ').collect();
    find_secret_index(&words)
        .map_or_else(|| text.into(), |index| [&words[..index], &["[secret]"]].concat().join(" "))
}

pub(super) fn is_plain_variable(name: &str, value: &str) -> bool {
    let is_path = ["/", "./"].iter().any(|prefix| value.starts_with(prefix)) && !value.contains('$');
    !is_secret_name(name) && !contains_secret(value) && (is_path || is_plain_setting(value))
}

pub(super) fn is_secret_url(template: &str) -> bool {
    contains_secret(&extract_literal_text(template, "$"))
}

/// Whether a header may contain a secret. `template` is its value without the authentication scheme.
pub(super) fn is_secret_header(name: &str, template: &str) -> bool {
    let literal = extract_literal_text(template, "");
    let is_credential = is_secret_label(name) || name.to_lowercase().ends_with("authorization");
    let has_digit = literal.contains(|character: char| character.is_ascii_digit());
    let is_opaque = text::is_high_entropy(&literal) || (has_digit && !is_plain_setting(&literal));
    !literal.trim().is_empty() && (is_credential || is_opaque || contains_secret(&literal))
}

/// Replaces each variable reference by its default, or by `placeholder` if it has none.
fn extract_literal_text(template: &str, placeholder: &str) -> String {
    let mut literal = template.to_owned();
    for name in variables::list_references(template).unwrap_or_default() {
        literal = literal
            .replace(&format!("${{{name}}}"), placeholder)
            .replace(&format!("${{{name}:-}}"), placeholder);
    }
    variables::expand_references(&literal, |_| None).unwrap_or(literal)
}

fn is_secret_label(name: &str) -> bool {
    is_secret_name(&name.replace(|character: char| !character.is_alphanumeric(), "_"))
}

/// Whether `previous_word` marks `word` as a secret, as `--token` or `Bearer` does.
fn is_secret_option_value(previous_word: &str, word: &str) -> bool {
    let is_label =
        (previous_word.starts_with('-') && !previous_word.contains('=')) || previous_word.ends_with(':');
    let is_login = ["-u", "--user"].contains(&previous_word) && word.contains(':');
    let has_value = !word.starts_with(['-', '*', '$']);
    has_value
        && ((is_label && is_secret_label(previous_word))
            || is_login
            || ["Bearer", "Basic"].contains(&previous_word))
}

fn contains_secret(word: &str) -> bool {
    let is_token = |segment: &str| {
        segment.len() >= MIN_TOKEN_BYTES
            && segment.contains(|character: char| character.is_ascii_digit())
            && text::is_high_entropy(segment)
    };
    let is_secret_assignment = |segment: &str| {
        segment
            .split_once('=')
            .is_some_and(|(name, value)| is_secret_label(name) && !value.starts_with(['$', '*']))
    };
    // Matches `name: value` headers and JSON members, but not script names such as `auth:test`.
    let is_secret_field = |segment: &str| {
        segment.split_once(':').is_some_and(|(name, value)| {
            name.contains(['-', '"'])
                && is_secret_label(name)
                && !value.is_empty()
                && !value.starts_with(['$', '*'])
        })
    };
    let login = word.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    PATTERN_MASKER.mask_text(word) != word
        || word.split(|character: char| !character.is_ascii_alphanumeric()).any(is_token)
        || word.split(['?', '&', ';']).any(is_secret_assignment)
        || word.split(['{', ',']).any(is_secret_field)
        || login.is_some_and(|(login, _)| login.contains(':'))
        || (word.contains(' ') && find_secret_index(&word.split(' ').collect::<Vec<_>>()).is_some())
}
