//! Computes the area of each pane.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Rect, Size};

pub(super) const MIN_SCREEN_SIZE: Size = Size::new(40, 12);
/// At this width or more, the request pane is beside the job list and the output.
const MIN_SIDE_BY_SIDE_COLUMNS: u16 = 150;
/// At this height or more, some output remains visible above a request.
const MIN_OUTPUT_PREVIEW_SCREEN_ROWS: u16 = 20;

/// The pane that receives key input.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Focus {
    #[default]
    Request,
    Output,
}

/// A hidden pane has an empty area. All areas are empty on a screen smaller than `MIN_SCREEN_SIZE`.
#[derive(Default)]
pub(super) struct Panes {
    pub jobs: Rect,
    pub output: Rect,
    /// This pane also shows a question or a review of staged changes.
    pub request: Rect,
    /// The union of `jobs`, `output` and `request`.
    pub body: Rect,
    pub status: Rect,
    pub keys: Rect,
}

pub(super) struct LayoutInput {
    pub job_count: usize,
    pub has_request: bool,
    pub has_changes: bool,
    pub status_row_count: usize,
}

impl Panes {
    pub(super) fn new(screen: Rect, input: LayoutInput) -> Self {
        if screen.width < MIN_SCREEN_SIZE.width || screen.height < MIN_SCREEN_SIZE.height {
            return Self::default();
        }
        let clamp_row_count =
            |count: usize, divisor: u16| count.clamp(1, (screen.height / divisor).into()) as u16;
        let [body, status, keys] =
            Layout::vertical([Fill(1), Length(clamp_row_count(input.status_row_count, 6)), Length(1)])
                .areas(screen);
        let jobs = Length(1 + clamp_row_count(input.job_count, 5));
        let [jobs, output, request] = if input.has_changes {
            Layout::vertical([jobs, Length(0), Fill(1)]).areas(body)
        } else if !input.has_request {
            Layout::vertical([jobs, Fill(1), Length(0)]).areas(body)
        } else if screen.width >= MIN_SIDE_BY_SIDE_COLUMNS {
            let [left, request] = Layout::horizontal([Fill(4), Fill(5)]).spacing(2).areas(body);
            let [jobs, output] = Layout::vertical([jobs, Fill(1)]).areas(left);
            [jobs, output, request]
        } else {
            let output = if screen.height >= MIN_OUTPUT_PREVIEW_SCREEN_ROWS { screen.height / 6 } else { 0 };
            Layout::vertical([jobs, Length(output), Fill(1)]).areas(body)
        };
        Self { jobs, output, request, body, status, keys }
    }

    /// Returns the request pane without its heading and footer rows.
    pub(super) fn get_request_text_area(&self) -> Rect {
        self.request.inner(Margin::new(0, 1))
    }
}

pub(super) fn get_area_below_heading(pane: Rect) -> Rect {
    Rect { y: pane.y + 1, height: pane.height.saturating_sub(1), ..pane }
}
