//! `usage`: reports the tokens, credits and costs of the project's jobs.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::report::{self, OutputFormat};
use super::{CliResult, to_exit_code, with_supervisor};
use crate::api::{RouteRow, UsageKey, UsageRow};
use crate::supervisor::{Options, RuntimeContext};

#[derive(clap::Args)]
pub(super) struct UsageArgs {
    /// The columns to group by
    #[arg(long, value_delimiter = ',', default_value = "day,agent,model")]
    by: Vec<GroupColumn>,
    /// Only usage from this date or age (such as 7d) onward
    #[arg(long, value_name = "TIME", value_parser = report::parse_time)]
    since: Option<Timestamp>,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GroupColumn {
    Day,
    Agent,
    Model,
    Job,
}

impl From<GroupColumn> for UsageKey {
    fn from(column: GroupColumn) -> Self {
        match column {
            GroupColumn::Day => Self::Day,
            GroupColumn::Agent => Self::Agent,
            GroupColumn::Model => Self::Model,
            GroupColumn::Job => Self::Job,
        }
    }
}

pub(super) fn run_usage(options: &Options, UsageArgs { by, since, format }: UsageArgs) -> CliResult {
    let keys = by.into_iter().map(UsageKey::from).collect();
    with_supervisor(RuntimeContext::load_context(options)?, async |supervisor| {
        let since = since.map(|time| time.to_zoned_datetime(TimeZone::system()).date());
        let rows = supervisor.usage(keys, since).await?;
        let routes = supervisor.routes(since).await?;
        let mut report = json!({"items": rows});
        if !routes.is_empty() {
            report["routes"] = json!(routes);
        }
        format.print_report(&report, || format_usage_table(&rows) + &format_route_table(&routes))?;
        Ok(to_exit_code(true))
    })
}

/// A column's heading, and a function that formats its value or returns `None` if the value is unknown.
type UsageColumn = (&'static str, fn(&UsageRow) -> Option<String>);

const DEFAULT_COLUMNS: [UsageColumn; 4] = [
    ("input", |row| Some(row.input_tokens?.to_string())),
    ("output", |row| Some(row.output_tokens?.to_string())),
    ("total", |row| Some(row.total_tokens?.to_string())),
    ("credits", |row| Some(format_rounded(row.ai_credits?.into()))),
];
/// These columns are shown only if at least one row has a value.
const OPTIONAL_COLUMNS: [UsageColumn; 3] = [
    ("cost", |row| {
        row.cost.as_ref().map(|cost| format!("{} {}", format_rounded(cost.amount), cost.currency))
    }),
    ("multiplier", |row| row.multiplier.map(format_rounded)),
    ("premium", |row| row.premium_requests.map(format_rounded)),
];

fn format_rounded(number: f64) -> String {
    ((number * 1e4).round() / 1e4).to_string()
}

fn format_usage_table(rows: &[UsageRow]) -> String {
    let Some(first) = rows.first() else { return "No usage.".into() };
    let mut columns = DEFAULT_COLUMNS.to_vec();
    columns.extend(
        OPTIONAL_COLUMNS
            .into_iter()
            .filter(|(_, format_value)| rows.iter().any(|row| format_value(row).is_some())),
    );
    let keys = first.group.keys().map(String::as_str);
    let heading: Vec<&str> =
        keys.chain(["jobs"]).chain(columns.iter().map(|(heading, _)| *heading)).collect();
    let format_cells = |row: &UsageRow| {
        let jobs = if row.unknown_jobs > 0 {
            format!("{} ({} unknown)", row.jobs, row.unknown_jobs)
        } else {
            row.jobs.to_string()
        };
        let keys = row.group.values().map(|value| value.as_str().map(String::from));
        let values =
            keys.chain([Some(jobs)]).chain(columns.iter().map(|(_, format_value)| format_value(row)));
        values.map(|value| value.unwrap_or("unknown".into())).collect()
    };
    report::format_table(&heading, rows.iter().map(format_cells))
}

fn format_route_table(rows: &[RouteRow]) -> String {
    let format_cells = |row: &RouteRow| {
        let counts = [row.jobs, row.useful, row.unhelpful, row.inconclusive].map(|count| count.to_string());
        [row.route.clone(), row.model.clone().unwrap_or("unknown".into())].into_iter().chain(counts).collect()
    };
    let heading = ["route", "model", "jobs", "useful", "unhelpful", "inconclusive"];
    if rows.is_empty() {
        String::new()
    } else {
        format!("\n\n{}", report::format_table(&heading, rows.iter().map(format_cells)))
    }
}
