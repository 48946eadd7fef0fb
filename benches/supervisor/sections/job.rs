//! Measures the two latencies of a job with one edit: start to request, and decision to completion.

use serde_json::Value;

use crate::Result;
use crate::harness::bare_agent::BareAgent;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::BenchEnvironment;
use crate::harness::workload;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

const RUN_COUNT: usize = 30;
const REPOSITORY_FILE_COUNT: usize = 1000;

pub fn measure_job_latency() -> Result<Vec<Row>> {
    let bare = BenchEnvironment::new()?;
    let plain = BenchEnvironment::new()?;
    let repository = BenchEnvironment::with_repository(REPOSITORY_FILE_COUNT)?;
    let [bare_start, bare_end, plain_start, plain_end, git_start, git_end] =
        Samples::collect_interleaved(RUN_COUNT, |run| {
            let new_edit = workload::build_approval_script(2 * run..2 * run + 1);
            let waits = [
                time_bare_job(&bare, &new_edit)?,
                time_gated_job(&plain, &new_edit)?,
                time_gated_job(&repository, &new_edit)?,
            ];
            Ok(waits.as_flattened().try_into()?)
        })?;
    let size = format!("{REPOSITORY_FILE_COUNT} files");
    Ok(vec![
        Row::from_durations("Start to request visible, plain folder", &plain_start)
            .with_baseline(&bare_start),
        Row::from_durations("Start to request visible, git repository", &git_start)
            .with_baseline(&bare_start)
            .with_note(&size),
        Row::from_durations("Decide to job ended, plain folder", &plain_end).with_baseline(&bare_end),
        Row::from_durations("Decide to job ended, git repository", &git_end)
            .with_baseline(&bare_end)
            .with_note(&size),
    ])
}

pub fn time_bare_job(environment: &BenchEnvironment, script: &Value) -> Result<[f64; 2]> {
    let (to_request, (mut agent, request)) = measure_duration(|| {
        let mut agent = BareAgent::spawn_fixture(environment)?;
        let request = agent.send_prompt(script)?;
        Ok((agent, request))
    })?;
    Ok([to_request, measure_duration(|| agent.allow_request(&request))?.0])
}

fn time_gated_job(environment: &BenchEnvironment, script: &Value) -> Result<[f64; 2]> {
    let mut client = BenchClient::connect_to_fixture(environment)?;
    let (to_request, view) = measure_duration(|| client.start_job(script))?;
    let (to_end, ended) = measure_duration(|| client.approve_request(&view))?;
    expect_status(&ended, "completed")?;
    Ok([to_request, to_end])
}
