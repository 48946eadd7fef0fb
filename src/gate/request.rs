//! An immutable snapshot of an agent's permission request.

use std::path::{Path, PathBuf};

use crate::api::{ApprovalId, ApprovalView, Kind, Needs, Risk, limits};
use crate::text;

#[derive(Clone, Debug, Default, PartialEq)]
#[doc(hidden)]
pub struct Request {
    pub source: RequestSource,
    pub kind: Kind,
    /// The agent's description of the action. No decision depends on this field.
    pub title: String,
    /// The tool's name, if the agent's program reports it.
    pub tool: Option<String>,
    pub url: Option<String>,
    pub command: Option<String>,
    pub is_background: bool,
    pub targets: Vec<Target>,
    /// The source path of a move.
    pub move_source: Option<Target>,
    pub diff: Option<String>,
    pub deletes_file: bool,
    /// Whether the diff shows a new file although the file exists.
    pub overwrites_file: bool,
    /// The JSON of any input that the other fields do not cover.
    pub input: Option<String>,
    /// Whether part of the request could not be parsed. No rule may allow such a request.
    pub is_opaque: bool,
    /// Whether a displayed text field was truncated.
    pub is_truncated: bool,
    pub can_allow_once: bool,
    pub risks: Vec<Risk>,
    /// Whether only the human may approve the request. The lead may still deny it.
    pub needs_human: bool,
    /// The reason that the policy requires a decision, if a rule specifies a reason.
    pub ask_reason: Option<String>,
    /// For a command in a staged copy, a prefix of the list of changed files.
    pub changed_files: Vec<String>,
    pub omitted_changed_file_count: usize,
    /// The complete request as JSON, including the fields from the tool call's previous updates.
    pub raw_json: String,
}

/// The channel through which a request arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[doc(hidden)]
pub enum RequestSource {
    /// An ACP permission request, whose response has no field for a reason.
    #[default]
    Acp,
    /// The supervisor's hook in the agent, which returns a denial's reason immediately.
    Hook,
    /// A call of a tool that the supervisor provides or forwards.
    Tool,
    /// A file write by a plan, swarm or loop rather than by an agent.
    Group,
}

// Each match is exhaustive, so that a new source does not compile until every predicate handles it.
impl RequestSource {
    /// Whether the answer to a request can carry the reason for a denial.
    pub fn can_deliver_reason(self) -> bool {
        match self {
            Self::Acp => false,
            Self::Hook | Self::Tool | Self::Group => true,
        }
    }

    /// Whether the supervisor created the request without the agent asking for permission.
    pub fn is_implicit(self) -> bool {
        match self {
            Self::Hook | Self::Group => true,
            Self::Acp | Self::Tool => false,
        }
    }

    /// Whether the supervisor itself forwards the call, so that `tool` has the trusted form `SERVER/TOOL`.
    pub fn is_tool_call(self) -> bool {
        match self {
            Self::Tool => true,
            Self::Acp | Self::Hook | Self::Group => false,
        }
    }

    /// Whether a search from this source is known to skip secret files.
    pub fn should_skip_secret_files(self) -> bool {
        match self {
            Self::Hook => true,
            Self::Acp | Self::Tool | Self::Group => false,
        }
    }
}

/// A path that a request accesses.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// The absolute form of the agent's path, with symlinks unresolved.
    pub requested_path: PathBuf,
    /// `requested_path` with symlinks resolved.
    pub resolved_path: PathBuf,
    /// `resolved_path`, relative to the workspace if inside the workspace.
    pub display_path: PathBuf,
    pub is_directory: bool,
    /// For an edit, the file's state when the request arrived.
    pub fingerprint: Option<Fingerprint>,
}

/// The digest of a file's content, or the file's absence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fingerprint {
    Absent,
    Present([u8; 32]),
}

impl From<Option<[u8; 32]>> for Fingerprint {
    fn from(digest: Option<[u8; 32]>) -> Self {
        digest.map_or(Self::Absent, Self::Present)
    }
}

impl Target {
    pub fn new(
        requested_path: PathBuf,
        is_directory: bool,
        resolved_path: PathBuf,
        workspace: &Path,
    ) -> Self {
        let display_path = resolved_path.trim_prefix(workspace).to_owned();
        Self { requested_path, resolved_path, display_path, is_directory, fingerprint: None }
    }

    pub fn is_in_workspace(&self) -> bool {
        self.display_path.is_relative()
    }
}

impl Request {
    /// A request with a diff is an edit, regardless of the reported kind.
    pub fn is_edit(&self) -> bool {
        self.kind.changes_files() || self.diff.is_some()
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self.kind, Kind::Read | Kind::Search) && self.diff.is_none() && self.command.is_none()
    }

    pub fn iter_targets(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().chain(&self.move_source)
    }

    pub fn iter_edited_paths(&self) -> impl Iterator<Item = &Path> {
        let edited_targets = if self.is_edit() { Some(self.iter_targets()) } else { None };
        edited_targets.into_iter().flatten().map(|target| target.resolved_path.as_path())
    }

    /// Formats a short description of the request for messages.
    pub fn format_summary(&self) -> String {
        let paths: Vec<_> = self.iter_targets().map(|target| target.display_path.to_string_lossy()).collect();
        let subject = match &self.command {
            Some(command) => command,
            None if self.source.is_tool_call() => &format!(
                "{} {}",
                self.tool.as_deref().unwrap_or_default(),
                self.input.as_deref().unwrap_or_default()
            ),
            None if paths.is_empty() => self.input.as_ref().unwrap_or(&self.title),
            None => &paths.join(", "),
        };
        format!(
            "{} `{}`",
            text::get_wire_name(&self.kind),
            text::truncate_middle(subject, limits::MAX_TITLE_BYTES)
        )
    }
}

impl ApprovalView {
    /// Builds the view of `request`, without `from` and `expires_in`.
    pub fn new(id: ApprovalId, request: &Request) -> Self {
        let format_path = |target: &Target| match target.display_path.to_string_lossy() {
            path if path.is_empty() => ".".to_owned(),
            path => path.into_owned(),
        };
        let parse_input =
            |input: &String| serde_json::from_str(input).unwrap_or_else(|_| input.as_str().into());
        Self {
            id,
            from: None,
            kind: request.kind,
            title: request.title.clone(),
            // The tool's name adds no information to an edit or a command.
            tool: if request.is_edit() || request.command.is_some() { None } else { request.tool.clone() },
            command: request.command.clone(),
            background: request.is_background,
            paths: request.targets.iter().map(format_path).collect(),
            source: request.move_source.as_ref().map(format_path),
            deletes: request.deletes_file,
            overwrites: request.overwrites_file,
            diff: request.diff.clone(),
            input: request.input.as_ref().map(parse_input),
            risks: request.risks.clone(),
            needs: request.needs_human.then_some(Needs::Human),
            why: request.ask_reason.clone(),
            changed_files: request.changed_files.clone(),
            more_changed_files: request.omitted_changed_file_count,
            truncated: request.is_truncated,
            expires_in: None,
        }
    }
}
