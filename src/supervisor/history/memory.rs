//! The project's memory entries. Known secrets are masked before an entry is stored.

use crate::api::{Code, Memory, Result};
use crate::supervisor::services::Services;

const MAX_SEARCH_RESULT_COUNT: u32 = 1000;

pub(crate) async fn update_memory(
    services: &Services,
    namespace: &str,
    removed_keys: Vec<String>,
    mut entries: Vec<Memory>,
) -> Result<usize> {
    for entry in &mut entries {
        entry.validate_entry(namespace)?;
        for text in entry.tags.iter_mut().chain([&mut entry.key, &mut entry.value]) {
            *text = services.context.masker.mask_text(text).into_owned();
        }
    }
    let namespace = namespace.to_owned();
    services
        .store
        .run_operation(move |database| database.update_memory(&namespace, &removed_keys, &entries))
        .await
}

pub(crate) async fn search_memory(
    services: &Services,
    namespace: &str,
    query: &str,
    max_count: u32,
    is_for_prompt: bool,
) -> Result<Vec<Memory>> {
    if !(1..=MAX_SEARCH_RESULT_COUNT).contains(&max_count) {
        return Err(Code::InvalidArgument.error(format!(
            "The limit of a search must be from 1 to {MAX_SEARCH_RESULT_COUNT}; received {max_count}."
        )));
    }
    let namespace = namespace.to_owned();
    let query = query.to_owned();
    services
        .store
        .run_operation(move |database| database.search_memory(&namespace, &query, max_count, is_for_prompt))
        .await
}
