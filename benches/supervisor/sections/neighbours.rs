//! Measures one job's approvals while another job's agent floods the same server.

use serde_json::{Value, json};

use super::floods::{LARGE_LINE_BYTES, build_chunk_flood};
use super::gate::{APPROVALS_PER_ROUND, time_approvals};
use crate::Result;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::BenchEnvironment;
use crate::harness::workload;
use crate::harness::workload::CHUNK;
use crate::report::{Row, Unit};
use crate::samples::Samples;

const ROUND_COUNT: usize = 10;
/// The agent cannot send this many chunks before its session is closed.
const FLOOD_CHUNK_COUNT: usize = 1_000_000_000;

pub fn measure_flood_isolation() -> Result<Vec<Row>> {
    let floods = [
        ("small chunks", build_chunk_flood(FLOOD_CHUNK_COUNT, CHUNK.len())),
        ("15 MiB lines", build_chunk_flood(FLOOD_CHUNK_COUNT, LARGE_LINE_BYTES)),
    ];
    let mut baseline = Samples::default();
    let mut flooded = <[Samples; 2]>::default();
    for _ in 0..ROUND_COUNT {
        baseline.add_samples(time_round(None)?);
        for ((_, flood), times) in floods.iter().zip(&mut flooded) {
            times.add_samples(time_round(Some(flood))?);
        }
    }
    let rows = floods.iter().zip(&flooded).flat_map(|((name, _), times)| {
        let measure = format!("Approval beside a flood of {name}");
        [
            Row::from_durations(&measure, times).with_baseline(&baseline).with_note("against no flood"),
            Row::from_value(format!("{measure}, p99"), Unit::Milliseconds, times.compute_percentile(99))
                .with_maximum(20.0)
                .with_note(format!("{:.1} ms with no flood", baseline.compute_percentile(99))),
        ]
    });
    Ok(rows.collect())
}

fn time_round(flood: Option<&Value>) -> Result<Vec<f64>> {
    let environment = BenchEnvironment::new()?;
    let mut client = BenchClient::connect_to_fixture(&environment)?;
    // The wait lets the flood reach its full rate.
    let start_flood = |flood: &Value| {
        client.call_tool("copilot_start", json!({"prompt": flood.to_string(), "waitMs": 300}))
    };
    let flood_job = flood.map(start_flood).transpose()?;
    let times = time_approvals(&mut client, &workload::build_approval_script(0..APPROVALS_PER_ROUND + 1))?;
    if let Some(job) = flood_job {
        expect_status(
            &client.call_tool("copilot_status", json!({"jobId": job["jobId"], "waitMs": 0}))?,
            "running",
        )?;
    }
    Ok(times)
}
