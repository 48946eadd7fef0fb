//! The formats of common tokens.

use super::{LOOKBEHIND_BYTES, MAX_SECRET_BYTES};
use crate::text;

#[derive(PartialEq)]
pub(super) struct TokenPattern {
    /// The token's possible prefixes, separated by spaces.
    pub prefixes: &'static str,
    alphabet: Alphabet,
    /// Minimum number of characters after the prefix.
    min_length: usize,
    /// Whether the prefix also occurs inside ordinary words, so that it matches only at the start of a word.
    is_ambiguous: bool,
}

#[derive(PartialEq)]
enum Alphabet {
    UppercaseAndDigits,
    /// Alphanumeric characters, and the punctuation characters in the string.
    AlphanumericAnd(&'static str),
}

pub(super) static TOKEN_PATTERNS: [TokenPattern; 10] = {
    use Alphabet::{AlphanumericAnd, UppercaseAndDigits};
    const fn build_pattern(prefixes: &'static str, alphabet: Alphabet, min_length: usize) -> TokenPattern {
        TokenPattern { prefixes, alphabet, min_length, is_ambiguous: false }
    }
    const fn build_word_pattern(
        prefixes: &'static str,
        alphabet: Alphabet,
        min_length: usize,
    ) -> TokenPattern {
        TokenPattern { prefixes, alphabet, min_length, is_ambiguous: true }
    }
    [
        build_pattern("ghp_ gho_ ghu_ ghs_ ghr_ sk_live_ rk_live_", AlphanumericAnd(""), 20),
        build_pattern("npm_ hf_", AlphanumericAnd(""), 30),
        build_pattern("github_pat_", AlphanumericAnd("_"), 20),
        build_pattern("xoxb- xoxp- xoxa- xoxs- xapp-", AlphanumericAnd("-"), 20),
        build_pattern("glpat- ya29.", AlphanumericAnd("_-."), 20),
        build_pattern("AKIA", UppercaseAndDigits, 16),
        build_word_pattern("ASIA", UppercaseAndDigits, 16),
        build_word_pattern("sk-", AlphanumericAnd("_-"), 20),
        build_word_pattern("AIza pypi-", AlphanumericAnd("_-"), 30),
        build_word_pattern("eyJ", AlphanumericAnd("_-."), 40),
    ]
};

impl TokenPattern {
    pub(super) fn can_follow(&self, preceding_text: &str) -> bool {
        !self.is_ambiguous || !ends_in_word(preceding_text)
    }

    /// Returns the length of the run of alphabet characters that starts `following_text`, and the token's
    /// length if the run is a token.
    pub(super) fn measure_token(&self, following_text: &str) -> (usize, Option<usize>) {
        let is_in_alphabet = |byte: &u8| match self.alphabet {
            Alphabet::UppercaseAndDigits => byte.is_ascii_uppercase() || byte.is_ascii_digit(),
            Alphabet::AlphanumericAnd(punctuation) => {
                byte.is_ascii_alphanumeric() || punctuation.as_bytes().contains(byte)
            }
        };
        let run_length = following_text.bytes().take(MAX_SECRET_BYTES).take_while(is_in_alphabet).count();
        let token = following_text[..run_length].trim_end_matches('.');
        let is_random =
            text::is_high_entropy(token) || (!self.is_ambiguous && token.contains(char::is_uppercase));
        (run_length, (token.len() >= self.min_length && is_random).then_some(token.len()))
    }
}

/// Whether `text` ends in a word character. The last character of an escape, such as `\t`, `%3D`, `\u003d` or
/// an ANSI color sequence, does not count.
pub(super) fn ends_in_word(text: &str) -> bool {
    let text = text::take_suffix(text, LOOKBEHIND_BYTES);
    let is_color_escape = text.strip_suffix(['m', 'K']).is_some_and(|rest| {
        rest.trim_end_matches(|character: char| character.is_ascii_digit() || character == ';').ends_with('[')
    });
    match text.as_bytes() {
        [.., b'\\', b'n' | b'r' | b't']
        | [.., b'%', _, _]
        | [.., b'\\', b'x', _, _]
        | [.., b'\\', b'u', _, _, _, _] => false,
        bytes => !is_color_escape && bytes.last().is_some_and(u8::is_ascii_alphanumeric),
    }
}
