//! Helper programs that run as separate processes for an agent. Their messages are untrusted.

mod bridge;
mod hook;
mod reaper;
#[cfg(target_os = "linux")]
mod sandbox_launcher;

pub(crate) use bridge::run_bridge;
pub(crate) use hook::run_hook;
pub(crate) use reaper::run_reaper;
#[cfg(target_os = "linux")]
pub(crate) use sandbox_launcher::run_confined;
