//! `copilot_apply`.

use super::{ToolEffect, ToolHandler};
use crate::api::{Code, Decider, JobId, Result};
use crate::mcp::arguments::{PathSelection, define_arguments};
use crate::mcp::call::{CallContext, ToolReply};
use crate::mcp::reply;
use crate::supervisor::Disposal;

define_arguments! {
    struct ApplyArguments {
        #[argument("jobId")]
        job_id: JobId,
        #[argument("changeSetHash")]
        change_set_hash: String,
        #[argument("paths", "Only these; the rest stays under a new hash")]
        paths: Option<PathSelection>,
        #[argument("discard", "Drop them instead")]
        discard: Option<bool>,
    }
}

impl ToolHandler for ApplyArguments {
    const NAME: &str = "copilot_apply";
    const DESCRIPTION: &str = "Write a staged job's changes to the project, all or nothing, once you have read them with copilot_read.";
    const EFFECT: ToolEffect = ToolEffect::WritesProject;

    async fn handle_call(self, context: &CallContext<'_>) -> Result<ToolReply> {
        let Self { job_id, change_set_hash, paths, discard } = self;
        let paths = match paths {
            Some(PathSelection(paths)) if paths.is_empty() || paths.iter().any(String::is_empty) => {
                return Err(Code::InvalidArgument
                    .error("`paths` is empty or contains an empty path. Omit it to select all changes."));
            }
            Some(PathSelection(paths)) => paths,
            None => Vec::new(),
        };
        let discards = discard.unwrap_or(false);
        let disposal = Disposal { hash: Some(change_set_hash), paths, discards, by: Decider::Lead };
        let result = context.supervisor.dispose(&job_id, disposal).await?;
        Ok(ToolReply::Text(reply::format_disposal(result, discards)))
    }
}
