//! The operations in an explanation, and the decision that is derived from them.

use copilot_supervisor::internal::{Policy, PolicyDecision, Request, RuleAction, SessionScope};
use copilot_supervisor::{Kind, Risk};

use super::load_config_snapshot;
use crate::support::*;

fn list_operations(policy: &Policy, request: &Request) -> Vec<String> {
    let parts = policy.explain_request("fixture", request).parts;
    parts
        .iter()
        .map(|operation| format!("{:?} {:?} {}", operation.decision, operation.kind, operation.text))
        .collect()
}

#[test]
fn nested_operation_is_listed_only_if_restricted() {
    let project = TestProject::with_config(
        &(format_rule("allow", "command = 'ls'") + &format_rule("deny", "command = 'rm'")),
    );
    let policy = &load_config_snapshot(&project).policy;
    for (command, expected) in [
        ("sudo ls", &["Ask Execute sudo ls"][..]),
        ("sudo nice make", &["Ask Execute sudo nice make"]),
        ("sudo rm a", &["Ask Execute sudo rm a", "Deny Execute rm a"]),
        ("ls $(make > a)", &["Ask Execute ls $(make > a)"]),
        ("( make )", &["Ask Execute ( make )"]),
        ("sh -c 'make )'", &["Ask Execute sh -c 'make )'"]),
        ("make )", &["Ask Execute make )"]),
        ("ls > ./a", &["Allow Execute ls > ./a", "Ask Edit a"]),
        ("ls > 'a\tb'", &["Allow Execute ls > 'a\tb'", "Ask Edit a\tb"]),
    ] {
        assert_eq!(list_operations(policy, &policy.context.build_request(Kind::Execute, command)), expected);
    }
    assert_eq!(
        list_operations(policy, &policy.context.build_request(Kind::Other, "lookup")),
        ["Ask Other lookup"]
    );
    assert_eq!(list_operations(policy, &policy.context.build_request(Kind::Search, ".")), ["Allow Search ."]);
}

#[test]
fn decision_reason_names_deciding_operations() {
    let config = [
        format_rule("allow", "command = 'ls'"),
        format_rule("human", "command = 'make'"),
        format_rule("deny", "command = 'rm'"),
    ];
    let project = TestProject::with_config(&config.concat());
    let policy = &load_config_snapshot(&project).policy;
    let evaluate = |command| {
        let mut request = policy.context.build_request(Kind::Execute, command);
        let decision =
            policy.evaluate_request(&policy.context, &SessionScope::default(), "fixture", &mut request);
        (decision, request.needs_human, request.ask_reason)
    };
    assert_eq!(evaluate("ls; make"), (PolicyDecision::Ask, true, Some("`make` needs the human.".into())));
    assert_eq!(evaluate("ls; pwd"), (PolicyDecision::Ask, false, Some("`pwd` matches no rule.".into())));
    assert!(
        matches!(evaluate("ls; rm a").0, PolicyDecision::Deny { reason, .. } if reason.starts_with("`rm a` is denied"))
    );
}

#[test]
fn escalation_to_human_changes_only_ask_decisions() {
    let policy = Policy {
        context: load_config_snapshot(&TestProject::new()).policy.context.clone(),
        rules: Default::default(),
        allows_read_only: false,
        escalates_to_human: true,
    };
    let decide =
        |(kind, path)| policy.explain_request("fixture", &policy.context.build_request(kind, path)).decision;
    assert_eq!(
        [(Kind::Read, "a"), (Kind::Edit, "a"), (Kind::Read, ".env")].map(decide),
        [RuleAction::Allow, RuleAction::Human, RuleAction::Deny]
    );
}

#[test]
fn explanation_lists_request_risks() {
    let project = TestProject::new();
    let policy = &load_config_snapshot(&project).policy;
    let build_request = |kind, subject| policy.context.build_request(kind, subject);
    let with_lines =
        |count| Request { diff: Some(" a\n+b\n".repeat(count)), ..build_request(Kind::Edit, "a") };
    for (request, expected) in [
        (build_request(Kind::Execute, "cat .env )"), &[Risk::Secret][..]),
        (Request { is_truncated: true, ..build_request(Kind::Execute, "cat .env") }, &[Risk::Secret]),
        (build_request(Kind::Execute, "make &"), &[Risk::Background]),
        (build_request(Kind::Read, "../a"), &[Risk::OutsideWorkspace]),
        (Request { deletes_file: true, ..build_request(Kind::Edit, "a") }, &[Risk::Destructive]),
        (Request { overwrites_file: true, ..build_request(Kind::Edit, "a") }, &[Risk::Destructive]),
        (Request { kind: Kind::Fetch, ..Request::default() }, &[Risk::Network]),
        (Request { url: Some("https://a.test".into()), ..Request::default() }, &[Risk::Network]),
        (with_lines(300), &[]),
        (with_lines(301), &[Risk::LargeDiff]),
        (with_lines(400), &[Risk::LargeDiff]),
        (Request { is_truncated: true, ..with_lines(1) }, &[Risk::LargeDiff]),
    ] {
        assert_eq!(policy.explain_request("fixture", &request).risks, expected, "{request:?}");
    }
}
