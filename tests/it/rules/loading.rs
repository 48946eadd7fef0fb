//! Tests that invalid rules fail to load.

use crate::support::*;

#[test]
fn invalid_rule_fails_loading_with_file_and_line() {
    let project = TestProject::new();
    for (decision, body, expected) in [
        (
            "allow",
            "command = 'cargo test'\nexamples = ['cargo build']",
            ":2: the rule does not match its example `cargo build`",
        ),
        ("deny", "paths = 'a/**'\nnot_examples = ['b', 'a/b']", ":2: the rule matches `a/b`, which is among"),
        ("allow", "paths = ['src/[']", ":2: `src/[` is not a glob"),
        ("deny", "paths = ['../x']", ":2: `../x` can match no resolved path"),
        ("deny", "paths = ['src\\db']", ":2: `src\\db` can match no resolved path"),
        ("allow", "paths = '/migrations/**'", ":2: `/migrations/**` starts at the file system's root"),
        ("allow", "command = 'cargo *'", ":2: `cargo *` must be the plain leading words"),
        ("allow", "command = 'git * main'", ":2: `git * main` must be the plain leading words"),
        ("deny", "command = 'git push:*'", ":2: `git push:*` must be the plain leading words"),
        ("deny", "command = 'git\u{a0}push'", ":2: `command` contains the invisible character U+00A0"),
        ("deny", "tool = 'db/drop\u{200b}'", ":2: `tool` contains the invisible character U+200B"),
        (
            "deny",
            "paths = 'private '",
            ":2: `paths` has the value \"private \", which starts or ends with whitespace",
        ),
        ("deny", "agent = 'copilt'", ":2: unknown agent `copilt`. Did you mean `copilot`?"),
        ("allow", "agent = 'copilot'", ":2: an allow rule needs"),
        ("allow", "kind = 'edit'\npaths = []", ":5: the list is empty"),
        ("allow", "comand = 'ls'", ":4: unknown key `comand`. Did you mean `command`?"),
        ("alow", "command = 'ls'", ":3: unknown value `alow`. Did you mean `allow`?"),
        ("deny", "risk = 'netwrk'", ":4: unknown value `netwrk`. Did you mean `network`?"),
    ] {
        project.write_config(&format_rule(decision, body));
        let output = project.run_cli(&[]);
        assert!(
            output.status == 2 && output.stderr.contains(&format!("config.toml{expected}")),
            "{body}: {}",
            output.stderr
        );
    }
    project.write_config(&format_rule(
        "allow",
        "command = 'cargo test'\nexamples = ['cargo test -p x']\nnot_examples = ['cargo test && rm x']",
    ));
    assert_eq!(
        project.run_cli(&["policy", "check", "--command", "cargo test", "--json"]).parse_json()["decision"],
        "allow"
    );
}
