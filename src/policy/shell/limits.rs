//! Rejects input on which the parser would overflow the stack, take exponential time, hang or panic.

use brush_parser::{Token, TokenizerOptions};

use crate::api::limits::MAX_DESCRIPTION_BYTES;

const TOO_LONG_REASON: &str = "is too long to be parsed.";
const TOO_DEEP_REASON: &str = "is nested too deeply to be parsed.";
pub(super) const MALFORMED_REASON: &str = "cannot be parsed.";

/// Per-command count limits, which bound the nesting depth even if closing delimiters are quoted.
const MAX_SUBSTITUTION_COUNT: usize = 32;
const MAX_CONSTRUCT_COUNT: usize = 32;
const CONSTRUCT_KEYWORDS: [&str; 12] =
    ["(", "{", "[[", "!", "if", "while", "until", "for", "case", "select", "function", "coproc"];
const MAX_HERE_DOCUMENT_COUNT: usize = 256;
/// Each `&&` or `||` in a `[[` test adds one level to the syntax tree.
const MAX_TEST_OPERATOR_COUNT: usize = 128;

/// The number of tokens that the parser may still visit, for one command and all its nested scripts.
pub(crate) struct ParserBudget(usize);

impl Default for ParserBudget {
    fn default() -> Self {
        Self(8192)
    }
}

pub(super) fn tokenize_script(script: &str, budget: &mut ParserBudget) -> Result<Vec<Token>, &'static str> {
    if script.len() > MAX_DESCRIPTION_BYTES || can_queue_many_tokens(script) {
        return Err(TOO_LONG_REASON);
    }
    let substitution_count: usize =
        ["$(", "${", "$["].iter().map(|opening| script.matches(opening).count()).sum();
    if substitution_count > MAX_SUBSTITUTION_COUNT {
        return Err(TOO_DEEP_REASON);
    }
    // The tokenizer can panic if a substitution closes on the line that opens a here-document.
    let can_close_substitution =
        |rest| find_simple_first_line(rest).is_none_or(|line| line.contains([')', '}', ']']));
    if substitution_count > 0
        && iter_here_documents(script)
            .enumerate()
            .any(|(count, rest)| count > MAX_HERE_DOCUMENT_COUNT || can_close_substitution(rest))
    {
        return Err(MALFORMED_REASON);
    }
    // Tokens inside a substitution are scanned but not returned, so their delimiters are counted instead.
    let delimiter_count = script.bytes().filter(|byte| b" \t\n;&|()<>".contains(byte)).count();
    budget.0 = budget.0.checked_sub(delimiter_count / 2).ok_or(TOO_LONG_REASON)?;
    // The tokenizer hangs if the text ends on the line of a `<<''`. A `\` can consume one of the two newlines.
    let terminated_script = format!("{script}\n\n");
    let tokens = std::panic::catch_unwind(|| {
        brush_parser::uncached_tokenize_str(&terminated_script, &TokenizerOptions::default())
    });
    let tokens = separate_nested_subshells(tokens.ok().and_then(Result::ok).ok_or(MALFORMED_REASON)?);
    budget.0 = budget.0.checked_sub(tokens.len()).ok_or(TOO_LONG_REASON)?;
    let texts: Vec<&str> = tokens.iter().map(Token::to_str).collect();
    if texts.windows(2).any(|pair| is_invalid_descriptor(pair[0]) && pair[1].starts_with(['<', '>'])) {
        return Err(MALFORMED_REASON);
    }
    if is_too_deep(&texts) {
        return Err(TOO_DEEP_REASON);
    }
    // The parser copies a token each time it backtracks, so long tokens cost more.
    let backtracking_cost =
        (tokens.len() + script.len() / 32) * ((1 << count_ambiguous_constructs(&texts).min(16)) - 1);
    budget.0 = budget.0.checked_sub(backtracking_cost).ok_or(TOO_DEEP_REASON)?;
    Ok(tokens)
}

/// Detects a here-document with a long first line. The tokenizer queues that line's tokens in quadratic time.
fn can_queue_many_tokens(script: &str) -> bool {
    let long_suffixes = iter_here_documents(script).filter(|rest| rest.len() > 2048);
    long_suffixes
        .enumerate()
        .any(|(count, rest)| count > MAX_HERE_DOCUMENT_COUNT || find_simple_first_line(rest).is_none())
}

/// Iterates over the suffixes of `script` that start at a `<<` that may open a here-document.
fn iter_here_documents(script: &str) -> impl Iterator<Item = &str> {
    let is_here_string = |(before, rest): &(&str, &str)| {
        rest.starts_with("<<<") && !rest.starts_with("<<<<") && !before.ends_with(['\\', '<'])
    };
    script
        .match_indices("<<")
        .map(|(offset, _)| script.split_at(offset))
        .filter(move |halves| !is_here_string(halves))
        .map(|(_, rest)| rest)
}

/// Returns the first line, if it is short and no construct in it can continue on the next line.
fn find_simple_first_line(text: &str) -> Option<&str> {
    let end = text.bytes().chain(*b"\n").take(256).position(|byte| byte == b'\n')?;
    Some(&text[..end]).filter(|line| {
        !line.contains(['`', '\\', '#'])
            && !["$'", "@(", "!(", "?(", "+(", "*("].iter().any(|opening| line.contains(opening))
            && shlex::split(line).is_some()
    })
}

/// Inserts a newline between `( (`, which the parser, unlike bash, treats as arithmetic.
fn separate_nested_subshells(tokens: Vec<Token>) -> Vec<Token> {
    let mut separated_tokens: Vec<Token> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let is_separate_parenthesis =
            |last: &Token| last.to_str() == "(" && last.location().end.index < token.location().start.index;
        let follows_arithmetic = matches!(&separated_tokens[..], [.., before, _] if before.to_str() == "(");
        if token.to_str() == "("
            && separated_tokens.last().is_some_and(is_separate_parenthesis)
            && !follows_arithmetic
        {
            separated_tokens.push(Token::Operator("\n".into(), token.location().clone()));
        }
        separated_tokens.push(token);
    }
    separated_tokens
}

/// The parser panics on a file descriptor number that is empty or overflows.
fn is_invalid_descriptor(text: &str) -> bool {
    !(1..=9).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_too_deep(texts: &[&str]) -> bool {
    let test_tokens = texts.iter().skip_while(|text| **text != "[[");
    texts.iter().filter(|text| CONSTRUCT_KEYWORDS.contains(text)).count() > MAX_CONSTRUCT_COUNT
        || test_tokens.filter(|text| ["&&", "||"].contains(text)).count() > MAX_TEST_OPERATOR_COUNT
        || texts.iter().any(|text| has_complex_subscript(text))
}

/// A word that starts with `name[` invokes a second parser, whose time is exponential in the bracket count.
fn has_complex_subscript(word: &str) -> bool {
    let rest =
        word.trim_start_matches(|character: char| character.is_ascii_alphanumeric() || character == '_');
    rest.len() < word.len()
        && rest.starts_with('[')
        && (rest.len() > 128 || rest.matches(['[', '(', '{']).count() > 2)
}

/// Counts the constructs at which the parser backtracks, each of which can double its time: `case`, `< <(`, and
/// a parenthesis in arithmetic or in a regular expression. Other nesting takes linear time.
fn count_ambiguous_constructs(texts: &[&str]) -> usize {
    let ambiguous = texts.windows(2).skip_while(|pair| *pair != ["(", "("] && pair[0] != "=~");
    let is_redirected_process =
        |window: &&[&str]| window[2] == "(" && window[..2].iter().all(|text| text.starts_with(['<', '>']));
    texts.iter().filter(|text| **text == "case").count()
        + texts.windows(3).filter(is_redirected_process).count()
        + ambiguous.filter(|pair| pair[1] == "(").count()
}
