//! The actions of a lead, independent of the host.

use copilot_supervisor::fixture::host::McpHost;
use serde_json::{Value, json};

use crate::support::{LONG_WAIT_MS, build_decision_arguments, merge_json};

/// Abstracts the host, so that one scenario runs under both the scripted host and the real hosts.
/// Each method returns the job's view once the job is blocked or has terminated, or else the tool error.
pub trait LeadActions {
    fn call_tool_for_json(&mut self, tool: &str, arguments: Value) -> Value;

    fn start_job(&mut self, prompt: &str) -> Value {
        self.call_and_wait("copilot_start", json!({"prompt": prompt}))
    }

    fn send_follow_up(&mut self, job: &Value, prompt: &str) -> Value {
        self.call_and_wait("copilot_start", json!({"prompt": prompt, "sessionId": job["sessionId"]}))
    }

    /// Approves the first request in the view.
    fn approve_request(&mut self, job: &Value) -> Value {
        self.call_and_wait("copilot_decide", build_decision_arguments(job, "approve"))
    }

    /// Denies the first request in the view.
    fn deny_request(&mut self, job: &Value, reason: &str) -> Value {
        self.call_and_wait(
            "copilot_decide",
            merge_json(build_decision_arguments(job, "deny"), json!({"reason": reason})),
        )
    }

    fn get_status(&mut self, job: &Value) -> Value {
        self.call_and_wait("copilot_status", json!({"jobId": job["jobId"]}))
    }

    /// Returns the first page of the job's events.
    fn read_events(&mut self, job: &Value) -> Vec<Value> {
        let page = self.call_tool_for_json("copilot_read", json!({"jobId": job["jobId"], "part": "events"}));
        let lines = page["text"].as_str().unwrap().lines();
        lines.filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    fn close_session(&mut self, job: &Value) {
        let reply = self.call_tool_for_json("copilot_close_session", json!({"sessionId": job["sessionId"]}));
        assert_eq!(reply["closed"], true, "{reply}");
    }

    fn call_and_wait(&mut self, tool: &str, arguments: Value) -> Value {
        let mut view = self.call_tool_for_json(tool, merge_json(arguments, json!({"waitMs": LONG_WAIT_MS})));
        for _ in 0..4 {
            if view["status"] != "running" {
                return view;
            }
            view = self.call_tool_for_json(
                "copilot_status",
                json!({"jobId": view["jobId"], "waitMs": LONG_WAIT_MS}),
            );
        }
        panic!("the job neither asks nor ends: {view}");
    }
}

impl LeadActions for McpHost {
    fn call_tool_for_json(&mut self, tool: &str, arguments: Value) -> Value {
        self.call_tool(tool, arguments).unwrap().json
    }
}

#[track_caller]
pub fn get_only_approval(job: &Value) -> &Value {
    assert_eq!(job["approvals"].as_array().map(Vec::len), Some(1), "{job}");
    &job["approvals"][0]
}

#[track_caller]
pub fn assert_completed(job: &Value) {
    assert_eq!(job["status"], "completed", "{job}");
}

/// Asserts that the job completed, and returns its final message.
#[track_caller]
pub fn get_completed_text(job: &Value) -> &str {
    assert_completed(job);
    job["result"]["text"].as_str().unwrap_or_default()
}
