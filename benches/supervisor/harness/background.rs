//! A process that runs during a measurement, and is killed when it is dropped.

use std::fs::File;
use std::process::{Child, Command};

use nix::pty::{Winsize, openpty};

use crate::Result;

pub struct BackgroundProcess(pub Child);

impl BackgroundProcess {
    /// Runs `command` on a 200x50 pseudo-terminal, and also returns the terminal's master end.
    pub fn spawn_on_terminal(mut command: Command) -> Result<(Self, File)> {
        let terminal = openpty(&Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
        let process = command.stdin(terminal.slave.try_clone()?).stdout(terminal.slave).spawn()?;
        Ok((Self(process), terminal.master.into()))
    }
}

impl Drop for BackgroundProcess {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
