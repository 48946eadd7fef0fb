//! Splits a shell command into operations: each program that it runs, and each file that it redirects. `cd` is
//! tracked, so that paths are resolved from the directory in which they will be used.

use std::collections::HashSet;
use std::path::Path;

use super::operations::Operation;
use super::read_only::{self, searches};
use super::shell::{self, ParserBudget, Redirection, ShellStep};
use super::text_arguments::{ArgumentRole, classify_arguments};
use super::{PolicyContext, expansion, prefixes, risks, wrappers};
use crate::api::{Kind, Risk, limits};
use crate::gate::Target;
use crate::os::files;
use crate::secrets::secret_files;
use crate::text;

/// A command that exceeds these limits is only partially evaluated, and requires approval.
const MAX_OPERATION_COUNT: usize = 512;
const MAX_NESTING_DEPTH: usize = 32;
const MAX_DIRECTORY_COUNT: usize = 8;
/// Limits path lookups on disk. Beyond the limit, programs are still evaluated, but their paths are not.
const MAX_LOOKUP_COUNT: usize = 12_000;
const FILE_CREATING_PROGRAMS: [&str; 8] = ["cp", "mv", "ln", "touch", "tee", "rsync", "tar", "unzip"];
const STREAM_PATHS: [&str; 3] = ["/dev/null", "/dev/stdout", "/dev/stderr"];

struct CommandSplitter<'a> {
    context: &'a PolicyContext,
    operations: Vec<Operation>,
    /// The directories in which the next step can run if the previous step succeeded.
    current_directories: Vec<Target>,
    /// Every directory that the shell may be in, since a `cd` can fail or be skipped.
    visited_directories: Vec<Target>,
    remaining_lookup_count: usize,
    remaining_entry_count: usize,
    token_budget: ParserBudget,
    remaining_bytes: usize,
    is_truncated: bool,
    /// Whether another step may change files before the current step starts.
    follows_write: bool,
    follows_file_creation: bool,
}

/// How a command may use a fragment of an argument.
#[derive(Clone, Copy, PartialEq)]
enum PathUse {
    /// The fragment is a path, which the command may create.
    Path,
    /// The fragment is a path, unless it is absolute and its first component does not exist.
    PathOrPattern,
    /// The fragment is a path only if it is in the workspace or is an existing file. In a `sed` script, `/tmp/`
    /// and `../` are patterns.
    WorkspacePath,
    /// The fragment is text, which is relevant only if it names an existing secret file.
    Text,
}

pub(super) fn split_command(command: &str, context: &PolicyContext) -> Vec<Operation> {
    let start =
        vec![Target::new(context.workspace.clone(), true, context.workspace.clone(), &context.workspace)];
    let mut splitter = CommandSplitter {
        context,
        operations: Vec::new(),
        current_directories: start.clone(),
        visited_directories: start,
        remaining_lookup_count: MAX_LOOKUP_COUNT,
        remaining_entry_count: searches::MAX_ENTRY_COUNT,
        token_budget: ParserBudget::default(),
        remaining_bytes: 4 * limits::MAX_DESCRIPTION_BYTES,
        is_truncated: false,
        follows_write: false,
        follows_file_creation: false,
    };
    splitter.add_script(command, 0);
    if splitter.is_truncated || splitter.remaining_lookup_count == 0 {
        splitter.operations.push(build_unparsed_operation(command, "is too large to be checked to its end."));
    } else if splitter.operations.is_empty() {
        splitter.operations.push(build_unparsed_operation(command, "runs nothing."));
    }
    splitter.operations
}

pub(super) fn build_unparsed_operation(command: &str, reason: &str) -> Operation {
    let mut seen_fragments = HashSet::new();
    let mut words =
        split_path_fragments(command).filter(|word| seen_fragments.insert(*word)).take(MAX_OPERATION_COUNT);
    let names_secret = words.any(|word| secret_files::is_secret(Path::new(word), false));
    let text = text::truncate_middle(command, limits::MAX_TITLE_BYTES);
    let risks = if names_secret { vec![Risk::Secret] } else { Vec::new() };
    Operation { kind: Kind::Execute, text, risks, ask_reason: Some(reason.into()), ..Operation::default() }
}

/// Splits `word` into fragments that may be paths, as in `--file=x`, `HEAD:x`, `@x` and `open('x')`.
fn split_path_fragments(word: &str) -> impl Iterator<Item = &str> {
    word.split(|character: char| character.is_whitespace() || "\"'`;&|<>()=,:@".contains(character))
        .filter(|fragment| !fragment.is_empty())
}

/// Lists the possible values attached to short options, as in `-f.env` and `-nfsrc/x`.
fn list_attached_values(argument: &str) -> impl Iterator<Item = &str> {
    let options = argument.strip_prefix('-').unwrap_or_default();
    let characters = options.bytes().take_while(u8::is_ascii_alphanumeric).count();
    // In `-Isrc/x`, the value is unlikely to be `/x`.
    let is_likely = move |offset: &usize| {
        *offset <= 2
            || !options[*offset..].starts_with('/')
            || Path::new(&options[*offset..]).parent().is_some_and(|ancestor| ancestor != Path::new("/"))
    };
    (1..=characters.min(8)).filter(is_likely).map(|offset| &options[offset..])
}

/// Whether `target` resolves differently in the command's process than in the supervisor's.
fn is_process_specific_path(target: &Target) -> bool {
    let normalized_path = files::normalize_lexically(&target.requested_path);
    ["/proc/self", "/proc/thread-self", "/dev/fd"].iter().any(|directory| {
        normalized_path.starts_with(directory) || target.requested_path.starts_with(directory)
    })
}

impl CommandSplitter<'_> {
    /// Deducts `bytes` from the budget. Returns `false` once any limit is exceeded.
    fn consume_budget(&mut self, bytes: usize, depth: usize) -> bool {
        self.remaining_bytes = self.remaining_bytes.saturating_sub(bytes);
        self.is_truncated |= self.remaining_bytes == 0
            || depth > MAX_NESTING_DEPTH
            || self.operations.len() > MAX_OPERATION_COUNT;
        !self.is_truncated
    }

    fn add_script(&mut self, script: &str, depth: usize) {
        if !self.consume_budget(script.len(), depth) {
            return;
        }
        match shell::parse_script_with_budget(script, &mut self.token_budget) {
            Ok(steps) if depth == 0 => self.add_top_level_steps(&steps),
            Ok(steps) => {
                for step in &steps {
                    self.add_step(step, depth);
                }
            }
            Err(reason) => {
                self.operations
                    .push(Operation { is_nested: depth > 0, ..build_unparsed_operation(script, reason) });
                for step in shell::guess_steps(script).take(MAX_OPERATION_COUNT) {
                    self.add_step(&step, depth + 1);
                }
            }
        }
    }

    fn add_top_level_steps(&mut self, steps: &[ShellStep]) {
        let can_write = |step: &ShellStep| {
            let words = step.words.iter().map(|word| word.text.clone()).collect();
            step.redirections.iter().any(|redirection| redirection.is_write)
                || read_only::check_read_only(
                    &Operation { argv: words, ..Operation::default() },
                    self.context,
                ) != Some(Ok(()))
        };
        let can_create_file = |step: &ShellStep| {
            step.words.iter().any(|word| FILE_CREATING_PROGRAMS.contains(&word.text.as_str()))
                || step.redirections.iter().any(|redirection| {
                    redirection.is_write && !STREAM_PATHS.contains(&redirection.path.text.as_str())
                })
        };
        // Two write indexes suffice to find a writing step other than the current step.
        let write_indexes: Vec<usize> =
            (0..steps.len()).filter(|index| can_write(&steps[*index])).take(2).collect();
        let creation_indexes: Vec<usize> =
            (0..steps.len()).filter(|index| can_create_file(&steps[*index])).take(2).collect();
        for (index, step) in steps.iter().enumerate().take(MAX_OPERATION_COUNT + 2) {
            // The commands of a pipeline start concurrently.
            let end_index = index + steps[index..].iter().take_while(|step| step.is_piped).count();
            let is_earlier = |other_index: &usize| *other_index != index && *other_index < end_index;
            self.follows_write = write_indexes.iter().any(is_earlier);
            self.follows_file_creation = creation_indexes.iter().any(is_earlier);
            self.add_step(step, 0);
        }
    }

    /// Returns the arguments that bash will pass, or `None` if they cannot be predicted.
    fn expand_globs(&mut self, words: &[shell::ShellWord]) -> Option<Vec<String>> {
        let [directory] = &self.current_directories[..] else { return None };
        if self.follows_write {
            return None;
        }
        expansion::expand_globs(words, &directory.resolved_path, &mut self.remaining_entry_count)
    }

    fn add_step(&mut self, step: &ShellStep, depth: usize) {
        if !self.consume_budget(0, depth) {
            return;
        }
        if !step.follows_success {
            self.current_directories = self.visited_directories.clone();
        }
        let source_words: Vec<String> = step.words.iter().map(|word| word.text.clone()).collect();
        let is_supported = step.ask_reason.is_none() && depth == 0;
        let mut command = &source_words[..];
        while is_supported && let Some(inner_argv) = prefixes::strip_inert_wrapper(command) {
            if !self.consume_budget(command.iter().map(|word| word.len() + 8).sum(), depth) {
                return;
            }
            // A restriction on the wrapper itself still applies.
            let text = text::truncate_middle(&command.join(" "), limits::MAX_TITLE_BYTES);
            self.operations.push(Operation {
                kind: Kind::Execute,
                text,
                argv: command.into(),
                is_nested: true,
                ..Operation::default()
            });
            command = inner_argv;
        }
        let command_words = &step.words[source_words.len() - command.len()..];
        let first_glob_index = command_words.iter().position(|word| word.is_glob);
        let expanded =
            if is_supported && first_glob_index.is_some() { self.expand_globs(command_words) } else { None };
        let has_unexpanded_glob = first_glob_index.is_some() && expanded.is_none();
        let words = expanded.unwrap_or_else(|| command.into());
        let mut operation = self.build_command_operation(&words, first_glob_index, step.is_piped, depth);
        operation.text = text::truncate_middle(&step.text, limits::MAX_TITLE_BYTES);
        if let Some(reason) = step.ask_reason {
            operation.ask_reason = Some(reason.into());
        } else if has_unexpanded_glob {
            operation.ask_reason = Some(shell::EXPANSION_REASON.into());
        } else if words.is_empty() {
            operation.require_approval("runs no program.");
        }
        if step.is_background {
            operation.risks.push(Risk::Background);
        }
        if operation.ask_reason.is_none() && depth == 0 {
            operation.ask_reason = searches::find_secret_search_reason(
                &operation,
                self.context,
                &mut self.remaining_entry_count,
            );
        }
        let index = self.operations.len();
        self.operations.push(operation);

        for redirection in &step.redirections {
            self.add_redirection(redirection, depth);
        }
        for script in &step.scripts {
            self.add_script(script, depth + 1);
        }
        for nested_step in &step.nested_steps {
            self.add_step(nested_step, depth + 1);
        }
        self.add_wrapped_commands(&words, step.input.as_deref(), depth + 1);
        if words.first().is_some_and(|program| program == "cd" || program == "pushd")
            && let Err(reason) = self.change_directory(&words[1..], step.is_piped)
        {
            self.operations[index].require_approval(reason);
        }
    }

    fn add_wrapped_commands(&mut self, words: &[String], input: Option<&str>, depth: usize) {
        let wrapped = wrappers::extract_wrapped_commands(words, input);
        for script in &wrapped.scripts {
            self.add_script(script, depth);
        }
        for inner_argv in wrapped.commands {
            // Copying a word costs as much as parsing several bytes.
            if !self.consume_budget(inner_argv.iter().map(|word| word.len() + 8).sum(), depth) {
                return;
            }
            let operation = self.build_command_operation(inner_argv, None, true, depth);
            self.operations.push(operation);
            self.add_wrapped_commands(inner_argv, input, depth + 1);
        }
    }

    fn build_command_operation(
        &mut self,
        words: &[String],
        first_glob_index: Option<usize>,
        is_piped: bool,
        depth: usize,
    ) -> Operation {
        let mut operation = Operation {
            kind: Kind::Execute,
            text: text::truncate_middle(&words.join(" "), limits::MAX_TITLE_BYTES),
            argv: words.to_vec(),
            first_glob_index,
            follows_write: self.follows_write,
            follows_file_creation: self.follows_file_creation,
            working_directories: self.current_directories.clone(),
            risks: risks::list_command_risks(words),
            ask_reason: wrappers::find_ask_reason(words).map(Into::into),
            is_nested: depth > 0,
            ..Operation::default()
        };
        let Some(program) = words.first() else { return operation };
        if program.contains('/')
            && !program.starts_with('/')
            && self
                .current_directories
                .iter()
                .any(|directory| directory.resolved_path != self.context.workspace)
        {
            operation.require_approval("has a relative program path that `cd` changes.");
        }
        let shell_directories = self.current_directories.clone();
        if program == "git" {
            self.follow_git_options(&mut operation);
        }
        // A printed name reaches another program only through a pipe or a substitution.
        let is_only_displayed = !is_piped && depth == 0;
        let is_print_command = program == "echo" || program == "printf";
        let roles = classify_arguments(&operation.get_normalized_argv());
        let first_path_index = 1 + read_only::count_non_path_arguments(words);
        for (index, argument) in words.iter().enumerate().skip(1 + operation.git_option_count) {
            let role = if first_glob_index.is_some_and(|first| first <= index) {
                ArgumentRole::Unknown
            } else if index < first_path_index || (is_print_command && is_only_displayed) {
                ArgumentRole::Text
            } else {
                roles[index - operation.git_option_count]
            };
            if role == ArgumentRole::Script {
                operation.script_index = Some(index);
            }
            if role != ArgumentRole::Text {
                self.add_named_paths(&mut operation, argument, role, is_print_command);
            }
            operation.argument_indexes.resize(operation.argument_paths.len(), index - 1);
        }
        self.current_directories = shell_directories;
        operation
    }

    /// Treats `git -C DIRECTORY` as a `cd` for this command, if `DIRECTORY` is in the workspace.
    fn follow_git_options(&mut self, operation: &mut Operation) {
        let literal_words =
            operation.argv[..operation.first_glob_index.unwrap_or(operation.argv.len())].to_vec();
        loop {
            match literal_words.get(1 + operation.git_option_count..).unwrap_or_default() {
                [option, ..] if ["--no-pager", "-P", "--no-optional-locks"].contains(&option.as_str()) => {
                    operation.git_option_count += 1;
                }
                [option, directory, ..] if option == "-C" => {
                    let targets = self.resolve_path(directory);
                    if !(1..=MAX_DIRECTORY_COUNT).contains(&targets.len())
                        || !targets.iter().all(Target::is_in_workspace)
                    {
                        return;
                    }
                    for target in &targets {
                        self.record_argument_path(operation, directory, target.clone(), PathUse::Path);
                    }
                    operation
                        .argument_indexes
                        .resize(operation.argument_paths.len(), operation.git_option_count + 1);
                    operation.git_option_count += 2;
                    operation.working_directories = targets.clone();
                    self.current_directories = targets;
                }
                _ => return,
            }
        }
    }

    fn add_named_paths(
        &mut self,
        operation: &mut Operation,
        argument: &str,
        role: ArgumentRole,
        is_print_command: bool,
    ) {
        let is_url = argument.contains("://");
        let is_prose = argument.contains(char::is_whitespace);
        let has_only_path_characters =
            argument.chars().all(|character| character.is_alphanumeric() || "/._-=+~@".contains(character));
        let fragments = split_path_fragments(argument).filter(|fragment| *fragment != argument && !is_url);
        let candidates = [argument].into_iter().chain(list_attached_values(argument)).chain(fragments);
        for candidate in candidates.filter(|path| !path.is_empty() && !STREAM_PATHS.contains(path)) {
            if self.remaining_lookup_count == 0 {
                return;
            }
            let is_quoted =
                || ['"', '\''].iter().any(|quote| argument.contains(&format!("{quote}{candidate}")));
            let path_use = if is_print_command || (is_prose && candidate != argument) {
                PathUse::Text
            } else if role == ArgumentRole::Script {
                if is_quoted() { PathUse::PathOrPattern } else { PathUse::WorkspacePath }
            } else if has_only_path_characters {
                PathUse::Path
            } else {
                PathUse::PathOrPattern
            };
            if path_use != PathUse::Text && self.is_unresolvable(candidate) {
                operation.require_approval("names a path that cannot be checked.");
            }
            // Most programs treat a multi-line argument as text, but `touch` treats it as a path.
            for target in self.resolve_path(&candidate.replace(char::is_control, "?")) {
                self.record_argument_path(operation, candidate, target, path_use);
            }
        }
    }

    /// Whether `path` has an existing component with a control character, which path resolution rejects.
    fn is_unresolvable(&self, path: &str) -> bool {
        let Some(control_offset) = path.find(char::is_control) else { return false };
        let end = path[control_offset..].find('/').map_or(path.len(), |length| control_offset + length);
        self.current_directories
            .iter()
            .any(|directory| directory.resolved_path.join(&path[..end]).symlink_metadata().is_ok())
    }

    fn record_argument_path(
        &self,
        operation: &mut Operation,
        source: &str,
        target: Target,
        path_use: PathUse,
    ) {
        let is_bare_word =
            source.chars().all(|character| character.is_alphanumeric() || "-_".contains(character));
        // `cargo test secrets` and `node -p process.env` name a file only if that file exists.
        let is_name_sufficient = !is_bare_word && matches!(path_use, PathUse::Path | PathUse::PathOrPattern);
        if (self.context.is_secret_file(&target)
            || self.context.is_in_denied_directory(&target.resolved_path))
            && (is_name_sufficient || target.resolved_path.exists())
        {
            operation.risks.push(Risk::Secret);
            operation.ask_reason = Some("names a secret file.".into());
        }
        // A pattern such as `/api/users` is not a path, because `/api` does not exist.
        let root_entry: std::path::PathBuf = target.resolved_path.iter().take(2).collect();
        let is_path = match path_use {
            PathUse::Text => return,
            PathUse::WorkspacePath => target.is_in_workspace() || target.resolved_path.is_file(),
            PathUse::PathOrPattern => target.is_in_workspace() || root_entry.exists(),
            PathUse::Path => {
                target.is_in_workspace() || root_entry.exists() || root_entry == target.resolved_path
            }
        };
        if is_process_specific_path(&target) {
            operation.require_approval("names a path that cannot be checked.");
        }
        if is_path {
            if !target.is_in_workspace() {
                operation.risks.push(Risk::OutsideWorkspace);
            }
            operation.argument_paths.push(target);
        }
    }

    fn add_redirection(&mut self, Redirection { path, is_write, is_truncating }: &Redirection, depth: usize) {
        if (path.is_literal && STREAM_PATHS.contains(&path.text.as_str())) || !self.consume_budget(0, depth) {
            return;
        }
        let kind = if *is_write { Kind::Edit } else { Kind::Read };
        let template = Operation {
            kind,
            text: path.text.clone(),
            is_redirection: true,
            is_nested: depth > 0,
            ..Operation::default()
        };
        let targets = self.resolve_path(&path.text);
        if targets.is_empty() {
            self.operations
                .push(Operation { ask_reason: Some("cannot be checked.".into()), ..template.clone() });
        }
        for target in targets {
            let mut operation = Operation {
                text: target.display_path.display().to_string(),
                risks: self.context.list_path_risks(&target),
                ..template.clone()
            };
            if operation.risks.contains(&Risk::Secret) {
                operation.require_approval("is a secret file.");
            } else if *is_write && !target.is_in_workspace() {
                operation.require_approval("is outside the workspace.");
            } else if is_process_specific_path(&target) {
                operation.require_approval("cannot be checked.");
            }
            let replaces_content =
                *is_truncating && target.resolved_path.metadata().is_ok_and(|file| file.len() > 0);
            if replaces_content {
                operation.risks.push(Risk::Destructive);
            }
            self.operations.push(Operation { target: Some(target), ..operation });
        }
    }

    fn change_directory(&mut self, arguments: &[String], is_piped: bool) -> Result<(), &'static str> {
        let [directory] = arguments else { return Err("does not have exactly one directory operand.") };
        let destinations = self.resolve_path(directory);
        if directory.starts_with('-') || destinations.is_empty() {
            return Err("does not have exactly one directory operand.");
        }
        let is_in_workspace = destinations.iter().all(Target::is_in_workspace);
        // Bash uses the logical path and the kernel uses the resolved path, so both are tracked.
        self.visited_directories.extend(
            destinations
                .iter()
                .filter(|target| !self.visited_directories.contains(target))
                .cloned()
                .collect::<Vec<_>>(),
        );
        self.is_truncated |= self.visited_directories.len() > MAX_DIRECTORY_COUNT;
        // In a pipeline, `cd` may run in a subshell and have no effect.
        self.current_directories = if is_piped { self.visited_directories.clone() } else { destinations };
        if is_in_workspace { Ok(()) } else { Err("leaves the workspace.") }
    }

    fn resolve_path(&mut self, path: &str) -> Vec<Target> {
        let mut targets: Vec<Target> = Vec::new();
        for directory in &self.current_directories {
            // After a symlink, `..` is applied lexically to both the logical and the resolved directory.
            let mut base_directories = vec![&directory.requested_path];
            if directory.resolved_path != directory.requested_path && path.contains("..") {
                base_directories.push(&directory.resolved_path);
            }
            for start in base_directories {
                let component_count = start.iter().count() + path.matches('/').count() + 1;
                // Each lookup traverses all the preceding components, so the cost is quadratic.
                let cost = component_count.max(8)
                    + component_count * component_count / 64
                    + (start.as_os_str().len() + path.len()) / 64;
                self.remaining_lookup_count = self.remaining_lookup_count.saturating_sub(cost);
                if self.remaining_lookup_count == 0 {
                    return Vec::new();
                }
                for target in self.context.resolve_targets(start, path) {
                    if !targets.contains(&target) {
                        targets.push(target);
                    }
                }
            }
        }
        targets
    }
}
