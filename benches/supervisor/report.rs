//! Formats the results as a Markdown table whose columns also align in a terminal.

use crate::samples::Samples;

const HEADINGS: [&str; 7] = ["Measure", "Median", "p10 to p90", "Baseline", "Target", "Result", "Note"];

#[derive(Clone, Copy)]
pub enum Unit {
    Milliseconds,
    Mebibytes,
    Bytes,
    Calls,
    PerSecond,
    /// The value is the quotient of two measurements.
    Ratio,
}

pub struct Row {
    measure: String,
    unit: Unit,
    value: f64,
    spread: Option<[f64; 2]>,
    baseline: Option<f64>,
    target: Option<String>,
    is_met: bool,
    note: String,
}

impl Row {
    pub fn from_value(measure: impl Into<String>, unit: Unit, value: f64) -> Self {
        Self {
            measure: measure.into(),
            unit,
            value,
            spread: None,
            baseline: None,
            target: None,
            is_met: true,
            note: String::new(),
        }
    }

    pub fn from_median(measure: impl Into<String>, unit: Unit, samples: &Samples) -> Self {
        let spread = Some([10, 90].map(|percent| samples.compute_percentile(percent)));
        Self { spread, ..Self::from_value(measure, unit, samples.compute_median()) }
    }

    pub fn from_durations(measure: impl Into<String>, samples: &Samples) -> Self {
        Self::from_median(measure, Unit::Milliseconds, samples)
    }

    /// Computes the ratio for each run, so that the row reports the variation between runs.
    pub fn from_ratio(measure: impl Into<String>, dividends: &Samples, divisors: &Samples) -> Self {
        Self::from_median(measure, Unit::Ratio, &dividends.divide_pairwise(divisors))
    }

    pub fn with_baseline(self, baseline: &Samples) -> Self {
        Self { baseline: Some(baseline.compute_median()), ..self }
    }

    pub fn with_maximum(self, limit: f64) -> Self {
        let is_within = self.value <= limit;
        self.with_target(limit, is_within)
    }

    pub fn with_minimum(self, limit: f64) -> Self {
        let is_within = self.value >= limit;
        self.with_target(limit, is_within)
    }

    fn with_target(self, limit: f64, is_within: bool) -> Self {
        Self { target: Some(format!("{limit} {}", self.unit.get_symbol())), ..self }.with_condition(is_within)
    }

    pub fn with_max_ratio(self, factor: f64, baseline: &Samples) -> Self {
        let is_within = self.value <= factor * baseline.compute_median();
        Self { target: Some(format!("{factor}x")), ..self }.with_baseline(baseline).with_condition(is_within)
    }

    /// Adds a condition that must hold for the target to be met.
    pub fn with_condition(self, is_satisfied: bool) -> Self {
        Self { is_met: self.is_met && is_satisfied, ..self }
    }

    pub fn with_note(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    fn format_cells(&self) -> [String; 7] {
        let format_amount = |value| format!("{} {}", self.unit.format_value(value), self.unit.get_symbol());
        let spread = self
            .spread
            .map(|percentiles| percentiles.map(|percentile| self.unit.format_value(percentile)).join(" to "));
        let baseline = self
            .baseline
            .map(|baseline| format!("{} ({:.2}x)", format_amount(baseline), self.value / baseline));
        let result = self.target.as_ref().map(|_| if self.is_met { "met" } else { "**missed**" });
        [
            self.measure.clone(),
            format_amount(self.value),
            spread.unwrap_or_default(),
            baseline.unwrap_or_default(),
            self.target.clone().unwrap_or_default(),
            result.unwrap_or_default().into(),
            self.note.clone(),
        ]
    }
}

impl Unit {
    fn get_symbol(self) -> &'static str {
        match self {
            Self::Milliseconds => "ms",
            Self::Mebibytes => "MiB",
            Self::Bytes => "bytes",
            Self::Calls => "calls",
            Self::PerSecond => "/s",
            Self::Ratio => "times",
        }
    }

    fn format_value(self, value: f64) -> String {
        let decimals = match self {
            Self::Bytes | Self::Calls | Self::PerSecond => 0,
            Self::Milliseconds if value < 0.1 => 3,
            Self::Milliseconds | Self::Ratio if value < 10.0 => 2,
            Self::Milliseconds | Self::Ratio if value >= 100.0 => 0,
            _ => 1,
        };
        format!("{value:.decimals$}")
    }
}

pub fn render_markdown(rows: &[Row]) -> String {
    let mut table = vec![HEADINGS.map(String::from)];
    table.extend(rows.iter().map(Row::format_cells));
    let mut widths: [usize; 7] =
        std::array::from_fn(|column| table.iter().map(|cells| cells[column].len()).max().unwrap_or_default());
    // Notes are few and long, so they are not padded.
    widths[6] = HEADINGS[6].len();
    table.insert(1, widths.map(|width| "-".repeat(width)));
    let format_line = |cells: &[String; 7]| {
        let padded: Vec<_> = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("| {} |", padded.join(" | "))
    };
    table.iter().map(format_line).collect::<Vec<_>>().join("\n")
}
