//! Builds a [`Request`] from the fields of an ACP tool call, with its paths resolved on disk.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::api::{Kind, limits};
use crate::gate::{Fingerprint, Request, Target};
use crate::os::files;
use crate::text;
use crate::text::format_unified_diff;

const PATH_KEYS: &[&str] =
    &["path", "paths", "fileName", "file_path", "filePath", "destination", "new_path", "newPath"];
/// The input keys that name the source of a move.
const SOURCE_KEYS: &[&str] = &["source", "old_path", "oldPath"];
/// The input keys that the request already represents, or that do not affect the command.
const COMMAND_KEYS: &[&str] = &[
    "commands",
    "description",
    "mode",
    "detach",
    "run_in_background",
    "is_background",
    "shellId",
    "initial_wait",
];
/// The lines of an `apply_patch` input that name files.
const PATCH_HEADINGS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

const ROUTINE_HEADER_LINES: [&str; 9] = [
    "diff --git ",
    "index ",
    "Index: ",
    "===",
    "--- ",
    "+++ ",
    "create file mode 100644",
    "new file mode 100644",
    "deleted file mode ",
];

/// Maximum text size for computing a diff. Larger text is shown as a full replacement, to bound memory.
const MAX_DIFFED_BYTES: usize = limits::MIB;

pub(crate) struct PathResolver {
    pub workspace: PathBuf,
    pub home: Option<PathBuf>,
}

impl PathResolver {
    pub(crate) fn resolve_targets(&self, path: &str) -> io::Result<Vec<Target>> {
        let interpretations = files::list_interpretations(&self.workspace, path, self.home.as_deref())?;
        Ok(interpretations
            .into_iter()
            .map(|(requested_path, resolved_path)| {
                Target::new(requested_path, resolved_path.is_dir(), resolved_path, &self.workspace)
            })
            .collect())
    }

    /// Returns the request, and the reason to deny it if it cannot be checked. Performs blocking file I/O.
    pub(crate) fn build_request(&self, fields: &Value) -> (Request, Option<String>) {
        let mut request = Request {
            kind: parse_kind(fields).unwrap_or_default(),
            title: text::truncate_middle(
                fields["title"].as_str().unwrap_or_default(),
                limits::MAX_TITLE_BYTES,
            ),
            tool: fields["name"].as_str().map(|name| text::take_prefix(name, limits::MAX_TITLE_BYTES).into()),
            url: fields["rawInput"]["url"]
                .as_str()
                .filter(|url| url.len() <= limits::MAX_DESCRIPTION_BYTES)
                .map(Into::into),
            is_opaque: !is_well_formed(fields),
            ..Request::default()
        };
        let input = &fields["rawInput"];
        request.command = parse_command(fields).map(|command| request.truncate_description(&command));
        request.is_background = input["mode"] == "async"
            || ["detach", "run_in_background", "is_background"]
                .iter()
                .any(|key| input[key] == true || input[key] == "true");
        let header = input["diff"].as_str().map(DiffHeader::from_diff).unwrap_or_default();
        request.diff = if iter_diffs(fields).next().is_some() {
            Some(request.truncate_description(&self.render_diffs(fields)))
        } else if input["diff"].is_string() {
            Some(request.truncate_description(header.hunks))
        } else {
            None
        };
        request.deletes_file = request.kind == Kind::Delete || header.deletes_file;

        let mut source = header.source;
        if source.is_none() && request.is_edit() {
            source = SOURCE_KEYS.iter().find_map(|key| input[key].as_str());
        }
        let error = self.add_targets(&mut request, &list_paths(fields), source).err();
        request.overwrites_file = iter_diffs(fields).any(|diff| self.overwrites_unshown_content(diff))
            || (request.move_source.is_some()
                && request.targets.iter().any(|target| target.fingerprint != Some(Fingerprint::Absent)));
        let error = error.or_else(|| find_undisplayable_reason(&request));
        request.is_opaque |= (request.is_edit() && request.targets.is_empty())
            || (request.kind == Kind::Execute) != request.command.is_some();
        if let Some(remaining_input) = format_remaining_input(&request, fields) {
            request.is_truncated |= remaining_input.is_err();
            request.input = Some(remaining_input.unwrap_or_else(|prefix| prefix));
        }
        (request, error)
    }

    /// Returns whether the file has content that does not include the old side of `diff`.
    fn overwrites_unshown_content(&self, diff: &Value) -> bool {
        let old_side = diff["oldText"].as_str().unwrap_or_default().replace('\r', "");
        let content = diff["path"]
            .as_str()
            .and_then(|path| read_file_content(&self.workspace.join(path)))
            .unwrap_or_default();
        !content.is_empty()
            && (old_side.is_empty()
                || !String::from_utf8_lossy(&content).replace('\r', "").contains(&old_side))
    }

    fn add_targets(
        &self,
        request: &mut Request,
        paths: &[String],
        source: Option<&str>,
    ) -> Result<(), String> {
        if paths.len() > limits::MAX_REQUEST_PATH_COUNT {
            return Err(format!(
                "The request exceeds the limit of {} paths.",
                limits::MAX_REQUEST_PATH_COUNT
            ));
        }
        let is_edit = request.is_edit();
        for (path, is_source) in
            source.map(|path| (path, true)).into_iter().chain(paths.iter().map(|path| (path.as_str(), false)))
        {
            let format_path_error = |error| {
                format!(
                    "The path {:?} cannot be checked: {error}.",
                    text::truncate_middle(path, limits::MAX_TITLE_BYTES)
                )
            };
            for mut target in self.resolve_targets(path).map_err(format_path_error)? {
                if request.iter_targets().any(|existing| existing.resolved_path == target.resolved_path) {
                    continue;
                }
                if is_edit {
                    target.fingerprint = Some(compute_fingerprint(&target.resolved_path));
                }
                if is_source && request.move_source.is_none() {
                    request.move_source = Some(target)
                } else {
                    request.targets.push(target)
                }
            }
        }
        Ok(())
    }

    fn render_diffs(&self, fields: &Value) -> String {
        let has_multiple_files = iter_diffs(fields).nth(1).is_some();
        let mut rendered = String::new();
        for diff in iter_diffs(fields) {
            if rendered.len() > limits::MAX_DESCRIPTION_BYTES {
                break;
            }
            if has_multiple_files {
                let path = Path::new(diff["path"].as_str().unwrap_or_default());
                rendered += &format!("+++ {}\n", path.trim_prefix(&self.workspace).display());
            }
            let [old_side, new_side] =
                ["oldText", "newText"].map(|side| diff[side].as_str().unwrap_or_default());
            if old_side.len().max(new_side.len()) <= MAX_DIFFED_BYTES {
                rendered += &format_unified_diff(old_side, new_side);
            } else {
                rendered +=
                    &format!("@@ -1,{} +1,{} @@\n", old_side.lines().count(), new_side.lines().count());
                for (marker, side) in [('-', old_side), ('+', new_side)] {
                    rendered.extend(
                        text::take_prefix(side, 2 * limits::MAX_DESCRIPTION_BYTES)
                            .lines()
                            .map(|line| format!("{marker}{line}\n")),
                    );
                }
            }
        }
        rendered
    }
}

impl Request {
    fn truncate_description(&mut self, description: &str) -> String {
        self.is_truncated |= description.len() > limits::MAX_DESCRIPTION_BYTES;
        text::take_prefix(description, limits::MAX_DESCRIPTION_BYTES).to_owned()
    }

    /// Returns whether each path still resolves to the same file, with the same content.
    /// Performs blocking file I/O; do not call on the event loop.
    pub fn is_current(&self) -> bool {
        self.iter_targets().all(|target| {
            files::resolve_path(&target.requested_path)
                .is_ok_and(|resolved_path| resolved_path == target.resolved_path)
                && target
                    .fingerprint
                    .is_none_or(|fingerprint| fingerprint == compute_fingerprint(&target.resolved_path))
        })
    }
}

/// Returns the reason if a diff cannot represent the effect of the edit.
fn find_undisplayable_reason(request: &Request) -> Option<String> {
    let deleted_targets = if request.deletes_file { &request.targets[..] } else { &[] };
    let mut removed_targets = request.move_source.iter().chain(deleted_targets);
    if let Some(symlink) = removed_targets.find(|target| target.requested_path.is_symlink()) {
        return Some(format!(
            "{} is a symbolic link. Move or delete it with a command.",
            symlink.requested_path.display()
        ));
    }
    if request.diff.is_none() || request.deletes_file || request.overwrites_file {
        return None;
    }
    let binary_target = request.iter_targets().find(|target| {
        read_file_content(&target.resolved_path).is_some_and(|content| str::from_utf8(&content).is_err())
    })?;
    Some(format!(
        "{} is not UTF-8, so an edit would corrupt lines that its diff does not show. Use a command.",
        binary_target.display_path.display()
    ))
}

/// Returns `None` unless `path` is a readable regular file within `MAX_FINGERPRINTED_BYTES`.
fn read_file_content(path: &Path) -> Option<Vec<u8>> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > limits::MAX_FINGERPRINTED_BYTES {
        return None;
    }
    std::fs::read(path).ok()
}

fn compute_fingerprint(path: &Path) -> Fingerprint {
    files::compute_digest(path, limits::MAX_FINGERPRINTED_BYTES).into()
}

/// The parsed header of a diff in git's format. Copilot reports the source of a move only in this header.
#[derive(Default)]
struct DiffHeader<'a> {
    source: Option<&'a str>,
    deletes_file: bool,
    hunks: &'a str,
}

impl<'a> DiffHeader<'a> {
    fn from_diff(diff: &'a str) -> Self {
        let hunk_offset =
            if diff.starts_with("@@") { Some(0) } else { diff.find("\n@@").map(|offset| offset + 1) };
        let header = &diff[..hunk_offset.unwrap_or(diff.len())];
        // A tab and a date may follow the name.
        let find_line =
            |prefix: &str| header.lines().find_map(|line| line.strip_prefix(prefix)?.split('\t').next());
        let parse_path = |marker: &str, prefix: &str| {
            find_line(marker).map(|name| if name.starts_with(prefix) { &name[1..] } else { name })
        };
        let old_side = parse_path("--- ", "a/");
        let new_side = parse_path("+++ ", "b/");
        let deletes_file = new_side == Some("/dev/null");
        let source = old_side
            .filter(|old_side| *old_side != "/dev/null" && Some(*old_side) != new_side && !deletes_file);
        // The approver must see the header if the diff has no hunks, covers several files or sets a mode.
        let is_routine = |line: &str| {
            line.is_empty() || ROUTINE_HEADER_LINES.iter().any(|prefix| line.starts_with(prefix))
        };
        let is_plain = |hunk_offset: &usize| {
            header.lines().all(is_routine) && !diff[*hunk_offset..].contains("\ndiff --git ")
        };
        let hunks = hunk_offset.filter(is_plain).map_or(diff, |hunk_offset| &diff[hunk_offset..]);
        Self { source, deletes_file, hunks }
    }
}

pub(crate) fn parse_kind(fields: &Value) -> Option<Kind> {
    let kind = &fields["kind"];
    if kind.is_string() { Some(Kind::deserialize(kind).unwrap_or_default()) } else { None }
}

pub(crate) fn parse_command(fields: &Value) -> Option<Cow<'_, str>> {
    let input = &fields["rawInput"];
    match input.get("command").unwrap_or(&input["cmd"]) {
        Value::String(command) => Some(command.into()),
        Value::Array(argv) => {
            let argv: Vec<&str> = argv.iter().map(Value::as_str).collect::<Option<_>>()?;
            shlex::try_join(argv).ok().map(Into::into)
        }
        _ => None,
    }
}

pub(crate) fn iter_diffs(fields: &Value) -> impl Iterator<Item = &Value> {
    get_array_items(&fields["content"]).iter().filter(|item| item["type"] == "diff")
}

pub(crate) fn has_command_or_path(fields: &Value) -> bool {
    parse_command(fields).is_some() || !list_paths(fields).is_empty()
}

pub(crate) fn has_diff(fields: &Value) -> bool {
    fields["rawInput"]["diff"].is_string() || iter_diffs(fields).next().is_some()
}

/// Lists the distinct paths that `fields` names. The list stops one entry beyond `MAX_REQUEST_PATH_COUNT`.
pub(crate) fn list_paths(fields: &Value) -> Vec<String> {
    let input = &fields["rawInput"];
    let location_paths =
        get_array_items(&fields["locations"]).iter().chain(iter_diffs(fields)).map(|item| &item["path"]);
    let input_paths =
        PATH_KEYS.iter().flat_map(|key| std::iter::once(&input[key]).chain(get_array_items(&input[key])));
    let patch = input.as_str().or(input["input"].as_str()).or(input["patch"].as_str()).unwrap_or_default();
    let patch_paths = patch
        .lines()
        .filter_map(|line| PATCH_HEADINGS.iter().find_map(|heading| line.trim().strip_prefix(heading)));
    let mut paths: Vec<String> = Vec::new();
    for path in location_paths.chain(input_paths).filter_map(Value::as_str).chain(patch_paths.map(str::trim))
    {
        let path = text::take_prefix(path, files::MAX_PATH_BYTES + 4);
        if paths.len() <= limits::MAX_REQUEST_PATH_COUNT && !paths.iter().any(|existing| existing == path) {
            paths.push(path.into());
        }
    }
    paths
}

fn get_array_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns false if parsing `fields` by the ACP schema would lose information.
fn is_well_formed(fields: &Value) -> bool {
    let is_list_of = |value: &Value, is_valid: fn(&Value) -> bool| {
        value.is_null() || value.as_array().is_some_and(|list| list.iter().all(is_valid))
    };
    Kind::deserialize(&fields["kind"]).is_ok()
        && is_list_of(&fields["locations"], |location| location["path"].is_string())
        && is_list_of(&fields["content"], |item| match item["type"].as_str() {
            Some("diff") => {
                item["path"].is_string()
                    && item["newText"].is_string()
                    && (item["oldText"].is_string() || item["oldText"].is_null())
            }
            kind => matches!(kind, Some("content" | "terminal")),
        })
}

/// Formats as JSON the input that `request` does not otherwise show. `Err` contains a truncated prefix.
fn format_remaining_input(request: &Request, fields: &Value) -> Option<Result<String, String>> {
    let input = &fields["rawInput"];
    let is_in_diff = |text: &str| {
        iter_diffs(fields).any(|diff| {
            ["oldText", "newText"]
                .iter()
                .any(|side| diff[side].as_str().is_some_and(|side| side.contains(text)))
        })
    };
    let is_shown = |key: &str, value: &Value| {
        let command_key = if input.get("command").is_some() { "command" } else { "cmd" };
        // A value of an unexpected type was not parsed, regardless of its key.
        let is_text = value.is_string() || value.is_null();
        let is_paths = is_text || value.as_array().is_some_and(|paths| paths.iter().all(Value::is_string));
        // A source path or command does not count as displayed merely because it occurs in the diff.
        let is_content =
            !SOURCE_KEYS.contains(&key) && key != "cmd" && value.as_str().is_some_and(is_in_diff);
        (request.command.is_some() && (key == command_key || COMMAND_KEYS.contains(&key)))
            || (request.diff.is_some() && ((key == "diff" && is_text) || is_content))
            || ((request.is_edit() || request.is_read_only()) && PATH_KEYS.contains(&key) && is_paths)
            || (SOURCE_KEYS.contains(&key)
                && request.move_source.as_ref().is_some_and(|source| {
                    value
                        .as_str()
                        .is_some_and(|requested_path| source.requested_path == Path::new(requested_path))
                }))
    };
    let has_lists = !(fields["locations"].is_null() && fields["content"].is_null());
    match input {
        _ if has_lists && !is_well_formed(fields) => {
            Some(text::format_bounded_json(fields, limits::MAX_DESCRIPTION_BYTES))
        }
        Value::Null => None,
        Value::Object(input) if !request.is_opaque => {
            let remaining_input: BTreeMap<_, _> =
                input.iter().filter(|(key, value)| !is_shown(key, value)).collect();
            if remaining_input.is_empty() {
                return None;
            }
            Some(text::format_bounded_json(&remaining_input, limits::MAX_DESCRIPTION_BYTES))
        }
        input => Some(text::format_bounded_json(input, limits::MAX_DESCRIPTION_BYTES)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn request_shows_unparsed_input_under_any_key() {
        let directory = tempfile::tempdir().unwrap();
        let path_resolver = PathResolver { workspace: directory.path().into(), home: None };
        for unparsed_input in [
            json!({"fileName": 0}),
            json!({"path": {"to": "b"}}),
            json!({"paths": ["c", ["b"]]}),
            json!({"diff": ["-a"]}),
            json!({"old_path": "b"}),
        ] {
            let content = json!([{"type": "diff", "path": "c", "newText": "b"}]);
            let mut fields = json!({"kind": "edit", "content": content, "rawInput": unparsed_input});
            fields["rawInput"]["source"] = directory.path().join("a").to_str().into();
            assert_eq!(path_resolver.build_request(&fields).0.input, Some(unparsed_input.to_string()));
        }
    }
}
