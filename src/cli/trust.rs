//! `trust`: enables the permissive settings in the project's configuration until that file changes.

use serde_json::json;

use super::report::{self, OutputFormat};
use super::{CliResult, to_exit_code};
use crate::api::Code;
use crate::config::PROJECT_FILE;
use crate::supervisor::{Options, RuntimeContext};

#[derive(clap::Args)]
pub(super) struct TrustArgs {
    /// Show the settings that trust would enable, without trusting the file
    #[arg(long, conflicts_with = "revoke")]
    show: bool,
    /// Revoke the trust
    #[arg(long)]
    revoke: bool,
    #[command(flatten)]
    format: OutputFormat,
}

pub(super) fn run_trust(options: &Options, TrustArgs { show, revoke, format }: TrustArgs) -> CliResult {
    if revoke {
        RuntimeContext::load_without_rules(options)?.config_reloader.set_trust(None)?;
        format.print_report(&json!({"trusted": false}), || format!("{PROJECT_FILE} is not trusted."))?;
        return Ok(to_exit_code(true));
    }
    let config_reloader = RuntimeContext::load_context(options)?.config_reloader;
    let snapshot = config_reloader.load_snapshot()?;
    let build_missing_error = || {
        Code::InvalidArgument
            .error(format!("This project has no {PROJECT_FILE}, so there is nothing to trust."))
    };
    let project = snapshot.project.as_ref().ok_or_else(build_missing_error)?;
    if !show {
        config_reloader.set_trust(Some(&project.digest))?;
    }
    let is_trusted = project.is_trusted || !show;
    format.print_report(
        &json!({"trusted": is_trusted, "sha256": project.digest, "enables": project.settings_requiring_trust}),
        || {
            let heading = if is_trusted {
"is trusted until it changes. Trust enables"
            } else {
"is not trusted. Trusting it would enable"
            };
            let setting_lines: String =
                project.settings_requiring_trust.iter().map(|line| format!("\n  {}", report::escape_to_single_line(line))).collect();
            format!("{PROJECT_FILE} {heading}:{}", if setting_lines.is_empty() { " nothing" } else { &setting_lines })
        },
    )?;
    Ok(to_exit_code(true))
}
