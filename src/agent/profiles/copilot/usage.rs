//! Parses the usage that Copilot reports for each call to a model.

use serde_json::Value;

use crate::api::{Credits, Usage, UsageReport, limits};
use crate::text;

/// Parses the `data` of an `assistant.usage` event, or the `compactionTokensUsed` of a compaction.
pub(super) fn parse_model_call(data: &Value) -> UsageReport {
    let mut usage = Usage::in_json(data);
    let nano_credits = data["copilotUsage"]["totalNanoAiu"].as_f64();
    if let Some(nano_credits) = nano_credits {
        usage.get_or_insert_default().ai_credits = Some(Credits::from_nano(nano_credits.round() as u64));
    }
    // `cost` is present on every plan, but only legacy plans are charged premium requests.
    let is_legacy_billing = nano_credits.is_none() && data["isByok"] != true;
    UsageReport {
        model: data["model"].as_str().map(|model| text::truncate_middle(model, limits::MAX_TITLE_BYTES)),
        usage,
        multiplier: if is_legacy_billing { data["cost"].as_f64() } else { None },
        is_prompted: data["initiator"] == "user",
        ..UsageReport::default()
    }
}
