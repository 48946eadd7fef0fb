//! Operations with which a profile rewrites a tool call into the form that `request_builder` parses.

use std::path::Path;

use serde_json::{Value, json};

/// Removes `keys` that the request shows elsewhere. No rule can allow a call with remaining input.
pub(crate) fn remove_input_keys(fields: &mut Value, keys: &[&str]) {
    if let Some(input) = fields.get_mut("rawInput").and_then(Value::as_object_mut) {
        input.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Removes the working directory in `key` if it is `workspace`, where rules assume that a command runs.
pub(crate) fn remove_default_directory(fields: &mut Value, key: &str, workspace: &Path) {
    if fields["rawInput"][key].as_str().is_some_and(|directory| workspace.join(directory) == workspace) {
        remove_input_keys(fields, &[key]);
    }
}

/// Replaces the call's locations. Empty `paths` discard the paths that the agent inferred for a command.
pub(crate) fn set_locations<'a>(fields: &mut Value, paths: impl IntoIterator<Item = &'a str>) {
    fields["locations"] = paths.into_iter().map(|path| json!({"path": path})).collect();
}

/// Records the files that a patch deletes or moves. Its diffs alone show them as emptied or unchanged.
pub(crate) fn record_removals(
    fields: &mut Value,
    deleted_paths: &[String],
    moved_paths: &[String],
    file_count: usize,
) {
    match (deleted_paths, moved_paths) {
        ([_, ..], []) if deleted_paths.len() == file_count => fields["kind"] = "delete".into(),
        ([], []) => {}
        ([], [source]) => ensure_input_object(fields)["source"] = source.as_str().into(),
        _ => ensure_input_object(fields)["removes"] = [deleted_paths, moved_paths].concat().into(),
    }
}

/// Returns `rawInput` as a value that accepts a new key. ACP allows any JSON there, such as the text of a patch.
fn ensure_input_object(fields: &mut Value) -> &mut Value {
    let input = &mut fields["rawInput"];
    if !input.is_object() && !input.is_null() {
        *input = json!({"input": input.take()});
    }
    input
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_removals_preserves_non_object_input() {
        for input in [json!("patch"), json!([1]), json!(0)] {
            let mut fields = json!({"rawInput": input});
            record_removals(&mut fields, &[], &["a".into()], 1);
            assert_eq!(fields["rawInput"], json!({"input": input, "source": "a"}));
            let mut fields = json!({"rawInput": input});
            record_removals(&mut fields, &["a".into()], &[], 2);
            assert_eq!(fields["rawInput"], json!({"input": input, "removes": ["a"]}));
        }
    }
}
