//! The hidden subcommands that start this executable as a helper process. `docs/library.md` reserves the names.

/// Runs an agent and terminates its process tree. The supervisor also identifies an agent's
/// processes by this argument in their ancestors' command lines, so it must never change.
pub(crate) const REAPER: &str = "keeper";
/// Forwards an agent's hook event to the session socket.
pub(crate) const HOOK: &str = "copilot-hook";
/// Serves MCP tools to an agent.
pub(crate) const BRIDGE: &str = "bridge";
/// Runs the scripted test agent.
pub(crate) const FIXTURE_AGENT: &str = "fixture-agent";
