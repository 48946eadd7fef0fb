//! Parses and merges configuration files. An invalid file is an error, and never falls back to the defaults.

mod error;
mod file;
mod hooks;
mod inheritance;
mod letter_case;
mod programs;
mod schema;
mod settings;
mod tables;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub(crate) use file::ConfigSource;
pub(crate) use hooks::{Hook, HookEvent};
pub(crate) use inheritance::rebase_rule;
pub(crate) use schema::build_schema;
pub(crate) use settings::{AgentSettings, Provider, Retention, ServerSettings};
use tables::LimitsTable;

use crate::api::RoutingSettings;
use crate::gate::Limits;
use crate::policy::{Preset, Rule, RuleAction};
use crate::sandbox::{SandboxMode, SandboxSettings};
use crate::text;

/// The path of a project's configuration file, relative to its root.
pub(crate) const PROJECT_FILE: &str = ".copilot-supervisor/config.toml";

#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    pub default_agent: Option<String>,
    pub limits: Limits,
    pub retention: Retention,
    pub agents: BTreeMap<String, AgentSettings>,
    pub servers: BTreeMap<String, ServerSettings>,
    pub routing: RoutingSettings,
    pub requires_sharing_authorized: bool,
    /// Secret files that agents may access. Each path is absolute, or relative to the workspace.
    pub allowed_secret_files: Vec<PathBuf>,
    pub rules: Vec<Rule>,
    pub presets: Vec<Preset>,
    pub hooks: Vec<Hook>,
    /// Files whose text is prepended to a session's first prompt.
    pub guidance: Vec<PathBuf>,
    pub sandbox: SandboxSettings,
    /// Paths that a staged copy includes even if they are ignored or secret.
    pub staged_includes: Vec<PathBuf>,
    /// The limits that this file sets explicitly, which override another file's limits.
    limit_overrides: LimitsTable,
}

// Both trust functions destructure `Config` without `..`, so that a new setting does not compile until it is
// both merged and shown by `trust`.
impl Config {
    /// Merges a project's configuration into the user's. Unless `is_trusted`, only restrictions take effect.
    pub(crate) fn with_project(mut self, project: Self, is_trusted: bool) -> Self {
        let Self {
            default_agent,
            limit_overrides,
            agents,
            servers,
            routing,
            requires_sharing_authorized,
            rules,
            presets,
            hooks,
            guidance,
            sandbox: SandboxSettings { mode: sandbox_mode, writable, readable },
            staged_includes,
            // `limit_overrides` contains the explicitly set values of `limits`.
            limits: _,
            // The next two settings take effect only in the user's file.
            retention: _,
            allowed_secret_files: _,
        } = project;
        let project_limits = limit_overrides.apply_overrides(self.limits);
        self.limits = if is_trusted { project_limits } else { self.limits.merge_strictest(project_limits) };
        self.rules.extend(rules.into_iter().filter(|rule| is_trusted || rule.decision != RuleAction::Allow));
        if let Some(mode) = sandbox_mode
            && (is_trusted || self.is_tightened_by(mode))
        {
            self.sandbox.mode = Some(mode);
        }
        self.requires_sharing_authorized |= requires_sharing_authorized;
        if is_trusted {
            self.servers.extend(servers);
            self.routing = self.routing.with_overrides(routing);
            self.sandbox.writable.extend(writable);
            self.sandbox.readable.extend(readable);
            self.staged_includes.extend(staged_includes);
            self.default_agent = default_agent.or(self.default_agent);
            self.agents.extend(agents);
            self.presets.extend(presets);
            self.hooks.extend(hooks);
            self.guidance.extend(guidance);
        }
        self
    }

    /// Describes each setting of this project configuration that takes effect only after `trust`.
    pub(crate) fn list_settings_requiring_trust(&self, user: &Self) -> Vec<String> {
        let Self {
            default_agent,
            limit_overrides,
            agents,
            servers,
            routing,
            rules,
            presets,
            hooks,
            guidance,
            sandbox: SandboxSettings { mode: sandbox_mode, writable, readable },
            staged_includes,
            // `limit_overrides` contains the explicitly set values of `limits`.
            limits: _,
            // `requires_sharing_authorized` only restricts, so it requires no trust.
            requires_sharing_authorized: _,
            // The next two settings take effect only in the user's file.
            retention: _,
            allowed_secret_files: _,
        } = self;
        let mut lines = Vec::new();
        let allow_rules = rules.iter().filter(|rule| rule.decision == RuleAction::Allow);
        lines.extend(allow_rules.map(|rule| format!("allow {}", rule.format_subject())));
        lines.extend(presets.iter().map(|preset| format!("preset {}", text::get_wire_name(preset))));
        lines.extend(agents.iter().map(|(name, agent)| programs::format_agent_summary(name, agent)));
        lines.extend(servers.iter().map(|(name, server)| programs::format_server_summary(name, server)));
        if *routing != RoutingSettings::default() {
            lines.push("custom model routing".into());
        }
        if let Some(mode) = *sandbox_mode
            && !user.is_tightened_by(mode)
        {
            lines.push(format!("sandbox mode {mode:?}").to_lowercase());
        }
        lines.extend(writable.iter().map(|path| format!("writing to {}", path.display())));
        lines.extend(readable.iter().map(|path| format!("reading {}", path.display())));
        lines.extend(staged_includes.iter().map(|path| format!("{} in staged copies", path.display())));
        lines.extend(default_agent.iter().map(|name| format!("default agent {name}")));
        for hook in hooks {
            lines.push(format!("hook {}: runs {:?}", text::get_wire_name(&hook.event), hook.command));
        }
        lines.extend(guidance.iter().map(|path| format!("guidance from {}", path.display())));
        let project_limits = limit_overrides.apply_overrides(user.limits);
        if user.limits.merge_strictest(project_limits) != project_limits {
            lines.push("higher limits".into());
        }
        lines
    }

    /// Whether this project configuration has tables that take effect only in the user's file.
    pub(crate) fn has_user_only_tables(&self) -> bool {
        !self.allowed_secret_files.is_empty() || self.retention != Retention::default()
    }

    /// Whether `mode` is at least as strict as the configured mode. `required` accepts any backend, so it is
    /// weaker than a mode that names a backend.
    fn is_tightened_by(&self, mode: SandboxMode) -> bool {
        mode == SandboxMode::Required
            && !matches!(self.sandbox.mode, Some(SandboxMode::Bubblewrap | SandboxMode::Landlock))
    }
}
