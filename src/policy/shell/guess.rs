//! Approximates the commands in unparsed text, so that restrictions still apply to them. Bash runs the lines
//! before a syntax error, and has no nesting limit.

use super::{ShellStep, ShellWord};
use crate::api::limits::MAX_DESCRIPTION_BYTES;

const LEADING_KEYWORDS: [&str; 9] = ["!", "{", "if", "then", "elif", "else", "while", "until", "do"];

/// Splits `script` at operators. Quotes are ignored, so some steps can be false positives.
pub(crate) fn guess_steps(script: &str) -> impl Iterator<Item = ShellStep> {
    let script = if script.len() > MAX_DESCRIPTION_BYTES { "" } else { script };
    script.split(['\n', ';', '&', '|', '(', ')', '`']).filter_map(|text| {
        let words: Vec<ShellWord> = text
            .split_whitespace()
            .skip_while(|word| LEADING_KEYWORDS.contains(word) || word.contains('='))
            .map(|word| ShellWord {
                text: word.replace(['\'', '"', '\\'], ""),
                is_literal: false,
                is_glob: false,
            })
            .collect();
        if words.is_empty() {
            return None;
        }
        Some(ShellStep { text: text.trim().into(), words, ..ShellStep::default() })
    })
}
