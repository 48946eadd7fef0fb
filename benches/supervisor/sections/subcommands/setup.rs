//! Times the subcommands that set up a project or a host. Stub scripts replace the hosts and Copilot.

use std::fs;

use rusqlite::Connection;
use serde_json::{Map, Value, json};

use super::CommandScenario;
use crate::Result;
use crate::harness::installed::install_stub;
use crate::harness::project::PopulatedProject;
use crate::harness::workload;

impl CommandScenario<'_> {
    pub(super) fn time_install_commands(&mut self) -> Result<()> {
        let project = self.project;
        let home = self.project.environment.get_home_directory();
        // The stubs write no configuration, so the file is seeded with a previous installation's entry.
        let servers = (0..project.size.rule_count)
            .map(|index| (format!("server{index}"), json!({"command": "serve", "args": [index.to_string()]})))
            .chain([("copilot".into(), json!({"command": "/earlier/copilot-supervisor"}))]);
        let servers: Map<_, _> = servers.collect();
        project.write_file(home.join(".claude.json"), &json!({"mcpServers": servers}).to_string())?;
        project.write_file(home.join(".claude/settings.json"), &build_claude_settings(project))?;
        project.write_file(
            home.join(".codex/config.toml"),
            &toml::to_string(&json!({"mcp_servers": servers}))?,
        )?;
        for host in ["claude", "codex"] {
            install_stub(&project.environment, host, "exit 0")?;
            self.time_command(&format!("install {host}"), &["--allow-read-only"], "Registered the server")?;
            self.time_command(&format!("install {host} --remove"), &[], "Removed the server")?;
        }
        self.time_command("install claude --print", &[], "mcpServers")?;
        install_stub(&project.environment, "copilot", r#"echo "Asked to $*""#)?;
        self.time_command("login", &[], "login").map(drop)
    }

    pub(super) fn time_import_commands(&mut self) -> Result<()> {
        let project = self.project;
        let rules = self.project.size.rule_count;
        let memory_count = self.project.size.memory_count;
        project.write_file(".claude/settings.json", &build_claude_settings(project))?;
        let format_rule = |index| format!("prefix_rule(pattern = [\"just\", \"recipe{index}\"])\n");
        project.write_file(".codex/rules/default.rules", &(0..rules).map(format_rule).collect::<String>())?;
        project.write_file(".copilot-flow/config.json", "{}")?;
        Connection::open(project.environment.get_project_directory().join(".copilot-flow/memory.db"))?
            .execute(
                "CREATE TABLE entries AS
             WITH RECURSIVE numbers (number) AS (SELECT 1 UNION SELECT number + 1 FROM numbers LIMIT ?)
             SELECT 'flow' AS namespace, 'note-' || number AS key, ? AS value, '[]' AS tags,
                    number AS created_at, NULL AS expires_at FROM numbers",
                (memory_count as i64, workload::generate_code(0, 3)),
            )?;
        let last = format!("just recipe{}", rules - 1);
        self.time_command("import claude", &["--write"], &format!("kept{}/**", rules - 1))?;
        self.time_command("import codex", &["--write"], &last)?;
        self.time_command("import copilot-flow", &["--write"], &format!("{memory_count} in flow"))?;
        self.time_command("trust", &[], &last)?;
        self.time_command("validate", &[], "ok       plan.yaml")?;
        self.time_command("trust --revoke", &[], "is not trusted").map(drop)
    }

    pub(super) fn time_diagnostic_commands(&mut self) -> Result<()> {
        fs::remove_file(
            self.project.environment.get_project_directory().join(".copilot-supervisor/config.toml"),
        )?;
        self.time_command("init", &["--all"], "Wrote .copilot-supervisor/config.toml")?;
        self.time_command("doctor", &["--fixture"], "Jobs can run.")?;
        self.time_command("--version", &[], env!("CARGO_PKG_VERSION"))?;
        self.time_command("--help", &[], "Examples:")?;
        self.time_command("completions bash", &[], "--max-parallel")?;
        self.time_command("schema config", &[], "default_agent")?;
        self.time_command("schema plan", &[], "dependsOn").map(drop)
    }
}

/// Builds settings with equal numbers of rules for commands, edits and reads.
fn build_claude_settings(project: &PopulatedProject) -> String {
    let list_indexes = || (0..project.size.rule_count).rev().step_by(3);
    let format_allow_rules =
        |index| [format!("Bash(npm run task{index}:*)"), format!("Edit(app/part{index}/**)")];
    let allow: Value = list_indexes().flat_map(format_allow_rules).collect();
    let deny: Value = list_indexes().map(|index| format!("Read(kept{index}/**)")).collect();
    json!({"permissions": {"allow": allow, "deny": deny}}).to_string()
}
