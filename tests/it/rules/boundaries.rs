//! Built-in restrictions that no rule can override.

use copilot_supervisor::Kind;
use copilot_supervisor::internal::{PolicyContext, Request, RuleAction, SessionScope};

use super::{assert_decisions, assert_same_decision, load_config_snapshot};
use crate::import::assert_cli_decisions;
use crate::support::*;

fn create_permissive_project() -> TestProject {
    TestProject::with_config(&format_rule("allow", "kind = ['read', 'edit', 'execute']"))
}

#[test]
fn denied_directory_is_unreadable_and_blocks_ancestor_search() {
    let project = create_permissive_project();
    let path = format!("../{}/a", project.state.strip_prefix(&project.root).unwrap().display());
    assert_decisions(
        &project,
        Kind::Read,
        &[(&path, "deny closed"), (&path.to_uppercase(), "deny closed"), ("..", "allow")],
    );
    assert_decisions(&project, Kind::Search, &[("..", "deny closed"), ("../other", "allow")]);
    assert_same_decision(&project, "ask secret", &[&format!("cat {path}"), &format!("cat < {path}")]);
}

#[test]
fn control_parent_directory_needs_human_except_for_other_files() {
    let project = create_permissive_project();
    assert_decisions(
        &project,
        Kind::Edit,
        &[("a/.github", "human"), ("a/.github/hooks/b", "human"), ("a/.github/workflows/b", "allow")],
    );
}

#[test]
fn staged_copy_in_denied_directory_inherits_project_boundaries() {
    let project = create_permissive_project();
    let policy = &load_config_snapshot(&project).policy;
    let project_context = PolicyContext {
        control_files: vec![project.project.join("hook.sh")],
        allowed_secret_files: vec![project.project.join(".env")],
        ..policy.context.clone()
    };
    let copy = project_context.with_workspace(&project.state.join("copy"));
    for (kind, path, expected) in [
        (Kind::Edit, "a", RuleAction::Allow),
        (Kind::Edit, "hook.sh", RuleAction::Human),
        (Kind::Read, ".env", RuleAction::Allow),
        (Kind::Read, "a/.env", RuleAction::Deny),
        (Kind::Read, "../another-copy/a", RuleAction::Deny),
        (Kind::Edit, "../../project/a", RuleAction::Deny),
    ] {
        let explanation = policy.explain_request_in_scope(
            &copy,
            &SessionScope::default(),
            "fixture",
            &copy.build_request(kind, path),
        );
        assert_eq!(explanation.decision, expected, "{path}");
    }
}

#[test]
fn request_with_unevaluated_content_needs_approval() {
    let project = create_permissive_project();
    let policy = &load_config_snapshot(&project).policy;
    let [read, edit, command] =
        [Kind::Read, Kind::Edit, Kind::Execute].map(|kind| policy.context.build_request(kind, "a"));
    let with_input = |request: &Request| Request { input: Some("{}".into()), ..request.clone() };
    for (request, expected) in [
        (command.clone(), RuleAction::Allow),
        (with_input(&read), RuleAction::Allow),
        (with_input(&edit), RuleAction::Ask),
        (with_input(&command), RuleAction::Ask),
        (Request { is_truncated: true, ..command.clone() }, RuleAction::Ask),
        (Request { is_background: true, ..command.clone() }, RuleAction::Ask),
        (Request { is_opaque: true, ..command }, RuleAction::Ask),
        (Request { targets: Vec::new(), ..read }, RuleAction::Ask),
        // A request with a diff is an edit, regardless of its `kind`.
        (
            Request { diff: Some("+a".into()), ..policy.context.build_request(Kind::Read, "../a") },
            RuleAction::Deny,
        ),
    ] {
        assert_eq!(policy.explain_request("fixture", &request).decision, expected, "{request:?}");
    }
}

#[test]
fn symlinked_control_destination_needs_human() {
    let project = create_permissive_project();
    project.write_file("settings/a", "");
    std::os::unix::fs::symlink("settings", project.project.join(".claude")).unwrap();
    assert_decisions(&project, Kind::Edit, &[("settings/a", "human"), ("other/a", "allow")]);
}

#[test]
fn edit_in_host_worktree_needs_human_only_for_its_own_controls() {
    let project = create_permissive_project();
    project.write_file(".claude/worktrees/fix/a.txt", "");
    project.write_file(".claude/settings.json", "{}");
    std::os::unix::fs::symlink("..", project.project.join(".claude/worktrees/link")).unwrap();
    assert_cli_decisions(
        &project,
        &[
            ("allow", "--edit", ".claude/worktrees/fix/a.txt"),
            ("allow", "--edit", ".gemini/worktrees/fix/src/a.txt"),
            ("allow", "--edit", "pkg/.claude/worktrees/a/.claude/worktrees/b/a.txt"),
            ("allow", "--command", "make -C .claude/worktrees/fix"),
            ("human", "--edit", ".claude/worktrees/fix/.claude/settings.json"),
            ("human", "--edit", ".claude/worktrees/fix/.mcp.json"),
            ("human", "--edit", ".claude/worktrees/fix/../../settings.json"),
            ("human", "--edit", ".claude/worktrees/link/settings.json"),
            ("human", "--edit", ".claude/worktrees/new"),
            ("human", "--edit", ".claude/skills/worktrees/a/b"),
            ("deny", "--edit", ".claude/worktrees/fix/.git"),
        ],
    );
}

#[test]
fn read_is_denied_for_well_known_secret_files() {
    let paths = [
        "prod.env",
        ".kube/config",
        "infra/terraform.tfstate",
        "infra/prod.tfvars",
        ".docker/config.json",
        ".dev.vars",
        "android/key.properties",
        "service-account.json",
    ];
    assert_cli_decisions(&TestProject::new(), &paths.map(|path| ("deny", "--read", path)));
}

#[test]
fn read_is_allowed_for_source_files_named_like_secrets() {
    let paths = [
        "credentials_dialog.xml",
        "CredentialsForm.astro",
        "secrets-scan.yml",
        ".env.d.ts",
        ".github/workflows/secrets.yml",
        "Credentials.razor",
    ];
    assert_cli_decisions(&TestProject::new(), &paths.map(|path| ("allow", "--read", path)));
}
