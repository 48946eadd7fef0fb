//! Formats a request for a dialog, within the size that hosts display.

use unicode_width::UnicodeWidthStr;

use crate::api::{ApprovalView, JobId};
use crate::text;

/// Hosts truncate larger text, and Codex shows no marker. These limits fit both hosts on a typical
/// terminal.
const MAX_DISPLAYED_BYTES: usize = 1500;
const MAX_DISPLAYED_ROW_COUNT: usize = 23;
const MAX_ROW_COLUMNS: usize = 76;
/// Claude Code truncates each line of a message after about 73 columns.
const MAX_ACTION_COLUMNS: usize = 72;
const MAX_PREVIEW_LINE_COUNT: usize = 8;

pub(super) struct ElicitationText {
    /// A three-line summary. Some hosts display no other part of the request.
    pub heading: String,
    pub details: String,
    pub is_complete: bool,
}

impl ElicitationText {
    pub(super) fn new(job_id: &JobId, approval: &ApprovalView) -> Self {
        let description = approval.describe();
        let action = format_action_line(approval);
        let row_count: usize =
            description.lines().map(|line| line.width().div_ceil(MAX_ROW_COLUMNS).max(1)).sum();
        let is_complete = !approval.truncated
            && description.len() <= MAX_DISPLAYED_BYTES
            && row_count <= MAX_DISPLAYED_ROW_COUNT;
        let (heading, details) = if is_complete {
            let line_count = description.lines().count();
            (
                format!(
                    "Job {job_id} needs your approval of a request of {line_count} lines.\n{action}\n\
                     If you cannot see them all, use `copilot-supervisor console` instead."
                ),
                format!(
                    "{description}\nEND OF REQUEST: {line_count} lines, from `Request {}` to here",
                    approval.id
                ),
            )
        } else {
            let preview_lines: Vec<_> = description
                .lines()
                .take(MAX_PREVIEW_LINE_COUNT)
                .map(|line| truncate_line(line, MAX_ROW_COLUMNS, false))
                .collect();
            (
                format!(
                    "Job {job_id} has a request that is too long to show whole.\n{action}\n\
                     It cannot be approved here. Review it in `copilot-supervisor console`."
                ),
                format!("{}\n[cut]", preview_lines.join("\n")),
            )
        };
        Self { heading, details, is_complete }
    }
}

/// The line starts with the request's kind, so that the agent's text cannot imitate a line of the heading.
fn format_action_line(approval: &ApprovalView) -> String {
    let paths = match (&approval.source, approval.paths.join(", ")) {
        _ if approval.paths.is_empty() => None,
        (Some(source), paths) => Some(format!("{source} -> {paths}")),
        (None, paths) => Some(paths),
    };
    let input = approval.input.as_ref().map(ToString::to_string);
    let call = approval.tool.iter().chain(&input).cloned().reduce(|tool, input| format!("{tool} {input}"));
    let subject = approval.command.clone().or(paths).or(call);
    let subject = subject.unwrap_or_else(|| format!("the agent says \"{}\"", approval.title));
    let verb = if approval.deletes { "delete".into() } else { text::get_wire_name(&approval.kind) };
    truncate_line(&format!("{verb}: {subject}"), MAX_ACTION_COLUMNS, approval.truncated)
}

/// Escapes `line`, and truncates it to `max_columns`. Appends a marker if `is_truncated` or if `line` was too
/// long.
fn truncate_line(line: &str, max_columns: usize, is_truncated: bool) -> String {
    let mut output = String::new();
    let mut column_count = 0;
    let mut marker_offset = 0;
    for character in line.chars() {
        let escaped = match character {
            '\n' | '\t' => character.escape_default().collect(),
            _ => text::escape_control_chars(&character.to_string()).into_owned(),
        };
        // A host may count characters instead of columns, and a combining accent is one character.
        column_count += escaped.width().max(1);
        if column_count > max_columns {
            break;
        }
        output += &escaped;
        if column_count < max_columns {
            marker_offset = output.len();
        }
    }
    if column_count > max_columns || is_truncated {
        format!("{}…", &output[..marker_offset])
    } else {
        output
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn build_text(mut approval: Value) -> ElicitationText {
        approval["id"] = json!("a1bhgh3rzw");
        approval["title"] = json!("Tidy up");
        ElicitationText::new(&from_value(json!("jky91qxwg1")).unwrap(), &from_value(approval).unwrap())
    }

    fn get_action_line(approval: Value) -> String {
        build_text(approval).heading.lines().nth(1).unwrap().into()
    }

    #[test]
    fn text_contains_job_id_action_and_line_count() {
        let ElicitationText { heading, details, .. } =
            build_text(json!({"kind": "execute", "command": "git push"}));
        assert_eq!(
            heading,
            "Job jky91qxwg1 needs your approval of a request of 3 lines.\nexecute: git push\n\
             If you cannot see them all, use `copilot-supervisor console` instead."
        );
        assert_eq!(
            details,
            "Request a1bhgh3rzw: execute\n  command: git push\n  agent's title: Tidy up\n\
             END OF REQUEST: 3 lines, from `Request a1bhgh3rzw` to here"
        );
    }

    #[test]
    fn action_line_escapes_control_characters() {
        assert_eq!(
            get_action_line(json!({"kind": "execute", "command": "a\n\tb\u{1b}\u{202e}"})),
            "execute: a\\n\\tb\\u{1b}\\u{202e}"
        );
        assert_eq!(
            get_action_line(json!({"kind": "edit", "paths": ["a", "b"], "deletes": true})),
            "delete: a, b"
        );
        assert_eq!(get_action_line(json!({"kind": "move", "paths": ["b"], "source": "a"})), "move: a -> b");
        assert_eq!(get_action_line(json!({"kind": "fetch", "input": {"url": "u"}})), r#"fetch: {"url":"u"}"#);
        assert_eq!(get_action_line(json!({"kind": "other"})), "other: the agent says \"Tidy up\"");
    }

    #[test]
    fn action_line_has_marker_only_when_truncated() {
        let format_with_length =
            |length| get_action_line(json!({"kind": "execute", "command": "x".repeat(length)}));
        assert_eq!(format_with_length(63), format!("execute: {}", "x".repeat(63)));
        assert_eq!(format_with_length(64), format!("execute: {}…", "x".repeat(62)));
        assert_eq!(
            get_action_line(json!({"kind": "execute", "command": "x", "truncated": true})),
            "execute: x…"
        );
    }

    #[test]
    fn heading_has_three_lines_of_at_most_73_columns() {
        for command in ["漢".repeat(50), "e\u{301}".repeat(50), "\u{202e}".repeat(50), "a\n".repeat(500)] {
            let heading = build_text(json!({"kind": "execute", "command": command})).heading;
            let fits = |line: &str| line.width() <= 73 && line.chars().count() <= 73;
            assert!(heading.lines().count() == 3 && heading.lines().all(fits), "{heading}");
        }
    }
}
