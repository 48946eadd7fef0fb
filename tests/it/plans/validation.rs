//! Parsing and validation of plan files, which happen before any agent starts.

use serde_json::json;

use crate::support::{CommandOutput, TestProject};

fn run_dry_run(project: &TestProject, text: impl AsRef<[u8]>, flags: &[&str]) -> CommandOutput {
    project.write_file("plan.yaml", text);
    project.run_cli(&[&["exec", "plan.yaml", "--dry-run"], flags].concat())
}

#[test]
fn invalid_plan_is_rejected_with_line_number_and_cause() {
    let project = TestProject::new();
    project.write_file(".env", "TOKEN=1");
    std::os::unix::fs::symlink(&project.home, project.project.join("out")).unwrap();
    let valid_prefix = "phases:\n  - id: a\n    description: A\n  - id: b\n    description: B\n";
    for (invalid_lines, line, expected_message) in [
        ("    dependsOn: [b]", 6, "cycle: b -> b"),
        ("    dependsOn: [c]\n  - id: c\n    description: C\n    dependsOn: b", 6, "cycle: b -> c -> b"),
        ("    dependsOn: [aa]", 6, "unknown phase `aa`. Did you mean `a`?"),
        ("    dependsOn: a, c", 6, "brackets"),
        ("  - id: a\n    description: C", 6, "duplicate of the id on line 2"),
        ("  - id: ../c\n    description: C", 6, "no slash"),
        ("  - id: c\n    descripton: C", 6, "Did you mean `description`?"),
        ("  - just text", 6, "needs an `id`"),
        ("    output: ../x.md", 6, "escape"),
        ("    output: /tmp/x.md", 6, "escape"),
        ("    output: out/x.md", 6, "escape"),
        ("    output: .git/hooks/pre-commit", 6, "belongs to git"),
        ("    output: phase-a.md", 6, "would overwrite"),
        ("    output: plan.yaml", 6, "would overwrite"),
        ("    agentType: codr", 6, "coder"),
        ("    agent: other", 6, "fixture"),
        ("    timeoutMs: soon", 6, "non-negative integer"),
        ("    access: all", 6, "one of staged"),
        ("    access: read\n    verify: make", 7, "staged or write"),
        ("    retriggerPhaseOnFailure: a", 6, "does not depend"),
        ("    skillDirectories: [nowhere]", 6, "cannot be read"),
        ("    description: again", 6, "duplicate"),
        ("    model: a: b", 6, "not valid YAML"),
        ("spec: .env", 6, "secret"),
        ("spec: nowhere.md", 6, "neither"),
        ("version: 2", 6, "one of 1"),
    ] {
        project.write_file("plan.yaml", format!("{valid_prefix}{invalid_lines}\n"));
        let output = project.run_cli(&["exec", "plan.yaml"]);
        assert!(
            output.status == 2
                && output.stderr.contains(&format!("plan.yaml:{line}: "))
                && output.stderr.contains(expected_message),
            "{invalid_lines}: {}",
            output.stderr
        );
    }
    assert!(project.read_agent_log().is_empty());
}

#[test]
fn plan_parser_accepts_bom_crlf_anchors_and_numeric_ids() {
    let project = TestProject::new();
    let plan = "version: 1\nnotes: mine\nphases:\n  - id: 1.10\n    description: A\n    dependsOn:\n  - &b\n    id: 007\n    description: Б\n    dependsOn: 1.10\n\
                \x20   timeoutMs: \"5000\"\n  - <<: *b\n    id: 設計\n    dependson: [x]\n  - {id: no, description: D, dependsOn: [007, 設計, 007]}\n";
    for text in
        [plan.to_owned(), format!("\u{feff}{}", plan.replace('\n', "\r\n")), format!("---\n{plan}...\n")]
    {
        let outline = run_dry_run(&project, text, &["--json"]).parse_json();
        assert_eq!(outline["waves"], json!([["1.10"], ["007", "設計"], ["no"]]));
        assert!(outline["warnings"][1].as_str().unwrap().ends_with("Did you mean `dependsOn`?"), "{outline}");
    }
    assert!(
        run_dry_run(&project, plan, &[])
            .stdout
            .starts_with("Wave 1\n  1.10 (analyst)\nWave 2\n  007 (analyst) after 1.10\n")
    );
    let diagram = run_dry_run(
        &project,
        "phases: [{id: 'a\"]', description: A}, {id: end, description: B, dependsOn: 'a\"]'}]",
        &["--format", "mermaid"],
    );
    assert_eq!(diagram.stdout, "flowchart TD\n  p0[\"a#34;#93;\"]\n  p1[\"end\"]\n  p0 --> p1\n");
    assert!(!project.state.join("store.sqlite").exists());
}

#[test]
fn plan_is_rejected_when_it_exceeds_size_limits() {
    let project = TestProject::new();
    let build_chain = |count: usize| {
        (1..count).fold("phases:\n- {id: 0, description: x}\n".to_owned(), |text, id| {
            text + &format!("- {{id: {id}, description: x, dependsOn: {}}}\n", id - 1)
        })
    };
    assert_eq!(
        run_dry_run(&project, build_chain(1000), &["--json"]).parse_json()["waves"].as_array().unwrap().len(),
        1000
    );
    let nested_aliases = (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, depth| {
        text + &format!("a{depth}: &a{depth} [*a{0}, *a{0}]\n", depth - 1)
    });
    let repeated_alias = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), ["*a"; 2000].join(","));
    for (text, expected_message) in [
        (build_chain(1001), "1000"),
        (nested_aliases, "limit"),
        (repeated_alias, "limit"),
        ("#".repeat(5 << 20), "limit"),
        (String::new(), "needs `phases:`"),
    ] {
        let output = run_dry_run(&project, text, &[]);
        assert!(output.status == 2 && output.stderr.contains(expected_message), "{}", output.stderr);
    }
}
