//! Tests policy evaluation of compound and wrapped commands.

use std::os::unix::fs::symlink;

use copilot_supervisor::Kind;

use super::{assert_decisions, assert_same_decision};
use crate::support::*;

#[test]
fn compound_command_is_allowed_only_if_every_operation_is() {
    let project = TestProject::with_config(&format_rule(
        "allow",
        "command = ['git status', 'cd', 'npm test', 'echo', 'printf', 'cat', 'env', './run']",
    ));
    project.write_file("pkg/a", "");
    project.write_file(".env", "");
    symlink("..", project.project.join("up")).unwrap();
    symlink("../.env", project.project.join("pkg/settings")).unwrap();
    symlink(".env", project.project.join("a\tb")).unwrap();
    let joined =
        ["&&", ";", "|", "&", "\n", "||", "|&"].map(|operator| format!("git status {operator} touch x"));
    assert_same_decision(&project, "ask touch x", &joined.each_ref().map(String::as_str));
    assert_same_decision(
        &project,
        "allow",
        &[
            "git status",
            "'git' \"status\" -s # why",
            "cd pkg && npm test 2>&1",
            "echo \">\"",
            "echo a 2>/dev/null",
            "echo a >&2",
            "cat < pkg/a | cat",
            "echo 'a $b *' \"end$\" \\$x HEAD~1 HEAD@{1}",
            "npm test secrets",
            "cd pkg && cat ../pkg/a",
            "echo /etc",
            "./run",
            "npm test \\\n  --silent",
            "echo \"a$|b\" end$ @{u}..HEAD",
            "npm test -Ipkg/include",
            "npm test 'two\nlines'",
        ],
    );
    assert_same_decision(
        &project,
        "ask",
        &[
            "git status $(touch x)",
            "git status `touch x`",
            "git statusx",
            "git -c a=b status",
            "./git status",
            "/usr/bin/git status",
            "git status &",
            "echo a > f",
            "echo a >> \"$F\"",
            "echo a >| f",
            "echo a &> f",
            "echo a >&f",
            "echo a 3>/dev/null",
            "> f",
            "cat <(git status)",
            "cat <<E\nx\nE",
            "A=1 git status",
            "env git status",
            "echo $HOME",
            "echo [a]",
            "echo ~",
            "echo a=~",
            "echo {a,b}",
            "echo @{a,b}",
            "echo $'a'",
            "echo {PATH}>/dev/null",
            "(git status)",
            "{ git status; }",
            "! git status",
            "time -- git status",
            "if git status; then echo; fi",
            "git status() { echo; }",
            "echo a\\\n#; touch x",
            "echo a\r",
            "echo a\u{a0}b",
            "echo 'open",
            "printf -v PATH x",
            "printf %n PATH",
            "",
            "# nothing",
            "echo 99999999999>f",
            "cd",
            "cd -",
            "cd ..",
            "cd up",
            "cd /",
            "cd pkg; cd ..",
            "cd pkg || cat ../x",
            "cd pkg | cat ../x",
            "cd pkg && ./run",
            "cat /etc/hosts",
            "cat < ../x",
            "echo \\$'a\\'\ntouch x #'",
            r"echo \$'a\';touch x;'\'",
            r"echo \$'a\''",
            "echo a 1<pkg/a >/dev/stdout",
            "echo a <pkg/a >&0 >/dev/stdout",
            "cat '../a\tb'",
            "cat 'a\tb'",
            "cd pkg && cat /proc/self/cwd/settings",
        ],
    );
    assert_same_decision(
        &project,
        "ask secret",
        &[
            "cat .env",
            "cat .E''NV",
            "cat < .env",
            "cd pkg && cat settings",
            "npm test --env-file=.env",
            "cat -f.env",
            "cat -nfpkg/settings",
            "cat ~/.ssh/x",
        ],
    );
    assert_decisions(&project, Kind::Execute, &[("cd pkg && npm test 2>&1; make", "ask make")]);
}

#[test]
fn restriction_matches_wrapped_command() {
    let config = [
        format_rule("allow", "kind = 'execute'"),
        format_rule("deny", "command = ['git push', 'rm -rf']"),
        format_rule("human", "risk = 'publish'"),
    ];
    let project = TestProject::with_config(&config.concat());
    assert_same_decision(
        &project,
        "deny",
        &[
            "git push",
            "/usr/bin/git push",
            "git -C sub --no-pager push",
            "g'i't pu\\sh",
            "ls && git push",
            "A=1 git push",
            "sudo -u root git push",
            "env -i A=1 git push",
            "xargs -n 1 git push",
            "timeout 5 nice -n 3 git push",
            "sh -c 'git push'",
            "bash -lc \"sudo sh -c 'git push'\"",
            "eval git push",
            "echo $(git push)",
            "echo \"`git push`\"",
            "cat <(git push)",
            "( ( git push ) )",
            "for a in b; do git push; done",
            "f() { git push; }",
            "sh <<E\ngit push\nE",
            "cat <<E\n$(git push)\nE",
            "find . -exec rm -rf {} +",
            "rm -fr a",
            "rm a -r -f",
            "flock lock git push",
            "env -S 'git push'",
            "echo ${a:-$(git push)}",
            "$'git' push",
            "echo 'git push' | sh",
            "cat <<E | bash\ngit push\nE",
            "watch -n 5 'git push'",
            "sudo -s 'cd a; git push'",
            "su --command='git push'",
            "env -S'git push'",
            "bash -c -o pipefail 'git push'",
            "uv run --frozen git push",
            "ssh host 'git push'",
            "git submodule foreach git push",
        ],
    );
    assert_same_decision(
        &project,
        "allow",
        &[
            "git stash push",
            "git log --grep push",
            "echo git push",
            "rm -r a",
            "bash build.sh",
            "uv run pytest",
            "command -v git push",
        ],
    );
    assert_same_decision(
        &project,
        "ask",
        &["sudo echo git push", "cat <<'E'\n$(git push)\nE", "curl x | sh", "find -exec rm ';' -rf"],
    );
    assert_same_decision(&project, "human publish", &["cargo +nightly publish", "sudo npm publish"]);
}

#[test]
fn restriction_parses_options_like_program() {
    let config = format_rule("allow", "kind = 'execute'")
        + &format_rule("deny", "command = ['git push', 'npm --tag', 'tee -']");
    let project = TestProject::with_config(&config);
    assert_same_decision(&project, "deny", &["npm a --tag", "npm --tag=b", "tee -"]);
    assert_same_decision(&project, "allow", &["git --git-dir=a stash push", "npm --tags", "tee a -"]);
}

#[test]
fn restriction_matches_command_in_options_input_or_redirection() {
    let project = TestProject::with_config(
        &(format_rule("allow", "kind = 'execute'") + &format_rule("deny", "command = 'git push'")),
    );
    assert_same_decision(
        &project,
        "deny",
        &[
            "bash --norc -c 'git push'",
            "bash -o pipefail -c 'git push'",
            "bash --rcfile a -c 'git push'",
            "fish --command 'git push'",
            "find . -exec ls ';' -exec git push ';'",
            "sh <<< 'git push'",
            "echo ls | sh <<< 'git push'",
            "cat < <(git push)",
        ],
    );
    assert_same_decision(
        &project,
        "ask",
        &["sudo -- ls git push", "find . -exec git ';' push", "echo 'git push'; sh"],
    );
}

#[test]
fn allow_rule_excludes_only_inline_scripts_and_assignments() {
    let project = TestProject::with_config(&format_rule("allow", "kind = 'execute'"));
    assert_same_decision(
        &project,
        "ask",
        &["sudo -v make", "command make", "bash -s", "bash /dev/stdin", "printf %5ln a", "echo a\\"],
    );
    assert_same_decision(
        &project,
        "allow",
        &["command -V make", "printf '%s\\n' a", "find .", "make -ok", "make A=1"],
    );
}

#[test]
fn path_restriction_matches_unusual_redirection() {
    let config = format_rule("deny", "kind = 'edit'\npaths = ['a', '3', '-']");
    let project = TestProject::with_config(&config);
    assert_same_decision(&project, "deny", &["echo 3> a", "echo >& a", "echo <> a"]);
    assert_same_decision(&project, "ask", &["echo >&3", "echo >&-", "cat 3< a"]);
}

#[test]
fn substitution_boundaries_match_bash() {
    let project = TestProject::with_config(
        &(format_rule("allow", "kind = 'execute'") + &format_rule("deny", "command = 'git push'")),
    );
    assert_same_decision(
        &project,
        "deny",
        &[
            "echo $(echo ')'; git push)",
            "echo $(echo \\); git push)",
            "echo `a`b`git push`",
            "echo $(a)$(git push)",
        ],
    );
    assert_same_decision(
        &project,
        "ask",
        &["echo $(a)'$(git push)'", "echo `a`'`git push`'", "echo \"$a\\b\"", "echo a$/"],
    );
}
