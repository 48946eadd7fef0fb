//! Tests rules that match agents, tools and URLs.

use copilot_supervisor::Kind;
use copilot_supervisor::internal::{Request, RequestSource, RuleAction};
use serde_json::json;

use super::{assert_decisions, load_config_snapshot};
use crate::support::*;

#[test]
fn rules_match_agents_tools_and_urls() {
    let config = [
        format_rule("allow", "url = ['docs.rs', 'https://*.example.com/docs/**']"),
        format_rule("deny", "url = 'bad.test'"),
        format_rule("allow", "tool = 'lookup'"),
        format_rule("allow", "command = 'make'\nagent = 'copilot'"),
        format_rule("allow", "command = 'make test'\nagent = 'fixture'"),
    ];
    let project = TestProject::with_config(&config.concat());
    assert_decisions(
        &project,
        Kind::Fetch,
        &[
            ("https://DOCS.rs/a", "allow"),
            ("https://docs.rs.other.test/", "ask"),
            ("https://docs.rs@other.test/", "ask"),
            ("https://docs.rs:8080/", "ask"),
            ("https://a.example.com/docs/b", "allow"),
            ("https://a.example.com/docs/../admin", "ask"),
            ("https://a.example.com/docs/..%2Fadmin", "ask"),
            ("http://a.example.com/docs/b", "ask"),
            ("ftp://bad.test.:99/", "deny"),
        ],
    );
    assert_decisions(&project, Kind::Other, &[("lookup", "allow"), ("other", "ask")]);
    assert_decisions(
        &project,
        Kind::Execute,
        &[
            ("make test", "allow"),
            ("make", "ask"),
            ("curl https://docs.rs", "ask network"),
            ("curl http://bad.test/x", "deny"),
        ],
    );
    assert_eq!(
        project.connect_client().start_job(build_request_action(json!({"kind": "other", "title": "lookup"})))
            ["status"],
        "waiting_approval"
    );
}

#[test]
fn url_rule_without_scheme_matches_http_and_https() {
    let project = TestProject::with_config(&format_rule(
        "allow",
        "url = ['good.test/docs', 'localhost:3000', 'plain.test:80']",
    ));
    let allowed = [
        "https://good.test/docs/a",
        "http://good.test/docs",
        "http://localhost:3000/a",
        "http://plain.test/",
    ];
    assert_decisions(&project, Kind::Fetch, &allowed.map(|url| (url, "allow")));
    let others = ["ftp://good.test/docs", "good.test/docs", "http://localhost:3001/", "https://plain.test/"];
    assert_decisions(&project, Kind::Fetch, &others.map(|url| (url, "ask")));
}

#[test]
fn url_path_restriction_matches_other_encodings() {
    let denied_urls = "url = ['good.test/admin', 'good.test/files/**', 'good.test/.*']";
    let project = TestProject::with_config(
        &(format_rule("allow", "url = 'good.test'") + &format_rule("deny", denied_urls)),
    );
    let denied =
        ["admin/a", "%61dmin", "Admin", "/admin", "docs/..%2Fadmin", "admin%5Ca", "%46iles/a", "%2Egit"];
    let allowed = ["administer", "docs/admin", "filesystem", "100%", "%é"];
    for (paths, expected) in [(&denied[..], "deny"), (&allowed, "allow")] {
        for path in paths {
            assert_decisions(&project, Kind::Fetch, &[(&format!("https://good.test/{path}"), expected)]);
        }
    }
}

#[test]
fn url_restriction_matches_schemeless_url_in_network_request() {
    let project = TestProject::with_config(&format_rule("deny", "url = 'bad.test'"));
    assert_decisions(
        &project,
        Kind::Fetch,
        &[("bad.test/a", "deny"), ("bad.test:8080", "deny"), ("notbad.test", "ask")],
    );
    assert_decisions(
        &project,
        Kind::Execute,
        &[("curl -s bad.test/a", "deny"), ("sudo wget bad.test", "deny"), ("cat bad.test", "ask")],
    );
}

#[test]
fn tool_title_matches_restriction_but_not_allow_rule() {
    let config = [
        format_rule("allow", "tool = ['lookup', 'docs/*']"),
        format_rule("deny", "tool = 'drop'"),
        format_rule("allow", "tool = 'open'\npaths = 'src/**'"),
        format_rule("allow", "tool = 'browse'\nurl = 'docs.rs'"),
        format_rule("allow", "url = 'other.test'"),
    ];
    let project = TestProject::with_config(&config.concat());
    let policy = &load_config_snapshot(&project).policy;
    let build_tool_request = |tool: &str| policy.context.build_request(Kind::Other, tool);
    let build_bridged_request = |tool| Request { source: RequestSource::Tool, ..build_tool_request(tool) };
    let build_titled_request = |title: &str| Request { title: title.into(), ..Request::default() };
    let build_open_request = |path| Request {
        targets: policy.context.resolve_targets(&project.project, path),
        ..build_tool_request("open")
    };
    let build_browse_request = |url: &str| Request { url: Some(url.into()), ..build_tool_request("browse") };
    for (request, expected) in [
        (build_bridged_request("docs/find"), RuleAction::Allow),
        (build_bridged_request("other/find"), RuleAction::Ask),
        (build_tool_request("docs/find"), RuleAction::Ask),
        (build_titled_request("lookup"), RuleAction::Ask),
        (build_titled_request("drop"), RuleAction::Deny),
        (Request { title: "drop".into(), ..build_tool_request("other") }, RuleAction::Ask),
        (build_open_request("src/a"), RuleAction::Allow),
        (build_open_request("a"), RuleAction::Ask),
        (build_tool_request("open"), RuleAction::Ask),
        (build_browse_request("https://docs.rs"), RuleAction::Allow),
        (build_browse_request("https://other.test"), RuleAction::Ask),
    ] {
        assert_eq!(policy.explain_request("fixture", &request).decision, expected, "{request:?}");
    }
}

#[test]
fn delete_restriction_matches_only_edit_that_deletes() {
    let project = TestProject::with_config(
        &(format_rule("deny", "kind = 'delete'") + &format_rule("human", "kind = 'fetch'")),
    );
    let policy = &load_config_snapshot(&project).policy;
    for (deletes_file, expected) in [(true, RuleAction::Deny), (false, RuleAction::Ask)] {
        let request = Request { deletes_file, ..policy.context.build_request(Kind::Edit, "a") };
        assert_eq!(policy.explain_request("fixture", &request).decision, expected);
    }
}
