//! Times MCP calls with and without a long history.

use serde_json::{Value, json};

use super::{MAX_SLOWDOWN_RATIO, format_baseline_note};
use crate::Result;
use crate::harness::client::{BenchClient, expect_status};
use crate::harness::environment::BenchEnvironment;
use crate::harness::{history, workload};
use crate::report::Row;
use crate::samples::{Samples, measure_duration};

const SPAWN_COUNT: usize = 40;
const CALL_COUNT: usize = 500;
const EMPTY_BASELINE_NOTE: &str = "against no jobs";

pub fn measure_server_calls(large: &BenchEnvironment, small: &BenchEnvironment) -> Result<Vec<Row>> {
    let empty = &history::create_store(0)?;
    let full_pages = &format!("{}; full pages", format_baseline_note());
    let mut rows = vec![
        compare_stores("spawn to `tools/list`", SPAWN_COUNT, [large, empty], |environment| {
            time_with_server(environment, |client| Ok(client.host.send_request("tools/list", json!({}))?))
        })?
        .with_note(EMPTY_BASELINE_NOTE),
        compare_stores("spawn to first `copilot_list`", SPAWN_COUNT, [large, small], |environment| {
            time_with_server(environment, |client| read_full_page(client, "jobs"))
        })?
        .with_note(full_pages),
    ];
    let [mut large, mut small, mut empty] = [
        BenchClient::connect_to_fixture(large)?,
        BenchClient::connect_to_fixture(small)?,
        BenchClient::connect_to_fixture(empty)?,
    ];
    for list_kind in ["jobs", "sessions"] {
        let list =
            |client: &mut &mut BenchClient| Ok(measure_duration(|| read_full_page(client, list_kind))?.0);
        rows.push(
            compare_stores(
                &format!("`copilot_list`, {list_kind}"),
                CALL_COUNT,
                [&mut large, &mut small],
                list,
            )?
            .with_note(full_pages),
        );
    }
    let status = |client: &mut &mut BenchClient| {
        Ok(measure_duration(|| client.call_tool("copilot_status", json!({})))?.0)
    };
    rows.push(
        compare_stores("`copilot_status`, no job", CALL_COUNT, [&mut large, &mut empty], status)?
            .with_note(EMPTY_BASELINE_NOTE),
    );
    rows.push(
        compare_stores("start to request visible", SPAWN_COUNT, [&mut large, &mut empty], |client| {
            time_job_start(client)
        })?
        .with_note(EMPTY_BASELINE_NOTE),
    );

    // One extra request is for the warm-up run, and one ends the last round trip.
    let script = workload::build_approval_script(0..CALL_COUNT + 2);
    let pending = [(large.start_job(&script)?, large), (empty.start_job(&script)?, empty)];
    let decide = |(view, client): &mut (Value, BenchClient)| {
        let (time, next) = measure_duration(|| client.approve_request(view))?;
        *view = next;
        expect_status(view, "waiting_approval").map(|()| time)
    };
    rows.push(
        compare_stores("decide to next request", CALL_COUNT, pending, decide)?.with_note(EMPTY_BASELINE_NOTE),
    );
    Ok(rows)
}

/// `subjects` has the value for the large store, and then the value for the baseline.
fn compare_stores<T>(
    measure: &str,
    run_count: usize,
    mut subjects: [T; 2],
    mut time: impl FnMut(&mut T) -> Result<f64>,
) -> Result<Row> {
    let [large, baseline] =
        Samples::collect_interleaved(run_count, |_| Ok([time(&mut subjects[0])?, time(&mut subjects[1])?]))?;
    Ok(Row::from_durations(format!("Large store: {measure}"), &large)
        .with_max_ratio(MAX_SLOWDOWN_RATIO, &baseline))
}

/// Returns the time from the spawn to the reply. The server's exit is not included.
fn time_with_server(
    environment: &BenchEnvironment,
    send_request: impl FnOnce(&mut BenchClient) -> Result<Value>,
) -> Result<f64> {
    let measurement = measure_duration(|| {
        let mut client = BenchClient::connect_to_fixture(environment)?;
        send_request(&mut client).map(|_| client)
    });
    Ok(measurement?.0)
}

fn read_full_page(client: &mut BenchClient, list_kind: &str) -> Result<Value> {
    let page = client.call_tool("copilot_list", json!({"what": list_kind}))?;
    if page["nextOffset"].is_null() { Err(format!("expected a full page: {page}").into()) } else { Ok(page) }
}

fn time_job_start(client: &mut BenchClient) -> Result<f64> {
    let (time, view) = measure_duration(|| client.start_job(&workload::build_approval_script(1..2)))?;
    expect_status(&client.approve_request(&view)?, "completed")?;
    client.call_tool("copilot_close_session", json!({"sessionId": view["sessionId"]}))?;
    Ok(time)
}
