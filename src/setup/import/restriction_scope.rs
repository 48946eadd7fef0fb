//! Determines which allow rules a restriction may overlap. An uncertain case counts as an overlap.

use super::servers::normalize_server_name;
use crate::api::Kind;
use crate::policy::Rule;

pub(super) enum RestrictionScope {
    Everything,
    /// Commands whose text has this prefix.
    Commands(String),
    /// File tools and commands, both of which name paths.
    Paths,
    /// Commands that can open files that their arguments do not name.
    IndirectAccess,
    Edits,
    Fetches,
    /// MCP tools whose `SERVER/TOOL` has this prefix.
    Tools(String),
    Nothing,
}

impl RestrictionScope {
    /// Returns the scope of all calls to the host tools that `name`, which can be a pattern, matches.
    pub(super) fn from_tool(name: &str) -> Self {
        match name {
            "Bash" => Self::Commands(String::new()),
            "Read" | "Grep" | "Glob" => Self::Paths,
            "Edit" | "Write" | "MultiEdit" | "NotebookEdit" | "apply_patch" => Self::Edits,
            "WebFetch" => Self::Fetches,
            _ if name.starts_with("mcp__") => Self::Tools(String::new()),
            _ if !name.is_empty() && name.chars().all(char::is_alphanumeric) => Self::Nothing,
            _ => Self::Everything,
        }
    }

    pub(super) fn from_server(name: &str) -> Self {
        Self::Tools(format!("{}/", normalize_server_name(name)))
    }

    pub(super) fn list_for_rule(rule: &Rule) -> Vec<Self> {
        // A restriction's options and wildcards match anywhere among the arguments.
        let commands = rule.commands.iter().map(|command| {
            let end_index = [" -", "*"].iter().filter_map(|marker| command.find(marker)).min();
            Self::Commands(command[..end_index.unwrap_or(command.len())].into())
        });
        let tools = rule.tools.iter().map(|tool| Self::Tools(tool.trim_end_matches('*').into()));
        let scopes: Vec<_> = commands.chain(tools).collect();
        match rule.kinds.first() {
            _ if !scopes.is_empty() => scopes,
            Some(Kind::Execute) => vec![Self::Commands(String::new())],
            Some(Kind::Fetch) => vec![Self::Fetches],
            None if rule.paths.is_empty() => vec![Self::Everything],
            _ => vec![Self::Paths],
        }
    }

    pub(super) fn overlaps_allow_rule(&self, allow: &Rule) -> bool {
        let overlaps = |left: &str, right: &str| left.starts_with(right) || right.starts_with(left);
        match self {
            Self::Everything => true,
            Self::Commands(prefix) => {
                allow.commands.iter().any(|command| overlaps(&format!("{command} "), prefix))
            }
            Self::Paths => !allow.paths.is_empty() || !allow.commands.is_empty(),
            Self::IndirectAccess => allow.commands.iter().any(|command| {
                !crate::policy::is_limited_by_path_rules(&command.split_whitespace().collect::<Vec<_>>())
            }),
            Self::Edits => allow.kinds.contains(&Kind::Edit),
            Self::Fetches => !allow.urls.is_empty(),
            Self::Tools(prefix) => {
                allow.tools.iter().any(|tool| overlaps(tool.trim_end_matches('*'), prefix))
            }
            Self::Nothing => false,
        }
    }
}
