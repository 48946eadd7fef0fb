//! Finds the arguments of well-known programs that are messages, patterns or scripts, and therefore not paths.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ArgumentRole {
    /// The argument may be or contain a path.
    Unknown,
    /// The program does not open any file that the argument names.
    Text,
    /// The argument is source code, which is not a path but can contain paths.
    Script,
}

/// A command's syntax, with space-separated option lists. Values of unlisted options are not classified.
struct CommandSyntax {
    /// The commands that have this syntax, separated by commas.
    commands: &'static str,
    /// Options without a value.
    switches: &'static str,
    text_options: &'static str,
    script_options: &'static str,
    /// The role of the first operand, unless one of `operand_overrides` is present.
    first_operand: ArgumentRole,
    operand_overrides: &'static str,
    /// Whether options after the first operand are parsed by the program, on both GNU and BSD.
    has_trailing_options: bool,
}

const DEFAULT_SYNTAX: CommandSyntax = CommandSyntax {
    commands: "",
    switches: "",
    text_options: "",
    script_options: "",
    first_operand: ArgumentRole::Unknown,
    operand_overrides: "",
    has_trailing_options: true,
};

const COMMAND_SYNTAXES: &[CommandSyntax] = &[
    CommandSyntax {
        commands: "git commit,git tag,git merge,git stash,git notes",
        switches: "-a -q -n -v --all --amend --quiet --signoff --no-verify --no-edit --allow-empty --no-ff --squash \
            --annotate --include-untracked",
        text_options: "-m --message --author --trailer",
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "git log,git show,git diff,git shortlog,git rev-list",
        switches: "-p -i -E --oneline --all --stat --name-only --no-merges --graph",
        text_options: "-S -G --grep --author --committer",
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "grep,egrep,fgrep,git grep",
        switches: "-E -F -P -H -I -L -R -c -h -i -l -n -o -q -r -s -v -w -x --cached --line-number --ignore-case",
        text_options: "-e -A -B -C -m --regexp",
        first_operand: ArgumentRole::Text,
        operand_overrides: "-e --regexp",
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "rg",
        switches: "-F -P -L -S -U -c -i -l -n -o -q -s -u -v -w -x --hidden --no-ignore --json",
        text_options: "-e -A -B -C -m -t -r --regexp --replace",
        first_operand: ArgumentRole::Text,
        operand_overrides: "-e --regexp",
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "sed,gsed",
        switches: "-n -E -r -s -u -z -i --in-place --quiet --regexp-extended",
        script_options: "-e --expression",
        first_operand: ArgumentRole::Script,
        operand_overrides: "-e --expression",
        has_trailing_options: false,
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "awk,gawk,mawk",
        text_options: "-F",
        first_operand: ArgumentRole::Script,
        has_trailing_options: false,
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "jq",
        switches: "-r -c -e -s -n -S -j",
        first_operand: ArgumentRole::Text,
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "pytest,python -m pytest,python3 -m pytest",
        switches: "-q -v -x -s",
        text_options: "-k -m",
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "perl,ruby",
        switches: "-p -n -l -a -w -i",
        script_options: "-e",
        has_trailing_options: false,
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "python,python3",
        script_options: "-c",
        has_trailing_options: false,
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "node",
        script_options: "-e -p --eval",
        has_trailing_options: false,
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "jest,vitest,npx jest,npx vitest",
        text_options: "-t --testNamePattern",
        ..DEFAULT_SYNTAX
    },
    CommandSyntax { commands: "go test", switches: "-v -race", text_options: "-run -skip", ..DEFAULT_SYNTAX },
    CommandSyntax {
        commands: "gh pr,gh issue",
        switches: "--draft --fill",
        text_options: "-t -b --title --body --search --jq",
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "gh api",
        switches: "--paginate",
        text_options: "-X -q --method --jq",
        first_operand: ArgumentRole::Text,
        ..DEFAULT_SYNTAX
    },
    CommandSyntax {
        commands: "find",
        switches: "-o -a -not -prune -print",
        text_options: "-path -ipath -regex -iregex -printf -type -maxdepth",
        ..DEFAULT_SYNTAX
    },
];

/// Returns one role for each of `words`, from the first syntax that matches.
pub(super) fn classify_arguments(words: &[String]) -> Vec<ArgumentRole> {
    let mut roles = vec![ArgumentRole::Unknown; words.len()];
    for syntax in COMMAND_SYNTAXES {
        for command in syntax.commands.split(',') {
            let length = command.split(' ').count();
            if command.split(' ').eq(words.iter().take(length)) {
                syntax.assign_roles(&words[length..], &mut roles[length..]);
                // A jq filter that imports a module or JSON data opens files.
                if command == "jq"
                    && words.iter().any(|word| word.contains("import") || word.contains("include"))
                {
                    roles.fill(ArgumentRole::Unknown);
                }
                return roles;
            }
        }
    }
    roles
}

struct ParsedOption {
    /// The role of the option's value. `None` for a switch.
    value_role: Option<ArgumentRole>,
    has_attached_value: bool,
    overrides_operand: bool,
}

impl CommandSyntax {
    fn assign_roles(&self, arguments: &[String], roles: &mut [ArgumentRole]) {
        let mut first_operand_index = None;
        let mut is_operand_role_known = true;
        let mut follows_unknown_option = false;
        let mut remaining = arguments.iter().enumerate();
        while let Some((index, argument)) = remaining.next() {
            let is_option = argument.len() > 1 && argument.starts_with('-');
            if argument == "--" {
                first_operand_index = first_operand_index.or(remaining.next().map(|(index, _)| index));
                break;
            }
            if !is_option {
                // BSD's `sed -i ''` has an empty backup suffix.
                if !(argument.is_empty()
                    && index > 0
                    && arguments[index - 1] == "-i"
                    && self.first_operand == ArgumentRole::Script)
                {
                    first_operand_index.get_or_insert(index);
                }
                follows_unknown_option = false;
                continue;
            }
            let is_own_option =
                !follows_unknown_option && (self.has_trailing_options || first_operand_index.is_none());
            let option = if is_own_option { self.parse_option(argument) } else { None };
            follows_unknown_option = option.is_none() && !argument.contains('=');
            let Some(option) = option else {
                is_operand_role_known = false;
                continue;
            };
            is_operand_role_known &= !option.overrides_operand;
            match option.value_role {
                Some(role) if option.has_attached_value => roles[index] = role,
                Some(role) => {
                    if let Some((value_index, _)) = remaining.next() {
                        roles[value_index] = role;
                    }
                }
                None => {}
            }
        }
        if is_operand_role_known && let Some(index) = first_operand_index {
            roles[index] = self.first_operand;
        }
    }

    /// Returns `None` if `argument` is or contains an unlisted option.
    fn parse_option(&self, argument: &str) -> Option<ParsedOption> {
        if let Some(option) = self.find_option(argument, false) {
            return Some(option);
        }
        if argument.starts_with("--") {
            return self.find_option(argument.split_once('=')?.0, true);
        }
        let mut option = None;
        for (offset, character) in argument.char_indices().skip(1) {
            let rest = &argument[offset + character.len_utf8()..];
            let parsed = self.find_option(&format!("-{character}"), !rest.is_empty())?;
            // In `sed -i.bak` and `perl -pie`, the text after `i` is a backup suffix.
            let has_suffix = character == 'i' && !self.script_options.is_empty();
            if parsed.value_role.is_some() || has_suffix {
                return Some(parsed);
            }
            option = Some(parsed);
        }
        option
    }

    fn find_option(&self, name: &str, has_attached_value: bool) -> Option<ParsedOption> {
        let is_listed_in = |options: &str| options.split_whitespace().any(|option| option == name);
        let value_role = if is_listed_in(self.text_options) {
            Some(ArgumentRole::Text)
        } else if is_listed_in(self.script_options) {
            Some(ArgumentRole::Script)
        } else if is_listed_in(self.switches) {
            None
        } else {
            return None;
        };
        Some(ParsedOption {
            value_role,
            has_attached_value,
            overrides_operand: is_listed_in(self.operand_overrides),
        })
    }
}
