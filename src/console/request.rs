//! The selected request: its displayed fields and its scroll progress.

use std::fmt::Write;
use std::time::Instant;

use serde_json::Value;

use super::document::{ScrollableText, TextBlock, TextStyle};
use super::read_guard::ReadGuard;
use crate::api::ApprovalView;
use crate::text;

/// A longer string in a full request is shown as a separate text block, with its line breaks.
const MAX_INLINE_STRING_BYTES: usize = 200;

pub(super) struct OpenRequest {
    pub view: ApprovalView,
    pub document: ScrollableText,
    pub read_guard: ReadGuard,
    pub is_complete: bool,
    pub is_answered: bool,
}

impl OpenRequest {
    pub(super) fn new(view: ApprovalView) -> Self {
        Self {
            document: ScrollableText::new(build_request_blocks(&view)),
            read_guard: ReadGuard::default(),
            is_complete: !view.truncated,
            is_answered: false,
            view,
        }
    }

    pub(super) fn append_full_request(&mut self, blocks: Vec<TextBlock>) {
        if !std::mem::replace(&mut self.is_complete, true) {
            self.document.append_blocks(blocks);
        }
    }

    pub(super) fn record_frame(&mut self, is_on_screen: bool, now: Instant) {
        self.read_guard.record_frame(
            is_on_screen,
            self.is_complete && self.document.count_rows_below() == 0,
            now,
        );
    }
}

/// Warnings come first, so that they remain visible when the agent's text is long.
fn build_request_blocks(view: &ApprovalView) -> Vec<TextBlock> {
    let risks: Vec<_> = view.risks.iter().map(|risk| text::get_wire_name(risk).replace('_', " ")).collect();
    let warnings = [
        (view.needs.is_some(), "needs", "a human: the lead cannot approve this"),
        (!risks.is_empty(), "risks", &risks.join(", ")),
        (view.background, "note", "runs in the background"),
        (view.deletes, "note", "deletes the file"),
        (view.overwrites, "note", "overwrites a file"),
        (view.truncated, "note", "long fields are truncated; the full request follows"),
    ];
    let input = view.input.as_ref().map(|input| match input {
        Value::String(text) => text.clone(),
        input => format!("{input:#}"),
    });
    let overflow_note =
        (view.more_changed_files > 0).then(|| format!("and {} more", view.more_changed_files));
    let changed_files: Vec<_> = view.changed_files.iter().cloned().chain(overflow_note).collect();
    let build_optional_block = |label, text: &Option<String>, text_style| {
        TextBlock::new(label, text.as_deref().unwrap_or(""), text_style)
    };
    let warnings = warnings.into_iter().filter(|(applies, ..)| *applies);
    warnings
        .map(|(_, label, warning)| TextBlock::new(label, warning, TextStyle::Warning))
        .chain([
            build_optional_block("reason", &view.why, TextStyle::Plain),
            TextBlock::new("agent says", &view.title, TextStyle::Plain),
            build_optional_block("tool", &view.tool, TextStyle::Strong),
            build_optional_block("moves", &view.source, TextStyle::Strong),
        ])
        .chain(view.paths.iter().map(|path| TextBlock::new("path", path, TextStyle::Strong)))
        .chain([
            build_optional_block("command", &view.command, TextStyle::Strong),
            build_optional_block("diff", &view.diff, TextStyle::Diff),
            build_optional_block("input", &input, TextStyle::Plain),
            TextBlock::new("changed", changed_files.join(", "), TextStyle::Plain),
        ])
        .collect()
}

/// Formats the JSON of a full request as an indented list of fields.
pub(super) fn build_outline(json: String) -> Vec<TextBlock> {
    let Ok(request) = serde_json::from_str(&json) else {
        return vec![TextBlock::new("request", json, TextStyle::Plain)];
    };
    let mut outline = OutlineBuilder::default();
    outline.add_members(request, 0);
    outline.flush_fields();
    outline.blocks
}

#[derive(Default)]
struct OutlineBuilder {
    blocks: Vec<TextBlock>,
    fields: String,
}

impl OutlineBuilder {
    fn add_members(&mut self, value: Value, indent: usize) {
        match value {
            Value::Object(members) => {
                for (name, member) in members {
                    self.add_field(&text::format_json(&name), member, indent);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.into_iter().enumerate() {
                    self.add_field(&format!("[{index}]"), item, indent);
                }
            }
            scalar => self.add_field("value", scalar, indent),
        }
    }

    fn add_field(&mut self, name: &str, value: Value, indent: usize) {
        _ = write!(self.fields, "{:indent$}{name}:", "");
        match value {
            Value::String(text) if text.len() > MAX_INLINE_STRING_BYTES => {
                self.flush_fields();
                self.blocks.push(TextBlock::new("value", text, TextStyle::Plain));
            }
            Value::Object(_) | Value::Array(_) => {
                self.fields.push('\n');
                self.add_members(value, indent + 2);
            }
            scalar => _ = writeln!(self.fields, " {scalar}"),
        }
    }

    fn flush_fields(&mut self) {
        self.blocks.push(TextBlock::new("request", std::mem::take(&mut self.fields), TextStyle::Plain));
    }
}
