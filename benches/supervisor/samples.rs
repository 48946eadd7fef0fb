//! Samples of one metric, and their percentiles.

use std::time::Instant;

use crate::Result;

#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    /// Samples `N` metrics alternately, `run_count` times, so that background load affects them equally.
    /// An extra run with the index 0 warms the caches, and its samples are discarded.
    pub fn collect_interleaved<const N: usize>(
        run_count: usize,
        mut run: impl FnMut(usize) -> Result<[f64; N]>,
    ) -> Result<[Self; N]> {
        let samples_by_metric = Self::collect_interleaved_list(run_count, |index| Ok(run(index)?.into()))?;
        Ok(std::array::from_fn(|metric_index| samples_by_metric[metric_index].clone()))
    }

    /// Like [`Self::collect_interleaved`], for a number of metrics that is known only at run time.
    pub fn collect_interleaved_list(
        run_count: usize,
        mut run: impl FnMut(usize) -> Result<Vec<f64>>,
    ) -> Result<Vec<Self>> {
        let metric_count = run(0)?.len();
        let samples: Vec<_> = (1..=run_count).map(run).collect::<Result<_>>()?;
        Ok((0..metric_count)
            .map(|metric_index| Self(samples.iter().map(|sample| sample[metric_index]).collect()))
            .collect())
    }

    pub fn add_samples(&mut self, samples: Vec<f64>) {
        self.0.extend(samples);
    }

    pub fn subtract_offset(&self, amount: f64) -> Self {
        Self(self.0.iter().map(|sample| sample - amount).collect())
    }

    /// Divides each sample by the sample of `divisors` from the same run.
    pub fn divide_pairwise(&self, divisors: &Self) -> Self {
        Self(self.0.iter().zip(&divisors.0).map(|(dividend, divisor)| dividend / divisor).collect())
    }

    pub fn compute_median(&self) -> f64 {
        self.compute_percentile(50)
    }

    /// Uses the nearest-rank method, so the result is always one of the samples.
    pub fn compute_percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent).div_ceil(100) - 1]
    }
}

/// Returns the duration of `operation` in milliseconds, and its result.
pub fn measure_duration<T>(operation: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let start_time = Instant::now();
    let result = operation()?;
    Ok((start_time.elapsed().as_secs_f64() * 1e3, result))
}
