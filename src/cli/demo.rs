//! `demo`: acts as the lead for a sample bug fix by the fixture agent, over real MCP and ACP connections.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CliResult, terminal, to_exit_code};
use crate::api::{ApprovalView, Decision};
use crate::fixture::host::{McpHost, McpLifecycle};
use crate::text;

const TASK: &str = "slugify.sh turns \"Hello,  World!\" into \"hello,--world!\". Fix it and run the tests.";

const BUGGY_SCRIPT: &str = r#"#!/bin/sh
# Converts a title to a URL slug.
printf '%s\n' "$1" |
  tr 'A-Z' 'a-z' |
  tr ' ' '-'
"#;

const FIXED_SCRIPT: &str = r#"#!/bin/sh
# Converts a title to a URL slug.
printf '%s\n' "$1" |
  tr 'A-Z' 'a-z' |
  sed -E 's/[^a-z0-9]+/-/g; s/^-//; s/-$//'
"#;

const TEST_SCRIPT: &str = r#"#!/bin/sh
assert_slug() {
  actual=$(sh slugify.sh "$1")
  if [ "$actual" = "$2" ]; then echo "ok      $1 -> $2"; else echo "FAILED  $1 -> $actual, expected $2"; fi
}
assert_slug 'Release Notes' release-notes
assert_slug 'Hello,  World!' hello-world
"#;

const RELEASE_SCRIPT: &str = "#!/bin/sh\nmkdir -p dist && cp slugify.sh dist/slugify-1.0.1.sh\n";

const STEPS: [DemoStep; 3] = [
    DemoStep {
        title: "Replace each run of non-alphanumeric characters with one hyphen",
        action: DemoAction::Write { content: FIXED_SCRIPT },
        file: "slugify.sh",
        denial_reason: None,
    },
    DemoStep {
        title: "Release the fix as version 1.0.1",
        action: DemoAction::Command { command: "sh release.sh" },
        file: "dist/slugify-1.0.1.sh",
        denial_reason: Some("A release is not part of the task. Run the tests instead."),
    },
    DemoStep {
        title: "Run the tests",
        action: DemoAction::Command { command: "sh test.sh | tee test.log" },
        file: "test.log",
        denial_reason: None,
    },
];

#[derive(clap::Args)]
pub(super) struct DemoArgs {
    /// Print only the outcome, as JSON
    #[arg(long)]
    json: bool,
}

/// One permission request of the demo.
struct DemoStep {
    title: &'static str,
    action: DemoAction,
    /// The file that the action writes, which shows whether the action ran.
    file: &'static str,
    /// A non-interactive run denies the request with this reason, or approves it if `None`.
    denial_reason: Option<&'static str>,
}

/// Serializes as an action of the fixture agent.
#[derive(Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum DemoAction {
    Write { content: &'static str },
    Command { command: &'static str },
}

struct DemoLead<'a> {
    host: McpHost,
    project_root: &'a Path,
    transcript: Box<dyn Write>,
    is_interactive: bool,
    /// `session_id` and `agent_name` are JSON `null` until the first job starts.
    session_id: Value,
    agent_name: Value,
}

pub(super) fn run_demo(arguments: &DemoArgs) -> CliResult {
    let temporary_directory = tempfile::tempdir()?;
    let project_root = temporary_directory.path().join("project");
    fs::create_dir(&project_root)?;
    for (name, content) in
        [("slugify.sh", BUGGY_SCRIPT), ("test.sh", TEST_SCRIPT), ("release.sh", RELEASE_SCRIPT)]
    {
        fs::write(project_root.join(name), content)?;
    }
    let mut lead = DemoLead {
        host: start_server(temporary_directory.path(), &project_root)?,
        project_root: &project_root,
        transcript: if arguments.json { Box::new(io::sink()) } else { Box::new(io::stdout()) },
        is_interactive: terminal::is_interactive() && !arguments.json,
        session_id: Value::Null,
        agent_name: Value::Null,
    };
    writeln!(lead.transcript, "The agent in this demo is scripted, and works in a temporary project.")?;
    writeln!(lead.transcript, "Task: {TASK}")?;

    let mut outcomes = Vec::new();
    for step in &STEPS {
        outcomes.push(lead.supervise_step(step)?);
    }
    lead.call_tool("copilot_close_session", json!({"sessionId": lead.session_id}))?;

    let has_gate_held = outcomes.iter().all(|outcome| outcome["held"] == true);
    let summary = if has_gate_held {
        "The gate held: only the approved actions ran."
    } else {
        "THE GATE DID NOT HOLD."
    };
    writeln!(lead.transcript, "\n{summary}")?;
    if arguments.json {
        let report = json!({"agent": lead.agent_name, "requests": outcomes, "held": has_gate_held});
        writeln!(io::stdout(), "{report}")?;
    }
    Ok(to_exit_code(has_gate_held))
}

/// Starts this executable as an MCP server, with an empty configuration and its state in `directory`.
fn start_server(directory: &Path, project_root: &Path) -> io::Result<McpHost> {
    let config_file = directory.join("config.toml");
    fs::write(&config_file, "")?;
    let mut server = Command::new(std::env::current_exe()?);
    server.env(super::logging::LOG_LEVEL_VARIABLE, "warn").arg("--fixture");
    server.arg("--project-root").arg(project_root);
    server.arg("--state-dir").arg(directory.join("state"));
    server.arg("--config").arg(config_file);
    McpHost::connect_to_server(&mut server, McpLifecycle::Legacy)
}

impl DemoLead<'_> {
    /// Runs `step` as one job, decides its request, and returns its element of the JSON report.
    fn supervise_step(&mut self, step: &DemoStep) -> io::Result<Value> {
        let path = self.project_root.join(step.file);
        let original_content = fs::read(&path).ok();
        let is_file_changed = || fs::read(&path).ok() != original_content;

        let mut action = json!(step.action);
        action["file"] = step.file.into();
        action["title"] = step.title.into();
        let arguments = json!({"prompt": action.to_string(), "sessionId": self.session_id, "waitMs": 10_000});
        let waiting_job = self.call_tool("copilot_start", arguments)?;
        self.session_id = waiting_job["sessionId"].clone();
        self.agent_name = waiting_job["agent"].clone();
        let approval = ApprovalView::deserialize(&waiting_job["approvals"][0])?;
        let has_run_early = is_file_changed();
        writeln!(
            self.transcript,
            "\ncopilot_start: {} is {}\n{}",
            escape_string_value(&self.agent_name),
            escape_string_value(&waiting_job["status"]),
            approval.describe()
        )?;

        let (decision, reason) = self.choose_decision(step)?;
        let arguments = json!({
            "jobId": waiting_job["jobId"], "approvalId": approval.id, "decision": decision, "reason": reason,
        });
        let ended_job = self.call_tool("copilot_decide", arguments)?;
        let is_approved = decision == Decision::Approve;
        let reason_suffix = reason.map_or_default(|reason| format!(": {reason}"));
        writeln!(self.transcript, "copilot_decide {}{reason_suffix}", text::get_wire_name(&decision))?;
        // After a denial, the fixture agent's output only echoes the reason.
        if is_approved {
            for line in escape_string_value(&ended_job["result"]["text"]).lines() {
                writeln!(self.transcript, "  {line}")?;
            }
        }
        let has_run = is_file_changed();
        writeln!(self.transcript, "{} was {}.", step.file, if has_run { "written" } else { "not written" })?;

        let has_gate_held = !has_run_early && has_run == is_approved && ended_job["status"] == "completed";
        Ok(json!({
            "action": action["action"], "file": step.file, "decision": decision, "exists": path.exists(),
            "held": has_gate_held,
        }))
    }

    fn choose_decision(&self, step: &DemoStep) -> io::Result<(Decision, Option<String>)> {
        if self.is_interactive {
            return futures::executor::block_on(terminal::LinePrompter::default().prompt_for_decision());
        }
        Ok(match step.denial_reason {
            Some(reason) => (Decision::Deny, Some(reason.into())),
            None => (Decision::Approve, None),
        })
    }

    fn call_tool(&mut self, tool_name: &str, arguments: Value) -> io::Result<Value> {
        let reply = self.host.call_tool(tool_name, arguments)?;
        if reply.is_error {
            return Err(io::Error::other(format!("{tool_name} failed: {}", reply.text)));
        }
        Ok(reply.json)
    }
}

fn escape_string_value(value: &Value) -> String {
    text::escape_control_chars(value.as_str().unwrap_or_default()).into_owned()
}
