//! Measures the startup time and the memory of an idle server.

use copilot_supervisor::fixture::host::{McpHost, McpLifecycle};
use serde_json::json;

use crate::Result;
use crate::harness::client::BenchClient;
use crate::harness::environment::BenchEnvironment;
use crate::harness::machine::read_resident_mib;
use crate::report::{Row, Unit};
use crate::samples::{Samples, measure_duration};

const RUN_COUNT: usize = 40;

pub fn measure_startup() -> Result<Vec<Row>> {
    let environment = BenchEnvironment::new()?;
    let [legacy, modern, list_bytes, idle, with_session] = Samples::collect_interleaved(RUN_COUNT, |_| {
        let [legacy, list_bytes, idle] = measure_tool_listing(&environment, McpLifecycle::Legacy)?;
        let [modern, ..] = measure_tool_listing(&environment, McpLifecycle::Modern)?;
        let mut client = BenchClient::connect_to_fixture(&environment)?;
        client.open_session()?;
        Ok([legacy, modern, list_bytes, idle, read_resident_mib(&client.host.server)?])
    })?;
    Ok(vec![
        Row::from_durations("Spawn to `tools/list`, with `initialize`", &legacy).with_maximum(10.0),
        Row::from_durations("Spawn to `tools/list`, 2026-07-28", &modern).with_maximum(10.0),
        Row::from_value("Size of `tools/list`", Unit::Bytes, list_bytes.compute_median()),
        Row::from_median("Memory, idle", Unit::Mebibytes, &idle).with_maximum(15.0),
        Row::from_median("Memory, with a session", Unit::Mebibytes, &with_session),
    ])
}

/// Returns the time from spawn to `tools/list`, the size of that list, and the server's memory.
fn measure_tool_listing(environment: &BenchEnvironment, lifecycle: McpLifecycle) -> Result<[f64; 3]> {
    let (time, (host, list)) = measure_duration(|| {
        let mut host = McpHost::connect_to_server(&mut environment.build_supervisor_command(), lifecycle)?;
        let list = host.send_request("tools/list", json!({}))?;
        Ok((host, list))
    })?;
    Ok([time, list.to_string().len() as f64, read_resident_mib(&host.server)?])
}
