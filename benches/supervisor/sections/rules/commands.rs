//! Times the `policy` subcommands from spawn to exit.

use std::path::Path;

use super::{LARGE_RULE_COUNT, SMALL_RULE_COUNT, write_rules_config};
use crate::Result;
use crate::harness::environment::{BenchEnvironment, run_to_success};
use crate::harness::history;
use crate::harness::history::REQUESTS_PER_JOB;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

/// Each case has the number of jobs in the store, and the number of runs.
const AUDIT_LOG_CASES: [(usize, usize); 2] = [(50, 20), (25_000, 3)];
const CHECK_RUN_COUNT: usize = 20;

pub fn measure_policy_commands() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let environment = BenchEnvironment::new()?;
    for rule_count in [SMALL_RULE_COUNT, LARGE_RULE_COUNT] {
        let config = write_rules_config(&environment, rule_count)?;
        let check = ["check", "--command", "cargo task0 --package demo"];
        let [times] = Samples::collect_interleaved(CHECK_RUN_COUNT, |_| {
            Ok([time_policy_command(&environment, &config, &check)?])
        })?;
        rows.push(Row::from_durations(format!("`policy check`, {rule_count} rules"), &times));
    }
    for (job_count, run_count) in AUDIT_LOG_CASES {
        let environment = history::create_store(job_count)?;
        let config = write_rules_config(&environment, SMALL_RULE_COUNT)?;
        let replay = ["replay", &config.to_string_lossy()];
        let times = Samples::collect_interleaved(run_count, |_| {
            Ok([
                time_policy_command(&environment, &config, &["suggest"])?,
                time_policy_command(&environment, &config, &replay)?,
            ])
        })?;
        for (name, times) in ["suggest", "replay"].iter().zip(&times) {
            let row = Row::from_durations(
                format!("`policy {name}`, {} requests", job_count * REQUESTS_PER_JOB),
                times,
            );
            rows.push(row.with_note(format!("{SMALL_RULE_COUNT} rules")));
        }
    }
    Ok(rows)
}

fn time_policy_command(environment: &BenchEnvironment, config: &Path, arguments: &[&str]) -> Result<f64> {
    Ok(measure_duration(|| {
        run_to_success(
            environment.build_supervisor_command().arg("--config").arg(config).arg("policy").args(arguments),
        )
    })?
    .0)
}
