//! Measures the gate's overhead for one approval, with and without the disk flush.

use std::io::Write;
use std::path::Path;

use serde_json::Value;

use crate::Result;
use crate::harness::bare_agent::BareAgent;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::{BenchEnvironment, DISK_TEMP_DIRECTORY};
use crate::harness::workload;
use crate::report::{Row, Unit};
use crate::samples::{Samples, measure_duration};

const ROUND_COUNT: usize = 10;
pub const APPROVALS_PER_ROUND: usize = 100;
/// A flush takes no time on a tmpfs, so the same server can be timed without that cost.
const TMPFS_DIRECTORY: &str = "/dev/shm";
/// Size in bytes of one database page.
const APPENDED_BYTES: usize = 4096;

pub fn measure_gate() -> Result<Vec<Row>> {
    // The last request only ends the last round trip.
    let script = workload::build_approval_script(0..APPROVALS_PER_ROUND + 1);
    let has_tmpfs = Path::new(TMPFS_DIRECTORY).is_dir();
    let [mut bare_samples, mut on_disk, mut in_memory, mut flushes] = <[Samples; 4]>::default();
    for _ in 0..ROUND_COUNT {
        bare_samples.add_samples(time_bare_round_trips(&script)?);
        on_disk.add_samples(time_gated_round_trips(&script, DISK_TEMP_DIRECTORY)?);
        if has_tmpfs {
            in_memory.add_samples(time_gated_round_trips(&script, TMPFS_DIRECTORY)?);
        }
        flushes.add_samples(time_flushes()?);
    }

    let build_overhead_rows = |label: &str, round_trips: &Samples| {
        let overhead = round_trips.subtract_offset(bare_samples.compute_median());
        let p99_row =
            Row::from_value(format!("{label}, p99"), Unit::Milliseconds, overhead.compute_percentile(99));
        (Row::from_durations(label, &overhead), p99_row)
    };
    let mut rows = vec![Row::from_durations("Decide to next request", &on_disk).with_baseline(&bare_samples)];
    if has_tmpfs {
        let (median_row, p99_row) = build_overhead_rows("Gate's own time, without flush", &in_memory);
        rows.extend([median_row.with_maximum(1.0).with_note("state in memory"), p99_row]);
    }
    let (median_row, p99_row) = build_overhead_rows("Gate's own time, with any flush", &on_disk);
    rows.extend([
        median_row.with_note("state on disk"),
        p99_row,
        Row::from_durations("One append and fsync on that disk", &flushes),
    ]);
    Ok(rows)
}

fn time_bare_round_trips(script: &Value) -> Result<Vec<f64>> {
    let environment = BenchEnvironment::new()?;
    let mut agent = BareAgent::spawn_fixture(&environment)?;
    let first = agent.send_prompt(script)?;
    time_round_trips(first, |request| agent.allow_request(request))
}

fn time_gated_round_trips(script: &Value, state_parent: &str) -> Result<Vec<f64>> {
    let environment = BenchEnvironment::with_state_in(state_parent)?;
    time_approvals(&mut BenchClient::connect_to_fixture(&environment)?, script)
}

/// Times each of a new job's first [`APPROVALS_PER_ROUND`] decisions, until the next request arrives.
pub fn time_approvals(client: &mut BenchClient, script: &Value) -> Result<Vec<f64>> {
    let first = client.start_job(script)?;
    time_round_trips(first, |view| {
        let next = client.approve_request(view)?;
        expect_status(&next, "waiting_approval").map(|()| next)
    })
}

fn time_round_trips(
    mut pending: Value,
    mut approve: impl FnMut(&Value) -> Result<Value>,
) -> Result<Vec<f64>> {
    let round_trip = |_| {
        let (time, next) = measure_duration(|| approve(&pending))?;
        pending = next;
        Ok(time)
    };
    (0..APPROVALS_PER_ROUND).map(round_trip).collect()
}

pub fn time_flushes() -> Result<Vec<f64>> {
    let mut file = tempfile::tempfile_in(DISK_TEMP_DIRECTORY)?;
    let mut append = || {
        file.write_all(&[b'x'; APPENDED_BYTES])?;
        Ok(file.sync_all()?)
    };
    (0..APPROVALS_PER_ROUND).map(|_| Ok(measure_duration(&mut append)?.0)).collect()
}
