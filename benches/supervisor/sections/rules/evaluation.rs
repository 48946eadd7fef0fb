//! Times the loading of rules and the evaluation of requests, in this process.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use copilot_supervisor::Kind;
use copilot_supervisor::internal::{ConfigSnapshot, RuleAction, RuntimeContext};

use super::{LARGE_RULE_COUNT, SMALL_RULE_COUNT, write_rules_config};
use crate::Result;
use crate::harness::environment::BenchEnvironment;
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

const EVALUATION_RUN_COUNT: usize = 1000;
const LOAD_RUN_COUNT: usize = 20;
const TARGET_MS: f64 = 1.0;
const SOURCE_FILE: &str = "src/module1/parser/lexer.rs";
/// Each request is allowed, which is the outcome that needs the most checks.
const REQUESTS: [(&str, Kind, &str); 3] = [
    ("an edit", Kind::Edit, SOURCE_FILE),
    ("a command", Kind::Execute, "cargo task0 --package demo src/module1/parser/lexer.rs"),
    (
        "three commands",
        Kind::Execute,
        "cd src && cargo task2 --package demo module1/parser/lexer.rs 2>&1 | tail -n 20",
    ),
];

pub fn measure_evaluation() -> Result<Vec<Row>> {
    let environment = BenchEnvironment::new()?;
    let file = environment.get_project_directory().join(SOURCE_FILE);
    fs::create_dir_all(file.with_file_name(""))?;
    fs::write(file, "")?;
    let [small_config, large_config] = [
        write_rules_config(&environment, SMALL_RULE_COUNT)?,
        write_rules_config(&environment, LARGE_RULE_COUNT)?,
    ];
    let snapshots = [load_rules(&environment, &small_config)?, load_rules(&environment, &large_config)?];
    let mut rows = Vec::new();
    for (name, kind, subject) in REQUESTS {
        let time = |ConfigSnapshot { policy, .. }: &ConfigSnapshot| -> Result<f64> {
            let (time, explanation) = measure_duration(|| {
                Ok(policy.explain_request("fixture", &policy.context.build_request(kind, subject)))
            })?;
            if explanation.decision == RuleAction::Allow {
                Ok(time)
            } else {
                Err(format!("not allowed: {explanation:?}").into())
            }
        };
        let times = Samples::collect_interleaved(EVALUATION_RUN_COUNT, |_| {
            Ok([time(&snapshots[0])?, time(&snapshots[1])?])
        })?;
        for (rule_count, times) in [SMALL_RULE_COUNT, LARGE_RULE_COUNT].iter().zip(&times) {
            rows.push(
                Row::from_durations(format!("Verdict on {name}, {rule_count} rules"), times)
                    .with_maximum(TARGET_MS),
            );
        }
    }
    let [load_times] = Samples::collect_interleaved(LOAD_RUN_COUNT, |_| {
        Ok([measure_duration(|| load_rules(&environment, &large_config))?.0])
    })?;
    rows.push(Row::from_durations(format!("Loading {LARGE_RULE_COUNT} rules"), &load_times));
    Ok(rows)
}

fn load_rules(environment: &BenchEnvironment, config: &Path) -> Result<Arc<ConfigSnapshot>> {
    Ok(RuntimeContext::load_context(&environment.build_options(config.into()))?
        .config_reloader
        .load_snapshot()?)
}
