use serde_json::json;

use super::*;

fn create_project_with_memory(columns: &str, rows: &str) -> TestProject {
    let project = TestProject::new();
    project.write_file(".copilot-flow/config.json", "{}");
    let file = rusqlite::Connection::open(project.project.join(".copilot-flow/memory.db")).unwrap();
    let table =
        format!("CREATE TABLE entries (namespace, key, value, tags, created_at, expires_at{columns})");
    file.execute_batch(&format!("PRAGMA journal_mode = WAL; {table}; INSERT INTO entries VALUES {rows}"))
        .unwrap();
    project
}

#[test]
fn memory_import_preserves_fields_and_existing_keys() {
    let project = create_project_with_memory(
        ", importance REAL, type",
        r#"
        ('app', 'db', 'Postgres', '["infra"]', 1000, 4102444800000, 5, 'decision'),
        ('app', 'mine', 'theirs', '[]', 1000, NULL, 3, 'fact'),
        ('app', 'old', 'gone', '[]', 1000, 2000, 3, 'fact'),
        ('app', 'odd', 'x', '[]', 1000, NULL, 3, 'rumour'),
        ('app', 'empty', '', '[]', 1000, NULL, 3, 'fact')"#,
    );
    project.run_cli(&["memory", "store", "--namespace", "app", "--key", "mine", "--value", "ours"]);
    let list_memories =
        || project.run_cli(&["memory", "list", "--namespace", "app", "--json"]).parse_json()["items"].clone();
    assert_eq!(
        project.run_cli(&["import", "copilot-flow", "--json"]).parse_json()["memories"],
        json!({"app": 1})
    );
    assert_eq!(list_memories().as_array().unwrap().len(), 1);
    let report = run_import(&project, "copilot-flow");
    let expected = json!({"key": "db", "value": "Postgres", "type": "decision", "importance": 5, "tags": ["infra"],
                          "stored": "1970-01-01T00:00:01Z", "expires": "2100-01-01T00:00:00Z"});
    assert_eq!(
        (&list_memories()[0], &list_memories()[1]["value"], &list_memories()[2]),
        (&expected, &json!("ours"), &Value::Null)
    );
    for (item, reason) in [("mine", "another value"), ("odd", "rumour"), ("empty", "bytes")] {
        assert_skipped(&report, item, reason);
    }
    assert_eq!(project.project.join(".copilot-flow").read_dir().unwrap().count(), 2);
}

#[test]
fn import_reads_old_memory_schema_with_settings() {
    let project = create_project_with_memory("", "('app', 'db', 'Postgres', '[]', 1000, NULL)");
    let config = json!({"defaultTimeoutMs": 600_000, "swarm": {"maxAgents": 3, "topology": "mesh"}, "instructions": {"file": "RULES.md"}});
    project.write_file(".copilot-flow/config.json", config.to_string());
    project.write_file("RULES.md", "Be brief.");
    let report = run_import(&project, "copilot-flow");
    let written: toml::Table = project.read_file(PROJECT_FILE).unwrap().parse().unwrap();
    assert_eq!(
        json!(written),
        json!({"guidance": "RULES.md", "limits": {"job_seconds": 600, "sessions": 3}})
    );
    assert_eq!(report["memories"], json!({"app": 1}));
    assert_skipped(&report, "swarm.topology", "no counterpart");
}
