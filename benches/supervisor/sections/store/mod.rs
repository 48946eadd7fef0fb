//! Measures the cost of a long history, by running the same calls on a large store and on a small one.

mod audit;
mod server;
mod terminal;

use crate::Result;
use crate::harness::history;
use crate::report::Row;

const LARGE_JOB_COUNT: usize = 100_000;
/// This count fills one page of every list, so that both stores return the same number of rows.
const SMALL_JOB_COUNT: usize = 50;
const MAX_SLOWDOWN_RATIO: f64 = 1.5;

pub fn measure_store() -> Result<Vec<Row>> {
    let large = history::create_store(LARGE_JOB_COUNT)?;
    let small = history::create_store(SMALL_JOB_COUNT)?;
    // The audit commands run first, because the other measurements add entries.
    let audit = audit::measure_audit_commands(&large)?;
    let mut rows = server::measure_server_calls(&large, &small)?;
    rows.extend(terminal::measure_history_commands(&large, &small)?);
    rows.extend(audit);
    Ok(rows)
}

fn format_baseline_note() -> String {
    format!("against {SMALL_JOB_COUNT} jobs")
}
