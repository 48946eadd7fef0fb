//! The effect of `access` and `files` without any configured rule.

use copilot_supervisor::internal::{Request, RuleAction, SessionPermissions, SessionScope, limits};
use copilot_supervisor::{Access, Files, Kind};

use super::{assert_decisions_in_scope, load_config_snapshot};
use crate::support::*;

fn build_permissions(root: Option<&str>, read: &[&str], write: &[&str]) -> SessionPermissions {
    let to_strings = |entries: &[&str]| entries.iter().map(|entry| entry.to_string()).collect();
    let files = Files { read: to_strings(read), write: to_strings(write), root: root.map(Into::into) };
    SessionPermissions { files: Some(files), ..SessionPermissions::default() }
}

#[test]
fn access_mode_decides_each_request_kind() {
    let project = TestProject::new();
    let requests = [
        (Kind::Read, "a"),
        (Kind::Edit, "a"),
        (Kind::Execute, "make"),
        (Kind::Fetch, "https://a.test"),
        (Kind::Read, "../a"),
        (Kind::Other, "lookup"),
    ];
    for (access, denies_commands, expected) in [
        (Access::Write, false, ["allow", "ask", "ask", "ask", "ask", "ask"]),
        (Access::Write, true, ["allow", "ask", "deny no commands", "ask", "ask", "ask"]),
        (Access::Staged, false, ["allow", "allow", "ask", "ask", "ask", "ask"]),
        (Access::Read, false, ["allow", "deny access read", "deny access read", "ask", "ask", "ask"]),
        (Access::None, false, ["deny access none"; 6]),
    ] {
        let scope =
            SessionScope::new(&SessionPermissions { access, denies_commands, files: None }, &project.project)
                .unwrap();
        for ((kind, subject), expected) in requests.into_iter().zip(expected) {
            assert_decisions_in_scope(&project, &scope, kind, &[(subject, expected)]);
        }
    }
}

#[test]
fn staged_copy_dependency_is_read_only() {
    let project = TestProject::new();
    let mut scope = SessionScope::new(
        &SessionPermissions { access: Access::Staged, ..SessionPermissions::default() },
        &project.project,
    )
    .unwrap();
    scope.dependency_directories.push(project.root.join("packages"));
    assert_decisions_in_scope(
        &project,
        &scope,
        Kind::Read,
        &[("../packages/a", "allow"), ("../packages2/a", "ask")],
    );
    assert_decisions_in_scope(&project, &scope, Kind::Edit, &[("../packages/a", "deny")]);
}

#[test]
fn file_scope_covers_directory_only_with_all_descendants() {
    let project = TestProject::new();
    for path in ["docs/a.md", "src/a", "app/[id].tsx"] {
        project.write_file(path, "");
    }
    let scope =
        SessionScope::new(&build_permissions(None, &["docs/*"], &["src", "app/[id].tsx"]), &project.project)
            .unwrap();
    let assert_scoped_decisions =
        |kind, cases: &[_]| assert_decisions_in_scope(&project, &scope, kind, cases);
    assert_scoped_decisions(
        Kind::Read,
        &[("docs/a.md", "allow"), ("src/a", "allow"), ("b", "deny [docs/*, src, app/[id].tsx]")],
    );
    assert_scoped_decisions(Kind::Search, &[("src", "allow"), ("docs", "deny"), (".", "deny")]);
    assert_scoped_decisions(
        Kind::Edit,
        &[("app/[id].tsx", "ask"), ("app/i.tsx", "deny"), ("docs/a.md", "deny may edit")],
    );
    assert_scoped_decisions(Kind::Execute, &[("make > src/a", "ask"), ("make > b", "deny")]);

    let policy = &load_config_snapshot(&project).policy;
    for kind in [Kind::Read, Kind::Search, Kind::Edit] {
        let with_no_path = Request { kind, ..Request::default() };
        assert_eq!(
            policy.explain_request_in_scope(&policy.context, &scope, "fixture", &with_no_path).decision,
            RuleAction::Deny
        );
    }
}

#[test]
fn root_without_entries_covers_only_that_directory() {
    let project = TestProject::new();
    project.write_file("src/a", "");
    for (permissions, read, edit) in [
        (build_permissions(Some("src"), &[], &[]), "allow", "ask"),
        (build_permissions(Some("."), &[], &[]), "allow", "ask"),
        (build_permissions(Some("src"), &["a"], &[]), "allow", "deny"),
        (build_permissions(Some("src"), &[], &["b"]), "deny [src/b]", "deny"),
        (build_permissions(None, &[], &[]), "deny", "deny"),
    ] {
        let scope = SessionScope::new(&permissions, &project.project).unwrap();
        assert_decisions_in_scope(&project, &scope, Kind::Read, &[("src/a", read), ("../a", "deny")]);
        assert_decisions_in_scope(&project, &scope, Kind::Edit, &[("src/a", edit)]);
    }
}

#[test]
fn file_scope_rejects_outside_or_excess_entries() {
    let project = TestProject::new();
    project.write_file("a", "");
    let is_accepted = |permissions| SessionScope::new(&permissions, &project.project).is_ok();
    assert!(
        !is_accepted(build_permissions(Some(".."), &[], &[]))
            && !is_accepted(build_permissions(Some("a"), &[], &[]))
    );
    assert!(
        !is_accepted(build_permissions(None, &[""], &[]))
            && !is_accepted(build_permissions(None, &["../a"], &[]))
    );
    let max_entries = vec!["a"; limits::MAX_REQUEST_PATH_COUNT];
    assert!(is_accepted(build_permissions(None, &max_entries[2..], &max_entries[..2])));
    assert!(
        !is_accepted(build_permissions(None, &max_entries, &["a"]))
            && !is_accepted(build_permissions(None, &max_entries, &max_entries))
    );
}
