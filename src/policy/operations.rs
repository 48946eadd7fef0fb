//! Splits a request into the operations that rules match: commands, path accesses and other calls.

use std::borrow::Cow;
use std::path::Path;

use super::{PolicyContext, commands, risks};
use crate::api::{Kind, Risk};
use crate::gate::{Request, Target};
use crate::os::files;

#[derive(Clone, Default)]
pub(super) struct Operation {
    pub kind: Kind,
    /// The text that identifies the operation in an explanation.
    pub text: String,
    /// A command's program and arguments, without their quotes.
    pub argv: Vec<String>,
    /// The number of words after `git` that only select a directory or disable the pager.
    pub git_option_count: usize,
    /// The index in `argv` of the first result of a glob.
    pub first_glob_index: Option<usize>,
    /// The index in `argv` of the last inline script, as in `sed SCRIPT`.
    pub script_index: Option<usize>,
    /// Whether another command of the request may change files before this command starts.
    pub follows_write: bool,
    /// Whether a preceding write is a redirection or copy, which creates files without running project code.
    pub follows_file_creation: bool,
    /// The directories in which the command may run.
    pub working_directories: Vec<Target>,
    /// The command's arguments, interpreted as paths.
    pub argument_paths: Vec<Target>,
    /// For each of `argument_paths`, its index in `argv[1..]`. One argument can yield any number of paths.
    pub argument_indexes: Vec<usize>,
    /// The path that is read or edited.
    pub target: Option<Target>,
    /// Whether `target` is accessed by a shell redirection instead of a file tool.
    pub is_redirection: bool,
    pub is_deletion: bool,
    pub risks: Vec<Risk>,
    /// The reason that no rule may allow the operation, phrased to follow `text` in a sentence.
    pub ask_reason: Option<String>,
    /// Whether the operation is nested, as in a wrapper. Only restrictions apply to nested operations.
    pub is_nested: bool,
}

impl Operation {
    /// Returns `argv` without the options that `git_option_count` counts.
    pub(super) fn get_normalized_argv(&self) -> Cow<'_, [String]> {
        match self.git_option_count {
            0 => Cow::Borrowed(&self.argv),
            count => Cow::Owned([&self.argv[..1], &self.argv[1 + count..]].concat()),
        }
    }

    pub(super) fn is_program(&self, name: &str) -> bool {
        self.argv.first().is_some_and(|program| program == name)
    }

    pub(super) fn require_approval(&mut self, reason: impl Into<String>) {
        self.ask_reason.get_or_insert_with(|| reason.into());
    }
}

impl PolicyContext {
    /// Splits `request` into one or more operations.
    pub(super) fn split_request(&self, request: &Request) -> Vec<Operation> {
        let kind = if request.is_edit() && !request.kind.changes_files() { Kind::Edit } else { request.kind };
        let build_path_operation = |target: &Target| {
            let path = &target.display_path;
            let text = if path.is_empty() { ".".into() } else { path.display().to_string() };
            Operation {
                kind,
                text,
                target: Some(target.clone()),
                is_deletion: request.deletes_file,
                risks: self.list_path_risks(target),
                ..Operation::default()
            }
        };
        let mut operations: Vec<Operation> = request.iter_targets().map(build_path_operation).collect();
        match &request.command {
            Some(command) if !request.is_truncated => {
                operations.extend(commands::split_command(command, self))
            }
            Some(command) => {
                operations.push(commands::build_unparsed_operation(command, "is too long to be parsed."))
            }
            None => {}
        }
        if operations.is_empty() {
            let text = request.url.as_ref().or(request.tool.as_ref()).unwrap_or(&request.title).clone();
            operations.push(Operation { kind, text, ..Operation::default() });
        }
        for operation in &mut operations {
            operation.risks.extend(risks::list_request_risks(request));
            if request.is_opaque || (request.is_read_only() && operation.target.is_none()) {
                operation.require_approval("is not fully understood.");
            } else if request.is_background {
                operation.require_approval("runs in the background.");
            } else if request.input.is_some() && (request.command.is_some() || request.is_edit()) {
                operation.require_approval("has input that rules do not evaluate.");
            }
        }
        operations
    }

    /// Builds a request of `kind`. `subject` is a command, a path, a URL or a tool name.
    pub fn build_request(&self, kind: Kind, subject: &str) -> Request {
        let mut request = Request { kind, ..Request::default() };
        match kind {
            Kind::Execute => request.command = Some(subject.into()),
            Kind::Fetch => request.url = Some(subject.into()),
            _ if request.is_edit() || request.is_read_only() => {
                request.targets = self.resolve_targets(&self.workspace, subject);
                request.is_opaque = request.targets.is_empty();
            }
            _ => request.tool = Some(subject.into()),
        }
        request
    }

    /// Lists the possible resolutions of `path` from `directory`. The list is empty if `path` is unresolvable.
    pub fn resolve_targets(&self, directory: &Path, path: &str) -> Vec<Target> {
        let interpretations =
            files::list_interpretations(directory, path, self.home.as_deref()).unwrap_or_default();
        interpretations
            .into_iter()
            .map(|(requested, resolved)| Target::new(requested, resolved.is_dir(), resolved, &self.workspace))
            .collect()
    }

    pub(super) fn list_path_risks(&self, target: &Target) -> Vec<Risk> {
        let mut risks = Vec::new();
        if !target.is_in_workspace() {
            risks.push(Risk::OutsideWorkspace);
        }
        if self.is_secret_file(target) || self.is_in_denied_directory(&target.resolved_path) {
            risks.push(Risk::Secret);
        }
        risks
    }
}
