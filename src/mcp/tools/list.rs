//! `copilot_list`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{ToolEffect, ToolHandler};
use crate::api::Result;
use crate::mcp::arguments::{ArgumentType, ArgumentValue, define_arguments};
use crate::mcp::call::{CallContext, ToolReply};
use crate::mcp::reply;
use crate::supervisor::{RuntimeContext, run_blocking};
use crate::workflow::agent_types;

/// The page size plus one row, which indicates whether a next page exists.
const QUERY_ROW_COUNT: u32 = reply::MAX_PAGE_ROW_COUNT + 1;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ListKind {
    Jobs,
    Sessions,
    Models,
    Agents,
}

impl ArgumentValue for ListKind {
    const TYPE: ArgumentType = ArgumentType::Choice(&["jobs", "sessions", "models", "agents"]);
}

define_arguments! {
    struct ListArguments {
        #[argument("what")]
        kind: ListKind,
        #[argument("agent", "Whose models")]
        agent: Option<String>,
        #[argument("offset", "A reply's nextOffset")]
        offset: Option<u64>,
    }
}

impl ToolHandler for ListArguments {
    const NAME: &str = "copilot_list";
    const DESCRIPTION: &str =
        "List this project's jobs or sessions, newest first, or the models or agents that can be used.";
    const EFFECT: ToolEffect = ToolEffect::ReadOnly;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { kind, agent, offset } = self;
        let supervisor = context.supervisor;
        Ok(ToolReply::Text(match kind {
            ListKind::Jobs => {
                reply::format_cursor_page(&supervisor.jobs(offset, QUERY_ROW_COUNT).await?, |row| row.cursor)
            }
            ListKind::Sessions => {
                reply::format_cursor_page(&supervisor.sessions(offset, QUERY_ROW_COUNT).await?, |row| {
                    row.cursor
                })
            }
            ListKind::Models => reply::format_list_page(supervisor.models(agent.as_deref()).await?, offset),
            ListKind::Agents => {
                let runtime = supervisor.setup().clone();
                reply::format_list_page(run_blocking(move || list_agent_rows(&runtime)).await, offset)
            }
        }))
    }

    fn is_history_query(&self) -> bool {
        matches!(self.kind, ListKind::Jobs | ListKind::Sessions)
    }
}

/// Lists the agents, then the agent types that files define. Performs blocking file I/O.
fn list_agent_rows(runtime: &RuntimeContext) -> Vec<Value> {
    let mut rows: Vec<Value> = runtime.list_agents().iter().map(|row| json!(row)).collect();
    for (name, path) in agent_types::list_type_files(runtime, &[]) {
        rows.push(match agent_types::read_type_file(runtime, &path) {
            Ok(definition) => {
                json!({"agentType": name, "description": definition.map(|definition| definition.description)})
            }
            Err(error) => json!({"agentType": name, "unavailable": error.message}),
        });
    }
    rows
}
