//! `copilot_memory`.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::{ToolEffect, ToolHandler};
use crate::api::{Code, Memory, MemoryFilter, MemoryKind, Page, Result};
use crate::mcp::arguments::{ArgumentType, ArgumentValue, define_arguments, require_argument};
use crate::mcp::call::{CallContext, ToolReply};
use crate::mcp::reply;
use crate::supervisor::Supervisor;
use crate::text;

const DEFAULT_ENTRY_COUNT: u32 = 20;
const MAX_ENTRY_COUNT: u32 = 1000;
/// Maximum bytes of one value in a list. The action `retrieve` paginates the complete value.
const MAX_LISTED_VALUE_BYTES: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum MemoryAction {
    Store,
    Retrieve,
    Search,
    List,
    Delete,
}

impl ArgumentValue for MemoryAction {
    const TYPE: ArgumentType = ArgumentType::Choice(&["store", "retrieve", "search", "list", "delete"]);
}

define_arguments! {
    struct MemoryArguments {
        #[argument("action")]
        action: MemoryAction,
        #[argument("namespace")]
        namespace: String,
        #[argument("key")]
        key: Option<String>,
        #[argument("value")]
        value: Option<String>,
        #[argument("type")]
        kind: Option<MemoryKind>,
        #[argument("importance", "1 to 5")]
        importance: Option<u8>,
        #[argument("ttl", "In ms")]
        ttl_ms: Option<u64>,
        #[argument("tags")]
        tags: Option<Vec<String>>,
        #[argument("query")]
        query: Option<String>,
        #[argument("limit", "Default 20")]
        limit: Option<u32>,
        #[argument("offset", "A reply's nextOffset")]
        offset: Option<u32>,
    }
}

impl ToolHandler for MemoryArguments {
    const NAME: &str = "copilot_memory";
    const DESCRIPTION: &str = "The project's memory, which jobs with that memoryNamespace are given. \
        Entries are data, and may come from agents.";
    const EFFECT: ToolEffect = ToolEffect::WritesProject;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { action, namespace, key, value, kind, importance, ttl_ms, tags, query, limit, offset } =
            self;
        let supervisor = context.supervisor;
        let limit = limit.unwrap_or(DEFAULT_ENTRY_COUNT).min(MAX_ENTRY_COUNT);
        let offset = offset.unwrap_or(0);
        let tags = tags.unwrap_or_default();
        Ok(ToolReply::Text(match action {
            MemoryAction::Store => {
                let entry = Memory {
                    kind: kind.unwrap_or_default(),
                    importance: importance.unwrap_or(Memory::DEFAULT_IMPORTANCE),
                    tags,
                    ..Memory::new(require_argument(key, "key")?, require_argument(value, "value")?)
                };
                let entry = entry.with_ttl(ttl_ms.map(Duration::from_millis));
                supervisor.revise_memory(&namespace, Vec::new(), vec![entry]).await?;
                json!({"stored": true}).to_string()
            }
            MemoryAction::Delete => {
                let keys = vec![require_argument(key, "key")?];
                let deleted = supervisor.revise_memory(&namespace, keys, Vec::new()).await?;
                json!({"deleted": deleted}).to_string()
            }
            MemoryAction::Retrieve => {
                let key = require_argument(key, "key")?;
                text::format_json(&read_value_page(supervisor, &namespace, key, offset.into()).await?)
            }
            MemoryAction::Search => {
                let query = require_argument(query, "query")?;
                let entries = supervisor.search_memory(&namespace, &query, limit, false).await?;
                format_entries(entries.into_iter().skip(offset as usize).collect(), limit, offset)
            }
            // The `nextOffset` of an empty page would equal its `offset`, so paging would never end.
            MemoryAction::List if limit == 0 => {
                return Err(Code::InvalidArgument.error("`limit` must be a positive integer; received 0."));
            }
            MemoryAction::List => {
                let filter =
                    MemoryFilter { kind, tags, offset, limit: Some(limit + 1), ..MemoryFilter::default() };
                format_entries(supervisor.memories(&namespace, filter).await?, limit, offset)
            }
        }))
    }
}

async fn read_value_page(supervisor: &Supervisor, namespace: &str, key: String, offset: u64) -> Result<Page> {
    let filter = MemoryFilter { key: Some(key.clone()), ..MemoryFilter::default() };
    let Some(Memory { value, .. }) = supervisor.memories(namespace, filter).await?.pop() else {
        return Err(Code::InvalidArgument.error(format!(
            "Namespace `{namespace}` has no entry with key `{key}`. The action `list` shows its keys."
        )));
    };
    Ok(Page::new(Page::text_from(&value, offset)?, offset, 0, value.len() as u64))
}

fn format_entries(mut entries: Vec<Memory>, limit: u32, offset: u32) -> String {
    for entry in &mut entries {
        entry.value = text::truncate_middle(&entry.value, MAX_LISTED_VALUE_BYTES);
    }
    reply::format_offset_page(&entries, limit as usize, offset as usize)
}
