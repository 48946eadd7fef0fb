//! Tests the path arguments of commands, and the allow rules that are bound to paths.

use std::os::unix::fs::symlink;

use copilot_supervisor::{Kind, Risk};

use super::{assert_decisions, assert_same_decision, load_config_snapshot};
use crate::support::*;

#[test]
fn command_rule_with_paths_allows_only_those_paths() {
    let project =
        TestProject::with_config(&format_rule("allow", "command = ['git add', 'touch']\npaths = 'src/**'"));
    assert_same_decision(&project, "allow", &["git add src/a", "git add src/a src/b", "touch src/a"]);
    assert_same_decision(
        &project,
        "ask",
        &["git add", "git add b", "git add b src/a", "touch", "touch b src/a"],
    );
}

#[test]
fn literal_rule_words_exempt_no_other_argument() {
    let project = TestProject::with_config(&format_rule(
        "allow",
        "command = ['grep -n', 'sort -r', 'cp /dev/null', 'rm -rf', 'cat src/a']\npaths = 'src/**'",
    ));
    assert_same_decision(
        &project,
        "ask",
        &["grep -n key b src/a", "sort -r b src/a", "cp /dev/null b src/a", "rm -rf b src/a"],
    );
    assert_same_decision(
        &project,
        "allow",
        &["grep -n key src/a src/b", "sort -r src/a", "rm -rf src/a", "cat src/a"],
    );
}

#[test]
fn path_rule_without_command_allows_no_command() {
    let project = TestProject::with_config(&format_rule("allow", "paths = 'src/**'"));
    assert_decisions(&project, Kind::Edit, &[("src/a", "allow")]);
    assert_same_decision(&project, "ask", &["rm src/a"]);
}

#[test]
fn outside_path_is_allowed_by_exact_command_or_risk_rule() {
    let config = [
        format_rule("allow", "command = ['cat', 'cat ../a', 'ls']"),
        format_rule("allow", "command = ['ls -l', 'cd', 'echo']\nrisk = 'outside_workspace'"),
    ];
    let project = TestProject::with_config(&config.concat());
    assert_same_decision(&project, "allow", &["cat ../a", "ls -l ../b"]);
    assert_same_decision(
        &project,
        "ask outside",
        &["cat ../b", "cat ../a ../b", "ls ../b", "cat /no-such-file"],
    );
    assert_same_decision(
        &project,
        "allow",
        &["cat /no-such-directory/users", "cat /dev/null", "cat 'see ../b'"],
    );
    assert_same_decision(&project, "ask leaves", &["cd .."]);
    assert_same_decision(
        &project,
        "ask cannot be checked",
        &["ls -l /dev/fd/../x", "ls -l /dev/../dev/fd/9"],
    );
}

#[test]
fn outside_path_is_allowed_only_if_all_conditions_match() {
    let project = TestProject::new();
    let config = [
        "presets = ['read-only']\n".into(),
        format_rule("allow", "command = 'cat'\nrisk = 'outside_workspace'\npaths = '~/notes/**'"),
        format_rule("allow", "command = 'ls ..'\nagent = 'copilot'"),
    ];
    project.write_config(&config.concat());
    let policy = &load_config_snapshot(&project).policy;
    let notes = format!("cat {}/notes/a", policy.context.home.as_ref().unwrap().display());
    assert_same_decision(&project, "allow", &[&notes]);
    assert_same_decision(&project, "ask outside", &["cat ../a", "ls .."]);
}

#[test]
fn unresolvable_path_needs_approval() {
    let project = TestProject::with_config(&format_rule("allow", "kind = ['execute', 'read', 'edit']"));
    project.write_file("a\tb/c", "");
    assert_same_decision(
        &project,
        "ask cannot be checked",
        &["cat 'a\tb/c'", "echo > 'a\tb/c'", "cat < /dev/fd/9"],
    );
    assert_same_decision(&project, "allow", &["cat 'a\tc/c'", "cat https://a.test/file=../../b"]);
}

#[test]
fn parent_component_resolves_both_ways_after_cd_through_symlink() {
    let project = TestProject::with_config(
        &(format_rule("allow", "kind = 'execute'") + &format_rule("deny", "paths = 'a/x/b'")),
    );
    project.write_file("a/real/c", "");
    project.write_file("elsewhere/deep/c", "");
    symlink("a/real", project.project.join("link")).unwrap();
    symlink("../elsewhere/deep", project.project.join("a/out")).unwrap();
    assert_same_decision(&project, "deny", &["cd link && cat ../out/../x/b"]);
}

#[test]
fn paths_resolve_from_both_directories_if_cd_may_fail() {
    let project = TestProject::with_config(
        &(format_rule("allow", "kind = 'execute'") + &format_rule("deny", "paths = 'a/b'")),
    );
    assert_same_decision(&project, "deny", &["cd a; cat b", "cd a; cat a/b", "cd c || cd a && cat b"]);
    assert_same_decision(&project, "allow", &["cd a && ls | cat a/b"]);
    let format_cd_chain =
        |count: usize| (0..count).map(|index| format!("cd d{index}")).collect::<Vec<_>>().join(" && ");
    assert_decisions(
        &project,
        Kind::Execute,
        &[(&format_cd_chain(7), "allow"), (&format_cd_chain(8), "ask too large")],
    );
}

#[test]
fn redirection_is_destructive_only_if_it_replaces_content() {
    let project = TestProject::new();
    project.write_file("full", "a");
    project.write_file("empty", "");
    let policy = &load_config_snapshot(&project).policy;
    for (command, is_destructive) in [
        ("echo > full", true),
        ("echo &> full", true),
        ("echo >> full", false),
        ("echo &>> full", false),
        ("echo > empty", false),
        ("echo > new", false),
    ] {
        let risks =
            policy.explain_request("fixture", &policy.context.build_request(Kind::Execute, command)).risks;
        assert_eq!(risks.contains(&Risk::Destructive), is_destructive, "{command}");
    }
}

#[test]
fn allow_rule_does_not_guard_its_paths() {
    let project = TestProject::with_config(
        &(format_rule("allow", "paths = 'src/**'") + &format_rule("allow", "command = 'rm'")),
    );
    assert_same_decision(&project, "allow", &["rm src/a"]);
}

#[test]
fn path_attached_to_short_option_is_detected() {
    let project = TestProject::with_config(&format_rule("allow", "command = 'tar'"));
    assert_same_decision(&project, "ask outside", &["tar -C/usr", "tar -xzvf/usr/a"]);
}

#[test]
fn message_pattern_or_script_has_no_path_risk() {
    let project = TestProject::new();
    project.write_file(".env", "");
    let get_risks = |command: &str| {
        project.run_cli(&["policy", "check", "--json", "--command", command]).parse_json()["risks"].clone()
    };
    for command in [
        "sed -i '/DEBUG:/d' a.py",
        "git commit -m '/health returns 503'",
        "git -C pkg commit --amend -am /tmp",
        "git commit --message='Ignore .env'",
        "git log --oneline --grep /usr",
        "git grep -n process.env",
        "sed -i '' -e '/tmp/,/usr/d' a.py",
        "sed -i.bak 's|../a|b|' a.py",
        "awk -F/ '/usr/{print $1}' a.txt",
        "node -p process.env",
        "python3 -m pytest -q -k /health",
        "grep -Rn /etc src",
        "echo .env >> .gitignore",
        "unknown-tool '/health returns 503' /a:/b",
    ] {
        assert_eq!(get_risks(command), serde_json::json!([]), "{command}");
    }
    for (command, expected_risk) in [
        ("sed -i p /etc/hosts", "outside_workspace"),
        ("sed /etc/hosts -e p", "outside_workspace"),
        ("sed -f -e /etc/hosts", "outside_workspace"),
        ("git commit -F /etc/hosts", "outside_workspace"),
        ("git commit -- -m /etc/hosts", "outside_workspace"),
        ("grep -Rf /etc/hosts src", "outside_workspace"),
        ("python3 a.py -c /etc/hosts", "outside_workspace"),
        ("python3 -c 'open(\"/etc/hosts\")'", "outside_workspace"),
        ("touch '/tmp/a b'", "outside_workspace"),
        ("sed 'r .env' a.py", "secret"),
        ("echo .env | cpio -o", "secret"),
    ] {
        assert_eq!(get_risks(command), serde_json::json!([expected_risk]), "{command}");
    }
}

#[test]
fn rule_with_paths_allows_only_script_that_it_spells_out() {
    let project = TestProject::with_config(&format_rule(
        "allow",
        "command = ['sed -i', 'sed -n 1p']\npaths = 'src/**'",
    ));
    assert_same_decision(&project, "allow", &["sed -n 1p src/a"]);
    assert_same_decision(&project, "ask", &["sed -i '/a/w other' src/a"]);
}

#[test]
fn script_or_filter_that_opens_outside_file_needs_approval() {
    let project = TestProject::with_config(&format_rule("allow", "command = ['sed', 'jq']"));
    project.write_file("../outside/data.json", "{}");
    assert_same_decision(&project, "allow", &["sed -i '' /usr/d a", "jq .name a.json"]);
    // GNU sed takes the empty argument as its script, and truncates the file.
    assert_same_decision(
        &project,
        "ask outside",
        &["sed -n -i '' ../outside/data.json", r#"jq -n 'import"data"as$a{search:"../outside"};$a'"#],
    );
}

#[test]
fn file_list_option_needs_approval_if_any_path_is_guarded() {
    let allow_rule = format_rule("allow", "command = ['sort', 'wc', 'file', 'sha256sum', 'rg']");
    let project = TestProject::with_config(&allow_rule);
    project.write_file("src/a", "");
    let commands = [
        "sort --files0-from=list",
        "wc --files0 list",
        "file -bf list",
        "sha256sum -c list",
        "rg --pre sh a src/a",
    ];
    assert_same_decision(&project, "allow", &commands);
    project.write_config(&(allow_rule + &format_rule("deny", "paths = 'private'")));
    assert_same_decision(&project, "ask guards", &commands);
    assert_same_decision(&project, "allow", &["sort -f --check list", "rg --pretty a src/a"]);
}
