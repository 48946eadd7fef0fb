//! Formats views and lists so that each fits in one reply.

use serde::Serialize;
use serde_json::{Value, json};

use crate::api::limits::{MAX_REPLY_BYTES, MAX_TITLE_BYTES};
use crate::api::{ApprovalView, Error, JobResult, JobRow, JobView, PhaseStatus, PhaseView};
use crate::supervisor::Disposed;
use crate::text;

/// Maximum size of a truncated request. The limit is low because the lead must read the full request.
const MAX_PREVIEW_BYTES: usize = 2000;
/// Maximum size of each list in a result.
const MAX_LIST_BYTES: usize = 2500;
const MAX_FINDINGS_AND_FILES_BYTES: usize = 5500;
pub(super) const MAX_PAGE_ROW_COUNT: u32 = 20;
/// Bytes reserved for the fields that count omitted content.
const OMISSION_FIELD_BYTES: usize = 100;
/// The keys that `format_job_view` can add after it has measured the view.
const VARIABLE_KEYS: &str = r#","approvals":[],"questions":[],"moreQuestions":99,"nodes":[],"moreNodes":99,"phases":[],"morePhases":999,"output":,"text":"#;

/// Removes the fields that the lead received when the job started. A job's last view repeats the route.
pub(super) fn remove_repeated_fields(view: &mut JobView) {
    view.agent = None;
    view.sandbox = None;
    view.notice = None;
    if !view.status.has_ended() {
        view.route = None;
    }
}

/// Allocates the reply's bytes in this order: requests, questions, nodes, phases, result text, output.
pub(super) fn format_job_view(mut view: JobView) -> String {
    let approvals = std::mem::take(&mut view.approvals);
    let questions = std::mem::take(&mut view.questions);
    let nodes = std::mem::take(&mut view.nodes);
    let phases = std::mem::take(&mut view.phases);
    let output = std::mem::take(&mut view.output);
    let mut result_text = String::new();
    if let Some(result) = &mut view.result {
        result_text = std::mem::take(&mut result.text);
        truncate_result_lists(result);
    }
    let mut remaining_bytes =
        MAX_REPLY_BYTES.saturating_sub(measure_json(&view) + OMISSION_FIELD_BYTES + VARIABLE_KEYS.len());

    (view.approvals, view.more_approvals) =
        take_fitting_items(approvals.into_iter().map(truncate_approval), &mut remaining_bytes);
    (view.questions, view.more_questions) = take_fitting_items(questions.into_iter(), &mut remaining_bytes);
    let mut node_bytes = remaining_bytes.min(MAX_LIST_BYTES);
    remaining_bytes -= node_bytes;
    (view.nodes, view.more_nodes) = take_fitting_items(nodes.into_iter(), &mut node_bytes);
    remaining_bytes += node_bytes;
    (view.phases, view.more_phases) = fit_phases(phases, view.status.has_ended(), &mut remaining_bytes);

    let prefix = text::fit_prefix_in_json(&result_text, remaining_bytes.saturating_sub(measure_json(&"")));
    remaining_bytes = remaining_bytes.saturating_sub(measure_json(&prefix));
    view.omit(view.output_end + prefix.len() as u64, (result_text.len() - prefix.len()) as u64);
    if let Some(result) = &mut view.result {
        result.text = prefix.into();
    }

    let suffix_bytes = text::find_largest_fitting(output.len(), |byte_count| {
        measure_json(&text::take_suffix(&output, byte_count)) <= remaining_bytes
    });
    let suffix = text::take_suffix(&output, suffix_bytes);
    view.omit(view.output_end - output.len() as u64, (output.len() - suffix.len()) as u64);
    view.output = suffix.into();
    text::format_json(&view)
}

/// Truncates the lists in `result` to the first changed files and the latest approved actions.
fn truncate_result_lists(result: &mut JobResult) {
    let max_file_bytes =
        MAX_LIST_BYTES.min(MAX_FINDINGS_AND_FILES_BYTES.saturating_sub(measure_json(&result.findings)));
    let files = &mut result.changed_files;
    let file_count =
        text::find_largest_fitting(files.len(), |count| measure_json(&&files[..count]) <= max_file_bytes);
    result.more_changed_files += files.drain(file_count..).count();

    let actions = &mut result.may_have_run;
    let action_count = text::find_largest_fitting(actions.len(), |count| {
        measure_json(&&actions[actions.len() - count..]) <= MAX_LIST_BYTES
    });
    result.more_may_have_run += actions.drain(..actions.len() - action_count).count();
}

/// Returns the phases that fit, in plan order, and the number omitted. Running and failed phases take priority.
fn fit_phases(
    phases: Vec<PhaseView>,
    has_ended: bool,
    remaining_bytes: &mut usize,
) -> (Vec<PhaseView>, usize) {
    let is_inactive = |phase: &PhaseView| !matches!(phase.status, PhaseStatus::Running | PhaseStatus::Failed);
    let mut indexed_phases = Vec::new();
    for (index, mut phase) in phases.into_iter().enumerate() {
        if let Some(error) = &mut phase.error {
            error.message = text::truncate_middle(&error.message, 2 * MAX_TITLE_BYTES);
        }
        if is_inactive(&phase) {
            phase.job_id = None;
        }
        if !has_ended {
            phase.output = None;
        }
        indexed_phases.push((index, PhaseView { seconds: None, tokens: None, ai_credits: None, ..phase }));
    }
    indexed_phases.sort_by_key(|(_, phase)| is_inactive(phase));
    let mut phase_bytes = remaining_bytes.saturating_sub(2 * OMISSION_FIELD_BYTES);
    *remaining_bytes -= phase_bytes;
    let (mut included, omitted_count) = take_fitting_items(indexed_phases.into_iter(), &mut phase_bytes);
    *remaining_bytes += phase_bytes;
    included.sort_by_key(|(index, _)| *index);
    (included.into_iter().map(|(_, phase)| phase).collect(), omitted_count)
}

/// Returns the first `items` that fit, and the number omitted. Subtracts their size from `remaining_bytes`.
fn take_fitting_items<T: Serialize>(
    items: impl ExactSizeIterator<Item = T>,
    remaining_bytes: &mut usize,
) -> (Vec<T>, usize) {
    let total_count = items.len();
    let mut included = Vec::new();
    for item in items {
        let item_bytes = measure_json(&item) + ",".len();
        if item_bytes > *remaining_bytes {
            break;
        }
        *remaining_bytes -= item_bytes;
        included.push(item);
    }
    let omitted_count = total_count - included.len();
    (included, omitted_count)
}

pub(super) fn format_error(error: &Error, hint: Option<&str>) -> String {
    let message = match hint {
        Some(hint) => &format!("{} {hint}", error.message),
        None => &error.message,
    };
    let mut reply = json!({"error": message, "code": error.code});
    if let Some(hash) = &error.change_set_hash {
        reply["changeSetHash"] = json!(hash);
    }
    text::format_json(&reply)
}

pub(super) fn format_disposal(Disposed { paths, change_set_hash }: Disposed, was_discarded: bool) -> String {
    let count = text::find_largest_fitting(paths.len(), |count| {
        measure_json(&&paths[..count]) + 2 * OMISSION_FIELD_BYTES <= MAX_REPLY_BYTES
    });
    let mut reply =
        if was_discarded { json!({"discarded": true}) } else { json!({"applied": paths[..count]}) };
    if count < paths.len() && !was_discarded {
        reply["moreApplied"] = (paths.len() - count).into();
    }
    if let Some(hash) = change_set_hash {
        reply["changeSetHash"] = hash.into();
    }
    text::format_json(&reply)
}

/// Formats the first page of `rows`. If more rows follow, `nextOffset` is the cursor of the page's last row.
pub(super) fn format_cursor_page<T: Serialize>(rows: &[T], get_cursor: impl Fn(&T) -> u64) -> String {
    let count = count_fitting_rows(&rows[..rows.len().min(MAX_PAGE_ROW_COUNT as usize)]);
    let mut page = json!({"items": rows[..count]});
    if count < rows.len()
        && let Some(last_row) = rows[..count].last()
    {
        page["nextOffset"] = get_cursor(last_row).into();
    }
    text::format_json(&page)
}

/// Formats the page at `offset` of the complete list `rows`.
pub(super) fn format_list_page<T: Serialize>(rows: Vec<T>, offset: Option<u64>) -> String {
    let start = usize::try_from(offset.unwrap_or(0)).unwrap_or(usize::MAX).min(rows.len());
    format_offset_page(&rows[start..], usize::MAX, start)
}

/// Formats at most `max_row_count` of `rows`. `offset` is the index of `rows[0]` in the complete list.
pub(super) fn format_offset_page<T: Serialize>(rows: &[T], max_row_count: usize, offset: usize) -> String {
    let count = count_fitting_rows(&rows[..rows.len().min(max_row_count)]);
    let mut page = json!({"items": rows[..count]});
    if count < rows.len() {
        page["nextOffset"] = (offset + count).into();
    }
    text::format_json(&page)
}

/// Formats the result of a dry run, with as many waves and warnings as fit.
pub(super) fn format_outline(mut outline: Value) -> String {
    for (list_key, count_key, mut remaining_bytes) in [
        ("warnings", "moreWarnings", MAX_LIST_BYTES),
        ("waves", "moreWaves", MAX_REPLY_BYTES - MAX_LIST_BYTES - OMISSION_FIELD_BYTES),
    ] {
        let (included, omitted_count) = take_fitting_items(
            outline[list_key].as_array().cloned().unwrap_or_default().into_iter(),
            &mut remaining_bytes,
        );
        outline[list_key] = included.into();
        if omitted_count > 0 {
            outline[count_key] = omitted_count.into();
        }
    }
    text::format_json(&outline)
}

pub(super) fn format_open_jobs(rows: &[JobRow]) -> String {
    let count = count_fitting_rows(rows);
    let mut reply = json!({"jobs": rows[..count]});
    if count < rows.len() {
        reply["moreJobs"] = (rows.len() - count).into();
    }
    text::format_json(&reply)
}

fn count_fitting_rows<T: Serialize>(rows: &[T]) -> usize {
    text::find_largest_fitting(rows.len(), |count| {
        measure_json(&&rows[..count]) + OMISSION_FIELD_BYTES <= MAX_REPLY_BYTES
    })
}

fn truncate_approval(approval: ApprovalView) -> ApprovalView {
    if approval.fits_whole() {
        return approval;
    }
    let input =
        approval.input.as_ref().map(|input| input.as_str().map_or_else(|| input.to_string(), Into::into));
    let build_preview = |max_field_bytes: usize| {
        let truncate_field = |field: &String| text::take_prefix(field, max_field_bytes).to_owned();
        ApprovalView {
            title: truncate_field(&approval.title),
            command: approval.command.as_ref().map(truncate_field),
            paths: approval.paths.iter().take(1 + max_field_bytes / 100).map(truncate_field).collect(),
            changed_files: Vec::new(),
            more_changed_files: approval.changed_files.len() + approval.more_changed_files,
            why: approval.why.as_ref().map(truncate_field),
            tool: approval.tool.as_ref().map(truncate_field),
            source: approval.source.as_ref().map(truncate_field),
            diff: approval.diff.as_ref().map(truncate_field),
            input: input.as_ref().map(truncate_field).map(Value::from),
            truncated: true,
            ..approval.clone()
        }
    };
    build_preview(text::find_largest_fitting(MAX_PREVIEW_BYTES, |max_field_bytes| {
        measure_json(&build_preview(max_field_bytes)) <= MAX_PREVIEW_BYTES
    }))
}

fn measure_json(value: &impl Serialize) -> usize {
    text::format_json(value).len()
}
