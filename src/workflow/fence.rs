//! Delimits untrusted text in a prompt, so that a model cannot mistake it for instructions.

use crate::os::files;

/// Wraps `text` in tags that contain its digest, so that `text` cannot contain its own closing tag.
pub(super) fn wrap_in_delimiters(label: &str, text: &str) -> String {
    let digest = &files::compute_sha256_hex(text)[..12];
    format!("<{label}-{digest}>\n{}\n</{label}-{digest}>", text.trim_end())
}

/// Returns the content of the first fenced code block in `answer`, or all of `answer` if it has none.
pub(super) fn extract_code_block(answer: &str) -> &str {
    let is_line_start = |offset: &usize| *offset == 0 || answer.as_bytes()[offset - 1] == b'\n';
    let mut fence_offsets = answer.match_indices("```").map(|(offset, _)| offset).filter(is_line_start);
    let (Some(start), Some(end)) = (fence_offsets.next(), fence_offsets.next()) else { return answer };
    answer[start..end].split_once('\n').map_or(answer, |(_, content)| content)
}
