//! Measures the time that each sandbox back end adds to an agent's launch.

use std::fs;

use crate::Result;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::BenchEnvironment;
use crate::harness::workload;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

const RUN_COUNT: usize = 30;
const REPOSITORY_FILE_COUNT: usize = 1000;
const MAX_OVERHEAD_MS: f64 = 20.0;

pub fn measure_sandbox_launch() -> Result<Vec<Row>> {
    let environment = BenchEnvironment::with_repository(REPOSITORY_FILE_COUNT)?;
    let mut rows = Vec::new();
    for mode in ["bubblewrap", "landlock"] {
        let [first_off, later_off, first, later] = Samples::collect_interleaved(RUN_COUNT, |_| {
            Ok([time_launches(&environment, "off")?, time_launches(&environment, mode)?]
                .as_flattened()
                .try_into()?)
        })?;
        for (launch_label, confined, off) in [("first", first, first_off), ("later", later, later_off)] {
            let overhead = confined.subtract_offset(off.compute_median());
            rows.push(
                Row::from_durations(format!("Launch, {mode}, {launch_label}"), &confined)
                    .with_baseline(&off)
                    .with_note("against `off`"),
            );
            rows.push(
                Row::from_durations(format!("Added by {mode}, {launch_label} launch"), &overhead)
                    .with_maximum(MAX_OVERHEAD_MS),
            );
        }
    }
    Ok(rows)
}

/// Times a new server's first launch, which also probes the back end, and its second launch.
fn time_launches(environment: &BenchEnvironment, mode: &str) -> Result<[f64; 2]> {
    let config = tempfile::tempdir()?;
    let file = config.path().join("config.toml");
    fs::write(&file, format!("[sandbox]\nmode = \"{mode}\"\n"))?;
    let mut client =
        BenchClient::from_command(environment.build_supervisor_command().arg("--config").arg(file))?;
    let mut launch = || -> Result<f64> {
        let (time, view) =
            measure_duration(|| client.start_without_waiting(&workload::build_greeting_script()))?;
        let active_backend =
            view["sandbox"].as_str().filter(|name| ["bubblewrap", "landlock"].contains(name));
        if active_backend.unwrap_or("off") != mode {
            return Err(format!("expected the sandbox to be {mode}: {view}").into());
        }
        expect_status(&client.wait_for_job(&view)?, "completed")?;
        Ok(time)
    };
    Ok([launch()?, launch()?])
}
