//! Parsing of flag values that several subcommands share.

use std::io;

use clap::builder::{PossibleValuesParser, TypedValueParser, ValueParser};
use serde::de::DeserializeOwned;

use crate::api::{Code, Result, limits};
use crate::os::files;

/// Makes every enumerated value of `command` and its subcommands case-insensitive.
pub(super) fn ignore_value_case(command: clap::Command) -> clap::Command {
    command.mut_subcommands(ignore_value_case).mut_args(|argument| {
        if !argument.get_action().takes_values() {
            return argument;
        }
        let Some(values) = argument.get_value_parser().possible_values() else { return argument };
        let parser = PossibleValuesParser::new(values);
        // A string parser returns the value as typed, but the code that uses it expects lower case.
        if argument.get_value_parser().type_id() == ValueParser::string().type_id() {
            return argument.ignore_case(true).value_parser(parser.map(|value| value.to_ascii_lowercase()));
        }
        argument.ignore_case(true)
    })
}

/// Builds a parser for an enum that has serde names but does not implement `clap::ValueEnum`.
pub(super) fn build_enum_parser<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: &'static [&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names.iter().copied())
        .try_map(|name| serde_json::from_value(name.to_ascii_lowercase().into()))
}

/// Returns `argument`, or the text on stdin if `argument` is `-`.
pub(super) fn read_prompt(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let text = files::read_bounded_text(io::stdin(), limits::MAX_PROMPT_BYTES).map_err(|error| {
        Code::InvalidArgument.error(format!("Cannot read the prompt from stdin: {error}."))
    })?;
    if text.trim().is_empty() {
        return Err(
            Code::InvalidArgument.error("The prompt is `-`, but stdin is empty. Pipe the prompt to stdin.")
        );
    }
    Ok(text.trim_end().into())
}
