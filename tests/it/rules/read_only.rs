//! The `read-only` preset, and commands that print files not listed in their arguments.

use std::os::unix::fs::symlink;

use super::assert_same_decision;
use crate::support::*;

#[test]
fn preset_allows_only_listed_flags() {
    let project = TestProject::with_config("presets = ['read-only']");
    project.write_file("src/a", "");
    project.write_file("conf/secrets.yaml", "");
    project.write_file("planted/HEAD", "");
    project.write_file("links/b", "");
    symlink("../conf/secrets.yaml", project.project.join("links/a")).unwrap();
    assert_same_decision(
        &project,
        "allow",
        &[
            "ls -la src | sort -r | uniq -c | head -5",
            "git status --short && git --no-pager log --oneline -n 5",
            "git diff --stat HEAD~1 -- src",
            "git branch -a",
            "find . -name '*.rs' -type f",
            "grep -rn 'a b' src",
            "rg -n -t rust main src",
            "cd src && rg main",
            "sed -n 1,20p src/a",
            "wc -l src/a",
            "tail -n 3 src/a",
            "cut -d/ -f1 src/a | tr / _ | sort -t /",
            "grep -rn '// TODO' src",
            "grep -n api.key src/a",
            "grep -rn key --include='*.rs' .",
            "grep -rn key --exclude-dir=conf",
            "rg key -g '*.rs'",
            "rg --files",
            "git log @{u}..HEAD",
            "test -f src/a && command -v cargo",
        ],
    );
    assert_same_decision(
        &project,
        "ask",
        &[
            "find . -delete",
            "find . -fprint f",
            "find . -exec ls ';'",
            "sort -ro f g",
            "sort --out=f g",
            "sort -k -o f",
            "uniq a b",
            "uniq a -c",
            "git log --format=%+GG",
            "grep key /etc/hosts",
            "grep /etc/hosts -e key",
            "diff src links",
            "git diff --output=f",
            "git -c core.pager=x log",
            "git diff --ext-diff",
            "git branch new",
            "git branch -D x",
            "git tag v1",
            "git stash",
            "git show HEAD:.env",
            "sed -i p src/a",
            "sed -n 'w f' src/a",
            "rg --pre x a src",
            "tail -f src/a",
            "cat /etc/hosts",
            "ls ..",
            "cd planted && git status",
            "touch x",
        ],
    );
    assert_same_decision(
        &project,
        "ask secrets.yaml",
        &[
            "grep -r key .",
            "grep -r src",
            "rg key",
            "rg -e key -t src",
            "rg key conf",
            "rg -n -m 1 src",
            "git diff conf src",
            "rg key -g '*.yaml'",
            "grep -r key --exclude=a --include=b",
        ],
    );
}

#[test]
fn allowed_search_needs_approval_if_it_reads_secret_file() {
    let project = TestProject::with_config(&format_rule("allow", "command = ['grep', 'rg']"));
    project.write_file("src/a", "");
    project.write_file(".env", "");
    assert_same_decision(&project, "allow", &["grep -r key src", "rg key"]);
    assert_same_decision(
        &project,
        "ask .env",
        &["grep -r key", "grep -d recurse key .", "rg --hidden key", "rg -uu key", "rg -t sh key"],
    );
}

#[test]
fn git_needs_approval_if_it_may_print_guarded_file() {
    let format_guard_config = |kind: &str| {
        format!(
            "presets = ['read-only']\n{}",
            format_rule("deny", &format!("kind = '{kind}'\npaths = ['private/**', 'old/notes']"))
        )
    };
    let project = TestProject::with_config(&format_guard_config("read"));
    project.write_file("private/a", "");
    project.write_file("src/a", "");
    let content_commands = [
        "git diff",
        "git diff --cached --stat -p",
        "git --no-pager log -p",
        "git log -U3",
        "git log -Sword",
        "git show",
        "git show HEAD:private/a",
        "git show --stat 5d41402",
        "git diff 5d41402 -- src/a",
        "git status -v",
        "cd src && git diff",
        "cd src && git show HEAD:private/a",
        "cd src && git diff -- ../private",
        "git diff -- .",
        "git diff -- '*a'",
        "git diff -- :!src",
        "git log -p -- old",
        "git log -p --follow -- src/a",
        "git blame private/a",
    ];
    assert_same_decision(&project, "ask guards", &content_commands);
    assert_same_decision(
        &project,
        "allow",
        &[
            "git status",
            "git log --oneline",
            "git diff --stat",
            "git show --name-only",
            "git diff HEAD~1 -- src",
            "git log -p -- src/a",
        ],
    );
    project.write_config(&format_guard_config("edit"));
    assert_same_decision(&project, "allow", &content_commands);
}

#[test]
fn preset_allows_git_below_repository_root() {
    let project = TestProject::with_config("presets = ['read-only']");
    for path in ["repo/.git/HEAD", "repo/HEAD", "repo/src/a", "../HEAD"] {
        project.write_file(path, "");
    }
    assert_same_decision(
        &project,
        "allow",
        &["echo a", "printf a", "git status", "cd repo/src && git status", "cat -", "cat -- -Z"],
    );
}

#[test]
fn search_is_narrowed_only_by_portable_globs() {
    let project = TestProject::with_config(&format_rule("allow", "command = ['grep', 'git']"));
    for path in ["conf/secrets.yaml", "src/a"] {
        project.write_file(path, "");
    }
    let format_include_command = |count| format!("grep -r key {}", "--include=a ".repeat(count));
    let long = format!("grep -r key --include={}", "a".repeat(64));
    assert_same_decision(
        &project,
        "allow",
        &[&format_include_command(16), "git diff conf", "git add conf src", "grep key", "grep -Z word"],
    );
    assert_same_decision(
        &project,
        "ask secrets.yaml",
        &[
            &format_include_command(17),
            &format_include_command(18),
            &long,
            "grep -r key --include='[a]'",
            "grep -r key --exclude-dir='c*'",
        ],
    );
}

#[test]
fn search_may_print_allowed_secret_file() {
    let project = TestProject::with_config("presets = ['read-only']\n[secrets]\nallow = ['a/.env']");
    for path in ["a/.env", "b/.env"] {
        project.write_file(path, "");
    }
    assert_same_decision(&project, "allow", &["grep -r key a"]);
    assert_same_decision(&project, "ask b/.env", &["grep -r key b"]);
}

#[test]
fn searches_need_approval_beyond_entry_limit() {
    let project = TestProject::with_config("presets = ['read-only']");
    assert_same_decision(&project, "allow", &[&"grep -r a .;".repeat(20)]);
    assert_same_decision(&project, "ask more files", &[&"grep -r a .;".repeat(30)]);
}

#[test]
fn preset_does_not_restrict_allow_rule() {
    let project = TestProject::with_config(&format!(
        "presets = ['read-only']\n{}",
        format_rule("allow", "command = 'git tag'")
    ));
    assert_same_decision(&project, "allow", &["git tag v1"]);
}
