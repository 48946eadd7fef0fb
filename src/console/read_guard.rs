//! Blocks a decision until its request or change set has been displayed for `READ_DELAY`.

use std::time::{Duration, Instant};

/// A key pressed within this delay targets the previous screen. The value exceeds a typical key repeat delay.
pub(super) const READ_DELAY: Duration = Duration::from_millis(750);

#[derive(Default)]
pub(super) struct ReadGuard {
    /// `None` while the request or change set is not displayed.
    shown_since: Option<Instant>,
    pub was_end_shown: bool,
}

impl ReadGuard {
    pub(super) fn record_frame(&mut self, is_on_screen: bool, is_at_end: bool, now: Instant) {
        self.shown_since = if is_on_screen { self.shown_since.or(Some(now)) } else { None };
        self.was_end_shown |= is_on_screen && is_at_end;
    }

    pub(super) fn get_ready_time(&self) -> Option<Instant> {
        self.shown_since.map(|since| since + READ_DELAY)
    }

    pub(super) fn is_ready(&self, now: Instant) -> bool {
        self.get_ready_time().is_some_and(|ready_time| now >= ready_time)
    }

    pub(super) fn restart_delay(&mut self) {
        self.shown_since = None;
    }
}
