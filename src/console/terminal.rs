//! Switches the terminal to full-screen raw mode, and restores it on every exit path.

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::time::Instant;

use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::{cursor, execute};
use ratatui::DefaultTerminal;

use super::draw;
use super::state::Console;

pub(super) struct TerminalScreen {
    /// Never dropped, because `Terminal::drop` prints to stderr, which panics after a terminal hangup.
    terminal: ManuallyDrop<DefaultTerminal>,
    has_color: bool,
}

impl TerminalScreen {
    pub(super) fn enter_fullscreen() -> io::Result<Self> {
        let terminal = match ratatui::try_init() {
            Ok(terminal) => terminal,
            Err(error) => {
                restore_terminal();
                return Err(error);
            }
        };
        let screen = Self {
            terminal: ManuallyDrop::new(terminal),
            has_color: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        execute!(io::stdout(), EnableBracketedPaste)?;
        Ok(screen)
    }

    pub(super) fn draw_frame(&mut self, console: &mut Console) -> io::Result<()> {
        self.terminal.draw(|frame| {
            console.update_layout(frame.area());
            draw::draw_console(console, frame.buffer_mut(), Instant::now());
            if !self.has_color {
                draw::remove_color(frame.buffer_mut());
            }
        })?;
        console.record_frame(Instant::now());
        Ok(())
    }

    pub(super) fn ring_bell(&self) -> io::Result<()> {
        io::stdout().write_all(b"\x07")
    }
}

impl Drop for TerminalScreen {
    fn drop(&mut self) {
        restore_terminal();
    }
}

/// Ignores errors, which occur if the terminal has hung up.
fn restore_terminal() {
    _ = execute!(io::stdout(), DisableBracketedPaste, cursor::Show);
    _ = ratatui::try_restore();
}
