//! Renders the console state. No information is conveyed by color alone.

use std::time::{Duration, Instant};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::changes::{ChangesScreen, OpenReview};
use super::conversation::{MessageDraft, OpenQuestion};
use super::document::ScrollableText;
use super::keys::KEY_HELP;
use super::layout::{self, Focus, MIN_SCREEN_SIZE};
use super::request::OpenRequest;
use super::state::{Console, InputMode};
use super::wrap;
use crate::api::{JobId, JobRow, JobView, Status};
use crate::supervisor::JobSummary;
use crate::text;
use crate::text::format_count;

pub(super) fn draw_console(console: &Console, screen: &mut Buffer, now: Instant) {
    let panes = &console.panes;
    if panes.body.is_empty() {
        let hint =
            format!("The console needs {}x{}. q quits.", MIN_SCREEN_SIZE.width, MIN_SCREEN_SIZE.height);
        return draw_lines(screen, screen.area, wrap::wrap_text(&hint, screen.area.width.into()));
    }
    if matches!(console.mode, InputMode::Help) {
        draw_separator(screen, panes.body, vec!["Keys".bold()], "");
        let lines =
            KEY_HELP.map(|(keys, description)| vec![format!("  {keys:<11}").bold(), description.into()]);
        draw_lines(screen, layout::get_area_below_heading(panes.body), lines);
    } else if let Some(changes) = &console.changes {
        draw_changes(console, changes, screen, now);
    } else {
        draw_jobs(console, screen);
        draw_output(console, screen);
        if !panes.request.is_empty()
            && let Some(request) = &console.request
        {
            draw_request(console, request, screen, now);
        }
        if !panes.request.is_empty()
            && let Some(question) = &console.question
        {
            draw_question(console, question, screen, now);
        }
    }
    draw_lines(screen, panes.status, build_status_lines(console));
    draw_lines(screen, panes.keys, [build_key_hint_line(console)]);
}

pub(super) fn remove_color(screen: &mut Buffer) {
    screen.set_style(screen.area, Style::new().fg(Color::Reset).bg(Color::Reset));
}

fn draw_jobs(console: &Console, screen: &mut Buffer) {
    let summaries = &console.job_summaries;
    let list = layout::get_area_below_heading(console.panes.jobs);
    let live_count = summaries.iter().filter(|summary| !summary.view.status.has_ended()).count();
    let heading = format!("Jobs: {live_count} live, {}", format_pending_counts(console));
    let selected = console.find_selected_index();
    let position_note = match selected {
        Some(index) if summaries.len() > usize::from(list.height) => {
            format!("{} of {}", index + 1, summaries.len())
        }
        _ => String::new(),
    };
    draw_separator(screen, console.panes.jobs, vec![heading.bold()], &position_note);
    if summaries.is_empty() {
        return draw_lines(screen, list, ["  None yet. Jobs appear as they start.".dim()]);
    }
    draw_list(screen, list, summaries, selected, build_job_line);
}

/// Draws as many items as fit, centered on the selected item.
fn draw_list<T>(
    screen: &mut Buffer,
    area: Rect,
    items: &[T],
    selected: Option<usize>,
    build_item_line: fn(&T, bool, usize) -> Line<'static>,
) {
    let height = usize::from(area.height);
    let first_index =
        selected.unwrap_or(0).saturating_sub(height / 2).min(items.len().saturating_sub(height));
    let lines = items.iter().enumerate().skip(first_index);
    draw_lines(
        screen,
        area,
        lines.map(|(index, item)| build_item_line(item, Some(index) == selected, area.width.into())),
    );
}

fn build_job_line(
    JobSummary { task, view, .. }: &JobSummary,
    is_selected: bool,
    width: usize,
) -> Line<'static> {
    let needs_human = view.approvals.iter().any(|request| request.needs.is_some());
    let (status, color) = match view.status {
        Status::WaitingApproval if needs_human => {
            (format!("{} HUMAN", count_job_requests(view)), Color::Magenta)
        }
        Status::WaitingApproval => (format!("{} waiting", count_job_requests(view)), Color::Yellow),
        Status::WaitingInput => ("question".into(), Color::Yellow),
        Status::Running => ("running".into(), Color::Green),
        Status::Failed => ("failed".into(), Color::Red),
        ended => (text::get_wire_name(&ended), Color::Reset),
    };
    let agent = view.agent.as_deref().unwrap_or_default();
    build_list_line(&view.job_id, status.fg(color), [agent, task], is_selected, width)
}

fn build_staged_job_line(row: &JobRow, is_selected: bool, width: usize) -> Line<'static> {
    build_list_line(
        &row.job_id,
        text::get_wire_name(&row.status).into(),
        [&row.agent, &row.task],
        is_selected,
        width,
    )
}

fn build_list_line(
    job: &JobId,
    status: Span<'_>,
    [agent, task]: [&str; 2],
    is_selected: bool,
    width: usize,
) -> Line<'static> {
    let agent_columns = (width / 7).min(24);
    let agent = wrap::truncate_to_width(agent, agent_columns);
    let mut line = Line::from(vec![
        format!("{} {job} ", if is_selected { '>' } else { ' ' }).into(),
        Span::styled(
            format!("{:<11}", status.content),
            if is_selected { Style::new() } else { status.style },
        ),
        format!(" {agent:<agent_columns$} │ ").into(),
    ]);
    line.push_span(wrap::truncate_to_width(task, width.saturating_sub(line.width())));
    if is_selected { line.reversed() } else { line }
}

fn draw_output(console: &Console, screen: &mut Buffer) {
    let Some(JobSummary { view, .. }) = console.find_selected_job() else { return };
    let pane = console.panes.output;
    let document = &console.output.document;
    let note = match &view.result {
        _ if console.output.is_paused => {
            format!("paused, {} below", format_count(document.count_rows_below(), "line"))
        }
        Some(result) => {
            format!("{} approved, {} denied, {} expired", result.approved, result.denied, result.expired)
        }
        None => String::new(),
    };
    draw_separator(screen, pane, vec![format!("Output of {}", view.job_id).bold()], &note);
    draw_lines(screen, layout::get_area_below_heading(pane), document.render_visible_lines());
}

fn draw_request(console: &Console, request: &OpenRequest, screen: &mut Buffer, now: Instant) {
    let pane = console.panes.request;
    let OpenRequest { view, document, .. } = request;
    let number = console.find_request_index().map_or(0, |index| index + 1);
    let heading = [
        Some(text::get_wire_name(&view.kind).to_uppercase().bold()),
        view.needs.map(|_| " NEEDS HUMAN ".magenta().bold().reversed()),
        Some(format!("request {number} of {}, {}", count_pending_requests(console), view.id).into()),
    ];
    let time_left = console.get_remaining_time(now).map_or_default(format_countdown);
    draw_separator(screen, pane, heading.into_iter().flatten().collect(), &time_left);
    draw_lines(screen, console.panes.get_request_text_area(), document.render_visible_lines());

    let footer = match document.count_rows_below() {
        _ if !request.is_complete => "Loading the full request".yellow().bold(),
        0 if request.read_guard.is_ready(now) && console.authorization_error.is_none() => {
            "End of request: ready to decide".into()
        }
        0 => "End of request".into(),
        rows if request.read_guard.was_end_shown => format!("↓ {} below", format_count(rows, "line")).into(),
        rows => format!("↓ {} below: scroll to approve", format_count(rows, "line")).yellow().bold(),
    };
    draw_footer(screen, pane, document, footer);
}

fn draw_question(console: &Console, question: &OpenQuestion, screen: &mut Buffer, now: Instant) {
    let pane = console.panes.request;
    let document = &question.document;
    let time_left = console.get_remaining_time(now).map_or_default(format_countdown);
    draw_separator(screen, pane, vec!["QUESTION".bold(), question.view.id.to_string().into()], &time_left);
    draw_lines(screen, console.panes.get_request_text_area(), document.render_visible_lines());
    let footer = match document.count_rows_below() {
        0 => "End of question".into(),
        rows => format!("↓ {} below", format_count(rows, "line")).yellow().bold(),
    };
    draw_footer(screen, pane, document, footer);
}

fn draw_changes(console: &Console, changes: &ChangesScreen, screen: &mut Buffer, now: Instant) {
    let panes = &console.panes;
    let jobs = changes.list_jobs();
    let note = if count_pending_requests(console) + count_open_questions(console) > 0 {
        format_pending_counts(console)
    } else {
        String::new()
    };
    let count = changes.jobs.as_ref().map(|jobs| format!(": {}", format_count(jobs.len(), "job")));
    draw_separator(
        screen,
        panes.jobs,
        vec![format!("Staged changes{}", count.unwrap_or_default()).bold()],
        &note,
    );
    let list = layout::get_area_below_heading(panes.jobs);
    let Some(job) = changes.find_selected_job() else {
        let placeholder =
            if changes.jobs.is_some() { "  No job has staged changes." } else { "  Loading…" };
        return draw_lines(screen, list, [placeholder.dim()]);
    };
    draw_list(screen, list, jobs, changes.find_selected_index(), build_staged_job_line);
    draw_separator(screen, panes.request, vec![format!("Changes of {job}").bold()], "");
    let Some(OpenReview { hash, document, read_guard, .. }) = &changes.review else {
        return draw_lines(screen, panes.get_request_text_area(), ["  Not loaded yet.".dim()]);
    };
    draw_lines(screen, panes.get_request_text_area(), document.render_visible_lines());
    let footer = match document.count_rows_below() {
        0 if read_guard.is_ready(now) && console.authorization_error.is_none() && !hash.is_empty() => {
            "End of changes: ready to decide".into()
        }
        0 => "End of changes".into(),
        rows if read_guard.was_end_shown => format!("↓ {} below", format_count(rows, "line")).into(),
        rows => format!("↓ {} below: scroll to apply", format_count(rows, "line")).yellow().bold(),
    };
    draw_footer(screen, panes.request, document, footer);
}

fn draw_footer(screen: &mut Buffer, pane: Rect, document: &ScrollableText, footer: Span<'static>) {
    let note = match document.count_rows_above() {
        0 => String::new(),
        row_count => format!("↑ {row_count} above"),
    };
    draw_separator(screen, Rect { y: pane.bottom() - 1, ..pane }, vec![footer], &note);
}

fn build_status_lines(console: &Console) -> Vec<Line<'static>> {
    let Some(status) = console.get_status_message() else { return Vec::new() };
    let pane = console.panes.status;
    let style = if status.is_error { Style::new().red().bold() } else { Style::new().green() };
    // An error can quote the agent, whose newlines must not start a row that imitates console output.
    let mut rows = wrap::wrap_text(&status.text.replace('\n', " "), pane.width.into());
    if rows.len() > pane.height.into() {
        let rest = rows.split_off(usize::from(pane.height) - 1).concat();
        rows.push(wrap::truncate_to_width(&rest, pane.width.into()));
    }
    rows.into_iter().map(|row| Line::styled(row, style)).collect()
}

fn build_key_hint_line(console: &Console) -> Line<'static> {
    let width = usize::from(console.panes.keys.width);
    let hints: &[&str] = match &console.mode {
        InputMode::Reason { text, .. } => {
            return build_prompt_line("Reason (Enter denies, Esc): ", text, width);
        }
        InputMode::Message(MessageDraft { question: Some(_), text, .. }) => {
            return build_prompt_line("Answer (Enter sends, Esc): ", text, width);
        }
        InputMode::Message(MessageDraft { text, .. }) => {
            return build_prompt_line("Steer (Enter sends, Esc): ", text, width);
        }
        InputMode::ConfirmingAnswer { number, .. } => {
            return format!("Answer with choice {number}? y yes, n no").yellow().bold().into();
        }
        InputMode::ConfirmingCancel(job) => {
            return format!("Cancel job {job}? y yes, n no").yellow().bold().into();
        }
        InputMode::ConfirmingChangeSetAction { action, file_count } => {
            let verb = if action.is_discard { "Discard" } else { "Apply" };
            let [short, long] = [String::new(), format!(" of job {}", action.job)].map(|job_suffix| {
                format!("{verb} {}{job_suffix}? y yes, n no", format_count(*file_count, "change"))
            });
            return if long.len() <= width { long } else { short }.yellow().bold().into();
        }
        InputMode::Help => &["Any key closes the help"],
        InputMode::Browsing if console.changes.is_some() => {
            let hints = &["a apply", "d discard", "Esc back", "j/k scroll", "↑↓ job", "s reload", "q quit"];
            if console.authorization_error.is_some() { &hints[2..] } else { hints }
        }
        InputMode::Browsing if console.job_summaries.is_empty() => &["s changes", "q quit"],
        InputMode::Browsing if console.authorization_error.is_some() => {
            &["↑↓ job", "←→ request", "j/k scroll", "s changes", "q quit"]
        }
        InputMode::Browsing if console.focus == Focus::Output => {
            &["Tab request", "j/k scroll", "↑↓ job", "q quit"]
        }
        InputMode::Browsing if let Some(question) = &console.question => {
            let hints = &[
                "1-9 choose",
                "t type an answer",
                "j/k scroll",
                "↑↓ job",
                "q quit",
                "←→ request",
                "c cancel job",
                "Tab output",
            ];
            if question.view.choices.is_empty() { &hints[1..] } else { hints }
        }
        InputMode::Browsing if console.request.is_none() => {
            &["↑↓ job", "←→ request", "t steer", "c cancel job", "s changes", "q quit"]
        }
        InputMode::Browsing => &[
            "a approve",
            "d deny",
            "r reason",
            "j/k scroll",
            "←→ request",
            "↑↓ job",
            "q quit",
            "t steer",
            "c cancel job",
            "Tab output",
            "s changes",
        ],
    };
    let help = matches!(console.mode, InputMode::Browsing).then_some("? help");
    let build_line = |count: usize| {
        let pairs = hints[..count].iter().copied().chain(help).filter_map(|hint| hint.split_once(' '));
        Line::from_iter(pairs.flat_map(|(key, description)| [key.bold(), format!(" {description}  ").into()]))
    };
    build_line(text::find_largest_fitting(hints.len(), |count| build_line(count).width() <= width + 2))
}

fn build_prompt_line(prompt: &'static str, input: &str, width: usize) -> Line<'static> {
    let build_suffix_span = |bytes| Span::from(wrap::escape_row(text::take_suffix(input, bytes)));
    let bytes = text::find_largest_fitting(4 * width, |bytes| {
        prompt.len() + build_suffix_span(bytes).width() < width
    });
    Line::from(vec![prompt.bold(), build_suffix_span(bytes), " ".reversed()])
}

/// Draws a horizontal line on the first row of `area`, with `note` at the right end if it fits.
fn draw_separator(screen: &mut Buffer, area: Rect, heading: Vec<Span<'static>>, note: &str) {
    let width = usize::from(area.width);
    let note = Span::from(if note.is_empty() { String::new() } else { format!(" {note} ") });
    let mut line = Line::from("── ".dim());
    for (index, part) in heading.into_iter().enumerate() {
        if index == 0 || line.width() + part.width() + note.width() < width {
            line.extend([part, " ".into()]);
        }
    }
    match width.checked_sub(line.width() + note.width() + 1) {
        Some(gap) => line.extend(["─".repeat(gap).dim(), note, "─".dim()]),
        None => line.push_span("─".repeat(width).dim()),
    }
    draw_lines(screen, area, [line]);
}

fn draw_lines<'a>(screen: &mut Buffer, area: Rect, lines: impl IntoIterator<Item = impl Into<Line<'a>>>) {
    for (row, line) in area.rows().zip(lines) {
        line.into().render(row, screen);
    }
}

fn count_job_requests(job: &JobView) -> usize {
    job.approvals.len() + job.more_approvals
}

fn count_pending_requests(console: &Console) -> usize {
    console.job_summaries.iter().map(|summary| count_job_requests(&summary.view)).sum()
}

fn count_open_questions(console: &Console) -> usize {
    console.job_summaries.iter().map(|summary| summary.view.questions.len()).sum()
}

fn format_pending_counts(console: &Console) -> String {
    let requests = format!("{} pending", format_count(count_pending_requests(console), "request"));
    match count_open_questions(console) {
        0 => requests,
        questions => format!("{requests}, {}", format_count(questions, "question")),
    }
}

fn format_countdown(remaining_time: Duration) -> String {
    let seconds = remaining_time.as_secs();
    match seconds / 3600 {
        0 => format!("{}:{:02} left", seconds / 60, seconds % 60),
        hours => format!("{hours}:{:02}:{:02} left", seconds / 60 % 60, seconds % 60),
    }
}
