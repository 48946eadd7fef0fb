//! Measures how much the supervisor slows an agent that streams as fast as it can.

use serde_json::json;

use crate::Result;
use crate::harness::bare_agent::BareAgent;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::BenchEnvironment;
use crate::harness::workload;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

pub fn measure_streaming() -> Result<Vec<Row>> {
    Ok(vec![compare_with_bare_agent(50_000, 11)?, compare_with_bare_agent(500_000, 3)?])
}

fn compare_with_bare_agent(chunk_count: usize, run_count: usize) -> Result<Row> {
    let [bare_samples, supervised] = Samples::collect_interleaved(run_count, |_| {
        Ok([time_bare_stream(chunk_count)?, time_supervised_stream(chunk_count)?])
    })?;
    Ok(Row::from_durations(format!("Stream of {chunk_count} chunks"), &supervised)
        .with_max_ratio(1.3, &bare_samples))
}

fn time_bare_stream(chunk_count: usize) -> Result<f64> {
    let environment = BenchEnvironment::new()?;
    let mut agent = BareAgent::spawn_fixture(&environment)?;
    let (time, _) = measure_duration(|| agent.send_prompt(&workload::build_stream_script(chunk_count)))?;
    if agent.update_count != chunk_count {
        return Err(format!("the agent sent {} of {chunk_count} chunks", agent.update_count).into());
    }
    Ok(time)
}

fn time_supervised_stream(chunk_count: usize) -> Result<f64> {
    let environment = BenchEnvironment::new()?;
    let mut client = BenchClient::connect_to_fixture(&environment)?;
    let session = client.open_session()?;
    let (time, ended) = measure_duration(|| {
        client.start_job_in_session(&session, &workload::build_stream_script(chunk_count))
    })?;
    expect_status(&ended, "completed")?;
    let page = client.call_tool("copilot_read", json!({"jobId": ended["jobId"], "part": "output"}))?;
    if page["totalBytes"] != chunk_count * workload::CHUNK.len() {
        return Err(format!("{} bytes were kept of {chunk_count} chunks", page["totalBytes"]).into());
    }
    Ok(time)
}
