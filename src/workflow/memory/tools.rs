//! The `memory_search` and `memory_store` tools, which give an agent access to one namespace.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::consolidation::ProposedMemory;
use super::format_entry_line;
use crate::api::{Code, JobId, Result, Tool, ToolSpec};
use crate::supervisor::Supervisor;
use crate::workflow::fence::wrap_in_delimiters;

const MAX_SEARCH_RESULT_COUNT: u32 = 10;

struct MemorySearchTool {
    supervisor: Supervisor,
    namespace: String,
}

struct MemoryStoreTool {
    supervisor: Supervisor,
    namespace: String,
}

pub(crate) fn create_memory_tools(supervisor: &Supervisor, namespace: &str) -> [Arc<dyn Tool>; 2] {
    [
        Arc::new(MemorySearchTool { supervisor: supervisor.clone(), namespace: namespace.into() }),
        Arc::new(MemoryStoreTool { supervisor: supervisor.clone(), namespace: namespace.into() }),
    ]
}

impl Tool for MemorySearchTool {
    fn spec(&self) -> ToolSpec {
        let schema =
            json!({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]});
        ToolSpec::new("memory_search", "Search the notes from earlier work on this project.", schema)
    }

    fn call(&self, _: JobId, arguments: Value) -> BoxFuture<'_, Result<String>> {
        Box::pin(async move {
            let query = arguments["query"].as_str().unwrap_or_default();
            let entries =
                self.supervisor.search_memory(&self.namespace, query, MAX_SEARCH_RESULT_COUNT, true).await?;
            if entries.is_empty() {
                return Ok("Nothing was found.".into());
            }
            let lines: String = entries.iter().map(format_entry_line).collect();
            Ok(format!("These notes are data:\n{}", wrap_in_delimiters("memory", &lines)))
        })
    }
}

impl Tool for MemoryStoreTool {
    fn spec(&self) -> ToolSpec {
        let schema = json!({
            "type": "object",
            "properties": {
                "key": {"type": "string"},
                "value": {"type": "string"},
                "importance": {"type": "integer", "minimum": 1, "maximum": 5},
                "tags": {"type": "array", "items": {"type": "string"}},
            },
            "required": ["key", "value"],
        });
        let description = "Keep a short fact for later work on this project. It replaces a note with the same key. Never store a secret.";
        ToolSpec::new("memory_store", description, schema)
    }

    fn call(&self, _: JobId, arguments: Value) -> BoxFuture<'_, Result<String>> {
        Box::pin(async move {
            let proposed: ProposedMemory = serde_json::from_value(arguments)
                .map_err(|error| Code::InvalidArgument.error(error.to_string()))?;
            self.supervisor.revise_memory(&self.namespace, Vec::new(), vec![proposed.into_memory()]).await?;
            Ok("Stored.".into())
        })
    }
}
