//! Measures memory under excessive agent output. The lead polls the jobs, and decides no request.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{FloodResult, LARGE_LINE_BYTES, MIB, OVERSIZED_LINE_BYTES, format_code_or_status};
use crate::Result;
use crate::harness::client::BenchClient;
use crate::harness::workload::CHUNK;
use crate::report::Row;

/// The payload replaces this placeholder in a message.
const PAYLOAD_PLACEHOLDER: &str = "$FILLING";
const LARGE_LINE_COUNT: usize = 8;
/// A flood that is still running after this time is cancelled.
const FLOOD_TIMEOUT: Duration = Duration::from_secs(15);
/// A wait returns immediately while a request is pending, so the lead must delay between polls.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub fn measure_agent_floods() -> Result<Vec<Row>> {
    let command = json!({"kind": "execute", "rawInput": {"command": PAYLOAD_PLACEHOLDER}});
    let edit = json!({"kind": "edit", "content": [{"type": "diff", "path": "large.txt", "newText": PAYLOAD_PLACEHOLDER}]});
    let small_chunks = build_chunk_flood(72 * MIB / CHUNK.len(), CHUNK.len());
    let large_text = build_chunk_flood(LARGE_LINE_COUNT, LARGE_LINE_BYTES);
    let large_edits = build_line_flood(LARGE_LINE_COUNT, &build_permission_request(&edit), LARGE_LINE_BYTES);
    let floods = [
        ("72 MiB of output in small chunks", vec![small_chunks]),
        ("15 MiB lines of text", vec![large_text.clone()]),
        ("one 200 MiB line", vec![build_chunk_flood(1, OVERSIZED_LINE_BYTES)]),
        (
            "15 MiB of tiny JSON values",
            vec![build_raw_action(1, r#"{"params":["#, "0,", LARGE_LINE_BYTES, "0]}\n")],
        ),
        ("lines that are not JSON", vec![build_raw_action(100_000, "", "noise ", 60, "\n")]),
        (
            "5000 small requests",
            vec![build_line_flood(5000, &build_permission_request(&command), CHUNK.len())],
        ),
        ("15 MiB edit requests", vec![large_edits.clone()]),
        (
            "15 MiB command requests",
            vec![build_line_flood(LARGE_LINE_COUNT, &build_permission_request(&command), LARGE_LINE_BYTES)],
        ),
        (
            "small tool calls that never end",
            vec![build_line_flood(100_000, &build_tool_call(&command), CHUNK.len())],
        ),
        (
            "15 MiB tool calls that never end",
            vec![build_line_flood(LARGE_LINE_COUNT, &build_tool_call(&edit), LARGE_LINE_BYTES)],
        ),
        ("unknown requests, answers unread", vec![build_unread_request_flood(1_000_000)]),
        ("four sessions, small chunks", vec![build_chunk_flood(8 * MIB / CHUNK.len(), CHUNK.len()); 4]),
        ("four sessions, 15 MiB lines of text", vec![large_text; 4]),
        ("four sessions, 15 MiB edit requests", vec![large_edits; 4]),
    ];
    floods
        .iter()
        .map(|(name, scripts)| {
            Ok(FloodResult::measure_flood(|client| run_concurrently(client, scripts))?.into_row(name))
        })
        .collect()
}

/// Runs each script in a separate session, and returns the distinct outcomes.
fn run_concurrently(client: &mut BenchClient, scripts: &[Value]) -> Result<String> {
    let deadline = Instant::now() + FLOOD_TIMEOUT;
    let jobs: Vec<_> =
        scripts.iter().map(|script| client.start_without_waiting(script)).collect::<Result<_>>()?;
    let mut outcomes: Vec<_> =
        jobs.iter().map(|job| wait_for_outcome(client, &job["jobId"], deadline)).collect::<Result<_>>()?;
    outcomes.sort();
    outcomes.dedup();
    Ok(outcomes.join(", "))
}

fn wait_for_outcome(client: &mut BenchClient, job: &Value, deadline: Instant) -> Result<String> {
    while Instant::now() < deadline {
        let view = client.call_tool("copilot_status", json!({"jobId": job, "waitMs": 500}))?;
        if view["result"].is_object() {
            return Ok(format_code_or_status(&view));
        }
        thread::sleep(POLL_INTERVAL);
    }
    client.call_tool("copilot_cancel", json!({"jobId": job}))?;
    Ok(format!("cancelled after {FLOOD_TIMEOUT:?}"))
}

/// Builds a script that sends `count` chunks of text, as fast as the pipe accepts them.
pub fn build_chunk_flood(count: usize, bytes: usize) -> Value {
    let content = json!({"type": "text", "text": PAYLOAD_PLACEHOLDER});
    build_line_flood(
        count,
        &build_update(json!({"sessionUpdate": "agent_message_chunk", "content": content})),
        bytes,
    )
}

fn build_update(update: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "$SESSION", "update": update}})
}

fn build_tool_call(fields: &Value) -> Value {
    let mut call = add_tool_call_id(fields);
    call["sessionUpdate"] = "tool_call".into();
    build_update(call)
}

fn build_permission_request(fields: &Value) -> Value {
    let options =
        ["allow_once", "reject_once"].map(|kind| json!({"optionId": kind, "kind": kind, "name": kind}));
    let params = json!({"sessionId": "$SESSION", "toolCall": add_tool_call_id(fields), "options": options});
    json!({"jsonrpc": "2.0", "id": "request-$N", "method": "session/request_permission", "params": params})
}

fn add_tool_call_id(fields: &Value) -> Value {
    let mut call = fields.clone();
    call["toolCallId"] = "call-$N".into();
    call
}

/// Sends `message` `count` times. The payload has short lines, whose escapes and diffs also use memory.
fn build_line_flood(count: usize, message: &Value, payload_bytes: usize) -> Value {
    let line = format!("{message}\n");
    let (start, end) = line.split_once(PAYLOAD_PLACEHOLDER).expect("the message has a place for its filling");
    let escaped = CHUNK.replace('\n', "\\n");
    build_raw_action(count, start, &escaped, payload_bytes, end)
}

/// The agent generates the lines, because they exceed the size limit of a prompt.
fn build_raw_action(count: usize, start: &str, payload: &str, payload_bytes: usize, end: &str) -> Value {
    let repeat = payload_bytes.div_ceil(payload.len());
    json!({"action": "raw", "start": start, "text": payload, "repeat": repeat, "end": end, "lines": count})
}

/// The fixture agent always reads its input, so a child process suspends it and writes the requests.
fn build_unread_request_flood(count: usize) -> Value {
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "unknown"});
    let command = format!("kill -STOP $PPID; yes '{request}' | head -n {count}");
    json!([{"action": "spawn", "command": command}, {"action": "hang"}])
}
