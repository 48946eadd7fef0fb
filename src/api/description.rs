//! Formats requests and questions as plain text.

use super::{ApprovalView, QuestionView};
use crate::text;

impl ApprovalView {
    /// Formats the request for display. Text from the agent is escaped and indented, so that the text
    /// cannot imitate a label.
    pub fn describe(&self) -> String {
        let risks: Vec<_> = self.risks.iter().map(text::get_wire_name).collect();
        let mut notes = Vec::new();
        for (applies, note) in [
            (self.background, "runs in the background"),
            (self.deletes, "deletes the file"),
            (self.overwrites, "overwrites a file"),
        ] {
            if applies {
                notes.push(note);
            }
        }
        let mut changed_files = self.changed_files.clone();
        if self.more_changed_files > 0 {
            changed_files.push(format!("and {} more", self.more_changed_files));
        }
        let fields = [
            ("from", self.from.clone()),
            ("command", self.command.clone()),
            ("moves", self.source.clone()),
            ("paths", Some(self.paths.join("\n"))),
            ("diff", self.diff.clone()),
            ("tool", self.tool.clone()),
            ("input", self.input.as_ref().map(ToString::to_string)),
            // The unverified title follows the action, so that it cannot push the action off a small screen.
            ("agent's title", Some(self.title.clone())),
            ("note", Some(notes.join(", "))),
            ("risks", Some(risks.join(", "))),
            ("changed so far", Some(changed_files.join(", "))),
            ("why", self.why.clone()),
            ("needs", self.needs.map(|needs| text::get_wire_name(&needs))),
            ("expires in", self.expires_in.map(|seconds| format!("{seconds} s"))),
        ];
        let mut lines = vec![format!("Request {}: {}", self.id, text::get_wire_name(&self.kind))];
        for (label, value) in fields {
            if let Some(value) = value
                && !value.is_empty()
            {
                let separator = if value.contains('\n') { "\n    " } else { " " };
                let value = text::escape_control_chars(value.trim_end_matches('\n')).replace('\n', "\n    ");
                lines.push(format!("  {label}:{separator}{value}"));
            }
        }
        lines.join("\n")
    }
}

impl QuestionView {
    /// The answer that the agent receives if no lead or human is available.
    pub const UNANSWERED: &str = "Nobody is here to answer. Decide for yourself, and say what you assumed.";

    /// Formats the question and its choices, with control characters escaped.
    pub fn describe(&self) -> String {
        let from = self.from.as_ref().map_or_default(|from| format!(" from {from}"));
        let choices: String = self.choices.iter().map(|choice| format!("\n- {choice}")).collect();
        text::escape_control_chars(&format!("Question {}{from}:\n{}{choices}", self.id, self.text))
            .replace('\n', "\n    ")
    }
}
