//! `audit`: shows, exports and verifies the audit log.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::Value;

use super::report::{self, OutputFormat};
use super::{CliError, CliResult, to_exit_code};
use crate::store::{self, AuditLogEntry, AuditLogFilter, Database, StoreError, VerificationReport};
use crate::supervisor::{Directories, Options};
use crate::text;

const ENTRY_KINDS: [&str; 17] = [
    "request",
    "decision",
    "outcome",
    "ungated",
    "forget",
    "apply",
    "discard",
    "read",
    "edit",
    "delete",
    "move",
    "search",
    "execute",
    "think",
    "fetch",
    "switch_mode",
    "other",
];

#[derive(Clone, Copy, clap::ValueEnum)]
enum DecisionFilter {
    Allow,
    Approve,
    Deny,
    Expired,
    Void,
}

impl DecisionFilter {
    /// Returns the value in the audit log's `decision` column.
    fn get_stored_name(self) -> &'static str {
        match self {
            Self::Allow | Self::Approve => "allow",
            Self::Deny => "deny",
            Self::Expired => "expired",
            Self::Void => "void",
        }
    }
}

#[derive(clap::Args)]
pub(super) struct AuditArgs {
    #[command(subcommand)]
    command: AuditCommand,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(clap::Subcommand)]
enum AuditCommand {
    /// List entries, oldest first
    Show(AuditFilterArgs),
    /// Print the entire audit log as JSON Lines
    Export,
    /// Verify the hash chain of the audit log or of an exported file
    Verify {
        /// A file written by `audit export` [default: the project's audit log]
        file: Option<PathBuf>,
        /// A head hash from an earlier verification; the chain must still contain it
        #[arg(long, value_name = "HASH")]
        head: Option<String>,
    },
}

#[derive(clap::Args)]
struct AuditFilterArgs {
    /// Only entries of this job
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only entries from this date, time or age (such as 2h) onward
    #[arg(long, value_name = "TIME", value_parser = report::parse_time)]
    since: Option<Timestamp>,
    /// Only entries up to this date, time or age
    #[arg(long, value_name = "TIME", value_parser = report::parse_time)]
    until: Option<Timestamp>,
    /// Only entries of this entry type or tool kind
    #[arg(long, value_parser = ENTRY_KINDS)]
    kind: Option<String>,
    /// Only decisions with this outcome; approve is a synonym for allow
    #[arg(long)]
    decision: Option<DecisionFilter>,
    /// Only the latest COUNT entries that match
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
}

pub(super) fn run_audit(options: &Options, AuditArgs { command, format }: AuditArgs) -> CliResult {
    let output = &mut BufWriter::with_capacity(64 << 10, io::stdout());
    match command {
        AuditCommand::Show(filter) => {
            with_store(options, |store| print_entries(store, filter, format, output))?
        }
        AuditCommand::Export => with_store(options, |store| store.export_audit_log(output))?,
        AuditCommand::Verify { file, head } => {
            let verification = match file {
                Some(file) => store::verify_export_file(&file, head.as_deref())?,
                None => with_store(options, |store| store.verify_audit_log(head.as_deref()))?,
            };
            format.print_report(&verification, || format_verification(&verification))?;
            return Ok(to_exit_code(verification.ok));
        }
    }
    output.flush()?;
    Ok(to_exit_code(true))
}

fn with_store<T>(
    options: &Options,
    operation: impl FnOnce(&Database) -> Result<T, StoreError>,
) -> Result<T, CliError> {
    let state_directory = Directories::locate_directories(options)?.state;
    operation(&Database::open_directory(&state_directory)?).map_err(|error| match error {
        StoreError::Output(error) => error.into(),
        error => error.into_api_error(&state_directory).into(),
    })
}

/// Streams the entries, so that memory use does not grow with the audit log.
fn print_entries(
    store: &Database,
    filter: AuditFilterArgs,
    format: OutputFormat,
    output: &mut impl Write,
) -> Result<(), StoreError> {
    let AuditFilterArgs { job, since, until, kind, decision, last } = filter;
    let decision = decision.map(|decision| decision.get_stored_name().to_owned());
    let mut write_text = |text: &str| output.write_all(text.as_bytes()).map_err(StoreError::Output);
    let mut entry_count = 0;
    write_text(if format.json { "{\"items\":[" } else { "" })?;
    store.visit_audit_entries(
        &AuditLogFilter { job: job.map(Into::into), since, until, kind, decision, last },
        |entry| {
            entry_count += 1;
            write_text(&if format.json {
                format!("{}{}", if entry_count > 1 { "," } else { "" }, text::format_json(&entry))
            } else {
                format_entry(&entry)
            })
        },
    )?;
    write_text(match (format.json, entry_count) {
        (true, _) => "]}\n",
        (false, 0) => "No entries.\n",
        (false, _) => "",
    })
}

fn format_entry(entry: &AuditLogEntry) -> String {
    let content: Option<Value> =
        entry.content.as_ref().and_then(|content| serde_json::from_str(content.get()).ok());
    let get_field = |field: &str| content.as_ref().and_then(|content| content[field].as_str());
    let details = match (&content, entry.r#type.as_str()) {
        (None, _) => "(forgotten)".into(),
        (Some(content), "request") => {
            let subject = ["command", "paths", "input", "title"].iter().find_map(|field| content.get(field));
            let subject =
                subject.map(|subject| subject.as_str().map_or_else(|| subject.to_string(), Into::into));
            format!("{} {}", entry.kind.as_deref().unwrap_or_default(), subject.unwrap_or_default())
        }
        (Some(content), "outcome") => if content["succeeded"] == true { "ran" } else { "failed" }.into(),
        (Some(_), _) => {
            [get_field("action"), get_field("reason")].into_iter().flatten().collect::<Vec<_>>().join(": ")
        }
    };
    let by = entry.by.as_ref().map(|by| {
        get_field("rule")
            .or(get_field("via"))
            .map_or(format!("by {by}: "), |source| format!("by {by} ({source}): "))
    });
    let label = entry.decision.as_ref().unwrap_or(&entry.r#type);
    let time = report::format_local_time(entry.time);
    let approval = entry.approval.as_deref().unwrap_or_default();
    report::escape_to_single_line(&format!(
        "{:>5}  {time}  {}  {approval:10}  {label:8}  {}{details}",
        entry.seq,
        entry.job,
        by.unwrap_or_default()
    )) + "\n"
}

fn format_verification(verification: &VerificationReport) -> String {
    match (&verification.problem, &verification.no_store_at) {
        (Some(_), Some(path)) => format!("Audit log verification failed. There is no store at {path}."),
        (Some(reason), None) => format!("Audit log verification failed. {reason}"),
        (None, Some(path)) => format!("There is no store at {path}."),
        (None, None) if verification.entries == 0 => "The audit log is empty.".into(),
        (None, None) => format!(
            "Audit log verified: {}, {} of them forgotten.\nHead: {}",
            text::format_count(verification.entries as usize, "entry"),
            verification.forgotten,
            verification.head
        ),
    }
}
