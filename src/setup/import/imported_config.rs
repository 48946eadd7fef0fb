//! The settings read from another tool's files, converted to the supervisor's types.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::document::SourceTable;
use super::restriction_scope::RestrictionScope;
use super::servers::ImportedServer;
use super::{ImportScope, secrets};
use crate::api::{Kind, Memory, Result};
use crate::policy::{Rule, RuleAction, RuleSet};
use crate::text;

const MAX_ITEM_BYTES: usize = 200;
pub(super) const APPROVAL_MODE_REASON: &str =
    "Approval modes are not imported, so an import never disables approvals.";

#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct ImportNote {
    pub file: String,
    pub item: String,
    pub why: String,
}

/// The source file and text of an imported item. Secrets are removed from `item`.
#[derive(Clone)]
pub(super) struct ImportOrigin {
    pub file: String,
    pub item: String,
}

/// A restriction that no rule can express. Allow rules that overlap its scope are not imported.
pub(super) struct UnsupportedRestriction {
    pub origin: ImportOrigin,
    pub scope: RestrictionScope,
    pub hint: &'static str,
}

pub(super) struct ImportedSetting {
    pub origin: ImportOrigin,
    pub table: &'static str,
    pub key: &'static str,
    pub value: toml::Value,
}

#[derive(Default)]
pub(super) struct ImportedConfig {
    pub files: Vec<String>,
    pub rules: Vec<(ImportOrigin, Rule)>,
    pub unsupported_restrictions: Vec<UnsupportedRestriction>,
    pub servers: Vec<ImportedServer>,
    pub settings: Vec<ImportedSetting>,
    /// Instruction files that no agent reads natively.
    pub instructions: Vec<PathBuf>,
    /// Memory entries, each with its namespace.
    pub memories: Vec<(ImportOrigin, String, Memory)>,
    pub notes: Vec<ImportNote>,
    pub skipped: Vec<ImportNote>,
}

impl ImportOrigin {
    pub(super) fn new(file: &str, item: &str) -> Self {
        let to_single_line = |text: &str| text::escape_control_chars(text).replace('\n', " ");
        Self {
            file: to_single_line(file),
            item: to_single_line(&text::truncate_middle(&secrets::truncate_at_secret(item), MAX_ITEM_BYTES)),
        }
    }

    pub(super) fn build_note(&self, reason: impl Into<String>) -> ImportNote {
        ImportNote { file: self.file.clone(), item: self.item.clone(), why: reason.into() }
    }
}

/// Whether `rule` compiles.
pub(super) fn is_valid_rule(rule: &Rule) -> bool {
    RuleSet::compile_rules(vec![rule.clone()], None).is_ok()
}

/// Builds a key that is equal for two rules with the same action and conditions.
pub(super) fn build_rule_key(rule: &Rule) -> String {
    let (origin, reason, examples, not_examples) = Default::default();
    format!("{:?}", Rule { origin, reason, examples, not_examples, ..rule.clone() })
}

pub(super) fn build_kind_rule(decision: RuleAction, kind: Kind) -> Rule {
    Rule { decision, kinds: vec![kind], ..Rule::default() }
}

pub(super) fn build_tool_rule(decision: RuleAction, tool: String) -> Rule {
    Rule { decision, tools: vec![tool], ..Rule::default() }
}

/// Builds a rule from the longest valid prefix of `words`. Also returns the number of words in that prefix.
pub(super) fn build_command_rule(decision: RuleAction, words: &[String]) -> Option<(Rule, usize)> {
    // After quoting, an assignment would be parsed as a program name.
    if words.first()?.contains('=') {
        return None;
    }
    for word_count in (1..=secrets::find_secret_index(words).unwrap_or(words.len())).rev() {
        let Ok(command) = shlex::try_join(words[..word_count].iter().map(String::as_str)) else { continue };
        let rule = Rule { decision, commands: vec![command], ..Rule::default() };
        if is_valid_rule(&rule) {
            return Some((rule, word_count));
        }
    }
    None
}

impl ImportedConfig {
    pub(super) fn skip_item(&mut self, file: &str, item: &str, reason: &str) {
        self.skipped.push(ImportOrigin::new(file, item).build_note(reason));
    }

    pub(super) fn skip_restriction(&mut self, origin: &ImportOrigin, scope: RestrictionScope, reason: &str) {
        self.skipped.push(origin.build_note(reason));
        self.record_unsupported_restriction(origin, scope);
    }

    /// Records a restriction that the caller has already reported.
    pub(super) fn record_unsupported_restriction(&mut self, origin: &ImportOrigin, scope: RestrictionScope) {
        self.unsupported_restrictions.push(UnsupportedRestriction {
            origin: origin.clone(),
            scope,
            hint: "and is not imported",
        });
    }

    /// Records a sandbox denial that became a rule, which applies only to the paths that a command names.
    pub(super) fn record_indirect_access_restriction(&mut self, origin: &ImportOrigin) {
        let hint = "and no rule can restrict the files that this program opens by itself";
        self.unsupported_restrictions.push(UnsupportedRestriction {
            origin: origin.clone(),
            scope: RestrictionScope::IndirectAccess,
            hint,
        });
    }

    /// Overrides with `ask` each of the user's allow rules that an unsupported restriction of the project
    /// overlaps.
    pub(super) fn suspend_user_allows(&mut self, user_rules: &[Rule]) {
        for allow in user_rules.iter().filter(|rule| rule.decision == RuleAction::Allow) {
            if let Some(restriction) = self
                .unsupported_restrictions
                .iter()
                .find(|restriction| restriction.scope.overlaps_allow_rule(allow))
            {
                self.notes.push(restriction.origin.build_note(format!(
                    "This may restrict {}, which now needs approval in this project.",
                    allow.format_subject()
                )));
                let (agents, risks, reason) = Default::default();
                let ask_rule = Rule { decision: RuleAction::Ask, agents, risks, reason, ..allow.clone() };
                self.rules.push((restriction.origin.clone(), ask_rule));
            }
        }
    }

    pub(super) fn add_broadened_rule(&mut self, origin: &ImportOrigin, rule: Rule) {
        self.notes
            .push(origin.build_note(format!("Broadened: the rule now covers {}.", rule.format_subject())));
        self.rules.push((origin.clone(), rule));
    }

    pub(super) fn set_value(
        &mut self,
        origin: ImportOrigin,
        table: &'static str,
        key: &'static str,
        value: impl Into<toml::Value>,
    ) {
        self.settings.retain(|setting| (setting.table, setting.key) != (table, key));
        self.settings.push(ImportedSetting { origin, table, key, value: value.into() });
    }

    /// Adds a note for an instruction file that Copilot reads natively.
    pub(super) fn record_native_instructions(&mut self, scope: ImportScope, path: &Path) {
        if path.is_file() {
            self.notes.push(
                ImportOrigin::new(&scope.format_path(path), "instructions")
                    .build_note("Copilot reads this file natively."),
            );
        }
    }

    /// Reads the `hooks` table, which both hosts share. A `PreToolUse` hook can deny what a rule allows.
    pub(super) fn read_hooks(&mut self, settings: &mut SourceTable) -> Result<()> {
        let mut hooks = settings.take_table("hooks")?;
        for hook in hooks.take_value::<Vec<Value>>("PreToolUse", "a list")?.unwrap_or_default() {
            let matcher = hook["matcher"].as_str().unwrap_or_default();
            let origin = ImportOrigin::new(&hooks.file, format!("hooks.PreToolUse {matcher}").trim_end());
            self.skipped.push(origin.build_note(
                "The supervisor's hooks have a different input format, and cannot decide requests.",
            ));
            self.unsupported_restrictions.extend(matcher.split('|').map(|tool| UnsupportedRestriction {
                origin: origin.clone(),
                scope: RestrictionScope::from_tool(tool.trim()),
                hint: "and is not imported",
            }));
        }
        hooks.skip_remaining_keys(self);
        Ok(())
    }

    /// Applies the restrictions in the user's files to the project's allow rules.
    pub(super) fn inherit_user_restrictions(&mut self, user: Self, active_rules: &[&Rule]) {
        self.unsupported_restrictions.extend(user.unsupported_restrictions);
        // Codex merges the user's and the project's tables of a server.
        let shadowed_servers = user
            .servers
            .iter()
            .filter(|user_server| self.servers.iter().any(|server| server.name == user_server.name));
        let hint = "because it has the same server name";
        self.unsupported_restrictions.extend(shadowed_servers.map(|server| UnsupportedRestriction {
            origin: server.origin.clone(),
            scope: RestrictionScope::from_server(&server.name),
            hint,
        }));
        let project_rules = self.rules.iter().map(|(_, rule)| rule);
        let known_keys: HashSet<_> =
            active_rules.iter().copied().chain(project_rules).map(build_rule_key).collect();
        for (origin, rule) in user.rules {
            if rule.decision > RuleAction::Ask && !known_keys.contains(&build_rule_key(&rule)) {
                let hint = "so import with --user first";
                self.unsupported_restrictions.extend(
                    RestrictionScope::list_for_rule(&rule).into_iter().map(|scope| UnsupportedRestriction {
                        origin: origin.clone(),
                        scope,
                        hint,
                    }),
                );
            }
        }
    }
}
