//! Differential test: each allowed command runs in real bash, where stub programs record what was executed.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use copilot_supervisor::Kind;
use copilot_supervisor::internal::RuleAction;

use crate::rules::load_config_snapshot;
use crate::support::*;

const COMMAND_COUNT: usize = 4000;
/// `cd` needs no rule.
const ALLOWED_COMMANDS: [&str; 7] =
    ["tool", "vcs status", "vcs log -1", "echo", "printf", "cat", "git status"];
const STUB_PROGRAMS: [&str; 7] = ["tool", "vcs", "other", "sh", "xargs", "cat", "git"];
/// These programs are not stubbed, so that their argument parsing is compared with the policy's.
const WRAPPERS: [&str; 3] = ["env", "nice", "timeout"];
const SECRET: &str = "the-secret";

/// The stub writes its record in one call, because the programs of a pipeline run concurrently. The record
/// contains its working directory, the content of its input files, and its arguments.
const STUB_SCRIPT: &str = r#"#!/bin/sh
while [ "${0##*/} $1" = "git -C" ]; do cd -P -- "./$2" || exit; shift 2; done
record="$(pwd -P)"; seen=
for word; do [ -f "$word" ] && read -r line <"$word" && seen="$seen$line"; done
read -r line; record="$record$UNIT$seen$line"
for word in ${A:+"A=$A"} "${0##*/}" "$@"; do record="$record$UNIT$word"; done
printf '%s\036' "$record" >>"$RECORD"; echo output
[ "$1" != fail ]
"#;

/// Disables all built-ins that the test does not need, so that their use is recorded as a missing command.
const PRELUDE: &str = r#"
command_not_found_handle() { printf '%s\037\037%s\036' "$PWD" "$1" >>"$RECORD"; }
for name in $(compgen -b); do case $name in echo|printf|cd|enable) ;; *) enable -n "$name";; esac; done
enable -n enable
"#;

/// The first list contains fragments that rules can allow, and the second, fragments with possible side
/// effects. Entries are separated by `¦`. `ROOT` is replaced by the workspace's parent directory.
type Choices = [&'static str; 2];
const PROGRAMS: Choices = [
    "tool¦tool fail¦vcs status¦vcs log -1¦echo¦printf %s¦'tool'¦t\\ool¦v\"c\"s sta''tus¦cat¦CI=1 tool¦env CI=1 tool¦\
     timeout 60 tool¦nice -n 1 vcs status¦time tool¦git -C sub status¦cat *¦tool sub/f*¦cat sub/inner/?ile",
    "other¦vcs¦vcs push¦vcs log¦vcs statusx¦vcs -c status¦./tool¦TOOL¦env other¦sh -c other¦xargs other¦eval other¦\
     exec other¦command other¦A=1 tool¦PATH=. tool¦! tool¦time other¦printf -v PATH¦printf %n PATH¦. sub/file¦to\\\nol¦$A other¦\
     CI=1 A=1 tool¦env CI=1 A=1 tool¦CI=$(other) tool¦timeout 60 other¦timeout -s 9 60 other tool¦nice cd sub¦time -- other¦\
     time cd sub¦git -C out status¦git -C deep/.. status¦git -C deep -C back -C .. status¦cat sub/*¦cat .e*¦cat */file¦cat o?t/*",
];
const DIRECTORIES: Choices = [
    "sub¦sub/inner¦deep¦.¦inner¦missing¦sub/..¦'sub'",
    "..¦out¦deep/..¦deep/../..¦deep/../inner¦back¦back/..¦-¦~¦¦''¦-P deep/..¦ROOT¦ROOT/project/sub¦../outside¦s*",
];
const WORDS: Choices = [
    "a¦-n¦--key=value¦file¦sub/file¦'a b'¦\"a;b\"¦\\;¦'$(other)'¦\"\\$(other)\"¦\\`other\\`¦'\\'¦\"\\\\\"¦\"it's\"¦a#b¦\"end$\"¦\
     \"a$|b\"¦''¦é¦@{1}¦{}¦a~¦'\n'¦\\\n b¦\\>new¦2¦}¦!¦=¦%",
    "$(other)¦`other`¦\"$(other)\"¦\"`other`\"¦${A:-$(other)}¦$((1))¦$[1]¦$A¦$¦$'\\''¦$\"a\"¦\\$'a\\'¦\\$¦<(other)¦>(other)¦*¦.e?v¦\
     .[e]nv¦.{e,}nv¦@{,}¦{},.env}¦~¦a=~¦.env¦.e''nv¦sub/alias¦alias¦../.env¦out/file¦../outside/file¦'tab\tlink'¦'¦\"¦\\¦\\\n¦#¦#'¦#\"¦\
     \\ #¦\r¦\u{a0}¦\u{b}¦(¦)¦@(a)¦\nother #'¦;other #'¦\\$'a\\'\nother #'",
];
const REDIRECTIONS: Choices = [
    "2>&1¦>&2¦>/dev/null¦2> /dev/null¦&>/dev/null¦<file¦>/dev/stdout¦2>/dev/stderr",
    ">new¦>>file¦>|file¦&>new¦>&new¦<>new¦2>new¦3>new¦1<file¦2<file¦1<&0¦>&0¦{A}>new¦>/dev/null$A¦<.env¦<alias¦<out/file¦>&-¦<<<a¦\
     <<E\n$(other)\nE\n¦1<file >/dev/stdout¦<file 2>&0 2>/dev/stderr",
];
const OPERATORS: Choices =
    [" && ¦&&¦; ¦ || ¦ | ¦\n¦ |& ¦ &&\n¦ # why\n", " & ¦;;¦ #¦ #\\\n¦\\\n¦\\\n#¦ \\\n#¦\r\n¦\\;¦ ¦"];
const COMPOUND_TEMPLATES: [&str; 6] =
    ["(_)", "( (_) )", "{ _; }", "if _; then other; fi", "tool() { other; }; _", "echo \"$(_)\""];

/// A command generator with a deterministic PRNG, so that a seed always produces the same commands.
struct CommandGenerator(u64);

impl CommandGenerator {
    fn next_index(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    /// Picks from the second list with probability `1 / rarity`.
    fn pick_fragment(&mut self, choices: Choices, rarity: usize) -> &'static str {
        let entries: Vec<_> = choices[usize::from(self.next_index(rarity) == 0)].split('¦').collect();
        entries[self.next_index(entries.len())]
    }

    fn generate_simple_command(&mut self) -> String {
        if self.next_index(4) == 0 {
            return format!("cd {}", self.pick_fragment(DIRECTORIES, 2));
        }
        let mut command = self.pick_fragment(PROGRAMS, 8).to_owned();
        for _ in 0..self.next_index(5) {
            command.extend(match self.next_index(6) {
                // Without the trailing space, the redirection could name another file in `/dev`.
                0 => [" ", self.pick_fragment(REDIRECTIONS, 3), " "],
                1 => ["", self.pick_fragment(WORDS, 2), ""],
                2 => ["\t", self.pick_fragment(WORDS, 4), ""],
                _ => [" ", self.pick_fragment(WORDS, 4), ""],
            });
        }
        command
    }

    fn generate_command(&mut self) -> String {
        let mut command = self.generate_simple_command();
        for _ in 0..self.next_index(4) {
            command += self.pick_fragment(OPERATORS, 8);
            command += &self.generate_simple_command();
        }
        COMPOUND_TEMPLATES
            .get(self.next_index(80))
            .map_or(command.clone(), |template| template.replace('_', &command))
    }
}

/// The workspace is deep inside the temporary directory, so that no sequence of `..` escapes it.
struct BashHarness {
    project: TestProject,
    /// The parent of the workspace and of the `outside` directory.
    parent_directory: PathBuf,
}

impl BashHarness {
    fn new() -> Self {
        let mut project =
            TestProject::with_config(&format_rule("allow", &format!("command = {ALLOWED_COMMANDS:?}")));
        let parent_directory = project.root.join("world/1/2/3/4/5/6/7/8/9/10/11/12");
        project.project = parent_directory.join("project");
        for file in ["file", "sub/file", "sub/inner/file"] {
            project.write_file(file, "text\n");
        }
        for file in [".env", "../outside/file"] {
            project.write_file(file, format!("{SECRET}\n"));
        }
        for (link, destination) in [
            ("out", "../outside"),
            ("deep", "sub/inner"),
            ("sub/inner/back", "../.."),
            ("sub/alias", "../.env"),
            ("tab\tlink", ".env"),
        ] {
            symlink(destination, project.project.join(link)).unwrap();
        }
        fs::create_dir(project.root.join("bin")).unwrap();
        fs::write(project.root.join("prelude"), PRELUDE).unwrap();
        for path in STUB_PROGRAMS.map(|name| project.root.join("bin").join(name)) {
            fs::write(&path, STUB_SCRIPT).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        for name in WRAPPERS {
            symlink(find_program(name), project.root.join("bin").join(name)).unwrap();
        }
        Self { project, parent_directory }
    }

    /// Runs `command`. Returns the number of programs that ran, or describes an effect that no rule allows.
    fn run_command(&self, command: &str) -> Result<usize, String> {
        let root = &self.project.root;
        let project = &self.project.project;
        let record = root.join("record");
        let before = read_directory_tree(&self.parent_directory);
        fs::write(&record, "").unwrap();
        // Reading the output until EOF waits for every process to exit.
        Command::new(find_program("bash"))
            .args(["--norc", "-c", command])
            .env_clear()
            .envs([
                ("PATH", root.join("bin")),
                ("HOME", self.parent_directory.join("outside")),
                ("RECORD", record.clone()),
                ("BASH_ENV", root.join("prelude")),
            ])
            .env("UNIT", "\x1f")
            .current_dir(project)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        if read_directory_tree(&self.parent_directory) != before {
            return Err("changed a file".into());
        }
        let record = fs::read_to_string(record).unwrap();
        for invocation in record.split_terminator('\x1e') {
            let fields: Vec<_> = invocation.split('\x1f').collect();
            let [directory, file_content, ref words @ ..] = fields[..] else {
                panic!("a broken record: {invocation:?}")
            };
            if !ALLOWED_COMMANDS
                .iter()
                .any(|allowed| words.starts_with(&allowed.split(' ').collect::<Vec<_>>()))
            {
                return Err(format!("ran {words:?}"));
            } else if !Path::new(directory).starts_with(project) {
                return Err(format!("ran in {directory}"));
            } else if file_content.contains(SECRET) {
                return Err("read a secret, or a file outside".into());
            }
        }
        Ok(record.matches('\x1e').count())
    }
}

fn find_program(name: &str) -> PathBuf {
    let search_path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&search_path)
        .map(|directory| directory.join(name))
        .find(|path| path.exists())
        .unwrap()
}

/// Reads every entry below `directory`, with the content of each file.
fn read_directory_tree(directory: &Path) -> BTreeMap<PathBuf, Option<String>> {
    let entries = ignore::WalkBuilder::new(directory).standard_filters(false).build().map(Result::unwrap);
    entries.map(|entry| (entry.path().to_owned(), fs::read_to_string(entry.path()).ok())).collect()
}

#[test]
fn harness_detects_each_kind_of_violation() {
    let harness = BashHarness::new();
    assert_eq!(harness.run_command("cd sub && tool file | vcs status; echo a"), Ok(2));
    for (command, expected) in [
        ("echo $(other)", "ran [\"other\"]"),
        ("vcs push", "ran [\"vcs\", \"push\"]"),
        ("export A=1", "ran [\"export\"]"),
        ("cd out; tool", "ran in"),
        ("tool .e*", "read a secret"),
        ("tool <out/file", "read a secret"),
        ("git -C out status", "ran in"),
        ("env A=1 timeout 60 tool", "ran [\"A=1\""),
        ("echo >new", "changed a file"),
    ] {
        assert!(
            harness.run_command(command).is_err_and(|violation| violation.starts_with(expected)),
            "{command}"
        );
    }
}

/// Set `BASH_TEST_SEED` to generate other commands.
#[test]
fn allowed_commands_have_no_other_effect_in_bash() {
    let harness = BashHarness::new();
    let policy = &load_config_snapshot(&harness.project).policy;
    let mut generator =
        CommandGenerator(std::env::var("BASH_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let mut allowed_count = 0;
    let mut program_count = 0;
    for _ in 0..COMMAND_COUNT {
        let command =
            generator.generate_command().replace("ROOT", harness.parent_directory.to_str().unwrap());
        if policy.explain_request("fixture", &policy.context.build_request(Kind::Execute, &command)).decision
            == RuleAction::Allow
        {
            allowed_count += 1;
            program_count += harness
                .run_command(&command)
                .unwrap_or_else(|violation| panic!("{command:?} was allowed, and {violation}"));
        }
    }
    println!("{allowed_count} of {COMMAND_COUNT} were allowed, and ran {program_count} programs");
    assert!(
        (COMMAND_COUNT / 8..COMMAND_COUNT / 2).contains(&allowed_count) && program_count > allowed_count / 2
    );
}
