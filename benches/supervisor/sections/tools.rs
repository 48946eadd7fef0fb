//! Times every MCP tool, at the base project size and at ten times that size.

use serde_json::{Value, json};

use crate::Result;
use crate::harness::client::{BenchClient, WAIT_MS};
use crate::harness::project::{EDIT_MARKER, NAMESPACE, PopulatedProject};
use crate::harness::scaling;
use crate::harness::scaling::{CallTimings, poll_until};
use crate::report::Row;

const PAGE_SIZE: usize = 20;

struct ToolScenario<'a> {
    project: &'a PopulatedProject,
    timings: &'a mut CallTimings,
    client: BenchClient,
}

pub fn measure_tools() -> Result<Vec<Row>> {
    scaling::measure_scaling("", |project, timings| {
        let mut scenario = ToolScenario {
            project,
            timings,
            client: BenchClient::from_command(&mut project.build_command(&["--toolsets=all"])?)?,
        };
        // A server's first job also probes the sandbox, so it is not timed.
        scenario.client.open_session()?;
        scenario.time_gated_job()?;
        scenario.time_staged_job()?;
        scenario.time_list_calls()?;
        scenario.time_workflow_calls()?;
        scenario.time_memory_calls()?;
        let list = scenario.client.host.send_request("tools/list", json!({}))?;
        let names: Vec<_> =
            get_items(&list["tools"]).iter().filter_map(|tool| tool["name"].as_str()).collect();
        scenario.timings.check_coverage(&names)
    })
}

impl ToolScenario<'_> {
    /// The first word of `name` is the tool to call.
    fn time_call(
        &mut self,
        name: &str,
        arguments: Value,
        is_expected: impl FnOnce(&Value) -> bool,
    ) -> Result<Value> {
        let tool = name.split(' ').next().unwrap_or_default();
        self.timings.time_call(name, || self.client.call_tool(tool, arguments), is_expected)
    }

    /// Times the reading of all pages.
    fn time_paged_read(
        &mut self,
        name: &str,
        mut arguments: Value,
        is_expected: impl FnOnce(&String) -> bool,
    ) -> Result<()> {
        let tool = name.split(' ').next().unwrap_or_default();
        let mut text = String::new();
        let read_all_pages = || loop {
            let mut page = self.client.call_tool(tool, arguments.clone())?;
            text += page["text"].as_str().unwrap_or_default();
            arguments["offset"] = page["nextOffset"].take();
            if arguments["offset"].is_null() {
                return Ok(text);
            }
        };
        self.timings.time_call(name, read_all_pages, is_expected).map(drop)
    }

    fn time_gated_job(&mut self) -> Result<()> {
        let project = self.project;
        let request_count = self.project.size.request_count;
        let edit = json!({"action": "write", "file": "new.txt", "content": project.build_text() + "last"});
        let start = json!({
            "prompt": project.build_prompt([project.build_parallel_requests(), edit]), "agentType": "role0",
            "memoryNamespace": NAMESPACE, "waitMs": WAIT_MS,
        });
        let view = self.time_call("copilot_start", start, has_status("waiting_approval"))?;
        let job = &view["jobId"];
        let session = &view["sessionId"];
        let shows_all = |view: &Value| get_items(&view["approvals"]).len() == request_count;
        poll_until(|| self.client.wait_for_job(&view), shows_all)?;
        let view = self.time_call("copilot_status", json!({"jobId": job}), shows_all)?;
        self.time_call("copilot_status with no job", json!({}), |open| open["jobs"][0]["jobId"] == *job)?;

        let approval_ids: Value =
            get_items(&view["approvals"]).iter().map(|approval| approval["id"].clone()).collect();
        let decision = json!({"jobId": job, "approvalIds": approval_ids, "decision": "approve"});
        let view =
            self.time_call("copilot_decide", decision, |view| view["approvals"][0]["kind"] == "edit")?;
        let part = |part: &str| json!({"jobId": job, "part": part, "id": view["approvals"][0]["id"]});
        self.time_paged_read("copilot_read approval", part("approval"), |text| text.contains("\\nlast"))?;
        let message = json!({"jobId": job, "message": project.build_message()});
        self.time_call("copilot_steer", message, |view| view["delivery"].is_string())?;
        self.time_call("copilot_cancel", json!({"jobId": job}), |view| {
            view["status"] == "cancelled" && view["result"]["approved"] == request_count
        })?;
        self.time_paged_read("copilot_read output", part("output"), |text| {
            text.starts_with(&project.build_expected_output())
        })?;
        self.time_paged_read("copilot_read events", part("events"), |text| {
            text.lines().count() > 2 * request_count
        })?;
        self.time_call("copilot_close_session", json!({"sessionId": session}), |reply| {
            reply["closed"] == true
        })?;
        self.time_call("copilot_forget", json!({"jobId": job}), |reply| reply["forgotten"] == true).map(drop)
    }

    fn time_staged_job(&mut self) -> Result<()> {
        let project = self.project;
        let start =
            json!({"prompt": project.build_edit_prompt(EDIT_MARKER), "access": "staged", "waitMs": WAIT_MS});
        let view = self.time_call("copilot_start staged", start, has_status("completed"))?;
        let job = &view["jobId"];
        let hash = &view["result"]["changeSetHash"];
        let changes = json!({"jobId": job, "part": "changes"});
        self.time_paged_read("copilot_read changes", changes, |text| project.contains_all_edits(text))?;
        let apply = json!({"jobId": job, "changeSetHash": hash});
        self.time_call("copilot_apply", apply, |_| project.has_edits()).map(drop)
    }

    fn time_list_calls(&mut self) -> Result<()> {
        let choice_count = self.project.size.choice_count;
        for (what, field, count) in [
            ("jobs", "jobId", PAGE_SIZE),
            ("sessions", "sessionId", PAGE_SIZE),
            ("agents", "agentType", choice_count),
            ("models", "id", choice_count),
        ] {
            self.time_call(
                &format!("copilot_list {what}"),
                json!({"what": what, "agent": "varied"}),
                |page| {
                    get_items(&page["items"]).iter().filter(|item| item[field].is_string()).count() == count
                },
            )?;
        }
        Ok(())
    }

    fn time_workflow_calls(&mut self) -> Result<()> {
        let project = self.project;
        let step_count = self.project.size.step_count;
        let review = json!({"role": "review", "task": project.build_prompt([]), "diff": "uncommitted", "waitMs": WAIT_MS});
        let view = self.time_call("copilot_delegate", review, has_status("completed"))?;
        let rating = json!({"jobId": view["jobId"], "outcome": "useful"});
        self.time_call("copilot_feedback", rating, |reply| reply["recorded"] == true)?;

        let part = json!({"role": "analysis", "task": "A part."});
        let parts = vec![json!({"action": "tool", "name": "delegate_task", "arguments": part}); step_count];
        let tree =
            json!({"task": project.build_prompt(parts), "maxNodes": step_count + 1, "waitMs": WAIT_MS});
        self.time_call("copilot_orchestrate", tree, |view| {
            has_completed(view, "nodes", "moreNodes", step_count)
        })?;
        let dry_run = json!({"file": "plan.yaml", "dryRun": true});
        self.time_call("copilot_run_plan dryRun", dry_run, |outline| {
            get_items(&outline["waves"]).len() == step_count
        })?;
        let plan = json!({"file": "plan.yaml", "waitMs": WAIT_MS});
        self.time_call("copilot_run_plan", plan, |view| {
            has_completed(view, "phases", "morePhases", step_count)
        })
        .map(drop)
    }

    fn time_memory_calls(&mut self) -> Result<()> {
        let value = self.project.build_text();
        let action = |action: &str| json!({"action": action, "namespace": NAMESPACE, "key": "new", "query": "compute"});
        let mut store = action("store");
        store["value"] = value.as_str().into();
        self.time_call("copilot_memory store", store, |reply| reply["stored"] == true)?;
        self.time_paged_read("copilot_memory retrieve", action("retrieve"), |text| *text == value)?;
        let is_full = |page: &Value| get_items(&page["items"]).len() == PAGE_SIZE;
        self.time_call("copilot_memory search", action("search"), is_full)?;
        self.time_call("copilot_memory list", action("list"), is_full)?;
        self.time_call("copilot_memory delete", action("delete"), |reply| reply["deleted"] == 1).map(drop)
    }
}

fn has_status(status: &str) -> impl Fn(&Value) -> bool {
    move |view| view["status"] == status
}

/// Returns whether a tree or a plan completed `step_count` steps, including those that the reply omits.
fn has_completed(view: &Value, list_key: &str, omitted_key: &str, step_count: usize) -> bool {
    let listed_steps = get_items(&view[list_key]);
    let omitted_count = view[omitted_key].as_u64().unwrap_or_default() as usize;
    listed_steps.iter().chain([view]).all(has_status("completed"))
        && listed_steps.len() + omitted_count == step_count
}

fn get_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
