//! Tracks the agent's tool calls, to complete its permission requests and to detect ungated actions.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::memory_quota::MemoryQuota;
use super::request_builder::{self, PathResolver};
use crate::agent::profile::Profile;
use crate::api::limits::MIB;
use crate::api::{Code, Kind, Result, limits};
use crate::gate::Request;
use crate::text;

const MAX_OPEN_CALL_COUNT: usize = 4096;
/// Maximum memory that all open calls may retain for their future permission requests.
const MAX_OPEN_CALL_BYTES: usize = 20 * MIB;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ToolCallStatus {
    /// The call is pending or in progress, or the update reports no known status.
    Started,
    Completed,
    Failed,
}

impl ToolCallStatus {
    pub(super) fn from_update(update: &Value) -> Self {
        match update["status"].as_str() {
            Some("completed") => Self::Completed,
            Some("failed") => Self::Failed,
            _ => Self::Started,
        }
    }

    /// Returns the name that a job event stores.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Completed => "completed",
            Self::Failed => "failed",
        }
    }
}

pub(super) struct ToolCallTracker<'a> {
    path_resolver: &'a PathResolver,
    profile: &'a dyn Profile,
    open_calls: HashMap<String, OpenCall>,
    quota: MemoryQuota,
}

#[derive(Clone, Default)]
pub(super) struct OpenCall {
    title: String,
    kind: Option<Kind>,
    command: Option<CommandDigest>,
    paths: Vec<String>,
    /// The `tool_call` fields that a permission request may omit, retained until that request arrives.
    announced_fields: Map<String, Value>,
    memory_bytes: usize,
    /// Whether the agent requested permission for the action that the call now describes.
    pub was_requested: bool,
    has_requests: bool,
    /// The number of other open calls with this ID. Older agents give parallel calls one ID.
    pub duplicate_id_count: usize,
    pub has_duplicate_id: bool,
    has_diff: bool,
    /// Whether the profile recognizes the latest `rawInput` as managing shells, which needs no grant.
    is_shell_management: bool,
}

#[derive(Clone)]
struct CommandDigest {
    digest: [u8; 32],
    preview: String,
}

/// The action that a grant covers, or for which a finished call needs a grant.
#[derive(Clone, PartialEq)]
pub(in crate::agent) enum GatedAction {
    Exempt,
    /// The digest of the command, if the agent reported a command.
    Command(Option<[u8; 32]>),
    Edit(Vec<PathBuf>),
}

impl GatedAction {
    pub(super) fn contains_path(&self, path: &Path) -> bool {
        matches!(self, Self::Edit(paths) if paths.iter().any(|edited_path| edited_path == path))
    }
}

impl<'a> ToolCallTracker<'a> {
    pub(super) fn new(path_resolver: &'a PathResolver, profile: &'a dyn Profile) -> Self {
        Self { path_resolver, profile, open_calls: HashMap::new(), quota: MemoryQuota::default() }
    }

    /// Returns the action that a grant for `request` covers. Only `fields` has the untruncated command.
    pub(super) fn build_granted_action(&self, request: &Request, fields: &Value) -> GatedAction {
        if request.is_edit() {
            GatedAction::Edit(request.iter_edited_paths().map(Into::into).collect())
        } else if request.kind == Kind::Execute || request.command.is_some() {
            GatedAction::Command(
                CommandDigest::from_tool_call(fields, self.path_resolver).map(|command| command.digest),
            )
        } else {
            GatedAction::Exempt
        }
    }

    /// Merges a `tool_call` or a `tool_call_update`.
    pub(super) fn update_call(&mut self, call_id: &str, mut fields: Value) -> Result<&OpenCall> {
        let call = self.open_calls.entry(call_id.into()).or_default();
        call.merge_fields(&fields, self.path_resolver, self.profile);
        // Content other than a diff is the tool's output, which can be the content of a file.
        if request_builder::iter_diffs(&fields).next().is_none() {
            fields["content"] = Value::Null;
        }
        for name in ["name", "rawInput", "locations", "content"] {
            if let Some(value) = fields.get_mut(name).filter(|value| !value.is_null()) {
                call.announced_fields.insert(name.into(), value.take());
            }
        }
        self.update_memory_usage(call_id)
    }

    /// Adds to a request's `fields` the values that only previous updates of the call stated.
    pub(super) fn complete_request_fields(
        &mut self,
        call_id: &str,
        fields: &mut Value,
        has_pending_request: bool,
    ) -> Result<()> {
        let call = self.open_calls.entry(call_id.into()).or_default();
        let announced_fields = std::mem::take(&mut call.announced_fields);
        let command = CommandDigest::from_tool_call(fields, self.path_resolver);
        let paths = request_builder::list_paths(fields);
        let is_same_action = call.is_same_action(command.as_ref(), &paths);
        if call.has_requests && (has_pending_request || command.is_some()) {
            call.duplicate_id_count += 1;
            call.has_duplicate_id = true;
        }
        call.has_requests = true;
        call.was_requested |= is_same_action;

        if is_same_action {
            call.fill_missing_fields(fields, announced_fields, command.is_some());
        } else if command.is_some()
            && !call.has_duplicate_id
            && let Some(announced_input) = announced_fields.get("rawInput")
            && let Some(input) = fields["rawInput"].as_object_mut()
        {
            // Differing input from the initial `tool_call` is not merged, but is shown to the approver.
            input.insert("announcedAs".into(), announced_input.clone());
        }
        // A request never overwrites the initial `tool_call`, or its grant could cover a different action.
        call.kind = call.kind.or(request_builder::parse_kind(fields));
        call.command = call.command.take().or(command);
        if call.paths.is_empty() {
            call.paths = paths;
        }
        self.update_memory_usage(call_id).map(drop)
    }

    /// Removes a finished call, and returns it merged with the `fields` of its last update.
    pub(super) fn finish_call(&mut self, call_id: &str, fields: &Value) -> OpenCall {
        let mut call = self.open_calls.remove(call_id).unwrap_or_default();
        self.quota.release_bytes(std::mem::take(&mut call.memory_bytes));
        call.announced_fields.clear();
        if call.duplicate_id_count > 0 {
            let remaining_call = OpenCall { duplicate_id_count: call.duplicate_id_count - 1, ..call.clone() };
            self.open_calls.insert(call_id.into(), remaining_call);
        }
        call.merge_fields(fields, self.path_resolver, self.profile);
        call
    }

    pub(super) fn is_call_open(&self, call_id: &str) -> bool {
        self.open_calls.contains_key(call_id)
    }

    /// Returns whether an announced edit or command has no permission request yet.
    pub(super) fn has_unrequested_call(&self) -> bool {
        self.open_calls.values().any(|call| {
            !call.has_requests && (call.command.is_some() || call.kind.is_some_and(Kind::changes_files))
        })
    }

    fn update_memory_usage(&mut self, call_id: &str) -> Result<&OpenCall> {
        let call_count = self.open_calls.len();
        let call = self.open_calls.entry(call_id.into()).or_default();
        let other_call_bytes = self.quota.get_used_bytes() - call.memory_bytes;
        call.memory_bytes = call_id.len()
            + call.announced_fields.values().map(estimate_memory_bytes).sum::<usize>()
            + call.paths.iter().map(|path| path.len() + 32).sum::<usize>();
        if call_count > MAX_OPEN_CALL_COUNT
            || other_call_bytes + call.memory_bytes > MAX_OPEN_CALL_BYTES
            || !self.quota.try_set_usage(other_call_bytes + call.memory_bytes)
        {
            let limit = format!(
                "{MAX_OPEN_CALL_COUNT} unfinished tool calls, or {} MiB in total",
                MAX_OPEN_CALL_BYTES / MIB
            );
            return Err(Code::ProtocolError.error(format!("The agent exceeded the limit of {limit}.")));
        }
        Ok(call)
    }
}

impl OpenCall {
    /// Returns whether a request for `command` and `paths` describes the action in the initial `tool_call`.
    fn is_same_action(&self, command: Option<&CommandDigest>, paths: &[String]) -> bool {
        if let (Some(requested), Some(announced)) = (command, &self.command) {
            return requested.digest == announced.digest;
        }
        paths.is_empty()
            || self.paths.is_empty()
            || self.paths.iter().any(|announced| paths.iter().any(|requested| requested.ends_with(announced)))
    }

    fn fill_missing_fields(
        &self,
        fields: &mut Value,
        mut announced_fields: Map<String, Value>,
        has_command: bool,
    ) {
        if request_builder::has_diff(fields) {
            announced_fields.remove("content");
        }
        // Copilot reports only in the initial `tool_call` that a command runs in the background.
        if has_command
            && let Some(Value::Object(input)) = fields.get_mut("rawInput")
            && let Some(Value::Object(announced_input)) = announced_fields.get_mut("rawInput")
        {
            for (name, value) in std::mem::take(announced_input) {
                input.entry(name).or_insert(value);
            }
        }
        announced_fields.insert("title".into(), json!(self.title));
        if let Some(kind) = self.kind {
            announced_fields.insert("kind".into(), json!(kind));
        }
        for (name, value) in announced_fields {
            if fields[&name].is_null() {
                fields[name] = value;
            }
        }
    }

    fn merge_fields(&mut self, fields: &Value, path_resolver: &PathResolver, profile: &dyn Profile) {
        if let Some(title) = fields["title"].as_str() {
            self.title = text::truncate_middle(title, limits::MAX_TITLE_BYTES);
        }
        self.has_diff |= request_builder::has_diff(fields);
        if !fields["rawInput"].is_null() {
            self.is_shell_management = profile.is_shell_management(&fields["rawInput"]);
        }
        self.kind = request_builder::parse_kind(fields).or(self.kind);
        if let Some(command) = CommandDigest::from_tool_call(fields, path_resolver) {
            self.was_requested &=
                self.command.as_ref().is_none_or(|previous| previous.digest == command.digest);
            self.command = Some(command);
        }
        let paths = request_builder::list_paths(fields);
        if !paths.is_empty() {
            self.was_requested &= paths.iter().all(|path| self.paths.contains(path));
            self.paths = paths;
        }
    }

    /// Returns the action that a grant must cover. A call that states no `kind` is classified by its diff or command.
    pub(super) fn build_gated_action(&self, path_resolver: &PathResolver) -> GatedAction {
        match (self.kind, &self.command) {
            (kind, _) if kind.map_or(self.has_diff, Kind::changes_files) => {
                let resolve_path = |path: &String| {
                    path_resolver
                        .resolve_targets(path)
                        .unwrap_or_default()
                        .into_iter()
                        .map(|target| target.resolved_path)
                };
                GatedAction::Edit(self.paths.iter().flat_map(resolve_path).collect())
            }
            (Some(Kind::Execute) | None, Some(command)) => GatedAction::Command(Some(command.digest)),
            (Some(Kind::Execute), None) if !self.is_shell_management => GatedAction::Command(None),
            _ => GatedAction::Exempt,
        }
    }

    /// Summarizes the call by its command or paths. Falls back to the title that the agent reported.
    pub(super) fn format_summary(&self, path_resolver: &PathResolver) -> String {
        let format_relative_path =
            |path: &String| Path::new(path).trim_prefix(&path_resolver.workspace).display().to_string();
        let kind = text::get_wire_name(&self.kind.unwrap_or_default());
        match &self.command {
            Some(command) => format!("{kind} `{}`", command.preview),
            None if self.paths.is_empty() => format!("{kind}: {}", self.title),
            None => format!(
                "{kind} `{}`",
                text::truncate_middle(
                    &self.paths.iter().map(format_relative_path).collect::<Vec<_>>().join(", "),
                    limits::MAX_TITLE_BYTES
                )
            ),
        }
    }
}

impl CommandDigest {
    /// Ignores a leading `cd`: Copilot reports `cd WORKSPACE && make`, but requests permission for `make`.
    fn from_tool_call(fields: &Value, path_resolver: &PathResolver) -> Option<Self> {
        let full_command = request_builder::parse_command(fields)?;
        let mut command = full_command.trim();
        while let Some(rest) = strip_redundant_cd(command, path_resolver) {
            command = rest.trim_start();
        }
        Some(Self {
            digest: Sha256::digest(command).into(),
            preview: text::truncate_middle(command, limits::MAX_TITLE_BYTES),
        })
    }
}

/// Returns the rest of `command` if it starts with a `cd` to a literal path that resolves to the workspace.
fn strip_redundant_cd<'a>(command: &'a str, path_resolver: &PathResolver) -> Option<&'a str> {
    let arguments = command.strip_prefix("cd")?.strip_prefix([' ', '\t'])?;
    let separator_offset =
        text::take_prefix(arguments, 4096).find(['&', ';', '|', '$', '`', '\n', '<', '>'])?;
    let rest = arguments[separator_offset..]
        .strip_prefix("&&")
        .or(arguments[separator_offset..].strip_prefix(';'))?;
    let [directory] = &shlex::split(&arguments[..separator_offset])?[..] else { return None };
    path_resolver
        .resolve_targets(directory)
        .ok()?
        .iter()
        .any(|target| target.resolved_path == path_resolver.workspace)
        .then_some(rest)
}

/// Estimates the memory usage of `value` in bytes, including the overhead of each JSON node.
fn estimate_memory_bytes(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(estimate_memory_bytes).sum(),
            Value::Object(members) => {
                members.iter().map(|(name, member)| 64 + name.len() + estimate_memory_bytes(member)).sum()
            }
            _ => 0,
        }
}
