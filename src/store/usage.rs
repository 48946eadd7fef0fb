//! Stores tokens, AI credits, costs and premium requests. The rows have no content, and outlive their job.

use jiff::civil::Date;
use rusqlite::{Row, params};

use super::{Database, StoreError};
use crate::api::{Cost, Credits, JobId, JobResult, Usage, UsageKey, UsageReport, UsageRow};

/// Caps each reported token count, so that an agent cannot overflow a sum.
const MAX_TOKEN_COUNT: u64 = 1 << 40;
/// Caps each report of AI credits at about one million credits, so that a sum cannot overflow.
const MAX_NANO_CREDITS: u64 = 1 << 50;
const USAGE_SUMS_SQL: &str = "sum(input), sum(output), sum(total), sum(nano_credits)";
const COST_SUMS_SQL: &str = "sum(cost) AS cost_sum, iif(min(currency) = max(currency), nullif(max(currency), ''), NULL) AS common_currency";

impl Database {
    pub(super) fn add_usage(&self, job: &JobId, agent: &str, report: &UsageReport) -> Result<(), StoreError> {
        let clamp_tokens = |get_count: fn(Usage) -> u64| {
            report.usage.map(|usage| get_count(usage).min(MAX_TOKEN_COUNT) as i64)
        };
        let credits = report.usage.and_then(|usage| usage.ai_credits);
        let premium = report.multiplier.map(|multiplier| if report.is_prompted { multiplier } else { 0.0 });
        self.connection
            .prepare_cached(
                "INSERT INTO usage (job, day, agent, model, input, output, total, premium, multiplier, nano_credits, cost, currency)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) ON CONFLICT DO UPDATE SET
                 input = coalesce(input + ?5, input, ?5), output = coalesce(output + ?6, output, ?6),
                 total = coalesce(total + ?7, total, ?7), premium = coalesce(premium + ?8, premium, ?8),
                 multiplier = coalesce(?9, multiplier), nano_credits = coalesce(nano_credits + ?10, nano_credits, ?10),
                 cost = coalesce(cost + ?11, cost, ?11), currency = iif(currency != ?12, '', coalesce(currency, ?12))",
            )?
            .execute(params![
                job.as_str(),
                self.read_local_date()?,
                agent,
                report.model.as_deref().unwrap_or_default(),
                clamp_tokens(|usage| usage.input_tokens),
                clamp_tokens(|usage| usage.output_tokens),
                clamp_tokens(|usage| usage.total_tokens),
                premium,
                report.multiplier,
                credits.map(|credits| credits.as_nano().min(MAX_NANO_CREDITS).cast_signed()),
                report.cost.as_ref().map(|cost| cost.amount),
                report.cost.as_ref().map(|cost| &cost.currency),
            ])?;
        Ok(())
    }

    /// Adds a row with `NULL` figures for a job that reported no usage, so that the job is still counted.
    pub(super) fn record_unreported_usage(&self, job: &JobId) -> Result<(), StoreError> {
        self.connection
            .prepare_cached(
                "INSERT INTO usage (job, day, agent, model) SELECT jobs.id, ?2, agent, '' FROM jobs JOIN sessions ON sessions.id = session
                 WHERE jobs.id = ?1 AND NOT EXISTS (SELECT 1 FROM usage WHERE job = ?1)",
            )?
            .execute(params![job.as_str(), self.read_local_date()?])?;
        Ok(())
    }

    /// Returns today's date in the local time zone. SQLite computes it, because jiff would first scan the
    /// system's entire time zone database.
    pub(super) fn read_local_date(&self) -> Result<String, StoreError> {
        Ok(self
            .connection
            .prepare_cached("SELECT date('now', 'localtime')")?
            .query_row([], |row| row.get(0))?)
    }

    /// Sums today's usage over all the project's supervisors.
    pub(crate) fn read_usage_today(&self) -> Result<Usage, StoreError> {
        let mut statement =
            self.connection.prepare_cached(&format!("SELECT {USAGE_SUMS_SQL} FROM usage WHERE day = ?"))?;
        Ok(statement.query_row([self.read_local_date()?], parse_usage)?.unwrap_or_default())
    }

    /// Sets the usage, model and cost of `result` to the sums that are stored for `job`.
    pub(super) fn populate_job_usage(&self, job: &JobId, result: &mut JobResult) -> Result<(), StoreError> {
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT {USAGE_SUMS_SQL}, {COST_SUMS_SQL}, max(nullif(model, '')) AS model FROM usage WHERE job = ?"
        ))?;
        Ok(statement.query_row([job.as_str()], |row| {
            result.usage = parse_usage(row)?;
            result.model = row.get("model")?;
            result.cost = parse_cost(row)?;
            Ok(())
        })?)
    }

    /// Returns the sums for each combination of `keys`, most recent first.
    pub(crate) fn list_usage(
        &self,
        keys: &[UsageKey],
        since: Option<Date>,
    ) -> Result<Vec<UsageRow>, StoreError> {
        let column_names: Vec<&str> = keys.iter().map(|key| get_column_name(*key)).collect();
        let mut statement = self.connection.prepare(&format!(
            "SELECT count(DISTINCT job), count(DISTINCT job) - count(DISTINCT iif(total IS NULL, NULL, job)),
                    sum(input), sum(output), sum(total), sum(premium),
                    iif(min(multiplier) = max(multiplier) AND count(multiplier) = count(*), max(multiplier), NULL),
                    sum(nano_credits), {COST_SUMS_SQL}, {columns}
             FROM usage WHERE day >= ? GROUP BY {columns} ORDER BY max(rowid) DESC",
            columns = column_names.join(", ")
        ))?;
        let parse_usage_row = |row: &Row<'_>| {
            let parse_group_value = |name: &str| {
                Ok((
                    name.to_owned(),
                    Some(row.get::<_, String>(name)?).filter(|value| !value.is_empty()).into(),
                ))
            };
            Ok(UsageRow {
                group: column_names
                    .iter()
                    .map(|name| parse_group_value(name))
                    .collect::<rusqlite::Result<_>>()?,
                jobs: parse_count(row, 0)?.unwrap_or(0),
                unknown_jobs: parse_count(row, 1)?.unwrap_or(0),
                input_tokens: parse_count(row, 2)?,
                output_tokens: parse_count(row, 3)?,
                total_tokens: parse_count(row, 4)?,
                ai_credits: parse_count(row, 7)?.map(Credits::from_nano),
                cost: parse_cost(row)?,
                premium_requests: row.get(5)?,
                multiplier: row.get(6)?,
            })
        };
        statement.query_and_then([since.map_or_default(|day| day.to_string())], parse_usage_row)?.collect()
    }
}

fn get_column_name(key: UsageKey) -> &'static str {
    match key {
        UsageKey::Day => "day",
        UsageKey::Agent => "agent",
        UsageKey::Model => "model",
        UsageKey::Job => "job",
    }
}

fn parse_count(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<u64>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(i64::cast_unsigned))
}

/// Parses the columns of `USAGE_SUMS_SQL`, which must come first in `row`.
fn parse_usage(row: &Row<'_>) -> rusqlite::Result<Option<Usage>> {
    let Some(total_tokens) = parse_count(row, 2)? else { return Ok(None) };
    Ok(Some(Usage {
        input_tokens: parse_count(row, 0)?.unwrap_or(0),
        output_tokens: parse_count(row, 1)?.unwrap_or(0),
        total_tokens,
        ai_credits: parse_count(row, 3)?.map(Credits::from_nano),
    }))
}

/// Parses the columns of `COST_SUMS_SQL`. Returns `None` if no cost was reported or the currencies differ.
fn parse_cost(row: &Row<'_>) -> rusqlite::Result<Option<Cost>> {
    let (amount, currency): (Option<f64>, Option<String>) =
        (row.get("cost_sum")?, row.get("common_currency")?);
    Ok(amount.zip(currency).map(|(amount, currency)| Cost::from_amount(amount, currency)))
}
