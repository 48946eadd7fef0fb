//! Variable assignments and wrappers that change neither which program runs nor what it can access.

/// Environment variables that select formatting, logging or non-interactive behavior. No variable names a
/// program, a file or an option.
const INERT_VARIABLES: &str = "CI NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE PY_COLORS CARGO_TERM_COLOR TERM COLUMNS LINES TZ \
    RUST_BACKTRACE RUST_LOG RUST_TEST_THREADS PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED PYTHONUTF8 \
    NODE_NO_WARNINGS GIT_TERMINAL_PROMPT";

/// Whether `assignment`, as in `CI=1`, has a listed variable and a value that the shell does not expand.
pub(super) fn is_inert_assignment(assignment: &str) -> bool {
    let Some((name, value)) = assignment.split_once('=') else { return false };
    if !value.chars().all(|character| character.is_ascii_alphanumeric() || "_-.,:=".contains(character)) {
        return false;
    }
    match name {
        "NODE_ENV" => ["test", "development"].contains(&value),
        "PAGER" | "GIT_PAGER" => ["", "cat"].contains(&value),
        "LANG" | "LC_ALL" => ["C", "POSIX"].contains(&value) || value.ends_with(".UTF-8"),
        _ => INERT_VARIABLES.split_whitespace().any(|known| known == name),
    }
}

/// Returns the command that a leading `timeout`, `nice` or `env` runs, or `None` if a wrapper argument is
/// unknown.
pub(super) fn strip_inert_wrapper(words: &[String]) -> Option<&[String]> {
    let command = match words {
        [program, arguments @ ..] if program == "timeout" => strip_timeout_arguments(arguments)?,
        [program, option, adjustment, command @ ..]
            if program == "nice" && option == "-n" && adjustment.parse::<u8>().is_ok() =>
        {
            command
        }
        [program, command @ ..] if program == "nice" => command,
        [program, arguments @ ..] if program == "env" => {
            let count = arguments.iter().take_while(|argument| is_inert_assignment(argument)).count();
            if count == 0 {
                return None;
            }
            &arguments[count..]
        }
        _ => return None,
    };
    // A wrapped `cd` runs in a child process, so the directory of later commands is unchanged.
    let program = command.first()?;
    let is_program =
        !program.starts_with('-') && !program.contains('=') && program != "cd" && program != "pushd";
    is_program.then_some(command)
}

fn strip_timeout_arguments(mut arguments: &[String]) -> Option<&[String]> {
    let is_value = |value: &str| {
        !value.is_empty()
            && value.chars().all(|character| character.is_ascii_alphanumeric() || character == '.')
    };
    loop {
        let argument = arguments.split_off_first()?.as_str();
        match argument.split_once('=') {
            Some(("--signal" | "--kill-after", value)) if is_value(value) => {}
            None if ["--foreground", "--preserve-status"].contains(&argument) => {}
            None if ["-s", "-k"].contains(&argument) && is_value(arguments.split_off_first()?) => {}
            _ => {
                let is_duration =
                    argument.starts_with(|first: char| first.is_ascii_digit()) && is_value(argument);
                return is_duration.then_some(arguments);
            }
        }
    }
}
