//! Re-exports the private items that the targets in `fuzz/` use.

pub use crate::agent::AgentEvent;
pub use crate::agent::fuzzing::{Session, convert_hook_payload};
use crate::api::JobResult;
pub use crate::mcp::read_messages;
pub use crate::os::lines::{LineError, LineReader};
pub use crate::workflow::run::verdict::{ReviewVerdict, parse_review_verdict};

pub fn extract_findings(result: &mut JobResult) -> bool {
    result.extract_findings()
}
