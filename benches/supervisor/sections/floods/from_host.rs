//! Measures memory under excessive input from the host.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::{FloodResult, LARGE_LINE_BYTES, OVERSIZED_LINE_BYTES, format_code_or_status};
use crate::Result;
use crate::harness::client::BenchClient;
use crate::harness::environment::BenchEnvironment;
use crate::harness::machine::read_peak_resident_mib;
use crate::report::Row;

const CALL_COUNT: usize = 100_000;
/// A server that accepts no call for this time is applying backpressure.
const STALL_TIMEOUT: Duration = Duration::from_millis(500);
const WAIT_MS: u64 = 2000;

pub fn measure_host_floods() -> Result<Vec<Row>> {
    Ok(vec![
        FloodResult::measure_flood(|client| send_large_line(client, "\"", "x", OVERSIZED_LINE_BYTES, "\""))?
            .into_row("host, one 200 MiB line"),
        FloodResult::measure_flood(|client| send_large_line(client, "[", "0,", LARGE_LINE_BYTES, "0]"))?
            .into_row("host, 15 MiB of tiny JSON values"),
        measure_unread_replies()?.into_row(&format!("host, {CALL_COUNT} calls, replies unread")),
        FloodResult::measure_flood(send_waiting_calls)?
            .into_row(&format!("host, {CALL_COUNT} calls that wait")),
    ])
}

/// Sends a `copilot_start` whose prompt is `start`, about `bytes` of repeated `payload`, and `end`.
fn send_large_line(
    client: &mut BenchClient,
    start: &str,
    payload: &str,
    bytes: usize,
    end: &str,
) -> Result<String> {
    let call = format_tool_call("flood", "copilot_start", json!({"prompt": "$PROMPT"}));
    let prompt = [start, &payload.repeat(bytes / payload.len()), end].concat();
    client.host.send_bytes(call.replace("\"$PROMPT\"", &prompt).as_bytes())?;
    let reply = client.host.receive_message(is_reply)?;
    Ok(format_code_or_status(&reply["error"]["data"]))
}

/// Waiting calls have no reply yet, so a full output pipe cannot be the source of backpressure.
fn send_waiting_calls(client: &mut BenchClient) -> Result<String> {
    let job = client.start_without_waiting(&json!({"action": "hang"}))?;
    let wait = json!({"jobId": job["jobId"], "waitMs": WAIT_MS});
    (0..CALL_COUNT).try_for_each(|_| client.host.begin_call("copilot_status", wait.clone()).map(drop))?;
    let mut outcomes = BTreeMap::<_, usize>::new();
    for _ in 0..CALL_COUNT {
        let reply = client.host.receive_message(is_reply)?;
        let view = serde_json::from_str(reply["result"]["content"][0]["text"].as_str().unwrap_or_default())?;
        *outcomes.entry(format_code_or_status(&view)).or_default() += 1;
    }
    Ok(outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect::<Vec<_>>().join(", "))
}

/// Uses the pipes directly, because the fixture host always reads replies.
fn measure_unread_replies() -> Result<FloodResult> {
    let environment = BenchEnvironment::new()?;
    let mut server =
        environment.build_supervisor_command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut input = server.stdin.take().expect("stdin is piped");
    let mut replies = BufReader::new(server.stdout.take().expect("stdout is piped")).lines();
    let client = json!({"name": "flooding-host", "version": "1"});
    let params = json!({"protocolVersion": "2025-11-25", "clientInfo": client, "capabilities": {}});
    writeln!(
        input,
        "{}",
        json!({"jsonrpc": "2.0", "id": "hello", "method": "initialize", "params": params})
    )?;
    replies.next();
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;

    let (progress, sent) = mpsc::channel();
    let writer = thread::spawn(move || {
        for id in 0..CALL_COUNT {
            input
                .write_all(format_tool_call(id, "copilot_status", json!({"jobId": "unknown"})).as_bytes())?;
            _ = progress.send(());
        }
        // Returning stdin keeps the server running until its memory has been read.
        io::Result::Ok(input)
    });
    let accepted_count = std::iter::from_fn(|| sent.recv_timeout(STALL_TIMEOUT).ok()).count();
    let reply_count = replies.take(CALL_COUNT).map_while(io::Result::ok).count();
    let peak_mib = read_peak_resident_mib(&server)?;
    drop(writer.join().expect("the writer does not panic")?);
    server.wait()?;
    let outcome = format!("{accepted_count} were sent before any was read; {reply_count} answered");
    Ok(FloodResult { peak_mib, outcome, is_responsive: reply_count == CALL_COUNT })
}

fn is_reply(message: &Value) -> bool {
    message.get("method").is_none()
}

fn format_tool_call(id: impl Into<Value>, tool: &str, arguments: Value) -> String {
    let params = json!({"name": tool, "arguments": arguments});
    format!("{}\n", json!({"jsonrpc": "2.0", "id": id.into(), "method": "tools/call", "params": params}))
}
