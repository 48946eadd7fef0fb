//! Tests the reporting of AI credits, and credit budgets.

use serde_json::{Value, json};

use crate::real::harness::steps::{
    build_echo_script, build_sequential_script, build_text_script, build_tool_call, build_view_call,
};
use crate::real::harness::{LeadActions, RealAgentHarness, assert_completed};
use crate::real::mocks::github::{CatalogModel, MODEL, MockGitHub};
use crate::support::{BINARY, CommandOutput, assert_failed};

/// Each call of this model costs 1.25 AI credits.
const METERED: CatalogModel = CatalogModel {
    price_category: Some("high"),
    nano_credits: Some(1_250_000_000),
    ..CatalogModel::new("metered", &["low", "medium", "high"])
};

fn start_account(offer: CatalogModel) -> (RealAgentHarness, MockGitHub) {
    let (mut harness, github) = RealAgentHarness::with_signed_in_account(&[offer]);
    harness.set_variable("COPILOT_MODEL", offer.id);
    harness.write_file("notes.txt", "text");
    (harness, github)
}

/// Builds a prompt for which Copilot calls its model `call_count` times.
fn build_prompt(harness: &RealAgentHarness, call_count: usize) -> String {
    build_sequential_script(vec![build_view_call(harness.project.join("notes.txt")); call_count - 1])
}

fn read_usage_row(harness: &RealAgentHarness) -> Value {
    harness.run_cli(&["usage", "--by", "agent", "--json"]).parse_json()["items"][0].take()
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn usage_reports_credits_and_no_premium_requests_on_credit_plan() {
    let (harness, _github) = start_account(METERED);
    let mut client = harness.connect_client();
    let first = client.start_job(&build_prompt(&harness, 2));
    assert_eq!(first["result"]["usage"]["aiCredits"], 2.5, "{first}");
    let second = client.send_follow_up(&first, &build_text_script("Again."));
    assert_eq!(second["result"]["usage"]["aiCredits"], 1.25, "{second}");
    // The mock server reports no credits for this model. The plan must not be classified as legacy.
    assert_completed(&client.call_and_wait("copilot_start", json!({"prompt": "A task.", "model": MODEL})));

    let row = read_usage_row(&harness);
    assert_eq!(
        json!([row["aiCredits"], row["premiumRequests"], row["multiplier"]]),
        json!([3.75, null, null])
    );
    let table = harness.run_cli(&["usage"]).stdout.to_lowercase();
    assert!(table.contains("credits") && table.contains("3.75") && !table.contains("premium"), "{table}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn usage_reports_context_size_and_no_billing_with_own_provider() {
    let harness = RealAgentHarness::new();
    let job = harness.connect_client().start_job(&build_text_script("Hello."));
    let context = &job["result"]["context"];
    assert!(
        context["used"].as_u64() > Some(0) && context["used"].as_u64() < context["size"].as_u64(),
        "{job}"
    );
    let row = read_usage_row(&harness);
    assert_eq!(
        json!([row["totalTokens"], row["aiCredits"], row["premiumRequests"]]),
        json!([110, null, null])
    );
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn usage_includes_credits_of_compaction() {
    let (harness, github) = start_account(CatalogModel { input_tokens: Some(179_000), ..METERED });
    harness.write_file("notes.txt", "word ".repeat(2000));
    let job = harness.connect_client().start_job(&build_prompt(&harness, 3));
    assert_completed(&job);
    assert!(github.count_model_calls() > 3, "Copilot did not compact its context");
    // A final compaction can still be running when the turn ends, so the job may not include its calls.
    let billed_call_count = job["result"]["usage"]["aiCredits"].as_f64().unwrap_or_default() / 1.25;
    assert!(billed_call_count > 3.0 && billed_call_count <= github.count_model_calls() as f64, "{job}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn model_list_shows_price_categories_and_no_multipliers_on_credit_plan() {
    let (harness, _github) = start_account(METERED);
    let list = harness.connect_client().call_tool_for_json("copilot_list", json!({"what": "models"}));
    let rows = list["items"].as_array().unwrap();
    assert_eq!(rows.iter().find(|row| row["id"] == METERED.id).unwrap()["priceCategory"], "high", "{list}");
    assert!(rows.iter().all(|row| row["cost"].is_null()), "{list}");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn credit_budgets_stop_job_and_then_refuse_jobs_of_other_supervisors() {
    let (harness, _github) = start_account(METERED);
    harness.write_config("[limits]\njob_credits = 2.4\nday_credits = 4");
    let mut client = harness.connect_client();
    assert_completed(&client.start_job(&build_prompt(&harness, 1)));
    assert_failed(&client.start_job(&build_prompt(&harness, 2)), "budget_exceeded", "2.5 AI credits");
    assert_failed(
        &harness.connect_client().start_job(&build_prompt(&harness, 1)),
        "budget_exceeded",
        "limits.day_credits",
    );
    assert_eq!(client.start_job("More.")["code"], "budget_exceeded");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn tree_budget_counts_credits_of_all_nodes() {
    let (harness, _github) = start_account(METERED);
    harness.write_config("[routing.models]\nsol = ['metered']");
    let task = build_echo_script(build_tool_call(
        "supervisor-delegate_task",
        json!({"role": "analysis", "task": build_text_script("quince")}),
    ));
    let mut client = harness.connect_named_client("claude-code");
    let job = client.call_and_wait("copilot_orchestrate", json!({"task": task, "maxCredits": 4}));
    assert_completed(&job);
    assert_eq!(job["nodes"][0]["aiCredits"], 1.25, "{job}");
    // The root job alone uses 2.5 credits.
    let job = client.call_and_wait("copilot_orchestrate", json!({"task": task, "maxCredits": 3}));
    assert_failed(&job, "budget_exceeded", "3.75 AI credits");
}

#[test]
#[ignore = "needs the real programs: run scripts/test-real"]
fn plan_sums_credits_and_starts_no_phase_after_day_budget() {
    let (harness, _github) = start_account(METERED);
    harness.write_config("[limits]\nday_credits = 2");
    let phases = ["a", "b", "c"]
        .map(|id| json!({"id": id, "description": build_text_script("Done."), "model": METERED.id}));
    harness.write_file("plan.yaml", json!({"phases": phases}));
    let mut command = harness.build_command(BINARY);
    command.args(harness.build_global_arguments()).args([
        "exec",
        "plan.yaml",
        "--json",
        "--max-parallel",
        "1",
    ]);
    let job = CommandOutput::from(command.output().unwrap()).parse_json();
    assert_failed(&job, "budget_exceeded", "limits.day_credits");
    let phases =
        job["phases"].as_array().unwrap().iter().map(|phase| json!([phase["status"], phase["aiCredits"]]));
    assert_eq!(Value::from_iter(phases), json!([["completed", 1.25], ["failed", 1.25], ["skipped", null]]));
    assert_eq!(job["result"]["usage"]["aiCredits"], 2.5, "{job}");
}
