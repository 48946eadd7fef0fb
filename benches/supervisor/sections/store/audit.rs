//! Measures the throughput and the peak memory of the subcommands that read the whole audit log.

use std::fs::{self, File};
use std::path::Path;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::LARGE_JOB_COUNT;
use crate::Result;
use crate::harness::environment::BenchEnvironment;
use crate::harness::history;
use crate::harness::history::ENTRIES_PER_JOB;
use crate::harness::machine::read_peak_resident_mib;
use crate::report::{Row, Unit};
use crate::samples::{Samples, measure_duration};

const RUN_COUNT: usize = 3;
const BASELINE_JOB_COUNT: usize = LARGE_JOB_COUNT / 10;
const MIN_ENTRIES_PER_SECOND: f64 = 100_000.0;
/// Memory counts as constant if ten times the entries increase it by at most this factor.
const MAX_MEMORY_GROWTH_RATIO: f64 = 1.1;
const SAMPLING_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
enum AuditCommand {
    VerifyStore,
    Export,
    /// Verifies the file that `Export` wrote.
    VerifyFile,
}

pub fn measure_audit_commands(large: &BenchEnvironment) -> Result<Vec<Row>> {
    let baseline = history::create_store(BASELINE_JOB_COUNT)?;
    let mut rows = Vec::new();
    for (name, command) in [
        ("`audit verify`", AuditCommand::VerifyStore),
        ("`audit export`", AuditCommand::Export),
        ("`audit verify FILE`", AuditCommand::VerifyFile),
    ] {
        let [speed, peak, _, baseline_peak] = Samples::collect_interleaved(RUN_COUNT, |_| {
            Ok([
                command.measure_on_store(large, LARGE_JOB_COUNT)?,
                command.measure_on_store(&baseline, BASELINE_JOB_COUNT)?,
            ]
            .as_flattened()
            .try_into()?)
        })?;
        let [entry_count, baseline_entry_count] =
            [LARGE_JOB_COUNT, BASELINE_JOB_COUNT].map(|job_count| job_count * ENTRIES_PER_JOB);
        rows.extend([
            Row::from_median(format!("{name}: entries"), Unit::PerSecond, &speed)
                .with_minimum(MIN_ENTRIES_PER_SECOND),
            Row::from_median(format!("{name}: peak memory"), Unit::Mebibytes, &peak)
                .with_max_ratio(MAX_MEMORY_GROWTH_RATIO, &baseline_peak)
                .with_note(format!("{entry_count} entries against {baseline_entry_count}")),
        ]);
    }
    Ok(rows)
}

impl AuditCommand {
    /// Returns the entries per second and the peak memory in MiB.
    fn measure_on_store(self, environment: &BenchEnvironment, job_count: usize) -> Result<[f64; 2]> {
        let entry_count = job_count * ENTRIES_PER_JOB;
        let [export, report] = ["export.jsonl", "report.json"]
            .map(|name| environment.get_state_directory().with_file_name(name));
        let (arguments, output) = match self {
            Self::VerifyStore => (vec!["verify", "--json"], &report),
            Self::Export => (vec!["export"], &export),
            Self::VerifyFile => {
                (vec!["verify", "--json", export.to_str().ok_or("a path is not UTF-8")?], &report)
            }
        };
        let (time, peak) = run_audit_command(environment, &arguments, output)?;
        if *output == report {
            let verification: Value = serde_json::from_slice(&fs::read(output)?)?;
            if verification["entries"] != entry_count {
                return Err(format!("expected {entry_count} entries: {verification}").into());
            }
        }
        Ok([entry_count as f64 / time * 1e3, peak])
    }
}

/// Returns the duration and the peak memory, which is polled because `/proc` omits it after the exit.
fn run_audit_command(
    environment: &BenchEnvironment,
    arguments: &[&str],
    output: &Path,
) -> Result<(f64, f64)> {
    let file = File::create(output)?;
    let measured = measure_duration(|| {
        let mut process = environment
            .build_supervisor_command()
            .arg("audit")
            .args(arguments)
            .stdout(file.try_clone()?)
            .spawn()?;
        let mut peak = read_peak_resident_mib(&process)?;
        while process.try_wait()?.is_none() {
            peak = read_peak_resident_mib(&process).unwrap_or(peak);
            thread::sleep(SAMPLING_INTERVAL);
        }
        if process.wait()?.success() { Ok(peak) } else { Err(format!("audit {arguments:?} failed").into()) }
    });
    // A later writeback of a large export would slow the next measurement.
    file.sync_all()?;
    measured
}
