//! `login`: runs `copilot login` with the supervisor's private `COPILOT_HOME`.

use std::ffi::OsString;

use super::{CliResult, to_exit_code};
use crate::supervisor::{Options, RuntimeContext};

#[derive(clap::Args)]
pub(super) struct LoginArgs {
    /// The GitHub host URL, such as https://example.ghe.com
    #[arg(long, value_name = "URL")]
    host: Option<OsString>,
    /// Flags for `copilot login`, such as --device-code
    #[arg(allow_hyphen_values = true, value_name = "FLAG")]
    flags: Vec<OsString>,
}

pub(super) fn run_login(options: &Options, LoginArgs { host, flags }: LoginArgs) -> CliResult {
    let mut command = RuntimeContext::build_login_command(options)?;
    if let Some(host) = host {
        command.arg("--host").arg(host);
    }
    Ok(to_exit_code(command.args(flags).status()?.success()))
}
