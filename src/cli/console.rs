//! `console`: starts the full-screen terminal UI.

use std::io::{self, IsTerminal};

use super::{CliResult, listen_for_stop_signal, to_exit_code, with_supervisor};
use crate::api::Code;
use crate::console;
use crate::supervisor::{Options, RuntimeContext};

pub(super) fn run_console_command(options: &Options) -> CliResult {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Code::InvalidArgument
            .error("The console needs a terminal on stdin and stdout. In a script, use `approvals list`.")
            .into());
    }
    // The human must be able to decide pending requests even if the configuration is invalid.
    let (context, config_error) = match RuntimeContext::load_context(options) {
        Ok(context) => (context, None),
        Err(error) => (RuntimeContext::load_without_rules(options)?, Some(error)),
    };
    with_supervisor(context, async |supervisor| {
        console::run_console(supervisor, config_error, listen_for_stop_signal()?).await?;
        Ok(to_exit_code(true))
    })
}
