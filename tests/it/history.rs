//! Job deletion, retention, usage, budgets, and the masking of secrets in stored data.

mod size_limit;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn contains_text(directory: &Path, text: &str) -> bool {
    Command::new("grep").args(["-rqaF", "-D", "skip", "--", text]).arg(directory).status().unwrap().success()
}

fn list_job_ids(scratch: &TestProject) -> Vec<Value> {
    scratch.run_cli(&["jobs", "list", "--json"]).parse_json()["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["jobId"].clone())
        .collect()
}

#[test]
fn forget_removes_content_and_preserves_hash_chain() {
    let scratch = TestProject::new();
    let mut lead = TestClient::from_command(scratch.build_command().args(["--toolsets", "all"]));
    let first =
        lead.start_job(json!([build_echo_action("marmalade"), build_command_action("echo marmalade")]));
    let job = json!({"jobId": first["jobId"]});
    lead.call_expecting_error("forget", job.clone(), "session_busy");
    lead.deny_request(&first, Some("No marmalade."));
    let second = lead.send_follow_up(&first, build_echo_action("kept"));
    let work_directory = scratch.get_work_directory();
    assert!(contains_text(&scratch.state, "marmalade"));

    assert_eq!(lead.call_expecting_success("forget", job.clone())["historyKeptIn"], first["sessionId"]);
    assert_eq!(
        [&scratch.state, &work_directory].map(|directory| contains_text(directory, "marmalade")),
        [false, true]
    );
    lead.call_expecting_error("status", job, "unknown_job");
    assert_eq!(list_job_ids(&scratch), [second["jobId"].clone()]);
    let verified = scratch.run_cli(&["audit", "verify", "--json"]).parse_json();
    assert_eq!(
        [&verified["ok"], &verified["entries"], &verified["forgotten"]],
        [&json!(true), &json!(3), &json!(2)]
    );
    assert_eq!(
        [&scratch.read_audit_log(&[])[1]["decision"], &scratch.read_audit_log(&[])[1]["by"]],
        ["deny", "lead"]
    );

    drop(lead);
    assert_eq!(scratch.run_cli(&["jobs", "forget", get_job_id(&second)]).status, 0);
    assert!(!contains_text(&work_directory, "marmalade"));
    assert_eq!(
        scratch.connect_client().call_expecting_success("list", json!({"what": "sessions"})),
        json!({"items": []})
    );
    assert_eq!(scratch.run_cli(&["usage", "--json"]).parse_json()["items"][0]["jobs"], 2);
    assert!(
        scratch.connect_client().host.call_tool("copilot_forget", json!({"jobId": "j"})).is_err(),
        "it is not a core tool"
    );
}

#[test]
fn forget_from_cli_notifies_owning_server() {
    let scratch = TestProject::new();
    let mut lead = scratch.connect_client();
    let view = lead.start_job(build_echo_action("marmalade"));
    assert_eq!(
        scratch.run_cli(&["jobs", "forget", get_job_id(&view), "--json"]).parse_json(),
        json!({"jobId": view["jobId"], "forgotten": true})
    );
    lead.call_expecting_error("status", json!({"jobId": view["jobId"]}), "unknown_job");
    assert_eq!(lead.call_expecting_success("list", json!({"what": "sessions"})), json!({"items": []}));
    assert!(
        !contains_text(&scratch.state, "marmalade")
            && !contains_text(&scratch.get_work_directory(), "marmalade")
    );
}

#[test]
fn live_session_is_removed_later_after_its_last_job_is_forgotten() {
    let scratch = TestProject::new();
    let first = scratch.connect_client().start_job(build_echo_action("marmalade"));
    let mut session_owner = scratch.connect_client();
    let second = session_owner.send_follow_up(&first, build_echo_action("more"));
    for view in [&second, &first] {
        assert_eq!(
            scratch.run_cli(&["jobs", "forget", get_job_id(view), "--json"]).parse_json()["historyKeptIn"],
            first["sessionId"]
        );
    }
    drop(session_owner);
    let mut lead = scratch.connect_client();
    wait_until("the removal of the session", || {
        lead.call_expecting_success("list", json!({"what": "sessions"})) == json!({"items": []})
    });
    assert!(!contains_text(&scratch.get_work_directory(), "marmalade"));
}

#[test]
fn deleted_content_is_scrubbed_after_reader_finishes() {
    let scratch = TestProject::new();
    let view = scratch.connect_client().start_job(build_echo_action("marmalade"));
    let reader = rusqlite::Connection::open(scratch.state.join("store.sqlite")).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM jobs").unwrap();
    assert_eq!(scratch.run_cli(&["jobs", "forget", get_job_id(&view)]).status, 0);
    // The connection stays open, because closing it would truncate the write-ahead log.
    reader.execute_batch("COMMIT").unwrap();
    assert!(contains_text(&scratch.state, "marmalade"));
    let _server = scratch.connect_client();
    wait_until("the erasure of the content", || !contains_text(&scratch.state, "marmalade"));
}

#[test]
fn retention_deletes_oldest_jobs_beyond_size_or_age_limit() {
    let scratch = TestProject::with_config("[retention]\nmegabytes = 1\ndays = 30");
    let mut lead = scratch.connect_client();
    let large_action = json!({"action": "echo", "message": "x ".repeat(2000), "repeat": 100});
    let jobs = [0; 4].map(|_| lead.start_job(large_action.clone())["jobId"].clone());
    wait_until("the deletion of the two oldest jobs", || {
        list_job_ids(&scratch) == [jobs[3].clone(), jobs[2].clone()]
    });
    drop(lead);

    scratch.execute_sql(&format!(
        "UPDATE jobs SET ended = ended - 31 * 86400000 WHERE id = '{}'",
        jobs[2].as_str().unwrap()
    ));
    let _server = scratch.connect_client();
    wait_until("the deletion of the expired job", || list_job_ids(&scratch) == [jobs[3].clone()]);
    assert_eq!(scratch.run_cli(&["audit", "verify"]).status, 0);
}

#[test]
fn usage_sums_tokens_and_reports_missing_counts_as_unknown() {
    let scratch = TestProject::new();
    scratch.write_config(
        &scratch
            .format_agent_table("silent", json!({"session/prompt": {"result": {"stopReason": "end_turn"}}})),
    );
    let mut lead = scratch.connect_client();
    let first = lead.start_job(build_echo_action("a"));
    lead.send_follow_up(&first, build_echo_action("b"));
    lead.start_job_with(build_echo_action("c"), json!({"agent": "silent"}));

    let rows = &scratch.run_cli(&["usage", "--by", "agent,model", "--json"]).parse_json()["items"];
    let unknown = json!({"agent": "silent", "model": null, "jobs": 1, "unknownJobs": 1, "inputTokens": null, "outputTokens": null, "totalTokens": null, "premiumRequests": null, "multiplier": null});
    let known = json!({"agent": "fixture", "jobs": 2, "unknownJobs": 0, "inputTokens": 200, "outputTokens": 20, "totalTokens": 220});
    assert_eq!(*rows, json!([unknown, merge_json(unknown.clone(), known)]));
    assert_eq!(
        scratch.run_cli(&["usage", "--by", "job", "--json"]).parse_json()["items"][2]["job"],
        first["jobId"]
    );
    assert!(
        scratch
            .run_cli(&["usage", "--by", "day"])
            .stdout
            .contains("3 (1 unknown)  200    20      220    unknown")
    );
    assert_eq!(scratch.run_cli(&["usage", "--since", "2999-01-01"]).stdout, "No usage.\n");
}

#[test]
fn usage_day_uses_local_time_zone() {
    let scratch = TestProject::new();
    // These two time zones never have the same date.
    for zone in ["WEST12", "EAST-14"] {
        let format_today = || {
            let zone = jiff::tz::TimeZone::posix(zone).unwrap();
            jiff::Timestamp::now().to_zoned_datetime(zone).date().to_string()
        };
        let initial_date = format_today();
        TestClient::from_command(scratch.build_command().env("TZ", zone))
            .start_job(build_echo_action("hello"));
        let latest_row = scratch.run_cli(&["usage", "--by", "day"]).stdout.lines().nth(1).unwrap().to_owned();
        assert!(
            latest_row.starts_with(&initial_date) || latest_row.starts_with(&format_today()),
            "{zone}: {latest_row}"
        );
    }
}

#[test]
fn token_budgets_limit_job_and_day() {
    let scratch = TestProject::with_config("[limits]\njob_tokens = 200\nday_tokens = 400");
    let mut lead = scratch.connect_client();
    let view = lead.start_job(build_write_action("a"));
    assert_failed(
        &lead.deny_request(&view, Some("This takes a second turn.")),
        "budget_exceeded",
        "limits.job_tokens",
    );
    assert_eq!(lead.start_job(build_echo_action("330 in all"))["status"], "completed");
    assert_failed(
        &scratch.connect_client().start_job(build_echo_action("440 in all")),
        "budget_exceeded",
        "limits.day_tokens",
    );
    lead.call_expecting_error("start", json!({"prompt": "more"}), "budget_exceeded");
}

#[test]
fn secrets_are_masked_except_in_pending_request() {
    let scratch = TestProject::new();
    scratch.write_config(
        &(scratch.format_agent_table("keyed", json!({}))
            + "pass_env = ['SERVICE_LOGIN']\n[agents.loud]\ncommand = ['sh', '-c', 'echo $HTTPS_PROXY >&2']"),
    );
    let value = "correct\"horse9";
    let password = "pr0xy-word";
    let token = format!("ghp_{}", "Ab1".repeat(12));
    let mut server = scratch.build_command();
    server
        .env("SERVICE_LOGIN", value)
        .env("HTTPS_PROXY", format!("http://me:{password}@proxy:1"))
        .env("COPILOT_SUPERVISOR_LOG", "trace");
    let mut lead =
        TestClient::from_command(server.stderr(std::fs::File::create(scratch.root.join("stderr")).unwrap()));
    let command_line = format!("curl -H {token} -d '{value}'");
    let chunked_actions = ["a correct", "\"hor", "se9 b ", &token[..9], &token[9..]].map(build_echo_action);
    let view = lead.start_job_with(
        json!([&chunked_actions[..], &[build_command_action(&command_line)]].concat()),
        json!({"agent": "keyed"}),
    );
    assert_eq!([&view["output"], &view["approvals"][0]["command"]], ["a [secret] b [secret]", &command_line]);
    lead.deny_request(&view, Some(&format!("Not with {token}.")));
    assert_eq!(scratch.read_audit_log(&[])[0]["content"]["command"], "curl -H [secret] -d '[secret]'");
    assert!(
        lead.call_expecting_error("start", json!({"prompt": "hi", "agent": "loud"}), "agent_unavailable")
            .contains("me:[secret]@")
    );

    drop(lead);
    for location in [scratch.state.clone(), scratch.root.join("stderr")] {
        assert!(contains_text(&location, get_job_id(&view)));
        for fragment in ["horse9", "Ab1Ab1", password] {
            assert!(!contains_text(&location, fragment), "{fragment} in {}", location.display());
        }
    }
}

#[test]
fn log_file_rotates_at_size_limit() {
    let scratch = TestProject::new();
    scratch.run_cli(&["run", "first"]);
    let log = scratch.state.join("supervisor.log");
    assert!(contains_text(&log, "status=\"completed\""));
    std::fs::File::options().append(true).open(&log).unwrap().set_len(4 << 20).unwrap();
    let second = scratch.run_cli(&["run", "--json", "second"]).parse_json();
    assert!(
        contains_text(&log, get_job_id(&second))
            && !contains_text(&scratch.state.join("supervisor.log.1"), get_job_id(&second))
    );
    assert!(std::fs::metadata(log).unwrap().len() < 4096);
}

#[test]
#[cfg_attr(not(feature = "otel"), ignore = "needs --features otel")]
fn jobs_and_approvals_reach_a_collector_as_spans() {
    use copilot_supervisor::fixture::model::http::{HttpListener, HttpResponse, serve_request};

    let (sender, received) = std::sync::mpsc::channel();
    let handle_connection = move |stream| {
        serve_request(stream, |request| {
            sender.send((request.path, request.json)).unwrap();
            HttpResponse::from_json(200, json!({}))
        })
    };
    let collector = HttpListener::start_serving(handle_connection).unwrap();
    let scratch = TestProject::new();
    let endpoint = format!("http://{}", collector.get_address());
    let mut lead = TestClient::from_command(
        scratch
            .build_command()
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
    );
    let view = lead.start_job(build_command_action("echo marmalade"));
    lead.approve_request(&view);
    drop(lead);

    let exports: Vec<_> = received.try_iter().collect();
    for (path, body) in &exports {
        assert_eq!(path, "/v1/traces");
        assert!(!body.to_string().contains("marmalade"));
    }
    let spans: Vec<_> = exports
        .iter()
        .flat_map(|(_, body)| body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap())
        .collect();
    let [approval, job] = spans[..] else { panic!("{spans:?}") };
    let get_attribute = |span: &Value, key: &str| {
        span["attributes"].as_array().unwrap().iter().find(|pair| pair["key"] == key).unwrap()["value"]["stringValue"].clone()
    };
    assert_eq!(
        [&approval["name"], &job["name"], &approval["parentSpanId"]],
        [&json!("approval"), &json!("job"), &job["spanId"]]
    );
    assert_eq!(
        [get_attribute(job, "job.id"), get_attribute(job, "status"), get_attribute(approval, "decision")],
        [get_job_id(&view), "completed", "allow"]
    );
}
