//! Measures how much of the lead's context a job with ten approvals uses.

use serde_json::Value;

use crate::Result;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::BenchEnvironment;
use crate::harness::workload;
use crate::harness::workload::WorkloadStep;
use crate::report::{Row, Unit};

const APPROVAL_COUNT: usize = 10;

pub fn measure_context_usage() -> Result<Vec<Row>> {
    let environment = BenchEnvironment::new()?;
    let mut client = BenchClient::connect_to_fixture(&environment)?;
    let mut view = client.start_job(&workload::build_approval_script(0..APPROVAL_COUNT))?;
    let mut complete_count = 0;
    for index in 0..APPROVAL_COUNT {
        complete_count +=
            usize::from(is_shown_completely(&view["approvals"][0], WorkloadStep::from_index(index)));
        view = client.approve_request(&view)?;
    }
    expect_status(&view, "completed")?;
    Ok(vec![
        Row::from_value("Ten approvals: tool calls", Unit::Calls, client.call_count as f64)
            .with_maximum(11.0),
        Row::from_value("Ten approvals: text that the lead reads", Unit::Bytes, client.bytes_read as f64)
            .with_maximum(6500.0)
            .with_condition(complete_count == APPROVAL_COUNT)
            .with_note(format!("{complete_count} of {APPROVAL_COUNT} shown whole")),
    ])
}

fn is_shown_completely(approval: &Value, step: WorkloadStep) -> bool {
    match step {
        WorkloadStep::Command(command) => approval["command"] == command,
        WorkloadStep::Edit { file, content } => {
            let diff = approval["diff"].as_str().unwrap_or_default();
            let hunks = diff.lines().skip_while(|line| !line.starts_with("@@"));
            approval["paths"][0] == file
                && hunks.filter_map(|line| line.strip_prefix('+')).eq(content.lines())
        }
    }
}
