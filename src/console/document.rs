//! Labelled text that is wrapped to a pane and scrolled. Only the visible rows are styled.
//!
//! Labels appear left of a vertical bar and untrusted text right of it, so that the text cannot imitate a label.

use ratatui::layout::Size;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::wrap;

const LABEL_COLUMNS: usize = 11;
const BAR_COLUMNS: usize = 2;

pub(super) struct TextBlock {
    label: &'static str,
    text: String,
    text_style: TextStyle,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextStyle {
    /// The console's own warnings, which have `!` instead of the bar.
    Warning,
    Plain,
    Strong,
    Diff,
}

#[derive(Clone, Copy)]
pub(super) enum ScrollAction {
    Lines(isize),
    Pages(isize),
    Start,
    End,
}

#[derive(Default)]
pub(super) struct ScrollableText {
    blocks: Vec<TextBlock>,
    rows: Vec<WrappedRow>,
    label_columns: usize,
    size: Size,
    top_row_index: usize,
}

/// The fields are 32-bit or smaller, because a request can have millions of rows.
#[derive(Clone, Copy)]
struct WrappedRow {
    block_index: u32,
    byte_offset: u32,
    /// The first byte of the row's source line, which selects the color in a diff.
    line_prefix: u8,
}

impl TextBlock {
    pub(super) fn new(label: &'static str, text: impl Into<String>, text_style: TextStyle) -> Self {
        Self { label, text: text.into(), text_style }
    }
}

impl ScrollableText {
    pub(super) fn new(blocks: Vec<TextBlock>) -> Self {
        let mut document = Self::default();
        document.append_blocks(blocks);
        document
    }

    /// The new blocks are wrapped by the next `fit_to_size`.
    pub(super) fn append_blocks(&mut self, blocks: Vec<TextBlock>) {
        self.blocks.extend(blocks.into_iter().filter(|block| !block.text.is_empty()));
        let has_labels = self.blocks.iter().any(|block| !block.label.is_empty());
        self.label_columns = if has_labels { LABEL_COLUMNS } else { 0 };
        self.size.width = 0;
    }

    /// Rewraps the text if the width changed, keeping the same text in the top row.
    pub(super) fn fit_to_size(&mut self, size: Size) {
        if std::mem::replace(&mut self.size, size).width != size.width {
            let get_position = |row: &WrappedRow| (row.block_index, row.byte_offset);
            let top_position = self.rows.get(self.top_row_index).map_or_default(get_position);
            self.wrap_blocks();
            self.top_row_index =
                self.rows.partition_point(|row| get_position(row) <= top_position).saturating_sub(1);
        }
        self.apply_scroll(ScrollAction::Lines(0));
    }

    pub(super) fn apply_scroll(&mut self, scroll: ScrollAction) {
        let height = usize::from(self.size.height);
        let requested_index = match scroll {
            ScrollAction::Lines(lines) => self.top_row_index.saturating_add_signed(lines),
            ScrollAction::Pages(pages) => {
                self.top_row_index.saturating_add_signed(pages * (height.max(2) as isize - 1))
            }
            ScrollAction::Start => 0,
            ScrollAction::End => usize::MAX,
        };
        self.top_row_index = requested_index.min(self.rows.len().saturating_sub(height));
    }

    pub(super) fn count_rows_above(&self) -> usize {
        self.top_row_index
    }

    pub(super) fn count_rows_below(&self) -> usize {
        self.rows.len().saturating_sub(self.top_row_index + self.size.height as usize)
    }

    pub(super) fn render_visible_lines(&self) -> impl Iterator<Item = Line<'static>> {
        let visible_rows = self.rows[self.top_row_index..].iter().take(self.size.height.into());
        visible_rows.enumerate().map(|(index, row)| self.render_row(*row, index == 0))
    }

    fn count_text_columns(&self) -> usize {
        usize::from(self.size.width).saturating_sub(self.label_columns + BAR_COLUMNS)
    }

    fn wrap_blocks(&mut self) {
        let columns = self.count_text_columns();
        self.rows.clear();
        for (block_index, TextBlock { text, .. }) in (0..).zip(&self.blocks) {
            let bytes = text.as_bytes();
            let mut start = 0;
            let mut line_start = 0;
            while start < text.len() {
                self.rows.push(WrappedRow {
                    block_index,
                    byte_offset: start as u32,
                    line_prefix: bytes[line_start],
                });
                start += wrap::measure_row_bytes(&text[start..], columns);
                if bytes.get(start) == Some(&b'\n') {
                    start += 1;
                    line_start = start;
                }
            }
        }
    }

    fn render_row(&self, row: WrappedRow, is_top: bool) -> Line<'static> {
        let TextBlock { label, text, text_style } = &self.blocks[row.block_index as usize];
        let (before, rest) = text.split_at(row.byte_offset as usize);
        let label = if before.is_empty() || is_top { label } else { "" };
        let bar = match text_style {
            TextStyle::Warning => "! ",
            _ if before.is_empty() || before.ends_with('\n') => "│ ",
            _ => "↪ ",
        };
        let style = match (text_style, row.line_prefix) {
            (TextStyle::Warning, _) => Style::new().yellow().bold(),
            (TextStyle::Strong, _) => Style::new().bold(),
            (TextStyle::Diff, b'+') => Style::new().green(),
            (TextStyle::Diff, b'-') => Style::new().red(),
            (TextStyle::Diff, b'@') => Style::new().cyan(),
            _ => Style::new(),
        };
        let margin = format!("{label:<0$}{bar}", self.label_columns);
        let margin =
            if *text_style == TextStyle::Warning { Span::styled(margin, style) } else { margin.dim() };
        let row_text = wrap::escape_row(&rest[..wrap::measure_row_bytes(rest, self.count_text_columns())]);
        Line::from(vec![margin, Span::styled(row_text, style)])
    }
}
