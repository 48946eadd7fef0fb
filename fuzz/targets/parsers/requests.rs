//! Compares the request that is shown for a tool call with the call itself.

use std::sync::{LazyLock, Mutex};

use copilot_supervisor::Kind;
use copilot_supervisor::fuzzing::Session;
use copilot_supervisor::internal::Request;
use serde_json::Value;

use crate::PROJECT;

static SESSION: LazyLock<Mutex<Session>> = LazyLock::new(|| Mutex::new(Session::new("copilot", &PROJECT)));

pub fn check_request(input: &[u8]) {
    let Ok(fields) = serde_json::from_slice::<Value>(input) else { return };
    let (request, error) = SESSION.lock().unwrap().build_request(&fields);
    // An invalid request is denied, and a truncated request is read in its raw form.
    if error.is_none() && !request.is_truncated {
        assert_command_is_shown(&fields, &request);
        assert_paths_are_targets(&fields, &request);
        assert_changes_are_shown(&fields, &request);
    }
}

fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn has_input(request: &Request, key: &str) -> bool {
    request.input.as_ref().is_some_and(|input| input.contains(&format!("\"{key}\":")))
}

fn assert_command_is_shown(fields: &Value, request: &Request) {
    assert!(request.is_opaque || (request.kind == Kind::Execute) == request.command.is_some());
    for key in ["command", "cmd"] {
        let is_shown = match (fields["rawInput"].get(key), &request.command) {
            (None, _) => true,
            (Some(Value::String(raw_value)), Some(shown)) => raw_value == shown,
            (Some(Value::Array(raw_value)), Some(shown)) => {
                shlex::split(shown).is_some_and(|arguments| *raw_value == arguments)
            }
            _ => false,
        };
        assert!(is_shown || has_input(request, key), "`{key}` is not shown: {request:?}");
    }
}

fn assert_paths_are_targets(fields: &Value, request: &Request) {
    let is_target = |path: &Value| {
        let Some(requested_path) = path.as_str().map(|path| PROJECT.join(path)) else {
            return path.is_null();
        };
        // Targets are deduplicated by resolved path, and only the product can resolve a missing path.
        let reference = SESSION
            .lock()
            .unwrap()
            .build_request(&serde_json::json!({"locations": [{"path": requested_path}]}))
            .0;
        reference.targets.iter().all(|expected| {
            request.iter_targets().any(|target| target.resolved_path == expected.resolved_path)
        })
    };
    let diffs = get_items(&fields["content"]).iter().filter(|item| item["type"] == "diff");
    for item in get_items(&fields["locations"]).iter().chain(diffs) {
        assert!(is_target(&item["path"]) || (request.is_opaque && !item["path"].is_string()), "{request:?}");
    }
    for key in ["path", "paths", "fileName", "file_path", "destination", "source", "old_path"] {
        let raw_value = &fields["rawInput"][key];
        let is_checked =
            raw_value.as_array().map_or_else(|| is_target(raw_value), |paths| paths.iter().all(is_target));
        assert!(is_checked || has_input(request, key), "`{key}` is not shown: {request:?}");
    }
    assert!(!request.is_edit() || request.iter_targets().all(|target| target.fingerprint.is_some()));
    assert!(!request.is_edit() || request.is_opaque || !request.targets.is_empty());
}

fn assert_changes_are_shown(fields: &Value, request: &Request) {
    let shown: Vec<_> = request.diff.as_deref().unwrap_or_default().split('\n').collect();
    for diff in get_items(&fields["content"]).iter().filter(|item| item["type"] == "diff") {
        let [old, new] = ["oldText", "newText"]
            .map(|side| diff[side].as_str().unwrap_or_default().split_terminator('\n').collect::<Vec<_>>());
        for (prefix, side, other) in [('+', &new, &old), ('-', &old, &new)] {
            for line in side.iter().filter(|line| !other.contains(line)) {
                assert!(shown.contains(&&*format!("{prefix}{line}")), "{line:?} is not shown: {request:?}");
            }
        }
    }
    if let Some(diff) = fields["rawInput"]["diff"].as_str()
        && !get_items(&fields["content"]).iter().any(|item| item["type"] == "diff")
    {
        let hunks = diff.split('\n').skip_while(|line| !line.starts_with("@@"));
        assert!(shown.ends_with(&hunks.collect::<Vec<_>>()), "a hunk is not shown: {request:?}");
    }
}
