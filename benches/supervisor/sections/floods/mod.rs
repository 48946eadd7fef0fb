//! Measures the server's peak memory under excessive input. Each flood gets a new server.

mod from_agent;
mod from_host;

pub use from_agent::build_chunk_flood;
use serde_json::Value;

use crate::Result;
use crate::harness::client::BenchClient;
use crate::harness::environment::BenchEnvironment;
use crate::harness::machine::read_peak_resident_mib;
use crate::report::{Row, Unit};

const MIB: usize = 1 << 20;
/// A size just below the line length limit, so the server must accept the line.
pub const LARGE_LINE_BYTES: usize = 15 * MIB;
/// A size far above the line length limit.
const OVERSIZED_LINE_BYTES: usize = 200 * MIB;

struct FloodResult {
    peak_mib: f64,
    outcome: String,
    is_responsive: bool,
}

pub fn measure_floods() -> Result<Vec<Row>> {
    let mut rows = from_agent::measure_agent_floods()?;
    rows.extend(from_host::measure_host_floods()?);
    Ok(rows)
}

impl FloodResult {
    /// Runs `flood`, which returns a description of its outcome, against a new server.
    fn measure_flood(flood: impl FnOnce(&mut BenchClient) -> Result<String>) -> Result<Self> {
        let environment = BenchEnvironment::new()?;
        let mut client = BenchClient::connect_to_fixture(&environment)?;
        let outcome = flood(&mut client)?;
        let peak_mib = read_peak_resident_mib(&client.host.server)?;
        Ok(Self { peak_mib, outcome, is_responsive: client.open_session().is_ok() })
    }

    fn into_row(self, flood: &str) -> Row {
        let suffix = if self.is_responsive { "" } else { "; then it no longer answered" };
        Row::from_value(format!("Peak: {flood}"), Unit::Mebibytes, self.peak_mib)
            .with_maximum(100.0)
            .with_condition(self.is_responsive)
            .with_note(self.outcome + suffix)
    }
}

/// Returns the error code of a rejected call or a failed job, or else the job's status.
fn format_code_or_status(reply: &Value) -> String {
    let code =
        [&reply["code"], &reply["error"]["code"], &reply["status"]].into_iter().find_map(Value::as_str);
    code.map_or_else(|| "no code".into(), |code| format!("`{code}`"))
}
