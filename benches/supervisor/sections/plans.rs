//! Compares a plan's duration with its critical path, and measures how validation and scheduling scale.

use std::fmt::Write;
use std::fs;

use serde_json::{Value, json};

use crate::Result;
use crate::harness::environment::{BenchEnvironment, capture_stdout};
use crate::harness::workload;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

/// Each phase's duration in seconds, and its dependencies' indexes. Level-by-level scheduling takes 5.5 s.
const UNEVEN_PHASES: [(f64, &[usize]); 9] = [
    (0.3, &[]),
    (1.5, &[]),
    (0.4, &[0]),
    (1.2, &[0]),
    (1.5, &[2]),
    (0.6, &[1]),
    (0.3, &[3]),
    (0.4, &[5, 6]),
    (0.9, &[4, 7]),
];
/// Each phase copies the project, so its overhead grows with the number of files.
const REPOSITORY_FILE_COUNTS: [usize; 2] = [20, 1000];
const SMALL_PHASE_COUNT: usize = 100;
const LARGE_PHASE_COUNT: usize = 1000;
/// Linear growth gives 10 and quadratic growth gives 100. The limit includes a margin for noise.
const MAX_GROWTH_RATIO: f64 = 12.0;

#[derive(Clone, Copy)]
enum PlanShape {
    Chain,
    /// The last phase depends on all other phases, which have no dependencies.
    Wide,
}

pub fn measure_uneven_plan() -> Result<Vec<Row>> {
    let mut end_times: Vec<f64> = Vec::new();
    for (seconds, dependencies) in UNEVEN_PHASES {
        end_times.push(seconds + dependencies.iter().map(|index| end_times[*index]).fold(0.0, f64::max));
    }
    let critical_path = end_times.into_iter().fold(0.0, f64::max) * 1e3;
    let phases = || {
        UNEVEN_PHASES.iter().enumerate().map(|(index, (seconds, dependencies))| {
            let sleep = json!({"action": "command", "command": format!("sleep {seconds}")});
            let edit = json!({"action": "write", "file": format!("made{index}.txt"), "content": "made\n"});
            (json!([sleep, edit]), dependencies.to_vec())
        })
    };
    let time_in_new_repository = |file_count| {
        let environment = BenchEnvironment::with_repository(file_count)?;
        environment.write_user_config(&workload::format_allow_rule("sleep"))?;
        fs::write(environment.get_project_directory().join("plan.yaml"), format_plan("staged", phases())?)?;
        time_plan_run(&environment, UNEVEN_PHASES.len())
    };
    let [small, large, ideal] = Samples::collect_interleaved(3, |_| {
        Ok([
            time_in_new_repository(REPOSITORY_FILE_COUNTS[0])?,
            time_in_new_repository(REPOSITORY_FILE_COUNTS[1])?,
            critical_path,
        ])
    })?;
    let build_row = |(file_count, time): (usize, Samples)| {
        Row::from_durations(
            format!("Plan of {} uneven phases, {file_count} files", UNEVEN_PHASES.len()),
            &time,
        )
        .with_max_ratio(1.1, &ideal)
        .with_note("against its critical path")
    };
    Ok(REPOSITORY_FILE_COUNTS.into_iter().zip([small, large]).map(build_row).collect())
}

pub fn measure_validation() -> Result<Vec<Row>> {
    let check = |environment: &BenchEnvironment, _| {
        Ok(measure_duration(|| {
            capture_stdout(environment.build_supervisor_command().args(["exec", "plan.yaml", "--dry-run"]))
        })?
        .0)
    };
    let mut rows = measure_growth("Checking", PlanShape::Chain, 20, check)?;
    rows.extend(measure_growth("Checking", PlanShape::Wide, 20, check)?);
    Ok(rows)
}

pub fn measure_chain() -> Result<Vec<Row>> {
    measure_growth("Scheduling", PlanShape::Chain, 2, time_plan_run)
}

pub fn measure_wide_plan() -> Result<Vec<Row>> {
    measure_growth("Scheduling", PlanShape::Wide, 2, time_plan_run)
}

fn measure_growth(
    activity: &str,
    shape: PlanShape,
    run_count: usize,
    time: impl Fn(&BenchEnvironment, usize) -> Result<f64>,
) -> Result<Vec<Row>> {
    let time_in_new_project = |phases| {
        let environment = BenchEnvironment::new()?;
        let phase = |index| (workload::build_greeting_script(), shape.list_dependencies(index, phases));
        // A staged phase would also copy the project, which grows with each output file.
        fs::write(
            environment.get_project_directory().join("plan.yaml"),
            format_plan("none", (0..phases).map(phase))?,
        )?;
        time(&environment, phases)
    };
    let [small_samples, large_samples] = Samples::collect_interleaved(run_count, |run| {
        // The small plan is enough to warm the caches.
        Ok([
            time_in_new_project(SMALL_PHASE_COUNT)?,
            if run == 0 { 0.0 } else { time_in_new_project(LARGE_PHASE_COUNT)? },
        ])
    })?;
    let name = format!("{activity} {}", shape.get_label());
    Ok(vec![
        Row::from_durations(format!("{name}, {LARGE_PHASE_COUNT} phases"), &large_samples)
            .with_baseline(&small_samples)
            .with_note(format!("against {SMALL_PHASE_COUNT} phases")),
        Row::from_ratio(format!("{name}, growth"), &large_samples, &small_samples)
            .with_maximum(MAX_GROWTH_RATIO),
    ])
}

fn time_plan_run(environment: &BenchEnvironment, phases: usize) -> Result<f64> {
    let (time, stdout) = measure_duration(|| {
        capture_stdout(environment.build_supervisor_command().args(["exec", "plan.yaml", "--json"]))
    })?;
    let view: Value = serde_json::from_slice(&stdout)?;
    if view["result"]["text"] != format!("Phases: {phases} completed.") {
        return Err(format!("expected {phases} completed phases: {}", view["result"]).into());
    }
    Ok(time)
}

/// `phases` yields each phase's script and the indexes of its dependencies.
fn format_plan(access: &str, phases: impl Iterator<Item = (Value, Vec<usize>)>) -> Result<String> {
    let mut plan = String::from("version: 1\nphases:\n");
    for (index, (script, dependencies)) in phases.enumerate() {
        writeln!(plan, "  - id: {index}\n    description: '{script}'\n    dependsOn: {dependencies:?}")?;
        writeln!(plan, "    access: {access}")?;
    }
    Ok(plan)
}

impl PlanShape {
    fn get_label(self) -> &'static str {
        match self {
            Self::Chain => "a chain",
            Self::Wide => "a wide plan",
        }
    }

    fn list_dependencies(self, index: usize, phases: usize) -> Vec<usize> {
        match self {
            Self::Chain => index.checked_sub(1).into_iter().collect(),
            Self::Wide if index + 1 == phases => (0..index).collect(),
            Self::Wide => Vec::new(),
        }
    }
}
