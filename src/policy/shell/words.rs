//! Removes a word's quotes, and detects the expansions that bash would perform in it.

pub(crate) struct ShellWord {
    /// The word without quotes. Expansions remain in their source form.
    pub text: String,
    /// Whether the program receives exactly `text`.
    pub is_literal: bool,
    /// Whether the word has no quotes, and its only expansions are `*` and `?`.
    pub is_glob: bool,
}

impl ShellWord {
    /// Returns the word, and the scripts of its command substitutions.
    pub(super) fn from_source(source: &str) -> (Self, Vec<String>) {
        let mut text = String::new();
        let mut is_literal = true;
        let mut scripts = Vec::new();
        let mut rest = source;
        let mut in_quotes = false;
        // A brace expansion requires a `,` or `..` before a closing `}`.
        let before_last_brace = &source[..source.rfind('}').unwrap_or(0)];
        let last_separator_offset = before_last_brace.rfind(',').max(before_last_brace.rfind(".."));
        while let Some(character) = rest.chars().next() {
            let after = &rest[character.len_utf8()..];
            let mut length = character.len_utf8();
            match character {
                '"' => in_quotes = !in_quotes,
                '\'' if !in_quotes => {
                    let quoted = after.split('\'').next().unwrap_or_default();
                    text += quoted;
                    is_literal &= quoted.len() < after.len();
                    length = rest.len().min(quoted.len() + 2);
                }
                '\\' => match after.chars().next().filter(|next| !in_quotes || "$`\"\\\n".contains(*next)) {
                    Some(escaped) => {
                        text.extend(Some(escaped).filter(|escaped| *escaped != '\n'));
                        length += escaped.len_utf8();
                    }
                    None => {
                        text.push(character);
                        is_literal &= in_quotes;
                    }
                },
                // At the end of a pattern, as in "end$" or "a$|b", `$` is literal.
                '$' if after.is_empty()
                    || (in_quotes && after.starts_with(['"', '|', ')', ' ', '/', '\\'])) =>
                {
                    text.push(character)
                }
                '$' if !in_quotes && after.starts_with(['\'', '"']) => is_literal = false,
                '$' | '`' => {
                    is_literal = false;
                    if let Some((script, total_length)) = parse_leading_substitution(rest) {
                        scripts.push(script.into());
                        length = total_length;
                    }
                    text += &rest[..length];
                }
                _ => {
                    let before = &source[..source.len() - rest.len()];
                    is_literal &= in_quotes
                        || !can_start_expansion(
                            character,
                            before,
                            after,
                            last_separator_offset > Some(before.len()),
                        );
                    text.push(character);
                }
            }
            rest = &rest[length..];
        }
        // zsh expands `**` recursively.
        let is_glob = !is_literal
            && !source.contains("**")
            && source
                .chars()
                .all(|character| character.is_alphanumeric() || "*?/._-=+,@:".contains(character));
        (Self { text, is_literal: is_literal && !in_quotes, is_glob }, scripts)
    }
}

/// Whether an unquoted character may start an expansion.
fn can_start_expansion(character: char, before: &str, after: &str, is_before_separator: bool) -> bool {
    match character {
        '*' | '?' | '[' => true,
        // These characters end a word in bash, so a quote was misparsed, as happens after `\$`.
        ' ' | '\t' | '\n' | '(' | ')' | '<' | '>' | '|' | '&' | ';' => true,
        '~' => before.is_empty() || before.ends_with(['=', ':']),
        // Git's `HEAD@{1}` and find's `{}` are not brace expansions.
        '{' => is_before_separator || !(before.ends_with(['@', '^']) || after.starts_with('}')),
        _ => false,
    }
}

/// Extracts the command substitutions from text in which quotes are literal, such as a here-document.
pub(super) fn extract_substitutions(mut text: &str) -> Vec<String> {
    let mut scripts = Vec::new();
    while let Some(start) = text.find(['$', '`']) {
        let substitution = parse_leading_substitution(&text[start..]);
        scripts.extend(substitution.map(|(script, _)| script.to_owned()));
        text = &text[start + substitution.map_or(1, |(_, length)| length)..];
    }
    scripts
}

/// Returns the script of the substitution at the start of `text`, and the substitution's total length. An
/// inexact result is safe, because the word needs approval in any case.
fn parse_leading_substitution(text: &str) -> Option<(&str, usize)> {
    if let Some(body) = text.strip_prefix('`') {
        return body.find('`').map(|end| (&body[..end], end + 2));
    }
    let body = text.strip_prefix("$(")?;
    let mut depth = 0usize;
    let mut quote = None;
    let mut is_escaped = false;
    for (offset, character) in body.char_indices() {
        match (character, quote) {
            _ if std::mem::take(&mut is_escaped) => {}
            ('\\', None | Some('"')) => is_escaped = true,
            ('\'' | '"', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            ('(', None) => depth += 1,
            (')', None) if depth == 0 => return Some((&body[..offset], offset + 3)),
            (')', None) => depth -= 1,
            _ => {}
        }
    }
    Some((body, text.len()))
}
