//! The MCP tools. Each has an argument struct that implements [`ToolHandler`], and an entry in a table below.
//!
//! Handlers destructure their arguments without `..`, so that an unhandled argument does not compile.
//! Every word of a description is added to the lead's context, so descriptions must stay short.

mod apply;
mod conversation;
mod decide;
mod delegate;
mod lifecycle;
mod list;
mod memory;
mod read;
mod run_plan;
mod start;

use futures::future::BoxFuture;
use rmcp::model::ToolAnnotations;
use serde_json::Value;

use super::arguments::{ArgumentSpec, ToolArguments, build_input_schema, parse_arguments};
use super::call::{CallContext, ToolReply};
use crate::api::{Code, Result};

const WAIT_DESCRIPTION: &str = "Default 25000";
const FILES_DESCRIPTION: &str = "The only files, directories or globs it may use";
const DIFF_DESCRIPTION: &str = "Attach: uncommitted, a git revision or range, or a staged jobId";
const REQUEST_ID_DESCRIPTION: &str = "Makes a retry return the same job";
const SHARING_DESCRIPTION: &str = "Whether this may be sent to the provider";

const CORE_TOOLS: &[ToolDescriptor] = &[
    ToolDescriptor::new::<start::StartArguments>(),
    ToolDescriptor::new::<conversation::StatusArguments>(),
    ToolDescriptor::new::<decide::DecideArguments>(),
    ToolDescriptor::new::<lifecycle::CancelArguments>(),
    ToolDescriptor::new::<lifecycle::CloseSessionArguments>(),
    ToolDescriptor::new::<read::ReadArguments>(),
    ToolDescriptor::new::<conversation::SteerArguments>(),
    ToolDescriptor::new::<apply::ApplyArguments>(),
    ToolDescriptor::new::<delegate::DelegateArguments>(),
    ToolDescriptor::new::<list::ListArguments>(),
];

const EXTENDED_TOOLS: &[ToolDescriptor] = &[
    ToolDescriptor::new::<delegate::OrchestrateArguments>(),
    ToolDescriptor::new::<run_plan::RunPlanArguments>(),
    ToolDescriptor::new::<memory::MemoryArguments>(),
    ToolDescriptor::new::<delegate::FeedbackArguments>(),
    ToolDescriptor::new::<lifecycle::ForgetArguments>(),
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Toolsets {
    /// The tools that start and supervise jobs
    Core,
    /// Also delegation trees, plans, memory, feedback and job deletion
    All,
}

pub(super) trait ToolHandler: ToolArguments + Send + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const EFFECT: ToolEffect;
    /// Whether the reply is a job's first view, which also names its agent, sandbox and route.
    const STARTS_JOB: bool = false;
    /// The default of `waitMs`. Codex's code mode yields to its model after 30 s.
    const DEFAULT_WAIT_MS: u64 = 25_000;
    /// The next step for each error code, which is appended to the error message.
    const HINTS: &[(Code, &str)] = &[];

    fn handle_call(self, context: &CallContext<'_>) -> impl Future<Output = Result<ToolReply>> + Send;

    /// Whether the call only reads jobs or sessions, so that an enclosing project can serve it.
    fn is_history_query(&self) -> bool {
        false
    }
}

/// The side effect of a tool, which determines its annotations.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ToolEffect {
    ReadOnly,
    /// Sends a prompt to a model. The gate evaluates every resulting action.
    SendsPrompt,
    /// Approves an edit or a command.
    AllowsActions,
    /// Changes the project's files or its memory.
    WritesProject,
    /// Adds a record to the store, and replaces nothing.
    AppendsRecord,
    /// Terminates work irreversibly.
    EndsWork,
}

/// The type-erased form of a [`ToolHandler`].
pub(super) struct ToolDescriptor {
    pub name: &'static str,
    pub argument_specs: &'static [ArgumentSpec],
    pub starts_job: bool,
    pub default_wait_ms: u64,
    /// Runs the tool with validated arguments.
    pub handler: for<'a> fn(&'a CallContext<'a>, Value) -> BoxFuture<'a, Result<ToolReply>>,
    description: &'static str,
    effect: ToolEffect,
    hints: &'static [(Code, &'static str)],
    #[cfg(test)]
    check_arguments: fn(Value) -> Result<()>,
}

impl Toolsets {
    pub(crate) fn list_read_only_names(self) -> Vec<&'static str> {
        self.iter_tools().filter(|tool| tool.effect == ToolEffect::ReadOnly).map(|tool| tool.name).collect()
    }

    pub(super) fn iter_tools(self) -> impl Iterator<Item = &'static ToolDescriptor> {
        CORE_TOOLS.iter().chain(if self == Self::All { EXTENDED_TOOLS } else { &[] })
    }
}

impl ToolDescriptor {
    const fn new<T: ToolHandler>() -> Self {
        Self {
            name: T::NAME,
            argument_specs: T::SPECS,
            starts_job: T::STARTS_JOB,
            default_wait_ms: T::DEFAULT_WAIT_MS,
            handler: |context, arguments| {
                Box::pin(async move { context.dispatch_call(parse_arguments::<T>(arguments)?).await })
            },
            description: T::DESCRIPTION,
            effect: T::EFFECT,
            hints: T::HINTS,
            #[cfg(test)]
            check_arguments: |arguments| parse_arguments::<T>(arguments).map(drop),
        }
    }

    pub(super) fn is_destructive(&self) -> bool {
        matches!(self.effect, ToolEffect::AllowsActions | ToolEffect::WritesProject | ToolEffect::EndsWork)
    }

    /// Returns the lead's next step after this tool failed with `code`. Lower layers do not name MCP tools.
    pub(super) fn find_hint(&self, code: Code) -> Option<&'static str> {
        match code {
            Code::UnknownJob => Some("copilot_list lists the jobs."),
            Code::UnknownApproval => Some("copilot_status lists the pending approvals."),
            _ => self.hints.iter().find(|(hint_code, _)| *hint_code == code).map(|(_, hint)| *hint),
        }
    }

    /// Builds the tool's entry in `tools/list`.
    pub(super) fn build_definition(&self) -> rmcp::model::Tool {
        let annotations = ToolAnnotations::new()
            .read_only(self.effect == ToolEffect::ReadOnly)
            .destructive(self.is_destructive())
            .open_world(matches!(self.effect, ToolEffect::SendsPrompt | ToolEffect::AllowsActions));
        rmcp::model::Tool::new(self.name, self.description, build_input_schema(self.argument_specs))
            .with_annotations(annotations)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;
    use crate::mcp::arguments::{ArgumentType, validate_arguments};

    fn list_sample_values(value_type: ArgumentType) -> Vec<Value> {
        match value_type {
            ArgumentType::Text => vec![json!("a")],
            ArgumentType::Lines => vec![json!("a"), json!(["a", "b"])],
            ArgumentType::Integer { .. } => vec![json!(0), json!("7"), json!(1e30)],
            ArgumentType::Boolean => vec![json!(true), json!("false")],
            ArgumentType::List | ArgumentType::Selection => vec![json!(["a"]), json!(r#"["a"]"#)],
            ArgumentType::Files => vec![json!({"read": ["a"], "write": "[\"b\"]", "root": null})],
            ArgumentType::Choice(choices) => choices.iter().map(|name| json!(name.to_uppercase())).collect(),
        }
    }

    #[test]
    fn argument_structs_deserialize_every_value_that_passes_validation() {
        for tool in Toolsets::All.iter_tools() {
            let specs = tool.argument_specs;
            let defaults: Map<_, _> = specs
                .iter()
                .map(|spec| (spec.name.into(), list_sample_values(spec.value_type).remove(0)))
                .collect();
            for spec in specs {
                for value in list_sample_values(spec.value_type) {
                    let mut arguments = defaults.clone();
                    arguments[spec.name] = value.clone();
                    let result =
                        validate_arguments(specs, tool.name, arguments).and_then(tool.check_arguments);
                    assert_eq!(result, Ok(()), "{} {}={value}", tool.name, spec.name);
                }
            }
        }
    }
}
