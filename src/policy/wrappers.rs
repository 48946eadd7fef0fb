//! Programs that run other commands, and built-ins that change how later commands run.

use super::patterns::normalize_program_name;

/// Programs that run the command that follows their options.
const WRAPPERS: &str = "sudo doas pkexec su runuser env xargs parallel nohup nice ionice chrt taskset timeout gtimeout time command \
    builtin exec setsid stdbuf unbuffer watch flock chroot busybox strace ltrace script caffeinate unshare nsenter fakeroot \
    setpriv prlimit systemd-run xvfb-run chronic entr";
/// Wrappers that take one operand before the command.
const WRAPPERS_WITH_OPERAND: [&str; 5] = ["flock", "chroot", "su", "taskset", "script"];
/// Programs that run a command but that a rule may allow, as in `uv run pytest`. `_` matches any operand.
const RUNNERS: &str = "npx, bunx, uvx, valgrind, uv run, poetry run, pipenv run, pdm run, pipx run, conda run, bundle exec, npm exec, \
    pnpm exec, pnpm dlx, yarn exec, yarn dlx, mise exec, direnv exec _, rustup run _, ssh _, docker exec _, git submodule foreach, \
    git bisect run";
/// The maximum number of candidate commands inside one wrapper.
const MAX_CANDIDATE_COUNT: usize = 32;
const SHELLS: &str = "sh bash dash zsh ksh ash fish csh tcsh";
const STATEFUL_BUILTINS: &str = ". source eval trap alias unalias export declare typeset local readonly set shopt unset read mapfile \
    readarray let getopts hash enable bind complete compgen fc history pushd popd umask ulimit wait jobs disown";
const FIND_ACTIONS: [&str; 4] = ["-exec", "-execdir", "-ok", "-okdir"];

#[derive(Default)]
pub(super) struct WrappedCommands<'a> {
    /// Candidate commands. Some can be false positives, because it is unknown which options take a value.
    pub commands: Vec<&'a [String]>,
    pub scripts: Vec<String>,
}

fn contains_word(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

fn is_wrapper(name: &str, arguments: &[String]) -> bool {
    let is_lookup =
        name == "command" && arguments.first().is_some_and(|first| first == "-v" || first == "-V");
    contains_word(WRAPPERS, name) && !is_lookup
}

/// Returns the arguments that contain the wrapped command, and the number of operands before that command.
fn find_forwarded_arguments<'a>(name: &str, arguments: &'a [String]) -> Option<(&'a [String], usize)> {
    if is_wrapper(name, arguments) {
        return Some((arguments, usize::from(WRAPPERS_WITH_OPERAND.contains(&name))));
    }
    RUNNERS.split(", ").find_map(|runner| {
        let suffix =
            runner.strip_prefix(name).filter(|suffix| suffix.is_empty() || suffix.starts_with(' '))?;
        let subcommands = suffix.trim_end_matches('_').split_whitespace();
        let (first, rest) = arguments.split_at_checked(subcommands.clone().count())?;
        subcommands.eq(first).then_some((rest, usize::from(suffix.ends_with('_'))))
    })
}

pub(super) fn find_ask_reason(argv: &[String]) -> Option<&'static str> {
    let (program, arguments) = argv.split_first()?;
    let name = normalize_program_name(program);
    let has_any_argument =
        |expected: &[&str]| arguments.iter().any(|argument| expected.contains(&argument.as_str()));
    // `bash build.sh` is an ordinary program invocation.
    let runs_inline_script = contains_word(SHELLS, &name)
        && arguments.first().is_none_or(|first| first.starts_with(['-', '+']) || first.starts_with("/dev/"));
    // These built-ins evaluate an array subscript, or assign to a variable.
    let can_assign_variable = (["test", "["].contains(&&*name) && has_any_argument(&["-v", "-R"]))
        || (name == "printf"
            && arguments
                .first()
                .is_some_and(|first| first.starts_with('-') || has_assigning_conversion(first)));
    if is_wrapper(&name, arguments)
        || runs_inline_script
        || (name == "find" && has_any_argument(&FIND_ACTIONS))
    {
        Some("runs another command.")
    } else if contains_word(STATEFUL_BUILTINS, &name) || can_assign_variable {
        Some("changes the shell for the commands after it.")
    } else {
        None
    }
}

/// Whether a `printf` format has a `%n`.
fn has_assigning_conversion(format: &str) -> bool {
    format.split('%').skip(1).any(|rest| {
        rest.trim_start_matches(|character: char| {
            !character.is_ascii_alphabetic() || "hlLjzt".contains(character)
        })
        .starts_with('n')
    })
}

pub(super) fn extract_wrapped_commands<'a>(argv: &'a [String], input: Option<&str>) -> WrappedCommands<'a> {
    let mut wrapped = WrappedCommands::default();
    let Some((program, arguments)) = argv.split_first() else { return wrapped };
    let name = normalize_program_name(program);
    let has_flag = |word: &str, character: char| {
        word.starts_with('-') && !word.starts_with("--") && word.contains(character)
    };
    let find_script_after_flag = |character: char| {
        let parse_attached_script = |word: &String| {
            let prefixes = ["--command=", "--split-string=", &format!("-{character}")];
            let script = prefixes.iter().find_map(|prefix| word.strip_prefix(prefix))?;
            if script.contains(' ') { Some(script.to_owned()) } else { None }
        };
        arguments.iter().find_map(parse_attached_script).or_else(|| {
            let index = arguments.iter().position(|word| {
                has_flag(word, character) || word == "--command" || word == "--split-string"
            })?;
            // In `-c -o pipefail TEXT`, the `-o` has a value.
            let is_script =
                |pair: &&[String]| !pair[1].starts_with('-') && !["-o", "-O"].contains(&&*pair[0]);
            arguments[index..].windows(2).find(is_script).map(|pair| pair[1].clone())
        })
    };
    match &*name {
        "eval" | "trap" => wrapped.scripts.push(
            arguments.iter().skip_while(|word| word.starts_with('-')).cloned().collect::<Vec<_>>().join(" "),
        ),
        "su" | "runuser" | "flock" | "script" => wrapped.scripts.extend(find_script_after_flag('c')),
        "env" => wrapped.scripts.extend(find_script_after_flag('S')),
        "find" => {
            let actions =
                arguments.iter().enumerate().filter(|(_, word)| FIND_ACTIONS.contains(&word.as_str()));
            wrapped.commands.extend(actions.take(MAX_CANDIDATE_COUNT).filter_map(|(index, _)| {
                arguments[index + 1..].split(|word| word == ";" || word == "+").next()
            }));
        }
        name if contains_word(SHELLS, name) => {
            wrapped.scripts.extend(find_script_after_flag('c').or(input.map(Into::into)))
        }
        _ => {}
    }
    if let Some((arguments, mut operand_count)) = find_forwarded_arguments(&name, arguments) {
        let is_possible_program = |(_, word): &(usize, &String)| {
            let is_assignment = word.split(' ').next().is_some_and(|first| first.contains('='));
            !word.starts_with(|first: char| first == '-' || first.is_ascii_digit()) && !is_assignment
        };
        for (index, word) in
            arguments.iter().enumerate().filter(is_possible_program).take(MAX_CANDIDATE_COUNT)
        {
            // Many wrappers pass such a word to a shell, as in `watch 'make test'`.
            if word.contains([' ', ';']) && !wrapped.scripts.contains(word) {
                wrapped.scripts.push(word.clone());
            }
            wrapped.commands.push(&arguments[index..]);
            let may_be_value =
                index > 0 && arguments[index - 1].starts_with('-') && arguments[index - 1] != "--";
            if !may_be_value {
                let Some(remaining_count) = operand_count.checked_sub(1) else { break };
                operand_count = remaining_count;
            }
        }
    }
    wrapped
}
