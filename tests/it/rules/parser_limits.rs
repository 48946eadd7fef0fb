//! Commands that are too large or too deeply nested to parse.

use copilot_supervisor::Kind;

use super::{assert_decisions, assert_same_decision};
use crate::support::*;

#[test]
fn oversized_command_needs_approval_without_parsing() {
    let project = TestProject::with_config(&format_rule("allow", "command = 'echo'"));
    let format_nested_command =
        |open: &str, close: &str| format!("{}echo{}", open.repeat(3000), close.repeat(3000));
    let commands = [
        format_nested_command("$(", ")"),
        format_nested_command("( ", " )"),
        format_nested_command("{ ", "; }"),
        format_nested_command("if ", "; then :; fi"),
        format_nested_command("\"${a:-", "}\""),
        format_nested_command("sudo ", ""),
        format_nested_command("eval ", ""),
    ];
    assert_same_decision(&project, "ask too", &commands.each_ref().map(String::as_str));
    assert_same_decision(
        &project,
        "ask too",
        &[&format!("echo {}", "x".repeat(70_000)), &"echo;".repeat(1000)],
    );
}

/// Without limits, these commands exhaust the parser's time, memory or stack.
#[test]
fn pathological_command_needs_approval() {
    let project = TestProject::with_config(&format_rule("allow", "command = 'echo'"));
    let commands = [
        "echo <<'' ".into(),
        "echo $(echo <<  a".into(),
        format!("echo {}", "a[".repeat(5000)),
        format!("echo a['{}", "\"${a[".repeat(30)),
        format!("{}echo", "case a in a) ".repeat(30)),
        format!("{}echo", "echo 2< <(".repeat(30)),
        format!("{};", "(".repeat(30)),
        format!("[[ a =~ {}", "( ".repeat(30)),
        format!("[[ {}a ]]", "a&&".repeat(20_000)),
        format!("{}{}", "case a in a) ".repeat(7), "a".repeat(60_000)),
        format!("echo {} | echo", "a:".repeat(30_000)),
        format!("echo $({})", "a;".repeat(30_000)),
        format!("f() {{ in{}", "orx ".repeat(13_000)),
        format!("echo <<E {}\nE", "a;".repeat(30_000)),
    ];
    assert_same_decision(&project, "ask", &commands.each_ref().map(String::as_str));
    // A parser panic is caught, but its message would still be printed.
    let output = project.run_cli(&["policy", "check", "--command", "a<<$(( ;n?]b)c["]);
    assert!(output.stdout.starts_with("ask") && output.stderr.is_empty(), "{}", output.stderr);
}

#[test]
fn restriction_matches_at_depth_32_or_before_syntax_error() {
    let project = TestProject::with_config(&format_rule("deny", "command = 'git push'"));
    for (open, close) in [
        ("( ", " )"),
        ("{ ", "; }"),
        ("if ", "; then :; fi"),
        ("echo $(", ")"),
        ("cat <(", ")"),
        ("sudo ", ""),
    ] {
        let format_nested_command = |inner: &str| format!("{}{inner}{}", open.repeat(32), close.repeat(32));
        // Only a complete parse distinguishes these two commands.
        assert_decisions(
            &project,
            Kind::Execute,
            &[
                (&format_nested_command("git push"), "deny"),
                (&format_nested_command("echo 'a;git push'"), "ask"),
            ],
        );
    }
    let after_many_paths = format!("touch {}; git push", "a ".repeat(5000));
    assert_same_decision(
        &project,
        "deny",
        &["git push\n)", "git push <<E", "select a in b; do git push; done", &after_many_paths],
    );
}

#[test]
fn command_needs_approval_beyond_operation_or_path_limit() {
    let project = TestProject::with_config(&format_rule("allow", "command = ['true', 'touch']"));
    assert_same_decision(&project, "allow", &[&"true;".repeat(500), &format!("touch {}", "a ".repeat(300))]);
    let deep = format!("{}a ", "a/".repeat(200));
    let many = [format!("touch {}", "a ".repeat(2000)), format!("touch {}", deep.repeat(20))];
    assert_same_decision(&project, "ask too large", &[&"true;".repeat(600), &many[0], &many[1]]);
}

/// These commands barely exceed each limit, so a missing check changes the reason instead of hanging.
#[test]
fn each_parser_limit_reports_its_own_reason() {
    let project = TestProject::with_config(&format_rule("allow", "command = 'echo'"));
    let (parsed, deep, long, malformed) =
        ("ask rules do not allow", "ask too deeply", "ask too long", "ask cannot be parsed");
    let test = |operators| format!("[[ {}a ]]", "a&&".repeat(operators));
    let format_case_command = |count, word: &str| {
        format!("{}echo {word}{}", "case a in a) ".repeat(count), ";; esac".repeat(count))
    };
    let format_here_document =
        |opening: &str, bytes| format!("cat <<E {opening}\n{}\nE\n", "a".repeat(bytes));
    let commands = [
        (format!("echo {}", "a".repeat(64 * 1024 - 5)), "allow"),
        ("{ echo; };".repeat(32), parsed),
        ("{ echo; };".repeat(33), deep),
        ("{ echo; };".repeat(34), deep),
        (test(128), parsed),
        (test(129), deep),
        (test(130), deep),
        (format!("{}echo", "echo&&".repeat(130)), "allow"),
        ("echo a_1[b[c]]".into(), "ask glob"),
        ("echo a_1[b[c[d]]]".into(), deep),
        ("echo a[b[c[d[e]]]]".into(), deep),
        ("echo [b[c[d]]] a-[b[c[d]]]".into(), "ask glob"),
        (format!("echo a[{}]", "b".repeat(126)), "ask glob"),
        (format!("echo a[{}]", "b".repeat(127)), deep),
        (format!("echo a[{}]", "b".repeat(200)), deep),
        (format_case_command(6, "a"), parsed),
        (format_case_command(8, "a"), deep),
        (format_case_command(6, &"a".repeat(4000)), deep),
        (format!("echo {}a{}", "< <(echo ".repeat(9), ")".repeat(9)), deep),
        (format!("[[ a =~ {}a{} ]]", "( ".repeat(10), " )".repeat(10)), deep),
        (format!("echo '{}'", " ".repeat(10_000)), "allow"),
        (format!("echo '{}'", " ".repeat(20_001)), long),
        (format_here_document("", 3000), "ask here-document"),
        (format_here_document("# a", 100), "ask here-document"),
        (format_here_document("# a", 3000), long),
        (format_here_document("$'a'", 3000), long),
        (format!("cat <<<a # b\necho {}", "a".repeat(3000)), "ask here-document"),
        (format_here_document("'a\n'", 3000), long),
        (format!("{}{}", format_here_document("", 1).repeat(260), format_here_document("", 3000)), long),
        ("echo $(echo) $(echo)\ncat <<E\nE".into(), "ask substitution"),
        ("cat <<E $(echo) $(echo)\nE".into(), malformed),
        ("{ cat <<E; }\nE".into(), parsed),
        ("echo 1234567890>a".into(), malformed),
    ];
    assert_decisions(
        &project,
        Kind::Execute,
        &commands.each_ref().map(|(command, expected)| (command.as_str(), *expected)),
    );
}

#[test]
fn wrappers_are_followed_up_to_size_and_depth_limits() {
    let project = TestProject::with_config(&format_rule("deny", "command = 'git push'"));
    assert_same_decision(&project, "deny", &[&format!("sh -c 'git push # {}'", "a".repeat(40_000))]);
    assert_same_decision(&project, "ask too large", &[&format!("{}git push", "sudo ".repeat(33))]);
}
