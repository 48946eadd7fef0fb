//! The selected job's output pane. It follows new output, and pauses while the user has scrolled up.

use ratatui::layout::Size;

use super::document::{ScrollAction, ScrollableText, TextBlock, TextStyle};
use crate::api::JobView;

#[derive(Default)]
pub(super) struct OutputPane {
    pub document: ScrollableText,
    pub is_paused: bool,
}

impl OutputPane {
    pub(super) fn fit_to_size(&mut self, job: Option<&JobView>, size: Size) {
        if self.is_paused {
            return self.document.fit_to_size(size);
        }
        self.document = ScrollableText::new(job.map_or_default(build_output_blocks));
        self.document.fit_to_size(size);
        self.document.apply_scroll(ScrollAction::End);
    }

    pub(super) fn apply_scroll(&mut self, scroll: ScrollAction) {
        self.document.apply_scroll(scroll);
        self.is_paused = self.document.count_rows_below() > 0;
    }
}

fn build_output_blocks(job: &JobView) -> Vec<TextBlock> {
    let output = TextBlock::new("", &job.output, TextStyle::Plain);
    let error = job.error.as_ref().map(|error| TextBlock::new("error", error.to_string(), TextStyle::Strong));
    let undelivered = job.result.iter().flat_map(|result| &result.undelivered);
    let undelivered = undelivered.map(|message| TextBlock::new("not sent", message, TextStyle::Strong));
    std::iter::once(output).chain(undelivered).chain(error).collect()
}
