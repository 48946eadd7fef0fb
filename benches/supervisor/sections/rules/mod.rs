//! Measures the cost of rules: evaluation, loading, and replay of the audit log.

mod commands;
mod evaluation;

use std::fs;
use std::path::PathBuf;

use crate::Result;
use crate::harness::environment::BenchEnvironment;
use crate::harness::workload;
use crate::report::Row;

const SMALL_RULE_COUNT: usize = 20;
const LARGE_RULE_COUNT: usize = 5000;

pub fn measure_rules() -> Result<Vec<Row>> {
    let mut rows = evaluation::measure_evaluation()?;
    rows.extend(commands::measure_policy_commands()?);
    Ok(rows)
}

/// Writes a configuration file next to the state directory.
fn write_rules_config(environment: &BenchEnvironment, rules: usize) -> Result<PathBuf> {
    let path = environment.get_state_directory().with_file_name(format!("{rules}-rules.toml"));
    fs::write(&path, workload::build_rules_config(rules))?;
    Ok(path)
}
