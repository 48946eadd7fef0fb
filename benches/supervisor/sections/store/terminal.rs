//! Times the subcommands that read the history, from spawn to exit.

use super::format_baseline_note;
use crate::Result;
use crate::harness::environment::{BenchEnvironment, run_to_success};
use crate::harness::history;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

const RUN_COUNT: usize = 20;
/// Each run uses a different job. `jobs forget` is last, because it removes those jobs.
const COMMANDS: [&str; 7] = [
    "jobs list",
    "jobs show JOB",
    "wait JOB",
    "usage",
    "audit show --job JOB",
    "audit show --last 20",
    "jobs forget JOB",
];

pub fn measure_history_commands(large: &BenchEnvironment, small: &BenchEnvironment) -> Result<Vec<Row>> {
    let row = |command: &str| {
        let [large, small] = Samples::collect_interleaved(RUN_COUNT, |run| {
            let line = command.replace("JOB", &history::build_job_id(run));
            let time = |environment: &BenchEnvironment| {
                measure_duration(|| {
                    run_to_success(environment.build_supervisor_command().args(line.split(' ')))
                })
            };
            Ok([time(large)?.0, time(small)?.0])
        })?;
        Ok(Row::from_durations(format!("Large store: `{command}`"), &large)
            .with_baseline(&small)
            .with_note(format_baseline_note()))
    };
    COMMANDS.into_iter().map(row).collect()
}
