//! Runs the user's hooks: programs that receive JSON on stdin and have a timeout.

use std::io;
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::async_support::run_blocking;
use super::context::RuntimeContext;
use crate::api::{Code, Result, limits};
use crate::config::{Hook, HookEvent};
use crate::os::files;
use crate::os::process::{ProcessError, ProcessOptions, run_process};
use crate::text;

const MAX_CONCURRENT_NOTIFICATIONS: usize = 4;
/// Notifications that exceed this limit are dropped.
const MAX_QUEUED_NOTIFICATION_COUNT: u32 = 256;
const MAX_OUTPUT_BYTES: u64 = 64 * limits::KIB as u64;

#[derive(Debug, thiserror::Error)]
enum HookError {
    #[error("The program `{program}` is not on PATH.")]
    NotFound { program: String },
    #[error("The program `{program}` could not start: {source}.")]
    Spawn { program: String, source: io::Error },
    #[error("Cannot read the hook's output: {0}.")]
    Io(io::Error),
    #[error("The hook exited with {status}. {output}")]
    Failed { status: ExitStatus, output: String },
    #[error("The hook timed out after {seconds} s. Increase hooks.timeout_seconds.")]
    TimedOut { seconds: u64 },
}

/// The meaning of a `route` hook's output.
#[derive(Debug, PartialEq)]
enum RouteOutput {
    Model(String),
    NoPreference,
    Invalid,
}

/// Runs the hooks that only notify. They run in the background, and cannot affect a job.
#[derive(Clone)]
pub(super) struct HookNotifier {
    context: Arc<RuntimeContext>,
    queue_permits: Arc<Semaphore>,
    run_permits: Arc<Semaphore>,
}

impl HookNotifier {
    pub(super) fn new(context: Arc<RuntimeContext>) -> Self {
        Self {
            context,
            queue_permits: Arc::new(Semaphore::new(MAX_QUEUED_NOTIFICATION_COUNT as usize)),
            run_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_NOTIFICATIONS)),
        }
    }

    /// Queues each of `hooks` that is configured for `event`.
    pub(super) fn notify_hooks(&self, hooks: &[Hook], event: HookEvent, build_input: impl Fn() -> Value) {
        for hook in hooks.iter().filter(|hook| hook.event == event) {
            let Ok(queue_permit) = self.queue_permits.clone().try_acquire_owned() else {
                let name = text::get_wire_name(&event);
                tracing::warn!(
                    "the {name} hook was not run: {MAX_QUEUED_NOTIFICATION_COUNT} notifications are already queued"
                );
                return;
            };
            let notification = self.clone().run_notification(hook.clone(), build_input());
            tokio::spawn(async move {
                notification.await;
                drop(queue_permit);
            });
        }
    }

    pub(super) async fn wait_until_idle(&self) {
        _ = self.queue_permits.acquire_many(MAX_QUEUED_NOTIFICATION_COUNT).await;
    }

    async fn run_notification(self, hook: Hook, input: Value) {
        let _run_permit = self.run_permits.acquire().await;
        // The configuration may have become untrusted since the job started.
        let context = self.context.clone();
        let snapshot = run_blocking(move || context.config_reloader.load_snapshot()).await;
        if snapshot.is_ok_and(|snapshot| snapshot.config.hooks.contains(&hook))
            && let Err(error) = run_hook(&self.context, &hook, input).await
        {
            tracing::warn!("the {} hook failed. {error}", text::get_wire_name(&hook.event));
        }
    }
}

/// Runs the `pre_task` hooks, which can reject the start, and then the `route` hooks.
/// Returns the last model that a `route` hook names.
pub(super) async fn run_start_hooks(
    context: &RuntimeContext,
    hooks: &[Hook],
    input: Value,
) -> Result<Option<String>> {
    for hook in hooks.iter().filter(|hook| hook.event == HookEvent::PreTask) {
        if let Err(error) = run_hook(context, hook, input.clone()).await {
            return Err(Code::Refused.error(format!("The pre_task hook rejected the job. {error}")));
        }
    }
    let mut model = None;
    for hook in hooks.iter().filter(|hook| hook.event == HookEvent::Route) {
        match run_hook(context, hook, input.clone()).await.map(|output| parse_route_output(&output)) {
            Ok(RouteOutput::Model(name)) => model = Some(name),
            Ok(RouteOutput::NoPreference) => {}
            Ok(RouteOutput::Invalid) => {
                tracing::warn!("invalid route hook output: expected a model name or {{\"model\": …}}");
            }
            Err(error) => tracing::warn!("the route hook failed. {error}"),
        }
    }
    Ok(model)
}

fn parse_route_output(output: &str) -> RouteOutput {
    let output = output.trim();
    match serde_json::from_str::<Value>(output) {
        Ok(Value::Object(fields)) => match fields.get("model") {
            Some(Value::String(name)) => RouteOutput::Model(name.clone()),
            _ => RouteOutput::NoPreference,
        },
        Ok(Value::Null) => RouteOutput::NoPreference,
        Ok(Value::String(name)) => RouteOutput::Model(name),
        _ if output.is_empty() => RouteOutput::NoPreference,
        _ if output.contains(char::is_whitespace) => RouteOutput::Invalid,
        _ => RouteOutput::Model(output.into()),
    }
}

/// Returns the hook's stdout.
async fn run_hook(context: &RuntimeContext, hook: &Hook, mut input: Value) -> Result<String, HookError> {
    let project_root = &context.directories.project;
    input["event"] = json!(hook.event);
    input["projectRoot"] = project_root.to_string_lossy().into();
    context.masker.mask_json(&mut input);
    let input_line = format!("{input}\n");

    let program = hook.command[0].clone();
    let path =
        if program.contains('/') { Some(project_root.join(&program)) } else { files::find_on_path(&program) };
    let Some(path) = path else { return Err(HookError::NotFound { program }) };
    let mut command = Command::new(path);
    command.args(&hook.command[1..]).current_dir(project_root);
    let options = ProcessOptions {
        input: Some(input_line.as_bytes()),
        max_output_bytes: MAX_OUTPUT_BYTES,
        should_create_process_group: true,
        ..ProcessOptions::with_timeout(hook.timeout)
    };
    let output = run_process(&mut command, options).await.map_err(|error| match error {
        ProcessError::Spawn(source) => HookError::Spawn { program, source },
        ProcessError::Io(source) => HookError::Io(source),
        ProcessError::TimedOut(timeout) => HookError::TimedOut { seconds: timeout.as_secs() },
    })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy_owned(output.stdout));
    }
    let diagnostics =
        String::from_utf8_lossy_owned(if output.stderr.is_empty() { output.stdout } else { output.stderr });
    let diagnostics = context.masker.mask_text(diagnostics.trim());
    Err(HookError::Failed {
        status: output.status,
        output: text::truncate_middle(&diagnostics, limits::MAX_ERROR_MESSAGE_BYTES / 2),
    })
}
