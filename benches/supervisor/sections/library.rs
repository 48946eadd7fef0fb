//! Times the library's main calls in this process, at the base project size and at ten times that size.

use std::fmt::Debug;
use std::sync::Arc;

use copilot_supervisor::{
    Access, ApprovalView, BoxFuture, Choice, Decider, Delegation, Delivery, Disposal, JobId, JobView,
    Message, Part, Progress, Reader, Status, Supervisor, Task, Tool, ToolSpec,
};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::Result;
use crate::harness::project::{EDIT_MARKER, PopulatedProject};
use crate::harness::scaling::CallTimings;
use crate::harness::{project, scaling};
use crate::report::Row;

struct LibraryScenario<'a> {
    project: &'a PopulatedProject,
    timings: &'a mut CallTimings,
    runtime: &'a Runtime,
}

/// A tool that returns its `text` argument.
struct RepeatTool;

pub fn measure_library() -> Result<Vec<Row>> {
    scaling::measure_scaling("Library: ", |project, timings| {
        let runtime = &project::create_runtime()?;
        let _runtime_guard = runtime.enter();
        let mut opened = None;
        // `open` does not access the store, so the measurement includes the first query.
        let open = || Ok(runtime.block_on(opened.insert(project.open_supervisor()?).jobs(None, 1))?.len());
        timings.time_call("open", open, |listed| *listed == 1)?;
        let supervisor = &opened.ok_or("`Supervisor::open` was not called")?;
        let mut scenario = LibraryScenario { project, timings, runtime };
        let scenario_result =
            scenario.time_job_calls(supervisor).and_then(|()| scenario.time_staged_job(supervisor));
        let shut_down = async {
            supervisor.shut_down().await;
            Ok(supervisor.start(Task::new("Too late.")).await)
        };
        scenario_result
            .and(scenario.time_call("shut_down", shut_down, |late_start| late_start.is_err()).map(drop))
    })
}

impl LibraryScenario<'_> {
    fn time_call<T: Debug>(
        &mut self,
        name: &str,
        call: impl Future<Output = copilot_supervisor::Result<T>>,
        is_expected: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        self.timings.time_call(name, || Ok(self.runtime.block_on(call)?), is_expected)
    }

    fn time_job_calls(&mut self, supervisor: &Supervisor) -> Result<()> {
        let project = self.project;
        let request_count = self.project.size.request_count;
        let output = self.project.build_expected_output();
        // A supervisor's first job also probes the sandbox, so it is not timed.
        self.runtime.block_on(supervisor.run(Task::new("Hello."), approve_request))?;
        let task = Task::new(project.build_prompt([project.build_parallel_requests()]));
        let job = &self.runtime.block_on(supervisor.start(task))?;
        self.time_call("supervise", supervisor.supervise(job, approve_request), |view| {
            has_approved(view, request_count)
        })?;
        self.time_call("progress", supervisor.progress(job).try_collect(), |updates: &Vec<_>| {
            let text = |update: &Progress| if let Progress::Text(text) = update { text.len() } else { 0 };
            updates.iter().map(text).sum::<usize>() == output.len()
        })?;
        self.time_call("whole", supervisor.whole(job, Part::Output), |text| *text == output)?;

        let call = json!({"action": "tool", "name": "repeat", "arguments": {"text": "Again."}});
        let task = Task {
            tools: vec![Arc::new(RepeatTool)],
            ..Task::new(project.build_prompt(vec![call; request_count]))
        };
        self.time_call("run with a Tool", supervisor.run(task, approve_request), |view| {
            has_approved(view, request_count)
        })?;

        let task = json!({"action": "hang"}).to_string();
        let review = Delegation {
            task,
            context: Some(project.build_text()),
            diff: Some("uncommitted".into()),
            ..Delegation::default()
        };
        let is_briefed = |task: &Task| {
            task.briefing.as_ref().is_some_and(|text| text.contains(project.build_text().trim()))
        };
        let task = self.time_call("Delegation::into_task", review.into_task(supervisor), is_briefed)?;
        let runtime = self.runtime;
        let is_running = |job: &JobId| runtime.block_on(supervisor.activity(job)).is_some();
        let started = self.time_call("start with a diff", supervisor.start(task), is_running)?;
        let message = Message { text: project.build_message(), question: None };
        self.time_call("tell", supervisor.tell(&started, message, Decider::Lead), |delivery| {
            *delivery != Delivery::Answer
        })?;
        let cancel = supervisor.cancel(&started, Reader::Passing);
        self.time_call("cancel", cancel, |view| view.status == Status::Cancelled).map(drop)
    }

    fn time_staged_job(&mut self, supervisor: &Supervisor) -> Result<()> {
        let project = self.project;
        let task = Task { access: Some(Access::Staged), ..Task::new(project.build_edit_prompt(EDIT_MARKER)) };
        let view = self.time_call("run staged", supervisor.run(task, approve_request), |view| {
            view.status == Status::Completed
        })?;
        let job = &view.job_id;
        let review = self
            .time_call("review", supervisor.review(job), |review| project.contains_all_edits(&review.text))?;
        let apply = Disposal {
            hash: Some(review.change_set_hash),
            paths: Vec::new(),
            discards: false,
            by: Decider::Lead,
        };
        self.time_call("dispose", supervisor.dispose(job, apply), |_| project.has_edits())?;
        let directory = supervisor.setup().directories.get_session_directory(&view.session_id);
        self.time_call("close_session", supervisor.close_session(&view.session_id), |()| !directory.exists())
    }
}

impl Tool for RepeatTool {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("repeat", "Repeats a text", json!({"type": "object"}))
    }

    fn call(&self, _: JobId, arguments: Value) -> BoxFuture<'_, copilot_supervisor::Result<String>> {
        Box::pin(async move { Ok(arguments["text"].to_string()) })
    }
}

fn approve_request(_: &ApprovalView) -> Choice {
    Choice::Approve
}

fn has_approved(view: &JobView, request_count: usize) -> bool {
    view.status == Status::Completed
        && view.result.as_ref().is_some_and(|result| result.approved as usize == request_count)
}
