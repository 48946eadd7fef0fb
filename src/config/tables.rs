//! The serde types of a configuration file's tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;

use super::programs::ServerTable;
use super::{Hook, HookEvent, Provider, Retention};
use crate::api::{Credits, Kind, Risk, RoutingSettings, limits};
use crate::gate::Limits;
use crate::policy::{Preset, Rule, RuleAction};
use crate::sandbox::SandboxSettings;

const DEFAULT_HOOK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize, Default, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ConfigFile {
    #[schemars(with = "Option<String>")]
    pub default_agent: Option<Spanned<String>>,
    pub presets: Vec<Preset>,
    pub guidance: Option<PathBuf>,
    pub limits: LimitsTable,
    pub retention: RetentionTable,
    #[schemars(with = "BTreeMap<String, AgentTable>")]
    pub agents: BTreeMap<Spanned<String>, AgentTable>,
    #[schemars(with = "BTreeMap<String, ServerTable>")]
    pub mcp_servers: BTreeMap<Spanned<String>, ServerTable>,
    #[schemars(with = "Option<RoutingSettings>")]
    pub routing: Option<Spanned<RoutingSettings>>,
    pub require_sharing_authorized: bool,
    #[schemars(with = "Vec<RuleTable>")]
    pub rules: Vec<Spanned<RuleTable>>,
    pub hooks: HooksTable,
    pub secrets: SecretsTable,
    pub sandbox: SandboxSettings,
    pub staging: StagingTable,
}

#[derive(Clone, Debug, Deserialize, Default, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LimitsTable {
    approval_seconds: Option<PositiveInteger>,
    job_seconds: Option<PositiveInteger>,
    handshake_seconds: Option<PositiveInteger>,
    cancel_grace_seconds: Option<u32>,
    idle_seconds: Option<PositiveInteger>,
    backoff_seconds: Option<u32>,
    sessions: Option<PositiveInteger>,
    job_tokens: Option<PositiveInteger>,
    day_tokens: Option<PositiveInteger>,
    #[schemars(with = "Option<f64>", extend("exclusiveMinimum" = 0))]
    job_credits: Option<CreditBudget>,
    #[schemars(with = "Option<f64>", extend("exclusiveMinimum" = 0))]
    day_credits: Option<CreditBudget>,
}

/// The `[retention]` table. A value of 0 disables its limit.
#[derive(Deserialize, Default, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RetentionTable {
    days: Option<u32>,
    megabytes: Option<u32>,
}

#[derive(Deserialize, Default, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentTable {
    #[schemars(with = "Option<Vec<String>>")]
    pub command: Option<Spanned<Vec<String>>>,
    #[schemars(with = "BTreeMap<String, String>")]
    pub env: BTreeMap<Spanned<String>, String>,
    #[schemars(with = "Vec<String>")]
    pub pass_env: Vec<Spanned<String>>,
    #[schemars(with = "Option<String>")]
    pub profile: Option<Spanned<String>>,
    pub provider: Option<Provider>,
    #[schemars(with = "Vec<String>")]
    pub tools: Vec<Spanned<String>>,
    /// The ID of one of the agent's ACP `authMethods`.
    pub auth_method: Option<String>,
    /// The ID of the session mode in which the agent requests permission.
    pub approval_mode: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleTable {
    decision: RuleAction,
    kind: Option<OneOrMany<Kind>>,
    command: Option<OneOrMany<String>>,
    paths: Option<OneOrMany<String>>,
    risk: Option<OneOrMany<Risk>>,
    agent: Option<OneOrMany<String>>,
    tool: Option<OneOrMany<String>>,
    url: Option<OneOrMany<String>>,
    reason: Option<String>,
    #[serde(default)]
    examples: Vec<String>,
    #[serde(default)]
    not_examples: Vec<String>,
}

#[derive(Deserialize, Default, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HooksTable {
    pre_task: Option<HookCommand>,
    route: Option<HookCommand>,
    post_task: Option<HookCommand>,
    post_edit: Option<HookCommand>,
    on_approval: Option<HookCommand>,
    timeout_seconds: Option<PositiveInteger>,
}

#[derive(Deserialize, Default, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SecretsTable {
    pub allow: Vec<PathBuf>,
}

#[derive(Deserialize, Default, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StagingTable {
    #[schemars(with = "Vec<PathBuf>")]
    pub include: Vec<Spanned<PathBuf>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct PositiveInteger(u64);

/// A positive, possibly fractional number of AI credits.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
struct CreditBudget(Credits);

/// One value, or a list of values. An empty list is rejected, because it would remove the condition.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value", bound = "T: DeserializeOwned")]
pub(super) struct OneOrMany<T>(Vec<T>);

/// A program with its arguments, or a command line for `sh`.
#[derive(Deserialize)]
#[serde(try_from = "toml::Value")]
pub(super) struct HookCommand(Vec<String>);

impl TryFrom<toml::Value> for PositiveInteger {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let number =
            value.as_integer().and_then(|number| u64::try_from(number).ok()).filter(|number| *number > 0);
        number.map(Self).ok_or_else(|| format!("{value} must be a positive integer, without quotes"))
    }
}

impl TryFrom<toml::Value> for CreditBudget {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value.as_float().or(value.as_integer().map(|number| number as f64)) {
            Some(number) if number.is_finite() && Credits::from(number) > Credits::default() => {
                Ok(Self(number.into()))
            }
            _ => Err(format!("{value} must be a positive number of AI credits, without quotes")),
        }
    }
}

impl<T: DeserializeOwned> TryFrom<toml::Value> for OneOrMany<T> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let values = if let toml::Value::Array(values) = value { values } else { vec![value] };
        if values.is_empty() {
            return Err("the list is empty. Add a value, or remove the key".into());
        }
        values
            .into_iter()
            .map(|value| T::deserialize(value).map_err(|error| error.message().to_owned()))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl TryFrom<toml::Value> for HookCommand {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::String(line) => Ok(Self(vec!["/bin/sh".into(), "-c".into(), line])),
            argv => OneOrMany::try_from(argv).map(|OneOrMany(argv)| Self(argv)),
        }
    }
}

impl PositiveInteger {
    fn into_duration(self) -> Duration {
        Duration::from_secs(self.0).min(limits::NO_TIMEOUT)
    }
}

impl LimitsTable {
    pub(super) fn apply_overrides(&self, base: Limits) -> Limits {
        Limits {
            approval_timeout: self
                .approval_seconds
                .map_or(base.approval_timeout, PositiveInteger::into_duration),
            job_timeout: self.job_seconds.map_or(base.job_timeout, PositiveInteger::into_duration),
            handshake_timeout: self
                .handshake_seconds
                .map_or(base.handshake_timeout, PositiveInteger::into_duration),
            cancel_timeout: self
                .cancel_grace_seconds
                .map_or(base.cancel_timeout, |seconds| Duration::from_secs(seconds.into())),
            idle_timeout: self.idle_seconds.map_or(base.idle_timeout, PositiveInteger::into_duration),
            backoff_delay: self
                .backoff_seconds
                .map_or(base.backoff_delay, |seconds| Duration::from_secs(seconds.into())),
            max_session_count: self
                .sessions
                .map_or(base.max_session_count, |PositiveInteger(count)| count as usize),
            job_tokens: self.job_tokens.map(|PositiveInteger(tokens)| tokens).or(base.job_tokens),
            day_tokens: self.day_tokens.map(|PositiveInteger(tokens)| tokens).or(base.day_tokens),
            job_credits: self.job_credits.map(|CreditBudget(credits)| credits).or(base.job_credits),
            day_credits: self.day_credits.map(|CreditBudget(credits)| credits).or(base.day_credits),
        }
    }
}

impl RetentionTable {
    pub(super) fn apply_overrides(&self, base: Retention) -> Retention {
        let scale_count =
            |count: u32, unit: u64| if count == 0 { None } else { Some(u64::from(count) * unit) };
        Retention {
            max_age: self
                .days
                .map_or(base.max_age, |days| scale_count(days, 86_400).map(Duration::from_secs)),
            max_bytes: self.megabytes.map_or(base.max_bytes, |megabytes| scale_count(megabytes, 1 << 20)),
        }
    }
}

impl RuleTable {
    pub(super) fn into_rule(self, origin: String) -> Rule {
        fn list_values<T>(condition: Option<OneOrMany<T>>) -> Vec<T> {
            condition.map_or_default(|OneOrMany(values)| values)
        }
        Rule {
            origin,
            decision: self.decision,
            kinds: list_values(self.kind),
            commands: list_values(self.command),
            paths: list_values(self.paths),
            risks: list_values(self.risk),
            agents: list_values(self.agent),
            tools: list_values(self.tool),
            urls: list_values(self.url),
            reason: self.reason.filter(|reason| !reason.trim().is_empty()),
            examples: self.examples,
            not_examples: self.not_examples,
        }
    }
}

impl HooksTable {
    /// `resolve_path` converts a configured path to an absolute path.
    pub(super) fn into_hooks(self, resolve_path: impl Fn(&Path) -> PathBuf) -> Vec<Hook> {
        let timeout = self.timeout_seconds.map_or(DEFAULT_HOOK_TIMEOUT, PositiveInteger::into_duration);
        let commands = [
            (HookEvent::PreTask, self.pre_task),
            (HookEvent::Route, self.route),
            (HookEvent::PostTask, self.post_task),
            (HookEvent::PostEdit, self.post_edit),
            (HookEvent::OnApproval, self.on_approval),
        ];
        let mut hooks = Vec::new();
        for (event, command) in commands {
            let Some(HookCommand(mut command)) = command else { continue };
            resolve_program_path(&mut command, &resolve_path);
            hooks.push(Hook { event, command, timeout });
        }
        hooks
    }
}

/// Makes the program's path absolute. A relative path would resolve in the project, which could then supply
/// the program.
pub(super) fn resolve_program_path(command: &mut [String], resolve_path: impl Fn(&Path) -> PathBuf) {
    if let Some(program) = command.first_mut()
        && program.contains('/')
    {
        *program = resolve_path(program.as_ref()).to_string_lossy().into_owned();
    }
}
