//! Parses the subset of Starlark that rules use: calls with literal strings and lists. Nothing is evaluated.

use serde_json::Value;

const MAX_LIST_DEPTH: usize = 8;

pub(super) struct StarlarkCall {
    pub name: String,
    /// The arguments, each with an optional keyword.
    arguments: Vec<(Option<String>, Value)>,
}

#[derive(PartialEq)]
enum StarlarkToken {
    Name(String),
    Text(String),
    Symbol(char),
}

impl StarlarkCall {
    /// Returns the value of each of `parameters`, or `None` if an argument is unknown or duplicated.
    pub(super) fn bind_arguments<const N: usize>(
        &self,
        parameters: [&str; N],
    ) -> Option<[Option<&Value>; N]> {
        let mut values = [None; N];
        for (index, (keyword, value)) in self.arguments.iter().enumerate() {
            let parameter_index = keyword
                .as_ref()
                .map_or(Some(index), |keyword| parameters.iter().position(|name| name == keyword))?;
            if values.get_mut(parameter_index)?.replace(value).is_some() {
                return None;
            }
        }
        Some(values)
    }
}

/// Returns each statement's line number and call. The call is `None` if the statement is not a supported call.
pub(super) fn parse_calls(text: &str) -> Vec<(usize, Option<StarlarkCall>)> {
    let mut calls = Vec::new();
    let mut rest = text;
    let mut line = 1;
    while !rest.is_empty() {
        let start = rest;
        let tokens = tokenize_statement(&mut rest);
        // A string statement is a docstring.
        if !matches!(tokens[..], [] | [StarlarkToken::Text(_)]) {
            calls.push((line, parse_call(&tokens)));
        }
        line += start[..start.len() - rest.len()].matches('\n').count();
    }
    calls
}

fn tokenize_statement(rest: &mut &str) -> Vec<StarlarkToken> {
    let mut tokens = Vec::new();
    let mut depth = 0;
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '\n' | ';' if depth <= 0 => {
                *rest = &rest[1..];
                break;
            }
            '#' => length = rest.find('\n').unwrap_or(rest.len()),
            '"' | '\'' => {
                let (text, end) = parse_string(rest);
                tokens.push(text.map_or(StarlarkToken::Symbol(first), StarlarkToken::Text));
                length = end;
            }
            _ if first.is_whitespace() => {}
            _ if is_in_name(first) => {
                length = rest.find(|character| !is_in_name(character)).unwrap_or(rest.len());
                tokens.push(StarlarkToken::Name(rest[..length].into()));
            }
            _ => {
                depth += i32::from("([{".contains(first)) - i32::from(")]}".contains(first));
                tokens.push(StarlarkToken::Symbol(first));
            }
        }
        *rest = &rest[length..];
    }
    tokens
}

/// Parses the string literal at the start of `source`, and returns its value and its length in `source`. The
/// value is `None` if the literal is unterminated or has an unsupported escape.
fn parse_string(source: &str) -> (Option<String>, usize) {
    let quote = &source[..if source.starts_with(&source[..1].repeat(3)) { 3 } else { 1 }];
    let mut text = String::new();
    let mut is_supported = true;
    let mut characters = source.char_indices().skip(quote.len());
    while let Some((offset, character)) = characters.next() {
        match character {
            _ if source[offset..].starts_with(quote) => {
                return (is_supported.then_some(text), offset + quote.len());
            }
            '\n' if quote.len() == 1 => return (None, offset),
            '\\' => match characters.next().map(|(_, escaped)| escaped) {
                Some('n') => text.push('\n'),
                Some('t') => text.push('\t'),
                Some(escaped @ ('\\' | '"' | '\'')) => text.push(escaped),
                _ => is_supported = false,
            },
            _ => text.push(character),
        }
    }
    (None, source.len())
}

fn parse_call(tokens: &[StarlarkToken]) -> Option<StarlarkCall> {
    let [StarlarkToken::Name(name), StarlarkToken::Symbol('('), rest @ ..] = tokens else { return None };
    let mut rest = rest;
    let arguments = parse_delimited_list(')', &mut rest, |rest| match *rest {
        [StarlarkToken::Name(keyword), StarlarkToken::Symbol('='), after @ ..] => {
            *rest = after;
            Some((Some(keyword.clone()), parse_value(rest, 0)?))
        }
        _ => Some((None, parse_value(rest, 0)?)),
    })?;
    if !rest.is_empty() {
        return None;
    }
    Some(StarlarkCall { name: name.clone(), arguments })
}

fn parse_value(rest: &mut &[StarlarkToken], depth: usize) -> Option<Value> {
    match rest.split_off_first()? {
        StarlarkToken::Text(text) => Some(text.as_str().into()),
        StarlarkToken::Symbol('[') if depth < MAX_LIST_DEPTH => {
            parse_delimited_list(']', rest, |rest| parse_value(rest, depth + 1)).map(Value::Array)
        }
        _ => None,
    }
}

/// Parses comma-separated items, up to and including the delimiter `end`.
fn parse_delimited_list<T>(
    end: char,
    rest: &mut &[StarlarkToken],
    parse_item: impl Fn(&mut &[StarlarkToken]) -> Option<T>,
) -> Option<Vec<T>> {
    let mut items = Vec::new();
    while *rest.first()? != StarlarkToken::Symbol(end) {
        items.push(parse_item(rest)?);
        if *rest.first()? != StarlarkToken::Symbol(end)
            && *rest.split_off_first()? != StarlarkToken::Symbol(',')
        {
            return None;
        }
    }
    rest.split_off_first().and(Some(items))
}
