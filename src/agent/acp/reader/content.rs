//! Renders the content blocks of a message as text.

use std::borrow::Cow;

use serde_json::Value;

/// Renders an ACP `ContentBlock`. Binary data is replaced by a descriptive placeholder.
/// `is_at_line_start` indicates whether the preceding text of the message ends with a complete line.
pub(super) fn render_block(block: &Value, is_at_line_start: bool) -> Cow<'_, str> {
    match block["type"].as_str() {
        Some("resource_link") => {
            let uri = block["uri"].as_str().unwrap_or_default();
            let label = block["title"].as_str().or(block["name"].as_str()).unwrap_or(uri);
            format!("[{label}]({uri})").into()
        }
        Some("resource") => {
            let resource = &block["resource"];
            let placeholder = format_placeholder("resource", resource);
            let Some(text) = resource["text"].as_str() else { return placeholder.into() };
            let prefix = if is_at_line_start { "" } else { "\n" };
            let suffix = if text.ends_with('\n') { "" } else { "\n" };
            format!("{prefix}{placeholder}\n{text}{suffix}").into()
        }
        Some(kind @ ("image" | "audio")) => format_placeholder(kind, block).into(),
        _ => block["text"].as_str().unwrap_or_default().into(),
    }
}

fn format_placeholder(kind: &str, contents: &Value) -> String {
    let details = ["uri", "mimeType"].into_iter().filter_map(|key| contents[key].as_str());
    format!("[{}]", std::iter::once(kind).chain(details).collect::<Vec<_>>().join(" "))
}
