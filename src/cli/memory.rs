//! `memory`: manages the entries that persist across jobs.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;

use super::report::{self, OutputFormat};
use super::run::AgentArgs;
use super::values::build_enum_parser;
use super::{CliResult, to_exit_code, with_supervisor};
use crate::api::{Memory, MemoryFilter, MemoryKind};
use crate::supervisor::{Options, RuntimeContext, Supervisor};
use crate::text;
use crate::workflow::memory::{self, MemoryRevision};

const MAX_LISTED_VALUE_BYTES: usize = 100;

#[derive(clap::Args)]
pub(super) struct MemoryArgs {
    #[command(subcommand)]
    command: MemoryCommand,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(clap::Args)]
struct NamespaceArgs {
    /// The memory namespace
    #[arg(long, value_name = "NS")]
    namespace: String,
}

#[derive(clap::Args)]
struct EntryKeyArgs {
    /// The memory namespace
    #[arg(long, value_name = "NS")]
    namespace: String,
    /// The entry's key
    #[arg(long, allow_hyphen_values = true)]
    key: String,
}

#[derive(clap::Args)]
struct EntryFilterArgs {
    #[arg(long, value_name = "NS")]
    /// The memory namespace
    namespace: String,
    /// Only entries of this type
    #[arg(long = "type", value_name = "TYPE", value_parser = build_enum_parser::<MemoryKind>(MemoryKind::NAMES))]
    kind: Option<MemoryKind>,
}

#[derive(clap::Subcommand)]
enum MemoryCommand {
    /// Store a value, replacing any entry with the same key
    Store {
        #[command(flatten)]
        entry: EntryKeyArgs,
        /// The text to store
        #[arg(long, allow_hyphen_values = true)]
        value: String,
        /// The entry type; workflow-state entries are never included in prompts
        #[arg(long = "type", value_name = "TYPE", default_value = "fact", value_parser = build_enum_parser::<MemoryKind>(MemoryKind::NAMES))]
        kind: MemoryKind,
        /// Importance, from 1 to 5
        #[arg(long, default_value_t = Memory::DEFAULT_IMPORTANCE)]
        importance: u8,
        /// Expire the entry after this many milliseconds
        #[arg(long, value_name = "MS")]
        ttl: Option<u64>,
        /// Comma-separated tags
        #[arg(long, value_delimiter = ',')]
        tags: Vec<String>,
    },
    /// Print a value; exit with 1 if there is none
    Retrieve(EntryKeyArgs),
    /// Remove an entry; exit with 1 if there is none
    Delete(EntryKeyArgs),
    /// Remove a namespace's entries
    Clear(EntryFilterArgs),
    /// List entries by importance, then newest first
    List(EntryFilterArgs),
    /// Search entries, best match first
    Search {
        #[command(flatten)]
        namespace_args: NamespaceArgs,
        /// The text to search for
        #[arg(long, allow_hyphen_values = true)]
        query: String,
        /// Maximum number of results
        #[arg(long, default_value = "20")]
        limit: u32,
    },
    /// Use a model to merge and prune entries, and to promote lessons
    Lint {
        #[command(flatten)]
        namespace_args: NamespaceArgs,
        /// Show the proposed changes without applying them
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        agent_args: AgentArgs,
    },
    /// Add entries to the lesson files in .github/lessons
    Promote {
        #[command(flatten)]
        namespace_args: NamespaceArgs,
        /// Only this entry
        #[arg(long, conflicts_with = "min_importance")]
        key: Option<String>,
        /// Only entries with at least this importance
        #[arg(long, value_name = "N", default_value = "4")]
        min_importance: u8,
        /// Write to this agent type's lesson file [default: the global lesson file]
        #[arg(long, value_name = "TYPE")]
        agent_type: Option<String>,
    },
}

impl MemoryArgs {
    /// Returns false for `store`, which writes to the store that jobs in the current directory read.
    pub(super) fn needs_existing_store(&self) -> bool {
        !matches!(self.command, MemoryCommand::Store { .. })
    }
}

pub(super) fn run_memory(options: &Options, MemoryArgs { command, format }: MemoryArgs) -> CliResult {
    with_supervisor(RuntimeContext::load_context(options)?, async |supervisor| {
        execute_memory_command(supervisor, command, format).await
    })
}

async fn execute_memory_command(
    supervisor: &Supervisor,
    command: MemoryCommand,
    format: OutputFormat,
) -> CliResult {
    let build_key_filter = |key: &str| MemoryFilter { key: Some(key.into()), ..MemoryFilter::default() };
    let print_entries = |entries: Vec<Memory>| {
        format.print_report(&json!({"items": entries}), || format_entry_table(&entries))
    };
    match command {
        MemoryCommand::Store {
            entry: EntryKeyArgs { namespace, key },
            value,
            kind,
            importance,
            ttl,
            tags,
        } => {
            let tags = tags.iter().map(|tag| tag.trim().to_owned()).filter(|tag| !tag.is_empty()).collect();
            let entry = Memory { kind, importance, tags, ..Memory::new(&key, value) }
                .with_ttl(ttl.map(Duration::from_millis));
            supervisor.revise_memory(&namespace, Vec::new(), vec![entry]).await?;
            format.print_report(&json!({"key": key, "stored": true}), || format!("Stored {key}."))?;
        }
        MemoryCommand::Retrieve(EntryKeyArgs { namespace, key }) => {
            match supervisor.memories(&namespace, build_key_filter(&key)).await?.pop() {
                Some(entry) => format.print_report(&entry, || entry.value.clone())?,
                None => return report_missing_entry(&namespace, &key),
            }
        }
        MemoryCommand::Delete(EntryKeyArgs { namespace, key }) => {
            match supervisor.revise_memory(&namespace, vec![key.clone()], Vec::new()).await? {
                0 => return report_missing_entry(&namespace, &key),
                count => format.print_report(&json!({"deleted": count}), || format!("Deleted {key}."))?,
            }
        }
        MemoryCommand::Clear(EntryFilterArgs { namespace, kind }) => {
            let keys = supervisor
                .memories(&namespace, MemoryFilter { kind, ..MemoryFilter::default() })
                .await?
                .into_iter()
                .map(|entry| entry.key);
            let count = supervisor.revise_memory(&namespace, keys.collect(), Vec::new()).await?;
            format.print_report(&json!({"deleted": count}), || {
                format!("Deleted {}.", text::format_count(count, "entry"))
            })?;
        }
        MemoryCommand::List(EntryFilterArgs { namespace, kind }) => print_entries(
            supervisor.memories(&namespace, MemoryFilter { kind, ..MemoryFilter::default() }).await?,
        )?,
        MemoryCommand::Search { namespace_args, query, limit } => {
            print_entries(supervisor.search_memory(&namespace_args.namespace, &query, limit, false).await?)?
        }
        MemoryCommand::Lint { namespace_args, dry_run, agent_args } => {
            let revision =
                memory::lint_memory(supervisor, &namespace_args.namespace, agent_args.into_task(), dry_run)
                    .await?;
            format.print_report(&revision, || format_revision(&revision, dry_run))?;
        }
        MemoryCommand::Promote { namespace_args, key, min_importance, agent_type } => {
            let filter = key
                .as_deref()
                .map_or(MemoryFilter { min_importance, ..MemoryFilter::default() }, build_key_filter);
            match (
                memory::promote_entries(supervisor, &namespace_args.namespace, filter, agent_type).await?,
                key,
            ) {
                ((_, 0), Some(key)) => return report_missing_entry(&namespace_args.namespace, &key),
                ((file, count), _) => format
                    .print_report(&json!({"file": file, "promoted": count}), || {
                        format!("Wrote {} to {}.", text::format_count(count, "entry"), file.display())
                    })?,
            }
        }
    }
    Ok(to_exit_code(true))
}

fn report_missing_entry(namespace: &str, key: &str) -> CliResult {
    writeln!(
        io::stderr(),
        "{}",
        report::escape_to_single_line(&format!(
            "There is no entry `{key}` in namespace `{namespace}`. Run `memory list` to see its entries."
        ))
    )?;
    Ok(to_exit_code(false))
}

fn format_entry_table(entries: &[Memory]) -> String {
    let format_cells = |entry: &Memory| {
        vec![
            entry.key.clone(),
            text::get_wire_name(&entry.kind),
            entry.importance.to_string(),
            entry.tags.join(","),
            text::truncate_middle(&entry.value, MAX_LISTED_VALUE_BYTES),
        ]
    };
    if entries.is_empty() {
        "No entries.".into()
    } else {
        report::format_table(
            &["key", "type", "importance", "tags", "value"],
            entries.iter().map(format_cells),
        )
    }
}

fn format_revision(MemoryRevision { delete, store, lessons }: &MemoryRevision, is_dry_run: bool) -> String {
    let deleted = delete.iter().map(|key| format!("delete {key}"));
    let stored = store.iter().map(|entry| format!("store {}: {}", entry.key, entry.value));
    let lines: Vec<_> = deleted
        .chain(stored)
        .chain(lessons.iter().map(|lesson| format!("lesson: {lesson}")))
        .map(|line| report::escape_to_single_line(&line))
        .collect();
    let footer = if lines.is_empty() {
        "Nothing to change."
    } else if is_dry_run {
        "\nNothing was changed."
    } else {
        ""
    };
    lines.join("\n") + footer
}
