//! The skill with usage instructions for a lead. The plugin, `install`, `init` and the MCP prompt share it.

pub(crate) const SKILL: &str = include_str!("../../plugins/copilot-supervisor/skills/supervise/SKILL.md");
pub(crate) const SKILL_NAME: &str = "supervise";
