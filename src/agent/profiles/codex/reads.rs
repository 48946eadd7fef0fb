//! Codex reads files only through its shell. The simplest read commands are evaluated as reads, so
//! that they need no approval and work under `access: read`.

use crate::api::Kind;

const SEARCH_FLAGS: &[&str] =
    &["-n", "-i", "-l", "-S", "-F", "-w", "-c", "--files", "--line-number", "--no-heading"];

/// Returns the kind and the paths of `command` if the command only reads those paths.
pub(super) fn parse_read_command(command: &str) -> Option<(Kind, Vec<String>)> {
    if !is_literal(command) {
        return None;
    }
    let argv = shlex::split(command)?;
    let argv: Vec<&str> = argv.iter().map(String::as_str).collect();
    let (kind, paths) = match argv.as_slice() {
        ["ls"] | ["ls", "-l" | "-a" | "-la" | "-al"] => (Kind::Read, vec!["."]),
        ["sed", "-n", lines, paths @ ..] if is_number_list(lines.strip_suffix('p')?) => {
            (Kind::Read, paths.into())
        }
        ["head" | "tail", "-n", count, paths @ ..] if is_number_list(count) => (Kind::Read, paths.into()),
        ["ls", "-l" | "-a" | "-la" | "-al", paths @ ..]
        | ["nl", "-ba", paths @ ..]
        | ["wc", "-l", paths @ ..]
        | ["cat" | "ls", paths @ ..] => (Kind::Read, paths.into()),
        ["rg", arguments @ ..] => (Kind::Search, parse_search_paths(arguments)?),
        _ => return None,
    };
    let is_path = |path: &&str| !path.is_empty() && !path.starts_with(['-', '~']);
    if paths.is_empty() || !paths.iter().all(is_path) {
        return None;
    }
    Some((kind, paths.into_iter().map(Into::into).collect()))
}

fn parse_search_paths<'a>(argv: &[&'a str]) -> Option<Vec<&'a str>> {
    let (flags, operands): (Vec<&str>, Vec<&str>) =
        argv.iter().partition(|argument| argument.starts_with('-'));
    if !flags.iter().all(|flag| SEARCH_FLAGS.contains(flag)) {
        return None;
    }
    let paths = operands.get(usize::from(!flags.contains(&"--files"))..)?;
    Some(if paths.is_empty() { vec!["."] } else { paths.into() })
}

fn is_number_list(text: &str) -> bool {
    text.split(',').all(|number| !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Whether a shell would only split `command` into arguments and remove its quotes.
fn is_literal(command: &str) -> bool {
    let mut open_quote = None;
    for character in command.chars() {
        match (open_quote, character) {
            _ if character.is_control() => return false,
            (None, '\'' | '"') => open_quote = Some(character),
            (None, _) if !character.is_ascii_alphanumeric() && !" _-./,+@:".contains(character) => {
                return false;
            }
            (Some(quote), _) if quote == character => open_quote = None,
            (Some('"'), '$' | '`' | '\\' | '!') => return false,
            _ => {}
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_read_command_returns_paths_of_simple_reads() {
        for (command, paths) in [
            ("cat a 'b c'", "a|b c"),
            ("sed -n '1,200p' src/lib.rs", "src/lib.rs"),
            ("ls -la", "."),
            ("rg -n \"fn (a|b)\" src tests", "src|tests"),
            ("rg --files src", "src"),
            ("rg 'x$'", "."),
        ] {
            assert_eq!(parse_read_command(command).unwrap().1.join("|"), paths, "{command}");
        }
    }

    #[test]
    fn parse_read_command_rejects_commands_with_other_effects() {
        for command in [
            "cat",
            "cat -",
            "cat a > b",
            "cat a; rm b",
            "cat a\nrm b",
            "cat $F",
            "cat \"$(x)\"",
            "cat .en*",
            "cat ~/a",
            "cat {a,b}",
            "cat a #b",
            "cat =a",
            "./cat a",
            "X=1 cat a",
            "sed -n 1p -i a",
            "sed -n 'w b;p' a",
            "sed -n 1e a",
            "tail -n 1 -f a",
            "ls -R",
            "rg",
            "rg --pre x y",
            "rg --no-config x",
            "rg x -f a",
            "cat 'a",
        ] {
            assert_eq!(parse_read_command(command), None, "{command}");
        }
    }
}
