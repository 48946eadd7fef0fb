//! Tests that commands equivalent to an allowed form are allowed, and that near matches are not.

use std::os::unix::fs::symlink;

use crate::support::*;

/// Runs `policy check` for each command, and reports every mismatch.
#[track_caller]
pub fn assert_command_decisions(project: &TestProject, expected: &str, commands: &[&str]) {
    let mut mismatches = Vec::new();
    for command in commands {
        let output = project.run_cli(&["policy", "check", "--command", command]).stdout;
        if output.lines().next() != Some(expected) {
            mismatches.push(format!("{command}: expected {expected}, got {output}"));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn git_directory_option_is_evaluated_like_cd() {
    let rules = [
        format_rule("allow", "command = ['git fetch', 'git -C pkg gc']"),
        format_rule("allow", "command = 'git add'\npaths = 'pkg/**'"),
        format_rule("deny", "paths = 'pkg/private/**'"),
    ];
    let project = TestProject::with_config(&format!("presets = ['read-only']\n{}", rules[..2].concat()));
    for path in ["pkg/src/a", "pkg/private/a", "bare/HEAD"] {
        project.write_file(path, "");
    }
    symlink("..", project.project.join("parent")).unwrap();
    assert_command_decisions(
        &project,
        "allow",
        &[
            "git -C pkg status",
            "git --no-pager -C pkg -C src log -3",
            "git -C pkg fetch",
            "git -C pkg gc",
            "git -C pkg add a",
            "git -C pkg status && cat pkg/src/a",
        ],
    );
    assert_command_decisions(
        &project,
        "ask",
        &[
            "git -C .. status",
            "git -C parent status",
            "git -C pkg -C ../.. status",
            "git -C bare status",
            "git -C bare fetch",
            "git -C pkg -c core.pager=x log",
            "git -C pkg push",
            "git -C pkg add ../a",
            "git -C pkg status && cat ../a",
        ],
    );
    project.write_config(&format!("presets = ['read-only']\n{}", rules[2]));
    assert_command_decisions(&project, "deny", &["git -C pkg blame private/a"]);
    assert_command_decisions(&project, "ask", &["git -C pkg diff", "git -C pkg/src diff"]);
}

#[test]
fn glob_is_evaluated_by_its_matches() {
    let rules = format_rule("allow", "command = ['pytest', 'touch', 'python src/a.py']")
        + &format_rule("deny", "paths = 'data/b'");
    let project = TestProject::with_config(&format!("presets = ['read-only']\n{rules}"));
    for path in ["src/a.py", "src/b.py", "conf/prod.env", "conf/a.toml", "data/b", "options/-f", "README.md"]
    {
        project.write_file(path, "");
    }
    project.write_file("../outside.txt", "");
    symlink("../../outside.txt", project.project.join("src/link.txt")).unwrap();
    assert_command_decisions(
        &project,
        "allow",
        &[
            "ls src/*.py",
            "wc -l *.md */?.py | sort -n",
            "cat conf/*.toml missing/*",
            "cd src && head *.py",
            "grep -rn x --include=*.py src/*.py",
            "pytest src/*.py && touch a",
        ],
    );
    assert_command_decisions(&project, "deny", &["cat d*/?"]);
    assert_command_decisions(
        &project,
        "ask",
        &[
            "cat conf/*",
            "grep conf/*",
            "cat src/*.txt",
            "cat ../*.txt",
            "ls .*",
            "ls src/**/a.py",
            "cd options && tail *",
            "sort *.md",
            "cd src; ls *.py",
            "touch src/c.py && ls src/*.py",
            "ls src/*.py | touch src/c.py",
            "python src/*.py",
            "l? src",
            "cat < src/a*",
        ],
    );
}

#[test]
fn preset_allows_version_commands_unless_project_selects_toolchain() {
    let project = TestProject::with_config("presets = ['read-only']");
    let commands = ["python3 --version", "node -v", "git --version", "java -version", "cargo --version"];
    assert_command_decisions(&project, "allow", &commands);
    project.write_file("rust-toolchain.toml", "");
    let commands =
        ["cargo --version", "python3 -v", "python3 --version a.py", "./tool --version", "tool --version"];
    assert_command_decisions(&project, "ask", &commands);
}

#[test]
fn rule_allows_its_command_after_inert_prefix() {
    let rules = format_rule("allow", "command = ['npm test', 'pytest']")
        + &format_rule("deny", "command = ['nice', 'git push']");
    let project = TestProject::with_config(&rules);
    assert_command_decisions(
        &project,
        "allow",
        &[
            "CI=1 npm test",
            "NO_COLOR=1 NODE_ENV=test npm test",
            "env CI=true npm test",
            "timeout 60 pytest",
            "CI=1 timeout -k 5 --signal=INT 1.5m pytest -q",
            "time pytest",
        ],
    );
    assert_command_decisions(
        &project,
        "ask",
        &[
            "NODE_OPTIONS=--require=a npm test",
            "PATH=bin pytest",
            "NODE_ENV=production npm test",
            "CI=$(make) npm test",
            "CI=1; npm test",
            "env CI=1 LD_PRELOAD=a pytest",
            "env -C .. pytest",
            "timeout 60 make",
            "timeout 60 sudo pytest",
            "timeout 60 pytest /etc",
            "timeout --unknown 60 pytest",
            "time -- pytest",
        ],
    );
    assert_command_decisions(&project, "deny", &["CI=1 timeout 5 git push", "timeout 5 nice pytest"]);
}

#[test]
fn rule_allows_its_command_after_cd_in_workspace() {
    let rules = format_rule("allow", "command = ['pytest', 'python check.py']")
        + &format_rule("deny", "paths = 'private/**'");
    let project = TestProject::with_config(&rules);
    for path in ["check.py", "tests/check.py", "private/a"] {
        project.write_file(path, "");
    }
    let absolute = format!("cd {} && python check.py", project.project.display());
    assert_command_decisions(&project, "allow", &["cd tests && pytest", "cd tests; pytest -q", &absolute]);
    assert_command_decisions(
        &project,
        "ask",
        &[
            "cd tests",
            "cd tests && make",
            "cd .. && pytest",
            "cd private && pytest",
            "cd .git && pytest",
            "cd .claude && pytest",
            "cd tests && python check.py",
        ],
    );
}

#[test]
fn rule_with_path_operand_does_not_apply_in_other_directory() {
    let commands = "command = ['rm -rf build', 'python check.py', 'git checkout -- a', 'git -C pkg restore a', \
        'git clean -fd out', 'mkdir -p', 'npm test', 'echo']";
    let rules = format_rule("allow", commands) + &format_rule("allow", "kind = 'edit'\npaths = 'pkg/**'");
    let project = TestProject::with_config(&rules);
    for path in ["check.py", "a", "out/a", "test/a", "pkg/a", "pkg/build/a", "pkg/out/a", "pkg/test/a"] {
        project.write_file(path, "");
    }
    assert_command_decisions(
        &project,
        "allow",
        &[
            "rm -rf build",
            "git checkout -- a",
            "git -C pkg restore a",
            "cd pkg && mkdir -p a",
            "cd pkg && npm test",
        ],
    );
    assert_command_decisions(
        &project,
        "ask",
        &[
            "cd pkg && rm -rf build",
            "echo a > pkg/check.py && cd pkg && python check.py",
            "git -C pkg checkout -- a",
            "git -C pkg clean -fd out",
        ],
    );
}

#[test]
fn git_in_subdirectory_needs_approval_after_file_creation() {
    let rules = format_rule("allow", "command = ['cp', 'git add']")
        + &format_rule("allow", "kind = 'edit'\npaths = 'pkg/**'");
    let project = TestProject::with_config(&format!("presets = ['read-only']\n{rules}"));
    for path in [".git/HEAD", "pkg/config", "template/HEAD"] {
        project.write_file(path, "");
    }
    assert_command_decisions(
        &project,
        "allow",
        &["echo a > pkg/a && git status", "git add pkg 2>/dev/null && git -C pkg status"],
    );
    assert_command_decisions(
        &project,
        "ask",
        &[
            "echo ref > pkg/HEAD && git -C pkg status",
            "cp -r template/. pkg && cd pkg && git status",
            "cp -r template new && git -C new status",
        ],
    );
}

#[test]
fn version_command_needs_approval_if_project_has_tool_versions() {
    let project = TestProject::with_config("presets = ['read-only']");
    project.write_file(".tool-versions", "python path:./toolchain");
    assert_command_decisions(&project, "ask", &["python3 --version", "node -v"]);
}
