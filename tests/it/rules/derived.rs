//! Features derived from rules and decisions: the preamble, suggestions, and the validation of examples.

use copilot_supervisor::Kind;
use copilot_supervisor::internal::{Rule, RuleAction, RuleSet, RuleSuggester};

use super::load_config_snapshot;
use crate::support::*;

/// Lists the suggested commands or globs, each with its approval count.
fn list_suggestions(
    config: &str,
    kind: Kind,
    approved: &[&str],
    denied: &[&str],
    min_approval_count: u64,
) -> Vec<String> {
    let project = TestProject::with_config(config);
    let policy = &load_config_snapshot(&project).policy;
    let mut suggester = RuleSuggester::new(policy);
    for (subjects, was_approved) in [(approved, true), (denied, false)] {
        for subject in subjects {
            suggester.add_decision("fixture", policy.context.build_request(kind, subject), was_approved);
        }
    }
    let suggestions = suggester.build_suggestions(min_approval_count).into_iter();
    suggestions
        .map(|suggestion| {
            format!("{} x{}", suggestion.command.unwrap_or(suggestion.paths.concat()), suggestion.approved)
        })
        .collect()
}

#[test]
fn suggestion_is_no_broader_than_approved_requests() {
    for (approved, expected) in [
        (&["cargo test a", "cargo test b"][..], &["cargo test x2"][..]),
        (&["npm run a", "npm run b", "npm run b c"], &["npm run b x2", "npm run a x1"]),
        (&["npm run -s a", "npm run -s b"], &["npm run -s a x1", "npm run -s b x1"]),
        (&["ls -l a", "ls -l b"], &["ls -l a x1", "ls -l b x1"]),
        (&["pytest; pytest"], &["pytest x1"]),
        (&["python a.py b", "python a.py c"], &["python a.py x2"]),
        (&["uv run pytest"], &["uv run pytest x1"]),
        (&["git", "make", "python", "python -c a", "rm a", "pytest; ls $A"], &[]),
    ] {
        assert_eq!(list_suggestions("", Kind::Execute, approved, &[], 1), expected, "{approved:?}");
    }
    assert_eq!(
        list_suggestions("", Kind::Edit, &["src/a.rs", "src/b.rs", "a.md"], &["b.md"], 1),
        ["src/*.rs x2", "a.md x1"]
    );
}

#[test]
fn suggester_skips_rare_denied_or_rule_matched_requests() {
    let approved =
        ["cargo test", "cargo test", "cargo doc", "cargo doc", "cargo fmt", "cargo fmt", "cargo fix"];
    let config = format_rule("ask", "command = 'cargo fmt'");
    assert_eq!(
        list_suggestions(&config, Kind::Execute, &approved, &["cargo doc --open"], 2),
        ["cargo test x2"]
    );
}

#[test]
fn preamble_lists_each_blocking_rule_once() {
    let config = [
        format_rule("deny", "command = 'rm'\nreason = 'Keep it.'").repeat(2),
        format_rule("human", "command = 'make'\nagent = 'fixture'"),
        format_rule("deny", "command = 'ls'\nagent = 'copilot'"),
        format_rule("ask", "command = 'cat'"),
    ];
    let project = TestProject::with_config(&config.concat());
    let preamble = load_config_snapshot(&project).policy.build_preamble("fixture", "Be brief.").unwrap();
    assert_eq!(
        preamble.split_once('\n').unwrap().1,
        "- Denied: `rm`. Keep it.\n- Needs a human's approval: `make` by fixture.\n\nBe brief.\n\nThe task follows.\n\n"
    );
    project.write_config("");
    assert_eq!(load_config_snapshot(&project).policy.build_preamble("fixture", " "), None);

    let format_long_rule =
        |number| format_rule("deny", &format!("command = 'a{number}'\nreason = '{}'", "b ".repeat(500)));
    project.write_config(&(0..50).map(format_long_rule).collect::<String>());
    let preamble = load_config_snapshot(&project).policy.build_preamble("fixture", "").unwrap();
    assert!(preamble.len() < 4300 && preamble.matches("Denied").count() == 10, "{preamble}");
}

#[test]
fn example_must_be_fully_allowed_only_for_allow_rule() {
    for (decision, example, is_match) in [
        (RuleAction::Allow, "make a", true),
        (RuleAction::Allow, "make; ls", false),
        (RuleAction::Deny, "make; ls", true),
        (RuleAction::Deny, "ls", false),
    ] {
        let rule = Rule { decision, commands: vec!["make".into()], ..Rule::default() };
        let is_valid = |rule| RuleSet::compile_rules(vec![rule], None).is_ok();
        assert_eq!(is_valid(Rule { examples: vec![example.into()], ..rule.clone() }), is_match, "{example}");
        assert_eq!(is_valid(Rule { not_examples: vec![example.into()], ..rule }), !is_match, "{example}");
    }
}

#[test]
fn path_example_resolves_from_workspace_or_home() {
    let paths = vec!["src/**".into(), "~/notes".into()];
    let rule = Rule { paths, examples: vec!["src/a".into(), "~/notes/a".into()], ..Rule::default() };
    assert!(RuleSet::compile_rules(vec![rule], Some("/no-such-home".as_ref())).is_ok());
}

#[test]
fn compile_rules_rejects_ambiguous_condition() {
    let is_valid = |rule| RuleSet::compile_rules(vec![rule], None).is_ok();
    for command in ["make *", "make > a", "make; ls", "> a"] {
        assert!(!is_valid(Rule { commands: vec![command.into()], ..Rule::default() }), "{command}");
    }
    for path in ["", "!a", "a//b", "a/./b", "/no-such-directory/a"] {
        assert!(
            !is_valid(Rule { decision: RuleAction::Allow, paths: vec![path.into()], ..Rule::default() }),
            "{path}"
        );
    }
    for url in ["a@b.test", "b.test/?a", "b.test/*/a", "a*.test"] {
        assert!(!is_valid(Rule { urls: vec![url.into()], ..Rule::default() }), "{url}");
    }
}
