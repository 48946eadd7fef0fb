//! Tests glob patterns and path matching.

use std::os::unix::fs::symlink;

use copilot_supervisor::Kind;

use super::assert_decisions;
use crate::support::*;

#[test]
fn paths_are_resolved_before_matching() {
    let allowed = format_rule("allow", "kind = 'edit'\npaths = ['src/**', '*.md', '.claude', '.git']")
        + &format_rule("allow", "command = ['echo', 'cd', 'rm', 'cat']");
    let project = TestProject::with_config(
        &(allowed
            + &format_rule("deny", "paths = ['private/**', 'lib/**/vendor']")
            + &format_rule("human", "kind = 'edit'\npaths = 'src/db/'")),
    );
    project.write_file("private/a", "");
    project.write_file("src/db/a", "");
    symlink("../private", project.project.join("src/l")).unwrap();
    assert_decisions(
        &project,
        Kind::Edit,
        &[
            ("src/a/b.rs", "allow"),
            ("README.md", "allow"),
            ("docs/a.md", "ask"),
            ("SRC/a", "ask"),
            ("src/../x", "ask"),
            ("src/l/new", "deny private/new"),
            ("src/../private/new", "deny private/new"),
            ("Private/new", "deny"),
            ("src/db/1.sql", "human"),
            ("src/dbx", "allow"),
            ("lib/x/vendor/a/b", "deny"),
            ("../a.md", "deny"),
            ("src/.env", "deny"),
            (".git/config", "deny"),
            (".claude/settings.json", "human"),
        ],
    );
    assert_decisions(&project, Kind::Read, &[("src/db/a", "allow"), ("private/a", "deny"), ("/usr", "ask")]);
    assert_decisions(&project, Kind::Search, &[("src", "allow"), (".", "ask guards")]);
    assert_decisions(
        &project,
        Kind::Execute,
        &[
            ("echo a > src/x", "allow"),
            ("cd src && echo a > x", "allow"),
            ("cd src; echo a > x", "ask"),
            ("echo a > src/l/x", "deny"),
            ("cat private/a", "deny"),
            ("sh -c 'echo > .git/config'", "deny"),
            ("echo > .mcp.json", "human"),
            ("echo > ../a.md", "ask outside_workspace"),
            ("cat src/db/a", "allow"),
            ("rm src/db/a", "ask guards"),
            ("rm -r src", "ask guards"),
            ("rm .mcp.json", "ask controls"),
        ],
    );
}

#[test]
fn wildcard_directory_restriction_covers_descendants() {
    for decision in ["deny", "human"] {
        let project = TestProject::with_config(&format_rule(
            decision,
            "paths = ['packages/*/records', 'apps/*/{vault,safe}', 'private-*', 'vendor/*']",
        ));
        let inside = ["packages/a/records/b/c.rs", "apps/a/vault/b/c", "private-notes/a", "vendor/a/b/c"];
        let by_rule = format!("{decision} config.toml");
        assert_decisions(&project, Kind::Edit, &inside.map(|path| (path, by_rule.as_str())));
        assert_decisions(
            &project,
            Kind::Edit,
            &[("packages/a/b/c.rs", "ask"), ("apps/a/vaulted/b", "ask"), ("src/private-a", "ask")],
        );
    }
}

#[test]
fn allow_rule_with_final_wildcard_covers_one_level() {
    let project = TestProject::with_config(&format_rule("allow", "kind = 'edit'\npaths = 'src/*'"));
    assert_decisions(&project, Kind::Edit, &[("src/a", "allow"), ("src/a/b", "ask")]);
}

#[test]
fn absolute_restriction_also_matches_from_workspace() {
    let project = TestProject::with_config(&format_rule("deny", "paths = ['/migrations/**', '/usr/**']"));
    assert_decisions(
        &project,
        Kind::Read,
        &[
            ("migrations/1.sql", "deny"),
            ("usr/a", "deny"),
            ("/usr/a", "deny"),
            ("src/migrations/1.sql", "allow"),
        ],
    );
    assert_decisions(&project, Kind::Search, &[(".", "allow")]);
    project.write_file("migrations/1.sql", "");
    assert_decisions(&project, Kind::Search, &[(".", "ask guards")]);
}

#[test]
fn glob_does_not_match_name_with_same_prefix() {
    let project = TestProject::with_config(&format_rule("allow", "kind = 'edit'\npaths = ['docs', 'src**']"));
    assert_decisions(
        &project,
        Kind::Edit,
        &[("docs/a", "allow"), ("docs2", "ask"), ("src2", "allow"), ("src2/a", "ask")],
    );
}

#[test]
fn absolute_allow_rule_accepts_existing_directory_or_wildcard() {
    let project = TestProject::with_config(&format_rule(
        "allow",
        "kind = 'read'\npaths = ['/usr/a', '/**/b', '/{usr,opt}/c']",
    ));
    assert_decisions(
        &project,
        Kind::Read,
        &[("/usr/a", "allow"), ("/usr/b", "allow"), ("/usr/c", "allow"), ("/usr/d", "ask")],
    );
}

#[test]
fn search_needs_approval_if_wildcard_guard_covers_descendant() {
    for (glob, expected) in [("*/vault", "ask guards"), ("*.sql", "allow")] {
        let project = TestProject::with_config(&format_rule("deny", &format!("paths = '{glob}'")));
        project.write_file("src/vault/a.sql", "");
        assert_decisions(&project, Kind::Search, &[("src", expected)]);
    }
}

#[test]
fn search_tool_is_asked_only_if_it_can_reach_guarded_file() {
    let project = TestProject::with_config(&format_rule("deny", "paths = ['**/.env', 'private/**']"));
    for path in ["src/a", "app/.env", "private/a", "links/a"] {
        project.write_file(path, "");
    }
    assert_decisions(&project, Kind::Search, &[("src", "allow"), ("app", "ask guards"), ("links", "allow")]);
    symlink("../private", project.project.join("links/b")).unwrap();
    assert_decisions(&project, Kind::Search, &[("links", "ask guards")]);
}
