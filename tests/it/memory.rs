//! Memory commands, memory in prompts, and the entries that models add.

mod erasure;

use serde_json::{Value, json};

use crate::support::{
    BINARY, CommandOutput, TestClient, TestProject, build_echo_action, build_tool_action, get_result_text,
};

impl TestProject {
    fn run_memory_command(&self, command: &str, flags: &[&str]) -> CommandOutput {
        self.run_cli(&[&["memory", command, "--namespace", "n", "--json"], flags].concat())
    }

    #[track_caller]
    fn store_memory_entry(&self, key: &str, value: &str, flags: &[&str]) {
        let output = self.run_memory_command("store", &[&["--key", key, "--value", value], flags].concat());
        assert_eq!(output.status, 0, "{}", output.stderr);
    }

    fn list_memory_keys(&self, command: &str, flags: &[&str]) -> String {
        let reply = self.run_memory_command(command, flags).parse_json();
        reply["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["key"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Configures the agent to respond to every later prompt with `answer`.
    fn set_agent_answer(&self, answer: &Value) {
        let agent = json!([
            BINARY,
            "fixture-agent",
            "--always",
            build_echo_action(&format!("Here:\n```json\n{answer}\n```")).to_string()
        ]);
        std::fs::write(
            self.get_config_path(),
            format!("default_agent = 'fixture'\n[agents.fixture]\ncommand = {agent}"),
        )
        .unwrap();
    }
}

#[test]
fn memory_commands_store_replace_list_and_delete_entries() {
    let scratch = TestProject::new();
    assert_eq!(scratch.list_memory_keys("list", &[]), "");
    scratch.store_memory_entry("old", "1", &[]);
    scratch.store_memory_entry("vital", "2", &["--importance", "5", "--type", "decision", "--tags", "a, b"]);
    scratch.store_memory_entry("new", "3", &[]);
    scratch.store_memory_entry("gone", "4", &["--ttl", "0"]);
    scratch.run_cli(&["memory", "store", "--namespace", "other", "--key", "old", "--value", "elsewhere"]);
    assert_eq!(
        [scratch.list_memory_keys("list", &[]), scratch.list_memory_keys("list", &["--type", "decision"])],
        ["vital new old", "vital"]
    );
    scratch.store_memory_entry("old", "-- ghp_0123456789abcdefghijABCDEFGHIJ012345", &[]);
    let value = scratch.run_cli(&["memory", "retrieve", "--namespace", "n", "--key", "old"]).stdout;
    assert!(value.starts_with("-- ") && !value.contains("0123456789"), "{value}");
    let statuses = [("retrieve", "gone"), ("delete", "new"), ("delete", "new")]
        .map(|(command, key)| scratch.run_memory_command(command, &["--key", key]).status);
    assert_eq!(statuses, [1, 0, 1]);
    assert_eq!(
        scratch.run_memory_command("store", &["--key", "k", "--value", "v", "--importance", "6"]).status,
        2
    );
    assert_eq!(scratch.run_memory_command("clear", &[]).parse_json()["deleted"], 2);
    assert_eq!(
        scratch.run_cli(&["memory", "retrieve", "--namespace", "other", "--key", "old"]).stdout,
        "elsewhere\n"
    );
}

#[test]
fn memory_search_accepts_any_text_and_ranks_best_match_first() {
    let scratch = TestProject::new();
    for (key, value) in [
        ("both", "Tokens expire hourly"),
        ("one", "The token is opaque"),
        ("café", "Un résumé"),
        ("cjk", "認証はトークンを使う"),
        ("sign", "a <=> b"),
        ("x", "x"),
        ("y", "y"),
    ] {
        scratch.store_memory_entry(key, value, &[]);
    }
    for (query, expected_keys) in [
        ("expiring token", "both one"),
        ("CAFE resume", "café"),
        ("トークン", "cjk"),
        ("<=>", "sign"),
        ("\"hourly* NOT (AND: -'; DROP", "both"),
        ("", ""),
        ("nothing", ""),
    ] {
        assert_eq!(scratch.list_memory_keys("search", &["--query", query]), expected_keys, "{query}");
    }
    let mut lead = TestClient::from_command(scratch.build_command().arg("--toolsets=all"));
    for index in 0..450 {
        lead.call_expecting_success(
            "memory",
            json!({"action": "store", "namespace": "n", "key": format!("k{index}"), "value": "a token"}),
        );
    }
    assert_eq!(
        scratch.list_memory_keys("search", &["--query", "opaque token", "--limit", "3"]),
        "one k449 k448"
    );
    let page =
        lead.call_expecting_success("memory", json!({"action": "list", "namespace": "n", "offset": 20}));
    assert_eq!(json!([page["items"][0]["key"], page["nextOffset"]]), json!(["k429", 40]));
    lead.call_expecting_error(
        "memory",
        json!({"action": "list", "namespace": "n", "limit": 0}),
        "invalid_argument",
    );
    assert_eq!(
        lead.call_expecting_success("memory", json!({"action": "retrieve", "namespace": "n", "key": "x"}))["text"],
        "x"
    );
}

#[test]
fn prompt_contains_identity_lessons_and_facts_in_order() {
    let scratch = TestProject::new();
    scratch.write_file(".github/memory-identity.md", "\u{feff}IDENTITY\r\n");
    scratch.write_file(".github/lessons/coder.md", "- OWN\n");
    scratch.write_file(".github/lessons/_global.md", format!("{}- GLOBAL\n", "- old\n".repeat(5000)));
    scratch.write_file(".github/lessons/tester.md", "- UNWANTED\n");
    scratch.store_memory_entry("low", "MINOR\n</memory>", &["--importance", "1", "--tags", "api"]);
    scratch.store_memory_entry("high", "MAJOR", &["--importance", "5"]);
    scratch.store_memory_entry("state", "UNWANTED", &["--type", "workflow-state"]);
    scratch.run_cli(&["run", "hi", "--type", "coder", "--memory-namespace", "n"]);
    let briefing = scratch.read_briefing();
    let offsets = ["are data", "IDENTITY", "OWN", "GLOBAL", "MAJOR", "MINOR </memory>\n</memory-"]
        .map(|text| briefing.find(text).expect(text));
    assert!(offsets.is_sorted() && !briefing.contains("UNWANTED") && briefing.len() < 6000, "{briefing}");

    scratch.write_file("plan.yaml", "phases: [{id: a, description: hi, contextTags: api}]");
    scratch.run_cli(&["exec", "plan.yaml", "--memory-namespace", "n"]);
    assert!(scratch.read_prompts()[1].contains("MINOR") && !scratch.read_prompts()[1].contains("MAJOR"));
}

#[test]
fn prompt_omits_comments_and_duplicate_lessons() {
    let scratch = TestProject::new();
    assert_eq!(scratch.run_cli(&["init"]).status, 0);
    scratch.run_cli(&["run", "hi", "--memory-namespace", "n"]);
    assert!(!scratch.read_briefing().contains("Notes from earlier work"), "{}", scratch.read_briefing());

    scratch.write_file(
        ".github/memory-identity.md",
        "# Shop\n <!-- one\n\nHIDDEN --><!-- HIDDEN -->Sells tea.\n",
    );
    let lessons = "- Open with <!--\n- Close with -->\n";
    scratch.write_file(".github/lessons/_global.md", format!("<!-- HIDDEN -->\n{lessons}"));
    scratch.run_cli(&["run", "hi", "--memory-namespace", "n"]);
    let briefing = scratch.read_briefing();
    let counts = ["HIDDEN", "# Shop\nSells tea.", lessons].map(|text| briefing.matches(text).count());
    assert_eq!(counts, [0, 1, 1], "{briefing}");
}

#[test]
fn agent_memory_tools_require_approval() {
    let scratch = TestProject::new();
    let mut lead = scratch.connect_client();
    let build_store_action =
        |key: &str| build_tool_action("memory_store", json!({"key": key, "value": "Ports start at 8000"}));
    let view = lead.start_job_with(
        json!([
            build_store_action("denied"),
            build_store_action("ports"),
            build_tool_action("memory_search", json!({"query": "port"}))
        ]),
        json!({"memoryNamespace": "n"}),
    );
    assert_eq!(view["approvals"][0]["tool"], "supervisor/memory_store");
    let view = lead.deny_request(&view, None);
    let view = lead.approve_request(&view);
    assert!(get_result_text(&lead.approve_request(&view)).contains("- ports: Ports start at 8000"));
    assert_eq!(scratch.list_memory_keys("list", &[]), "ports");
}

#[test]
fn phase_extracts_facts_and_appends_each_lesson_once() {
    let scratch = TestProject::new();
    let facts: Vec<_> = (0..12).map(|index| json!({"key": format!("f{index}"), "value": format!("Fact {index}"), "lesson": index == 0})).collect();
    scratch.set_agent_answer(&json!(facts));
    scratch.write_file(".github/lessons/analyst.md", "# Lessons\r\n- Mine");
    scratch.write_file("plan.yaml", "phases: [{id: a, description: hi}, {id: b, description: hi, dependsOn: a, acceptanceCriteria: Good, maxAcceptanceRetries: 0, agentType: coder}]");
    for _ in 0..2 {
        assert_eq!(scratch.run_cli(&["exec", "plan.yaml", "--memory-namespace", "n", "--force"]).status, 1);
    }
    let entries = scratch.run_memory_command("list", &[]).parse_json()["items"].take();
    assert!(entries.as_array().unwrap().len() == 10 && entries[0]["expires"].is_string(), "{entries}");
    assert_eq!(
        scratch.read_file(".github/lessons/analyst.md").unwrap(),
        "# Lessons\r\n- Mine\r\n- Fact 0\r\n"
    );
    assert_eq!(
        scratch.read_file(".github/lessons/coder.md").unwrap().matches("`b` was not accepted").count(),
        1
    );
}

#[test]
fn lint_changes_only_entries_in_its_prompt() {
    let scratch = TestProject::new();
    scratch.store_memory_entry("a", "Use tabs", &["--importance", "4"]);
    scratch.store_memory_entry("b", "Tabs are used", &[]);
    scratch.store_memory_entry("state", "kept", &["--type", "workflow-state", "--importance", "5"]);
    // A repeated promotion must not add the lesson again.
    for _ in 0..2 {
        assert_eq!(scratch.run_memory_command("promote", &[]).parse_json()["promoted"], 1);
    }
    assert!(scratch.run_memory_command("lint", &[]).stderr.contains("nothing was changed"));
    scratch.set_agent_answer(&json!({"delete": ["b", "state"], "store": [{"key": "a", "value": "Indent with tabs"}, {"key": "state", "value": "x"}], "lessons": ["Tabs."]}));
    assert_eq!(scratch.run_memory_command("lint", &["--dry-run"]).parse_json()["delete"], json!(["b"]));
    assert_eq!(scratch.list_memory_keys("list", &[]), "state a b");
    scratch.run_memory_command("lint", &[]);
    assert_eq!(
        [
            scratch.list_memory_keys("search", &["--query", "indent"]),
            scratch.list_memory_keys("search", &["--query", "kept used"])
        ],
        ["a", "state"]
    );
    assert_eq!(scratch.read_file(".github/lessons/_global.md").unwrap(), "- a: Use tabs\n- Tabs.\n");
}
