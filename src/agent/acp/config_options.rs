//! Looks up the `configOptions` that an agent reports in a response or a session update.

use serde_json::Value;

pub(super) const MAX_CHOICE_COUNT: usize = 512;

pub(super) fn iter_options(settings: &Value) -> impl Iterator<Item = &Value> {
    settings["configOptions"].as_array().into_iter().flatten()
}

pub(super) fn find_by_id<'a>(settings: &'a Value, option_id: &str) -> Option<&'a Value> {
    iter_options(settings).find(|option| option["id"] == option_id)
}

/// An option whose ID is `name` has priority over an option whose category is `name`.
pub(super) fn find_by_id_or_category<'a>(settings: &'a Value, name: &str) -> Option<&'a Value> {
    find_by_id(settings, name).or_else(|| iter_options(settings).find(|option| option["category"] == name))
}

/// Iterates over the choices of `option`, with its groups flattened.
pub(super) fn iter_choices(option: &Value) -> impl Iterator<Item = &Value> {
    let entries = option["options"].as_array().into_iter().flatten();
    entries
        .flat_map(|entry| entry["options"].as_array().map_or(std::slice::from_ref(entry), Vec::as_slice))
        .take(MAX_CHOICE_COUNT)
}
