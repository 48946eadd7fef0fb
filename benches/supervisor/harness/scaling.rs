//! Times a sequence of calls on a project of the base size, and on a project ten times as large.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

use super::project::{PopulatedProject, ProjectSize};
use crate::Result;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

const RUN_COUNT: usize = 5;
/// Linear growth gives 10 and quadratic growth gives 100. The limit includes a margin for noise.
const MAX_GROWTH_RATIO: f64 = 12.0;
const POLL_TIMEOUT: Duration = Duration::from_secs(30);

/// The label and the duration of each call. A label starts with the name of the tool or subcommand.
#[derive(Default)]
pub struct CallTimings(Vec<(String, f64)>);

/// Returns one row per call. Each run of `scenario` gets a new project, so that runs are independent.
pub fn measure_scaling(
    prefix: &str,
    scenario: fn(&PopulatedProject, &mut CallTimings) -> Result<()>,
) -> Result<Vec<Row>> {
    let mut names = Vec::new();
    let times = Samples::collect_interleaved_list(RUN_COUNT, |_| {
        let mut timings = CallTimings::default();
        for factor in [1, 10] {
            scenario(&PopulatedProject::from_size(ProjectSize::from_scale_factor(factor))?, &mut timings)?;
        }
        let times;
        (names, times) = timings.0.into_iter().unzip();
        Ok(times)
    })?;
    let (base_samples, scaled_samples) = times.split_at(times.len() / 2);
    let build_row = |((name, base_samples), scaled_samples)| {
        Row::from_durations(format!("{prefix}`{name}`"), scaled_samples)
            .with_max_ratio(MAX_GROWTH_RATIO, base_samples)
    };
    Ok(names.iter().zip(base_samples).zip(scaled_samples).map(build_row).collect())
}

impl CallTimings {
    /// Times `operation`. A result that fails `is_expected` is an error, so failures are not timed.
    pub fn time_call<T: Debug>(
        &mut self,
        name: &str,
        operation: impl FnOnce() -> Result<T>,
        is_expected: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        let (time, result) = measure_duration(operation).map_err(|error| format!("`{name}`: {error}"))?;
        if !is_expected(&result) {
            return Err(
                format!("`{name}` returned the unexpected value {:.2000}", format!("{result:?}")).into()
            );
        }
        self.0.push((name.into(), time));
        Ok(result)
    }

    /// Fails if a name in `listed_names` was not timed, so that a new tool or subcommand cannot be missed.
    pub fn check_coverage(&self, listed_names: &[impl AsRef<str>]) -> Result<()> {
        let is_timed = |listed: &str| {
            self.0.iter().any(|(name, _)| format!("{name} ").starts_with(&format!("{listed} ")))
        };
        match listed_names.iter().map(AsRef::as_ref).find(|listed| !is_timed(listed)) {
            Some(missing_name) => Err(format!("`{missing_name}` is not timed").into()),
            None if listed_names.is_empty() => Err("the program lists no tool or subcommand".into()),
            None => Ok(()),
        }
    }
}

/// Calls `poll` until its result satisfies `is_ready`. This time is not part of any measurement.
pub fn poll_until<T: Debug>(mut poll: impl FnMut() -> Result<T>, is_ready: impl Fn(&T) -> bool) -> Result<T> {
    let start_time = Instant::now();
    loop {
        match poll()? {
            value if is_ready(&value) => return Ok(value),
            value if start_time.elapsed() > POLL_TIMEOUT => {
                return Err(format!("timed out after {POLL_TIMEOUT:?}; the last value was {value:?}").into());
            }
            _ => thread::sleep(Duration::from_millis(5)),
        }
    }
}
