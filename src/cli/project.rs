//! `doctor`, `init` and `validate`: check and initialize a project.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::report::OutputFormat;
use super::{CliResult, block_on_runtime, listen_for_stop_signal, to_exit_code};
use crate::setup::create_fallback_project;
use crate::setup::doctor::{self, CheckResult, CheckStatus};
use crate::setup::init::{self, InitOptions};
use crate::setup::validate::{self, FileReport};
use crate::supervisor::{Directories, Options};
use crate::text;

pub(super) fn run_doctor(options: &Options, format: OutputFormat) -> CliResult {
    block_on_runtime(async {
        let mut checks = Vec::new();
        let mut write_result = Ok(());
        let mut report = |check: CheckResult| {
            if !format.json && write_result.is_ok() {
                write_result = writeln!(
                    io::stdout(),
                    "{:<8} {:<14} {}",
                    text::get_wire_name(&check.status),
                    check.name,
                    text::escape_control_chars(&check.message)
                );
            }
            checks.push(check);
        };
        tokio::select! {
            () = doctor::run_checks(options, &mut report) => {}
            () = listen_for_stop_signal()? => return Ok(to_exit_code(false)),
        }
        write_result?;
        let is_healthy = checks.iter().all(|check| check.status != CheckStatus::Fail);
        let summary =
            if is_healthy { "\nJobs can run." } else { "\nFix the failed checks and rerun doctor." };
        format.print_report(&json!({"ok": is_healthy, "checks": checks}), || summary.into())?;
        Ok(to_exit_code(is_healthy))
    })
}

pub(super) fn run_init(options: &Options, init_options: &InitOptions, format: OutputFormat) -> CliResult {
    let report = init::init_project(&Directories::locate_directories(options)?.project, init_options)?;
    let format_paths = |verb: &str, paths: &[PathBuf]| {
        paths.iter().map(|path| format!("{verb} {}", path.display())).collect::<Vec<_>>()
    };
    format.print_report(&report, || {
        [format_paths("Wrote", &report.written), format_paths("Kept ", &report.kept)].concat().join("\n")
    })?;
    Ok(to_exit_code(true))
}

pub(super) fn run_validate(options: &Options, files: &[PathBuf], format: OutputFormat) -> CliResult {
    let mut options = options.clone();
    let fallback_project =
        if validate::needs_project(files) { None } else { create_fallback_project(&mut options)? };
    if fallback_project.is_some() && files.is_empty() {
        writeln!(
            io::stderr(),
            "note: The current directory cannot be a project root, so only the user configuration is checked."
        )?;
    }
    let reports = validate::validate_files(&options, files)?;
    let is_valid = reports.iter().all(|report| report.error.is_none());
    let format_report = |FileReport { file, kind, error, warnings }: &FileReport| {
        let details = error
            .iter()
            .flat_map(|error| error.lines())
            .map(Into::into)
            .chain(warnings.iter().map(|warning| format!("warning: {warning}")));
        let status = if error.is_some() { "invalid" } else { "ok" };
        let heading = format!("{status:<8} {file} ({})", text::get_wire_name(kind));
        [heading].into_iter().chain(details).collect::<Vec<String>>().join("\n         ")
    };
    let format_text = || {
        if reports.is_empty() {
            "No files to check.".into()
        } else {
            reports.iter().map(format_report).collect::<Vec<_>>().join("\n")
        }
    };
    format.print_report(&json!({"ok": is_valid, "files": reports}), format_text)?;
    Ok(ExitCode::from(if is_valid { 0 } else { 2 }))
}
