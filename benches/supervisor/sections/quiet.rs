//! Counts the calls that Claude Code makes for a job that produces no output for ten minutes.

use std::process::Stdio;

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};
use serde_json::json;

use crate::Result;
use crate::harness::environment::BenchEnvironment;
use crate::report::{Row, Unit};

const IDLE_DURATION_MS: u64 = 600_000;

/// Computes the count without waiting: the start returns immediately, and later calls use `suggestedWaitMs`.
pub fn measure_idle_polling() -> Result<Vec<Row>> {
    let environment = BenchEnvironment::new()?;
    let mut host = McpHost::connect_with_identity(
        environment.build_supervisor_command().stderr(Stdio::null()),
        McpLifecycle::Legacy,
        "claude-code",
        json!({}),
    )?;
    let reply = host.call_tool("copilot_start", json!({"prompt": json!({"action": "hang"}).to_string()}))?;
    let wait = reply.json["suggestedWaitMs"]
        .as_u64()
        .ok_or_else(|| format!("no wait is suggested: {}", reply.text))?;
    let calls = 1 + IDLE_DURATION_MS.div_ceil(wait);
    Ok(vec![
        Row::from_value("Ten quiet minutes under Claude Code", Unit::Calls, calls as f64)
            .with_maximum(3.0)
            .with_note(format!("from the suggested wait of {} s", wait / 1000)),
    ])
}
