//! Diffs for display.

use std::time::Duration;

/// Timeout of the diff algorithm, after which the remaining lines are shown as one replacement.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// Formats the hunks of a unified diff, without file headers.
pub(crate) fn format_unified_diff(old: &str, new: &str) -> String {
    // Only a line feed ends a line. The library would also split at a lone carriage return.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = similar::TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&old, &new);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for line in hunk.iter_changes() {
            let ending = if line.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            text += &format!("{}{}{ending}", line.tag(), line.value());
        }
    }
    text
}
